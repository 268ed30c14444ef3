/* A step: the orders, then its ticks, then what each side has lost. */

/* Shots are judged by where everyone stood, and who lived, at the start of the tick. */
VECTOR_INLINE void fire(const Rules *rules, const Play *play, Field *field, int tick) {
    float seconds = rules->tick_seconds;
    for (int at = 0; at < field->ends[2]; at += LANES) {
        Floats cooldown = load(field->cooldown + at);
        Floats willing = load(field->armed + at) * load(field->living + at);
        unsigned ready = bits_of(at_most(cooldown, all(0)) & below(all(0), willing));
        store(field->cooldown + at, cooldown - seconds);
        for (; ready; ready &= ready - 1) {
            int lane = __builtin_ctz(ready), shooter = at + lane, victim = field->victim[shooter];
            int i = field->unit[shooter];
            const UnitType *type = type_of(rules, play->units + i);
            float dx = field->x[victim] - field->x[shooter];
            float dy = field->y[victim] - field->y[shooter];
            if (!field->living[victim]) {
                field->armed[shooter] = 0;
            } else if (dx * dx + dy * dy < type->range * type->range) {
                float jitter = draw(rules, play, i, ORDER_DRAWS + tick) * (3 * seconds) - seconds;
                field->health[victim] -= type->damage;
                /* The original adds the difference, and so rounds twice. */
                float change = type->cooldown + jitter - cooldown[lane];
                field->cooldown[shooter] = cooldown[lane] + change;
            }
        }
    }
}

/* Under the earlier rules the dead walk on, and keep their bodies. */
VECTOR_INLINE void walk(const Rules *rules, const Play *play, Field *field) {
    Floats zero = all(0), width = all(rules->width), height = all(rules->height);
    Mask always = all_lanes_if(rules->earlier), walls_kill = all_lanes_if(play->walls_kill);
    for (int at = 0; at < field->ends[2]; at += LANES) {
        Floats x = load(field->x + at), y = load(field->y + at), health = load(field->health + at);
        Mask walks = always | below(zero, load(field->living + at));
        x = choose(walks, maximum(minimum(x + load(field->stride_x + at), width), zero), x);
        y = choose(walks, maximum(minimum(y + load(field->stride_y + at), height), zero), y);
        Mask inside = below(zero, x) & below(x, width) & below(zero, y) & below(y, height);
        Mask lives = below(zero, health) & (inside | ~walls_kill);
        store(field->x + at, x);
        store(field->y + at, y);
        store(field->health + at, zero_unless(lives, health));
        store(field->living + at, zero_unless(lives, all(1)));
        store(field->radius + at, choose(lives | always, load(field->radius + at), all(NAN)));
    }
}

VECTOR_INLINE void take_stock(const Rules *rules, Play *play, const Field *field) {
    float step_seconds = rules->ticks * rules->tick_seconds;
    for (int side = 0; side < 2; side++) {
        float lost = 0;
        int survivors = 0;
        for (int i = rules->first[side]; i < rules->first[side] + rules->count[side]; i++)
            play->units[i].cooldown -= step_seconds; /* This stands for those without a slot. */
        for (int at = field->ends[side]; at < field->ends[side + 1]; at++) {
            Unit *unit = play->units + field->unit[at];
            lost += (unit->health - field->health[at]) / type_of(rules, unit)->health;
            survivors += field->health[at] > 0;
            unit->x = field->x[at];
            unit->y = field->y[at];
            unit->health = field->health[at];
            unit->cooldown = field->cooldown[at];
        }
        play->health_lost[side] = lost;
        play->survivors[side] = survivors;
    }
}

static TARGET void step_plays(const Rules *rules, Play *plays, int count, const mc_step *step) {
    Field fields[MAX_PLAYS];
    for (int i = 0; i < count; i++) fill_field(rules, plays[i].units, fields + i);
    for (int i = 0; i < count; i++) give_orders(rules, plays + i, fields + i, step);
    size_t size = count * rules->units * sizeof(Unit);
    mc_prefetch((const char *)plays->units + size, size); /* The envs that come next. */
    for (int tick = 0; tick < rules->ticks; tick++) {
        for (int i = 0; i < count; i++) fire(rules, plays + i, fields + i, tick);
        for (int i = 0; i < count; i++) walk(rules, plays + i, fields + i);
        for (int i = 0; i < count; i++) find_overlaps(fields + i);
        for (int i = 0; i < count; i++) push_apart(fields + i);
    }
    for (int i = 0; i < count; i++) take_stock(rules, plays + i, fields + i);
}
