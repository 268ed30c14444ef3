"""A batch as a TorchRL `EnvBase`."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box, Discrete, MultiBinary
from tensordict import TensorDict
from torchrl.data import Binary, Bounded, Categorical, Composite, MultiCategorical, Unbounded
from torchrl.data.utils import ACTION_SPACE_MAP
from torchrl.envs import EnvBase

from marlcore import VectorEnv
from marlcore.engine.actions import as_numpy
from marlcore.engine.frames import Frame
from marlcore.engine.infos import pieces_of
from marlcore.layout.spaces import choices, is_ragged, mask_parts, space_tree
from marlcore.layout.spec import Cohort, by_cohort
from marlcore.layout.trees import Path, path_name, tree_get, tree_items, tree_map
from marlcore.wrappers.adapters.checks import require_fixed_slots
from marlcore.wrappers.adapters.transfer import to_tensors, usable_device

_FLAGS = ("done", "terminated", "truncated")
_ROOT_KEYS = (*_FLAGS, "state", "info", "next", "collector")
_INFO_DTYPES = {"b": bool, "i": np.float32, "u": np.float32, "f": np.float32}
#: Key in a tensordict -> array.
Arrays = dict[tuple[str, ...], np.ndarray]
Specs = dict[tuple[str, ...], Any]


class _MaskedCategorical(Categorical):
    """Its clones share its mask, as a `TransformedEnv` keeps a clone that would go stale."""

    @property
    def mask(self) -> torch.Tensor | None:
        return self.__dict__.setdefault("_shared_mask", [None])[0]

    @mask.setter
    def mask(self, mask: torch.Tensor | None) -> None:
        self.__dict__.setdefault("_shared_mask", [None])[0] = mask

    def clone(self) -> _MaskedCategorical:
        clone = super().clone()
        vars(clone)["_shared_mask"] = self._shared_mask
        return clone


# TorchRL's Q-value modules and losses look a spec up by its exact class.
ACTION_SPACE_MAP[_MaskedCategorical] = ACTION_SPACE_MAP[Categorical]


class TorchRLEnv(EnvBase):
    """See `to_torchrl`. `batch` is the batch behind it."""

    def __init__(self, env: VectorEnv, device: Any, with_info: bool) -> None:
        require_fixed_slots(env, "to_torchrl")
        if clash := set(env.groups) & set(_ROOT_KEYS):
            raise ValueError(f"TorchRL keeps the key {clash.pop()!r}; give that group another name")
        super().__init__(device=usable_device(device), batch_size=(env.num_envs,))
        self.batch = env
        self.group_map = {name: env.agents[slots] for name, slots in env.groups.items()}
        self._cohort_of = {
            name: next(cohort for cohort in env.cohorts if cohort.name in (None, name))
            for name in env.groups
        }
        self._seed: int | None = None
        # Ended, and not reset by TorchRL since. In same-step mode the batch is ahead of that.
        self._ended = np.zeros(env.num_envs, bool)
        self._has_terminated, self._was_truncated = np.zeros(
            (2, env.num_envs, env.num_agents), bool
        )
        obs, info = env.reset()  # shows which masks and infos there are
        self._live_info = info["env"]  # of the last step; a held env's is not given again
        self._info_blanks = _info_blanks(info["env"]) if with_info else {}
        self._declare_specs({**info, "obs": obs})
        self.is_closed = False

    def rand_action(self, tensordict: TensorDict | None = None) -> TensorDict:
        """Legal actions, from the batch's own generator."""
        actions = self.batch.sample_actions()
        arrays: Arrays = {}
        for name in self.group_map:
            arrays |= _keyed((name, "action"), self._of_group(actions, name))
        drawn = self._tensordict(arrays)
        return drawn if tensordict is None else tensordict.update(drawn)

    def render(self, mode: str = "rgb_array") -> np.ndarray:
        """A picture of the first env."""
        return self.batch.render(0)[0]

    def close(self, *, raise_if_closed: bool = True) -> None:
        self.batch.close()
        self.is_closed = True

    def __del__(self) -> None:
        """EnvBase would close the batch here, which the caller may still hold."""

    def _set_seed(self, seed: int | None) -> None:
        self._seed = seed

    def _reset(self, tensordict: TensorDict | None, options: Any = None) -> TensorDict:
        asked = None if tensordict is None else tensordict.get("_reset", None)
        chosen = np.ones_like(self._ended) if asked is None else as_numpy(asked).reshape(-1)
        needed = chosen
        if self.batch.autoreset == "same_step" and self._seed is None and options is None:
            needed = chosen & ~self._ended
        obs, info = self.batch.reset(self._seed, {**(options or {}), "reset_mask": needed})
        self._seed = None
        for state in (self._ended, self._has_terminated, self._was_truncated):
            state[chosen] = False
        no_flag = np.zeros_like(self._ended)
        arrays = self._frame({**info, "obs": obs}, self._live_info, chosen & ~needed)
        self._mask_specs(info)
        return self._tensordict(arrays | self._flags(no_flag, no_flag))

    def _step(self, tensordict: TensorDict) -> TensorDict:
        self._require_steppable(tensordict.pop("_step", None))
        for name in self.group_map:  # rollout(break_when_all_done=True) leaves it, then trips on it
            tensordict.pop((name, "_neg_step"), None)
        obs, reward, terminated, truncated, info = self.batch.step(self._actions(tensordict))
        self._mask_specs(info)
        frame, self._live_info = {**info, "obs": obs}, info["env"]
        if self.batch.autoreset == "same_step" and info["done"].any():
            frame = _with_endings(frame, info["done"])
        self._ended |= info["done"]
        self._has_terminated |= terminated
        self._was_truncated |= truncated
        arrays = self._frame(frame, info["final"]["env"], info["done"])
        for name, slots in self.batch.groups.items():
            arrays[name, "reward"] = reward[:, slots, None]
        timeout = info["timeout"] | (self._ended & ~info["done"] & self._was_truncated.any(1))
        return self._tensordict(arrays | self._flags(self._ended, timeout))

    def _mask_specs(self, frame: Frame) -> None:
        """Narrow the action specs to the legal actions, as TorchRL's random policy draws there."""
        for name, cohort in self._cohort_of.items() if "action_mask" in frame else ():
            start = 0
            for key, leaf in _keyed((name, "action"), space_tree(cohort.action_space)).items():
                spec, width = self.full_action_spec[key], sum(mask_parts(leaf))
                if isinstance(spec, _MaskedCategorical):
                    legal = self._of_group(frame["action_mask"], name)[..., start : start + width]
                    spec.update_mask(torch.tensor(legal, device=self.device))
                start += width

    def _require_steppable(self, stepping: Any) -> None:
        held = np.zeros_like(self._ended) if stepping is None else ~as_numpy(stepping).reshape(-1)
        if (held & ~self._ended).any():
            raise ValueError(
                'a batch steps as one: "_step" can leave out only envs that have ended'
            )
        if self._ended.any() and self.batch.autoreset != "disabled":
            raise RuntimeError(
                f"env {self._ended.argmax()} has ended and was not reset. To step the others "
                'while it waits, create the batch with autoreset="disabled"'
            )

    def _of_group(self, tree: Any, name: str) -> Any:
        """A group's part of observations, actions or masks."""
        cohort, slots = self._cohort_of[name], self.batch.groups[name]
        return tree_map(lambda array: array[:, slots], tree) if cohort.name is None else tree[name]

    def _actions(self, tensordict: TensorDict) -> Any:
        def of_cohort(cohort: Cohort) -> Any:
            names = list(self.group_map) if cohort.name is None else [cohort.name]
            shape = space_tree(cohort.action_space)
            parts = (
                np.concatenate([as_numpy(tensordict[_key((n, "action"), path)]) for n in names], 1)
                for path, _ in tree_items(shape)
            )
            return tree_map(lambda _: next(parts), shape)

        return by_cohort(self.batch.cohorts, [of_cohort(cohort) for cohort in self.batch.cohorts])

    def _frame(self, frame: Frame, other_info: Any = None, envs: Any = None) -> Arrays:
        """Everything in the observation spec. The envs marked in `envs` get `other_info`."""
        arrays = _keyed(("state",), frame["state"]) if "state" in frame else {}
        for name, slots in self.batch.groups.items():
            arrays |= _keyed((name, "observation"), self._of_group(frame["obs"], name))
            arrays[name, "mask"] = frame["active"][:, slots]
            if "action_mask" in frame and mask_parts(self._cohort_of[name].action_space):
                arrays[name, "action_mask"] = self._of_group(frame["action_mask"], name)
        for path, (blank, by_agent) in self._info_blanks.items():
            values = _info_values(frame["env"], path, blank)
            if envs is not None and envs.any():
                values[envs] = _info_values(other_info, path, blank)[envs]
            values = values[..., None] if values.ndim == 1 + by_agent else values
            for name, slots in self.batch.groups.items() if by_agent else ():
                arrays[_key((name, "info"), path)] = values[:, slots]
            if not by_agent:
                arrays[_key(("info",), path)] = values
        return arrays

    def _flags(self, ended: np.ndarray, timeout: np.ndarray) -> Arrays:
        """An agent's flag stays up until the reset, so that no value flows through a dead slot."""
        root = ended.copy(), ended & ~timeout, timeout.copy()
        arrays: Arrays = {(key,): flag[:, None] for key, flag in zip(_FLAGS, root, strict=True)}
        truncated = self._was_truncated.copy()
        terminated = self._has_terminated | (ended[:, None] & ~truncated)
        for key, flag in zip(_FLAGS, (terminated | truncated, terminated, truncated), strict=True):
            for name, slots in self.batch.groups.items():
                arrays[name, key] = flag[:, slots, None]
        return arrays

    def _tensordict(self, arrays: Arrays) -> TensorDict:
        dense = {key: np.ascontiguousarray(array) for key, array in arrays.items()}
        return self._nest(TensorDict, to_tensors(dense, self.device))

    def _nest(self, kind: Any, entries: Mapping[tuple[str, ...], Any]) -> Any:
        """A TensorDict or a Composite, in which each group's node has the agent axis too."""
        tree: dict[str, Any] = {}
        for (*parents, last), value in entries.items():
            node = tree
            for parent in parents:
                node = node.setdefault(parent, {})
            node[last] = value
        size_name = "batch_size" if kind is TensorDict else "shape"

        def build(node: dict[str, Any], size: tuple[int, ...], is_root: bool = False) -> Any:
            children = {}
            for key, child in node.items():
                agents = (len(self.group_map[key]),) if is_root and key in self.group_map else ()
                children[key] = build(child, size + agents) if isinstance(child, dict) else child
            return kind(children, device=self.device, **{size_name: size})

        return build(tree, (self.batch.num_envs,), is_root=True)

    def _declare_specs(self, frame: Frame) -> None:
        envs = (self.batch.num_envs,)
        observed: Specs = {}
        actions: Specs = {}
        rewards: Specs = {}
        if self.batch.state_space is not None:
            observed |= self._specs(("state",), self.batch.state_space, envs)
        for name, cohort in self._cohort_of.items():
            lead = (*envs, len(self.group_map[name]))
            observed |= self._specs((name, "observation"), cohort.observation_space, lead)
            kind = _MaskedCategorical if "action_mask" in frame else Categorical
            actions |= self._specs((name, "action"), cohort.action_space, lead, kind)
            rewards[name, "reward"] = Unbounded((*lead, 1), self.device, torch.float32)
        plain = {key: array for key, array in self._frame(frame).items() if key not in observed}
        self.full_observation_spec = self._nest(Composite, observed | self._specs_like(plain))
        self.full_action_spec = self._nest(Composite, actions)
        self.full_reward_spec = self._nest(Composite, rewards)
        flags = self._flags(self._ended, self._ended)
        self.full_done_spec = self._nest(Composite, self._specs_like(flags))

    def _specs_like(self, arrays: Arrays) -> Specs:
        return {
            key: Categorical(2, tensor.shape, self.device, torch.bool)
            if tensor.dtype == torch.bool
            else Unbounded(tensor.shape, self.device, tensor.dtype)
            for key, tensor in to_tensors(arrays, torch.device("cpu")).items()
        }

    def _specs(
        self, root: tuple[str, ...], space: Any, lead: tuple[int, ...], discrete: Any = Categorical
    ) -> Specs:
        specs = {}
        for key, leaf in _keyed(root, space_tree(space)).items():
            if is_ragged(leaf):
                raise ValueError(f"to_torchrl needs values of one shape, which {leaf} has not")
            shape, parts = (*lead, *leaf.shape), choices(leaf)
            place = {
                "device": self.device,
                "dtype": torch.from_numpy(np.empty(0, leaf.dtype)).dtype,
            }
            if isinstance(leaf, MultiBinary):
                specs[key] = Binary(shape[-1], shape, **place)
            elif isinstance(leaf, Box) and leaf.dtype == bool:
                specs[key] = Categorical(2, shape, **place)
            elif isinstance(leaf, Box) and not (leaf.bounded_below | leaf.bounded_above).any():
                specs[key] = Unbounded(shape, **place)
            elif parts is None or parts[0].any():
                bounds = (leaf.low, leaf.high) if parts is None else (parts[0], sum(parts) - 1)
                low, high = (torch.tensor(bound, **place).expand(shape) for bound in bounds)
                specs[key] = Bounded(low, high, shape, **place)
            elif isinstance(leaf, Discrete):
                specs[key] = discrete(int(leaf.n), shape, **place)
            else:
                specs[key] = MultiCategorical(parts[1].tolist(), shape, **place)
        return specs


def _key(root: tuple[str, ...], path: Path) -> tuple[str, ...]:
    return (*root, *map(str, path))


def _keyed(root: tuple[str, ...], tree: Any) -> dict[tuple[str, ...], Any]:
    return {_key(root, path): leaf for path, leaf in tree_items(tree)}


def _with_endings(frame: Frame, done: np.ndarray) -> Frame:
    """`frame` with the ending frame in the rows where the batch has already begun anew."""
    ended, final = done.nonzero()[0], frame["final"]
    for key in ("obs", "state", "action_mask"):
        for path, array in tree_items(frame.get(key, {})):
            array[ended] = tree_get(final[key], path)[ended]
    frame["active"][ended] = False
    return frame


def _info_blanks(own_info: Any) -> dict[Path, tuple[np.ndarray, bool]]:
    """Path -> zeros of the entry's form, and whether it is by agent. A spec cannot grow later.

    Integers become floats, as an entry that starts as 0 often goes on as 0.7.
    """
    return {
        path: (np.zeros(values.shape, _INFO_DTYPES[values.dtype.kind]), present.ndim == 2)
        for path, (values, present) in pieces_of(own_info)
        if values.dtype.kind in _INFO_DTYPES and path != ("action_mask",)
    }


def _info_values(own_info: Any, path: Path, blank: np.ndarray) -> np.ndarray:
    try:
        values = tree_get(own_info, path)
    except KeyError:
        return blank.copy()
    if not isinstance(values, np.ndarray) or values.dtype.hasobject or values.shape != blank.shape:
        raise ValueError(
            f"{path_name('info', path)} is no longer numbers of the shape that it had after the "
            "first reset; to_torchrl(env, info=False) leaves the info out"
        )
    return values.astype(blank.dtype)
