/* The rules of `smax`. This header holds the structs, and is what core.pyx includes.
 *
 *   starts.h    who fights in an episode, and where each unit starts
 *   field.h     the units as rows of numbers, for the length of one step
 *   orders.h    from actions to orders, and the script
 *   step.h      a step: the orders, then its ticks, then its rewards
 *   views.h     observations, masks and the state
 *
 * portable.c, avx2.c and avx512.c each compile the last four with their own vectors. All give the
 * same bits, because every lane is computed alone and every sum runs over units in their order. */
#ifndef SMAX_H
#define SMAX_H

#include "marlcore.h"
#include "marlcore_cpu.h"

enum { MAX_SIDE = 128, MAX_TYPES = 32 };
/* Up to this many envs are stepped together, so that each one's waits overlap the others' work. */
enum { MAX_PLAYS = 4 };
/* The discrete actions. Attacks follow them, one for each foe. */
enum { NORTH, EAST, SOUTH, WEST, STOP, FIRST_ATTACK };
/* An observation has this many features of a unit before those of its type. */
enum { SEEN_FEATURES = 7, OWN_FEATURES = 4 };
enum { SECTORS = 32, UNITS_PER_SECTOR = 2 };
/* A unit's draws in a step are two for its order, and then one for each tick. */
enum { ORDER_DRAWS = 2 };

typedef struct {
    float speed, damage, range, sight, radius, health, cooldown;
} UnitType;

/* A row of the array "units". Allies come first. */
typedef struct {
    float type, x, y, health, cooldown;
    float move_x, move_y; /* The last order's direction, of length 1 at full speed. */
    float target;         /* The index among its foes of the last order's target, or -1. */
    float goal_x, goal_y; /* Where the script heads while it sees no foe. */
} Unit;

typedef struct {
    const UnitType *types;
    const uint8_t *line_up; /* [unit]: each one's type, unless those are drawn. */
    int type_count, units, agents;
    int first[2], count[2]; /* Of each side's units. */
    int ticks;              /* In a step. */
    float tick_seconds, width, height;
    int draws_types, draws_formations, conic, continuous, random_targets;
    int earlier; /* The rules of JaxMARL 0.1. */
} Rules;

/* One env's part in a step. */
typedef struct {
    Unit *units;
    ptrdiff_t env;
    uint64_t key;         /* The step's draws are hashes of this. */
    const float *imposed; /* Or else they are these, [unit, ORDER_DRAWS + tick]. */
    int walls_kill, enemy_shoots;
    /* The step fills these in, for each side. */
    float health_lost[2]; /* The sum of the shares of their full health that its units lost. */
    int survivors[2];
} Play;

/* The entry points of one instruction set. */
typedef struct {
    const char *name;
    void (*separate)(const Rules *rules, Unit *units);
    void (*step)(const Rules *rules, Play *plays, int count, const mc_step *step);
    /* Writes the discrete actions of all agents. */
    void (*script)(const Rules *rules, const Play *play, int64_t *actions);
    void (*observe)(const Rules *rules, const Unit *units, int shows_orders, const mc_frame *frame,
                    ptrdiff_t env);
} SmaxKernels;

extern const SmaxKernels smax_portable, smax_avx2, smax_avx512;

static inline const SmaxKernels *choose_kernels(const Rules *rules) {
#if MC_X86
    if (mc_use_avx512() && rules->units > 8) return &smax_avx512;
    if (mc_use_avx2()) return &smax_avx2;
#endif
    return &smax_portable;
}

/* A number from 0 to below 1. It depends on no other draw, so none is made until it is needed. */
MC_INLINE float draw(const Rules *rules, const Play *play, int unit, int which) {
    int index = unit * (ORDER_DRAWS + rules->ticks) + which;
    if (play->imposed) return play->imposed[index];
    uint64_t bits = play->key + index * 0x9e3779b97f4a7c15; /* Vigna's SplitMix64 */
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return (int32_t)(bits >> 40) * 0x1p-24f;
}

MC_INLINE const UnitType *type_of(const Rules *rules, const Unit *unit) {
    return rules->types + (int)unit->type;
}

/* Enemies number the allies backwards, in actions and observations. This turns a foe's place in
 * that order into its index among the foes, and back. */
MC_INLINE int as_listed(const Rules *rules, int side, int foe) {
    return side ? rules->count[0] - 1 - foe : foe;
}

#endif
