/* The ticks of a step: the enemy picks targets, everyone walks, bodies part, weapons fire.
 * battle.h includes this once for each vector width. */
#ifndef BATTLE_TICKS_H
#define BATTLE_TICKS_H

#define BT_SCAN_EVERY 2     /* ticks between the enemy's looks for a target */
#define BT_HELP_RADIUS 4.0f /* enemies this near to one under attack turn on its attacker */
#define BT_NO_ROOM 2.0f     /* an enemy held up this near its target finds no room, and picks anew */
#define BT_FEELER 0.09f     /* a walker starts to go round a body at this gap */
#define BT_MAX_SHOVE 0.25f  /* the most that other bodies move a unit in a tick */

/* What the stages of a tick hand on to each other. */
typedef struct {
    float stride_x[BT_MAX_UNITS], stride_y[BT_MAX_UNITS]; /* how far each unit walks */
    float body_x[BT_MAX_UNITS], body_y[BT_MAX_UNITS];     /* where its body then is */
    float walking[BT_MAX_UNITS];  /* 0.5 or 0: a walker yields all the way to one that stands */
    float feeler[BT_MAX_UNITS];   /* 0 for a unit that is where it wants to be */
    float extent[BT_MAX_UNITS];   /* radius and feeler, with a margin for rounding */
    /* Sets of units, a bit for each. */
    uint64_t alive[BT_MAX_UNITS / 64], acting[BT_MAX_UNITS / 64];
    uint64_t neighbours[BT_MAX_UNITS / 64][BT_MAX_UNITS / 4]; /* [word, vector] */
    int16_t living_allies[BT_MAX_UNITS];
    int ally_count;
    int has_healers[2]; /* among the living allies, and enemies */
    bt_detours detours;
} bt_tick;
#endif

MC_INLINE BT_TARGET void BT_WIDE(count_living)(const bt_battle *b, bt_tick *t) {
    const int allies = b->rules->allies;
    t->has_healers[0] = t->has_healers[1] = t->ally_count = 0;
    for (int w = 0; w * 64 < b->stride; w++) t->alive[w] = 0;
    for (int i = 0; i < b->stride; i += BT_LANES) {
        v_int alive = v_reals(b->health + i) > 0, healer = alive & (v_ints(b->targets + i) == 0);
        t->alive[i / 64] |= (uint64_t)v_bits(alive) << i % 64;
        t->has_healers[0] |= v_bits(healer & (v_index(i) < allies));
        t->has_healers[1] |= v_bits(healer & (v_index(i) >= allies));
    }
    int count = 0;
    for (int i = 0; i < allies; i++) {
        t->living_allies[count] = i;
        count += b->health[i] > 0;
    }
    t->ally_count = count;
}

/* The enemy's attack-move. A healer in scan range comes first. Then comes the present target, until
 * it is out of sight, has been in reach and left it, or has no room round it. Then comes the nearest
 * of those that are in scan range, attacking nearby, or being chased. */
MC_INLINE BT_TARGET void BT_WIDE(scan)(const bt_battle *b, const bt_tick *t) {
    const bt_rules *r = b->rules;
    /* The fewest vectors that cover the enemies and stay inside the rows. */
    int first = b->stride - (r->enemies + BT_LANES - 1) / BT_LANES * BT_LANES;
    for (int i = first < r->allies ? first : r->allies; i < b->count; i += BT_LANES) {
        v_int index = v_index(i), targets = v_ints(b->targets + i), target = v_ints(b->target + i);
        v_int looking = (index >= r->allies) & (v_reals(b->health + i) > 0) & (targets != 0) &
                        (v_ints(b->phase + i) < BT_WINDING_UP);
        v_real x = v_reals(b->x + i), y = v_reals(b->y + i), reach = v_reals(b->reach + i);
        v_real scan = v_reals(b->scan + i), sight = v_reals(b->sight + i);
        v_int chased = target >= 0, at = target & chased;
        v_real dx = v_gather(b->x, b->stride, at) - x, dy = v_gather(b->y, b->stride, at) - y;
        v_real squared = dx * dx + dy * dy;
        v_real crowded = v_keep(v_reals(b->hand + i) != 0, reach + BT_NO_ROOM);
        v_int approaching = (v_ints(b->met + i) != target) & (squared > crowded * crowded);
        chased &= squared <= sight * sight;
        v_int held = chased & (approaching | (squared <= reach * reach));
        if (!t->has_healers[0]) looking &= ~held;
        if (!v_bits(looking)) continue;
        v_real best = v_pick(held, v_all(0), v_all(INFINITY));
        v_int choice = target | ~held, pursued = target | ~chased;
        for (int n = 0; n < t->ally_count; n++) {
            int ally = t->living_allies[n], victim = b->engaged[ally];
            dx = b->x[ally] - x, dy = b->y[ally] - y;
            v_real rank = dx * dx + dy * dy, limit = scan + b->radius[ally];
            v_int scanned = rank <= limit * limit, noticed = scanned | (pursued == ally) | -r->hunt;
            if (victim >= r->allies) {
                dx = b->x[victim] - x, dy = b->y[victim] - y;
                noticed |= dx * dx + dy * dy <= BT_HELP_RADIUS * BT_HELP_RADIUS;
            }
            if (bt_is_healer(b, ally)) rank -= v_keep(scanned, v_all(4 * BT_CELLS));
            noticed &= (targets & bt_kind_of(b, ally)->planes) != 0;
            rank = v_pick(noticed, rank, v_all(INFINITY));
            choice = v_pick_int(rank < best, v_all_int(ally), choice);
            best = v_min(rank, best);
        }
        v_int found = choice >= 0;
        v_real range = v_reals(b->range + i) + v_reals(b->radius + i);
        range += v_gather(b->radius, b->stride, choice & found);
        v_ints(b->target + i) = v_pick_int(looking, choice, target);
        v_reals(b->reach + i) = v_pick(looking, v_pick(found, range, v_all(BT_CLOSE)), reach);
    }
}

/* Cooldowns, shields, health and energy. Returns the lanes whose `wait` has run out. */
MC_INLINE BT_TARGET v_int BT_WIDE(recover)(const bt_battle *b, int i, v_int alive) {
    v_real cooldown = v_reals(b->cooldown + i), calm = v_reals(b->calm + i) + 1;
    v_real health = v_reals(b->health + i) + v_keep(alive, v_reals(b->regeneration + i));
    v_real shield = v_keep(alive & (calm > BT_SHIELD_DELAY), v_all(BT_SHIELD_RATE));
    v_real energy = v_keep(alive & (v_ints(b->targets + i) == 0), v_all(BT_ENERGY_RATE));
    v_int wait = v_ints(b->wait + i);
    /* A cooldown ends below zero for one tick, so that steady fire loses no fraction of a tick. */
    v_reals(b->cooldown + i) = v_keep(cooldown > 0, cooldown - 1);
    v_reals(b->calm + i) = v_keep(alive, calm);
    v_reals(b->health + i) = v_min(health, v_reals(b->max_health + i));
    v_reals(b->shield + i) = v_min(v_reals(b->shield + i) + shield, v_reals(b->max_shield + i));
    v_reals(b->energy + i) = v_min(v_reals(b->energy + i) + energy, v_all(BT_MAX_ENERGY));
    v_ints(b->wait + i) = wait + (wait > 0);
    return wait == 1;
}

/* Walks each unit toward its target or goal, and lists those that act in this tick. */
MC_INLINE BT_TARGET void BT_WIDE(walk)(const bt_battle *b, bt_tick *t) {
    const bt_rules *r = b->rules;
    for (int w = 0; w * 64 < b->stride; w++) t->acting[w] = 0;
#pragma GCC unroll 2
    for (int i = 0; i < b->stride; i += BT_LANES) {
        v_real x = v_reals(b->x + i), y = v_reals(b->y + i);
        v_real reach = v_reals(b->reach + i), speed = v_reals(b->speed + i);
        v_int alive = v_reals(b->health + i) > 0, phase = v_ints(b->phase + i);
        v_int target = v_ints(b->target + i), chasing = target >= 0, at = target & chasing;
        v_real dx = v_pick(chasing, v_gather(b->x, b->stride, at), v_reals(b->goal_x + i)) - x;
        v_real dy = v_pick(chasing, v_gather(b->y, b->stride, at), v_reals(b->goal_y + i)) - y;
        v_real distance = v_sqrt(dx * dx + dy * dy), left = distance - reach;
        if (b->terrain->routes) {
            v_real way_x = v_reals(t->detours.x + i), way_y = v_reals(t->detours.y + i);
            v_int winding = (way_x != 0) | (way_y != 0);
            dx = v_pick(winding, way_x, dx), dy = v_pick(winding, way_y, dy);
            distance = v_sqrt(dx * dx + dy * dy);
            left = v_pick(v_ints(t->detours.cut_off + i), v_all(BT_SIZE), left);
        }
        /* Held up by other bodies, it follows their outline, keeping to the hand it chose. */
        v_real wall_x = v_reals(b->wall_x + i), wall_y = v_reals(b->wall_y + i);
        v_real hand = v_reals(b->hand + i);
        v_int blocked = wall_x * dx + wall_y * dy < 0;
        v_real shorter = v_pick(wall_x * dy - wall_y * dx < 0, v_all(-1), v_all(1));
        hand = v_keep(blocked, v_pick(hand != 0, hand, shorter));
        dx = v_pick(blocked, -wall_y * hand, dx), dy = v_pick(blocked, wall_x * hand, dy);
        v_int arrived = blocked & ~chasing & (v_index(i) >= r->allies) & (left < r->crowd_radius);
        v_int walking = alive & (left > 0) & (phase < BT_WINDING_UP) & (speed > 0) & ~arrived;
        v_real length = v_pick(blocked, v_sqrt(wall_x * wall_x + wall_y * wall_y), distance);
        length = v_max(length, v_all(1e-9f));
        v_real pace = v_keep(walking, v_min(speed, left + BT_CLOSE) / length);
        v_reals(t->stride_x + i) = dx *= pace;
        v_reals(t->stride_y + i) = dy *= pace;
        v_reals(t->body_x + i) = v_pick(alive, x + dx + v_reals(b->offset_x + i), v_all(-BT_SIZE));
        v_reals(t->body_y + i) = y + dy + v_reals(b->offset_y + i);
        v_real feeler = v_reals(t->feeler + i) = v_keep(left > 0, v_all(BT_FEELER));
        v_reals(t->extent + i) = v_reals(b->radius + i) + feeler + 0.001f;
        v_reals(t->walking + i) = v_keep(walking, v_all(0.5f));
        v_reals(b->hand + i) = v_keep(walking, hand);

        v_int in_reach = chasing & (left <= v_keep(~blocked, speed));
        v_ints(b->engaged + i) = target | ~in_reach;
        v_ints(b->met + i) = v_pick_int(in_reach, target, v_ints(b->met + i));
        v_int acting = BT_WIDE(recover)(b, i, alive);
        acting |= in_reach & (phase == BT_READY) & (v_reals(b->cooldown + i) <= 0);
        t->acting[i / 64] |= (uint64_t)v_bits(acting) << i % 64;
    }
}

/* Finds the bodies that may touch each vector of units. The others would add exact zeros in `part`.
 * Touching is mutual, so each pair of vectors is tested once. */
MC_INLINE BT_TARGET void BT_WIDE(sift)(const bt_battle *b, bt_tick *t) {
    const unsigned lanes = (1u << BT_LANES) - 1, count = b->count;
    for (int w = 0; w * 64 < b->stride; w++)
        for (int i = 0; i < b->stride; i += BT_LANES) t->neighbours[w][i / BT_LANES] = 0;
#pragma GCC unroll 2
    for (unsigned i = 0; i < (unsigned)b->stride; i += BT_LANES) {
        unsigned ours = t->alive[i / 64] >> i % 64 & lanes;
        v_real x = v_reals(t->body_x + i), y = v_reals(t->body_y + i);
        v_real extent = v_reals(t->extent + i);
#pragma GCC unroll 2
        for (unsigned j = i; j < (unsigned)b->stride; j += BT_LANES) {
            uint64_t theirs = t->alive[j / 64] >> j % 64 & lanes, touching = 0;
            if (!ours || !theirs) continue;
            v_int touched = {0};
            for (unsigned lane = 0; lane < BT_LANES && j + lane < count; lane++) {
                v_real dx = x - t->body_x[j + lane], dy = y - t->body_y[j + lane];
                v_real squared = dx * dx + dy * dy, room = extent + t->extent[j + lane];
                v_int near = (squared < room * room) & (squared > 0); /* not with itself */
                touched |= near;
                if (j != i) touching |= (v_bits(near) != 0) << lane;
            }
            t->neighbours[j / 64][i / BT_LANES] |= (touching & theirs) << j % 64;
            t->neighbours[i / 64][j / BT_LANES] |= (uint64_t)(v_bits(touched) & ours) << i % 64;
        }
    }
}

/* Pushes overlapping bodies apart, notes those in each unit's way, and moves them all. */
MC_INLINE BT_TARGET void BT_WIDE(part)(const bt_battle *b, const bt_tick *t) {
    const bt_terrain *terrain = b->terrain;
#pragma GCC unroll 2
    for (int i = 0; i < b->stride; i += BT_LANES) {
        v_int mobile = (v_reals(b->health + i) > 0) & (v_reals(b->speed + i) > 0);
        if (!v_bits(mobile)) continue;
        v_real x = v_reals(t->body_x + i), y = v_reals(t->body_y + i);
        v_real radius = v_reals(b->radius + i), feeler = v_reals(t->feeler + i);
        v_real yielding = 0.5f + v_reals(t->walking + i);
        v_real shove_x = {0}, shove_y = {0}, wall_x = {0}, wall_y = {0};
        BT_EACH(j, b, t->neighbours[w][i / BT_LANES]) {
            v_real dx = x - t->body_x[j], dy = y - t->body_y[j];
            v_real distance = v_sqrt(dx * dx + dy * dy);
            v_real overlap = radius + b->radius[j] - distance;
            v_real push = v_max(overlap, v_all(0)) / (distance + 1e-6f);
            push *= yielding - t->walking[j];
            shove_x += dx * push, shove_y += dy * push;
            /* One that walks away is in the way only if they overlap: a column keeps file. */
            v_int leaving = dx * t->stride_x[j] + dy * t->stride_y[j] < 0;
            v_real touch = v_max(overlap + v_keep(~leaving, feeler), v_all(0));
            wall_x += dx * touch, wall_y += dy * touch;
        }
        x = v_reals(b->x + i) + v_reals(t->stride_x + i);
        y = v_reals(b->y + i) + v_reals(t->stride_y + i);
        v_reals(b->wall_x + i) = v_pick(mobile, wall_x, v_reals(b->wall_x + i));
        v_reals(b->wall_y + i) = v_pick(mobile, wall_y, v_reals(b->wall_y + i));
        x += v_min(v_max(shove_x, v_all(-BT_MAX_SHOVE)), v_all(BT_MAX_SHOVE));
        y += v_min(v_max(shove_y, v_all(-BT_MAX_SHOVE)), v_all(BT_MAX_SHOVE));
        v_int flying = v_ints(b->layer + i) == BT_AIR;
        x = v_max(x, v_keep(~flying, v_all(terrain->low[0])) + radius);
        y = v_max(y, v_keep(~flying, v_all(terrain->low[1])) + radius);
        x = v_min(x, v_pick(flying, v_all(BT_SIZE), v_all(terrain->high[0])) - radius);
        y = v_min(y, v_pick(flying, v_all(BT_SIZE), v_all(terrain->high[1])) - radius);
        v_int free = terrain->routes ? mobile & flying : mobile;
        v_reals(b->x + i) = v_pick(free, x, v_reals(b->x + i));
        v_reals(b->y + i) = v_pick(free, y, v_reals(b->y + i));
        for (unsigned bits = v_bits(mobile & ~free); bits; bits &= bits - 1) {
            int lane = __builtin_ctz(bits);
            bt_slide_to(b, i + lane, x[lane], y[lane]);
        }
    }
}

MC_INLINE BT_TARGET void BT_WIDE(run)(const bt_battle *b, mc_rng *rng, int stride) {
    const bt_battle rows = bt_with_stride(b, stride);
    bt_tick t;
    bt_fallen fallen;
    BT_WIDE(count_living)(&rows, &t);
    for (int tick = 0; tick < b->rules->ticks; tick++) {
        if (tick % BT_SCAN_EVERY == 0) {
            BT_WIDE(scan)(&rows, &t);
            for (int i = b->rules->allies; t.has_healers[1] && i < b->count; i++)
                if (b->health[i] > 0 && bt_is_healer(b, i)) bt_choose_patient(b, i);
        }
        if (b->terrain->routes) bt_find_detours(&rows, &t.detours);
        BT_WIDE(walk)(&rows, &t);
        BT_WIDE(sift)(&rows, &t);
        BT_WIDE(part)(&rows, &t);
        fallen.count = 0;
        BT_EACH(unit, &rows, t.acting[w]) bt_act(b, unit, rng, &fallen);
        if (fallen.count) {
            bt_bury(b, &fallen);
            BT_WIDE(count_living)(&rows, &t);
        }
    }
}

static BT_TARGET bt_verdict BT_WIDE(step)(const bt_battle *b, const int64_t *actions, mc_rng *rng) {
    const bt_rules *r = b->rules;
    float before[BT_MAX_UNITS];
    bt_note_strength(b, before);
    for (int agent = 0; agent < r->allies; agent++) {
        int action = b->last_action[agent] = (int)actions[agent];
        if (r->heuristic) action = bt_heuristic(b, agent, r->heuristic_rest, 0);
        if (b->health[agent] > 0) bt_command(b, agent, action);
    }
    if (b->stride == 8) BT_WIDE(run)(b, rng, 8);
    else if (b->stride == 16) BT_WIDE(run)(b, rng, 16);
    else BT_WIDE(run)(b, rng, b->stride);
    b->status->clock++;
    return bt_judge(b, before);
}
