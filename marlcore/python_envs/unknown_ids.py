"""Explains an id that opens no Python env, and never advises one of another task."""

from __future__ import annotations

import difflib
import re
import sys
from collections.abc import Iterable

from marlcore.catalogue import matrix_advice, read_id
from marlcore.errors import UnknownNameError


def unknown_id(name: str, known: Iterable[str]) -> ValueError:
    """The error for `id` or `module:id`."""
    module, colon, env_id = name.rpartition(":")
    if advice := matrix_advice(env_id):
        return ValueError(f"unknown env id {name!r}. {advice}")
    words = _words(env_id)
    alike = [other for other in known if _is_respelling(words, _words(other))]
    try:
        if read_id(env_id):
            return no_original(env_id, f"{module or 'its package'} does not register it")
    except UnknownNameError as error:
        if not alike:
            return ValueError(f"unknown env id {name!r}. {error}")
    near = difflib.get_close_matches(env_id, alike, n=1, cutoff=0)
    hint = f" Did you mean {module + colon + near[0]!r}?" if near else ""
    if not near and env_id.isidentifier() and module in sys.modules:
        place = getattr(sys.modules[module], "__file__", None) or module
        hint = f" {place} has nothing called {env_id}."
    return UnknownNameError(f"unknown env id {name!r}.{hint}")


def no_original(env_id: str, reason: str) -> ValueError:
    return ValueError(
        f"the original of {env_id} cannot be opened, as {reason}. Its compiled twin can: give the "
        f"id {env_id!r}, with no prefix, to marlcore.make, to train or to a command"
    )


def _words(env_id: str) -> list[str]:
    """The words and numbers that name the task, without its namespace and version."""
    task = re.sub(r"^.*/|[-_]v\d+$", "", env_id.lower())
    return re.findall(r"[^\W\d_]+|\d+", task)


def _is_respelling(ours: list[str], theirs: list[str]) -> bool:
    """Another number, or one word more, makes another task."""

    def is_near(word: str, other: str) -> bool:
        return word == other or (
            word.isalpha() and difflib.SequenceMatcher(None, word, other).ratio() >= 0.7
        )

    if "".join(ours).isalpha() and "".join(ours) == "".join(theirs):
        return True
    return len(ours) == len(theirs) and all(map(is_near, ours, theirs))
