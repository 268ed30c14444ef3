"""`battle` beside JaxMARL's SMAX, and the win rates of SMAC's heuristic."""

from __future__ import annotations

from contextlib import ExitStack
from typing import Any

import numpy as np

import marlcore
from benchmarks import jaxmarl_peer
from benchmarks.random_player import random_play
from benchmarks.timing import Result, Sections, interleave, main, rate_of
from marlcore.cli.timing import Contender
from marlcore.games.battle.catalog import MAP_NAMES


def playing(stack: ExitStack, num_envs: int, **settings: Any) -> Contender:
    """Measure env-steps per second, with the drawing of legal actions and every reset counted."""
    env = stack.enter_context(marlcore.make("battle", num_envs, **settings))
    return rate_of(random_play(env), num_envs)


def against_smax(map_name: str, num_envs: int, peer_sizes: list[int], steps: int) -> list[Result]:
    with ExitStack() as stack:
        contenders = {"battle": playing(stack, num_envs, map_name=map_name)}
        for size in peer_sizes if jaxmarl_peer.available() else []:
            peer = jaxmarl_peer.jaxmarl("HeuristicEnemySMAX", size, steps=steps, map_name=map_name)
            contenders[f"{size} envs"] = stack.enter_context(peer)
        rates = interleave(contenders, 0.3, 5)
    ours = rates.pop("battle")
    results = [Result(f"battle {map_name}, {num_envs} envs: env-steps/s", ours)]
    if rates:
        best = max(rates, key=rates.__getitem__)
        detail = ", ".join(f"SMAX {rate:,.0f}/s at {name}" for name, rate in rates.items())
        name = f"battle {map_name}: times JaxMARL's SMAX"
        results.append(Result(name, ours / rates[best], at_least=20, detail=detail))
    return results


def ticking(stack: ExitStack, repeat: int, num_envs: int = 1024) -> Contender:
    """Measure the game's own steps per second on 2s3z. An ending cuts a repeat short."""
    env = stack.enter_context(
        marlcore.make("battle", num_envs, map_name="2s3z", action_repeat=repeat)
    )
    play, played = random_play(env), []
    for _ in range(20):
        before = np.array(env.get_attr("status"))[:, 0]
        done = play()[4]["done"]
        after = np.array(env.get_attr("status"))[:, 0]
        played.append(np.where(done, 1, after - before).sum())  # An ending is sure of one step.
    return rate_of(play, np.mean(played))


def action_repeat() -> list[Result]:
    with ExitStack() as stack:
        rates = interleave({f"action_repeat={k}": ticking(stack, k) for k in (1, 4)})
    once, repeated = rates.values()
    detail = ", ".join(f"{name} {rate:,.0f} game steps/s" for name, rate in rates.items())
    name = "battle 2s3z: ticks/s with action_repeat=4, over without"
    return [Result(name, repeated / once, at_least=1.3, detail=detail)]


def win_rate(map_name: str, heuristic_ai: bool, episodes: int = 1000) -> float:
    """Return the percent won. Each env plays one episode, so short ones are not favoured."""
    settings = {"map_name": map_name, "heuristic_ai": heuristic_ai, "autoreset": "disabled"}
    with marlcore.make("battle", episodes, **settings) as env:
        env.reset(seed=0)
        finished, won = np.zeros((2, episodes), bool)
        while not finished.all():
            info = env.step(env.scripted_actions())[4]
            finished |= info["done"]
            won |= info["env"]["battle_won"]
    return 100 * won.mean()


def heuristic() -> list[Result]:
    return [
        Result(
            f"battle {name}: % won by heuristic_ai",
            win_rate(name, True),
            detail=f"scripted_actions: {win_rate(name, False):.1f}",
        )
        for name in MAP_NAMES
    ]


SECTIONS: Sections = {
    "2s3z": lambda: against_smax("2s3z", 1024, [1024], 25),  # SMAX gains nothing from more
    "27m_vs_30m": lambda: against_smax("27m_vs_30m", 256, [16, 128], 5),
    "action-repeat": action_repeat,
}

if __name__ == "__main__":
    main(SECTIONS | {"heuristic": heuristic})  # its figures are in docs/games/battle.md
