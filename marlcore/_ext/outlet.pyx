"""Hands a call's results to the caller: small arrays as copies, large ones on loan."""

import numpy as np

from marlcore.trees import blank_array, tree_map

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uintptr_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.arrays cimport lent_array, new_array

cnp.import_array()


@cython.final
cdef class Tap:
    """One column's rows for one range of envs."""

    cdef object block
    cdef cnp.dtype dtype
    cdef cnp.npy_intp[::1] shape
    cdef char* data  # the range's first row, in copy 0
    cdef Py_ssize_t pitch, nbytes, copies, index
    cdef uint8_t* choice  # which copy the current call fills
    cdef int32_t[::1] loans  # [copy]
    cdef bint writable, ragged

    cdef char* chosen(self) noexcept:
        return self.data + self.choice[0] * self.pitch

    cdef object take(self):
        cdef Loan loan
        cdef cnp.ndarray array
        # The last copy is never lent, so there is always one to write to.
        if self.choice[0] < self.copies - 1:
            loan = Loan.__new__(Loan)
            loan.tap = self
            loan.copy = self.choice[0]
            self.loans[loan.copy] += 1
            array = lent_array(self.dtype, self.shape.shape[0], &self.shape[0], self.chosen(), loan)
        else:
            array = new_array(self.dtype, self.shape.shape[0], &self.shape[0])
            memcpy(cnp.PyArray_DATA(array), self.chosen(), self.nbytes)
        if not self.writable:
            cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        return array


@cython.final
@cython.no_gc
cdef class Loan:
    """The base of a lent array. The buffer is free again when the last view has died."""

    cdef Tap tap
    cdef Py_ssize_t copy

    def __dealloc__(self):
        if self.tap is not None:
            self.tap.loans[self.copy] -= 1


cdef object build(object plan, dict objects):
    """`plan` with each Tap replaced by its array."""
    if type(plan) is Tap:
        return objects[(<Tap>plan).index] if (<Tap>plan).ragged else (<Tap>plan).take()
    if type(plan) is dict:
        return {key: build(value, objects) for key, value in (<dict>plan).items()}
    if type(plan) is tuple:
        return tuple([build(value, objects) for value in <tuple>plan])
    return plan


@cython.final
cdef class Outlet:
    """The caller's end of envs `start` to `stop`. `others` are the block's earlier outlets."""

    cdef readonly Py_ssize_t start, stop
    cdef list taps, pooled, overlapping, kept
    cdef Tap commands, done
    cdef object obs_plan
    cdef dict info_plan, final_plan, blank_final

    def __init__(self, layout, block, Py_ssize_t start, Py_ssize_t stop, others=()):
        self.start, self.stop = start, stop
        self.taps = [self.make_tap(layout, block, i) for i in range(len(layout.columns))]
        self.commands = self.taps[layout.index("command")]
        self.done = self.taps[layout.index("done")]
        outcome = [column.name for column in layout.columns[:self.commands.index]]
        outputs = [*range(len(outcome)), *range(layout.live, layout.final + layout.frame_size)]
        self.pooled = [self.taps[i] for i in outputs if layout.columns[i].copies > 1]
        self.overlapping = [self.taps]
        cdef Outlet other
        for other in others:
            if other.start < stop and start < other.stop:
                self.overlapping.append(other.taps)
                other.overlapping.append(self.taps)

        live = tree_map(lambda i: self.taps[layout.live + i], layout.frame_plan)
        self.obs_plan = live.pop("obs")
        self.info_plan = dict(zip(outcome[3:], self.taps[3:])) | live
        ending = {key: value for key, value in layout.frame_plan.items() if key != "active"}
        self.final_plan = tree_map(lambda i: self.taps[layout.final + i], ending)
        finals = layout.columns[layout.final:]
        self.blank_final = tree_map(
            lambda i: blank_array(finals[i].dtype, (stop - start, *finals[i].shape)), ending)
        pairs = []
        if layout.kept >= 0:
            pairs = [(layout.live + i, layout.kept + i) for i in range(layout.frame_size)]
            pairs += [(layout.index(n), layout.index(f"kept {n}")) for n in ("phase", "roles")]
        self.kept = [(self.taps[source], self.taps[target]) for source, target in pairs]

    cdef Tap make_tap(self, layout, block, Py_ssize_t index):
        cdef char* base = <char*><uintptr_t>block.ctypes.data
        cdef Tap tap = Tap.__new__(Tap)
        column, choices = layout.columns[index], layout.columns[layout.choices]
        tap.block = block
        tap.index = index
        tap.dtype = column.dtype
        tap.shape = np.array((self.stop - self.start, *column.shape), np.intp)
        tap.data = base + <Py_ssize_t>(column.offset + self.start * column.row_bytes)
        tap.pitch, tap.copies = column.pitch, column.copies
        tap.nbytes = (self.stop - self.start) * column.row_bytes
        tap.choice = <uint8_t*>base + <Py_ssize_t>(
            choices.offset + self.start * choices.row_bytes + index)
        tap.loans = np.zeros(column.copies, np.int32)
        tap.writable = not layout.final <= index < layout.final + layout.frame_size
        tap.ragged = column.dtype.hasobject
        return tap

    def prepare(self, commands=None):
        """Choose buffers that the caller holds no view of. No `commands` means step them all."""
        cdef Tap tap
        cdef Py_ssize_t copy
        cdef const uint8_t[::1] given
        for tap in self.pooled:
            copy = 0
            while self.is_lent(tap.index, copy):
                copy += 1
            tap.choice[0] = copy
        if commands is None:
            memset(self.commands.data, 0, self.commands.nbytes)
        else:
            given = commands
            if given.shape[0] != self.commands.nbytes:
                raise ValueError(f"{given.shape[0]} commands for {self.commands.nbytes} envs")
            memcpy(self.commands.data, &given[0], self.commands.nbytes)

    cdef bint is_lent(self, Py_ssize_t index, Py_ssize_t copy) except -1:
        cdef list taps
        for taps in self.overlapping:
            if (<Tap>taps[index]).loans[copy]:
                return True
        return False

    def collect(self, dict objects=None):
        """The five results of the finished call. `objects` maps ragged columns to their arrays."""
        cdef Tap source, target
        for source, target in self.kept:
            memcpy(target.data, source.chosen(), target.nbytes)
        cdef dict info = build(self.info_plan, objects)
        cdef bint any_done = memchr(self.done.chosen(), 1, self.done.nbytes) != NULL
        info["final"] = build(self.final_plan if any_done else self.blank_final, objects)
        return (
            build(self.obs_plan, objects), (<Tap>self.taps[0]).take(), (<Tap>self.taps[1]).take(),
            (<Tap>self.taps[2]).take(), info,
        )
