# What the players see, as the bits of DeepMind's encoding with a byte for each.
#
# Players see the same blocks, in orders that depend on their seats. So each block is written once
# into a Sheet, and the views are copied together from that.

from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.games.hanabi.rules cimport (
    COLOR_HINT, DISCARD, MAX_COLORS, MAX_DECK, MAX_HAND, MAX_PLAYERS, MAX_RANKS, MAX_TOKENS,
    NO_MOVE, PLAY, Card, Move, Rules, Table, seat_after,
)


cdef enum:
    MAX_FACES = MAX_COLORS * MAX_RANKS
    MAX_LAST_MOVE = 2 * MAX_PLAYERS + 4 + MAX_COLORS + MAX_RANKS + 2 * MAX_HAND + MAX_FACES + 2
    MAX_BOARD = MAX_PLAYERS + 2 * MAX_DECK + MAX_FACES + 2 * MAX_TOKENS + MAX_LAST_MOVE
    # Short runs of bits are written as a whole word, in rising order, so that each covers what the
    # one before it spilt. A block has that much room to spare at its end.
    WORD = 8

cdef struct Encoding:
    int hand, board, knowledge  # the lengths of the blocks; the first and last are one player's
    int last_move  # where that starts in the board
    int view, state  # the lengths of an observation and of the global state
    uint8_t bits[1 << MAX_RANKS][WORD]  # a byte for each bit of a small number, lowest first

cdef struct Sheet:
    uint8_t hands[MAX_PLAYERS * MAX_HAND * MAX_FACES]
    uint8_t board[MAX_BOARD + WORD]  # what lies between the hands and the knowledge
    uint8_t knowledge[MAX_PLAYERS * MAX_HAND * (MAX_FACES + MAX_COLORS + MAX_RANKS) + WORD]


cdef inline void plan_encoding(const Rules* rules, bint minimal, Encoding* code) noexcept nogil:
    cdef int number, bit, faces = rules.colors * rules.ranks, hints = rules.colors + rules.ranks
    cdef int stock = rules.deck_size - rules.players * rules.hand_size
    code.hand = rules.hand_size * faces
    code.knowledge = 0 if minimal else rules.hand_size * (faces + hints)
    code.last_move = (
        rules.players + stock + faces + rules.max_tokens + rules.max_lives + rules.deck_size)
    code.board = code.last_move + 2 * rules.players + 4 + hints + 2 * rules.hand_size + faces + 2
    code.view = (rules.players - 1) * code.hand + code.board + rules.players * code.knowledge
    code.state = code.hand + code.view + 2 * rules.players
    for number in range(1 << MAX_RANKS):
        for bit in range(WORD):
            code.bits[number][bit] = number >> bit & 1


cdef inline uint8_t* put_bits(
    const Encoding* code, uint8_t* out, int number, int length
) noexcept nogil:
    memcpy(out, code.bits[number], WORD)
    return out + length


cdef inline void write_hands(
    const Rules* rules, const Encoding* code, const Table* table, uint8_t* out
) noexcept nogil:
    cdef int seat, slot, ranks = rules.ranks, faces = rules.colors * ranks
    cdef const Card* card
    memset(out, 0, rules.players * code.hand)
    for seat in range(rules.players):
        for slot in range(table.held[seat]):
            card = &table.hands[seat][slot]
            out[slot * faces + card.color * ranks + card.rank] = 1
        out += code.hand


cdef inline void write_board(
    const Rules* rules, const Encoding* code, const Table* table, uint8_t* out
) noexcept nogil:
    """Everything but the bits that name a seat, which `write_view` sets."""
    cdef int color, rank, colors = rules.colors, ranks = rules.ranks
    cdef uint8_t* last_move = out + code.last_move
    memset(out, 0, code.board)
    out += rules.players
    memset(out, 1, rules.deck_size - table.drawn)
    out += rules.deck_size - rules.players * rules.hand_size
    for color in range(colors):
        out = put_bits(code, out, (1 << table.fireworks[color]) >> 1, ranks)
    memset(out, 1, table.tokens)
    out += rules.max_tokens
    memset(out, 1, table.lives)
    out += rules.max_lives
    for color in range(colors):
        for rank in range(ranks):
            out = put_bits(code, out, (1 << table.discards[color][rank]) - 1, rules.copies[rank])
    if table.last.kind != NO_MOVE:
        write_move(rules, &table.last, last_move)


cdef inline void write_move(const Rules* rules, const Move* move, uint8_t* out) noexcept nogil:
    cdef uint8_t* kind = out + rules.players
    cdef uint8_t* color = kind + 4 + rules.players
    cdef uint8_t* rank = color + rules.colors
    cdef uint8_t* touched = rank + rules.ranks
    cdef uint8_t* slot = touched + rules.hand_size
    cdef uint8_t* face = slot + rules.hand_size
    cdef uint8_t* outcome = face + rules.colors * rules.ranks
    cdef int i
    kind[move.kind - PLAY] = 1
    if move.kind == PLAY or move.kind == DISCARD:
        slot[move.slot] = face[move.color * rules.ranks + move.rank] = 1
        outcome[0], outcome[1] = move.scored, move.won_token
        return
    if move.kind == COLOR_HINT:
        color[move.color] = 1
    else:
        rank[move.rank] = 1
    for i in range(rules.hand_size):
        touched[i] = move.touched >> i & 1


cdef inline void write_knowledge(
    const Rules* rules, const Encoding* code, const Table* table, uint8_t* out
) noexcept nogil:
    """For each card: the faces that hints leave possible, then the colour and rank, if told."""
    cdef int seat, slot, color, colors = rules.colors, ranks = rules.ranks
    cdef uint8_t* end
    cdef Card card
    for seat in range(rules.players):
        end = out + code.knowledge
        for slot in range(table.held[seat]):
            card = table.hands[seat][slot]
            for color in range(colors):
                out = put_bits(
                    code, out, card.possible_ranks * (card.possible_colors >> color & 1), ranks)
            out = put_bits(code, out, card.color_told << card.color, colors)
            out = put_bits(code, out, card.rank_told << card.rank, ranks)
        if out < end:
            memset(out, 0, end - out)
        out = end


cdef inline void write_sheet(
    const Rules* rules, const Encoding* code, const Table* table, Sheet* sheet
) noexcept nogil:
    write_hands(rules, code, table, sheet.hands)
    write_board(rules, code, table, sheet.board)
    if code.knowledge:
        write_knowledge(rules, code, table, sheet.knowledge)


cdef inline uint8_t* put_seats(
    const Rules* rules, uint8_t* out, const uint8_t* blocks, int length, int first, int count
) noexcept nogil:
    """Copy the blocks of `count` seats, going round the table from `first`."""
    cdef int straight = min(count, rules.players - first)
    memcpy(out, blocks + first * length, straight * length)
    if straight < count:
        memcpy(out + straight * length, blocks, (count - straight) * length)
    return out + count * length


cdef inline void write_view(
    const Rules* rules, const Encoding* code, const Table* table, const Sheet* sheet, int seat,
    uint8_t* out,
) noexcept nogil:
    """One player's observation. It counts the seats from its own."""
    cdef int places, players = rules.players, back = players - seat
    out = put_seats(rules, out, sheet.hands, code.hand, seat_after(rules, seat, 1), players - 1)
    memcpy(out, sheet.board, code.board)
    for places in range(players):
        out[places] = table.held[seat_after(rules, seat, places)] < rules.hand_size
    out[code.last_move + seat_after(rules, table.last.player, back)] = table.last.kind != NO_MOVE
    out[code.last_move + players + 4 + seat_after(rules, table.last.target, back)] = (
        table.last.kind >= COLOR_HINT)
    put_seats(rules, out + code.board, sheet.knowledge, code.knowledge, seat, players)


cdef inline void write_state(
    const Rules* rules, const Encoding* code, const Table* table, const Sheet* sheet, uint8_t* out
) noexcept nogil:
    """The mover's hand, its observation, its seat, and the turns left in the last round."""
    cdef int seat
    out = put_seats(rules, out, sheet.hands, code.hand, table.turn, 1)
    write_view(rules, code, table, sheet, table.turn, out)
    out += code.view
    for seat in range(rules.players):
        out[seat] = seat == table.turn
        out[rules.players + seat] = seat < table.turns_left
