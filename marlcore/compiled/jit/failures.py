"""Compiled code has no traceback, so it reports here the line at which it raises."""

from __future__ import annotations

import threading
import traceback
from collections.abc import Sequence

from marlcore.compiled.jit.code import Function, line_of

_noted = threading.local()


def note(number: int, offset: int) -> None:
    """The game's function of that number raises, that many lines below its first.

    Its callers follow as the exception passes through them, and the innermost is kept.
    """
    vars(_noted).setdefault("place", (number, offset))


def noted_line(functions: Sequence[Function]) -> str:
    """Where compiled code has just failed on this thread, or "" if it did not say."""
    if not (place := vars(_noted).pop("place", None)):
        return ""
    code = functions[place[0]].python.__code__
    return line_of(code.co_filename, code.co_firstlineno + place[1], code.co_qualname)


def traced_line(functions: Sequence[Function], error: BaseException) -> str:
    """Likewise for Python: the innermost line of those functions in the traceback."""
    codes = {function.python.__code__ for function in functions}
    lines = [
        line_of(frame.f_code.co_filename, line, frame.f_code.co_qualname)
        for frame, line in traceback.walk_tb(error.__traceback__)
        if frame.f_code in codes
    ]
    return lines[-1] if lines else ""
