# What an agent sees, and what its lidar reads.

from libc.math cimport INFINITY, sqrtf
from libc.string cimport memcpy

from marlcore._ext.games.hide_and_seek.geometry cimport (
    Point, crosses_box, crosses_disc, crosses_upright, distance_to, length, seen_from,
)
from marlcore._ext.games.hide_and_seek.world cimport (
    FLOOR, HALF_WALL, RADIUS, Shape, World, exists, lowest_bit,
)


cdef extern from "marlcore_cpu.h" nogil:
    # As a function's return type, this has it and all that it calls compiled for AVX2.
    ctypedef void void_with_avx2 "MC_AVX2 __attribute__((flatten)) void"
    bint mc_use_avx2()


cdef enum:
    MAX_RAYS = 256


cdef struct Rays:
    int count
    int vectors  # of eight rays; the last is padded
    float[MAX_RAYS] x, y, inverse_x, inverse_y


cdef inline bint is_in_view(
    const World* world, int agent, int target, double overlook
) noexcept nogil:
    """Whether the line between two centres is clear. Outer walls never lie between bodies."""
    cdef const Shape* eye = &world.bodies[agent].shape
    cdef const Shape* aim = &world.bodies[target].shape
    cdef const Shape* other
    cdef Point half = Point((aim.x - eye.x) / 2, (aim.y - eye.y) / 2)
    cdef Point middle = Point(eye.x + half.x, eye.y + half.y)
    cdef int tilt = world.status[agent].raised - world.status[target].raised, i
    cdef double share
    cdef bint blocked = False
    if tilt:  # only the part of the line that is not overlooked can be blocked
        share = overlook / (2 * length(half.x, half.y))
        if not share < 1:
            return True
        middle = Point(middle.x + tilt * share * half.x, middle.y + tilt * share * half.y)
        half = Point((1 - share) * half.x, (1 - share) * half.y)
    elif world.status[agent].raised:
        return True
    for i in range(world.episode.inner_walls):
        other = &world.walls[i]
        blocked |= crosses_upright(Point(middle.x - other.x, middle.y - other.y), half, other)
    if blocked:
        return False
    for i in range(world.agents):
        blocked |= crosses_disc(middle, half, &world.bodies[i].shape) & (
            (i != agent) & (i != target) & (world.status[i].raised == 0))
    for i in range(world.agents, world.first_ramp):
        blocked |= crosses_box(middle, half, &world.bodies[i].shape) & (
            (i != target) & exists(world, i))
    for i in range(world.first_ramp, world.count):
        other = &world.bodies[i].shape
        if crosses_box(middle, half, other) & (i != target):  # it hides nobody who stands on it
            blocked |= distance_to(other, eye.x, eye.y) > 0 and distance_to(other, aim.x, aim.y) > 0
    return not blocked


cdef inline void look(World* world, double overlook) noexcept nogil:
    """Fill in what each agent sees. `overlook` is NaN where it has no limit."""
    cdef const Shape* other
    cdef Point p
    cdef int agent, i, in_cone, sees
    for agent in range(world.agents):
        in_cone = sees = 0
        for i in range(world.count):
            other = &world.bodies[i].shape
            p = seen_from(&world.bodies[agent].shape, other.x, other.y)
            # An agent faces along its own -y, and sees 3 pi / 8 to each side: this is the tangent.
            in_cone |= ((max(p.x, -p.x) <= -2.414213562373095 * p.y) & exists(world, i)) << i
        in_cone &= ~(1 << agent)
        while in_cone:
            i = lowest_bit(in_cone)
            in_cone &= in_cone - 1
            sees |= is_in_view(world, agent, i, overlook) << i
        world.status[agent].sees = sees


# The loops over rays are in single precision and without branches, so that they vectorise.

cdef inline float hit_slabs(
    float depth, float x0, float x1, float y0, float y1
) noexcept nogil:
    """The lesser of `depth` and where a ray enters a rectangle, from where it crosses the sides."""
    cdef float enter = max(min(x0, x1), min(y0, y1)), leave = min(max(x0, x1), max(y0, y1))
    cdef float hit = min(enter, depth), zero = 0
    return hit if (enter <= leave) & (enter > zero) else depth


cdef inline void scan_wall(
    const Rays* rays, const Shape* eye, const Shape* wall, float* depths
) noexcept nogil:
    cdef float left = wall.x - wall.half_x - eye.x, right = wall.x + wall.half_x - eye.x
    cdef float bottom = wall.y - wall.half_y - eye.y, top = wall.y + wall.half_y - eye.y
    cdef int i
    for i in range(8 * rays.vectors):
        depths[i] = hit_slabs(
            depths[i], left * rays.inverse_x[i], right * rays.inverse_x[i],
            bottom * rays.inverse_y[i], top * rays.inverse_y[i])


cdef inline void scan_box(
    const Rays* rays, const Shape* eye, const Shape* box, float* depths
) noexcept nogil:
    cdef Point p = seen_from(box, eye.x, eye.y)
    cdef float left = -box.half_x - p.x, right = box.half_x - p.x
    cdef float bottom = -box.half_y - p.y, top = box.half_y - p.y
    cdef float c = box.cos, s = box.sin, one = 1, x, y
    cdef int i
    for i in range(8 * rays.vectors):
        x, y = one / (rays.x[i] * c + rays.y[i] * s), one / (rays.y[i] * c - rays.x[i] * s)
        depths[i] = hit_slabs(depths[i], left * x, right * x, bottom * y, top * y)


cdef inline void scan_disc(
    const Rays* rays, const Shape* eye, const Shape* disc, float* depths
) noexcept nogil:
    cdef float x = disc.x - eye.x, y = disc.y - eye.y, square = RADIUS * RADIUS, zero = 0
    cdef float across, inside, enter, hit
    cdef int i
    for i in range(8 * rays.vectors):
        across = x * rays.y[i] - y * rays.x[i]
        inside = square - across * across
        enter = x * rays.x[i] + y * rays.y[i] - sqrtf(max(inside, zero))
        hit = min(enter, depths[i])
        depths[i] = hit if (inside >= zero) & (enter > zero) else depths[i]


cdef inline void scan(const World* world, const Rays* rays, int agent, float* out) noexcept nogil:
    """Write `rays.count` distances. A raised agent's rays meet only the outer walls."""
    cdef float[MAX_RAYS] depths
    cdef const Shape* eye = &world.bodies[agent].shape
    cdef float left = 3 * HALF_WALL - eye.x, right = FLOOR - 3 * HALF_WALL - eye.x
    cdef float bottom = 3 * HALF_WALL - eye.y, top = FLOOR - 3 * HALF_WALL - eye.y
    cdef float endless = INFINITY, miss = FLOOR
    cdef int i
    if world.episode.enclosed:
        for i in range(8 * rays.vectors):
            depths[i] = min(
                max(left * rays.inverse_x[i], right * rays.inverse_x[i]),
                max(bottom * rays.inverse_y[i], top * rays.inverse_y[i]))
    else:
        for i in range(8 * rays.vectors):
            depths[i] = endless
    if not world.status[agent].raised:
        for i in range(world.agents):
            if i != agent and not world.status[i].raised:
                scan_disc(rays, eye, &world.bodies[i].shape, depths)
        for i in range(world.episode.inner_walls):
            scan_wall(rays, eye, &world.walls[i], depths)
        for i in range(world.agents, world.count):
            if exists(world, i):
                scan_box(rays, eye, &world.bodies[i].shape, depths)
    for i in range(8 * rays.vectors):
        depths[i] = depths[i] if depths[i] < endless else miss
    memcpy(out, depths, rays.count * sizeof(float))


cdef inline void_with_avx2 scan_with_avx2(
    const World* world, const Rays* rays, int agent, float* out
) noexcept nogil:
    scan(world, rays, agent, out)
