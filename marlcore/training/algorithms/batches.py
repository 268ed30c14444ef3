"""Steps of a rollout as tensors. Nothing is gathered until a loss asks for it."""

from __future__ import annotations

import copy
from collections.abc import Iterator
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marlcore.engine.actions import as_numpy
from marlcore.layout.trees import tree_map
from marlcore.rollouts import Rollout
from marlcore.training.networks.actors import Actor
from marlcore.training.networks.model import Model
from marlcore.validation import unknown_name

_CHUNK_ROWS = 4096  # of a pass without a gradient, so that its inputs stay in the cache
_OF_ROLLOUT = (
    "obs", "state", "action_mask", "active", "episode_step", "actions", "extras", "reward",
    "terminated", "truncated", "done", "timeout", "valid", "next_obs", "next_state",
    "next_action_mask",
)  # fmt: skip


class Batch:
    """Has each array of its rollout as a tensor on the device: `batch.obs`, `batch.reward`.

    The leading axes are `[step]`, or `[time, env]` for a whole rollout and wherever a network is
    recurrent. An env's agents always stay together, the dead too, so average with `mean`.

    Attributes:
        rollout: All of it.
        frames: The flat index into its `[time, env]` of each step here.
        acted: Bool `[..., agent]`: a learning agent chose an action on a real step.
        counted: Likewise, but with the dead and the waiting, whose values a critic must know.
        memories: By a recurrent model's name, its `[env, agent, memory]` before the rollout.
    """

    def __init__(self, rollout: Rollout, device: torch.device) -> None:
        self.rollout, self.device = rollout, device
        self.frames: np.ndarray = np.arange(rollout.done.size).reshape(rollout.done.shape)
        self.memories = {
            name: extras["memory"][0]
            for name, extras in rollout.extras.items()
            if isinstance(extras, dict) and "memory" in extras
        }
        # The slots that other players hold are marked, where there are any.
        learns = rollout.extras.get("unseated", np.ones_like(rollout.active))
        running, valid = rollout.active & learns, rollout.valid[..., None]
        self._columns: dict[str, Any] = {}
        self.add(learns=learns, running=running, acted=running & valid, counted=learns & valid)
        self._features: dict[Any, Any] = {}  # of the whole rollout, so selections share it
        self._cache: dict[Any, Any] = {}

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        if name not in self._cache:
            self._cache[name] = self.take(self.column(name))
        return self._cache[name]

    def add(self, **columns: Any) -> None:
        """Add `[time, env, ...]` arrays of the whole rollout, which every minibatch then has."""
        for name, values in columns.items():
            array, lead = as_numpy(values), self.rollout.done.shape
            if array.shape[:2] != lead:
                raise ValueError(f"{name} must have the axes [time, env], {lead}: {array.shape}")
            self._columns[name] = np.ascontiguousarray(array)

    def column(self, name: str) -> Any:
        """That array of the whole rollout, in NumPy."""
        if name in self._columns:
            return self._columns[name]
        if name in _OF_ROLLOUT:
            return getattr(self.rollout, name)
        raise AttributeError(unknown_name("array of a batch", name, [*self._columns, *_OF_ROLLOUT]))

    def take(self, values: Any) -> Any:
        """This batch's steps of `[time, env, ...]` arrays, as tensors. None stays None."""
        return None if values is None else tree_map(self._take, values)

    def tensor(self, array: np.ndarray) -> Tensor:
        """The array on the device."""
        tensor = torch.from_numpy(array)
        return tensor if self.device.type == "cpu" else tensor.to(self.device)

    def mean(self, values: Tensor, where: Tensor | None = None) -> Tensor:
        """The mean of `values` where that is true, by default where an agent `acted`."""
        where = self.acted if where is None else where
        if values.shape != where.shape:
            raise ValueError(
                f"mean needs values of {tuple(where.shape)}, not {tuple(values.shape)}"
            )
        if (key := ("weights", id(where))) not in self._cache:
            flags = where.numpy(force=True).ravel()  # small calls are quicker in NumPy
            weights = np.divide(flags, max(flags.sum(), 1), dtype=np.float32)
            self._cache[key] = self.tensor(weights), where  # keeps the id
        return values.flatten() @ self._cache[key][0]

    def select(self, frames: np.ndarray) -> Batch:
        """Those steps. For a recurrent model they must be whole columns of `frames`."""
        other = copy.copy(self)
        other.frames, other._cache = frames, {}
        return other

    def split(self, count: int, rng: np.random.Generator, sequences: bool) -> Iterator[Batch]:
        """Deal the steps out into minibatches, or with `sequences` the envs' whole sequences."""
        units = self.frames if sequences else self.frames.reshape(-1)
        for part in np.array_split(rng.permutation(units.shape[-1]), count):
            yield self.select(units.take(np.sort(part), -1))

    def inputs(self, model: Model) -> tuple[Tensor, Tensor]:
        """The model's standardised `inputs`, and the rows that are `alive` for it."""
        if (key := ("inputs", model.standardiser)) not in self._cache:
            alive = self._alive(
                model, self._columns["running"].reshape(-1, self._agents), self.frames
            )
            inputs = model.standardiser.take(model.features, self._read(model), self.frames, alive)
            self._cache[key] = self.tensor(inputs), self.tensor(alive)
        return self._cache[key]

    def outputs(self, model: Model) -> Tensor:
        """The model's `[..., agent, outputs]`. It runs once for a batch, however often asked."""
        if (key := ("outputs", model, torch.is_grad_enabled())) not in self._cache:
            recall = (
                (self._first_memory(model), self.episode_step == 0) if model.memory_size else ()
            )
            self._cache[key] = model(*self.inputs(model), *recall)[0]
        return self._cache[key]

    def judge(self, actor: Any) -> tuple[Tensor, Tensor]:
        """A stochastic actor's log-probability of the actions taken, and its entropy."""
        decision = self.rollout.extras[actor.name]
        taken = {key: self._take(decision[key]) for key in ("chosen", "values") if key in decision}
        return actor.judge(self.outputs(actor), taken, self.legal(actor), self.inputs(actor)[1])

    def legal(self, actor: Actor) -> Tensor | None:
        """Bool `[..., agent, option]` for that actor's choices, or None if all are."""
        if (key := ("legal", actor.name)) not in self._features:
            mask: Any = actor.form.legal(actor.group.mask_in(self.rollout.action_mask))
            self._features[key] = mask if mask is None else np.ascontiguousarray(mask)
        return self.take(self._features[key])

    @torch.no_grad()
    def unroll(self, model: Model) -> tuple[np.ndarray, np.ndarray, np.ndarray | None]:
        """Run the model over the whole rollout, without a gradient.

        Returns:
            Its outputs `[time, env, agent, outputs]`; those for each row of the rollout's
            `boundary`, as `Rollout.shift` takes them; and its memory after the last step. The
            boundary's are zero where the episode terminated, since nothing follows that.
        """
        rollout, boundary = self.rollout, self.rollout.boundary
        needed = (rollout.timeout | ~rollout.done)[boundary.time, boundary.env].nonzero()[0]
        running = boundary.active & self._columns["learns"][boundary.time, boundary.env]
        alive = self._alive(model, running, needed)
        features = model.features.read(boundary.obs, boundary.state)
        inputs = self.tensor(model.standardiser.take(model.features, features, needed, alive))
        shape = model.shapes.agents, model.width
        last = np.zeros((len(boundary.time), *shape), np.float32)
        if model.memory_size:
            outputs, last[needed], memory = self._recall(model, needed, inputs, self.tensor(alive))
            return outputs, last, memory
        frames, step = np.arange(rollout.done.size), max(_CHUNK_ROWS // shape[0], 1)
        chunks = [self.select(frames[at : at + step]).outputs(model) for at in frames[::step]]
        if len(needed):
            last[needed] = as_numpy(model(inputs, self.tensor(alive))[0])
        return as_numpy(torch.cat(chunks)).reshape(*rollout.done.shape, *shape), last, None

    def sample_features(self, model: Model, rows: int, rng: np.random.Generator) -> np.ndarray:
        """Up to that many of the raw rows that the model runs on, in a random order."""
        frames, features = self.frames.ravel(), model.features
        frames = frames[self.rollout.valid.ravel()[frames]]
        alive = self._alive(model, self._columns["running"].reshape(-1, self._agents), frames)
        places = alive.ravel().nonzero()[0]
        places = places[rng.choice(len(places), min(rows, len(places)), replace=False)]
        frame, agent = np.divmod(places, features.agents)
        return self._read(model)[frames[frame], features.first_slot + agent]

    @property
    def _agents(self) -> int:
        return self.rollout.active.shape[2]

    def _take(self, array: np.ndarray) -> Tensor:
        flat = array.reshape(self.rollout.done.size, *array.shape[2:])
        return self.tensor(flat.take(self.frames, 0))

    def _read(self, model: Model) -> np.ndarray:
        if (source := model.features.source) not in self._features:
            self._features[source] = model.features.read(self.rollout.obs, self.rollout.state)
        return self._features[source]

    @staticmethod
    def _alive(model: Model, running: np.ndarray, frames: np.ndarray) -> np.ndarray:
        if model.slots is None:
            return np.ones((*frames.shape, model.shapes.agents), bool)
        return np.ascontiguousarray(running.take(frames, 0)[..., model.slots])

    def _first_memory(self, model: Model) -> Tensor:
        if self.frames.ndim != 2:
            raise ValueError(f"{model.name} is recurrent, so it needs a batch of whole sequences")
        if model.name not in self.memories:
            shape = self.frames.shape[1], model.shapes.agents, model.memory_size
            return self.tensor(np.zeros(shape, np.float32))
        return self.tensor(self.memories[model.name].take(self.frames[0], 0))

    def _recall(
        self, model: Model, needed: np.ndarray, last_inputs: Tensor, last_alive: Tensor
    ) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The sequence is paused after each step that has a successor on the boundary."""
        whole = self.select(np.arange(self.rollout.done.size).reshape(self.rollout.done.shape))
        times, envs = self.rollout.boundary.time[needed], self.rollout.boundary.env[needed]
        (inputs, alive), starts = whole.inputs(model), whole.episode_step == 0
        memory, outputs, begin = whole._first_memory(model), [], 0
        last = np.zeros((len(needed), model.shapes.agents, model.width), np.float32)
        for time in sorted({*times.tolist(), len(inputs) - 1}):
            span, begin = slice(begin, time + 1), time + 1
            found, memory = model(inputs[span], alive[span], memory, starts[span])
            outputs.append(found)
            if len(rows := (times == time).nonzero()[0]):
                at, before = self.tensor(rows), memory[self.tensor(envs[rows])]
                goes_on = self.tensor(np.zeros((1, len(rows)), bool))
                found, _ = model(last_inputs[at][None], last_alive[at][None], before, goes_on)
                last[rows] = as_numpy(found[0])
        return as_numpy(torch.cat(outputs)), last, as_numpy(memory)
