"""Shared by every benchmark: interleaved rounds, medians, and the table of results."""

from __future__ import annotations

import argparse
import json
import sys
from collections.abc import Callable, Iterator, Mapping
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from marlcore.cli.timing import Contender, interleave, rate_of

__all__ = ["Result", "Sections", "compare", "interleave", "main", "rate_of", "replaying"]


@dataclass
class Result:
    """One figure: usually a ratio from one run, with its target if it has one."""

    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None
    detail: str = ""

    @property
    def target(self) -> str:
        bounds = {">=": self.at_least, "<=": self.at_most}
        return ", ".join(
            f"{sign} {bound:,g}" for sign, bound in bounds.items() if bound is not None
        )

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    def __str__(self) -> str:
        verdict = self.target and f"{self.target} {'MISSED' if self.missed else 'met'}"
        return f"{self.name:<62} {self.value:>9.3g}  {verdict:<16} {self.detail}"


Sections = dict[str, Callable[[], list[Result]]]


def compare(
    calls: Mapping[str, Callable[[], object]], seconds: float = 0.1, rounds: int = 15
) -> dict[str, float]:
    """The median calls per second of each, over interleaved rounds."""
    return interleave({name: rate_of(call) for name, call in calls.items()}, seconds, rounds)


def replaying(env: Any, actions: Iterator[Any]) -> Contender:
    """Env steps per second. As in a training loop, a result lives until the next one arrives."""
    held = [None]

    def step() -> None:
        held[0] = env.step(next(actions))

    return rate_of(step, env.num_envs)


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
            results.append(asdict(result) | {"value": float(result.value)})
    if arguments.json:
        arguments.json.write_text(json.dumps(results, indent=1))
