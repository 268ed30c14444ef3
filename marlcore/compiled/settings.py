"""A compiled game's settings: declared once, then validated and listed from that."""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import KW_ONLY, dataclass
from typing import Any

import numpy as np

from marlcore.layout.trees import detached
from marlcore.validation import require_choice, unknown_name


@dataclass(frozen=True)
class Setting:
    """One keyword of `marlcore.make`.

    Attributes:
        default: Its value when not given. None is accepted only where it is the default.
        help: One line for `marlcore list`.
        kind: bool, int, float or str; by default the type of `default`. With any other kind,
            such as `object`, the game checks the value itself.
        low: The least value allowed.
        high: The greatest value allowed.
        choices: The values allowed.
        per_episode: Whether a reset option of this name sets it for one env's episode. It must
            be a bool or a number that changes no shape; the game reads `episode_settings`.
        changes_view: Whether it changes what the numbers of an observation mean, so that a policy
            which was trained with one value is refused with another.
    """

    default: Any
    help: str
    _: KW_ONLY
    kind: type | None = None
    low: float | None = None
    high: float | None = None
    choices: tuple[Any, ...] | None = None
    per_episode: bool = False
    changes_view: bool = False

    def check(self, name: str, value: Any) -> Any:
        """Return `value` as a plain Python value, or raise with the reason."""
        if isinstance(value, np.generic):
            value = value.item()
        if value is None and self.default is None:
            return None
        if self.choices is not None:
            return require_choice(name, value, self.choices)
        kind = self.kind or type(self.default)
        if kind is float and type(value) is int:
            value = float(value)
        if kind in (bool, int, float, str) and type(value) is not kind:
            raise TypeError(f"{name} must be of type {kind.__name__}, not {value!r}")
        if kind is float and not math.isfinite(value):
            raise ValueError(f"{name} must be finite, not {value}")
        if self.low is not None and value < self.low:
            raise ValueError(f"{name} must be at least {self.low}, not {value}")
        if self.high is not None and value > self.high:
            raise ValueError(f"{name} must be at most {self.high}, not {value}")
        return value

    def from_stored(self, name: str, number: float) -> Any:
        """Check the value of a `per_episode` setting that is held as a float, and return it."""
        if math.isnan(number) and self.default is None:
            return None
        kind = self.kind or type(self.default)
        fits = kind is float or (math.isfinite(number) and kind(number) == number)
        return self.check(name, kind(number) if fits else number)


def resolve_settings(
    owner: str, declared: Mapping[str, Setting], given: Mapping[str, Any]
) -> dict[str, Any]:
    """Every declared setting's value: the one given, checked, or else its default."""
    for name in given:
        if name not in declared:
            raise TypeError(unknown_name(f"{owner} setting", name, declared))
    return {
        name: setting.check(name, detached(given[name])) if name in given else setting.default
        for name, setting in declared.items()
    }
