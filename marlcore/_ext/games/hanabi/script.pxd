# A scripted player. It reads the hints on its own cards, and never their faces.
#
# Its one convention: a hint from the player before means "play the newest card that I touched",
# unless everyone can tell that this card does not fit.

from marlcore._ext.games.hanabi.rules cimport (
    COLOR_HINT, NO_MOVE, Card, Move, Rules, Table, copies, count_actions, count_discards, give_hint,
    read_move, seat_after,
)


# What a card might be. `prospects` returns a set of these.
cdef enum:
    PLAYABLE = 1
    NEEDED_LATER = 2
    USELESS = 4

# What a hint is worth. Each card that it tells something new about adds 1.
cdef enum:
    BRINGS_A_PLAY = 40
    SAVES_A_CARD = 20
    BRINGS_A_MISPLAY = -100


cdef inline int use_of(const Rules* rules, const Table* table, int color, int rank) noexcept nogil:
    cdef int lower
    if rank < table.fireworks[color]:
        return USELESS
    for lower in range(table.fireworks[color], rank):
        if count_discards(rules, table, color, lower) == copies(rules, lower):
            return USELESS
    return PLAYABLE if rank == table.fireworks[color] else NEEDED_LATER


cdef inline int prospects(const Rules* rules, const Table* table, const Card* card) noexcept nogil:
    """The uses of every face that the hints, the fireworks and the discards leave possible."""
    cdef int color, rank, gone, found = 0
    for color in range(rules.colors):
        for rank in range(rules.ranks):
            if card.possible_colors >> color & card.possible_ranks >> rank & 1:
                gone = count_discards(rules, table, color, rank) + (rank < table.fireworks[color])
                if gone < copies(rules, rank):
                    found |= use_of(rules, table, color, rank)
    return found


cdef inline int slot_to_play(const Rules* rules, const Table* table) noexcept nogil:
    """The mover's choice, or -1. It rests on common knowledge, so a hinter can foresee it."""
    cdef const Card* hand = table.hands[table.turn]
    cdef int slot
    cdef bint hinted = table.last.kind >= COLOR_HINT and table.last.target == table.turn
    # With every token in hand a hint may have been forced, which is no ground to risk the game.
    cdef bint doubtful = table.lives == 1 and table.tokens == rules.max_tokens - 1
    if hinted and not doubtful:
        for slot in reversed(range(rules.hand_size)):
            if table.last.touched >> slot & 1:
                if prospects(rules, table, &hand[slot]) & PLAYABLE:
                    return slot
                break
    for slot in range(rules.hand_size):
        if prospects(rules, table, &hand[slot]) == PLAYABLE:
            return slot
    return -1


cdef inline int slot_to_discard(const Rules* rules, const Table* table, int seat) noexcept nogil:
    """A card known to be useless, or else the oldest that no hint has touched, or the oldest."""
    cdef const Card* hand = table.hands[seat]
    cdef int slot
    for slot in range(table.held[seat]):
        if prospects(rules, table, &hand[slot]) == USELESS:
            return slot
    for slot in range(table.held[seat]):
        if not (hand[slot].color_told or hand[slot].rank_told):
            return slot
    return 0


cdef inline bint would_lose_a_card(const Rules* rules, const Table* table, int seat) noexcept nogil:
    """Whether that seat's next discard is the last copy of a card that is needed."""
    cdef const Card* card = &table.hands[seat][slot_to_discard(rules, table, seat)]
    return (
        count_discards(rules, table, card.color, card.rank) == copies(rules, card.rank) - 1
        and use_of(rules, table, card.color, card.rank) != USELESS)


cdef inline int worth_of(const Rules* rules, const Table* table, const Move* hint) noexcept nogil:
    """Try a hint on the next player, and judge what that player would do."""
    cdef Table after = table[0]
    cdef int slot, worth = 0, seat = hint.target
    cdef const Card* card
    for slot in range(table.held[seat]):
        card = &table.hands[seat][slot]
        if hint.touched >> slot & 1:
            worth += not (card.color_told if hint.kind == COLOR_HINT else card.rank_told)
    after.turn = seat
    after.last.kind = NO_MOVE
    cdef bint has_a_play = slot_to_play(rules, &after) >= 0
    give_hint(rules, &after, hint)
    after.last = hint[0]
    slot = slot_to_play(rules, &after)
    if slot >= 0:
        card = &table.hands[seat][slot]
        if card.rank != table.fireworks[card.color]:
            return BRINGS_A_MISPLAY
        return worth + BRINGS_A_PLAY * (not has_a_play)
    if would_lose_a_card(rules, table, seat) and not would_lose_a_card(rules, &after, seat):
        worth += SAVES_A_CARD
    return worth


cdef inline int scripted_action(const Rules* rules, const Table* table) noexcept nogil:
    cdef int slot = slot_to_play(rules, table)
    if slot >= 0:
        return rules.hand_size + slot

    cdef int action, worth, best_hint = -1, best_worth = BRINGS_A_MISPLAY - 1
    cdef int partner = seat_after(rules, table.turn, 1)
    cdef Move hint
    for action in range(2 * rules.hand_size, count_actions(rules)):
        if read_move(rules, table, action, &hint) and hint.target == partner:
            worth = worth_of(rules, table, &hint)
            if worth > best_worth:
                best_hint, best_worth = action, worth
    if best_worth < SAVES_A_CARD and table.tokens < rules.max_tokens:
        return slot_to_discard(rules, table, table.turn)
    return best_hint if best_hint >= 0 else 2 * rules.hand_size - 1
