/* The whole battle, with its vector kernels compiled twice: 4 lanes for any CPU, and 8 for AVX2. */
#ifndef BATTLE_H
#define BATTLE_H

#include "battle_orders.h"
#include "battle_routes.h"
#include "battle_spawn.h"

#define BT_LANES 4
#include "battle_lanes.h"
#include "battle_ticks.h"
#include "battle_views.h"

#if MC_X86
#undef BT_LANES
#define BT_LANES 8
#include "battle_lanes.h"
#include "battle_ticks.h"
#include "battle_views.h"
#endif

#define bt_step(avx2, ...) ((avx2) ? BT_WIDE(step) : bt_step_4)(__VA_ARGS__)
#define bt_observe(avx2, ...) ((avx2) ? BT_WIDE(observe) : bt_observe_4)(__VA_ARGS__)

#endif
