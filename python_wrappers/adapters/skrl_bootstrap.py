"""Makes skrl's `time_limit_bootstrap` value an episode's last frame.

skrl's trainer takes one frame from each step, both to bootstrap from and to act on next. No env
that restarts by itself can serve both, so its agents are made to read the ending from the infos.
"""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable, Hashable, Mapping
from functools import wraps
from typing import Any

#: In an agent's info, bool `[env]`: where `final_obs` and `final_state` are given.
ENDED = "_final_obs"


def bootstrap_from_endings() -> None:
    """Amend each class of skrl's multi-agent learners that has been imported."""
    for backend in ("torch", "jax"):
        if base := sys.modules.get(f"skrl.multi_agents.{backend}.base"):
            classes = base.MultiAgent.__subclasses__()
            while classes:
                learner = classes.pop()
                classes += learner.__subclasses__()
                record = vars(learner).get("record_transition")
                if record is not None and not hasattr(record, "reads_endings"):
                    learner.record_transition = _reading_endings(record, backend)


def _reading_endings(record: Callable[..., Any], backend: str) -> Callable[..., Any]:
    @wraps(record)
    def record_transition(self: Any, *arguments: Any, **step: Any) -> Any:
        for agent, info in step.get("infos", {}).items():
            if agent in self.possible_agents and ENDED in info and _bootstraps(self, agent):
                for name, key, space in (
                    ("next_observations", "final_obs", self.observation_spaces[agent]),
                    ("next_states", "final_state", (self.state_spaces or {}).get(agent)),
                ):
                    if key in info and space is not None:
                        rows = _with_rows(backend, step[name][agent], space, info[key], info[ENDED])
                        step[name] = {**step[name], agent: rows}
        return record(self, *arguments, **step)

    record_transition.reads_endings = True  # type: ignore[attr-defined]
    return record_transition


def _bootstraps(learner: Any, agent: Hashable) -> bool:
    """skrl 1 keeps its settings in a dict, and bootstraps from the frame before the step."""
    setting = getattr(learner.cfg, "time_limit_bootstrap", False)
    return bool(setting[agent] if isinstance(setting, Mapping) else setting)


def _with_rows(backend: str, shown: Any, space: Any, final: Any, ended: Any) -> Any:
    """A copy of `shown`, skrl's flat `[env, feature]`, with `final` in the rows that have ended."""
    spaces = importlib.import_module(f"skrl.utils.spaces.{backend}")
    last = spaces.tensorize_space(space, final, device=shown.device)
    last, rows = spaces.flatten_tensorized_space(last), ended.nonzero()[0]
    if backend == "jax":
        return shown.at[rows].set(last[rows])
    shown = shown.clone()
    shown[rows] = last[rows]
    return shown
