"""The error for a mistake in a game's code."""

import linecache


class GameCodeError(TypeError):
    """A `JitGame` does something that cannot be compiled. The message starts with its line."""


def line_of(file: str, line: int | None, function: str) -> str:
    statement = linecache.getline(file, line or 0).strip()
    return f"{file}, line {line}, in {function}:" + f"\n    {statement}" * bool(statement)


def mistake(file: str, line: int | None, function: str, advice: str) -> GameCodeError:
    """An error that leads with the user's own file, line and statement."""
    return GameCodeError(f"{line_of(file, line, function)}\n{advice}")
