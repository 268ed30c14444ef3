"""`HumanRendering`: when to draw, when to wait, and when to keep out of the way."""

from __future__ import annotations

import math
import time
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from marlcore import VectorEnv
from marlcore.engine.vector_env import Info
from marlcore.wrappers.rendering.controls import Controls
from marlcore.wrappers.rendering.mosaic import Size, require_size
from marlcore.wrappers.rendering.tiles import Tile
from marlcore.wrappers.rendering.watcher import DEFAULT_TILES, MIN_SIDE, Watcher, require_rate
from marlcore.wrappers.rendering.window import Window

_MAX_TILES = 64
_DRAWING_SHARE = 0.02  # of the time, without `fps`
_TICK = 1 / 30  # seconds between looks at the keyboard, and at least between unpaced pictures
_MAX_LAG = 0.5  # seconds that paced steps hurry to make up for


@dataclass
class _Schedule:
    """One handle's times, on `time.monotonic`."""

    wake_at: float = 0.0  # until then a step returns at once
    draw_at: float = 0.0
    leave_at: float = 0.0  # when the last paced step was due to return
    drawn_at: float = 0.0
    cost: float = 0.0  # seconds, of the last picture
    drawn: list[int] = field(default_factory=list)  # the envs in view at that time


class HumanRendering(Watcher):
    """Shows a batch in one resizable window. See docs/viewing.md for the keys.

    Closing the window leaves the batch running.

    Args:
        env: A batch whose `render_mode` is "rgb_array", "depth_array" or a list form of them.
        envs: Those to show, up to 64 a page. By default all, 16 a page.
        fps: Holds the batch to so many steps a second. By default it runs at full speed, and 2%
            of the time goes to pictures.
        size: The window's `(width, height)` at first; by default it fits the pictures.
    """

    def __init__(
        self, env: VectorEnv, envs: Any = None, fps: float | None = None, size: Size | None = None
    ) -> None:
        super().__init__(env)
        per_page = DEFAULT_TILES if envs is None else _MAX_TILES
        fps = None if fps is None else require_rate("fps", fps)
        self._controls = Controls(self._chosen(envs), per_page, fps)
        self._window = Window(None if size is None else require_size(size, MIN_SIDE))
        self._schedule = _Schedule()
        self._on_screen: dict[int, Tile] = {}

    @property
    def window_closed(self) -> bool:
        """Whether the window was closed, by its user or by `close`. It does not open again."""
        return self._controls.dismissed

    def _split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        parts = super()._split_ranges(ranges)
        for part in parts:
            vars(part)["_schedule"] = _Schedule()
        return parts

    def _stop_watching(self) -> None:
        self._controls.dismissed = True
        self._on_screen.clear()
        self._window.close()

    def _watch(self, info: Info, reset_mask: np.ndarray | None) -> None:
        if time.monotonic() < self._schedule.wake_at:
            return
        controls, schedule = self._controls, self._schedule
        if not controls.dismissed and self._window.claim():
            self._attend(info, is_step=reset_mask is None)
        if controls.dismissed:
            self._stop_watching()
            schedule.wake_at = math.inf
        elif controls.paused or controls.fps:
            schedule.wake_at = 0.0
        else:
            schedule.wake_at = time.monotonic() + _TICK

    def _attend(self, info: Info, is_step: bool) -> None:
        """Draw if that is due, and serve the window until the caller may go on."""
        controls, schedule = self._controls, self._schedule
        due, current = self._is_due(is_step), False  # current: the screen shows these very states
        while True:
            changed = False
            for event in self._window.events():
                changed |= event == "damaged" or controls.apply(event)
            if controls.dismissed:
                return
            if controls.shown != schedule.drawn or (not current and (due or controls.paused)):
                self._draw(info)
                current = True
            elif changed:
                self._present()
            now = time.monotonic()
            schedule.leave_at = schedule.leave_at or now
            if controls.paused:
                if controls.steps_granted:
                    controls.steps_granted -= 1
                    return
                schedule.leave_at, left = now, _TICK
            elif controls.fps and is_step:
                leave_at = schedule.leave_at + 1 / controls.fps
                if (left := leave_at - now) <= 0:
                    schedule.leave_at = max(leave_at, now - _MAX_LAG)
                    return
            else:
                return
            time.sleep(min(left, _TICK))
            self._window.claim()

    def _is_due(self, is_step: bool) -> bool:
        schedule, fps, now = self._schedule, self._controls.fps, time.monotonic()
        if fps is None:
            return now >= schedule.draw_at
        on_time = not is_step or now < schedule.leave_at + 1 / fps
        return on_time or now >= schedule.drawn_at + _TICK

    def _draw(self, info: Info) -> None:
        schedule, start = self._schedule, time.monotonic()
        shown = schedule.drawn = self._controls.shown
        for env in self._on_screen.keys() - set(shown):
            del self._on_screen[env]
        if tiles := self._tiles(shown, info):
            self._on_screen.update(tiles)
            self._present()
        schedule.drawn_at = time.monotonic()
        # One slow picture, such as the first, must not freeze the window for long.
        schedule.cost = min(schedule.drawn_at - start, 4 * schedule.cost + _TICK)
        share = _DRAWING_SHARE * (len(tiles) / len(shown) or 1)  # parts divide it between them
        schedule.draw_at = start + schedule.cost / share

    def _present(self) -> None:
        controls = self._controls
        tiles = [self._on_screen.get(env) for env in controls.shown]
        if any(tiles):
            self._window.show(tiles, controls.status(), controls.hints(), controls.paused)
