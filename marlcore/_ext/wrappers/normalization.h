/* The two passes of NormalizeObservation over float32 rows of `width` features.

   Each feature is summed alone and in the order of the rows, so every vector width gives the same
   bits. The AVX2 functions are the portable ones, compiled again. */
#include <stddef.h>
#include <stdint.h>

#include "marlcore_cpu.h"

/* Sums stay in float32 for this many rows, and are then added to the doubles. */
#define ROWS_IN_A_BLOCK 64

/* Adds the counted rows' deviations from `center`, and their squares, to `sums`: [2, width].
   `block` is scratch of that shape. */
MC_INLINE void sum_deviations_body(const float *restrict rows, const uint8_t *counted, ptrdiff_t count,
                                   ptrdiff_t width, const float *restrict center,
                                   float *restrict block, double *restrict sums) {
    for (ptrdiff_t first = 0; first < count; first += ROWS_IN_A_BLOCK) {
        ptrdiff_t stop = first + ROWS_IN_A_BLOCK < count ? first + ROWS_IN_A_BLOCK : count;
        memset(block, 0, 2 * width * sizeof(float));
        for (ptrdiff_t row = first; row < stop; row++) {
            if (!counted[row]) continue;
            for (ptrdiff_t i = 0; i < width; i++) {
                float deviation = rows[row * width + i] - center[i];
                block[i] += deviation;
                block[width + i] += deviation * deviation;
            }
        }
        for (ptrdiff_t i = 0; i < 2 * width; i++) sums[i] += block[i];
    }
}

/* A row that is all zeros, of an agent who is not alive, stays so. */
MC_INLINE void standardize_body(const float *restrict rows, const uint8_t *alive, ptrdiff_t count,
                                ptrdiff_t width, const float *restrict mean,
                                const float *restrict scale, float clip, float *restrict out) {
    for (ptrdiff_t row = 0; row < count; row++, rows += width, out += width) {
        int shown = alive[row];
        if (!shown)
            for (ptrdiff_t i = 0; i < width; i++) shown |= rows[i] != 0;
        if (!shown) {
            memset(out, 0, width * sizeof(float));
            continue;
        }
        for (ptrdiff_t i = 0; i < width; i++) {
            float value = (rows[i] - mean[i]) * scale[i];
            value = -clip > value ? -clip : value;
            out[i] = clip < value ? clip : value;
        }
    }
}

MC_AVX2 static void sum_deviations_avx2(const float *rows, const uint8_t *counted, ptrdiff_t count,
                                        ptrdiff_t width, const float *center, float *block,
                                        double *sums) {
    sum_deviations_body(rows, counted, count, width, center, block, sums);
}

MC_AVX2 static void standardize_avx2(const float *rows, const uint8_t *alive, ptrdiff_t count,
                                     ptrdiff_t width, const float *mean, const float *scale,
                                     float clip, float *out) {
    standardize_body(rows, alive, count, width, mean, scale, clip, out);
}

static void sum_deviations_portable(const float *rows, const uint8_t *counted, ptrdiff_t count,
                                    ptrdiff_t width, const float *center, float *block,
                                    double *sums) {
    sum_deviations_body(rows, counted, count, width, center, block, sums);
}

static void standardize_portable(const float *rows, const uint8_t *alive, ptrdiff_t count,
                                 ptrdiff_t width, const float *mean, const float *scale, float clip,
                                 float *out) {
    standardize_body(rows, alive, count, width, mean, scale, clip, out);
}
