"""`smax` beside JaxMARL's SMAX on the same cores, with random legal actions and resets counted."""

from __future__ import annotations

from contextlib import ExitStack
from functools import partial

import marlcore
from benchmarks import jaxmarl_peer
from benchmarks.games import on_cpus
from benchmarks.random_player import random_play
from benchmarks.timing import Result, Sections, interleave, main, rate_of
from benchmarks.twins import flat_scaling, two_threads
from marlcore.machine import permitted_cpus

#: Map -> our envs, the sizes of which JaxMARL is given the better, and its steps in a call.
WORKLOADS = {"2s3z": (1024, (128, 1024), 25), "27m_vs_30m": (256, (16, 128), 5)}


def beside_jaxmarl(map_name: str, cores: int) -> list[Result]:
    """One core shows the ratio if JaxMARL were run as one process for each core."""
    num_envs, peer_sizes, steps = WORKLOADS[map_name]
    with ExitStack() as stack:
        if cores < permitted_cpus():
            stack.enter_context(on_cpus(cores))
        env = marlcore.make("smax", num_envs, map_name=map_name, num_threads=cores)
        contenders = {"marlcore": rate_of(random_play(stack.enter_context(env)), num_envs)}
        for size in peer_sizes if jaxmarl_peer.available() else ():
            peer = jaxmarl_peer.jaxmarl("HeuristicEnemySMAX", size, steps=steps, map_name=map_name)
            contenders[f"JaxMARL at {size:,} envs"] = stack.enter_context(peer)
        rates = interleave(contenders, 0.3, 5)
    detail = ", ".join(f"{name} {rate:,.0f}/s" for name, rate in rates.items())
    ours, name = rates.pop("marlcore"), f"smax {map_name} on {cores} core{'s' * (cores > 1)}"
    if not rates:
        return [Result(f"{name}: env-steps/s", ours)]
    return [Result(f"{name}: times JaxMARL", ours / max(rates.values()), 30, detail=detail)]


SECTIONS: Sections = {
    **{name: partial(beside_jaxmarl, name, permitted_cpus()) for name in WORKLOADS},
    "threads": partial(two_threads, "smax"),
    "scaling": partial(flat_scaling, "smax"),
}
SLOW_SECTIONS: Sections = {
    f"{name}-one-core": partial(beside_jaxmarl, name, 1) for name in WORKLOADS
}

if __name__ == "__main__":
    main(SECTIONS | SLOW_SECTIONS)
