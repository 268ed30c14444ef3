"""Hanabi as a compiled game. The rules, the views and the script are in the .pxd files."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Rng, Step, action_row, active_row, alive_row, checked_abi,
    info_row, mask_row, obs_row, random_below, reward_row, state_row,
)
from marlcore._ext.games.hanabi.rules cimport (
    COLOR_HINT, DISCARD, MAX_COLORS, MAX_DECK, MAX_HAND, MAX_PLAYERS, MAX_RANKS, MAX_TOKENS,
    NO_MOVE, PLAY, RANK_HINT, Move, Rules, Table, deal, is_over, make_move, read_move, score,
    write_legal,
)
from marlcore._ext.games.hanabi.script cimport scripted_action
from marlcore._ext.games.hanabi.views cimport (
    Encoding, Sheet, plan_encoding, write_sheet, write_state, write_view,
)

LIMITS = {
    "players": MAX_PLAYERS, "colors": MAX_COLORS, "ranks": MAX_RANKS, "hand_size": MAX_HAND,
    "deck": MAX_DECK, "tokens": MAX_TOKENS,
}
MOVE_KINDS = {
    "none": NO_MOVE, "play": PLAY, "discard": DISCARD, "color": COLOR_HINT, "rank": RANK_HINT,
}


cdef class HanabiCore(Game):
    cdef Rules rules
    cdef Encoding code
    cdef uint8_t new_deck[MAX_DECK]
    cdef uint8_t[:, ::1] tables  # [env, byte]: a Table each
    cdef uint8_t[:, ::1] scenes  # likewise: where the next episode starts, if it has drawn cards
    cdef double[::1] random_start_player  # [env]

    abi = checked_abi()

    def _configure(self, variant):
        """Return the lengths of an observation and of the state, and the number of actions."""
        cdef Rules* rules = &self.rules
        rules.players, rules.hand_size = variant.players, variant.hand_size
        rules.colors, rules.ranks = variant.colors, variant.ranks
        rules.max_tokens, rules.max_lives = variant.max_information_tokens, variant.max_life_tokens
        rules.seer = variant.observation_type == "seer"
        rules.deck_size = len(variant.deck)
        for place, face in enumerate(variant.deck):
            self.new_deck[place] = face
        for rank, copies in enumerate(variant.copies):
            rules.copies[rank] = copies
        self.list_moves()
        plan_encoding(rules, variant.observation_type == "minimal", &self.code)
        self.tables = self.allocate("table", np.uint8, (sizeof(Table),))
        self.scenes = self.allocate("next_scene", np.uint8, (sizeof(Table),), option=True)
        self.random_start_player = self.episode_settings["random_start_player"]
        return self.code.view, self.code.state, rules.actions

    cdef void list_moves(self) noexcept:
        cdef Rules* rules = &self.rules
        cdef Move* move = rules.moves
        cdef int i
        for i in range(2 * rules.hand_size):
            move.kind, move.slot = DISCARD if i < rules.hand_size else PLAY, i % rules.hand_size
            move += 1
        for i in range((rules.players - 1) * rules.colors):
            move.kind, move.target, move.color = COLOR_HINT, 1 + i // rules.colors, i % rules.colors
            move += 1
        for i in range((rules.players - 1) * rules.ranks):
            move.kind, move.target, move.rank = RANK_HINT, 1 + i // rules.ranks, i % rules.ranks
            move += 1
        rules.actions = move - rules.moves

    def _replay(self, const uint8_t[::1] deck, int stacked, int first_player, moves):
        """Play from a deck, `[MAX_DECK]`, up to the first move that is illegal or too late.

        Return the table's bytes and the number of moves made. A card drawn beyond those that are
        stacked is arbitrary, so the caller must refuse such a table.
        """
        row = np.zeros(sizeof(Table), np.uint8)
        cdef uint8_t[::1] memory = row
        cdef Table* table = <Table*>&memory[0]
        cdef Move move
        cdef int made = 0
        deal(&self.rules, table, &deck[0], MAX_DECK, first_player, <Rng*>NULL)
        for action in moves:
            if is_over(&self.rules, table) or not read_move(&self.rules, table, action, &move):
                break
            make_move(&self.rules, table, &move, <Rng*>NULL)
            made += 1
        table.stacked = stacked
        return row, made

    def scripted_actions(self, Py_ssize_t start, Py_ssize_t stop):
        actions = np.zeros((stop - start, self.rules.players), np.int64)
        cdef int64_t[:, ::1] chosen = actions
        cdef const Table* table
        cdef Py_ssize_t env
        with nogil:
            for env in range(start, stop):
                table = <const Table*>&self.tables[env, 0]
                if not is_over(&self.rules, table):
                    chosen[env - start, table.turn] = scripted_action(&self.rules, table)
        return actions

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        cdef Table* table = <Table*>&self.tables[env, 0]
        cdef const Table* scene = <const Table*>&self.scenes[env, 0]
        cdef int first_player = 0
        if scene.drawn:
            table[0] = scene[0]
            return 0
        if self.random_start_player[env]:
            first_player = <int>random_below(&self.rng[env], self.rules.players)
        deal(&self.rules, table, self.new_deck, 0, first_player, &self.rng[env])
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef const Rules* rules = &self.rules
        cdef Table* table = <Table*>&self.tables[env, 0]
        cdef int64_t action = (<const int64_t*>action_row(step, env, table.turn, 0))[0]
        cdef int seat, before = score(table)
        cdef Move move
        if is_over(rules, table):  # only in an edited snapshot
            return TERMINATED
        if not read_move(rules, table, <int>action, &move):  # the first legal move stands in
            if not read_move(rules, table, 0, &move):
                read_move(rules, table, rules.hand_size, &move)
        make_move(rules, table, &move, &self.rng[env])
        for seat in range(rules.players):
            reward_row(step, env)[seat] = score(table) - before
        return TERMINATED if is_over(rules, table) else RUNNING

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef const Rules* rules = &self.rules
        cdef const Encoding* code = &self.code
        cdef const Table* table = <const Table*>&self.tables[env, 0]
        cdef uint8_t* mask
        cdef Sheet sheet
        cdef int seat
        write_sheet(rules, code, table, &sheet)
        for seat in range(rules.players):
            write_view(rules, code, table, &sheet, seat, <uint8_t*>obs_row(frame, env, seat, 0))
        write_state(rules, code, table, &sheet, <uint8_t*>state_row(frame, env, 0))
        (<int32_t*>info_row(frame, env, 0))[0] = score(table)
        (<int32_t*>info_row(frame, env, 1))[0] = table.played
        if is_over(rules, table):
            memset(alive_row(frame, env), 0, rules.players)
            return 0
        active_row(frame, env)[table.turn] = True
        for seat in range(rules.players):  # the engine keeps these where time has run out
            mask = mask_row(frame, env, seat)
            memset(mask, 0, rules.actions)
            mask[0] = True
        write_legal(rules, table, mask_row(frame, env, table.turn))
        return 0
