# A scripted policy for each side. They read the whole world, and remember nothing.

from libc.math cimport M_PI, atan2, fabs, remainder, rint

from marlcore._ext.games.hide_and_seek.geometry cimport (
    Point, along_axes, distance, distance_to, in_world, length, seen_from,
)
from marlcore._ext.games.hide_and_seek.routes cimport Room, find_room_at, find_route, is_inside
from marlcore._ext.games.hide_and_seek.world cimport (
    FLOOR, HALF_CUBE, HALF_WALL, NEUTRAL, NOTHING, RADIUS, REACH, Body, Command, Shape,
    World, clip, exists, has,
)


cdef inline Shape spot(double x, double y) noexcept nogil:
    return Shape(x, y, 1, 0, 0, 0)


cdef inline Point beside(const Shape* shape, double x, double y) noexcept nogil:
    """The point of the world at (x, y) in the shape's own frame."""
    cdef Point offset = in_world(shape, x, y)
    return Point(shape.x + offset.x, shape.y + offset.y)


cdef inline int notch(double strength) noexcept nogil:
    return NEUTRAL + <int>rint(clip(strength, -NEUTRAL, NEUTRAL))


cdef inline void steer(Command* command, const Body* body, Point goal, int mass) noexcept nogil:
    """Bring `body` to rest at the goal. It is the agent, or what the agent holds."""
    cdef double lead = 0.055 * mass  # seconds of coasting to allow for
    cdef double x = goal.x - body.shape.x - lead * body.vx
    cdef double y = goal.y - body.shape.y - lead * body.vy
    cdef double away = length(x, y) + 1e-9
    cdef double gain = (9 + 0.5 * mass / away) if away > 0.03 else 0
    gain = min(gain, NEUTRAL / max(fabs(x), fabs(y), 1e-9))
    command.movement[0], command.movement[1] = notch(gain * x), notch(gain * y)


cdef inline void turn(Command* command, double angle) noexcept nogil:
    command.movement[2] = notch(7 * remainder(angle, 2 * M_PI))


cdef inline void face(Command* command, const Body* agent, const Shape* target) noexcept nogil:
    cdef Point p = seen_from(&agent.shape, target.x, target.y)
    turn(command, atan2(p.x, -p.y))


cdef inline bint walk(
    const World* world, int agent, const Shape* goal, double within, Command* command
) noexcept nogil:
    """Return whether there is a way."""
    cdef const Body* body = &world.bodies[agent]
    cdef Point waypoint, start = Point(body.shape.x, body.shape.y)
    cdef bint found = find_route(world, start, goal, within, RADIUS + 0.01, NOTHING, &waypoint)
    if found:
        steer(command, body, waypoint, 1)
    return found


cdef inline bint is_at_hand(const World* world, int agent, int thing) noexcept nogil:
    cdef const Shape* disc = &world.bodies[agent].shape
    return has(world.status[agent].sees, thing) and (
        distance_to(&world.bodies[thing].shape, disc.x, disc.y) <= REACH)


cdef inline bint fetch(const World* world, int agent, int thing, Command* command) noexcept nogil:
    """Go to an object and grab it. Return whether it is in hand."""
    cdef const Shape* shape = &world.bodies[thing].shape
    cdef const Body* body = &world.bodies[agent]
    command.grab = is_at_hand(world, agent, thing)
    if command.grab:
        return True
    face(command, body, shape)
    if distance_to(shape, body.shape.x, body.shape.y) < REACH + 0.08:  # closer than routes go
        steer(command, body, Point(
            0.3 * shape.x + 0.7 * body.shape.x, 0.3 * shape.y + 0.7 * body.shape.y), 1)
    else:
        walk(world, agent, shape, REACH - 0.02, command)
    return False


cdef inline bint blocks(const Shape* box, const Shape* door) noexcept nogil:
    """Whether the box is in or against the doorway, with no room for an agent at either post."""
    cdef Point left = beside(door, HALF_WALL, door.half_y)
    cdef Point right = beside(door, HALF_WALL, -door.half_y)
    return distance_to(box, door.x, door.y) < HALF_WALL + 0.025 and 1.6 * RADIUS > max(
        distance_to(box, left.x, left.y), distance_to(box, right.x, right.y))


cdef inline void carry_to_door(
    const World* world, int agent, int box, const Shape* door, bint wait, Command* command
) noexcept nogil:
    """Swing behind the box, line it up with the doorway, and push it in."""
    cdef const Body* body = &world.bodies[box]
    cdef const Shape* disc = &world.bodies[agent].shape
    cdef Point holder = along_axes(door, disc.x - body.shape.x, disc.y - body.shape.y)
    cdef Point at = seen_from(door, body.shape.x, body.shape.y)
    cdef Point axis = along_axes(door, body.shape.cos, body.shape.sin)
    cdef double swing = -atan2(holder.y, holder.x), period = M_PI / 2
    cdef double square = -atan2(axis.y, axis.x)  # turns it parallel to the wall
    if body.shape.half_x != body.shape.half_y:
        square, period = square + period * (body.shape.half_x > body.shape.half_y), M_PI
    swing += remainder(square - swing, period)
    turn(command, swing)
    cdef double depth = 1.0 if wait else 0.04 + min(0.5 * fabs(swing) + 0.7 * fabs(at.y), 0.6)
    steer(command, body, beside(door, depth, 0), 2)


cdef inline void take_cover(
    const World* world, int agent, const Room* room, Command* command
) noexcept nogil:
    """Go to the room's corner that is furthest from its doors, or else from the seekers."""
    cdef Shape corner, best = spot(room.left, room.top)
    cdef double nearest, furthest = -1
    cdef Point inset = Point(0.4 + 0.35 * (agent // 2), 0.4 + 0.35 * (agent % 2))
    cdef int i, other
    for i in range(4):
        corner = spot(
            room.left + inset.x if i & 1 else room.right - inset.x,
            room.bottom + inset.y if i & 2 else room.top - inset.y)
        nearest = FLOOR * FLOOR
        for other in range(room.door_count):
            nearest = min(nearest, distance(&corner, &room.doors[other]))
        for other in range(world.hiders, world.hiders if room.door_count else world.agents):
            nearest = min(nearest, distance(&corner, &world.bodies[other].shape))
        if nearest > furthest:
            best, furthest = corner, nearest
    if not walk(world, agent, &best, 0.1, command):
        walk(world, agent, &best, 0.8, command)


cdef inline void script_hiders(
    const World* world, bint quadrant, double steps_left, Command* commands
) noexcept nogil:
    """Each open door of the home room gets the nearest free box, and the hider nearest to that."""
    cdef const Shape* leader = &world.bodies[0].shape
    cdef const Shape* shape
    cdef Room room
    cdef int door, box, agent, best_door = 0, best_box, best_agent = 0
    cdef int placed = 0, used = 0, closed = 0, busy = 0
    cdef double cost, least
    cdef bint wait = False
    find_room_at(world, Point(4.5, 1.5) if quadrant else Point(leader.x, leader.y), &room)
    for agent in range(world.hiders):  # leave the way open for those who are still outside
        wait |= steps_left > 9 and not is_inside(&room, &world.bodies[agent].shape, 0)
    for door in range(room.door_count):
        for box in range(world.agents, world.first_ramp):
            if exists(world, box) and blocks(&world.bodies[box].shape, &room.doors[door]):
                placed |= 1 << box
                if world.status[box].locked:
                    closed, used = closed | 1 << door, used | 1 << box
    while True:
        best_box, least = NOTHING, 1e9
        for door in range(room.door_count):
            for box in range(world.agents, world.first_ramp):
                shape = &world.bodies[box].shape
                if has(closed, door) or has(used, box) or not exists(world, box):
                    continue
                for agent in range(world.hiders if is_inside(&room, shape, -0.2) else 0):
                    cost = distance(shape, &room.doors[door])
                    cost += distance(shape, &world.bodies[agent].shape)
                    cost += 3 * (not is_inside(&room, &world.bodies[agent].shape, 0))
                    cost -= 3 * (world.status[agent].holding == box)
                    if cost < least and not has(busy, agent):
                        least, best_door, best_box, best_agent = cost, door, box, agent
        if best_box == NOTHING:
            break
        closed, used, busy = closed | 1 << best_door, used | 1 << best_box, busy | 1 << best_agent
        if fetch(world, best_agent, best_box, &commands[best_agent]):
            carry_to_door(
                world, best_agent, best_box, &room.doors[best_door], wait, &commands[best_agent])
    for agent in range(world.hiders):
        if not has(busy, agent):
            take_cover(world, agent, &room, &commands[agent])
        for box in range(world.agents, world.first_ramp):
            if has(placed, box) and is_at_hand(world, agent, box):
                commands[agent].lock, commands[agent].grab = True, False


cdef inline Shape ramp_site(const Room* room, const Shape* ramp) noexcept nogil:
    """The nearest pose outside the room in which the ramp rises to one of its inner walls."""
    cdef double out = HALF_CUBE + HALF_WALL, inset = 0.45
    cdef double x = clip(ramp.x, room.left + inset, room.right - inset)
    cdef double y = clip(ramp.y, room.bottom + inset, room.top - inset)
    cdef Shape[4] sites
    cdef Shape best = ramp[0]
    cdef double least = 1e9
    cdef int i
    sites[0] = Shape(room.left - out, y, 1, 0, 0, 0)
    sites[1] = Shape(room.right + out, y, -1, 0, 0, 0)
    sites[2] = Shape(x, room.bottom - out, 0, 1, 0, 0)
    sites[3] = Shape(x, room.top + out, 0, -1, 0, 0)
    for i in range(4):
        if 0 < sites[i].x < FLOOR and 0 < sites[i].y < FLOOR and distance(&sites[i], ramp) < least:
            best, least = sites[i], distance(&sites[i], ramp)
    return best


cdef inline void use_ramp(
    const World* world, int agent, int ramp, const Room* room, bint carrier, Command* command
) noexcept nogil:
    """Bring the ramp to the room's wall, if this agent is the one to, and then run up it."""
    cdef const Body* body = &world.bodies[agent]
    cdef const Shape* shape = &world.bodies[ramp].shape
    cdef Shape site = ramp_site(room, shape), foot
    cdef Point at = seen_from(&site, shape.x, shape.y)
    cdef Point axis = along_axes(&site, shape.cos, shape.sin)
    cdef double swing = -atan2(axis.y, axis.x)
    cdef Point me = seen_from(shape, body.shape.x, body.shape.y)
    if world.status[ramp].locked or at.x > -0.25 and fabs(at.y) < 0.3 and fabs(swing) < 0.5:
        if -0.9 < me.x < HALF_CUBE and fabs(me.y) < 0.2:
            steer(command, body, beside(shape, 0.4, 0), 1)
        else:
            at = beside(shape, -0.6, 0)
            foot = spot(at.x, at.y)
            walk(world, agent, &foot, 0.1, command)
    elif carrier and me.x > HALF_CUBE:  # a hold on the high side would put it in the ramp's way
        at = beside(shape, 0, 0.47 if me.y > 0 else -0.47)
        foot = spot(at.x, at.y)
        face(command, body, shape)
        if not walk(world, agent, &foot, 0.1, command):
            at = beside(shape, 0, -0.47 if me.y > 0 else 0.47)
            foot = spot(at.x, at.y)
            walk(world, agent, &foot, 0.1, command)
    elif carrier and fetch(world, agent, ramp, command):
        turn(command, swing)
        steer(command, &world.bodies[ramp], beside(&site, -min(0.5 * fabs(swing), 0.5), 0), 2)


cdef inline void script_seeker(const World* world, int agent, Command* command) noexcept nogil:
    """Search for a way to the nearest hider, and keep it in view. With no way, use a ramp."""
    cdef const Body* body = &world.bodies[agent]
    cdef const Shape* quarry = &world.bodies[0].shape
    cdef const Shape* shape
    cdef Shape goal
    cdef Room room
    cdef int i, ramp = NOTHING
    cdef double least = 1e30, cost
    cdef bint carrier = True, in_sight = False
    for i in range(world.hiders):
        shape = &world.bodies[i].shape
        cost = distance(&body.shape, shape) - FLOOR * has(world.status[agent].sees, i)
        if cost < least:
            least, quarry, in_sight = cost, shape, has(world.status[agent].sees, i)
    face(command, body, quarry)
    goal = spot(quarry.x, quarry.y)
    if in_sight and distance(&body.shape, quarry) < 1:
        return
    if world.status[agent].raised:
        steer(command, body, Point(quarry.x, quarry.y), 1)
        return
    if walk(world, agent, &goal, 0.25, command):
        return
    find_room_at(world, Point(quarry.x, quarry.y), &room)
    least = 1e30
    for i in range(world.first_ramp, world.count):
        shape = &world.bodies[i].shape
        if not is_inside(&room, shape, 0) and distance(&body.shape, shape) < least:
            least, ramp = distance(&body.shape, shape), i
    if ramp == NOTHING:
        steer(command, body, Point(quarry.x, quarry.y), 1)  # whatever is loose may give way
        return
    for i in range(world.hiders, world.agents):
        carrier &= distance(&world.bodies[i].shape, &world.bodies[ramp].shape) >= least
    use_ramp(world, agent, ramp, &room, carrier, command)


cdef inline void play_scripts(
    const World* world, bint quadrant, double prep_steps, Command* commands
) noexcept nogil:
    """`commands` are neutral on entry."""
    cdef int agent
    script_hiders(world, quadrant, prep_steps - world.episode.clock, commands)
    if world.episode.clock >= prep_steps:
        for agent in range(world.hiders, world.agents):
            script_seeker(world, agent, &commands[agent])
