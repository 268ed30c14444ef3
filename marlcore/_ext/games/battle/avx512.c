/* The battle for AVX-512, sixteen units at a time. */
#include "battle.h"

#if MC_X86
#include "../vectors/avx512.h"

#include "neighbours_avx512.h"
#include "step.h"
#include "views.h"

const Kernels battle_avx512 = {"avx512", step_battles, observe_battle};
#endif
