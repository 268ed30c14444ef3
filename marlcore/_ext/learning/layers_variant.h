/* One variant of the kernels. layers.h sets the macros that the end of this file removes. */

typedef float NAMED(vec) __attribute__((vector_size(4 * LANES), aligned(4), may_alias));
typedef int32_t NAMED(bits) __attribute__((vector_size(4 * LANES)));
#define vec NAMED(vec)
#define bits NAMED(bits)
#define AT(address) (*(vec *)(address))
#define SPLAT(number) ((number) - (vec){0})
#define WHERE(mask, value) ((vec)((mask) & (bits)(value))) /* and 0 elsewhere */
#define EITHER(mask, yes, no) ((vec)(((mask) & (bits)(yes)) | (~(mask) & (bits)(no))))

#include "layers_products.h"
#include "layers_dense.h"
#include "layers_gru.h"

static const layer_kernels NAMED(kernels) = {
    NAMED(dense_forward), NAMED(dense_backward), NAMED(gru_forward), NAMED(gru_backward)};

#undef vec
#undef bits
#undef MULTIPLY_ADD
#undef BLOCK_VECTORS
#undef NAMED
#undef TARGET
#undef LANES
