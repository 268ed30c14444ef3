/* Gathers frames of features, and standardises them for a network in the same pass. */
#ifndef MARLCORE_STANDARDISING_H
#define MARLCORE_STANDARDISING_H

#include <stdint.h>

#include "marlcore_cpu.h"

typedef struct {
    const void *values;    /* [any frames, slots, width] */
    const int64_t *frames; /* [count] */
    const uint8_t *alive;  /* [count, agents], or NULL for all */
    int64_t count, slots, first_slot, agents, width;
    int64_t names; /* 0, or `agents` for a one-hot of each row's agent after its features */
    const void *mean, *scale; /* [width]: double for values that are, and else float */
    float clip;
    float *out; /* [count, agents, width + names]; zeros where not alive */
} standardising;

#define STANDARDISER(attributes, name, stored, wide)                                               \
    attributes static void name(const standardising *job) {                                        \
        const int64_t width = job->width, agents = job->agents, names = job->names;                \
        const wide *restrict mean = job->mean, *restrict scale = job->scale;                       \
        const stored *values = (const stored *)job->values + job->first_slot * width;              \
        const size_t ahead = agents * width < 1024 ? agents * width : 1024;                        \
        const float clip = job->clip;                                                              \
        float *restrict out = job->out;                                                            \
        for (int64_t i = 0; i < job->count; i++) {                                                 \
            const stored *restrict row = values + job->frames[i] * job->slots * width;             \
            if (i + 2 < job->count)                                                                \
                mc_prefetch(values + job->frames[i + 2] * job->slots * width, ahead * sizeof(stored)); \
            for (int64_t agent = 0; agent < agents; agent++, row += width, out += width + names) { \
                if (job->alive && !job->alive[i * agents + agent]) {                               \
                    memset(out, 0, (width + names) * sizeof(float));                               \
                    continue;                                                                      \
                }                                                                                  \
                for (int64_t at = 0; at < width; at++) {                                           \
                    float value = (float)((row[at] - mean[at]) * scale[at]);                       \
                    value = value > clip ? clip : value;                                           \
                    out[at] = value < -clip ? -clip : value;                                       \
                }                                                                                  \
                for (int64_t at = 0; at < names; at++) out[width + at] = at == agent;              \
            }                                                                                      \
        }                                                                                          \
    }
STANDARDISER(, floats_portable, float, float)
STANDARDISER(, doubles_portable, double, double)
STANDARDISER(, bytes_portable, uint8_t, float)
STANDARDISER(MC_AVX2, floats_avx2, float, float)
STANDARDISER(MC_AVX2, doubles_avx2, double, double)
STANDARDISER(MC_AVX2, bytes_avx2, uint8_t, float)

/* `item_bytes` tells the values' type: uint8, float or double. */
static void standardise_frames(const standardising *job, int item_bytes, int avx2) {
    if (item_bytes == 1) (avx2 ? bytes_avx2 : bytes_portable)(job);
    else if (item_bytes == 4) (avx2 ? floats_avx2 : floats_portable)(job);
    else (avx2 ? doubles_avx2 : doubles_portable)(job);
}

#endif
