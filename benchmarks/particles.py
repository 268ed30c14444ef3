"""The nine particle games beside mpe2's bare loop, on two threads, and in a large batch."""

from __future__ import annotations

import importlib.util
from functools import partial

from benchmarks import twins
from benchmarks.timing import Result, Sections, main
from marlcore.games.particles.scenes import ORIGINALS


def beside_mpe2(game: str) -> list[Result]:
    results = []
    for kind, continuous in (("discrete", False), ("continuous", True)):
        peers = {}
        if importlib.util.find_spec("mpe2"):
            module = importlib.import_module(f"mpe2.{ORIGINALS[game]}")
            peers["mpe2"] = twins.bare_loop(module.parallel_env(continuous_actions=continuous))
        results += twins.beside(f"{game}, {kind}", game, peers, 1000, continuous_actions=continuous)
    return results


def scaling(game: str) -> list[Result]:
    return twins.two_threads(game) + twins.flat_scaling(game)


SECTIONS: Sections = {
    **{f"mpe-{game}": partial(beside_mpe2, game) for game in ORIGINALS},
    **{f"mpe-{game}-scaling": partial(scaling, game) for game in ("reference", "world_comm")},
}
SLOW_SECTIONS: Sections = {
    name: partial(scaling, game)
    for game in ORIGINALS
    if (name := f"mpe-{game}-scaling") not in SECTIONS
}

if __name__ == "__main__":
    main(SECTIONS | SLOW_SECTIONS)
