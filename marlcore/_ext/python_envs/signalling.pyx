"""Shared memory, and the counters in it by which a parent and a worker take turns."""

import os

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from posix.mman cimport (
    MAP_ANON, MAP_FAILED, MAP_FIXED, MAP_PRIVATE, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap,
)

from marlcore._ext.waiting cimport SPIN_SECONDS, load, now


cdef extern from "signalling.h" nogil:
    ctypedef struct mc_signal:
        int64_t count

    int mc_memory_file()
    void mc_raise(mc_signal* signal, int64_t count, int wake_socket)
    int mc_await(
        mc_signal* signal, int64_t target, int wake_socket, double spin_end, double deadline)
    int mc_start_watchdog(long parent)


cdef double CROWDED_SPIN_SECONDS = 50e-6


def memory_file():
    """A new memfd, or -1 where there are none."""
    return mc_memory_file()


def die_with_parent(long parent):
    """Kill this process group soon after `parent` has gone."""
    cdef int error = mc_start_watchdog(parent)
    if error:
        raise OSError(error, os.strerror(error))


@cython.final
cdef class Mapping:
    """Maps a shared file. Unlike `mmap.mmap` before Python 3.13, it keeps no descriptor open."""

    cdef void* data
    cdef Py_ssize_t size
    cdef object __weakref__

    def __cinit__(self, int descriptor, int64_t offset, Py_ssize_t size):
        cdef void* data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset)
        if data == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.data, self.size = data, size

    def __dealloc__(self):
        if self.data != NULL:
            munmap(self.data, self.size)

    def make_private(self):
        """Put zeros of this process's own in place of the shared pages."""
        cdef int flags = MAP_PRIVATE | MAP_ANON | MAP_FIXED
        if mmap(self.data, self.size, PROT_READ | PROT_WRITE, flags, -1, 0) == MAP_FAILED:
            PyErr_SetFromErrno(OSError)

    @property
    def __array_interface__(self):
        data = (<uintptr_t>self.data, False)
        return {"version": 3, "shape": (self.size,), "typestr": "|u1", "data": data}


cdef struct Header:
    mc_signal posted, finished
    int64_t progress[7]
    int64_t dismissed


# One per key. A key has at most one request outstanding, so the queue of keys cannot overflow.
cdef struct Request:
    int64_t start, stop, first  # the rows to run, and the first env of their call
    int64_t ticket
    int64_t message_bytes, reply_bytes
    int64_t queued  # not of this request: entry i of the queue, which names a key


def channel_bytes(Py_ssize_t keys):
    return sizeof(Header) + keys * sizeof(Request)


@cython.final
cdef class Channel:
    """One end of a worker's queue of requests. `wake_socket` wakes a peer that has gone to sleep.

    Requests have `keys` slots, so that several parts of a batch can each have one waiting.
    """

    cdef Header* header
    cdef Request* requests
    cdef Py_ssize_t keys
    cdef int wake_socket
    cdef object memory
    #: (env, phase) that the worker is at, for when it can no longer say so.
    cdef readonly object progress

    def __init__(self, memory, Py_ssize_t keys, int wake_socket):
        cdef uint8_t[::1] data = memory
        if data.shape[0] < channel_bytes(keys):
            raise ValueError("the channel's memory is too small")
        self.memory, self.keys, self.wake_socket = memory, keys, wake_socket
        self.header = <Header*>&data[0]
        self.requests = <Request*>(self.header + 1)
        self.progress = memory[2 * sizeof(mc_signal):][:16].view("i8")

    cdef Request* request(self, Py_ssize_t key) except NULL:
        if not 0 <= key < self.keys:
            raise IndexError(key)
        return &self.requests[key]

    @property
    def dismissed(self):
        """Set by a parent that hangs up on purpose, and will end what the worker leaves behind."""
        return self.header.dismissed != 0

    @dismissed.setter
    def dismissed(self, bint value):
        self.header.dismissed = value

    def hang_up(self):
        """Forget the wake_socket, whose descriptor is about to be closed and may then be reused."""
        self.wake_socket = -1

    def finished_count(self):
        return load(&self.header.finished.count)

    def is_finished(self, Py_ssize_t key):
        return load(&self.header.finished.count) >= self.request(key).ticket

    def reply_bytes(self, Py_ssize_t key):
        return self.request(key).reply_bytes

    def take(self):
        """In the worker, wait for (key, start, stop, first, message bytes), or None at the end."""
        cdef int64_t ticket = self.header.finished.count + 1
        cdef int result = 0
        with nogil:
            while result == 0:
                result = mc_await(
                    &self.header.posted, ticket, self.wake_socket, now() + SPIN_SECONDS, INFINITY)
        if result < 0:
            return None
        cdef Py_ssize_t key = self.requests[ticket % self.keys].queued
        cdef Request* request = self.request(key)
        return key, request.start, request.stop, request.first, request.message_bytes

    def finish(self, Py_ssize_t key, int64_t reply_bytes):
        """In the worker: the request that `take` gave is done."""
        self.request(key).reply_bytes = reply_bytes
        mc_raise(&self.header.finished, self.header.finished.count + 1, self.wake_socket)


@cython.final
cdef class WorkerRequest:
    """What one worker is asked in a Broadcast."""

    cdef Channel channel
    cdef Request* slot
    cdef int64_t key, start, stop, first
    cdef public int64_t message_bytes

    def __init__(self, Channel channel not None, key, start, stop, first):
        self.channel = channel
        self.slot = channel.request(key)
        self.key, self.start, self.stop, self.first = key, start, stop, first


@cython.final
cdef class Broadcast:
    """A request to several workers. Ctrl-C cannot fall between posting to one and to the next."""

    cdef list requests
    cdef double posted_at, last_duration, spin_seconds

    def __init__(self, requests, bint spare_cpu):
        # A caller that spins on a worker's CPU takes a third of it, yielding or not. It then
        # spins only for calls so short that being woken would cost more.
        self.spin_seconds = SPIN_SECONDS if spare_cpu else CROWDED_SPIN_SECONDS
        self.requests = [<WorkerRequest?>request for request in requests]

    def post(self):
        cdef WorkerRequest request
        cdef Channel channel
        self.posted_at = now()
        for request in self.requests:
            channel = request.channel
            request.slot.start, request.slot.stop = request.start, request.stop
            request.slot.first = request.first
            request.slot.message_bytes, request.message_bytes = request.message_bytes, 0
            request.slot.ticket = channel.header.posted.count + 1
            channel.requests[request.slot.ticket % channel.keys].queued = request.key
            mc_raise(&channel.header.posted, request.slot.ticket, channel.wake_socket)

    def wait(self, double seconds):
        """Whether all have finished. Returns early for a signal or a worker that has gone."""
        cdef WorkerRequest request
        cdef int result, wake_socket
        cdef mc_signal* finished
        cdef double start = now()
        cdef double spin_end = start + self.spin_seconds * (self.last_duration < self.spin_seconds)
        for request in self.requests:
            finished, wake_socket = &request.channel.header.finished, request.channel.wake_socket
            if load(&finished.count) >= request.slot.ticket:
                continue
            with nogil:
                result = mc_await(
                    finished, request.slot.ticket, wake_socket, spin_end, start + seconds)
            if result != 1:
                return False
        self.last_duration = now() - self.posted_at
        return True

    def has_replies(self):
        cdef WorkerRequest request
        for request in self.requests:
            if request.slot.reply_bytes:
                return True
        return False
