"""What the window and the recorder share: a wrapper that changes nothing, and draws tiles."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Sequence
from typing import Any

import numpy as np

from marlcore import VectorEnv, VectorWrapper
from marlcore.engine.vector_env import Info, StepResult, env_indices, reset_request
from marlcore.wrappers.common import find_wrapper
from marlcore.wrappers.rendering.mosaic import as_rgb
from marlcore.wrappers.rendering.tiles import Tile

DEFAULT_TILES = 16
MIN_SIDE = 64
MAX_FPS = 1_000_000
_MODES = ("rgb_array", "rgb_array_list", "depth_array", "depth_array_list")
_MAX_GROUPS_NAMED = 3


def require_rate(name: str, value: Any, high: float = MAX_FPS) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float | np.number):
        raise TypeError(f"{name} must be a number, not {value!r}")
    if not 0.01 <= value <= high:
        raise ValueError(f"{name} must be between 0.01 and {high:,}, not {value}")
    return float(value)


class Watcher(VectorWrapper):
    """Calls `_watch` whenever envs have moved. Results, samples and snapshots are the env's own.

    The parts from `split` share every attribute, so they feed one window or
    file. Each renders only its own envs, because the others may be in the middle of a step.
    """

    def __init__(self, env: VectorEnv) -> None:
        super().__init__(env)
        if env.render_mode not in _MODES:
            raise ValueError(
                f"{type(self).__name__} needs pictures, but the batch's render_mode is "
                f'{env.render_mode!r}. Create it with render_mode="rgb_array" (or '
                f"{', '.join(_MODES[1:])})"
            )
        self._rows_in_whole = range(env.num_envs)  # within the whole batch
        self._is_part = False
        named = 1 < len(env.groups) <= _MAX_GROUPS_NAMED
        self._scored = dict(env.groups) if named else {"return": slice(None)}
        # The list modes give each picture once, so whoever takes it keeps it for the others.
        inner = find_wrapper(env, Watcher)  # type: ignore[type-abstract]
        self._taken: dict[int, Any] = inner._taken if inner and not inner._is_part else {}

    @abstractmethod
    def _watch(self, info: Info, reset_mask: np.ndarray | None) -> None:
        """`info` is of a step, or of a reset of the envs in the mask."""

    @abstractmethod
    def _stop_watching(self) -> None: ...

    def reset(self, seed: Any = None, options: Any = None) -> tuple[Any, Info]:
        request = reset_request(options, self.num_envs)
        obs, info = self.env.reset(seed, request)
        if request.mask.any():
            self._watch(info, request.mask)
        return obs, info

    def step(self, actions: Any) -> StepResult:
        result = self.env.step(actions)
        self._watch(result[4], None)
        return result

    def recv(self, timeout: float | None = None) -> StepResult:
        result = self.env.recv(timeout)
        self._watch(result[4], None)
        return result

    def sample_actions(self) -> Any:
        return self.env.sample_actions()

    def close(self) -> None:
        try:
            if not self._is_part:
                self._stop_watching()
        finally:
            self.env.close()

    def _chosen(self, envs: Any) -> list[int]:
        if not (chosen := list(dict.fromkeys(env_indices(envs, self.num_envs)))):
            raise ValueError("envs names no env to show")
        return chosen

    def _tiles(self, envs: Sequence[int], info: Info) -> dict[int, Tile]:
        """Render those of `envs` that are this handle's. Indices are of the whole batch."""
        rows = [env - self._rows_in_whole.start for env in envs if env in self._rows_in_whole]
        tiles, running = {}, self.running_returns()
        for row, frame in zip(rows, self.env.render(rows), strict=True):
            env = self._rows_in_whole[row]
            if isinstance(frame, list):
                if frame:
                    self._taken[env] = frame[-1]
                elif env not in self._taken:
                    continue
                frame = self._taken[env]
            earned = running[row].tolist()
            returns = {
                name: sum(earned[slots]) / len(earned[slots])
                for name, slots in self._scored.items()
            }
            picture = as_rgb(frame, f"what env {env} rendered")
            tiles[env] = Tile(env, picture, int(info["episode_step"][row]), returns)
        return tiles

    def _split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        parts = super()._split_ranges(ranges)
        for part, envs in zip(parts, ranges, strict=True):
            vars(part).update(
                _rows_in_whole=self._rows_in_whole[envs.start : envs.stop], _is_part=True
            )
        return parts
