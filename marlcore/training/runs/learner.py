"""One process's share of a run: its envs and its copy of the algorithm."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import torch
from torch import Tensor

from marlcore.engine.seeding import DerivedSeed, sampler_state, spawn_seeds
from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.trees import tree_map
from marlcore.learnt import learnt_state, load_learnt_state
from marlcore.machine import permitted_cpus
from marlcore.rollouts import Collector, Lineup, Rollout
from marlcore.training.algorithms.updates import optimizers_in
from marlcore.training.networks.groups import Group
from marlcore.training.peers import Peers
from marlcore.training.runs import checkpoint
from marlcore.training.runs.checkpoint import Checkpoint
from marlcore.training.runs.encoding import Instance
from marlcore.training.runs.isolation import flushing_subnormals, reseed
from marlcore.training.runs.loading import actors_of
from marlcore.training.runs.plan import Plan
from marlcore.training.runs.pool import Pool
from marlcore.training.runs.scoring import wrapped
from marlcore.training.runs.settings import algorithm_class
from marlcore.training.runs.state import data_of, load_state, restored, state_of


class Learner:
    """Collects and learns. Every process of a run makes the same calls of its own.

    Args:
        plan: The run's.
        players: Of the seats that do not learn.
        peers: The run's processes.
        stack: Closes what it opens.
        shared: The wrapped batch, if scoring uses the same one.
    """

    def __init__(
        self,
        plan: Plan,
        players: Mapping[str, Any],
        peers: Peers,
        stack: contextlib.ExitStack,
        shared: VectorEnv | None = None,
    ) -> None:
        self._plan, self._peers, self.settings = plan, peers, plan.settings
        self._envs, self._seed = peers.share_of(self.settings.num_envs), plan.seeds["learner"]
        self.env = self._open(stack) if shared is None else shared
        self._device = torch.device(self.settings.device)
        reseed([self._seed], self._device)
        self.algorithm = algorithm_class(self.settings.algorithm)(self.env, self.settings, peers)
        self.algorithm.to(self._device).eval()
        self.algorithm.policy.generator[:] = sampler_state(["policy", self._seed, peers.rank])
        self.algorithm.updater  # noqa: B018  it must exist before its state is saved or loaded
        seed, rotate = [self._seed, peers.rank], self.settings.rotate_seats
        self.pool = Pool(self.algorithm, seed) if self.settings.opponents == "pool" else None
        self.lineup: Lineup | None = self.pool
        if players:
            self.lineup = Lineup(self.env, players, self.algorithm.act, seed, rotate=rotate)
        self._kept_options = self.env.get_options() if self.settings.fade else ()
        self._faded: float | None = None
        stack.callback(self.unfade)

    @property
    def steps(self) -> int:
        return self.algorithm.steps

    def begin(self) -> None:
        """Start a new run."""
        algorithm = self.algorithm
        if self.settings.init is not None:
            self._take_weights(checkpoint.read_policy(self.settings.init))
        self._agree()
        self.reset()
        self._start_collecting()
        algorithm.rng = reseed([self._seed, self._peers.rank], self._device)
        at_random = algorithm.policy.variant(seed=self._seed, random=list(self.env.groups))
        algorithm.begin(self._collector.collect(at_random))
        if self.pool is not None:
            self.pool.begin()
        self.reset()

    def resume(self, saved: Checkpoint) -> None:
        """Go on from a checkpoint. Envs that it cannot put back start new episodes."""
        algorithm, state, rank = self.algorithm, saved.state, self._peers.rank
        algorithm.policy.require_fit(self.env)
        with saved.unpacking():
            require_same_groups(saved, [actor.group for actor in algorithm.actors])
            is_same_count = len(state["processes"]) == self._peers.size
            process = state["processes"][rank] if is_same_count else {}
            merged = state["algorithm"] | state["optimizers"] | process.get("algorithm", {})
            load_state(algorithm, merged, self._device)
            algorithm.steps = saved.header["steps"]
            for name, data in state["per_env"].items():
                share = _map_arrays(lambda array: array[self._envs], data)
                setattr(algorithm, name, restored(getattr(algorithm, name), share, self._device))
            if wrappers := process.get("wrappers", state["wrappers"]):
                load_learnt_state(self.env, wrappers)
            if is_same_count:
                algorithm.policy.load_state_dict(process["policy"])
            else:
                algorithm.policy.generator[:] = sampler_state([self._seed, self.steps, rank])
            if self.pool is not None:
                self.pool.load_common_state(state["pool"])
            if self.lineup is not None and is_same_count:
                self.lineup.load_state_dict(process["lineup"])
        if "snapshot" in process:
            self.env.restore(process["snapshot"].tobytes())
        else:
            self.reset()
        self._start_collecting()

    def iterate(self) -> None:
        """Collect one rollout, and learn from it."""
        algorithm, settings = self.algorithm, self.settings
        algorithm.rng = reseed([self._seed, self._peers.rank, self.steps + 1], self._device)
        self._fade()
        rollout = self._collector.collect(self.lineup.decide if self.lineup else algorithm.act)
        self._record_episodes(rollout)
        with flushing_subnormals():
            algorithm.train().learn(rollout)
        algorithm.eval()
        algorithm.steps += settings.horizon * settings.num_envs
        if self.pool is not None:
            self.pool.review(rollout)

    def reset(self) -> None:
        """Start new episodes. Each env's seed is the same under any count of processes."""
        self._fade()
        seeds = spawn_seeds(self._plan.seeds["env"] + self.steps, self.settings.num_envs)
        self.env.reset(seed=list(map(DerivedSeed, seeds[self._envs])))

    def unfade(self) -> None:
        """Give the envs back the options that they had."""
        if self._faded is not None and not self.env.closed:
            with contextlib.suppress(RuntimeError):  # they have failed, and the run is ending
                self.env.set_options(self._kept_options)
        self._faded = None

    def weights(self) -> dict[str, Any]:
        """What a policy is made from, and what `init` takes: the parts of a checkpoint for it."""
        held = self._optimizers() | self._per_env()
        return {"algorithm": state_of(self.algorithm, held), "wrappers": learnt_state(self.env)}

    def share(self) -> dict[str, Any]:
        """All that this process alone knows. Weights and optimizers are the same in each."""
        algorithm = self.algorithm
        share = {"policy": algorithm.policy.state_dict(), "per_env": data_of(self._per_env())}
        if self._peers.rank:
            common = {*self._optimizers(), *self._per_env(), *dict(algorithm.named_parameters())}
            share |= {"algorithm": state_of(algorithm, common), "wrappers": learnt_state(self.env)}
        if self.lineup is not None:
            share["lineup"] = self.lineup.state_dict()
        with contextlib.suppress(NotImplementedError):
            share["snapshot"] = np.frombuffer(self.env.snapshot(), np.uint8)
        return share

    def state(self, others: Sequence[dict[str, Any]]) -> dict[str, Any]:
        """A whole checkpoint's state, given the other processes' shares."""
        shares = [self.share(), *others]
        per_env = _map_arrays(_joined, *[share.pop("per_env") for share in shares])
        optimizers = {name: data_of(value) for name, value in self._optimizers().items()}
        parts = {"optimizers": optimizers, "per_env": per_env, "processes": shares}
        return self.weights() | parts | ({"pool": self.pool.common_state()} if self.pool else {})

    def _open(self, stack: contextlib.ExitStack) -> VectorEnv:
        task, size, rank = self._plan.task, self._peers.size, self._peers.rank
        workers = None if size == 1 else max(permitted_cpus() // size, 1)
        count = self._envs.stop - self._envs.start
        base = stack.enter_context(task.open(count, [self._plan.seed, rank], workers))
        reseed([self._seed])
        return wrapped(base, self.settings.resolved("wrap"))

    def _start_collecting(self) -> None:
        """Python envs step in their workers while the policy decides for the other half."""
        task = self._plan.task
        overlaps = not (task.is_compiled or task.is_single or self._peers.size > 1)
        overlaps &= self.env.num_envs > 1 and task.options.get("num_workers") not in (0, "auto")
        overlaps &= not (self.lineup and self.lineup.views)  # those look at the whole batch again
        self._collector = Collector(
            self.env, self.settings.horizon, parts=1 + overlaps, reset=False
        )

    def _optimizers(self) -> dict[str, Any]:
        known = [self.algorithm.updater, *optimizers_in(self.algorithm)]
        return {k: v for k, v in vars(self.algorithm).items() if any(v is one for one in known)}

    def _per_env(self) -> dict[str, Any]:
        classes = type(self.algorithm).__mro__
        names = [name for cls in classes for name in vars(cls).get("per_env_state", ())]
        return {name: getattr(self.algorithm, name) for name in names}

    def _agree(self) -> None:
        """Take the first process's weights, in case a network drew its own without a seed."""
        if self._peers.size > 1:
            for tensor in self.algorithm.state_dict().values():
                if isinstance(tensor, Tensor) and tensor.is_floating_point():
                    values = tensor.double().numpy(force=True)
                    first = values if self._peers.rank == 0 else np.zeros_like(values)
                    tensor.copy_(torch.from_numpy(self._peers.sum(first)))

    def _take_weights(self, source: Checkpoint) -> None:
        """The actors must fit. Any other module, such as a critic, is taken if it does."""
        algorithm = self.algorithm
        with source.unpacking():
            if (kind := source.header["policy"]["kind"]) != algorithm.actor_class.kind:
                raise ValueError(
                    f"init: {source.path} has {kind} actors, and this algorithm needs "
                    f"{algorithm.actor_class.kind} ones"
                )
            require_same_groups(source, [actor.group for actor in algorithm.actors])
            stored = source.state["algorithm"]
            load_state(algorithm.actors, actors_of(stored), self._device)
            wrappers = learnt_state(self.env)
            known = {k: v for k, v in source.state["wrappers"].items() if k in wrappers}
            load_learnt_state(self.env, wrappers | known)
        for name, module in algorithm.named_children():
            part = {
                k.removeprefix(f"{name}."): v for k, v in stored.items() if k.startswith(f"{name}.")
            }
            if _shapes(part) == _shapes(state_of(module)):
                load_state(module, part, self._device)

    def _fade(self) -> None:
        fade = self.settings.fade
        left = round(max(1 - self.steps / self.settings.fading_steps, 0.0), 2)
        if fade and left != self._faded:
            options = {name: start * left for name, start in fade.items()}
            each = [{**(kept or {}), **options} for kept in self._kept_options]
            self.env.set_options(each if any(self._kept_options) else options)
            self._faded = left

    def _record_episodes(self, rollout: Rollout) -> None:
        if (ended := rollout.done & rollout.valid).any():
            returns = rollout.episode_return[ended]
            if "unseated" in rollout.extras:
                returns = returns[rollout.extras["unseated"][ended]]
            self.algorithm.record("episode_return", returns)
            self.algorithm.record("episode_length", rollout.episode_length[ended])


def require_same_groups(saved: Checkpoint, groups: Sequence[Group]) -> None:
    stored = [Group(**group) for group in saved.header["policy"]["groups"]]
    if len(stored) != len(groups) or not all(map(Group.is_like, stored, groups)):
        raise ValueError(
            f"{saved.path} was trained on {', '.join(map(str, stored)):.800}, but this batch has "
            f"{', '.join(map(str, groups)):.800}"
        )


def _shapes(state: Mapping[str, Any]) -> dict[str, Any]:
    return {name: getattr(value, "shape", None) for name, value in state.items()}


def _map_arrays(function: Any, *trees: Any) -> Any:
    """As `tree_map`, through stored objects too. What is not an array is the first tree's."""

    def of_leaves(*leaves: Any) -> Any:
        first = leaves[0]
        if isinstance(first, Instance):
            return Instance(first.kind, _map_arrays(function, *[leaf.contents for leaf in leaves]))
        return function(*leaves) if isinstance(first, np.ndarray | Tensor) and first.ndim else first

    return tree_map(of_leaves, *trees)


def _joined(*shares: Any) -> Any:
    if len(shares) == 1:
        return shares[0]
    return (
        torch.cat([s.cpu() for s in shares])
        if isinstance(shares[0], Tensor)
        else np.concatenate(shares)
    )
