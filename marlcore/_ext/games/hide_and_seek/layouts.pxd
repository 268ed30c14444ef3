# Random starts. Walls run through the centres of a 30 by 30 grid, and bodies take free cells.

from libc.math cimport M_PI, cos, sin
from libc.string cimport memset

from marlcore._ext.game cimport Rng, random_below, random_uniform
from marlcore._ext.games.hide_and_seek.world cimport (
    DOOR, FLOOR, HALF_CUBE, HALF_LONG, HALF_THIN, HALF_WALL, NOTHING, RADIUS, Body, Shape, Status,
    World,
)


cdef enum:
    CELLS = 30
    LAST = 29
    MIDDLE = 15  # the quadrant's walls
    MAX_ROOMS = 4
    MIN_ROOM = 7  # cells between parallel walls
    TRIES = 30  # for each body, before the world is begun again
    STRICT_WORLDS = 50  # after this many, bodies may start anywhere


cdef struct Plan:
    bint quadrant, enclosed, one_door
    int boxes, elongated, rooms


cdef struct Cells:  # a rectangle of them, both ends included; by axis
    int[2] low, high


cdef inline Cells cells(int left, int bottom, int right, int top) noexcept nogil:
    cdef Cells result
    result.low[0], result.low[1], result.high[0], result.high[1] = left, bottom, right, top
    return result


cdef inline int random_from(Rng* rng, int low, int high) noexcept nogil:
    return low + <int>random_below(rng, high - low + 1)


cdef inline double centre_of(double cell) noexcept nogil:
    return (cell + 0.5) * (FLOOR / CELLS)


cdef inline Shape wall_shape(int axis, int line, double start, double stop) noexcept nogil:
    """A wall that runs along `axis`, in that line of cells."""
    if axis == 0:
        return Shape((start + stop) / 2, centre_of(line), 1, 0, (stop - start) / 2, HALF_WALL)
    return Shape(centre_of(line), (start + stop) / 2, 1, 0, HALF_WALL, (stop - start) / 2)


cdef inline void enclose(World* world) noexcept nogil:
    cdef int i
    for i in range(4 * world.episode.enclosed):
        world.walls[world.episode.inner_walls + i] = wall_shape(
            i & 1, LAST * (i >> 1), centre_of(0) - HALF_WALL, centre_of(LAST) + HALF_WALL)


cdef inline void add_wall(
    World* world, int* taken, int axis, int line, int low, int high, bint door, Rng* rng
) noexcept nogil:
    """An inner wall from cell `low` to cell `high`. `taken` has a bit for each cell, by row."""
    cdef double start = centre_of(low) - HALF_WALL, middle
    cdef int cell
    for cell in range(low, high + 1):  # nothing starts in a doorway
        taken[cell if axis else line] |= 1 << (line if axis else cell)
    if door:
        middle = centre_of(random_from(rng, low + 2, high - 3) + 0.5)
        world.walls[world.episode.inner_walls] = wall_shape(axis, line, start, middle - DOOR / 2)
        world.episode.inner_walls += 1
        start = middle + DOOR / 2
    world.walls[world.episode.inner_walls] = wall_shape(
        axis, line, start, centre_of(high) + HALF_WALL)
    world.episode.inner_walls += 1


cdef inline void divide_rooms(World* world, int* taken, int wanted, Rng* rng) noexcept nogil:
    cdef Cells[MAX_ROOMS] rooms
    cdef Cells* room
    cdef int count = 1, axis, line
    rooms[0] = cells(0, 0, LAST, LAST)
    while count < wanted:  # among three rooms, one is always large enough
        room, axis = &rooms[random_below(rng, count)], random_below(rng, 2)
        if room.high[axis] - room.low[axis] < 2 * MIN_ROOM:
            continue
        line = random_from(rng, room.low[axis] + MIN_ROOM, room.high[axis] - MIN_ROOM)
        add_wall(world, taken, 1 - axis, line, room.low[1 - axis], room.high[1 - axis], True, rng)
        rooms[count] = room[0]
        rooms[count].low[axis] = room.high[axis] = line
        count += 1


cdef inline void build_walls(World* world, int* taken, const Plan* plan, Rng* rng) noexcept nogil:
    cdef int closed
    memset(taken, 0, CELLS * sizeof(int))
    world.episode.inner_walls, world.episode.enclosed = 0, plan.enclosed
    if plan.quadrant:
        closed = <int>random_below(rng, 2) if plan.one_door else NOTHING
        add_wall(world, taken, 0, MIDDLE, MIDDLE, LAST, closed != 0, rng)
        add_wall(world, taken, 1, MIDDLE, 0, MIDDLE, closed != 1, rng)
    else:
        divide_rooms(world, taken, plan.rooms, rng)
    enclose(world)


cdef inline bint find_room(
    int* taken, Cells within, int width, int height, bint avoid_quadrant, Cells* found, Rng* rng
) noexcept nogil:
    cdef int _attempt, x, y, row, columns, clash
    for _attempt in range(TRIES):
        x = random_from(rng, max(within.low[0], 1), min(within.high[0], LAST - 1) - width + 1)
        y = random_from(rng, max(within.low[1], 1), min(within.high[1], LAST - 1) - height + 1)
        columns, clash = ((1 << width) - 1) << x, avoid_quadrant and x > MIDDLE > y
        for row in range(y, y + height):
            clash |= taken[row] & columns
        if not clash:
            for row in range(y, y + height):
                taken[row] |= columns
            found[0] = cells(x, y, x + width - 1, y + height - 1)
            return True
    return False


cdef inline bint place_bodies(
    World* world, int* taken, const Plan* plan, bint strict, Rng* rng
) noexcept nogil:
    cdef Cells within, found, leader = cells(0, 0, 0, 0)
    cdef Body* body
    cdef int turn, i, box, width, height, quarters
    for turn in range(world.count):
        i = (turn + world.agents) % world.count  # the large things first
        body, box, within = &world.bodies[i], i - world.agents, cells(0, 0, LAST, LAST)
        body.shape = Shape(0, 0, 1, 0, HALF_CUBE, HALF_CUBE)
        width = height = 3
        if i < world.agents:
            body.yaw = random_uniform(rng, -M_PI, M_PI)
            body.shape = Shape(0, 0, cos(body.yaw), sin(body.yaw), RADIUS, RADIUS)
            width = height = 2
            if strict and not plan.quadrant and i != 0 and i != world.hiders:
                within = cells(
                    leader.low[0] - 3, leader.low[1] - 3, leader.high[0] + 3, leader.high[1] + 3)
        elif i >= world.first_ramp:
            quarters = random_from(rng, -1, 2)
            body.yaw = quarters * M_PI / 2
            body.shape.cos, body.shape.sin = 1 - abs(quarters), quarters if quarters < 2 else 0
        elif box >= plan.boxes:
            body.shape.half_x = body.shape.half_y = 0
            continue
        else:
            if box < plan.elongated and random_below(rng, 2):
                width, height, body.shape.half_x, body.shape.half_y = 9, 1, HALF_LONG, HALF_THIN
            elif box < plan.elongated:
                width, height, body.shape.half_x, body.shape.half_y = 1, 9, HALF_THIN, HALF_LONG
            if strict and plan.quadrant:
                within = cells(MIDDLE + 1, 0, LAST, MIDDLE - 1)
        if not find_room(
            taken, within, width, height, plan.quadrant and world.hiders <= i < world.agents,
            &found, rng,
        ):
            return False
        if i == 0 or i == world.hiders:
            leader = found
        body.shape.x = centre_of((found.low[0] + found.high[0]) / 2.0)
        body.shape.y = centre_of((found.low[1] + found.high[1]) / 2.0)
    return True


cdef inline void lay_out(World* world, const Plan* plan, Rng* rng) noexcept nogil:
    cdef int[CELLS] taken
    cdef int i, worlds = 0
    memset(world.bodies, 0, world.count * sizeof(Body))
    for i in range(world.count):
        world.status[i] = Status(
            raised=False, climbing=0, holding=NOTHING, sees=0, locked=False, owner=0)
    while True:
        build_walls(world, taken, plan, rng)
        if place_bodies(world, taken, plan, worlds < STRICT_WORLDS, rng):
            return
        worlds += 1
