/* From actions to orders, SMAC's heuristic, and the reward and ending of a step. */
#ifndef BATTLE_ORDERS_H
#define BATTLE_ORDERS_H

#include "battle_weapons.h"

#define BT_AUTOHEAL_RANGE 6.0f

/* As in the game, an order that cannot be carried out leaves the previous one in force. */
MC_INLINE void bt_command(const bt_battle *b, int agent, int action) {
    const bt_rules *r = b->rules;
    if (action >= BT_ATTACK) {
        int healer = bt_is_healer(b, agent), target = action - BT_ATTACK + (healer ? 0 : r->allies);
        if (target >= (healer ? r->allies : b->count) || b->health[target] <= 0) return;
        const bt_kind *k = bt_kind_of(b, target);
        if (healer ? !k->biological : !(b->targets[agent] & k->planes)) return;
        if (target != b->target[agent]) bt_interrupt(b, agent);
        bt_set_target(b, agent, target);
    } else if (action != BT_NOOP) {
        bt_interrupt(b, agent);
        bt_drop_target(b, agent);
        if (action == BT_STOP) return;
        b->goal_x[agent] = b->x[agent] + r->move_amount * bt_compass[action - BT_NORTH][0];
        b->goal_y[agent] = b->y[agent] + r->move_amount * bt_compass[action - BT_NORTH][1];
        b->reach[agent] = BT_CLOSE;
        b->hand[agent] = b->wall_x[agent] = b->wall_y[agent] = 0;
    }
}

MC_INLINE int bt_interests_heuristic(const bt_battle *b, int healer, int unit) {
    if (b->health[unit] <= 0) return 0;
    return !healer || (!bt_is_healer(b, unit) && b->health[unit] < b->max_health[unit]);
}

/* SMAC's heuristic. With `approach`, a target that the mask forbids is walked toward. With `legal`
 * too, any action that the mask forbids is replaced: by the other axis, or else by stop. */
static int bt_heuristic(const bt_battle *b, int agent, int approach, int legal) {
    if (b->health[agent] <= 0) return BT_NOOP;
    int healer = bt_is_healer(b, agent), quarry = b->quarry[agent];
    int first = healer ? 0 : b->rules->allies, last = healer ? b->rules->allies : b->count;
    if (quarry == BT_NOBODY || !bt_interests_heuristic(b, healer, quarry)) {
        float nearest = INFINITY;
        quarry = BT_NOBODY;
        for (int i = first; i < last; i++) {
            float distance = bt_distance_squared(b, agent, i);
            if (distance < nearest && bt_interests_heuristic(b, healer, i))
                nearest = distance, quarry = i;
        }
        b->quarry[agent] = quarry;
    }
    if (quarry == BT_NOBODY) return legal ? BT_STOP : BT_NOOP;
    float range = bt_kind_of(b, agent)->mask_range;
    if (!approach || bt_distance_squared(b, agent, quarry) <= range * range)
        return BT_ATTACK + quarry - first;
    float dx = b->x[quarry] - b->x[agent], dy = b->y[quarry] - b->y[agent];
    int moves[2] = {dy > 0 ? BT_NORTH : BT_SOUTH, dx > 0 ? BT_EAST : BT_WEST};
    int wider = fabsf(dx) > fabsf(dy);
    if (!legal || bt_can_move(b, agent, moves[wider])) return moves[wider];
    return bt_can_move(b, agent, moves[!wider]) ? moves[!wider] : BT_STOP;
}

/* An enemy medivac stays with a patient until it is whole, and then takes the worst hurt nearby.
 * With nobody hurt it follows the nearest teammate that fights, or marches on like the rest. */
static void bt_choose_patient(const bt_battle *b, int healer) {
    int patient = b->target[healer];
    if (patient != BT_NOBODY && b->health[patient] < b->max_health[patient]) return;
    float least = INFINITY, nearest = INFINITY;
    bt_drop_target(b, healer);
    for (int i = b->rules->allies; i < b->count; i++) {
        if (b->health[i] <= 0 || !bt_kind_of(b, i)->biological) continue;
        float gap = bt_gap(b, healer, i);
        float share = gap <= BT_AUTOHEAL_RANGE ? b->health[i] / b->max_health[i] : 1;
        if (share == 1 && b->target[i] == BT_NOBODY) continue;
        if (share < least || (share == least && gap < nearest)) {
            least = share, nearest = gap;
            bt_set_target(b, healer, i);
        }
    }
}

MC_INLINE void bt_note_strength(const bt_battle *b, float *strength) {
    for (int i = 0; i < b->count; i++) strength[i] = b->health[i] + b->shield[i];
}

typedef struct {
    double battle, reward, max_reward; /* `battle` has no bonus and is not scaled */
    int decided;                       /* a side has fallen */
} bt_verdict;

/* Scores the change from `before`, each unit's health plus shield, and updates the status. */
MC_INLINE bt_verdict bt_judge(const bt_battle *b, const float *before) {
    const bt_rules *r = b->rules;
    const bt_scoring *s = &r->scoring;
    double losses[2], enemy_strength = 0;
    int standing[2];
    for (int side = 0; side < 2; side++) {
        double lost = 0;
        int deaths = 0, fighters = 0;
        for (int i = side ? r->allies : 0; i < (side ? b->count : r->allies); i++) {
            int alive = b->health[i] > 0;
            lost += before[i] - (b->health[i] + b->shield[i]);
            deaths += (before[i] > 0) & !alive;
            fighters += alive & !bt_is_healer(b, i);
            if (side) enemy_strength += b->max_health[i] + b->max_shield[i];
        }
        losses[side] = lost + s->death_value * deaths;
        standing[side] = fighters > 0;
    }
    int won = standing[0] && !standing[1];
    int beaten = !standing[0] && (standing[1] || s->medivacs_surrender);
    bt_verdict v = {.decided = !standing[0] || !standing[1]};
    if (s->sparse) v.battle = 0;
    else if (!s->only_positive) v.battle = losses[1] - s->negative_scale * losses[0];
    else v.battle = s->clip_at_zero && losses[1] < 0 ? 0 : fabs(losses[1]);
    v.reward = s->sparse ? won - beaten : v.battle + (won ? s->win : beaten ? s->defeat : 0);
    v.max_reward = s->death_value * r->enemies + s->win + enemy_strength;
    if (s->scaled) v.reward *= s->scale_rate / v.max_reward;
    b->status->won = won;
    b->status->timed_out = !v.decided && b->status->clock >= r->limit;
    return v;
}

#endif
