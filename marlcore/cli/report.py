"""Compare a study's runs, or any others: tables, curves, and a file for marl-eval."""

from __future__ import annotations

import argparse
import json
import sys
from pathlib import Path


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("folders", type=Path, nargs="+", metavar="FOLDER", help="a study, or any folder of runs")
    add("--out", type=Path, metavar="FOLDER", help="by default STUDY/report, or else ./report")
    form = parser.add_mutually_exclusive_group().add_argument
    form("--json", action="store_true", help="print the figures as JSON")
    form("--latex", action="store_true", help="print the tables as LaTeX")


def run(arguments: argparse.Namespace) -> None:
    from marlcore.studies import report

    made = report(*arguments.folders, out=arguments.out)
    if arguments.json or arguments.latex:
        print(json.dumps(made.data, allow_nan=False) if arguments.json else made.latex)
        print(*made.notes, sep="\n", end="\n" * bool(made.notes), file=sys.stderr)
    else:
        print(f"{made}\n\nThe tables and figures are in {made.folder}.")
