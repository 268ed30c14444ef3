"""Nested dicts and tuples of arrays, the form that Dict and Tuple spaces take in a batch."""

from __future__ import annotations

import contextlib
import copy
from collections.abc import Iterator
from typing import Any

import numpy as np

from marlcore._ext.trees import tree_map as tree_map

Path = tuple[Any, ...]


def tree_items(tree: Any, path: Path = ()) -> Iterator[tuple[Path, Any]]:
    """Each leaf with the keys that lead to it, depth first."""
    if isinstance(tree, dict | tuple):
        for key, value in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from tree_items(value, (*path, key))
    else:
        yield path, tree


def tree_get(tree: Any, path: Path) -> Any:
    for key in path:
        tree = tree[key]
    return tree


def path_name(root: str, path: Path) -> str:
    """How a user would index it: obs['camera'][0]."""
    return root + "".join(f"[{key!r}]" for key in path)


def detached(tree: Any) -> Any:
    """Copy the containers and arrays of `tree`. Each keeps its class; other objects are shared."""
    if type(tree) is dict:
        return {key: detached(value) for key, value in tree.items()}
    if type(tree) in (list, tuple):
        return type(tree)(map(detached, tree))
    if not isinstance(tree, dict):
        return tree.copy() if isinstance(tree, np.ndarray) else tree
    copied = copy.copy(tree)
    for key, value in tree.items():
        if (child := detached(value)) is not value:
            with contextlib.suppress(TypeError):  # a frozen dict shares what it holds
                copied[key] = child
    return copied


def blank_array(dtype: np.dtype, shape: tuple[int, ...]) -> np.ndarray:
    """Zeros, or None for objects. Nobody can make it writable, so it can be shared."""
    array = np.full(shape, None) if dtype.hasobject else np.zeros(shape, dtype)
    array.flags.writeable = False
    return array.view()
