"""A run from someone else runs no code unasked.

Each user keeps a digest of the runs that they have made or trusted, as Jupyter does of notebooks.
"""

from __future__ import annotations

import contextlib
import hashlib
import json
import os
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any

import gymnasium

from marlcore.compiled.registry import is_built_in
from marlcore.training.runs.encoding import comparable


def remember(header: Mapping[str, Any]) -> None:
    """Trust from now on what that run names. Without a home to write to, `--trust` still works."""
    if not (is_built_in(header["env"]) or header["env"] is None) or _code_in(header):
        with contextlib.suppress(OSError, RuntimeError):
            (mark := _mark_of(header)).parent.mkdir(parents=True, exist_ok=True, mode=0o700)
            mark.touch()


class Consent:
    """Lets what a stored run names be used, or refuses it.

    Args:
        header: The run's.
        place: Its path, for the message.
        trust: Whether the user has vouched for it, which is then remembered.
    """

    def __init__(self, header: Mapping[str, Any], place: Any, trust: bool) -> None:
        self._header, self._place, self._is_given = header, place, trust
        if trust:
            remember(header)

    def require(self, setting: str, value: Any) -> None:
        """Call it before using the run's value of a setting that names code."""
        if isinstance(value, str) and ":" in value:
            self._require(f"{setting} = {value}")

    def require_env(self, name: str | None, keywords: Collection[str], is_named: bool) -> None:
        """Call it before opening the env. `keywords` are those that come from the run alone."""
        if name is None or is_built_in(name):
            return
        keywords = [*keywords, *self._header["settings"].get("batch", ())]
        if keywords:
            self._require(f"the env {name} with {', '.join(map(str, keywords))}")
        elif not is_named and (":" in name or name not in gymnasium.registry):
            self._require(f"the env {name}")

    def _require(self, what: str) -> None:
        with contextlib.suppress(OSError, RuntimeError):
            self._is_given = self._is_given or _mark_of(self._header).exists()
        if not self._is_given:
            raise PermissionError(
                f"{self._place} names {what!r:.300}, which would run code, and you did not make "
                "this run here. If you trust its author, pass --trust once, or trust=True; or "
                "name the code yourself"
            )


def _code_in(header: Mapping[str, Any]) -> dict[str, str]:
    settings = header["settings"].items()
    return {name: value for name, value in settings if isinstance(value, str) and ":" in value}


def _mark_of(header: Mapping[str, Any]) -> Path:
    named = [header["id"], header["env"], header["env_settings"], header["settings"].get("batch")]
    text = json.dumps([repr(comparable(named)), _code_in(header)], sort_keys=True)
    data = Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share")
    return data / "marlcore" / "trusted" / hashlib.sha256(text.encode()).hexdigest()
