# Scripted cooks. They have no memory: each picks a job from the position, and walks to it.

from libc.stdint cimport int16_t, int64_t, uint8_t, uint32_t

from marlcore._ext.games.overcooked.kitchen cimport (
    COOKS, COUNTER, DISH, DISHES, FLOOR, INTERACT, MAX_CELLS, NOT_STARTED, NOTHING, ONION, ONIONS,
    POT, SERVING, STAY, TOMATO, TOMATOES, Cook, Kitchen, collide, destination, is_soup, onions_in,
    tomatoes_in,
)

cdef enum:
    UNREACHED = 30000
    DETOUR = 4  # the steps that a cook will add to its way to go round the other
    HESITATION = 8  # a cook pauses once in so many steps, lest the two mirror each other for ever

# What a cook can set out to do.
cdef enum:
    START, TOP_UP, FILL, PLATE, AWAIT, SERVE, FETCH, COLLECT_SOUP, HAND_OVER, PUT_DOWN


cdef struct Routes:  # from one cook to each cell, stations included
    int16_t[MAX_CELLS] distance
    uint8_t[MAX_CELLS] first_move


cdef struct Situation:
    const Kitchen* kitchen
    const Cook* cooks
    const uint8_t* items  # [holder]
    const int16_t* timers  # [pot]
    const uint8_t* aims  # [soup] the soup to make of what is in a pot
    Routes[COOKS] routes


cdef inline void find_routes(
    const Kitchen* kitchen, int start, int blocked, Routes* routes
) noexcept nogil:
    """A breadth-first search that does not enter the cell `blocked`."""
    cdef int16_t[MAX_CELLS] queue
    cdef int cell, move, beside, head = 0, tail = 1
    for cell in range(kitchen.cells):
        routes.distance[cell] = UNREACHED
    queue[0], routes.distance[start] = start, 0
    while head < tail:
        cell = queue[head]
        head += 1
        for move in range(STAY):
            beside = cell + kitchen.strides[move]
            if routes.distance[beside] == UNREACHED and beside != blocked:
                routes.distance[beside] = routes.distance[cell] + 1
                routes.first_move[beside] = move if cell == start else routes.first_move[cell]
                if kitchen.tiles[beside] == FLOOR:
                    queue[tail] = beside
                    tail += 1


cdef inline bint reaches(const Situation* now, int cook, int cell) noexcept nogil:
    return now.routes[cook].distance[cell] != UNREACHED


cdef inline bint reaches_a(const Situation* now, int cook, int tile) noexcept nogil:
    cdef int cell
    for cell in range(now.kitchen.cells):
        if now.kitchen.tiles[cell] == tile and reaches(now, cook, cell):
            return True
    return False


cdef inline int wanted_by(const Situation* now, int pot, int item) noexcept nogil:
    """How many of an item a pot needs next."""
    cdef int soup = now.items[pot]
    if now.timers[pot] != NOT_STARTED:
        return item == DISH
    if item == ONION:
        return onions_in(now.aims[soup] - soup)
    return tomatoes_in(now.aims[soup] - soup) if item == TOMATO else 0


cdef inline int shortage(const Situation* now, int cook, int item) noexcept nogil:
    """How many of an item the pots need, less those that are on their way without this cook."""
    cdef int holder, count = -(now.cooks[1 - cook].held == item)
    for holder in range(now.kitchen.pots):
        count += wanted_by(now, holder, item)
    if not reaches_a(now, cook, POT):
        for holder in range(now.kitchen.pots, now.kitchen.holders):
            if reaches(now, 1 - cook, now.kitchen.holder_cells[holder]):
                count -= now.items[holder] == item
    return count


cdef inline bint suits(const Situation* now, int cook, int cell, int job, int item) noexcept nogil:
    """Whether a job, with that item, can be done at a cell."""
    cdef int tile = now.kitchen.tiles[cell], holder = now.kitchen.holder_at[cell]
    cdef int there
    if tile == POT:
        there = now.items[holder]
        if job == START:
            return there and now.timers[holder] == NOT_STARTED and now.aims[there] == there
        if job == FILL or (job == TOP_UP and there != NOTHING):
            return wanted_by(now, holder, item) > 0
        if job == PLATE:
            return now.timers[holder] == 0
        return job == AWAIT and now.timers[holder] > 0
    if tile == COUNTER:
        there = now.items[holder]
        if job == HAND_OVER:
            return there == NOTHING and reaches(now, 1 - cook, cell)
        if job == PUT_DOWN:
            return there == NOTHING
        if job == COLLECT_SOUP:
            return is_soup(there) and reaches_a(now, cook, SERVING)
        return job == FETCH and there == item and reaches_a(now, cook, POT)
    if job == FETCH:
        return tile == (ONIONS if item == ONION else TOMATOES if item == TOMATO else DISHES)
    return job == SERVE and tile == SERVING


cdef inline int nearest(
    const Situation* now, int cook, const Routes* round_other, int job, int item
) noexcept nogil:
    """The next action towards the nearest place for a job, or -1 if there is none."""
    cdef const Routes* direct = &now.routes[cook]
    cdef const Routes* routes
    cdef int cell, cost, action = -1, least = UNREACHED
    for cell in range(now.kitchen.cells):
        if not (reaches(now, cook, cell) and suits(now, cook, cell, job, item)):
            continue
        routes, cost = round_other, round_other.distance[cell]
        if cost > direct.distance[cell] + 2 * DETOUR:
            routes, cost = direct, direct.distance[cell] + DETOUR
        if cost < least:
            least, action = cost, routes.first_move[cell]
            if cost == 1 and action == now.cooks[cook].facing:
                action = STAY if job == AWAIT else INTERACT
    return action


cdef inline int choose(const Situation* now, int cook) noexcept nogil:
    """The action of the first job on a cook's list that can be done."""
    cdef int[5] jobs, items
    cdef int i, item, action, count = 0, held = now.cooks[cook].held
    cdef Routes round_other
    find_routes(now.kitchen, now.cooks[cook].cell, now.cooks[1 - cook].cell, &round_other)
    items[:] = [held, held, held, held, held]
    if held == NOTHING:
        jobs[0], jobs[1], count = START, COLLECT_SOUP, 2
        for item in range(DISH, ONION - 1, -1):
            if shortage(now, cook, item) > 0:
                jobs[count], items[count] = FETCH, item
                count += 1
    elif is_soup(held):
        jobs[0], jobs[1], count = SERVE, HAND_OVER, 2
    elif not reaches_a(now, cook, POT):
        jobs[0], count = HAND_OVER, 1
    elif held == DISH:
        jobs[0], jobs[1], jobs[2], count = PLATE, AWAIT, PUT_DOWN, 3
    else:
        jobs[0], jobs[1], jobs[2], count = TOP_UP, FILL, PUT_DOWN, 3
    for i in range(count):
        action = nearest(now, cook, &round_other, jobs[i], items[i])
        if action >= 0:
            return action
    return STAY


cdef inline int step_aside(const Situation* now, int cook, uint32_t dice) noexcept nogil:
    """A move to any free cell beside a cook, or STAY if there is none."""
    cdef int i, move, to, cell = now.cooks[cook].cell
    for i in range(STAY):
        move = (dice + i) % STAY
        to = destination(now.kitchen, cell, move)
        if to != cell and to != now.cooks[1 - cook].cell:
            return move
    return STAY


cdef inline void script(Situation* now, int64_t clock, int64_t* actions) noexcept nogil:
    """Choose both cooks' actions. The clock stands in for chance when one has to give way."""
    cdef int[COOKS] to
    cdef int cook
    cdef uint32_t dice = <uint32_t>clock * 2654435761U
    dice = ((dice ^ (dice >> 15)) * 2246822519U) >> 20
    for cook in range(COOKS):
        find_routes(now.kitchen, now.cooks[cook].cell, -1, &now.routes[cook])
    for cook in range(COOKS):
        actions[cook] = choose(now, cook)
        to[cook] = destination(now.kitchen, now.cooks[cook].cell, actions[cook])
    cook = dice // HESITATION % COOKS
    if dice % HESITATION == 0 and to[cook] != now.cooks[cook].cell:
        actions[cook], to[cook] = STAY, now.cooks[cook].cell
    if not collide(now.cooks, to):
        return
    for cook in range(COOKS):
        if to[cook] == now.cooks[cook].cell:  # the other would walk into this one
            if actions[cook] == STAY:
                actions[cook] = step_aside(now, cook, dice)
            return
    cook = clock // 8 % COOKS  # long enough to back out of a passage
    actions[cook] = STAY if to[0] == to[1] else step_aside(now, cook, dice)
