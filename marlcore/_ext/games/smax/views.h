/* Observations, masks and the state. */

/* The first features of a unit: its health, place, last move, last attack and cooldown, and
 * whether it is of the first type. */
typedef float Head __attribute__((vector_size(32), aligned(4), may_alias));
typedef int32_t HeadBits __attribute__((vector_size(32), aligned(4), may_alias));
enum { HEAD = 8 };

/* A run of these that has the 1 in the right place serves as the features of a unit's type. */
enum { HOT = SEEN_FEATURES + MAX_TYPES };
static const float ONE_HOT[2 * HOT] = {[HOT] = 1};

/* What all agents of an env observe from. Each array is [unit]. */
typedef struct {
    Head heads[ROW];
    const float *tails[ROW]; /* All of its features, if only its type were seen. */
    float x[ROW], y[ROW];    /* NaN for a unit that lists and masks leave out. */
} Sights;

VECTOR_INLINE void gather_sights(const Rules *rules, const Unit *units, Sights *sights) {
    for (int side = 0; side < 2; side++) {
        float last_action = rules->earlier ? 1 : STOP + rules->count[!side];
        for (int i = rules->first[side]; i < rules->first[side] + rules->count[side]; i++) {
            const Unit *unit = units + i;
            const UnitType *type = type_of(rules, unit);
            int target = unit->target, kind = unit->type;
            int attack = (FIRST_ATTACK + as_listed(rules, side, target)) & -(target >= 0);
            float cooldown = unit->cooldown;
            /* Vectors keep the compiler from branching on numbers that no CPU can predict. */
            if (!rules->earlier)
                cooldown = minimum(maximum(all(cooldown / type->cooldown), all(0)), all(1))[0];
            sights->heads[i] = (Head){unit->health / type->health, unit->x, unit->y, unit->move_x,
                                      unit->move_y, attack / last_action, cooldown, kind == 0};
            sights->tails[i] = ONE_HOT + HOT - SEEN_FEATURES - kind;
            sights->x[i] = choose(below(all(0), all(unit->health)), all(unit->x), all(NAN))[0];
            sights->y[i] = unit->y;
        }
    }
    store(sights->x + rules->units, all(NAN));
    store(sights->y + rules->units, all(0));
}

/* Writes unit j as seen from `origin`, or zeros if `shown` is 0 and not -1. The last features go
 * first, since they may overlap the head. */
VECTOR_INLINE void write_unit(float *out, int width, const Sights *sights, int j,
                              const Head *origin, const Head *scale, int32_t shown) {
    int at = width - HEAD;
    do *(HeadBits *)(out + at) = *(const HeadBits *)(sights->tails[j] + at) & shown;
    while (__builtin_expect((at -= HEAD) > 0, 0));
    *(HeadBits *)out = (HeadBits)((sights->heads[j] - *origin) * *scale) & shown;
}

/* Which sector an offset lies in, counting anticlockwise from the west. As in the original, one
 * that lies on a border is in none, which is -1. */
MC_INLINE int sector_of(float dx, float dy) {
    static const float TANGENTS[] = {0.19891237f, 0.41421356f, 0.66817864f, 1,
                                     1.49660576f, 2.41421356f, 5.02733949f};
    float across = fabsf(dx), up = fabsf(dy);
    int steepness = 0;
    if (across == 0 || up == 0 || across == up) return -1;
    for (int i = 0; i < 7; i++) steepness += up > across * TANGENTS[i];
    int below_axis = dx < 0 ? steepness : SECTORS / 2 - 1 - steepness;
    return dy < 0 ? below_axis : SECTORS - 1 - below_axis;
}

/* The original's cones show the dead, and never show the first ally. */
VECTOR_INLINE void write_cones(const Rules *rules, const Unit *units, const Sights *sights, int i,
                               const Head *origin, const Head *scales, float *out) {
    int width = SEEN_FEATURES + rules->type_count;
    float sight = type_of(rules, units + i)->sight;
    uint8_t filled[SECTORS] = {0};
    memset(out, 0, SECTORS * UNITS_PER_SECTOR * width * sizeof(float));
    for (int j = 1; j < rules->units; j++) {
        float dx = units[j].x - units[i].x, dy = units[j].y - units[i].y;
        int sector = dx * dx + dy * dy < sight * sight ? sector_of(dx, dy) : -1;
        if (sector < 0 || filled[sector] == UNITS_PER_SECTOR) continue;
        int is_foe = (i < rules->count[0]) != (j < rules->count[0]);
        float *place = out + (sector * UNITS_PER_SECTOR + filled[sector]++) * width;
        write_unit(place, width, sights, j, origin, scales + is_foe, -1);
    }
}

VECTOR_INLINE void write_agent(const Rules *rules, const Unit *units, const Sights *sights, int i,
                               int shows_orders, float *out, uint8_t *mask) {
    const Unit *unit = units + i;
    const UnitType *type = type_of(rules, unit);
    int side = i >= rules->count[0], width = SEEN_FEATURES + rules->type_count;
    int friends = rules->count[side] - 1, foes = rules->count[!side];
    int first = side ? rules->units - 1 : 0, way = side ? -1 : 1, rank = (i - first) * way;
    int32_t in_sight[ROW], in_range[ROW];
    Floats yes = (Floats)((Ints){0} - 1);
    for (int at = 0; at < rules->units; at += LANES) {
        Floats dx = load(sights->x + at) - unit->x, dy = load(sights->y + at) - unit->y;
        Floats square = dx * dx + dy * dy;
        Mask seen = below(square, all(type->sight * type->sight));
        Mask reached = below(square, all(type->range * type->range));
        *(Ints *)(in_sight + at) = (Ints)zero_unless(seen, yes);
        *(Ints *)(in_range + at) = (Ints)zero_unless(reached, yes);
    }

    float near = 1 / type->sight, shown = shows_orders;
    Head origin = {0, unit->x, unit->y};
    Head scales[] = {{1, near, near, 1, 1, 1, 1, 1}, {1, near, near, shown, shown, shown, 1, 1}};
    int first_foe = first + way * (friends + 1);
    if (rules->conic) {
        write_cones(rules, units, sights, i, &origin, scales, out);
        out += SECTORS * UNITS_PER_SECTOR * width;
    } else {
        for (int k = 0; k < friends; k++, out += width) {
            int j = first + way * (k + (k >= rank));
            write_unit(out, width, sights, j, &origin, scales, in_sight[j]);
        }
        for (int k = 0, j = first_foe; k < foes; k++, j += way, out += width)
            write_unit(out, width, sights, j, &origin, scales + 1, in_sight[j]);
    }
    out[0] = sights->heads[i][0];
    out[1] = unit->x / rules->width;
    out[2] = unit->y / rules->height;
    out[3] = sights->heads[i][6];
    memcpy(out + OWN_FEATURES, sights->tails[i] + SEEN_FEATURES, rules->type_count * sizeof(float));
    if (!mask) return;
    memset(mask, 1, FIRST_ATTACK);
    for (int k = 0, j = first_foe; k < foes; k++, j += way) mask[FIRST_ATTACK + k] = -in_range[j];
}

VECTOR_INLINE void write_state(const Rules *rules, const Unit *units, const Sights *sights,
                               float *state) {
    int count = rules->units, width = OWN_FEATURES + rules->type_count;
    float *sides = state + count * width, *types = sides + count;
    memset(state, 0, count * width * sizeof(float));
    for (int i = 0; i < count; i++, state += width) {
        const Unit *unit = units + i;
        sides[i] = i >= rules->count[0];
        types[i] = (int)unit->type;
        if (unit->health <= 0) continue;
        state[0] = sights->heads[i][0];
        state[1] = unit->x;
        state[2] = unit->y;
        state[3] = unit->cooldown;
        state[OWN_FEATURES + (int)unit->type] = 1;
    }
}

static TARGET void observe_units(const Rules *shared, const Unit *units, int shows_orders,
                                 const mc_frame *frame, ptrdiff_t env) {
    const Rules copy = *shared, *rules = &copy; /* No write to the frame can change a copy. */
    int listed = rules->conic ? SECTORS * UNITS_PER_SECTOR : rules->units - 1;
    int size = listed * (SEEN_FEATURES + rules->type_count) + OWN_FEATURES + rules->type_count;
    uint8_t *alive = mc_alive(frame, env);
    Sights sights;
    gather_sights(rules, units, &sights);
    for (int i = 0; i < rules->agents; i++) {
        float *out = mc_obs(frame, env, i, 0);
        mc_prefetch(mc_obs(frame, env + 1, i, 0), size * sizeof(float));
        if ((alive[i] = units[i].health > 0)) {
            uint8_t *mask = rules->continuous ? NULL : mc_mask(frame, env, i);
            write_agent(rules, units, &sights, i, shows_orders, out, mask);
        } else {
            memset(out, 0, size * sizeof(float));
        }
    }
    size_t state_size = rules->units * (OWN_FEATURES + rules->type_count + 2);
    mc_prefetch(mc_state(frame, env + 1, 0), state_size * sizeof(float));
    write_state(rules, units, &sights, mc_state(frame, env, 0));
}
