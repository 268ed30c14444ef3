/* The rules for AVX-512, sixteen units at a time. */
#include "smax.h"

#if MC_X86
#include "../vectors/avx512.h"

#include "field.h"
#include "orders.h"
#include "step.h"
#include "views.h"

const SmaxKernels smax_avx512 = {
    "avx512", separate_units, step_plays, script_agents, observe_units};
#endif
