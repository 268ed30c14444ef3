/* Collisions. The file that includes this has included one of the two headers on neighbours. */
#ifndef BATTLE_BODIES_H
#define BATTLE_BODIES_H

#include "tick.h"

/* Other bodies move a unit by at most this much along each axis in a tick. */
#define MAX_SHOVE 0.25f

VECTOR_INLINE Floats between(Floats values, Floats low, Floats high) {
    return minimum(maximum(values, low), high);
}

/* Returns one coordinate after the step and the shove. Fliers may leave the walkable box. */
VECTOR_INLINE Floats moved(const Battle *battle, int first, int axis, Floats walked, Floats shove,
                           Mask flying) {
    Floats radius = load(battle->radius + first);
    Floats low = choose(flying, all(0), all(battle->terrain->low[axis])) + radius;
    Floats high = choose(flying, all(GRID_SIZE), all(battle->terrain->high[axis])) - radius;
    return between(walked + between(shove, all(-MAX_SHOVE), all(MAX_SHOVE)), low, high);
}

/* Takes the planned steps, pushes overlapping bodies apart, and notes those in each unit's way. */
VECTOR_INLINE void move_bodies(const Battle *battle, const Tick *tick,
                               const Neighbours *neighbours) {
#pragma GCC unroll 2
    for (int first = 0; first < battle->padded; first += LANES) {
        Mask mobile = are_alive(battle, first) & positive(load(battle->speed + first));
        if (!bits_of(mobile)) continue;
        Contacts contacts = sum_contacts(battle, tick, neighbours, first);
        float *obstacle_x = battle->obstacle_x + first, *obstacle_y = battle->obstacle_y + first;
        store(obstacle_x, choose(mobile, contacts.obstacle_x, load(obstacle_x)));
        store(obstacle_y, choose(mobile, contacts.obstacle_y, load(obstacle_y)));

        Mask flying = ints_equal(load_ints(battle->layer + first), all_ints(LAYER_AIR));
        Floats old_x = load(battle->x + first), old_y = load(battle->y + first);
        Floats x =
            moved(battle, first, 0, old_x + load(tick->step_x + first), contacts.shove_x, flying);
        Floats y =
            moved(battle, first, 1, old_y + load(tick->step_y + first), contacts.shove_y, flying);
        Mask unhindered = battle->terrain->routes ? mobile & flying : mobile;
        store(battle->x + first, choose(unhindered, x, old_x));
        store(battle->y + first, choose(unhindered, y, old_y));
        if (!battle->terrain->routes) continue;
        for (unsigned rest = bits_of(mobile & ~flying); rest; rest &= rest - 1) {
            int lane = lowest_bit(rest);
            slide_to(battle, first + lane, x[lane], y[lane]);
        }
    }
}

#endif
