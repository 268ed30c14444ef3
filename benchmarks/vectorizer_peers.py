"""Other vectorizers, each with its best settings. One that is not installed is left out."""

from __future__ import annotations

import contextlib
import importlib.util
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import gymnasium
import numpy as np

from benchmarks.workloads import Stacked, battle
from marlcore.cli.timing import Contender, rate_of

Factory = Callable[[], Any]


def peers(
    factory: Factory, num_envs: int, cpus: int, stack: contextlib.ExitStack
) -> dict[str, Contender]:
    multi_agent = hasattr(factory(), "possible_agents")
    single = (lambda: Stacked(factory())) if multi_agent else factory
    makers: dict[str, Callable[[], Any]] = {
        "SyncVectorEnv": lambda: gymnasium.vector.SyncVectorEnv([single] * num_envs, copy=False)
    }
    if multi_agent and importlib.util.find_spec("supersuit"):  # it fails on Gymnasium envs
        makers["SuperSuit"] = lambda: _supersuit(factory, num_envs, cpus)
    contenders = {}
    for name, make in makers.items():
        env = stack.enter_context(contextlib.closing(make()))
        contenders[name] = stepping(env, num_envs)
    # A process for each env is its design; it is at its best with few of them.
    count = min(num_envs, 8 * cpus)
    env = gymnasium.vector.AsyncVectorEnv([single] * count, copy=False)
    contenders["AsyncVectorEnv"] = stepping(stack.enter_context(contextlib.closing(env)), count)
    if importlib.util.find_spec("pufferlib"):
        for backend in ("Serial", "Multiprocessing"):
            contenders[f"PufferLib {backend}"] = _pufferlib(
                factory, multi_agent, num_envs, cpus, backend
            )
    return contenders


def stepping(env: Any, num_envs: int) -> Contender:
    env.reset(seed=0)
    return random_play(env, num_envs)


def random_play(env: Any, num_envs: int) -> Contender:
    """The actions vary as ours do, since constant ones would end a peer's episodes sooner."""
    space = env.action_space

    def draw() -> np.ndarray:
        if space.shape:
            return space.sample()
        return np.array([space.sample() for _ in range(env.num_envs)])

    actions = itertools.cycle([draw() for _ in range(64)])
    return rate_of(lambda: env.step(next(actions)), num_envs)


def _supersuit(factory: Factory, num_envs: int, cpus: int) -> Any:
    from supersuit import black_death_v3
    from supersuit.vector import MakeCPUAsyncConstructor, MarkovVectorEnv

    def one() -> Any:
        return MarkovVectorEnv(black_death_v3(factory()) if factory is battle else factory())

    example = one()
    constructor = MakeCPUAsyncConstructor(cpus)
    return constructor([one] * num_envs, example.observation_space, example.action_space)


def _pufferlib(
    factory: Factory, multi_agent: bool, num_envs: int, cpus: int, backend: str
) -> Contender:
    """Made anew for each round, as its idle workers spin and would slow the others."""
    import pufferlib.emulation
    import pufferlib.vector

    emulation = pufferlib.emulation
    wrapper = emulation.PettingZooPufferEnv if multi_agent else emulation.GymnasiumPufferEnv
    options = {"num_workers": cpus, "overwork": True} if backend == "Multiprocessing" else {}

    @contextlib.contextmanager
    def opened() -> Iterator[Any]:
        env = pufferlib.vector.make(
            lambda buf=None, seed=0: wrapper(env=factory(), buf=buf),
            backend=getattr(pufferlib.vector, backend),
            num_envs=num_envs,
            **options,
        )
        with contextlib.closing(env):
            yield env

    def measure(seconds: float) -> float:
        with opened() as env:
            return stepping(env, num_envs)(seconds)

    return measure
