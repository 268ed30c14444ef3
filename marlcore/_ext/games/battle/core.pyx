# distutils:sources=[marlcore/_ext/games/battle/portable.c,marlcore/_ext/games/battle/avx2.c,marlcore/_ext/games/battle/avx512.c]
"""Binds the rules in battle.h to the engine. `marlcore.games.battle` supplies their numbers."""

import numpy as np

from libc.math cimport isnan
from libc.stdint cimport int8_t, int32_t, int64_t, uint8_t

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, alive_row, checked_abi,
    info_row, mask_row, obs_row, reward_row, state_row,
)
from marlcore._ext.games.battle cimport declarations as c

SIZE = c.GRID_SIZE
MAX_UNITS = 2 * c.MAX_SIDE
LEVELS = {"void": c.LEVEL_VOID, "low": c.LEVEL_LOW, "ramp": c.LEVEL_RAMP, "high": c.LEVEL_HIGH}
LAYERS = {"ground": c.LAYER_GROUND, "stilts": c.LAYER_STILTS, "air": c.LAYER_AIR}
WEAPONS = {
    "direct": c.WEAPON_DIRECT, "line": c.WEAPON_LINE, "blast": c.WEAPON_BLAST,
    "heal": c.WEAPON_HEAL,
}
READY_PHASE, LAST_PHASE = c.PHASE_READY, c.PHASE_SECOND_HIT
#: These name the rows of the arrays "reals" and "wholes", in the order of `bind_rows` in world.h.
FLOAT_ROWS = (
    "x", "y", "health", "shield", "cooldown", "energy", "ticks_since_hit", "goal_x", "goal_y",
    "reach", "obstacle_x", "obstacle_y", "detour_side", "body_offset_x", "body_offset_y",
    "max_health", "max_shield", "regeneration", "radius", "speed", "range", "scan_range", "sight",
)
INT_ROWS = (
    "kind", "last_action", "target", "engaged", "last_engaged", "victim", "phase", "countdown",
    "heuristic_target", "layer", "target_planes",
)
#: These name the fields of a Recruit.
RECRUIT_FIELDS = ("kind", "x", "y", "health", "shield", "cooldown", "energy", "last_action")


def plan_routes(const uint8_t[:, ::1] level):
    """Return the table `[goal cell, cell]` by which walkers find their way over `level`."""
    if level.shape[0] != SIZE or level.shape[1] != SIZE:
        raise ValueError(f"terrain must be {SIZE} by {SIZE} cells")
    cdef uint8_t[:, ::1] routes = np.zeros((c.GRID_CELLS, c.GRID_CELLS), np.uint8)
    with nogil:
        c.fill_routes(&level[0, 0], &routes[0, 0])
    return routes.base


# Each field points to that setting's values, [env].
cdef struct SettingColumns:
    const double* allies_present
    const double* enemies_present
    const double* step_mul
    const double* heuristic_ai
    const double* heuristic_rest
    const double* use_unit_ranges
    const double* move_amount
    const double* min_attack_range
    const double* max_distance_x
    const double* max_distance_y
    const double* reward_sparse
    const double* reward_only_positive
    const double* reward_scale
    const double* reward_death_value
    const double* reward_win
    const double* reward_defeat
    const double* reward_negative_scale
    const double* reward_scale_rate


cdef inline int given_or(double value, int default) noexcept nogil:
    return default if isnan(value) else <int>value


cdef inline int report(const c.Play* play, float* rewards) noexcept nogil:
    """Pay the allies that are present, and return the env's status."""
    cdef int agent
    for agent in range(play.episode.present[0]):
        rewards[agent] = <float>play.verdict.reward
    if play.verdict.decided:
        return TERMINATED
    return TRUNCATED if play.battle.status.timed_out else RUNNING


cdef class BattleCore(Game):
    #: The engine plays each action for this many steps.
    cdef public int action_repeat
    cdef const c.Kernels* kernels
    cdef c.Rules rules
    cdef c.Terrain ground
    cdef c.Spiral spiral
    cdef SettingColumns columns
    cdef bint reports_limit, unit_ranges_by_default
    cdef object borrowed  # This keeps the arrays that `ground` and `spiral` point into.
    cdef const float[:, ::1] roster  # [unit, RECRUIT_FIELDS]
    cdef float[:, :, ::1] floats  # [env, FLOAT_ROWS, stride]
    cdef int32_t[:, :, ::1] ints  # [env, INT_ROWS, stride]
    cdef int32_t[:, ::1] statuses  # [env, 3]: each row is a Status.
    cdef float[:, :, ::1] scenes  # [env, unit, RECRUIT_FIELDS]
    cdef int32_t[::1] scene_clocks  # [env]: 1 + the scene's steps, or 0 without a scene.

    abi = checked_abi()

    @property
    def instruction_set(self):
        """The kernels in use are "portable", "avx2" or "avx512". All give the same results."""
        return self.kernels.name.decode() if self.kernels else None

    @property
    def avx2(self):
        """Whether the kernels in use need AVX2."""
        return self.instruction_set in ("avx2", "avx512")

    def _build(self, rules, terrain, roster, const int8_t[:, ::1] spiral):
        cdef const uint8_t[:, ::1] level = terrain.level, routes = terrain.routes
        cdef const float[:, ::1] height = terrain.height
        self.rules = rules
        self.reports_limit = rules["reports_limit"]
        self.unit_ranges_by_default = rules["unit_ranges_by_default"]
        self.roster = roster
        self.kernels = c.choose_kernels(&self.rules)
        self.borrowed = (level, height, routes, spiral)
        self.ground.level, self.ground.height = &level[0, 0], &height[0, 0]
        if routes is not None:
            self.ground.routes = &routes[0, 0]
        self.ground.low = terrain.box[0]
        self.ground.high = terrain.box[1]
        self.ground.has_cliffs = terrain.has_cliffs
        self.spiral.offsets, self.spiral.count = &spiral[0, 0], spiral.shape[0]
        self.floats = self.allocate("reals", np.float32, (len(FLOAT_ROWS), self.rules.stride))
        self.ints = self.allocate("wholes", np.int32, (len(INT_ROWS), self.rules.stride))
        self.statuses = self.allocate("status", np.int32, (3,))
        self.scenes = self.allocate("scene", np.float32, roster.shape, option=True)
        self.scene_clocks = self.allocate("scene_clock", np.int32, option=True)
        self.find_columns()

    cdef const double* column(self, str name) except NULL:
        cdef const double[::1] values = self.episode_settings[name]
        return &values[0]

    cdef find_columns(self):
        self.columns.allies_present = self.column("allies_present")
        self.columns.enemies_present = self.column("enemies_present")
        self.columns.step_mul = self.column("step_mul")
        self.columns.heuristic_ai = self.column("heuristic_ai")
        self.columns.heuristic_rest = self.column("heuristic_rest")
        self.columns.use_unit_ranges = self.column("use_unit_ranges")
        self.columns.move_amount = self.column("move_amount")
        self.columns.min_attack_range = self.column("min_attack_range")
        self.columns.max_distance_x = self.column("max_distance_x")
        self.columns.max_distance_y = self.column("max_distance_y")
        self.columns.reward_sparse = self.column("reward_sparse")
        self.columns.reward_only_positive = self.column("reward_only_positive")
        self.columns.reward_scale = self.column("reward_scale")
        self.columns.reward_death_value = self.column("reward_death_value")
        self.columns.reward_win = self.column("reward_win")
        self.columns.reward_defeat = self.column("reward_defeat")
        self.columns.reward_negative_scale = self.column("reward_negative_scale")
        self.columns.reward_scale_rate = self.column("reward_scale_rate")

    cdef inline void read_view_settings(self, Py_ssize_t env, c.Episode* episode) noexcept nogil:
        """Read all the settings that anything but a step or a score needs."""
        cdef const SettingColumns* columns = &self.columns
        episode.present[0] = given_or(columns.allies_present[env], self.rules.allies)
        episode.present[1] = given_or(columns.enemies_present[env], self.rules.enemies)
        episode.use_unit_ranges = given_or(
            columns.use_unit_ranges[env], self.unit_ranges_by_default)
        episode.move_amount = columns.move_amount[env]
        episode.min_attack_range = columns.min_attack_range[env]
        episode.max_distance_x = columns.max_distance_x[env]
        episode.max_distance_y = columns.max_distance_y[env]

    cdef inline void read_play_settings(self, Py_ssize_t env, c.Episode* episode) noexcept nogil:
        cdef const SettingColumns* columns = &self.columns
        episode.step_mul = <int>columns.step_mul[env]
        episode.heuristic_ai = <int>columns.heuristic_ai[env]
        episode.heuristic_rest = <int>columns.heuristic_rest[env]

    cdef inline void read_reward_settings(self, Py_ssize_t env, c.Episode* episode) noexcept nogil:
        cdef const SettingColumns* columns = &self.columns
        episode.reward_sparse = <int>columns.reward_sparse[env]
        episode.reward_only_positive = <int>columns.reward_only_positive[env]
        episode.reward_scale = <int>columns.reward_scale[env]
        episode.reward_death_value = columns.reward_death_value[env]
        episode.reward_win = columns.reward_win[env]
        episode.reward_defeat = columns.reward_defeat[env]
        episode.reward_negative_scale = columns.reward_negative_scale[env]
        episode.reward_scale_rate = columns.reward_scale_rate[env]

    cdef inline void bind(
        self, Py_ssize_t env, c.Battle* battle, c.Episode* episode
    ) noexcept nogil:
        """Point `battle` at an env's rows, and at `episode`, which receives its view settings."""
        self.read_view_settings(env, episode)
        c.bind_battle(
            battle, &self.rules, &self.ground, episode, <c.Status*>&self.statuses[env, 0],
            &self.floats[env, 0, 0], &self.ints[env, 0, 0])

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef c.Battle battle
        cdef c.Episode episode
        self.bind(env, &battle, &episode)
        if self.scene_clocks[env]:
            c.deploy(&battle, <const c.Recruit*>&self.scenes[env, 0, 0],
                     self.scene_clocks[env] - 1, &self.rng[env])
        else:
            c.spawn(&battle, <const c.Recruit*>&self.roster[0, 0], &self.spiral, &self.rng[env])
        return 0

    cdef int step_many(
        self, Py_ssize_t start, Py_ssize_t stop, const Step* step, int* statuses
    ) except -1 nogil:
        cdef c.Play[c.MAX_PLAYS] plays
        cdef Py_ssize_t first = start, count, i
        while first < stop:
            count = min(stop - first, c.MAX_PLAYS)
            # In a batch of 2**n envs all settings compete for one cache set, which holds only a
            # few lines. So each loop reads a few settings.
            for i in range(count):
                self.bind(first + i, &plays[i].battle, &plays[i].episode)
            for i in range(count):
                self.read_reward_settings(first + i, &plays[i].episode)
            for i in range(count):
                self.prepare(first + i, step, &plays[i])
            self.kernels.step(plays, count)
            for i in range(count):
                statuses[first + i - start] = report(&plays[i], reward_row(step, first + i))
            first += count
        return 0

    cdef inline void prepare(self, Py_ssize_t env, const Step* step, c.Play* play) noexcept nogil:
        self.read_play_settings(env, &play.episode)
        # The agents are one group, so in every layout an env's rows follow each other.
        play.actions = <const int64_t*>action_row(step, env, 0, 0)
        play.repeated = self.action_repeat > 1 and step.steps[env] % self.action_repeat != 0
        play.rng = &self.rng[env]

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef c.Battle battle
        cdef c.Episode episode
        self.bind(env, &battle, &episode)
        self.kernels.observe(
            &battle, <float*>obs_row(frame, env, 0, 0), mask_row(frame, env, 0),
            <float*>state_row(frame, env, 0))
        cdef uint8_t* alive = alive_row(frame, env)
        cdef const float* health = battle.health
        cdef int unit, allies = self.rules.allies, dead_allies = 0, dead_enemies = 0
        for unit in range(allies):
            alive[unit] = health[unit] > 0
        for unit in range(episode.present[0]):
            dead_allies += health[unit] <= 0
        for unit in range(episode.present[1]):
            dead_enemies += health[allies + unit] <= 0
        (<uint8_t*>info_row(frame, env, 0))[0] = battle.status.won
        (<int64_t*>info_row(frame, env, 1))[0] = dead_allies
        (<int64_t*>info_row(frame, env, 2))[0] = dead_enemies
        if self.reports_limit:
            (<uint8_t*>info_row(frame, env, 3))[0] = battle.status.timed_out
        return 0

    cdef require_envs(self, Py_ssize_t start, Py_ssize_t stop):
        if not 0 <= start <= stop <= self.num_envs:
            raise IndexError(f"envs {start} to {stop} are not among the {self.num_envs}")

    def _episode(self, Py_ssize_t env):
        """Return the env's Episode as a dict, in which no setting is None."""
        cdef c.Episode episode
        self.require_envs(env, env + 1)
        self.read_view_settings(env, &episode)
        self.read_play_settings(env, &episode)
        self.read_reward_settings(env, &episode)
        return episode

    def _obs_ranges(self, Py_ssize_t env):
        """Return how far each of the env's agents sees."""
        cdef c.Battle battle
        cdef c.Episode episode
        self.require_envs(env, env + 1)
        self.bind(env, &battle, &episode)
        return [c.obs_range(&battle, agent) for agent in range(self.rules.allies)]

    def _heuristic(self, Py_ssize_t start, Py_ssize_t stop, bint approach, bint legal):
        self.require_envs(start, stop)
        cdef int64_t[:, ::1] actions = np.empty((stop - start, self.rules.allies), np.int64)
        cdef c.Battle battle
        cdef c.Episode episode
        cdef Py_ssize_t env
        cdef int agent
        with nogil:
            for env in range(start, stop):
                self.bind(env, &battle, &episode)
                for agent in range(self.rules.allies):
                    actions[env - start, agent] = c.heuristic_action(
                        &battle, agent, approach, legal)
        return actions.base

    def _judge(
        self, Py_ssize_t env, const float[:, ::1] before, const float[:, ::1] after, int clock
    ):
        """Score a step between two scenes by the env's settings, without touching the env."""
        self.require_envs(env, env + 1)
        cdef float[:, ::1] floats = np.zeros_like(self.floats[0])
        cdef int32_t[:, ::1] ints = np.zeros_like(self.ints[0])
        cdef float[::1] strength = np.empty(self.rules.stride, np.float32)
        cdef Rng spare_rng = self.rng[env]
        cdef c.Status status
        cdef c.Battle battle
        cdef c.Episode episode
        self.read_view_settings(env, &episode)
        self.read_reward_settings(env, &episode)
        c.bind_battle(
            &battle, &self.rules, &self.ground, &episode, &status, &floats[0, 0], &ints[0, 0])
        if before.shape[0] != battle.count or after.shape[0] != battle.count:
            raise ValueError(f"a scene of this battle has {battle.count} units")
        c.deploy(&battle, <const c.Recruit*>&before[0, 0], clock, &spare_rng)
        c.note_strength(&battle, &strength[0])
        c.deploy(&battle, <const c.Recruit*>&after[0, 0], clock, &spare_rng)
        cdef dict verdict = c.judge_step(&battle, &strength[0])
        return verdict | {"won": battle.status.won != 0, "timed_out": battle.status.timed_out != 0}
