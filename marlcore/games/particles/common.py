"""What `spread` and `tag` share: settings, spaces, placing things by hand, and the field."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete

from marlcore.compiled.settings import Setting
from marlcore.games.attributes import require_numbers
from marlcore.games.canvas import BACKGROUND, FIELD, WHITE, Canvas, Color
from marlcore.layout.spec import Spec
from marlcore.validation import unknown_name

EPISODE_SETTINGS = {
    "max_cycles": Setting(25, "steps in an episode", low=1, high=2**31 - 1),
    "continuous_actions": Setting(False, "five push levels in [0, 1] instead of five choices"),
}


def particle_spec(
    widths: Mapping[str, int], max_cycles: int, continuous_actions: bool, layout: str
) -> Spec:
    """`widths` gives each agent's name and the length of its observation."""
    spaces = {width: Box(-np.inf, np.inf, (width,)) for width in set(widths.values())}
    return Spec(
        list(widths),
        [spaces[width] for width in widths.values()],
        Box(0, 1, (5,)) if continuous_actions else Discrete(5),
        state_space=Box(-np.inf, np.inf, (sum(widths.values()),)),
        max_episode_steps=max_cycles,
        noop_action=np.zeros(5, np.float32) if continuous_actions else 0,
        layout=layout,
        render_fps=10,
    )


def parse_placement(memory: Mapping[str, np.ndarray], name: str, value: Any) -> dict[str, Any]:
    settable = ("positions", "velocities", "landmarks")
    if name not in settable:
        raise AttributeError(unknown_name("settable attribute", name, settable))
    return {name: require_numbers(name, value, memory[name].shape[1:], 1e6)}


def draw_field(positions: np.ndarray) -> Canvas:
    """The square where play starts, in a view that widens to keep every agent in it."""
    reach = max(1.3, float(np.abs(positions).max()) + 0.2)
    canvas = Canvas((-reach, -reach), (reach, reach))
    x, y = canvas.pixel_centers()
    row = np.where(np.abs(x[:, None]) < 1, FIELD, BACKGROUND).astype(np.uint8)
    canvas.image[np.abs(y[:, 0]) < 1] = row  # whole rows: far faster than a rectangle
    return canvas


def draw_agents(
    canvas: Canvas,
    positions: np.ndarray,
    velocities: np.ndarray,
    radius: float,
    color: Color,
    alerts: Any,
    alert_color: Color,
) -> None:
    """Discs, each with a line for its velocity, and ringed where `alerts` `[agent]` is true."""
    for position, velocity, alert in zip(positions, velocities, alerts, strict=True):
        canvas.disc(position, radius, color, 0.75)
        canvas.line(position, position + 0.15 * velocity, WHITE)
        if alert:
            canvas.ring(position, radius + canvas.pixel, alert_color, 2.5)


def distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    return np.linalg.norm(these[:, None] - those, axis=-1)
