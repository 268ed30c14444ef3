/* Vectors of eight numbers, for AVX2. portable.h describes the operations. */
#include <math.h>
#include <stdint.h>

#include "marlcore_cpu.h"

#define TARGET MC_AVX2
#define VECTOR_INLINE MC_INLINE MC_AVX2

enum { LANES = 8 };
typedef float Floats __attribute__((vector_size(32), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(32), aligned(4)));
typedef Ints Mask;

VECTOR_INLINE Mask below(Floats a, Floats b) { return a < b; }
VECTOR_INLINE Mask at_most(Floats a, Floats b) { return a <= b; }
VECTOR_INLINE Mask differs(Floats a, Floats b) { return a != b; }
VECTOR_INLINE Mask ints_below(Ints a, Ints b) { return a < b; }
VECTOR_INLINE Mask ints_equal(Ints a, Ints b) { return a == b; }
VECTOR_INLINE Mask all_lanes_if(int condition) { return (Mask)_mm256_set1_epi32(-condition); }
VECTOR_INLINE unsigned bits_of(Mask mask) { return _mm256_movemask_ps((__m256)mask); }

VECTOR_INLINE Floats choose(Mask mask, Floats yes, Floats no) {
    return _mm256_blendv_ps(no, yes, (__m256)mask);
}
VECTOR_INLINE Floats zero_unless(Mask mask, Floats values) {
    return _mm256_and_ps((__m256)mask, values);
}
VECTOR_INLINE Floats maximum(Floats a, Floats b) { return _mm256_max_ps(a, b); }
VECTOR_INLINE Floats minimum(Floats a, Floats b) { return _mm256_min_ps(a, b); }
VECTOR_INLINE Floats square_root(Floats a) { return _mm256_sqrt_ps(a); }
/* Short rows are shuffled in registers, which is several times quicker than a gather. */
VECTOR_INLINE Floats gather(const float *row, int length, Ints slots) {
    if (length > 32) return _mm256_i32gather_ps(row, (__m256i)(slots & (slots >= 0)), 4);
    Floats found = _mm256_permutevar8x32_ps(_mm256_loadu_ps(row), (__m256i)slots);
    for (int first = LANES; first < length; first += LANES) {
        Floats here = _mm256_permutevar8x32_ps(_mm256_loadu_ps(row + first), (__m256i)slots);
        found = choose(slots >= first, here, found);
    }
    return found;
}
