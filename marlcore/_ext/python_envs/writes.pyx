"""Moves one agent's Python values into its rows of the block, and its actions out."""

import pickle

import cloudpickle
import numpy as np
from gymnasium.spaces import Dict, Discrete, Tuple

from marlcore.layout.spaces import flat_mask, is_ragged, leaves, mask_parts, mask_positions, pad_to
from marlcore.layout.trees import path_name

cimport cython
from libc.stdint cimport int64_t
from libc.string cimport memchr, memcpy, memset

from marlcore._ext.game cimport action_row, obs_row, state_row

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    object PyArray_Scalar(void* data, cnp.dtype descr, void* base)


cdef enum:
    ARRAY, SCALAR, RAGGED, DICT, TUPLE

# Discrete actions reach an env as NumPy integers, as from `sample`. They are immutable: share them.
cdef list SMALL_INTEGERS = list(np.arange(1024, dtype=np.int64))
cdef type INT64 = np.int64


cdef bytes frozen(value, str name):
    """`value` as it is now, since the env may change it before it travels."""
    try:
        try:  # by name, as the caller has the script's classes
            return pickle.dumps(value, pickle.HIGHEST_PROTOCOL)
        except (pickle.PicklingError, AttributeError):
            return cloudpickle.dumps(value)
    except Exception as error:
        raise TypeError(f"{name} cannot leave the env, as it does not pickle: {error}") from error


cdef inline bint same_dims(const cnp.npy_intp* a, const cnp.npy_intp* b, int ndim) noexcept:
    cdef int axis
    for axis in range(ndim):
        if a[axis] != b[axis]:
            return False
    return True


cdef inline char* target_of(
    const Frame* frame, Py_ssize_t env, Py_ssize_t agent, Py_ssize_t leaf
) noexcept:
    return <char*>(state_row(frame, env, leaf) if agent < 0 else obs_row(frame, env, agent, leaf))


@cython.final
cdef class Codec:
    """Reads or writes values of `space`, in rows made for `padded`. Agent -1 is the global state.

    Ragged values are appended to `objects` as (is_final, env, agent, leaf, pickle).
    """

    def __init__(self, str root, space, padded, list objects, path=(), leaf_of=None):
        if leaf_of is None:
            leaf_of = {path: index for index, (path, _) in enumerate(leaves(padded))}
        self.name, self.space, self.objects = path_name(root, path), space, objects
        if isinstance(space, (Dict, Tuple)):
            self.kind = DICT if isinstance(space, Dict) else TUPLE
            self.keys = list(space.spaces) if self.kind == DICT else list(range(len(space)))
            self.children = [
                Codec(root, space[key], padded[key], objects, (*path, key), leaf_of)
                for key in self.keys]
            return
        self.leaf = leaf_of[path]
        if is_ragged(space):
            self.kind = RAGGED
            return
        self.kind = SCALAR if isinstance(space, Discrete) else ARRAY
        self.dtype = space.dtype
        self.type_num = self.dtype.num
        self.shape, self.padded_shape = space.shape, padded.shape
        self.ndim = len(self.shape)
        self.dims = np.array((*self.shape, 0), np.intp)
        self.size = np.prod(self.shape, dtype=int)
        self.nbytes = self.size * self.dtype.itemsize
        self.is_prefix = self.shape[1:] == self.padded_shape[1:]

    cdef int write(self, value, const Frame* frame, Py_ssize_t env, Py_ssize_t agent) except -1:
        cdef Py_ssize_t i
        if self.kind <= SCALAR:
            return self.write_array(value, target_of(frame, env, agent, self.leaf))
        if self.kind == RAGGED:
            self.objects.append((frame.is_final, env, agent, self.leaf, frozen(value, self.name)))
            return 0
        if self.kind == TUPLE and hasattr(value, "__len__") and len(value) != len(self.keys):
            raise ValueError(f"{self.name} has {len(value)} parts, but its space is {self.space}")
        for i in range(len(self.keys)):
            try:
                child = value[self.keys[i]]
            except (KeyError, IndexError, TypeError):
                raise ValueError(
                    f"{self.name} has no part {self.keys[i]!r}, but its space is {self.space}"
                ) from None
            (<Codec>self.children[i]).write(child, frame, env, agent)
        return 0

    cdef int clear(self, const Frame* frame, Py_ssize_t env, Py_ssize_t agent) except -1:
        cdef Codec child
        if self.kind <= SCALAR:  # the runner has cleared padded rows already
            memset(target_of(frame, env, agent, self.leaf), 0, self.nbytes)
        elif self.kind != RAGGED:
            for child in self.children:
                child.clear(frame, env, agent)
        return 0

    cdef int write_array(self, value, char* target) except -1:
        cdef Py_ssize_t i
        cdef const double* wide
        if (cnp.PyArray_CheckExact(value) and cnp.PyArray_NDIM(value) == self.ndim
                and cnp.PyArray_ISCARRAY_RO(value) and self.is_prefix
                and same_dims(cnp.PyArray_DIMS(value), &self.dims[0], self.ndim)):
            if cnp.PyArray_TYPE(value) == self.type_num:
                memcpy(target, cnp.PyArray_DATA(value), self.nbytes)
                return 0
            if cnp.PyArray_TYPE(value) == cnp.NPY_FLOAT64 and self.type_num == cnp.NPY_FLOAT32:
                wide = <const double*>cnp.PyArray_DATA(value)
                for i in range(self.size):
                    (<float*>target)[i] = <float>wide[i]
                return 0
        elif (self.ndim == 0 and self.type_num == cnp.NPY_INT64
              and (type(value) is int or type(value) is INT64)):
            (<int64_t*>target)[0] = value
            return 0
        array = self.convert(value)
        memcpy(target, cnp.PyArray_DATA(array), cnp.PyArray_NBYTES(array))
        return 0

    cdef object convert(self, value):
        """A C-contiguous array of our dtype and shape. Only floats may be rounded on the way."""
        try:
            given = np.asarray(value)
        except ValueError as error:
            raise ValueError(f"{self.name} is no array: {error}") from None
        if given.dtype.kind not in "biuf":
            raise ValueError(f"{self.name} is {value!r:.80}, but its space is {self.space}")
        if given.shape != self.shape:
            raise ValueError(
                f"{self.name} has the shape {given.shape}, but its space is {self.space}")
        if self.dtype.kind == "f" or np.can_cast(given.dtype, self.dtype):
            array = given.astype(self.dtype, order="C", copy=False)
        else:
            with np.errstate(invalid="ignore"):
                array = given.astype(self.dtype, order="C")
            if not np.array_equal(array, given):
                raise ValueError(
                    f"{self.name} holds the {given.dtype} value {given[array != given].flat[0]}, "
                    f"which does not fit the dtype {self.dtype} of its space, {self.space}")
        return array if self.is_prefix else pad_to(array, self.padded_shape)

    cdef object read(self, const Step* step, Py_ssize_t env, Py_ssize_t agent, dict objects):
        """A new value that the env may keep. `objects` maps (env, agent, leaf) to ragged ones."""
        cdef Codec child
        cdef const void* source
        if self.kind >= DICT:
            values = [child.read(step, env, agent, objects) for child in self.children]
            return dict(zip(self.keys, values)) if self.kind == DICT else tuple(values)
        if self.kind == RAGGED:
            return objects[env, agent, self.leaf]
        source = action_row(step, env, agent, self.leaf)
        if self.kind == SCALAR:
            if self.type_num == cnp.NPY_INT64 and 0 <= (<const int64_t*>source)[0] < 1024:
                return SMALL_INTEGERS[(<const int64_t*>source)[0]]
            return PyArray_Scalar(<void*>source, self.dtype, NULL)
        if self.is_prefix:
            array = cnp.PyArray_SimpleNew(self.ndim, &self.dims[0], self.type_num)
        else:
            array = np.empty(self.padded_shape, self.dtype)
        memcpy(cnp.PyArray_DATA(array), source, cnp.PyArray_NBYTES(array))
        return array if self.is_prefix else array[tuple(map(slice, self.shape))].copy()


@cython.final
cdef class MaskWriter:
    """Writes masks for `space` into rows made for `padded`. No part is left without an action."""

    def __init__(self, space, padded):
        self.space = space
        self.positions = mask_positions(space, padded)
        self.width = self.positions.shape[0]
        widths = np.array(mask_parts(padded), np.intp)
        self.part_widths, self.part_starts = widths, np.cumsum(widths) - widths
        self.padded_width = widths.sum()

    cdef int write(self, value, uint8_t* target) except -1:
        """None allows everything. Returns whether the mask itself allowed anything."""
        cdef Py_ssize_t i
        cdef const uint8_t* given
        if value is None:
            for i in range(self.width):
                target[self.positions[i]] = 1
        elif type(value) is list and len(value) == self.width and type((<list>value)[0]) is int:
            for i in range(self.width):
                target[self.positions[i]] = 1 if (<list>value)[i] else 0
        else:
            if not (cnp.PyArray_CheckExact(value) and cnp.PyArray_ITEMSIZE(value) == 1
                    and cnp.PyArray_IS_C_CONTIGUOUS(value)
                    and cnp.PyArray_SIZE(value) == self.width):
                value = flat_mask(self.space, value)
            given = <const uint8_t*>cnp.PyArray_DATA(value)
            for i in range(self.width):
                target[self.positions[i]] = given[i] != 0
        cdef bint allows = False
        for i in range(self.part_starts.shape[0]):
            if memchr(target + self.part_starts[i], 1, self.part_widths[i]) == NULL:
                target[self.part_starts[i]] = 1
            else:
                allows = True
        return allows
