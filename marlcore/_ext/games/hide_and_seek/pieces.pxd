# The rigid pieces that a step moves, and the list of what is near enough to collide.
#
# A piece is a lone body, or an object with the agents that grab it, so a grab cannot stretch.
# Damping is implicit: a body acts as if its mass were mass + damping * SUBSTEP.

from libc.math cimport fabs

from marlcore._ext.games.hide_and_seek.geometry cimport (
    Point, Touch, half_bounds, length, touch_boxes, touch_disc_and_box, touch_discs,
)
from marlcore._ext.games.hide_and_seek.world cimport (
    MAX_AGENTS, MAX_BODIES, NOTHING, RADIUS, Body, Shape, World, exists, has, wall_count,
)


cdef extern from *:
    """
    #define HS_SUBSTEP 0.015
    #define HS_MAX_TRAVEL 0.195
    #define HS_FLOOR_FRICTION 10.0
    """
    const double SUBSTEP "HS_SUBSTEP"
    # Of any point in a substep. The thinnest box needs 0.23 to get from one side of a wall to the
    # other, so nothing can jump one.
    const double MAX_TRAVEL "HS_MAX_TRAVEL"
    const double FLOOR_FRICTION "HS_FLOOR_FRICTION"  # newtons on each body


cdef enum:
    SUBSTEPS = 5
    GROUND = 25  # the piece that walls and locked things belong to
    FIRST_WALL = 32  # in a pair, walls are numbered from here
    MAX_PAIRS = 600  # every body with every other, and with every wall


cdef struct Piece:
    double x, y  # the centre of its damped mass
    double vx, vy, spin
    double mass, inertia, inverse_mass, inverse_inertia
    double extent  # how far a point moves for each radian that it turns
    double slide_limit, twist_limit  # the floor's greatest impulses in a substep
    double slide_x, slide_y, twist  # and those that it has given in this one
    double margin  # how far it is expected to move in this substep
    double odometer  # no point of it has moved further in this step
    double leash  # the pairs are complete until the odometer passes this
    int size
    int[MAX_AGENTS + 1] members


cdef struct Pair:
    int a, b  # a body, and a later body or a wall
    Piece* first
    Piece* second
    double clear_until  # they cannot touch before their odometers add up to this


cdef struct Assembly:
    World* world
    Piece[MAX_BODIES + 1] pieces  # each has the number of its object, or of its lone agent
    int[MAX_BODIES] piece_of
    int[MAX_BODIES] movable
    int movables
    double[MAX_BODIES] inertias
    Pair[MAX_PAIRS + 1] pairs
    int pair_count


cdef inline double damping(const World* world, int body) noexcept nogil:
    return 10 if body < world.agents else 0.01 if body < world.first_ramp else 0.1


cdef inline void weigh(Assembly* assembly, Piece* piece) noexcept nogil:
    """Work out a piece's constants from its members, which each weigh 1 kg."""
    cdef const World* world = assembly.world
    cdef const Shape* shape = NULL
    cdef double mass = 0, inertia = 0, x = 0, y = 0, arms = 0, added, offset, corner
    cdef int i, body
    for i in range(piece.size):
        body = piece.members[i]
        shape, added = &world.bodies[body].shape, SUBSTEP * damping(world, body)
        mass, x, y = mass + 1 + added, x + (1 + added) * shape.x, y + (1 + added) * shape.y
    piece.mass, piece.inverse_mass, piece.extent = mass, 1 / mass, 0
    piece.x = x / mass if piece.size > 1 else shape.x
    piece.y = y / mass if piece.size > 1 else shape.y
    for i in range(piece.size):
        body = piece.members[i]
        shape, added = &world.bodies[body].shape, SUBSTEP * damping(world, body)
        offset = length(shape.x - piece.x, shape.y - piece.y) if piece.size > 1 else 0
        corner = 0 if body < world.agents else length(shape.half_x, shape.half_y)
        assembly.inertias[body] = (
            0.4 * RADIUS * RADIUS if body < world.agents else corner * corner * (1 / 3.0))
        inertia += assembly.inertias[body] + added + (1 + added) * offset * offset
        arms += max(offset, corner / 2)
        piece.extent = max(piece.extent, offset + corner)
    piece.inertia, piece.inverse_inertia = inertia, 1 / inertia
    piece.slide_limit = SUBSTEP * FLOOR_FRICTION * piece.size
    piece.twist_limit = SUBSTEP * FLOOR_FRICTION * arms


cdef inline void assemble(Assembly* assembly, World* world) noexcept nogil:
    cdef Piece* piece
    cdef Body* body
    cdef int i, root
    assembly.world, assembly.movables, assembly.pair_count = world, 0, 0
    for i in range(world.count + 1):
        piece = &assembly.pieces[i if i < world.count else GROUND]
        piece.size = 0
        piece.x = piece.y = piece.vx = piece.vy = piece.spin = piece.extent = 0
        piece.inverse_mass = piece.inverse_inertia = piece.margin = piece.odometer = piece.leash = 0
    for i in range(world.count):
        root = i if world.status[i].holding == NOTHING else world.status[i].holding
        if world.status[root].locked or not exists(world, i):
            root, body = GROUND, &world.bodies[i]
            body.vx = body.vy = body.spin = 0
        else:
            piece = &assembly.pieces[root]
            piece.members[piece.size] = i
            piece.size += 1
        assembly.piece_of[i] = root
    for i in range(world.count):
        if assembly.pieces[i].size:
            weigh(assembly, &assembly.pieces[i])
            assembly.movable[assembly.movables] = i
            assembly.movables += 1


cdef inline double travel(const Piece* piece) noexcept nogil:
    """The furthest that a point of it goes in a substep, at its present velocity."""
    return SUBSTEP * (length(piece.vx, piece.vy) + fabs(piece.spin) * piece.extent)


cdef inline void displace(
    World* world, Piece* piece, double dx, double dy, double angle
) noexcept nogil:
    """Move a piece, and turn it by less than a radian."""
    cdef double a = angle * angle, x, y
    cdef double s = angle * (
        1 - a * (1 / 6.0 - a * (1 / 120.0 - a * (1 / 5040.0 - a * (1 / 362880.0)))))
    cdef double c = 1 - a * (
        0.5 - a * (1 / 24.0 - a * (1 / 720.0 - a * (1 / 40320.0 - a * (1 / 3628800.0)))))
    cdef Body* body
    cdef int i
    for i in range(piece.size):
        body = &world.bodies[piece.members[i]]
        x, y = body.shape.x - piece.x, body.shape.y - piece.y
        body.shape.x, body.shape.y = piece.x + dx + (c * x - s * y), piece.y + dy + (s * x + c * y)
        x, y = body.shape.cos, body.shape.sin
        body.shape.cos, body.shape.sin = c * x - s * y, s * x + c * y
        body.yaw += angle
    piece.x, piece.y = piece.x + dx, piece.y + dy
    piece.odometer += length(dx, dy) + fabs(angle) * piece.extent


cdef inline void note_pair(
    Assembly* assembly, int a, int b, Piece* first, Piece* second, double gap, double reach
) noexcept nogil:
    """Keep the pair if the gap is within reach. A branch here would be mispredicted often."""
    assembly.pairs[assembly.pair_count] = Pair(
        a, b, first, second, gap + first.odometer + second.odometer)
    assembly.pair_count += gap < reach


cdef inline void list_pairs(Assembly* assembly, int substeps_left) noexcept nogil:
    """Give each piece a leash for the rest of the step, and list what it could then touch."""
    cdef const World* world = assembly.world
    cdef Point[MAX_BODIES] bounds
    cdef double[MAX_BODIES] slack
    cdef const Shape* shape
    cdef const Shape* other
    cdef Piece* piece
    cdef Piece* second
    cdef double gap
    cdef int a, b
    for a in range(world.count):
        piece = &assembly.pieces[assembly.piece_of[a]]
        slack[a] = 0.02 + (substeps_left * (piece.margin + 0.03) if piece.margin else 0)
        piece.leash = piece.odometer + slack[a]
        bounds[a] = (
            Point(RADIUS, RADIUS) if a < world.agents else half_bounds(&world.bodies[a].shape))
    assembly.pair_count = 0
    for a in range(world.count):
        if not exists(world, a):
            continue
        shape, piece = &world.bodies[a].shape, &assembly.pieces[assembly.piece_of[a]]
        for b in range(a + 1, world.count):
            other, second = &world.bodies[b].shape, &assembly.pieces[assembly.piece_of[b]]
            if second != piece and exists(world, b):
                gap = max(
                    fabs(shape.x - other.x) - bounds[a].x - bounds[b].x,
                    fabs(shape.y - other.y) - bounds[a].y - bounds[b].y)
                note_pair(assembly, a, b, piece, second, gap, slack[a] + slack[b])
        second = &assembly.pieces[GROUND]
        for b in range(wall_count(world) if piece != second else 0):
            other = &world.walls[b]
            gap = max(
                fabs(shape.x - other.x) - bounds[a].x - other.half_x,
                fabs(shape.y - other.y) - bounds[a].y - other.half_y)
            note_pair(assembly, a, FIRST_WALL + b, piece, second, gap, slack[a])


cdef inline bint are_solid(const World* world, int a, int b) noexcept nogil:
    """Whether a body collides with a later body or a wall."""
    if world.status[a].raised:
        return b >= FIRST_WALL + world.episode.inner_walls
    return b >= FIRST_WALL or not (world.status[b].raised or has(world.status[a].climbing, b))


cdef inline void measure(const World* world, int a, int b, Touch* touch) noexcept nogil:
    cdef const Shape* shape = &world.bodies[a].shape
    cdef const Shape* other = (
        &world.bodies[b].shape if b < FIRST_WALL else &world.walls[b - FIRST_WALL])
    if b < world.agents:
        touch_discs(shape, other, touch)
    elif a < world.agents:
        touch_disc_and_box(shape, other, touch)
    else:
        touch_boxes(shape, other, touch)


cdef inline bint closer_than(
    const World* world, Pair* pair, double gap, Touch* touch
) noexcept nogil:
    """Whether the two are solid to each other and closer than `gap`. If so, `touch` says how."""
    cdef double travelled = pair.first.odometer + pair.second.odometer
    if pair.clear_until - travelled >= gap or not are_solid(world, pair.a, pair.b):
        return False
    measure(world, pair.a, pair.b, touch)
    pair.clear_until = touch.gap + travelled
    return touch.gap < gap
