/* A pool of threads that share out ranges of envs. */
#include <pthread.h>
#include <stdlib.h>
#include <unistd.h>

#include "marlcore_wait.h"

/* Chunks [next, end) that one thread takes first, so that it meets the same envs at every step. */
typedef struct { int64_t next, first, end, pad[5]; } mc_lane;

typedef struct mc_job {
    struct mc_job *older;
    void (*run)(void *context, int64_t start, int64_t stop);
    void *context;
    int64_t start, stop, chunk_envs, chunks, lane_count;
    mc_lane *lanes;
    int64_t pad[8], finished, busy_nanoseconds;
} mc_job;

typedef struct {
    pthread_mutex_t lock;
    pthread_cond_t wake;
    mc_job *newest;
    int64_t posts, sleepers, stopping;
} mc_pool;

/* Also in a forked child, where the lock may have been held by a thread that is no longer there. */
static void mc_pool_init(mc_pool *pool) {
    pthread_mutex_init(&pool->lock, NULL);
    pthread_cond_init(&pool->wake, NULL);
    pool->sleepers = 0;
}

/* A job lives as long as its pool, and is posted again for every call. NULL without memory. */
static mc_job *mc_job_new(mc_pool *pool, void (*run)(void *, int64_t, int64_t), void *context,
                          int64_t start, int64_t stop, int64_t threads) {
    mc_job *job = calloc(1, sizeof(mc_job) + threads * sizeof(mc_lane));
    if (!job) return NULL;
    int64_t chunk_envs = (stop - start + 8 * threads - 1) / (8 * threads);
    if (chunk_envs > 32) chunk_envs = (chunk_envs + 63) / 64 * 64; /* whole cache lines of flags */
    *job = (mc_job){.older = pool->newest, .run = run, .context = context, .start = start,
                    .stop = stop, .chunk_envs = chunk_envs, .lane_count = threads,
                    .chunks = (stop - start + chunk_envs - 1) / chunk_envs,
                    .lanes = (mc_lane *)(job + 1)};
    job->finished = job->chunks;
    for (int64_t i = 0; i < threads; i++) {
        job->lanes[i].first = job->chunks * i / threads;
        job->lanes[i].next = job->lanes[i].end = job->chunks * (i + 1) / threads;
    }
    __atomic_store_n(&pool->newest, job, __ATOMIC_SEQ_CST);
    return job;
}

/* Run chunks until none is unclaimed or `deadline` passes: the own lane's, then the others'. */
static void mc_job_work(mc_job *job, int64_t own, double deadline) {
    for (int64_t i = 0; i < job->lane_count; i++) {
        mc_lane *lane = &job->lanes[(own + i) % job->lane_count];
        while (mc_load(&lane->next) < lane->end) {
            int64_t chunk = mc_add(&lane->next, 1);
            if (chunk >= lane->end) break;
            int64_t start = job->start + chunk * job->chunk_envs, stop = start + job->chunk_envs;
            double began = mc_now();
            job->run(job->context, start, stop < job->stop ? stop : job->stop);
            double ended = mc_now();
            mc_add(&job->busy_nanoseconds, (int64_t)((ended - began) * 1e9));
            mc_add(&job->finished, 1);
            if (ended >= deadline) return;
        }
    }
}

static void mc_pool_wake(mc_pool *pool) {
    mc_add(&pool->posts, 1);
    if (mc_load(&pool->sleepers)) {
        pthread_mutex_lock(&pool->lock);
        pthread_cond_broadcast(&pool->wake);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void mc_job_post(mc_pool *pool, mc_job *job) {
    mc_store(&job->finished, 0);
    mc_store(&job->busy_nanoseconds, 0);
    for (int64_t i = 0; i < job->lane_count; i++) mc_store(&job->lanes[i].next, job->lanes[i].first);
    mc_pool_wake(pool);
}

/* The caller joins in as thread 0. Returns whether the job finished by `deadline`. */
static int mc_job_wait(mc_job *job, double deadline) {
    if (mc_now() < deadline) mc_job_work(job, 0, deadline);
    double spin_end = mc_now() + MC_SPIN_SECONDS;
    while (!mc_spin_until(&job->finished, job->chunks, spin_end < deadline ? spin_end : deadline)) {
        if (mc_now() >= deadline) return 0;
        usleep(50);
    }
    return 1;
}

/* The life of thread `own`, until mc_pool_stop. */
static void mc_pool_serve(mc_pool *pool, int64_t own) {
    for (;;) {
        int64_t seen = mc_load(&pool->posts);
        if (mc_load(&pool->stopping)) return;
        for (mc_job *job = __atomic_load_n(&pool->newest, __ATOMIC_SEQ_CST); job; job = job->older)
            mc_job_work(job, own, 1e300);
        if (mc_spin_until(&pool->posts, seen + 1, mc_now() + MC_SPIN_SECONDS)) continue;
        pthread_mutex_lock(&pool->lock);
        mc_add(&pool->sleepers, 1);
        while (mc_load(&pool->posts) == seen) pthread_cond_wait(&pool->wake, &pool->lock);
        mc_add(&pool->sleepers, -1);
        pthread_mutex_unlock(&pool->lock);
    }
}

static void mc_pool_stop(mc_pool *pool) {
    mc_store(&pool->stopping, 1);
    mc_pool_wake(pool);
}

/* Once no thread serves the pool. */
static void mc_pool_free(mc_pool *pool) {
    while (pool->newest) {
        mc_job *job = pool->newest;
        pool->newest = job->older;
        free(job);
    }
}
