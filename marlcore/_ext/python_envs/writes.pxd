cimport cython
cimport numpy as cnp
from libc.stdint cimport uint8_t

from marlcore._ext.game cimport Frame, Step


@cython.final
cdef class Codec:
    cdef int kind
    cdef str name
    cdef list keys, children
    cdef Py_ssize_t leaf
    cdef cnp.dtype dtype
    cdef int type_num, ndim
    cdef tuple shape, padded_shape
    cdef cnp.npy_intp[::1] dims
    cdef Py_ssize_t size, nbytes
    cdef bint is_prefix
    cdef object space
    cdef list objects

    cdef int write(self, value, const Frame* frame, Py_ssize_t env, Py_ssize_t agent) except -1
    cdef int clear(self, const Frame* frame, Py_ssize_t env, Py_ssize_t agent) except -1
    cdef object read(self, const Step* step, Py_ssize_t env, Py_ssize_t agent, dict objects)
    cdef int write_array(self, value, char* target) except -1
    cdef object convert(self, value)


@cython.final
cdef class MaskWriter:
    cdef object space
    cdef Py_ssize_t width, padded_width
    cdef const Py_ssize_t[::1] positions, part_starts, part_widths

    cdef int write(self, value, uint8_t* target) except -1


cdef bytes frozen(value, str name)
