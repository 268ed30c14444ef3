/* Vectors of four numbers, for any CPU. A game compiles its rules once with each header in this
 * folder. The comments here also describe the operations of the others. Arithmetic uses C's own
 * operators, and so do `&`, `|` and `~` on masks. */
#include <math.h>
#include <stdint.h>

#include "marlcore_cpu.h"

#define TARGET
#define VECTOR_INLINE MC_INLINE

enum { LANES = 4 };
typedef float Floats __attribute__((vector_size(16), aligned(4)));
typedef int32_t Ints __attribute__((vector_size(16), aligned(4)));
/* A mask says yes or no for each lane. */
typedef Ints Mask;

VECTOR_INLINE Mask below(Floats a, Floats b) { return a < b; }
VECTOR_INLINE Mask at_most(Floats a, Floats b) { return a <= b; }
VECTOR_INLINE Mask differs(Floats a, Floats b) { return a != b; }
VECTOR_INLINE Mask ints_below(Ints a, Ints b) { return a < b; }
VECTOR_INLINE Mask ints_equal(Ints a, Ints b) { return a == b; }
/* Gives every lane the same answer, from 0 or 1. */
VECTOR_INLINE Mask all_lanes_if(int condition) { return (Mask){0} - condition; }
/* Returns a bit for each lane. */
VECTOR_INLINE unsigned bits_of(Mask mask) {
    mask &= (Ints){1, 2, 4, 8};
    return mask[0] | mask[1] | mask[2] | mask[3];
}

VECTOR_INLINE Floats choose(Mask mask, Floats yes, Floats no) {
    return (Floats)((mask & (Ints)yes) | (~mask & (Ints)no));
}
VECTOR_INLINE Floats zero_unless(Mask mask, Floats values) { return (Floats)(mask & (Ints)values); }
VECTOR_INLINE Floats maximum(Floats a, Floats b) { return choose(a > b, a, b); }
VECTOR_INLINE Floats minimum(Floats a, Floats b) { return choose(a < b, a, b); }
VECTOR_INLINE Floats square_root(Floats a) {
    return (Floats){sqrtf(a[0]), sqrtf(a[1]), sqrtf(a[2]), sqrtf(a[3])};
}
/* Returns row[slots]. A lane whose slot is -1 gets any of the row's `length` values. */
VECTOR_INLINE Floats gather(const float *row, int length, Ints slots) {
    (void)length;
    slots &= slots >= 0;
    return (Floats){row[slots[0]], row[slots[1]], row[slots[2]], row[slots[3]]};
}
