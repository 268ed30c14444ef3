# The position of one game of Hanabi, and what a move does to it.

from libc.stdint cimport uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.game cimport Rng, random_below


cdef enum:
    MAX_PLAYERS = 5
    MAX_COLORS = 5
    MAX_RANKS = 5
    MAX_HAND = 8
    MAX_DECK = 50
    MAX_TOKENS = 100

# The kinds of move. After NO_MOVE, they are in the order of the observation's bits.
cdef enum:
    NO_MOVE, PLAY, DISCARD, COLOR_HINT, RANK_HINT

# Colours, ranks, seats and slots count from 0. Every field of a Table is a byte, so that NumPy
# can read it: see marlcore/games/hanabi/tables.py.
cdef struct Card:
    uint8_t color, rank
    uint8_t possible_colors, possible_ranks  # bit i is set unless a hint has ruled i out
    uint8_t color_told, rank_told  # 0 until a hint names it, and then 1 + its value

cdef struct Move:
    uint8_t kind, player
    uint8_t color, rank  # of the card that left the hand, or the one of them that a hint named
    uint8_t slot, scored, won_token  # of a play or a discard
    uint8_t target, touched  # of a hint: the seat, and a bit for each slot that it pointed at

cdef struct Table:
    uint8_t turn  # the seat that moves next
    uint8_t turns_left  # starts at the number of players, and falls once the deck is empty
    uint8_t tokens, lives
    uint8_t played  # the sum of the fireworks
    uint8_t drawn  # how many cards have left the deck
    uint8_t stacked  # how many cards of the deck have a fixed place; chance picks among the rest
    Move last
    uint8_t fireworks[MAX_COLORS]
    uint8_t discarded[MAX_DECK]  # a flag for each card of a sorted deck; first copies go first
    uint8_t deck[MAX_DECK]  # each is color * MAX_RANKS + rank
    uint8_t held[MAX_PLAYERS]
    Card hands[MAX_PLAYERS][MAX_HAND]  # oldest first; an empty slot is zeros

cdef struct Rules:
    int players, colors, ranks, hand_size, max_tokens, max_lives
    bint seer  # whether players are told their cards as they draw them
    bint minimal  # whether observations leave out what the hints have told


cdef inline int copies(const Rules* rules, int rank) noexcept nogil:
    return 3 if rank == 0 else 1 if rank == rules.ranks - 1 else 2


cdef inline int suit_size(const Rules* rules) noexcept nogil:
    return max(3, 2 * rules.ranks)


cdef inline int deck_size(const Rules* rules) noexcept nogil:
    return rules.colors * suit_size(rules)


cdef inline int first_copy(const Rules* rules, int color, int rank) noexcept nogil:
    """Where the copies of a card start in a sorted deck."""
    return color * suit_size(rules) + 2 * rank + (rank > 0)


cdef inline int count_actions(const Rules* rules) noexcept nogil:
    return 2 * rules.hand_size + (rules.players - 1) * (rules.colors + rules.ranks)


cdef inline int seat_after(const Rules* rules, int seat, int places) noexcept nogil:
    """`places` is at most the number of players."""
    seat += places
    return seat - rules.players * (seat >= rules.players)


cdef inline int score(const Table* table) noexcept nogil:
    return table.played if table.lives else 0


cdef inline bint is_over(const Rules* rules, const Table* table) noexcept nogil:
    return table.lives == 0 or table.turns_left == 0 or table.played == rules.colors * rules.ranks


cdef inline int count_discards(
    const Rules* rules, const Table* table, int color, int rank
) noexcept nogil:
    cdef int copy, count = 0, first = first_copy(rules, color, rank)
    for copy in range(copies(rules, rank)):
        count += table.discarded[first + copy]
    return count


cdef inline void discard(const Rules* rules, Table* table, int color, int rank) noexcept nogil:
    cdef int place = first_copy(rules, color, rank)
    place += table.discarded[place]  # at most two copies have gone before
    place += table.discarded[place]
    table.discarded[place] = True


cdef inline void draw_card(const Rules* rules, Table* table, int seat, Rng* rng) noexcept nogil:
    """The deck is shuffled as it is drawn, since most games of a learner end early."""
    cdef int top = table.drawn, chosen = top
    if top >= table.stacked:
        chosen += <int>random_below(rng, deck_size(rules) - top)
    cdef uint8_t face = table.deck[chosen]
    table.deck[chosen] = table.deck[top]
    table.deck[top] = face
    table.drawn += 1

    cdef Card* card = &table.hands[seat][table.held[seat]]
    table.held[seat] += 1
    card.color, card.rank = face // MAX_RANKS, face % MAX_RANKS
    card.possible_colors = 1 << card.color if rules.seer else (1 << rules.colors) - 1
    card.possible_ranks = 1 << card.rank if rules.seer else (1 << rules.ranks) - 1
    card.color_told, card.rank_told = rules.seer * (card.color + 1), rules.seer * (card.rank + 1)


cdef inline void deal(
    const Rules* rules, Table* table, const uint8_t* deck, int stacked, int first_player, Rng* rng
) noexcept nogil:
    """Start a game. Seat 0 gets its whole hand first, whoever is to move."""
    cdef int seat, _
    memset(table, 0, sizeof(Table))
    memcpy(table.deck, deck, MAX_DECK)
    table.turn, table.turns_left, table.stacked = first_player, rules.players, stacked
    table.tokens, table.lives = rules.max_tokens, rules.max_lives
    for seat in range(rules.players):
        for _ in range(rules.hand_size):
            draw_card(rules, table, seat, rng)


cdef inline void write_legal(const Rules* rules, const Table* table, uint8_t* legal) noexcept nogil:
    """Fill `legal`, `[action]`, where hints start as 0. The mover's hand is always full."""
    cdef int slot, places, seat, others = rules.players - 1
    cdef uint8_t* color_hints = legal + 2 * rules.hand_size
    cdef uint8_t* rank_hints = color_hints + others * rules.colors
    cdef uint8_t can_hint = table.tokens > 0
    for slot in range(rules.hand_size):
        legal[slot] = table.tokens < rules.max_tokens
        legal[rules.hand_size + slot] = True
    for places in range(others):
        seat = seat_after(rules, table.turn, places + 1)
        for slot in range(table.held[seat]):
            color_hints[places * rules.colors + table.hands[seat][slot].color] = can_hint
            rank_hints[places * rules.ranks + table.hands[seat][slot].rank] = can_hint


cdef inline bint read_move(
    const Rules* rules, const Table* table, int action, Move* move
) noexcept nogil:
    """Spell out an action that is in range, and return whether it is legal."""
    cdef int slot, touched = 0, hint = action - 2 * rules.hand_size
    cdef int color_hints = (rules.players - 1) * rules.colors
    memset(move, 0, sizeof(Move))
    move.player = table.turn
    if hint < 0:
        move.kind = DISCARD if action < rules.hand_size else PLAY
        move.slot = action % rules.hand_size
        return move.kind == PLAY or table.tokens < rules.max_tokens
    if hint < color_hints:
        move.kind, move.color = COLOR_HINT, hint % rules.colors
        move.target = seat_after(rules, table.turn, 1 + hint // rules.colors)
        for slot in range(rules.hand_size):
            touched |= (table.hands[move.target][slot].color == move.color) << slot
    else:
        hint -= color_hints
        move.kind, move.rank = RANK_HINT, hint % rules.ranks
        move.target = seat_after(rules, table.turn, 1 + hint // rules.ranks)
        for slot in range(rules.hand_size):
            touched |= (table.hands[move.target][slot].rank == move.rank) << slot
    move.touched = touched & ((1 << table.held[move.target]) - 1)
    return table.tokens > 0 and move.touched != 0


cdef inline void give_hint(const Rules* rules, Table* table, const Move* move) noexcept nogil:
    """A hint also tells of the cards that it does not touch."""
    cdef int slot
    cdef uint8_t touched, others
    cdef Card* card
    table.tokens -= 1
    for slot in range(rules.hand_size):
        card, touched = &table.hands[move.target][slot], move.touched >> slot & 1
        others = touched - 1  # all ones for an untouched card, which keeps every other value
        if move.kind == COLOR_HINT:
            card.possible_colors &= (1 << move.color) ^ others
            card.color_told |= touched * (move.color + 1)
        else:
            card.possible_ranks &= (1 << move.rank) ^ others
            card.rank_told |= touched * (move.rank + 1)


cdef inline void lay_card(const Rules* rules, Table* table, Move* move) noexcept nogil:
    """Play or discard a card, note in `move` how that went, and close up the hand."""
    cdef Card* hand = table.hands[move.player]
    cdef int slot
    move.color, move.rank = hand[move.slot].color, hand[move.slot].rank
    if move.kind == DISCARD:
        discard(rules, table, move.color, move.rank)
        table.tokens += 1
    elif move.rank == table.fireworks[move.color]:
        move.scored = True
        move.won_token = move.rank == rules.ranks - 1 and table.tokens < rules.max_tokens
        table.fireworks[move.color] += 1
        table.played += 1
        table.tokens += move.won_token
    else:
        discard(rules, table, move.color, move.rank)
        table.lives -= 1
    table.held[move.player] -= 1
    for slot in range(rules.hand_size - 1):  # every slot, as a loop of random length is slower
        hand[slot] = hand[slot + (slot >= move.slot)]
    memset(&hand[rules.hand_size - 1], 0, sizeof(Card))


cdef inline void make_move(const Rules* rules, Table* table, Move* move, Rng* rng) noexcept nogil:
    """Make a legal move from `read_move`. One that ends the game draws no card."""
    cdef bint deck_is_empty = table.drawn == deck_size(rules)
    table.turns_left -= deck_is_empty
    if move.kind == PLAY or move.kind == DISCARD:
        lay_card(rules, table, move)
        if not (deck_is_empty or is_over(rules, table)):
            draw_card(rules, table, move.player, rng)
    else:
        give_hint(rules, table, move)
    table.last = move[0]
    table.turn = seat_after(rules, table.turn, 1)
