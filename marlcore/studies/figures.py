"""A summary's learning curves and performance profile, at the width of a paper's page."""

from __future__ import annotations

import math
import textwrap
import warnings
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter, MaxNLocator

from marlcore.rollouts.archive import replacing
from marlcore.studies import estimates
from marlcore.studies.gathering import Group
from marlcore.studies.records import kind_of_score
from marlcore.studies.summary import Summary
from marlcore.studies.tables import printable

NAMES = ("curves-steps", "curves-seconds", "profile")
MAX_TASKS, MAX_METHODS = 24, 14  # that a figure shows
_POINTS = 200  # of a curve, at most
#: Okabe and Ito's colours, which the colour-blind can tell apart.
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#000000")
_STYLE = {
    "font.size": 8, "axes.titlesize": 8.5, "legend.fontsize": 8, "legend.frameon": False,
    "axes.spines.top": False, "axes.spines.right": False, "axes.grid": True, "grid.alpha": 0.3,
    "grid.linewidth": 0.5, "lines.linewidth": 1.3, "text.parse_math": False, "text.usetex": False,
    "axes.formatter.use_mathtext": False, "axes.formatter.useoffset": False, "savefig.dpi": 200,
    "pdf.fonttype": 42,  # publishers refuse Type 3 fonts
}  # fmt: skip
_SCORES = {
    "mean": "mean return",
    "sum": "summed return",
    "against_random": "return against random play",
}
Styles = Mapping[str, dict[str, Any]]


def draw(summary: Summary, out: Path) -> list[str]:
    """Write each figure that there is anything to show in, as PNG and PDF. Return notes."""
    shown = [g for g in summary.groups.values() if any(run.curve for run in g.runs)]
    tasks = list(dict.fromkeys(group.task for group in shown))
    methods, notes = list(dict.fromkeys(group.method for group in shown)), []
    if len(tasks) > MAX_TASKS:
        notes.append(f"the curves are of the first {MAX_TASKS} tasks of {len(tasks)}")
    if len(methods) > MAX_METHODS:
        notes.append(f"the figures show {MAX_METHODS} methods of {len(methods)}, the best by IQM")
        iqms = {method: iqm.value for method, iqm in summary.iqms.items()}
        best = sorted(methods, key=lambda method: -iqms.get(method, -math.inf))[:MAX_METHODS]
        methods = [method for method in methods if method in best]
    styles = {
        method: {"color": _COLOURS[index % 7], "linestyle": "--" if index >= 7 else "-"}
        for index, method in enumerate(methods)
    }
    shown = [group for group in shown if group.method in styles]
    panels = [[group for group in shown if group.task == task] for task in tasks[:MAX_TASKS]]
    panels = list(filter(None, panels))
    with matplotlib.rc_context(_STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph")  # of a name in a script that the font lacks
        figures = [_curves(panels, styles, x) if panels else None for x in ("steps", "seconds")]
        figures.append(_profile(summary, styles) if summary.scaled and styles else None)
        for name, figure in zip(NAMES, figures, strict=True):
            for kind in ("png", "pdf"):
                if figure is None:
                    (out / f"{name}.{kind}").unlink(missing_ok=True)
                    continue
                with replacing(out / f"{name}.{kind}") as unfinished:
                    figure.savefig(unfinished, format=kind)
    return notes


def curve_of(group: Group, axis: str) -> tuple[np.ndarray, estimates.Estimate]:
    """The mean over the same seeds all along, so that one that joins or leaves makes no jump.

    They are the finished ones, of which one that stopped sooner keeps its last score. While there
    are none, they are all that have been scored, as far as the slowest has come.
    """
    finished = [run.curve for run in group.finished if run.curve]
    curves = finished or [run.curve for run in group.unfinished if run.curve]
    places = [np.array([getattr(point, axis) for point in curve]) for curve in curves]
    first, ends = max(one[0] for one in places), [one[-1] for one in places]
    grid = np.unique(np.concatenate(places))
    grid = grid[(grid >= first) & (grid <= max(max(ends) if finished else min(ends), first))]
    if len(grid) > _POINTS:
        grid = np.linspace(grid[0], grid[-1], _POINTS)
    scores = [
        np.interp(grid, curve_steps, [point.score for point in curve])
        for curve_steps, curve in zip(places, curves, strict=True)
    ]
    return grid, estimates.mean(np.array(scores))


def _curves(panels: Sequence[Sequence[Group]], styles: Styles, axis: str) -> Figure:
    figure, all_axes = _page(len(panels), styles)
    for axes, groups in zip(all_axes, panels, strict=True):
        for group in groups:
            _band(axes, *curve_of(group, axis), styles[group.method])
        scores = [point.score for group in groups for run in group.runs for point in run.curve]
        margin = 0.05 * (max(scores) - min(scores)) or 0.5
        axes.set_ylim(min(scores) - margin, max(scores) + margin)  # few seeds give wide bands
        axes.set_xlim(left=0)
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        if axis == "seconds":
            axes.xaxis.set_major_formatter("{x:,g}")
        score = str(kind_of_score(groups[0].recipe) or "score")
        axes.set_title(_wrapped(groups[0].task, 30), y=1)
        axes.set_ylabel(_wrapped(_SCORES.get(score, score), 28, 1))
        axes.set_xlabel("env steps" if axis == "steps" else "seconds")
    return figure


def _profile(summary: Summary, styles: Styles) -> Figure:
    styles = {method: style for method, style in styles.items() if method in summary.scaled}
    figure, (axes,) = _page(1, styles)
    scores = np.concatenate([task for method in styles for task in summary.scaled[method]])
    low, high = scores.min(), scores.max()
    if len(summary.scales) > 1 or 0 <= low <= high <= 1:
        low, high = 0, 1
    margin = 0.02 * (high - low) or 0.5
    thresholds = np.linspace(low - margin, high + margin, 209)
    for method, style in styles.items():
        _band(axes, thresholds, estimates.profile(summary.scaled[method], thresholds), style)
    axes.set(xlim=thresholds[[0, -1]], ylim=(-0.02, 1.02), ylabel="share of runs above τ")
    axes.set_xlabel("scaled score τ" if summary.is_rescaled else "score τ")
    return figure


def _page(count: int, styles: Styles) -> tuple[Figure, list[Any]]:
    """Panels above a legend. They are placed by hand, in inches, as a layout engine is slow."""
    columns = 2 if count == 4 else min(count, 3 if count <= 12 else 4)
    rows, (width, height) = -(-count // columns), (2.35, 2.0) if columns > 2 else (3.4, 2.6)
    labels = [_wrapped(method, 50, 1) for method in styles]
    across = int(width * columns / (0.6 + 0.066 * max(map(len, labels), default=0)))
    across = max(min(across, len(labels)), 1)
    below = 0.1 + 0.17 * -(-len(labels) // across)
    size = np.array([width * columns, height * rows + below])
    figure, all_axes = Figure(figsize=size), []
    for index in range(count):
        row, column = divmod(index, columns)
        corner = [column * width + 0.62, below + (rows - 1 - row) * height + 0.42] / size
        axes = figure.add_axes((*corner, *([width - 0.76, height - 0.8] / size)))
        axes.xaxis.set_major_locator(MaxNLocator(5, steps=[1, 2, 2.5, 5, 10]))
        axes.yaxis.set_major_locator(MaxNLocator(6, steps=[1, 2, 5, 10]))
        all_axes.append(axes)
    lines = [Line2D([], [], **style) for style in styles.values()]
    legend = figure.legend(lines, ["x"] * len(lines), loc="lower center", ncols=across)
    for text, label in zip(legend.get_texts(), labels, strict=True):
        text.set_text(label)  # given at once, one that starts with "_" may be dropped
    return figure, all_axes


def _band(axes: Any, places: np.ndarray, estimate: estimates.Estimate, style: Any) -> None:
    axes.plot(places, estimate.value, marker="." if len(places) == 1 else None, **style)
    axes.fill_between(places, estimate.low, estimate.high, color=style["color"], alpha=0.15, lw=0)


def _wrapped(name: str, width: int, lines: int = 2) -> str:
    """One that is too long loses its middle, as its end often sets it apart."""
    name, room = printable(name), width * lines - 4 * (lines - 1)
    if len(name) > room:
        name = f"{name[: room // 3]}…{name[room // 3 + 1 - room :]}"
    parts = textwrap.wrap(name, width)
    if len(parts) > lines:
        parts = [name[start : start + width] for start in range(0, len(name), width)]
    return "\n".join(parts)
