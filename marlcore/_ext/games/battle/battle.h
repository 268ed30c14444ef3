/* The rules of `battle`. This header is what core.pyx includes.
 *
 * Code that treats one unit at a time:
 *   world.h     the structs, and the rows that hold an env's units
 *   spawn.h     who fights in an episode, and where each unit starts
 *   orders.h    from actions to orders, and SMAC's heuristic
 *   weapons.h   attacks, healing and deaths
 *   routes.h    shortest paths over rugged terrain
 *   scoring.h   the reward and the ending of a step
 *
 * Code that treats a vector of units at a time:
 *   step.h      a step: the orders, then its ticks, then its score
 *   tick.h      what the stages of a tick share
 *   enemy.h     the enemy's choice of targets
 *   walking.h   courses, steps and recovery
 *   bodies.h    collisions; neighbours.h or neighbours_avx512.h finds who touches whom
 *   views.h     observations, masks and the state
 *
 * portable.c, avx2.c and avx512.c each compile the second group with their own vectors. All three
 * give the same bits, because every lane is computed alone and every sum runs over units in the
 * order of their slots. */
#ifndef BATTLE_H
#define BATTLE_H

#include "orders.h"
#include "routes.h"
#include "scoring.h"
#include "spawn.h"

/* AVX-512 serves rows up to this long. */
enum { AVX512_MAX_UNITS = 128 };

/* Up to this many envs are stepped together. */
enum { MAX_PLAYS = 4 };

/* One env's part in a step. */
typedef struct {
    Battle battle;
    Episode episode;
    const int64_t *actions; /* [agent] */
    int repeated;           /* An action that its mask now forbids is to be a stop. */
    mc_rng *rng;
    Verdict verdict; /* The step fills this in. */
} Play;

/* The entry points of one instruction set. */
typedef struct {
    const char *name;
    void (*step)(Play *plays, int count);
    /* `obs` is [agent, obs_size] and `masks` is [agent, actions]. */
    void (*observe)(const Battle *battle, float *obs, uint8_t *masks, float *state);
} Kernels;

extern const Kernels battle_portable, battle_avx2, battle_avx512;

static inline const Kernels *choose_kernels(const Rules *rules) {
#if MC_X86
    if (mc_use_avx512() && rules->stride >= 16 && rules->stride <= AVX512_MAX_UNITS)
        return &battle_avx512;
    if (mc_use_avx2()) return &battle_avx2;
#endif
    return &battle_portable;
}

#endif
