# For the scripts: the doors and rooms that the walls make, and ways round what stands in them.

from libc.math cimport fabs
from libc.stdint cimport int16_t

from marlcore._ext.games.hide_and_seek.geometry cimport Point, distance_to, half_bounds, length
from marlcore._ext.games.hide_and_seek.world cimport (
    FLOOR, HALF_WALL, MAX_INNER_WALLS, RADIUS, Shape, World, clip, exists,
)


cdef enum:
    SIDE = 60  # cells of a route's grid
    AREA = 3600
    BLOCKED = -2
    UNVISITED = -1


cdef struct Room:
    double left, right, bottom, top  # the middles of its walls
    int door_count
    Shape[MAX_INNER_WALLS] doors  # each one's own x axis points into the room


cdef inline bint is_inside(const Room* room, const Shape* shape, double margin) noexcept nogil:
    return (
        room.left + margin < shape.x < room.right - margin
        and room.bottom + margin < shape.y < room.top - margin)


cdef inline bint find_door(const Shape* a, const Shape* b, Shape* door) noexcept nogil:
    """Whether wall `b` continues wall `a` after a gap of under a metre, which is then `door`."""
    cdef double low = a.x + a.half_x, high = b.x - b.half_x
    if fabs(a.y - b.y) < 1e-6 and 2 * RADIUS < high - low < 1:
        door[0] = Shape((low + high) / 2, a.y, 1, 0, (high - low) / 2, HALF_WALL)
        return True
    low, high = a.y + a.half_y, b.y - b.half_y
    door[0] = Shape(a.x, (low + high) / 2, 1, 0, HALF_WALL, (high - low) / 2)
    return fabs(a.x - b.x) < 1e-6 and 2 * RADIUS < high - low < 1


cdef inline void bound_room(Room* room, Point at, const Shape* wall) noexcept nogil:
    if wall.half_x > wall.half_y and fabs(at.x - wall.x) <= wall.half_x:
        if wall.y < at.y:
            room.bottom = max(room.bottom, wall.y)
        else:
            room.top = min(room.top, wall.y)
    elif wall.half_x <= wall.half_y and fabs(at.y - wall.y) <= wall.half_y:
        if wall.x < at.x:
            room.left = max(room.left, wall.x)
        else:
            room.right = min(room.right, wall.x)


cdef inline void find_room_at(const World* world, Point at, Room* room) noexcept nogil:
    cdef Shape[MAX_INNER_WALLS] doors
    cdef Shape* door
    cdef int a, b, count = 0
    room.left = room.bottom = 2 * HALF_WALL
    room.right = room.top = FLOOR - 2 * HALF_WALL
    room.door_count = 0
    for a in range(world.episode.inner_walls):
        bound_room(room, at, &world.walls[a])
        for b in range(world.episode.inner_walls):
            if find_door(&world.walls[a], &world.walls[b], &doors[count]):
                bound_room(room, at, &doors[count])
                count += 1
                break
    for a in range(count):
        door = &doors[a]
        if is_inside(room, door, -0.01) and not is_inside(room, door, 0.01):
            if door.half_x > door.half_y:
                door.cos, door.sin = 0, 1 if door.y < at.y else -1
            else:
                door.cos = 1 if door.x < at.x else -1
            door.half_x, door.half_y = HALF_WALL, max(door.half_x, door.half_y)
            room.doors[room.door_count] = door[0]
            room.door_count += 1


cdef inline int cell_at(double coordinate) noexcept nogil:
    return <int>clip(coordinate * (SIDE / FLOOR), 2, SIDE - 3)


cdef inline Point cell_centre(int cell) noexcept nogil:
    return Point((cell % SIDE + 0.5) * (FLOOR / SIDE), (cell // SIDE + 0.5) * (FLOOR / SIDE))


cdef inline void block(int16_t* grid, const Shape* shape, double clearance) noexcept nogil:
    cdef Point half = half_bounds(shape), p
    cdef int x, y
    half = Point(half.x + clearance, half.y + clearance)
    for y in range(cell_at(shape.y - half.y), cell_at(shape.y + half.y) + 1):
        for x in range(cell_at(shape.x - half.x), cell_at(shape.x + half.x) + 1):
            p = cell_centre(y * SIDE + x)
            if distance_to(shape, p.x, p.y) < clearance:
                grid[y * SIDE + x] = BLOCKED


cdef inline bint is_straight(const int16_t* grid, Point start, Point end) noexcept nogil:
    """Whether the line crosses no blocked cell, apart from those that it starts among."""
    cdef int count = <int>min(20 * length(end.x - start.x, end.y - start.y), 200.0), i
    for i in range(2, count):
        if grid[
            cell_at(start.y + (end.y - start.y) * i / count) * SIDE
            + cell_at(start.x + (end.x - start.x) * i / count)
        ] == BLOCKED:
            return False
    return True


cdef inline bint find_route(
    const World* world, Point start, const Shape* goal, double within, double clearance,
    int ignored, Point* waypoint
) noexcept nogil:
    """Whether a disc can get near `goal`; if so, `waypoint` is the furthest point in plain view.

    Walls and objects stand in the way, except the body `ignored`.
    """
    cdef int16_t[AREA] grid  # the cell that each was reached from
    cdef int16_t[AREA] queue
    cdef int[4] sides = [1, -1, SIDE, -SIDE]
    cdef int i, x, y, cell, first, head = 0, tail = 1
    for y in range(SIDE):
        for x in range(SIDE):
            grid[y * SIDE + x] = UNVISITED if 2 < x < SIDE - 3 and 2 < y < SIDE - 3 else BLOCKED
    for i in range(world.episode.inner_walls):
        block(grid, &world.walls[i], clearance)
    for i in range(world.agents, world.count):
        if exists(world, i) and i != ignored:
            block(grid, &world.bodies[i].shape, clearance)

    first = queue[0] = cell_at(start.y) * SIDE + cell_at(start.x)
    grid[first] = first
    while head < tail:
        cell = queue[head]
        head += 1
        waypoint[0] = cell_centre(cell)
        if distance_to(goal, waypoint.x, waypoint.y) <= within:
            while cell != first and not is_straight(grid, start, waypoint[0]):
                cell = grid[cell]
                waypoint[0] = cell_centre(cell)
            return True
        for i in range(4):
            x = cell + sides[i]
            # It may start among blocked cells, and leave by those next to it.
            if grid[x] == UNVISITED or cell == first and 2 <= min(x % SIDE, x // SIDE) and (
                max(x % SIDE, x // SIDE) <= SIDE - 3
            ):
                grid[x], queue[tail] = cell, x
                tail += 1
    return False
