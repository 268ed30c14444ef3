"""Checks the caller's actions on their way into the block, and draws random legal ones."""

import numpy as np

cimport cython
cimport numpy as cnp
from libc.math cimport isfinite, log
from libc.stdint cimport int8_t, int16_t, int32_t, int64_t, uint8_t, uint64_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.game cimport Rng, random_below, random_bits, random_normal, random_uniform


cdef extern from "Python.h":
    const bint PY_LITTLE_ENDIAN

cnp.import_array()

cdef enum:
    PASS, RAISE, REPLACE

ILLEGAL_POLICIES = ("pass", "raise", "replace")


cdef inline void put_integer(char* target, Py_ssize_t at, int size, int64_t value) noexcept nogil:
    if size == 8:
        (<int64_t*>target)[at] = value
    elif size == 4:
        (<int32_t*>target)[at] = <int32_t>value
    elif size == 2:
        (<int16_t*>target)[at] = <int16_t>value
    else:
        (<int8_t*>target)[at] = <int8_t>value


cdef inline bint any_nan(const cython.floating* values, Py_ssize_t count) noexcept nogil:
    cdef int found = 0
    cdef Py_ssize_t i
    for i in range(count):
        found |= values[i] != values[i]
    return found


cdef uint8_t* bytes_of(object array, Py_ssize_t size) except NULL:
    """The data of one of our own C-contiguous arrays, after making sure that it is one."""
    if not (cnp.PyArray_Check(array) and cnp.PyArray_IS_C_CONTIGUOUS(array)
            and cnp.PyArray_NBYTES(array) == size):
        raise ValueError(f"expected a C-contiguous array of {size} bytes, not {array!r}")
    return <uint8_t*>cnp.PyArray_DATA(array)


def draw_seed(generator):
    """Advance `generator`, four uint64, and return a seed for another."""
    return random_bits(<Rng*>bytes_of(generator, sizeof(Rng))) >> 32


cdef class Leaf:
    """One array of a cohort's actions, `[env, agent in cohort, ...]`.

    `store` returns None, or `(flat index, what is wrong)` for the first bad action.
    """

    cdef readonly cnp.dtype dtype
    #: What `store` reads.
    cdef readonly cnp.dtype source_dtype
    cdef readonly tuple shape  # without the env axis
    cdef Py_ssize_t first_slot, agents, size, all_agents

    def __init__(self, dtype, source_dtype, shape, first_slot, all_agents):
        self.dtype, self.source_dtype = np.dtype(dtype), np.dtype(source_dtype)
        self.shape = tuple(shape)
        self.agents, self.size = shape[0], np.prod(shape[1:], dtype=int)
        self.first_slot, self.all_agents = first_slot, all_agents

    def is_ready(self, value, Py_ssize_t envs):
        """Whether `store` can read `value` as it is."""
        if not (cnp.PyArray_CheckExact(value) and cnp.PyArray_ISCARRAY_RO(value)
                and cnp.PyArray_TYPE(value) == self.source_dtype.num
                and cnp.PyArray_NDIM(value) == len(self.shape) + 1
                and cnp.PyArray_DIM(value, 0) == envs):
            return False
        cdef int axis
        for axis in range(len(self.shape)):
            if cnp.PyArray_DIM(value, axis + 1) != self.shape[axis]:
                return False
        return True


@cython.final
cdef class IntegerLeaf(Leaf):
    """Discrete, MultiDiscrete, MultiBinary or an integer Box."""

    # [agent, element], inclusive: what is accepted, and what is drawn from.
    cdef const int64_t[:, ::1] least, most, low, high
    # [element]: where its part starts in an agent's mask and how wide it is; 0 wide if unmasked.
    cdef const int64_t[::1] mask_starts, mask_counts
    cdef Py_ssize_t mask_width
    cdef bint uniform, maskable

    def __init__(self, dtype, shape, first_slot, all_agents, accepted, drawn, mask_parts):
        Leaf.__init__(self, dtype, np.int64, shape, first_slot, all_agents)
        self.least, self.most = accepted
        self.low, self.high = drawn
        self.mask_starts, self.mask_counts, self.mask_width = mask_parts
        self.maskable = np.any(self.mask_counts)
        self.uniform = self.size and all(len(np.unique(bound)) == 1 for bound in accepted)

    def store(self, source, target, active, masks, int policy):
        cdef Py_ssize_t envs = len(source), count = envs * self.agents * self.size
        cdef int itemsize = self.dtype.itemsize
        cdef const int64_t* given = <int64_t*>bytes_of(source, count * 8)
        cdef char* out = <char*>bytes_of(target, count * itemsize)
        cdef const uint8_t* acts = bytes_of(active, envs * self.all_agents)
        cdef const uint8_t* legal = NULL
        if masks is not None and policy != PASS and self.maskable:
            legal = bytes_of(masks, envs * self.agents * self.mask_width)
        elif (self.uniform and itemsize == 8 and memchr(acts, 0, envs * self.all_agents) == NULL
              and self.copy_in_range(given, <int64_t*>out, count)):
            return None

        cdef Py_ssize_t env, agent, element, at = 0
        cdef int64_t value, least
        cdef const uint8_t* part
        cdef const uint8_t* first
        cdef bint acting, inside
        for env in range(envs):
            for agent in range(self.agents):
                acting = acts[env * self.all_agents + self.first_slot + agent]
                for element in range(self.size):
                    value, least = given[at], self.least[agent, element]
                    inside = least <= value <= self.most[agent, element]
                    if not acting:
                        value = least if self.maskable else 0
                    elif legal == NULL:
                        if not inside:
                            return at, "range"
                    else:
                        part = legal + self.mask_starts[element]
                        if not (inside and part[value - least]):
                            # Padding is out of this agent's range, but only masked in the batch.
                            if not least <= value < least + self.mask_counts[element]:
                                return at, "range"
                            if policy == RAISE:
                                return at, "masked"
                            first = <uint8_t*>memchr(part, 1, self.mask_counts[element])
                            value = least + (first - part if first != NULL else 0)
                    put_integer(out, at, itemsize, value)
                    at += 1
                if legal != NULL:
                    legal += self.mask_width
        return None

    cdef bint copy_in_range(self, const int64_t* given, int64_t* out, Py_ssize_t count) noexcept:
        # A difference is negative where a bound is broken, and OR gathers the sign bits.
        cdef uint64_t least = self.least[0, 0], most = self.most[0, 0], signs = 0
        cdef Py_ssize_t i
        for i in range(count):
            out[i] = given[i]
            signs |= (<uint64_t>given[i] - least) | (most - <uint64_t>given[i])
        return signs >> 63 == 0

    def sample(self, active, masks, generator):
        cdef Py_ssize_t envs = len(active), env, agent, element, at = 0
        cdef Rng* rng = <Rng*>bytes_of(generator, sizeof(Rng))
        cdef const uint8_t* acts = bytes_of(active, envs * self.all_agents)
        cdef const uint8_t* legal = NULL
        if masks is not None and self.maskable:
            legal = bytes_of(masks, envs * self.agents * self.mask_width)
        result = np.empty((envs, *self.shape), self.dtype)
        cdef char* out = <char*>cnp.PyArray_DATA(result)
        cdef int itemsize = self.dtype.itemsize
        cdef uint64_t value, span
        for env in range(envs):
            for agent in range(self.agents):
                for element in range(self.size):
                    value = self.low[agent, element]
                    if not acts[env * self.all_agents + self.first_slot + agent]:
                        pass
                    elif legal != NULL:
                        value += draw_legal(
                            rng, legal + self.mask_starts[element], self.mask_counts[element])
                    else:
                        span = <uint64_t>self.high[agent, element] - value + 1
                        value += random_below(rng, span) if span else random_bits(rng)
                    put_integer(out, at, itemsize, value)
                    at += 1
                if legal != NULL:
                    legal += self.mask_width
        return result


cdef inline uint64_t eight_entries(
    const uint8_t* mask, Py_ssize_t start, Py_ssize_t width
) noexcept nogil:
    """Return a byte for each entry from `start`, lowest first. Those beyond `width` are zero."""
    cdef Py_ssize_t inside = min(start, width - 8)
    cdef uint64_t entries
    memcpy(&entries, mask + inside, 8)
    return entries >> 8 * (start - inside)


cdef inline uint64_t draw_by_words(Rng* rng, const uint8_t* mask, Py_ssize_t width) noexcept nogil:
    """Do as `draw_legal`, eight entries at a time, for a width from 8 to 127."""
    # Multiplying by `ones` turns bytes into their running sums, the last of which is the total.
    cdef uint64_t ones = 0x0101010101010101ULL, total = 0, sums = 0, passed = 0, chosen
    cdef Py_ssize_t start
    for start in range(0, width, 8):
        total += eight_entries(mask, start, width)
    if total == 0:
        return 0
    # A byte keeps its top bit through the subtraction if its running sum is at most the choice.
    chosen = (random_below(rng, total * ones >> 56) | 0x80) * ones
    for start in range(0, width, 8):
        sums = (eight_entries(mask, start, width) + (sums >> 56)) * ones
        passed += (chosen - sums) >> 7 & ones
    return passed * ones >> 56


cdef inline uint64_t draw_legal(Rng* rng, const uint8_t* mask, Py_ssize_t width) noexcept nogil:
    """Choose uniformly among the set entries, without branches, as masks are unpredictable."""
    if PY_LITTLE_ENDIAN and 8 <= width < 128:
        return draw_by_words(rng, mask, width)
    cdef uint64_t count = 0, seen = 0, position = 0, chosen
    cdef Py_ssize_t i
    for i in range(width):
        count += mask[i]
    if count == 0:
        return 0
    chosen = random_below(rng, count)
    for i in range(width):
        seen += mask[i]
        position += seen <= chosen
    return position


cdef inline double between(double low, double high, double share) noexcept nogil:
    return min(high, max(low, low * (1 - share) + high * share))


cdef void draw_bounded(
    Rng* shared_rng, const double* low, const double* high, Py_ssize_t width, Py_ssize_t rows,
    float* out,
) noexcept nogil:
    """Fill `[rows, width]` from finite bounds, each `[width]`."""
    cdef Rng rng = shared_rng[0]  # A local copy stays in registers.
    cdef double[64] shares  # They are drawn first, so that the loop that scales them vectorises.
    cdef Py_ssize_t start, count, i
    for _ in range(rows):
        for start in range(0, width, 64):
            count = min(64, width - start)
            for i in range(count):
                shares[i] = random_uniform(&rng, 0, 1)
            for i in range(count):
                out[i] = <float>between(low[start + i], high[start + i], shares[i])
            out += count
    shared_rng[0] = rng


@cython.final
cdef class FloatLeaf(Leaf):
    """A Box of floats."""

    cdef const double[:, ::1] low, high  # [agent, element]
    cdef bint bounded

    def __init__(self, dtype, shape, first_slot, all_agents, drawn):
        Leaf.__init__(self, dtype, dtype, shape, first_slot, all_agents)
        self.low, self.high = drawn
        self.bounded = self.size and np.isfinite(drawn).all()

    def store(self, source, target, active, masks, int policy):
        cdef Py_ssize_t envs = len(source), count = envs * self.agents * self.size, env, agent
        cdef Py_ssize_t itemsize = self.dtype.itemsize, width = self.size * itemsize
        cdef uint8_t* out = bytes_of(target, count * itemsize)
        cdef const uint8_t* acts = bytes_of(active, envs * self.all_agents)
        memcpy(out, bytes_of(source, count * itemsize), count * itemsize)
        if memchr(acts, 0, envs * self.all_agents) != NULL:
            for env in range(envs):
                for agent in range(self.agents):
                    if not acts[env * self.all_agents + self.first_slot + agent]:
                        memset(out + (env * self.agents + agent) * width, 0, width)
        if itemsize == 4 and not any_nan(<float*>out, count):
            return None
        if itemsize == 8 and not any_nan(<double*>out, count):
            return None
        found = np.flatnonzero(np.isnan(target))
        return (int(found[0]), "nan") if len(found) else None

    def sample(self, active, masks, generator):
        """Uniform, exponential or normal as a Box has two bounds, one or none."""
        cdef Py_ssize_t envs = len(active), agent, element
        cdef Rng* rng = <Rng*>bytes_of(generator, sizeof(Rng))
        if self.bounded and self.dtype == np.float32:
            result = np.empty((envs, *self.shape), np.float32)
            draw_bounded(rng, &self.low[0, 0], &self.high[0, 0], self.agents * self.size, envs,
                         <float*>cnp.PyArray_DATA(result))
            return result
        result = np.empty((envs, *self.shape), np.float64)
        cdef double* out = <double*>cnp.PyArray_DATA(result)
        cdef double low, high, share
        for _ in range(envs):
            for agent in range(self.agents):
                for element in range(self.size):
                    low, high = self.low[agent, element], self.high[agent, element]
                    share = random_uniform(rng, 0, 1)
                    if isfinite(low) and isfinite(high):
                        out[0] = between(low, high, share)
                    elif isfinite(low):
                        out[0] = low - log(1 - share)
                    elif isfinite(high):
                        out[0] = high + log(1 - share)
                    else:
                        out[0] = random_normal(rng)
                    out += 1
        return result.astype(self.dtype, copy=False)
