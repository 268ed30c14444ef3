/* The start of an episode: who fights, and where each unit stands. */
#ifndef BATTLE_SPAWN_H
#define BATTLE_SPAWN_H

#include "world.h"

/* A row of a scene. A roster has the same rows, of which only the first three fields count. */
typedef struct { float kind, x, y, health, shield, cooldown, energy, last_action; } Recruit;

/* Units are tried at these lattice offsets from their group's point, nearest first. */
typedef struct {
    const int8_t *offsets; /* [count, 2] */
    int count;
} Spiral;

#define START_ENERGY 50.0f

static inline void copy_figures(const Battle *battle, int unit, const UnitKind *kind) {
    battle->max_health[unit] = kind->health;
    battle->max_shield[unit] = kind->shield;
    battle->regeneration[unit] = kind->regeneration;
    battle->radius[unit] = kind->radius;
    battle->speed[unit] = kind->speed;
    battle->range[unit] = kind->range;
    battle->scan_range[unit] = kind->scan_range;
    battle->sight[unit] = kind->sight;
    battle->layer[unit] = kind->layer;
    battle->target_planes[unit] = kind->target_planes;
}

/* Fills every row from one recruit for each slot. A unit that is not present starts dead. */
static inline void deploy(const Battle *battle, const Recruit *recruits, int clock, mc_rng *rng) {
    const Rules *rules = battle->rules;
    const float *from = rules->rally_from, *to = rules->rally_to;
    float along = (float)mc_uniform(rng, 0, 1);
    *battle->status = (Status){.clock = clock};
    for (int slot = 0; slot < rules->stride; slot++) {
        battle->target[slot] = battle->engaged[slot] = battle->last_engaged[slot] = NOBODY;
        battle->victim[slot] = battle->heuristic_target[slot] = NOBODY;
    }
    for (int unit = 0; unit < battle->count; unit++) {
        const Recruit *recruit = &recruits[unit];
        battle->kind[unit] = (int)recruit->kind;
        copy_figures(battle, unit, kind_of(battle, unit));
        battle->x[unit] = recruit->x;
        battle->y[unit] = recruit->y;
        battle->health[unit] = is_present(battle, unit) ? recruit->health : 0;
        battle->shield[unit] = is_alive(battle, unit) ? recruit->shield : 0;
        battle->cooldown[unit] = recruit->cooldown;
        battle->energy[unit] = recruit->energy;
        battle->last_action[unit] = (int)recruit->last_action;
        battle->ticks_since_hit[unit] = 0;
        battle->obstacle_x[unit] = battle->obstacle_y[unit] = battle->detour_side[unit] = 0;
        battle->phase[unit] = PHASE_READY;
        battle->countdown[unit] = 0;
        battle->goal_x[unit] = from[0] + along * (to[0] - from[0]);
        battle->goal_y[unit] = from[1] + along * (to[1] - from[1]);
        battle->reach[unit] = unit < rules->allies ? UNLIMITED_REACH : ARRIVAL_MARGIN;
        /* Each layer's bodies collide far from the other layers'. A tiny offset that is each
         * unit's own gives those on one spot a direction to part in. */
        battle->body_offset_x[unit] = 2 * GRID_SIZE * battle->layer[unit] + 1e-4f * (unit * 7 % 23);
        battle->body_offset_y[unit] = 1e-4f * (unit * 11 % 29);
    }
}

/* Draws `count` kinds, again and again until one of the first `leaders` can fight alone. */
static inline void draw_team(const Lottery *lottery, Recruit *team, int count, int leaders,
                             mc_rng *rng) {
    int viable = count == 0;
    while (!viable)
        for (int i = 0; i < count; i++) {
            double ticket = mc_uniform(rng, 0, lottery->cumulative[lottery->count - 1]);
            int pick = 0;
            while (pick < lottery->count - 1 && ticket >= lottery->cumulative[pick]) pick++;
            team[i].kind = lottery->kind[pick];
            viable |= i < leaders && !lottery->needs_company[pick];
        }
}

/* The enemies copy the allies' kinds, and any beyond those are drawn afresh. */
static inline void draw_teams(const Lottery *lottery, const int *present, Recruit *allies,
                              Recruit *enemies, mc_rng *rng) {
    int copied = present[ALLIES] < present[ENEMIES] ? present[ALLIES] : present[ENEMIES];
    int extra = present[ENEMIES] - copied;
    draw_team(lottery, allies, present[ALLIES], copied, rng);
    for (int i = 0; i < copied; i++) enemies[i].kind = allies[i].kind;
    draw_team(lottery, enemies + copied, extra, extra, rng);
}

static inline void draw_reflected(const int *present, Recruit *allies, Recruit *enemies,
                                  mc_rng *rng) {
    for (int i = 0; i < present[ALLIES]; i++) {
        allies[i].x = mc_uniform(rng, 0, GRID_SIZE / 2 - 1);
        allies[i].y = mc_uniform(rng, 0, GRID_SIZE);
    }
    for (int i = 0; i < present[ENEMIES]; i++) {
        int mirrored = i < present[ALLIES];
        enemies[i].x =
            mirrored ? GRID_SIZE - allies[i].x : mc_uniform(rng, GRID_SIZE / 2, GRID_SIZE);
        enemies[i].y = mirrored ? allies[i].y : mc_uniform(rng, 0, GRID_SIZE);
    }
}

/* The allies start in the middle, and the enemies in up to four groups on the diagonals. */
static inline void draw_surrounded(const int *present, Recruit *allies, Recruit *enemies,
                                   mc_rng *rng) {
    int groups = 1 + (int)mc_below(rng, 4), sizes[4] = {0}, diagonals[4] = {4, 5, 6, 7};
    for (int i = 0; i < present[ALLIES]; i++) allies[i].x = allies[i].y = GRID_SIZE / 2;
    for (int i = 0; i < present[ENEMIES]; i++) sizes[mc_below(rng, groups)]++;
    for (int group = 0; group < groups; group++) {
        int pick = group + (int)mc_below(rng, 4 - group);
        const int *direction = COMPASS[diagonals[pick]];
        diagonals[pick] = diagonals[group];
        float distance = mc_uniform(rng, 2, GRID_SIZE / 2);
        for (int i = 0; i < sizes[group]; i++, enemies++) {
            enemies->x = GRID_SIZE / 2 + distance * direction[0];
            enemies->y = GRID_SIZE / 2 + distance * direction[1];
        }
    }
}

/* Says whether a body would overlap one of the first `count`, which have been placed. */
static inline int is_taken(const Battle *battle, int count, const UnitKind *kind, float x,
                           float y) {
    int taken = 0;
    for (int unit = 0; unit < count; unit++) {
        float dx = battle->x[unit] - x, dy = battle->y[unit] - y;
        float room = battle->radius[unit] + kind->radius;
        taken |= (battle->layer[unit] == kind->layer) & (dx * dx + dy * dy < room * room);
    }
    return taken;
}

/* Moves each recruit from its group's point to the nearest free spot. The game's own packing rule
 * is unknown, so each side's lattice is turned and mirrored at random. */
static inline void pack_groups(const Battle *battle, const Spiral *spiral, Recruit *recruits,
                               mc_rng *rng) {
    enum { SWAP_AXES = 1, MIRROR_X = 2, MIRROR_Y = 4 };
    const Terrain *terrain = battle->terrain;
    Recruit previous = {.kind = -1};
    int tried = 0, symmetry = 0, placed = 0;
    for (int unit = 0; unit < battle->count; unit++) {
        if (!is_present(battle, unit)) continue;
        Recruit *recruit = &recruits[unit];
        const UnitKind *kind = &battle->rules->kinds[(int)recruit->kind];
        int starts_side = unit == 0 || unit == battle->rules->allies;
        if (starts_side) symmetry = (int)mc_below(rng, 8);
        if (starts_side || recruit->kind != previous.kind || recruit->x != previous.x ||
            recruit->y != previous.y)
            tried = 0;
        previous = *recruit;
        float radius = kind->radius, pitch = radius + 0.005f;
        float west = terrain->low[0] + radius, east = terrain->high[0] - radius;
        float south = terrain->low[1] + radius, north = terrain->high[1] - radius;
        float centre_x = recruit->x = clamp(recruit->x, west, east);
        float centre_y = recruit->y = clamp(recruit->y, south, north);
        int level = level_at(terrain, centre_x, centre_y);
        /* On a full map the spiral runs out, and the unit starts on the point itself. */
        while (tried < spiral->count) {
            const int8_t *offset = spiral->offsets + 2 * tried++;
            float x =
                centre_x + (symmetry & MIRROR_X ? -pitch : pitch) * offset[symmetry & SWAP_AXES];
            float y =
                centre_y + (symmetry & MIRROR_Y ? -pitch : pitch) * offset[~symmetry & SWAP_AXES];
            if (x < west || x > east || y < south || y > north) continue;
            if (!can_step(level, level_at(terrain, x, y)) || is_taken(battle, placed, kind, x, y))
                continue;
            recruit->x = x;
            recruit->y = y;
            break;
        }
        /* The rows list the placed bodies until `deploy` overwrites them. */
        battle->x[placed] = recruit->x;
        battle->y[placed] = recruit->y;
        battle->radius[placed] = radius;
        battle->layer[placed++] = kind->layer;
    }
}

/* This is SMAC's order of agents. Kinds are numbered alphabetically. */
static inline int comes_before(const Recruit *a, const Recruit *b) {
    return a->kind != b->kind ? a->kind < b->kind : a->x != b->x ? a->x < b->x : a->y < b->y;
}

static inline void sort_agents(Recruit *agents, int count) {
    for (int i = 1; i < count; i++) {
        Recruit agent = agents[i];
        int slot = i;
        for (; slot > 0 && comes_before(&agent, &agents[slot - 1]); slot--)
            agents[slot] = agents[slot - 1];
        agents[slot] = agent;
    }
}

/* Starts an episode from the roster, which lists each side in the order of its creation. */
static inline void spawn(const Battle *battle, const Recruit *roster, const Spiral *spiral,
                         mc_rng *rng) {
    const Rules *rules = battle->rules;
    const int *present = battle->episode->present;
    Recruit recruits[MAX_UNITS], *allies = recruits, *enemies = recruits + rules->allies;
    memcpy(recruits, roster, battle->count * sizeof *roster);
    /* Sorting before the last allies are left out keeps the usual kind in each slot. */
    if (present[ALLIES] < rules->allies) sort_agents(allies, rules->allies);
    if (rules->lottery.count) draw_teams(&rules->lottery, present, allies, enemies, rng);
    if (rules->lottery.reflect_chance >= 0) {
        if (mc_uniform(rng, 0, 1) < rules->lottery.reflect_chance)
            draw_reflected(present, allies, enemies, rng);
        else
            draw_surrounded(present, allies, enemies, rng);
    }
    pack_groups(battle, spiral, recruits, rng);
    sort_agents(allies, present[ALLIES]);
    for (Recruit *recruit = recruits; recruit < recruits + battle->count; recruit++) {
        const UnitKind *kind = &rules->kinds[(int)recruit->kind];
        recruit->health = kind->health;
        recruit->shield = kind->shield;
        recruit->cooldown = 0;
        recruit->energy = kind->weapon == WEAPON_HEAL ? START_ENERGY : 0;
        recruit->last_action = NO_ACTION;
    }
    deploy(battle, recruits, 0, rng);
}

#endif
