# Who is on top of things. A ramp rises along its own x axis, from its low edge at -x.

from libc.math cimport fabs

from marlcore._ext.games.hide_and_seek.geometry cimport Point, distance, distance_to, seen_from
from marlcore._ext.games.hide_and_seek.world cimport (
    HALF_CUBE, HEIGHT, MAX_OVERLAP, RADIUS, Body, Shape, Status, World, exists, has,
)


cdef inline bint is_supported(const World* world, int agent) noexcept nogil:
    """Whether a raised agent is over anything, other than the lower half of a ramp."""
    cdef const Shape* disc = &world.bodies[agent].shape
    cdef const Shape* other
    cdef int i
    for i in range(world.episode.inner_walls):
        if distance_to(&world.walls[i], disc.x, disc.y) < RADIUS:
            return True
    for i in range(world.count):
        other = &world.bodies[i].shape
        if i < world.agents:
            if not world.status[i].raised and distance(disc, other) < 2 * RADIUS:
                return True
        elif exists(world, i) and not has(world.status[agent].climbing, i):
            if distance_to(other, disc.x, disc.y) < RADIUS:
                return True
    return False


cdef inline void update_level(World* world, int agent) noexcept nogil:
    """Let an agent into the ramps that it is in front of, raise it half way up, and let it down.

    It comes down only where it overlaps nothing, so a landing never pushes anything.
    """
    cdef Body* body = &world.bodies[agent]
    cdef Status* status = &world.status[agent]
    cdef const Shape* ramp
    cdef Point p
    cdef int i, climbing = 0
    cdef bint in_line, enters
    cdef double z = 0
    for i in range(world.first_ramp, world.count):
        ramp = &world.bodies[i].shape
        p = seen_from(ramp, body.shape.x, body.shape.y)
        if p.x * p.x + p.y * p.y > 1:  # too far to touch within a substep
            continue
        in_line = fabs(p.y) <= HALF_CUBE
        if status.raised:
            enters = in_line and p.x < 0
        else:
            enters = in_line and p.x <= -HALF_CUBE or (
                has(status.climbing, i)
                and distance_to(ramp, body.shape.x, body.shape.y) < RADIUS - MAX_OVERLAP)
        if enters and in_line and 0 <= p.x <= HALF_CUBE:
            status.raised = True
        elif enters:
            climbing |= 1 << i
            if in_line and p.x < 0:
                z = max(z, HEIGHT * (1 + p.x / HALF_CUBE))
    status.climbing = climbing
    if status.raised:
        status.raised = is_supported(world, agent)
    body.z = HEIGHT if status.raised else z
