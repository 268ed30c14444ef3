# What a robot observes. Tables made in Python turn a cell's byte into numbers.

cdef enum:
    OWN_VALUES = 8  # x, y, carrying, four for the heading, on a highway
    SENSED = 7  # of a cell: a robot, four for its heading, a shelf, a request
    SENSED_ROBOT = 5  # the first of those; a message follows them
    TABLE_ROW = 8  # floats in a row of `sensed`


cdef struct Senses:
    int window_size, msg_bits, layer_count
    const uint16_t* windows  # [cell, window_size]: the cells in sight, in reading order
    const uint16_t* turns  # [heading, window_size]: the place in the window of each pixel
    const float* places  # [cell, 2]: x and y as they are observed
    const float* sensed  # [256, TABLE_ROW]
    const float* pixels  # [layer, 256]


cdef inline void write_heading(const Senses* senses, int heading, float* out) noexcept nogil:
    memcpy(out, senses.sensed + HEADING_UNIT * heading * TABLE_ROW + 1, HEADINGS * sizeof(float))


cdef inline void write_own(
    const Floor* floor, const Senses* senses, Robot robot, float* out
) noexcept nogil:
    memcpy(out, senses.places + 2 * robot.cell, 2 * sizeof(float))
    out[2] = robot.carrying
    write_heading(senses, robot.heading, out + 3)
    out[7] = floor.highway[robot.cell]


cdef inline void write_flat(
    const Floor* floor, const Senses* senses, Robot robot, float* out
) noexcept nogil:
    """Whole table rows are quicker to copy. Each one's spare float is overwritten by the next."""
    cdef const uint16_t* window = senses.windows + robot.cell * senses.window_size
    cdef const uint8_t* cells = floor.cells
    cdef const float* sensed = senses.sensed
    cdef int i, last = senses.window_size - 1
    write_own(floor, senses, robot, out)
    out += OWN_VALUES
    for i in range(last):
        memcpy(out, sensed + cells[window[i]] * TABLE_ROW, TABLE_ROW * sizeof(float))
        out += SENSED
    memcpy(out, sensed + cells[window[last]] * TABLE_ROW, SENSED * sizeof(float))


cdef inline const uint8_t* message_at(
    const Floor* floor, const Senses* senses, const uint8_t* messages, int cell
) noexcept nogil:
    """The message of the robot in that cell, or NULL."""
    cdef int speaker = robot_at(floor, cell) if floor.cells[cell] & ROBOT else -1
    return messages + speaker * senses.msg_bits if speaker >= 0 else NULL


cdef void write_flat_with_messages(
    const Floor* floor, const Senses* senses, Robot robot, const uint8_t* messages, float* out
) noexcept nogil:
    cdef const uint16_t* window = senses.windows + robot.cell * senses.window_size
    cdef const uint8_t* message
    cdef const float* sensed
    cdef int i, bit
    write_own(floor, senses, robot, out)
    out += OWN_VALUES
    for i in range(senses.window_size):
        sensed = senses.sensed + floor.cells[window[i]] * TABLE_ROW
        message = message_at(floor, senses, messages, window[i])
        memcpy(out, sensed, SENSED_ROBOT * sizeof(float))
        out += SENSED_ROBOT
        for bit in range(senses.msg_bits):
            out[bit] = message != NULL and message[bit]
        out += senses.msg_bits
        out[0], out[1] = sensed[SENSED_ROBOT], sensed[SENSED_ROBOT + 1]
        out += 2


cdef void write_image(
    const Floor* floor, const Senses* senses, Robot robot, float* out
) noexcept nogil:
    cdef const uint16_t* window = senses.windows + robot.cell * senses.window_size
    cdef const uint16_t* turn = senses.turns + robot.heading * senses.window_size
    cdef int i, layer, code
    for i in range(senses.window_size):
        code = floor.cells[window[turn[i]]]
        for layer in range(senses.layer_count):
            out[layer * senses.window_size + i] = senses.pixels[layer * 256 + code]


cdef inline void write_features(
    const Floor* floor, const Senses* senses, Robot robot, float* out
) noexcept nogil:
    write_heading(senses, robot.heading, out)
    out[HEADINGS], out[HEADINGS + 1] = floor.highway[robot.cell], robot.carrying


cdef void write_dict(
    const Floor* floor, const Senses* senses, int me, const uint8_t* messages, bint normalised,
    const Frame* frame, Py_ssize_t env,
) noexcept nogil:
    """One leaf for each value, in the order of the flat view."""
    cdef Robot robot = floor.robots[me]
    cdef const uint16_t* window = senses.windows + robot.cell * senses.window_size
    cdef const uint8_t* message
    cdef int i, bit, code, whole, leaf = 4
    for i in range(2):
        whole = <int>senses.places[2 * robot.cell + i]  # rware rounds normalised ones down too
        if normalised:
            (<float*>obs_row(frame, env, me, 0))[i] = whole
        else:
            (<int32_t*>obs_row(frame, env, me, 0))[i] = whole
    (<uint8_t*>obs_row(frame, env, me, 1))[0] = robot.carrying
    (<int64_t*>obs_row(frame, env, me, 2))[0] = robot.heading
    (<uint8_t*>obs_row(frame, env, me, 3))[0] = floor.highway[robot.cell]
    for i in range(senses.window_size):
        code = floor.cells[window[i]]
        (<uint8_t*>obs_row(frame, env, me, leaf))[0] = code & ROBOT != 0
        (<int64_t*>obs_row(frame, env, me, leaf + 1))[0] = code // HEADING_UNIT % HEADINGS
        leaf += 2
        if senses.msg_bits:
            message = message_at(floor, senses, messages, window[i])
            for bit in range(senses.msg_bits):
                (<uint8_t*>obs_row(frame, env, me, leaf))[bit] = message != NULL and message[bit]
            leaf += 1
        (<uint8_t*>obs_row(frame, env, me, leaf))[0] = code & SHELF_BITS != 0
        (<uint8_t*>obs_row(frame, env, me, leaf + 1))[0] = code & REQUESTED != 0
        leaf += 2


cdef inline void write_state(const Floor* floor, const uint8_t* xy, uint8_t* out) noexcept nogil:
    """Eight bytes for each robot, then each cell's shelf. `xy` is `[cell, 2]`."""
    cdef const uint8_t* cells = floor.cells
    cdef Robot robot
    cdef int i, area = floor.area
    for i in range(floor.robot_count):
        robot = floor.robots[i]
        memset(out, 0, OWN_VALUES)
        memcpy(out, xy + 2 * robot.cell, 2)
        out[2], out[3 + robot.heading], out[7] = robot.carrying, 1, robot.has_delivered
        out += OWN_VALUES
    for i in range(area):
        out[i] = cells[i] & SHELF_BITS
