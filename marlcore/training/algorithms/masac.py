"""Soft actor-critic (Haarnoja et al., 2018) with the central critics of Lowe et al. (2017)."""

from __future__ import annotations

import contextlib
import dataclasses
import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from marlcore.compiled.settings import Setting
from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spaces import leaves
from marlcore.rollouts import Rollout
from marlcore.training.algorithms.batches import Batch
from marlcore.training.algorithms.off_policy import Replaying, Targets, itself
from marlcore.training.code import CodeSetting
from marlcore.training.networks.actions import ActionForm
from marlcore.training.networks.actors import SquashedActor
from marlcore.training.networks.built_in import NETWORKS, Gru, Mlp
from marlcore.training.networks.features import central_features
from marlcore.training.networks.groups import groups_of, space_of
from marlcore.training.networks.model import Model
from marlcore.training.peers import Peers


class Masac(Replaying):
    """A joint action is every agent's values side by side, with zeros for those that do not act.

    Attributes:
        critics: Two, which map the state and a joint action to each slot's return.
        historian: A recurrent model of the states so far, whose outputs the critics read too. It
            is there for a recurrent `critic_network`, or for recurrent actors in an env without
            a state.
        log_temperature: `[agent]`: of the weight of each agent's entropy.
    """

    settings: Any = {  # noqa: RUF012
        "critic_network": CodeSetting(
            "mlp", "The class of the critics' network", built_in=NETWORKS
        ),
        "critic_hidden": Setting(128, "The width of the critics' hidden layers", low=1, high=16384),
        "temperature": Setting(0.02, "The weight of the entropy at the start", low=1e-12),
        "target_entropy": Setting(-1.0, "What that weight steers to, for each value of an action"),
        "window": 8,
    }
    per_env_state = ("history",)
    actor_class = SquashedActor
    owns: Tensor

    def __init__(self, env: VectorEnv, settings: Any, peers: Peers) -> None:
        for group in groups_of(env):
            space = space_of(group.action)
            if ActionForm(space).options or not all(
                (abs(np.array([box.low, box.high], float)) < 1e30).all() for _, box in leaves(space)
            ):
                raise ValueError(
                    f"{type(self).__name__} needs Box actions with bounds, unlike {group}; "
                    "use mappo"
                )
        super().__init__(env, settings, peers)
        widths = torch.tensor([a.form.continuous for a in self.actors for _ in range(a.group.size)])
        #: Bool `[agent, value]`: each agent's part of a joint action.
        self.register_buffer(
            "owns", torch.eye(len(widths), dtype=torch.bool).repeat_interleave(widths, 1)
        )
        features = central_features(env)
        design = self.design(settings.resolved("critic_network"), settings.critic_hidden)
        size, self.historian = settings.critic_hidden, None
        if Model("critic", features, 1, design, int(widths.sum())).memory_size:
            self.historian = Model("historian", features, size, design)
            design = self.design(Mlp, size)
        elif self.actors[0].memory_size and env.state_space is None:
            self.historian = Model("historian", features, size, self.design(Gru, size))
        historians = [] if self.historian is None else [self.historian]
        extra_inputs = int(widths.sum()) + size * len(historians)
        self.critics = nn.ModuleList(
            Model(f"critic{index}", features, len(widths), design, extra_inputs)
            for index in range(2)
        )
        self.targets = Targets([*self.critics, *historians])
        self.history = np.zeros(
            (env.num_envs, 1, sum(model.memory_size for model in historians)), np.float32
        )
        self.log_temperature = nn.Parameter(
            torch.full(widths.shape, math.log(settings.temperature))
        )

    def loss(self, batch: Batch) -> Tensor:
        extras = batch.rollout.extras
        taken = _joint([batch.take(extras[actor.name]["values"]) for actor in self.actors])
        first, second = self.values(batch, taken[..., None, :])[..., 0, :]
        errors = (first - batch.target).square() + (second - batch.target).square()
        value_loss = batch.mean(errors, batch.counted)

        # Row i has agent i's fresh action among the others' old ones.
        fresh, log_prob = self.draw(batch)
        swapped = torch.where(self.owns, fresh[..., None, :], taken[..., None, :])
        with _frozen(self.critics):
            value = self.values(batch, swapped).diagonal(0, -2, -1).amin(0)
        temperature = self.log_temperature.detach().exp()
        actor_loss = batch.mean(temperature * log_prob - value)

        surplus = -log_prob.detach() - self.settings.target_entropy * self.owns.float().sum(1)
        self.record("value_loss", value_loss)
        self.record("entropy", batch.mean(-log_prob.detach()))
        self.record("temperature", temperature)
        return value_loss + actor_loss + batch.mean(self.log_temperature * surplus)

    def estimate(self, batch: Batch) -> None:
        fresh, log_prob = self.draw(batch)  # with a gradient, so that the loss reuses the pass
        with torch.no_grad():
            values = self.values(batch, fresh[..., None, :], self.targets)
            bonus = -self.log_temperature.exp() * log_prob
            batch.add(target=self.returns(batch, values[..., 0, :].amin(0), bonus))

    def draw(self, batch: Batch) -> tuple[Tensor, Tensor]:
        """Return a fresh joint action, and its log-densities `[..., agent]`."""
        actions, log_probs = [], []
        for actor in self.actors:
            outputs, alive = batch.outputs(actor), batch.inputs(actor)[1]
            noise = torch.randn_like(outputs[..., : actor.form.continuous])
            values, log_prob = actor.draw(outputs, noise)
            actions.append(torch.where(alive[..., None], values, 0.0))
            log_probs.append(torch.where(alive, log_prob, 0.0))
        return _joint(actions), torch.cat(log_probs, -1)

    def values(
        self, batch: Batch, actions: Tensor, valuer: Callable[[Model], Any] = itself
    ) -> Tensor:
        """`[critic, ..., row, agent]`, of the joint actions `[..., row, value]`."""
        known = [batch.inputs(self.critics[0])[0]]
        if self.historian is not None:
            history = batch.outputs(valuer(self.historian))
            known.append(history.detach() if actions.requires_grad else history)
        rows = [part.expand(*actions.shape[:-1], -1) for part in known]
        inputs = torch.cat([*rows, actions], -1)[..., None, :]
        alive = torch.ones(inputs.shape[:-1], dtype=torch.bool, device=inputs.device)
        return torch.stack([valuer(one)(inputs, alive)[0][..., 0, :] for one in self.critics])

    @torch.no_grad()
    def batch_of(self, rollout: Rollout) -> Batch:
        """The historian's memory before each step joins the extras, as the actors' has."""
        batch = super().batch_of(rollout)
        if self.historian is None:
            return batch
        (inputs, alive), starts = batch.inputs(self.historian), batch.episode_step == 0
        memories = [batch.tensor(self.history)]
        for now in (slice(time, time + 1) for time in range(len(inputs))):
            memories.append(self.historian(inputs[now], alive[now], memories[-1], starts[now])[1])
        memory = torch.stack(memories).numpy(force=True)
        self.history, extras = memory[-1], rollout.extras | {"historian": {"memory": memory[:-1]}}
        return Batch(dataclasses.replace(batch.rollout, extras=extras), self.device)


def _joint(groups: Sequence[Tensor]) -> Tensor:
    return torch.cat([values.flatten(-2) for values in groups], -1)


@contextlib.contextmanager
def _frozen(module: nn.Module) -> Iterator[None]:
    """What is computed meanwhile passes no gradient to the module's weights."""
    weights = [parameter for parameter in module.parameters() if parameter.requires_grad]
    for parameter in weights:
        parameter.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in weights:
            parameter.requires_grad_(True)
