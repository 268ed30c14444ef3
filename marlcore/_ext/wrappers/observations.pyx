"""The passes over observations that stacking, joining and normalising them take.

Arrays that are written must be C-contiguous. Their leading axes count the rows.
"""

import numpy as np

cimport numpy as cnp
from libc.math cimport isfinite, sqrt
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy

from marlcore._ext.arrays cimport plain_array

cnp.import_array()


cdef extern from "normalization.h" nogil:
    bint mc_use_avx2()
    void mc_prefetch(const void*, size_t)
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


cdef enum:
    AHEAD = 2048  # bytes; the hardware stops fetching ahead at the end of each page

cdef bint avx2 = mc_use_avx2()
cdef object FLOAT32 = np.dtype(np.float32), FLOAT64 = np.dtype(np.float64)
cdef double epsilon = 1e-8
#: Added to a variance.
EPSILON = epsilon


cdef char* writable(cnp.ndarray array, Py_ssize_t size, dtype=None) except NULL:
    if dtype is not None and array.dtype != dtype:
        raise ValueError(f"expected an array of {dtype}, not of {array.dtype}")
    if not cnp.PyArray_ISCARRAY(array) or cnp.PyArray_SIZE(array) != size or array.dtype.hasobject:
        raise ValueError(f"expected a writable, C-contiguous array of {size} numbers")
    return array.data


cdef inline void read_stack(
    char* target, const char* ring, Py_ssize_t step, Py_ssize_t n, Py_ssize_t frame_bytes
) noexcept:
    cdef Py_ssize_t newer = (step % n + 1) * frame_bytes, older = n * frame_bytes - newer
    memcpy(target, ring + newer, older)
    memcpy(target + older, ring, newer)


def push_frames(cnp.ndarray ring not None, frames, steps, rows, cnp.ndarray out=None):
    """Put the `frames` of the envs in `rows` into `ring`, `[env, agent, n, ...]`.

    Frame t of an episode goes to place t % n, and frame 0 to every place. `out`, which is like
    `ring`, gets those envs' stacks, oldest first, while they are in the cache.
    """
    cdef Py_ssize_t envs = ring.shape[0], agents = ring.shape[1], n = ring.shape[2]
    cdef Py_ssize_t env, slot, place, nbytes = cnp.PyArray_NBYTES(ring) // (envs * agents * n)
    cdef char* kept = writable(ring, cnp.PyArray_SIZE(ring))
    cdef char* stacks = NULL
    if out is not None:
        stacks = writable(out, cnp.PyArray_SIZE(ring), ring.dtype)
    cdef cnp.ndarray new = plain_array(frames, cnp.PyArray_TYPE(ring), cnp.PyArray_SIZE(ring) // n)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, envs)
    cdef cnp.ndarray chosen = plain_array(rows, cnp.NPY_BOOL, envs)
    cdef Py_ssize_t step, first, at
    for env in range(envs):
        if not chosen.data[env]:
            continue
        step = max(0, (<int32_t*>clock.data)[env])
        first = step % n
        for slot in range(env * agents, (env + 1) * agents):
            at = slot * n * nbytes
            if stacks != NULL and n * nbytes <= AHEAD:
                mc_prefetch(kept + at + AHEAD, n * nbytes)
                mc_prefetch(stacks + at + AHEAD, n * nbytes)
            for place in range(first, first + 1 if step else n):
                memcpy(kept + at + place * nbytes, new.data + slot * nbytes, nbytes)
            if stacks != NULL:
                read_stack(stacks + at, kept + at, first, n, nbytes)
    return out


def read_stacks(cnp.ndarray ring not None, steps, envs, cnp.ndarray out not None):
    """Copy those envs' frames from `ring` to `out`, oldest first. `steps` is of the newest."""
    cdef Py_ssize_t i, _, count = len(out), agents = ring.shape[1], n = ring.shape[2]
    cdef Py_ssize_t stack_bytes = cnp.PyArray_NBYTES(ring) // (ring.shape[0] * agents)
    cdef Py_ssize_t env, step
    cdef const char* source
    writable(ring, cnp.PyArray_SIZE(ring))
    cdef char* target = writable(out, cnp.PyArray_SIZE(ring) // ring.shape[0] * count, ring.dtype)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, count)
    cdef cnp.ndarray chosen = plain_array(envs, cnp.NPY_INTP, count)
    for i in range(count):
        env = (<cnp.npy_intp*>chosen.data)[i]
        if not 0 <= env < ring.shape[0]:
            raise IndexError(f"there is no env {env}")
        step = max(0, (<int32_t*>clock.data)[i])
        source = ring.data + env * agents * stack_bytes
        for _ in range(agents):
            read_stack(target, source, step, n, stack_bytes // n)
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


def add_samples(values, counted, cnp.ndarray count, cnp.ndarray mean, cnp.ndarray var):
    """Update float64 running moments in place with the float32 rows that `counted` marks.

    `mean` and `var` have the shape of one row. Returns False, and changes nothing, if a counted
    value is not finite.
    """
    cdef Py_ssize_t i, added = 0, first = 0, rows = counted.size, width = mean.size
    cdef cnp.ndarray data = plain_array(values, cnp.NPY_FLOAT32, rows * width)
    cdef cnp.ndarray flags = plain_array(counted, cnp.NPY_BOOL, rows)
    cdef double* seen = <double*>writable(count, 1, FLOAT64)
    cdef double* means = <double*>writable(mean, width, FLOAT64)
    cdef double* variances = <double*>writable(var, width, FLOAT64)
    for i in range(rows):
        added += flags.data[i] != 0
    if not added:
        return True
    while not flags.data[first]:
        first += 1
    cdef cnp.ndarray scratch = np.empty(3 * width, FLOAT32), totals = np.zeros(2 * width)
    cdef float* center = <float*>scratch.data
    cdef double* sums = <double*>totals.data
    # Deviations from a nearby point lose no digits, however far from zero the values lie.
    for i in range(width):
        center[i] = <float>means[i] if seen[0] else (<float*>data.data)[first * width + i]
    (sum_deviations_avx2 if avx2 else sum_deviations_portable)(
        <float*>data.data, <uint8_t*>flags.data, rows, width, center, center + width, sums)
    for i in range(2 * width):
        if not isfinite(sums[i]):
            return False
    cdef double shift, gap, spread, share = added / (seen[0] + added)
    for i in range(width):
        shift = sums[i] / added
        gap, spread = center[i] + shift - means[i], sums[width + i] / added - shift * shift
        variances[i] = (1 - share) * (variances[i] + share * gap * gap) + share * max(spread, 0)
        means[i] += share * gap
    seen[0] += added
    return True


def standardize(values, alive, mean, var, float clip, cnp.ndarray out not None):
    """Fill `out`, float32, with clipped standard scores. The dead's blank rows stay."""
    cdef Py_ssize_t i, rows = alive.size, width = mean.size
    cdef cnp.ndarray data = plain_array(values, cnp.NPY_FLOAT32, rows * width)
    cdef cnp.ndarray flags = plain_array(alive, cnp.NPY_BOOL, rows)
    cdef cnp.ndarray means = plain_array(mean, cnp.NPY_FLOAT64, width)
    cdef cnp.ndarray variances = plain_array(var, cnp.NPY_FLOAT64, width)
    cdef cnp.ndarray scratch = np.empty(2 * width, FLOAT32)
    cdef float* center = <float*>scratch.data
    for i in range(width):
        center[i] = <float>(<double*>means.data)[i]
        center[width + i] = <float>(1 / sqrt((<double*>variances.data)[i] + epsilon))
    (standardize_avx2 if avx2 else standardize_portable)(
        <float*>data.data, <uint8_t*>flags.data, rows, width, center, center + width, clip,
        <float*>writable(out, rows * width, FLOAT32))
    return out
