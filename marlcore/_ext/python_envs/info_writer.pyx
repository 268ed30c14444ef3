"""Writes the envs' own infos. A number goes to the shared column of its key, type and shape.

Anything without a column is left in `loose`. The parent makes columns for the numbers that it
finds there, so an entry is pickled on its first appearance alone.
"""

from collections.abc import Mapping

from marlcore.layout.trees import path_name

cimport cython
cimport numpy as cnp
from libc.stdint cimport int64_t, uint8_t
from libc.string cimport memcpy, memset

from marlcore._ext.python_envs.writes cimport frozen

cnp.import_array()


cdef extern from "numpy/arrayobject.h":
    void PyArray_ScalarAsCtype(object scalar, void* target)


MAX_DEPTH = 32

cdef enum:
    SMALL_ITEM_BYTES = 64


@cython.final
cdef class InfoColumn:
    cdef cnp.ndarray values, present  # [live or final, env, (agent), ...]
    cdef type scalar_type
    cdef int type_num, ndim
    cdef const cnp.npy_intp* dims
    cdef Py_ssize_t item_bytes, per_env, num_envs

    def __init__(self, cnp.ndarray values, cnp.ndarray present):
        self.values, self.present = values, present
        self.scalar_type, self.type_num = values.dtype.type, cnp.PyArray_TYPE(values)
        self.ndim = values.ndim - present.ndim
        self.dims = cnp.PyArray_DIMS(values) + present.ndim
        self.item_bytes = values.nbytes // present.size
        self.num_envs = present.shape[1]
        self.per_env = present.size // (2 * self.num_envs)

    cdef bint take(self, value, bint final, Py_ssize_t env, Py_ssize_t agent) except -1:
        """Store `value` if it is of this column's type and shape."""
        cdef Py_ssize_t at = (final * self.num_envs + env) * self.per_env + max(agent, 0)
        cdef char* target = <char*>cnp.PyArray_DATA(self.values) + at * self.item_bytes
        cdef type kind = type(value)
        if cnp.PyArray_CheckExact(value):
            if not (cnp.PyArray_EquivTypenums(cnp.PyArray_TYPE(value), self.type_num)
                    and cnp.PyArray_NDIM(value) == self.ndim and cnp.PyArray_ISNOTSWAPPED(value)
                    and cnp.PyArray_CompareLists(
                        cnp.PyArray_DIMS(value), <cnp.npy_intp*>self.dims, self.ndim)):
                return False
            value = cnp.PyArray_GETCONTIGUOUS(value)
            # Marked first, so that `clear` finds what a worker wrote as it was killed.
            (<uint8_t*>cnp.PyArray_DATA(self.present))[at] = 1
            memcpy(target, cnp.PyArray_DATA(value), self.item_bytes)
        elif self.ndim:
            return False
        elif kind is float and self.type_num == cnp.NPY_FLOAT64:
            (<double*>target)[0] = value
        elif kind is bool and self.type_num == cnp.NPY_BOOL:
            target[0] = value is True
        elif kind is int and self.type_num == cnp.NPY_INT64 and value.bit_length() < 64:
            (<int64_t*>target)[0] = value
        elif kind is self.scalar_type:
            PyArray_ScalarAsCtype(value, target)
        else:
            return False
        (<uint8_t*>cnp.PyArray_DATA(self.present))[at] = 1
        return True

    cdef void clear(self, Py_ssize_t start, Py_ssize_t stop) noexcept:
        """Large values are blanked only where given, so an unused column costs next to nothing."""
        cdef Py_ssize_t final, first, at, count = (stop - start) * self.per_env
        cdef char* present = <char*>cnp.PyArray_DATA(self.present)
        cdef char* values = <char*>cnp.PyArray_DATA(self.values)
        for final in range(2):
            first = (final * self.num_envs + start) * self.per_env
            if self.item_bytes <= SMALL_ITEM_BYTES:
                memset(values + first * self.item_bytes, 0, count * self.item_bytes)
            else:
                for at in range(first, first + count):
                    if present[at]:
                        memset(values + at * self.item_bytes, 0, self.item_bytes)
            memset(present + first, 0, count)


@cython.final
cdef class Node:
    """One key: the columns for its values, and the keys below it when the value is a dict."""

    cdef list columns
    cdef dict children

    def __init__(self):
        self.columns, self.children = [], {}

    cdef bint take(self, value, bint final, Py_ssize_t env, Py_ssize_t agent) except -1:
        cdef InfoColumn column
        for column in self.columns:
            if column.take(value, final, env, agent):
                return True
        return False


cdef Node UNKNOWN = Node()


@cython.final
cdef class InfoWriter:
    """`loose` holds (is_final, env, agent, path, pickle), with agent -1 for the env's own info."""

    def __init__(self):
        self.env_nodes, self.agent_nodes, self.columns, self.loose = {}, {}, [], []

    def __len__(self):
        return len(self.columns)

    def add_column(self, path, per_agent, values, present):
        cdef Node node
        cdef dict nodes = self.agent_nodes if per_agent else self.env_nodes
        column = InfoColumn(values, present)
        for key in path:
            node = nodes.setdefault(key, Node())
            nodes = node.children
        node.columns.append(column)
        self.columns.append(column)

    def clear(self, Py_ssize_t start, Py_ssize_t stop):
        cdef InfoColumn column
        for column in self.columns:
            column.clear(start, stop)

    cdef int write(self, info, bint final, Py_ssize_t env, Py_ssize_t agent) except -1:
        if type(info) is not dict:
            if info is None:
                return 0
            if not isinstance(info, Mapping):
                raise TypeError(f"info must be a dict, not {info!r:.80}")
            info = dict(info)
        return self.write_entries(
            self.env_nodes if agent < 0 else self.agent_nodes, info, (), final, env, agent)

    cdef int write_entries(
        self, dict nodes, dict info, tuple path, bint final, Py_ssize_t env, Py_ssize_t agent
    ) except -1:
        cdef Node node
        for key, value in info.items():
            node = nodes.get(key, UNKNOWN)
            if node.take(value, final, env, agent):
                continue
            place = (*path, key)
            if not isinstance(value, dict):
                self.loose.append(
                    (final, env, agent, place, frozen(value, path_name("info", place))))
            elif len(place) < MAX_DEPTH:
                self.write_entries(node.children, dict(value), place, final, env, agent)
            else:
                raise ValueError(f"info[{path[0]!r}] is nested more than {MAX_DEPTH} levels deep")
        return 0
