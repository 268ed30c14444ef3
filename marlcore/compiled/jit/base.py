"""`JitGame`: the class that a game in plain Python extends."""

from __future__ import annotations

from typing import Any, ClassVar

from marlcore.compiled.jit.errors import GameCodeError
from marlcore.compiled.jit.stream import UNSEEDED, Stream
from marlcore.layout.spec import Spec


class JitGame:
    """One environment, written with loops and ifs. `marlcore.make(TheClass, n)` compiles it.

    Subclasses define `setup`, `reset`, `step` and `observe`. They may define `draw(self)`, which
    runs as Python and returns a uint8 `[height, width, 3]` picture, and `scripted(self, actions)`,
    which fills in the actions of a scripted policy.

    Attributes:
        settable: Attributes that no method assigns, but that `set_attr` may change for each env.
        memory_bytes: The room for each env's lists, dicts, sets and objects. By default it is
            256 KiB, or four times what `setup` has made if that is more.
        version: Raise it when the rules or the memory change, so that old snapshots are refused
            or go through `migrate(self, version, settings, memory)`.
    """

    settable: ClassVar[tuple[str, ...]] = ()
    memory_bytes: ClassVar[int | None] = None
    version: ClassVar[int] = 1

    @property
    def rng(self) -> Stream:
        """This env's own random stream, with methods named as on NumPy's Generator."""
        return UNSEEDED

    @rng.setter
    def rng(self, value: Any) -> None:
        raise GameCodeError("Every env has its own self.rng, seeded by reset: do not assign it")

    def setup(self, *settings: Any, **keywords: Any) -> Spec:
        """Run once, as Python. Its keywords are the settings, and it leaves memory on `self`."""
        raise NotImplementedError

    def reset(self, *options: Any, **keywords: Any) -> None:
        """Start an episode. Its keywords, with their defaults, are the reset options."""
        raise NotImplementedError

    def step(self, actions: Any, outcome: Any) -> bool | None:
        """Play `actions`, `[agent, ...]`, fill `outcome`, and return whether the episode is over.

        `outcome` has `reward`, `terminated` and `truncated`, each `[agent]` and zero on entry.
        """
        raise NotImplementedError

    def observe(self, frame: Any) -> None:
        """Fill `frame`: `obs`, `alive`, and what the `Spec` declares. It must change nothing else.

        Those are `state`, `action_mask`, `active` and `info`. All are zero on entry, but `alive`.
        """
        raise NotImplementedError
