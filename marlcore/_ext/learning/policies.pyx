"""What goes into a policy's network, and what is done with its outputs."""

import numpy as np

cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t

from marlcore._ext.learning.scratch cimport Scratch, active_rows, blank_elsewhere, new_floats

cnp.import_array()


cdef extern from "choices.h" nogil:
    enum: TILE
    ctypedef struct mc_rng:
        pass
    ctypedef struct choice_table:
        const float* logits
        const uint8_t* mask
        const int64_t* counts
        const int64_t* places
        int64_t rows, width, parts, options
    bint mc_use_avx2()
    int64_t draw_choices(const choice_table*, int, float*, mc_rng*, int64_t*, float*)
    int64_t best_choices(const choice_table*, double, mc_rng*, int64_t*)
    int64_t judge_choices(const choice_table*, int, float*, const int64_t*, float*, float*)
    void differentiate_choices(
        const choice_table*, float*, const int64_t*, const float*, const float*, float*)


cdef extern from "standardising.h" nogil:
    ctypedef struct standardising:
        const void* values
        const int64_t* frames
        const uint8_t* alive
        int64_t count, slots, first_slot, agents, width, names
        const void* mean
        const void* scale
        float clip
        float* out
    void standardise_frames(const standardising*, int, int)


cdef bint avx2 = mc_use_avx2()


cdef class Choices:
    """`logits`, `[..., width]`, whose first columns are parts with these `counts` of options.

    Rows that are not `active` are not read, and give zeros. See choices.h.
    """

    cdef choice_table table
    cdef Scratch scratch
    cdef cnp.ndarray places
    cdef tuple lead
    cdef int64_t all_rows
    cdef float* softmax  # of every tile, once `judge` has been called
    cdef const int64_t* chosen

    def __init__(self, cnp.ndarray logits not None, mask, counts, active=None):
        cdef Scratch scratch = Scratch()
        cdef choice_table* table = &self.table
        cdef int64_t part
        table.parts, table.options = len(counts), 0
        table.counts = <int64_t*>scratch.data_of(counts, cnp.NPY_INT64, table.parts)
        for part in range(table.parts):
            if not 0 < table.counts[part] < 2**31:
                raise ValueError(f"a choice cannot have {table.counts[part]} options")
            table.options += table.counts[part]
        if not logits.ndim or logits.shape[logits.ndim - 1] < max(table.options, 1):
            raise ValueError(f"expected rows of {table.options} logits, not {np.shape(logits)}")
        table.width = logits.shape[logits.ndim - 1]
        self.scratch, self.lead = scratch, np.shape(logits)[:logits.ndim - 1]
        self.all_rows = cnp.PyArray_SIZE(logits) // table.width
        table.logits = <float*>scratch.data_of(logits, cnp.NPY_FLOAT32, cnp.PyArray_SIZE(logits))
        if mask is not None:
            table.mask = <uint8_t*>scratch.data_of(
                mask, cnp.NPY_BOOL, self.all_rows * table.options)
        self.places = active_rows(active, self.all_rows)
        table.places, table.rows = <int64_t*>self.places.data, len(self.places)

    cdef float* room(self, int64_t tiles) except NULL:
        return self.scratch.floats(tiles * TILE * (2 * self.table.options + self.table.parts))

    def draw(self, generator):
        """Return int64 `[..., part]`, drawn from the softmax, and each row's log-probability."""
        cdef cnp.ndarray choices = np.zeros((*self.lead, self.table.parts), np.int64)
        cdef cnp.ndarray log_prob = np.zeros(self.lead, np.float32)
        require_good(draw_choices(
            &self.table, avx2, self.room(1), rng_of(generator), <int64_t*>choices.data,
            <float*>log_prob.data))
        return choices, log_prob

    def best(self, double epsilon, generator):
        """Return int64 `[..., part]`: the best options, or with chance `epsilon` any legal ones."""
        cdef cnp.ndarray choices = np.zeros((*self.lead, self.table.parts), np.int64)
        require_good(best_choices(&self.table, epsilon, rng_of(generator), <int64_t*>choices.data))
        return choices

    def judge(self, choices):
        """Return each row's log-probability of `choices`, `[..., part]`, and its entropy."""
        cdef cnp.ndarray log_prob = np.zeros(self.lead, np.float32)
        cdef cnp.ndarray entropy = np.zeros(self.lead, np.float32)
        cdef float* softmax = self.room((self.table.rows + TILE - 1) // TILE)
        cdef const int64_t* chosen = <int64_t*>self.scratch.data_of(
            np.array(choices), cnp.NPY_INT64, self.all_rows * self.table.parts)
        cdef int64_t bad
        with nogil:
            bad = judge_choices(
                &self.table, avx2, softmax, chosen, <float*>log_prob.data, <float*>entropy.data)
        require_good(bad)
        self.softmax, self.chosen = softmax, chosen
        return log_prob, entropy

    def gradient(self, by_log_prob, by_entropy):
        """Return the gradient by the logits, from those by the two results of `judge`."""
        if self.softmax == NULL:
            raise RuntimeError("there is no gradient before judge() is called")
        cdef Scratch scratch = Scratch()
        cdef float* slope = <float*>scratch.data_of(by_log_prob, cnp.NPY_FLOAT32, self.all_rows)
        cdef float* bonus = <float*>scratch.data_of(by_entropy, cnp.NPY_FLOAT32, self.all_rows)
        cdef cnp.ndarray out = blank_elsewhere(self.lead, self.table.width, self.places)
        with nogil:
            differentiate_choices(
                &self.table, self.softmax, self.chosen, slope, bonus, <float*>out.data)
        return out


cdef require_good(int64_t row):
    if row >= 0:
        raise ValueError(f"row {row} has no legal option, or an output that is not finite")


cdef mc_rng* rng_of(cnp.ndarray generator) except NULL:
    if generator is None or not cnp.PyArray_ISCARRAY(generator) or generator.nbytes != 32:
        raise ValueError("a generator is a writable array of four uint64")
    return <mc_rng*>generator.data


def standardise(
    cnp.ndarray values not None, frames, alive, int64_t first_slot, int64_t agents,
    cnp.ndarray mean not None, cnp.ndarray scale not None, float clip, bint names
):
    """Take some `frames` and slots of `values`, `[frame, slot, width]`, standardised and clipped.

    Returns float32 `[*frames.shape, agent, inputs]`, with zeros where not `alive`. With `names`,
    each row ends in a one-hot of its agent. Doubles are centred before they are rounded.
    """
    cdef int kind = cnp.PyArray_TYPE(values)
    cdef int wide = cnp.NPY_FLOAT64 if kind == cnp.NPY_FLOAT64 else cnp.NPY_FLOAT32
    if kind not in (cnp.NPY_UINT8, cnp.NPY_FLOAT32, cnp.NPY_FLOAT64) or values.ndim != 3:
        raise ValueError(f"expected frames of rows, not {values.dtype} {np.shape(values)}")
    if not (0 <= first_slot <= values.shape[1] and 0 <= agents <= values.shape[1] - first_slot):
        raise IndexError(f"there are not {agents} slots from {first_slot}")
    cdef Scratch scratch = Scratch()
    cdef standardising job
    cdef int64_t i
    job.count, job.slots, job.width = np.size(frames), values.shape[1], values.shape[2]
    job.first_slot, job.agents, job.names, job.clip = first_slot, agents, agents * names, clip
    job.values = scratch.data_of(values, kind, cnp.PyArray_SIZE(values))
    job.frames = <int64_t*>scratch.data_of(frames, cnp.NPY_INT64, job.count)
    job.mean = scratch.data_of(cnp.PyArray_Cast(mean, wide), wide, job.width)
    job.scale = scratch.data_of(cnp.PyArray_Cast(scale, wide), wide, job.width)
    job.alive = NULL
    if alive is not None:
        job.alive = <uint8_t*>scratch.data_of(alive, cnp.NPY_BOOL, job.count * agents)
    for i in range(job.count):
        if not 0 <= job.frames[i] < values.shape[0]:
            raise IndexError(f"there is no frame {job.frames[i]}")
    cdef cnp.ndarray out = new_floats((*np.shape(frames), agents, job.width + job.names))
    cdef int item_bytes = cnp.PyArray_ITEMSIZE(values)
    job.out = <float*>out.data
    with nogil:
        standardise_frames(&job, item_bytes, avx2)
    return out
