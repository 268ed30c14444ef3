"""A policy's greedy decision in torch alone, from raw observations to the env's actions."""

from __future__ import annotations

import copy
import math
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box
from torch import Tensor, nn

from marlcore._ext.wrappers.observations import EPSILON
from marlcore.layout.spaces import choices, leaves, mask_parts, space_tree
from marlcore.layout.trees import Path, path_name, tree_get, tree_map
from marlcore.training.networks.actions import Leaf
from marlcore.training.networks.actors import Actor
from marlcore.training.networks.groups import space_of
from marlcore.training.networks.standardiser import CLIP
from marlcore.training.policy import Policy

_NORMALISER = "NormalizeObservation"


class GreedyModule(nn.Module):
    """A frozen copy of a policy, with its normalisation, agent ids, masks and memory inside.

    Attributes:
        outer_wrappers: Those whose output the observations must be. A `NormalizeObservation`
            around them all is not among them, since it is inside.
        memory_size: The width of each agent's memory; 0 if it has none.
    """

    def __init__(self, policy: Policy) -> None:
        super().__init__()
        if not isinstance(policy, Policy):
            raise TypeError(f"expected a policy from load or train, not {policy!r:.80}")
        wrappers, clip = list(policy.conditions.wrappers), None
        if wrappers and wrappers[0][0] == _NORMALISER:
            clip = float(wrappers.pop(0)[1]["clip"])
        self.outer_wrappers = [name for name, _ in wrappers]
        owners = {name.partition("/")[0] for name in policy.wrapper_state}
        owners -= set() if clip is None else {_NORMALISER}
        if learnt := [name for name in owners if name.partition(".")[0] in self.outer_wrappers]:
            raise ValueError(
                f"the policy sees through what {learnt[0]} has learnt, which a graph cannot hold; "
                f"only a {_NORMALISER} outside all other such wrappers can be exported"
            )
        self.groups = nn.ModuleList(_GroupPlayer(actor, policy, clip) for actor in policy.actors)
        self.memory_size = max(actor.memory_size for actor in policy.actors)
        self._is_apart = policy.actors[0].group.is_apart
        self._agents = policy.actors[-1].group.stop
        self.cpu().eval().requires_grad_(False)

    def example_inputs(self, envs: int = 1) -> dict[str, Any]:
        """The arguments that it needs, as they could be at the start of that many episodes."""
        lead = envs, self._agents
        shares = [(envs, one.actor.group.size) if self._is_apart else lead for one in self.groups]
        pairs = list(zip(self.groups, shares, strict=True))
        obs = {one.name: one.example_obs(share) for one, share in pairs}
        masks = {
            one.name: torch.ones(*share, one.mask_width, dtype=torch.bool)
            for one, share in pairs
            if one.mask_width
        }
        inputs = {"obs": obs if self._is_apart else obs[self.groups[0].name]}
        if self.memory_size or not all(one.actor.is_per_agent for one in self.groups):
            inputs["alive"] = torch.ones(lead, dtype=torch.bool)
        if masks:
            inputs["action_mask"] = masks if self._is_apart else masks[self.groups[0].name]
        if self.memory_size:
            inputs["memory"] = torch.zeros(*lead, self.memory_size)
        return inputs

    def forward(
        self, obs: Any, alive: Any = None, action_mask: Any = None, memory: Any = None
    ) -> Any:
        """Return the actions in the batch's form; and with a memory, the new one too.

        Args:
            obs: As the batch gives it, in tensors.
            alive: Bool `[env, agent]`: who acts, which is `info["active"]`. By default all.
            action_mask: As the batch gives it.
            memory: `[env, agent, memory_size]`. Zero an env's when its episode starts.
        """
        if self.memory_size and memory is None:
            raise ValueError("this policy is recurrent, so it needs its memory")
        if action_mask is None and any(one.is_surely_masked for one in self.groups):
            raise ValueError("this policy was trained with action masks, so it needs action_mask")
        starts = None if memory is None else memory.abs().flatten(1).amax(1)[None] == 0
        actions, memories = [], []
        for one in self.groups:
            slots, size = one.actor.group.slots, one.actor.memory_size
            seen, mask = (self._of_group(one, values) for values in (obs, action_mask))
            acting = None if alive is None else alive[:, slots]
            chosen, after = one(
                seen, acting, mask, memory[:, slots, :size] if size else None, starts
            )
            actions.append(chosen)
            if self.memory_size:
                rest = memory[:, slots, size:]
                memories.append(rest if after is None else torch.cat([after, rest], 2))
        if self._is_apart:
            joined = {one.name: own for one, own in zip(self.groups, actions, strict=True)}
        else:
            joined = tree_map(lambda *parts: torch.cat(parts, 1), *actions)
        return (joined, torch.cat(memories, 1)) if self.memory_size else joined

    def _of_group(self, one: Any, values: Any) -> Any:
        if values is None or self._is_apart:
            return values and values.get(one.name)
        return tree_map(lambda array: array[:, one.actor.group.slots], values)


class _GroupPlayer(nn.Module):
    """What `Policy.decide` does for one group with NumPy and kernels."""

    def __init__(self, actor: Actor, policy: Policy, clip: float | None) -> None:
        super().__init__()
        self.actor, self.name, known = copy.deepcopy(actor), actor.group.name, policy.conditions
        self._space = actor.features.space
        self._leaves = leaves(self._space)
        usual = [leaf.dtype.name for _, leaf in self._leaves]
        self._dtypes = list(map(np.dtype, known.dtypes.get(self.name, usual)))
        has_mask = self.name not in known.unmasked
        self.mask_width = sum(mask_parts(space_of(actor.group.action))) * has_mask
        self.is_surely_masked = bool(self.mask_width and known.dtypes)
        pairs = zip(self._leaves, self._dtypes, strict=True)
        numbers = [dtype for (_, leaf), dtype in pairs if choices(leaf) is None]
        # Wide numbers may have an offset that float32 cannot hold.
        self._wide = np.result_type(np.float32, *numbers)
        self._mean, self._scale = map(
            self._tensor, (actor.standardiser.mean, actor.standardiser.scale)
        )
        #: By a leaf's path, the mean and the scale that `NormalizeObservation` had for it.
        self._normalised: dict[Path, tuple[Tensor, Tensor]] = {}
        self._clip = clip
        for path, _ in self._leaves if clip else ():
            name = path_name("obs", (self.name, *path) if actor.group.is_apart else path)
            mean, variance = (
                policy.wrapper_state.get(f"{_NORMALISER}/moments/{name}/{moment}")
                for moment in ("mean", "var")
            )
            if mean is not None and variance is not None:
                self._normalised[path] = (
                    self._tensor(mean),
                    self._tensor((variance + EPSILON) ** -0.5),
                )

    def example_obs(self, lead: tuple[int, int]) -> Any:
        dtypes = iter(self._dtypes)
        return tree_map(
            lambda leaf: torch.from_numpy(np.zeros((*lead, *leaf.shape), next(dtypes))),
            space_tree(self._space),
        )

    def forward(self, obs: Any, alive: Any, mask: Any, memory: Any, starts: Any) -> tuple[Any, Any]:
        flat = torch.cat([self._flat(tree_get(obs, p), p, leaf) for p, leaf in self._leaves], 2)
        features = ((flat - self._mean) * self._scale).float().clamp(-CLIP, CLIP)
        names = torch.eye(self.actor.group.size).expand(features.shape[0], -1, -1)
        if alive is None:
            alive = torch.ones_like(features[..., 0], dtype=torch.bool)
        inputs = torch.where(alive[..., None], torch.cat([features, names], 2), 0.0)
        if memory is None:
            outputs, _ = self.actor(inputs, alive)
        else:
            outputs, memory = self.actor(inputs[None], alive[None], memory, starts)
            outputs = outputs[0]
        form, parts, at = self.actor.form, [], 0
        for count in form.counts.tolist():
            options = outputs[..., at : at + count]
            if mask is not None and at < self.mask_width:
                options = torch.where(mask[..., at : at + count], options, -math.inf)
            parts.append(torch.where(alive, options.argmax(-1), 0))
            at += count
        chosen = torch.stack(parts, -1) if parts else None
        values = self.actor.best_values(outputs) if form.continuous else None
        return tree_map(lambda leaf: _action(leaf, chosen, values), form.leaves), memory

    def _flat(self, values: Tensor, path: Path, leaf: Any) -> Tensor:
        """`[env, agent, width]`, as `Flattener` lays the leaf out."""
        wide, size = self._mean.dtype, math.prod(leaf.shape)
        if path in self._normalised and self._clip:
            mean, scale = self._normalised[path]
            values = ((values.to(wide) - mean) * scale).clamp(-self._clip, self._clip)
        values = values.reshape(-1, self.actor.group.size, size)
        if (parts := choices(leaf)) is None:
            return values.to(wide)
        firsts, counts = (part.ravel() for part in parts)
        options = np.concatenate(list(map(np.arange, firsts, firsts + counts)))
        owners = torch.tensor(np.repeat(np.arange(size), counts).tolist())
        return (values.long().index_select(2, owners) == torch.tensor(options.tolist())).to(wide)

    def _tensor(self, array: np.ndarray) -> Tensor:
        return torch.from_numpy(array.astype(self._wide))


def _action(leaf: Leaf, chosen: Any, values: Any) -> Tensor:
    """What `ActionForm.actions` makes of one leaf."""
    space = leaf.space
    columns = (values if isinstance(space, Box) else chosen)[..., leaf.columns]
    array = columns.reshape(-1, columns.shape[1], *space.shape)
    if not isinstance(space, Box):
        return array + torch.tensor(np.asarray(leaf.offset).tolist())
    wide = torch.float32 if space.dtype == np.float32 else torch.float64
    stretch, offset, low, high = (
        torch.tensor(np.asarray(own).tolist(), dtype=wide)
        for own in (leaf.stretch, leaf.offset, space.low, space.high)
    )
    array = torch.maximum(torch.minimum(array.to(wide) * stretch + offset, high), low)
    return (array if space.dtype.kind == "f" else array.round()).to(
        getattr(torch, space.dtype.name)
    )
