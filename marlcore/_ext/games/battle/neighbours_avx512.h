/* Finds the bodies that touch, in place of neighbours.h. AVX-512 can fetch any of 32 values for
 * each lane at once, so each unit meets only its own neighbours, which takes far fewer rounds. */
#ifndef BATTLE_NEIGHBOURS_AVX512_H
#define BATTLE_NEIGHBOURS_AVX512_H

#include "tick.h"

/* The search rounds places to 16 bits, at this many points for each map unit. */
#define POINTS_PER_UNIT 128.0f
/* Rounding shortens or lengthens a distance by less than this many points. */
#define ROUNDING_POINTS 2.0f
enum { GROUP = 32 };

typedef struct __attribute__((aligned(64))) {
    int32_t places[AVX512_MAX_UNITS]; /* Each holds a body's rounded x and y as two int16. */
    /* [group, slot]: this is the set of the unit's neighbours among that group of 32 slots. */
    int32_t near[AVX512_MAX_UNITS / GROUP][AVX512_MAX_UNITS];
} Neighbours;

/* A set of neighbours has the first unit of its group in the highest bit, so that counting leading
 * zeros finds them in order. A member outside 0 to 31 gives the empty set. */
VECTOR_INLINE Ints set_of(Ints member) {
    return (Ints)_mm512_srlv_epi32(_mm512_set1_epi32(INT32_MIN), (__m512i)member);
}

static const uint32_t MEMBER_BITS[GROUP] = {
    1u << 31, 1u << 30, 1u << 29, 1u << 28, 1u << 27, 1u << 26, 1u << 25, 1u << 24,
    1u << 23, 1u << 22, 1u << 21, 1u << 20, 1u << 19, 1u << 18, 1u << 17, 1u << 16,
    1u << 15, 1u << 14, 1u << 13, 1u << 12, 1u << 11, 1u << 10, 1u << 9,  1u << 8,
    1u << 7,  1u << 6,  1u << 5,  1u << 4,  1u << 3,  1u << 2,  1u << 1,  1u << 0};

/* Returns for each lane the set of the group's units that are nearer than its limit. The dead lie
 * far from the living, so the search may take the units two at a time without asking. */
VECTOR_INLINE Ints near_in_group(const Battle *battle, const Tick *tick, const Neighbours *found,
                                 int first, unsigned group, Ints squared_limit) {
    __m512i place = (__m512i)load_ints(found->places + first), near = _mm512_setzero_si512();
    const int32_t *places = found->places + group;
    uint32_t tried = tick->alive[group / 64] >> group % 64;
    /* Small battles take turns, and a loop that is equally long in each is better predicted. */
    if (battle->padded == LANES) tried = (1u << battle->count) - 1;
    for (uint32_t pairs = (tried | tried >> 1) & 0x55555555; pairs; pairs &= pairs - 1) {
        size_t pair = lowest_bit(pairs);
#pragma GCC unroll 2
        for (size_t i = 0; i < 2; i++) {
            size_t member = pair + i;
            __m512i other = _mm512_set1_epi32(places[member]);
            __m512i offset = _mm512_sub_epi16(place, other);
            Mask is_near = ints_below((Ints)_mm512_madd_epi16(offset, offset), squared_limit);
            near =
                _mm512_mask_or_epi32(near, is_near, near, _mm512_set1_epi32(MEMBER_BITS[member]));
        }
    }
    return (Ints)near & ~set_of(slots_from(first - (int)group));
}

VECTOR_INLINE void find_neighbours(const Battle *battle, const Tick *tick, Neighbours *found) {
    for (int first = 0; first < battle->padded; first += LANES) {
        __m512i x = _mm512_cvtps_epi32(load(tick->body_x + first) * POINTS_PER_UNIT);
        __m512i y = _mm512_cvtps_epi32(load(tick->body_y + first) * POINTS_PER_UNIT);
        __m512i both = _mm512_mask_blend_epi16(0xAAAAAAAA, x, _mm512_slli_epi32(y, 16));
        store_ints(found->places + first, (Ints)both);
    }
    for (int first = 0; first < battle->padded; first += LANES) {
        Mask alive = are_alive(battle, first);
        Floats limit = load(battle->radius + first) + battle->rules->largest_radius;
        limit = (limit + load(tick->feeler + first)) * POINTS_PER_UNIT + ROUNDING_POINTS;
        Ints squared_limit = (Ints)_mm512_maskz_cvtps_epi32(alive, limit * limit);
        for (int group = 0; alive && group < battle->padded; group += GROUP)
            store_ints(found->near[group / GROUP] + first,
                       near_in_group(battle, tick, found, first, group, squared_limit));
    }
}

/* Sums the contacts of the vector that starts at slot `first`, in which some unit lives. */
VECTOR_INLINE Contacts sum_contacts(const Battle *battle, const Tick *tick, const Neighbours *found,
                                    int first) {
    Floats x = load(tick->body_x + first), y = load(tick->body_y + first);
    Contacts contacts = {0};
    for (int group = 0; group < battle->padded; group += GROUP) {
        int length = battle->padded - group;
        Ints near = load_ints(found->near[group / GROUP] + first);
        Mask has_more;
        while ((has_more = _mm512_test_epi32_mask((__m512i)near, (__m512i)near))) {
            Ints member = (Ints)_mm512_lzcnt_epi32((__m512i)near);
            near &= ~set_of(member);
            Neighbour other = {
                .dx = zero_unless(has_more, x - shuffle(tick->body_x + group, length, member)),
                .dy = zero_unless(has_more, y - shuffle(tick->body_y + group, length, member)),
                .radius = shuffle(battle->radius + group, length, member),
                .yielding = shuffle(tick->yielding + group, length, member),
                .step_x = shuffle(tick->step_x + group, length, member),
                .step_y = shuffle(tick->step_y + group, length, member),
            };
            add_contact(battle, tick, first, other, &contacts);
        }
    }
    return contacts;
}

#endif
