/* Vectors of sixteen numbers, for AVX-512. portable.h describes the operations. */
#include <math.h>
#include <stdint.h>

#include "marlcore_cpu.h"

#define TARGET MC_AVX512
#define VECTOR_INLINE MC_INLINE MC_AVX512

enum { LANES = 16 };
typedef float Floats __attribute__((vector_size(64), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(64), aligned(4)));
typedef __mmask16 Mask;

VECTOR_INLINE Mask below(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LT_OQ); }
VECTOR_INLINE Mask at_most(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_LE_OQ); }
VECTOR_INLINE Mask differs(Floats a, Floats b) { return _mm512_cmp_ps_mask(a, b, _CMP_NEQ_UQ); }
VECTOR_INLINE Mask ints_below(Ints a, Ints b) {
    return _mm512_cmplt_epi32_mask((__m512i)a, (__m512i)b);
}
VECTOR_INLINE Mask ints_equal(Ints a, Ints b) {
    return _mm512_cmpeq_epi32_mask((__m512i)a, (__m512i)b);
}
VECTOR_INLINE Mask all_lanes_if(int condition) { return -condition; }
VECTOR_INLINE unsigned bits_of(Mask mask) { return mask; }

VECTOR_INLINE Floats choose(Mask mask, Floats yes, Floats no) {
    return _mm512_mask_blend_ps(mask, no, yes);
}
VECTOR_INLINE Floats zero_unless(Mask mask, Floats values) {
    return _mm512_maskz_mov_ps(mask, values);
}
VECTOR_INLINE Floats maximum(Floats a, Floats b) { return _mm512_max_ps(a, b); }
VECTOR_INLINE Floats minimum(Floats a, Floats b) { return _mm512_min_ps(a, b); }
VECTOR_INLINE Floats square_root(Floats a) { return _mm512_sqrt_ps(a); }
/* Looks among the row's first 32 values, by the low five bits of each slot. */
VECTOR_INLINE Floats shuffle(const float *row, int length, Ints slots) {
    if (length <= LANES) return _mm512_permutexvar_ps((__m512i)slots, _mm512_loadu_ps(row));
    return _mm512_permutex2var_ps(_mm512_loadu_ps(row), (__m512i)slots,
                                  _mm512_loadu_ps(row + LANES));
}
VECTOR_INLINE Floats gather(const float *row, int length, Ints slots) {
    Floats found = shuffle(row, length, slots);
    for (int first = 32; first < length; first += 32) {
        Floats here = shuffle(row + first, length - first, slots);
        found = choose(ints_below(slots, (Ints)_mm512_set1_epi32(first)), found, here);
    }
    return found;
}
