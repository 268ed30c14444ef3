"""The trainer beside its networks' passes alone, with the MAPPO example's networks and epochs."""

from __future__ import annotations

from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import Any

import torch
from marlcore.training.ppo import Ppo
from marlcore.training.settings import Settings
from torch import nn

import marlcore
from benchmarks import trainer_peers
from benchmarks.timing import Contender, Result, Sections, interleave, main, rate_of
from marlcore.rollouts import Collector

ENVS, HORIZON, EPOCHS, MINIBATCHES = 256, 32, 2, 8


def on_threads(count: int, contender: Contender) -> Contender:
    def run(seconds: float) -> float:
        torch.set_num_threads(count)
        return contender(seconds)

    return run


def passes_alone(ppo: Ppo, acting: float) -> Contender:
    """The passes of a round in eager torch. On average, `acting` agents of an env act."""
    nets = []
    for own in (ppo.actors[0].network, ppo.critics[0].network):
        first, second, last = (nn.Linear(*layer.weight.shape[::-1]) for layer in own.children())
        nets.append(nn.Sequential(first, nn.ReLU(True), second, nn.ReLU(True), last))
    steps = ENVS * HORIZON
    rows = [
        torch.randn(n, net[0].in_features)
        for net, n in zip(nets, [int(steps * acting), steps], strict=True)
    ]

    def one_round() -> None:
        with torch.no_grad():
            for part in rows[0].chunk(HORIZON):
                nets[0](part)
            nets[1](rows[1])
        for net, own in list(zip(nets, rows, strict=True)) * EPOCHS:
            for part in own.chunk(MINIBATCHES):
                net(part).sum().backward()

    return rate_of(one_round, steps)


def share_of_passes(game: str, **settings: Any) -> list[Result]:
    own = Settings({"epochs": EPOCHS, "minibatches": MINIBATCHES, "learning_rate": 1e-5})
    pool = ThreadPoolExecutor(1, initializer=torch.set_num_threads, initargs=(1,))
    with pool, marlcore.make(game, ENVS, num_threads=1, **settings) as env:
        collector, ppo = Collector(env, HORIZON, 0), Ppo(env, own, 0, pool)
        ppo.measure_inputs(collector)
        acting = sum(ppo.iterate(collector).active.sum(-1).mean() for _ in range(4)) / 4
        training = rate_of(partial(ppo.iterate, collector), ENVS * HORIZON)

        def trained(seconds: float) -> float:
            rate = training(seconds)
            assert ppo.learners  # waits for the critic, which must not run into the next turn
            return rate

        contenders = {
            "ours": on_threads(1, trained),
            "passes": on_threads(2, passes_alone(ppo, acting)),
        }
        ours, passes = interleave(contenders, 1.0, 3).values()
    name = f"training {game} / its networks' passes alone on two threads"
    return [Result(name, ours / passes, 0.85, detail=f"{ours:,.0f} and {passes:,.0f} steps/s")]


SECTIONS: Sections = {
    "battle": partial(share_of_passes, "battle", map_name="2s3z"),
    "spread": partial(share_of_passes, "spread"),
    **trainer_peers.SECTIONS,
}

if __name__ == "__main__":
    main(SECTIONS)
