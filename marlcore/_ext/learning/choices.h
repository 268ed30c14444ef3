/* Masked discrete choices: draws from them, and their log-probabilities and entropy.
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
    const float *logits;   /* [any, width]; the parts come first, and other outputs may follow */
    const uint8_t *mask;   /* [any, options], or NULL */
    const int64_t *counts; /* [parts] */
    const int64_t *places; /* [rows]: the only rows of any array that are read or written */
    int64_t rows, width, parts, options;
} choice_table;

/* A tile's softmax: `2 * options + parts` lines. */
typedef struct { tile_line *logs, *chances, *entropy; } softmax_tile;

MC_INLINE softmax_tile tile_in(const choice_table *table, float *room, int64_t first) {
    tile_line *lines = (tile_line *)room + first / TILE * (2 * table->options + table->parts);
    return (softmax_tile){lines, lines + table->options, lines + 2 * table->options};
}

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

/* Fills the tile for the `used` rows from `first`. Returns a row that has no legal option with a
 * finite logit, or a legal NaN or +inf; otherwise -1. */
MC_INLINE int64_t softmax_of_tile(const choice_table *table, softmax_tile tile, int64_t first, int used) {
    tile_line *restrict logs = tile.logs, *restrict chances = tile.chances;
    const int64_t options = table->options;
    for (int row = 0; row < TILE; row++) {
        int64_t at = table->places[first + (row < used ? row : 0)]; /* spares repeat a real row */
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
            if (!(total[row] >= 1) || top[row] == FORBIDDEN) return table->places[first + row];
        EACH_ROW log_total[row] = logf(total[row]);
        for (int64_t option = start; option < end; option++) EACH_ROW {
            logs[option][row] -= log_total[row];
            chances[option][row] /= total[row];
            entropy[row] -= chances[option][row] * logs[option][row];
        }
        EACH_ROW tile.entropy[part][row] = entropy[row];
    }
    return -1;
}

static int64_t softmax_portable(const choice_table *table, softmax_tile tile, int64_t first, int used) {
    return softmax_of_tile(table, tile, first, used);
}

MC_AVX2 static int64_t softmax_avx2(const choice_table *table, softmax_tile tile, int64_t first, int used) {
    return softmax_of_tile(table, tile, first, used);
}

static inline int rows_in_tile(const choice_table *table, int64_t first) {
    return table->rows - first < TILE ? (int)(table->rows - first) : TILE;
}

/* Draws `choices`, [any, parts], and adds to each row's `log_prob`. Returns a bad row, or -1. */
static int64_t draw_choices(
    const choice_table *table, int avx2, float *room, mc_rng *rng, int64_t *choices, float *log_prob
) {
    const softmax_tile tile = tile_in(table, room, 0);
    for (int64_t first = 0; first < table->rows; first += TILE) {
        int used = rows_in_tile(table, first);
        int64_t bad = (avx2 ? softmax_avx2 : softmax_portable)(table, tile, first, used);
        if (bad >= 0) return bad;
        const int64_t *places = table->places + first;
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            tile_line left = {0};
            int32_t chosen[TILE] = {0};
            for (int row = 0; row < used; row++) left[row] = (mc_bits(rng) >> 40) * 0x1p-24f;
            /* The last possible option that the draw reaches, so rounding picks no masked one. */
            for (int32_t option = 0; option < table->counts[part]; option++) EACH_ROW {
                float chance = tile.chances[start + option][row];
                chosen[row] = (left[row] >= 0) & (chance > 0) ? option : chosen[row];
                left[row] -= chance;
            }
            for (int row = 0; row < used; row++) {
                choices[places[row] * table->parts + part] = chosen[row];
                log_prob[places[row]] += tile.logs[start + chosen[row]][row];
            }
        }
    }
    return -1;
}

/* Writes the first best legal option of each part. With chance `epsilon`, a whole row is drawn
 * evenly from its legal options instead. Returns a bad row, or -1. */
static int64_t best_choices(const choice_table *table, double epsilon, mc_rng *rng, int64_t *out) {
    for (int64_t index = 0; index < table->rows; index++) {
        const int64_t row = table->places[index];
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

/* Adds to each row's `log_prob` of `choices` and to its `entropy`. `room` keeps every tile.
 * Returns a bad row, or -1. */
static int64_t judge_choices(
    const choice_table *table, int avx2, float *room, const int64_t *choices, float *log_prob,
    float *entropy
) {
    for (int64_t first = 0; first < table->rows; first += TILE) {
        const softmax_tile tile = tile_in(table, room, first);
        int used = rows_in_tile(table, first);
        int64_t bad = (avx2 ? softmax_avx2 : softmax_portable)(table, tile, first, used);
        if (bad >= 0) return bad;
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            for (int row = 0; row < used; row++) {
                const int64_t place = table->places[first + row];
                const int64_t chosen = choices[place * table->parts + part];
                if ((uint64_t)chosen >= (uint64_t)table->counts[part]) return place;
                log_prob[place] += tile.logs[start + chosen][row];
                entropy[place] += tile.entropy[part][row];
            }
        }
    }
    return -1;
}

/* Writes the gradient by the logits, from those by the results of `judge_choices`. That of a
 * masked option is exactly 0: a subnormal one would slow every later product. */
static void differentiate_choices(
    const choice_table *table, float *room, const int64_t *choices, const float *by_log_prob,
    const float *by_entropy, float *gradient
) {
    for (int64_t first = 0; first < table->rows; first += TILE) {
        const softmax_tile tile = tile_in(table, room, first);
        const int64_t *places = table->places + first;
        const int used = rows_in_tile(table, first);
        tile_line slope = {0}, bonus = {0}, line;
        for (int row = 0; row < used; row++) {
            slope[row] = by_log_prob[places[row]], bonus[row] = by_entropy[places[row]];
            for (int64_t at = table->options; at < table->width; at++)
                gradient[places[row] * table->width + at] = 0;
        }
        for (int64_t part = 0, start = 0; part < table->parts; start += table->counts[part++]) {
            for (int64_t option = start; option < start + table->counts[part]; option++) {
                EACH_ROW {
                    float chance = tile.chances[option][row];
                    float surprise = tile.logs[option][row] + tile.entropy[part][row];
                    line[row] = -(chance * surprise * bonus[row] + chance * slope[row]);
                }
                for (int row = 0; row < used; row++)
                    gradient[places[row] * table->width + option] = line[row];
            }
            for (int row = 0; row < used; row++) {
                const int64_t chosen = choices[places[row] * table->parts + part];
                gradient[places[row] * table->width + start + chosen] += slope[row];
            }
        }
    }
}

#endif
