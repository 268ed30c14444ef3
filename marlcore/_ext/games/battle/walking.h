/* Where each unit wants to walk in a tick, and what it recovers meanwhile. */
#ifndef BATTLE_WALKING_H
#define BATTLE_WALKING_H

#include "tick.h"

/* A walker starts to go round a body at this gap. */
#define FEELER 0.09f
#define SHIELD_DELAY 160.0f
#define SHIELD_RATE (2.0f / 16)
#define MAX_ENERGY 200.0f
#define ENERGY_RATE (0.5625f / 16)

/* Advances cooldowns, shields, health and energy. Returns the lanes whose countdown has ended. */
VECTOR_INLINE Mask recover(const Battle *battle, int first, Mask alive) {
    Floats cooldown = load(battle->cooldown + first);
    Floats since_hit = load(battle->ticks_since_hit + first) + 1;
    Floats health = load(battle->health + first), shield = load(battle->shield + first);
    Floats energy = load(battle->energy + first);
    Ints countdown = load_ints(battle->countdown + first);
    health += zero_unless(alive, load(battle->regeneration + first));
    shield += zero_unless(alive & below(all(SHIELD_DELAY), since_hit), all(SHIELD_RATE));
    energy += zero_unless(alive & are_healers(battle, first), all(ENERGY_RATE));
    /* A cooldown ends below zero for one tick, so that steady fire loses no fraction of a tick. */
    store(battle->cooldown + first, zero_unless(positive(cooldown), cooldown - 1));
    store(battle->ticks_since_hit + first, zero_unless(alive, since_hit));
    store(battle->health + first, minimum(health, load(battle->max_health + first)));
    store(battle->shield + first, minimum(shield, load(battle->max_shield + first)));
    store(battle->energy + first, minimum(energy, all(MAX_ENERGY)));
    store_ints(battle->countdown + first,
               choose_ints(ints_below(all_ints(0), countdown), countdown - 1, countdown));
    return ints_equal(countdown, all_ints(1));
}

VECTOR_INLINE Course find_course(const Battle *battle, const Tick *tick, int first) {
    Ints target = load_ints(battle->target + first);
    Mask chasing = ints_below(all_ints(NOBODY), target);
    Floats x =
        choose(chasing, gather(battle->x, battle->padded, target), load(battle->goal_x + first));
    Floats y =
        choose(chasing, gather(battle->y, battle->padded, target), load(battle->goal_y + first));
    Floats dx = x - load(battle->x + first), dy = y - load(battle->y + first);
    Floats length = square_root(dx * dx + dy * dy), left = length - load(battle->reach + first);
    if (battle->terrain->routes) {
        Floats way_x = load(tick->waypoints.x + first), way_y = load(tick->waypoints.y + first);
        Mask winding = differs(way_x, all(0)) | differs(way_y, all(0));
        Mask cut_off = ints_below(all_ints(0), load_ints(tick->waypoints.cut_off + first));
        dx = choose(winding, way_x, dx);
        dy = choose(winding, way_y, dy);
        length = square_root(dx * dx + dy * dy);
        left = choose(cut_off, all(GRID_SIZE), left);
    }
    Floats away_x = load(battle->obstacle_x + first), away_y = load(battle->obstacle_y + first);
    return (Course){dx, dy, length, left, square_root(away_x * away_x + away_y * away_y)};
}

VECTOR_INLINE void find_courses(const Battle *battle, Tick *tick) {
    for (int first = 0; first < battle->padded; first += LANES)
        tick->courses[first / LANES] = find_course(battle, tick, first);
}

/* Plans one vector's steps. Returns the lanes whose target is then in reach. */
VECTOR_INLINE Mask plan_steps(const Battle *battle, Tick *tick, int first, Mask alive) {
    Ints target = load_ints(battle->target + first);
    Mask chasing = ints_below(all_ints(NOBODY), target);
    Course course = tick->courses[first / LANES];
    Floats speed = load(battle->speed + first), left = course.left;

    /* A unit that other bodies hold up follows their outline, and keeps to the side it chose. */
    Floats away_x = load(battle->obstacle_x + first), away_y = load(battle->obstacle_y + first);
    Mask blocked = below(away_x * course.dx + away_y * course.dy, all(0));
    Mask clockwise = below(away_x * course.dy - away_y * course.dx, all(0));
    Floats side = load(battle->detour_side + first);
    side = choose(differs(side, all(0)), side, choose(clockwise, all(-1), all(1)));
    Floats dx = choose(blocked, -away_y * side, course.dx);
    Floats dy = choose(blocked, away_x * side, course.dy);
    Floats length = choose(blocked, course.obstacle_length, course.length);

    float crowd_radius = battle->rules->crowd_radius[battle->episode->present[ENEMIES] - 1];
    Mask marching = ~(chasing | are_allies(battle, first));
    Mask in_crowd = blocked & marching & below(left, all(crowd_radius));
    Mask can_walk = ints_below(load_ints(battle->phase + first), all_ints(PHASE_WINDING_UP));
    Mask walking = alive & can_walk & positive(speed) & positive(left) & ~in_crowd;
    Floats pace = minimum(speed, left + ARRIVAL_MARGIN) / maximum(length, all(1e-9f));
    dx *= zero_unless(walking, pace);
    dy *= zero_unless(walking, pace);
    Floats body_x = load(battle->x + first) + dx + load(battle->body_offset_x + first);
    Floats body_y = load(battle->y + first) + dy + load(battle->body_offset_y + first);
    store(tick->step_x + first, dx);
    store(tick->step_y + first, dy);
    store(tick->body_x + first, choose(alive, body_x, all(-GRID_SIZE))); /* The dead lie aside. */
    store(tick->body_y + first, body_y);
    store(tick->feeler + first, zero_unless(positive(left), all(FEELER)));
    store(tick->yielding + first, zero_unless(walking, all(0.5f)));
    store(battle->detour_side + first, zero_unless(walking & blocked, side));

    Mask in_reach = chasing & at_most(left, choose(blocked, all(0), speed));
    store_ints(battle->engaged + first, choose_ints(in_reach, target, all_ints(NOBODY)));
    store_ints(battle->last_engaged + first,
               choose_ints(in_reach, target, load_ints(battle->last_engaged + first)));
    return in_reach;
}

/* Plans every unit's step toward its target or goal, and lists those whose attacks advance. */
VECTOR_INLINE void plan_walks(const Battle *battle, Tick *tick) {
    for (int word = 0; word < set_words(battle); word++) tick->attacking[word] = 0;
#pragma GCC unroll 2
    for (int first = 0; first < battle->padded; first += LANES) {
        Mask alive = are_alive(battle, first);
        Mask in_reach = plan_steps(battle, tick, first, alive);
        Mask event_is_due = recover(battle, first, alive);
        Mask ready = ints_equal(load_ints(battle->phase + first), all_ints(PHASE_READY)) &
                     at_most(load(battle->cooldown + first), all(0));
        add_to_set(tick->attacking, first, event_is_due | (in_reach & ready));
    }
}

#endif
