"""A run as it is seen while it goes: a bar or plain lines, and TensorBoard's events."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any

_SHOWN = ("score", "return", "entropy")


class Progress:
    """`name` ends the name of the file of events. Those after `steps` in older files are void."""

    def __init__(self, folder: Path, name: str, steps: int, total: int, quiet: bool) -> None:
        from tensorboardX import SummaryWriter

        self._events = SummaryWriter(
            str(folder.resolve()),
            purge_step=steps + 1 if steps else None,
            filename_suffix=f".{steps:012}.{name}",
        )
        self._total, self._quiet = total, quiet
        self._bar = None if quiet else _bar(total=total, initial=steps, unit="step")

    def advance(self, steps: int) -> None:
        if self._bar is not None:
            self._bar.update(min(steps, self._total) - self._bar.n)

    def log(self, steps: int, section: str, figures: Mapping[str, float]) -> None:
        for name, value in figures.items():
            self._events.add_scalar(name if "/" in name else f"{section}/{name}", value, steps)

    def show(self, figures: Mapping[str, float]) -> None:
        """Show a scoring."""
        self._events.flush()
        shown = {name: f"{figures[name]:.4g}" for name in _SHOWN if name in figures}
        if self._bar is not None:
            self._bar.set_postfix(shown)
        elif not self._quiet:
            words = ", ".join(f"{name} {value}" for name, value in shown.items())
            steps, seconds = figures["steps"], figures["seconds"]
            _say(f"{steps:,} of {self._total:,} steps, {seconds:.0f} s: {words}")

    def show_stop(self, steps: int) -> None:
        if not self._quiet:
            _say(f"stopped and saved at {steps:,} steps, from which it can be resumed")

    def close(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._events.close()


@contextlib.contextmanager
def counting_episodes(total: int, quiet: bool) -> Iterator[Callable[[int], object] | None]:
    """Gives the `progress` of a long scoring. Plain lines come at each quarter."""
    if quiet:
        yield None
    elif (bar := _bar(total=total, unit="episode", desc="final scoring", leave=False)) is not None:
        with bar:
            yield lambda count: bar.update(count - bar.n)
    else:
        quarters = set[int]()

        def report(count: int) -> None:
            if (quarter := 4 * count // total) not in quarters:
                quarters.add(quarter)
                _say(f"final scoring: {count:,} of {total:,} episodes")

        yield report


def _bar(**options: Any) -> Any:
    """A bar on a terminal or in a notebook, and otherwise None."""
    if sys.stderr is None or not (sys.stderr.isatty() or "ipykernel" in sys.modules):
        return None
    from tqdm import tqdm

    return tqdm(unit_scale=True, mininterval=0.5, **options)


def _say(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
