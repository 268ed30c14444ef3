# The scripted robots. They see the whole floor: fetch a requested shelf, deliver it, put it away.

cdef enum:
    NEARBY = 2  # moves; a robot further off will have gone by the time that we get there
    UNREACHED = 255


cdef struct Scratch:
    uint8_t* claimed  # [cell]: another robot is on its way to this shelf
    uint8_t* first_actions  # [cell, heading]
    int32_t* queue  # [cell * heading]


cdef inline bint is_destination(
    const Floor* floor, const Robot* robot, int cell, const uint8_t* claimed
) noexcept nogil:
    cdef uint8_t code = floor.cells[cell]
    cdef bint vacant = cell == robot.cell or not code & ROBOT
    if not robot.carrying:
        return code & REQUESTED and vacant and not claimed[cell]
    if floor.cells[robot.cell] & REQUESTED:
        return code & GOAL != 0
    return vacant and not floor.highway[cell]


cdef int plan(
    const Floor* floor, const Robot* robot, const uint8_t* xy, Scratch* scratch
) noexcept nogil:
    """Search breadth first over cells and headings. Return the first action, or -1 for no way."""
    cdef int pose, cell, heading, action, reached, done = 0, queued = 1
    memset(scratch.first_actions, UNREACHED, floor.area * HEADINGS)
    scratch.queue[0] = robot.cell * HEADINGS + robot.heading
    scratch.first_actions[scratch.queue[0]] = TOGGLE_LOAD
    while done < queued:
        pose = scratch.queue[done]
        cell, heading = pose // HEADINGS, pose % HEADINGS
        if is_destination(floor, robot, cell, scratch.claimed):
            scratch.claimed[cell] = True
            return scratch.first_actions[pose]
        for action in range(FORWARD, TOGGLE_LOAD):
            reached = cell_ahead(floor, cell, heading) if action == FORWARD else cell
            if reached != robot.cell and (
                    robot.carrying and has_standing_shelf(floor.cells[reached])
                    or floor.cells[reached] & ROBOT and is_nearby(xy, reached, robot.cell)):
                continue
            reached = reached * HEADINGS + TURNED[action][heading]
            if scratch.first_actions[reached] == UNREACHED:
                scratch.first_actions[reached] = scratch.first_actions[pose] if done else action
                scratch.queue[queued] = reached
                queued += 1
        done += 1
    return -1


cdef inline bint is_nearby(const uint8_t* xy, int one, int other) noexcept nogil:
    return abs(xy[2 * one] - xy[2 * other]) + abs(xy[2 * one + 1] - xy[2 * other + 1]) <= NEARBY


cdef void choose_actions(
    const Floor* floor, const uint8_t* xy, int clock, Scratch* scratch, int64_t* actions
) noexcept nogil:
    """Two robots that meet would dodge alike for ever, so each hesitates now and then."""
    cdef int i, other, action
    cdef uint64_t whim
    cdef const Robot* robot
    memset(scratch.claimed, 0, floor.area)
    for i in range(floor.robot_count):
        robot = &floor.robots[i]
        # A hash, since asking for the script's actions must not move the env's random stream.
        whim = (<uint64_t>clock * MAX_ROBOTS + i) * 0x9E3779B97F4A7C15ULL
        whim = (whim ^ whim >> 29) * 0xBF58476D1CE4E5B9ULL >> 32
        action = plan(floor, robot, xy, scratch)
        if action < 0:
            action = FORWARD if whim % 2 else LEFT + whim // 2 % 2
        elif whim % 4 == 0:
            for other in range(floor.robot_count):
                if other != i and is_nearby(xy, floor.robots[other].cell, robot.cell):
                    action = NOOP
        actions[i] = action
