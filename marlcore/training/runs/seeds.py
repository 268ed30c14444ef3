"""Several seeds of one run, each in a folder within, with one file of results for them all."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from marlcore.training.runs import checkpoint, results
from marlcore.training.runs import folder as files
from marlcore.training.runs.run import Result
from marlcore.training.runs.settings_files import Layer
from marlcore.training.runs.train import planned, train_in

MAX_SEEDS = 1000


def train_seeds(
    out: Path,
    env: Any,
    asked: Sequence[Layer],
    count: int,
    report: Callable[[Path, Result], None],
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    trust: bool = False,
) -> list[Result]:
    """Run `count` seeds from the one that was asked for, and `report` each as it ends."""
    if env is None:
        raise ValueError("to resume several seeds, repeat the whole command with --resume")
    if resume and overwrite:
        raise ValueError("a run can be resumed or overwritten, but not both")
    with planned(env, asked, trust=trust) as plan:
        seeds = range(plan.seed, plan.seed + count)
    with files.locked(out):
        if not (resume or overwrite or files.is_empty(out)):
            raise FileExistsError(f"{out} is in use; resume it, overwrite it, or name another")
        earlier = [path.parent for path in out.glob(f"seed-*/{checkpoint.LAST}")]
        shared = [out / files.RESULTS, out / files.CURVE]
        if overwrite:  # all at once, or a resumed command would take old seeds for its own
            files.remove_run(out)
        elif (out / checkpoint.LAST).exists():
            raise FileExistsError(f"{out} has a single run; resume it without --seeds")
        files.require_free(out, [path.name for path in shared], shared if earlier else [])
        if overwrite:
            for path in shared:
                path.unlink(missing_ok=True)
            for folder in earlier:
                files.remove_run(folder)
        folders, finished = [out / f"seed-{seed}" for seed in seeds], []
        for seed, folder in zip(seeds, folders, strict=True):
            layers = [*asked, Layer("", {"seed": seed})]
            finished.append(train_in(folder, env, layers, True, False, quiet, trust, False))
            report(folder, finished[-1])
        headers = [checkpoint.read(folder, False).header for folder in folders]
        results.write_results(out / files.RESULTS, headers)
        if plan.settings.plot:
            results.draw_curves(out / files.CURVE, headers)
    return finished
