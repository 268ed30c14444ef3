"""The parts of the scripted policies. Points are `[env, count, 2]`."""

from __future__ import annotations

from collections.abc import Mapping

import numpy as np

SILENCE = -1
_COASTING = 0.4  # how far a unit of velocity carries an agent that stops pushing
_STRIDE = 0.2  # how far one full push shifts the point where it would come to rest


class Plan:
    """What each agent wants, before it is put as an action.

    Attributes:
        shifts: `[env, agent, 2]`: where it wants to be, from where it would come to rest.
        words: `[env, agent]`: what it says, or `SILENCE`, which discrete actions put as word 0.
    """

    def __init__(self, envs: int, agents: int) -> None:
        self.shifts = np.zeros((envs, agents, 2))
        self.words = np.full((envs, agents), SILENCE)

    def actions(self, slots: slice, moves: bool, words: int, continuous: bool) -> np.ndarray:
        x, y = np.moveaxis(self.shifts[:, slots], -1, 0) / _STRIDE
        levels = np.stack([np.zeros_like(x), -x, x, -y, y], axis=-1)
        said = self.words[:, slots]
        if continuous:
            levels = levels.clip(0) / np.maximum(levels.max(-1, keepdims=True), 1)
            parts = [levels] * moves + [said[..., None] == np.arange(words)]
            return np.concatenate(parts, axis=-1, dtype=np.float32)
        levels[..., 0] = 0.5  # nearer than half a stride, a push would overshoot
        return levels.argmax(-1) + 5 * said.clip(0) if moves else said.clip(0)


def resting_points(world: Mapping[str, np.ndarray]) -> np.ndarray:
    return world["positions"] + _COASTING * world["velocities"]


def distances(these: np.ndarray, those: np.ndarray) -> np.ndarray:
    """`[..., these, those]`."""
    return np.linalg.norm(these[..., :, None, :] - those[..., None, :, :], axis=-1)


def pick(points: np.ndarray, indices: np.ndarray) -> np.ndarray:
    return np.take_along_axis(points, indices[..., None], axis=1)


def nearest(points: np.ndarray, targets: np.ndarray) -> np.ndarray:
    """For each point, the nearest of the targets."""
    return pick(targets, distances(points, targets).argmin(-1))


def named_landmarks(landmarks: np.ndarray, messages: np.ndarray) -> np.ndarray:
    """The landmark that each message `[env, count, word]` names; their middle if it names none."""
    levels = messages[..., : landmarks.shape[1]]
    named = pick(landmarks, levels.argmax(-1))
    return np.where(levels.any(-1, keepdims=True), named, landmarks.mean(1, keepdims=True))


def share_out(points: np.ndarray, landmarks: np.ndarray) -> np.ndarray:
    """A landmark for each point: each landmark in turn takes the nearest point that is free."""
    envs, targets = np.arange(len(points)), np.empty_like(points)
    taken = np.zeros(points.shape[:2], bool)
    for landmark in landmarks.swapaxes(0, 1):
        chosen = np.where(taken, np.inf, distances(landmark[:, None], points)[:, 0]).argmin(1)
        targets[envs, chosen], taken[envs, chosen] = landmark, True
    return targets


def plan_chase(
    world: Mapping[str, np.ndarray], plan: Plan, hunters: int, food: np.ndarray | None = None
) -> None:
    """Hunters head off the nearest prey. Prey flee, keep to the field, and go for any food."""
    resting = resting_points(world)
    pack, prey = resting[:, :hunters], resting[:, hunters:]
    if not prey.size:
        return
    plan.shifts[:, :hunters] = 2 * (nearest(pack, prey) - pack)
    ahead = world["positions"] + 0.2 * world["velocities"]
    away = ahead[:, hunters:, None] - ahead[:, None, :hunters]
    fear = (0.03 * away / (np.linalg.norm(away, axis=-1, keepdims=True) + 0.02) ** 4).sum(2)
    fear /= np.maximum(np.linalg.norm(fear, axis=-1, keepdims=True), 1)
    hunger = -0.1 * prey if food is None else nearest(prey, food) - prey
    plan.shifts[:, hunters:] = fear + hunger.clip(-0.3, 0.3) + 8 * (prey.clip(-0.85, 0.85) - prey)
