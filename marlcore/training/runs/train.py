"""`train`: decides whether a folder's run is new, resumed or replaced, and carries it out."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from marlcore.training.runs import checkpoint
from marlcore.training.runs import folder as files
from marlcore.training.runs.checkpoint import Checkpoint
from marlcore.training.runs.loading import opened_task, players_of, require_findable
from marlcore.training.runs.plan import Plan, asked_for, new_plan, resumed_plan
from marlcore.training.runs.run import Result, Run
from marlcore.training.runs.settings_files import Layer
from marlcore.training.runs.trust import Consent


def train(
    env: Any,
    out: str | os.PathLike[str],
    *,
    env_settings: Mapping[str, Any] | None = None,
    seed: int | None = None,
    config: str | os.PathLike[str] | None = None,
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    trust: bool = False,
    **settings: Any,
) -> Result:
    """Train a policy, and keep the run in the folder `out`.

    Ctrl-C or SIGTERM finishes the update, saves, and then takes its usual course.

    Args:
        env: What `make` or `vectorize` takes, a server's address, or a batch, which stays open.
        out: A folder that is new or empty.
        env_settings: The game's settings, or the factory's keywords.
        seed: By default 0.
        config: A TOML file of settings, which override a game's tuned ones.
        resume: Start the run, go on with it, or do nothing if it is finished. `env` may be None
            once it has started.
        overwrite: Replace the run in `out`. Other files there are left alone.
        quiet: Show no progress.
        trust: Use the code that someone else's run names, when it is resumed, seated or given as
            `init`.
        **settings: The trainer's, which override all others. See docs/train.md.
    """
    asked = asked_for(env_settings, seed, config, settings)
    return train_in(Path(out), env, asked, resume, overwrite, quiet, trust)


def train_in(
    folder: Path,
    env: Any,
    asked: Sequence[Layer],
    resume: bool = False,
    overwrite: bool = False,
    quiet: bool = False,
    trust: bool = False,
    lists_itself: bool = True,
) -> Result:
    """As `train`, from layers of settings. See `Run` for `lists_itself`."""
    if resume and overwrite:
        raise ValueError("a run can be resumed or overwritten, but not both")
    with files.locked(folder):
        if not (resume or overwrite):
            files.require_empty(folder)
        saved, replaced, has_run = None, [], (folder / checkpoint.LAST).exists()
        if resume and has_run:
            saved = checkpoint.read(folder)
        elif overwrite and has_run:
            replaced = files.files_to_replace(folder)
        elif env is None:
            raise FileNotFoundError(f"there is no checkpoint in {folder}, so name an env to start")
        with planned(env, asked, saved, trust) as plan:
            is_named = saved is None or any("seats" in layer.settings for layer in asked)
            players = players_of(plan.settings.seats, trust and is_named)
            run = Run(plan, players, folder, saved, replaced, quiet, lists_itself)
            del saved  # it may hold a large replay
            return run.carry_out()


@contextlib.contextmanager
def planned(
    env: Any, asked: Sequence[Layer], saved: Checkpoint | None = None, trust: bool = False
) -> Iterator[Plan]:
    """The plan of a new run, or of going on from `saved`. A server stays connected meanwhile."""
    if saved is None:
        with opened_task(env) as task:
            yield new_plan(task, asked, trust)
        return
    consent = Consent(saved.header, saved.path.parent, trust)
    if env is None:
        if (env := saved.header["env"]) is None:
            raise ValueError("this run's env has no name that a command can open; give it one")
        consent.require_env(env, (), False)
        require_findable(env)
    with opened_task(env) as task:
        plan = resumed_plan(saved, task, asked, consent)
        del saved
        yield plan
