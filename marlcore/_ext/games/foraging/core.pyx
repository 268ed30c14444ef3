"""The rules of `foraging`. A field is two short lists, of foods and of players, and no grid."""

import numpy as np

from libc.stdint cimport int16_t, int32_t, int64_t, uint8_t, uint16_t
from libc.stdlib cimport abs
from libc.string cimport memcpy, memmove, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, TRUNCATED, Frame, Game, Rng, Step, action_row, checked_abi, obs_row,
    random_below, reward_row, state_row,
)
from marlcore._ext.games.scenes cimport SceneCopy, scene_copies, start_from_scene

include "pieces.pxi"
include "views.pxi"
include "script.pxi"

PIECE_LIMIT = MAX_PIECES

cdef enum:
    FOOD_ATTEMPTS = 1000  # for all foods together, so a crowded field gets fewer
    COL_UNIT = 1 << 16  # in a packed cell
    CREW = 3  # by default, the weakest three players can lift any food


cdef struct Levels:
    int32_t low, high


cdef inline int random_level(Rng* rng, int low, int high) noexcept nogil:
    return low + <int>random_below(rng, max(high - low, 0) + 1)


cdef inline void deal(Rng* rng, const Levels* ranges, int count, Levels* dealt) noexcept nogil:
    """Shuffle the ranges of levels, so that none belongs to a slot."""
    cdef int i, other
    memcpy(dealt, ranges, count * sizeof(Levels))
    for i in range(1, count):
        other = random_below(rng, i + 1)
        dealt[i], dealt[other] = dealt[other], dealt[i]


cdef inline int weakest_crew(const Field* field) noexcept nogil:
    """The sum of the lowest three levels."""
    cdef int[CREW] lowest = [FAR, FAR, FAR]
    cdef int i, place, level, total = 0
    for i in range(field.player_count):
        level = field.players[i].level
        for place in range(CREW):
            lowest[place], level = min(lowest[place], level), max(lowest[place], level)
    for place in range(min(<int>CREW, field.player_count)):
        total += lowest[place]
    return total


cdef inline bint fits_food(const Field* field, int placed, int row, int col) noexcept nogil:
    """Foods lie more than two moves apart, so that no cell is beside two."""
    cdef int i
    cdef bint fits = True
    for i in range(placed):
        fits &= distance(&field.foods[i], row, col) > 2
    return fits and piece_at(field.players, field.player_count, row, col) < 0


cdef inline bint comes_after(const Piece* piece, int row, int col) noexcept nogil:
    return piece.row > row or (piece.row == row and piece.col > col)


cdef inline int packed(const Piece* piece) noexcept nogil:
    """A cell as one number, which a single load gives."""
    return <int>(<uint16_t>piece.row | <unsigned int><uint16_t>piece.col << 16)


cdef inline bint move_players(const Field* field, const int64_t* actions) noexcept nogil:
    """Return whether anyone may be loading a food. Nothing branches on the actions.

    Only destinations are compared. Players can therefore swap cells, or step onto one whose own
    move has failed.
    """
    cdef int[MAX_PIECES] targets
    cdef int i, other, cell, target, action, gap, claims
    cdef bint is_open, by_food, loads = False
    cdef Piece* player
    for i in range(field.player_count):
        player, action = &field.players[i], actions[i]
        cell = packed(player)
        target = cell + ROW_STEP[action] + COL_UNIT * COL_STEP[action]
        is_open = within(target & (COL_UNIT - 1), field.rows) & within(target >> 16, field.cols)
        by_food = False
        for other in range(field.food_slots):
            gap = abs(packed(&field.foods[other]) - target)
            is_open &= gap != 0
            by_food |= (gap == 1) | (gap == COL_UNIT)
        loads |= by_food & (action == LOAD)
        targets[i] = cell + is_open * (target - cell)
    for i in range(field.player_count):
        player, claims = &field.players[i], 0
        for other in range(field.player_count):
            claims += targets[other] == targets[i]
        if claims == 1:
            player.row, player.col = targets[i] & (COL_UNIT - 1), targets[i] >> 16
    return loads


cdef inline int food_beside(const Field* field, const Piece* player) noexcept nogil:
    """The slot of the first food to the north, south, west or east, or -1."""
    cdef int side, slot
    for side in range(NORTH, LOAD):
        slot = piece_at(
            field.foods, field.food_slots, player.row + ROW_STEP[side], player.col + COL_STEP[side])
        if slot >= 0:
            return slot
    return -1


cdef class ForagingCore(Game):
    cdef int rows, cols, food_slots, player_count, limit
    cdef bint grid, shows_levels
    cdef int margin  # rows and columns at the far edges in which no player starts
    cdef int discount  # how far a food's default highest level lies below the weakest crew's
    cdef const int32_t[:, ::1] player_levels, food_levels  # a Levels each; a high of 0 is default
    cdef const float[::1] blank_lists  # one env's observations, with every piece absent

    cdef int16_t[:, :, ::1] pieces  # [env, foods then players]: a Piece each
    cdef int32_t[::1] food_spawned  # [env]: the levels that the episode had
    cdef int32_t[::1] clock  # [env]: steps so far
    cdef const SceneCopy* scene
    cdef double[::1] sight, force_coop, normalize_reward, penalty  # [env]

    abi = checked_abi()

    def _configure(self, rows, cols, player_levels, food_levels, starts, grid, shows_levels, limit):
        self.rows, self.cols, self.limit = rows, cols, limit
        self.player_levels, self.player_count = player_levels, len(player_levels)
        self.food_levels, self.food_slots = food_levels, len(food_levels)
        self.margin, self.discount = starts == "v1", starts != "v3"
        self.grid, self.shows_levels = grid, shows_levels
        blank = [-1, -1, 0] * self.food_slots + [-1, -1, 0][:2 + shows_levels] * self.player_count
        self.blank_lists = np.tile(np.float32(blank), self.player_count)
        self.pieces, self.clock = self.memory["pieces"], self.memory["clock"]
        self.food_spawned, self.scene = self.memory["food_spawned"], scene_copies(self)
        self.sight = self.episode_settings["sight"]
        self.force_coop = self.episode_settings["force_coop"]
        self.normalize_reward = self.episode_settings["normalize_reward"]
        self.penalty = self.episode_settings["penalty"]

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef Field field = field_of(self, env)
        if start_from_scene(self.scene, env):
            self.clock[env] -= 1  # a scene's clock is its flag too
        else:
            place_players(self, &field, &self.rng[env])
            self.food_spawned[env] = place_foods(
                self, &field, &self.rng[env], self.force_coop[env] != 0)
            self.clock[env] = 0
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Field field = field_of(self, env)
        # The players are alike, so their rows follow each other.
        cdef const int64_t* actions = <const int64_t*>action_row(step, env, 0, 0)
        if move_players(&field, actions):
            load_foods(self, env, actions, reward_row(step, env))
        self.clock[env] += 1
        if field.foods[0].level == 0:
            return TERMINATED
        return TRUNCATED if self.clock[env] >= self.limit else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef Field field = field_of(self, env)
        cdef float* state = <float*>state_row(frame, env, 0)
        cdef float* out = <float*>obs_row(frame, env, 0, 0)
        cdef int me, side = max(self.rows, self.cols), foods = 3 * self.food_slots
        cdef int sight = <int>self.sight[env] if self.sight[env] >= 0 else side  # None is NaN
        write_state(&field, state)
        if self.grid:
            for me in range(field.player_count):
                write_grid(&field, me, sight, self.shows_levels, <float*>obs_row(frame, env, me, 0))
        elif sight >= side - 1 and self.shows_levels:
            write_whole_lists(&field, state, out)
        else:
            memcpy(out, &self.blank_lists[0], self.blank_lists.shape[0] * sizeof(float))
            for me in range(field.player_count):
                if self.shows_levels:  # two calls, so that each is compiled for its width
                    write_list(&field, me, sight, 3, state, out)
                else:
                    write_list(&field, me, sight, 2, state, out)
                out += foods + (2 + self.shows_levels) * field.player_count
        return 0

    def _script(self, Py_ssize_t start, Py_ssize_t stop):
        result = np.empty((stop - start, self.player_count), np.int64)
        cdef int64_t[:, ::1] actions = result
        cdef uint8_t[:, ::1] marks = np.empty((2, self.rows * self.cols), np.uint8)
        cdef int32_t[::1] queue = np.empty(self.rows * self.cols, np.int32)
        cdef Py_ssize_t env
        cdef Field field
        with nogil:
            for env in range(start, stop):
                field = field_of(self, env)
                choose_actions(
                    &field, &actions[env - start, 0], &marks[0, 0], &marks[1, 0], &queue[0])
        return result


cdef inline Field field_of(ForagingCore game, Py_ssize_t env) noexcept nogil:
    cdef Field field
    field.rows, field.cols = game.rows, game.cols
    field.food_slots, field.player_count = game.food_slots, game.player_count
    field.foods = <Piece*>&game.pieces[env, 0, 0]
    field.players = field.foods + game.food_slots
    return field


cdef void place_players(ForagingCore game, const Field* field, Rng* rng) noexcept nogil:
    cdef Levels[MAX_PIECES] levels
    cdef int row, col, placed = 0
    deal(rng, <const Levels*>&game.player_levels[0, 0], field.player_count, levels)
    while placed < field.player_count:
        row = random_below(rng, field.rows - game.margin)
        col = random_below(rng, field.cols - game.margin)
        if piece_at(field.players, placed, row, col) < 0:
            field.players[placed] = Piece(
                row, col, random_level(rng, levels[placed].low, levels[placed].high))
            placed += 1


cdef int place_foods(ForagingCore game, const Field* field, Rng* rng, bint coop) noexcept nogil:
    """Scatter foods away from the edges, and return the sum of their levels."""
    cdef Levels[MAX_PIECES] levels
    cdef int _attempt, slot, row, col, level, placed = 0, total = 0
    cdef int default_high = weakest_crew(field) - (0 if coop else game.discount)
    cdef Piece* foods = field.foods
    deal(rng, <const Levels*>&game.food_levels[0, 0], field.food_slots, levels)
    for _attempt in range(FOOD_ATTEMPTS):
        row, col = 1 + random_below(rng, field.rows - 2), 1 + random_below(rng, field.cols - 2)
        if not fits_food(field, placed, row, col):
            continue
        level = levels[placed].high or default_high
        if not coop:
            level = random_level(rng, levels[placed].low, level)
        slot = placed
        while slot and comes_after(&foods[slot - 1], row, col):
            foods[slot] = foods[slot - 1]
            slot -= 1
        foods[slot] = Piece(row, col, level)
        total += level
        placed += 1
        if placed == field.food_slots:
            break
    for slot in range(placed, field.food_slots):
        foods[slot] = Piece(-1, -1, 0)
    return total


cdef void load_foods(
    ForagingCore game, Py_ssize_t env, const int64_t* actions, float* reward
) noexcept nogil:
    """All who load beside a food try together. They share its level in proportion to theirs."""
    cdef Field field = field_of(game, env)
    cdef bint[MAX_PIECES] loading
    cdef int[MAX_PIECES] crew
    cdef int first, i, slot, size, strength
    cdef double divisor
    cdef Piece food
    for i in range(field.player_count):
        loading[i] = actions[i] == LOAD
    for first in range(field.player_count):
        slot = food_beside(&field, &field.players[first]) if loading[first] else -1
        if slot < 0:
            continue
        food, size, strength = field.foods[slot], 0, 0
        for i in range(first, field.player_count):
            if loading[i] and distance(&field.players[i], food.row, food.col) == 1:
                loading[i], crew[size] = False, i
                size += 1
                strength += field.players[i].level
        if strength < food.level:
            for i in range(size):
                reward[crew[i]] -= <float>game.penalty[env]
            continue
        divisor = <double>strength * game.food_spawned[env] if game.normalize_reward[env] else 1
        for i in range(size):
            reward[crew[i]] = <float>(field.players[crew[i]].level * food.level / divisor)
        memmove(
            field.foods + slot, field.foods + slot + 1,
            (field.food_slots - slot - 1) * sizeof(Piece))
        field.foods[field.food_slots - 1] = Piece(-1, -1, 0)
