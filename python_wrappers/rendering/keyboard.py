"""From keys to one agent's action. It knows no window."""

from __future__ import annotations

import string
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from gymnasium import Space
from gymnasium.spaces import MultiBinary

from marlcore.games.keys import numbered_keys
from marlcore.layout.spaces import choices, leaves
from marlcore.layout.trees import path_name

MAX_KEYS = 400
#: The keys that a game may name, beside letters and digits.
NAMED_KEYS = ("up", "down", "left", "right", "space", "tab", *"-=[];',./")
_KEYS = frozenset((*string.ascii_lowercase, *string.digits, *NAMED_KEYS))


@dataclass(frozen=True)
class Binding:
    """Those `keys`, one after another, give each of some choices an option, counted from 0."""

    keys: tuple[str, ...]
    label: str
    options: dict[int, int]


class Keyboard:
    """An action is a row of choices: the elements of its leaves, in order.

    Args:
        space: One agent's actions, all discrete.
        keys: See "Playing" in docs/seats.md. By default each option is typed as its number.
        idle: The action when no key is down, or None if there is none.

    Attributes:
        typed: The keys so far of a sequence that is not complete.
        chosen: The options that keys have set since `take`.
        message: Why the last key was refused, if it was.
    """

    def __init__(self, space: Space, keys: Mapping[str, Any] | None, idle: Any) -> None:
        self._leaves, names = leaves(space), []
        firsts, counts, masked = list[int](), list[int](), list[bool]()
        for path, leaf in self._leaves:
            is_binary = isinstance(leaf, MultiBinary)
            parts = (np.zeros(leaf.shape), np.full(leaf.shape, 2)) if is_binary else choices(leaf)
            if parts is None:
                raise ValueError(f"a keyboard needs discrete actions, and these are {space}")
            firsts += map(int, parts[0].flat)
            counts += map(int, parts[1].flat)
            masked += [not is_binary] * parts[1].size
            names += [path_name("", (*path, *index)) for index in np.ndindex(leaf.shape)]
        self._firsts, self._counts = np.array(firsts), counts
        self._is_masked, widths = masked, np.where(masked, counts, 0)
        self._mask_at = widths.cumsum() - widths  # where each choice's options start in a mask
        self._idle = np.zeros(len(counts), np.int64) if idle is None else self._row_of(idle)
        if keys is None:
            if sum(counts) > MAX_KEYS or len(counts) > len(string.ascii_lowercase):
                raise ValueError(f"{space} has too many options to number; give it a keyboard")
            keys = _numbered(names, firsts, counts)
        if not isinstance(keys, Mapping) or not 0 < len(keys) <= MAX_KEYS:
            raise ValueError(f"keyboard must be a dict of 1 to {MAX_KEYS} keys, not {keys!r:.80}")
        self.bindings = [self._binding(key, value) for key, value in keys.items()]
        for first, second in pairwise(sorted(binding.keys for binding in self.bindings)):
            if second[: len(first)] == first:
                raise ValueError(f"in keyboard, {' '.join(first)!r} hides {' '.join(second)!r}")
        self.has_parts = len(counts) > 1
        self.typed: tuple[str, ...] = ()
        self.chosen, self.message = dict[int, int](), ""

    def press(self, key: str, mask: np.ndarray | None) -> None:
        """A key that begins nothing is ignored, and ends any sequence."""
        typed, self.typed, self.message = (*self.typed, key), (), ""
        found = [binding for binding in self.bindings if binding.keys[: len(typed)] == typed]
        if found and not any(self.allows(binding, mask) for binding in found):
            self.message = f"Not allowed now: {found[0].label if len(found) == 1 else key}"
        elif found and found[0].keys == typed:
            self.chosen |= found[0].options
        elif found:
            self.typed = typed

    def hold(self, is_down: Callable[[str], bool], mask: np.ndarray | None) -> None:
        """Single keys that are still down count again, but a fresh press comes before them."""
        for binding in self.bindings:
            if len(binding.keys) == 1 and is_down(binding.keys[0]) and self.allows(binding, mask):
                self.chosen = binding.options | self.chosen

    def allows(self, binding: Binding, mask: np.ndarray | None) -> bool:
        return all(self._is_legal(*pair, mask) for pair in binding.options.items())

    def take(self, mask: np.ndarray | None) -> list[np.ndarray]:
        """Return each leaf of the action. A choice with no key is idle, or the first legal."""
        row, chosen, self.chosen = self._firsts.copy(), self.chosen, {}
        for choice, count in enumerate(self._counts):
            options = [chosen.get(choice, self._idle[choice]), *range(count)]
            row[choice] += next((o for o in options if self._is_legal(choice, o, mask)), 0)
        ends = np.cumsum([np.prod(leaf.shape, dtype=int) for _, leaf in self._leaves])
        pairs = zip(np.split(row, ends[:-1]), self._leaves, strict=True)
        return [part.reshape(leaf.shape) for part, (_, leaf) in pairs]

    def _is_legal(self, choice: int, option: int, mask: np.ndarray | None) -> bool:
        if mask is None or not self._is_masked[choice]:
            return True
        return bool(mask[self._mask_at[choice] + option])

    def _row_of(self, action: Any) -> np.ndarray:
        parts = []
        for path, leaf in self._leaves:
            part = action
            for key in path:  # a bare number stands for every leaf
                part = part[key] if isinstance(part, Mapping | tuple) else part
            parts.append(np.broadcast_to(part, leaf.shape).ravel())
        return np.concatenate(parts).astype(np.int64) - self._firsts

    def _binding(self, text: Any, value: Any) -> Binding:
        keys = tuple(str(text).lower().split())
        if not keys or not _KEYS.issuperset(keys):
            raise ValueError(
                f"in keyboard, {text!r} is not made of letters, digits and {' '.join(NAMED_KEYS)}, "
                "with spaces between"
            )
        is_labelled = isinstance(value, tuple | list) and len(value) == 2
        label, action = value if is_labelled else (f"action {value}", value)
        options = {}
        for choice, option in (action if isinstance(action, Mapping) else {0: action}).items():
            is_whole = all(isinstance(number, int | np.integer) for number in (choice, option))
            if not (
                is_whole
                and 0 <= choice < len(self._counts)
                and 0 <= option - self._firsts[choice] < self._counts[choice]
            ):
                raise ValueError(
                    f"in keyboard, {text!r} has {value!r:.80}, which is no action here"
                )
            options[int(choice)] = int(option - self._firsts[choice])
        return Binding(keys, str(label), options)


def _numbered(names: list[str], firsts: list[int], counts: list[int]) -> dict[str, Any]:
    """With several choices, a letter for the choice comes first."""
    keys = {}
    for choice, (name, first, count) in enumerate(zip(names, firsts, counts, strict=True)):
        letter = string.ascii_lowercase[choice] * (len(counts) > 1)
        for option, digits in enumerate(numbered_keys(count), first):
            keys[f"{letter} {digits}"] = f"action{name} {option}", {choice: option}
    return keys
