cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t


@cython.final
cdef class Scratch:
    cdef list arrays

    cdef char* data_of(self, value, int type_num, int64_t size) except NULL
    cdef float* floats(self, int64_t count) except NULL
    cdef float* zeros(self, int64_t count) except NULL


cdef cnp.ndarray new_floats(tuple shape)
cdef cnp.ndarray active_rows(active, int64_t size)
cdef cnp.ndarray blank_elsewhere(tuple lead, int64_t width, cnp.ndarray rows)
