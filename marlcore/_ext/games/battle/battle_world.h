/* What a battle is made of. Lengths are in map units, times in ticks (the game's loops). */
#ifndef BATTLE_WORLD_H
#define BATTLE_WORLD_H

#include "marlcore.h"
#include "marlcore_cpu.h"

enum { BT_SIZE = 32, BT_CELLS = BT_SIZE * BT_SIZE, BT_KINDS = 10, BT_MAX_UNITS = 512 };
enum { BT_NOOP, BT_STOP, BT_NORTH, BT_SOUTH, BT_EAST, BT_WEST, BT_ATTACK };
/* Ground units step only between levels that differ by at most one. */
enum { BT_VOID, BT_LOW, BT_RAMP, BT_HIGH };
/* Bodies block only those of their own layer: a colossus strides over smaller units. */
enum { BT_GROUND, BT_STILTS, BT_AIR };
enum { BT_DIRECT, BT_LINE, BT_BLAST, BT_HEAL };
/* A unit stands still in the last two phases of an attack. */
enum { BT_READY, BT_IN_FLIGHT, BT_WINDING_UP, BT_SECOND_HIT };
enum { BT_NOBODY = -1 };

#define BT_CLOSE 0.02f /* a unit walks this far into its reach, so that rounding leaves it inside */
#define BT_STAY 1e6f   /* the reach of a unit with nowhere to go */

typedef struct {
    float health, shield, armour, radius, speed, regeneration;
    float range, slop, period, shot_speed; /* shot_speed is 0 where hits are instant */
    float damage[BT_KINDS];                /* per hit on each kind, bonuses included */
    float scan, sight;                     /* where the enemy takes up a chase, and gives it up */
    float obs_range, mask_range, cooldown_scale;
    int weapon, windup, second_hit, layer, biological;
    int planes, targets; /* bit sets: where it can be hit, and where it can hit */
    int type_bit[2];     /* as an ally, as an enemy */
} bt_kind;

typedef struct {
    int all_health, own_health, own_position, last_action, pathing, height, ally_types;
    int timestep; /* how many columns it takes; only the last is filled */
    int state_is_obs, state_last_action, state_timestep;
    int type_bits, shields[2], other_width[2], move_width, obs_size, state_size;
    float max_distance[2];
} bt_view;

typedef struct {
    int sparse, only_positive, clip_at_zero, scaled, medivacs_surrender;
    double death_value, win, defeat, negative_scale, scale_rate;
} bt_scoring;

typedef struct {
    int count;     /* kinds to draw teams from; 0 where the teams are fixed */
    int kind[BT_KINDS], needs_company[BT_KINDS];
    double cumulative[BT_KINDS];
    double reflect_chance; /* negative where the starts are fixed */
} bt_lottery;

typedef struct {
    int allies, enemies, actions, limit, ticks;
    int stride; /* allies + enemies, rounded up to whole vectors; the spare slots stay dead */
    int hunt, heuristic, heuristic_rest;
    float move_amount;
    float rally_from[2], rally_to[2]; /* the enemy marches on a random point of this segment */
    float crowd_radius;               /* a marcher that is held up this near to it has arrived */
    bt_kind kinds[BT_KINDS];
    bt_view view;
    bt_scoring scoring;
    bt_lottery lottery;
} bt_rules;

typedef struct {
    const uint8_t *level;  /* [y, x] */
    const float *height;   /* [y, x] */
    const uint8_t *routes; /* [goal cell, cell], see battle_routes.h; NULL on a level rectangle */
    float low[2], high[2]; /* the box around all walkable cells */
    int has_cliffs;
} bt_terrain;

/* One env's units, allies first: a row of `stride` values for each of these. */
#define BT_REAL_ROWS(ROW)                                                                          \
    ROW(x) ROW(y) ROW(health) ROW(shield) ROW(cooldown) ROW(energy)                                \
    ROW(calm)                 /* ticks since it was last hit */                                    \
    ROW(goal_x) ROW(goal_y)   /* where it goes while it has no target */                           \
    ROW(reach)                /* it stops at this distance from its target's centre or its goal */ \
    ROW(wall_x) ROW(wall_y)   /* points away from the bodies that are in its way */                \
    ROW(hand)                 /* +1 or -1: the way it is going round them; else 0 */               \
    ROW(offset_x) ROW(offset_y) /* of its body: see bt_deploy */                                   \
    /* Copied from its kind, so that vectors can load them. */                                     \
    ROW(max_health) ROW(max_shield) ROW(regeneration) ROW(radius) ROW(speed) ROW(range)            \
    ROW(scan) ROW(sight)
#define BT_WHOLE_ROWS(ROW)                                                                         \
    ROW(kind) ROW(last_action)                                                                     \
    ROW(target)                      /* whom it is to attack or heal */                            \
    ROW(engaged)                     /* that target, while it is within reach */                   \
    ROW(met)                         /* the last target that was within reach */                   \
    ROW(victim) ROW(phase) ROW(wait) /* the attack under way, and ticks to its next event */       \
    ROW(quarry)                      /* the heuristic's choice */                                  \
    ROW(layer) ROW(targets)

#define BT_REAL_FIELD(name) float *name;
#define BT_WHOLE_FIELD(name) int32_t *name;
#define BT_QUOTE(name) #name " "
#define BT_REAL_NAMES BT_REAL_ROWS(BT_QUOTE)
#define BT_WHOLE_NAMES BT_WHOLE_ROWS(BT_QUOTE)

typedef struct { int32_t clock, won, timed_out; } bt_status;

typedef struct {
    const bt_rules *rules;
    const bt_terrain *terrain;
    bt_status *status;
    int count, stride;
    BT_REAL_ROWS(BT_REAL_FIELD)
    BT_WHOLE_ROWS(BT_WHOLE_FIELD)
} bt_battle;

MC_INLINE void bt_find_rows(bt_battle *b, float *reals, int32_t *wholes, int stride) {
#define BT_TAKE_REAL(name) b->name = reals, reals += stride;
#define BT_TAKE_WHOLE(name) b->name = wholes, wholes += stride;
    BT_REAL_ROWS(BT_TAKE_REAL)
    BT_WHOLE_ROWS(BT_TAKE_WHOLE)
    b->stride = stride;
}

/* With a constant stride, this copy's rows fold into fixed offsets from two pointers. */
MC_INLINE bt_battle bt_with_stride(const bt_battle *b, int stride) {
    bt_battle copy = *b;
    bt_find_rows(&copy, b->x, b->kind, stride);
    return copy;
}

MC_INLINE void bt_bind(bt_battle *b, const bt_rules *rules, const bt_terrain *terrain, float *reals,
                       int32_t *wholes, int32_t *status) {
    b->rules = rules;
    b->terrain = terrain;
    b->status = (bt_status *)status;
    b->count = rules->allies + rules->enemies;
    bt_find_rows(b, reals, wholes, rules->stride);
}

/* Runs the statement that follows for each unit of a set, in order. Word w is `words`. */
#define BT_EACH(unit, b, words)                                                                    \
    for (int w = 0, unit; w * 64 < (b)->stride; w++)                                               \
        for (uint64_t rest = (words); rest && (unit = w * 64 + __builtin_ctzll(rest), 1);          \
             rest &= rest - 1)

MC_INLINE float bt_min(float a, float b) { return a < b ? a : b; }
MC_INLINE float bt_max(float a, float b) { return a > b ? a : b; }
MC_INLINE float bt_clamp(float v, float low, float high) { return bt_min(bt_max(v, low), high); }

MC_INLINE const bt_kind *bt_kind_of(const bt_battle *b, int unit) {
    return &b->rules->kinds[b->kind[unit]];
}
MC_INLINE int bt_is_healer(const bt_battle *b, int unit) { return b->targets[unit] == 0; }

MC_INLINE float bt_distance_squared(const bt_battle *b, int unit, int other) {
    float dx = b->x[other] - b->x[unit], dy = b->y[other] - b->y[unit];
    return dx * dx + dy * dy;
}
/* Edge to edge, as weapon ranges are measured. */
MC_INLINE float bt_gap(const bt_battle *b, int unit, int other) {
    return sqrtf(bt_distance_squared(b, unit, other)) - b->radius[unit] - b->radius[other];
}

MC_INLINE int bt_on_map(int x, int y) { return (unsigned)(x | y) < BT_SIZE; }
MC_INLINE int bt_cell(float x, float y) { return (int)y * BT_SIZE + (int)x; }
/* Coordinates are truncated toward zero, as SMAC does: -0.5 lies in cell 0. */
MC_INLINE int bt_level(const bt_terrain *t, double x, double y) {
    return bt_on_map((int)x, (int)y) ? t->level[(int)y * BT_SIZE + (int)x] : BT_VOID;
}
MC_INLINE int bt_can_step(int from, int to) { return to != BT_VOID && abs(from - to) <= 1; }

static const int bt_compass[8][2] = {{0, 1}, {0, -1}, {1, 0},  {-1, 0},
                                     {1, 1}, {-1, -1}, {1, -1}, {-1, 1}};

MC_INLINE int bt_can_move(const bt_battle *b, int unit, int action) {
    double half = b->rules->move_amount / 2;
    const int *way = bt_compass[action - BT_NORTH];
    double x = b->x[unit], y = b->y[unit];
    if (way[0]) x += half * way[0];
    else y += half * way[1];
    return bt_level(b->terrain, x, y) != BT_VOID;
}

#endif
