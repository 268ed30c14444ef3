"""What wrappers do to `[env, agent]` arrays on every step. NumPy is slow on rows this short."""

cimport numpy as cnp
from libc.stdint cimport int32_t, int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.arrays cimport new_array, plain_array

cnp.import_array()


cdef char* table_of(cnp.ndarray array, int type_num) except NULL:
    """Point to an `[env, agent]` array that is changed in place. A memoryview is slow to take."""
    if array.ndim != 2 or cnp.PyArray_TYPE(array) != type_num or not cnp.PyArray_ISCARRAY(array):
        raise ValueError(f"expected a writable table by env and agent, not {array!r:.80}")
    return array.data


def replace_rows(cnp.ndarray array not None, rows, envs, agents=None):
    """A copy of `array`, `[env, agent, ...]`, with `rows[agent]` where `envs` and `agents` say.

    `envs` is bool `[env]`, and `agents` bool `[env, agent]` or None for all.
    """
    if array.ndim < 2 or array.dtype.hasobject:
        raise ValueError(f"expected numbers by env and agent, not {array!r:.80}")
    cdef cnp.ndarray result = cnp.PyArray_NewCopy(array, cnp.NPY_CORDER)
    cdef Py_ssize_t env, agent, slot, count = array.shape[1], slots = array.shape[0] * count
    if not slots:
        return result
    cdef cnp.ndarray value = plain_array(
        rows, cnp.PyArray_TYPE(array), cnp.PyArray_SIZE(array) // array.shape[0])
    cdef cnp.ndarray chosen = plain_array(envs, cnp.NPY_BOOL, array.shape[0])
    cdef const char* held = NULL
    if agents is not None:
        agents = plain_array(agents, cnp.NPY_BOOL, slots)
        held = <char*>cnp.PyArray_DATA(agents)
    cdef Py_ssize_t nbytes = cnp.PyArray_NBYTES(value) // count
    for env in range(array.shape[0]):
        if chosen.data[env]:
            for agent in range(count):
                slot = env * count + agent
                if held != NULL and not held[slot]:
                    continue
                if nbytes == 8:  # the usual sizes, without a call
                    memcpy(result.data + slot * 8, value.data + agent * 8, 8)
                elif nbytes == 4:
                    memcpy(result.data + slot * 4, value.data + agent * 4, 4)
                else:
                    memcpy(result.data + slot * nbytes, value.data + agent * nbytes, nbytes)
    return result


def count_clear(cnp.ndarray flags not None):
    """int64 `[...]`: how many of bool `[..., n]` are false."""
    if not flags.ndim:
        raise ValueError("the flags need an axis")
    flags = plain_array(flags, cnp.NPY_BOOL, cnp.PyArray_SIZE(flags))
    cdef cnp.ndarray counts = cnp.PyArray_SimpleNew(flags.ndim - 1, flags.shape, cnp.NPY_INT64)
    cdef Py_ssize_t row, i, width = flags.shape[flags.ndim - 1]
    cdef const uint8_t* data = <uint8_t*>flags.data
    cdef int32_t count
    for row in range(cnp.PyArray_SIZE(counts)):
        count = 0
        for i in range(width):
            count += data[row * width + i] == 0
        (<int64_t*>counts.data)[row] = count
    return counts


def ramp(steps, double length, Py_ssize_t agents):
    """float32 `[env, agents, 1]`: min(1, steps / length)."""
    cdef cnp.npy_intp[3] shape = [len(steps), agents, 1]
    cdef cnp.ndarray given = plain_array(steps, cnp.NPY_INT32, shape[0])
    cdef cnp.ndarray result = cnp.PyArray_SimpleNew(3, shape, cnp.NPY_FLOAT32)
    cdef Py_ssize_t env, agent
    cdef float share
    for env in range(shape[0]):
        share = <float>min(1.0, (<int32_t*>given.data)[env] / length)
        for agent in range(agents):
            (<float*>result.data)[env * agents + agent] = share
    return result


def count_returns(cnp.ndarray returns not None, reward, valid, done, steps):
    """Add the rewards to `returns`; give those of finished episodes, and zeros elsewhere.

    `steps` is of the frame that follows: where it is 0, the returns start again.
    """
    cdef double* sums = <double*>table_of(returns, cnp.NPY_FLOAT64)
    cdef Py_ssize_t env, i, envs = returns.shape[0], agents = returns.shape[1]
    cdef cnp.ndarray paid = plain_array(reward, cnp.NPY_FLOAT32, envs * agents)
    cdef cnp.ndarray real = plain_array(valid, cnp.NPY_BOOL, envs)
    cdef cnp.ndarray ended = plain_array(done, cnp.NPY_BOOL, envs)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, envs)
    cdef cnp.ndarray finished = new_array(paid.dtype, 2, returns.shape)
    memset(finished.data, 0, envs * agents * sizeof(float))
    for i in range(envs * agents):
        sums[i] += (<float*>paid.data)[i]
    for env in range(envs):
        if ended.data[env] and real.data[env]:
            for i in range(env * agents, (env + 1) * agents):
                (<float*>finished.data)[i] = <float>sums[i]
        if not (<int32_t*>clock.data)[env]:
            memset(sums + env * agents, 0, agents * sizeof(double))
    return finished


# The bits of an agent's role under a wrapper. Snapshots store them.
cdef enum:
    TOOK_PART = 1
    FLAGGED = 2
    FLAGGED_HERE = 4  # the flag was the wrapper's, not the env's


def has_wrapper_flags(cnp.ndarray roles not None):
    """Whether the wrapper has flagged an agent in some running episode."""
    cdef const uint8_t* role = <uint8_t*>table_of(roles, cnp.NPY_UINT8)
    cdef Py_ssize_t i
    cdef uint8_t bits = 0
    for i in range(roles.shape[0] * roles.shape[1]):
        bits |= role[i]
    return bits >= FLAGGED_HERE


def settle_flags(
    uint8_t[:, ::1] roles not None, cnp.npy_bool[:, ::1] terminated not None,
    cnp.npy_bool[:, ::1] truncated not None, given, alive, valid, done,
):
    """Let each agent keep one of a wrapper's flags, in place, and note them in `roles`.

    `given` marks the flags of the wrapped env, and `alive` is of the frame that follows. Returns
    bool `[env]`: the episodes in which the wrapper has left nobody to play, and the timeouts.
    """
    cdef Py_ssize_t env, i, envs = roles.shape[0], agents = roles.shape[1]
    if not terminated.shape[0] == truncated.shape[0] == envs or not (
        terminated.shape[1] == truncated.shape[1] == agents
    ):
        raise ValueError(f"expected flags of {envs} envs and {agents} agents")
    cdef cnp.ndarray theirs = plain_array(given, cnp.NPY_BOOL, envs * agents)
    cdef cnp.ndarray living = plain_array(alive, cnp.NPY_BOOL, envs * agents)
    cdef cnp.ndarray real = plain_array(valid, cnp.NPY_BOOL, envs)
    cdef cnp.ndarray over = plain_array(done, cnp.NPY_BOOL, envs)
    cdef cnp.ndarray ended = new_array(real.dtype, 1, <cnp.npy_intp*>&envs)
    cdef cnp.ndarray timeout = new_array(real.dtype, 1, <cnp.npy_intp*>&envs)
    cdef uint8_t role, lives, was_given, is_open, ends, cut, is_over, plays_on, all_roles, is_cut
    for env in range(envs):
        plays_on, all_roles, is_cut, is_over = 0, 0, 0, over.data[env]
        for i in range(agents):
            role, lives = roles[env, i], living.data[env * agents + i]
            was_given = theirs.data[env * agents + i]
            is_open = (role & FLAGGED == 0) & (real.data[env] | is_over)
            is_open &= (role & TOOK_PART) | (lives & (is_over ^ 1)) | was_given
            ends = terminated[env, i] & is_open
            cut = truncated[env, i] & is_open & (ends ^ 1)
            role |= FLAGGED_HERE * ((ends | cut) & (was_given ^ 1))
            roles[env, i], terminated[env, i], truncated[env, i] = role, ends, cut
            plays_on |= lives & is_open & ((ends | cut) ^ 1)
            all_roles |= role
            is_cut |= cut
        ended.data[env] = (all_roles >= FLAGGED_HERE) & real.data[env] & ((plays_on | is_over) ^ 1)
        timeout.data[env] = is_cut & (ended.data[env] | is_over)
        for i in range(agents if ended.data[env] else 0):  # the dead that had no flag yet
            is_open = (roles[env, i] & (FLAGGED | TOOK_PART) | theirs.data[env * agents + i]) == 1
            if is_open and not (terminated[env, i] | truncated[env, i]):
                terminated[env, i], truncated[env, i] = is_cut ^ 1, is_cut
    return ended, timeout


def note_roles(cnp.ndarray roles not None, terminated, truncated, alive, steps):
    """Set the bits TOOK_PART and FLAGGED of each agent. Where `steps` is 0, they start again."""
    cdef uint8_t* role = <uint8_t*>table_of(roles, cnp.NPY_UINT8)
    cdef Py_ssize_t env, i, envs = roles.shape[0], agents = roles.shape[1]
    cdef cnp.ndarray ends = plain_array(terminated, cnp.NPY_BOOL, envs * agents)
    cdef cnp.ndarray cuts = plain_array(truncated, cnp.NPY_BOOL, envs * agents)
    cdef cnp.ndarray living = plain_array(alive, cnp.NPY_BOOL, envs * agents)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, envs)
    cdef const char* ending = ends.data
    cdef const char* cut = cuts.data
    cdef const char* lives = living.data
    for i in range(envs * agents):
        role[i] |= TOOK_PART * lives[i] | FLAGGED * (ending[i] | cut[i])
    for env in range(envs):
        if not (<int32_t*>clock.data)[env]:
            memcpy(role + env * agents, lives + env * agents, agents)


def discount(double[:, ::1] returns not None, reward, valid, steps, double gamma):
    """Discount the valid envs' `returns` and add the rewards. At step 0 they start again."""
    cdef Py_ssize_t env, i, envs = returns.shape[0], agents = returns.shape[1]
    cdef cnp.ndarray paid = plain_array(reward, cnp.NPY_FLOAT32, envs * agents)
    cdef cnp.ndarray real = plain_array(valid, cnp.NPY_BOOL, envs)
    cdef cnp.ndarray clock = plain_array(steps, cnp.NPY_INT32, envs)
    cdef double* sums = &returns[0, 0]
    for env in range(envs):
        if real.data[env]:
            if not (<int32_t*>clock.data)[env]:
                memset(sums + env * agents, 0, agents * sizeof(double))
            for i in range(env * agents, (env + 1) * agents):
                sums[i] = gamma * sums[i] + (<float*>paid.data)[i]


def group_sums(cnp.ndarray values not None, groups):
    """float32 `[env, agent]`: for each agent, the sum over its slice among `groups`."""
    if values.ndim != 2:
        raise ValueError(f"expected numbers by env and agent, not {values!r:.80}")
    cdef Py_ssize_t env, i, start, stop, agents = values.shape[1]
    cdef cnp.ndarray given = plain_array(values, cnp.NPY_FLOAT32, cnp.PyArray_SIZE(values))
    cdef cnp.ndarray result = cnp.PyArray_ZEROS(2, values.shape, cnp.NPY_FLOAT32, 0)
    cdef double total
    for group in groups:
        start, stop, _ = group.indices(agents)
        for env in range(values.shape[0]):
            total = 0
            for i in range(env * agents + start, env * agents + stop):
                total += (<float*>given.data)[i]
            for i in range(env * agents + start, env * agents + stop):
                (<float*>result.data)[i] = <float>total
    return result
