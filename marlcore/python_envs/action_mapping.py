"""Changes to one agent's action on its way to a Python env."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import Box

from marlcore.layout.spaces import (
    choices,
    flat_mask,
    leaves,
    mask_parts,
    space_tree,
)
from marlcore.layout.spec import Spec
from marlcore.layout.trees import path_name, tree_get, tree_map


def checked_mapper(mapper: Callable[[Any], Any], spec: Spec) -> Callable[[int, Any], Any]:
    parts = [leaves(space) for space in spec.action_spaces]

    def map_action(slot: int, action: Any) -> Any:
        mapped = mapper(action)
        for path, space in parts[slot]:
            try:
                fits = _fits(space, tree_get(mapped, path))
            except (KeyError, IndexError, TypeError, ValueError):
                fits = False
            if not fits:
                raise ValueError(
                    f"agent {spec.agents[slot]!r}: the action mapper turned {action!r} into "
                    f"{mapped!r}, where {path_name('action', path)} is not in {space}"
                )
        return mapped

    return map_action


def _fits(space: Space, value: Any) -> bool:
    if not isinstance(space, Box):
        return space.contains(value)
    array = np.asarray(value)  # a Box passes unclipped
    kinds = "biuf" if space.dtype is not None and space.dtype.kind == "f" else "biu"
    return array.shape == space.shape and array.dtype.kind in kinds and not np.isnan(array).any()


def first_legal_if_masked(spaces: list[Space], slot: int, action: Any, mask: Any) -> Any:
    """A repeated action may have become illegal, as when its target has died."""
    widths = mask_parts(spaces[slot])
    parts = iter(np.split(flat_mask(spaces[slot], mask), np.cumsum(widths)[:-1]))

    def mend(leaf: Any, value: Any) -> Any:
        if (found := choices(leaf)) is None:
            return value
        chosen = zip(np.ravel(value - found[0]), parts, strict=False)
        legal = [index if part[index] else part.argmax() for index, part in chosen]
        return (np.reshape(legal, leaf.shape) + found[0]).astype(leaf.dtype)[()]

    return tree_map(mend, space_tree(spaces[slot]), action)
