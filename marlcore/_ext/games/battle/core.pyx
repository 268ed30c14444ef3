"""Binds the battle in battle*.h to the engine. `marlcore.games.battle` supplies its numbers."""

import numpy as np

from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, alive_row, checked_abi,
    info_row, mask_row, obs_row, reward_row, state_row,
)


cdef extern from "battle.h" nogil:
    enum: BT_SIZE, BT_CELLS, BT_MAX_UNITS
    enum: BT_VOID, BT_LOW, BT_RAMP, BT_HIGH
    enum: BT_GROUND, BT_STILTS, BT_AIR
    enum: BT_DIRECT, BT_LINE, BT_BLAST, BT_HEAL
    const char* BT_REAL_NAMES
    const char* BT_WHOLE_NAMES

    # Cython fills these from dicts with the same keys.
    ctypedef struct bt_kind:
        float health, shield, armour, radius, speed, regeneration, range, slop, period, shot_speed
        float damage[10]
        float scan, sight, obs_range, mask_range, cooldown_scale
        int weapon, windup, second_hit, layer, biological, planes, targets
        int type_bit[2]

    ctypedef struct bt_view:
        int all_health, own_health, own_position, last_action, pathing, height, ally_types
        int timestep, state_is_obs, state_last_action, state_timestep
        int type_bits, move_width, obs_size, state_size
        int shields[2]
        int other_width[2]
        float max_distance[2]

    ctypedef struct bt_scoring:
        int sparse, only_positive, clip_at_zero, scaled, medivacs_surrender
        double death_value, win, defeat, negative_scale, scale_rate

    ctypedef struct bt_lottery:
        int count
        int kind[10]
        int needs_company[10]
        double cumulative[10]
        double reflect_chance

    ctypedef struct bt_rules:
        int allies, enemies, actions, limit, ticks, stride, hunt, heuristic, heuristic_rest
        float move_amount, crowd_radius
        float rally_from[2]
        float rally_to[2]
        bt_kind kinds[10]
        bt_view view
        bt_scoring scoring
        bt_lottery lottery

    ctypedef struct bt_terrain:
        const uint8_t* level
        const float* height
        const uint8_t* routes
        float low[2]
        float high[2]
        int has_cliffs

    ctypedef struct bt_status:
        int32_t clock, won, timed_out

    ctypedef struct bt_battle:
        bt_status* status
        int count
        float* health

    ctypedef struct bt_recruit:
        pass

    ctypedef struct bt_spiral:
        const int8_t* offsets
        int count

    ctypedef struct bt_verdict:
        double battle, reward, max_reward
        bint decided

    bint mc_use_avx2()
    void bt_bind(bt_battle*, const bt_rules*, const bt_terrain*, float*, int32_t*, int32_t*)
    void bt_plan_routes(const uint8_t* level, uint8_t* routes)
    void bt_spawn(const bt_battle*, const bt_recruit* roster, const bt_spiral*, Rng*)
    void bt_deploy(const bt_battle*, const bt_recruit* scene, int clock, Rng*)
    bt_verdict bt_step(bint avx2, const bt_battle*, const int64_t* actions, Rng*)
    bt_verdict bt_judge(const bt_battle*, const float* before)
    void bt_note_strength(const bt_battle*, float* strength)
    void bt_observe(bint avx2, const bt_battle*, float* obs, uint8_t* masks, float* state)
    int bt_heuristic(const bt_battle*, int agent, bint approach, bint legal)


SIZE = BT_SIZE
MAX_UNITS = BT_MAX_UNITS
LEVELS = {"void": BT_VOID, "low": BT_LOW, "ramp": BT_RAMP, "high": BT_HIGH}
LAYERS = {"ground": BT_GROUND, "stilts": BT_STILTS, "air": BT_AIR}
WEAPONS = {"direct": BT_DIRECT, "line": BT_LINE, "blast": BT_BLAST, "heal": BT_HEAL}
REAL_ROWS = tuple(BT_REAL_NAMES.decode().split())
WHOLE_ROWS = tuple(BT_WHOLE_NAMES.decode().split())
#: The fields of a bt_recruit.
RECRUIT_FIELDS = ("kind", "x", "y", "health", "shield", "cooldown", "energy", "last_action")


def plan_routes(const uint8_t[:, ::1] level):
    """The table `[goal cell, cell]` by which walkers find their way over `level`."""
    if level.shape[0] != BT_SIZE or level.shape[1] != BT_SIZE:
        raise ValueError(f"terrain must be {SIZE} by {SIZE} cells")
    cdef uint8_t[:, ::1] routes = np.zeros((BT_CELLS, BT_CELLS), np.uint8)
    with nogil:
        bt_plan_routes(&level[0, 0], &routes[0, 0])
    return routes.base


cdef class BattleCore(Game):
    cdef bt_rules rules
    cdef bt_terrain ground
    cdef bt_spiral spiral
    cdef readonly bint avx2
    cdef bint reports_limit
    cdef object borrowed  # the arrays that `ground` and `spiral` point into
    cdef const float[:, ::1] roster  # [unit, RECRUIT_FIELDS]
    cdef float[:, :, ::1] reals  # [env, REAL_ROWS, stride]
    cdef int32_t[:, :, ::1] wholes  # [env, WHOLE_ROWS, stride]
    cdef int32_t[:, ::1] statuses  # [env, 3]: a bt_status each
    cdef float[:, :, ::1] scenes  # [env, unit, RECRUIT_FIELDS]
    cdef int32_t[::1] scene_clocks  # [env]: 1 + the scene's steps, or 0 without a scene

    abi = checked_abi()

    def _build(self, rules, terrain, roster, const int8_t[:, ::1] spiral, reports_limit):
        cdef const uint8_t[:, ::1] level = terrain.level, routes = terrain.routes
        cdef const float[:, ::1] height = terrain.height
        self.rules = rules
        self.roster = roster
        self.reports_limit = reports_limit
        self.avx2 = mc_use_avx2()
        self.borrowed = (level, height, routes, spiral)
        self.ground.level, self.ground.height = &level[0, 0], &height[0, 0]
        if routes is not None:
            self.ground.routes = &routes[0, 0]
        for axis in range(2):
            self.ground.low[axis] = terrain.box[0][axis]
            self.ground.high[axis] = terrain.box[1][axis]
        self.ground.has_cliffs = terrain.has_cliffs
        self.spiral.offsets, self.spiral.count = &spiral[0, 0], spiral.shape[0]
        self.reals = self.allocate("reals", np.float32, (len(REAL_ROWS), self.rules.stride))
        self.wholes = self.allocate("wholes", np.int32, (len(WHOLE_ROWS), self.rules.stride))
        self.statuses = self.allocate("status", np.int32, (3,))
        self.scenes = self.allocate("scene", np.float32, roster.shape, option=True)
        self.scene_clocks = self.allocate("scene_clock", np.int32, option=True)

    cdef inline void bind(self, bt_battle* battle, Py_ssize_t env) noexcept nogil:
        bt_bind(battle, &self.rules, &self.ground, &self.reals[env, 0, 0], &self.wholes[env, 0, 0],
                &self.statuses[env, 0])

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef bt_battle battle
        self.bind(&battle, env)
        if self.scene_clocks[env]:
            bt_deploy(&battle, <const bt_recruit*>&self.scenes[env, 0, 0],
                      self.scene_clocks[env] - 1, &self.rng[env])
        else:
            bt_spawn(&battle, <const bt_recruit*>&self.roster[0, 0], &self.spiral, &self.rng[env])
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef bt_battle battle
        self.bind(&battle, env)
        # The agents are one group, so in every layout an env's rows follow each other.
        cdef bt_verdict verdict = bt_step(
            self.avx2, &battle, <const int64_t*>action_row(step, env, 0, 0), &self.rng[env])
        cdef float* rewards = reward_row(step, env)
        cdef int agent
        for agent in range(self.rules.allies):
            rewards[agent] = <float>verdict.reward
        if verdict.decided:
            return TERMINATED
        return TRUNCATED if battle.status.timed_out else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef bt_battle battle
        self.bind(&battle, env)
        bt_observe(self.avx2, &battle, <float*>obs_row(frame, env, 0, 0), mask_row(frame, env, 0),
                   <float*>state_row(frame, env, 0))
        cdef uint8_t* alive = alive_row(frame, env)
        cdef int unit, dead_allies = 0, dead_enemies = 0
        for unit in range(self.rules.allies):
            alive[unit] = battle.health[unit] > 0
            dead_allies += battle.health[unit] <= 0
        for unit in range(self.rules.allies, battle.count):
            dead_enemies += battle.health[unit] <= 0
        (<uint8_t*>info_row(frame, env, 0))[0] = battle.status.won
        (<int64_t*>info_row(frame, env, 1))[0] = dead_allies
        (<int64_t*>info_row(frame, env, 2))[0] = dead_enemies
        if self.reports_limit:
            (<uint8_t*>info_row(frame, env, 3))[0] = battle.status.timed_out
        return 0

    def _heuristic(self, Py_ssize_t start, Py_ssize_t stop, bint approach, bint legal):
        if not 0 <= start <= stop <= self.num_envs:
            raise IndexError(f"envs {start} to {stop} are not among the {self.num_envs}")
        cdef int64_t[:, ::1] actions = np.empty((stop - start, self.rules.allies), np.int64)
        cdef bt_battle battle
        cdef Py_ssize_t env
        cdef int agent
        with nogil:
            for env in range(start, stop):
                self.bind(&battle, env)
                for agent in range(self.rules.allies):
                    actions[env - start, agent] = bt_heuristic(&battle, agent, approach, legal)
        return actions.base

    def _judge(self, const float[:, ::1] before, const float[:, ::1] after, int clock):
        """Run a step's own scoring on two scenes, without touching any env."""
        cdef float[:, ::1] reals = np.zeros_like(self.reals[0])
        cdef int32_t[:, ::1] wholes = np.zeros_like(self.wholes[0])
        cdef int32_t[3] status
        cdef Rng unused = self.rng[0]
        cdef bt_battle battle
        bt_bind(&battle, &self.rules, &self.ground, &reals[0, 0], &wholes[0, 0], status)
        if before.shape[0] != battle.count or after.shape[0] != battle.count:
            raise ValueError(f"a scene of this battle has {battle.count} units")
        cdef float[::1] strength = np.empty(battle.count, np.float32)
        bt_deploy(&battle, <const bt_recruit*>&before[0, 0], clock, &unused)
        bt_note_strength(&battle, &strength[0])
        bt_deploy(&battle, <const bt_recruit*>&after[0, 0], clock, &unused)
        cdef dict verdict = bt_judge(&battle, &strength[0])
        return verdict | {"won": battle.status.won != 0, "timed_out": battle.status.timed_out != 0}
