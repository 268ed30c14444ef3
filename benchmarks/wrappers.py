"""What the everyday wrappers add to a step, in copies of their output, and `action_repeat`."""

from __future__ import annotations

import importlib.util
import itertools
from collections.abc import Callable
from typing import Any

import numpy as np
import psutil

import marlcore
from benchmarks.timing import Result, Sections, compare, interleave, main, replaying
from marlcore import VectorEnv
from marlcore.wrappers import (
    AgentId,
    FlattenObservation,
    FrameStack,
    LastAction,
    NormalizeObservation,
    NormalizeReward,
    RescaleAction,
    TeamReward,
)
from marlcore.wrappers.adapters import to_pettingzoo

NUM_ENVS = 1024
Wrap = Callable[[VectorEnv], VectorEnv]


def pipeline(env: VectorEnv) -> VectorEnv:
    return FrameStack(NormalizeObservation(LastAction(AgentId(env))), 4)


def battle(**options: Any) -> VectorEnv:
    return marlcore.make("battle", NUM_ENVS, map_name="2s3z", num_threads=1, **options)


def player(env: VectorEnv, warm_up: int = 80) -> Callable[[], None]:
    """Takes a step of random play. After the warm-up, some episodes end on most steps."""
    held = [None]

    def step() -> None:
        held[0] = env.step(env.sample_actions())

    env.reset(seed=0)
    for _ in range(warm_up):
        step()
    return step


def added(name: str, wrap: Wrap, most: float, game: Callable[[], VectorEnv] = battle) -> Result:
    """The output is the observations, and the state where the wrapper changes it.

    The copy runs alone, so its arrays stay in the cache. The detail also has what the same copy
    adds to a step, which pushes them out as it does a wrapper's.
    """
    with game() as bare, wrap(game()) as env:
        calls = {"bare": player(bare), "wrapped": player(env)}
        obs, info = env.current_frame()
        arrays = [obs, *([info["state"]] if env.state_space != bare.state_space else [])]
        pairs = [(np.empty_like(array), array) for array in arrays]
        calls["copy"] = lambda: [np.copyto(*pair) for pair in pairs]
        calls["step and copy"] = lambda: (calls["bare"](), calls["copy"]())
        micros = {key: 1e6 / rate for key, rate in compare(calls, 0.04, 15).items()}
    extra = micros["wrapped"] - micros["bare"]
    detail = f"adds {extra:.0f} us to {micros['bare']:.0f} us, copy {micros['copy']:.0f} us"
    detail += f", or {micros['step and copy'] - micros['bare']:.0f} us after a step"
    return Result(f"{name}: added / copy", extra / micros["copy"], at_most=most, detail=detail)


def observations() -> list[Result]:
    wrappers: dict[str, Wrap] = {
        "FrameStack of 4": lambda env: FrameStack(env, 4),
        "AgentId": AgentId,
        "LastAction": LastAction,
        "NormalizeObservation": NormalizeObservation,
        "FlattenObservation": FlattenObservation,
    }
    return [added(f"{name}, 1,024 envs of 2s3z", wrap, 2) for name, wrap in wrappers.items()]


def rewards_and_actions() -> list[Result]:
    """These pass the observations on, which are still the measure."""

    def spread() -> VectorEnv:
        return marlcore.make("spread", NUM_ENVS, N=5, continuous_actions=True, num_threads=1)

    return [
        added("NormalizeReward, 1,024 envs of 2s3z", NormalizeReward, 2),
        added("TeamReward, 1,024 envs of 2s3z", TeamReward, 2),
        added("RescaleAction, 1,024 envs of spread with N=5", RescaleAction, 2, spread),
    ]


def together() -> list[Result]:
    results = [added("id, last action, normalisation and a stack of 4, on 2s3z", pipeline, 3)]
    with pipeline(battle()) as env:
        step, sizes = player(env), []
        for _ in range(6):
            for _ in range(300):
                step()
            sizes.append(psutil.Process().memory_info().rss / 2**20)
    name = "that pipeline: median MiB gained in 300 steps"
    detail = f"from {sizes[0]:.1f} to {sizes[-1]:.1f} MiB in 1,500 steps"
    return [*results, Result(name, np.median(np.diff(sizes)), at_most=0.1, detail=detail)]


class Idle(marlcore.VectorWrapper):
    """Its hook does nothing. It is the costliest hook, since the returns are counted again."""

    def transform_outcome(self, outcome: Any, previous_frame: Any) -> Any:
        return outcome


def small_batches() -> list[Result]:
    def micros(count: int, wrap: Wrap) -> tuple[float, float]:
        calls = {}
        for name, around in (("bare", lambda env: env), ("wrapped", wrap)):
            env = around(marlcore.make("spread", count, num_threads=1))
            env.reset(seed=0)
            calls[name] = replaying(env, itertools.cycle([env.sample_actions() for _ in range(23)]))
        bare, wrapped = (1e6 * count / rate for rate in interleave(calls, 0.05, 15).values())
        return bare, wrapped

    results = []
    for count, most in ((16, 8), (256, 4)):
        bare, wrapped = micros(count, pipeline)
        name = f"id, last action, normalisation and a stack of 4 / a step of {count} spread envs"
        results.append(Result(name, wrapped / bare, None, most, f"{wrapped:.1f} and {bare:.1f} us"))
    bare, wrapped = micros(16, Idle)
    name, detail = "a hook that does nothing: added / a step", f"{wrapped:.1f} and {bare:.1f} us"
    return [*results, Result(name, wrapped / bare - 1, None, 1, detail)]


def beside_supersuit() -> list[Result]:
    """SuperSuit has no last action, and scales by fixed bounds, so it does the less work."""
    if not importlib.util.find_spec("supersuit"):
        return []
    import supersuit

    peer = supersuit.agent_indicator_v0(to_pettingzoo(marlcore.make("spread")))
    peer = supersuit.normalize_obs_v0(supersuit.observation_lambda_v0(peer, _same, _bounded))
    peer = supersuit.frame_stack_v1(peer, 4)
    peer.reset(seed=0)
    draws = np.random.default_rng(0).integers(5, size=(100, 3))
    actions = itertools.cycle([dict(zip(peer.agents, row, strict=True)) for row in draws])

    def step_peer() -> None:
        peer.step(next(actions))
        if not peer.agents:
            peer.reset()

    with pipeline(marlcore.make("spread", NUM_ENVS, num_threads=1)) as env:
        rates = compare({"ours": player(env), "peer": step_peer})
    ours = rates["ours"] * NUM_ENVS
    detail = f"{ours:,.0f} and {rates['peer']:,.0f} env steps a second, on one thread"
    name = "that pipeline on spread: times SuperSuit's"
    return [Result(name, ours / rates["peer"], at_least=100, detail=detail)]


def _same(obs: np.ndarray, space: Any) -> np.ndarray:
    return obs


def _bounded(space: Any) -> Any:
    return type(space)(-100, 100, space.shape, space.dtype)


def action_repeat() -> list[Result]:
    """An episode's last step may be cut short. It is counted as one tick, the least that it is."""
    with battle() as single, battle(action_repeat=4) as repeated:
        rates = compare({"single": player(single), "repeated": player(repeated)})
        ended = np.mean([repeated.step(repeated.sample_actions())[4]["done"] for _ in range(200)])
    ticks = rates["repeated"] * (4 - 3 * ended)
    detail = f"{ticks * NUM_ENVS:,.0f} and {rates['single'] * NUM_ENVS:,.0f} ticks a second"
    name = "action_repeat=4 on 2s3z: times the ticks a second"
    return [Result(name, ticks / rates["single"], at_least=1.3, detail=detail)]


SECTIONS: Sections = {
    "observations": observations,
    "rewards": rewards_and_actions,
    "together": together,
    "small": small_batches,
    "supersuit": beside_supersuit,
    "repeat": action_repeat,
}

if __name__ == "__main__":
    main(SECTIONS)
