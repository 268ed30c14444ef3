"""The models that act: one for each way in which outputs can stand for actions."""

from __future__ import annotations

import math
from abc import ABC, abstractmethod
from typing import Any, ClassVar

import numpy as np
import torch
from torch import Tensor, nn

from marlcore._ext.learning.policies import Choices
from marlcore.engine.actions import draw_seed
from marlcore.training.networks.actions import ActionForm
from marlcore.training.networks.choices import judge_choices
from marlcore.training.networks.features import Observations
from marlcore.training.networks.groups import Group, space_of
from marlcore.training.networks.model import Design, Model

#: `chosen`, int64 `[env, agent, choice]`, and `values`, float32 `[env, agent, value]`, where the
#: space has them; and whatever else the learner needs to know of the decision.
Decision = dict[str, np.ndarray]
_LOG_ROOT_TAU = 0.5 * math.log(math.tau)


class Actor(Model, ABC):
    """The network of one group's agents, each of which is told which of them it is.

    Attributes:
        kind: The name under which a checkpoint knows the subclass.
        group: Its place in the batch that it learnt on.
        form: Of its actions.
    """

    kind: ClassVar[str]
    slots: slice

    def __init__(self, index: int, group: Group, design: Design) -> None:
        form = ActionForm(space_of(group.action))
        super().__init__(f"actor{index}", Observations(group), self.width_for(form), design)
        self.group, self.slots, self.form = group, group.slots, form

    @staticmethod
    @abstractmethod
    def width_for(form: ActionForm) -> int:
        """How many outputs the network gives for each agent."""

    @abstractmethod
    def explore(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any, epsilon: float
    ) -> Decision:
        """Draw actions. `epsilon` is for outputs that are not a distribution."""

    def exploit(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any
    ) -> Decision:
        """Take the best actions."""
        form, decision = self.form, {}
        if form.options:
            decision["chosen"] = Choices(outputs, mask, form.counts, active).best(0, generator)
        if form.continuous:
            decision["values"] = outputs[..., form.options : form.options + form.continuous]
        return decision

    def best_values(self, outputs: Tensor) -> Tensor:
        """The `values` of `exploit`, for an exported graph."""
        return outputs[..., self.form.options : self.form.options + self.form.continuous]

    def guess(self, mask: Any, active: np.ndarray, generator: Any) -> Decision:
        """Draw evenly from the legal actions."""
        form = self.form
        logits = np.zeros((*active.shape, form.options + 1), np.float32)
        chosen = Choices(logits, mask, form.counts, active).best(1, generator)
        values = _numpy_rng(generator).uniform(-1, 1, (*active.shape, form.continuous))
        return {"chosen": chosen, "values": values.astype(np.float32)}


class StochasticActor(Actor):
    """Outputs are the logits of each choice, and the means of normal distributions.

    The logarithms of their spreads are parameters, and follow the network's outputs.
    """

    kind = "stochastic"

    def __init__(self, index: int, group: Group, design: Design) -> None:
        super().__init__(index, group, design)
        copies = self.networks if self.form.continuous else []
        self.log_stds = nn.ParameterList(torch.full((self.form.continuous,), -0.5) for _ in copies)
        self.width += self.form.continuous
        self._counts = self.form.counts.tolist()

    @staticmethod
    def width_for(form: ActionForm) -> int:
        return form.options + form.continuous

    def forward(self, *arguments: Any) -> tuple[Tensor, Any]:
        outputs, memory = super().forward(*arguments)
        if self.form.continuous:
            log_std = torch.stack(list(self.log_stds)).expand(*outputs.shape[:-1], -1)
            outputs = torch.cat([outputs, log_std], -1)
        return outputs, memory

    def explore(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any, epsilon: float
    ) -> Decision:
        form = self.form
        chosen, log_prob = Choices(outputs, mask, form.counts, active).draw(generator)
        decision = {"chosen": chosen, "log_prob": log_prob}
        if form.continuous:
            mean, log_std = self._normal(outputs)
            noise = _numpy_rng(generator).standard_normal(mean.shape, np.float32)
            decision["values"] = np.where(active[..., None], mean + noise * np.exp(log_std), 0)
            log_prob += np.where(active, _log_density(noise, log_std), 0)
        return decision

    def judge(
        self, outputs: Tensor, decision: dict[str, Tensor], mask: Any, alive: Tensor
    ) -> tuple[Tensor, Tensor]:
        """Return the log-probability of an earlier decision, and the entropy: `[..., agent]`."""
        log_prob = entropy = 0.0
        if self.form.options:
            log_prob, entropy = judge_choices(
                outputs, decision["chosen"], self._counts, mask, alive
            )
        if self.form.continuous:
            mean, log_std = self._normal(outputs)
            noise = torch.where(alive[..., None], decision["values"] - mean, 0.0) / log_std.exp()
            log_prob = log_prob + _log_density(noise, log_std) * alive
            entropy = entropy + (log_std + (0.5 + _LOG_ROOT_TAU)).sum(-1) * alive
        return log_prob, entropy

    def _normal(self, outputs: Any) -> tuple[Any, Any]:
        split = self.form.options + self.form.continuous
        return outputs[..., self.form.options : split], outputs[..., split:]


class ValueActor(Actor):
    """Outputs are the values of each choice's options. An action's value is the sum of its own.

    The network has one output more, which is added to all others (Wang et al., 2016). So what a
    frame is worth is learnt once, and the options that are seldom taken do not lag behind.
    """

    kind = "values"

    def __init__(self, index: int, group: Group, design: Design) -> None:
        super().__init__(index, group, design)
        self.width = self.form.options

    @staticmethod
    def width_for(form: ActionForm) -> int:
        return form.options + 1

    def forward(self, *arguments: Any) -> tuple[Tensor, Any]:
        outputs, memory = super().forward(*arguments)
        return outputs[..., :-1] + outputs[..., -1:], memory

    def explore(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any, epsilon: float
    ) -> Decision:
        return {"chosen": Choices(outputs, mask, self.form.counts, active).best(epsilon, generator)}

    def value(self, outputs: Tensor, chosen: Tensor) -> Tensor:
        """`[..., agent]`, of the actions `[..., agent, choice]`."""
        counts = self.form.counts
        if len(counts) == 1:
            return outputs.gather(-1, chosen)[..., 0]
        return outputs.gather(-1, chosen + chosen.new_tensor(counts.cumsum() - counts)).sum(-1)


class SquashedActor(Actor):
    """Outputs are the means of normal distributions and then their spreads, before a tanh."""

    kind = "squashed"

    @staticmethod
    def width_for(form: ActionForm) -> int:
        return 2 * form.continuous

    def explore(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any, epsilon: float
    ) -> Decision:
        noise = _numpy_rng(generator).standard_normal(
            (*active.shape, self.form.continuous), np.float32
        )
        values, _ = self.draw(torch.from_numpy(outputs), torch.from_numpy(noise))
        return {"values": np.where(active[..., None], values.numpy(), 0)}

    def exploit(
        self, outputs: np.ndarray, mask: Any, active: np.ndarray, generator: Any
    ) -> Decision:
        return {"values": np.tanh(outputs[..., : self.form.continuous])}

    def best_values(self, outputs: Tensor) -> Tensor:
        return outputs[..., : self.form.continuous].tanh()

    @staticmethod
    def draw(outputs: Tensor, noise: Tensor) -> tuple[Tensor, Tensor]:
        """Return the values for that standard normal noise, and their log-density."""
        mean, raw = outputs.chunk(2, -1)
        log_std = 6 * (raw + 1.2).sigmoid() - 5  # from -5 to 1, and about -0.4 at the start
        drawn = mean + noise * log_std.exp()
        log_slope = 2 * (math.log(2) - drawn - nn.functional.softplus(-2 * drawn))  # of the tanh
        return drawn.tanh(), _log_density(noise, log_std) - log_slope.sum(-1)


def _log_density(noise: Any, log_std: Any) -> Any:
    """Of each row of a normal distribution's draws, given in spreads from the mean."""
    return -(0.5 * noise * noise + log_std + _LOG_ROOT_TAU).sum(-1)


def _numpy_rng(generator: np.ndarray) -> np.random.Generator:
    return np.random.default_rng(draw_seed(generator))


_KINDS: list[type[Actor]] = [StochasticActor, ValueActor, SquashedActor]
ACTORS = {actor.kind: actor for actor in _KINDS}
