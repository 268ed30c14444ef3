/* Moving the rows of living agents to the front and back again, for one env at a time.
 *
 * Who is dead cannot be predicted, so no inner loop branches on it. */
#include <stddef.h>
#include <stdint.h>

#include "marlcore_cpu.h"

typedef struct {
    const char *in;
    char *out;
    const uint8_t *alive; /* [env, agent], 0 or 1 */
    const char *fill;     /* one row, or NULL */
    ptrdiff_t envs, agents, row_bytes;
} mc_rows;

/* `width` is a constant: the move is two overlapping ones of that size, or one if it is exact. */
MC_INLINE void move_row(char *to, const char *from, ptrdiff_t bytes, int width, int exact) {
    memcpy(to, from, width);
    if (!exact) memcpy(to + bytes - width, from + bytes - width, width);
}

/* Eight flags at a time: their sum is the top byte of the product. */
MC_INLINE ptrdiff_t count_living(const uint8_t *alive, ptrdiff_t agents) {
    ptrdiff_t count = 0, i = 0;
    for (uint64_t word; i + 8 <= agents; i += 8) {
        memcpy(&word, alive + i, 8);
        count += (word * 0x0101010101010101u) >> 56;
    }
    if (i + 4 <= agents) {
        uint32_t word;
        memcpy(&word, alive + i, 4);
        count += (word * 0x01010101u) >> 24;
        i += 4;
    }
    for (; i < agents; i++) count += alive[i];
    return count;
}

/* a if `mask` is all ones, b if it is zero. Arithmetic, so that it does not become a branch. */
MC_INLINE intptr_t pick(intptr_t mask, intptr_t a, intptr_t b) { return b + ((a - b) & mask); }

MC_INLINE void compact_long_rows(mc_rows job);

/* For each byte: the places of its set bits, four bits each, lowest first; and their count. */
static uint32_t set_places[256];
static uint8_t set_counts[256];

/* Some CPUs with AVX2 take hundreds of cycles for PEXT, and none with AVX-512 does. */
static int pext_is_fast;

static void mc_compact_init(void) {
    pext_is_fast = mc_use_avx512();
    for (int byte = 0; byte < 256; byte++) {
        uint32_t places = 0, count = 0;
        for (uint32_t bit = 0; bit < 8; bit++)
            if (byte >> bit & 1) places |= bit << 4 * count++;
        set_places[byte] = places;
        set_counts[byte] = count;
    }
}

/* Eight flags as the bits of a byte, on a little-endian machine. */
MC_INLINE unsigned flags_as_byte(const uint8_t *alive) {
    uint64_t word;
    memcpy(&word, alive, 8);
    return (word * 0x0102040810204080u) >> 56;
}

#if MC_X86
/* In assembly, as the intrinsics cannot be inlined into code that is also built as portable. */
#define BIT_MOVE(name, instruction)                                                                \
    MC_INLINE uint64_t name(uint64_t bits, uint64_t mask) {                                        \
        uint64_t result;                                                                           \
        __asm__ volatile(instruction " %2, %1, %0" : "=r"(result) : "r"(bits), "r"(mask));         \
        return result;                                                                             \
    }
BIT_MOVE(deposit_bits, "pdep")
BIT_MOVE(extract_bits, "pext")
#endif

/* The slots of the living and then of the dead among 16, four bits each, lowest first. */
MC_INLINE uint64_t living_first(unsigned alive) {
    const unsigned low = alive & 255, high = alive >> 8;
#if MC_X86
    if (pext_is_fast) {
        const uint64_t slots = 0xfedcba9876543210u;
        const uint64_t living = deposit_bits(alive, 0x1111111111111111u) * 15;
        const int bits = 4 * __builtin_popcount(alive) % 64;
        return extract_bits(slots, living) | extract_bits(slots, ~living) << bits;
    }
#endif
    const unsigned bytes[4] = {high ^ 255, low ^ 255, high, low};
    uint64_t order = 0;
    for (int i = 0; i < 4; i++) {
        const int bits = 4 * set_counts[bytes[i]];
        const uint64_t eights = i % 2 ? 0 : 0x88888888u & ((UINT64_C(1) << bits) - 1);
        order = order << bits | set_places[bytes[i]] | eights;
    }
    return order;
}

/* For 8 to 16 agents. Rows are written in order, each as one move of `width` bytes, whose excess
 * the next row overwrites. The last envs are left in `job`, as that would overrun the arrays. */
MC_INLINE void gather_short_rows(mc_rows *job, ptrdiff_t bytes, int width) {
    const ptrdiff_t agents = job->agents, envs = job->envs - (15 + agents) / agents;
    const unsigned present = (1u << agents) - 1;
    const uint8_t *alive = job->alive;
    const char *in = job->in;
    char *out = job->out;
    if (envs <= 0) return;
    for (ptrdiff_t env = 0; env < envs; env++, alive += agents, in += agents * bytes) {
        const unsigned bits = flags_as_byte(alive) | flags_as_byte(alive + 8) << 8;
        uint64_t order = living_first(bits & present);
#pragma GCC unroll 16
        for (ptrdiff_t i = 0; i < 16; i++, order >>= 4) {
            if (i >= 8 && i >= agents) break;
#if MC_X86
            typedef char block __attribute__((vector_size(32), aligned(1), may_alias));
            if (width == 32) { /* GCC would split a memcpy of this size in two */
                *(block *)(out + i * bytes) = *(const block *)(in + (order & 15) * bytes);
                continue;
            }
#endif
            memcpy(out + i * bytes, in + (order & 15) * bytes, width);
        }
        out += agents * bytes;
    }
    job->envs -= envs, job->alive = alive, job->in = in, job->out = out;
}

MC_INLINE void compact_rows(mc_rows job, int width, int exact) {
    if (!width) {
        compact_long_rows(job);
        return;
    }
    const int is_little_endian = __BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__;
    if (is_little_endian && !job.fill && 8 <= job.agents && job.agents <= 16 && width < 32) {
        const int cover = width == 12 ? 16 : width == 24 ? 32 : exact ? width : 2 * width;
        gather_short_rows(&job, exact ? width : job.row_bytes, cover);
    }
    const ptrdiff_t bytes = exact ? width : job.row_bytes, agents = job.agents;
    for (ptrdiff_t env = 0; env < job.envs; env++) {
        /* Row i goes to row `before` if it lives, and to `living + i - before` if not. */
        intptr_t front = (intptr_t)job.out, back = front + count_living(job.alive, agents) * bytes;
        if (job.fill) {
            for (ptrdiff_t i = 0; i < agents; i++, job.in += bytes) {
                intptr_t lives = -(intptr_t)job.alive[i];
                const char *from = (const char *)pick(lives, (intptr_t)job.in, (intptr_t)job.fill);
                move_row((char *)pick(lives, front, back), from, bytes, width, exact);
                front += bytes & lives;
                back += bytes & ~lives;
            }
        } else {
#pragma GCC unroll 4
            for (ptrdiff_t i = 0; i < agents; i++, job.in += bytes) {
                intptr_t lives = -(intptr_t)job.alive[i];
                move_row((char *)pick(lives, front, back), job.in, bytes, width, exact);
                front += bytes & lives;
                back += bytes & ~lives;
            }
        }
        job.alive += agents;
        job.out += agents * bytes;
    }
}

/* Memory sets the pace for long rows, and the hardware cannot foresee where the next one goes: so
 * the next env's rows, `later_in` and `later_out`, are fetched while this env's are moved. */
MC_INLINE void move_long_row(char *to, const char *from, ptrdiff_t bytes, char *later_out,
                             const char *later_in) {
    for (ptrdiff_t at = 0; at + 64 <= bytes; at += 64) {
        __builtin_prefetch(later_out + at, 1);
        __builtin_prefetch(later_in + at);
        memcpy(to + at, from + at, 64);
    }
    memcpy(to + bytes - 64, from + bytes - 64, 64);
}

MC_INLINE void compact_long_rows(mc_rows job) {
    const ptrdiff_t bytes = job.row_bytes, agents = job.agents;
    for (ptrdiff_t env = 0; env < job.envs; env++, job.alive += agents, job.in += agents * bytes) {
        char *next[2] = {job.out + count_living(job.alive, agents) * bytes, job.out};
        for (ptrdiff_t i = 0; i < agents; i++) {
            const char *from = job.fill && !job.alive[i] ? job.fill : job.in + i * bytes;
            const ptrdiff_t later = ((env + 1 < job.envs) * agents + i) * bytes;
            move_long_row(next[job.alive[i]], from, bytes, job.out + later, job.in + later);
            next[job.alive[i]] += bytes;
        }
        job.out += agents * bytes;
    }
}

MC_INLINE void expand_rows(mc_rows job, int width, int exact) {
    const ptrdiff_t bytes = exact ? width : job.row_bytes, agents = job.agents;
    for (ptrdiff_t env = 0; env < job.envs; env++) {
        const ptrdiff_t later = (env + 1 < job.envs) * agents * bytes;
        intptr_t next = (intptr_t)job.in;
#pragma GCC unroll 4
        for (ptrdiff_t i = 0; i < agents; i++, job.out += bytes) {
            intptr_t lives = -(intptr_t)job.alive[i];
            const char *from = (const char *)pick(lives, next, (intptr_t)job.fill);
            if (width) move_row(job.out, from, bytes, width, exact);
            else move_long_row(job.out, from, bytes, job.out + later, (const char *)next + later);
            next += bytes & lives;
        }
        job.alive += agents;
        job.in += agents * bytes;
    }
}

#define BY_ROW_SIZE(kernel, job)                                                                   \
    do {                                                                                           \
        ptrdiff_t bytes = (job).row_bytes;                                                         \
        if (bytes == 1) kernel(job, 1, 1);                                                         \
        else if (bytes < 4) kernel(job, 2, 0);                                                     \
        else if (bytes == 4) kernel(job, 4, 1);                                                    \
        else if (bytes < 8) kernel(job, 4, 0);                                                     \
        else if (bytes == 8) kernel(job, 8, 1);                                                    \
        else if (bytes == 12) kernel(job, 12, 1);                                                  \
        else if (bytes < 16) kernel(job, 8, 0);                                                    \
        else if (bytes == 24) kernel(job, 24, 1);                                                  \
        else if (bytes <= 32) kernel(job, 16, 0);                                                  \
        else if (bytes <= 64) kernel(job, 32, 0);                                                  \
        else if (bytes <= 128) kernel(job, 64, 0);                                                 \
        else kernel(job, 0, 0);                                                                    \
    } while (0)

static void compact_portable(mc_rows job) { BY_ROW_SIZE(compact_rows, job); }
static void expand_portable(mc_rows job) { BY_ROW_SIZE(expand_rows, job); }
MC_AVX2 static void compact_avx2(mc_rows job) { BY_ROW_SIZE(compact_rows, job); }
MC_AVX2 static void expand_avx2(mc_rows job) { BY_ROW_SIZE(expand_rows, job); }

static void mc_compact(mc_rows job, int avx2) {
    (avx2 ? compact_avx2 : compact_portable)(job);
}
static void mc_expand(mc_rows job, int avx2) { (avx2 ? expand_avx2 : expand_portable)(job); }
