/* The reward and the ending of a step. */
#ifndef BATTLE_SCORING_H
#define BATTLE_SCORING_H

#include "world.h"

typedef struct {
    double reward, max_reward;
    double damage_reward; /* This part has no bonus for the ending, and is not scaled. */
    int decided;          /* A side has fallen. */
} Verdict;

/* What one side lost in a step, and what it has left. */
typedef struct {
    double losses, full_strength;
    int can_fight;
} Tally;

/* A unit's strength is its health plus its shield. */
MC_INLINE void note_strength(const Battle *battle, float *restrict strength) {
    for (int unit = 0; unit < battle->padded; unit++)
        strength[unit] = battle->health[unit] + battle->shield[unit];
}

MC_INLINE Tally tally_side(const Battle *battle, const float *strength_before, int side) {
    int first = side == ALLIES ? 0 : battle->rules->allies, deaths = 0;
    Tally tally = {0};
    for (int unit = first; unit < first + battle->episode->present[side]; unit++) {
        int alive = is_alive(battle, unit);
        tally.losses += strength_before[unit] - (battle->health[unit] + battle->shield[unit]);
        tally.full_strength += battle->max_health[unit] + battle->max_shield[unit];
        tally.can_fight |= alive & !is_healer(battle, unit);
        deaths += (strength_before[unit] > 0) & !alive;
    }
    tally.losses += battle->episode->reward_death_value * deaths;
    return tally;
}

/* Scores the change since `note_strength`, and updates the status. Absent units do not count. */
static inline Verdict judge_step(const Battle *battle, const float *strength_before) {
    const Rules *rules = battle->rules;
    const Episode *episode = battle->episode;
    Tally allies = tally_side(battle, strength_before, ALLIES);
    Tally enemies = tally_side(battle, strength_before, ENEMIES);
    int won = allies.can_fight && !enemies.can_fight;
    int beaten = !allies.can_fight && (enemies.can_fight || rules->medivacs_surrender);
    Verdict verdict = {.decided = !allies.can_fight || !enemies.can_fight};
    if (episode->reward_sparse) {
        verdict.reward = won - beaten;
    } else {
        if (!episode->reward_only_positive)
            verdict.damage_reward = enemies.losses - episode->reward_negative_scale * allies.losses;
        else if (!rules->clips_reward || enemies.losses >= 0)
            verdict.damage_reward = fabs(enemies.losses);
        double bonus = won ? episode->reward_win : beaten ? episode->reward_defeat : 0;
        verdict.reward = verdict.damage_reward + bonus;
    }
    verdict.max_reward = episode->reward_death_value * episode->present[ENEMIES] +
                         episode->reward_win + enemies.full_strength;
    if (episode->reward_scale) verdict.reward *= episode->reward_scale_rate / verdict.max_reward;
    battle->status->won = won;
    battle->status->timed_out = !verdict.decided && battle->status->clock >= rules->limit;
    return verdict;
}

#endif
