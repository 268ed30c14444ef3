"""What goes into a policy's network, and what is done with its outputs. See choices.h."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from marlcore._ext.arrays cimport plain_array

cnp.import_array()


cdef extern from "choices.h" nogil:
    enum: TILE
    ctypedef struct mc_rng:
        pass
    ctypedef struct choice_table:
        const float* logits
        const uint8_t* mask
        const int64_t* counts
        int64_t rows, width, parts, options
        void* logs
        void* chances
        void* entropy
    ctypedef struct ppo_terms:
        const int64_t* choices
        const float* advantage
        float* slope
        float clip, entropy_weight, scale
        double entropy, divergence
    bint mc_use_avx2()
    int64_t draw_choices(const choice_table*, int, mc_rng*, int64_t*, float*)
    int64_t best_choices(const choice_table*, double, mc_rng*, int64_t*)
    int64_t ppo_gradient(const choice_table*, int, ppo_terms*, float*)
    void gather_portable(
        const float*, int64_t, const int64_t*, int64_t, const float*, const float*, float, int64_t,
        float*)
    void gather_avx2(
        const float*, int64_t, const int64_t*, int64_t, const float*, const float*, float, int64_t,
        float*)


cdef bint avx2 = mc_use_avx2()


cdef class Choices:
    """`logits`, `[row, width]`, whose first columns are parts with these `counts` of options."""

    cdef choice_table table
    cdef list arrays  # those that the table points into

    def __init__(self, cnp.ndarray logits not None, mask, counts):
        cdef cnp.ndarray sizes = plain_array(counts, cnp.NPY_INT64, len(counts)), legal = None
        cdef choice_table* table = &self.table
        cdef int64_t part
        table.counts, table.parts = <int64_t*>sizes.data, len(counts)
        for part in range(table.parts):
            if not 0 < table.counts[part] < 2**31:
                raise ValueError(f"a choice cannot have {table.counts[part]} options")
            table.options += table.counts[part]
        if logits.ndim != 2 or logits.shape[1] < table.options:
            raise ValueError(f"expected rows of {table.options} logits, not {np.shape(logits)}")
        logits = plain_array(logits, cnp.NPY_FLOAT32, cnp.PyArray_SIZE(logits))
        table.logits, table.rows, table.width = <float*>logits.data, len(logits), logits.shape[1]
        if mask is not None:
            legal = plain_array(mask, cnp.NPY_BOOL, table.rows * table.options)
            table.mask = <uint8_t*>legal.data
        cdef cnp.ndarray room = np.empty((2 * table.options + table.parts, TILE), np.float32)
        table.logs = <void*>room.data
        table.chances = <void*>(<float*>room.data + TILE * table.options)
        table.entropy = <void*>(<float*>room.data + 2 * TILE * table.options)
        self.arrays = [logits, legal, sizes, room]

    def draw(self, generator):
        """Return int64 `[row, part]`, drawn from the softmax, and each row's log-probability."""
        cdef cnp.ndarray choices = np.empty((self.table.rows, self.table.parts), np.int64)
        cdef cnp.ndarray log_prob = np.empty(self.table.rows, np.float32)
        require_good(draw_choices(
            &self.table, avx2, rng_of(generator), <int64_t*>choices.data, <float*>log_prob.data))
        return choices, log_prob

    def best(self, double epsilon, generator):
        """Return int64 `[row, part]`: the best options, or with chance `epsilon` any legal ones."""
        cdef cnp.ndarray choices = np.empty((self.table.rows, self.table.parts), np.int64)
        require_good(best_choices(&self.table, epsilon, rng_of(generator), <int64_t*>choices.data))
        return choices

    def ppo_gradient(
        self, choices, advantage, offset, float clip, float entropy_weight, float scale
    ):
        """Differentiate `scale` times the sum of PPO's loss over the rows.

        `offset` plus the log-probability of `choices` is the log of PPO's ratio. Returns the
        gradient by the logits, whose columns after the parts are not filled; that by each row's
        log-probability; and the sums of the entropy and of the estimated KL divergence.
        """
        cdef int64_t bad, rows = self.table.rows
        cdef cnp.ndarray chosen = plain_array(choices, cnp.NPY_INT64, rows * self.table.parts)
        cdef cnp.ndarray gains = plain_array(advantage, cnp.NPY_FLOAT32, rows)
        cdef cnp.ndarray slope = plain_array(offset, cnp.NPY_FLOAT32, rows).copy()
        cdef cnp.ndarray gradient = np.empty((rows, self.table.width), np.float32)
        cdef ppo_terms terms = ppo_terms(
            <int64_t*>chosen.data, <float*>gains.data, <float*>slope.data, clip, entropy_weight,
            scale, 0, 0)
        with nogil:
            bad = ppo_gradient(&self.table, avx2, &terms, <float*>gradient.data)
        require_good(bad)
        return gradient, slope, terms.entropy, terms.divergence


cdef require_good(int64_t row):
    if row >= 0:
        raise ValueError(f"row {row} has no legal option, or an output that is not finite")


cdef mc_rng* rng_of(cnp.ndarray generator) except NULL:
    if generator is None or not cnp.PyArray_ISCARRAY(generator) or generator.nbytes != 32:
        raise ValueError("a generator is a writable array of four uint64")
    return <mc_rng*>generator.data


def gather(cnp.ndarray values not None, rows, mean, scale, float clip, int64_t names):
    """Take those `rows` of `values`, `[row, width]`, standardised and clipped, as float32.

    Each gains a one-hot of its index modulo `names`, which tells the agents of an env apart.
    """
    if values.ndim != 2 or names < 0:
        raise ValueError(f"expected rows of numbers, not an array of {np.shape(values)}")
    cdef int64_t i, count = len(rows), width = values.shape[1]
    cdef cnp.ndarray source = plain_array(values, cnp.NPY_FLOAT32, len(values) * width)
    cdef cnp.ndarray indices = plain_array(rows, cnp.NPY_INT64, count)
    cdef cnp.ndarray shift = plain_array(mean, cnp.NPY_FLOAT32, width)
    cdef cnp.ndarray factor = plain_array(scale, cnp.NPY_FLOAT32, width)
    cdef cnp.ndarray out = np.empty((count, width + names), np.float32)
    cdef const int64_t* at = <int64_t*>indices.data
    for i in range(count):
        if not 0 <= at[i] < values.shape[0]:
            raise IndexError(f"there is no row {at[i]}")
    with nogil:
        (gather_avx2 if avx2 else gather_portable)(
            <float*>source.data, width, at, count, <float*>shift.data, <float*>factor.data, clip,
            names, <float*>out.data)
    return out
