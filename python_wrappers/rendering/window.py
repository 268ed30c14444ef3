"""The process's one pygame window, through the calls that pygame and pygame-ce share."""

from __future__ import annotations

import importlib
import importlib.metadata
import os
import time
import warnings
import weakref
from collections.abc import Sequence
from typing import Any, ClassVar

from marlcore.wrappers.rendering.mosaic import Size
from marlcore.wrappers.rendering.tiles import CAPTION_COLOR, Sheet, Tile
from marlcore.wrappers.rendering.watcher import MIN_SIDE

TITLE = "marlcore"
_LARGEST_DEFAULT = (1280, 800)
_NARROWEST_DEFAULT = 640  # room for the bar's text
_BAR_HEIGHT = 28
_BAR_COLOR, _HINT_COLOR, _ALERT_COLOR = (32, 38, 50), (140, 149, 166), (255, 208, 78)
_HANDOVER_SECONDS = 1.0
_LEGEND_ROW, _UNUSABLE_COLOR = 20, (84, 92, 108)

#: A key's name, "close", "damaged", or the place of the tile that was clicked.
Event = str | int
#: For each key: its name, what it does, and whether it can be used now.
Legend = Sequence[tuple[str, str, bool]]


def _load_pygame() -> Any:
    os.environ.setdefault("PYGAME_HIDE_SUPPORT_PROMPT", "1")
    os.environ.setdefault("SDL_NO_SIGNAL_HANDLERS", "1")  # or SIGTERM would only close the window
    os.environ.setdefault("SDL_VIDEO_ALLOW_SCREENSAVER", "1")
    try:
        pygame = importlib.import_module("pygame")
    except ImportError as error:
        raise ImportError(
            "the window needs pygame-ce or pygame: pip install pygame-ce. RecordVideo "
            "and `marlcore watch --video FILE` need neither"
        ) from error
    if all(any(importlib.metadata.distributions(name=name)) for name in ("pygame", "pygame-ce")):
        warnings.warn(
            "pygame and pygame-ce are both installed, and overwrite each other's files. Uninstall "
            "both, then install one",
            stacklevel=5,
        )
    return pygame


class Window:
    """A claim on the window. Its holder keeps it until it closes or has been idle for a second."""

    _holder: ClassVar[weakref.ref[Window] | None] = None

    def __init__(self, size: Size | None, repeats_keys: bool = True) -> None:
        self._pygame = _load_pygame()
        self._size, self._repeats_keys = size, repeats_keys
        self._font: Any = None
        self._places: list[Any] = []  # each tile's rectangle
        self._used_at = 0.0
        self._start_display()

    @property
    def held(self) -> bool:
        return Window._holder is not None and Window._holder() is self

    def claim(self) -> bool:
        """Take or keep the window, unless another viewer is using it."""
        holder, now = Window._holder() if Window._holder else None, time.monotonic()
        if holder is not self:
            if holder is not None and now - holder._used_at < _HANDOVER_SECONDS:
                return False
            Window._holder, self._font = weakref.ref(self), None
        self._used_at = now
        return True

    def close(self) -> None:
        if self.held:
            Window._holder = None
            self._pygame.display.quit()
            self._pygame.display.init()  # envs in this process may count on it

    def events(self) -> list[Event]:
        pygame = self._pygame
        if not self._is_open():
            return ["damaged"]
        events: list[Event] = []
        for event in pygame.event.get():
            if event.type == pygame.QUIT:
                events.append("close")
            elif event.type == pygame.KEYDOWN:
                events.append(pygame.key.name(event.key))
            elif event.type in (pygame.VIDEORESIZE, pygame.VIDEOEXPOSE):
                events.append("damaged")
            elif event.type == pygame.MOUSEBUTTONDOWN and event.button == pygame.BUTTON_LEFT:
                events += [at for at, box in enumerate(self._places) if box.collidepoint(event.pos)]
        return events

    def is_down(self, key: str) -> bool:
        return self._is_open() and self._pygame.key.get_pressed()[self._pygame.key.key_code(key)]

    def show(
        self,
        tiles: Sequence[Tile | None],
        status: str,
        hints: str,
        alert: bool,
        legend: Legend = (),
    ) -> None:
        pygame = self._pygame
        if not self._is_open():
            self._open(tiles, len(legend))
        screen, font = pygame.display.get_surface(), self._font
        width, height = self._size = screen.get_size()
        entries = self._laid_out(legend, width)
        panel = _BAR_HEIGHT + (entries[-1][2] + _LEGEND_ROW + 4 if entries else 0)
        size = max(width, MIN_SIDE), max(height - panel, MIN_SIDE // 2)
        sheet = Sheet(tiles, size, captioned=True)
        screen.blit(pygame.image.frombuffer(sheet.image(size).data, size, "RGB"), (0, 0))
        self._places = [pygame.Rect(at, sheet.grid.tile) for at in sheet.grid.corners(size)]

        def write(text: str, color: tuple[int, int, int], **anchor: tuple[int, int]) -> None:
            if text:
                letters = font.render(text, True, color)
                screen.blit(letters, letters.get_rect(**anchor))

        for text, x, y in sheet.captions(size, lambda text: font.size(text)[0]):
            write(text, CAPTION_COLOR, midleft=(x, y))
        screen.fill(_BAR_COLOR, (0, size[1], width, panel))
        middle = size[1] + _BAR_HEIGHT // 2 + 1
        write(status, _ALERT_COLOR if alert else CAPTION_COLOR, midleft=(8, middle))
        if font.size(status + hints)[0] + 32 <= width:
            write(hints, _HINT_COLOR, midright=(width - 8, middle))
        for (key, label, is_usable), (left, indent, top) in zip(legend, entries, strict=True):
            colors = (_ALERT_COLOR, CAPTION_COLOR) if is_usable else (_UNUSABLE_COLOR,) * 2
            y = size[1] + _BAR_HEIGHT + top + _LEGEND_ROW // 2
            write(key, colors[0], midleft=(left, y))
            write(label, colors[1], midleft=(left + indent, y))
        pygame.display.flip()
        self._used_at = time.monotonic()

    def _laid_out(self, legend: Legend, width: int) -> list[tuple[int, int, int]]:
        """In even columns: each entry's left edge, its label's indent, and its top."""
        if not legend:
            return []
        keys, labels = (max(self._font.size(entry[at])[0] for entry in legend) for at in (0, 1))
        columns = max((width - 8) // (pitch := keys + labels + 22), 1)
        rows = -(-len(legend) // columns)
        return [
            (8 + at // rows * pitch, keys + 6, at % rows * _LEGEND_ROW) for at in range(len(legend))
        ]

    def _is_open(self) -> bool:
        """An env in this process may have shut pygame down as it closed."""
        return self._font is not None and self._pygame.display.get_surface() is not None

    def _open(self, tiles: Sequence[Tile | None], keys: int) -> None:
        pygame = self._pygame
        self._start_display()
        pygame.font.init()
        if pygame.display.get_surface() is None or self._size is not None:
            size = self._size or self._default_size(tiles, -(-keys // 4) * _LEGEND_ROW)
            pygame.display.set_mode(size, pygame.RESIZABLE)
        pygame.display.set_caption(TITLE)
        pygame.key.set_repeat(*(350, 60) * self._repeats_keys)
        self._font = pygame.font.Font(None, 19)

    def _default_size(self, tiles: Sequence[Tile | None], legend_height: int) -> Size:
        desktop = self._pygame.display.get_desktop_sizes()[0]
        most = [min(a, b * 9 // 10) for a, b in zip(_LARGEST_DEFAULT, desktop, strict=True)]
        panel = _BAR_HEIGHT + min(legend_height, most[1] // 2)
        width, height = Sheet(tiles, (most[0], most[1] - panel), True).grid.extent
        return max(width, _NARROWEST_DEFAULT), height + panel

    def _start_display(self) -> None:
        display = self._pygame.display
        advice = (
            "Set DISPLAY (ssh -X does), or make a video instead, with RecordVideo or "
            "`marlcore watch --video FILE`"
        )
        try:
            display.init()
        except self._pygame.error as error:
            raise RuntimeError(f"there is no display for a window ({error}). {advice}") from None
        # Without a display SDL quietly picks a driver that shows nothing.
        if display.get_driver() in ("offscreen", "dummy") and not os.getenv("SDL_VIDEODRIVER"):
            raise RuntimeError(f"there is no display for a window. {advice}")
