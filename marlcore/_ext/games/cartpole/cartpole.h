/* The cart and pole of Barto, Sutton and Anderson (1983), with CartPole-v1's constants. */
#include <math.h>
#include <stddef.h>
#include <stdint.h>

#include "marlcore_cpu.h"

static const double GRAVITY = 9.8, PUSH = 10.0, TICK = 0.02;             /* m/s^2, N, s */
static const double POLE_MASS = 0.1, TOTAL_MASS = 1.1, HALF_POLE = 0.5;  /* kg, kg, m */
static const double MAX_POSITION = 2.4, MAX_ANGLE = 24 * M_PI / 360;     /* m, rad */
/* Up to here, past any angle that an episode reaches, the series below are exact to rounding. */
static const double SERIES_ANGLE = 0.3;

typedef struct { double position, speed, angle, spin; } Cart;

MC_INLINE int has_failed(const Cart *cart) {
    return (fabs(cart->position) > MAX_POSITION) | (fabs(cart->angle) > MAX_ANGLE);
}

MC_INLINE int advance_cart(Cart *cart, int64_t action, int by_series) {
    double angle = cart->angle, s = angle * angle, q = s * s;
    double sine = !by_series ? sin(angle) : angle + angle * s * (
        (-1.0 / 6 + s * (1.0 / 120)) + q * (-1.0 / 5040 + s * (1.0 / 362880))
        + q * q * (-1.0 / 39916800 + s * (1.0 / 6227020800.0)));
    double cosine = !by_series ? cos(angle) : 1 + s * (
        (-1.0 / 2 + s * (1.0 / 24)) + q * (-1.0 / 720 + s * (1.0 / 40320))
        + q * q * (-1.0 / 3628800 + s * (1.0 / 479001600)));
    double force = PUSH * (2 * (int32_t)action - 1), moment = POLE_MASS * HALF_POLE;
    double drive = (force + moment * (cart->spin * cart->spin) * sine) * (1 / TOTAL_MASS);
    double spin_rate = (GRAVITY * sine - cosine * drive) /
                       (HALF_POLE * (4.0 / 3.0 - (POLE_MASS / TOTAL_MASS) * (cosine * cosine)));
    cart->position += TICK * cart->speed;
    cart->speed += TICK * (drive - (moment / TOTAL_MASS) * spin_rate * cosine);
    cart->angle += TICK * cart->spin;
    cart->spin += TICK * spin_rate;
    return has_failed(cart);
}

/* The compiler vectorizes the loop by series, which gives the same bits as one cart at a time. */
MC_INLINE void advance_all(Cart *restrict carts, const int64_t *restrict actions,
                           int *restrict failed, ptrdiff_t count) {
    int toppled = 0;
    for (ptrdiff_t i = 0; i < count; i++) toppled |= fabs(carts[i].angle) > SERIES_ANGLE;
    if (!toppled)
        for (ptrdiff_t i = 0; i < count; i++) failed[i] = advance_cart(carts + i, actions[i], 1);
    else
        for (ptrdiff_t i = 0; i < count; i++)
            failed[i] = advance_cart(carts + i, actions[i], fabs(carts[i].angle) <= SERIES_ANGLE);
}

MC_AVX2 static void advance_avx2(Cart *carts, const int64_t *actions, int *failed, ptrdiff_t count) {
    advance_all(carts, actions, failed, count);
}

static void advance_carts(Cart *carts, const int64_t *actions, int *failed, ptrdiff_t count, int avx2) {
    if (avx2) advance_avx2(carts, actions, failed, count);
    else advance_all(carts, actions, failed, count);
}
