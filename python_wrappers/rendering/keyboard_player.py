"""`KeyboardPlayer`: a person in a seat, as a policy."""

from __future__ import annotations

import time
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np

from marlcore import VectorEnv
from marlcore.engine.vector_env import Info
from marlcore.wrappers.rendering.keyboard import Keyboard
from marlcore.wrappers.rendering.mosaic import as_rgb
from marlcore.wrappers.rendering.tiles import Tile
from marlcore.wrappers.rendering.watcher import require_rate
from marlcore.wrappers.rendering.window import Legend, Window

_TICK = 1 / 60  # seconds between looks at the keyboard
_ENTER = ("return", "enter")
_LONGEST_TURN = 0.7  # seconds for which another's move is shown, unless `fps` is given


class KeyboardPlayer:
    """Shows a batch of one env in a window, and plays one agent by the keys. Seat it in a `Lineup`.

    A game with turns, or with no `noop_action`, waits for each key. Any other runs in real time.

    Args:
        env: With the `render_mode` "rgb_array", and `autoreset="next_step"` to show each ending.
        agent: Its name.
        keys: By default the env's `keyboard`, or else the actions' numbers.
        fps: Steps a second; by default the env's real time.
        waits: Wait for a key on every step, in any game.

    Attributes:
        has_left: Whether the window was closed. The agent is idle from then on.
    """

    def __init__(
        self,
        env: VectorEnv,
        agent: Hashable,
        keys: Mapping[str, Any] | None = None,
        fps: float | None = None,
        waits: bool = False,
    ) -> None:
        if env.num_envs != 1 or env.render_mode is None:
            raise ValueError('a KeyboardPlayer needs one env, made with render_mode="rgb_array"')
        if agent not in env.agents:
            raise ValueError(f"there is no agent {agent!r} among {env.agents!r:.400}")
        self.env, self._agent, self._slot = env, agent, env.agents.index(agent)
        self._cohort = next(i for i, c in enumerate(env.cohorts) if self._slot < c.slots.stop)
        cohort, idle = env.cohorts[self._cohort], env.noop_action
        idle = idle.get(cohort.name, idle) if isinstance(idle, dict) else idle
        self._row = self._slot - cohort.slots.start
        if keys is None and env.has_attr("keyboard_for"):
            (keys,) = env.call("keyboard_for", self._slot)
        if keys is None and env.has_attr("keyboard"):
            (keys,) = env.get_attr("keyboard")
        self._keyboard = Keyboard(cohort.action_space, keys, idle)
        self._waits = waits or env.turn_based or idle is None
        self._sends_idle = idle is not None or self._keyboard.has_parts
        self._period = 1 / require_rate("fps", env.render_fps if fps is None else fps)
        if fps is None and env.turn_based:
            self._period = min(self._period, _LONGEST_TURN)
        self._has_own_picture = env.has_attr("draw_for")
        self._window, self.has_left, self._left_at = Window(None, repeats_keys=False), False, 0.0
        self._is_paused = False

    def __call__(self, obs: Any, info: Info) -> Any:
        active, masks = self.env.who_acts()
        mask = masks[self._cohort]
        mask = None if mask is None else mask[0, self._row].copy()
        if not self.has_left:
            self._attend(info, bool(active[0, self._slot]), mask)
        if self.has_left:
            self.close()
        rules, typed = self.env.action_rules, iter(self._keyboard.take(mask))
        arrays = [np.zeros((1, *part.leaf.shape), part.leaf.dtype) for part in rules.parts]
        for part, array in zip(rules.parts, arrays, strict=True):
            if part.cohort == self._cohort:
                array[0, self._row] = next(typed)
        return rules.nest(arrays)

    def close(self) -> None:
        self.has_left = True
        self._window.close()

    def _attend(self, info: Info, acts: bool, mask: np.ndarray | None) -> None:
        """Serve the window until the step may be taken."""
        keyboard, window, tile = self._keyboard, self._window, self._tile(info)
        is_over = bool(info["done"][0]) and self.env.autoreset == "next_step"
        self._is_paused |= not (self._waits or is_over) and tile.step == 0
        due, is_stale, is_ready = self._left_at + self._period, True, False
        while not is_ready:
            if not window.claim():
                raise RuntimeError("another viewer of this process is using the window")
            for event in window.events():
                if event in ("close", "escape"):
                    self.has_left = True
                    return
                if isinstance(event, str) and event != "damaged" and not is_ready:
                    is_ready = event in _ENTER if is_over else self._obey(event, acts, mask)
                is_stale = True
            if is_stale:
                legend = self._legend(acts and not is_over, mask)
                window.show([tile], *self._texts(acts, is_over, tile), legend)
                is_stale = False
            left = _TICK
            if not (is_over or self._is_paused or (self._waits and acts)):
                left = due - time.monotonic()
                is_ready = left <= 0
            time.sleep(0 if is_ready else min(left, _TICK))
        if acts and not self._waits:
            keyboard.hold(window.is_down, mask)
        self._left_at = due if time.monotonic() - due < _TICK else time.monotonic()
        keyboard.message = ""

    def _obey(self, key: str, acts: bool, mask: np.ndarray | None) -> bool:
        """Return whether a game that waits now has its move."""
        keyboard = self._keyboard
        if key in _ENTER:
            self._is_paused = not (self._waits or self._is_paused)
            return self._waits and acts and self._sends_idle
        if acts:
            keyboard.press(key, mask)
            self._is_paused &= not keyboard.chosen
        return self._waits and bool(keyboard.chosen) and not keyboard.has_parts

    def _tile(self, info: Info) -> Tile:
        env = self.env
        (frame,) = env.call("draw_for", self._slot) if self._has_own_picture else env.render()
        earned = {"your return": float(env.running_returns()[0, self._slot])}
        return Tile(0, as_rgb(frame, "what the env rendered"), int(info["episode_step"][0]), earned)

    def _legend(self, acts: bool, mask: np.ndarray | None) -> Legend:
        keyboard, typed = self._keyboard, self._keyboard.typed
        return [
            (
                " ".join(key.capitalize() for key in binding.keys),
                binding.label,
                acts and binding.keys[: len(typed)] == typed and keyboard.allows(binding, mask),
            )
            for binding in keyboard.bindings
        ]

    def _texts(self, acts: bool, is_over: bool, tile: Tile) -> tuple[str, str, bool]:
        """The bar's status, its hints, and whether the status asks for attention."""
        keyboard, enter = self._keyboard, "" if self._waits else "Enter: pause"
        if is_over:
            status, enter = f"game over, with {tile.returns['your return']:.4g}", "Enter: again"
        elif self._is_paused:
            status, enter = "paused", "Enter or a key: go"
        elif not acts:
            status = "others move"
        elif self._waits:
            status, enter = "your move", "Enter: go on" * self._sends_idle
            set_ = [b for b in keyboard.bindings if b.options.items() <= keyboard.chosen.items()]
            status += "".join(f", {binding.label}" for binding in set_)
        else:
            status = "playing"
        status = keyboard.message or f"{self._agent}: {status}  {' '.join(keyboard.typed).upper()}"
        is_urgent = is_over or self._is_paused or bool(keyboard.message)
        return status, f"{enter}     Esc: leave", is_urgent
