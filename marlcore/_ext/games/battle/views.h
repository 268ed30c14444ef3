/* SMAC's observations, masks and state. Every array is zeroed first, and then only what can be seen
 * is written. */
#ifndef BATTLE_VIEWS_H
#define BATTLE_VIEWS_H

#include "tick.h"

/* What anyone who sees a unit learns about it. Health and shield are fractions. */
typedef struct __attribute__((aligned(64))) {
    float health[MAX_UNITS], shield[MAX_UNITS];
    float x[MAX_UNITS], y[MAX_UNITS]; /* The state shows its place so. */
    int32_t type_bit[MAX_UNITS];
} Appearances;

VECTOR_INLINE void find_appearances(const Battle *battle, Appearances *looks) {
    const Episode *episode = battle->episode;
    const float centre = GRID_SIZE / 2;
    for (int first = 0; first < battle->padded; first += LANES) {
        /* The floor keeps 0 / 0 out of spare slots and of units without shields. */
        Floats max_health = maximum(load(battle->max_health + first), all(1));
        Floats max_shield = maximum(load(battle->max_shield + first), all(1));
        store(looks->health + first, load(battle->health + first) / max_health);
        store(looks->shield + first, load(battle->shield + first) / max_shield);
        store(looks->x + first, (load(battle->x + first) - centre) / episode->max_distance_x);
        store(looks->y + first, (load(battle->y + first) - centre) / episode->max_distance_y);
    }
    if (!battle->rules->view.type_bits) return;
    for (int unit = 0; unit < battle->count; unit++)
        looks->type_bit[unit] = kind_of(battle, unit)->type_bit[unit >= battle->rules->allies];
}

/* Writes the samples of the ground round an agent. Off the map they read 1. */
static TARGET void write_surroundings(const Battle *battle, int agent, float *out) {
    const ViewLayout *view = &battle->rules->view;
    const Terrain *terrain = battle->terrain;
    float *heights = out + 8 * view->pathing;
    for (int way = 0; way < 8; way++) {
        int span = (int)((way < 4 ? 2 : 1) * battle->episode->move_amount);
        int x = (int)battle->x[agent] + span * COMPASS[way][0];
        int y = (int)battle->y[agent] + span * COMPASS[way][1];
        int inside = on_map(x, y), cell = y * GRID_SIZE + x;
        if (view->pathing) out[way] = !inside || terrain->level[cell] != LEVEL_VOID;
        if (view->height) heights[way] = inside ? terrain->height[cell] : 1;
    }
    if (view->height) heights[8] = terrain->height[cell_at(battle->x[agent], battle->y[agent])];
}

/* Writes which of the four moves are allowed, to the observation and to the mask. */
MC_INLINE void write_moves(const Battle *battle, int agent, float *out, uint8_t *mask) {
    static const float ONES[4] = {1, 1, 1, 1};
    const Terrain *terrain = battle->terrain;
    float x = battle->x[agent], y = battle->y[agent];
    float margin = battle->episode->move_amount / 2 + 0.001f;
    memset(mask, 1, 4);
    memcpy(out, ONES, sizeof ONES);
    /* Most agents stand well inside a level rectangle, where every move is allowed. */
    if (!terrain->routes & (x - margin > terrain->low[0]) & (x + margin < terrain->high[0]) &
        (y - margin > terrain->low[1]) & (y + margin < terrain->high[1]))
        return;
    for (int move = 0; move < 4; move++)
        out[move] = mask[move] = can_move(battle, agent, ACTION_NORTH + move);
}

/* Writes health, and shield if the side has any. Returns the place after them. */
MC_INLINE float *write_vitals(const Appearances *looks, int unit, int has_shields, float *out) {
    *out++ = looks->health[unit];
    if (has_shields) *out++ = looks->shield[unit];
    return out;
}

/* What one agent perceives. Distances and offsets are [slot], as fractions of its sight. */
typedef struct __attribute__((aligned(64))) {
    float distance[MAX_UNITS], dx[MAX_UNITS], dy[MAX_UNITS];
    uint64_t seen[2][SET_WORDS]; /* [side] */
    uint64_t targets[SET_WORDS]; /* Its mask allows these. */
} Sightings;

VECTOR_INLINE void look_round(const Battle *battle, int agent, Sightings *sightings) {
    const float sight = obs_range(battle, agent), range = mask_range(battle, agent);
    const float own_x = battle->x[agent], own_y = battle->y[agent], scale = 1 / sight;
    const int healer = is_healer(battle, agent);
    for (int word = 0; word < set_words(battle); word++) {
        uint64_t targets = 0, seen_allies = 0, seen_enemies = 0;
        for (int bit = 0; bit < 64 && 64 * word + bit < battle->padded; bit += LANES) {
            int first = 64 * word + bit;
            Floats dx = load(battle->x + first) - own_x, dy = load(battle->y + first) - own_y;
            Floats squared = dx * dx + dy * dy;
            Mask alive = are_alive(battle, first), allied = are_allies(battle, first);
            Mask eligible = healer ? allied & ~are_healers(battle, first) : ~allied;
            Mask seen = alive & below(squared, all(sight * sight));
            add_to_set(&targets, bit, alive & eligible & at_most(squared, all(range * range)));
            add_to_set(&seen_allies, bit, seen & allied);
            add_to_set(&seen_enemies, bit, seen & ~allied);
            store(sightings->distance + first, square_root(squared) * scale);
            store(sightings->dx + first, dx * scale);
            store(sightings->dy + first, dy * scale);
        }
        if (word == agent / 64) seen_allies &= ~((uint64_t)1 << agent % 64);
        sightings->targets[word] = targets;
        sightings->seen[ALLIES][word] = seen_allies;
        sightings->seen[ENEMIES][word] = seen_enemies;
    }
}

/* Writes the start of a seen unit's row. Returns the place of its type bits. */
MC_INLINE float *write_sighting(const ViewLayout *view, const Appearances *looks,
                                const Sightings *sightings, int unit, int side, float flag,
                                float *row) {
    row[0] = flag;
    row[1] = sightings->distance[unit];
    row[2] = sightings->dx[unit];
    row[3] = sightings->dy[unit];
    return view->all_health ? write_vitals(looks, unit, view->shields[side], row + 4) : row + 4;
}

/* Writes the rows of the units that a living agent sees, and the targets in its mask. */
VECTOR_INLINE void write_others(const Battle *battle, const Appearances *looks, int agent,
                                float *enemy_rows, uint8_t *attacks) {
    const ViewLayout *view = &battle->rules->view;
    const int allies = battle->rules->allies, first_target = is_healer(battle, agent) ? 0 : allies;
    float *ally_rows = enemy_rows + battle->rules->enemies * view->other_width[ENEMIES];
    Sightings sightings;
    look_round(battle, agent, &sightings);
    for (int word = 0; word < set_words(battle); word++)
        for (uint64_t rest = sightings.targets[word]; rest; rest &= rest - 1)
            attacks[64 * word + lowest_bit(rest) - first_target] = 1;
    for (int word = 0; word < set_words(battle); word++) {
        for (uint64_t rest = sightings.seen[ALLIES][word]; rest; rest &= rest - 1) {
            int unit = 64 * word + lowest_bit(rest);
            float *row = ally_rows + (unit - (unit > agent)) * view->other_width[ALLIES];
            float *types = write_sighting(view, looks, &sightings, unit, ALLIES, 1, row);
            if (view->ally_types) types[looks->type_bit[unit]] = 1;
            if (view->last_action && battle->last_action[unit] != NO_ACTION)
                types[view->type_bits + battle->last_action[unit]] = 1;
        }
        for (uint64_t rest = sightings.seen[ENEMIES][word]; rest; rest &= rest - 1) {
            int unit = 64 * word + lowest_bit(rest);
            float *row = enemy_rows + (unit - allies) * view->other_width[ENEMIES];
            float flag = attacks[unit - allies]; /* A medivac's is about the ally of this index. */
            float *types = write_sighting(view, looks, &sightings, unit, ENEMIES, flag, row);
            if (view->type_bits) types[looks->type_bit[unit]] = 1;
        }
    }
}

MC_INLINE void write_state(const Battle *battle, const Appearances *looks, float *out) {
    const Rules *rules = battle->rules;
    const ViewLayout *view = &rules->view;
    for (int unit = 0; unit < battle->count; unit++) {
        int side = unit < rules->allies ? ALLIES : ENEMIES;
        float *field = out;
        out += (side == ALLIES ? 4 : 3) + view->shields[side] + view->type_bits;
        if (!is_alive(battle, unit)) continue;
        *field++ = looks->health[unit];
        if (side == ALLIES) {
            float cooldown = greater(battle->cooldown[unit], 0);
            float shown = is_healer(battle, unit) ? battle->energy[unit] : cooldown;
            *field++ = shown / kind_of(battle, unit)->cooldown_scale;
        }
        *field++ = looks->x[unit];
        *field++ = looks->y[unit];
        if (view->shields[side]) *field++ = looks->shield[unit];
        if (view->type_bits) field[looks->type_bit[unit]] = 1;
    }
    if (view->state_last_action)
        for (int agent = 0; agent < rules->allies; agent++, out += rules->actions)
            if (battle->last_action[agent] != NO_ACTION) out[battle->last_action[agent]] = 1;
    if (view->state_timestep) *out = (float)battle->status->clock / rules->limit;
}

/* As in `run_ticks`, the inlined code works on a copy with the sizes given. */
VECTOR_INLINE void write_views(const Battle *battle, float *obs, uint8_t *masks, float *state,
                               int stride, int padded) {
    const Battle sized = with_sizes(battle, stride, padded);
    const Rules *rules = battle->rules;
    const ViewLayout *view = &rules->view;
    const size_t agent_bytes = view->obs_size * sizeof(float);
    const size_t obs_floats = rules->allies * view->obs_size;
    Appearances looks;
    find_appearances(&sized, &looks);
    memset(masks, 0, (size_t)rules->allies * rules->actions);
    memset(obs, 0, rules->allies * agent_bytes);
    for (int agent = 0; agent < rules->allies; agent++) {
        float *out = obs + agent * view->obs_size;
        uint8_t *mask = masks + agent * rules->actions;
        if (view->timestep) out[view->obs_size - 1] = (float)battle->status->clock / rules->limit;
        mc_prefetch(out + obs_floats, agent_bytes); /* The next env writes there. */
        mask[is_alive(&sized, agent) ? ACTION_STOP : ACTION_NOOP] = 1;
        if (!is_alive(&sized, agent)) continue;
        write_moves(&sized, agent, out, mask + ACTION_NORTH);
        if (view->pathing || view->height) write_surroundings(battle, agent, out + 4);
        out += view->move_width;
        write_others(&sized, &looks, agent, out, mask + ACTION_ATTACK);
        out += rules->enemies * view->other_width[ENEMIES];
        out += (rules->allies - 1) * view->other_width[ALLIES];
        if (view->own_health) out = write_vitals(&looks, agent, view->shields[ALLIES], out);
        if (view->own_position) {
            *out++ = sized.x[agent] / GRID_SIZE;
            *out++ = sized.y[agent] / GRID_SIZE;
        }
        if (view->type_bits) out[looks.type_bit[agent]] = 1;
    }
    if (view->state_is_obs) {
        memcpy(state, obs, sizeof(float) * view->state_size);
    } else {
        memset(state, 0, sizeof(float) * view->state_size);
        write_state(&sized, &looks, state);
    }
}

static TARGET void observe_battle(const Battle *battle, float *obs, uint8_t *masks, float *state) {
    const int stride = battle->rules->stride;
    if (LANES >= 8 && stride == 16) write_views(battle, obs, masks, state, 16, 16);
    else write_views(battle, obs, masks, state, stride, whole_vectors(battle->count));
}

#endif
