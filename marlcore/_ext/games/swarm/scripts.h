/* The scripted policies of both teams. */
#ifndef SWARM_SCRIPTS_H
#define SWARM_SCRIPTS_H

#include "flight.h"

#define RED_MARGIN 50.f /* red aims this far above the origin */
#define NEVER INFINITY

/* The window of one second is at least 17 m long, so 9 halvings find it on any path. */
enum { HALVINGS = 9 };

typedef struct { float azimuth, elevation; } Course;

/* Full throttle on this course takes drone i to the point. */
MC_INLINE Course course_to(const Fleet *f, int i, const Model *model, Triple point) {
    float dx = point.x - f->x[i], dy = point.y - f->y[i];
    float drop = (f->z[i] - point.z) * (model->side / model->down);
    return (Course){bearing(dx, dy), 0.5f - 2 * angle(sqrtf(dx * dx + dy * dy), drop)};
}

MC_INLINE Course red_course(const Fleet *f, int i) {
    return course_to(f, i, &RED, (Triple){0, 0, RED_MARGIN});
}

MC_INLINE void follow(Fleet *f, int i, Course course) {
    f->controls.throttle[i] = 1;
    f->controls.azimuth[i] = course.azimuth, f->controls.elevation[i] = course.elevation;
}

MC_INLINE void script_reds(Fleet *f) {
    int blues = f->blues, lanes = padded(f->reds);
    for (int red = 0; red < lanes; red++) follow(f, blues + red, red_course(f, blues + red));
}

/* Counts the living reds whose controls are more than 0.1 from what the script would now choose. */
MC_INLINE int count_strays(const Fleet *f) {
    int blues = f->blues, lanes = padded(f->reds), strays = 0;
    for (int red = 0; red < lanes; red++) {
        int i = blues + red;
        Course course = red_course(f, i);
        Triple gap = {f->controls.throttle[i] - 1, f->controls.azimuth[i] - course.azimuth,
                      f->controls.elevation[i] - course.elevation};
        strays += f->living[i] & (dot(gap, gap) > 0.1f * 0.1f);
    }
    return strays;
}

/* Where blue expects a red to fly: straight in, at top speed, down to the edge of the zone. */
typedef struct { float east, north, length, height; } Path;

MC_INLINE Path path_of(const Fleet *f, int red) {
    int i = f->blues + red;
    float radius = greater(sqrtf(f->x[i] * f->x[i] + f->y[i] * f->y[i]), 1e-6f);
    return (Path){f->x[i] / radius, f->y[i] / radius, radius - ZONE_RADIUS, f->z[i]};
}

/* A share of 0 is the edge of the zone, and 1 is where the red is now. */
MC_INLINE Triple point_on(Path path, float share) {
    float radius = ZONE_RADIUS + share * path.length;
    return (Triple){path.east * radius, path.north * radius, share * path.height};
}

/* Returns the seconds until the blue has that point in range, measured over the ground. */
MC_INLINE float blue_seconds(const Fleet *f, int blue, Path path, float share) {
    Triple point = point_on(path, share);
    float dx = point.x - f->x[blue], dy = point.y - f->y[blue];
    return greater(sqrtf(dx * dx + dy * dy) - FIRE_RANGE, 0) * (1 / BLUE.top_speed);
}

/* Returns how many seconds the blue would be there before the red. It falls as the share rises. */
MC_INLINE float lead(const Fleet *f, int blue, Path path, float share) {
    return (1 - share) * (path.length * (1 / RED.top_speed)) - blue_seconds(f, blue, path, share);
}

/* The path that each blue considers. */
typedef struct { float east[MAX_TEAM], north[MAX_TEAM], length[MAX_TEAM], height[MAX_TEAM]; } Paths;

MC_INLINE void set_path(Paths *p, int blue, Path path) {
    p->east[blue] = path.east, p->north[blue] = path.north;
    p->length[blue] = path.length, p->height[blue] = path.height;
}
MC_INLINE Path get_path(const Paths *p, int blue) {
    return (Path){p->east[blue], p->north[blue], p->length[blue], p->height[blue]};
}

/* Bisects for a share of each blue's path that it reaches 0 to 1 s before the red does. */
MC_INLINE void intercept(const Fleet *restrict f, const Paths *restrict paths,
                         float *restrict shares) {
    int lanes = padded(f->blues);
    float stride = 0.25f;
    for (int blue = 0; blue < lanes; blue++) shares[blue] = 0.5f;
    for (int halving = 0; halving < HALVINGS; halving++, stride /= 2) {
        for (int blue = 0; blue < lanes; blue++) {
            float ahead = lead(f, blue, get_path(paths, blue), shares[blue]);
            shares[blue] += ahead < 0 ? -stride : ahead >= 1 ? stride : 0;
        }
    }
}

/* Each red in turn gets the free blue that can intercept it and is of least use against the reds
 * after it. Blues left over take the red that they meet soonest. quarry[blue] is -1 for none. */
MC_INLINE void assign(const Fleet *restrict f, int32_t *restrict quarry) {
    int blues = f->blues, reds = f->reds, lanes = padded(blues);
    /* The blue could meet a later red in this many seconds. It is -1 if it cannot meet this one. */
    float idleness[reds][lanes];
    float shares[MAX_TEAM], soonest[MAX_TEAM], ceiling[MAX_TEAM]; /* It caps the idleness. */
    Paths paths;

    for (int blue = 0; blue < lanes; blue++)
        soonest[blue] = ceiling[blue] = NEVER, quarry[blue] = -1;
    for (int red = reds - 1; red >= 0; red--) {
        if (!f->living[blues + red]) continue;
        Path path = path_of(f, red);
        for (int blue = 0; blue < lanes; blue++) set_path(&paths, blue, path);
        intercept(f, &paths, shares);
        for (int blue = 0; blue < lanes; blue++) {
            int able = f->living[blue] & (lead(f, blue, path, 0) >= 1);
            float seconds = blue_seconds(f, blue, path, shares[blue]), later = soonest[blue];
            int sooner = able & (seconds <= later);
            idleness[red][blue] = able ? later : -1;
            quarry[blue] = sooner ? red : quarry[blue];
            soonest[blue] = sooner ? seconds : later;
        }
    }
    for (int red = 0; red < reds; red++) {
        if (!f->living[blues + red]) continue;
        int chosen = -1;
        float longest = -1;
        for (int blue = 0; blue < blues; blue++) {
            float idle = lesser(idleness[red][blue], ceiling[blue]);
            chosen = idle > longest ? blue : chosen;
            longest = greater(idle, longest);
        }
        if (chosen >= 0) quarry[chosen] = red, ceiling[chosen] = -1; /* It is no longer free. */
    }
}

MC_INLINE void script_blues(Fleet *f) {
    int blues = f->blues, lanes = padded(blues);
    const Path origin = {0, 0, 0, 0}; /* every point on it is the origin */
    int32_t quarry[MAX_TEAM];
    float shares[MAX_TEAM];
    Course courses[MAX_TEAM];
    Paths paths;

    assign(f, quarry);
    for (int blue = 0; blue < lanes; blue++)
        set_path(&paths, blue, quarry[blue] < 0 ? origin : path_of(f, quarry[blue]));
    intercept(f, &paths, shares);
    for (int blue = 0; blue < lanes; blue++)
        courses[blue] = course_to(f, blue, &BLUE, point_on(get_path(&paths, blue), shares[blue]));
    for (int blue = 0; blue < blues; blue++) follow(f, blue, courses[blue]); /* reds come next */
}

#endif
