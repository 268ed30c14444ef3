"""The rules and the observations of `overcooked`."""

import numpy as np

cimport cython
from libc.stdint cimport int16_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport (
    RUNNING, TRUNCATED, Frame, Game, Rng, Step, action_row, checked_abi, info_row, obs_row,
    random_below, random_uniform, reward_row, state_row,
)
from marlcore._ext.games.overcooked.kitchen cimport (
    COOKS, COUNTER, DISH, DISHES, FLOOR, INTERACT, ITEM_CODES, MAX_SIDE, NORTH, NOT_STARTED,
    NOTHING, ONION, ONION_IN_SOUP, ONIONS, POT, POT_SIZE, SERVING, SOUP_CODES, STAY, TOMATO,
    TOMATO_IN_SOUP, TOMATOES, Cook, Kitchen, collide, destination, is_full, is_soup, onions_in,
    tomatoes_in,
)
from marlcore._ext.games.overcooked.script cimport Situation, script
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene

# The planes of an observation. There are two for positions, then four for each cook's facing.
cdef enum:
    FACING_PLANES = 2
    STATION_PLANES = 10
    ONIONS_IN_POT = 16
    TOMATOES_IN_POT = 17
    ITEM_PLANES = 18  # the start of a Look
    STEPS_LEFT = 20
    SOUP_DONE = 21
    PLANES = 26
    URGENT_STEPS = 40

# The lengths of the parts of the global state.
cdef enum:
    ITEM_VALUES = 5
    POSE_VALUES = 6
    POT_VALUES = 4

SIDE_LIMIT, IDLE = MAX_SIDE, NOT_STARTED
TILES = {
    "P": POT, "X": COUNTER, "O": ONIONS, "T": TOMATOES, "D": DISHES, "S": SERVING, " ": FLOOR}
ITEMS = {"onion": ONION, "tomato": TOMATO, "dish": DISH}
INGREDIENTS = {"O": ONION_IN_SOUP, "T": TOMATO_IN_SOUP}


cdef struct Look:  # the last eight planes of a cell, so that one store shows an item
    uint8_t soup_onions, soup_tomatoes, steps_left, soup_done, dish, onion, tomato, urgent


cdef struct Earnings:  # of one cook
    float sparse, shaped, score, shaped_score


@cython.final
cdef class _Pictures:
    """The parts of observations and states that are worked out once, and then copied."""

    cdef uint8_t[:, :, ::1] bare  # [urgent, cell, plane]: the kitchen without cooks or items
    cdef float[:, :, ::1] poses  # [cell, facing]: x, y and the facing as a one-hot
    cdef Look[2][ITEM_CODES] looks  # [urgent, item]
    cdef float[ITEM_CODES][ITEM_VALUES] item_values

    def __init__(self, tiles):
        cdef int item, urgent, onions, tomatoes
        bare = np.zeros((2, tiles.size, PLANES), np.uint8)
        bare[:, :, STATION_PLANES:ONIONS_IN_POT] = tiles.reshape(-1, 1) == np.arange(FLOOR)
        bare[1, :, PLANES - 1] = 1
        poses = np.empty((tiles.size, 4, POSE_VALUES), np.float32)
        poses[..., :2] = np.array([*np.ndindex(tiles.shape)])[:, None]
        poses[..., 2:] = np.eye(4)
        self.bare, self.poses = bare, poses
        for item in range(ITEM_CODES):
            onions, tomatoes = is_soup(item) * onions_in(item), is_soup(item) * tomatoes_in(item)
            self.item_values[item][:] = [
                item == DISH, item == ONION, item == TOMATO, onions, tomatoes]
            for urgent in range(2):
                self.looks[urgent][item] = Look(
                    onions, tomatoes, 0, is_soup(item), item == DISH, item == ONION,
                    item == TOMATO, urgent)


cdef class OvercookedCore(Game):
    cdef Kitchen kitchen
    cdef _Pictures pictures
    cdef int64_t horizon
    cdef int[COOKS] starts
    cdef float for_potting, for_a_useful_dish, for_plating  # the shaped rewards
    cdef const int16_t[::1] floor_cells
    cdef float[SOUP_CODES] prices
    cdef int[SOUP_CODES] cook_times  # 0 for a soup that takes the episode's `cook_time`

    cdef int16_t[:, :, ::1] cooks  # [env, cook]: a Cook
    cdef uint8_t[:, ::1] items  # [env, holder]
    cdef int16_t[:, ::1] timers  # [env, pot]: steps until the soup is ready
    cdef int64_t[::1] clock
    cdef uint8_t[::1] first  # the cook whose interaction comes first
    cdef const SceneCopy* scenes
    cdef float[:, :, ::1] earnings  # [env, cook]: an Earnings

    # One env's rows of those arrays, for the start of an episode without a scene or random starts.
    cdef const int16_t[:, ::1] usual_cooks
    cdef const uint8_t[::1] usual_items
    cdef const int16_t[::1] usual_timers
    cdef int64_t usual_clock
    cdef uint8_t usual_first

    cdef double[::1] old_dynamics, cook_time, shaping_weight
    cdef double[::1] shuffle_seats, random_start_pos, rnd_obj_prob_thresh

    abi = checked_abi()

    def _configure(self, tiles, starts, holder_cells, prices, cook_times, shaping, usual, horizon):
        """`tiles` is `[x, y]`, walled all round; `prices` and `cook_times` are by soup code.

        `usual` has the rows of the usual start. Call this after `declare`.
        """
        cdef Kitchen* kitchen = &self.kitchen
        cdef int index
        kitchen.cells, height = tiles.size, tiles.shape[1]
        kitchen.pots, kitchen.holders = np.count_nonzero(tiles == POT), len(holder_cells)
        kitchen.strides[:] = [-1, 1, height, -height, 0, 0]
        for index, tile in enumerate(tiles.flat):
            kitchen.tiles[index] = tile
        for index, cell in enumerate(holder_cells):
            kitchen.holder_cells[index], kitchen.holder_at[cell] = cell, index
        self.floor_cells = np.flatnonzero(tiles == FLOOR).astype(np.int16)
        self.pictures = _Pictures(tiles)
        self.starts, self.prices, self.cook_times = starts, prices, cook_times
        self.horizon = horizon
        self.for_potting, self.for_a_useful_dish, self.for_plating = shaping

        memory = self.memory
        self.cooks, self.items, self.timers = memory["cooks"], memory["items"], memory["timers"]
        self.clock, self.first, self.earnings = memory["clock"], memory["first"], memory["earnings"]
        self.scenes = scene_copies(self)
        self.usual_cooks, self.usual_items = usual["cooks"], usual["items"]
        self.usual_timers = usual["timers"]
        self.usual_clock, self.usual_first = int(usual["clock"]), int(usual["first"])

        settings = self.episode_settings
        self.old_dynamics, self.cook_time = settings["old_dynamics"], settings["cook_time"]
        self.shaping_weight = settings["shaping_weight"]
        self.shuffle_seats = settings["shuffle_seats"]
        self.random_start_pos = settings["random_start_pos"]
        self.rnd_obj_prob_thresh = settings["rnd_obj_prob_thresh"]

    def _script(self, Py_ssize_t start, Py_ssize_t stop, const uint8_t[:, ::1] aims):
        """`aims` is `[old_dynamics, soup]`: the soup to make of what is in a pot."""
        result = np.empty((stop - start, COOKS), np.int64)
        cdef int64_t[:, ::1] actions = result
        cdef Situation now
        cdef Py_ssize_t env
        now.kitchen = &self.kitchen
        with nogil:
            for env in range(start, stop):
                now.cooks = <Cook*>&self.cooks[env, 0, 0]
                now.items, now.timers = &self.items[env, 0], &self.timers[env, 0]
                now.aims = &aims[self.old_dynamics[env] != 0, 0]
                script(&now, self.clock[env], &actions[env - start, 0])
        return result

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef Cook* cooks = <Cook*>&self.cooks[env, 0, 0]
        cdef int i
        memset(&self.earnings[env, 0, 0], 0, COOKS * sizeof(Earnings))
        if start_from_scene(self.scenes, env):
            return 0
        cdef int swap = random_below(&self.rng[env], COOKS) if self.shuffle_seats[env] else 0
        if not (self.random_start_pos[env] or self.rnd_obj_prob_thresh[env]):
            for i in range(COOKS):
                cooks[i] = (<const Cook*>&self.usual_cooks[i ^ swap, 0])[0]
            memcpy(&self.items[env, 0], &self.usual_items[0], self.kitchen.holders)
            memcpy(&self.timers[env, 0], &self.usual_timers[0], self.kitchen.pots * sizeof(int16_t))
            self.clock[env], self.first[env] = self.usual_clock, self.usual_first ^ swap
            return 0
        self.clock[env], self.first[env] = 0, swap
        for i in range(COOKS):
            cooks[i] = Cook(self.starts[i ^ swap], NORTH, NOTHING)
        memset(&self.items[env, 0], NOTHING, self.kitchen.holders)
        for i in range(self.kitchen.pots):
            self.timers[env, i] = NOT_STARTED
        if self.random_start_pos[env]:
            self.scatter_cooks(cooks, &self.rng[env])
        if self.rnd_obj_prob_thresh[env]:
            self.scatter_items(env, cooks, &self.rng[env], self.rnd_obj_prob_thresh[env])
        return 0

    @cython.final
    cdef void scatter_cooks(self, Cook* cooks, Rng* rng) noexcept nogil:
        cdef int count = self.floor_cells.shape[0]
        cdef int one = random_below(rng, count), other = random_below(rng, count - 1)
        cooks[0].cell = self.floor_cells[one]
        cooks[1].cell = self.floor_cells[other + (other >= one)]

    @cython.final
    cdef void scatter_items(
        self, Py_ssize_t env, Cook* cooks, Rng* rng, double chance
    ) noexcept nogil:
        cdef int i, kind
        for i in range(self.kitchen.pots):
            if random_uniform(rng, 0, 1) < chance:
                self.items[env, i] = random_soup(rng)
                if random_uniform(rng, 0, 1) < chance:
                    self.start_cooking(env, i)
        for i in range(COOKS):
            if random_uniform(rng, 0, 1) < chance:
                kind = random_below(rng, 5)
                cooks[i].held = DISH if kind == 0 else random_soup(rng) if kind == 1 else ONION

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        """Interactions come first, one cook after the other; then moves; then the cooking."""
        cdef const Kitchen* kitchen = &self.kitchen
        cdef Cook* cooks = <Cook*>&self.cooks[env, 0, 0]
        cdef Earnings* earned = <Earnings*>&self.earnings[env, 0, 0]
        cdef int16_t* timers = &self.timers[env, 0]
        cdef int[COOKS] actions, to
        cdef int i, cook, promising
        for i in range(COOKS):
            actions[i] = (<const int64_t*>action_row(step, env, i, 0))[0]
            earned[i].sparse = earned[i].shaped = 0

        if (actions[0] == INTERACT) | (actions[1] == INTERACT):
            promising = self.promising_pots(env)  # before either cook has changed them
            for i in range(COOKS):
                cook = i ^ self.first[env]
                if actions[cook] == INTERACT:
                    self.interact(env, &cooks[cook], &earned[cook], promising)
            for i in range(COOKS):
                earned[i].score += earned[i].sparse
                earned[i].shaped_score += earned[i].shaped
                reward_row(step, env)[i] = (
                    earned[0].sparse + earned[1].sparse
                    + self.shaping_weight[env] * earned[i].shaped)

        # Random actions cannot be predicted, so moves are made with arithmetic for branches.
        for i in range(COOKS):
            to[i] = destination(kitchen, cooks[i].cell, actions[i])
        cdef bint free = not collide(cooks, to)
        for i in range(COOKS):
            cooks[i].cell += free * (to[i] - cooks[i].cell)
            cooks[i].facing += (actions[i] < STAY) * (actions[i] - cooks[i].facing)

        for i in range(kitchen.pots):
            if self.old_dynamics[env] and is_full(self.items[env, i]) & (timers[i] == NOT_STARTED):
                self.start_cooking(env, i)
            timers[i] -= timers[i] > 0
        self.clock[env] += 1
        return TRUNCATED if self.clock[env] >= self.horizon else RUNNING

    @cython.final
    cdef void interact(
        self, Py_ssize_t env, Cook* cook, Earnings* earned, int promising
    ) noexcept nogil:
        cdef int ahead = cook.cell + self.kitchen.strides[cook.facing]
        cdef int tile = self.kitchen.tiles[ahead], holder = self.kitchen.holder_at[ahead]
        cdef uint8_t* there = &self.items[env, holder]
        if tile == COUNTER:
            if (cook.held == NOTHING) | (there[0] == NOTHING):
                cook.held, there[0] = there[0], cook.held
        elif tile == POT:
            self.use_pot(env, holder, cook, earned)
        elif tile == SERVING:
            if is_soup(cook.held):
                earned.sparse, cook.held = self.prices[cook.held], NOTHING
        elif cook.held == NOTHING:
            if tile == ONIONS:
                cook.held = ONION
            elif tile == TOMATOES:
                cook.held = TOMATO
            elif tile == DISHES:
                earned.shaped = self.for_a_useful_dish if self.dish_is_useful(env, promising) else 0
                cook.held = DISH

    @cython.final
    cdef void use_pot(self, Py_ssize_t env, int pot, Cook* cook, Earnings* earned) noexcept nogil:
        cdef uint8_t* soup = &self.items[env, pot]
        cdef int16_t* timer = &self.timers[env, pot]
        if timer[0] != NOT_STARTED:
            if cook.held == DISH and timer[0] == 0:
                cook.held, soup[0], timer[0] = soup[0], NOTHING, NOT_STARTED
                earned.shaped = self.for_plating
        elif cook.held == NOTHING:
            if soup[0] != NOTHING and not self.old_dynamics[env]:
                self.start_cooking(env, pot)
        elif (cook.held == ONION or cook.held == TOMATO) and not is_full(soup[0]):
            soup[0] += ONION_IN_SOUP if cook.held == ONION else TOMATO_IN_SOUP
            cook.held, earned.shaped = NOTHING, self.for_potting

    @cython.final
    cdef void start_cooking(self, Py_ssize_t env, int pot) noexcept nogil:
        self.timers[env, pot] = self.cook_times[self.items[env, pot]] or <int>self.cook_time[env]

    @cython.final
    cdef int promising_pots(self, Py_ssize_t env) noexcept nogil:
        """Count the pots in use. The original leaves out one that is full but not started."""
        cdef int pot, soup, count = 0
        for pot in range(self.kitchen.pots):
            soup = self.items[env, pot]
            count += (self.timers[env, pot] != NOT_STARTED) | (is_soup(soup) & (not is_full(soup)))
        return count

    @cython.final
    cdef bint dish_is_useful(self, Py_ssize_t env, int promising) noexcept nogil:
        cdef const Cook* cooks = <Cook*>&self.cooks[env, 0, 0]
        cdef int counter
        for counter in range(self.kitchen.pots, self.kitchen.holders):
            if self.items[env, counter] == DISH:
                return False
        return (cooks[0].held == DISH) + (cooks[1].held == DISH) < promising

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef const Earnings* earned = <Earnings*>&self.earnings[env, 0, 0]
        cdef int i
        self.write_views(
            env, <uint8_t*>obs_row(frame, env, 0, 0), <uint8_t*>obs_row(frame, env, 1, 0))
        self.write_state(env, <float*>state_row(frame, env, 0))
        (<float*>info_row(frame, env, 0))[0] = earned[0].score + earned[1].score
        for i in range(COOKS):
            (<float*>info_row(frame, env, 1))[i] = earned[i].sparse
            (<float*>info_row(frame, env, 2))[i] = earned[i].shaped
            (<float*>info_row(frame, env, 3))[i] = earned[i].shaped_score
        return 0

    @cython.final
    cdef inline void write_views(
        self, Py_ssize_t env, uint8_t* one, uint8_t* other
    ) noexcept nogil:
        """Write both cooks' observations, which differ only in which cook comes first."""
        cdef const Kitchen* kitchen = &self.kitchen
        cdef const Cook* cooks = <Cook*>&self.cooks[env, 0, 0]
        cdef const uint8_t* items = &self.items[env, 0]
        cdef const int16_t* timers = &self.timers[env, 0]
        cdef int urgent = self.horizon - self.clock[env] < URGENT_STEPS
        cdef const Look* looks = self.pictures.looks[urgent]
        cdef const uint8_t* bare = &self.pictures.bare[urgent, 0, 0]
        cdef int i, at, waiting, timer, pots = kitchen.pots, holders = kitchen.holders
        memcpy(one, bare, kitchen.cells * PLANES)
        memcpy(other, bare, kitchen.cells * PLANES)
        for i in range(pots, holders):
            show(one, other, kitchen.holder_cells[i], looks[items[i]])
        for i in range(pots):
            at, timer = kitchen.holder_cells[i] * PLANES, timers[i]
            waiting = items[i] * (timer == NOT_STARTED)
            show(one, other, kitchen.holder_cells[i], looks[items[i] - waiting])
            one[at + ONIONS_IN_POT] = other[at + ONIONS_IN_POT] = onions_in(waiting)
            one[at + TOMATOES_IN_POT] = other[at + TOMATOES_IN_POT] = tomatoes_in(waiting)
            one[at + STEPS_LEFT] = other[at + STEPS_LEFT] = timer * (timer > 0)
            one[at + SOUP_DONE] = other[at + SOUP_DONE] = timer == 0
        for i in range(COOKS):
            at = cooks[i].cell * PLANES
            show(one, other, cooks[i].cell, looks[cooks[i].held])
            one[at + i] = other[at + 1 - i] = 1
            one[at + FACING_PLANES + 4 * i + cooks[i].facing] = 1
            other[at + FACING_PLANES + 4 * (1 - i) + cooks[i].facing] = 1

    @cython.final
    cdef inline void write_state(self, Py_ssize_t env, float* state) noexcept nogil:
        cdef const Cook* cooks = <Cook*>&self.cooks[env, 0, 0]
        cdef const uint8_t* items = &self.items[env, 0]
        cdef const float* values = self.pictures.item_values[0]
        cdef const float* pose
        cdef int i, timer, pots = self.kitchen.pots, holders = self.kitchen.holders
        for i in range(COOKS):
            pose = &self.pictures.poses[cooks[i].cell, cooks[i].facing, 0]
            state = append(state, pose, POSE_VALUES)
            state = append(state, values + ITEM_VALUES * cooks[i].held, ITEM_VALUES)
        for i in range(pots):
            timer = self.timers[env, i]
            state[0], state[1] = onions_in(items[i]), tomatoes_in(items[i])
            state[2], state[3] = timer != NOT_STARTED, timer * (timer > 0)
            state += POT_VALUES
        for i in range(pots, holders):
            state = append(state, values + ITEM_VALUES * items[i], ITEM_VALUES)
        state[0] = <float>(self.horizon - self.clock[env]) / self.horizon


cdef inline void show(uint8_t* one, uint8_t* other, int cell, Look look) noexcept nogil:
    memcpy(one + cell * PLANES + ITEM_PLANES, &look, sizeof(Look))
    memcpy(other + cell * PLANES + ITEM_PLANES, &look, sizeof(Look))


cdef inline float* append(float* end, const float* values, int count) noexcept nogil:
    memcpy(end, values, count * sizeof(float))
    return end + count


cdef inline int random_soup(Rng* rng) noexcept nogil:
    cdef int onions = 1 + random_below(rng, POT_SIZE)
    return onions * ONION_IN_SOUP + random_below(rng, POT_SIZE + 1 - onions) * TOMATO_IN_SOUP
