"""The envs' own infos as arrays with `_key` masks, merged from wherever their values came."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator, Sequence
from functools import lru_cache
from typing import Any

import numpy as np

from marlcore.layout.trees import Path, blank_array

#: Values `[env, (agent), ...]`, and the bool `[env, (agent)]` of where they are given.
Piece = tuple[np.ndarray, np.ndarray]


_shared_blank = lru_cache(64)(blank_array)


def with_keys_of(live: dict[Any, Any], final: dict[Any, Any]) -> dict[Any, Any]:
    """`final`, with zeros for what only `live` has, so that it can be read on any step."""
    for key, value in live.items():
        if isinstance(value, dict):
            if isinstance(inner := final.setdefault(key, {}), dict):
                with_keys_of(value, inner)
        elif key not in final:
            final[key] = _shared_blank(value.dtype, value.shape)
    return final


def empty_piece(lead: tuple[int, ...], dtype: np.dtype, shape: tuple[int, ...]) -> Piece:
    values = np.full((*lead, *shape), None) if dtype.hasobject else np.zeros((*lead, *shape), dtype)
    return values, np.zeros(lead, bool)


def assemble(
    pieces: dict[Path, list[Piece]], read_only: bool = False, dicts: Collection[Path] = ()
) -> dict[Any, Any]:
    """Make one nested dict of pieces that cover the same envs. `dicts` are keys that hold one."""
    info: dict[Any, Any] = {}
    branches = {path[:depth] for path in pieces for depth in range(1, len(path))}
    settled: dict[Path, list[Piece]] = {}
    for path, parts in pieces.items():  # a value moves down where other envs have a dict
        settled.setdefault(
            (*path, "value") if path in branches or path in dicts else path, []
        ).extend(parts)
    if any(isinstance(key, str) and key[:1] == "_" for path in settled for key in path):
        settled = _apart_from_masks(settled)
    for path, parts in settled.items():
        values, present = parts[0] if len(parts) == 1 else _merge(parts)
        values.flags.writeable = present.flags.writeable = not read_only
        *parents, key = path
        node = info
        for parent in parents:
            if f"_{parent}" in node:
                node[f"_{parent}"] = np.logical_or(*_like_ranks([node[f"_{parent}"], present]))
            else:
                node[parent], node[f"_{parent}"] = {}, present.copy()
            node[f"_{parent}"].flags.writeable = not read_only
            node = node[parent]
        node[key], node[f"_{key}"] = values, present
    return info


def _apart_from_masks(pieces: dict[Path, list[Piece]]) -> dict[Path, list[Piece]]:
    """Beside a key `x`, whose mask is `_x`, an env's own `_x` becomes `_x_`."""
    renamed: dict[Path, Path] = {(): ()}
    taken: set[Path] = set()
    nodes = {path[:depth] for path in pieces for depth in range(1, len(path) + 1)}
    for node in sorted(nodes, key=lambda node: (len(node), len(str(node[-1])), str(node[-1]))):
        parent, key = renamed[node[:-1]], node[-1]
        while (names := {(*parent, key), (*parent, f"_{key}")}) & taken:
            key = f"{key}_"
        taken |= names
        renamed[node] = (*parent, key)
    return {renamed[path]: parts for path, parts in pieces.items()}


def _like_ranks(masks: list[np.ndarray]) -> list[np.ndarray]:
    """Masks by env, repeated for each agent if any is by agent."""
    widest = max(masks, key=np.ndim)
    return [
        m if m.ndim == widest.ndim else np.broadcast_to(m[:, None], widest.shape) for m in masks
    ]


def _merge(pieces: list[Piece]) -> Piece:
    """Promote numbers of one shape; anything else becomes an array of objects."""
    shapes = {values.shape[present.ndim :] for values, present in pieces}
    dtype = np.result_type(*(values.dtype for values, _ in pieces))
    as_objects = len(shapes) > 1
    masks = _like_ranks([present for _, present in pieces])
    merged, given = empty_piece(
        masks[0].shape,
        np.dtype(object) if as_objects else dtype,
        () if as_objects else shapes.pop(),
    )
    for (values, present), mask in zip(pieces, masks, strict=True):
        places = np.nonzero(mask)
        if as_objects and not (values.dtype.hasobject and values.ndim == present.ndim):
            for place in zip(*places, strict=True):
                merged[place] = values[place[: present.ndim]]
        else:
            merged[places] = values[places[: present.ndim]]
        given |= mask
    return merged, given


def pieces_of(info: dict[Any, Any], path: Path = ()) -> Iterator[tuple[Path, Piece]]:
    """The inverse of `assemble`."""
    for key, value in info.items():
        if isinstance(value, dict):
            yield from pieces_of(value, (*path, key))
        elif f"_{key}" in info:
            yield (*path, key), (value, info[f"_{key}"])


def join_infos(
    infos: Sequence[dict[Any, Any]], sizes: Sequence[int], read_only: bool = False
) -> dict[Any, Any]:
    """The infos of consecutive batches of those sizes as the info of one."""
    joined: dict[tuple[Any, ...], Piece] = {}
    pieces: dict[Path, list[Piece]] = {}
    start = 0
    for info, size in zip(infos, sizes, strict=True):
        for path, (values, present) in pieces_of(info):
            kind = (path, values.dtype, values.shape[1:], present.ndim)
            if kind not in joined:
                lead = (sum(sizes), *present.shape[1:])
                joined[kind] = empty_piece(lead, values.dtype, values.shape[present.ndim :])
                pieces.setdefault(path, []).append(joined[kind])
            for whole, part in zip(joined[kind], (values, present), strict=True):
                whole[start : start + size] = part
        start += size
    return assemble(pieces, read_only)


def overlay_infos(
    base: dict[Any, Any], top: dict[Any, Any], rows: np.ndarray, read_only: bool = False
) -> dict[Any, Any]:
    """A new info, with `top`'s entries for the envs in `rows`, bool `[env]`, and `base`'s else."""
    pieces: dict[Path, list[Piece]] = {}
    for info, taken in ((base, ~rows), (top, rows)):
        for path, (values, present) in pieces_of(info):
            piece = empty_piece(present.shape, values.dtype, values.shape[present.ndim :])
            piece[0][taken], piece[1][taken] = values[taken], present[taken]
            pieces.setdefault(path, []).append(piece)
    return assemble(pieces, read_only)


def map_agent_infos(info: dict[Any, Any], change: Callable[[np.ndarray], Any]) -> dict[Any, Any]:
    """An env's own info, with `change` applied to each array that its mask shows to be by agent."""
    result = dict(info)
    for key, value in info.items():
        present = info.get(f"_{key}")
        by_agent = present is not None and present.ndim == 2
        if isinstance(value, dict):
            result[key] = map_agent_infos(value, change)
        elif by_agent:
            result[key] = change(value)
        if by_agent and present is not None:
            result[f"_{key}"] = change(present)
    return result
