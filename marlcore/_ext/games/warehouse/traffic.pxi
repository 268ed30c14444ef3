# Which of the robots that drive forward get to move.

cdef enum:  # what lies ahead of a driver, if not another driver
    FREE = -1
    STILL_ROBOT = -2


cdef struct Driver:
    int robot, target
    int leader  # the index of the driver that stands on the target, or FREE, or STILL_ROBOT
    int queue  # the length of the longest line of drivers behind this one
    bint has_way, moves


cdef void settle_traffic(const Floor* floor, Driver* drivers, int count) noexcept nogil:
    """Set each driver's `moves`.

    Following the leaders ends at a free cell, at a robot that stands still, or in a ring. Of all
    the lines that lead to one free cell the longest moves, and where two merge as equals the lower
    index has the way. A ring turns, unless it is two robots head to head.
    """
    cdef int i, other, length
    cdef Driver* driver
    for i in range(count):
        driver = &drivers[i]
        driver.queue, driver.has_way, driver.moves = 0, True, False
        driver.leader = STILL_ROBOT if floor.cells[driver.target] & ROBOT else FREE
        for other in range(count):
            if floor.robots[drivers[other].robot].cell == driver.target:
                driver.leader = other
    for i in range(count):
        other, length = drivers[i].leader, 1
        while other >= 0 and other != i and length <= count:
            drivers[other].queue = max(drivers[other].queue, length)
            other, length = drivers[other].leader, length + 1
        drivers[i].moves = other == i and length > 2
    for i in range(count):
        for other in range(i):
            if drivers[other].target == drivers[i].target:
                drivers[other if drivers[i].queue > drivers[other].queue else i].has_way = False
    for i in range(count):
        other, length = i, 0
        while other >= 0 and drivers[other].has_way and length < count:
            other, length = drivers[other].leader, length + 1
        drivers[i].moves |= other == FREE


cdef inline void drive(const Floor* floor, Driver* drivers, int count) noexcept nogil:
    """Move the drivers that can, with their shelves. All leave before any arrives."""
    cdef uint8_t[MAX_ROBOTS] cargo
    cdef Robot* robot
    cdef int i
    if count == 1:
        drivers[0].moves = not floor.cells[drivers[0].target] & ROBOT
    else:
        settle_traffic(floor, drivers, count)
    for i in range(count):
        if drivers[i].moves:
            robot = &floor.robots[drivers[i].robot]
            cargo[i] = floor.cells[robot.cell] & (ROBOT_BITS + SHELF_BITS * robot.carrying)
            floor.cells[robot.cell] ^= cargo[i]
            robot.cell = drivers[i].target
    for i in range(count):
        if drivers[i].moves:
            floor.cells[drivers[i].target] |= cargo[i]
