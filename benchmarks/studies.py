"""What a study costs beyond its training, and how long a report takes."""

from __future__ import annotations

import contextlib
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from benchmarks.timing import Result, Sections, main
from marlcore.studies import sweep
from marlcore.studies.study import Study
from marlcore.training import train
from marlcore.training.runs import checkpoint

ROUNDS, RUNS = 3, 6
SHORT = {"steps": 100_000, "processes": 1, "video_steps": 0, "plot": False}


def median_seconds(calls: Mapping[Any, Callable[[Path], object]]) -> list[float]:
    """Over interleaved rounds. Each call gets a new folder."""
    times: dict[Any, list[float]] = {name: [] for name in calls}
    for _ in range(ROUNDS):
        for name, call in calls.items():
            with tempfile.TemporaryDirectory() as folder:
                began = time.perf_counter()
                call(Path(folder))
                times[name].append(time.perf_counter() - began)
    return list(map(statistics.median, times.values()))


def sweeping() -> list[Result]:
    """Against a loop over `train` in a process that has made its imports."""
    study = SHORT | {"seeds": RUNS, "task": [{"env": "spread"}]}

    def loop(out: Path) -> None:
        for seed in range(RUNS):
            train("spread", out / str(seed), seed=seed, quiet=True, **SHORT)

    plain, one, two = median_seconds(
        {
            "loop": loop,
            1: lambda out: sweep(study, out, jobs=1, quiet=True),
            2: lambda out: sweep(study, out, jobs=2, quiet=True),
        }
    )
    detail = f"{RUNS} runs in {two:.1f} s, and {plain:.1f} s"
    return [
        Result(
            "time of a study on two cores / of a loop over train", two / plain, None, 0.6, detail
        ),
        Result("seconds that a study adds to a run", (one - plain) / RUNS, None, 0.5),
    ]


def made_up_study(out: Path, tasks: int) -> None:
    """Five methods with ten seeds on each task: copies of one run, with scores of a usual size."""
    rng = np.random.default_rng(0)

    def point(index: int, episodes: int) -> dict[str, Any]:
        level = index + rng.normal()
        metrics = {name: rng.normal(level, 1, episodes).tolist() for name in ("score", "return")}
        metrics["length"] = [25] * episodes
        return {"steps": 50_000 * index, "seconds": index + rng.random(), "metrics": metrics}

    study = {"steps": 1, "seeds": 10, "method": {f"method {i}": {} for i in range(5)}}
    study["task"] = [{"env": "spread", "name": f"task {i}"} for i in range(tasks)]
    first = checkpoint.read(sweep(study, out, index=0, quiet=True)[0])
    for entry in Study(study, out).entries:
        scores = {"curve": [point(i, 128) for i in range(1, 21)], "final": point(20, 1280)}
        header = first.header | scores | {"seed": entry.job.seed}
        checkpoint.write(entry.job.folder / checkpoint.LAST, header, {})


def reporting() -> list[Result]:
    """The whole command, with its imports and its figures."""

    def command_for(study: Path) -> Callable[[Path], object]:
        words = [sys.executable, "-m", "marlcore", "report", str(study), "--out"]
        return lambda out: subprocess.run([*words, out], check=True, stdout=subprocess.DEVNULL)

    with contextlib.ExitStack() as stack:
        studies = {n: Path(stack.enter_context(tempfile.TemporaryDirectory())) for n in (10, 20)}
        for tasks, folder in studies.items():
            made_up_study(folder, tasks)
        half, whole = median_seconds({n: command_for(folder) for n, folder in studies.items()})
    return [
        Result("seconds for a report on 1,000 runs", whole, None, 20, "20 tasks, 5 methods"),
        Result("time of a report on 1,000 runs / on 500", whole / half, None, 2.2),
    ]


SECTIONS: Sections = {"sweep": sweeping, "report": reporting}

if __name__ == "__main__":
    main(SECTIONS)
