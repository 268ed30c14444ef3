/* The battle for any CPU, four units at a time. */
#include "battle.h"

#include "../vectors/portable.h"

#include "neighbours.h"
#include "step.h"
#include "views.h"

const Kernels battle_portable = {"portable", step_battles, observe_battle};
