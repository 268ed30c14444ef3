"""`hide_and_seek` under random play, with lidar. Rates are env-steps per second.

The original needs an old MuJoCo binding, so the yardstick is mpe2's `simple_spread`.
"""

from __future__ import annotations

import importlib.util
from functools import partial

from benchmarks import workloads
from benchmarks.timing import Result, Sections, main
from benchmarks.twins import bare_loop, beside, two_threads

GAME = "hide_and_seek"


def quadrant() -> list[Result]:
    peers = {}
    if importlib.util.find_spec("mpe2"):
        peers["mpe2 simple_spread"] = bare_loop(workloads.spread())
    else:
        print("mpe2 skipped: pip install mpe2")
    return beside(f"{GAME} quadrant", GAME, peers, at_least=50)


def random_walls() -> list[Result]:
    return beside(f"{GAME} random_walls", GAME, {}, None, 1024, scenario="random_walls")


SECTIONS: Sections = {
    "quadrant": quadrant,
    "random-walls": random_walls,
    "threads": partial(two_threads, GAME),
}

if __name__ == "__main__":
    main(SECTIONS)
