"""The passes over observations that stacking, joining and normalising them take.

Arrays that are written must be C-contiguous. Their leading axes count the rows.
"""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from marlcore._ext.arrays cimport plain_array

cnp.import_array()


cdef extern from "normalization.h" nogil:
    bint mc_use_avx2()
    void sum_deviations_portable(
        const float*, const uint8_t*, Py_ssize_t, Py_ssize_t, const float*, float*, double*)
    void sum_deviations_avx2(
        const float*, const uint8_t*, Py_ssize_t, Py_ssize_t, const float*, float*, double*)
    void standardize_portable(
        const float*, const uint8_t*, Py_ssize_t, Py_ssize_t, const float*, const float*, float,
        float*)
    void standardize_avx2(
        const float*, const uint8_t*, Py_ssize_t, Py_ssize_t, const float*, const float*, float,
        float*)


cdef bint avx2 = mc_use_avx2()


cdef char* writable(cnp.ndarray array, Py_ssize_t size) except NULL:
    if not cnp.PyArray_ISCARRAY(array) or cnp.PyArray_SIZE(array) != size or array.dtype.hasobject:
        raise ValueError(f"expected a writable, C-contiguous array of {size} numbers")
    return array.data


def push_frames(cnp.ndarray ring not None, frames, steps, rows):
    """Put the `frames` of the envs in `rows` into `ring`, `[env, agent, n, ...]`.

    Frame t of an episode goes to place t % n, and frame 0 to every place.
    """
    cdef Py_ssize_t envs = ring.shape[0], agents = ring.shape[1], n = ring.shape[2]
    cdef Py_ssize_t env, slot, place, nbytes = cnp.PyArray_NBYTES(ring) // (envs * agents * n)
    cdef char* out = writable(ring, cnp.PyArray_SIZE(ring))
    cdef cnp.ndarray new = plain_array(frames, cnp.PyArray_TYPE(ring), cnp.PyArray_SIZE(ring) // n)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, envs)
    cdef cnp.ndarray chosen = plain_array(rows, cnp.NPY_BOOL, envs)
    cdef Py_ssize_t step, first
    for env in range(envs):
        if not chosen.data[env]:
            continue
        step = max(0, (<int32_t*>clock.data)[env])
        first = step % n
        for slot in range(env * agents, (env + 1) * agents):
            for place in range(first, first + 1 if step else n):
                memcpy(out + (slot * n + place) * nbytes, new.data + slot * nbytes, nbytes)


def read_stacks(cnp.ndarray ring not None, steps, envs, cnp.ndarray out not None):
    """Copy those envs' frames from `ring` to `out`, oldest first. `steps` is of the newest."""
    cdef Py_ssize_t i, agent, count = len(out), agents = ring.shape[1], n = ring.shape[2]
    cdef Py_ssize_t stack_bytes = cnp.PyArray_NBYTES(ring) // (ring.shape[0] * agents)
    cdef Py_ssize_t env, older_bytes, newer_bytes
    cdef const char* source
    writable(ring, cnp.PyArray_SIZE(ring))
    cdef char* target = writable(out, cnp.PyArray_SIZE(ring) // ring.shape[0] * count)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, count)
    cdef cnp.ndarray chosen = plain_array(envs, cnp.NPY_INTP, count)
    if out.dtype != ring.dtype:
        raise ValueError(f"expected an array of {ring.dtype}, not of {out.dtype}")
    for i in range(count):
        env = (<cnp.npy_intp*>chosen.data)[i]
        if not 0 <= env < ring.shape[0]:
            raise IndexError(f"there is no env {env}")
        newer_bytes = (max(0, (<int32_t*>clock.data)[i]) % n + 1) * (stack_bytes // n)
        older_bytes = stack_bytes - newer_bytes
        source = ring.data + env * agents * stack_bytes
        for agent in range(agents):
            memcpy(target, source + newer_bytes, older_bytes)
            memcpy(target + older_bytes, source, newer_bytes)
            source += stack_bytes
            target += stack_bytes
    return out


def join_rows(left, right, cnp.ndarray out not None):
    """Fill each row of `out`, `[..., a + b]`, with one of `left` and then one of `right`.

    `right` may have fewer rows, which are then used in turn.
    """
    cdef Py_ssize_t row, width = out.shape[out.ndim - 1], rows = cnp.PyArray_SIZE(out) // width
    cdef Py_ssize_t extra = right.shape[len(right.shape) - 1], size = cnp.PyArray_ITEMSIZE(out)
    cdef char* target = writable(out, rows * width)
    cdef cnp.ndarray first = plain_array(left, cnp.PyArray_TYPE(out), rows * (width - extra))
    cdef cnp.ndarray second = plain_array(right, cnp.PyArray_TYPE(out), right.size)
    cdef Py_ssize_t left_bytes = (width - extra) * size, right_bytes = extra * size, at = 0
    cdef Py_ssize_t end = cnp.PyArray_NBYTES(second)
    if rows and extra and not end:
        raise ValueError("there are no rows to append")
    for row in range(rows):
        memcpy(target, first.data + row * left_bytes, left_bytes)
        memcpy(target + left_bytes, second.data + at, right_bytes)
        target += left_bytes + right_bytes
        at = at + right_bytes if at + right_bytes < end else 0
    return out


def write_ones(cnp.ndarray out not None, columns, Py_ssize_t first, Py_ssize_t stop):
    """In each row of `out`, set the entry that `columns` names to 1, if it lies in that range."""
    cdef Py_ssize_t row, width = out.shape[out.ndim - 1], rows = cnp.PyArray_SIZE(out) // width
    cdef Py_ssize_t size = cnp.PyArray_ITEMSIZE(out)
    cdef char* target = writable(out, rows * width)
    cdef cnp.ndarray chosen = plain_array(columns, cnp.NPY_INT64, rows)
    cdef cnp.ndarray one = np.ones(1, out.dtype)
    cdef int64_t column
    for row in range(rows):
        column = (<int64_t*>chosen.data)[row]
        if max(first, 0) <= column < min(stop, width):
            if size == 4:  # the usual size, without a call
                memcpy(target + (row * width + column) * 4, one.data, 4)
            else:
                memcpy(target + (row * width + column) * size, one.data, size)


def sum_deviations(values, counted, center):
    """Return float64 `[2, width]`: the sums of the counted rows' deviations, and of their squares.

    `center` has the shape of one row. `counted` is bool, with an entry for each row.
    """
    cdef Py_ssize_t rows = counted.size, width = center.size
    cdef cnp.ndarray data = plain_array(values, cnp.NPY_FLOAT32, rows * width)
    cdef cnp.ndarray flags = plain_array(counted, cnp.NPY_BOOL, rows)
    cdef cnp.ndarray middle = plain_array(center, cnp.NPY_FLOAT32, width)
    cdef cnp.ndarray block = np.empty((2, width), np.float32), sums = np.zeros((2, width))
    (sum_deviations_avx2 if avx2 else sum_deviations_portable)(
        <float*>data.data, <uint8_t*>flags.data, rows, width, <float*>middle.data,
        <float*>block.data, <double*>sums.data)
    return sums


def standardize(values, alive, mean, scale, float clip, cnp.ndarray out not None):
    """Fill `out`, float32, with `(values - mean) * scale`, clipped. The dead's blank rows stay."""
    cdef Py_ssize_t rows = alive.size, width = mean.size
    cdef cnp.ndarray data = plain_array(values, cnp.NPY_FLOAT32, rows * width)
    cdef cnp.ndarray flags = plain_array(alive, cnp.NPY_BOOL, rows)
    cdef cnp.ndarray middle = plain_array(mean, cnp.NPY_FLOAT32, width)
    cdef cnp.ndarray factor = plain_array(scale, cnp.NPY_FLOAT32, width)
    if cnp.PyArray_TYPE(out) != cnp.NPY_FLOAT32:
        raise ValueError(f"expected an array of float32, not of {out.dtype}")
    (standardize_avx2 if avx2 else standardize_portable)(
        <float*>data.data, <uint8_t*>flags.data, rows, width, <float*>middle.data,
        <float*>factor.data, clip, <float*>writable(out, rows * width))
    return out
