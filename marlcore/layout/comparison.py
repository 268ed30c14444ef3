"""Whether two trees of arrays and plain values are equal, and where they differ."""

from __future__ import annotations

from typing import Any

import numpy as np

from marlcore.layout.trees import path_name, tree_items


def same_values(a: Any, b: Any) -> bool:
    if isinstance(a, dict | tuple | list):
        if type(a) is not type(b) or len(a) != len(b):
            return False
        if isinstance(a, dict):
            return all(key in b and same_values(a[key], b[key]) for key in a)
        return all(map(same_values, a, b))
    if isinstance(a, np.ndarray) and a.dtype.hasobject:
        return same_values(a.tolist(), b.tolist())
    if isinstance(a, np.ndarray | np.generic | float):
        return np.array_equal(a, b, equal_nan=np.asarray(a).dtype.kind == "f")
    return type(a).__eq__ is object.__eq__ or bool(a == b)


def describe_difference(a: Any, b: Any) -> str | None:
    """The name of the first array that differs between two trees, or None."""
    theirs = dict(tree_items(b))
    for path, array in tree_items(a):
        if path not in theirs or not same_values(array, theirs[path]):
            return path_name(str(path[0]), path[1:]) if path else "array"
    return None
