"""The picture of `hide_and_seek`: the floor from above, under a bar that shows the phase."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np

from marlcore._ext.games.hide_and_seek.core import SIZES
from marlcore.games.canvas import (
    BACKGROUND,
    BLUE,
    FIELD,
    GREEN,
    GREY,
    GRID,
    RED,
    WHITE,
    YELLOW,
    Canvas,
    Color,
)
from marlcore.games.hide_and_seek.memory import World, body_slices

SIZE, STRIP = 384, 16  # pixels
CONE = 3 * np.pi / 8  # to each side
_SQUARE = np.array([-1 - 1j, 1 - 1j, 1 + 1j, -1 + 1j])
_ARROW = np.array([-0.7 - 0.7j, 0.8, -0.7 + 0.7j])  # points up a ramp


def draw_world(world: World, rules: Mapping[str, Any], prep_steps: float) -> np.ndarray:
    """The view widens to hold every agent that is within the scenario's bounds."""
    slots, floor = body_slices(rules), SIZES["floor"]
    bodies, status, agents = world.bodies, world.status, slots["seekers"].stop
    centres = np.column_stack([bodies["x"], bodies["y"]])
    reach = np.clip(np.abs(centres[:agents] - floor / 2).max() + 0.2, floor / 2 + 0.1, 9.2)
    canvas = Canvas([floor / 2 - reach] * 2, [floor / 2 + reach] * 2, SIZE)
    canvas.rectangle((0.1, 0.1), (floor - 0.1, floor - 0.1), FIELD)
    colors = [BLUE] * rules["hiders"] + [RED] * rules["seekers"]
    walls = world.walls[: world.episode["inner_walls"] + 4 * world.episode["enclosed"]]
    preparing = bool(world.episode["clock"] < prep_steps)

    solid = [*walls, *bodies[agents:][bodies["half_x"][agents:] > 0]]
    for i in range(agents):
        blockers = walls[world.episode["inner_walls"] :] if status["raised"][i] else solid
        seeking = colors[i] == RED and not preparing
        _shade_cone(canvas, bodies[i], blockers, colors[i], *((9, 0.16) if seeking else (1, 0.2)))
    for wall in walls:
        canvas.polygon(_outline(wall, _SQUARE), GREY)
    for i in np.flatnonzero(bodies["half_x"] > 0)[agents:]:
        is_ramp = i >= slots["ramps"].start
        canvas.polygon(_outline(bodies[i], _SQUARE), GREEN if is_ramp else YELLOW)
        if is_ramp:
            canvas.polygon(_outline(bodies[i], _ARROW), BACKGROUND, 0.45)
        if status["locked"][i]:
            _draw_padlock(canvas, centres[i], colors[status["owner"][i]])
    for i in np.argsort(bodies["z"][:agents], kind="stable"):
        if (held := status["holding"][i]) >= 0:
            canvas.line(centres[i], centres[held], WHITE, 3)
        radius = SIZES["radius"] * (1 + 0.6 * bodies["z"][i])
        if status["raised"][i]:
            canvas.disc(centres[i], radius + 2 * canvas.pixel, WHITE)
        canvas.disc(centres[i], radius, GREY if preparing and colors[i] == RED else colors[i])
        canvas.ring(centres[i], radius - canvas.pixel, colors[i], 2)
        canvas.disc(_outline(bodies[i], np.array([-0.55j]))[0], 0.04, WHITE)
    for seeker in range(rules["hiders"], 0 if preparing else agents):
        for hider in range(rules["hiders"]):
            if status["sees"][seeker] >> hider & 1:
                canvas.line(centres[seeker], centres[hider], RED, 1.5)
                canvas.ring(centres[hider], 1.7 * SIZES["radius"], RED, 2)
    strip = _phase_bar(int(world.episode["clock"]), prep_steps, rules["horizon"])
    return np.vstack([strip, canvas.image])


def _outline(shape: Any, corners: np.ndarray) -> np.ndarray:
    """Points of a shape, given as complex multiples of its half sides: `[point, 2]`."""
    own = corners.real * shape["half_x"] + 1j * corners.imag * shape["half_y"]
    turned = own * complex(shape["cos"], shape["sin"])
    return np.column_stack([turned.real + shape["x"], turned.imag + shape["y"]])


def _shade_cone(
    canvas: Canvas, agent: Any, blockers: Any, color: Color, length: float, alpha: float
) -> None:
    """Tint what the agent has in view, up to `length`: rectangles cast shadows."""
    eye, facing = complex(agent["x"], agent["y"]), complex(agent["sin"], -agent["cos"])
    angles = np.linspace(-CONE, CONE, 512)
    depths = np.full(len(angles), float(length))
    for shape in blockers:
        back = complex(shape["cos"], -shape["sin"])
        start = (eye - complex(shape["x"], shape["y"])) * back
        rays = facing * back * np.exp(1j * angles) + 1e-12 * (1 + 1j)
        across = (np.array([[-1], [1]]) * shape["half_x"] - start.real) / rays.real
        along = (np.array([[-1], [1]]) * shape["half_y"] - start.imag) / rays.imag
        enter = np.maximum(across.min(0), along.min(0))
        hit = (enter > 0) & (enter <= np.minimum(across.max(0), along.max(0)))
        depths[hit] = np.minimum(depths, enter)[hit]
    x, y = canvas.pixel_centers()
    columns, rows = (np.flatnonzero(np.abs(v) < length) for v in (x - eye.real, y - eye.imag))
    if not (columns.size and rows.size):
        return
    offsets = (x[columns] - eye.real + 1j * (y[rows] - eye.imag)) * facing.conjugate()
    lit = np.abs(offsets) < np.interp(np.angle(offsets), angles, depths, 0, 0)
    patch = canvas.image[rows[0] : rows[-1] + 1, columns[0] : columns[-1] + 1]
    patch[lit] = (1 - alpha) * patch[lit] + alpha * np.array(color)


def _draw_padlock(canvas: Canvas, centre: np.ndarray, color: Color) -> None:
    x, y = centre
    canvas.disc(centre, 0.17, BACKGROUND)
    canvas.ring((x, y + 0.04), 0.055, color, 2)
    canvas.rectangle((x - 0.09, y - 0.1), (x + 0.09, y + 0.03), color)


def _phase_bar(clock: int, prep_steps: float, horizon: int) -> np.ndarray:
    """Blue for the preparation and red for the search, bright as far as the episode has come."""
    canvas = Canvas((0, 0), (SIZE, STRIP), SIZE, GRID)
    now, start = SIZE * clock / horizon, SIZE * prep_steps / horizon
    for left, right, color in ((0, start, BLUE), (start, SIZE, RED)):
        canvas.rectangle((left, 0), (right, STRIP), color, 0.25)
        if now > left:
            canvas.rectangle((left, 0), (min(now, right), STRIP), color)
    return canvas.image
