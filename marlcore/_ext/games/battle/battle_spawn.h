/* The start of an episode: who fights, and where each unit stands. */
#ifndef BATTLE_SPAWN_H
#define BATTLE_SPAWN_H

#include "battle_world.h"

/* A row of a scene. A roster has the same rows, of which only the first three fields count. */
typedef struct { float kind, x, y, health, shield, cooldown, energy, last_action; } bt_recruit;

/* Lattice offsets, nearest first: where units are tried around their group's point. */
typedef struct { const int8_t *offsets; /* [count, 2] */ int count; } bt_spiral;

#define BT_START_ENERGY 50.0f

/* Sets up everything from one recruit for each unit. */
static void bt_deploy(const bt_battle *b, const bt_recruit *recruits, int clock, mc_rng *rng) {
    const bt_rules *r = b->rules;
    float along = (float)mc_uniform(rng, 0, 1);
    *b->status = (bt_status){clock, 0, 0};
    for (int i = 0; i < r->stride; i++)
        b->target[i] = b->engaged[i] = b->met[i] = b->victim[i] = b->quarry[i] = BT_NOBODY;
    for (int i = 0; i < b->count; i++) {
        const bt_recruit *unit = &recruits[i];
        const bt_kind *k = &r->kinds[b->kind[i] = (int)unit->kind];
        b->x[i] = unit->x, b->y[i] = unit->y;
        b->health[i] = unit->health, b->shield[i] = unit->health > 0 ? unit->shield : 0;
        b->cooldown[i] = unit->cooldown, b->energy[i] = unit->energy;
        b->last_action[i] = (int)unit->last_action;
        b->calm[i] = b->wall_x[i] = b->wall_y[i] = b->hand[i] = 0;
        b->phase[i] = BT_READY, b->wait[i] = 0;
        b->goal_x[i] = r->rally_from[0] + along * (r->rally_to[0] - r->rally_from[0]);
        b->goal_y[i] = r->rally_from[1] + along * (r->rally_to[1] - r->rally_from[1]);
        b->reach[i] = i < r->allies ? BT_STAY : BT_CLOSE;
        b->max_health[i] = k->health, b->max_shield[i] = k->shield;
        b->regeneration[i] = k->regeneration, b->radius[i] = k->radius, b->speed[i] = k->speed;
        b->range[i] = k->range, b->scan[i] = k->scan, b->sight[i] = k->sight;
        b->layer[i] = k->layer, b->targets[i] = k->targets;
        /* Each layer's bodies meet far from the others'. A speck that is each unit's own gives
         * those on one spot a direction to part in. */
        b->offset_x[i] = 2 * BT_SIZE * k->layer + 1e-4f * (i * 7 % 23);
        b->offset_y[i] = 1e-4f * (i * 11 % 29);
    }
}

/* Draws `count` kinds, again and again until one of the first `leaders` can fight alone. */
static void bt_draw_team(const bt_lottery *l, bt_recruit *team, int count, int leaders,
                         mc_rng *rng) {
    for (int viable = count == 0; !viable;)
        for (int i = 0; i < count; i++) {
            double ticket = mc_uniform(rng, 0, l->cumulative[l->count - 1]);
            int pick = 0;
            while (pick < l->count - 1 && ticket >= l->cumulative[pick]) pick++;
            team[i].kind = l->kind[pick];
            viable |= i < leaders && !l->needs_company[pick];
        }
}

static void bt_draw_reflected(const bt_rules *r, bt_recruit *allies, bt_recruit *enemies,
                              mc_rng *rng) {
    for (int i = 0; i < r->allies; i++) {
        allies[i].x = mc_uniform(rng, 0, BT_SIZE / 2 - 1);
        allies[i].y = mc_uniform(rng, 0, BT_SIZE);
    }
    for (int i = 0; i < r->enemies; i++) {
        int mirrored = i < r->allies;
        enemies[i].x = mirrored ? BT_SIZE - allies[i].x : mc_uniform(rng, BT_SIZE / 2, BT_SIZE);
        enemies[i].y = mirrored ? allies[i].y : mc_uniform(rng, 0, BT_SIZE);
    }
}

static void bt_draw_surrounded(const bt_rules *r, bt_recruit *allies, bt_recruit *enemies,
                               mc_rng *rng) {
    int groups = 1 + (int)mc_below(rng, 4), sizes[4] = {0}, diagonals[4] = {4, 5, 6, 7};
    for (int i = 0; i < r->allies; i++) allies[i].x = allies[i].y = BT_SIZE / 2;
    for (int i = 0; i < r->enemies; i++) sizes[mc_below(rng, groups)]++;
    for (int group = 0; group < groups; group++) {
        int pick = group + (int)mc_below(rng, 4 - group);
        const int *way = bt_compass[diagonals[pick]];
        diagonals[pick] = diagonals[group];
        float out = mc_uniform(rng, 2, BT_SIZE / 2);
        for (int i = 0; i < sizes[group]; i++, enemies++) {
            enemies->x = BT_SIZE / 2 + out * way[0];
            enemies->y = BT_SIZE / 2 + out * way[1];
        }
    }
}

/* Moves each recruit from its group's point to the nearest free spot. The game's own packing rule
 * is unknown, so each side's lattice is turned and mirrored at random. */
static void bt_pack(const bt_battle *b, const bt_spiral *spiral, bt_recruit *recruits, mc_rng *rng) {
    const bt_terrain *t = b->terrain;
    bt_recruit asked = {.kind = -1};
    int tried = 0, symmetry = 0;
    for (int i = 0; i < b->count; i++) {
        bt_recruit *unit = &recruits[i];
        const bt_kind *k = &b->rules->kinds[(int)unit->kind];
        int leads = i == 0 || i == b->rules->allies;
        if (leads) symmetry = (int)mc_below(rng, 8);
        if (leads || unit->kind != asked.kind || unit->x != asked.x || unit->y != asked.y) tried = 0;
        asked = *unit;
        float radius = k->radius, pitch = radius + 0.005f;
        float centre_x = unit->x = bt_clamp(unit->x, t->low[0] + radius, t->high[0] - radius);
        float centre_y = unit->y = bt_clamp(unit->y, t->low[1] + radius, t->high[1] - radius);
        int level = bt_level(t, centre_x, centre_y);
        /* On a full map the spiral runs out, and the unit starts on the point itself. */
        for (int taken = 1; taken && tried < spiral->count; tried++) {
            const int8_t *offset = spiral->offsets + 2 * tried;
            float x = centre_x + (symmetry & 2 ? -pitch : pitch) * offset[symmetry & 1];
            float y = centre_y + (symmetry & 4 ? -pitch : pitch) * offset[~symmetry & 1];
            if (x < t->low[0] + radius || x > t->high[0] - radius || y < t->low[1] + radius ||
                y > t->high[1] - radius || !bt_can_step(level, bt_level(t, x, y)))
                continue;
            taken = 0;
            for (int j = 0; j < i; j++) {
                float dx = b->x[j] - x, dy = b->y[j] - y, room = b->radius[j] + radius;
                taken |= (b->layer[j] == k->layer) & (dx * dx + dy * dy < room * room);
            }
            if (!taken) unit->x = x, unit->y = y;
        }
        b->x[i] = unit->x, b->y[i] = unit->y, b->radius[i] = radius, b->layer[i] = k->layer;
    }
}

/* SMAC's order of agents. Kinds are numbered alphabetically. */
static int bt_comes_before(const bt_recruit *a, const bt_recruit *b) {
    return a->kind != b->kind ? a->kind < b->kind : a->x != b->x ? a->x < b->x : a->y < b->y;
}

static void bt_spawn(const bt_battle *b, const bt_recruit *roster, const bt_spiral *spiral,
                     mc_rng *rng) {
    const bt_rules *r = b->rules;
    bt_recruit recruits[BT_MAX_UNITS], *enemies = recruits + r->allies;
    memcpy(recruits, roster, b->count * sizeof *roster);
    if (r->lottery.count) {
        int copied = r->allies < r->enemies ? r->allies : r->enemies, extra = r->enemies - copied;
        bt_draw_team(&r->lottery, recruits, r->allies, copied, rng);
        for (int i = 0; i < copied; i++) enemies[i].kind = recruits[i].kind;
        bt_draw_team(&r->lottery, enemies + copied, extra, extra, rng);
    }
    if (r->lottery.reflect_chance >= 0) {
        int reflect = mc_uniform(rng, 0, 1) < r->lottery.reflect_chance;
        (reflect ? bt_draw_reflected : bt_draw_surrounded)(r, recruits, enemies, rng);
    }
    bt_pack(b, spiral, recruits, rng);
    for (int i = 0; i < b->count; i++) {
        bt_recruit unit = recruits[i];
        const bt_kind *k = &r->kinds[(int)unit.kind];
        unit.health = k->health, unit.shield = k->shield, unit.cooldown = 0;
        unit.energy = k->weapon == BT_HEAL ? BT_START_ENERGY : 0;
        unit.last_action = BT_NOBODY;
        int slot = i;
        for (; i < r->allies && slot > 0 && bt_comes_before(&unit, &recruits[slot - 1]); slot--)
            recruits[slot] = recruits[slot - 1];
        recruits[slot] = unit;
    }
    bt_deploy(b, recruits, 0, rng);
}

#endif
