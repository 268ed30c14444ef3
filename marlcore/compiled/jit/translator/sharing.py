"""Finds where it could show that an array of the record takes a copy of what it is assigned."""

from __future__ import annotations

import warnings
from collections import defaultdict
from typing import Any

from marlcore.compiled.jit.errors import line_of
from marlcore.compiled.jit.kinds import ARRAY_NOTES
from marlcore.compiled.jit.memory import Memory
from marlcore.compiled.jit.translator.emitter import Emitter
from marlcore.compiled.jit.translator.values import Value

#: The origins of arrays that last for one call.
_PASSING = ("temporary", "actions", "port", "stream", "option")


class Sharing:
    """What one walk has seen. `written` has the origins of the arrays that change in place."""

    def __init__(self) -> None:
        self.written: set[str] = set()
        self._keepers = defaultdict[Any, set[str]](set)  # by the register of an array
        self._assignments: list[tuple[str, set[str], Any]] = []

    def note_kept(self, b: Emitter, array: Value) -> None:
        """An object or a container takes it."""
        self._keepers[b, array.reg].add("held")

    def note_assigned(self, b: Emitter, name: str, array: Value) -> None:
        keepers = self._keepers[b, array.reg]
        keepers.add(f"memory {name}")
        keepers |= {own for own in array.kind.origins - ARRAY_NOTES if not own.startswith(_PASSING)}
        self._assignments.append((name, keepers, b.place))

    def _telling_copies(self) -> dict[str, Any]:
        """The place of each assignment whose array has another keeper, and may change."""
        return {
            name: place
            for name, keepers, place in self._assignments
            if len(keepers) > 1 and keepers & self.written
        }

    def review(self, memory: Memory) -> None:
        """Among the objects, an array can have two names."""
        if not memory.is_numbers_alone:
            for name in self._telling_copies():
                memory.make_object(name)

    def warn(self) -> None:
        """A game of numbers and arrays alone is promised the copy."""
        for name, place in self._telling_copies().items():
            warnings.warn(
                f"{line_of(*place)}\nself.{name} takes a copy here, where Python would share the "
                "array, as would this game if it kept a list or an object. Write .copy().",
                stacklevel=2,
            )
