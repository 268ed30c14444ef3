"""Time one task as a plain loop, under `vectorize` and as a compiled twin."""

from __future__ import annotations

import argparse

from marlcore.cli.timing import interleave, rate_of, stepping
from marlcore.compiled.make import make
from marlcore.machine import permitted_cpus
from marlcore.python_envs.vectorize import vectorize

NEXT = """
Next:
  marlcore list                            the compiled games and their settings
  marlcore watch battle                    see one played
  marlcore bench your_module:your_factory  what your own env gains
  marlcore train spread --out runs/first   a learning curve; needs the extra `train`
  docs/tutorial.md                         ten minutes, from a first batch to a trained policy"""


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """It has none."""


def run(arguments: argparse.Namespace) -> None:
    try:
        from mpe2.simple_spread_v4 import parallel_env
    except ImportError as error:
        raise ImportError("the demo plays an env of mpe2: pip install mpe2") from error
    cpus, plain = permitted_cpus(), parallel_env()
    print(f"mpe2's simple_spread with random actions, on {cpus} CPUs", flush=True)
    plain.reset(seed=0)

    def step_plain() -> None:
        plain.step({agent: plain.action_space(agent).sample() for agent in plain.agents})
        if not plain.agents:
            plain.reset()

    with vectorize(parallel_env, 16 * cpus) as workers, make("spread", 4096) as twin:
        contenders = {
            "a plain Python loop": rate_of(step_plain, 1),
            f"vectorize(parallel_env, {workers.num_envs})": stepping(workers),
            'make("spread", 4096)': stepping(twin),
        }
        rates = interleave(contenders, 0.3, 3, lambda _: None)
    for name, rate in rates.items():
        print(f"  {name:<32}{rate:>14,.0f} steps/s{rate / rates['a plain Python loop']:>10,.1f}x")
    print(NEXT)
