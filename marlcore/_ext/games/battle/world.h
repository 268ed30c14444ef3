/* What a battle is made of. Lengths are in map units, and times are in ticks (the game's loops). */
#ifndef BATTLE_WORLD_H
#define BATTLE_WORLD_H

#include "marlcore.h"
#include "marlcore_cpu.h"

enum { GRID_SIZE = 32, GRID_CELLS = GRID_SIZE * GRID_SIZE };
enum { KIND_COUNT = 10, MAX_SIDE = 256, MAX_UNITS = 2 * MAX_SIDE };
enum { ALLIES, ENEMIES };
enum { NOBODY = -1, NO_ACTION = -1 };
enum {
    ACTION_NOOP,
    ACTION_STOP,
    ACTION_NORTH,
    ACTION_SOUTH,
    ACTION_EAST,
    ACTION_WEST,
    ACTION_ATTACK
};
/* Ground units step only between levels that differ by at most one. */
enum { LEVEL_VOID, LEVEL_LOW, LEVEL_RAMP, LEVEL_HIGH };
/* Bodies block only those of their own layer: a colossus strides over smaller units. */
enum { LAYER_GROUND, LAYER_STILTS, LAYER_AIR };
enum { WEAPON_DIRECT, WEAPON_LINE, WEAPON_BLAST, WEAPON_HEAL };
/* A unit stands still in the last two phases of an attack. */
enum { PHASE_READY, PHASE_IN_FLIGHT, PHASE_WINDING_UP, PHASE_SECOND_HIT };

/* A unit walks this far into its reach, so that rounding leaves it inside. */
#define ARRIVAL_MARGIN 0.02f
/* A unit with this reach has always arrived, and so stands still. */
#define UNLIMITED_REACH 1e6f
/* SMAC gives every unit these ranges, from centre to centre. */
#define COMMON_OBS_RANGE 9.0f
#define COMMON_MASK_RANGE 6.0f

/* The figures of one type of unit. */
typedef struct {
    float health, shield, armour, radius, speed, regeneration;
    float range, range_slack; /* A begun attack lands until the target is beyond their sum. */
    float period, shot_speed; /* The shot's speed is 0 where hits are instant. */
    float damage[KIND_COUNT]; /* This is for one hit on each kind, bonuses included. */
    float scan_range, sight;  /* An enemy starts a chase at the first, and ends it at the other. */
    float mask_range;         /* It applies with `use_unit_ranges`. */
    float cooldown_scale;     /* It divides the cooldown in the state. */
    int weapon, windup, second_hit, layer, biological;
    int planes, target_planes; /* These bit sets say where it can be hit, and where it can hit. */
    int type_bit[2];           /* [side] */
} UnitKind;

/* Which columns the observations and the state have. */
typedef struct {
    int all_health, own_health, own_position, last_action, pathing, height, ally_types;
    int timestep; /* The timestep takes this many columns, of which only the last is filled. */
    int state_is_obs, state_last_action, state_timestep;
    int type_bits, move_width, obs_size, state_size;
    int shields[2], other_width[2]; /* [side] */
} ViewLayout;

/* How SMACv2 draws teams and starts. */
typedef struct {
    int count; /* Teams are drawn from this many kinds. It is 0 where the teams are fixed. */
    int kind[KIND_COUNT], needs_company[KIND_COUNT];
    double cumulative[KIND_COUNT];
    double reflect_chance; /* It is negative where the starts are fixed. */
} Lottery;

/* What all episodes of a batch share. */
typedef struct {
    int allies, enemies, actions, limit;
    int stride; /* This is the length of a row: 8, or a multiple of 16. Spare slots stay dead. */
    int enemy_hunts, clips_reward, medivacs_surrender;
    float rally_from[2], rally_to[2]; /* The enemy marches on a random point of this segment. */
    /* [enemies present - 1]: a marcher that is held up this near to that point has arrived. */
    float crowd_radius[MAX_SIDE];
    float largest_radius; /* No unit that can take part is wider. */
    UnitKind kinds[KIND_COUNT];
    ViewLayout view;
    Lottery lottery;
} Rules;

/* The settings that can change from one episode to the next. keywords.py describes them. */
typedef struct {
    int present[2]; /* [side]: only this many of its first slots hold a unit. */
    int step_mul, heuristic_ai, heuristic_rest, use_unit_ranges;
    float move_amount, min_attack_range, max_distance_x, max_distance_y;
    int reward_sparse, reward_only_positive, reward_scale;
    double reward_death_value, reward_win, reward_defeat, reward_negative_scale, reward_scale_rate;
} Episode;

typedef struct {
    const uint8_t *level;  /* [y, x] */
    const float *height;   /* [y, x] */
    const uint8_t *routes; /* [goal cell, cell], as in routes.h. It is NULL on a level rectangle. */
    float low[2], high[2]; /* These corners enclose all walkable cells. */
    int has_cliffs;
} Terrain;

typedef struct { int32_t clock, won, timed_out; } Status;

/* One env. Each row has a value for each slot: the allies, then the enemies, then spare ones. */
typedef struct {
    const Rules *rules;
    const Terrain *terrain;
    const Episode *episode;
    Status *status;
    int count;  /* Allies and enemies together have this many slots. */
    int padded; /* Vector loops cover this many slots. */

    float *x, *y, *health, *shield, *cooldown, *energy;
    float *ticks_since_hit;
    float *goal_x, *goal_y;         /* It goes here while it has no target. */
    float *reach;                   /* It stops this far from its target's centre or its goal. */
    float *obstacle_x, *obstacle_y; /* This points away from the bodies that are in its way. */
    float *detour_side;             /* It passes those on this side, +1 or -1; otherwise 0. */
    float *body_offset_x, *body_offset_y; /* `deploy` explains these. */
    /* The rest are copied from its kind, so that vectors can load them. */
    float *max_health, *max_shield, *regeneration, *radius, *speed, *range, *scan_range, *sight;

    int32_t *kind, *last_action;
    int32_t *target;           /* It is to attack or heal this unit. */
    int32_t *engaged;          /* This is its target while that is within reach. */
    int32_t *last_engaged;     /* This is the last target that was within reach. */
    int32_t *victim, *phase;   /* These describe the attack under way. */
    int32_t *countdown;        /* That attack's next event comes in this many ticks. */
    int32_t *heuristic_target; /* SMAC's heuristic has chosen this unit for it. */
    int32_t *layer, *target_planes; /* These two are copied from its kind. */
} Battle;

enum { FLOAT_ROW_COUNT = 23, INT_ROW_COUNT = 11 };

/* Points the rows into an env's two arrays, [row, stride]. Snapshots store the rows in this order,
 * which FLOAT_ROWS and INT_ROWS in core.pyx repeat. */
MC_INLINE void bind_rows(Battle *battle, float *floats, int32_t *ints, int stride) {
    battle->x = floats;
    battle->y = floats + stride;
    battle->health = floats + 2 * stride;
    battle->shield = floats + 3 * stride;
    battle->cooldown = floats + 4 * stride;
    battle->energy = floats + 5 * stride;
    battle->ticks_since_hit = floats + 6 * stride;
    battle->goal_x = floats + 7 * stride;
    battle->goal_y = floats + 8 * stride;
    battle->reach = floats + 9 * stride;
    battle->obstacle_x = floats + 10 * stride;
    battle->obstacle_y = floats + 11 * stride;
    battle->detour_side = floats + 12 * stride;
    battle->body_offset_x = floats + 13 * stride;
    battle->body_offset_y = floats + 14 * stride;
    battle->max_health = floats + 15 * stride;
    battle->max_shield = floats + 16 * stride;
    battle->regeneration = floats + 17 * stride;
    battle->radius = floats + 18 * stride;
    battle->speed = floats + 19 * stride;
    battle->range = floats + 20 * stride;
    battle->scan_range = floats + 21 * stride;
    battle->sight = floats + 22 * stride;

    battle->kind = ints;
    battle->last_action = ints + stride;
    battle->target = ints + 2 * stride;
    battle->engaged = ints + 3 * stride;
    battle->last_engaged = ints + 4 * stride;
    battle->victim = ints + 5 * stride;
    battle->phase = ints + 6 * stride;
    battle->countdown = ints + 7 * stride;
    battle->heuristic_target = ints + 8 * stride;
    battle->layer = ints + 9 * stride;
    battle->target_planes = ints + 10 * stride;
}

MC_INLINE void bind_battle(Battle *battle, const Rules *rules, const Terrain *terrain,
                           const Episode *episode, Status *status, float *floats, int32_t *ints) {
    battle->rules = rules;
    battle->terrain = terrain;
    battle->episode = episode;
    battle->status = status;
    battle->count = rules->allies + rules->enemies;
    battle->padded = rules->stride;
    bind_rows(battle, floats, ints, rules->stride);
}

/* Copies a battle. Given constants, the compiler turns the copy's rows into fixed offsets from two
 * pointers, and unrolls the loops over them. */
MC_INLINE Battle with_sizes(const Battle *battle, int stride, int padded) {
    Battle copy = *battle;
    bind_rows(&copy, battle->x, battle->kind, stride);
    copy.padded = padded;
    return copy;
}

/* A set of units has a bit for each, in words of 64. */
enum { SET_WORDS = MAX_UNITS / 64 };
MC_INLINE int set_words(const Battle *battle) { return (battle->padded + 63) / 64; }
MC_INLINE int lowest_bit(uint64_t bits) { return __builtin_ctzll(bits); }

/* fminf and fmaxf would have to look for NaN. */
MC_INLINE float lesser(float a, float b) { return a < b ? a : b; }
MC_INLINE float greater(float a, float b) { return a > b ? a : b; }
MC_INLINE float clamp(float value, float low, float high) {
    return lesser(greater(value, low), high);
}

MC_INLINE const UnitKind *kind_of(const Battle *battle, int unit) {
    return &battle->rules->kinds[battle->kind[unit]];
}
MC_INLINE int is_alive(const Battle *battle, int unit) { return battle->health[unit] > 0; }
MC_INLINE int is_healer(const Battle *battle, int unit) { return battle->target_planes[unit] == 0; }
MC_INLINE int is_present(const Battle *battle, int unit) {
    int allies = battle->rules->allies;
    const int *present = battle->episode->present;
    return unit < allies ? unit < present[ALLIES] : unit - allies < present[ENEMIES];
}

/* An agent sees the units that are nearer than this. */
MC_INLINE float obs_range(const Battle *battle, int agent) {
    return battle->episode->use_unit_ranges ? battle->sight[agent] : COMMON_OBS_RANGE;
}
/* An agent's mask allows the targets that are this near. */
MC_INLINE float mask_range(const Battle *battle, int agent) {
    if (!battle->episode->use_unit_ranges) return COMMON_MASK_RANGE;
    return greater(kind_of(battle, agent)->mask_range, battle->episode->min_attack_range);
}

MC_INLINE float distance_squared(const Battle *battle, int unit, int other) {
    float dx = battle->x[other] - battle->x[unit], dy = battle->y[other] - battle->y[unit];
    return dx * dx + dy * dy;
}
/* Measures from edge to edge, as weapon ranges are measured. */
MC_INLINE float gap_between(const Battle *battle, int unit, int other) {
    float distance = sqrtf(distance_squared(battle, unit, other));
    return distance - battle->radius[unit] - battle->radius[other];
}

MC_INLINE int on_map(int x, int y) { return (unsigned)(x | y) < GRID_SIZE; }
MC_INLINE int cell_at(float x, float y) { return (int)y * GRID_SIZE + (int)x; }
/* Coordinates are truncated toward zero, as SMAC does: -0.5 lies in cell 0. */
MC_INLINE int level_at(const Terrain *terrain, double x, double y) {
    return on_map((int)x, (int)y) ? terrain->level[(int)y * GRID_SIZE + (int)x] : LEVEL_VOID;
}
MC_INLINE int can_step(int from, int to) { return to != LEVEL_VOID && abs(from - to) <= 1; }

/* The first four directions are those of the move actions. Opposites are next to each other. */
static const int COMPASS[8][2] = {{0, 1}, {0, -1},  {1, 0},  {-1, 0},
                                  {1, 1}, {-1, -1}, {1, -1}, {-1, 1}};

/* Says whether the mask allows that move action. */
MC_INLINE int can_move(const Battle *battle, int unit, int action) {
    double half = battle->episode->move_amount / 2;
    const int *direction = COMPASS[action - ACTION_NORTH];
    double x = battle->x[unit], y = battle->y[unit];
    if (direction[0]) x += half * direction[0];
    else y += half * direction[1];
    return level_at(battle->terrain, x, y) != LEVEL_VOID;
}

#endif
