"""Runs benchmarks, each section in its own process, and puts their figures on the page.

Name some parts, such as `kernels` or `vectorize:cartpole`, to run those alone. The page's other
rows stay as they are. Every result, with its target, is printed and kept in build/benchmarks.
"""

from __future__ import annotations

import argparse
import importlib
import json
import subprocess
import sys
from pathlib import Path

from benchmarks import report
from benchmarks.timing import Result

RESULTS = Path("build/benchmarks")
PARTS = [
    "vectorize", "jit", "wrappers", "kernels", "engine", "games", "battle", "smax", "racing",
    "particles", "foraging", "warehouse", "overcooked", "hanabi", "hide_and_seek", "viewer",
    "training", "seats", "studies", "adapters", "remote",
]  # fmt: skip


def sections_of(part: str) -> list[str]:
    module = importlib.import_module(f"benchmarks.{part}")
    return [*module.SECTIONS, *getattr(module, "SLOW_SECTIONS", {})]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", help=f"PART or PART:SECTION, of: {', '.join(PARTS)}")
    parser.add_argument("--report-only", action="store_true", help="use the results that are kept")
    arguments = parser.parse_args()
    sections = []
    for name in arguments.parts or PARTS:
        part, _, section = name.partition(":")
        if part not in PARTS or section not in ("", *sections_of(part)):
            parser.error(f"no such part: {name}")
        sections += [(part, one) for one in ([section] if section else sections_of(part))]
    RESULTS.mkdir(parents=True, exist_ok=True)
    for part, section in sections:
        file = RESULTS / f"{part}-{section}.json"
        if not arguments.report_only:
            command = [sys.executable, "-m", f"benchmarks.{part}", section, "--json", str(file)]
            subprocess.run(command, check=True)
        if file.exists():
            results = [Result(**fields) for fields in json.loads(file.read_text())]
            measured = report.chosen(results, report.this_machine())
            report.write_page(report.read_page() | measured)
            for work, beside in measured:
                print(f"on the page: {work} / {beside}")
    report.write_chart()


main()
