/* The battle for AVX2, eight units at a time. */
#include "battle.h"

#if MC_X86
#include "../vectors/avx2.h"

#include "neighbours.h"
#include "step.h"
#include "views.h"

const Kernels battle_avx2 = {"avx2", step_battles, observe_battle};
#endif
