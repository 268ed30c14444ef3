/* A step: the agents' orders, then its ticks, then its score. */
#ifndef BATTLE_STEP_H
#define BATTLE_STEP_H

#include "battle.h"
#include "bodies.h"
#include "enemy.h"
#include "walking.h"

enum { TICKS_BETWEEN_SCANS = 2 };
/* A tick goes through these stages. */
enum {
    CHOOSE_TARGETS,
    FIND_COURSES,
    PLAN_WALKS,
    FIND_NEIGHBOURS,
    MOVE_BODIES,
    ADVANCE_ATTACKS,
    STAGE_COUNT
};

static TARGET void find_living(const Battle *battle, Tick *tick) {
    tick->has_healers[ALLIES] = tick->has_healers[ENEMIES] = 0;
    for (int word = 0; word < set_words(battle); word++) tick->alive[word] = 0;
    for (int first = 0; first < battle->padded; first += LANES) {
        Mask alive = are_alive(battle, first), healers = alive & are_healers(battle, first);
        add_to_set(tick->alive, first, alive);
        tick->has_healers[ALLIES] |= bits_of(healers & are_allies(battle, first));
        tick->has_healers[ENEMIES] |= bits_of(healers & ~are_allies(battle, first));
    }
}

static TARGET void give_orders(const Play *play) {
    const Battle *battle = &play->battle;
    const Episode *episode = battle->episode;
    for (int agent = 0; agent < battle->rules->allies; agent++) {
        int action = (int)play->actions[agent];
        if (play->repeated) action = legal_or_stop(battle, agent, action);
        battle->last_action[agent] = action;
        if (episode->heuristic_ai)
            action = heuristic_action(battle, agent, episode->heuristic_rest, 0);
        if (is_alive(battle, agent)) give_order(battle, agent, action);
    }
}

static TARGET __attribute__((noinline)) void advance_attacks(const Play *play, Tick *tick) {
    const Battle *battle = &play->battle;
    Fallen fallen;
    fallen.count = 0;
    for (int word = 0; word < set_words(battle); word++)
        for (uint64_t rest = tick->attacking[word]; rest; rest &= rest - 1)
            advance_attack(battle, 64 * word + lowest_bit(rest), play->rng, &fallen);
    if (fallen.count) {
        remove_fallen(battle, &fallen);
        find_living(battle, tick);
    }
}

/* Fetches a few rows of the env that lies `ahead` of this one in memory, and is likely to take its
 * place next. The eight ticks of a usual step fetch them all. */
MC_INLINE void prefetch_rows(const Battle *battle, int stride, int ahead, int elapsed) {
    const size_t row_bytes = stride * sizeof(float);
    if (elapsed >= 8) return;
    mc_prefetch(battle->x + (ahead * FLOAT_ROW_COUNT + 3 * elapsed) * stride, 3 * row_bytes);
    mc_prefetch(battle->kind + (ahead * INT_ROW_COUNT + 3 * elapsed / 2) * stride, 2 * row_bytes);
}

/* Plays one tick in each of the `running` envs.
 *
 * Each stage is a long chain of square roots and divisions, and the next must wait for it. So the
 * envs take turns at each stage, and the CPU works on one while another waits. The inlined stages
 * use a copy of the battle with the sizes given. */
VECTOR_INLINE void run_tick(const Play *plays, Tick *ticks, int count, unsigned running,
                            int elapsed, int stride, int padded) {
    Neighbours neighbours[MAX_PLAYS];
#pragma GCC unroll 8
    for (int stage = 0; stage < STAGE_COUNT; stage++) {
        if (stage == CHOOSE_TARGETS && elapsed % TICKS_BETWEEN_SCANS) continue;
        for (unsigned rest = running; rest; rest &= rest - 1) {
            const int env = lowest_bit(rest);
            const Battle *battle = &plays[env].battle, sized = with_sizes(battle, stride, padded);
            Tick *tick = &ticks[env];
            switch (stage) {
            case CHOOSE_TARGETS:
                choose_targets(&sized, tick);
                if (tick->has_healers[ENEMIES]) choose_patients(battle);
                break;
            case FIND_COURSES:
                if (battle->terrain->routes) find_waypoints(battle, &tick->waypoints);
                find_courses(&sized, tick);
                break;
            case PLAN_WALKS:
                prefetch_rows(&sized, stride, count, elapsed);
                plan_walks(&sized, tick);
                break;
            case FIND_NEIGHBOURS:
                find_neighbours(&sized, tick, &neighbours[env]);
                break;
            case MOVE_BODIES:
                move_bodies(&sized, tick, &neighbours[env]);
                break;
            case ADVANCE_ATTACKS:
                if (padded > 64 || tick->attacking[0]) advance_attacks(&plays[env], tick);
            }
        }
    }
}

static TARGET void step_battles(Play *plays, int count) {
    const int stride = plays->battle.rules->stride, padded = whole_vectors(plays->battle.count);
    Tick ticks[MAX_PLAYS];
    float strength_before[MAX_PLAYS][MAX_UNITS];
    for (int env = 0; env < count; env++) {
        plays[env].battle.padded = padded;
        mc_prefetch(plays[env].rng, sizeof(mc_rng));
        note_strength(&plays[env].battle, strength_before[env]);
        find_living(&plays[env].battle, &ticks[env]);
        give_orders(&plays[env]);
    }
    for (int elapsed = 0;; elapsed++) {
        unsigned running = 0; /* It has a bit for each env whose step has ticks left. */
        for (int env = 0; env < count; env++)
            running |= (elapsed < plays[env].episode.step_mul) << env;
        if (!running) break;
        /* Battles of one or two wide vectors get code of their own. */
        if (LANES == 8 && stride == 8)
            run_tick(plays, ticks, count, running, elapsed, 8, 8);
        else if (LANES >= 8 && stride == 16)
            run_tick(plays, ticks, count, running, elapsed, 16, 16);
        else
            run_tick(plays, ticks, count, running, elapsed, stride, padded);
    }
    for (int env = 0; env < count; env++) {
        plays[env].battle.status->clock++;
        plays[env].verdict = judge_step(&plays[env].battle, strength_before[env]);
    }
}

#endif
