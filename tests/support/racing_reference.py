"""f1tenth_gym's lidar and motion in plain NumPy, and maps for the racing tests."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image
from scipy.ndimage import distance_transform_edt

from marlcore.games.racing.vehicle import VEHICLE
from tests.conftest import ROOT

RECORDED = ROOT / "tests/data" / "racing_reference"
ANGLES = np.linspace(-2.35, 2.35, 1080)
DEFAULTS = {name: setting.default for name, setting in VEHICLE.items()}


def outside_map(name):
    """A third party's map, from anywhere under the folder that $RACING_MAPS names."""
    folder = os.environ.get("RACING_MAPS")
    found = sorted(Path(folder).rglob(f"{name}.yaml")) if folder else []
    return found[0] if found else pytest.skip(f"no {name}.yaml under $RACING_MAPS")


def room(width=200, height=120):
    """Grey values, bottom row first: an empty room with walls one pixel thick."""
    return np.pad(np.full((height - 2, width - 2), 255, np.uint8), 1)


def save_map(folder, grey, resolution=0.1, origin=(-10, -6, 0), name="map.png", extra=""):
    Image.fromarray(grey[::-1]).save(folder / name)
    path = (folder / name).with_suffix(".yaml")
    path.write_text(f"image: {name}\nresolution: {resolution}\norigin: {list(origin)}\n{extra}")
    return path


def wall_ranges(walls, resolution, origin, pose):
    field = resolution * distance_transform_edt(~walls)
    directions = np.floor(2000 * (pose[2] + ANGLES) / (2 * np.pi) % 2000) * 2 * np.pi / 1999
    points = np.full(1080, complex(*pose[:2]))
    total, running = np.zeros(1080), np.ones(1080, bool)
    while running.any():
        cells = (points - complex(*origin[:2])) * np.exp(-1j * origin[2]) / resolution
        rows, columns = np.floor([cells.imag, cells.real]).astype(int)
        inside = (rows >= 0) & (rows < len(field)) & (columns >= 0) & (columns < field.shape[1])
        hops = np.where(inside, field[rows * inside, columns * inside], 30) * running
        total += hops
        points += hops * np.exp(1j * directions)
        running = (hops > 0) & (total <= 30)
    return np.minimum(total, 30)


def corners(pose, length=0.58, width=0.31):
    box = np.array([1, -1, -1, 1]) * length / 2 + 1j * np.array([1, 1, -1, -1]) * width / 2
    return complex(*pose[:2]) + box * np.exp(1j * pose[2])


def _cross(a, b):
    return (np.conj(a) * b).imag


def car_ranges(pose, other):
    """Every beam against each of the other car's four edges."""
    beams = np.exp(1j * (pose[2] + ANGLES))[:, None]
    starts = corners(other) - complex(*pose[:2])
    edges = np.roll(starts, -1) - starts
    ranges, along = (_cross(starts, side) / _cross(beams, edges) for side in (edges, beams))
    return np.where((ranges >= 0) & (along >= 0) & (along <= 1), ranges, np.inf).min(1)


def bodies_overlap(a, b):
    for yaw in (a[2], a[2] + np.pi / 2, b[2], b[2] + np.pi / 2):
        first, second = ((corners(pose) * np.exp(-1j * yaw)).real for pose in (a, b))
        if first.max() < second.min() or second.max() < first.min():
            return False
    return True


def _rates(state, w, a, p):
    _, _, delta, v, psi, r, beta = state
    lf, lr, length = p["lf"], p["lr"], p["lf"] + p["lr"]
    if (delta <= p["s_min"] and w <= 0) or (delta >= p["s_max"] and w >= 0):
        w = 0
    if (v <= p["v_min"] and a <= 0) or (v >= p["v_max"] and a >= 0):
        a = 0
    w = min(max(w, p["sv_min"]), p["sv_max"])
    a = min(max(a, -p["a_max"]), p["a_max"] * p["v_switch"] / max(v, p["v_switch"]))
    if abs(v) < 0.5:
        spin = a * np.tan(delta) / length + v * w / (length * np.cos(delta) ** 2)
        return np.array(
            [v * np.cos(psi), v * np.sin(psi), w, a, v * np.tan(delta) / length, spin, 0]
        )
    front, rear = p["C_Sf"] * (9.81 * lr - a * p["h"]), p["C_Sr"] * (9.81 * lf + a * p["h"])
    torque = lf * front * delta + (lr * rear - lf * front) * beta
    torque -= (lf**2 * front + lr**2 * rear) * r / v
    force = front * delta - (rear + front) * beta + (lr * rear - lf * front) * r / v
    spin, slide = p["mu"] * p["m"] / (p["I"] * length) * torque, p["mu"] / (v * length) * force - r
    return np.array([v * np.cos(psi + beta), v * np.sin(psi + beta), w, a, r, spin, slide])


def trajectory(pose, commands, integrator="rk4", dt=0.01, **changes):
    """The state after each of `commands` `[step, 2]`, with no walls."""
    p = DEFAULTS | changes
    state = np.array([pose[0], pose[1], 0, 0, pose[2], 0, 0], float)
    states = []
    for target, speed in zip([0, 0, *commands[:-2, 0]], commands[:, 1], strict=True):
        w = p["sv_max"] * np.sign(target - state[2]) * (abs(target - state[2]) > 1e-4)
        error = speed - state[3]
        a = error * (10 if state[3] > 0 else 2) * p["a_max"]
        a /= p["v_max"] if error > 0 else -p["v_min"]
        slope = k1 = _rates(state, w, a, p)
        if integrator == "rk4":
            k2 = _rates(state + dt / 2 * k1, w, a, p)
            k3 = _rates(state + dt / 2 * k2, w, a, p)
            slope = (k1 + 2 * k2 + 2 * k3 + _rates(state + dt * k3, w, a, p)) / 6
        state = state + dt * slope
        states.append(state)
    return np.array(states)


def state_error(found, expected):
    error = np.asarray(found, float) - expected
    error[..., 4] = (error[..., 4] + np.pi) % (2 * np.pi) - np.pi
    return np.abs(error).max()


def drive_to_the_end(env, limit):
    """Let the scripted driver finish, and return the steps taken and the last one's info."""
    for step in range(1, limit):
        info = env.step(env.scripted_actions())[4]
        assert not info["env"]["collisions"].any()
        if info["done"].all():
            return step, info
    raise AssertionError(f"no end in {limit} steps")
