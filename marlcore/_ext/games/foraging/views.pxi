# What a forager observes. Who is in sight cannot be predicted, so nothing branches on it.

cdef inline void write_piece(
    float* out, const float* piece, const float* corner, int width
) noexcept nogil:
    out[0], out[1] = piece[0] - corner[0], piece[1] - corner[1]
    if width == 3:
        out[2] = piece[2]


cdef inline void write_state(const Field* field, float* state) noexcept nogil:
    """Every food and then every player, which lie in that order in memory."""
    cdef const int16_t* values = <const int16_t*>field.foods
    cdef int i
    for i in range(3 * (field.food_slots + field.player_count)):
        state[i] = values[i]


cdef inline void write_whole_lists(
    const Field* field, const float* state, float* out
) noexcept nogil:
    """With all in sight, each player's list is the state with that player moved to the front."""
    cdef int me, i, foods = field.food_slots, players = field.player_count
    cdef const float* listed = state + 3 * foods
    for me in range(players):
        for i in range(foods):
            memcpy(out + 3 * i, state + 3 * i, 3 * sizeof(float))
        out += 3 * foods
        memcpy(out, listed + 3 * me, 3 * sizeof(float))
        for i in range(1, players):
            memcpy(out + 3 * i, listed + 3 * (i - (i <= me)), 3 * sizeof(float))
        out += 3 * players


cdef inline void write_list(
    const Field* field, int me, int sight, int width, const float* state, float* out
) noexcept nogil:
    """The foods in sight, the player itself, then the others, each of `width` values.

    Cells count from the window's corner after it is clipped to the field. For players the clipped
    window keeps its full size, so near the top and the left they are seen from further away.
    `out` holds absent pieces on entry. Those out of sight are written to a spare place.
    """
    cdef Piece own = field.players[me]
    cdef const Piece* piece
    cdef int i, other, span = 2 * sight + 1
    cdef int top = max(own.row - sight, 0), left = max(own.col - sight, 0)
    cdef int height = own.row + sight + 1 - top, breadth = own.col + sight + 1 - left
    cdef float[2] corner = [top, left]
    cdef float* end = out
    cdef float* own_place = out + 3 * field.food_slots
    cdef float[3] spare
    cdef bint seen
    for i in range(field.food_slots):
        piece = &field.foods[i]
        seen = within(piece.row - top, height) & within(piece.col - left, breadth)
        write_piece(end if seen else spare, state + 3 * i, corner, 3)
        end += 3 * seen
    state += 3 * field.food_slots
    end = own_place + width
    for i in range(1, field.player_count):
        other = i - (i <= me)
        piece = &field.players[other]
        seen = within(piece.row - top, span) & within(piece.col - left, span)
        write_piece(end if seen else spare, state + 3 * other, corner, width)
        end += width * seen
    write_piece(own_place, state + 3 * me, corner, width)


cdef void write_grid(
    const Field* field, int me, int sight, bint shows_levels, float* out
) noexcept nogil:
    """Three planes centred on the player: players' levels, foods' levels, and free cells."""
    cdef int i, row, col, span = 2 * sight + 1, area = span * span
    cdef int top = field.players[me].row - sight, left = field.players[me].col - sight
    cdef float* free = out + 2 * area
    cdef const Piece* piece
    memset(out, 0, 3 * area * sizeof(float))
    for row in range(max(-top, 0), min(field.rows - top, span)):
        for col in range(max(-left, 0), min(field.cols - left, span)):
            free[row * span + col] = 1
    for i in range(field.food_slots + field.player_count):
        piece = &field.foods[i]
        row, col = piece.row - top, piece.col - left
        if within(row, span) & within(col, span):
            free[row * span + col] = 0
            if i < field.food_slots:
                out[area + row * span + col] = piece.level
            else:
                out[row * span + col] = piece.level if shows_levels else 1
