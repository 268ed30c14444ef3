"""A run's checkpoint: one .npz file of plain arrays and a JSON header. See docs/train.md."""

from __future__ import annotations

import contextlib
import dataclasses
import json
import os
import zipfile
from pathlib import Path
from typing import Any

import numpy as np

from marlcore.rollouts.archive import save_arrays
from marlcore.training.learners import Critic
from marlcore.training.policy import Group, Policy, new_policy
from marlcore.training.ppo import Ppo
from marlcore.training.settings import Settings

FILE_NAME, FORMAT, VERSION = "checkpoint.npz", "marlcore-checkpoint", 1


@dataclasses.dataclass(frozen=True)
class Checkpoint:
    """`header` has the run's `env`, `env_settings`, `seed`, `settings`, `steps` and `curve`."""

    header: dict[str, Any]
    arrays: dict[str, np.ndarray]

    @property
    def settings(self) -> Settings:
        return Settings(self.header["settings"])

    def policy(self) -> Policy:
        groups = [Group(**group) for group in self.header["groups"]]
        policy = new_policy(groups, self.header["is_grouped"], self.settings, 0)
        self._fill(_arrays_of_policy(policy))
        for actor in policy.actors:
            actor.inputs.refresh()
        return policy

    def resume(self, ppo: Ppo) -> bool:
        """Put the trainer back as it was. Returns whether its batch could be put back too."""
        self.policy().require_fit(ppo.env)
        self._fill(_arrays_of_trainer(ppo))
        for learner in ppo.learners.values():
            learner.inputs.refresh()
        ppo.steps = self.header["steps"]
        if "snapshot" not in self.arrays:
            return False
        ppo.env.restore(self.arrays["snapshot"].tobytes())
        for index, actor in enumerate(ppo.policy.actors):
            if (memory := self.arrays.get(f"actor{index}/memory")) is not None:
                ppo.policy.memory[actor.group.name] = memory.copy()
        return True

    def _fill(self, live: dict[str, np.ndarray]) -> None:
        for name, array in live.items():
            if name not in self.arrays or self.arrays[name].shape != array.shape:
                raise ValueError(f"the checkpoint has no {name} of the shape {array.shape}")
            array[...] = self.arrays[name]


def _arrays_of_policy(policy: Policy) -> dict[str, np.ndarray]:
    """The live arrays by name, so that writing to one changes the policy."""
    arrays = {}
    for index, actor in enumerate(policy.actors):
        arrays[f"actor{index}/inputs"] = actor.inputs.moments
        for name, parameter in actor.network.named_parameters():
            arrays[f"actor{index}/{name}"] = parameter.detach().numpy()
    return arrays


def _arrays_of_trainer(ppo: Ppo) -> dict[str, np.ndarray]:
    arrays = _arrays_of_policy(ppo.policy) | {"generator": ppo.policy.generator}
    for name, learner in ppo.learners.items():
        state = learner.optimizer.state
        arrays |= {f"{name}/optimizer.{key}": tensor.numpy() for key, tensor in state.items()}
        if isinstance(learner, Critic):
            arrays[f"{name}/weights"] = learner.network.weights.numpy()
            arrays |= {f"{name}/inputs": learner.inputs.moments, f"{name}/scale": learner.scale}
    return arrays


def save(folder: Path, ppo: Ppo, run: dict[str, Any]) -> None:
    """`run` has the header's entries that the trainer does not know."""
    arrays, actors = _arrays_of_trainer(ppo), ppo.policy.actors
    for index, actor in enumerate(actors):
        if actor.group.name in ppo.policy.memory:
            arrays[f"actor{index}/memory"] = ppo.policy.memory[actor.group.name]
    with contextlib.suppress(NotImplementedError):
        arrays["snapshot"] = np.frombuffer(ppo.env.snapshot(), np.uint8)
    header = {"format": FORMAT, "version": VERSION, **run, "steps": ppo.steps}
    header["settings"], header["is_grouped"] = vars(ppo.settings), ppo.policy.is_grouped
    header["groups"] = [dataclasses.asdict(actor.group) for actor in actors]
    text = np.frombuffer(json.dumps(header).encode(), np.uint8)
    save_arrays(folder / FILE_NAME, arrays | {"header": text})


def read(folder: str | os.PathLike[str]) -> Checkpoint:
    """Read a run's folder, or the file itself."""
    path = Path(folder) / FILE_NAME if Path(folder).is_dir() else Path(folder)
    if not path.exists():
        raise FileNotFoundError(f"there is no checkpoint at {path}")
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
        header = json.loads(arrays.pop("header").tobytes())
        version = header["version"] if header["format"] == FORMAT else None
    except (ValueError, KeyError, TypeError, EOFError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is not a checkpoint, or is damaged: {error!r}") from None
    if version != VERSION:
        raise ValueError(f"{path} has the format version {version}; this release reads {VERSION}")
    return Checkpoint(header, arrays)


def load(folder: str | os.PathLike[str]) -> Policy:
    """Return a run's policy, for a batch of any size with the same spaces. Nothing is unpickled."""
    return read(folder).policy()
