/* Trigonometry in turns, without branches or libm, so that loops over drones vectorise.
 * The polynomials are Chebyshev interpolants, with errors of about 1e-8: below float rounding. */
#ifndef SWARM_ANGLES_H
#define SWARM_ANGLES_H

#include <math.h>

#include "marlcore_cpu.h"

/* fminf and fmaxf would have to look for NaN. */
MC_INLINE float lesser(float a, float b) { return a < b ? a : b; }
MC_INLINE float greater(float a, float b) { return a > b ? a : b; }

/* This holds for |turns| <= 1/2. */
MC_INLINE float sine(float turns) {
    float t = fabsf(turns) > 0.25f ? copysignf(0.5f, turns) - turns : turns, s = t * t;
    return t * (6.28318528f +
                s * (-41.3416806f + s * (81.6024764f + s * (-76.5811726f + s * 39.7598271f))));
}
MC_INLINE float cosine(float turns) { return sine(0.25f - fabsf(turns)); }

/* Returns the angle of (x, y), from -1/2 to 1/2. That of (0, 0) is 0. */
MC_INLINE float angle(float x, float y) {
    float across = fabsf(x), up = fabsf(y);
    float t = lesser(across, up) / greater(greater(across, up), 1e-30f), s = t * t;
    float tail = 0.0157067872f + s * (-0.00936304601f + s * (0.00378478708f - s * 0.000725713434f));
    tail = -0.0530492275f + s * (0.0317784067f + s * (-0.0222869285f + s * tail));
    float turns = t * (0.159154924f + s * tail);
    turns = up > across ? 0.25f - turns : turns;
    turns = x < 0 ? 0.5f - turns : turns;
    return y < 0 ? -turns : turns;
}

/* Returns the angle of (x, y), from 0 to 1. */
MC_INLINE float bearing(float x, float y) {
    float turns = angle(x, y);
    return turns < 0 ? turns + 1 : turns;
}

/* Brings any angle but NaN into [0, 1]. */
MC_INLINE float wrapped(float turns) {
    float known = fabsf(turns) < 0x1p22f ? turns : 0; /* larger floats hardly have a fraction */
    float part = known - ((known + 0x1.8p23f) - 0x1.8p23f); /* less the nearest whole number */
    return part + (part < 0 ? 1.f : 0) + (turns == 1 ? 1.f : 0);
}

#endif
