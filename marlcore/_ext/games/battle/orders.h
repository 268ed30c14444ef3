/* Turns actions into orders, and plays SMAC's heuristic. */
#ifndef BATTLE_ORDERS_H
#define BATTLE_ORDERS_H

#include "weapons.h"

/* Returns the unit that an attack or heal action names, or NOBODY if that slot is empty or dead. */
MC_INLINE int target_of_action(const Battle *battle, int agent, int action) {
    int allies = battle->rules->allies, healer = is_healer(battle, agent);
    int target = action - ACTION_ATTACK + (healer ? 0 : allies);
    return target < (healer ? allies : battle->count) && is_alive(battle, target) ? target : NOBODY;
}

/* Returns the action if the agent's mask allows it now. Otherwise the agent stops. */
static inline int legal_or_stop(const Battle *battle, int agent, int action) {
    if (!is_alive(battle, agent)) return ACTION_NOOP;
    if (action <= ACTION_STOP) return ACTION_STOP;
    if (action < ACTION_ATTACK) return can_move(battle, agent, action) ? action : ACTION_STOP;
    int target = target_of_action(battle, agent, action);
    if (target == NOBODY || (is_healer(battle, agent) && is_healer(battle, target)))
        return ACTION_STOP;
    float range = mask_range(battle, agent);
    return distance_squared(battle, agent, target) <= range * range ? action : ACTION_STOP;
}

/* As in the game, an order that cannot be carried out leaves the previous one in force. */
MC_INLINE void give_order(const Battle *battle, int agent, int action) {
    if (action >= ACTION_ATTACK) {
        int target = target_of_action(battle, agent, action);
        if (target == NOBODY) return;
        const UnitKind *kind = kind_of(battle, target);
        if (is_healer(battle, agent) ? !kind->biological
                                     : !(battle->target_planes[agent] & kind->planes))
            return;
        if (target != battle->target[agent]) interrupt_attack(battle, agent);
        set_target(battle, agent, target);
    } else if (action != ACTION_NOOP) {
        interrupt_attack(battle, agent);
        drop_target(battle, agent);
        if (action == ACTION_STOP) return;
        const int *direction = COMPASS[action - ACTION_NORTH];
        battle->goal_x[agent] = battle->x[agent] + battle->episode->move_amount * direction[0];
        battle->goal_y[agent] = battle->y[agent] + battle->episode->move_amount * direction[1];
        battle->reach[agent] = ARRIVAL_MARGIN;
        battle->detour_side[agent] = battle->obstacle_x[agent] = battle->obstacle_y[agent] = 0;
    }
}

MC_INLINE int interests_heuristic(const Battle *battle, int for_healer, int unit) {
    if (!is_alive(battle, unit)) return 0;
    if (!for_healer) return 1;
    return !is_healer(battle, unit) && battle->health[unit] < battle->max_health[unit];
}

/* Plays SMAC's heuristic. With `approach`, the agent walks toward a target that the mask forbids.
 * With `legal` too, a move that the mask forbids becomes one along the other axis, or a stop. */
static inline int heuristic_action(const Battle *battle, int agent, int approach, int legal) {
    if (!is_alive(battle, agent)) return ACTION_NOOP;
    int healer = is_healer(battle, agent), target = battle->heuristic_target[agent];
    int allies = battle->rules->allies;
    int first = healer ? 0 : allies, last = healer ? allies : battle->count;
    if (target == NOBODY || !interests_heuristic(battle, healer, target)) {
        float nearest = INFINITY;
        target = NOBODY;
        for (int unit = first; unit < last; unit++) {
            float squared = distance_squared(battle, agent, unit);
            if (squared < nearest && interests_heuristic(battle, healer, unit)) {
                nearest = squared;
                target = unit;
            }
        }
        battle->heuristic_target[agent] = target;
    }
    if (target == NOBODY) return legal ? ACTION_STOP : ACTION_NOOP;
    float range = mask_range(battle, agent);
    if (!approach || distance_squared(battle, agent, target) <= range * range)
        return ACTION_ATTACK + target - first;
    float dx = battle->x[target] - battle->x[agent], dy = battle->y[target] - battle->y[agent];
    int along_x = dx > 0 ? ACTION_EAST : ACTION_WEST,
        along_y = dy > 0 ? ACTION_NORTH : ACTION_SOUTH;
    int best = fabsf(dx) > fabsf(dy) ? along_x : along_y,
        other = best == along_x ? along_y : along_x;
    if (!legal || can_move(battle, agent, best)) return best;
    return can_move(battle, agent, other) ? other : ACTION_STOP;
}

#endif
