"""Hands a call's results to the caller: small arrays as copies, large ones on loan."""

import numpy as np

from marlcore.layout.trees import blank_array, tree_map

cimport cython
cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t, uintptr_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.arrays cimport lent_array, new_array

cnp.import_array()


@cython.final
cdef class ColumnRows:
    """The rows of one column that belong to one range of envs."""

    cdef object block
    cdef cnp.dtype dtype
    cdef cnp.npy_intp[::1] shape
    cdef char* data  # the range's first row, in copy 0
    cdef Py_ssize_t pitch, nbytes, copies, index
    cdef uint8_t* choice  # which copy the current call fills
    cdef int32_t[::1] loans  # [copy]
    cdef bint writable, ragged
    cdef object __weakref__

    cdef char* chosen(self) noexcept:
        return self.data + self.choice[0] * self.pitch

    def lent_spans(self):
        """List the address and the length in bytes of each copy that the caller holds."""
        start = <uintptr_t>self.data
        return [(start + i * self.pitch, self.nbytes) for i in range(self.copies) if self.loans[i]]

    cdef object take(self):
        cdef CopyLoan loan
        cdef cnp.ndarray array
        # The last copy is never lent, so there is always one to write to.
        if self.choice[0] < self.copies - 1:
            loan = CopyLoan.__new__(CopyLoan)
            loan.rows = self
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
cdef class CopyLoan:
    """The base of a lent array. The buffer is free again when the last view has died."""

    cdef ColumnRows rows
    cdef Py_ssize_t copy

    def __dealloc__(self):
        if self.rows is not None:
            self.rows.loans[self.copy] -= 1


cdef object build(object plan, dict objects):
    """Return `plan` with an array in place of each ColumnRows."""
    if type(plan) is ColumnRows:
        rows = <ColumnRows>plan
        return objects[rows.index] if rows.ragged else rows.take()
    if type(plan) is dict:
        return {key: build(value, objects) for key, value in (<dict>plan).items()}
    if type(plan) is tuple:
        return tuple([build(value, objects) for value in <tuple>plan])
    return plan


@cython.final
cdef class Outlet:
    """The caller's end of envs `start` to `stop`. `others` are the block's earlier outlets."""

    cdef readonly Py_ssize_t start, stop
    cdef readonly list pooled
    cdef list columns, overlapping, kept
    cdef ColumnRows commands, done, reward, terminated, truncated
    cdef object obs_plan
    cdef dict info_plan, final_plan, blank_final

    def __init__(self, layout, block, Py_ssize_t start, Py_ssize_t stop, others=()):
        self.start, self.stop = start, stop
        self.columns = [self.rows_of(layout, block, i) for i in range(len(layout.columns))]
        self.commands = self.columns[layout.index("command")]
        self.done = self.columns[layout.index("done")]
        outcome = {layout.columns[i].name: self.columns[i] for i in layout.outcome_columns}
        self.reward, self.terminated = outcome.pop("reward"), outcome.pop("terminated")
        self.truncated = outcome.pop("truncated")
        outputs = [*layout.outcome_columns, *range(layout.live, layout.final + layout.frame_size)]
        self.pooled = [self.columns[i] for i in outputs if layout.columns[i].copies > 1]
        self.overlapping = [self.columns]
        cdef Outlet other
        for other in others:
            if other.start < stop and start < other.stop:
                self.overlapping.append(other.columns)
                other.overlapping.append(self.columns)

        live = tree_map(lambda i: self.columns[layout.live + i], layout.frame_plan)
        self.obs_plan = live.pop("obs")
        self.info_plan = outcome | live
        ending = {key: value for key, value in layout.frame_plan.items() if key != "active"}
        self.final_plan = tree_map(lambda i: self.columns[layout.final + i], ending)
        finals = layout.columns[layout.final:]
        self.blank_final = tree_map(
            lambda i: blank_array(finals[i].dtype, (stop - start, *finals[i].shape)), ending)
        pairs = []
        if layout.kept >= 0:
            pairs = [(layout.live + i, layout.kept + i) for i in range(layout.frame_size)]
            pairs += [(layout.index(n), layout.index(f"kept {n}")) for n in ("phase", "roles")]
        self.kept = [(self.columns[source], self.columns[target]) for source, target in pairs]

    cdef ColumnRows rows_of(self, layout, block, Py_ssize_t index):
        cdef char* base = <char*><uintptr_t>block.ctypes.data
        cdef ColumnRows rows = ColumnRows.__new__(ColumnRows)
        column, choices = layout.columns[index], layout.columns[layout.choices]
        rows.block = block
        rows.index = index
        rows.dtype = column.dtype
        rows.shape = np.array((self.stop - self.start, *column.shape), np.intp)
        rows.data = base + <Py_ssize_t>(column.offset + self.start * column.row_bytes)
        rows.pitch, rows.copies = column.pitch, column.copies
        rows.nbytes = (self.stop - self.start) * column.row_bytes
        rows.choice = <uint8_t*>base + <Py_ssize_t>(
            choices.offset + self.start * choices.row_bytes + index)
        rows.loans = np.zeros(column.copies, np.int32)
        rows.writable = not layout.final <= index < layout.final + layout.frame_size
        rows.ragged = column.dtype.hasobject
        return rows

    def prepare(self, commands=None):
        """Choose buffers that the caller holds no view of. No `commands` means step them all."""
        cdef ColumnRows rows
        cdef Py_ssize_t copy
        cdef const uint8_t[::1] given
        for rows in self.pooled:
            copy = 0
            while self.is_lent(rows.index, copy):
                copy += 1
            rows.choice[0] = copy
        if commands is None:
            memset(self.commands.data, 0, self.commands.nbytes)
        else:
            given = commands
            if given.shape[0] != self.commands.nbytes:
                raise ValueError(f"{given.shape[0]} commands for {self.commands.nbytes} envs")
            memcpy(self.commands.data, &given[0], self.commands.nbytes)

    cdef bint is_lent(self, Py_ssize_t index, Py_ssize_t copy) except -1:
        cdef list columns
        for columns in self.overlapping:
            if (<ColumnRows>columns[index]).loans[copy]:
                return True
        return False

    def collect(self, dict objects=None):
        """The five results of the finished call. `objects` maps ragged columns to their arrays."""
        cdef ColumnRows source, target
        for source, target in self.kept:
            memcpy(target.data, source.chosen(), target.nbytes)
        cdef dict info = build(self.info_plan, objects)
        cdef bint any_done = memchr(self.done.chosen(), 1, self.done.nbytes) != NULL
        info["final"] = build(self.final_plan if any_done else self.blank_final, objects)
        return (
            build(self.obs_plan, objects), self.reward.take(), self.terminated.take(),
            self.truncated.take(), info,
        )
