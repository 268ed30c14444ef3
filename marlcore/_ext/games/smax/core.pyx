# distutils:sources=[marlcore/_ext/games/smax/portable.c,marlcore/_ext/games/smax/avx2.c,marlcore/_ext/games/smax/avx512.c]
"""Binds the rules in smax.h to the engine. `marlcore.games.smax` supplies their numbers."""

from libc.stdint cimport int32_t, int64_t, uint8_t, uint64_t, uintptr_t

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, checked_abi, info_row, random_bits,
    reward_row,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene


cdef extern from "starts.h" nogil:
    enum:
        MAX_SIDE, MAX_TYPES, MAX_PLAYS, ORDER_DRAWS
        FIRST_ATTACK, SEEN_FEATURES, OWN_FEATURES, SECTORS, UNITS_PER_SECTOR

    ctypedef struct UnitType:
        pass

    ctypedef struct Unit:
        float health

    ctypedef struct Rules:
        const UnitType* types
        const uint8_t* line_up
        int type_count, units, agents, ticks
        int first[2]
        int count[2]
        float tick_seconds, width, height
        bint draws_types, draws_formations, conic, continuous, random_targets, earlier

    ctypedef struct Play:
        Unit* units
        Py_ssize_t env
        uint64_t key
        const float* imposed
        bint walls_kill, enemy_shoots
        float health_lost[2]
        int survivors[2]

    ctypedef struct SmaxKernels:
        const char* name
        void (*step)(const Rules* rules, Play* plays, int count, const Step* step) noexcept nogil
        void (*script)(const Rules* rules, const Play* play, int64_t* actions) noexcept nogil
        void (*observe)(
            const Rules* rules, const Unit* units, bint shows_orders, const Frame* frame,
            Py_ssize_t env) noexcept nogil

    const SmaxKernels* choose_kernels(const Rules* rules)
    void spawn(const Rules* rules, const SmaxKernels* kernels, Unit* units, Rng* rng)


SIDE_LIMIT, TYPE_LIMIT, MOVES = MAX_SIDE, MAX_TYPES, FIRST_ATTACK
SEEN_WIDTH, OWN_WIDTH, CONE_SLOTS = SEEN_FEATURES, OWN_FEATURES, SECTORS * UNITS_PER_SECTOR


cdef void* address(object array) except NULL:
    return <void*><uintptr_t>array.ctypes.data


cdef class SmaxCore(Game):
    cdef Rules rules
    cdef const SmaxKernels* kernels
    cdef const SceneCopy* scene
    cdef int limit  # of steps in an episode
    cdef object borrowed, draws  # These keep the arrays that `rules` and `imposed` point into.
    cdef const float* imposed  # [env, unit, ORDER_DRAWS + tick], or NULL
    cdef Unit* units  # [env, unit]
    # Each of these is [env].
    cdef int32_t* clock
    cdef const double* walls_kill
    cdef const double* enemy_shoots
    cdef const double* shows_orders
    cdef const double* win_bonus
    cdef const double* is_zero_sum

    abi = checked_abi()

    @property
    def instruction_set(self):
        """The kernels in use are "portable", "avx2" or "avx512". All give the same results."""
        return self.kernels.name.decode() if self.kernels else None

    def _configure(self, dict settings, types, line_up, int limit):
        """`types` is float32 `[type, the fields of a UnitType]`, and `line_up` uint8 `[unit]`."""
        cdef Rules* rules = &self.rules
        self.borrowed, self.limit = (types, line_up), limit
        rules.types, rules.type_count = <const UnitType*>address(types), len(types)
        rules.line_up, rules.units = <const uint8_t*>address(line_up), len(line_up)
        rules.first[1] = rules.count[0] = settings["num_allies"]
        rules.count[1] = rules.units - rules.count[0]
        rules.agents = rules.units if settings["enemy"] == "agents" else rules.count[0]
        rules.ticks = settings["world_steps_per_env_step"]
        rules.tick_seconds = settings["time_per_step"]
        rules.width, rules.height = settings["map_width"], settings["map_height"]
        rules.draws_types = settings["smacv2_unit_type_generation"]
        rules.draws_formations = settings["smacv2_position_generation"]
        rules.conic = settings["observation_type"] == "conic"
        rules.continuous = settings["action_type"] == "continuous"
        rules.random_targets = settings["attack_mode"] == "random"
        rules.earlier = settings["rules"] == "0.1"
        self.kernels, self.scene = choose_kernels(rules), scene_copies(self)
        self.units = <Unit*>address(self.memory["units"])
        self.clock = <int32_t*>address(self.memory["clock"])
        values = self.episode_settings
        self.walls_kill = <const double*>address(values["walls_cause_death"])
        self.enemy_shoots = <const double*>address(values["enemy_shoots"])
        self.shows_orders = <const double*>address(values["see_enemy_actions"])
        self.win_bonus = <const double*>address(values["won_battle_bonus"])
        self.is_zero_sum = <const double*>address(values["use_self_play_reward"])

    def _impose(self, const float[:, :, ::1] draws not None):
        """Use these draws in every later step, in order to follow the original's."""
        if (draws.shape[0] != self.num_envs or draws.shape[1] != self.rules.units
                or draws.shape[2] != ORDER_DRAWS + self.rules.ticks):
            raise ValueError("the draws must be [env, unit, 2 + tick]")
        self.draws, self.imposed = draws, &draws[0, 0, 0]

    def _script(self, Py_ssize_t start, int64_t[:, ::1] actions not None):
        """Write the discrete actions of the envs from `start` on, with the next step's draws."""
        cdef Play play
        cdef Rng spare
        cdef Py_ssize_t i
        if (not 0 <= start <= self.num_envs - actions.shape[0]
                or actions.shape[1] != self.rules.agents):
            raise IndexError("the actions must be [env, agent], of envs that exist")
        with nogil:
            for i in range(actions.shape[0]):
                spare = self.rng[start + i]
                prepare(self, start + i, &spare, &play)
                self.kernels.script(&self.rules, &play, &actions[i, 0])

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        if not start_from_scene(self.scene, env):
            spawn(&self.rules, self.kernels, self.units + env * self.rules.units, &self.rng[env])
            self.clock[env] = 0
        return 0

    cdef int step_many(
        self, Py_ssize_t start, Py_ssize_t stop, const Step* step, int* statuses
    ) except -1 nogil:
        cdef Play[MAX_PLAYS] plays
        cdef Py_ssize_t first = start, count, i
        while first < stop:
            count = min(stop - first, MAX_PLAYS)
            for i in range(count):
                prepare(self, first + i, &self.rng[first + i], &plays[i])
            self.kernels.step(&self.rules, plays, count, step)
            for i in range(count):
                statuses[first + i - start] = judge(self, &plays[i], reward_row(step, first + i))
            first += count
        return 0

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef const Unit* units = self.units + env * self.rules.units
        cdef int i, allies = self.rules.count[0], dead_allies = 0, dead_enemies = 0
        self.kernels.observe(&self.rules, units, self.shows_orders[env] != 0, frame, env)
        for i in range(allies):
            dead_allies += units[i].health <= 0
        for i in range(allies, self.rules.units):
            dead_enemies += units[i].health <= 0
        (<uint8_t*>info_row(frame, env, 0))[0] = (
            dead_enemies == self.rules.count[1] and dead_allies < allies)
        (<int64_t*>info_row(frame, env, 1))[0] = dead_allies
        (<int64_t*>info_row(frame, env, 2))[0] = dead_enemies
        return 0


cdef inline void prepare(SmaxCore game, Py_ssize_t env, Rng* rng, Play* play) noexcept nogil:
    play.env, play.key = env, random_bits(rng)
    play.units = game.units + env * game.rules.units
    play.walls_kill, play.enemy_shoots = game.walls_kill[env] != 0, game.enemy_shoots[env] != 0
    play.imposed = game.imposed
    if play.imposed:
        play.imposed += env * game.rules.units * (ORDER_DRAWS + game.rules.ticks)


cdef inline int judge(SmaxCore game, const Play* play, float* rewards) noexcept nogil:
    """Pay each side's agents, the dead too, and return the env's status."""
    cdef const Rules* rules = &game.rules
    cdef Py_ssize_t env = play.env
    cdef int side, i, outcome
    cdef float reward
    for side in range(1 + (rules.agents == rules.units)):
        outcome = (play.survivors[1 - side] == 0) - (play.survivors[side] == 0)
        if game.is_zero_sum[env]:
            reward = outcome * game.win_bonus[env]
        else:
            reward = play.health_lost[1 - side] / rules.count[1 - side]
            if outcome > 0:
                reward += <float>game.win_bonus[env]
        for i in range(rules.count[side]):
            rewards[rules.first[side] + i] = reward
    game.clock[env] = min(game.clock[env] + 1, game.limit)
    if not play.survivors[0] or not play.survivors[1]:
        return TERMINATED
    return TRUNCATED if game.clock[env] == game.limit else RUNNING
