/* What the stages of a tick share. The vector operations must be defined before this. */
#ifndef BATTLE_TICK_H
#define BATTLE_TICK_H

#include "routes.h"

static const int32_t LANE_NUMBERS[16] = {0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15};

VECTOR_INLINE Floats load(const float *at) { return *(const Floats *)at; }
VECTOR_INLINE Ints load_ints(const int32_t *at) { return *(const Ints *)at; }
VECTOR_INLINE void store(float *at, Floats values) { *(Floats *)at = values; }
VECTOR_INLINE void store_ints(int32_t *at, Ints values) { *(Ints *)at = values; }
/* These put one value in every lane. */
VECTOR_INLINE Floats all(float value) { return value - (Floats){0}; }
VECTOR_INLINE Ints all_ints(int32_t value) { return value - (Ints){0}; }
VECTOR_INLINE Ints slots_from(int first) { return load_ints(LANE_NUMBERS) + first; }
VECTOR_INLINE Mask positive(Floats values) { return below(all(0), values); }
VECTOR_INLINE Ints choose_ints(Mask mask, Ints yes, Ints no) {
    return (Ints)choose(mask, (Floats)yes, (Floats)no);
}
MC_INLINE int whole_vectors(int count) { return (count + LANES - 1) / LANES * LANES; }

/* These three ask about the vector of units that starts at slot `first`. */
VECTOR_INLINE Mask are_alive(const Battle *battle, int first) {
    return positive(load(battle->health + first));
}
VECTOR_INLINE Mask are_healers(const Battle *battle, int first) {
    return ints_equal(load_ints(battle->target_planes + first), all_ints(0));
}
VECTOR_INLINE Mask are_allies(const Battle *battle, int first) {
    return ints_below(slots_from(first), all_ints(battle->rules->allies));
}

/* Adds the chosen units of that vector to a set. */
VECTOR_INLINE void add_to_set(uint64_t *set, unsigned first, Mask chosen) {
    set[first / 64] |= (uint64_t)bits_of(chosen) << first % 64;
}

/* The way that each unit of a vector has to go. */
typedef struct {
    Floats dx, dy, length;  /* This vector gives the direction. */
    Floats left;            /* The unit arrives after walking this far. */
    Floats obstacle_length; /* This is the length of its (obstacle_x, obstacle_y). */
} Course;

/* The scratch memory of a step. The rows are [slot]. */
typedef struct __attribute__((aligned(64))) {
    float step_x[MAX_UNITS], step_y[MAX_UNITS]; /* The unit walks this far in this tick. */
    float body_x[MAX_UNITS], body_y[MAX_UNITS]; /* Its body is then here, with its offset. */
    float yielding[MAX_UNITS]; /* It is 0.5 or 0: a walker yields fully to one that stands. */
    float feeler[MAX_UNITS];   /* It goes round bodies this near. It is 0 once it has arrived. */
    Waypoints waypoints;
    Course courses[MAX_UNITS / LANES];
    uint64_t alive[SET_WORDS];
    uint64_t attacking[SET_WORDS]; /* These units' attacks advance in this tick. */
    int has_healers[2];            /* [side] */
} Tick;

/* What the bodies round a vector of units do to them. */
typedef struct {
    Floats shove_x, shove_y;       /* Overlapping bodies push a unit this far. */
    Floats obstacle_x, obstacle_y; /* This points away from the bodies that are in its way. */
} Contacts;

/* One other unit for each lane. (dx, dy) points from its body to that of the lane's own unit. */
typedef struct { Floats dx, dy, radius, yielding, step_x, step_y; } Neighbour;

/* A neighbour adds exact zeros if it is beyond the feeler, or if dx and dy are zero. So it does no
 * harm to add some that do not touch. */
VECTOR_INLINE void add_contact(const Battle *battle, const Tick *tick, int first, Neighbour other,
                               Contacts *contacts) {
    Floats dx = other.dx, dy = other.dy, distance = square_root(dx * dx + dy * dy);
    Floats overlap = load(battle->radius + first) + other.radius - distance;
    Floats push = maximum(overlap, all(0)) / (distance + 1e-6f);
    push *= 0.5f + load(tick->yielding + first) - other.yielding;
    contacts->shove_x += dx * push;
    contacts->shove_y += dy * push;
    /* One that walks away is in the way only if they overlap, so that a column keeps its file. */
    Mask leaving = below(dx * other.step_x + dy * other.step_y, all(0));
    Floats touch = maximum(overlap + choose(leaving, all(0), load(tick->feeler + first)), all(0));
    contacts->obstacle_x += dx * touch;
    contacts->obstacle_y += dy * touch;
}

#endif
