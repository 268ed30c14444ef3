"""The rules of `warehouse`. Shelves have no names: a cell's byte says what is in it."""

import numpy as np

from libc.stdint cimport INT32_MAX, int32_t, int64_t, uint8_t, uint16_t, uint64_t
from libc.stdlib cimport abs
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, checked_abi, info_row,
    obs_row, random_below, reward_row, state_row,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene

include "floor.pxi"
include "traffic.pxi"
include "views.pxi"
include "script.pxi"

cdef enum:
    DICT, FLATTENED, IMAGE, IMAGE_DICT

cdef enum:
    GLOBAL, INDIVIDUAL, TWO_STAGE

ROBOT_LIMIT = MAX_ROBOTS
OBSERVATION_TYPES = ("dict", "flattened", "image", "image_dict")
REWARD_TYPES = ("global", "individual", "two_stage")
CELL = {
    "shelf_bits": SHELF_BITS, "shelf": SHELF, "requested": REQUESTED, "robot": ROBOT,
    "heading_unit": HEADING_UNIT, "loaded": LOADED, "goal": GOAL, "outside": OUTSIDE,
}


cdef struct Counts:
    int32_t steps, idle_steps, deliveries  # idle steps are those since the last delivery


cdef inline const void* address(table) except NULL:
    return <const void*><size_t>table.ctypes.data


cdef class WarehouseCore(Game):
    cdef Floor plan  # a Floor without an env's own arrays
    cdef Senses senses
    cdef int reward_type, observation_type, limit
    cdef bint normalised
    cdef const uint8_t[::1] stocked  # the cells with every shelf at home, and no robot
    cdef const uint8_t[:, ::1] xy  # [cell, 2]
    cdef const uint16_t[::1] homes, goals  # cells

    cdef uint8_t[:, ::1] cells  # [env, area + 1]
    cdef uint16_t[:, :, ::1] robots  # [env, robot]: a Robot each
    cdef uint8_t[:, :, ::1] messages  # [env, robot, bit]
    cdef int32_t[:, ::1] counts  # [env]: a Counts each
    cdef const SceneCopy* scenes
    cdef double[::1] request_queue_size, max_inactivity_steps  # [env]; None is NaN

    abi = checked_abi()

    def _configure(
        self, tables, robots, msg_bits, reward_type, observation_type, normalised, limit
    ):
        """`tables` are C-contiguous, in the types and shapes that Floor and Senses give."""
        self._tables = tables  # keeps them alive
        self.stocked, self.xy = tables["stocked"], tables["xy"]
        self.homes, self.goals = tables["homes"], tables["goals"]
        self.plan.area, self.plan.robot_count = len(self.xy), robots
        self.plan.ahead = <const uint16_t*>address(tables["ahead"])
        self.plan.highway = <const uint8_t*>address(tables["highway"])
        self.senses.window_size, self.senses.msg_bits = tables["windows"].shape[1], msg_bits
        self.senses.layer_count = len(tables["pixels"])
        self.senses.windows = <const uint16_t*>address(tables["windows"])
        self.senses.turns = <const uint16_t*>address(tables["turns"])
        self.senses.places = <const float*>address(tables["places"])
        self.senses.sensed = <const float*>address(tables["sensed"])
        self.senses.pixels = <const float*>address(tables["pixels"])
        self.normalised = normalised
        self.reward_type, self.limit = REWARD_TYPES.index(reward_type), limit
        self.observation_type = OBSERVATION_TYPES.index(observation_type)
        self.cells, self.robots = self.memory["cells"], self.memory["robots"]
        self.messages, self.counts = self.memory["messages"], self.memory["counts"]
        self.scenes = scene_copies(self)
        self.request_queue_size = self.episode_settings["request_queue_size"]
        self.max_inactivity_steps = self.episode_settings["max_inactivity_steps"]

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef Floor floor = floor_of(self, env)
        cdef double requests = self.request_queue_size[env]
        cdef size_t message_bytes = floor.robot_count * self.senses.msg_bits
        if start_from_scene(self.scenes, env):
            return 0
        memset(&self.counts[env, 0], 0, sizeof(Counts))
        if message_bytes:
            memset(&self.messages[env, 0, 0], 0, message_bytes)
        memcpy(floor.cells, &self.stocked[0], floor.area + 1)
        place_robots(&floor, &self.rng[env])
        open_requests(
            &floor, &self.rng[env], &self.homes[0], self.homes.shape[0],
            <int>requests if requests >= 0 else floor.robot_count)
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Floor floor = floor_of(self, env)
        cdef Counts* counts = <Counts*>&self.counts[env, 0]
        cdef float* reward = reward_row(step, env)
        cdef int i, bit, msg_bits = self.senses.msg_bits
        # The robots are alike, so their rows follow each other: a move, then a message.
        cdef const int64_t* actions = <const int64_t*>action_row(step, env, 0, 0)
        if msg_bits:
            for i in range(floor.robot_count):
                for bit in range(msg_bits):
                    self.messages[env, i, bit] = actions[i * (1 + msg_bits) + 1 + bit]
        act(&floor, actions, 1 + msg_bits, reward)
        counts.steps += 1
        counts.idle_steps += 1
        for i in range(self.goals.shape[0]):
            if floor.cells[self.goals[i]] & REQUESTED:
                replace_request(&floor, &self.rng[env], self.goals[i])
                pay_delivery(&floor, self.goals[i], self.reward_type, reward)
                counts.idle_steps = 0
                counts.deliveries += counts.deliveries < INT32_MAX
        if 0 < self.max_inactivity_steps[env] <= counts.idle_steps:
            return TERMINATED
        return TRUNCATED if counts.steps >= self.limit else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef Floor floor = floor_of(self, env)
        cdef Senses senses = self.senses
        cdef const uint8_t* messages = &self.messages[env, 0, 0] if senses.msg_bits else NULL
        cdef float* out = <float*>obs_row(frame, env, 0, 0)
        cdef int me
        for me in range(floor.robot_count):
            if self.observation_type == FLATTENED and not senses.msg_bits:
                write_flat(&floor, &senses, floor.robots[me], out)
                out += OWN_VALUES + SENSED * senses.window_size
            else:
                observe_otherwise(self, env, me, messages, frame)
        write_state(&floor, &self.xy[0, 0], <uint8_t*>state_row(frame, env, 0))
        (<int32_t*>info_row(frame, env, 0))[0] = (<Counts*>&self.counts[env, 0]).deliveries
        return 0

    def _script(self, Py_ssize_t start, Py_ssize_t stop):
        result = np.empty((stop - start, self.plan.robot_count), np.int64)
        cdef int64_t[:, ::1] actions = result
        cdef uint8_t[:, ::1] marks = np.empty((2, self.plan.area * HEADINGS), np.uint8)
        cdef int32_t[::1] queue = np.empty(self.plan.area * HEADINGS, np.int32)
        cdef Scratch scratch = Scratch(&marks[0, 0], &marks[1, 0], &queue[0])
        cdef Py_ssize_t env
        cdef Floor floor
        with nogil:
            for env in range(start, stop):
                floor = floor_of(self, env)
                choose_actions(
                    &floor, &self.xy[0, 0], self.counts[env, 0], &scratch, &actions[env - start, 0])
        return result


cdef inline Floor floor_of(WarehouseCore game, Py_ssize_t env) noexcept nogil:
    cdef Floor floor = game.plan
    floor.cells, floor.robots = &game.cells[env, 0], <Robot*>&game.robots[env, 0, 0]
    return floor


cdef void observe_otherwise(
    WarehouseCore game, Py_ssize_t env, int me, const uint8_t* messages, const Frame* frame
) noexcept nogil:
    """Every view but the usual one."""
    cdef Floor floor = floor_of(game, env)
    cdef float* first_leaf = <float*>obs_row(frame, env, me, 0)
    if game.observation_type == FLATTENED:
        write_flat_with_messages(&floor, &game.senses, floor.robots[me], messages, first_leaf)
    elif game.observation_type == IMAGE:
        write_image(&floor, &game.senses, floor.robots[me], first_leaf)
    elif game.observation_type == IMAGE_DICT:
        write_features(&floor, &game.senses, floor.robots[me], first_leaf)
        write_image(&floor, &game.senses, floor.robots[me], <float*>obs_row(frame, env, me, 1))
    else:
        write_dict(&floor, &game.senses, me, messages, game.normalised, frame, env)


cdef void place_robots(const Floor* floor, Rng* rng) noexcept nogil:
    cdef int cell, placed = 0
    while placed < floor.robot_count:
        cell = random_below(rng, floor.area)
        if not floor.cells[cell] & ROBOT:
            floor.robots[placed] = Robot(cell, random_below(rng, HEADINGS), False, False)
            mark_robot(floor, &floor.robots[placed])
            placed += 1


cdef void open_requests(
    const Floor* floor, Rng* rng, const uint16_t* homes, int shelves, int count
) noexcept nogil:
    cdef int cell
    while count:
        cell = homes[random_below(rng, shelves)]
        if floor.cells[cell] & SHELF:
            floor.cells[cell] ^= SHELF | REQUESTED
            count -= 1


cdef inline void act(
    const Floor* floor, const int64_t* actions, int stride, float* reward
) noexcept nogil:
    """Turn, load and drive. Actions are random, so as little as possible branches on them."""
    cdef Driver[MAX_ROBOTS] drivers
    cdef Robot robot
    cdef int i, action, target, count = 0
    cdef bint toggles, stopped
    for i in range(floor.robot_count):
        robot, action = floor.robots[i], actions[i * stride]
        # A loaded robot may follow another's shelf, but cannot go under one that stands. If that
        # other has just lifted or dropped it, it is in the way itself.
        target = cell_ahead(floor, robot.cell, robot.heading)
        stopped = (target == robot.cell) | robot.carrying & has_standing_shelf(floor.cells[target])
        drivers[count].robot, drivers[count].target = i, target
        count += (action == FORWARD) & (stopped ^ 1)
        # Shelves stand only off the highways, and only there may one be put down.
        toggles = (action == TOGGLE_LOAD) & (floor.highway[robot.cell] == 0)
        toggles &= floor.cells[robot.cell] & SHELF_BITS != 0
        if toggles & robot.has_delivered:
            reward[i] += 0.5
            robot.has_delivered = False
        robot.carrying ^= toggles
        robot.heading = TURNED[action][robot.heading]
        floor.robots[i] = robot
        mark_robot(floor, &robot)
    if count:
        drive(floor, drivers, count)


cdef void replace_request(const Floor* floor, Rng* rng, int goal) noexcept nogil:
    """Request any shelf that is not requested now, and release the one on the goal."""
    cdef int cell, chosen, candidates = 0
    for cell in range(floor.area):
        candidates += floor.cells[cell] & SHELF
    chosen = random_below(rng, candidates)
    for cell in range(floor.area):
        chosen -= floor.cells[cell] & SHELF
        if chosen < 0:
            floor.cells[cell] ^= SHELF | REQUESTED
            break
    floor.cells[goal] ^= SHELF | REQUESTED


cdef void pay_delivery(const Floor* floor, int goal, int reward_type, float* reward) noexcept nogil:
    cdef int i
    for i in range(floor.robot_count):
        if reward_type == TWO_STAGE and floor.robots[i].cell == goal:
            floor.robots[i].has_delivered = True
            reward[i] += 0.5
        elif reward_type == GLOBAL or floor.robots[i].cell == goal:
            reward[i] += 1
