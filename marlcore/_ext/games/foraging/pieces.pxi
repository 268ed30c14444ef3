# What the rules, the views and the script of `foraging` share.

cdef enum:
    MAX_PIECES = 256  # players, and foods
    SIDES = 4

cdef enum:
    NONE, NORTH, SOUTH, WEST, EAST, LOAD

cdef int[6] ROW_STEP = [0, -1, 1, 0, 0, 0]  # by action
cdef int[6] COL_STEP = [0, 0, 0, -1, 1, 0]


cdef struct Piece:  # a player or a food; an absent food is (-1, -1, 0)
    int16_t row, col, level


cdef struct Field:  # one env
    int rows, cols, food_slots, player_count
    Piece* foods  # in reading order, the absent last
    Piece* players


cdef inline int distance(const Piece* piece, int row, int col) noexcept nogil:
    return abs(piece.row - row) + abs(piece.col - col)


cdef inline bint within(int value, int count) noexcept nogil:
    """Whether 0 <= value < count, in one comparison."""
    return <unsigned int>value < <unsigned int>count


cdef inline int piece_at(const Piece* pieces, int count, int row, int col) noexcept nogil:
    """The index of the first piece in that cell, or -1."""
    cdef int i
    for i in range(count):
        if (pieces[i].row == row) & (pieces[i].col == col):
            return i
    return -1
