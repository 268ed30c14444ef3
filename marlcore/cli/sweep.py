"""Do what is left of a study: each of its methods on each of its tasks, with several seeds."""

from __future__ import annotations

import argparse
import signal
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("study", type=Path, metavar="FILE", help="the study, as TOML")
    add("--out", type=Path, required=True, metavar="FOLDER", help="where its runs are kept")
    add("--list", action="store_true", help="check the runs and print a line for each, by index")
    where = parser.add_mutually_exclusive_group().add_argument
    where("--jobs", type=int, metavar="N", help="how many go at once; by default one to a core")
    where("--index", type=int, metavar="I", help="do only that run, counting from 0")
    where("--ray", metavar="ADDRESS", help="run them on that Ray cluster")
    add("--resume", action="store_true", help="go on with runs whose steps have been raised")
    add("--overwrite", action="store_true", help="run anew those whose settings have changed")
    add("--quiet", action="store_true", help="show no progress")
    add("--trust", action="store_true", help="use the code that someone else's run names")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.studies import sweep

    if arguments.list:
        return _list(arguments)
    # Leaving by an exception lets the runs save.
    signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    names = ("jobs", "index", "ray", "resume", "overwrite", "quiet", "trust")
    folders = sweep(arguments.study, arguments.out, **{k: getattr(arguments, k) for k in names})
    if arguments.index is None:
        done = "The run is" if len(folders) == 1 else f"All {len(folders)} runs are"
        print(f"{done} finished. Next: marlcore report {arguments.out}")


def _list(arguments: argparse.Namespace) -> None:
    from marlcore.studies.study import Study

    study = Study(arguments.study, arguments.out, trust=arguments.trust)
    study.check(study.entries)
    for index, entry in enumerate(study.entries):
        cell, job = entry.cell, entry.job
        print(
            index, cell.task, cell.method, f"seed {job.seed}", entry.state(), job.folder, sep="\t"
        )
