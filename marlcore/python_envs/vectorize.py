"""`vectorize`: Python envs behind the batch."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from dataclasses import replace
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.block_batch import MAX_ENVS, check_batch_arguments
from marlcore.engine.vector_env import VectorEnv
from marlcore.layout.spaces import as_gymnasium
from marlcore.layout.spec import LAYOUTS, UnlikeAgentsError
from marlcore.machine import permitted_cpus
from marlcore.python_envs.batch import PythonBatch
from marlcore.python_envs.factories import recipes_for
from marlcore.python_envs.generators import Entropy
from marlcore.python_envs.host import BatchPlan
from marlcore.python_envs.protocols import PROTOCOLS
from marlcore.python_envs.recovery import Recovery
from marlcore.python_envs.supervisor import Supervisor
from marlcore.python_envs.worker_count import useful_workers
from marlcore.validation import check_fault_arguments, require_choice, require_count

MAX_WORKERS = 1024


def vectorize(
    env: Any,
    num_envs: int | None = None,
    *,
    env_kwargs: Any = None,
    num_workers: int | str | None = None,
    autoreset: str = "same_step",
    groups: Mapping[str, Any] | None = None,
    layout: str = "stacked",
    max_episode_steps: int | None = None,
    render_mode: str | None = None,
    timeout: float | None = None,
    on_error: str = "raise",
    max_restarts: int = 3,
    illegal: str | None = None,
    protocol: str | None = None,
    action_space: Space | None = None,
    state: bool = True,
    start: str = "spawn",
    action_repeat: int = 1,
    terminates_at_limit: bool = False,
) -> VectorEnv:
    """A batch of Python envs, stepped in worker processes over shared memory.

    Args:
        env: A factory, a Gymnasium or PettingZoo id, `"module:factory"`, or a list of those or of
            `(factory, action_mapper)` pairs. A mapper turns one agent's action into the env's.
        num_envs: How many copies: by default the list's length, or 1.
        env_kwargs: Keywords for the factory: one dict, or one for each env.
        num_workers: By default one for each permitted CPU. 0 runs the envs in this process, where
            a crash or a hang cannot be contained. "auto" times the env, and runs all or a share
            of the envs in this process, so it contains neither.
        autoreset: "same_step", "next_step" or "disabled".
        groups: Group name -> agents. By default `red_3` belongs to `red`.
        layout: "stacked", "grouped" or "padded". With "padded", the envs may differ in agents and
            sizes.
        max_episode_steps: Truncate episodes here. It replaces the limit of a Gymnasium id. Any
            other shorter limit inside the env is refused.
        render_mode: Passed to the factory.
        timeout: Seconds that one env may take for a call before its worker is killed.
        on_error: "raise", or "restart" to rebuild a failed env and flag it as crashed.
        max_restarts: So many failures of one env in a row raise.
        illegal: What a masked action does: "pass", "raise" or "replace". By default "pass", but
            "raise" for SMAC and for envs that differ.
        protocol: "gymnasium", "gym", "multi_agent", "parallel", "aec", "rllib", "smac", "harl" or
            "harl_fp", where it is not recognised.
        action_space: With action mappers, the space of what the model outputs for one agent.
        state: False leaves out `info["state"]`, and so saves the call to the env's `state()`.
        start: "spawn" starts fresh interpreters. "fork" copies this process, with whatever cannot
            be pickled, and with the hazards in docs/vectorize.md.
        action_repeat: How many of the env's own steps each action is played for.
        terminates_at_limit: For an env that reports its time limit as a termination: that becomes
            a truncation, so that it is bootstrapped.
    """
    if num_envs is not None:
        require_count("num_envs", num_envs, high=MAX_ENVS)
    check_fault_arguments(timeout, on_error, max_restarts)
    require_choice("start", start, ("spawn", "fork"))
    require_choice("protocol", protocol, (None, *PROTOCOLS))
    recipes = recipes_for(env, num_envs, env_kwargs, render_mode, max_episode_steps, protocol)
    check_batch_arguments(
        len(recipes), autoreset, layout, max_episode_steps, illegal, action_repeat
    )
    if any(recipe.kwargs.get("render_mode") == "human" for recipe in recipes):
        raise ValueError(
            'the envs of a batch cannot each open a window: use render_mode="rgb_array" and '
            "marlcore.wrappers.HumanRendering"
        )
    if any(recipe.action_mapper for recipe in recipes) != (action_space is not None):
        raise ValueError(
            "(factory, action_mapper) pairs and action_space, the space of what the model "
            "outputs, go together"
        )
    plan = BatchPlan(
        recipes,
        protocol,
        groups,
        layout,
        None if action_space is None else as_gymnasium(action_space),
        autoreset,
        max_episode_steps,
        int(action_repeat),
        illegal,
        require_choice("value of terminates_at_limit", terminates_at_limit, (True, False)),
        reads_state=require_choice("value of state", state, (True, False)),
        carry_on=on_error == "restart",
        entropy=None,
    )
    is_auto, workers = isinstance(num_workers, str), 0
    if is_auto:
        require_choice("num_workers", num_workers, ["auto"])
    else:
        asked = permitted_cpus() if num_workers is None else num_workers
        workers = min(require_count("num_workers", asked, 0, MAX_WORKERS), len(recipes))
    if timeout is not None and not workers:
        raise ValueError(
            f"timeout needs workers: with num_workers={num_workers!r} nothing can stop a hung env"
        )
    if is_auto:
        trial = replace(plan, recipes=recipes[:1], autoreset="same_step", carry_on=False)
        workers = useful_workers(
            len(recipes), lambda: _batch(Supervisor(trial, 0, True, False, None), 1, None)
        )
    if workers or is_auto:
        plan = replace(plan, entropy=Entropy.of_this_process())
    supervisor = Supervisor(plan, workers, is_auto or not workers, start == "fork", timeout)
    return _batch(supervisor, max_restarts, render_mode)


def _batch(supervisor: Supervisor, max_restarts: int, render_mode: str | None) -> VectorEnv:
    recovery, started = Recovery(supervisor, max_restarts), np.zeros(len(supervisor.envs), bool)
    render_mode = render_mode or supervisor.facts[0].render_mode
    return PythonBatch(supervisor, recovery, supervisor.envs, started, render_mode)


def vectorize_any(
    env: Any, num_envs: int | None, layout: str | None = None, **options: Any
) -> VectorEnv:
    """`vectorize`, by default in the first layout that fits."""
    for candidate in () if layout else LAYOUTS[:-1]:
        with contextlib.suppress(UnlikeAgentsError):
            return vectorize(env, num_envs, layout=candidate, **options)
    return vectorize(env, num_envs, layout=layout or LAYOUTS[-1], **options)
