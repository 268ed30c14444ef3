/* Vector paths are compiled per function and chosen at run time, so one build runs on any CPU. */
#ifndef MARLCORE_CPU_H
#define MARLCORE_CPU_H

#include <stdlib.h>
#include <string.h>

#if defined(__x86_64__)
#define MC_X86 1
#define MC_AVX2 __attribute__((target("avx2,bmi,bmi2,popcnt")))
#include <immintrin.h>
#else
#define MC_X86 0
#define MC_AVX2
#endif

#define MC_INLINE static inline __attribute__((always_inline))

/* Whether MC_AVX2 functions may be called. MARLCORE_PORTABLE=1 says no on any CPU. */
static inline int mc_use_avx2(void) {
#if MC_X86
    const char *portable = getenv("MARLCORE_PORTABLE");
    if (portable && *portable && strcmp(portable, "0") != 0) return 0;
    return __builtin_cpu_supports("avx2") && __builtin_cpu_supports("bmi2");
#else
    return 0;
#endif
}

#endif
