/* One F1TENTH car: the single-track model of Althoff et al.'s CommonRoad, with f1tenth_gym's
 * controller and collision tests. SI units; angles run counter-clockwise from +x. */
#ifndef RACING_CAR_H
#define RACING_CAR_H

#include "racing_lidar.h"

#define GRAVITY 9.81
#define SLOWEST_SLIDING 0.5 /* m/s: slower cars, and reversing ones, roll without slip */
#define CRASH_SECONDS 0.005
#define MOST_SUBSTEPS 1000
#define FASTEST_SPIN 1000.0 /* rad/s */

typedef struct { double x, y, steer, speed, yaw, yaw_rate, slip; } car_state;

/* In the order of VEHICLE in marlcore/games/racing/vehicle.py. */
typedef struct {
    double mu, C_Sf, C_Sr, lf, lr, h, m, inertia, s_min, s_max, sv_min, sv_max, v_switch, a_max,
        v_min, v_max, width, length;
} vehicle;

static inline double clamp(double value, double low, double high) {
    return value < low ? low : value > high ? high : value;
}

static inline double wrap_yaw(double yaw) {
    if (yaw >= 0 && yaw <= TURN) return yaw;
    yaw = fmod(yaw, TURN);
    return yaw < 0 ? yaw + TURN : yaw;
}

static inline car_state rates(const vehicle *p, car_state s, double steer_rate, double push) {
    int at_lock = (s.steer <= p->s_min && steer_rate <= 0)
                  || (s.steer >= p->s_max && steer_rate >= 0);
    int at_limit = (s.speed <= p->v_min && push <= 0) || (s.speed >= p->v_max && push >= 0);
    double most = s.speed > p->v_switch ? p->a_max * p->v_switch / s.speed : p->a_max;
    double wheelbase = p->lf + p->lr, v = s.speed, heading = s.yaw;
    car_state d = {.steer = at_lock ? 0 : clamp(steer_rate, p->sv_min, p->sv_max),
                   .speed = at_limit ? 0 : clamp(push, -p->a_max, most)};
    if (v < SLOWEST_SLIDING) {
        double tangent = tan(s.steer);
        d.yaw = v * tangent / wheelbase;
        d.yaw_rate = (d.speed * tangent + v * d.steer * (1 + tangent * tangent)) / wheelbase;
    } else {
        double front = p->C_Sf * (GRAVITY * p->lr - d.speed * p->h);
        double rear = p->C_Sr * (GRAVITY * p->lf + d.speed * p->h);
        double balance = p->lr * rear - p->lf * front, turning = s.yaw_rate / v;
        double damping = p->lf * p->lf * front + p->lr * p->lr * rear;
        heading += s.slip;
        d.yaw = s.yaw_rate;
        d.yaw_rate = p->mu * p->m / (p->inertia * wheelbase)
                     * (p->lf * front * s.steer + balance * s.slip - damping * turning);
        d.slip = p->mu / (v * wheelbase)
                     * (front * s.steer - (rear + front) * s.slip + balance * turning)
                 - s.yaw_rate;
    }
    d.x = v * cos(heading), d.y = v * sin(heading);
    return d;
}

static inline car_state moved(car_state s, car_state d, double by) {
    return (car_state){s.x + by * d.x, s.y + by * d.y, s.steer + by * d.steer,
                       s.speed + by * d.speed, s.yaw + by * d.yaw, s.yaw_rate + by * d.yaw_rate,
                       s.slip + by * d.slip};
}

static car_state integrate(const vehicle *p, car_state s, double steer_rate, double push,
                           double dt, int euler) {
    car_state k1 = rates(p, s, steer_rate, push), sum = k1;
    if (!euler) {
        car_state k2 = rates(p, moved(s, k1, dt / 2), steer_rate, push);
        car_state k3 = rates(p, moved(s, k2, dt / 2), steer_rate, push);
        car_state k4 = rates(p, moved(s, k3, dt), steer_rate, push);
        sum = moved(moved(moved(k1, k2, 2), k3, 2), k4, 1);
    }
    s = moved(s, sum, euler ? dt : dt / 6);
    /* Only a car that is unstable in itself gets here; its numbers stay finite. */
    s.yaw_rate = clamp(s.yaw_rate, -FASTEST_SPIN, FASTEST_SPIN);
    s.slip = clamp(s.slip, -FASTEST_SPIN, FASTEST_SPIN);
    return s;
}

/* The tyres settle within milliseconds at walking pace, and sooner with more grip or less
 * inertia. A step longer than that overshoots, further each time. Returns into how many parts to
 * cut a step that has begun to do so, and 1 for any other. */
static inline int substeps(const vehicle *p, car_state before, car_state after, double dt) {
    double wheelbase = p->lf + p->lr, lock = fmax(p->s_max, -p->s_min);
    if (fabs(after.yaw_rate) < 1 + 2 * fabs(after.speed) * lock / wheelbase && fabs(after.slip) < 1)
        return 1;
    double front = p->C_Sf * GRAVITY * p->lr, rear = p->C_Sr * GRAVITY * p->lf;
    double damping = p->lf * p->lf * front + p->lr * p->lr * rear;
    double speed = fmax(fmin(before.speed, after.speed), SLOWEST_SLIDING);
    double settling = p->mu / (wheelbase * speed) /* 1/s */
                      * (p->m / p->inertia * damping + front + rear);
    return (int)clamp(ceil(settling * dt), 1, MOST_SUBSTEPS);
}

/* One step towards a steering angle and a speed. */
static void drive(const vehicle *p, car_state *s, double steer, double speed, double dt,
                  int euler) {
    double off = steer - s->steer, short_by = speed - s->speed;
    double steer_rate = fabs(off) > 1e-4 ? copysign(p->sv_max, off) : 0;
    double gain = (s->speed > 0 ? 10 : 2) * p->a_max / (short_by > 0 ? p->v_max : -p->v_min);
    car_state next = integrate(p, *s, steer_rate, gain * short_by, dt, euler);
    int parts = substeps(p, *s, next, dt);
    if (parts > 1) {
        next = *s;
        for (int i = 0; i < parts; i++)
            next = integrate(p, next, steer_rate, gain * short_by, dt / parts, euler);
    }
    next.yaw = wrap_yaw(next.yaw);
    *s = next;
}

/* Whether the straight way between two points enters a wall or leaves the image. */
static int path_is_blocked(const lidar *l, double x0, double y0, double x1, double y1) {
    double dx = x1 - x0, dy = y1 - y0, distance = sqrt(dx * dx + dy * dy);
    double room = clearance(l, x1, y1, 0);
    if (room == 0) return 1;
    if (room > distance + 1.5 * l->resolution) return 0;
    int samples = (int)fmin(4 * distance / l->resolution, 1e6) + 1;
    for (int i = 1; i < samples; i++)
        if (clearance(l, x0 + dx * i / samples, y0 + dy * i / samples, 0) == 0) return 1;
    return 0;
}

/* The first beam along which the car is about to touch a wall, or -1. No range is below
 * `nearest`. As in f1tenth_gym, the car is only as long as its wheelbase here. */
static int crashing_beam(const lidar *l, const vehicle *p, double speed, double nearest,
                         const float *scan) {
    double ahead = (p->lf + p->lr) / 2, aside = p->width / 2;
    double reach = sqrt(ahead * ahead + aside * aside) + fabs(speed) * CRASH_SECONDS + 1e-3;
    if (speed == 0 || nearest > reach) return -1;
    for (int i = 0; i < BEAMS; i++) {
        if (scan[i] > reach) continue;
        double edge = fmin(aside / fabsf(l->beam_sin[i]), ahead / fabsf(l->beam_cos[i]));
        double seconds = (scan[i] - edge) / (speed * l->beam_cos[i]);
        if (seconds >= 0 && seconds < CRASH_SECONDS) return i;
    }
    return -1;
}

/* Whether one of car a's own two axes separates it from car b. */
static inline int separated(const vehicle *pa, const car_state *a, const vehicle *pb,
                            const car_state *b) {
    double dx = b->x - a->x, dy = b->y - a->y, cosine = cos(a->yaw), sine = sin(a->yaw);
    double along = fabs(cos(b->yaw - a->yaw)), across = fabs(sin(b->yaw - a->yaw));
    double ahead = fabs(dx * cosine + dy * sine), beside = fabs(dy * cosine - dx * sine);
    return 2 * ahead > pa->length + pb->length * along + pb->width * across
           || 2 * beside > pa->width + pb->length * across + pb->width * along;
}

static inline int cars_touch(const vehicle *pa, const car_state *a, const vehicle *pb,
                             const car_state *b) {
    double reach = (pa->length + pa->width + pb->length + pb->width) / 2;
    if (fabs(b->x - a->x) > reach || fabs(b->y - a->y) > reach) return 0;
    return !separated(pa, a, pb, b) && !separated(pb, b, pa, a);
}

#endif
