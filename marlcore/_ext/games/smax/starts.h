/* Who fights in an episode, and where each unit starts. */
#include "smax.h"

/* A unit starts up to this far from its group's point, along each axis. */
#define SCATTER 2.0

static inline void place_near(Unit *unit, double x, double y, mc_rng *rng) {
    unit->x = x + mc_uniform(rng, -SCATTER, SCATTER);
    unit->y = y + mc_uniform(rng, -SCATTER, SCATTER);
}

static inline void face_each_other(const Rules *rules, Unit *units, mc_rng *rng) {
    for (int i = 0; i < rules->units; i++) {
        double across = i < rules->count[0] ? 0.25 : 0.75;
        place_near(units + i, across * rules->width, rules->height / 2, rng);
    }
}

/* Allies stand anywhere in the left half, and enemies at their mirror images while those last. */
static inline void mirror(const Rules *rules, Unit *units, mc_rng *rng) {
    int allies = rules->count[0];
    for (int i = 0; i < rules->units; i++) {
        int is_image = i >= allies && i < 2 * allies;
        float x = is_image ? units[i - allies].x : mc_uniform(rng, 0, rules->width / 2);
        units[i].x = i < allies ? x : rules->width - x;
        units[i].y = is_image ? units[i - allies].y : mc_uniform(rng, 0, rules->height);
    }
}

/* Either side holds the centre. The other has a group on the way from there to each corner. */
static inline void surround(const Rules *rules, Unit *units, mc_rng *rng) {
    int allies_inside = mc_below(rng, 2);
    double outward[4];
    for (int corner = 0; corner < 4; corner++) outward[corner] = mc_uniform(rng, 0, 0.5);
    for (int i = 0; i < rules->units; i++) {
        double x = 0.5, y = 0.5;
        if ((i < rules->count[0]) != allies_inside) {
            int corner = mc_below(rng, 4);
            x += corner & 1 ? outward[corner] : -outward[corner];
            y += corner & 2 ? outward[corner] : -outward[corner];
        }
        place_near(units + i, x * rules->width, y * rules->height, rng);
    }
}

/* Drawn enemies copy the allies. JaxMARL 0.2 gives the first type to any that are left over. */
static inline int choose_type(const Rules *rules, const Unit *units, int i, mc_rng *rng) {
    int allies = rules->count[0];
    if (!rules->draws_types) return rules->line_up[i];
    if (i >= allies && i < 2 * allies) return units[i - allies].type;
    return i < allies || rules->earlier ? mc_below(rng, rules->type_count) : 0;
}

static inline void spawn(const Rules *rules, const SmaxKernels *kernels, Unit *units, mc_rng *rng) {
    for (int i = 0; i < rules->units; i++) {
        int type = choose_type(rules, units, i, rng);
        units[i] = (Unit){.type = type, .health = rules->types[type].health, .target = -1};
    }
    if (!rules->draws_formations) face_each_other(rules, units, rng);
    else if (mc_below(rng, 2)) mirror(rules, units, rng);
    else surround(rules, units, rng);
    kernels->separate(rules, units);
    for (int i = 0; i < rules->units; i++) {
        units[i].goal_x = rules->width - units[i].x;
        units[i].goal_y = rules->height - units[i].y;
    }
}
