"""Shared memory, and the counters in it by which a parent and a worker take turns."""

import os

cimport cython
from cpython.exc cimport PyErr_SetFromErrno
from libc.math cimport INFINITY
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from posix.mman cimport MAP_FAILED, MAP_SHARED, PROT_READ, PROT_WRITE, mmap, munmap

from marlcore._ext.waiting cimport SPIN_SECONDS, load, now


cdef extern from "signalling.h" nogil:
    ctypedef struct mc_signal:
        int64_t count

    int mc_memory_file()
    void mc_raise(mc_signal* signal, int64_t count, int bell)
    int mc_await(mc_signal* signal, int64_t target, int bell, double spin_end, double deadline)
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
    """Like mmap.mmap, which before Python 3.13 keeps a descriptor for as long as it lives."""

    cdef void* data
    cdef Py_ssize_t size

    def __cinit__(self, int descriptor, int64_t offset, Py_ssize_t size):
        cdef void* data = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, offset)
        if data == MAP_FAILED:
            PyErr_SetFromErrno(OSError)
        self.data, self.size = data, size

    def __dealloc__(self):
        if self.data != NULL:
            munmap(self.data, self.size)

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
    """One end of a worker's queue of requests. `bell` is a socket that wakes a sleeping peer."""

    cdef Header* header
    cdef Request* requests
    cdef Py_ssize_t keys
    cdef int bell
    cdef object memory
    #: (env, phase) that the worker is at, for when it can no longer say so.
    cdef readonly object progress

    def __init__(self, memory, Py_ssize_t keys, int bell):
        cdef uint8_t[::1] data = memory
        if data.shape[0] < channel_bytes(keys):
            raise ValueError("the channel's memory is too small")
        self.memory, self.keys, self.bell = memory, keys, bell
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
        """Forget the bell, whose descriptor is about to be closed and may then be reused."""
        self.bell = -1

    def is_finished(self, Py_ssize_t key):
        return load(&self.header.finished.count) >= self.request(key).ticket

    def reply_bytes(self, Py_ssize_t key):
        return self.request(key).reply_bytes

    def take(self):
        """In the worker: the next (key, start, stop, first, message bytes); None once orphaned."""
        cdef int64_t ticket = self.header.finished.count + 1
        cdef int result = 0
        with nogil:
            while result == 0:
                result = mc_await(
                    &self.header.posted, ticket, self.bell, now() + SPIN_SECONDS, INFINITY)
        if result < 0:
            return None
        cdef Py_ssize_t key = self.requests[ticket % self.keys].queued
        cdef Request* request = self.request(key)
        return key, request.start, request.stop, request.first, request.message_bytes

    def finish(self, Py_ssize_t key, int64_t reply_bytes):
        """In the worker: the request that `take` gave is done."""
        self.request(key).reply_bytes = reply_bytes
        mc_raise(&self.header.finished, self.header.finished.count + 1, self.bell)


@cython.final
cdef class Leg:
    """One worker's share of a Flight."""

    cdef Channel channel
    cdef Request* request
    cdef int64_t key, start, stop, first
    cdef public int64_t message_bytes

    def __init__(self, Channel channel not None, key, start, stop, first):
        self.channel = channel
        self.request = channel.request(key)
        self.key, self.start, self.stop, self.first = key, start, stop, first


@cython.final
cdef class Flight:
    """A request to several workers. Ctrl-C cannot fall between posting to one and to the next."""

    cdef list legs
    cdef double posted_at, last_duration, spin_seconds

    def __init__(self, legs, bint spare_cpu):
        # A caller that spins on a worker's CPU takes a third of it, yielding or not. It then
        # spins only for calls so short that being woken would cost more.
        self.spin_seconds = SPIN_SECONDS if spare_cpu else CROWDED_SPIN_SECONDS
        self.legs = [<Leg?>leg for leg in legs]

    def post(self):
        cdef Leg leg
        cdef Channel channel
        self.posted_at = now()
        for leg in self.legs:
            channel = leg.channel
            leg.request.start, leg.request.stop, leg.request.first = leg.start, leg.stop, leg.first
            leg.request.message_bytes, leg.message_bytes = leg.message_bytes, 0
            leg.request.ticket = channel.header.posted.count + 1
            channel.requests[leg.request.ticket % channel.keys].queued = leg.key
            mc_raise(&channel.header.posted, leg.request.ticket, channel.bell)

    def age(self):
        """Seconds since `post`."""
        return now() - self.posted_at

    def wait(self, double seconds):
        """Whether all have finished. Returns early for a signal or a worker that has gone."""
        cdef Leg leg
        cdef int result, bell
        cdef mc_signal* finished
        cdef double start = now()
        cdef double spin_end = start + self.spin_seconds * (self.last_duration < self.spin_seconds)
        for leg in self.legs:
            finished, bell = &leg.channel.header.finished, leg.channel.bell
            if load(&finished.count) >= leg.request.ticket:
                continue
            with nogil:
                result = mc_await(finished, leg.request.ticket, bell, spin_end, start + seconds)
            if result != 1:
                return False
        self.last_duration = now() - self.posted_at
        return True

    def has_replies(self):
        cdef Leg leg
        for leg in self.legs:
            if leg.request.reply_bytes:
                return True
        return False
