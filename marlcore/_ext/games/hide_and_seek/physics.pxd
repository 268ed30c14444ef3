# One step of motion. Two things hold by construction, whatever the agents do:
#
# - Contacts and friction add no energy. They are solved by coordinate descent on the kinetic
#   energy, from zero impulses, and overlaps are mended by moving bodies, never by speeding them.
# - Nothing passes through anything. No point moves far in a substep, and a piece that would end
#   one overlapping something by more than MAX_OVERLAP is put back where it began.

from libc.math cimport fabs

from marlcore._ext.games.hide_and_seek.geometry cimport Point, Touch, length
from marlcore._ext.games.hide_and_seek.pieces cimport (
    GROUND, MAX_TRAVEL, SUBSTEP, SUBSTEPS, Assembly, Pair, Piece, assemble, closer_than, displace,
    list_pairs, travel,
)
from marlcore._ext.games.hide_and_seek.ramps cimport update_level
from marlcore._ext.games.hide_and_seek.world cimport (
    MAX_AGENTS, MAX_BODIES, MAX_OVERLAP, NEUTRAL, STEP_TIME, Body, Command, Shape, World, clip,
    is_box, lowest_bit,
)


cdef enum:
    FORCE = 18  # newtons, or newton metres, for each notch of an action
    MAX_CONTACTS = 256  # any more are left to `keep_apart`
    MAX_SWEEPS = 12  # over the contacts
    MAX_ROUNDS = 3  # of finding contacts, and of mending overlaps


cdef struct Lever:  # how an impulse along one direction, at one point, acts on two pieces
    Point direction
    double first_arm, second_arm
    double mass
    double impulse  # given so far


cdef struct Contact:
    Piece* first
    Piece* second
    Lever normal, tangent
    double approach  # the speed that would just close the gap
    double friction
    double grip  # the bound on the tangent's impulse; it only grows, which keeps the descent


cdef struct Checkpoint:  # where a substep began; by body, and by the piece of the same number
    Shape[MAX_BODIES] shapes
    double[MAX_BODIES] yaws, odometers
    Point[MAX_BODIES] centres


cdef inline void rub_floor(Piece* piece) noexcept nogil:
    """Coulomb friction: as much of what would stop the piece as the floor can give."""
    cdef double x = piece.slide_x - piece.mass * piece.vx
    cdef double y = piece.slide_y - piece.mass * piece.vy
    cdef double share = piece.slide_limit / max(length(x, y), piece.slide_limit), needed, twist
    piece.slide_x, piece.slide_y = share * x, share * y
    piece.vx = (piece.slide_x - x) * piece.inverse_mass
    piece.vy = (piece.slide_y - y) * piece.inverse_mass
    if piece.twist_limit:
        needed = piece.twist - piece.spin * piece.inertia
        twist = clip(needed, -piece.twist_limit, piece.twist_limit)
        piece.spin, piece.twist = (twist - needed) * piece.inverse_inertia, twist


cdef inline void drive(Assembly* assembly, Piece* piece, const Command* commands) noexcept nogil:
    """Pool the members' momenta and the agents' forces into the piece's velocity."""
    cdef const World* world = assembly.world
    cdef const Body* body
    cdef double x, y, total_x = 0, total_y = 0, turning = 0
    cdef int i, member
    for i in range(piece.size):
        member = piece.members[i]
        body = &world.bodies[member]
        x, y = body.vx, body.vy
        if member < world.agents:
            x += SUBSTEP * FORCE * (commands[member].movement[0] - NEUTRAL)
            y += SUBSTEP * FORCE * (commands[member].movement[1] - NEUTRAL)
            turning += SUBSTEP * FORCE * (commands[member].movement[2] - NEUTRAL)
        total_x, total_y = total_x + x, total_y + y
        turning += assembly.inertias[member] * body.spin
        turning += (body.shape.x - piece.x) * y - (body.shape.y - piece.y) * x
    piece.vx, piece.vy = total_x * piece.inverse_mass, total_y * piece.inverse_mass
    piece.spin = turning * piece.inverse_inertia
    piece.slide_x = piece.slide_y = piece.twist = piece.margin = 0
    if total_x or total_y or turning:
        rub_floor(piece)
        piece.margin = 1.1 * travel(piece)


cdef inline void set_lever(
    Lever* lever, const Pair* pair, Point at, double x, double y
) noexcept nogil:
    cdef const Piece* a = pair.first
    cdef const Piece* b = pair.second
    lever.direction, lever.impulse = Point(x, y), 0
    lever.first_arm = (at.x - a.x) * y - (at.y - a.y) * x
    lever.second_arm = (at.x - b.x) * y - (at.y - b.y) * x
    lever.mass = 1 / (
        a.inverse_mass + a.inverse_inertia * lever.first_arm * lever.first_arm
        + b.inverse_mass + b.inverse_inertia * lever.second_arm * lever.second_arm)


cdef inline double press(
    Lever* lever, Piece* a, Piece* b, double approach, double low, double high
) noexcept nogil:
    """Slow the approach along a lever, with a total impulse within bounds; return the change."""
    cdef Point d = lever.direction
    cdef double parting = (
        (a.vx - b.vx) * d.x + (a.vy - b.vy) * d.y
        + a.spin * lever.first_arm - b.spin * lever.second_arm)
    cdef double total = clip(lever.impulse - (parting + approach) * lever.mass, low, high)
    cdef double change = total - lever.impulse
    lever.impulse = total
    a.vx, a.vy = a.vx + change * a.inverse_mass * d.x, a.vy + change * a.inverse_mass * d.y
    b.vx, b.vy = b.vx - change * b.inverse_mass * d.x, b.vy - change * b.inverse_mass * d.y
    a.spin += change * a.inverse_inertia * lever.first_arm
    b.spin -= change * b.inverse_inertia * lever.second_arm
    return fabs(change)


cdef inline int find_contacts(Assembly* assembly, Contact* contacts) noexcept nogil:
    """The points that touch, or could within the substep."""
    cdef const World* world = assembly.world
    cdef Touch touch
    cdef Pair* pair
    cdef Contact* contact
    cdef double margin
    cdef int i, point, count = 0
    for i in range(assembly.pair_count):
        pair = &assembly.pairs[i]
        margin = pair.first.margin + pair.second.margin
        if not margin or not closer_than(world, pair, margin, &touch):
            continue
        for point in range(min(touch.count, MAX_CONTACTS - count)):
            if touch.gaps[point] >= margin:
                continue
            contact = &contacts[count]
            count += 1
            contact.first, contact.second, contact.grip = pair.first, pair.second, 0
            contact.approach = max(touch.gaps[point], 0.0) * (1 / SUBSTEP)
            contact.friction = 0.2 if is_box(world, pair.a) or is_box(world, pair.b) else 0
            set_lever(&contact.normal, pair, touch.points[point], touch.normal.x, touch.normal.y)
            if contact.friction:
                set_lever(
                    &contact.tangent, pair, touch.points[point], -touch.normal.y, touch.normal.x)
    return count


cdef inline bint solve_contacts(Assembly* assembly, Contact* contacts, int count) noexcept nogil:
    """Return whether any velocity changed."""
    cdef Contact* contact
    cdef double change, largest
    cdef int sweep, i, pressed = 0
    for sweep in range(MAX_SWEEPS):
        while pressed:  # the floor answers the last sweep
            rub_floor(&assembly.pieces[lowest_bit(pressed)])
            pressed &= pressed - 1
        largest = 0
        for i in range(count):
            contact = &contacts[i]
            change = press(&contact.normal, contact.first, contact.second, contact.approach, 0, 1e9)
            contact.grip = max(contact.grip, contact.friction * contact.normal.impulse)
            if contact.grip:
                change += press(
                    &contact.tangent, contact.first, contact.second, 0, -contact.grip, contact.grip)
            if change:
                pressed |= 1 << (contact.first - assembly.pieces)
                pressed |= 1 << (contact.second - assembly.pieces)
            largest = max(largest, change)
        pressed &= ~(1 << GROUND)
        if largest < 0.02:  # newton seconds: worth a third of a millimetre
            return sweep or largest
    return True


cdef inline void refresh_pairs(Assembly* assembly, int substeps_left) noexcept nogil:
    cdef const Piece* piece
    cdef bint stale = False
    cdef int i
    for i in range(assembly.movables):
        piece = &assembly.pieces[assembly.movable[i]]
        stale |= piece.odometer + piece.margin > piece.leash
    if stale:
        list_pairs(assembly, substeps_left)


cdef inline void collide(Assembly* assembly, int substeps_left) noexcept nogil:
    """A piece that is knocked faster than expected may hit more things, so look again then."""
    cdef Contact[MAX_CONTACTS] contacts
    cdef Piece* piece
    cdef double moving
    cdef bint surprised
    cdef int _round, i
    for _round in range(MAX_ROUNDS):
        refresh_pairs(assembly, substeps_left)
        if not solve_contacts(assembly, contacts, find_contacts(assembly, contacts)):
            return
        surprised = False
        for i in range(assembly.movables):
            piece = &assembly.pieces[assembly.movable[i]]
            moving = travel(piece)
            if moving > piece.margin:
                piece.margin, surprised = 1.25 * moving + 0.005, True
        if not surprised:
            return


cdef inline int advance(Assembly* assembly, Checkpoint* start) noexcept nogil:
    """Move every piece at its velocity, and return the set of those that moved."""
    cdef Piece* piece
    cdef double moving, share
    cdef int i, number, moved = 0
    for i in range(assembly.world.count):
        start.shapes[i] = assembly.world.bodies[i].shape
        start.yaws[i] = assembly.world.bodies[i].yaw
    for i in range(assembly.movables):
        number = assembly.movable[i]
        piece = &assembly.pieces[number]
        start.centres[number], start.odometers[number] = Point(piece.x, piece.y), piece.odometer
        if piece.margin > MAX_TRAVEL:
            moving = travel(piece)
            share = MAX_TRAVEL / moving if moving > MAX_TRAVEL else 1
            piece.vx, piece.vy, piece.spin = share * piece.vx, share * piece.vy, share * piece.spin
        if piece.margin or piece.spin:
            displace(
                assembly.world, piece, SUBSTEP * piece.vx, SUBSTEP * piece.vy, SUBSTEP * piece.spin)
            moved |= 1 << number
        piece.margin = 0
    return moved


cdef inline void nudge(
    World* world, Piece* piece, Point direction, double arm, double push
) noexcept nogil:
    if piece.size:
        displace(
            world, piece, push * piece.inverse_mass * direction.x,
            push * piece.inverse_mass * direction.y, push * piece.inverse_inertia * arm)


cdef inline int pieces_of(const Assembly* assembly, const Pair* pair) noexcept nogil:
    cdef int both = 1 << (pair.first - assembly.pieces) | 1 << (pair.second - assembly.pieces)
    return both & ~(1 << GROUND)


cdef inline int mend_overlaps(Assembly* assembly, int moved) noexcept nogil:
    """Ease apart what overlaps by more than 2 mm, and return the set of pieces so moved."""
    cdef Touch touch
    cdef Lever lever
    cdef Pair* pair
    cdef double push
    cdef int i, deepest, nudged = 0
    for i in range(assembly.pair_count):
        pair = &assembly.pairs[i]
        if closer_than(assembly.world, pair, -0.002, &touch) and moved & pieces_of(assembly, pair):
            nudged |= pieces_of(assembly, pair)
            if touch.count:
                deepest = touch.count == 2 and touch.gaps[1] < touch.gaps[0]
                set_lever(&lever, pair, touch.points[deepest], touch.normal.x, touch.normal.y)
                push = min(-touch.gap, 0.05) * lever.mass
                nudge(assembly.world, pair.first, touch.normal, lever.first_arm, push)
                nudge(assembly.world, pair.second, touch.normal, lever.second_arm, -push)
    return nudged


cdef inline void put_back(Assembly* assembly, int numbers, const Checkpoint* start) noexcept nogil:
    cdef Piece* piece
    cdef int number, i, member
    while numbers:
        number = lowest_bit(numbers)
        numbers &= numbers - 1
        piece = &assembly.pieces[number]
        piece.x, piece.y = start.centres[number].x, start.centres[number].y
        piece.vx = piece.vy = piece.spin = 0
        piece.odometer += piece.odometer - start.odometers[number]  # the way back
        for i in range(piece.size):
            member = piece.members[i]
            assembly.world.bodies[member].shape = start.shapes[member]
            assembly.world.bodies[member].yaw = start.yaws[member]


cdef inline void keep_apart(
    Assembly* assembly, int moved, const Checkpoint* start, int substeps_left
) noexcept nogil:
    cdef Touch touch
    cdef int attempt, i, number, nudged, stuck = 0
    for attempt in range(MAX_ROUNDS):
        refresh_pairs(assembly, substeps_left)
        nudged = mend_overlaps(assembly, moved)
        if not nudged and not attempt:
            return
        moved |= nudged
    for i in range(assembly.movables):
        number = assembly.movable[i]
        if assembly.pieces[number].odometer - start.odometers[number] > MAX_TRAVEL + 0.025:
            stuck |= 1 << number
    while True:  # at worst every piece is put back, to where all was well
        put_back(assembly, stuck, start)
        moved, stuck = moved & ~stuck, 0
        refresh_pairs(assembly, substeps_left)
        for i in range(assembly.pair_count):
            if closer_than(assembly.world, &assembly.pairs[i], -MAX_OVERLAP, &touch):
                stuck |= moved & pieces_of(assembly, &assembly.pairs[i])
        if not stuck:
            return


cdef inline void share_velocity(World* world, const Piece* piece) noexcept nogil:
    cdef Body* body
    cdef int i
    for i in range(piece.size):
        body = &world.bodies[piece.members[i]]
        body.vx = piece.vx - piece.spin * (body.shape.y - piece.y)
        body.vy = piece.vy + piece.spin * (body.shape.x - piece.x)
        body.spin = piece.spin


cdef inline void move_bodies(World* world, const Command* commands) noexcept nogil:
    cdef Assembly assembly
    cdef Checkpoint start
    cdef double[MAX_AGENTS] heights
    cdef int left, i
    assemble(&assembly, world)
    for i in range(world.agents):
        heights[i] = world.bodies[i].z
    for left in range(SUBSTEPS, 0, -1):
        for i in range(assembly.movables):
            drive(&assembly, &assembly.pieces[assembly.movable[i]], commands)
        collide(&assembly, left)
        keep_apart(&assembly, advance(&assembly, &start), &start, left)
        for i in range(assembly.movables):
            share_velocity(world, &assembly.pieces[assembly.movable[i]])
        for i in range(world.agents):
            update_level(world, i)
    for i in range(world.agents):
        world.bodies[i].vz = (world.bodies[i].z - heights[i]) * (1 / STEP_TIME)
