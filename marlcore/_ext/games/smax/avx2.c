/* The rules for AVX2, eight units at a time. */
#include "smax.h"

#if MC_X86
#include "../vectors/avx2.h"

#include "field.h"
#include "orders.h"
#include "step.h"
#include "views.h"

const SmaxKernels smax_avx2 = {
    "avx2", separate_units, step_plays, script_agents, observe_units};
#endif
