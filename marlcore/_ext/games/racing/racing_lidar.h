/* The racing game's lidar: walls by marching over a distance field, other cars, and noise.
 * The AVX2 and the portable path do the same float operations, so they give equal bytes. */
#ifndef RACING_LIDAR_H
#define RACING_LIDAR_H

#include <math.h>
#include <stdint.h>

#include "marlcore_cpu.h"

#define BEAMS 1080
#define FIELD_OF_VIEW 4.7
#define BEAM_SPACING (FIELD_OF_VIEW / (BEAMS - 1))
#define MAX_RANGE 30.0
#define TURN 6.283185307179586
/* Wall rays take one of this many directions, which include both 0 and a full turn. */
#define DIRECTIONS 2000
#define DIRECTIONS_PER_BEAM (DIRECTIONS * BEAM_SPACING / TURN)
/* No noise sample is further from zero than this many standard deviations. */
#define NOISE_BOUND 7

typedef struct {
    /* [rows + 1, columns + 1], in cells, bottom row first. The spare row and column stand for
     * everything outside the image, and hold more than any range. */
    const float *field;
    int32_t rows, columns;
    double resolution, origin_x, origin_y, origin_cos, origin_sin;
    int use_avx2;
    /* In the image's frame, twice over, so that no scan wraps. */
    float ray_cos[2 * DIRECTIONS], ray_sin[2 * DIRECTIONS];
    float beam_cos[BEAMS], beam_sin[BEAMS]; /* in the car's frame */
} lidar;

static inline double beam_angle(int beam) { return beam * BEAM_SPACING - FIELD_OF_VIEW / 2; }

static void lidar_init(lidar *l, const float *field, int rows, int columns, double resolution,
                       double x, double y, double yaw) {
    l->field = field, l->rows = rows, l->columns = columns, l->resolution = resolution;
    l->origin_x = x, l->origin_y = y, l->origin_cos = cos(yaw), l->origin_sin = sin(yaw);
    l->use_avx2 = mc_use_avx2();
    for (int k = 0; k < 2 * DIRECTIONS; k++) {
        double angle = k % DIRECTIONS * (TURN / (DIRECTIONS - 1)) - yaw;
        l->ray_cos[k] = (float)cos(angle), l->ray_sin[k] = (float)sin(angle);
    }
    for (int i = 0; i < BEAMS; i++)
        l->beam_cos[i] = (float)cos(beam_angle(i)), l->beam_sin[i] = (float)sin(beam_angle(i));
}

/* Finds a point's place in cells, and says whether that is inside the image. */
static inline int locate(const lidar *l, double x, double y, double *column, double *row) {
    x -= l->origin_x, y -= l->origin_y;
    *column = (x * l->origin_cos + y * l->origin_sin) / l->resolution;
    *row = (y * l->origin_cos - x * l->origin_sin) / l->resolution;
    return *column >= 0 && *column < l->columns && *row >= 0 && *row < l->rows;
}

/* Metres from a point's cell to the nearest wall cell; `outside` beyond the image. */
static inline double clearance(const lidar *l, double x, double y, double outside) {
    double column, row;
    if (!locate(l, x, y, &column, &row)) return outside;
    return l->field[(int)row * (l->columns + 1) + (int)column] * l->resolution;
}

/* Beam i takes direction (int)(this + i * DIRECTIONS_PER_BEAM). */
static inline double first_direction(double yaw) {
    double first = fmod(DIRECTIONS * (yaw - FIELD_OF_VIEW / 2) / TURN, DIRECTIONS);
    return first >= 0 ? first : first < 0 ? first + DIRECTIONS : 0;
}

/* The textbook march, a beam at a time in doubles: what the fast ones are measured against. */
static void march_plain(const lidar *l, double x, double y, double yaw, float *scan) {
    double first = first_direction(yaw), column0, row0;
    double reach = MAX_RANGE / l->resolution;
    locate(l, x, y, &column0, &row0);
    for (int i = 0; i < BEAMS; i++) {
        int k = (int)(first + i * DIRECTIONS_PER_BEAM);
        double column = column0, row = row0, total = 0, ahead;
        do {
            int inside = column >= 0 && column < l->columns && row >= 0 && row < l->rows;
            ahead = inside ? l->field[(int)row * (l->columns + 1) + (int)column] : reach;
            column += ahead * l->ray_cos[k], row += ahead * l->ray_sin[k], total += ahead;
        } while (ahead > 0 && total < reach);
        scan[i] = (float)(total < reach ? total * l->resolution : MAX_RANGE);
    }
}

/* Where a scan starts. Rays are measured from the sensor's own cell, so that float32 is as exact
 * at the far corner of a large map as at its origin. */
typedef struct {
    int32_t column, row;
    float x, y; /* within that cell */
    float first_hop, reach; /* cells */
    double first_direction;
} ray_start;

/* Both fast marches repeat  t = min(t + field[start + t * direction], reach)  until t stands
 * still. They advance every unfinished ray by one hop per pass: hops of one ray wait for each
 * other, hops of different rays overlap, and no branch depends on where a ray ends. */
static void march_portable(const lidar *l, const ray_start *s, float *restrict t) {
    float along[BEAMS], dx[BEAMS], dy[BEAMS];
    int32_t beam[BEAMS], cell[BEAMS];
    const uint32_t columns = l->columns, rows = l->rows;
    const ray_start at = *s;
    for (int i = 0; i < BEAMS; i++) {
        int k = (int)(at.first_direction + i * DIRECTIONS_PER_BEAM);
        along[i] = at.first_hop, dx[i] = l->ray_cos[k], dy[i] = l->ray_sin[k], beam[i] = i;
    }
    for (int count = BEAMS, kept; count; count = kept) {
        for (int i = 0; i < count; i++) { /* compilers vectorize this loop */
            float x = at.x + along[i] * dx[i], y = at.y + along[i] * dy[i];
            uint32_t column = at.column + (int32_t)x - ((float)(int32_t)x > x);
            uint32_t row = at.row + (int32_t)y - ((float)(int32_t)y > y);
            cell[i] = (row < rows ? row : rows) * (columns + 1)
                      + (column < columns ? column : columns);
        }
        kept = 0;
        for (int i = 0; i < count; i++) {
            float before = along[i], after = before + l->field[cell[i]];
            after = after < at.reach ? after : at.reach;
            t[beam[i]] = along[kept] = after;
            dx[kept] = dx[i], dy[kept] = dy[i], beam[kept] = beam[i];
            kept += after > before;
        }
    }
}

#if MC_X86
/* table[k] for eight rising indices less than 16 apart: cheaper than a gather. */
MC_AVX2 MC_INLINE __m256 look_up_near(const float *table, __m256i k) {
    int first = _mm256_cvtsi256_si32(k);
    __m256i offset = _mm256_sub_epi32(k, _mm256_set1_epi32(first));
    return _mm256_blendv_ps(_mm256_permutevar8x32_ps(_mm256_loadu_ps(table + first), offset),
                            _mm256_permutevar8x32_ps(_mm256_loadu_ps(table + first + 8), offset),
                            _mm256_castsi256_ps(_mm256_slli_epi32(offset, 28)));
}

MC_AVX2 MC_INLINE __m256i cell_along(__m256 t, __m256 direction, float within, int32_t start,
                                     int32_t size) {
    __m256 place = _mm256_add_ps(_mm256_set1_ps(within), _mm256_mul_ps(t, direction));
    __m256i cell = _mm256_add_epi32(_mm256_cvttps_epi32(_mm256_floor_ps(place)),
                                    _mm256_set1_epi32(start));
    return _mm256_min_epu32(cell, _mm256_set1_epi32(size)); /* negative cells are huge here */
}

/* Not a gather instruction, which AMD's cores and Intel's patched ones run more slowly. */
MC_AVX2 MC_INLINE __m256 load_eight(const float *field, const uint32_t *cells) {
#define ONE(lane) _mm256_broadcast_ss(field + cells[lane])
#define TWO(lane) _mm256_blend_ps(ONE(lane), ONE(lane + 1), 0xAA)
    return _mm256_blend_ps(_mm256_blend_ps(TWO(0), TWO(2), 0xCC),
                           _mm256_blend_ps(TWO(4), TWO(6), 0xCC), 0xF0);
#undef TWO
#undef ONE
}

/* Neighbouring beams end at about the same hop, so eight stay together until all have. */
MC_AVX2 static void march_avx2(const lidar *l, const ray_start *s, float *restrict t) {
    __m256 dx[BEAMS / 8], dy[BEAMS / 8];
    _Alignas(32) uint32_t cells[BEAMS];
    int32_t groups[BEAMS / 8];
    const ray_start at = *s;
    const float *field = l->field;
    const int32_t columns = l->columns, rows = l->rows;
    const __m256d first = _mm256_set1_pd(at.first_direction), four = _mm256_set1_pd(4);
    const __m256d spacing = _mm256_set1_pd(DIRECTIONS_PER_BEAM);
    __m256d beams = _mm256_setr_pd(0, 1, 2, 3);
    for (int g = 0; g < BEAMS / 8; g++) {
        __m128i half[2];
        for (int h = 0; h < 2; h++, beams = _mm256_add_pd(beams, four))
            half[h] = _mm256_cvttpd_epi32(_mm256_add_pd(first, _mm256_mul_pd(beams, spacing)));
        __m256i k = _mm256_set_m128i(half[1], half[0]);
        dx[g] = look_up_near(l->ray_cos, k), dy[g] = look_up_near(l->ray_sin, k);
        _mm256_storeu_ps(t + 8 * g, _mm256_set1_ps(at.first_hop));
        groups[g] = g;
    }
    for (int count = BEAMS / 8, kept; count; count = kept) {
        for (int i = 0; i < count; i++) {
            int g = groups[i];
            __m256 along = _mm256_loadu_ps(t + 8 * g);
            __m256i column = cell_along(along, dx[g], at.x, at.column, columns);
            __m256i row = cell_along(along, dy[g], at.y, at.row, rows);
            row = _mm256_mullo_epi32(row, _mm256_set1_epi32(columns + 1));
            _mm256_store_si256((__m256i *)(cells + 8 * i), _mm256_add_epi32(row, column));
        }
        kept = 0;
        for (int i = 0; i < count; i++) {
            int g = groups[i];
            __m256 before = _mm256_loadu_ps(t + 8 * g);
            __m256 hop = load_eight(field, cells + 8 * i);
            __m256 after = _mm256_min_ps(_mm256_add_ps(before, hop), _mm256_set1_ps(at.reach));
            _mm256_storeu_ps(t + 8 * g, after);
            groups[kept] = g;
            kept += _mm256_movemask_ps(_mm256_cmp_ps(after, before, _CMP_GT_OQ)) != 0;
        }
    }
}
#else
#define march_avx2 march_portable
#endif

/* The ranges to walls from a sensor at that pose, without noise. */
static void scan_walls(const lidar *l, double x, double y, double yaw, float *restrict scan) {
    double column, row;
    if (!locate(l, x, y, &column, &row)) {
        for (int i = 0; i < BEAMS; i++) scan[i] = MAX_RANGE;
        return;
    }
    ray_start s = {.column = (int32_t)column, .row = (int32_t)row};
    s.x = (float)(column - s.column), s.y = (float)(row - s.row);
    s.reach = (float)(MAX_RANGE / l->resolution + 1);
    s.first_hop = fminf(l->field[s.row * (l->columns + 1) + s.column], s.reach);
    s.first_direction = first_direction(yaw);
    if (s.first_hop == 0) {
        memset(scan, 0, BEAMS * sizeof *scan);
        return;
    }
    (l->use_avx2 ? march_avx2 : march_portable)(l, &s, scan);
    const float resolution = (float)l->resolution;
    for (int i = 0; i < BEAMS; i++) {
        float range = scan[i] * resolution;
        scan[i] = range < (float)MAX_RANGE ? range : (float)MAX_RANGE;
    }
}

/* Shortens beams [start, stop) where they meet a rectangle. In the rectangle's own frame the
 * sensor is at (x, y), and its heading has that cosine and sine. */
static inline void clip_beams(const lidar *l, int start, int stop, float x, float y, float cosine,
                              float sine, float half_length, float half_width,
                              float *restrict scan) {
    for (int i = start; i < stop; i++) {
        float per_x = 1 / (cosine * l->beam_cos[i] - sine * l->beam_sin[i]);
        float per_y = 1 / (sine * l->beam_cos[i] + cosine * l->beam_sin[i]);
        float x0 = (-half_length - x) * per_x, x1 = (half_length - x) * per_x;
        float y0 = (-half_width - y) * per_y, y1 = (half_width - y) * per_y;
        float enter_x = x0 < x1 ? x0 : x1, leave_x = x0 < x1 ? x1 : x0;
        float enter_y = y0 < y1 ? y0 : y1, leave_y = y0 < y1 ? y1 : y0;
        float enter = enter_x > enter_y ? enter_x : enter_y;
        float leave = leave_x < leave_y ? leave_x : leave_y;
        float range = enter >= 0 ? enter : leave; /* from inside, the way out */
        scan[i] = ((enter <= leave) & (range >= 0) & (range < scan[i])) ? range : scan[i];
    }
}

/* Draws another car into the scan taken from (x, y, yaw). */
static void scan_car(const lidar *l, double x, double y, double yaw, double other_x,
                     double other_y, double other_yaw, double length, double width,
                     float *restrict scan) {
    double dx = other_x - x, dy = other_y - y, distance = sqrt(dx * dx + dy * dy);
    double radius = sqrt(length * length + width * width) / 2;
    if (!(distance - radius < 2 * MAX_RANGE)) return; /* beyond any range, noise included */
    /* Only beams that meet the circle around it can meet the car. */
    double bearing = remainder(atan2(dy, dx) - yaw, TURN);
    double spread = distance > radius ? asin(radius / distance) : TURN;
    int start = 0, stop = BEAMS;
    if (fabs(bearing) + spread < TURN - FIELD_OF_VIEW / 2) { /* else in view on both sides */
        start = (int)fmax(0, (bearing - spread + FIELD_OF_VIEW / 2) / BEAM_SPACING);
        stop = (int)fmin(BEAMS, (bearing + spread + FIELD_OF_VIEW / 2) / BEAM_SPACING + 2);
    }
    if (start >= stop) return;
    double cosine = cos(other_yaw), sine = sin(other_yaw);
    clip_beams(l, start, stop, (float)(-dx * cosine - dy * sine), (float)(dx * sine - dy * cosine),
               (float)cos(yaw - other_yaw), (float)sin(yaw - other_yaw), (float)(length / 2),
               (float)(width / 2), scan);
}

/* Chris Wellons' "lowbias32" integer hash. */
MC_INLINE uint32_t scramble(uint32_t x) {
    x = (x ^ (x >> 16)) * 0x7feb352dU;
    x = (x ^ (x >> 15)) * 0x846ca68bU;
    return x ^ (x >> 16);
}

/* The Box-Muller transform of a hashed counter. Series stand in for log, sin and cos, good to
 * 1e-5: they vectorize, and round alike on every platform. */
MC_INLINE void add_noise_inline(uint64_t key, float sigma, float *restrict scan) {
    for (uint32_t i = 0; i < BEAMS / 2; i++) {
        uint32_t first = scramble((uint32_t)key + i), second = scramble((uint32_t)(key >> 32) + i);
        union { float value; int32_t bits; } u = {(float)(int32_t)(first >> 1 | 1) * 0x1p-31f};
        int32_t exponent = (u.bits - 0x3f3504f3) >> 23; /* leaves u in [sqrt(1/2), sqrt(2)) */
        u.bits -= exponent * (1 << 23);
        float z = (u.value - 1) / (u.value + 1), zz = z * z;
        float log_u = (float)exponent * 0.69314718f + z * (2 + zz * (2.f / 3 + zz * (2.f / 5)));
        float radius = sigma * sqrtf(-2 * log_u);
        /* An angle in the right half of the circle; a spare bit mirrors it. */
        float a = (float)(int32_t)second * (float)(TURN / 4 * 0x1p-31), aa = a * a;
        float sine = a * (1 - aa * (1.f / 6 - aa * (1.f / 120 - aa * (1.f / 5040 - aa / 362880))));
        float cosine = 1 - aa * (0.5f - aa * (1.f / 24 - aa * (1.f / 720 - aa / 41400)));
        float right = scan[i] + radius * sine;
        float left = scan[i + BEAMS / 2] + radius * (first & 1 ? cosine : -cosine);
        scan[i] = right > 0 ? right : 0;
        scan[i + BEAMS / 2] = left > 0 ? left : 0;
    }
}

MC_AVX2 static void add_noise_avx2(uint64_t key, float sigma, float *restrict scan) {
    add_noise_inline(key, sigma, scan);
}

static void add_noise(const lidar *l, uint64_t key, float sigma, float *restrict scan) {
    if (l->use_avx2) add_noise_avx2(key, sigma, scan);
    else add_noise_inline(key, sigma, scan);
}

#endif
