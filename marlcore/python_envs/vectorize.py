"""`vectorize`: Python envs behind the batch."""

from __future__ import annotations

import contextlib
from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.block_batch import MAX_ENVS, check_batch_arguments
from marlcore.engine.machine import permitted_cpus
from marlcore.layout.spaces import as_gymnasium
from marlcore.layout.spec import LAYOUTS, UnlikeAgentsError
from marlcore.python_envs.batch import PythonBatch
from marlcore.python_envs.factories import local_registrations, recipes_for
from marlcore.python_envs.host import BatchPlan
from marlcore.python_envs.protocols import PROTOCOLS
from marlcore.python_envs.supervisor import Supervisor
from marlcore.validation import check_fault_arguments, require_choice, require_count
from marlcore.vector_env import VectorEnv

MAX_WORKERS = 1024


def vectorize(
    env: Any,
    num_envs: int | None = None,
    *,
    env_kwargs: Any = None,
    num_workers: int | None = None,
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
) -> VectorEnv:
    """A batch of Python envs, stepped in worker processes over shared memory.

    Args:
        env: A factory, a Gymnasium or PettingZoo id, `"module:factory"`, or a list of those or of
            `(factory, action_mapper)` pairs. A mapper turns one agent's action into the env's.
        num_envs: How many copies: by default the list's length, or 1.
        env_kwargs: Keywords for the factory: one dict, or one for each env.
        num_workers: By default one for each permitted CPU. 0 runs the envs in this process, where
            a crash or a hang cannot be contained.
        autoreset: "same_step", "next_step" or "disabled".
        groups: Group name -> agents. By default `red_3` belongs to `red`.
        layout: "stacked", "grouped" or "padded".
        max_episode_steps: Truncate episodes here. It replaces the limit of a Gymnasium id.
        render_mode: Passed to the factory.
        timeout: Seconds that a call may take before its worker is killed.
        on_error: "raise", or "restart" to rebuild a failed env and flag it as crashed.
        max_restarts: So many failures of one env in a row raise.
        illegal: What a masked action does: "pass", "raise" or "replace". By default "pass", but
            "raise" for SMAC.
        protocol: "gymnasium", "gym", "multi_agent", "parallel", "aec" or "smac", where it is not
            recognised.
        action_space: With action mappers, the space of what the model outputs for one agent.
        state: False leaves out `info["state"]`, and so saves the call to the env's `state()`.
    """
    if num_envs is not None:
        require_count("num_envs", num_envs, high=MAX_ENVS)
    check_fault_arguments(timeout, on_error, max_restarts)
    require_choice("protocol", protocol, (None, *PROTOCOLS))
    recipes = recipes_for(env, num_envs, env_kwargs, render_mode, max_episode_steps, protocol)
    check_batch_arguments(len(recipes), autoreset, layout, max_episode_steps, illegal, 1)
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
    workers = permitted_cpus() if num_workers is None else num_workers
    workers = min(require_count("num_workers", workers, 0, MAX_WORKERS), len(recipes))
    if timeout is not None and not workers:
        raise ValueError("timeout needs workers: with num_workers=0 nothing can stop a hung env")
    plan = BatchPlan(
        recipes,
        protocol,
        groups,
        None if action_space is None else as_gymnasium(action_space),
        autoreset,
        max_episode_steps,
        reads_state=require_choice("value of state", state, (True, False)),
        carry_on=on_error == "restart",
        registrations=local_registrations() if workers else {},
    )
    supervisor = Supervisor(plan, layout, workers, timeout, max_restarts)
    illegal = illegal or ("raise" if supervisor.facts.protocol == "smac" else "pass")
    render_mode = render_mode or supervisor.facts.render_mode
    return PythonBatch(
        supervisor, supervisor.envs, np.zeros(len(recipes), bool), illegal, render_mode
    )


def vectorize_any(
    env: Any, num_envs: int | None, layout: str | None = None, **options: Any
) -> VectorEnv:
    """`vectorize`, by default in the first layout that fits."""
    for candidate in () if layout else LAYOUTS[:-1]:
        with contextlib.suppress(UnlikeAgentsError):
            return vectorize(env, num_envs, layout=candidate, **options)
    return vectorize(env, num_envs, layout=layout or LAYOUTS[-1], **options)
