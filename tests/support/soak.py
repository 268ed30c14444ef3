"""Every source, stepped for a long time: `python -m tests.support.soak --minutes 20`.

Memory and descriptors, of this process and its children together, must stay flat.
"""

import argparse
import contextlib
import gc
import time
from functools import partial

import numpy as np
import psutil

import marlcore
from marlcore.compiled.registry import game_names
from marlcore.wrappers import (
    AgentId,
    AliveFirst,
    FilterWrapper,
    FrameStack,
    LastAction,
    NormalizeObservation,
    NormalizeReward,
    PreparationPhase,
    TeamReward,
)
from marlcore.wrappers.remote import connect
from tests.support.chaos import start_server
from tests.support.small_envs import TEAMS, Lives
from tests.support.walks import BatchedWalk, CompiledWalk

SAMPLES = 10
ALLOWED_GROWTH = 8 << 20  # bytes, from the third sample to the last


class Forgetful(Lives):
    def step(self, actions):
        self.heard.clear()
        return super().step(actions)


def sources(stack):
    lives = partial(Forgetful, agents=TEAMS, masks="info", state="undeclared")
    server, address = start_server("spread")
    stack.callback(lambda: (server.kill(), server.wait()))
    yield connect(address)
    yield marlcore.vectorize("CartPole-v1", 16, num_workers=1)
    yield AliveFirst(marlcore.vectorize(lives, 16, num_workers=2))
    yield marlcore.concat([marlcore.vectorize(lives, n, num_workers=0) for n in (1, 2)])
    yield FilterWrapper(marlcore.make("swarm", 128, view="joint"))
    yield PreparationPhase(marlcore.make("tag", 512))
    yield marlcore.vectorize("CartPole-v1", 32, num_workers="auto", action_repeat=2)
    yield marlcore.make(CompiledWalk, 128)
    yield marlcore.from_batched(BatchedWalk(8, failing=False))
    maps = [marlcore.make("battle", 16, map_name=name) for name in ("3m", "8m_vs_9m")]
    mixed = TeamReward(marlcore.concat(maps, layout="padded"))
    yield NormalizeReward(FrameStack(NormalizeObservation(LastAction(AgentId(mixed))), 4))
    for name in game_names():
        yield marlcore.make(name, 4 if name == "racing" else 128)


def footprint():
    gc.collect()
    family = [psutil.Process(), *psutil.Process().children(recursive=True)]
    return sum(p.memory_info().rss for p in family), sum(p.num_fds() for p in family)


def run(minutes):
    with contextlib.ExitStack() as stack:
        envs = [stack.enter_context(env) for env in sources(stack)]
        for env in envs:
            env.reset(seed=0)
        samples, calls = [], 0
        for _ in range(SAMPLES):
            end = time.monotonic() + 60 * minutes / SAMPLES
            while True:
                for env in envs:
                    for _ in range(30):
                        env.step(env.sample_actions())
                    env.reset(options={"reset_mask": np.arange(env.num_envs) == calls % 2})
                    calls += 31
                if time.monotonic() > end:
                    break
            samples.append(footprint())
    memory, descriptors = zip(*samples, strict=True)
    print(f"{calls} calls; MB: {[round(size / 2**20, 1) for size in memory]}; fds: {descriptors}")
    assert memory[-1] - memory[2] < ALLOWED_GROWTH
    assert len(set(descriptors)) == 1


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--minutes", type=float, default=20)
    run(parser.parse_args().minutes)
