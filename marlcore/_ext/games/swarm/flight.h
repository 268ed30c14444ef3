/* Flight, fire cones and observations of one env's drones. Units: m, s, kg; angles in turns. */
#ifndef SWARM_FLIGHT_H
#define SWARM_FLIGHT_H

#include <stddef.h>
#include <stdint.h>

#include "angles.h"

enum { MAX_TEAM = 256, LANES = 8, CAPACITY = 2 * MAX_TEAM + 2 * LANES };
enum { FLYING, SHOT, OUT_OF_BOUNDS, HIT_TARGET }; /* a drone's fate */

#define ARENA_RADIUS 5000.f
#define CEILING 600.f
#define ZONE_RADIUS 100.f
#define FIRE_RANGE 250.f

/* Runge-Kutta steps per second. Four keep a step within a millimetre of the exact flight. */
enum { SUBSTEPS = 4 };

typedef struct {
    float side, up, down; /* greatest force / mass */
    float drag_level, drag_vertical; /* drag coefficient / mass */
    float top_speed, top_climb, top_dive; /* where drag equals that force */
} Model;

static const Model BLUE = {
    490.5f / 50, 196.2f / 50, 196.2f / 50, 0.2f / 50, 0.7f / 50,
    49.522722f, 16.741736f, 16.741736f};
static const Model RED = {
    235.44f / 40, 313.92f / 40, 196.2f / 40, 0.3f / 40, 0.8f / 40,
    28.014282f, 19.809089f, 15.660460f};

/* Gives drone i's constant, as a choice between two values that a vector can make. */
#define MODEL(fleet, i, field) ((i) < (fleet)->blues ? BLUE.field : RED.field)

typedef struct { float throttle[CAPACITY], azimuth[CAPACITY], elevation[CAPACITY]; } Controls;

/* A working copy of one env, a column for each quantity: blues, reds, then LANES of dead padding,
 * so that a loop over either team may run on to a whole number of vectors. */
typedef struct __attribute__((aligned(64))) {
    float x[CAPACITY], y[CAPACITY], z[CAPACITY], vx[CAPACITY], vy[CAPACITY], vz[CAPACITY];
    int32_t living[CAPACITY];
    Controls controls;
    int blues, reds;
} Fleet;

MC_INLINE int padded(int count) { return (count + LANES - 1) & -LANES; }

/* positions and velocities are [drone, 3]. Controls are left for the caller to fill. */
MC_INLINE void load_fleet(Fleet *restrict f, int blues, int reds, const float *restrict positions,
                          const float *restrict velocities, const uint8_t *restrict fates) {
    int drones = blues + reds;
    f->blues = blues, f->reds = reds;
    for (int i = 0; i < drones; i++) {
        f->x[i] = positions[3 * i], f->y[i] = positions[3 * i + 1], f->z[i] = positions[3 * i + 2];
        f->vx[i] = velocities[3 * i], f->vy[i] = velocities[3 * i + 1];
        f->vz[i] = velocities[3 * i + 2];
    }
    for (int i = 0; i < drones; i++) f->living[i] = fates[i] == FLYING;
    for (int lane = 0; lane < LANES; lane++) {
        int i = drones + lane;
        f->x[i] = f->y[i] = f->z[i] = f->vx[i] = f->vy[i] = f->vz[i] = 0;
        f->controls.throttle[i] = f->controls.azimuth[i] = f->controls.elevation[i] = 0;
        f->living[i] = 0;
    }
}

MC_INLINE void store_fleet(const Fleet *restrict f, float *restrict positions,
                           float *restrict velocities) {
    for (int i = 0; i < f->blues + f->reds; i++) {
        positions[3 * i] = f->x[i], positions[3 * i + 1] = f->y[i], positions[3 * i + 2] = f->z[i];
        velocities[3 * i] = f->vx[i], velocities[3 * i + 1] = f->vy[i];
        velocities[3 * i + 2] = f->vz[i];
    }
}

/* Sets the controls of `count` drones from `first` on. `actions` is [count, 3]. */
MC_INLINE void read_controls(Fleet *restrict f, int first, int count,
                             const float *restrict actions) {
    for (ptrdiff_t i = 0; i < count; i++) {
        f->controls.throttle[first + i] = actions[3 * i];
        f->controls.azimuth[first + i] = actions[3 * i + 1];
        f->controls.elevation[first + i] = actions[3 * i + 2];
    }
}

typedef struct { float x, y, z; } Triple;

MC_INLINE float dot(Triple a, Triple b) { return a.x * b.x + a.y * b.y + a.z * b.z; }

/* Brings the controls into range, and gives the thrust / mass that they ask for. */
MC_INLINE void find_thrust(Fleet *restrict f, float thrust[restrict 3][CAPACITY]) {
    Controls *c = &f->controls;
    int lanes = padded(f->blues + f->reds);
    for (int i = 0; i < lanes; i++) {
        c->throttle[i] = lesser(greater(c->throttle[i], 0), 1);
        c->azimuth[i] = wrapped(c->azimuth[i]);
        c->elevation[i] = lesser(greater(c->elevation[i], 0), 1);
    }
    for (int i = 0; i < lanes; i++) {
        float heading = c->azimuth[i] > 0.5f ? c->azimuth[i] - 1 : c->azimuth[i];
        float pitch = 0.5f * (c->elevation[i] - 0.5f);
        float level = c->throttle[i] * cosine(pitch) * MODEL(f, i, side);
        float up = MODEL(f, i, up), down = MODEL(f, i, down);
        thrust[0][i] = level * cosine(heading), thrust[1][i] = level * sine(heading);
        thrust[2][i] = c->throttle[i] * sine(pitch) * (pitch > 0 ? up : down);
    }
}

/* Flies the living for one second, by classical Runge-Kutta. Each stage waits for the square root
 * of the one before, so the drones are the inner loop, where those waits overlap. */
MC_INLINE void fly(Fleet *f) {
    static const float WEIGHTS[4] = {1.f / 6, 1.f / 3, 1.f / 3, 1.f / 6};
    int lanes = padded(f->blues + f->reds);
    float *position[3] = {f->x, f->y, f->z}, *velocity[3] = {f->vx, f->vy, f->vz};
    float thrust[3][CAPACITY], drag[2][CAPACITY], seconds[CAPACITY];
    float start[3][CAPACITY], trial[3][CAPACITY]; /* velocities */
    float way[3][CAPACITY]; /* summed apart from the position, whose floats are coarser */

    find_thrust(f, thrust);
    for (int i = 0; i < lanes; i++) {
        drag[0][i] = MODEL(f, i, drag_level), drag[1][i] = MODEL(f, i, drag_vertical);
        seconds[i] = f->living[i] ? 1.f / SUBSTEPS : 0; /* time stands still for the dead */
        for (int axis = 0; axis < 3; axis++)
            start[axis][i] = trial[axis][i] = velocity[axis][i], way[axis][i] = 0;
    }
    for (int substep = 0; substep < SUBSTEPS; substep++) {
#pragma GCC unroll 4
        for (int stage = 0; stage < 4; stage++) {
            for (int i = 0; i < lanes; i++) {
                Triple v = {trial[0][i], trial[1][i], trial[2][i]};
                float speed = sqrtf(dot(v, v)), h = seconds[i], share = h * WEIGHTS[stage];
                for (int axis = 0; axis < 3; axis++) {
                    float rate = thrust[axis][i] - drag[axis / 2][i] * trial[axis][i] * speed;
                    way[axis][i] += share * trial[axis][i];
                    velocity[axis][i] += share * rate;
                    if (stage == 3) trial[axis][i] = start[axis][i] = velocity[axis][i];
                    else trial[axis][i] = start[axis][i] + (stage == 2 ? h : h / 2) * rate;
                }
            }
        }
    }
    for (int i = 0; i < lanes; i++)
        for (int axis = 0; axis < 3; axis++) position[axis][i] += way[axis][i];
}

/* Says whether the target is in range, and within 45 degrees of the shooter's velocity. */
MC_INLINE int in_cone(const Fleet *f, int shooter, int target) {
    Triple line = {
        f->x[target] - f->x[shooter], f->y[target] - f->y[shooter], f->z[target] - f->z[shooter]};
    Triple v = {f->vx[shooter], f->vy[shooter], f->vz[shooter]};
    float along = dot(line, v), square = dot(line, line);
    return (square < FIRE_RANGE * FIRE_RANGE) & (along * fabsf(along) > 0.5f * square * dot(v, v));
}

/* targeted[red] says whether it lives and is in a living blue's cone. Few are, so the caller can
 * afford to look at those one pair at a time. */
MC_INLINE void find_targets(const Fleet *restrict f, int32_t *restrict targeted) {
    int blues = f->blues;
    for (int first = 0; first < f->reds; first += LANES) {
        int32_t seen[LANES] = {0};
        for (int blue = 0; blue < blues; blue++) {
#pragma GCC unroll 1 /* unrolled, it would not be vectorised */
            for (int lane = 0; lane < LANES; lane++)
                seen[lane] |= f->living[blue] & in_cone(f, blue, blues + first + lane);
        }
        for (int lane = 0; lane < LANES; lane++)
            targeted[first + lane] = seen[lane] & f->living[blues + first + lane];
    }
}

/* Writes each drone's six observed values: rows is [padded(drones), 6]. */
MC_INLINE void describe(const Fleet *restrict f, float *restrict rows) {
    int lanes = padded(f->blues + f->reds);
    float values[6][CAPACITY];
    for (int i = 0; i < lanes; i++) {
        float dive = MODEL(f, i, top_dive);
        values[0][i] = sqrtf(f->x[i] * f->x[i] + f->y[i] * f->y[i]) / ARENA_RADIUS;
        values[1][i] = bearing(f->x[i], f->y[i]);
        values[2][i] = f->z[i] / CEILING;
        values[3][i] = sqrtf(f->vx[i] * f->vx[i] + f->vy[i] * f->vy[i]) / MODEL(f, i, top_speed);
        values[4][i] = bearing(f->vx[i], f->vy[i]);
        values[5][i] = (f->vz[i] + dive) / (MODEL(f, i, top_climb) + dive);
    }
    for (int i = 0; i < lanes; i++)
        for (int k = 0; k < 6; k++) rows[6 * i + k] = values[k][i];
}

#endif
