/* The arithmetic of `swarm`:
 *   angles.h    trigonometry that vectorises
 *   flight.h    flight, fire cones and the observed values
 *   scripts.h   both teams' scripted policies
 *   copying.h   writing large batches of observations
 * Each kernel is compiled for every instruction set from one source, and all give the same bits. */
#ifndef SWARM_H
#define SWARM_H

#include "copying.h"
#include "scripts.h"

typedef struct {
    void (*load)(Fleet *, int, int, const float *, const float *, const uint8_t *);
    void (*store)(const Fleet *, float *, float *);
    void (*read_controls)(Fleet *, int, int, const float *);
    void (*fly)(Fleet *);
    void (*find_targets)(const Fleet *, int32_t *);
    void (*describe)(const Fleet *, float *);
    void (*script_blues)(Fleet *);
    void (*script_reds)(Fleet *);
    int (*count_strays)(const Fleet *);
} Kernels;

#define DEFINE_KERNELS(name, TARGET)                                                             \
    static TARGET void name##_load(Fleet *f, int blues, int reds, const float *positions,        \
                                   const float *velocities, const uint8_t *fates) {              \
        load_fleet(f, blues, reds, positions, velocities, fates);                                \
    }                                                                                            \
    static TARGET void name##_store(const Fleet *f, float *positions, float *velocities) {       \
        store_fleet(f, positions, velocities);                                                   \
    }                                                                                            \
    static TARGET void name##_controls(Fleet *f, int first, int count, const float *actions) {   \
        read_controls(f, first, count, actions);                                                 \
    }                                                                                            \
    static TARGET void name##_fly(Fleet *f) { fly(f); }                                          \
    static TARGET void name##_targets(const Fleet *f, int32_t *found) { find_targets(f, found); }\
    static TARGET void name##_describe(const Fleet *f, float *rows) { describe(f, rows); }       \
    static TARGET void name##_blues(Fleet *f) { script_blues(f); }                               \
    static TARGET void name##_reds(Fleet *f) { script_reds(f); }                                 \
    static TARGET int name##_strays(const Fleet *f) { return count_strays(f); }                  \
    static const Kernels name = {name##_load,  name##_store,   name##_controls,                  \
                                 name##_fly,   name##_targets, name##_describe,                  \
                                 name##_blues, name##_reds,    name##_strays};

DEFINE_KERNELS(portable_kernels, )
DEFINE_KERNELS(avx2_kernels, MC_AVX2)

static inline const Kernels *choose_kernels(void) {
    return mc_use_avx2() ? &avx2_kernels : &portable_kernels;
}

#endif
