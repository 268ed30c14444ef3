"""Plays a policy on a batch, and writes what happens into `[time, env, ...]` arrays."""

from __future__ import annotations

import math
from typing import Any

import numpy as np

from marlcore._ext.recycling import Recycler
from marlcore._ext.trees import copy_step
from marlcore.engine.actions import as_numpy
from marlcore.engine.vector_env import MOVES_ROWS, Info, VectorEnv, even_ranges
from marlcore.layout.spaces import mask_parts, space_bytes
from marlcore.layout.trees import path_name, tree_items, tree_map
from marlcore.machine import require_memory
from marlcore.rollouts.policies import Policy, ask
from marlcore.rollouts.rollout import Boundary, Rollout
from marlcore.validation import require_count

_OF_FRAME = ("state", "action_mask", "active", "episode_step")
_OF_STEP = ("done", "timeout", "valid", "episode_return", "episode_length")
_OF_SUCCESSOR = ("obs", "state", "action_mask", "active")
_BYTES_OF_AGENT, _BYTES_OF_ENV = 11, 11  # of a step's rewards, flags and counts
_ALIGNMENT = 64  # bytes; JAX copies an array that is less well aligned


class Collector:
    """Resets a batch, and then collects rollouts, each going on where the last stopped.

    With `autoreset="disabled"`, it resets each env that ends, so that none is held.

    Args:
        env: Any batch whose agents keep their rows. Closing it is left to you.
        steps: The length of a rollout.
        seed: For the reset.
        parts: With more than 1, the policy runs on one part of the envs while the others
            simulate. That pays with worker processes or a server. `info["envs"]` is the slice of
            the batch that the policy is asked about, for a policy with memory.
        reset: False goes on from the batch's present frame, as after a `restore`.
    """

    def __init__(
        self, env: VectorEnv, steps: int, seed: Any = None, *, parts: int = 1, reset: bool = True
    ) -> None:
        self.env, self.steps = env, require_count("steps", steps)
        parts = require_count("parts", parts, high=env.num_envs)
        if MOVES_ROWS in env.wrapper_tags:
            raise ValueError(
                "a rollout follows each agent in its row, but AliveFirst moves them; collect from "
                "the batch within it, and leave out the dead with rollouts.Packing"
            )
        self._extras_bytes = 0  # the largest extras of one env's step that are known to fit
        self._require_room(0)
        if reset:
            env.reset(seed=seed)
        self._parts = [env] if parts == 1 else env.split(parts)
        self._slices = [slice(span.start, span.stop) for span in even_ranges(env.num_envs, parts)]
        self._recycler = Recycler(self.steps)
        self._frames: list[tuple[Any, Info]] = []
        self._moves = -1  # the batch's count after the last step that was written down

    def collect(self, policy: Policy) -> Rollout:
        """Play `steps` steps of every env. After an error, the next call starts a new rollout."""
        sheet = self._new_sheet()
        self._fill(sheet, policy)
        return sheet.as_rollout(self.env.turn_based)

    def _new_sheet(self) -> _Sheet:
        return _Sheet(self.steps, self.env.num_envs, self._recycler)

    def _has_moved(self) -> bool:
        """Whether the envs have done something that no sheet shows."""
        return self._moves != self.env._move_count()

    def _require_room(self, extras_bytes: int) -> None:
        nbytes = self.steps * self.env.num_envs * (step_bytes(self.env) + extras_bytes)
        require_memory(nbytes, "this rollout needs", "use fewer steps or envs")
        self._extras_bytes = extras_bytes

    def _fill(self, sheet: _Sheet, policy: Policy) -> None:
        if self._has_moved() or not self._frames:
            self._frames = [part.current_frame() for part in self._parts]
            self._moves = self.env._move_count()
        try:
            for index in range(len(self._parts)):
                self._send(policy, sheet, 0, index)
            for time in range(self.steps):
                for index in range(len(self._parts)):
                    self._receive(sheet, time, index)
                    if index + 1 == len(self._parts):
                        sheet.whole_steps, self._moves = time + 1, self.env._move_count()
                    if time + 1 < self.steps:
                        self._send(policy, sheet, time + 1, index)
        except BaseException as error:
            self._frames = []  # the policy may have changed their arrays
            for part in self._parts if isinstance(error, Exception) else ():
                if part.is_ready() is not None:
                    part.recv()
            raise

    def _send(self, policy: Policy, sheet: _Sheet, time: int, index: int) -> None:
        part, envs, (obs, info) = self._parts[index], self._slices[index], self._frames[index]
        # The frame is written first, since a policy may change its arrays.
        frame = {"obs": obs, **{key: info.get(key) for key in _OF_FRAME}}
        sheet.write(time, envs, frame)
        actions, extras = ask(policy, part, obs, {**info, "envs": envs})
        actions = part.action_rules.checked(actions, *part.who_acts(), part.illegal_policy)
        sheet.write(time, envs, {"actions": actions})
        if not copy_step(sheet.arrays.get("extras"), extras, time, envs):
            extras = tree_map(as_numpy, dict(extras))
            nbytes = sum(array.nbytes for _, array in tree_items(extras)) // part.num_envs
            if nbytes > self._extras_bytes:
                self._require_room(nbytes)
            sheet.write_extras(time, envs, extras)
        part.send(actions)

    def _receive(self, sheet: _Sheet, time: int, index: int) -> None:
        part, envs = self._parts[index], self._slices[index]
        obs, reward, terminated, truncated, info = part.recv()
        flags = {"reward": reward, "terminated": terminated, "truncated": truncated}
        sheet.write(time, envs, flags | {key: info[key] for key in _OF_STEP})
        done = info["done"]
        if len(ended := done.nonzero()[0]):
            final = info["final"]
            active = final["alive"]
            if part.turn_based:
                active = _next_in_turn(sheet.arrays["active"][time, envs], active)
            sheet.add_boundary(time, envs, ended, {**final, "active": active})
        if time + 1 == self.steps:
            sheet.add_boundary(time, envs, (~done).nonzero()[0], {**info, "obs": obs})
        if len(ended) and part.autoreset == "disabled":
            obs, info = part.reset(options={"reset_mask": done})
        self._frames[index] = obs, info


def step_bytes(env: VectorEnv) -> int:
    """What one step of one env takes in a rollout, without the policy's extras."""
    total = _BYTES_OF_ENV + (0 if env.state_space is None else space_bytes(env.state_space))
    for cohort in env.cohorts:
        mask = sum(mask_parts(cohort.action_space)) * env.has_action_masks
        spaces = space_bytes(cohort.observation_space) + space_bytes(cohort.action_space)
        total += cohort.size * (spaces + mask + _BYTES_OF_AGENT)
    return total


def _next_in_turn(moved: np.ndarray, alive: np.ndarray) -> np.ndarray:
    """Who would move in a final frame, which does not say: the living slot after each mover."""
    turn, following = np.roll(moved, 1, 1), np.zeros_like(moved)
    for _ in range(moved.shape[1]):
        following |= turn & alive
        if not (turn := np.roll(turn & ~alive & alive.any(1, keepdims=True), 1, 1)).any():
            break
    return following


class _Sheet:
    """A rollout that is being written. Each array is made when its first row arrives."""

    def __init__(self, steps: int, num_envs: int, recycler: Recycler) -> None:
        self._lead, self._recycler = (steps, num_envs), recycler
        self.whole_steps = 0  # the steps that every env has played
        self.arrays: dict[str, Any] = {}
        self._extras_form: list[Any] | None = None
        self._boundary: list[dict[str, Any]] = []

    def write(self, time: int, envs: slice, values: dict[str, Any]) -> None:
        arrays = self.arrays
        for key, value in values.items():
            if key not in arrays:
                arrays[key] = None if value is None else tree_map(self._new_array, value)
            if not copy_step(arrays[key], value, time, envs) and value is not None:
                tree_map(
                    lambda array, new: array.__setitem__((time, envs), new), arrays[key], value
                )

    def _new_array(self, rows: np.ndarray) -> np.ndarray:
        shape, steps = (*self._lead, *rows.shape[1:]), self._lead[0]
        if rows.dtype.hasobject:
            return np.empty(shape, object)
        nbytes = math.prod(shape) * rows.itemsize
        memory = self._recycler.empty((steps, nbytes // steps + _ALIGNMENT), np.uint8)
        return np.ndarray(shape, rows.dtype, memory, -memory.ctypes.data % _ALIGNMENT)

    def write_extras(self, time: int, envs: slice, extras: dict[str, Any]) -> None:
        form = []
        for path, array in tree_items(extras):
            if array.shape[:1] != (envs.stop - envs.start,):
                raise ValueError(
                    f"{path_name('extras', path)} needs a row for each of {envs.stop - envs.start} "
                    f"envs, but has the shape {array.shape}"
                )
            form.append((path, array.shape[1:], array.dtype))
        if self._extras_form is None:
            self._extras_form = form
        elif form != self._extras_form and set(form) != set(self._extras_form):
            raise ValueError(f"the policy's extras changed from {self._extras_form} to {form}")
        self.write(time, envs, {"extras": extras})

    def add_boundary(self, time: int, envs: slice, rows: np.ndarray, frame: Info) -> None:
        successor = {key: frame[key] for key in _OF_SUCCESSOR if key in frame}
        places = {"time": np.full(len(rows), time), "env": rows + envs.start}
        self._boundary.append(tree_map(lambda array: array.take(rows, 0), successor) | places)

    def as_rollout(self, turn_based: bool) -> Rollout:
        """After an error it has the whole steps, and lacks the successors of the last."""
        arrays, pieces, steps = self.arrays, self._boundary, self.whole_steps
        if steps < self._lead[0]:
            arrays = tree_map(lambda array: None if array is None else array[:steps], arrays)
            pieces = [piece for piece in pieces if (piece["time"] < steps).all()]
            pieces = pieces or [{"time": np.zeros(0, int), "env": np.zeros(0, int)}]
        joined = tree_map(lambda *parts: np.concatenate(parts), *pieces)
        boundary = Boundary(**dict.fromkeys(_OF_SUCCESSOR) | joined)
        return Rollout(**arrays, boundary=boundary, turn_based=turn_based)
