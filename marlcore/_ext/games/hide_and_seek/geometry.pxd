# Gaps, contact points and lines of sight between discs and rectangles.

from libc.math cimport copysign, fabs, sqrt

from marlcore._ext.games.hide_and_seek.world cimport RADIUS, Shape


cdef struct Point:
    double x, y


cdef struct Touch:  # how two shapes meet, or would if they came closer
    double gap  # negative for an overlap; never more than the true distance
    Point normal  # from the second shape to the first
    int count
    Point[2] points
    double[2] gaps


cdef inline double length(double x, double y) noexcept nogil:
    return sqrt(x * x + y * y)


cdef inline double distance(const Shape* a, const Shape* b) noexcept nogil:
    return length(a.x - b.x, a.y - b.y)


cdef inline Point along_axes(const Shape* shape, double x, double y) noexcept nogil:
    """A vector of the world, in the shape's own axes."""
    return Point(x * shape.cos + y * shape.sin, y * shape.cos - x * shape.sin)


cdef inline Point in_world(const Shape* shape, double x, double y) noexcept nogil:
    """The inverse of `along_axes`."""
    return Point(x * shape.cos - y * shape.sin, y * shape.cos + x * shape.sin)


cdef inline Point seen_from(const Shape* shape, double x, double y) noexcept nogil:
    """A point of the world, from the shape's centre and in its axes."""
    return along_axes(shape, x - shape.x, y - shape.y)


cdef inline Point half_bounds(const Shape* box) noexcept nogil:
    """Half the sides of the upright rectangle round it."""
    cdef double c = fabs(box.cos), s = fabs(box.sin)
    return Point(c * box.half_x + s * box.half_y, s * box.half_x + c * box.half_y)


cdef inline double distance_to(const Shape* box, double x, double y) noexcept nogil:
    """From a point to the nearest point of a rectangle; zero inside it."""
    cdef Point p = seen_from(box, x, y)
    return length(max(fabs(p.x) - box.half_x, 0.0), max(fabs(p.y) - box.half_y, 0.0))


cdef inline void touch_at_rim(const Shape* disc, double gap, Touch* touch) noexcept nogil:
    touch.gap = touch.gaps[0] = gap
    touch.count = 1
    touch.points[0] = Point(disc.x - RADIUS * touch.normal.x, disc.y - RADIUS * touch.normal.y)


cdef inline void touch_discs(const Shape* a, const Shape* b, Touch* touch) noexcept nogil:
    cdef double apart = distance(a, b)
    touch.normal = Point((a.x - b.x) / apart, (a.y - b.y) / apart) if apart > 1e-9 else Point(1, 0)
    touch_at_rim(a, apart - 2 * RADIUS, touch)


cdef inline void touch_disc_and_box(
    const Shape* disc, const Shape* box, Touch* touch
) noexcept nogil:
    cdef Point p = seen_from(box, disc.x, disc.y)
    cdef double x = fabs(p.x) - box.half_x, y = fabs(p.y) - box.half_y, apart = max(x, y)
    if min(x, y) > 1e-9:  # nearest to a corner
        apart = length(x, y)
        x, y = x / apart, y / apart
    else:
        x = x > y
        y = 1 - x
    touch.normal = in_world(box, copysign(x, p.x), copysign(y, p.y))
    touch_at_rim(disc, apart - RADIUS, touch)


cdef inline Point gaps_along_axes(const Shape* box, const Shape* other) noexcept nogil:
    cdef Point p = seen_from(box, other.x, other.y), turn = along_axes(box, other.cos, other.sin)
    cdef double c = fabs(turn.x), s = fabs(turn.y)
    return Point(
        fabs(p.x) - box.half_x - c * other.half_x - s * other.half_y,
        fabs(p.y) - box.half_y - s * other.half_x - c * other.half_y)


cdef inline void touch_face(
    const Shape* box, bint on_x, const Shape* other, Touch* touch
) noexcept nogil:
    """Cut the nearest edge of `other` to the width of a face of `box`. The normal leaves `box`."""
    cdef Point p = seen_from(box, other.x, other.y)
    cdef Point n = (
        in_world(box, copysign(1, p.x), 0) if on_x else in_world(box, 0, copysign(1, p.y)))
    cdef double depth = box.half_x if on_x else box.half_y
    cdef double width = box.half_y if on_x else box.half_x
    cdef Point facing = along_axes(other, n.x, n.y), middle, half
    if fabs(facing.x) > fabs(facing.y):
        middle = in_world(other, -copysign(other.half_x, facing.x), 0)
        half = in_world(other, 0, other.half_y)
    else:
        middle = in_world(other, 0, -copysign(other.half_y, facing.y))
        half = in_world(other, other.half_x, 0)
    middle = Point(middle.x + other.x - box.x, middle.y + other.y - box.y)

    # The edge is middle + t * half, for t from -1 to 1. It lies within 45 degrees of the face.
    cdef double offset = middle.y * n.x - middle.x * n.y, rate = half.y * n.x - half.x * n.y
    cdef double centre = -offset / rate, spread = width / fabs(rate), t
    cdef double low = max(centre - spread, -1.0), high = min(centre + spread, 1.0)
    cdef int i
    touch.normal, touch.count = n, 2 if low <= high else 0
    for i in range(touch.count):
        t = high if i else low
        p = Point(middle.x + t * half.x, middle.y + t * half.y)
        touch.points[i] = Point(box.x + p.x, box.y + p.y)
        touch.gaps[i] = p.x * n.x + p.y * n.y - depth


cdef inline void touch_boxes(const Shape* a, const Shape* b, Touch* touch) noexcept nogil:
    cdef Point of_a = gaps_along_axes(a, b), of_b = gaps_along_axes(b, a)
    cdef double best_a = max(of_a.x, of_a.y), best_b = max(of_b.x, of_b.y)
    touch.gap = max(best_a, best_b)
    if best_a > best_b + 1e-6:
        touch_face(a, of_a.x > of_a.y, b, touch)
        touch.normal = Point(-touch.normal.x, -touch.normal.y)
    else:
        touch_face(b, of_b.x > of_b.y, a, touch)


cdef inline bint crosses_upright(Point middle, Point half, const Shape* box) noexcept nogil:
    """Whether the line from middle - half to middle + half, in the rectangle's axes, meets it."""
    cdef double x = fabs(half.x), y = fabs(half.y)
    return max(
        fabs(middle.x) - box.half_x - x, fabs(middle.y) - box.half_y - y,
        fabs(middle.x * half.y - middle.y * half.x) - box.half_x * y - box.half_y * x) <= 0


cdef inline bint crosses_box(Point middle, Point half, const Shape* box) noexcept nogil:
    return crosses_upright(seen_from(box, middle.x, middle.y), along_axes(box, half.x, half.y), box)


cdef inline bint crosses_disc(Point middle, Point half, const Shape* disc) noexcept nogil:
    cdef double x = disc.x - middle.x, y = disc.y - middle.y
    cdef double square = half.x * half.x + half.y * half.y + 1e-18
    cdef double across = x * half.y - y * half.x
    cdef double beyond = max(fabs(x * half.x + y * half.y) - square, 0.0)
    return across * across + beyond * beyond < RADIUS * RADIUS * square
