# What the rules, the views and the script of `warehouse` share.

cdef enum:
    MAX_ROBOTS = 256
    HEADINGS = 4

cdef enum:
    NOOP, FORWARD, LEFT, RIGHT, TOGGLE_LOAD

# A cell is one byte, which says all that a robot can sense there.
cdef enum:
    SHELF_BITS = 3  # 0 for none, or one of the next two
    SHELF = 1
    REQUESTED = 2
    ROBOT = 4
    HEADING_UNIT = 8  # times the robot's heading
    LOADED = 32
    ROBOT_BITS = 60  # the last three together
    GOAL = 64
    OUTSIDE = 128  # one extra cell, after the last, stands for all that is off the floor

# The heading after each action. Headings run up, down, left, right.
cdef uint8_t[5][HEADINGS] TURNED = [
    [0, 1, 2, 3], [0, 1, 2, 3], [2, 3, 1, 0], [3, 2, 0, 1], [0, 1, 2, 3]]


cdef struct Robot:
    uint16_t cell, heading, carrying
    uint16_t has_delivered  # and has not put the shelf down since; only for two-stage rewards


cdef struct Floor:  # one env
    int area, robot_count
    uint8_t* cells  # [area + 1], in reading order
    Robot* robots
    const uint16_t* ahead  # [cell, heading]: the next cell, or the same one at an edge
    const uint8_t* highway  # [cell]: where no shelf may be put down


cdef inline int cell_ahead(const Floor* floor, int cell, int heading) noexcept nogil:
    return floor.ahead[cell * HEADINGS + heading]


cdef inline void mark_robot(const Floor* floor, const Robot* robot) noexcept nogil:
    cdef uint8_t bits = ROBOT + HEADING_UNIT * robot.heading + LOADED * robot.carrying
    floor.cells[robot.cell] = floor.cells[robot.cell] & ~ROBOT_BITS | bits


cdef inline int robot_at(const Floor* floor, int cell) noexcept nogil:
    """The index of the robot in that cell, or -1."""
    cdef int i
    for i in range(floor.robot_count):
        if floor.robots[i].cell == cell:
            return i
    return -1


cdef inline bint has_standing_shelf(uint8_t code) noexcept nogil:
    return (code & SHELF_BITS != 0) & (code & LOADED == 0)
