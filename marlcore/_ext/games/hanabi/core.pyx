"""Hanabi as a compiled game. The rules, the views and the script are in the .pxd files."""

import numpy as np

from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcmp, memset

from marlcore._ext.game cimport (
    RUNNING, TERMINATED, Frame, Game, Rng, Step, action_row, active_row, alive_row, checked_abi,
    info_row, mask_row, obs_row, random_below, reward_row, state_row,
)
from marlcore._ext.games.hanabi.rules cimport (
    COLOR_HINT, DISCARD, MAX_COLORS, MAX_DECK, MAX_HAND, MAX_PLAYERS, MAX_RANKS, MAX_TOKENS,
    NO_MOVE, PLAY, RANK_HINT, Move, Rules, Table, count_actions, deal, is_over, make_move,
    read_move, score, write_legal,
)
from marlcore._ext.games.hanabi.script cimport scripted_action
from marlcore._ext.games.hanabi.views cimport (
    Patterns, fill_patterns, state_length, view_length, write_state, write_view,
)


# The usual games get copies of the code in which the rules are constants, so that its loops unroll.
# The compiler makes those only if it is told to obey `inline`.
cdef extern from *:
    """
    #undef CYTHON_INLINE
    #define CYTHON_INLINE inline __attribute__((always_inline))
    """
    void prefetch "__builtin_prefetch"(const void* address) nogil

cdef enum:
    CACHE_LINE = 64
    FRAMES_AHEAD = 2  # envs; a step of a large batch mostly waits for memory
    TABLES_AHEAD = 8

cdef enum:
    SMALL_GAME = 1  # 2 to 5 are the full game for that many players, and 0 is any other

LIMITS = {
    "players": MAX_PLAYERS, "colors": MAX_COLORS, "ranks": MAX_RANKS, "hand_size": MAX_HAND,
    "deck": MAX_DECK, "tokens": MAX_TOKENS,
}
MOVE_KINDS = {
    "none": NO_MOVE, "play": PLAY, "discard": DISCARD, "color": COLOR_HINT, "rank": RANK_HINT,
}


cdef inline Rules usual_rules(int game) noexcept nogil:
    if game == SMALL_GAME:
        return Rules(
            players=2, colors=2, ranks=5, hand_size=2, max_tokens=3, max_lives=1, seer=False,
            minimal=False)
    return Rules(
        players=game, colors=5, ranks=5, hand_size=5 if game < 4 else 4, max_tokens=8, max_lives=3,
        seer=False, minimal=False)


cdef inline void prefetch_row(const void* row, int length) noexcept nogil:
    """Start loading a later env's row. An address past the last env does no harm."""
    cdef int line
    for line in range(1 + length // CACHE_LINE):
        prefetch(<const uint8_t*>row + line * CACHE_LINE)


cdef inline int take_turn(
    Rules rules, Table* table, Rng* rng, const double* shaping_weight, const Step* step,
    Py_ssize_t env
) noexcept nogil:
    cdef int action = <int>(<const int64_t*>action_row(step, env, table.turn, 0))[0]
    cdef int seat, before = score(table)
    cdef Move move
    prefetch_row(table + TABLES_AHEAD, <char*>table.hands[rules.players] - <char*>table)
    if is_over(&rules, table):  # only in an edited snapshot
        return TERMINATED
    while not read_move(&rules, table, action, &move):  # the first legal move stands in
        action = 0 if table.tokens < rules.max_tokens else rules.hand_size
    make_move(&rules, table, &move, rng)
    cdef double reward = score(table) - before
    if table.lives == 0:
        reward += shaping_weight[0] * table.played
    for seat in range(rules.players):
        reward_row(step, env)[seat] = reward
    return TERMINATED if is_over(&rules, table) else RUNNING


cdef inline int write_frame(
    Rules rules, const Patterns* runs, const Table* table, const Frame* frame, Py_ssize_t env
) noexcept nogil:
    cdef const uint8_t* movers_view = <uint8_t*>obs_row(frame, env, table.turn, 0)
    cdef uint8_t* mask
    cdef int seat
    cdef Py_ssize_t ahead = env + FRAMES_AHEAD * (not frame.is_final)
    for seat in range(rules.players):
        prefetch_row(obs_row(frame, ahead, seat, 0), view_length(&rules))
        write_view(&rules, runs, table, seat, <uint8_t*>obs_row(frame, env, seat, 0))
    (<int32_t*>info_row(frame, env, 0))[0] = score(table)
    (<int32_t*>info_row(frame, env, 1))[0] = table.played
    if is_over(&rules, table):
        memset(alive_row(frame, env), 0, rules.players)
    else:
        active_row(frame, env)[table.turn] = True
        for seat in range(rules.players):  # the engine keeps these where time has run out
            mask = mask_row(frame, env, seat)
            memset(mask, 0, count_actions(&rules))
            mask[0] = True
        write_legal(&rules, table, mask_row(frame, env, table.turn))
    prefetch_row(state_row(frame, ahead, 0), state_length(&rules))
    write_state(&rules, runs, table, movers_view, <uint8_t*>state_row(frame, env, 0))
    return 0


cdef class HanabiCore(Game):
    cdef Rules rules
    cdef int usual_game
    cdef Patterns runs
    cdef uint8_t new_deck[MAX_DECK]
    cdef uint8_t[:, ::1] tables  # [env, byte]: a Table each
    cdef uint8_t[:, ::1] scenes  # likewise: where the next episode starts
    cdef uint8_t[::1] has_scene  # [env]
    cdef double[::1] random_start_player, shaping_weight  # [env]

    abi = checked_abi()

    def _configure(self, variant):
        """Return the lengths of an observation and of the state, and the number of actions."""
        cdef Rules* rules = &self.rules
        rules.players, rules.hand_size = variant.players, variant.hand_size
        rules.colors, rules.ranks = variant.colors, variant.ranks
        rules.max_tokens, rules.max_lives = variant.max_information_tokens, variant.max_life_tokens
        rules.seer = variant.observation_type == "seer"
        rules.minimal = variant.observation_type == "minimal"
        cdef Rules usual
        for game in range(SMALL_GAME, MAX_PLAYERS + 1):
            usual = usual_rules(game)
            if memcmp(&usual, rules, sizeof(Rules)) == 0:
                self.usual_game = game
        for place, face in enumerate(variant.deck):
            self.new_deck[place] = face
        fill_patterns(rules, &self.runs)
        self.tables = self.allocate("table", np.uint8, (sizeof(Table),))
        self.scenes = self.allocate("next_scene", np.uint8, (sizeof(Table),), option=True)
        self.has_scene = self.allocate("has_next_scene", np.uint8, option=True)
        self.random_start_player = self.episode_settings["random_start_player"]
        self.shaping_weight = self.episode_settings["shaping_weight"]
        return view_length(rules), state_length(rules), count_actions(rules)

    def _replay(self, bytes deck, int stacked, int first_player, moves):
        """Play from a deck, `[MAX_DECK]`, up to the first move that is illegal or too late.

        Return the table's bytes and the number of moves made. A card drawn beyond those that are
        stacked is arbitrary, so the caller must refuse such a table.
        """
        row = np.zeros(sizeof(Table), np.uint8)
        cdef uint8_t[::1] memory = row
        cdef Table* table = <Table*>&memory[0]
        cdef Move move
        cdef int made = 0
        deal(&self.rules, table, deck, MAX_DECK, first_player, <Rng*>NULL)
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
        cdef int first_player = 0
        if self.has_scene[env]:
            table[0] = (<const Table*>&self.scenes[env, 0])[0]
            return 0
        if self.random_start_player[env]:
            first_player = <int>random_below(&self.rng[env], self.rules.players)
        deal(&self.rules, table, self.new_deck, 0, first_player, &self.rng[env])
        return 0

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        cdef Table* table = <Table*>&self.tables[env, 0]
        cdef const double* weight = &self.shaping_weight[env]
        if self.usual_game == SMALL_GAME:
            return take_turn(usual_rules(SMALL_GAME), table, &self.rng[env], weight, step, env)
        if self.usual_game == 2:
            return take_turn(usual_rules(2), table, &self.rng[env], weight, step, env)
        if self.usual_game == 3:
            return take_turn(usual_rules(3), table, &self.rng[env], weight, step, env)
        if self.usual_game == 4:
            return take_turn(usual_rules(4), table, &self.rng[env], weight, step, env)
        if self.usual_game == 5:
            return take_turn(usual_rules(5), table, &self.rng[env], weight, step, env)
        return take_turn(self.rules, table, &self.rng[env], weight, step, env)

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        cdef const Table* table = <const Table*>&self.tables[env, 0]
        if self.usual_game == SMALL_GAME:
            return write_frame(usual_rules(SMALL_GAME), &self.runs, table, frame, env)
        if self.usual_game == 2:
            return write_frame(usual_rules(2), &self.runs, table, frame, env)
        if self.usual_game == 3:
            return write_frame(usual_rules(3), &self.runs, table, frame, env)
        if self.usual_game == 4:
            return write_frame(usual_rules(4), &self.runs, table, frame, env)
        if self.usual_game == 5:
            return write_frame(usual_rules(5), &self.runs, table, frame, env)
        return write_frame(self.rules, &self.runs, table, frame, env)
