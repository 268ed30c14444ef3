"""`report`: tables, figures and marl-eval's file, from the folders of runs alone."""

from __future__ import annotations

import json
import os
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from marlcore.rollouts.archive import replacing
from marlcore.studies.gathering import gather
from marlcore.studies.manifest import MANIFEST, REPORT
from marlcore.studies.marl_eval import marl_eval_tree
from marlcore.studies.records import kind_of_score


@dataclass(frozen=True, repr=False)
class Report:
    """Printing it shows its tables and its notes.

    Attributes:
        data: What `marlcore report --json` prints.
        text: The tables.
        latex: The same, as `tabular`s.
        notes: A line for each run that is missing, failed, unfinished or left out.
        folder: Where the files are.
    """

    data: dict[str, Any]
    text: str
    latex: str
    notes: list[str]
    folder: Path

    def __repr__(self) -> str:
        return "\n\n".join(filter(None, [self.text, "\n".join(self.notes)]))


def report(*folders: str | os.PathLike[str], out: str | os.PathLike[str] | None = None) -> Report:
    """Compare the runs within those folders, finished or not. See docs/studies.md.

    Args:
        *folders: Of studies, of runs, or with either anywhere within.
        out: Where the files go. By default `report` within a study, and else in the working folder.
    """
    try:
        from marlcore.studies import figures, tables
        from marlcore.studies.summary import Summary
    except ModuleNotFoundError as error:
        raise ImportError(
            f"a report needs {error.name}: in marlcore's clone, run pip install '.[report]'"
        ) from error
    if not (paths := list(map(Path, folders))):
        raise TypeError("name a folder of runs")
    if out is None:
        # Among runs that have their own results, marl-eval's merge would count each seed twice.
        is_study = len(paths) == 1 and (paths[0] / MANIFEST).exists()
        out = paths[0] / REPORT if is_study else REPORT
    groups, notes = gather(paths)
    summary, folder = Summary(groups), Path(out)
    if summary.means and (apart := [task for task in summary.tasks if task not in summary.scales]):
        notes.append(
            "the figures across tasks leave out those on which a method has no finished run: "
            + ", ".join(apart)
        )
    if rated := {g.task: None for g in groups if g.runs and kind_of_score(g.recipe) == "rating"}:
        notes.append(
            f"the scores on {', '.join(rated)} are ratings, each among its own run's past "
            "policies; to compare the runs, use crossplay"
        )
    tree, of_the_tree = marl_eval_tree(groups)
    try:
        folder.mkdir(parents=True, exist_ok=True)
        notes = list(map(tables.printable, notes + of_the_tree + figures.draw(summary, folder)))
        shown = tables.tables_of(summary)
        texts = {
            "scores.md": tables.as_markdown(shown, notes) + "\n",
            "scores.tex": tables.as_latex(shown) + "\n",
            "scores.csv": tables.as_csv(summary),
            "marl-eval.json": json.dumps(tree),
        }
        for name, text in texts.items():
            with replacing(folder / name) as unfinished:
                unfinished.write_text(text, encoding="utf-8")
    except OSError as error:
        raise type(error)(f"{error}; name another folder for the report with --out") from None
    data = summary.data() | {"notes": notes}
    return Report(data, tables.as_text(shown), tables.as_latex(shown), notes, folder)
