# Grabbing and locking, which are settled before the bodies move.

from marlcore._ext.game cimport Rng, random_below
from marlcore._ext.games.hide_and_seek.geometry cimport distance_to
from marlcore._ext.games.hide_and_seek.world cimport (
    MAX_AGENTS, NOTHING, REACH, Command, Shape, Status, World, exists, has, lowest_bit,
)


cdef extern from * nogil:
    int count_bits "__builtin_popcount"(unsigned int members)


cdef enum:  # in the order of the setting's choices
    ANY_LOCK, ALL_LOCK, ANY_LOCK_SPECIFIC, ALL_LOCK_TEAM_SPECIFIC


cdef struct LockRules:
    int rule
    bint needs_sight, ramps_too


cdef inline void settle_lock(
    const World* world, Status* status, int rule, int locking, int unlocking, Rng* rng
) noexcept nogil:
    """`locking` and `unlocking` are the sets of eligible agents that sent 1 and 0."""
    cdef int hiders = (1 << world.hiders) - 1, _skipped
    if rule == ANY_LOCK_SPECIFIC:
        unlocking &= 1 << status.owner
    elif rule == ALL_LOCK_TEAM_SPECIFIC:
        unlocking &= hiders if status.owner < world.hiders else ~hiders
    if unlocking and not (rule == ANY_LOCK and locking):
        status.locked = False
        if rule != ANY_LOCK_SPECIFIC:
            return
    if locking and not status.locked:
        for _skipped in range(<int>random_below(rng, count_bits(locking))):
            locking &= locking - 1
        status.locked, status.owner = True, lowest_bit(locking)


cdef inline void grab_and_lock(
    World* world, const Command* commands, const LockRules* rules, Rng* rng
) noexcept nogil:
    cdef double[MAX_AGENTS] nearest
    cdef const Shape* disc
    cdef double away
    cdef int agent, body, locking, unlocking
    cdef bint visible
    for agent in range(world.agents):
        world.status[agent].holding, nearest[agent] = NOTHING, 2 * REACH
    for body in range(world.agents, world.count):
        locking = unlocking = 0
        for agent in range(world.agents if exists(world, body) else 0):
            disc = &world.bodies[agent].shape
            away = distance_to(&world.bodies[body].shape, disc.x, disc.y)
            if away > REACH or world.status[agent].raised:
                continue
            visible = has(world.status[agent].sees, body)
            if visible and commands[agent].grab and away < nearest[agent]:
                world.status[agent].holding, nearest[agent] = body, away
            if visible or not rules.needs_sight:
                locking |= commands[agent].lock << agent
                unlocking |= (not commands[agent].lock) << agent
        if locking | unlocking and (body < world.first_ramp or rules.ramps_too):
            settle_lock(world, &world.status[body], rules.rule, locking, unlocking, rng)
