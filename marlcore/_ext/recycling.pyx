"""Large arrays that are used again once the caller has dropped them.

A fresh array of a megabyte comes from the system, and its page faults cost more than filling it.
"""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.string cimport memcpy, memset

from marlcore._ext.arrays cimport lent_array, new_array, plain_array

cnp.import_array()

cdef enum:
    SMALL = 65536  # bytes; malloc recycles arrays up to this size itself
    MAX_SPARES = 8  # of one size; a frame often has two, such as those of two teams

SMALL_BYTES = SMALL


@cython.final
@cython.no_gc
cdef class SpareLoan:
    """The base of a lent array. Its memory is a spare again when the last view has died."""

    cdef list spares
    cdef tuple spare  # the bytes, and the envs whose rows are not zero if it is read-only

    def __dealloc__(self):
        if self.spares is not None and len(self.spares) < MAX_SPARES:
            self.spares.append(self.spare)


@cython.final
cdef class Recycler:
    """Makes arrays that have a row for each of `num_envs` envs."""

    cdef Py_ssize_t num_envs
    cdef dict plain, zeroed  # bytes of a row -> spares

    def __init__(self, num_envs):
        self.num_envs, self.plain, self.zeroed = num_envs, {}, {}

    def empty(self, shape, dtype):
        """An array that is not filled, whose memory may be that of an earlier one."""
        cdef cnp.dtype kind = dtype if isinstance(dtype, cnp.dtype) else np.dtype(dtype)
        cdef cnp.npy_intp lengths[64]  # NumPy's limit
        cdef Py_ssize_t axis, nbytes = kind.itemsize, ndim = len(shape)
        if ndim > 64 or not ndim or shape[0] != self.num_envs or kind.hasobject:
            return np.empty(shape, kind)
        for axis in range(ndim):
            lengths[axis] = shape[axis]
            nbytes *= lengths[axis]
        if nbytes <= SMALL:
            return new_array(kind, ndim, lengths)
        cdef SpareLoan loan = self.borrow(self.plain, nbytes // self.num_envs)
        return lent_array(kind, ndim, lengths, cnp.PyArray_DATA(loan.spare[0]), loan)

    def spread(self, cnp.ndarray rows not None, envs):
        """A read-only array that has `rows` at `envs`, and zeros elsewhere."""
        cdef cnp.ndarray array, indices = plain_array(envs, cnp.NPY_INTP, len(rows))
        cdef const cnp.npy_intp* at = <cnp.npy_intp*>cnp.PyArray_DATA(indices)
        cdef cnp.npy_intp shape[64]  # NumPy's limit
        cdef Py_ssize_t i, row_bytes = cnp.PyArray_ITEMSIZE(rows)
        cdef SpareLoan loan
        shape[0] = self.num_envs
        for i in range(1, rows.ndim):
            shape[i] = rows.shape[i]
            row_bytes *= shape[i]
        for i in range(rows.shape[0]):
            if not 0 <= at[i] < self.num_envs:
                raise IndexError(f"there is no env {at[i]}")

        if rows.dtype.hasobject:
            array = np.full((self.num_envs, *np.shape(rows)[1:]), None)
            array[indices] = rows
        else:
            if row_bytes * self.num_envs <= SMALL:
                array = new_array(rows.dtype, rows.ndim, shape)
                memset(cnp.PyArray_DATA(array), 0, row_bytes * self.num_envs)
            else:
                loan = self.borrow(self.zeroed, row_bytes)
                memory, used = loan.spare
                clear_rows(memory, used, row_bytes)
                loan.spare = memory, indices.copy()
                array = lent_array(rows.dtype, rows.ndim, shape, cnp.PyArray_DATA(memory), loan)
            rows = cnp.PyArray_GETCONTIGUOUS(rows)
            for i in range(rows.shape[0]):
                memcpy(array.data + at[i] * row_bytes, rows.data + i * row_bytes, row_bytes)
        cnp.PyArray_CLEARFLAGS(array, cnp.NPY_ARRAY_WRITEABLE)
        return array

    cdef SpareLoan borrow(self, dict pools, Py_ssize_t row_bytes):
        cdef list spares = pools.setdefault(row_bytes, [])
        cdef SpareLoan loan = SpareLoan.__new__(SpareLoan)
        if spares:
            loan.spare = spares.pop()
        else:
            loan.spare = np.zeros(self.num_envs * row_bytes, np.uint8), np.zeros(0, np.intp)
        loan.spares = spares
        return loan


cdef void clear_rows(cnp.ndarray memory, cnp.ndarray envs, Py_ssize_t row_bytes) noexcept:
    cdef Py_ssize_t i
    for i in range(envs.shape[0]):
        memset(memory.data + (<cnp.npy_intp*>envs.data)[i] * row_bytes, 0, row_bytes)
