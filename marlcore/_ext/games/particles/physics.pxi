# What actions do: pushes, contacts, motion and speech.

from libc.math cimport INFINITY, exp, fabs, log1p, sqrt
from libc.stdint cimport int32_t, uint64_t
from libc.string cimport memcpy

from marlcore._ext.game cimport Step, action_row

cdef enum:
    CAPACITY = 1024  # agents, and landmarks
    MOVES = 5  # none, left, right, down, up
    MAX_WORDS = 10

cdef double TICK = 0.1
cdef double SPEED_KEPT = 0.75  # per step
cdef double THRUST = 5  # of a full push, unless a game says otherwise
cdef double STIFFNESS = 100
cdef double SOFTNESS = 1e-3  # the distance over which a contact sets in
cdef double CONTACT_BAND = 37 * SOFTNESS  # farther from touching, softness is lost in rounding
cdef double[5] PUSH_X = [0, -1, 1, 0, 0], PUSH_Y = [0, 0, 0, -1, 1]
# Every one-hot is a stretch of this, and copying one is faster than building it.
cdef float[2 * MAX_WORDS - 1] ONE_HOTS
ONE_HOTS[MAX_WORDS - 1] = 1


cdef struct Vector:
    double x, y


cdef struct World:  # one env's rows
    Vector* positions
    Vector* velocities
    Vector* landmarks
    int32_t* goals  # indices of landmarks
    float* messages  # [speaker, word]


cdef inline double squared_distance(Vector a, Vector b) noexcept nogil:
    return (a.x - b.x) * (a.x - b.x) + (a.y - b.y) * (a.y - b.y)


cdef inline double distance(Vector a, Vector b) noexcept nogil:
    return sqrt(squared_distance(a, b))


cdef inline bint within(Vector a, Vector b, double reach) noexcept nogil:
    return squared_distance(a, b) < reach * reach


cdef inline int count_within(
    Vector here, const Vector* points, int count, double reach
) noexcept nogil:
    cdef int i, found = 0
    for i in range(count):
        found += within(here, points[i], reach)
    return found


cdef inline double distance_to_nearest(Vector here, const Vector* points, int count) noexcept nogil:
    cdef double nearest = INFINITY
    cdef int i
    for i in range(count):
        nearest = min(nearest, squared_distance(points[i], here))
    return sqrt(nearest)


cdef void repel(Vector a, Vector b, double reach, Vector* on_a, Vector* on_b) noexcept nogil:
    """Add the contact force between two discs that touch when their centres are `reach` apart."""
    cdef double gap = distance(a, b)
    if gap == 0:  # no direction to push in
        return
    cdef double overlap = reach - gap
    cdef double depth = max(overlap, 0)
    if overlap < CONTACT_BAND:  # softplus, in the form that cannot overflow
        depth += SOFTNESS * log1p(exp(-fabs(overlap) / SOFTNESS))
    cdef double scale = STIFFNESS * depth / gap
    on_a.x += scale * (a.x - b.x)
    on_a.y += scale * (a.y - b.y)
    on_b.x -= scale * (a.x - b.x)
    on_b.y -= scale * (a.y - b.y)


cdef inline void touch(Vector a, Vector b, double reach, Vector* on_a, Vector* on_b) noexcept nogil:
    if within(a, b, reach + CONTACT_BAND):
        repel(a, b, reach, on_a, on_b)


cdef inline void move(World world, int agent, Vector force, double top_speed) noexcept nogil:
    """The position advances by the old velocity, so an action shows in it one step later."""
    cdef Vector velocity = world.velocities[agent]
    cdef double x = velocity.x * SPEED_KEPT + force.x * TICK
    cdef double y = velocity.y * SPEED_KEPT + force.y * TICK
    cdef double speed
    cdef Vector* position = &world.positions[agent]
    position.x, position.y = position.x + velocity.x * TICK, position.y + velocity.y * TICK
    if x * x + y * y > top_speed * top_speed:
        speed = sqrt(x * x + y * y)
        x, y = x / speed * top_speed, y / speed * top_speed
    world.velocities[agent].x, world.velocities[agent].y = x, y


cdef inline float unit(float value) noexcept nogil:
    return min(max(value, <float>0), <float>1)


cdef inline Vector push(
    const Step* step, Py_ssize_t env, int agent, bint continuous, double thrust
) noexcept nogil:
    """The force of an agent's action. A discrete one is move + 5 * word, if the agent speaks."""
    cdef const void* action = action_row(step, env, agent, 0)
    cdef const float* levels = <const float*>action
    cdef uint64_t choice
    cdef Vector force
    if continuous:
        force.x = thrust * (unit(levels[2]) - unit(levels[1]))
        force.y = thrust * (unit(levels[4]) - unit(levels[3]))
    else:
        choice = (<const uint64_t*>action)[0] % MOVES
        force.x, force.y = thrust * PUSH_X[choice], thrust * PUSH_Y[choice]
    return force


cdef inline void glide(
    World world, const Step* step, Py_ssize_t env, int agent, bint continuous
) noexcept nogil:
    """Move an agent that passes through everything."""
    move(world, agent, push(step, env, agent, continuous, THRUST), INFINITY)


cdef inline void speak(
    float* message, int words, const void* action, bint continuous, bint also_moves
) noexcept nogil:
    """A discrete message is a one-hot. A continuous one follows the levels of any move."""
    cdef int i
    cdef uint64_t word
    if continuous:
        for i in range(words):
            message[i] = unit((<const float*>action)[MOVES * also_moves + i])
    else:
        word = (<const uint64_t*>action)[0] // <uint64_t>(MOVES if also_moves else 1)
        memcpy(message, &ONE_HOTS[MAX_WORDS - 1 - word], words * sizeof(float))
