"""One round of PPO: collect, estimate the advantages, and update each network on its own thread."""

from __future__ import annotations

from concurrent.futures import Executor, Future

import numpy as np
import torch

from marlcore.rollouts import Collector, Rollout
from marlcore.training.learners import ActorLearner, Critic, Learner
from marlcore.training.policy import groups_of, new_policy
from marlcore.training.settings import Settings
from marlcore.training.spaces import Features, outline, space_of
from marlcore.vector_env import VectorEnv


class Ppo:
    """Trains a policy on a batch that has been reset.

    The critics learn on `pool` while the next rollout is played, which does not need them. No
    result depends on the order in which the threads run.

    Attributes:
        steps: The env steps that it has learnt from.
    """

    def __init__(self, env: VectorEnv, settings: Settings, seed: int, pool: Executor) -> None:
        self.env, self.settings, self.steps = env, settings, 0
        self._seed, self._pool, self._pending = seed, pool, list[Future[None]]()
        self.policy = new_policy(groups_of(env), env.layout == "grouped", settings, seed)
        self.policy.greedy, actors = False, self.policy.actors
        self.actors = [ActorLearner(actor, settings) for actor in actors]
        generator, is_central = (
            torch.Generator().manual_seed(seed + 1),
            settings.critic == "central",
        )
        space = env.state_space if is_central else None
        state = None if space is None else Features(space_of(outline(space)))
        teams = [actors] if is_central else [[actor] for actor in actors]
        self.critics = [Critic(team, state, settings, generator) for team in teams]

    @property
    def learners(self) -> dict[str, Learner]:
        """By name, once none of them is at work."""
        self._wait()
        actors: dict[str, Learner] = {f"actor{i}": own for i, own in enumerate(self.actors)}
        return actors | {f"critic{i}": own for i, own in enumerate(self.critics)}

    def measure_inputs(self, collector: Collector) -> None:
        """Start the inputs' statistics from a rollout of random play."""
        rollout = collector.collect(self.policy.variant(random=list(self.env.groups)))
        rng = np.random.default_rng(self._seed)
        for actor in self.actors:
            features, rows = actor.read(rollout)
            actor.inputs.include(features, rng.permutation(rows))
        for critic in self.critics:
            features = critic.features(rollout)
            critic.inputs.include(features, rng.permutation(len(features)))

    def iterate(self, collector: Collector) -> Rollout:
        settings, steps = self.settings, self.steps
        if settings.fade:
            left = round(max(0.0, 1 - steps / settings.fade_steps), 2)
            options = {name: start * left for name, start in settings.fade.items()}
            if self.env.get_options(0) != (options,):
                self.env.set_options(options)
        memory = {name: own.copy() for name, own in self.policy.memory.items()}
        rollout = collector.collect(self.policy.decide)
        self._wait()
        features = [critic.features(rollout) for critic in self.critics]
        value, next_value = self._values(rollout, features)
        advantage = rollout.advantages(value, next_value, settings.gamma, settings.lam)
        rngs = iter(np.random.default_rng([self._seed, steps]).spawn(2 * len(self.actors)))
        first, *others = [
            (own.update, rollout, advantage, memory.get(own.actor.group.name), steps, next(rngs))
            for own in self.actors
        ]
        updates = [self._pool.submit(*call) for call in others]
        self._pending = [
            self._pool.submit(own.update, seen, advantage + value, rollout.valid, steps, next(rngs))
            for own, seen in zip(self.critics, features, strict=True)
        ]
        first[0](*first[1:])
        for update in updates:
            update.result()
        self.steps += rollout.done.size
        return rollout

    def _wait(self) -> None:
        while self._pending:
            self._pending.pop().result()

    def _values(
        self, rollout: Rollout, features: list[np.ndarray]
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return each step's value and its successor's, `[time, env, agent]`."""
        boundary, values, last = rollout.boundary, [], []
        for critic, own in zip(self.critics, features, strict=True):
            ends = critic.features(boundary)
            middle = (len(own) + len(ends)) // 2
            early, late = np.split(np.arange(len(own)), [middle])
            first = self._pool.submit(critic.values, own, early)
            last.append(critic.values(ends, np.arange(len(ends))).reshape(len(boundary.time), -1))
            rest = critic.values(own, late)
            values.append(np.concatenate([first.result(), rest]).reshape(*rollout.done.shape, -1))
        value, at_boundary = np.concatenate(values, -1), np.concatenate(last, -1)
        # Nothing follows an episode that has terminated, even for a slot that was flagged before.
        at_boundary[(rollout.done & ~rollout.timeout)[boundary.time, boundary.env]] = 0
        return value, rollout.shift(value, at_boundary)
