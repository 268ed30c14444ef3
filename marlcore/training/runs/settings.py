"""The settings of a run, which are its own and its algorithm's, declared once and checked."""

from __future__ import annotations

import dataclasses
import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np
import torch

from marlcore.compiled.settings import Setting
from marlcore.rollouts.lineup import NAMED_PLAYERS
from marlcore.training.algorithms import ALGORITHMS, Algorithm
from marlcore.training.code import CodeSetting, name_of
from marlcore.training.runs.encoding import Unreadable, as_plain
from marlcore.validation import require_number, unknown_name

MAX_PROCESSES = 256
SETTINGS: dict[str, Setting] = {
    "algorithm": CodeSetting("mappo", "The class that learns", built_in=ALGORITHMS),
    "name": Setting(None, "The method's label in results", kind=str),
    "steps": Setting(5_000_000, "Env steps after which training stops", low=1),
    "goal": Setting(None, "A score at which training stops sooner", kind=float),
    "num_envs": Setting(None, "How many envs are played at once", kind=int, low=1),
    "horizon": Setting(32, "Steps of each env in one rollout", low=1, high=100_000),
    "processes": Setting(None, "How many share the envs", kind=int, low=1, high=MAX_PROCESSES),
    "device": Setting("cpu", "Where the networks are"),
    "batch": Setting({}, "Options of make or vectorize", kind=dict),
    "wrap": CodeSetting(None, "A function that wraps the batch"),
    "callback": CodeSetting(None, "A function of each scoring's figures"),
    "init": Setting(None, "A run whose weights this one starts from", kind=str),
    "seats": Setting({}, "Players for the seats that do not learn", kind=dict),
    "rotate_seats": Setting(False, "Move those players round their group's seats"),
    "opponents": Setting("latest", "'pool' adds past policies", choices=("latest", "pool")),
    "pool_size": Setting(8, "How many past policies are kept", low=1, high=256),
    "pool_share": Setting(0.5, "The share of the envs in which they play", low=0.01, high=1),
    "pool_every": Setting(None, "Env steps between new ones", kind=int, low=1),
    "fade": Setting({}, "Reset options that fall to 0, such as a shaping weight", kind=dict),
    "fade_steps": Setting(None, "Env steps over which they fall", kind=int, low=1),
    "score": Setting("mean", "'mean' or 'sum' of the agents' returns, or a key of the env's info"),
    "self_play": Setting(False, "The sides are opposed, so each is scored against random play"),
    "greedy": Setting(True, "Score the best actions rather than drawn ones"),
    "eval_every": Setting(None, "Env steps between scorings", kind=int, low=1),
    "eval_episodes": Setting(32, "Episodes in each scoring", low=1, high=400_000),
    "eval_max_steps": Setting(10_000, "Where a scored episode is cut short", low=1),
    "video_steps": Setting(200, "The length of the final video; 0 for none", low=0),
    "plot": Setting(True, "Draw the curve at the end"),
}
#: The only settings that a resumed run may change.
RESUMABLE = ("steps", "goal", "video_steps", "plot", "processes", "device", "callback")
#: Keywords of `train` and tables of a file, which no algorithm's setting can be called.
_RESERVED = ("env", "out", "env_settings", "seed", "config", "resume", "overwrite", "quiet",
             "trust", "variant", "when", "literal")  # fmt: skip


class Settings:
    """Has an attribute for each setting of the run and of that algorithm."""

    __slots__ = ("__dict__", "declared")

    def __init__(self, given: Mapping[str, Any], algorithm: type[Algorithm] = Algorithm) -> None:
        self.declared = declared_by(algorithm)
        values = {name: setting.default for name, setting in self.declared.items()}
        for name, value in given.items():
            if name not in self.declared:
                raise TypeError(_unknown(name, self.declared))
            values[name] = checked(name, self.declared[name], value)
        vars(self).update(values)

    def __getattr__(self, name: str) -> Any:
        known = () if name.startswith("_") or name == "declared" else vars(self)
        raise AttributeError(unknown_name("setting", name, known))

    def __setattr__(self, name: str, value: Any) -> None:
        object.__setattr__(self, name, value)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Settings) and vars(self) == vars(other)

    def __repr__(self) -> str:
        return f"Settings({', '.join(f'{name}={value!r}' for name, value in vars(self).items())})"

    def resolved(self, name: str) -> Any:
        """The class or function that a setting names, imported if need be."""
        setting: Any = self.declared[name]
        return setting.resolve(name, getattr(self, name))

    def recorded(self) -> dict[str, Any]:
        """Every value as a file can hold it. A callback that was not named is left out."""
        values = dict(vars(self))
        for name, setting in self.declared.items():
            if isinstance(setting, CodeSetting) and callable(values[name]):
                values[name] = None if name == "callback" else name_of(values[name])
        return as_plain(values)

    @property
    def scoring_interval(self) -> int:
        return self.eval_every or max(self.steps // 20, 20_000)

    @property
    def fading_steps(self) -> float:
        return self.fade_steps or 0.75 * self.steps


def algorithm_class(value: Any) -> type[Algorithm]:
    """The class that the setting `algorithm` names."""
    setting: Any = SETTINGS["algorithm"]
    found = setting.resolve("algorithm", setting.check("algorithm", value))
    if not (isinstance(found, type) and issubclass(found, Algorithm)):
        raise TypeError(
            f"algorithm must subclass one of marlcore.training.algorithms, not {found!r:.80}"
        )
    return found


def declared_by(algorithm: type) -> dict[str, Setting]:
    """The run's settings, and those of the algorithm's classes with their latest defaults."""
    declared = dict(SETTINGS)
    for cls in reversed(algorithm.__mro__):
        for name, value in vars(cls).get("settings", {}).items():
            if name in _RESERVED or hasattr(Settings, name):
                raise TypeError(f"{cls.__name__} cannot call a setting {name!r}; the run uses that")
            if isinstance(value, Setting):
                declared[name] = value
            elif name in declared:
                default, setting = checked(name, declared[name], value), declared[name]
                kind = setting.kind or type(setting.default)
                declared[name] = dataclasses.replace(setting, default=default, kind=kind)
            else:
                raise TypeError(
                    f"{cls.__name__}.settings gives a default to an {_unknown(name, declared)}. "
                    f"Declare a new one as {name!r}: Setting({value!r}, 'what it does')"
                )
    return declared


def users_defaults(algorithm: type[Algorithm]) -> dict[str, Any]:
    """The defaults that classes outside marlcore choose, which override a game's tuned ones."""
    declared = declared_by(algorithm)
    theirs = [cls for cls in algorithm.__mro__ if not cls.__module__.startswith("marlcore.")]
    return {
        name: declared[name].default for cls in theirs for name in vars(cls).get("settings", {})
    }


def checked(name: str, setting: Setting, value: Any) -> Any:
    """The value in its one spelling, or an error. A count may be written as 5e6."""
    if isinstance(value, Unreadable):
        raise ValueError(value.complaint(name))
    if isinstance(value, np.generic | np.ndarray) and value.ndim == 0:
        value = value.item()
    kind = setting.kind or type(setting.default)
    if kind is int and isinstance(value, float) and value.is_integer():
        value = int(value)
    if kind is dict and not isinstance(value, Mapping):
        raise TypeError(f"{name} must be a table, not {value!r:.80}")
    if name in _SPELLINGS and value is not None:
        value = _SPELLINGS[name](value)
    return setting.check(name, value)


def _unknown(name: str, declared: Mapping[str, Setting]) -> str:
    others = [key for key, cls in ALGORITHMS.items() if name in declared_by(cls)]
    if others:
        return f"{name!r} is not a setting of this algorithm, but of {', '.join(others)}"
    return unknown_name("training setting", name, declared)


def _device(value: Any) -> str:
    try:
        return str(torch.device(value))
    except (RuntimeError, TypeError) as error:
        raise ValueError(f"device = {value!r} is not one of torch's: {error}") from None


def _run_path(value: Any) -> Any:
    return str(Path(value).resolve()) if isinstance(value, str | os.PathLike) else value


def _seats(seats: Mapping[Any, Any]) -> dict[str, list[Any]]:
    """Each seat has a list: of "random", "script", the paths of runs, and policies."""
    lists = {str(k): v if isinstance(v, list | tuple) else [v] for k, v in seats.items()}
    return {
        seat: [player if player in NAMED_PLAYERS else _run_path(player) for player in pool]
        for seat, pool in lists.items()
    }


def _fade(options: Mapping[str, Any]) -> dict[str, float]:
    return {name: require_number(f"fade[{name!r}]", start) for name, start in options.items()}


def _label(value: Any) -> Any:
    """The command line reads `name=2024` as a number."""
    return str(value) if type(value) in (int, float) else value


_SPELLINGS = {"device": _device, "init": _run_path, "seats": _seats, "fade": _fade, "name": _label}
