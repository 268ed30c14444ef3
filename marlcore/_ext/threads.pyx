"""Runs compiled games on the caller and a few threads, none of them holding the GIL."""

import os
import threading

cimport cython
from libc.math cimport INFINITY
from libc.stdint cimport int64_t

from marlcore._ext.runner cimport Runner
from marlcore._ext.waiting cimport load, now


cdef extern from "threads.h" nogil:
    ctypedef struct mc_pool:
        pass

    ctypedef struct mc_job:
        int64_t busy_nanoseconds

    void mc_pool_init(mc_pool* pool)
    mc_job* mc_job_new(
        mc_pool* pool, void (*run)(void*, int64_t, int64_t) noexcept nogil, void* context,
        int64_t start, int64_t stop, int64_t threads)
    void mc_job_post(mc_pool* pool, mc_job* job)
    bint mc_job_wait(mc_job* job, double deadline)
    void mc_pool_serve(mc_pool* pool, int64_t own)
    void mc_pool_stop(mc_pool* pool)
    void mc_pool_free(mc_pool* pool)


# Work that takes less than this is not worth waking another thread for.
cdef double INLINE_SECONDS = 25e-6
cdef int64_t forks = 0


def count_fork():
    global forks
    forks += 1


os.register_at_fork(after_in_child=count_fork)


@cython.final
cdef class Work:
    """What threads need of a ThreadRun. The pool owns it, so it outlives any that uses it."""

    cdef Runner runner
    cdef Py_ssize_t start, stop
    cdef object error


cdef int run_chunk(void* work, int64_t start, int64_t stop) except -1 nogil:
    return (<Work>work).runner.run_rows(start, stop, (<Work>work).start)


cdef void keep_error(void* work) noexcept with gil:
    try:
        reraise()
    except BaseException as error:
        if not isinstance((<Work>work).error, KeyboardInterrupt | SystemExit):
            (<Work>work).error = error


cdef int reraise() except -1:
    return -1  # the exception is already set on this thread


ctypedef int (*UncheckedChunk)(void*, int64_t, int64_t) noexcept nogil


cdef void run_or_keep_error(void* work, int64_t start, int64_t stop) noexcept nogil:
    # A nogil function cannot catch, so call it as plain C and take the GIL only if it failed.
    if (<UncheckedChunk><void*>run_chunk)(work, start, stop) < 0:
        keep_error(work)


@cython.final
cdef class ThreadPool:
    """`size - 1` threads, started when first needed and again after a fork."""

    cdef mc_pool pool
    cdef Runner runner
    cdef Py_ssize_t size
    cdef list threads, works
    cdef int64_t forks

    def __init__(self, Runner runner not None, Py_ssize_t size):
        mc_pool_init(&self.pool)
        self.runner, self.size = runner, size
        self.threads, self.works = [], []
        self.forks = forks

    def __dealloc__(self):
        mc_pool_free(&self.pool)

    cdef int forget_parents_threads(self) except -1:
        if self.forks != forks:
            self.forks, self.threads = forks, []
            mc_pool_init(&self.pool)
        return 0

    cdef int start(self) except -1:
        self.forget_parents_threads()
        while len(self.threads) < self.size - 1:
            thread = threading.Thread(
                target=self.serve, args=(len(self.threads) + 1,), name="marlcore", daemon=True)
            thread.start()
            self.threads.append(thread)
        return 0

    def serve(self, int64_t own):
        with nogil:
            mc_pool_serve(&self.pool, own)

    def close(self):
        self.forget_parents_threads()
        mc_pool_stop(&self.pool)
        while self.threads:
            thread = self.threads.pop()
            if thread is not threading.current_thread():  # the collector may run on any thread
                thread.join()


@cython.final
cdef class ThreadRun:
    """Runs envs `start` to `stop` of a pool, once for each `post`."""

    cdef ThreadPool pool
    cdef Work work
    cdef mc_job* job
    cdef double cost  # of the last run, in seconds of one thread
    cdef bint due_inline, on_threads
    cdef int64_t forks

    def __init__(self, ThreadPool pool not None, Py_ssize_t start, Py_ssize_t stop):
        if not 0 <= start < stop <= pool.runner.num_envs:
            raise IndexError(f"envs {start} to {stop} of {pool.runner.num_envs}")
        self.pool = pool
        self.work = Work.__new__(Work)
        self.work.runner, self.work.start, self.work.stop = pool.runner, start, stop
        pool.works.append(self.work)
        self.job = mc_job_new(
            &pool.pool, run_or_keep_error, <void*>self.work, start, stop, pool.size)
        if self.job == NULL:
            raise MemoryError()

    def post(self):
        self.work.error = None
        if self.pool.size == 1 or self.cost < INLINE_SECONDS:
            self.due_inline = True
            return
        self.pool.start()
        self.on_threads, self.forks = True, forks
        mc_job_post(&self.pool.pool, self.job)

    def wait(self, timeout=None):
        """Whether the run has finished. Work that was left to the caller is done here."""
        cdef double began = now()
        cdef double deadline = INFINITY if timeout is None else began + timeout
        cdef void* work = <void*>self.work
        cdef int64_t start = self.work.start, stop = self.work.stop
        cdef bint finished
        if self.due_inline:
            self.due_inline = False
            with nogil:
                run_or_keep_error(work, start, stop)
            self.cost = now() - began
        elif self.on_threads:
            if self.forks != forks:
                raise RuntimeError("the process forked between send() and recv()")
            with nogil:
                finished = mc_job_wait(self.job, deadline)
            if not finished:
                return False
            self.on_threads = False
            self.cost = 1e-9 * load(&self.job.busy_nanoseconds)
        return True

    @property
    def error(self):
        """What the game raised during the last run, or None."""
        return self.work.error
