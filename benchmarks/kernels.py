"""The compaction kernels and the wrappers built on them, as multiples of np.copyto's time."""

from __future__ import annotations

import itertools
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Dict, Discrete, MultiBinary, MultiDiscrete, Tuple

import marlcore
from benchmarks.timing import Result, Sections, compare, main
from marlcore.kernels import compact, expand, fire_sort
from marlcore.layout.trees import tree_items
from marlcore.wrappers import (
    FilterWrapper,
    MaskPrepPhaseAction,
    NoActionsInPrepPhase,
    PreparationPhase,
)

RNG = np.random.default_rng(0)


def masks(*shape: int) -> Iterator[np.ndarray]:
    """30% dead, and more patterns than a branch predictor can learn."""
    return itertools.cycle([RNG.random(shape) >= 0.3 for _ in range(64)])


def against_copy(name: str, values: np.ndarray, kernel: Callable[..., Any], most: float) -> Result:
    out = np.empty_like(values)
    rates = compare({"copy": lambda: np.copyto(out, values), name: lambda: kernel(out)}, 0.06, 7)
    detail = f"{1e6 / rates[name]:.1f} us, copy {1e6 / rates['copy']:.1f} us"
    title = f"{name} float32 {list(values.shape)} / copy"
    return Result(title, rates["copy"] / rates[name], at_most=most, detail=detail)


def kernels() -> list[Result]:
    results = []
    for shape, targets in (((1024, 12, 6), (2, 2.5)), ((1024, 12, 256), (1.3, 1.3))):
        values, alive = RNG.random(shape, np.float32), masks(*shape[:2])
        for move, most in zip((compact, expand), targets, strict=True):

            def call(out: np.ndarray, f: Any = move, v: Any = values, a: Any = alive) -> None:
                f(v, next(a), out=out)

            results.append(against_copy(move.__name__, values, call, most))
    for shape, most in (((1024, 12, 12), 3), ((256, 64, 64), 3.2)):
        fire, alive = RNG.random(shape, np.float32), masks(*shape[:2])

        def sort(out: np.ndarray, f: Any = fire, a: Any = alive) -> None:
            fire_sort(f, next(a), next(a), out=out)

        results.append(against_copy("fire_sort", fire, sort, most))
    return results


class Canned(marlcore.VectorWrapper):
    """Replays recorded steps at almost no cost, so that a wrapper's own work is what is timed."""

    def __init__(self, env: marlcore.VectorEnv, steps: int) -> None:
        super().__init__(env)
        env.reset(seed=0)
        self.results = [env.step(env.sample_actions()) for _ in range(steps)]
        self._replay = itertools.cycle(self.results)

    def step(self, actions: Any) -> Any:
        return next(self._replay)


class RandomEnv:
    """Observes `draw()`, and ends after a random share of `horizon` steps at first."""

    def __init__(
        self, observations: Any, actions: Any, draw: Callable[[], Any], horizon: int
    ) -> None:
        self.observation_space, self.action_space, self.draw = observations, actions, draw
        self.horizon, self.steps = horizon, int(RNG.integers(horizon))

    def reset(self, seed: int | None = None) -> Any:
        return self.draw(), {}

    def step(self, action: Any) -> Any:
        self.steps += 1
        return self.draw(), 1.0, False, self.steps % self.horizon == 0, {}


def filter_per_env(obs: Any, actions: Any) -> None:
    for env in range(len(obs[0])):
        blues, reds, blue_fire, red_fire, blue_dead, red_dead = (part[env, 0] for part in obs)
        blue, red = blue_dead == 0, red_dead == 0
        for team, alive, own in ((blues, blue, actions[0]), (reds, red, actions[1])):
            np.concatenate([team[alive], team[~alive]])
            np.zeros_like(own[env, 0])[alive] = own[env, 0, : alive.sum()]
        for fire, rows, columns in ((blue_fire, blue, red), (red_fire, red, blue)):
            corner = fire[np.ix_(rows, columns)]
            np.zeros_like(fire)[: corner.shape[0], : corner.shape[1]] = corner


def filter_batched(obs: Any, actions: Any) -> None:
    blues, reds, blue_fire, red_fire, *dead = (part[:, 0] for part in obs)
    orders = [np.argsort(flags, axis=1, kind="stable") for flags in dead]
    living = [np.take_along_axis(f, o, 1) == 0 for f, o in zip(dead, orders, strict=True)]
    envs = np.arange(len(blues))[:, None]
    for side, (team, fire) in enumerate(((blues, blue_fire), (reds, red_fire))):
        team[envs, orders[side]], dead[side].sum(1)
        corner = fire[envs[..., None], orders[side][..., None], orders[1 - side][:, None]]
        corner *= living[side][..., None] & living[1 - side][:, None]
        np.empty_like(actions[side][:, 0])[envs, orders[side]] = (
            actions[side][:, 0] * living[side][..., None]
        )


def filter_wrapper() -> list[Result]:
    team, fire, moves = Box(0, 1, (12, 6)), Box(0, 1, (12, 12)), Box(0, 1, (12, 3))
    observations = Tuple([team, team, fire, fire, MultiBinary(12), MultiBinary(12)])

    def draw() -> Any:
        arrays = (RNG.random(part.shape, np.float32) for part in observations[:4])
        return *arrays, *(RNG.random((2, 12)) < 0.3).astype(np.int8)

    def factory() -> RandomEnv:
        return RandomEnv(observations, Tuple([moves, moves]), draw, 200)

    source = Canned(marlcore.vectorize(factory, 1024, num_workers=0), steps=8)
    env, actions = FilterWrapper(source), source.sample_actions()
    rates = compare(
        {
            "wrapper": lambda: env.step(actions),
            "per-env": lambda: filter_per_env(source.step(actions)[0], actions),
            "batched": lambda: filter_batched(source.step(actions)[0], actions),
        }
    )
    return [
        Result(
            f"FilterWrapper, 1,024 envs of 12 v 12 / {peer} NumPy",
            rates["wrapper"] / rates[peer],
            at_least=least,
            detail=f"{1e6 / rates['wrapper']:.0f} us and {1e6 / rates[peer]:.0f} us",
        )
        for peer, least in (("per-env", 100), ("batched", 10))
    ]


def preparation() -> list[Result]:
    """Hide-and-seek's quadrant: 2 v 2, 103 floats for each agent, 80 steps of which 32 prepare."""
    move = Dict(movement=MultiDiscrete([11] * 3), pull=Discrete(2), glue=Discrete(2))
    frame = [RNG.random(103, np.float32)] * 4

    def factory() -> RandomEnv:
        return RandomEnv([Box(0, 1, (103,))] * 4, [move] * 4, lambda: frame, 80)

    batch = marlcore.vectorize(factory, 1024, num_workers=0)
    batch.reset()
    source = Canned(batch, steps=80)
    env = PreparationPhase(source, 0.4, horizon=80)
    env = MaskPrepPhaseAction(NoActionsInPrepPhase(env, [2, 3]), "glue")
    actions = source.sample_actions()
    copies = {path: np.empty_like(array) for path, array in tree_items(source.results[0][0])}

    def copy() -> None:
        for path, array in tree_items(source.results[0][0]):
            np.copyto(copies[path], array)

    rates = compare({"wrappers": lambda: env.step(actions), "copy": copy})
    detail = f"{1e6 / rates['wrappers']:.0f} us, copy {1e6 / rates['copy']:.0f} us"
    name = "three preparation wrappers, 1,024 envs / copy of obs"
    return [Result(name, rates["copy"] / rates["wrappers"], at_most=3, detail=detail)]


SECTIONS: Sections = {"kernels": kernels, "filter": filter_wrapper, "preparation": preparation}

if __name__ == "__main__":
    main(SECTIONS)
