/* What happens to one unit at a time: attacks, healing and deaths. */
#ifndef BATTLE_WEAPONS_H
#define BATTLE_WEAPONS_H

#include "battle_world.h"

#define BT_SHIELD_DELAY 160.0f
#define BT_SHIELD_RATE (2.0f / 16)
#define BT_MAX_ENERGY 200.0f
#define BT_ENERGY_RATE (0.5625f / 16)
#define BT_HEAL_RATE (9.0f / 16)
#define BT_ENERGY_PER_HEALTH 0.33f
#define BT_NEW_PATIENT_ENERGY 5.0f
#define BT_BLAST_RADIUS 2.2f
#define BT_LINE_HALF_LENGTH 1.25f
#define BT_LINE_HALF_WIDTH 0.15f

/* Those killed in this tick. They still act in it, so that neither side shoots first. */
typedef struct { int count; int16_t units[BT_MAX_UNITS]; } bt_fallen;

MC_INLINE void bt_kill(const bt_battle *b, int unit, bt_fallen *fallen) {
    b->health[unit] = b->shield[unit] = 0;
    fallen->units[fallen->count++] = unit;
}

/* No weapon is weak enough to meet the game's floor of 0.5 damage a hit. */
MC_INLINE void bt_hit(const bt_battle *b, const bt_kind *weapon, int unit, bt_fallen *fallen) {
    if (b->health[unit] <= 0) return;
    float damage = weapon->damage[b->kind[unit]], absorbed = bt_min(damage, b->shield[unit]);
    b->shield[unit] -= absorbed;
    b->health[unit] -= bt_max(damage - absorbed - bt_kind_of(b, unit)->armour, 0);
    b->calm[unit] = 0;
    if (b->health[unit] <= 0) bt_kill(b, unit, fallen);
}

/* Hits each foe that comes within `width` of the segment `centre` +- `half_length` * (ux, uy). */
static void bt_splash(const bt_battle *b, int attacker, int centre, float ux, float uy,
                      float half_length, float width, bt_fallen *fallen) {
    const bt_kind *k = bt_kind_of(b, attacker);
    int allies = b->rules->allies, is_ally = attacker < allies;
    for (int i = is_ally ? allies : 0; i < (is_ally ? b->count : allies); i++) {
        float dx = b->x[i] - b->x[centre], dy = b->y[i] - b->y[centre];
        float along = bt_clamp(dx * ux + dy * uy, -half_length, half_length);
        float touch = width + b->radius[i];
        dx -= along * ux, dy -= along * uy;
        if (dx * dx + dy * dy <= touch * touch && (k->targets & bt_kind_of(b, i)->planes))
            bt_hit(b, k, i, fallen);
    }
}

MC_INLINE void bt_heal(const bt_battle *b, int healer, int patient) {
    if (b->victim[healer] != patient && b->energy[healer] < BT_NEW_PATIENT_ENERGY) return;
    float amount = bt_min(BT_HEAL_RATE, b->energy[healer] / BT_ENERGY_PER_HEALTH);
    float health = bt_min(b->health[patient] + amount, b->max_health[patient]);
    float cost = (health - b->health[patient]) * BT_ENERGY_PER_HEALTH;
    b->energy[healer] = bt_max(b->energy[healer] - cost, 0);
    b->health[patient] = health;
    b->victim[healer] = patient;
}

MC_INLINE void bt_enter(const bt_battle *b, int unit, int phase, int ticks) {
    b->phase[unit] = phase;
    b->wait[unit] = ticks;
}

/* Breaks off an attack. A shot in flight goes on, and one not yet fired costs no cooldown. */
MC_INLINE void bt_interrupt(const bt_battle *b, int unit) {
    if (b->phase[unit] == BT_WINDING_UP) b->cooldown[unit] = 0;
    if (b->phase[unit] >= BT_WINDING_UP) bt_enter(b, unit, BT_READY, 0);
}

MC_INLINE void bt_release(const bt_battle *b, int unit, int victim, bt_fallen *fallen) {
    const bt_kind *k = bt_kind_of(b, unit);
    bt_enter(b, unit, BT_READY, 0);
    if (k->shot_speed > 0) {
        float flight = bt_max(bt_gap(b, unit, victim), 0) / k->shot_speed;
        bt_enter(b, unit, BT_IN_FLIGHT, 1 + (int)flight);
    } else if (k->weapon == BT_DIRECT) {
        bt_hit(b, k, victim, fallen);
        if (k->second_hit) bt_enter(b, unit, BT_SECOND_HIT, k->second_hit);
    } else if (k->weapon == BT_LINE) {
        float length = bt_max(sqrtf(bt_distance_squared(b, unit, victim)), 1e-6f);
        float ux = (b->y[unit] - b->y[victim]) / length, uy = (b->x[victim] - b->x[unit]) / length;
        for (int beam = 0; beam < 2; beam++)
            bt_splash(b, unit, victim, ux, uy, BT_LINE_HALF_LENGTH, BT_LINE_HALF_WIDTH, fallen);
    } else if (b->health[unit] > 0) {
        bt_kill(b, unit, fallen); /* a baneling bursts however it dies */
    }
}

/* Runs when a unit is ready with its target in reach, or when its `wait` runs out. */
MC_INLINE void bt_act(const bt_battle *b, int unit, mc_rng *rng, bt_fallen *fallen) {
    const bt_kind *k = bt_kind_of(b, unit);
    int phase = b->phase[unit], victim = phase == BT_READY ? b->target[unit] : b->victim[unit];
    if (phase == BT_READY) {
        if (b->health[victim] <= 0) return;
        if (k->weapon == BT_HEAL) {
            bt_heal(b, unit, victim);
            return;
        }
        b->victim[unit] = victim;
        b->cooldown[unit] += k->period + (float)mc_uniform(rng, -1, 2);
        if (k->windup) bt_enter(b, unit, BT_WINDING_UP, k->windup);
        else bt_release(b, unit, victim, fallen);
    } else if (phase != BT_IN_FLIGHT &&
               (b->health[victim] <= 0 || bt_gap(b, unit, victim) > k->range + k->slop)) {
        bt_interrupt(b, unit);
    } else if (phase == BT_WINDING_UP) {
        bt_release(b, unit, victim, fallen);
    } else {
        bt_hit(b, k, victim, fallen);
        bt_enter(b, unit, BT_READY, 0);
    }
}

/* An ally then stands still, and an enemy marches on. */
MC_INLINE void bt_drop_target(const bt_battle *b, int unit) {
    b->target[unit] = b->engaged[unit] = BT_NOBODY;
    b->reach[unit] = unit < b->rules->allies ? BT_STAY : BT_CLOSE;
}

MC_INLINE void bt_set_target(const bt_battle *b, int unit, int target) {
    b->target[unit] = target;
    b->reach[unit] = b->range[unit] + b->radius[unit] + b->radius[target];
}

static void bt_bury(const bt_battle *b, bt_fallen *fallen) {
    for (int n = 0; n < fallen->count; n++) { /* a blast may lengthen the list */
        int dead = fallen->units[n];
        if (bt_kind_of(b, dead)->weapon == BT_BLAST)
            bt_splash(b, dead, dead, 0, 0, 0, BT_BLAST_RADIUS, fallen);
        bt_interrupt(b, dead);
        bt_drop_target(b, dead);
        for (int i = 0; i < b->count; i++)
            if (b->target[i] == dead) bt_drop_target(b, i);
    }
}

#endif
