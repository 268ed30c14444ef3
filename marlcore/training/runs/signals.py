"""Ctrl-C and SIGTERM in a run: the first waits for a checkpoint, and the second ends anything."""

from __future__ import annotations

import contextlib
import signal
import threading
from collections.abc import Iterator
from types import FrameType
from typing import Any

from marlcore._ext.learning import signals as guards


class Signals:
    """Stands before the caller's handlers for as long as it is entered.

    Attributes:
        caught: The signal that has been put off, if any.
    """

    def __init__(self) -> None:
        self.caught: int | None = None
        self._is_deferring, self._before = False, dict[int, Any]()

    def __enter__(self) -> Signals:
        if threading.current_thread() is threading.main_thread():
            for number in (signal.SIGINT, signal.SIGTERM):
                if (handler := signal.getsignal(number)) not in (None, signal.SIG_IGN):
                    self._before[number] = handler
                    signal.signal(number, self._handle)
                    guards.guard(number)
        return self

    def __exit__(self, kind: Any, *_: object) -> None:
        for number, handler in self._before.items():
            signal.signal(number, handler)
        if self.caught is not None and kind is None:
            signal.raise_signal(self.caught)

    @contextlib.contextmanager
    def deferred(self) -> Iterator[None]:
        """Within it a first signal is only noted. It takes its course when the run has closed."""
        self._is_deferring = True
        try:
            yield
        finally:
            self._is_deferring = False

    def _handle(self, number: int, frame: FrameType | None) -> None:
        if self._is_deferring and self.caught is None:
            self.caught = number
            guards.answer()
        elif callable(handler := self._before[number]):
            handler(number, frame)  # it is left unanswered, so another kills a closing that hangs
            guards.answer()
        else:
            signal.signal(number, handler)
            signal.raise_signal(number)


def is_put_off(number: int) -> bool:
    """Whether a run stands before that signal, and has been told to save and stop already."""
    signals = getattr(signal.getsignal(number), "__self__", None)
    return isinstance(signals, Signals) and signals.caught is not None
