"""`swarm` beside an earlier release, whose built folder $MARLCORE_BASELINE names."""

from __future__ import annotations

from functools import partial

from benchmarks.baseline import over_baseline
from benchmarks.timing import Sections, main

SECTIONS: Sections = {
    "baseline": partial(
        over_baseline, "swarm 12 v 12, an agent per drone", 1.5, name="swarm", num_envs=4096
    ),
}

if __name__ == "__main__":
    main(SECTIONS)
