"""Shared by every benchmark: interleaved rounds, medians, and the table of results."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from marlcore.timing import interleave, rate_of

__all__ = ["Result", "compare", "interleave", "main", "rate_of"]


@dataclass
class Result:
    """One figure: usually a ratio from one run, with its target if it has one."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    def __str__(self) -> str:
        verdict = ""
        if self.at_least is not None:
            verdict = f">= {self.at_least:g} {'met' if self.value >= self.at_least else 'MISSED'}"
        if self.at_most is not None:
            verdict = f"<= {self.at_most:g} {'met' if self.value <= self.at_most else 'MISSED'}"
        return f"{self.name:<62} {self.value:>9.3g}  {verdict:<16} {self.detail}"


def compare(
    calls: Mapping[str, Callable[[], object]], seconds: float = 0.2, rounds: int = 5
) -> dict[str, float]:
    """The median calls per second of each, over interleaved rounds."""
    return interleave({name: rate_of(call) for name, call in calls.items()}, seconds, rounds)


def main(sections: Mapping[str, Callable[[], list[Result]]]) -> None:
    """Run the sections named on the command line, or all of them."""
    parser = argparse.ArgumentParser(description=sys.modules["__main__"].__doc__)
    parser.add_argument("sections", nargs="*", help=f"any of: {', '.join(sections)}")
    parser.add_argument("--json", type=Path, help="also write the results to this file")
    arguments = parser.parse_args()
    if unknown := set(arguments.sections) - set(sections):
        parser.error(f"no such section: {', '.join(unknown)}")
    results = []
    for name in arguments.sections or sections:
        for result in sections[name]():
            print(result, flush=True)
            results.append(asdict(result))
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
