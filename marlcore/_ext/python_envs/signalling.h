/* The system calls behind signalling.pyx that differ between Linux and macOS. */
#include <errno.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "marlcore_wait.h"

/* By syscall, as some Python and libc builds lack the wrapper. Fails where there is no such call. */
static int mc_memory_file(void) {
#ifdef SYS_memfd_create
    return (int)syscall(SYS_memfd_create, "marlcore", 1 /* MFD_CLOEXEC */);
#else
    return -1;
#endif
}

/* A counter that one process raises and the other waits for, each field on its own cache line. */
typedef struct { int64_t count, pad[7], asleep, more_pad[7]; } mc_signal;

static void mc_raise(mc_signal *signal, int64_t count, int wake_socket) {
    mc_store(&signal->count, count);
    if (mc_load(&signal->asleep)) {
#ifdef MSG_NOSIGNAL
        (void)send(wake_socket, "", 1, MSG_DONTWAIT | MSG_NOSIGNAL);
#else
        (void)send(wake_socket, "", 1, MSG_DONTWAIT); /* Python ignores SIGPIPE */
#endif
    }
}

/* 1 when the count has reached `target`; 0 at `deadline` or on a signal; -1 if the peer is gone. */
static int mc_await(mc_signal *signal, int64_t target, int wake_socket, double spin_end, double deadline) {
    if (mc_spin_until(&signal->count, target, spin_end < deadline ? spin_end : deadline)) return 1;
    int result = 1;
    mc_store(&signal->asleep, 1);
    while (mc_load(&signal->count) < target) {
        struct pollfd watched = {wake_socket, POLLIN, 0};
        char rings[64];
        double left = deadline - mc_now();
        if (left <= 0 || poll(&watched, 1, left > 3600 ? -1 : (int)(left * 1000) + 1) <= 0) {
            result = 0;
            break;
        }
        ssize_t got = recv(wake_socket, rings, sizeof rings, MSG_DONTWAIT);
        if (got == 0 || (got < 0 && errno != EAGAIN && errno != EINTR)) {
            result = mc_load(&signal->count) >= target ? 1 : -1;
            break;
        }
    }
    mc_store(&signal->asleep, 0);
    return result;
}

/* Needs no GIL, so it also ends a worker that is stuck inside an env's own C code. */
static void *mc_watch_parent(void *parent) {
    while (getppid() == (pid_t)(intptr_t)parent) poll(NULL, 0, 500);
    poll(NULL, 0, 1000); /* a worker that is not stuck closes its envs meanwhile */
    kill(0, SIGKILL);
    return NULL;
}

static int mc_start_watchdog(long parent) {
    pthread_t thread;
    return pthread_create(&thread, NULL, mc_watch_parent, (void *)(intptr_t)parent);
}
