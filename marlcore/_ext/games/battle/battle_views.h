/* SMAC's observations, masks and state. battle.h includes this once for each vector width.
 * Every array is zeroed first, and only what can be seen is then written. */
#ifndef BATTLE_VIEWS_H
#define BATTLE_VIEWS_H

/* What anyone who sees a unit learns about it. */
typedef struct {
    float health[BT_MAX_UNITS], shield[BT_MAX_UNITS]; /* as fractions */
    int32_t type_bit[BT_MAX_UNITS];
} bt_looks;

/* The samples of the ground around a unit. Off the map they read 1. */
static void bt_write_surroundings(const bt_battle *b, int agent, float *out) {
    const bt_view *v = &b->rules->view;
    float *heights = out + 8 * v->pathing;
    for (int way = 0; way < 8; way++) {
        int span = (int)((way < 4 ? 2 : 1) * b->rules->move_amount);
        int x = (int)b->x[agent] + span * bt_compass[way][0];
        int y = (int)b->y[agent] + span * bt_compass[way][1];
        int inside = bt_on_map(x, y), cell = y * BT_SIZE + x;
        if (v->pathing) out[way] = !inside || b->terrain->level[cell] != BT_VOID;
        if (v->height) heights[way] = inside ? b->terrain->height[cell] : 1;
    }
    if (v->height) heights[8] = b->terrain->height[bt_cell(b->x[agent], b->y[agent])];
}

MC_INLINE float *bt_write_vitals(const bt_looks *looks, int unit, int shields, float *out) {
    *out++ = looks->health[unit];
    if (shields) *out++ = looks->shield[unit];
    return out;
}

MC_INLINE void bt_write_state(const bt_battle *b, const bt_looks *looks, float *out) {
    const bt_rules *r = b->rules;
    const bt_view *v = &r->view;
    for (int i = 0; i < b->count; i++) {
        int side = i >= r->allies;
        float *field = out;
        out += 4 - side + v->shields[side] + v->type_bits;
        if (b->health[i] <= 0) continue;
        *field++ = looks->health[i];
        if (!side) {
            float load = bt_is_healer(b, i) ? b->energy[i] : bt_max(b->cooldown[i], 0);
            *field++ = load / bt_kind_of(b, i)->cooldown_scale;
        }
        *field++ = (b->x[i] - BT_SIZE / 2) / v->max_distance[0];
        *field++ = (b->y[i] - BT_SIZE / 2) / v->max_distance[1];
        if (v->shields[side]) *field++ = looks->shield[i];
        if (v->type_bits) field[looks->type_bit[i]] = 1;
    }
    for (int i = 0; v->state_last_action && i < r->allies; i++, out += r->actions)
        if (b->last_action[i] != BT_NOBODY) out[b->last_action[i]] = 1;
    if (v->state_timestep) *out = (float)b->status->clock / r->limit;
}
#endif

/* The rows of the units that a living agent sees, and the targets in its mask. */
MC_INLINE BT_TARGET void BT_WIDE(write_others)(const bt_battle *b, const bt_looks *looks, int agent,
                                               float *enemy_rows, uint8_t *attacks) {
    const bt_view v = b->rules->view;
    const bt_kind *k = bt_kind_of(b, agent);
    const int allies = b->rules->allies, healer = bt_is_healer(b, agent);
    const float sight = k->obs_range, range = k->mask_range, scale = 1 / sight;
    const float own_x = b->x[agent], own_y = b->y[agent];
    float *ally_rows = enemy_rows + b->rules->enemies * v.other_width[1];
    float distance[BT_MAX_UNITS], offset_x[BT_MAX_UNITS], offset_y[BT_MAX_UNITS];
    uint64_t targets[BT_MAX_UNITS / 64], seen[2][BT_MAX_UNITS / 64]; /* sets; seen is by side */
    for (int w = 0; w * 64 < b->stride; w++) {
        targets[w] = seen[0][w] = seen[1][w] = 0;
        for (int i = w * 64; i < b->stride && i < w * 64 + 64; i += BT_LANES) {
            v_real dx = v_reals(b->x + i) - own_x, dy = v_reals(b->y + i) - own_y;
            v_real squared = dx * dx + dy * dy;
            v_int alive = v_reals(b->health + i) > 0, index = v_index(i), is_ally = index < allies;
            v_int eligible = healer ? is_ally & (v_ints(b->targets + i) != 0) : ~is_ally;
            v_int near = alive & (squared < sight * sight) & (index != agent);
            targets[w] |= (uint64_t)v_bits(alive & eligible & (squared <= range * range)) << i % 64;
            seen[0][w] |= (uint64_t)v_bits(near & is_ally) << i % 64;
            seen[1][w] |= (uint64_t)v_bits(near & ~is_ally) << i % 64;
            v_reals(distance + i) = v_sqrt(squared) * scale;
            v_reals(offset_x + i) = dx * scale, v_reals(offset_y + i) = dy * scale;
        }
    }
    BT_EACH(unit, b, targets[w]) attacks[unit - (healer ? 0 : allies)] = 1;
    BT_EACH(unit, b, seen[0][w]) {
        float *row = ally_rows + (unit - (unit > agent)) * v.other_width[0];
        row[0] = 1, row[1] = distance[unit], row[2] = offset_x[unit], row[3] = offset_y[unit];
        row = v.all_health ? bt_write_vitals(looks, unit, v.shields[0], row + 4) : row + 4;
        if (v.ally_types) row[looks->type_bit[unit]] = 1;
        if (v.last_action && b->last_action[unit] != BT_NOBODY)
            row[v.type_bits + b->last_action[unit]] = 1;
    }
    BT_EACH(unit, b, seen[1][w]) {
        float *row = enemy_rows + (unit - allies) * v.other_width[1];
        row[0] = attacks[unit - allies]; /* for a medivac, that is about the ally of this index */
        row[1] = distance[unit], row[2] = offset_x[unit], row[3] = offset_y[unit];
        row = v.all_health ? bt_write_vitals(looks, unit, v.shields[1], row + 4) : row + 4;
        if (v.type_bits) row[looks->type_bit[unit]] = 1;
    }
}

/* obs is [agent, obs_size] and masks is [agent, actions]. */
MC_INLINE BT_TARGET void BT_WIDE(write_all)(const bt_battle *battle, float *obs, uint8_t *masks,
                                            float *state, int stride) {
    const bt_battle rows = bt_with_stride(battle, stride), *b = &rows;
    const bt_rules *r = b->rules;
    const bt_view *v = &r->view;
    bt_looks looks;
    for (int i = 0; i < stride; i += BT_LANES) {
        v_real one = v_all(1); /* keeps 0 / 0 out of spare slots and units without shields */
        v_reals(looks.health + i) = v_reals(b->health + i) / v_max(v_reals(b->max_health + i), one);
        v_reals(looks.shield + i) = v_reals(b->shield + i) / v_max(v_reals(b->max_shield + i), one);
    }
    for (int i = 0; v->type_bits && i < b->count; i++)
        looks.type_bit[i] = bt_kind_of(b, i)->type_bit[i >= r->allies];
    memset(obs, 0, sizeof(float) * r->allies * v->obs_size);
    memset(masks, 0, (size_t)r->allies * r->actions);
    for (int agent = 0; agent < r->allies; agent++) {
        float *out = obs + agent * v->obs_size;
        uint8_t *mask = masks + agent * r->actions;
        if (v->timestep) out[v->obs_size - 1] = (float)b->status->clock / r->limit;
        mask[b->health[agent] > 0 ? BT_STOP : BT_NOOP] = 1;
        if (b->health[agent] <= 0) continue;
        for (int action = BT_NORTH; action < BT_ATTACK; action++)
            out[action - BT_NORTH] = mask[action] = bt_can_move(b, agent, action);
        if (v->pathing || v->height) bt_write_surroundings(battle, agent, out + 4);
        out += v->move_width;
        BT_WIDE(write_others)(b, &looks, agent, out, mask + BT_ATTACK);
        out += r->enemies * v->other_width[1] + (r->allies - 1) * v->other_width[0];
        if (v->own_health) out = bt_write_vitals(&looks, agent, v->shields[0], out);
        if (v->own_position) *out++ = b->x[agent] / BT_SIZE, *out++ = b->y[agent] / BT_SIZE;
        if (v->type_bits) out[looks.type_bit[agent]] = 1;
    }
    if (v->state_is_obs) {
        memcpy(state, obs, sizeof(float) * v->state_size);
    } else {
        memset(state, 0, sizeof(float) * v->state_size);
        bt_write_state(b, &looks, state);
    }
}

static BT_TARGET void BT_WIDE(observe)(const bt_battle *b, float *obs, uint8_t *masks,
                                       float *state) {
    if (b->stride == 16) BT_WIDE(write_all)(b, obs, masks, state, 16);
    else BT_WIDE(write_all)(b, obs, masks, state, b->stride);
}
