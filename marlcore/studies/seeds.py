"""`train --seeds`: a study of one method on one task, with one file of results for all seeds."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from marlcore.studies import checks
from marlcore.studies.jobs import Ending, Job
from marlcore.studies.scheduling import run_jobs
from marlcore.studies.study import local_pool
from marlcore.training.runs import checkpoint, results
from marlcore.training.runs import folder as files
from marlcore.training.runs.settings_files import Layer
from marlcore.training.runs.train import planned

MAX_SEEDS = 1000


def train_seeds(
    out: Path,
    env: Any,
    asked: Sequence[Layer],
    count: int,
    report: Callable[[Path], None],
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> list[Path]:
    """Run `count` seeds from the one that was asked for, and `report` each folder as it ends."""
    if env is None:
        raise ValueError("to resume several seeds, repeat the whole command with --resume")
    if resume and overwrite:
        raise ValueError("a run can be resumed or overwritten, but not both")
    layers = [Layer("", {"processes": 1}), *asked]
    with planned(env, layers, trust=trust) as plan:
        recipe, settings = checks.planned_recipe(plan), plan.settings
    rest = recipe, settings.processes, settings.device
    jobs = [
        Job(out / f"seed-{seed}", env, layers, seed, *rest, "resume", trust)
        for seed in range(plan.seed, plan.seed + count)
    ]
    checks.check_task(plan.task)
    checks.check_method(plan, jobs[0], set())
    failed = []

    def on_ending(job: Job, ending: Ending) -> None:
        if ending.kind == "finished":
            return report(job.folder)
        failed.append(job.seed)
        print(f"{job.folder} failed: {ending.details or ending.error}", file=sys.stderr)

    with files.locked(out):
        _claim(out, resume, overwrite)
        for job in jobs:  # or new seeds would be run with settings that the old ones then refuse
            if (job.folder / checkpoint.LAST).exists():
                seeded = [*layers, Layer("", {"seed": job.seed})]
                with planned(env, seeded, checkpoint.read(job.folder, False), trust):
                    pass
        run_jobs(jobs, local_pool([plan] * count, None), on_ending, quiet)
        if failed:
            raise RuntimeError(f"the seeds {sorted(failed)} failed; --resume tries them again")
        headers = [checkpoint.read(job.folder, False).header for job in jobs]
        results.write_results(out / files.RESULTS, headers)
        if settings.plot:
            results.draw_curves(out / files.CURVE, headers)
    return [job.folder for job in jobs]


def _claim(out: Path, resume: bool, overwrite: bool) -> None:
    """Old seeds all go at once, or a command that is then resumed would take them for its own."""
    if not (resume or overwrite):
        files.require_empty(out)
    earlier = [path.parent for path in out.glob(f"seed-*/{checkpoint.LAST}")]
    shared = [out / files.RESULTS, out / files.CURVE]
    if overwrite:
        files.delete_files(out)
    elif (out / checkpoint.LAST).exists():
        raise FileExistsError(f"{out} has a single run; resume it without --seeds")
    files.require_free(out, [path.name for path in shared], shared if earlier else [])
    if overwrite:
        for path in shared:
            path.unlink(missing_ok=True)
        for folder in earlier:
            files.remove_run(folder)
