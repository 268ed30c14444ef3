"""`foraging` beside lbforaging, on the seven tasks of EPyMARL's benchmark."""

from __future__ import annotations

import importlib.util
from functools import partial

import gymnasium

from benchmarks.timing import Result, Sections, main
from benchmarks.twins import bare_loop, beside, flat_scaling, two_threads
from marlcore.games.foraging import Foraging

SMALL = ("8x8-2p-2f-coop", "2s-8x8-2p-2f-coop", "10x10-3p-3f", "2s-10x10-3p-3f")
LARGE = ("15x15-3p-5f", "15x15-4p-3f", "15x15-4p-5f")


def against_lbforaging(tasks: tuple[str, ...]) -> list[Result]:
    if not (installed := importlib.util.find_spec("lbforaging")):
        print("lbforaging skipped: pip install lbforaging")
    results = []
    for name in (f"Foraging-{task}-v3" for task in tasks):
        peers = {}
        if installed:  # it registers no id with five foods
            foods = Foraging.settings_of_id(name)["max_num_food"]
            env = gymnasium.make(f"lbforaging:{name.replace('5f', '4f')}", max_num_food=foods)
            peers["lbforaging"] = bare_loop(env.unwrapped)
        results += beside(name, name, peers, at_least=1000)
    return results


SECTIONS: Sections = {
    "small": partial(against_lbforaging, SMALL),
    "large": partial(against_lbforaging, LARGE),
    "threads": partial(two_threads, "Foraging-10x10-3p-3f-v3"),
    "scaling": partial(flat_scaling, "Foraging-10x10-3p-3f-v3"),
}

if __name__ == "__main__":
    main(SECTIONS)
