"""A trained or training policy: an actor for each group, with the statistics of its inputs."""

from __future__ import annotations

from collections.abc import Collection
from dataclasses import dataclass
from typing import Any

import numpy as np
import torch
from gymnasium.spaces import Box

from marlcore._ext.learning.policies import Choices
from marlcore.engine.actions import draw_seed
from marlcore.engine.seeding import sampler_state
from marlcore.layout.trees import tree_map
from marlcore.rollouts import Packing
from marlcore.training.networks import Conv, Gru, Inputs, Mlp, Network
from marlcore.training.settings import Settings
from marlcore.training.spaces import Features, Heads, outline, space_of
from marlcore.validation import require_choice
from marlcore.vector_env import Info, VectorEnv


@dataclass(frozen=True)
class Group:
    """A group's slots, from `start` to `stop`, and the outlines of one agent's spaces."""

    name: str
    start: int
    stop: int
    observation: list[Any]
    action: list[Any]

    @property
    def size(self) -> int:
        return self.stop - self.start


def groups_of(env: VectorEnv) -> list[Group]:
    found = []
    for name, slots in env.groups.items():
        (own,) = [c for c in env.cohorts if c.slots.start <= slots.start < c.slots.stop]
        spaces = outline(own.observation_space), outline(own.action_space, bounds=True)
        found.append(Group(name, slots.start, slots.stop, *spaces))
    return found


class Actor:
    """The network that a group's agents share. Each is told which of them it is."""

    def __init__(
        self, group: Group, is_grouped: bool, settings: Settings, generator: torch.Generator
    ) -> None:
        self.group, self.slots, self._is_grouped = group, slice(group.start, group.stop), is_grouped
        space = space_of(group.observation)
        self.features, self.heads = Features(space), Heads(space_of(group.action))
        self.inputs = Inputs(self.features.width, group.size)
        sizes = self.inputs.width, settings.hidden, self.heads.options + self.heads.continuous
        self.network: Network
        if not settings.network.startswith("conv"):
            self.network = (Gru if settings.network == "gru" else Mlp)(*sizes)
        elif isinstance(space, Box) and len(space.shape) in (2, 3):
            is_first = settings.network == "conv_channels_first" and len(space.shape) == 3
            self.network = Conv((*space.shape, 1)[:3], is_first, *sizes)
        else:
            raise ValueError(f"a convolution needs a Box of two or three axes, not {space}")
        self.network.finish(0.01, generator, self.heads.continuous)

    def own(self, values: Any, axis: int = 1) -> Any:
        """Take this group's part of observations or masks, whose agents lie on that axis."""
        if self._is_grouped or values is None:
            return values and values.get(self.group.name)
        return tree_map(lambda array: array[(slice(None),) * axis + (self.slots,)], values)


class Policy:
    """Call it with `(obs, info)` of a batch of any size, and it returns the actions.

    A recurrent one forgets where `info["episode_step"]` is 0, and serves one batch at a time.

    Attributes:
        greedy: Whether it takes the likeliest actions, rather than drawing them.
        actors: One for each group.
    """

    def __init__(self, actors: list[Actor], is_grouped: bool, greedy: bool, seed: int = 0) -> None:
        self.actors, self.is_grouped, self.greedy = actors, is_grouped, greedy
        self.generator = sampler_state(["policy", seed])
        #: By group, a recurrent network's `[env, agent, hidden]`.
        self.memory: dict[str, np.ndarray] = {}
        self._random: Collection[str] = ()

    def variant(
        self, greedy: bool | None = None, seed: int = 0, random: Collection[str] = ()
    ) -> Policy:
        """Return a policy with the same networks. The groups in `random` play at random."""
        for name in random:
            require_choice("group", name, [actor.group.name for actor in self.actors])
        other = Policy(
            self.actors, self.is_grouped, self.greedy if greedy is None else greedy, seed
        )
        other._random = random
        return other

    def require_fit(self, env: VectorEnv) -> None:
        """Raise ValueError unless the batch has the groups and spaces that it was trained on."""
        own, theirs = [actor.group for actor in self.actors], groups_of(env)
        if own != theirs or self.is_grouped != (env.layout == "grouped"):
            raise ValueError(
                f"the policy was trained on {own!r:.500}, {'' if self.is_grouped else 'not '}"
                f"grouped, but this {env.layout} batch has {theirs!r:.500}"
            )

    def __call__(self, obs: Any, info: Info) -> Any:
        return self.decide(obs, info)[0]

    def decide(self, obs: Any, info: Info) -> tuple[Any, dict[str, Any]]:
        """Return the actions, and by group what PPO needs to know of them."""
        agents = self.actors[-1].group.stop
        if info["active"].shape[1] != agents:
            raise ValueError(f"the policy is for {agents} agents, not {info['active'].shape[1]}")
        extras = {actor.group.name: self._decide(actor, obs, info) for actor in self.actors}
        actions = {
            name: actor.heads.actions(own["chosen"], own["values"])
            for actor, (name, own) in zip(self.actors, extras.items(), strict=True)
        }
        if self.is_grouped:
            return actions, extras
        return tree_map(lambda *parts: np.concatenate(parts, 1), *actions.values()), extras

    def _decide(self, actor: Actor, obs: Any, info: Info) -> dict[str, np.ndarray]:
        heads, active = actor.heads, info["active"][:, actor.slots]
        packing, is_random = Packing(active), actor.group.name in self._random
        inputs = actor.inputs.take(actor.features(actor.own(obs), active.size), packing.rows)
        if isinstance(actor.network, Gru):
            outputs = self._recall(actor, inputs, packing.rows, info)
        else:
            outputs = actor.network.outputs(inputs)
        mask = actor.own(info.get("action_mask"))
        mask = heads.legal(None if mask is None else mask.reshape(active.size, -1), packing.rows)
        table, values = Choices(outputs, mask, heads.counts), outputs[:, heads.options :]
        if self.greedy or is_random:
            chosen, log_prob = table.best(is_random, self.generator), np.zeros(len(outputs), "f4")
        else:
            chosen, log_prob = table.draw(self.generator)
        if heads.continuous and (is_random or not self.greedy):
            rng = np.random.default_rng(draw_seed(self.generator))
            if is_random:
                values = rng.uniform(-1, 1, values.shape).astype(np.float32)
            else:
                log_std = actor.network.log_std.detach().numpy()
                noise = rng.standard_normal(values.shape, np.float32)
                values = values + noise * np.exp(log_std)
                log_prob += normal_log_density(noise, log_std)
        return packing.unpack({"chosen": chosen, "values": values, "log_prob": log_prob})

    def _recall(
        self, actor: Actor, inputs: torch.Tensor, rows: np.ndarray, info: Info
    ) -> np.ndarray:
        """Step the recurrent network on those rows, and return its outputs."""
        envs = info.get("envs", slice(0, len(info["active"])))
        shape = (actor.group.size, actor.network.last.in_features)
        whole = self.memory.get(actor.group.name, np.zeros((0, *shape), np.float32))
        if len(whole) < envs.stop:
            whole = np.pad(whole, [(0, envs.stop - len(whole)), (0, 0), (0, 0)])
            self.memory[actor.group.name] = whole
        whole[envs][info["episode_step"] == 0] = 0
        memory = whole[envs].reshape(-1, shape[1])
        with torch.no_grad():
            outputs, later = actor.network(inputs, torch.from_numpy(memory[rows]))
        memory[rows] = later.numpy()
        return outputs.numpy()


def normal_log_density(noise: np.ndarray, log_std: np.ndarray) -> np.ndarray:
    """Of each row of standardised values, but for a constant, which PPO's ratio cancels."""
    return -0.5 * np.einsum("ij,ij->i", noise, noise) - log_std.sum()


def new_policy(groups: list[Group], is_grouped: bool, settings: Settings, seed: int) -> Policy:
    generator = torch.Generator().manual_seed(seed)
    actors = [Actor(group, is_grouped, settings, generator) for group in groups]
    return Policy(actors, is_grouped, settings.greedy, seed)
