"""A summary as text, Markdown, LaTeX and CSV. Users' names stay text in each."""

from __future__ import annotations

import csv
import io
import math
import re
from collections.abc import Callable, Sequence
from typing import NamedTuple

from marlcore.studies.estimates import Estimate
from marlcore.studies.summary import Summary

_LATEX = {
    "\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}",
    "<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", '"': r"\texttt{\char34}",
    "[": "{[}", "]": "{]}", "*": "{*}", "`": r"\`{}", "±": r"$\pm$",
    **{character: f"\\{character}" for character in "&%$#_{}"},
}  # fmt: skip


class Table(NamedTuple):
    """The first row is the heading, and the first `names` columns are users' text."""

    title: str
    rows: list[list[str]]
    names: int = 1


def tables_of(summary: Summary) -> list[Table]:
    tables = [_by_task(summary)]
    count = len(summary.scales)
    across = f"{count} tasks" if count > 1 else "one task"
    across += f" of {len(summary.tasks)}" * (count < len(summary.tasks))
    if summary.iqms:
        scaled = ", each scaled from 0 to 1" * summary.is_rescaled
        title = f"Interquartile mean over {across}{scaled}, with its 95% bootstrap interval"
        rows = [[method, _bounded(iqm)] for method, iqm in summary.iqms.items()]
        tables.append(Table(title, [["Method", "IQM"], *rows]))
    if summary.improvements:
        title = f"Probability of improvement over {across}, with its 95% bootstrap interval"
        rows = [[*pair, _bounded(chance, 2)] for pair, chance in summary.improvements.items()]
        tables.append(Table(title, [["Method", "Over", "Probability"], *rows], 2))
    return tables


def as_text(tables: Sequence[Table]) -> str:
    parts = []
    for table in tables:
        lines = ["  ".join(row).rstrip() for row in _padded(table, printable)]
        parts.append("\n".join([f"{table.title}:", "", *lines]))
    return "\n\n".join(parts)


def as_markdown(tables: Sequence[Table], notes: Sequence[str]) -> str:
    parts = []
    for table in tables:
        heading, *rows = _padded(table, _markdown)
        rule = ["-" * len(cell) for cell in heading]
        lines = [f"| {' | '.join(row)} |" for row in (heading, rule, *rows)]
        parts.append("\n".join([f"{table.title}:", "", *lines]))
    parts += ["\n".join(f"- {_markdown(note)}" for note in notes)] * bool(notes)
    return "\n\n".join(parts)


def as_latex(tables: Sequence[Table]) -> str:
    """A `tabular` for each, which needs no package."""
    parts = []
    for table in tables:
        heading, *rows = (f"{' & '.join(row)} \\\\" for row in _padded(table, _latex))
        columns = "l" * table.names + "r" * (len(table.rows[0]) - table.names)
        lines = [f"% {table.title}", rf"\begin{{tabular}}{{{columns}}}", r"\hline", heading]
        parts.append("\n".join([*lines, r"\hline", *rows, r"\hline", r"\end{tabular}"]))
    return "\n\n".join(parts)


def as_csv(summary: Summary) -> str:
    """A row for each method on each task, with every digit."""
    writer = csv.writer(text := io.StringIO(), lineterminator="\n")
    writer.writerow(["task", "method", "seeds", "mean", "low", "high"])
    for key, group in summary.groups.items():
        figures = summary.means.get(key, [math.nan] * 3)
        numbers = ["" if math.isnan(figure) else float(figure) for figure in figures]
        writer.writerow([*map(_inert, key), len(group.finished), *numbers])
    return text.getvalue()


def printable(text: str) -> str:
    """Someone else's run may have a terminal's commands in its name."""
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in text)


def _by_task(summary: Summary) -> Table:
    """A cell with fewer seeds than the others says how many it has."""
    most = max(len(group.finished) for group in summary.groups.values())
    rows = [["Task", *summary.methods]]
    for task in summary.tasks:
        means = [summary.means.get((task, method)) for method in summary.methods]
        digits = _digits(max((abs(mean.value) for mean in means if mean), default=0))
        cells = []
        for method, mean in zip(summary.methods, means, strict=True):
            if mean is None:
                cells.append("-")
                continue
            count = len(summary.groups[task, method].finished)
            half = f" ± {mean.high - mean.value:.{digits}f}" * (count > 1)
            cells.append(f"{mean.value:.{digits}f}{half}" + f" (n={count})" * (count < most))
        rows.append([task, *cells])
    if len(summary.methods) > max(len(summary.tasks), 5):
        rows = [list(column) for column in zip(*rows, strict=True)]
        rows[0][0] = "Method"
    if most < 2:
        return Table("Final score of one seed" if most else "No run has finished", rows)
    return Table(f"Mean final score over {most} seeds, with its 95% interval", rows)


def _digits(size: float) -> int:
    """After the point: three for a share, and else so that the row's largest has three in all."""
    if size == 0 or 0.01 <= size < 1.0005:
        return 3
    return min(max(2 - math.floor(math.log10(size)), 0), 12)


def _bounded(estimate: Estimate, digits: int | None = None) -> str:
    digits = _digits(abs(estimate.value)) if digits is None else digits
    value, low, high = (f"{figure:.{digits}f}" for figure in estimate)
    return value if math.isnan(estimate.low) else f"{value} [{low}, {high}]"


def _padded(table: Table, escape: Callable[[str], str]) -> list[list[str]]:
    rows = [list(map(escape, row)) for row in table.rows]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [[cell.ljust(width) for cell, width in zip(row, widths, strict=True)] for row in rows]


def _markdown(text: str) -> str:
    if re.fullmatch(r"[-\d.]+ \[[-\d., ]+\]", text):
        return text
    return re.sub(r"[\\`*_\[\]<>|&~$]", r"\\\g<0>", printable(text))


def _latex(text: str) -> str:
    escaped = "".join(_LATEX.get(character, character) for character in printable(text))
    return re.sub(r"(?:^|(?<=[ }]))-(?=\d)", "$-$", escaped).replace("--", "-{}-")


def _inert(name: str) -> str:
    """A spreadsheet would take a name that starts like a formula for one."""
    name = printable(name)
    return f"'{name}" if name.lstrip().startswith(("=", "+", "-", "@")) else name
