"""A game whose allocation, scenes, `set_attr` and snapshot checks follow from one declaration."""

from __future__ import annotations

from collections.abc import Mapping
from copy import deepcopy
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.game import Game
from marlcore.games.fields import require_fields
from marlcore.games.memory import Field, Table
from marlcore.validation import unknown_name


class DeclaredGame(Game):
    """List it after the game's compiled class, and call `declare` in `setup`."""

    reset_options: ClassVar[tuple[str, ...] | None] = ("scene",)

    def declare(
        self,
        fields: Mapping[str, Field | Table],
        facts: Mapping[str, Any] | None = None,
        flag: str = "has_scene",
    ) -> None:
        """Allocate `memory[NAME]` for each field, and `scene_NAME` for each that is in a scene.

        Args:
            fields: By the name of the array.
            facts: JSON values about this game. A scene may repeat them, but not contradict them.
            flag: The array whose row is zeros unless a scene is given. If it is the `scene_NAME`
                of a single number, it holds one more than that number.
        """
        self._fields, self._facts, self._flag = dict(fields), dict(facts or {}), flag
        self._in_scene = {name: field for name, field in fields.items() if field.in_scene}
        for name, field in fields.items():
            self.allocate(name, field.dtype, field.shape)
        if not self._in_scene:
            return
        for name, field in self._in_scene.items():
            self.allocate(f"scene_{name}", field.dtype, field.shape, option=True)
        if flag not in self.memory:
            self.allocate(flag, np.uint8, option=True)
        memory = self.memory
        copies = [
            (memory[name].ctypes.data, memory[f"scene_{name}"].ctypes.data, memory[name][0].nbytes)
            for name in self._in_scene
        ]
        # As `start_from_scene` in scenes.pxd reads them: the flag, the arrays, and an end.
        first = (0, memory[flag].ctypes.data, memory[flag][0].nbytes)
        self._scene_copies = np.array([first, *copies, (0, 0, 0)], np.uintp)

    def complete_scene(self, rows: dict[str, np.ndarray], scene: Mapping[str, Any]) -> None:
        """Change a scene's parsed rows in place: work out a default, or refuse a combination."""

    def check_position(self, arrays: Mapping[str, np.ndarray]) -> None:
        """Raise ValueError if arrays `[env, ...]` that are within bounds contradict each other.

        This sees every scene and every snapshot. Only the arrays that are in a scene are given.
        """

    def get_scene(self, env: int) -> dict[str, Any]:
        """The env's position as a scene, which `reset` accepts."""
        if not self._in_scene:
            raise NotImplementedError(f"{type(self).__name__} has no scenes")
        scene = deepcopy(self._facts)
        for name, field in self._in_scene.items():
            scene |= field.describe(name, self.memory[name][env])
        return scene

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        if (scene := options.get("scene")) is None:
            return {}
        if not self._in_scene:
            raise ValueError(f"{type(self).__name__} has no scenes")
        rows = self.parse_scene(scene)
        self.check_position({name: row[None] for name, row in rows.items()})
        stored: dict[str, Any] = {f"scene_{name}": row for name, row in rows.items()}
        if self.memory[self._flag].ndim == 1:
            stored[self._flag] = stored.get(self._flag, 0) + 1
        return stored

    def parse_scene(self, scene: Any) -> dict[str, np.ndarray]:
        """Check a scene, and return one env's row of each array that is in it."""
        for key, fact in self._facts.items() if isinstance(scene, Mapping) else ():
            if (theirs := np.asarray(scene.get(key, fact), object).tolist()) != fact:
                raise ValueError(f"the scene has {key} = {theirs!r}, but this game has {fact!r}")
        keys = dict.fromkeys(self._facts, False)
        for name, field in self._in_scene.items():
            keys |= field.scene_keys(name)
        required = [key for key in keys if keys[key]]
        require_fields("the scene", scene, required, [key for key in keys if not keys[key]])
        rows = {name: field.parse(name, scene) for name, field in self._in_scene.items()}
        self.complete_scene(rows, scene)
        return rows

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        field = self._fields.get(name)
        if isinstance(field, Field) and field.settable:
            return {name: field.parse_row(name, value)}
        if settable := [name for name, field in self._fields.items() if field.settable]:
            raise AttributeError(unknown_name("settable attribute", name, settable))
        return super().parse_attribute(name, value)

    def check_memory(self, memory: Mapping[str, np.ndarray]) -> None:
        for name, field in self._fields.items():
            _require_allowed(name, memory[name], field.allows(memory[name]))
        if not self._in_scene:
            return
        self.check_position({name: memory[name] for name in self._in_scene})
        flag, scenes = memory[self._flag], {}
        given = flag.reshape(len(flag), -1).any(1)
        for name, field in self._in_scene.items():
            stored = memory[f"scene_{name}"]
            used = given.reshape(-1, *[1] * len(field.shape))
            values = stored - used if stored is flag and flag.ndim == 1 else stored
            _require_allowed(f"scene_{name}", stored, field.allows(values) | ~used & (stored == 0))
            # The running positions fill the gaps, so that a message names the right env.
            scenes[name] = np.where(used, values, memory[name])
        try:
            if given.any():
                self.check_position(scenes)
        except ValueError as error:
            raise ValueError(f"in a kept scene, {error}") from None


def _require_allowed(name: str, values: np.ndarray, allowed: np.ndarray) -> None:
    if not allowed.all():
        at = np.argwhere(~allowed)[0].tolist()
        raise ValueError(f"{name}{at} is {values[tuple(at)]}, out of range")
