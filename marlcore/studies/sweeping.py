"""`sweep`: checks its arguments, and only then imports the trainer."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from marlcore.validation import require_count

MAX_JOBS = 1024


def sweep(
    study: str | os.PathLike[str] | Mapping[str, Any],
    out: str | os.PathLike[str],
    *,
    jobs: int | None = None,
    index: int | None = None,
    ray: str | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> list[Path]:
    """Do what is left of a study's runs, and return their folders. See docs/studies.md.

    Every run's settings are checked before any starts. If one fails the others go on, and a
    `RuntimeError` is raised at the end.

    Args:
        study: A TOML file, or the like as a dict, which may hold classes and functions.
        out: The study's folder.
        jobs: How many runs go at once. By default one for each core, as far as memory allows.
        index: Do only that run, counting from 0.
        ray: The address of a Ray cluster to run them on, or "local".
        resume: Go on with runs whose `steps` have been raised.
        overwrite: Run anew those whose settings have changed.
        quiet: Show no progress.
        trust: Use the code that someone else's run names, when it is seated or given as `init`.
    """
    if [jobs, index, ray].count(None) < 2:
        raise ValueError("give only one of jobs, index and ray")
    if resume and overwrite:
        raise ValueError("changed runs can be resumed or overwritten, but not both")
    if jobs is not None:
        require_count("jobs", jobs, high=MAX_JOBS)
    from marlcore.studies.study import Study

    mode: Any = "overwrite" if overwrite else "resume" if resume else "refuse"
    opened = Study(study, Path(out), mode, trust)
    entries = opened.entries
    if index is not None:
        entries = [entries[require_count("index", index, 0, len(entries) - 1)]]
    opened.carry_out(entries, jobs, ray, quiet)
    return [entry.job.folder for entry in entries]
