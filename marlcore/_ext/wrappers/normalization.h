/* The two passes of NormalizeObservation over float32 rows of `width` features.

   Each feature is summed alone and in the order of the rows, so every vector width gives the same
   bits. The AVX2 functions are the portable ones, compiled again. */
#include <stddef.h>
#include <stdint.h>

#include "marlcore_cpu.h"

/* Sums stay in float32 for this many rows, and are then added to the doubles. */
#define ROWS_IN_A_BLOCK 64
#define LANES 8

/* Sums `lanes` features of a block's counted rows, in registers. */
MC_INLINE void sum_lanes(const float *restrict rows, const uint8_t *counted, ptrdiff_t count,
                         ptrdiff_t width, const float *restrict center, int lanes,
                         float *restrict plain, float *restrict squares) {
    for (int i = 0; i < lanes; i++) plain[i] = squares[i] = 0;
    for (ptrdiff_t row = 0; row < count; row++) {
        if (!counted[row]) continue;
#pragma GCC unroll 1
        for (int i = 0; i < lanes; i++) {
            float deviation = rows[row * width + i] - center[i];
            plain[i] += deviation;
            squares[i] += deviation * deviation;
        }
    }
}

/* Adds the counted rows' deviations from `center`, and their squares, to `sums`: [2, width]. */
MC_INLINE void sum_deviations_body(const float *rows, const uint8_t *counted, ptrdiff_t count,
                                   ptrdiff_t width, const float *center, double *sums) {
    float plain[LANES], squares[LANES];
    for (ptrdiff_t first = 0; first < count; first += ROWS_IN_A_BLOCK) {
        ptrdiff_t block = count - first < ROWS_IN_A_BLOCK ? count - first : ROWS_IN_A_BLOCK;
        const float *start = rows + first * width;
        for (ptrdiff_t done = 0; done < width; done += LANES) {
            /* The last features are summed with some that are done, to fill the vector. */
            ptrdiff_t at = width < LANES || done + LANES <= width ? done : width - LANES;
            if (width < LANES)
                sum_lanes(start, counted + first, block, width, center, width, plain, squares);
            else
                sum_lanes(start + at, counted + first, block, width, center + at, LANES, plain,
                          squares);
            for (ptrdiff_t i = done; i < width && i < done + LANES; i++) {
                sums[i] += plain[i - at];
                sums[width + i] += squares[i - at];
            }
        }
    }
}

MC_INLINE void standardize_lanes(const float *restrict row, const float *restrict mean,
                                 const float *restrict scale, float clip, ptrdiff_t lanes,
                                 float *restrict out) {
#pragma GCC unroll 1
    for (ptrdiff_t i = 0; i < lanes; i++) {
        float value = (row[i] - mean[i]) * scale[i];
        value = -clip > value ? -clip : value;
        out[i] = clip < value ? clip : value;
    }
}

/* A row that is all zeros, of an agent who is not alive, stays so. */
MC_INLINE void standardize_body(const float *rows, const uint8_t *alive, ptrdiff_t count,
                                ptrdiff_t width, const float *mean, const float *scale, float clip,
                                float *out) {
    ptrdiff_t last = width - LANES;
    for (ptrdiff_t row = 0; row < count; row++, rows += width, out += width) {
        int shown = alive[row];
        if (!shown)
            for (ptrdiff_t i = 0; i < width; i++) shown |= rows[i] != 0;
        if (!shown) {
            memset(out, 0, width * sizeof(float));
        } else if (last < 0) {
            standardize_lanes(rows, mean, scale, clip, width, out);
        } else {
            for (ptrdiff_t at = 0; at < last; at += LANES)
                standardize_lanes(rows + at, mean + at, scale + at, clip, LANES, out + at);
            standardize_lanes(rows + last, mean + last, scale + last, clip, LANES, out + last);
        }
    }
}

MC_AVX2 static void sum_deviations_avx2(const float *rows, const uint8_t *counted, ptrdiff_t count,
                                        ptrdiff_t width, const float *center, double *sums) {
    sum_deviations_body(rows, counted, count, width, center, sums);
}

MC_AVX2 static void standardize_avx2(const float *rows, const uint8_t *alive, ptrdiff_t count,
                                     ptrdiff_t width, const float *mean, const float *scale,
                                     float clip, float *out) {
    standardize_body(rows, alive, count, width, mean, scale, clip, out);
}

static void sum_deviations_portable(const float *rows, const uint8_t *counted, ptrdiff_t count,
                                    ptrdiff_t width, const float *center, double *sums) {
    sum_deviations_body(rows, counted, count, width, center, sums);
}

static void standardize_portable(const float *rows, const uint8_t *alive, ptrdiff_t count,
                                 ptrdiff_t width, const float *mean, const float *scale, float clip,
                                 float *out) {
    standardize_body(rows, alive, count, width, mean, scale, clip, out);
}
