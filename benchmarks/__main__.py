"""Runs every benchmark, each section in its own process, then writes the table and the chart.

Name some parts, such as `kernels` or `vectorize:cartpole`, to run those alone and keep the rest.
"""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path

from benchmarks.report import TITLES, write_chart, write_table

RESULTS = Path("build/benchmarks")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*")
    parser.add_argument("--report-only", action="store_true", help="run nothing")
    arguments = parser.parse_args()
    files = {}
    for name in TITLES:
        module = importlib.import_module(f"benchmarks.{name}")
        for section in module.SECTIONS | getattr(module, "SLOW_SECTIONS", {}):
            files[name, section] = RESULTS / f"{name}-{section}.json"
    if unknown := set(arguments.parts) - {*TITLES, *map(":".join, files)}:
        parser.error(f"no such part: {', '.join(unknown)}")
    RESULTS.mkdir(parents=True, exist_ok=True)
    for (name, section), file in files.items():
        chosen = not arguments.parts or {name, f"{name}:{section}"} & set(arguments.parts)
        if chosen and not arguments.report_only:
            command = [sys.executable, "-m", f"benchmarks.{name}", section, "--json", str(file)]
            subprocess.run(command, check=True)
    results: dict[str, list[dict]] = {name: [] for name in TITLES}
    for (name, _), file in files.items():
        results[name] += json.loads(file.read_text()) if file.exists() else []
    unfinished = {name for (name, _), file in files.items() if not file.exists()}
    (RESULTS / "all.json").write_text(json.dumps(results, indent=1))
    write_table(results, set(TITLES) - unfinished)
    write_chart()


main()
