/* Bounded spinning, shared by the worker processes and the thread pool. */
#ifndef MARLCORE_WAIT_H
#define MARLCORE_WAIT_H

#include <sched.h>
#include <stdint.h>
#include <time.h>

#define MC_SPIN_SECONDS 0.002

static inline double mc_now(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec + 1e-9 * now.tv_nsec;
}

/* Sequentially consistent, which the handshake before sleeping relies on. */
static inline int64_t mc_load(const int64_t *at) { return __atomic_load_n(at, __ATOMIC_SEQ_CST); }
static inline void mc_store(int64_t *at, int64_t value) {
    __atomic_store_n(at, value, __ATOMIC_SEQ_CST);
}
static inline int64_t mc_add(int64_t *at, int64_t value) {
    return __atomic_fetch_add(at, value, __ATOMIC_SEQ_CST);
}

/* Whether the counter reached `target` by `deadline`. Yielding lets whoever shares the core run. */
static inline int mc_spin_until(const int64_t *counter, int64_t target, double deadline) {
    while (mc_load(counter) < target) {
        if (mc_now() >= deadline) return 0;
        sched_yield();
    }
    return 1;
}

#endif
