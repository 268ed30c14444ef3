"""The compaction kernels, on arrays that `marlcore.kernels` has checked and made C-contiguous."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, uint8_t

cnp.import_array()


cdef extern from "compaction.h" nogil:
    ctypedef struct mc_rows:
        const char* source "in"
        char* out
        const uint8_t* alive
        const char* fill
        Py_ssize_t envs, agents, row_bytes

    bint mc_use_avx2()
    void mc_compact_init()
    void mc_compact(mc_rows job, bint avx2)
    void mc_expand(mc_rows job, bint avx2)


cdef extern from "compaction_fire.h" nogil:
    ctypedef struct mc_matrices:
        const char* source "in"
        char* out
        const uint8_t* row_alive
        const uint8_t* column_alive
        int32_t* scratch
        Py_ssize_t envs, rows, columns, item_bytes

    void mc_fire_sort_init()
    void mc_fire_sort(mc_matrices job, bint avx2)


cdef bint avx2 = mc_use_avx2()
#: The path that was chosen at import.
PATH = "avx2" if avx2 else "portable"
mc_compact_init()
mc_fire_sort_init()


cdef cnp.ndarray zeros_and_ones(cnp.ndarray flags):
    """The kernels compute addresses from flags, and a bool array can be a view of any bytes."""
    cdef const uint8_t* data = <const uint8_t*>cnp.PyArray_DATA(flags)
    cdef uint8_t seen = 0
    cdef Py_ssize_t i
    for i in range(cnp.PyArray_SIZE(flags)):
        seen |= data[i]
    return flags if seen <= 1 else flags.view(np.uint8) != 0


def may_overlap(cnp.ndarray a not None, cnp.ndarray b not None):
    """False for contiguous arrays that lie apart, in a tenth of NumPy's time."""
    if not (cnp.PyArray_IS_C_CONTIGUOUS(a) and cnp.PyArray_IS_C_CONTIGUOUS(b)):
        return True
    return a.data < b.data + cnp.PyArray_NBYTES(b) and b.data < a.data + cnp.PyArray_NBYTES(a)


def move_rows(
    cnp.ndarray values, cnp.ndarray alive, cnp.ndarray fill, cnp.ndarray out, bint expand
):
    """`fill` is one row, or None to keep the dead rows. No array is empty."""
    cdef mc_rows job
    alive = zeros_and_ones(alive)
    job.source, job.out = <char*>cnp.PyArray_DATA(values), <char*>cnp.PyArray_DATA(out)
    job.alive = <uint8_t*>cnp.PyArray_DATA(alive)
    job.fill = NULL if fill is None else <char*>cnp.PyArray_DATA(fill)
    job.agents = cnp.PyArray_DIM(alive, cnp.PyArray_NDIM(alive) - 1)
    job.envs = cnp.PyArray_SIZE(alive) // job.agents
    job.row_bytes = cnp.PyArray_NBYTES(values) // cnp.PyArray_SIZE(alive)
    with nogil:
        if expand:
            mc_expand(job, avx2)
        else:
            mc_compact(job, avx2)


def sort_matrices(cnp.ndarray fire, cnp.ndarray row_alive, cnp.ndarray col_alive, cnp.ndarray out):
    """No array is empty."""
    cdef mc_matrices job
    row_alive, col_alive = zeros_and_ones(row_alive), zeros_and_ones(col_alive)
    job.source, job.out = <char*>cnp.PyArray_DATA(fire), <char*>cnp.PyArray_DATA(out)
    job.row_alive = <uint8_t*>cnp.PyArray_DATA(row_alive)
    job.column_alive = <uint8_t*>cnp.PyArray_DATA(col_alive)
    job.rows = cnp.PyArray_DIM(row_alive, cnp.PyArray_NDIM(row_alive) - 1)
    job.columns = cnp.PyArray_DIM(col_alive, cnp.PyArray_NDIM(col_alive) - 1)
    job.envs = cnp.PyArray_SIZE(row_alive) // job.rows
    job.item_bytes = cnp.PyArray_NBYTES(fire) // (job.envs * job.rows * job.columns)
    scratch = np.empty(job.rows + job.columns + 16, np.int32)
    job.scratch = <int32_t*>cnp.PyArray_DATA(scratch)
    with nogil:
        mc_fire_sort(job, avx2)
