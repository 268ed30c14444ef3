/* What a compiled JitGame needs while it runs: scratch memory, a collector, and a way to stop it. */
#ifndef MARLCORE_JIT_RUNTIME_H
#define MARLCORE_JIT_RUNTIME_H

#include <pthread.h>
#include <signal.h>
#include <stdatomic.h>
#include <stdint.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

/* Scratch: each thread reserves addresses once, and only the pages that it touches cost memory. */

#define MC_SCRATCH_BYTES ((size_t)1 << 30)
#define MC_SCRATCH_KEPT ((size_t)32 << 20)

static pthread_key_t mc_scratch_key;

static void mc_scratch_free(void *start) { munmap(start, MC_SCRATCH_BYTES); }
static int mc_scratch_init(void) { return pthread_key_create(&mc_scratch_key, mc_scratch_free); }

static inline char *mc_scratch(void) {
    void *start = pthread_getspecific(mc_scratch_key);
    if (!start) {
        start = mmap(NULL, MC_SCRATCH_BYTES, PROT_READ | PROT_WRITE,
                     MAP_PRIVATE | MAP_ANON | MAP_NORESERVE, -1, 0);
        if (start == MAP_FAILED) return NULL;
        pthread_setspecific(mc_scratch_key, start);
    }
    return start;
}

/* Gives back the pages of an unusually hungry call. */
static inline void mc_scratch_trim(char *start, char *top) {
    if ((size_t)(top - start) > MC_SCRATCH_KEPT)
        madvise(start + MC_SCRATCH_KEPT, MC_SCRATCH_BYTES - MC_SCRATCH_KEPT, MADV_DONTNEED);
}

/* The collector. A block is `count` items of 8-byte words, and its header lies just before it.
 * `layouts + layout` holds the words of an item, how many of them are pointers, and which.
 * A call makes its blocks in the scratch. When it ends, those that the env keeps move to its arena. */

typedef struct { int32_t layout, count; } mc_header; /* once moved: -1, and its new offset */
typedef struct { int64_t used, tidy_at; } mc_arena;  /* in bytes from its start; blocks follow */
typedef struct {
    const int32_t *layouts;
    char *arena, *scratch, *top;
    size_t arena_bytes;
    /* The collector's own. */
    char *to;
    size_t used;
    int is_full, moves_all;
} mc_collector;

#define MC_LOG_LENGTH 32 /* of the places in an arena that a call has pointed into the scratch */

static inline char *mc_forward(mc_collector *c, char *block) {
    if ((uintptr_t)block - (uintptr_t)c->scratch >= MC_SCRATCH_BYTES &&
        !(c->moves_all && (uintptr_t)block - (uintptr_t)c->arena - 1 < c->arena_bytes))
        return block;
    mc_header *header = (mc_header *)block - 1;
    if (header->layout >= 0) {
        size_t bytes = 8 + 8 * (size_t)header->count * (size_t)c->layouts[header->layout];
        if (bytes > c->arena_bytes - c->used) {
            c->is_full = 1;
            return NULL;
        }
        memcpy(c->to + c->used, header, bytes);
        header->layout = -1;
        header->count = (int32_t)c->used;
        c->used += bytes;
    }
    return c->arena + header->count + 8;
}

/* Moves all that the blocks from the offset `done` on can reach. */
static void mc_scan(mc_collector *c, size_t done) {
    while (done < c->used && !c->is_full) {
        const mc_header *header = (mc_header *)(c->to + done);
        const int32_t *layout = c->layouts + header->layout;
        char **item = (char **)(header + 1);
        for (int32_t i = 0; layout[1] && i < header->count; i++, item += layout[0])
            for (int32_t k = 0; k < layout[1]; k++)
                item[layout[2 + k]] = mc_forward(c, item[layout[2 + k]]);
        done += 8 + 8 * (size_t)header->count * (size_t)layout[0];
    }
}

/* Appends the new blocks while that is cheap, and otherwise packs all that the arena's first block
 * can reach. Returns whether they do not fit, and the arena then holds nothing usable. */
static int mc_collect(mc_collector *c, char ***log, size_t logged) {
    mc_arena *arena = (mc_arena *)c->arena;
    c->is_full = 0;
    size_t made = (size_t)(c->top - c->scratch), used = (size_t)arena->used;
    c->moves_all = logged > MC_LOG_LENGTH || arena->used > arena->tidy_at || 2 * made > used ||
                   made > c->arena_bytes - used;
    if (!c->moves_all) {
        c->to = c->arena;
        c->used = (size_t)arena->used;
        for (size_t i = 0; i < logged; i++) *log[i] = mc_forward(c, *log[i]);
        mc_scan(c, (size_t)arena->used);
    } else {
        c->to = c->top;
        c->used = sizeof *arena;
        mc_forward(c, c->arena + sizeof *arena + 8);
        mc_scan(c, sizeof *arena);
        if (c->is_full) return 1;
        memcpy(arena + 1, c->to + sizeof *arena, c->used - sizeof *arena);
        arena->tidy_at = (int64_t)(c->used + c->used / 2 + 256);
    }
    arena->used = (int64_t)c->used;
    return 0;
}

/* Each arena has pages of its own, which the processor does not fetch ahead by itself. So while one
 * env plays, this asks for the start of the next arena, and for the header of the one after. */
#define MC_PREFETCHED 2048

static inline void mc_prefetch(const char *next, size_t stride) {
    int64_t used = __atomic_load_n(&((const mc_arena *)next)->used, __ATOMIC_RELAXED);
    for (int64_t at = 64; at < used && at < MC_PREFETCHED; at += 64) __builtin_prefetch(next + at);
    __builtin_prefetch(next + stride);
}

/* Signals. Python handles them only on its main thread, which may be waiting for the one that
 * loops. So once a loop is long, a handler of ours notes the time, and then calls Python's. */

static struct sigaction mc_pythons[2];
static _Atomic int64_t mc_signalled_at, mc_stopped_at; /* milliseconds, or 0 */
static pthread_mutex_t mc_signal_lock = PTHREAD_MUTEX_INITIALIZER;

static int64_t mc_milliseconds(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return 10000 + now.tv_sec * (int64_t)1000 + now.tv_nsec / 1000000;
}

static void mc_note_signal(int number) {
    mc_signalled_at = mc_milliseconds();
    mc_pythons[number == SIGTERM].sa_handler(number);
}

static void mc_watch_signals(void) {
    if (pthread_mutex_trylock(&mc_signal_lock)) return;
    for (int i = 0; i < 2; i++) {
        struct sigaction found;
        int number = i ? SIGTERM : SIGINT;
        sigaction(number, NULL, &found);
        if (found.sa_flags & SA_SIGINFO || found.sa_handler == SIG_DFL ||
            found.sa_handler == SIG_IGN)
            continue;
        /* Any other handler than the first may itself lead to ours. */
        if (mc_pythons[i].sa_handler && mc_pythons[i].sa_handler != found.sa_handler) continue;
        mc_pythons[i] = found;
        found.sa_handler = mc_note_signal;
        sigaction(number, &found, NULL);
    }
    pthread_mutex_unlock(&mc_signal_lock);
}

/* Whether a long loop must end. `*since` is 0 when the call starts. A call gets a second to finish
 * by itself, as a signal may only ask for a checkpoint; but not when another has just been ended. */
static int mc_must_stop(int64_t *since) {
    int64_t now = mc_milliseconds();
    if (!*since) *since = now;
    if (now - *since < 50) return 0;
    mc_watch_signals();
    if (now - mc_stopped_at > 200 && (now - *since < 1000 || mc_signalled_at < *since - 1000))
        return 0;
    mc_signalled_at = 0;
    mc_stopped_at = now;
    return 1;
}

#endif
