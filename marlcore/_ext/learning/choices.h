/* Masked discrete choices: their probabilities, draws from them, and PPO's gradient.
 *
 * A row of logits has several parts side by side, each a choice among `count` options. Rows are
 * short, so a tile of them is turned on its side, and every loop runs across the tile. */
#ifndef MARLCORE_CHOICES_H
#define MARLCORE_CHOICES_H

#include <math.h>
#include <stdint.h>

#include "marlcore.h"
#include "marlcore_cpu.h"

#define TILE 32
#define FORBIDDEN (-1e30f) /* stands for the logit of a masked option */
#define EACH_ROW for (int row = 0; row < TILE; row++)

typedef float tile_line[TILE];

typedef struct {
    const float *logits;  /* [rows, width]; the parts come first, and other outputs may follow */
    const uint8_t *mask;  /* [rows, options], or NULL */
    const int64_t *counts; /* [parts] */
    int64_t rows, width, parts, options;
    tile_line *logs, *chances; /* [options] each: room for one tile */
    tile_line *entropy;        /* [parts] */
} choice_table;

/* e to the x for x <= 0, within 2e-7 of the value. Below -80 it is exactly 0. */
MC_INLINE float exp_of_negative(float x) {
    float bounded = x < -80.0f ? -80.0f : x;
    int32_t twos = (int32_t)(bounded * 1.44269504f - 0.5f);
    float rest = (bounded - twos * 0.693359375f) + twos * 2.12194440e-4f;
    float series = 1.0f / 720;
    series = series * rest + 1.0f / 120;
    series = series * rest + 1.0f / 24;
    series = series * rest + 1.0f / 6;
    series = series * rest + 0.5f;
    series = series * rest + 1.0f;
    series = series * rest + 1.0f;
    union { int32_t bits; float value; } power = {(twos + 127) << 23};
    return x < -80.0f ? 0.0f : series * power.value;
}

/* Fills `logs`, `chances` and `entropy` for the `used` rows from `first`. Returns a row that has
 * no legal option with a finite logit, or a legal NaN or +inf; otherwise -1. */
MC_INLINE int64_t softmax_of_tile(const choice_table *table, int64_t first, int used) {
    tile_line *restrict logs = table->logs, *restrict chances = table->chances;
    const int64_t options = table->options;
    for (int row = 0; row < TILE; row++) {
        int64_t at = first + (row < used ? row : 0); /* spare places repeat a real row */
        const float *logits = table->logits + at * table->width;
        if (table->mask) {
            const uint8_t *mask = table->mask + at * options;
            for (int64_t option = 0; option < options; option++) {
                /* An index, since a branch on a mask is mispredicted half of the time. */
                const float either[2] = {FORBIDDEN, logits[option]};
                logs[option][row] = either[mask[option] != 0];
            }
        } else {
            for (int64_t option = 0; option < options; option++) logs[option][row] = logits[option];
        }
    }
    for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
        const int64_t end = start + table->counts[part];
        tile_line top, total, log_total, entropy;
        EACH_ROW top[row] = FORBIDDEN, total[row] = entropy[row] = 0;
        for (int64_t option = start; option < end; option++)
            EACH_ROW top[row] = logs[option][row] > top[row] ? logs[option][row] : top[row];
        for (int64_t option = start; option < end; option++) EACH_ROW {
            float below = logs[option][row] - top[row];
            logs[option][row] = below = below < FORBIDDEN ? FORBIDDEN : below;
            total[row] += chances[option][row] = exp_of_negative(below);
        }
        for (int row = 0; row < used; row++)
            if (!(total[row] >= 1) || top[row] == FORBIDDEN) return first + row;
        EACH_ROW log_total[row] = logf(total[row]);
        for (int64_t option = start; option < end; option++) EACH_ROW {
            logs[option][row] -= log_total[row];
            chances[option][row] /= total[row];
            entropy[row] -= chances[option][row] * logs[option][row];
        }
        EACH_ROW table->entropy[part][row] = entropy[row];
    }
    return -1;
}

static int64_t softmax_portable(const choice_table *table, int64_t first, int used) {
    return softmax_of_tile(table, first, used);
}

MC_AVX2 static int64_t softmax_avx2(const choice_table *table, int64_t first, int used) {
    return softmax_of_tile(table, first, used);
}

static inline int rows_in_tile(const choice_table *table, int64_t first) {
    return table->rows - first < TILE ? (int)(table->rows - first) : TILE;
}

/* Draws `choices`, [rows, parts], and writes each row's `log_prob`. Returns a bad row, or -1. */
static int64_t draw_choices(
    const choice_table *table, int avx2, mc_rng *rng, int64_t *choices, float *log_prob
) {
    for (int64_t first = 0; first < table->rows; first += TILE) {
        int used = rows_in_tile(table, first);
        int64_t bad = (avx2 ? softmax_avx2 : softmax_portable)(table, first, used);
        if (bad >= 0) return bad;
        for (int row = 0; row < used; row++) log_prob[first + row] = 0;
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            tile_line left = {0};
            int32_t chosen[TILE] = {0};
            for (int row = 0; row < used; row++) left[row] = (mc_bits(rng) >> 40) * 0x1p-24f;
            /* The last possible option that the draw reaches, so rounding picks no masked one. */
            for (int32_t option = 0; option < table->counts[part]; option++) EACH_ROW {
                float chance = table->chances[start + option][row];
                chosen[row] = (left[row] >= 0) & (chance > 0) ? option : chosen[row];
                left[row] -= chance;
            }
            for (int row = 0; row < used; row++) {
                choices[(first + row) * table->parts + part] = chosen[row];
                log_prob[first + row] += table->logs[start + chosen[row]][row];
            }
        }
    }
    return -1;
}

/* Writes the first best legal option of each part. With chance `epsilon`, a whole row is drawn
 * evenly from its legal options instead. Returns a bad row, or -1. */
static int64_t best_choices(const choice_table *table, double epsilon, mc_rng *rng, int64_t *out) {
    for (int64_t row = 0; row < table->rows; row++) {
        const float *values = table->logits + row * table->width;
        const uint8_t *mask = table->mask ? table->mask + row * table->options : NULL;
        int explores = epsilon > 0 && mc_uniform(rng, 0, 1) < epsilon;
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            int64_t best = -1, legal = 0;
            for (int64_t at = start; at < start + table->counts[part]; at++) {
                if (mask && !mask[at]) continue;
                if (isnan(values[at])) return row;
                legal++;
                if (explores ? mc_below(rng, legal) == 0 : best < 0 || values[at] > values[best])
                    best = at;
            }
            if (best < 0) return row;
            out[row * table->parts + part] = best - start;
        }
    }
    return -1;
}

typedef struct {
    const int64_t *choices; /* [rows, parts] */
    const float *advantage; /* [rows] */
    /* [rows]. In: the log of the ratio, less the parts' new log-probability. Out: the loss's
     * derivative by the row's log-probability. */
    float *slope;
    float clip, entropy_weight, scale; /* the loss is `scale` times a sum over rows */
    double entropy, divergence;        /* out: sums over rows */
} ppo_terms;

/* Writes the gradient of PPO's clipped loss into the parts' columns of `gradient`, which has the
 * shape of the logits. Returns a bad row, or -1. */
static int64_t ppo_gradient(const choice_table *table, int avx2, ppo_terms *terms, float *gradient) {
    const float bonus = terms->entropy_weight * terms->scale;
    for (int64_t first = 0; first < table->rows; first += TILE) {
        int used = rows_in_tile(table, first);
        int64_t bad = (avx2 ? softmax_avx2 : softmax_portable)(table, first, used);
        if (bad >= 0) return bad;
        tile_line slope = {0};
        for (int row = 0; row < used; row++) {
            const int64_t *chosen = terms->choices + (first + row) * table->parts;
            float log_ratio = terms->slope[first + row], advantage = terms->advantage[first + row];
            for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
                if ((uint64_t)chosen[part] >= (uint64_t)table->counts[part]) return first + row;
                log_ratio += table->logs[start + chosen[part]][row];
                terms->entropy += table->entropy[part][row];
            }
            float ratio = expf(log_ratio < 10 ? log_ratio : 10);
            int clipped = (ratio - 1) * copysignf(1, advantage) > terms->clip;
            terms->slope[first + row] = slope[row] = !clipped * -advantage * ratio * terms->scale;
            terms->divergence += ratio - 1 - log_ratio;
        }
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            const int64_t end = start + table->counts[part];
            for (int64_t option = start; option < end; option++) EACH_ROW {
                float surprise = table->logs[option][row] + table->entropy[part][row];
                table->chances[option][row] *= bonus * surprise - slope[row];
            }
            for (int row = 0; row < used; row++) {
                float *out = gradient + (first + row) * table->width;
                for (int64_t at = start; at < end; at++) out[at] = table->chances[at][row];
                out[start + terms->choices[(first + row) * table->parts + part]] += slope[row];
            }
        }
    }
    return -1;
}

/* Row i of `out` becomes row `rows[i]` of `values`, standardised and clipped, and then a one-hot
 * of `rows[i] % names`. */
MC_INLINE void gather_inputs(
    const float *values, int64_t width, const int64_t *rows, int64_t count, const float *mean,
    const float *scale, float clip, int64_t names, float *restrict out
) {
    for (int64_t i = 0; i < count; i++, out += width + names) {
        const float *row = values + rows[i] * width;
        if (i + 4 < count) mc_prefetch(values + rows[i + 4] * width, width < 128 ? 4 * width : 512);
        for (int64_t at = 0; at < width; at++) {
            float value = (row[at] - mean[at]) * scale[at];
            value = value > clip ? clip : value;
            out[at] = value < -clip ? -clip : value;
        }
        if (!names) continue;
        memset(out + width, 0, names * sizeof(float));
        out[width + rows[i] % names] = 1;
    }
}

#define GATHER_VARIANT(attributes, name)                                                       \
    attributes static void name(                                                               \
        const float *values, int64_t width, const int64_t *rows, int64_t count,                \
        const float *mean, const float *scale, float clip, int64_t names, float *out           \
    ) {                                                                                        \
        gather_inputs(values, width, rows, count, mean, scale, clip, names, out);              \
    }
GATHER_VARIANT(, gather_portable)
GATHER_VARIANT(MC_AVX2, gather_avx2)

#endif
