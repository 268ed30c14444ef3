"""Keeps a Ctrl-C that arrives while pyzmq frees a message.

pyzmq runs signal handlers in a frame's destructor, from which no exception can leave. Python hands
such an exception to `sys.unraisablehook` and carries on, so a loop or a server would not stop.
"""

from __future__ import annotations

import _thread
import sys
import threading
from collections.abc import Callable
from functools import partial

_DELAY_SECONDS = 0.005  # raised within the hook, the interrupt would be dropped again


def keep_interrupts() -> None:
    """From now on, raise such an interrupt again. Other exceptions go to the present hook."""
    if getattr(sys.unraisablehook, "func", None) is not _raise_again:
        sys.unraisablehook = partial(_raise_again, sys.unraisablehook)


def _raise_again(
    previous: Callable[[sys.UnraisableHookArgs], object], dropped: sys.UnraisableHookArgs
) -> None:
    place = dropped.object  # Cython gives the destructor's name
    if dropped.exc_type is KeyboardInterrupt and isinstance(place, str) and "zmq." in place:
        threading.Timer(_DELAY_SECONDS, _thread.interrupt_main).start()
    else:
        previous(dropped)
