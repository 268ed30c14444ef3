"""The episodes of `hide_and_seek`: phases, rewards and measures. The .pxd files hold the rest."""

import numpy as np

from libc.math cimport isnan, rint, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TRUNCATED, Frame, Game, Rng, Step, action_row, checked_abi, info_row, obs_row,
    random_uniform, reward_row, state_row,
)
from marlcore._ext.games.hide_and_seek.geometry cimport Touch
from marlcore._ext.games.hide_and_seek.handling cimport LockRules, count_bits, grab_and_lock
from marlcore._ext.games.hide_and_seek.layouts cimport (
    MAX_ROOMS, Plan, enclose, lay_out, random_from,
)
from marlcore._ext.games.hide_and_seek.physics cimport move_bodies
from marlcore._ext.games.hide_and_seek.pieces cimport FIRST_WALL, are_solid, measure
from marlcore._ext.games.hide_and_seek.ramps cimport update_level
from marlcore._ext.games.hide_and_seek.scripts cimport play_scripts
from marlcore._ext.games.hide_and_seek.senses cimport (
    MAX_RAYS, Rays, look, mc_use_avx2, scan, scan_with_avx2,
)
from marlcore._ext.games.hide_and_seek.views cimport (
    AGENT_VALUES, STATE_OBJECT_VALUES, ObjectView, describe_agents, describe_objects,
    describe_walls, view_agents, view_objects,
)
from marlcore._ext.games.hide_and_seek.world cimport (
    FLOOR, HALF_CUBE, HALF_LONG, HALF_THIN, HALF_WALL, MAX_AGENTS, MAX_BOXES, MAX_INNER_WALLS,
    MAX_OVERLAP, MAX_RAMPS, MAX_TEAM, MAX_WALLS, NEUTRAL, RADIUS, STEP_TIME, Body, Command,
    Episode, Shape, Status, World, exists, has, wall_count,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene

LIMITS = {
    "team": MAX_TEAM, "boxes": MAX_BOXES, "ramps": MAX_RAMPS, "rays": MAX_RAYS,
    "walls": MAX_INNER_WALLS,
}
SIZES = {
    "floor": FLOOR, "radius": RADIUS, "cube": 2 * HALF_CUBE, "long": 2 * HALF_LONG,
    "thin": 2 * HALF_THIN, "wall": 2 * HALF_WALL, "step": STEP_TIME,
}
#: The columns of the arrays `bodies`, `status` and `episode`. `walls` has the first six of a body.
BODY_FIELDS = (
    "x", "y", "cos", "sin", "half_x", "half_y", "yaw", "vx", "vy", "spin", "z", "vz", "start_x",
    "start_y",
)
STATUS_FIELDS = ("raised", "climbing", "holding", "sees", "locked", "owner")
EPISODE_FIELDS = ("clock", "inner_walls", "enclosed", "seen_steps")
LOCK_RULES = ("any_lock", "all_lock", "any_lock_specific", "all_lock_team_specific")
REWARD_TYPES = ("joint_zero_sum", "joint_mean", "selfish")
OBSERVATION_KEYS = (
    "observation_self", "agent_qpos_qvel", "mask_aa_obs", "box_obs", "mask_ab_obs",
    "mask_ab_obs_spoof", "ramp_obs", "mask_ar_obs", "lidar",
)
WALL_ROWS = MAX_WALLS  # the inner walls, and the four outer ones
#: The first entries of `info["env"]`; the same at the end of the preparation follow.
MEASURES = ("max_box_move", "max_ramp_move", "num_box_lock", "num_ramp_lock")

cdef enum:
    JOINT_ZERO_SUM, JOINT_MEAN, SELFISH

cdef enum:
    SELF, AGENTS, AGENT_MASK, BOXES, BOX_MASK, REAL_BOXES, RAMPS, RAMP_MASK, LIDAR, KEYS

cdef enum:
    LOCK_LEAF, MOVEMENT_LEAF, GRAB_LEAF  # a Dict space sorts its keys

cdef enum:
    MEASURE_COUNT = 4
    PENALTY = -10


cdef class Worlds:
    """The four arrays that describe a world, with a row for each env."""

    cdef int hiders, agents, first_ramp, count
    cdef double[:, :, ::1] bodies, walls
    cdef int32_t[:, :, ::1] status
    cdef int32_t[:, ::1] episode

    def __init__(self, int hiders, int agents, int boxes, bodies, status, walls, episode):
        self.bodies, self.status, self.walls, self.episode = bodies, status, walls, episode
        self.hiders, self.agents, self.first_ramp = hiders, agents, agents + boxes
        self.count = self.bodies.shape[1]

    cdef inline World at(self, Py_ssize_t env) noexcept nogil:
        return World(
            self.hiders, self.agents, self.first_ramp, self.count, <Body*>&self.bodies[env, 0, 0],
            <Status*>&self.status[env, 0, 0], <Shape*>&self.walls[env, 0, 0],
            <Episode*>&self.episode[env, 0])


cdef inline void stand_still(Command* command) noexcept nogil:
    command.movement[0] = command.movement[1] = command.movement[2] = NEUTRAL
    command.grab = command.lock = False


cdef inline int hiders_in_sight(const World* world) noexcept nogil:
    cdef int i, seen = 0
    for i in range(world.hiders, world.agents):
        seen |= world.status[i].sees
    return seen & ((1 << world.hiders) - 1)


cdef inline void take_measures(const World* world, float* measures) noexcept nogil:
    cdef const Body* body
    cdef double x, y
    cdef int i, kind
    memset(measures, 0, MEASURE_COUNT * sizeof(float))
    for i in range(world.agents, world.count):
        body, kind = &world.bodies[i], i >= world.first_ramp
        x, y = body.shape.x - body.start_x, body.shape.y - body.start_y
        measures[kind] = max(measures[kind], <float>sqrt(x * x + y * y))
        measures[2 + kind] += world.status[i].locked


cdef class HideAndSeekCore(Game):
    cdef Worlds worlds
    cdef const SceneCopy* scenes
    cdef float[:, ::1] prep_measures  # [env, measure]
    # [env] each: the settings that can change between episodes. NaN is the scenario's own value.
    cdef double[::1] prep_fraction, min_boxes, outer_walls, one_door, overlook

    cdef bint quadrant, elongated, avx2
    cdef int horizon, reward_type, usual_min_boxes
    cdef double usual_outer_walls, low_bound, high_bound
    cdef LockRules locks
    cdef ObjectView box_view, ramp_view
    cdef Rays rays
    cdef int[KEYS] leaves  # each observation's place in the Dict, if it is there

    abi = checked_abi()

    def _configure(self, rules, keys):
        """`rules` are the settings with the scenario's values filled in; `keys` are the Dict's."""
        hiders, boxes, ramps = rules["hiders"], rules["boxes"], rules["ramps"]
        agents = hiders + rules["seekers"]
        if not (
            0 < hiders <= MAX_TEAM and hiders < agents <= MAX_AGENTS and 0 <= boxes <= MAX_BOXES
            and 0 <= ramps <= MAX_RAMPS and 0 <= rules["lidar_rays"] <= MAX_RAYS
        ):
            raise ValueError(f"the counts are beyond the limits, which are {LIMITS}")
        self.quadrant, self.elongated = rules["scenario"] == "quadrant", rules["elongated"]
        self.horizon, self.reward_type = rules["horizon"], REWARD_TYPES.index(rules["reward_type"])
        self.usual_min_boxes, self.usual_outer_walls = rules["min_boxes"], rules["outer_walls"]
        self.low_bound, self.high_bound = rules["bounds"]
        self.locks = LockRules(
            LOCK_RULES.index(rules["lock_rule"]), rules["lock_needs_sight"], rules["lock_ramps"])
        self.box_view = ObjectView(agents, boxes, self.elongated, True, rules["blank_unseen"])
        self.ramp_view = ObjectView(
            agents + boxes, ramps, self.elongated, rules["lock_ramps"], rules["blank_unseen"])
        self.leaves = [keys.index(key) if key in keys else -1 for key in OBSERVATION_KEYS]
        self.avx2 = mc_use_avx2()
        self._aim_rays(rules["lidar_rays"])

        arrays = [self.memory[name] for name in ("bodies", "status", "walls", "episode")]
        self.worlds, self.scenes = Worlds(hiders, agents, boxes, *arrays), scene_copies(self)
        self.prep_measures = self.memory["prep_measures"]
        self.prep_fraction, self.min_boxes, self.outer_walls, self.one_door, self.overlook = [
            self.episode_settings[name]
            for name in ("prep_fraction", "min_boxes", "outer_walls", "one_door", "overlook")]

    cdef _aim_rays(self, int count):
        self.rays.count, self.rays.vectors = count, (count + 7) // 8
        angles = 2 * np.pi * np.arange(MAX_RAYS) / max(count, 1)
        x, y = np.cos(angles), np.sin(angles) + 1e-20  # the first ray's would be zero
        self.rays.x, self.rays.y, self.rays.inverse_x, self.rays.inverse_y = x, y, 1 / x, 1 / y

    def _settle_scene(self, bodies, status, walls, episode):
        """Finish a scene's rows, each `[1, ...]`: add the outer walls and find who is on a ramp.

        Return the first two things that overlap too much, with inner walls numbered on from the
        bodies and the outer ones after those; or None.
        """
        cdef Worlds worlds = Worlds(
            self.worlds.hiders, self.worlds.agents, self.box_view.count, bodies, status, walls,
            episode)
        cdef World world = worlds.at(0)
        cdef Touch touch
        cdef int a, b, other
        enclose(&world)
        for a in range(world.agents):
            world.status[a].climbing = -1
            update_level(&world, a)
        for a in range(world.count):
            for b in range(a + 1, world.count + wall_count(&world)):
                other = b if b < world.count else FIRST_WALL + b - world.count
                if exists(&world, a) and (b >= world.count or exists(&world, b)):
                    measure(&world, a, other, &touch)
                    if are_solid(&world, a, other) and touch.gap < -MAX_OVERLAP - 1e-6:
                        return a, b
        return None

    def _script(self, Py_ssize_t start, Py_ssize_t stop):
        """The scripts' actions for those envs: `[env, agent, (x, y, turn, grab, lock)]`."""
        if not 0 <= start <= stop <= self.num_envs:
            raise IndexError(f"envs {start} to {stop} are not among the {self.num_envs}")
        result = np.zeros((stop - start, self.worlds.agents, 5), np.intc)
        cdef int[:, :, ::1] actions = result
        cdef Command* commands
        cdef World world
        cdef Py_ssize_t env, i
        with nogil:
            for env in range(start, stop):
                world, commands = self.worlds.at(env), <Command*>&actions[env - start, 0, 0]
                for i in range(world.agents):
                    stand_still(&commands[i])
                play_scripts(&world, self.quadrant, self.prep_steps(env), commands)
        return result

    def _prep_steps(self, Py_ssize_t env):
        return self.prep_steps(range(self.num_envs)[env])

    cdef inline double prep_steps(self, Py_ssize_t env) noexcept nogil:
        """Rounded, as 0.07 * 100 is a little over 7 and would add a step."""
        return rint(self.prep_fraction[env] * self.horizon * 1e9) / 1e9

    cdef inline Plan draw_plan(self, Py_ssize_t env) noexcept nogil:
        cdef Rng* rng = &self.rng[env]
        cdef double fewest = self.min_boxes[env], enclosed = self.outer_walls[env]
        cdef int most = self.box_view.count
        cdef Plan plan
        plan.quadrant, plan.rooms = self.quadrant, random_from(rng, 1, MAX_ROOMS)
        plan.enclosed = random_uniform(rng, 0, 1) < (
            self.usual_outer_walls if isnan(enclosed) else enclosed)
        plan.one_door = random_uniform(rng, 0, 1) < self.one_door[env]
        plan.boxes = random_from(
            rng, min(self.usual_min_boxes if isnan(fewest) else <int>fewest, most), most)
        plan.elongated = random_from(rng, min(3, plan.boxes), plan.boxes) if self.elongated else 0
        return plan

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef World world = self.worlds.at(env)
        cdef Plan plan
        cdef Body* body
        cdef int i
        if not start_from_scene(self.scenes, env):
            plan = self.draw_plan(env)
            memset(world.walls, 0, MAX_WALLS * sizeof(Shape))
            memset(world.episode, 0, sizeof(Episode))
            lay_out(&world, &plan, &self.rng[env])
            for i in range(world.agents):
                update_level(&world, i)
        for i in range(world.count):
            body = &world.bodies[i]
            body.start_x, body.start_y = body.shape.x, body.shape.y
        look(&world, self.overlook[env])
        take_measures(&world, &self.prep_measures[env, 0])
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef World world = self.worlds.at(env)
        cdef Command[MAX_AGENTS] commands
        cdef bint preparing = world.episode.clock < self.prep_steps(env)
        cdef const int64_t* movement
        cdef int i, axis
        for i in range(world.agents):
            if preparing and i >= world.hiders:
                stand_still(&commands[i])
                continue
            movement = <const int64_t*>action_row(step, env, i, MOVEMENT_LEAF)
            for axis in range(3):
                commands[i].movement[axis] = movement[axis]
            commands[i].grab = (<const int64_t*>action_row(step, env, i, GRAB_LEAF))[0] != 0
            commands[i].lock = (<const int64_t*>action_row(step, env, i, LOCK_LEAF))[0] != 0
        grab_and_lock(&world, commands, &self.locks, &self.rng[env])
        move_bodies(&world, commands)
        look(&world, self.overlook[env])
        if preparing:
            take_measures(&world, &self.prep_measures[env, 0])
        else:
            self.pay(&world, reward_row(step, env))
        if world.episode.clock < self.horizon:
            world.episode.clock += 1
            world.episode.seen_steps += not preparing and hiders_in_sight(&world) != 0
        return RUNNING if world.episode.clock < self.horizon else TRUNCATED

    cdef inline bint is_out(self, const Shape* shape) noexcept nogil:
        return min(shape.x, shape.y) < self.low_bound or max(shape.x, shape.y) > self.high_bound

    cdef inline void pay(self, const World* world, float* reward) noexcept nogil:
        cdef int hiders = (1 << world.hiders) - 1, seen = hiders_in_sight(world), finders = 0, i
        cdef double share  # of seeing or being seen, from 0 to 1
        cdef bint object_out = False
        for i in range(world.hiders, world.agents):
            finders |= (world.status[i].sees & hiders != 0) << i
        for i in range(world.agents, world.count if self.quadrant else 0):
            object_out |= exists(world, i) and self.is_out(&world.bodies[i].shape)
        for i in range(world.agents):
            if self.reward_type == JOINT_ZERO_SUM:
                share = seen != 0
            elif self.reward_type == SELFISH:
                share = has(seen | finders, i)
            elif i < world.hiders:
                share = <double>count_bits(seen) / world.hiders
            else:
                share = <double>count_bits(finders) / (world.agents - world.hiders)
            reward[i] = 1 - 2 * share if i < world.hiders else 2 * share - 1
            if object_out or self.is_out(&world.bodies[i].shape):
                reward[i] = PENALTY

    cdef inline float* row(
        self, const Frame* frame, Py_ssize_t env, int agent, int key
    ) noexcept nogil:
        return <float*>obs_row(frame, env, agent, self.leaves[key])

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef World world = self.worlds.at(env)
        cdef float* agents = <float*>state_row(frame, env, 0)
        cdef float* objects = agents + world.agents * AGENT_VALUES
        cdef float* real
        cdef int i, box
        cdef double progress = min(1.0, world.episode.clock / (self.prep_steps(env) + 1e-5))
        describe_agents(&world, progress, agents)
        describe_objects(&world, objects)
        describe_walls(&world, objects + (world.count - world.agents) * STATE_OBJECT_VALUES)
        for i in range(world.agents):
            memcpy(
                self.row(frame, env, i, SELF), agents + i * AGENT_VALUES,
                AGENT_VALUES * sizeof(float))
            view_agents(
                &world, i, self.box_view.blank, agents, self.row(frame, env, i, AGENTS),
                self.row(frame, env, i, AGENT_MASK))
            if self.box_view.count:
                view_objects(
                    &world, i, &self.box_view, objects, self.row(frame, env, i, BOXES),
                    self.row(frame, env, i, BOX_MASK))
                real = self.row(frame, env, i, REAL_BOXES)
                for box in range(self.box_view.count):
                    real[box] = exists(&world, world.agents + box)
            if self.ramp_view.count:
                view_objects(
                    &world, i, &self.ramp_view, objects, self.row(frame, env, i, RAMPS),
                    self.row(frame, env, i, RAMP_MASK))
            if self.rays.count and self.avx2:
                scan_with_avx2(&world, &self.rays, i, self.row(frame, env, i, LIDAR))
            elif self.rays.count:
                scan(&world, &self.rays, i, self.row(frame, env, i, LIDAR))
        self.report(env, &world, frame)
        return 0

    cdef inline void report(
        self, Py_ssize_t env, const World* world, const Frame* frame
    ) noexcept nogil:
        cdef float[MEASURE_COUNT] measures
        cdef int i
        take_measures(world, measures)
        for i in range(MEASURE_COUNT):
            (<float*>info_row(frame, env, i))[0] = measures[i]
            (<float*>info_row(frame, env, MEASURE_COUNT + i))[0] = self.prep_measures[env, i]
        i = 2 * MEASURE_COUNT
        (<uint8_t*>info_row(frame, env, i))[0] = hiders_in_sight(world) != 0
        (<int32_t*>info_row(frame, env, i + 1))[0] = world.episode.seen_steps
        (<uint8_t*>info_row(frame, env, i + 2))[0] = world.episode.clock < self.prep_steps(env)
