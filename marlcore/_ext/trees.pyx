"""Walks over nested dicts and tuples of arrays, which every step makes several of."""

cimport numpy as cnp
from libc.string cimport memcpy

cnp.import_array()


def tree_map(function, tree, *others):
    """Apply `function` to each leaf of `tree`, with the matching leaves of `others`."""
    return mapped(function, tree, others)


cdef object mapped(function, tree, tuple others):
    if isinstance(tree, dict):
        return {
            key: mapped(function, value, tuple([other[key] for other in others]))
            for key, value in tree.items()
        }
    if isinstance(tree, tuple):
        return tuple([
            mapped(function, parts[0], parts[1:]) for parts in zip(tree, *others, strict=True)])
    return function(tree, *others) if others else function(tree)


def with_leaf(tree, tuple path not None, leaf):
    """A tree with `leaf` at that path. Only the containers on the way to it are new."""
    if not path:
        return leaf
    key = path[0]
    if isinstance(tree, dict):
        return {**tree, key: with_leaf(tree[key], path[1:], leaf)}
    return (*tree[:key], with_leaf(tree[key], path[1:], leaf), *tree[key + 1:])


def copy_step(targets, values, Py_ssize_t time, slice envs not None):
    """Copy each array of `values` to `[time, envs]` of the one that `targets` has in its place.

    Returns False, perhaps midway, unless the two trees have the same keys, shapes and dtypes.
    """
    return copied(targets, values, time, envs.start, envs.stop)


cdef bint copied(targets, values, Py_ssize_t time, Py_ssize_t start, Py_ssize_t stop) except -1:
    if isinstance(values, dict):
        if type(targets) is not dict or len(<dict>targets) != len(values):
            return False
        for key, value in values.items():
            if key not in <dict>targets or not copied(targets[key], value, time, start, stop):
                return False
        return True
    if isinstance(values, tuple):
        if type(targets) is not tuple or len(<tuple>targets) != len(values):
            return False
        for target, value in zip(targets, values):
            if not copied(target, value, time, start, stop):
                return False
        return True
    if not (cnp.PyArray_CheckExact(values) and cnp.PyArray_CheckExact(targets)):
        return values is None and targets is None
    cdef cnp.ndarray rows = values, sheet = targets
    cdef Py_ssize_t axis, row_bytes = cnp.PyArray_ITEMSIZE(sheet)
    if rows.ndim < 1 or sheet.ndim != rows.ndim + 1 or rows.shape[0] != stop - start:
        return False
    for axis in range(1, rows.ndim):
        if rows.shape[axis] != sheet.shape[axis + 1]:
            return False
        row_bytes *= rows.shape[axis]
    if not cnp.PyArray_EquivArrTypes(rows, sheet):
        return False
    if not (0 <= time < sheet.shape[0] and 0 <= start <= stop <= sheet.shape[1]):
        raise IndexError(f"there are no envs {start} to {stop} at step {time}")
    if cnp.PyArray_ISNUMBER(rows) and cnp.PyArray_ISCARRAY_RO(rows) and cnp.PyArray_ISCARRAY(sheet):
        memcpy(
            sheet.data + (time * sheet.shape[1] + start) * row_bytes, rows.data,
            (stop - start) * row_bytes)
    else:
        sheet[time, start:stop] = rows
    return True
