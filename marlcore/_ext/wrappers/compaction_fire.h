/* Gathers the living rows and columns of each env's matrix into its top-left corner. */
#include <stddef.h>
#include <stdint.h>

#include "marlcore_cpu.h"

typedef struct {
    const char *in;
    char *out;
    const uint8_t *row_alive, *column_alive; /* [env, row] and [env, column], 0 or 1 */
    int32_t *scratch;                        /* rows + columns + 16 */
    ptrdiff_t envs, rows, columns, item_bytes;
} mc_matrices;

MC_INLINE ptrdiff_t list_living(const uint8_t *alive, ptrdiff_t count, int32_t *indices) {
    ptrdiff_t living = 0;
    for (ptrdiff_t i = 0; i < count; i++) {
        indices[living] = (int32_t)i;
        living += alive[i];
    }
    return living;
}

MC_INLINE void fire_sort_items(mc_matrices job, ptrdiff_t first_env, ptrdiff_t item) {
    const ptrdiff_t row_bytes = job.columns * item, env_bytes = job.rows * row_bytes;
    int32_t *rows = job.scratch, *columns = job.scratch + job.rows;
    for (ptrdiff_t env = first_env; env < job.envs; env++) {
        ptrdiff_t height = list_living(job.row_alive + env * job.rows, job.rows, rows);
        ptrdiff_t width = list_living(job.column_alive + env * job.columns, job.columns, columns);
        char *out = job.out + env * env_bytes;
        memset(out, 0, env_bytes);
        for (ptrdiff_t i = 0; i < height; i++, out += row_bytes) {
            const char *row = job.in + env * env_bytes + rows[i] * row_bytes;
            for (ptrdiff_t j = 0; j < width; j++) memcpy(out + j * item, row + columns[j] * item, item);
        }
    }
}

static void fire_sort_portable(mc_matrices job, ptrdiff_t first_env) {
    switch (job.item_bytes) {
    case 1: fire_sort_items(job, first_env, 1); break;
    case 2: fire_sort_items(job, first_env, 2); break;
    case 4: fire_sort_items(job, first_env, 4); break;
    case 8: fire_sort_items(job, first_env, 8); break;
    default: fire_sort_items(job, first_env, job.item_bytes);
    }
}

#if MC_X86
/* For eight flags as bits: the lanes of the living first, then lanes with the sign bit set. */
static int32_t packing[256][8] __attribute__((aligned(32)));

static void mc_fire_sort_init(void) {
    for (int bits = 0; bits < 256; bits++) {
        int count = 0;
        for (int lane = 0; lane < 8; lane++)
            if (bits >> lane & 1) packing[bits][count++] = lane;
        while (count < 8) packing[bits][count++] = -1;
    }
}

/* Up to eight flags as bits. Reads eight bytes. */
MC_AVX2 MC_INLINE unsigned flag_bits(const uint8_t *alive, ptrdiff_t count) {
    uint64_t word;
    memcpy(&word, alive, 8);
    return _bzhi_u32((word * 0x0102040810204080u) >> 56, count < 8 ? (unsigned)count : 8);
}

MC_AVX2 MC_INLINE __m256 pack_lanes(const float *from, __m256i lanes) {
    __m256 packed = _mm256_permutevar8x32_ps(_mm256_loadu_ps(from), lanes);
    return _mm256_andnot_ps(_mm256_castsi256_ps(_mm256_srai_epi32(lanes, 31)), packed);
}

/* Items of four bytes. Each group of eight columns is packed in a register and stored whole, the
 * zeros behind it too, so rows are written in order and up to seven items spill into what follows.
 * Every row is written, a dead one onto the place of the next: no branch depends on the flags. */
MC_AVX2 MC_INLINE void fire_sort_narrow(mc_matrices job, ptrdiff_t envs, int groups) {
    const ptrdiff_t rows = job.rows, columns = job.columns;
    const float *in = (const float *)job.in;
    for (ptrdiff_t env = 0; env < envs; env++) {
        const uint8_t *flags = job.column_alive + env * columns, *lives = job.row_alive + env * rows;
        float *out = (float *)job.out + env * rows * columns, *end = out + rows * columns;
        unsigned low = flag_bits(flags, columns), high = groups > 1 ? flag_bits(flags + 8, columns - 8) : 0;
        __m256i first = _mm256_load_si256((const __m256i *)packing[low]);
        __m256i second = _mm256_load_si256((const __m256i *)packing[high]);
        ptrdiff_t split = __builtin_popcount(low);
        for (float *at = out; at < end; at += 8) _mm256_storeu_ps(at, _mm256_setzero_ps());
        for (ptrdiff_t i = 0; i < rows; i++, in += columns) {
            _mm256_storeu_ps(out, pack_lanes(in, first));
            if (groups > 1) _mm256_storeu_ps(out + split, pack_lanes(in + 8, second));
            out += columns & -(ptrdiff_t)lives[i];
        }
        for (int group = 0; group < groups; group++) _mm256_storeu_ps(out + 8 * group, _mm256_setzero_ps());
    }
}

/* Wide rows are worth skipping when dead, and each is one pass over the groups of columns. */
MC_AVX2 static void fire_sort_wide(mc_matrices job, ptrdiff_t envs) {
    const ptrdiff_t rows = job.rows, columns = job.columns, groups = (columns + 7) / 8;
    int32_t *living = job.scratch, *bits = living + rows, *places = bits + groups;
    for (ptrdiff_t env = 0; env < envs; env++) {
        const float *in = (const float *)job.in + env * rows * columns;
        float *out = (float *)job.out + env * rows * columns;
        ptrdiff_t height = list_living(job.row_alive + env * rows, rows, living), width = 0;
        for (ptrdiff_t g = 0; g < groups; g++) {
            bits[g] = (int32_t)flag_bits(job.column_alive + env * columns + 8 * g, columns - 8 * g);
            places[g] = (int32_t)width;
            width += __builtin_popcount((unsigned)bits[g]);
        }
        memset(out, 0, rows * columns * sizeof(float));
        for (ptrdiff_t i = 0; i < height; i++, out += columns) {
            const float *row = in + living[i] * columns;
            for (ptrdiff_t g = 0; g < groups; g++) {
                __m256i lanes = _mm256_load_si256((const __m256i *)packing[bits[g]]);
                _mm256_storeu_ps(out + places[g], pack_lanes(row + 8 * g, lanes));
            }
        }
    }
}

/* Returns how many envs it did: it leaves the last few, which it would read or write past. */
MC_AVX2 static ptrdiff_t fire_sort_avx2(mc_matrices job) {
    if (job.item_bytes != 4) return 0;
    ptrdiff_t envs = job.envs - (16 + job.columns - 1) / job.columns;
    if (envs <= 0) return 0;
    if (job.columns <= 8) fire_sort_narrow(job, envs, 1);
    else if (job.columns <= 16) fire_sort_narrow(job, envs, 2);
    else fire_sort_wide(job, envs);
    return envs;
}
#else
static void mc_fire_sort_init(void) {}
static ptrdiff_t fire_sort_avx2(mc_matrices job) { return 0; }
#endif

static void mc_fire_sort(mc_matrices job, int avx2) {
    fire_sort_portable(job, avx2 ? fire_sort_avx2(job) : 0);
}
