/* What a compiled game sees of the batch, and its random numbers. Documented in game.pxd. */
#ifndef MARLCORE_H
#define MARLCORE_H

#include <math.h>
#include <stddef.h>
#include <stdint.h>

/* Rises whenever this file or game.pxd changes in a way that a built module would notice. */
#define MARLCORE_ABI 1

/* One array of the batch: env e's row starts at data + e * stride. */
typedef struct { char *data; ptrdiff_t stride; } mc_column;

/* Where one agent's leaf lies: a column, and a byte offset within each of its rows. */
typedef struct { ptrdiff_t column, offset; } mc_place;

typedef struct {
    const mc_column *columns;
    const mc_place *obs; /* [agent, leaves] */
    const mc_place *masks; /* [agent] */
    ptrdiff_t leaves, first_state, first_info, agents;
    uint8_t *alive, *active; /* [env, agent] */
    const int32_t *steps; /* [env] */
    int is_final;
} mc_frame;

typedef struct {
    const mc_column *columns;
    const mc_place *actions; /* [agent, leaves] */
    ptrdiff_t leaves, agents;
    float *reward; /* [env, agent] */
    uint8_t *terminated, *truncated; /* [env, agent] */
    const int32_t *steps; /* [env] */
} mc_step;

static inline void *mc_row(const mc_column *column, ptrdiff_t env) {
    return column->data + env * column->stride;
}
static inline void *mc_at(const mc_column *columns, mc_place place, ptrdiff_t env) {
    return (char *)mc_row(columns + place.column, env) + place.offset;
}
static inline void *mc_obs(const mc_frame *f, ptrdiff_t env, ptrdiff_t agent, ptrdiff_t leaf) {
    return mc_at(f->columns, f->obs[agent * f->leaves + leaf], env);
}
static inline uint8_t *mc_mask(const mc_frame *f, ptrdiff_t env, ptrdiff_t agent) {
    return (uint8_t *)mc_at(f->columns, f->masks[agent], env);
}
static inline void *mc_state(const mc_frame *f, ptrdiff_t env, ptrdiff_t leaf) {
    return mc_row(f->columns + f->first_state + leaf, env);
}
static inline void *mc_info(const mc_frame *f, ptrdiff_t env, ptrdiff_t entry) {
    return mc_row(f->columns + f->first_info + entry, env);
}
static inline uint8_t *mc_alive(const mc_frame *f, ptrdiff_t env) {
    return f->alive + env * f->agents;
}
static inline uint8_t *mc_active(const mc_frame *f, ptrdiff_t env) {
    return f->active + env * f->agents;
}
static inline const void *mc_action(const mc_step *s, ptrdiff_t env, ptrdiff_t agent,
                                    ptrdiff_t leaf) {
    return mc_at(s->columns, s->actions[agent * s->leaves + leaf], env);
}
static inline float *mc_reward(const mc_step *s, ptrdiff_t env) {
    return s->reward + env * s->agents;
}
static inline uint8_t *mc_terminated(const mc_step *s, ptrdiff_t env) {
    return s->terminated + env * s->agents;
}
static inline uint8_t *mc_truncated(const mc_step *s, ptrdiff_t env) {
    return s->truncated + env * s->agents;
}

/* Chris Doty-Humphrey's SFC64 generator, the one that NumPy offers under that name. */
typedef struct { uint64_t a, b, c, counter; } mc_rng;

static inline uint64_t mc_bits(mc_rng *r) {
    uint64_t result = r->a + r->b + r->counter++;
    r->a = r->b ^ (r->b >> 11);
    r->b = r->c * 9;
    r->c = ((r->c << 24) | (r->c >> 40)) + result;
    return result;
}
static inline void mc_seed(mc_rng *r, uint64_t seed) {
    r->a = r->b = r->c = seed;
    r->counter = 1;
    for (int i = 0; i < 16; i++) mc_bits(r); /* until neighbouring seeds share nothing */
}
static inline double mc_uniform(mc_rng *r, double low, double high) {
    return low + (high - low) * ((double)(int64_t)(mc_bits(r) >> 11) * 0x1p-53);
}
/* The bias is below n / 2^64. */
static inline uint64_t mc_below(mc_rng *r, uint64_t n) {
    return (uint64_t)(((unsigned __int128)mc_bits(r) * n) >> 64);
}
static inline double mc_normal(mc_rng *r) {
    double x, y, square;
    do {
        x = mc_uniform(r, -1, 1);
        y = mc_uniform(r, -1, 1);
        square = x * x + y * y;
    } while (square >= 1 || square == 0);
    return x * sqrt(-2 * log(square) / square);
}

#endif
