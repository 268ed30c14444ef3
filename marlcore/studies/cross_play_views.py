"""A cross-play as a table, and as a heat map."""

from __future__ import annotations

import os
from pathlib import Path

import numpy as np

from marlcore.rollouts.archive import replacing
from marlcore.studies.cross_play import CrossPlay
from marlcore.studies.tables import printable

_MOST_WRITTEN = 16  # players, above which a cell has no room for its number
_LONGEST_LABEL = 32


def as_text(result: CrossPlay, colours: bool = False) -> str:
    """With `colours`, each cell has a terminal's background in the colour of the heat map."""
    count, way = len(result.players), "beside" if result.ratings is None else "against"
    cells = np.vectorize(_estimate, [object])(result.scores, result.intervals)
    names = [
        f"{index + 1:>{len(str(count))}} {printable(n)}" for index, n in enumerate(result.players)
    ]
    left, width = max(map(len, names)), max(map(len, cells.flat)) + 2
    played = result.episodes[~np.eye(count, dtype=bool)] if count > 1 else result.episodes
    span = " to ".join(f"{number:,}" for number in sorted({played.min(), played.max()}))
    lines = [
        f"The mean return of each row's player {way} each column's, over {span} episodes a pair, "
        "with 95% intervals",
        " " * left
        + "".join(f"{index + 1:>{width}}" for index in range(count))
        + "    rating" * (result.ratings is not None),
    ]
    shades = _shades(result) if colours else None
    for row, name in enumerate(names):
        texts = [f"{cell:>{width}}" for cell in cells[row]]
        if shades is not None:
            texts = list(map(_painted, texts, shades[row]))
        if result.ratings is not None and result.rating_intervals is not None:
            half_width = result.rating_intervals[row]
            interval = f" ± {half_width:.0f}" * bool(half_width > 0)
            texts.append(f"{_rating(result.ratings[row]):>10}{interval}")
        lines.append(f"{name:<{left}}{''.join(texts)}")
    for title, mean in (("self-play", result.self_play), ("cross-play", result.cross_play)):
        if mean is not None:
            lines.append(f"{title}: {_estimate(*mean)}, over the runs")
    return "\n".join([*lines, *map(printable, result.notes)])


def draw_heat_map(result: CrossPlay, path: str | os.PathLike[str]) -> None:
    """Write a picture in the format that the path's suffix names."""
    from matplotlib.figure import Figure

    count, path = len(result.players), Path(path)
    side = min(2.5 + 0.5 * count, 14)
    figure = Figure(figsize=(side + 1.2, side), layout="constrained")
    axes, (colours, scale) = figure.add_subplot(), _scale(result)
    figure.colorbar(axes.imshow(result.scores, colours, scale), label="the row's mean return")
    labels = [printable(name)[-_LONGEST_LABEL:] for name in result.players]
    axes.set_xticks(range(count), labels, rotation=45, ha="right", parse_math=False)
    if result.ratings is not None:
        labels = [f"{name} ({_rating(r)})" for name, r in zip(labels, result.ratings, strict=True)]
    axes.set_yticks(range(count), labels, parse_math=False)
    axes.set_ylabel("player" if result.ratings is None else "player (rating)")
    axes.set_xlabel("partner" if result.ratings is None else "opponent")
    shades = _shades(result)
    for (row, column), score in np.ndenumerate(result.scores) if count <= _MOST_WRITTEN else ():
        ink = "black" if _is_light(shades[row, column]) else "white"
        axes.text(
            column, row, _estimate(score, np.nan), ha="center", va="center", color=ink, size=8
        )
    with replacing(path) as unfinished:
        figure.savefig(unfinished, format=path.suffix[1:].lower(), dpi=150)


def _rating(value: float) -> str:
    return "-" if np.isnan(value) else str(round(value))


def _estimate(value: float, interval: float) -> str:
    if np.isnan(value):
        return "-"
    return _number(value, 3) + ("" if np.isnan(interval) else f" ± {_number(interval, 2)}")


def _number(value: float, digits: int) -> str:
    return f"{value:.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value + 0.0:.{digits}g}"


def _scale(result: CrossPlay) -> tuple:
    import matplotlib

    scale = matplotlib.colors.Normalize()
    scale.autoscale(np.ma.masked_invalid(result.scores))
    return matplotlib.colormaps["viridis"].with_extremes(bad="lightgrey"), scale


def _shades(result: CrossPlay) -> np.ndarray:
    """uint8 `[i, j, 3]`."""
    colours, scale = _scale(result)
    return colours(scale(np.ma.masked_invalid(result.scores)), bytes=True)[..., :3]


def _is_light(shade: np.ndarray) -> bool:
    return bool(shade @ [0.3, 0.6, 0.1] > 128)


def _painted(text: str, shade: np.ndarray) -> str:
    red, green, blue = shade.tolist()
    return f"\x1b[48;2;{red};{green};{blue};{30 if _is_light(shade) else 97}m{text}\x1b[0m"
