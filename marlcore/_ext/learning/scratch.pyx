"""The working memory of the learning kernels: aligned, and used again from pass to pass."""

import numpy as np

from marlcore._ext.recycling import Recycler

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t, uintptr_t
from libc.string cimport memset

from marlcore._ext.arrays cimport lent_array, new_array, plain_array

cnp.import_array()

cdef enum:
    LINE = 64  # bytes; a vector that straddles two cache lines takes twice as long to load
    SMALL = 1 << 16  # bytes that malloc recycles itself
    LARGEST_RECYCLED = 1 << 26  # bytes

cdef object recycler = Recycler(1)
cdef cnp.dtype FLOAT = np.dtype(np.float32), BYTE = np.dtype(np.uint8), INDEX = np.dtype(np.int64)


cdef cnp.ndarray new_bytes(cnp.npy_intp size):
    """With room to align. Large sizes are rounded up, so that few kinds of spares are kept."""
    cdef cnp.npy_intp rounded = SMALL
    size += LINE
    if size <= SMALL or size > LARGEST_RECYCLED:
        return new_array(BYTE, 1, &size)
    while rounded < size:
        rounded *= 2
    return recycler.empty((1, rounded), BYTE)


cdef inline float* aligned(cnp.ndarray memory) noexcept:
    return <float*>((<uintptr_t>memory.data + LINE - 1) // LINE * LINE)


@cython.final
cdef class Scratch:
    """Owns the arrays that a kernel's pointers lead into."""

    def __cinit__(self):
        self.arrays = []

    cdef char* data_of(self, value, int type_num, int64_t size) except NULL:
        """Point to the plain form of `value`, which must have that size."""
        cdef cnp.ndarray array = plain_array(value, type_num, size)
        self.arrays.append(array)
        return array.data

    cdef float* floats(self, int64_t count) except NULL:
        cdef cnp.ndarray memory = new_bytes(count * sizeof(float))
        self.arrays.append(memory)
        return aligned(memory)

    cdef float* zeros(self, int64_t count) except NULL:
        return <float*>memset(self.floats(count), 0, count * sizeof(float))


cdef cnp.ndarray new_floats(tuple shape):
    """An aligned float32 array that is not filled."""
    cdef cnp.npy_intp lengths[64]  # NumPy's limit
    cdef Py_ssize_t axis, size = 1
    if len(shape) > 64:
        raise ValueError(f"an array cannot have {len(shape)} axes")
    for axis in range(len(shape)):
        lengths[axis] = shape[axis]
        size *= lengths[axis]
    cdef cnp.ndarray memory = new_bytes(size * sizeof(float))
    return lent_array(FLOAT, len(shape), lengths, aligned(memory), memory)


cdef cnp.ndarray active_rows(active, int64_t size):
    """The int64 flat indices at which `active`, of that size, is true. None stands for all."""
    if active is None:
        return np.arange(size, dtype=np.int64)
    cdef cnp.ndarray flags = plain_array(active, cnp.NPY_BOOL, size)
    cdef cnp.npy_intp row, count = 0, room = size + 1
    cdef cnp.ndarray rows = new_array(INDEX, 1, &room)
    for row in range(size):
        (<int64_t*>rows.data)[count] = row
        count += (<uint8_t*>flags.data)[row] != 0
    return rows[:count]


cdef cnp.ndarray blank_elsewhere(tuple lead, int64_t width, cnp.ndarray rows):
    """Float32 `[*lead, width]`: zeros, but for those `rows`, which are left to be filled."""
    cdef cnp.ndarray out = new_floats((*lead, width))
    cdef int64_t i, stop, start = 0, count = rows.shape[0]
    for i in range(count + 1 if width else 0):
        stop = (<int64_t*>rows.data)[i] if i < count else cnp.PyArray_SIZE(out) // width
        if stop > start:
            memset(<float*>out.data + start * width, 0, (stop - start) * width * sizeof(float))
        start = stop + 1
    return out
