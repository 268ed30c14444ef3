"""`warehouse` beside rware, on the three tasks of EPyMARL's benchmark and a large one."""

from __future__ import annotations

import importlib.util
from functools import partial

import gymnasium

from benchmarks.timing import Result, Sections, main
from benchmarks.twins import bare_loop, beside, flat_scaling, two_threads

TASKS = ("tiny-2ag", "tiny-4ag", "small-4ag", "large-8ag")


def against_rware() -> list[Result]:
    if not (installed := importlib.util.find_spec("rware")):
        print("rware skipped: pip install rware")
    results = []
    for name in (f"rware-{task}-v2" for task in TASKS):
        peers = {"rware": bare_loop(gymnasium.make(f"rware:{name}").unwrapped)} if installed else {}
        results += beside(name, name, peers, at_least=1000)
    return results


SECTIONS: Sections = {
    "original": against_rware,
    "threads": partial(two_threads, "rware-tiny-4ag-v2"),
    "scaling": partial(flat_scaling, "rware-tiny-4ag-v2"),
}

if __name__ == "__main__":
    main(SECTIONS)
