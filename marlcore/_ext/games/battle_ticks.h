/* The ticks of a step: the enemy picks targets, everyone walks, bodies part, weapons fire.
 * battle.h includes this once for each vector width. */
#ifndef BATTLE_TICKS_H
#define BATTLE_TICKS_H

#define BT_SCAN_EVERY 2     /* ticks between the enemy's looks for a target */
#define BT_HELP_RADIUS 4.0f /* enemies this near to one under attack turn on its attacker */
#define BT_NO_ROOM 1.0f
#define BT_FEELER 0.09f     /* a walker starts to go round a standing body at this gap */
#define BT_FEW 12           /* up to this many bodies, sifting costs more than it saves */
#define BT_MAX_SHOVE 0.25f  /* the most that other bodies move a unit in a tick */

/* What the stages of a tick hand on to each other. */
typedef struct {
    float x[BT_MAX_UNITS], y[BT_MAX_UNITS]; /* after walking, before bodies part */
    float body_x[BT_MAX_UNITS], body_y[BT_MAX_UNITS]; /* the same, plus each unit's offset */
    float walking[BT_MAX_UNITS];  /* 0.5 or 0: a walker yields all the way to one that stands */
    float standing[BT_MAX_UNITS]; /* 0 or 1 */
    int16_t living[BT_MAX_UNITS], actors[BT_MAX_UNITS];
    int living_count, living_allies, actor_count, has_healers;
    bt_detours detours;
} bt_tick;

MC_INLINE void bt_count_living(const bt_battle *b, bt_tick *t) {
    int count = 0, allies = 0, healers = 0;
    for (int i = 0; i < b->count; i++) {
        int alive = b->health[i] > 0, ally = i < b->rules->allies;
        t->living[count] = i;
        count += alive;
        allies += alive & ally;
        healers |= alive & !ally & bt_is_healer(b, i);
    }
    t->living_count = count, t->living_allies = allies, t->has_healers = healers;
}
#endif

/* The enemy's attack-move. A healer in scan range comes first. Then comes the present target, until
 * it is out of sight or has been in reach and left it. Then comes the nearest of those that are in
 * scan range, attacking nearby, or being chased. */
MC_INLINE BT_TARGET void BT_WIDE(scan)(const bt_battle *b, const bt_tick *t) {
    const bt_rules *r = b->rules;
    for (int i = r->allies / BT_LANES * BT_LANES; i < b->count; i += BT_LANES) {
        v_int index = v_index(i), targets = v_ints(b->targets + i), target = v_ints(b->target + i);
        v_int looking = (index >= r->allies) & (v_reals(b->health + i) > 0) & (targets != 0) &
                        (v_ints(b->phase + i) < BT_WINDING_UP);
        if (!v_bits(looking)) continue;
        v_real x = v_reals(b->x + i), y = v_reals(b->y + i), reach = v_reals(b->reach + i);
        v_real scan = v_reals(b->scan + i), sight = v_reals(b->sight + i);
        v_real range = v_reals(b->range + i) + v_reals(b->radius + i), best = v_all(INFINITY);
        v_real crowded = v_keep(v_reals(b->hand + i) != 0, reach + BT_NO_ROOM);
        v_int choice = v_all_int(BT_NOBODY), approaching = v_ints(b->met + i) != target;
        for (int n = 0; n < t->living_allies; n++) {
            int ally = t->living[n], victim = b->engaged[ally];
            v_real dx = b->x[ally] - x, dy = b->y[ally] - y, rank = dx * dx + dy * dy;
            v_real limit = scan + b->radius[ally];
            v_int chased = (target == ally) & (rank <= sight * sight);
            v_int scanned = rank <= limit * limit, noticed = scanned | chased | -r->hunt;
            v_int held = chased & ((rank <= reach * reach) | (approaching & (rank > crowded * crowded)));
            if (victim >= r->allies) {
                dx = b->x[victim] - x, dy = b->y[victim] - y;
                noticed |= dx * dx + dy * dy <= BT_HELP_RADIUS * BT_HELP_RADIUS;
            }
            rank = v_keep(~held, rank);
            if (bt_is_healer(b, ally)) rank -= v_keep(scanned, v_all(4 * BT_CELLS));
            noticed &= (targets & bt_kind_of(b, ally)->planes) != 0;
            rank = v_pick(noticed, rank, v_all(INFINITY));
            choice = v_pick_int(rank < best, v_all_int(ally), choice);
            best = v_min(rank, best);
        }
        v_int found = choice >= 0;
        range += v_gather(b->radius, r->stride, choice & found);
        v_ints(b->target + i) = v_pick_int(looking, choice, target);
        v_reals(b->reach + i) = v_pick(looking, v_pick(found, range, v_all(BT_CLOSE)), reach);
    }
    for (int n = t->living_allies; t->has_healers && n < t->living_count; n++)
        if (bt_is_healer(b, t->living[n])) bt_choose_patient(b, t->living[n]);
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
    int actors = 0;
    for (int i = 0; i < b->count; i += BT_LANES) {
        v_real x = v_reals(b->x + i), y = v_reals(b->y + i);
        v_real reach = v_reals(b->reach + i), speed = v_reals(b->speed + i);
        v_int alive = v_reals(b->health + i) > 0, phase = v_ints(b->phase + i);
        v_int target = v_ints(b->target + i), chasing = target >= 0, at = target & chasing;
        v_real dx = v_pick(chasing, v_gather(b->x, r->stride, at), v_reals(b->goal_x + i)) - x;
        v_real dy = v_pick(chasing, v_gather(b->y, r->stride, at), v_reals(b->goal_y + i)) - y;
        v_real distance = v_sqrt(dx * dx + dy * dy), left = distance - reach;
        if (b->terrain->routes) {
            v_real way_x = v_reals(t->detours.x + i), way_y = v_reals(t->detours.y + i);
            v_int winding = (way_x != 0) | (way_y != 0);
            dx = v_pick(winding, way_x, dx), dy = v_pick(winding, way_y, dy);
            left = v_pick(v_ints(t->detours.cut_off + i), v_all(BT_SIZE), left);
        }
        /* Held up by standing bodies, it follows their outline, keeping to the hand it chose. */
        v_real wall_x = v_reals(b->wall_x + i), wall_y = v_reals(b->wall_y + i);
        v_real hand = v_reals(b->hand + i);
        v_int blocked = wall_x * dx + wall_y * dy < 0;
        v_real shorter = v_pick(wall_x * dy - wall_y * dx < 0, v_all(-1), v_all(1));
        hand = v_keep(blocked, v_pick(hand != 0, hand, shorter));
        dx = v_pick(blocked, -wall_y * hand, dx), dy = v_pick(blocked, wall_x * hand, dy);
        v_int arrived = blocked & ~chasing & (v_index(i) >= r->allies) & (left < r->crowd_radius);
        v_int walking = alive & (left > 0) & (phase < BT_WINDING_UP) & (speed > 0) & ~arrived;
        v_real length = v_max(v_sqrt(dx * dx + dy * dy), v_all(1e-9f));
        v_real pace = v_keep(walking, v_min(speed, left + BT_CLOSE) / length);
        v_reals(t->x + i) = x += dx * pace;
        v_reals(t->y + i) = y += dy * pace;
        v_reals(t->body_x + i) = x + v_reals(b->offset_x + i);
        v_reals(t->body_y + i) = y + v_reals(b->offset_y + i);
        v_reals(t->standing + i) = v_keep(~walking, v_all(1));
        v_reals(t->walking + i) = v_keep(walking, v_all(0.5f));
        v_reals(b->hand + i) = v_keep(walking, hand);

        v_int in_reach = chasing & (left <= v_keep(~blocked, speed));
        v_ints(b->engaged + i) = target | ~in_reach;
        v_ints(b->met + i) = v_pick_int(in_reach, target, v_ints(b->met + i));
        v_int acting = BT_WIDE(recover)(b, i, alive);
        acting |= in_reach & (phase == BT_READY) & (v_reals(b->cooldown + i) <= 0);
        for (unsigned bits = v_bits(acting); bits; bits &= bits - 1)
            t->actors[actors++] = i + __builtin_ctz(bits);
    }
    t->actor_count = actors;
}

/* Pushes overlapping bodies apart, notes the standing ones that each touches, and moves them all. */
MC_INLINE BT_TARGET void BT_WIDE(part)(const bt_battle *b, const bt_tick *t) {
    const bt_terrain *terrain = b->terrain;
    for (int i = 0; i < b->count; i += BT_LANES) {
        v_int mobile = (v_reals(b->health + i) > 0) & (v_reals(b->speed + i) > 0);
        if (!v_bits(mobile)) continue;
        v_real x = v_reals(t->body_x + i), y = v_reals(t->body_y + i);
        v_real radius = v_reals(b->radius + i), feeler = radius + BT_FEELER;
        v_real yielding = 0.5f + v_reals(t->walking + i);
        /* Bodies that touch no lane would add exact zeros, so it is safe to sift them out. */
        int16_t sifted[BT_MAX_UNITS];
        const int16_t *others = t->living;
        int other_count = t->living_count;
        if (other_count > BT_FEW) {
            others = sifted, other_count = 0;
            for (int n = 0; n < t->living_count; n++) {
                int j = sifted[other_count] = t->living[n];
                v_real dx = x - t->body_x[j], dy = y - t->body_y[j], felt = feeler + b->radius[j];
                other_count += v_bits(mobile & (dx * dx + dy * dy < felt * felt)) != 0;
            }
        }
        v_real shove_x = {0}, shove_y = {0}, wall_x = {0}, wall_y = {0};
        for (int n = 0; n < other_count; n++) {
            int j = others[n];
            v_real dx = x - t->body_x[j], dy = y - t->body_y[j], squared = dx * dx + dy * dy;
            v_real room = radius + b->radius[j], felt = feeler + b->radius[j];
            room *= room;
            /* Near contact this is overlap / distance, without a square root. */
            v_real push = v_max(room - squared, v_all(0)) / (room + squared);
            push *= yielding - t->walking[j];
            shove_x += dx * push, shove_y += dy * push;
            v_real touch = v_max(felt * felt - squared, v_all(0)) * t->standing[j];
            wall_x += dx * touch, wall_y += dy * touch;
        }
        x = v_reals(t->x + i), y = v_reals(t->y + i);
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

static BT_TARGET bt_verdict BT_WIDE(step)(const bt_battle *b, const int64_t *actions, mc_rng *rng) {
    const bt_rules *r = b->rules;
    float before[BT_MAX_UNITS];
    bt_tick t;
    bt_fallen fallen;
    bt_note_strength(b, before);
    for (int agent = 0; agent < r->allies; agent++) {
        int action = b->last_action[agent] = (int)actions[agent];
        if (r->heuristic) action = bt_heuristic(b, agent, r->heuristic_rest, 0);
        if (b->health[agent] > 0) bt_command(b, agent, action);
    }
    bt_count_living(b, &t);
    for (int tick = 0; tick < r->ticks; tick++) {
        if (tick % BT_SCAN_EVERY == 0) BT_WIDE(scan)(b, &t);
        if (b->terrain->routes) bt_find_detours(b, &t.detours);
        BT_WIDE(walk)(b, &t);
        BT_WIDE(part)(b, &t);
        fallen.count = 0;
        for (int n = 0; n < t.actor_count; n++) bt_act(b, t.actors[n], rng, &fallen);
        if (fallen.count) {
            bt_bury(b, &fallen);
            bt_count_living(b, &t);
        }
    }
    b->status->clock++;
    return bt_judge(b, before);
}
