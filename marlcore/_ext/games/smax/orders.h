/* From actions to orders, and the script. An order is a unit's `move_x`, `move_y` and `target`. */

/* The original turns diagonals by 45 degrees, which leaves them one rounding short of 1. */
#define FULL 0x1.fffffep-1f
static const float DIRECTIONS[FIRST_ATTACK][2] = {{0, FULL}, {FULL, 0}, {0, -FULL}, {-FULL, 0}};

MC_INLINE void obey(const Rules *rules, Unit *unit, int side, int action) {
    int foe = action - FIRST_ATTACK, way = STOP ^ ((action ^ STOP) & -(action < STOP));
    /* An action beyond the foes is padding, which `illegal="pass"` lets through. */
    int attacks = (unsigned)foe < (unsigned)rules->count[!side];
    unit->move_x = DIRECTIONS[way][0];
    unit->move_y = DIRECTIONS[way][1];
    unit->target = as_listed(rules, side, foe) | (attacks - 1);
}

/* The dead are aimed at too. */
static int nearest_foe(const Rules *rules, const Unit *units, int side, float x, float y) {
    const Unit *foes = units + rules->first[!side];
    float least = INFINITY;
    int nearest = 0;
    for (int j = 0; j < rules->count[!side]; j++) {
        float dx = foes[j].x - x, dy = foes[j].y - y, square = dx * dx + dy * dy;
        nearest = square < least ? j : nearest;
        least = square < least ? square : least;
    }
    return nearest;
}

/* The original takes logarithms of a chance, whose NaNs turn one beyond 0 to 1 into its opposite. */
MC_INLINE int happens(float chance, float drawn) {
    return chance < 0 || (chance <= 1 && drawn < chance);
}

/* An action is the chance of aiming anew, the chance of moving, and a length and a turn. The
 * original clips it only when both sides are agents. Otherwise it is just kept finite here. */
static void obey_continuous(const Rules *rules, Play *play, int i, int side, const float *given) {
    int clips = rules->agents == rules->units;
    float action[4], low = clips ? 0 : -1e6f, high = clips ? 1 : 1e6f;
    for (int k = 0; k < 4; k++) action[k] = given[k] < low ? low : given[k] > high ? high : given[k];
    Unit *unit = play->units + i;
    int moves = happens(action[1], draw(rules, play, i, 0));
    unit->move_x = unit->move_y = 0;
    if (!moves && !happens(action[0], draw(rules, play, i, 1))) return;
    float length = action[2], angle = action[3] * (float)(2 * M_PI);
    float x = length * (float)cos(angle), y = length * (float)sin(angle);
    if (moves) unit->move_x = x, unit->move_y = y, unit->target = -1;
    else unit->target = nearest_foe(rules, play->units, side, unit->x + x, unit->y + y);
}

/* The move that leads most nearly that way. Of two that are as good, it is the first. */
VECTOR_INLINE Floats heading(Floats x, Floats y) {
    Floats best = y, action = all(NORTH), others[] = {x, -y, -x};
    for (int i = 0; i < 3; i++) {
        action = choose(below(best, others[i]), all(EAST + i), action);
        best = maximum(others[i], best);
    }
    return action;
}

/* The script keeps its target while that is in range, and else takes another that is. With none,
 * it walks toward a foe drawn from those in sight, or else toward its goal. `actions` is [slot]. */
static TARGET void run_script(const Rules *rules, const Play *play, const Field *field, int side,
                              float *actions) {
    int shoots = !side || play->enemy_shoots;
    int foes = field->ends[2 - side] - field->ends[!side], way = side ? -1 : 1;
    int first_foe = side ? field->ends[1] - 1 : field->ends[1];
    for (int at = field->ends[side]; at < field->ends[side + 1]; at += LANES) {
        Floats sight = {0}, range = {0}, last = {0}, goal_x = {0}, goal_y = {0};
        Floats target_draw = {0}, chase_draw = {0};
        for (int lane = 0; lane < LANES && at + lane < field->ends[side + 1]; lane++) {
            int i = field->unit[at + lane];
            const Unit *unit = play->units + i;
            sight[lane] = type_of(rules, unit)->sight;
            range[lane] = type_of(rules, unit)->range;
            last[lane] = FIRST_ATTACK + as_listed(rules, side, unit->target);
            goal_x[lane] = unit->goal_x;
            goal_y[lane] = unit->goal_y;
            if (rules->random_targets) target_draw[lane] = draw(rules, play, i, 0);
            chase_draw[lane] = draw(rules, play, i, 1);
        }
        /* A dead unit sees nothing, and takes itself to be at the origin. */
        Mask lives = below(all(0), load(field->living + at));
        Floats x = zero_unless(lives, load(field->x + at));
        Floats y = zero_unless(lives, load(field->y + at));
        sight = zero_unless(lives, sight * sight);
        range = minimum(range * range, sight);

        Floats in_sight = {0}, in_range = {0}, least = range, attack = {0};
        Mask keeps = all_lanes_if(0);
        for (int k = 0, j = first_foe; k < foes; k++, j += way) {
            if (!field->living[j]) continue;
            int foe = field->unit[j] - rules->first[!side];
            Floats dx = field->x[j] - x, dy = field->y[j] - y, square = dx * dx + dy * dy;
            Floats action = all(FIRST_ATTACK + as_listed(rules, side, foe));
            in_sight += zero_unless(below(square, sight), all(1));
            in_range += zero_unless(below(square, range), all(1));
            keeps |= below(square, range) & ~differs(action, last);
            attack = choose(below(square, least), action, attack);
            least = minimum(square, least);
        }

        /* A draw passes over that share of the candidates, and takes the next. */
        Mask fires = below(all(0), in_range) & all_lanes_if(shoots);
        Floats reach = choose(fires, range, sight), passed = {0};
        Floats to_pass = choose(fires, target_draw * in_range, chase_draw * in_sight);
        Mask draws_target = fires & all_lanes_if(rules->random_targets);
        for (int k = 0, j = first_foe; k < foes; k++, j += way) {
            if (!field->living[j]) continue;
            int foe = field->unit[j] - rules->first[!side];
            Floats dx = field->x[j] - x, dy = field->y[j] - y;
            Mask taken = below(dx * dx + dy * dy, reach) & at_most(passed, to_pass);
            passed += zero_unless(taken, all(1));
            goal_x = choose(taken, all(field->x[j]), goal_x);
            goal_y = choose(taken, all(field->y[j]), goal_y);
            Floats action = all(FIRST_ATTACK + as_listed(rules, side, foe));
            attack = choose(taken & draws_target, action, attack);
        }
        Floats move = heading(goal_x - x, goal_y - y);
        store(actions + at, choose(fires, choose(keeps, last, attack), move));
    }
}

static TARGET void script_agents(const Rules *rules, const Play *play, int64_t *actions) {
    Field field;
    float chosen[ROW];
    fill_field(rules, play->units, &field);
    for (int side = 0; side < 2 && rules->first[side] < rules->agents; side++)
        run_script(rules, play, &field, side, chosen);
    for (int i = 0; i < rules->agents; i++)
        actions[i] = play->units[i].health > 0 ? chosen[field.slot[i]] : 0;
}

/* A dead agent stops, which is all that the original's masks allow it. */
static TARGET void give_orders(const Rules *rules, Play *play, Field *field, const mc_step *step) {
    float scripted[ROW];
    if (rules->agents < rules->units) run_script(rules, play, field, 1, scripted);
    for (int side = 0; side < 2; side++) {
        for (int i = rules->first[side]; i < rules->first[side] + rules->count[side]; i++) {
            Unit *unit = play->units + i;
            int at = field->slot[i], lives = unit->health > 0;
            if (i >= rules->agents) {
                /* The dead have their orders too, which conic observations show. */
                Floats goal_x = all(unit->goal_x), goal_y = all(unit->goal_y);
                obey(rules, unit, side, at < 0 ? heading(goal_x, goal_y)[0] : scripted[at]);
            } else if (rules->continuous && lives) {
                obey_continuous(rules, play, i, side, mc_action(step, play->env, i, 0));
            } else {
                const int64_t *action = mc_action(step, play->env, i, 0);
                obey(rules, unit, side, lives ? *action : STOP);
            }
            if (at < 0) continue;
            float speed = type_of(rules, unit)->speed;
            int aims = unit->target >= 0;
            int victim = field->slot[rules->first[!side] + ((int)unit->target & -aims)];
            field->stride_x[at] = unit->move_x * speed * rules->tick_seconds;
            field->stride_y[at] = unit->move_y * speed * rules->tick_seconds;
            field->victim[at] = victim;
            field->armed[at] = aims & (victim >= 0);
        }
    }
}
