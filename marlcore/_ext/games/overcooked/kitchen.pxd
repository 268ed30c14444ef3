# The codes and records that the rules and the scripted cooks share.

from libc.stdint cimport int16_t, uint8_t

cdef enum:
    COOKS = 2
    MAX_SIDE = 64
    MAX_CELLS = MAX_SIDE * MAX_SIDE
    POT_SIZE = 3
    NOT_STARTED = -1  # the timer of a pot that is not yet cooking

# Actions. The first four are also the ways in which a cook can face.
cdef enum:
    NORTH, SOUTH, EAST, WEST, STAY, INTERACT

# Tiles. The stations come first, in the order of their planes in an observation.
cdef enum:
    POT, COUNTER, ONIONS, TOMATOES, DISHES, SERVING, FLOOR

# Items. A soup, or what is in a pot, is the sum of its ingredients' codes, and less than ONION.
cdef enum:
    NOTHING = 0
    ONION_IN_SOUP = 1
    TOMATO_IN_SOUP = 4
    ONION = 16
    TOMATO = 17
    DISH = 18
    ITEM_CODES = 19
    SOUP_CODES = ONION


cdef struct Cook:
    int16_t cell, facing, held


# What all envs share. A cell is x * height + y, and a holder is a pot or a counter within reach.
cdef struct Kitchen:
    int cells, pots, holders
    int[INTERACT + 1] strides  # [action] how far it moves a cook through the cells
    uint8_t[MAX_CELLS] tiles  # [cell]
    int16_t[MAX_CELLS] holder_at  # [cell]
    int16_t[MAX_CELLS] holder_cells  # [holder] the pots first


cdef inline bint is_soup(int item) noexcept nogil:
    return NOTHING < item < SOUP_CODES


cdef inline int onions_in(unsigned int soup) noexcept nogil:
    return soup % TOMATO_IN_SOUP


cdef inline int tomatoes_in(unsigned int soup) noexcept nogil:
    return soup // TOMATO_IN_SOUP


cdef inline bint is_full(int soup) noexcept nogil:
    return onions_in(soup) + tomatoes_in(soup) == POT_SIZE


cdef inline int destination(const Kitchen* kitchen, int cell, int action) noexcept nogil:
    """Where an action takes a cook whom the other does not hinder."""
    cdef int stride = kitchen.strides[action]
    return cell + stride * (kitchen.tiles[cell + stride] == FLOOR)


cdef inline bint collide(const Cook* cooks, const int* to) noexcept nogil:
    """Whether going to the cells `to` would make the cooks meet, or swap places."""
    return (to[0] == to[1]) | ((to[0] == cooks[1].cell) & (to[1] == cooks[0].cell))
