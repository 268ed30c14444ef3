/* Finds the bodies that touch. A vector of units meets each neighbour of any of them in turn. */
#ifndef BATTLE_NEIGHBOURS_H
#define BATTLE_NEIGHBOURS_H

#include "tick.h"

typedef struct {
    uint64_t near[SET_WORDS][MAX_UNITS / LANES]; /* [word, vector]: a set for each vector. */
    float extent[MAX_UNITS]; /* This is the radius and the feeler, with a margin for rounding. */
} Neighbours;

/* Touching is mutual, so each pair of vectors is tested once. */
VECTOR_INLINE void find_neighbours(const Battle *battle, const Tick *tick, Neighbours *found) {
    const unsigned lane_bits = (1u << LANES) - 1, count = battle->count, padded = battle->padded;
    for (unsigned first = 0; first < padded; first += LANES) {
        for (int word = 0; word < set_words(battle); word++) found->near[word][first / LANES] = 0;
        store(found->extent + first,
              load(battle->radius + first) + load(tick->feeler + first) + 0.001f);
    }
#pragma GCC unroll 2
    for (unsigned ours = 0; ours < padded; ours += LANES) {
        unsigned our_living = tick->alive[ours / 64] >> ours % 64 & lane_bits;
        Floats x = load(tick->body_x + ours), y = load(tick->body_y + ours);
        Floats extent = load(found->extent + ours);
#pragma GCC unroll 2
        for (unsigned theirs = ours; theirs < padded; theirs += LANES) {
            uint64_t their_living = tick->alive[theirs / 64] >> theirs % 64 & lane_bits;
            if (!our_living || !their_living) continue;
            uint64_t their_touching = 0;
            Mask our_touching = {0};
            for (unsigned lane = 0; lane < LANES && theirs + lane < count; lane++) {
                Floats dx = x - tick->body_x[theirs + lane], dy = y - tick->body_y[theirs + lane];
                Floats squared = dx * dx + dy * dy, room = extent + found->extent[theirs + lane];
                Mask near = below(squared, room * room) & positive(squared); /* Not itself. */
                our_touching |= near;
                if (theirs != ours) their_touching |= (bits_of(near) != 0) << lane;
            }
            found->near[theirs / 64][ours / LANES] |= (their_touching & their_living)
                                                      << theirs % 64;
            found->near[ours / 64][theirs / LANES] |=
                (uint64_t)(bits_of(our_touching) & our_living) << ours % 64;
        }
    }
}

/* Sums the contacts of the vector that starts at slot `first`. */
VECTOR_INLINE Contacts sum_contacts(const Battle *battle, const Tick *tick, const Neighbours *found,
                                    int first) {
    Floats x = load(tick->body_x + first), y = load(tick->body_y + first);
    Contacts contacts = {0};
    for (int word = 0; word < set_words(battle); word++)
        for (uint64_t rest = found->near[word][first / LANES]; rest; rest &= rest - 1) {
            int unit = 64 * word + lowest_bit(rest);
            Neighbour other = {
                .dx = x - tick->body_x[unit],
                .dy = y - tick->body_y[unit],
                .radius = all(battle->radius[unit]),
                .yielding = all(tick->yielding[unit]),
                .step_x = all(tick->step_x[unit]),
                .step_y = all(tick->step_y[unit]),
            };
            add_contact(battle, tick, first, other, &contacts);
        }
    return contacts;
}

#endif
