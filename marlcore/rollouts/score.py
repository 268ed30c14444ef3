"""What `evaluate` returns, and how the episodes' last infos are gathered for it."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from marlcore.engine.infos import join_infos, pieces_of
from marlcore.layout.trees import tree_items, tree_map
from marlcore.machine import require_memory


@dataclass(frozen=True, repr=False)
class Score:
    """The results of `evaluate`, with a row for each episode, in the order of their seeds.

    Attributes:
        returns: float64 `[episode, agent]`.
        lengths: int64 `[episode]`.
        info: The env's info on each episode's last step, as `info["env"]` has it. A key that some
            episode or agent did not give is a masked array, whose mean leaves those out.
        envs: `[episode]`, the env that played it.
    """

    returns: np.ndarray
    lengths: np.ndarray
    info: dict[str, Any]
    envs: np.ndarray | None = None

    def __repr__(self) -> str:
        return f"<Score of {len(self.lengths)} episodes: mean return {self.returns.mean():.4g}>"

    @cached_property
    def numbers(self) -> dict[str, np.ndarray]:
        """Each number or flag of `info` as float64 `[episode]`, which is NaN where it was absent.

        An episode's value is the mean of what its agents gave. A nested key is `"outer/inner"`.
        """
        return {
            "/".join(map(str, path)): np.ma.filled(
                values.reshape(len(values), -1).mean(1, dtype=np.float64), np.nan
            )
            for path, (values, _) in pieces_of(self.info)
            if values.dtype.kind in "biuf" and values.size and path[-1] != "action_mask"
        }


class LastInfos:
    """Keeps the rows of the envs' infos on which episodes end, in whatever order they do."""

    def __init__(self, episodes: int) -> None:
        self._count = episodes
        self._infos: list[dict[Any, Any]] = []
        self._episodes: list[np.ndarray] = []

    def add(self, info: dict[Any, Any], envs: np.ndarray, episodes: np.ndarray) -> None:
        rows = dict(_rows_with_masks(info, envs))
        if not self._infos:  # they are held three times over while they are joined and sorted
            each = sum(array.nbytes for _, array in tree_items(rows)) // len(envs)
            require_memory(3 * each * self._count, "these infos need", "play fewer episodes")
        self._infos.append(rows)
        self._episodes.append(episodes)

    def joined(self) -> dict[Any, Any]:
        order = np.concatenate(self._episodes).argsort()
        info = join_infos(self._infos, [len(episodes) for episodes in self._episodes])
        return _masked(tree_map(lambda array: array.take(order, 0), info))


def _rows_with_masks(info: dict[Any, Any], envs: np.ndarray) -> Iterator[tuple[Any, Any]]:
    """A key that a wrapper added may lack a mask, and then every env has given it."""
    masks = {f"_{key}" for key in info}
    for key, values in info.items():
        if isinstance(values, dict):
            yield key, dict(_rows_with_masks(values, envs))
            continue
        yield key, values.take(envs, 0)
        if key not in masks and f"_{key}" not in info:
            yield f"_{key}", np.ones(len(envs), bool)


def _masked(info: dict[Any, Any]) -> dict[Any, Any]:
    for key, values in info.items():
        if isinstance(values, dict):
            _masked(values)
        elif (given := info.get(f"_{key}")) is not None and not given.all():
            absent = np.zeros(values.shape, bool)
            absent[~given] = True
            info[key] = np.ma.MaskedArray(values, absent)
    return info
