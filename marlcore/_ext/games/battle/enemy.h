/* The enemy's choice of targets and patients. */
#ifndef BATTLE_ENEMY_H
#define BATTLE_ENEMY_H

#include "tick.h"
#include "weapons.h"

/* Enemies this near to one under attack turn on its attacker. */
#define HELP_RADIUS 4.0f
/* An enemy that is held up this near to its reach has found no room, and chooses anew. */
#define NO_ROOM_GAP 2.0f
#define AUTOHEAL_RANGE 6.0f
/* This is more than any squared distance on the map. */
#define HEALER_PRIORITY (4.0f * GRID_CELLS)

/* Returns the best ally for each enemy of a vector, or NOBODY. A healer in scan range comes first.
 * Then comes the target in `kept`. Then comes the nearest of the allies that are in scan range, are
 * attacking nearby, or are in `pursued`. */
VECTOR_INLINE Ints best_allies(const Battle *battle, const Tick *tick, int first, Ints kept,
                               Ints pursued) {
    const int allies = battle->rules->allies;
    Floats x = load(battle->x + first), y = load(battle->y + first);
    Floats scan_range = load(battle->scan_range + first);
    Ints target_planes = load_ints(battle->target_planes + first), choice = kept;
    Floats best_rank = zero_unless(ints_equal(kept, all_ints(NOBODY)), all(INFINITY));
    Mask hunting = all_lanes_if(battle->rules->enemy_hunts);
    for (int word = 0; 64 * word < allies; word++) {
        uint64_t rest = tick->alive[word];
        if (allies - 64 * word < 64) rest &= ((uint64_t)1 << allies % 64) - 1;
        for (; rest; rest &= rest - 1) {
            int ally = 64 * word + lowest_bit(rest), victim = battle->engaged[ally];
            Floats dx = battle->x[ally] - x, dy = battle->y[ally] - y;
            Floats rank = dx * dx + dy * dy, limit = scan_range + battle->radius[ally];
            Mask scanned = at_most(rank, limit * limit);
            Mask noticed = scanned | ints_equal(pursued, all_ints(ally)) | hunting;
            if (victim >= allies) {
                dx = battle->x[victim] - x;
                dy = battle->y[victim] - y;
                noticed |= at_most(dx * dx + dy * dy, all(HELP_RADIUS * HELP_RADIUS));
            }
            if (is_healer(battle, ally)) rank -= zero_unless(scanned, all(HEALER_PRIORITY));
            noticed &= ints_below(all_ints(0), target_planes & kind_of(battle, ally)->planes);
            rank = choose(noticed, rank, all(INFINITY));
            choice = choose_ints(below(rank, best_rank), all_ints(ally), choice);
            best_rank = minimum(rank, best_rank);
        }
    }
    return choice;
}

/* This is the enemy's attack-move. A unit keeps its target until that is out of sight, has been in
 * reach and left it, or has no room round it. */
VECTOR_INLINE void choose_targets(const Battle *battle, const Tick *tick) {
    const int allies = battle->rules->allies, padded = battle->padded;
    const Ints nobody = all_ints(NOBODY);
    /* The loop takes the fewest vectors that cover the enemies and stay inside the rows. */
    int latest = padded - whole_vectors(battle->rules->enemies);
    int start = padded == LANES ? 0 : latest < allies ? latest : allies;
    for (int first = start; first < battle->count; first += LANES) {
        Ints target = load_ints(battle->target + first);
        Floats reach = load(battle->reach + first), sight = load(battle->sight + first);
        Floats dx = gather(battle->x, padded, target) - load(battle->x + first);
        Floats dy = gather(battle->y, padded, target) - load(battle->y + first);
        Floats squared = dx * dx + dy * dy;
        Mask held_up = differs(load(battle->detour_side + first), all(0));
        Floats give_up = zero_unless(held_up, reach + NO_ROOM_GAP);
        Mask reached_before = ints_equal(load_ints(battle->last_engaged + first), target);
        Mask approaching = ~reached_before & below(give_up * give_up, squared);
        Mask in_sight = ints_below(nobody, target) & at_most(squared, sight * sight);
        Mask keeps = in_sight & (approaching | at_most(squared, reach * reach));
        Mask looking = ints_below(load_ints(battle->phase + first), all_ints(PHASE_WINDING_UP));
        looking &=
            are_alive(battle, first) & ~(are_allies(battle, first) | are_healers(battle, first));
        if (!tick->has_healers[ALLIES]) looking &= ~keeps;
        if (!bits_of(looking)) continue;

        Ints kept = choose_ints(keeps, target, nobody),
             pursued = choose_ints(in_sight, target, nobody);
        Ints choice = best_allies(battle, tick, first, kept, pursued);
        Floats new_reach = load(battle->range + first) + load(battle->radius + first);
        new_reach += gather(battle->radius, padded, choice);
        new_reach = choose(ints_below(nobody, choice), new_reach, all(ARRIVAL_MARGIN));
        store_ints(battle->target + first, choose_ints(looking, choice, target));
        store(battle->reach + first, choose(looking, new_reach, reach));
    }
}

/* An enemy medivac stays with a patient until it is whole, and then takes the worst hurt nearby.
 * With nobody hurt it follows the nearest teammate that fights, or marches on like the rest. */
static TARGET void choose_patient(const Battle *battle, int healer) {
    int patient = battle->target[healer];
    if (patient != NOBODY && battle->health[patient] < battle->max_health[patient]) return;
    float least_share = INFINITY, nearest = INFINITY;
    drop_target(battle, healer);
    for (int unit = battle->rules->allies; unit < battle->count; unit++) {
        if (!is_alive(battle, unit) || !kind_of(battle, unit)->biological) continue;
        float gap = gap_between(battle, healer, unit);
        float share = gap <= AUTOHEAL_RANGE ? battle->health[unit] / battle->max_health[unit] : 1;
        if (share == 1 && battle->target[unit] == NOBODY) continue;
        if (share < least_share || (share == least_share && gap < nearest)) {
            least_share = share;
            nearest = gap;
            set_target(battle, healer, unit);
        }
    }
}

static TARGET void choose_patients(const Battle *battle) {
    for (int unit = battle->rules->allies; unit < battle->count; unit++)
        if (is_alive(battle, unit) && is_healer(battle, unit)) choose_patient(battle, unit);
}

#endif
