/* Attacks, healing and deaths, for one unit at a time. */
#ifndef BATTLE_WEAPONS_H
#define BATTLE_WEAPONS_H

#include "world.h"

#define HEAL_RATE (9.0f / 16)
#define ENERGY_PER_HEALTH 0.33f
#define NEW_PATIENT_ENERGY 5.0f
#define BLAST_RADIUS 2.2f
#define BEAM_HALF_LENGTH 1.25f
#define BEAM_HALF_WIDTH 0.15f

/* The units killed in this tick. They still act in it, so that neither side shoots first. */
typedef struct { int count; int16_t units[MAX_UNITS]; } Fallen;

MC_INLINE void kill_unit(const Battle *battle, int unit, Fallen *fallen) {
    battle->health[unit] = battle->shield[unit] = 0;
    fallen->units[fallen->count++] = unit;
}

/* No weapon is weak enough to meet the game's floor of 0.5 damage a hit. */
MC_INLINE void hit_unit(const Battle *battle, const UnitKind *attacker, int unit, Fallen *fallen) {
    if (!is_alive(battle, unit)) return;
    float damage = attacker->damage[battle->kind[unit]];
    float absorbed = lesser(damage, battle->shield[unit]);
    battle->shield[unit] -= absorbed;
    battle->health[unit] -= greater(damage - absorbed - kind_of(battle, unit)->armour, 0);
    battle->ticks_since_hit[unit] = 0;
    if (!is_alive(battle, unit)) kill_unit(battle, unit, fallen);
}

/* Hits each foe within `width` of a segment. The segment runs through the unit `centre`, for
 * `half_length` each way along the unit vector (along_x, along_y). */
static inline void splash(const Battle *battle, int attacker, int centre, float along_x,
                          float along_y, float half_length, float width, Fallen *fallen) {
    const UnitKind *kind = kind_of(battle, attacker);
    int allies = battle->rules->allies, is_ally = attacker < allies;
    for (int foe = is_ally ? allies : 0; foe < (is_ally ? battle->count : allies); foe++) {
        float dx = battle->x[foe] - battle->x[centre], dy = battle->y[foe] - battle->y[centre];
        float along = clamp(dx * along_x + dy * along_y, -half_length, half_length);
        float limit = width + battle->radius[foe];
        dx -= along * along_x;
        dy -= along * along_y;
        if (dx * dx + dy * dy <= limit * limit &&
            kind->target_planes & kind_of(battle, foe)->planes)
            hit_unit(battle, kind, foe, fallen);
    }
}

/* A healer's `victim` is its last patient. */
MC_INLINE void heal_unit(const Battle *battle, int healer, int patient) {
    if (battle->victim[healer] != patient && battle->energy[healer] < NEW_PATIENT_ENERGY) return;
    float amount = lesser(HEAL_RATE, battle->energy[healer] / ENERGY_PER_HEALTH);
    float health = lesser(battle->health[patient] + amount, battle->max_health[patient]);
    float cost = (health - battle->health[patient]) * ENERGY_PER_HEALTH;
    battle->energy[healer] = greater(battle->energy[healer] - cost, 0);
    battle->health[patient] = health;
    battle->victim[healer] = patient;
}

MC_INLINE void enter_phase(const Battle *battle, int unit, int phase, int ticks) {
    battle->phase[unit] = phase;
    battle->countdown[unit] = ticks;
}

/* Breaks off an attack. A shot in flight goes on, and one not yet fired costs no cooldown. */
MC_INLINE void interrupt_attack(const Battle *battle, int unit) {
    if (battle->phase[unit] == PHASE_WINDING_UP) battle->cooldown[unit] = 0;
    if (battle->phase[unit] >= PHASE_WINDING_UP) enter_phase(battle, unit, PHASE_READY, 0);
}

MC_INLINE void fire_weapon(const Battle *battle, int unit, int victim, Fallen *fallen) {
    const UnitKind *kind = kind_of(battle, unit);
    enter_phase(battle, unit, PHASE_READY, 0);
    if (kind->shot_speed > 0) {
        float flight = greater(gap_between(battle, unit, victim), 0) / kind->shot_speed;
        enter_phase(battle, unit, PHASE_IN_FLIGHT, 1 + (int)flight);
    } else if (kind->weapon == WEAPON_DIRECT) {
        hit_unit(battle, kind, victim, fallen);
        if (kind->second_hit) enter_phase(battle, unit, PHASE_SECOND_HIT, kind->second_hit);
    } else if (kind->weapon == WEAPON_LINE) { /* Two beams sweep across the line of fire. */
        float length = greater(sqrtf(distance_squared(battle, unit, victim)), 1e-6f);
        float along_x = (battle->y[unit] - battle->y[victim]) / length;
        float along_y = (battle->x[victim] - battle->x[unit]) / length;
        for (int beam = 0; beam < 2; beam++)
            splash(battle, unit, victim, along_x, along_y, BEAM_HALF_LENGTH, BEAM_HALF_WIDTH,
                   fallen);
    } else if (is_alive(battle, unit)) {
        kill_unit(battle, unit, fallen); /* A baneling bursts however it dies. */
    }
}

/* Runs when a unit is ready with its target in reach, or when its countdown ends. */
MC_INLINE void advance_attack(const Battle *battle, int unit, mc_rng *rng, Fallen *fallen) {
    const UnitKind *kind = kind_of(battle, unit);
    int phase = battle->phase[unit];
    int victim = phase == PHASE_READY ? battle->target[unit] : battle->victim[unit];
    if (phase == PHASE_READY) {
        if (!is_alive(battle, victim)) return;
        if (kind->weapon == WEAPON_HEAL) {
            heal_unit(battle, unit, victim);
            return;
        }
        battle->victim[unit] = victim;
        battle->cooldown[unit] += kind->period + (float)mc_uniform(rng, -1, 2);
        if (kind->windup) enter_phase(battle, unit, PHASE_WINDING_UP, kind->windup);
        else fire_weapon(battle, unit, victim, fallen);
    } else if (phase != PHASE_IN_FLIGHT &&
               (!is_alive(battle, victim) ||
                gap_between(battle, unit, victim) > kind->range + kind->range_slack)) {
        interrupt_attack(battle, unit);
    } else if (phase == PHASE_WINDING_UP) {
        fire_weapon(battle, unit, victim, fallen);
    } else {
        hit_unit(battle, kind, victim, fallen);
        enter_phase(battle, unit, PHASE_READY, 0);
    }
}

/* Without a target an ally stands still, and an enemy marches on. */
MC_INLINE void drop_target(const Battle *battle, int unit) {
    battle->target[unit] = battle->engaged[unit] = NOBODY;
    battle->reach[unit] = unit < battle->rules->allies ? UNLIMITED_REACH : ARRIVAL_MARGIN;
}

MC_INLINE void set_target(const Battle *battle, int unit, int target) {
    battle->target[unit] = target;
    battle->reach[unit] = battle->range[unit] + battle->radius[unit] + battle->radius[target];
}

/* Bursts the fallen banelings, and ends every order that involves a fallen unit. */
static inline void remove_fallen(const Battle *battle, Fallen *fallen) {
    for (int i = 0; i < fallen->count; i++) { /* A blast may lengthen the list. */
        int dead = fallen->units[i];
        if (kind_of(battle, dead)->weapon == WEAPON_BLAST)
            splash(battle, dead, dead, 0, 0, 0, BLAST_RADIUS, fallen);
        interrupt_attack(battle, dead);
        drop_target(battle, dead);
        for (int unit = 0; unit < battle->count; unit++)
            if (battle->target[unit] == dead) drop_target(battle, unit);
    }
}

#endif
