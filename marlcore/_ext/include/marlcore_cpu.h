/* Vector paths are compiled per function and chosen at run time, so one build runs on any CPU. */
#ifndef MARLCORE_CPU_H
#define MARLCORE_CPU_H

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define MC_X86 1
#define MC_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#define MC_AVX512 \
    __attribute__((target("avx2,bmi,bmi2,popcnt,avx512f,avx512bw,avx512cd,avx512dq,avx512vl")))
#include <immintrin.h>
#else
#define MC_X86 0
#define MC_AVX2
#define MC_AVX512
#endif

#define MC_INLINE static inline __attribute__((always_inline))

/* Asks for that memory to be brought into the cache. It may lie outside any array. */
MC_INLINE void mc_prefetch(const void *start, size_t size) {
    for (size_t offset = 0; offset < size; offset += 64)
        __builtin_prefetch((const char *)start + offset);
}

static inline int mc_switch_is_on(const char *variable) {
    const char *value = getenv(variable);
    return value && *value && strcmp(value, "0") != 0;
}

/* Whether MC_AVX2 functions may be called. MARLCORE_PORTABLE=1 says no on any CPU. */
static inline int mc_use_avx2(void) {
#if MC_X86
    if (mc_switch_is_on("MARLCORE_PORTABLE")) return 0;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return 0;
#endif
}

/* Whether MC_AVX512 functions may be called. MARLCORE_NO_AVX512=1 also says no. */
static inline int mc_use_avx512(void) {
#if MC_X86
    if (!mc_use_avx2() || mc_switch_is_on("MARLCORE_NO_AVX512")) return 0;
    return __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512bw") &&
           __builtin_cpu_supports("avx512cd") && __builtin_cpu_supports("avx512dq") &&
           __builtin_cpu_supports("avx512vl");
#else
    return 0;
#endif
}

#endif
