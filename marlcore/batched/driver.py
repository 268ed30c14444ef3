"""What the batch needs of a batched simulator, and the reading of its arrays."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from marlcore.engine.actions import as_numpy
from marlcore.engine.frames import Frame
from marlcore.engine.infos import Piece, assemble
from marlcore.engine.seeding import Seeds
from marlcore.engine.vector_env import Options
from marlcore.errors import EnvError
from marlcore.layout.spaces import is_ragged, leaves, space_tree
from marlcore.layout.spec import Spec, arrange
from marlcore.layout.trees import Path, path_name, tree_get, tree_items, tree_map


class ProtocolError(EnvError):
    """What the simulator returned does not fit what it declared."""


@dataclass
class Report:
    """One step of a simulator.

    Attributes:
        frame: `obs`, `env`, and any of `state`, `action_mask` and `alive`, after the step.
        reward: It broadcasts to `[env, agent]`, as the two flags do.
        restarted: Bool `[env]`: the simulator began these episodes by itself during the step.
        first: Their first frames, if those are not `frame`.
    """

    frame: Frame
    reward: np.ndarray
    terminated: np.ndarray
    truncated: np.ndarray
    restarted: Any = False
    first: Frame | None = None


class Driver(ABC):
    """`autoreset` is the mode that costs this simulator nothing. Frames are copies."""

    autoreset = "same_step"
    #: Whether an env that has ended must be reset before the simulator steps again.
    needs_prompt_reset = False

    def __init__(self, sim: Any, num_envs: int, spec: Spec) -> None:
        self.sim, self.num_envs, self.spec = sim, int(num_envs), spec
        self.cohorts = arrange(spec)
        for cohort in self.cohorts:
            for _, leaf in leaves(cohort.observation_space) + leaves(cohort.action_space):
                if is_ragged(leaf):
                    raise ValueError(
                        f"from_batched needs values of one shape, which {leaf} has not"
                    )

    @abstractmethod
    def reset(self, mask: np.ndarray, seeds: Seeds | None, options: Options) -> Frame:
        """Start the episodes of the envs in `mask`. Only their rows of the frame are read."""

    @abstractmethod
    def step(self, actions: Any) -> Report: ...

    def read(self, name: str, space: Any, value: Any, agents: int | None = None) -> Any:
        """Copy a tree of `[env, ...]` arrays, or with `agents`, `[env, agent, ...]` ones."""
        arrays, lead = [], (self.num_envs,) if agents is None else (self.num_envs, agents)
        for path, leaf in leaves(space):
            try:
                array = as_numpy(tree_get(value, path))
            except (KeyError, IndexError, TypeError):
                raise ProtocolError(f"the simulator gave no {path_name(name, path)}") from None
            if array.shape != (*lead, *leaf.shape):
                raise ProtocolError(
                    f"{path_name(name, path)} has the shape {array.shape}, but its space makes it "
                    f"{(*lead, *leaf.shape)}"
                )
            arrays.append(array.astype(leaf.dtype))
            if leaf.dtype.kind != "f" and array.dtype != leaf.dtype and (arrays[-1] != array).any():
                raise ProtocolError(f"{path_name(name, path)} has values that do not fit {leaf}")
        remaining = iter(arrays)
        return tree_map(lambda _: next(remaining), space_tree(space))

    def own_info(self, info: Mapping[Any, Any]) -> dict[Any, Any]:
        """The entries that have a row for each env, with Gymnasium's `_key` masks or full ones."""
        entries, pieces = dict(tree_items(dict(info))), dict[Path, list[Piece]]()
        for path, value in entries.items():
            is_mask = str(path[-1]).startswith("_")
            if not is_mask and (values := _as_array(value)).shape[:1] == (self.num_envs,):
                present = entries.get((*path[:-1], f"_{path[-1]}"), np.ones(self.num_envs, bool))
                pieces[path] = [(values.copy(), np.array(present, bool))]
        return assemble(pieces)

    def report(self, frame: Frame, reward: Any, terminated: Any, truncated: Any) -> Report:
        return Report(
            frame,
            self.by_agent("reward", reward),
            self.by_agent("terminated", terminated),
            self.by_agent("truncated", truncated),
        )

    def by_agent(self, name: str, value: Any) -> np.ndarray:
        array, agents = as_numpy(value), len(self.spec.agents)
        if array.shape[:1] != (self.num_envs,) or array.shape[1:] not in (
            ((), (1,), (agents,), (agents, 1))
        ):
            raise ProtocolError(f"{name} has the shape {array.shape}, not [env] or [env, agent]")
        return array.reshape(self.num_envs, -1)


def _as_array(value: Any) -> np.ndarray:
    """A list whose items differ in length becomes an array of objects."""
    try:
        return np.asarray(as_numpy(value))
    except ValueError:
        return np.fromiter(value, object, len(value))
