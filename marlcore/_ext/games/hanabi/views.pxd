# What the players see, as the bits of DeepMind's encoding with a byte for each.
#
# A view is written from left to right, as short runs that are copied from ready-made patterns.

from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.games.hanabi.rules cimport (
    COLOR_HINT, DISCARD, MAX_COLORS, MAX_DECK, MAX_HAND, MAX_RANKS, MAX_TOKENS, NO_MOVE, PLAY,
    RANK_HINT, Card, Move, Rules, Table, deck_size, seat_after,
)


# The lengths in which runs are copied. The compiler turns each such copy into a few moves.
cdef enum:
    SMALL = 8  # holds a value for each slot, rank or seat
    MEDIUM = 16  # for each colour and each rank
    LARGE = 32  # for each face
    HUGE = 64  # for each card of the deck, or a last move in most games

cdef struct Patterns:
    int view_length  # as a variable, which makes a faster copy of a whole view than a constant does
    uint8_t zeros[2 * HUGE]
    uint8_t tally[2 * MAX_TOKENS]  # ones and then zeros: a tally of n starts n before the middle
    uint8_t bits[1 << MAX_HAND][SMALL]  # a byte for each bit of a number, lowest first
    uint8_t face[MAX_COLORS][MAX_RANKS][LARGE]
    uint8_t possible[1 << MAX_COLORS][1 << MAX_RANKS][LARGE]  # [possible_colors][possible_ranks]
    uint8_t told[MAX_COLORS + 1][MAX_RANKS + 1][MEDIUM]  # [color_told][rank_told]

cdef struct Pen:
    uint8_t* at
    uint8_t* end  # of the row


cdef inline int count_faces(const Rules* rules) noexcept nogil:
    return rules.colors * rules.ranks


cdef inline int move_length(const Rules* rules) noexcept nogil:
    cdef int hint = rules.players + rules.colors + rules.ranks + rules.hand_size
    return rules.players + 4 + hint + rules.hand_size + count_faces(rules) + 2


cdef inline int view_length(const Rules* rules) noexcept nogil:
    cdef int faces = count_faces(rules), dealt = rules.players * rules.hand_size
    cdef int hands = (dealt - rules.hand_size) * faces + rules.players
    cdef int board = 2 * deck_size(rules) - dealt + faces + rules.max_tokens + rules.max_lives
    cdef int knowledge = 0 if rules.minimal else dealt * (faces + rules.colors + rules.ranks)
    return hands + board + move_length(rules) + knowledge


cdef inline int state_length(const Rules* rules) noexcept nogil:
    return rules.hand_size * count_faces(rules) + view_length(rules) + 2 * rules.players


cdef inline void fill_patterns(const Rules* rules, Patterns* runs) noexcept nogil:
    """`runs` starts as zeros."""
    cdef int number, bit, color, rank, colors, ranks
    runs.view_length = view_length(rules)
    memset(runs.tally, 1, MAX_TOKENS)
    for number in range(1 << MAX_HAND):
        for bit in range(MAX_HAND):
            runs.bits[number][bit] = number >> bit & 1
    for color in range(rules.colors):
        for rank in range(rules.ranks):
            runs.face[color][rank][color * rules.ranks + rank] = 1
            runs.told[color + 1][0][color] = runs.told[color + 1][rank + 1][color] = 1
            runs.told[0][rank + 1][rules.colors + rank] = 1
            runs.told[color + 1][rank + 1][rules.colors + rank] = 1
            for colors in range(1 << rules.colors):
                for ranks in range(1 << rules.ranks):
                    runs.possible[colors][ranks][color * rules.ranks + rank] = (
                        colors >> color & ranks >> rank & 1)


cdef inline void put(Pen* pen, const uint8_t* run, int length, int whole) noexcept nogil:
    """Append a run. Where there is room `whole` bytes are copied; the next run covers the spill."""
    if length <= whole <= pen.end - pen.at:
        memcpy(pen.at, run, whole)
    else:
        memcpy(pen.at, run, length)
    pen.at += length


cdef inline void put_faces(
    Pen* pen, const Rules* rules, const Patterns* runs, const Table* table, int seat
) noexcept nogil:
    cdef int slot, held = table.held[seat], faces = count_faces(rules)
    cdef const Card* hand = table.hands[seat]
    for slot in range(rules.hand_size):
        if slot < held:
            put(pen, runs.face[hand[slot].color][hand[slot].rank], faces, LARGE)
        else:
            put(pen, runs.zeros, faces, LARGE)


cdef inline void put_board(
    Pen* pen, const Rules* rules, const Patterns* runs, const Table* table
) noexcept nogil:
    cdef int color, ranks = rules.ranks, stock = deck_size(rules) - rules.players * rules.hand_size
    cdef const uint8_t* tally = &runs.tally[MAX_TOKENS]
    put(pen, tally - (deck_size(rules) - table.drawn), stock, HUGE)
    for color in range(rules.colors):
        put(pen, runs.bits[(1 << table.fireworks[color]) >> 1], ranks, SMALL)
    put(pen, tally - table.tokens, rules.max_tokens, MEDIUM)
    put(pen, tally - table.lives, rules.max_lives, SMALL)
    put(pen, table.discarded, deck_size(rules), MAX_DECK)


cdef inline void put_last_move(
    Pen* pen, const Rules* rules, const Patterns* runs, const Move* move, int seat
) noexcept nogil:
    cdef uint8_t* player = pen.at
    cdef uint8_t* kind = player + rules.players
    cdef uint8_t* target = kind + 4
    cdef uint8_t* color = target + rules.players
    cdef uint8_t* rank = color + rules.colors
    cdef Pen touched = Pen(rank + rules.ranks, player + move_length(rules))
    cdef uint8_t* slot = touched.at + rules.hand_size
    cdef uint8_t* face = slot + rules.hand_size
    cdef uint8_t* outcome = face + count_faces(rules)
    cdef bint is_card = move.kind <= DISCARD
    put(pen, runs.zeros, move_length(rules), HUGE)
    if move.kind == NO_MOVE:
        return
    player[seat_after(rules, move.player, rules.players - seat)] = 1
    kind[move.kind - PLAY] = 1
    target[seat_after(rules, move.target, rules.players - seat)] = not is_card
    color[move.color] = move.kind == COLOR_HINT
    rank[move.rank] = move.kind == RANK_HINT
    put(&touched, runs.bits[move.touched], rules.hand_size, SMALL)
    slot[move.slot] = face[move.color * rules.ranks + move.rank] = is_card
    outcome[0], outcome[1] = move.scored, move.won_token


cdef inline void put_knowledge(
    Pen* pen, const Rules* rules, const Patterns* runs, const Table* table, int seat
) noexcept nogil:
    """An empty slot has nothing possible and nothing told."""
    cdef int slot, faces = count_faces(rules), hints = rules.colors + rules.ranks
    cdef const Card* card
    for slot in range(rules.hand_size):
        card = &table.hands[seat][slot]
        put(pen, runs.possible[card.possible_colors][card.possible_ranks], faces, LARGE)
        put(pen, runs.told[card.color_told][card.rank_told], hints, MEDIUM)


cdef inline void write_view(
    const Rules* rules, const Patterns* runs, const Table* table, int seat, uint8_t* row
) noexcept nogil:
    """One player's observation. It counts the seats from its own."""
    cdef Pen pen = Pen(row, row + view_length(rules))
    cdef int places
    for places in range(1, rules.players):
        put_faces(&pen, rules, runs, table, seat_after(rules, seat, places))
    for places in range(rules.players):
        pen.at[places] = table.held[seat_after(rules, seat, places)] < rules.hand_size
    pen.at += rules.players
    put_board(&pen, rules, runs, table)
    put_last_move(&pen, rules, runs, &table.last, seat)
    if not rules.minimal:
        for places in range(rules.players):
            put_knowledge(&pen, rules, runs, table, seat_after(rules, seat, places))


cdef inline void write_state(
    const Rules* rules, const Patterns* runs, const Table* table, const uint8_t* view, uint8_t* row
) noexcept nogil:
    """The mover's hand, its view, its seat, and the turns left in the last round."""
    cdef Pen pen = Pen(row, row + state_length(rules))
    cdef int seat, players = rules.players
    put_faces(&pen, rules, runs, table, table.turn)
    memcpy(pen.at, view, runs.view_length)
    pen.at += runs.view_length
    for seat in range(players):
        pen.at[seat] = seat == table.turn
        pen.at[players + seat] = seat < table.turns_left
