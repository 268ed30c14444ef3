/* The rules for any CPU, four units at a time. */
#include "smax.h"

#include "../vectors/portable.h"

#include "field.h"
#include "orders.h"
#include "step.h"
#include "views.h"

const SmaxKernels smax_portable = {
    "portable", separate_units, step_plays, script_agents, observe_units};
