"""Sums across the processes of a run, through shared memory and always in the same order."""

from cpython.exc cimport PyErr_CheckSignals
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy
from posix.unistd cimport usleep

cimport cython


cdef extern from "marlcore_wait.h" nogil:
    double mc_now()
    void mc_store(int64_t*, int64_t)
    bint mc_spin_until(const int64_t*, int64_t, double)
    int64_t mc_load(const int64_t*)


cdef enum:
    PIECE_BYTES = 1 << 20  # a longer array is summed in pieces

cdef struct Place:
    # Two trays take turns, so that a process may fill one while others still read the other.
    int64_t rounds
    int64_t sizes[2]
    int64_t padding[5]
    uint8_t trays[2][PIECE_BYTES]

ctypedef fused number:
    float
    double

PLACE_BYTES = sizeof(Place)


@cython.final
cdef class Exchange:
    """One process's view of `memory`, which has a zeroed place for each process.

    `watch` is called during long waits, and raises if a process has gone.
    """

    cdef uint8_t[::1] memory
    cdef Place* places
    cdef int64_t rank, size, rounds
    cdef object watch

    def __init__(self, uint8_t[::1] memory not None, int64_t rank, int64_t size, watch):
        if not 0 <= rank < size or memory.shape[0] < size * <int64_t>sizeof(Place):
            raise ValueError(f"this memory has no place {rank} of {size}")
        self.memory, self.places = memory, <Place*>&memory[0]
        self.rank, self.size, self.watch = rank, size, watch

    def sum(self, number[::1] values not None):
        """Replace `values` by the sum of every process's, which all get bit for bit."""
        cdef int64_t start, count, at, other, tray, piece = PIECE_BYTES // sizeof(number)
        cdef int64_t size = values.shape[0] * sizeof(number) + (number is double)
        cdef const number* theirs
        cdef number* ours
        for start in range(0, values.shape[0], piece):
            count, tray, ours = min(piece, values.shape[0] - start), self.rounds % 2, &values[start]
            memcpy(self.places[self.rank].trays[tray], ours, count * sizeof(number))
            self.places[self.rank].sizes[tray] = size
            self.rounds += 1
            mc_store(&self.places[self.rank].rounds, self.rounds)
            for other in range(self.size):
                self.wait_for(other)
                if self.places[other].sizes[tray] != size:
                    raise RuntimeError(
                        "the processes of this run are out of step: each must make the same "
                        "updates and sums, in the same order. Or train with processes=1")
                theirs = <number*>self.places[other].trays[tray]
                if other == 0:
                    memcpy(ours, theirs, count * sizeof(number))
                    continue
                for at in range(count):
                    ours[at] += theirs[at]

    cdef int wait_for(self, int64_t other) except -1:
        cdef int64_t* rounds = &self.places[other].rounds
        cdef double deadline
        cdef bint has_come
        with nogil:
            has_come = mc_spin_until(rounds, self.rounds, mc_now() + 0.002)
        while not has_come:
            with nogil:
                deadline = mc_now() + 0.05
                while mc_load(rounds) < self.rounds and mc_now() < deadline:
                    usleep(100)
                has_come = mc_load(rounds) >= self.rounds
            if not has_come:
                PyErr_CheckSignals()
                self.watch()
        return 0
