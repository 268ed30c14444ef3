/* Finding the way over rugged terrain, and staying on it. */
#ifndef BATTLE_ROUTES_H
#define BATTLE_ROUTES_H

#include "world.h"

enum { STRAIGHT_COST = 5, DIAGONAL_COST = 7 };

/* Says whether a walker gets from one cell's centre to the other's in a straight line. */
static inline int has_straight_way(const uint8_t *level, int from, int to) {
    int dx = to % GRID_SIZE - from % GRID_SIZE, dy = to / GRID_SIZE - from / GRID_SIZE;
    int east = dx > 0 ? 1 : -1, north = dy > 0 ? GRID_SIZE : -GRID_SIZE;
    int lead = abs(dx) - abs(dy); /* It is positive while the line leaves the cell sideways. */
    for (int cell = from, next; cell != to; cell = next) {
        int cuts_corner = lead == 0;
        if (cuts_corner && !can_step(level[cell], level[cell + east])) return 0;
        next = cell + (lead > 0 ? east : north);
        lead += lead > 0 ? -2 * abs(dy) : 2 * abs(dx);
        if (!can_step(level[cell], level[next])) return 0;
    }
    return 1;
}

/* Sets a bit in the zeroed exits[cell] for each compass direction that can be walked both ways. */
static inline void find_exits(const uint8_t *level, uint8_t *exits) {
    for (int cell = 0; cell < GRID_CELLS; cell++)
        for (int way = 0; way < 8 && level[cell] != LEVEL_VOID; way++) {
            int x = cell % GRID_SIZE + COMPASS[way][0], y = cell / GRID_SIZE + COMPASS[way][1];
            int next = y * GRID_SIZE + x;
            if (on_map(x, y) && level[next] != LEVEL_VOID && has_straight_way(level, cell, next) &&
                has_straight_way(level, next, cell))
                exits[cell] |= 1 << way;
        }
}

/* Fills the zeroed routes[goal, cell] with 1 + the compass direction of the next cell on a shortest
 * path. An entry stays 0 where the way is straight, or where there is none. */
static inline void fill_routes(const uint8_t *level, uint8_t *routes) {
    uint8_t exits[GRID_CELLS] = {0};
    find_exits(level, exits);
    for (int goal = 0; goal < GRID_CELLS; goal++, routes += GRID_CELLS) {
        if (level[goal] == LEVEL_VOID) continue;
        int cost[GRID_CELLS], queue[GRID_CELLS], head = 0, tail = 0;
        uint8_t queued[GRID_CELLS] = {0};
        for (int cell = 0; cell < GRID_CELLS; cell++) cost[cell] = INT32_MAX;
        cost[goal] = 0;
        queue[tail++] = goal;
        while (head != tail) {
            int cell = queue[head++ % GRID_CELLS];
            queued[cell] = 0;
            for (int way = 0; way < 8; way++) {
                int next = cell + COMPASS[way][1] * GRID_SIZE + COMPASS[way][0];
                int through = cost[cell] + (way < 4 ? STRAIGHT_COST : DIAGONAL_COST);
                if (!(exits[cell] >> way & 1) || through >= cost[next]) continue;
                int way_back = way ^ 1;
                cost[next] = through;
                routes[next] = 1 + way_back;
                if (!queued[next]) queue[tail++ % GRID_CELLS] = next;
                queued[next] = 1;
            }
        }
        for (int cell = 0; cell < GRID_CELLS; cell++)
            if (routes[cell] && has_straight_way(level, cell, goal)) routes[cell] = 0;
    }
}

/* Where the terrain makes each unit go in this tick. */
typedef struct {
    float x[MAX_UNITS], y[MAX_UNITS]; /* This points to the next cell. It is zero to go straight. */
    int32_t cut_off[MAX_UNITS];       /* A cliff keeps this melee unit from its target. */
} Waypoints;

static inline void find_waypoints(const Battle *battle, Waypoints *restrict waypoints) {
    const Terrain *terrain = battle->terrain;
    for (int unit = 0; unit < battle->padded; unit++) {
        waypoints->x[unit] = waypoints->y[unit] = 0;
        waypoints->cut_off[unit] = 0;
        int target = battle->target[unit], layer = battle->layer[unit];
        if (!is_alive(battle, unit) || layer == LAYER_AIR) continue;
        if (layer == LAYER_STILTS && terrain->has_cliffs) continue;
        if (target == NOBODY && unit < battle->rules->allies) continue; /* A move is a short hop. */
        float x = battle->x[unit], y = battle->y[unit];
        int cell = cell_at(x, y);
        int goal = target == NOBODY ? cell_at(battle->goal_x[unit], battle->goal_y[unit])
                                    : cell_at(battle->x[target], battle->y[target]);
        int route = terrain->routes[goal * GRID_CELLS + cell];
        if (!route) continue;
        waypoints->x[unit] = (int)x + COMPASS[route - 1][0] + 0.5f - x;
        waypoints->y[unit] = (int)y + COMPASS[route - 1][1] + 0.5f - y;
        waypoints->cut_off[unit] =
            battle->range[unit] < 1 && !can_step(terrain->level[cell], terrain->level[goal]);
    }
}

MC_INLINE int may_enter(const Battle *battle, int unit, int from_level, float x, float y) {
    int level = level_at(battle->terrain, x, y);
    return battle->layer[unit] == LAYER_STILTS ? level != LEVEL_VOID : can_step(from_level, level);
}

/* Moves a unit toward (x, y) one axis at a time, so that it slides along what it cannot enter.
 * Its flank meets a wall first; only its centre is certain to stay on walkable ground. */
MC_INLINE void slide_to(const Battle *battle, int unit, float x, float y) {
    const uint8_t *levels = battle->terrain->level;
    float old_x = battle->x[unit], old_y = battle->y[unit];
    float flank = lesser(battle->radius[unit], 0.45f);
    if (x == old_x && y == old_y) return;
    int level = levels[cell_at(old_x, old_y)];
    if (may_enter(battle, unit, level, x + copysignf(flank, x - old_x), old_y) &&
        may_enter(battle, unit, level, x, old_y))
        battle->x[unit] = old_x = x;
    level = levels[cell_at(old_x, old_y)];
    if (may_enter(battle, unit, level, old_x, y + copysignf(flank, y - old_y)) &&
        may_enter(battle, unit, level, old_x, y))
        battle->y[unit] = y;
}

#endif
