"""What the keys do: which envs are in view, and whether and how fast they move."""

from __future__ import annotations

from marlcore.wrappers.rendering.watcher import MAX_FPS

_TURNS = {"right": 1, "page down": 1, "left": -1, "page up": -1}
_SPEEDS = {"up": 2.0, "down": 0.5}


class Controls:
    def __init__(self, envs: list[int], per_page: int, fps: float | None) -> None:
        self._envs, self._per_page = envs, per_page
        self._cursor = 0  # the place in `envs` of the zoomed env, or of any on the page
        self._zoomed = False
        self.fps = fps
        self.paused = False
        self.steps_granted = 0  # while paused
        self.dismissed = False

    @property
    def shown(self) -> list[int]:
        if self._zoomed:
            return [self._envs[self._cursor]]
        return self._envs[self._page_start : self._page_start + self._per_page]

    @property
    def _page_start(self) -> int:
        return self._cursor - self._cursor % self._per_page

    def apply(self, event: str | int) -> bool:
        """Obey a key, or a click on a tile's place. False if it means nothing here."""
        if isinstance(event, int):
            if not self._zoomed:
                self._cursor = min(self._page_start + event, len(self._envs) - 1)
            self._zoomed = not self._zoomed
        elif event in ("close", "q"):
            self.dismissed = True
        elif event == "space":
            self.paused, self.steps_granted = not self.paused, 0
        elif event in ("n", "."):
            self.paused, self.steps_granted = True, self.steps_granted + self.paused
        elif event in ("z", "return", "escape"):
            self._zoomed = not self._zoomed and event != "escape"
        elif event in _TURNS:
            stride = 1 if self._zoomed else self._per_page
            stops = -(-len(self._envs) // stride)
            self._cursor = (self._cursor // stride + _TURNS[event]) % stops * stride
        elif event in _SPEEDS and self.fps:
            self.fps = min(max(self.fps * _SPEEDS[event], min(self.fps, 0.25)), MAX_FPS)
        else:
            return False
        return True

    def status(self) -> str:
        pages = -(-len(self._envs) // self._per_page)
        where = f"page {self._cursor // self._per_page + 1} of {pages}" if pages > 1 else ""
        speed = f"{self.fps:.4g} steps/s" if self.fps else "full speed"
        parts = ("PAUSED" if self.paused else speed, "zoomed" if self._zoomed else where)
        return "    ".join(filter(None, parts))

    def hints(self) -> str:
        hints = ["Space: resume" if self.paused else "Space: pause", "N: step"]
        if self._zoomed or len(self._envs) > self._per_page:
            hints.append("Left, Right: env" if self._zoomed else "Left, Right: page")
        if self.fps:
            hints.append("Up, Down: speed")
        return "     ".join([*hints, "Z: back" if self._zoomed else "Z or click: zoom", "Q: close"])
