/* Finding the way over rugged terrain, and staying on it. */
#ifndef BATTLE_ROUTES_H
#define BATTLE_ROUTES_H

#include "battle_world.h"

/* Whether a walker gets from one cell's centre to the other's in a straight line. */
static int bt_in_plain_view(const uint8_t *level, int from, int to) {
    int dx = to % BT_SIZE - from % BT_SIZE, dy = to / BT_SIZE - from / BT_SIZE;
    int east = dx > 0 ? 1 : -1, north = dy > 0 ? BT_SIZE : -BT_SIZE;
    int lead = abs(dx) - abs(dy); /* positive while the line leaves the cell sideways */
    for (int cell = from, next; cell != to; cell = next) {
        if (lead == 0 && !bt_can_step(level[cell], level[cell + east])) return 0; /* a corner */
        next = cell + (lead > 0 ? east : north);
        lead += lead > 0 ? -2 * abs(dy) : 2 * abs(dx);
        if (!bt_can_step(level[cell], level[next])) return 0;
    }
    return 1;
}

/* Fills the zeroed routes[goal, cell] with 1 + the compass index of the next cell on a shortest
 * path. It stays 0 where the way is straight, or where there is none. */
static void bt_plan_routes(const uint8_t *level, uint8_t *routes) {
    uint8_t exits[BT_CELLS] = {0}; /* a bit for each compass direction */
    for (int cell = 0; cell < BT_CELLS; cell++)
        for (int way = 0; way < 8 && level[cell]; way++) {
            int x = cell % BT_SIZE + bt_compass[way][0], y = cell / BT_SIZE + bt_compass[way][1];
            int next = y * BT_SIZE + x;
            if (bt_on_map(x, y) && level[next] && bt_in_plain_view(level, cell, next) &&
                bt_in_plain_view(level, next, cell))
                exits[cell] |= 1 << way;
        }
    for (int goal = 0; goal < BT_CELLS; goal++, routes += BT_CELLS) {
        if (!level[goal]) continue;
        int cost[BT_CELLS], queue[BT_CELLS], head = 0, tail = 0;
        uint8_t queued[BT_CELLS] = {0};
        for (int cell = 0; cell < BT_CELLS; cell++) cost[cell] = INT32_MAX;
        cost[queue[tail++] = goal] = 0;
        while (head != tail) {
            int cell = queue[head++ % BT_CELLS];
            queued[cell] = 0;
            for (int way = 0; way < 8; way++) {
                int next = cell + bt_compass[way][1] * BT_SIZE + bt_compass[way][0];
                int through = cost[cell] + (way < 4 ? 5 : 7);
                if (!(exits[cell] >> way & 1) || through >= cost[next]) continue;
                cost[next] = through;
                routes[next] = 1 + (way ^ 1); /* opposite directions are neighbours in the table */
                if (!queued[next]) queued[queue[tail++ % BT_CELLS] = next] = 1;
            }
        }
        for (int cell = 0; cell < BT_CELLS; cell++)
            if (routes[cell] && bt_in_plain_view(level, cell, goal)) routes[cell] = 0;
    }
}

typedef struct {
    float x[BT_MAX_UNITS], y[BT_MAX_UNITS]; /* toward the next cell; zero to go straight */
    int32_t cut_off[BT_MAX_UNITS];          /* all ones: a cliff keeps a melee unit away */
} bt_detours;

MC_INLINE void bt_find_detours(const bt_battle *b, bt_detours *out) {
    const bt_terrain *t = b->terrain;
    for (int i = 0; i < b->rules->stride; i++) {
        out->x[i] = out->y[i] = 0;
        out->cut_off[i] = 0;
        int target = b->target[i];
        if (b->health[i] <= 0 || b->layer[i] == BT_AIR) continue;
        if (b->layer[i] == BT_STILTS && t->has_cliffs) continue;
        if (target == BT_NOBODY && i < b->rules->allies) continue; /* a move is a short hop */
        int cell = bt_cell(b->x[i], b->y[i]);
        int goal = target == BT_NOBODY ? bt_cell(b->goal_x[i], b->goal_y[i])
                                       : bt_cell(b->x[target], b->y[target]);
        int route = t->routes[goal * BT_CELLS + cell];
        if (!route) continue;
        out->x[i] = (int)b->x[i] + bt_compass[route - 1][0] + 0.5f - b->x[i];
        out->y[i] = (int)b->y[i] + bt_compass[route - 1][1] + 0.5f - b->y[i];
        out->cut_off[i] = -(b->range[i] < 1 && !bt_can_step(t->level[cell], t->level[goal]));
    }
}

MC_INLINE int bt_may_enter(const bt_battle *b, int unit, int from, float x, float y) {
    int to = bt_level(b->terrain, x, y);
    return b->layer[unit] == BT_STILTS ? to != BT_VOID : bt_can_step(from, to);
}

/* Moves a unit toward (x, y) one axis at a time, so that it slides along what it cannot enter.
 * Its flank meets a wall first; only its centre is certain to stay on walkable ground. */
MC_INLINE void bt_slide_to(const bt_battle *b, int unit, float x, float y) {
    const bt_terrain *t = b->terrain;
    float old_x = b->x[unit], old_y = b->y[unit], flank = bt_min(b->radius[unit], 0.45f);
    if (x == old_x && y == old_y) return;
    int level = t->level[bt_cell(old_x, old_y)];
    if (bt_may_enter(b, unit, level, x + copysignf(flank, x - old_x), old_y) &&
        bt_may_enter(b, unit, level, x, old_y))
        b->x[unit] = old_x = x;
    level = t->level[bt_cell(old_x, old_y)];
    if (bt_may_enter(b, unit, level, old_x, y + copysignf(flank, y - old_y)) &&
        bt_may_enter(b, unit, level, old_x, y))
        b->y[unit] = y;
}

#endif
