# The rows that observations and the global state are made of.

from libc.string cimport memcpy, memset

from marlcore._ext.games.hide_and_seek.world cimport (
    HEIGHT, MAX_INNER_WALLS, Body, Shape, Status, World, exists, has,
)


cdef enum:
    AGENT_VALUES = 10
    MOTION_VALUES = 9  # what every object's row starts with
    STATE_OBJECT_VALUES = 13


cdef struct ObjectView:  # of the boxes, or of the ramps
    int first, count
    bint sizes, locks  # whether a row has three values of each
    bint blank  # whether the rows of unseen objects are zero


cdef inline void describe_agents(const World* world, double progress, float* row) noexcept nogil:
    cdef const Body* body
    cdef int i
    for i in range(world.agents):
        body = &world.bodies[i]
        row[0], row[1], row[2], row[3] = body.shape.x, body.shape.y, body.z, body.yaw
        row[4], row[5], row[6], row[7] = body.vx, body.vy, body.vz, body.spin
        row[8], row[9] = i < world.hiders, progress
        row += AGENT_VALUES


cdef inline void describe_objects(const World* world, float* row) noexcept nogil:
    """Motion, two sides, and whether hiders or seekers have it locked. Zeros if it is absent."""
    cdef const Body* body
    cdef const Status* status
    cdef int i
    for i in range(world.agents, world.count):
        body, status = &world.bodies[i], &world.status[i]
        if exists(world, i):
            row[0], row[1], row[2] = body.shape.x, body.shape.y, 0
            row[3], row[4] = body.shape.cos, body.shape.sin
            row[5], row[6], row[7], row[8] = body.vx, body.vy, 0, body.spin
            row[9], row[10] = 2 * body.shape.half_x, 2 * body.shape.half_y
            row[11] = status.locked & (status.owner < world.hiders)
            row[12] = status.locked & (status.owner >= world.hiders)
        else:
            memset(row, 0, STATE_OBJECT_VALUES * sizeof(float))
        row += STATE_OBJECT_VALUES


cdef inline void describe_walls(const World* world, float* row) noexcept nogil:
    """The centre and sides of each inner wall, padded with zeros; then whether it is enclosed."""
    cdef const Shape* wall
    cdef int i
    memset(row, 0, 4 * MAX_INNER_WALLS * sizeof(float))
    row[4 * MAX_INNER_WALLS] = world.episode.enclosed
    for i in range(world.episode.inner_walls):
        wall = &world.walls[i]
        row[0], row[1], row[2], row[3] = wall.x, wall.y, 2 * wall.half_x, 2 * wall.half_y
        row += 4


cdef inline void view_agents(
    const World* world, int agent, bint blank, const float* described, float* row, float* mask
) noexcept nogil:
    cdef int slot, other = agent, sees = world.status[agent].sees
    for slot in range(world.agents - 1):
        other = (other or world.agents) - 1
        mask[slot] = has(sees, other)
        if blank and not has(sees, other):
            memset(row, 0, AGENT_VALUES * sizeof(float))
        else:
            memcpy(row, described + other * AGENT_VALUES, AGENT_VALUES * sizeof(float))
        row += AGENT_VALUES


cdef inline void view_objects(
    const World* world, int agent, const ObjectView* view, const float* described, float* row,
    float* mask
) noexcept nogil:
    cdef int width = MOTION_VALUES + 3 * (view.sizes + view.locks), i, body
    cdef int sees = world.status[agent].sees
    cdef const float* values
    for i in range(view.count):
        body = view.first + i
        values = described + (body - world.agents) * STATE_OBJECT_VALUES
        mask[i] = has(sees, body)
        if view.blank and not has(sees, body) or not exists(world, body):
            memset(row, 0, width * sizeof(float))
        else:
            memcpy(row, values, MOTION_VALUES * sizeof(float))
            if view.sizes and body < world.first_ramp:
                row[9], row[10], row[11] = values[9], values[10], HEIGHT
            elif view.sizes:
                row[9] = row[10] = row[11] = 0
            if view.locks:
                row[width - 3] = world.status[body].locked & (world.status[body].owner == agent)
                row[width - 2] = values[11 + (agent >= world.hiders)]
                row[width - 1] = world.status[body].locked
        row += width
