/* The passes of dense and recurrent layers, compiled once for each width of vector.
 *
 * Only the listed rows are worked on, a tile at a time, so that a tile goes through every layer
 * while it is in the cache. A "padded" row has zeros up to a multiple of PAD floats. */
#ifndef MARLCORE_LAYERS_H
#define MARLCORE_LAYERS_H

#include <math.h>
#include <stdint.h>

#include "marlcore_cpu.h"

#define PAD 16
#define TILE_ROWS 72

MC_INLINE int64_t padded(int64_t width) { return (width + PAD - 1) / PAD * PAD; }
MC_INLINE int64_t rows_of_tile(int64_t left) { return left < TILE_ROWS ? left : TILE_ROWS; }

/* out = a @ b, [rows, depth] by [depth, columns]. `columns` is a multiple of PAD. */
typedef struct {
    int64_t rows, depth, columns;
    const float *a, *b;
    int64_t a_row_step, a_depth_step; /* in floats */
    float *out;
    const float *bias; /* [columns], or NULL */
    int adds;          /* whether `out` is added to */
    int rectifies;
    const float *gate; /* like `out`, which becomes 0 where this is not positive; or NULL */
} product;

typedef struct {
    int64_t inputs, outputs;
    const float *weight, *bias; /* [inputs, padded] and [padded] */
    const float *transposed;    /* [outputs, padded inputs]; NULL if no gradient goes further down */
    float *weight_gradient, *bias_gradient;
} affine;

typedef struct {
    affine linear;
    int rectifies;
    const float *gain, *shift; /* of the layer normalisation, padded; or NULL */
    float *gain_gradient, *shift_gradient;
    /* For each row if `keeps`, and else for a tile: padded outputs, and with normalisation the
     * padded values before the gain and the inverse of each row's spread. */
    int keeps;
    float *values, *normal, *inverse;
} dense_layer;

typedef struct {
    dense_layer *layers;
    int64_t depth;
    const float *inputs; /* [any rows, inputs] */
    const int64_t *rows; /* ascending */
    int64_t count;
    float *tiles[3]; /* each has room for a tile of the widest padded layer */
} dense_pass;

typedef struct {
    affine of_input, of_memory; /* their outputs are the three gates, each padded */
    int64_t size;               /* of the memory */
    int64_t steps, envs, agents;
    const float *inputs;   /* [steps, envs * agents, inputs] */
    const uint8_t *starts; /* [steps, envs] */
    const int64_t *rows;   /* ascending, within [steps * envs * agents] */
    int64_t count;
    /* For each row if `keeps`, and else for a tile: the gates, the memory's share of the last one,
     * and the memory before the step. */
    int keeps;
    float *gates, *recalled, *before;
    float *tiles[4]; /* each has room for a tile of the gates or of the padded inputs */
} gru_pass;

typedef struct {
    void (*dense_forward)(const dense_pass *, float *outputs);
    void (*dense_backward)(const dense_pass *, const float *by_outputs, float *by_inputs);
    void (*gru_forward)(const gru_pass *, float *memory, float *outputs);
    void (*gru_backward)(const gru_pass *, const float *by_outputs, float *by_memory, float *by_inputs);
} layer_kernels;

#if defined(__aarch64__)
#include <arm_neon.h>
#define MULTIPLY_ADD(a, b, c) ((vec)vfmaq_f32((float32x4_t)(c), (float32x4_t)(a), (float32x4_t)(b)))
#define BLOCK_VECTORS 4
#else
#define MULTIPLY_ADD(a, b, c) ((a) * (b) + (c))
#define BLOCK_VECTORS 2
#endif
#define NAMED(name) name##_portable
#define TARGET
#define LANES 4
#include "layers_variant.h"

#if MC_X86
#define MULTIPLY_ADD(a, b, c) ((vec)_mm256_fmadd_ps((__m256)(a), (__m256)(b), (__m256)(c)))
#define BLOCK_VECTORS 2
#define NAMED(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#include "layers_variant.h"

#define MULTIPLY_ADD(a, b, c) ((vec)_mm512_fmadd_ps((__m512)(a), (__m512)(b), (__m512)(c)))
#define BLOCK_VECTORS 4
#define NAMED(name) name##_avx512
#define TARGET __attribute__((target("avx2,fma,avx512f,avx512dq")))
#define LANES 16
#include "layers_variant.h"
#endif

static const layer_kernels *best_layer_kernels(void) {
#if MC_X86
    if (mc_use_avx512()) return &kernels_avx512;
    if (mc_use_avx2() && __builtin_cpu_supports("fma")) return &kernels_avx2;
#endif
    return &kernels_portable;
}

#endif
