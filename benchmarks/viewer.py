"""What looking costs: a window's share of throughput, tiling, and a long recording's memory."""

from __future__ import annotations

import importlib.util
import os
import tempfile
import time
from pathlib import Path

import gymnasium
import numpy as np
import psutil

import marlcore
from benchmarks.timing import Result, compare, interleave, main
from marlcore.cli.timing import Contender
from marlcore.wrappers import HumanRendering, RecordVideo, tile_frames

SCREEN = (1280, 720)


def _video_driver() -> str:
    """The real display if there is one."""
    import pygame

    pygame.display.init()
    os.environ.setdefault("SDL_VIDEODRIVER", pygame.display.get_driver())
    return f"SDL driver {pygame.display.get_driver()}"


def _stepping(env: marlcore.VectorEnv) -> Contender:
    """No warm-up call: it would take the picture that fell due between rounds off the clock."""

    def measure(seconds: float) -> float:
        steps, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < seconds:
            env.step(env.sample_actions())
            steps += 1
        return steps * env.num_envs / elapsed

    return measure


def window() -> list[Result]:
    driver = _video_driver()
    bare = marlcore.make("spread", 1024, render_mode="rgb_array")
    with HumanRendering(bare) as watched:
        watched.reset(seed=0)
        rates = interleave({"bare": _stepping(bare), "watched": _stepping(watched)}, 2, 8)
    detail = f"{rates['watched']:,.0f} against {rates['bare']:,.0f} env steps/s; {driver}"
    lost = 1 - rates["watched"] / rates["bare"]
    return [
        Result("window on 1,024 spread envs: share of throughput lost", lost, None, 0.1, detail)
    ]


class _Still(gymnasium.Env):
    observation_space = action_space = gymnasium.spaces.Discrete(1)
    render_mode = "rgb_array"

    def __init__(self, frame: np.ndarray) -> None:
        self.metadata = {"render_modes": ["rgb_array"], "render_fps": 0}  # 0: no throttle
        self.frame = frame

    def reset(self, *, seed: int | None = None, options: dict | None = None) -> tuple:
        return 0, {}

    def render(self) -> np.ndarray:
        return self.frame


def tiling() -> list[Result]:
    if not importlib.util.find_spec("cv2"):
        print("tiling: skipped, because Gymnasium's viewer needs OpenCV, which is not installed")
        return []
    driver = _video_driver()
    frames = list(np.random.default_rng(0).integers(0, 256, (16, 700, 700, 3), np.uint8))
    factories = [lambda frame=frame: _Still(frame) for frame in frames]
    theirs = gymnasium.wrappers.vector.HumanRendering(
        gymnasium.vector.SyncVectorEnv(factories), SCREEN
    )
    # The grid that it chooses itself; left to do so, it fails an assertion that floats are equal.
    theirs.num_cols, theirs.num_rows, theirs.scaled_subenv_size = 6, 3, (213, 213)
    with HumanRendering(marlcore.vectorize(factories, num_workers=0), fps=1, size=SCREEN) as ours:
        # Each viewer draws on every reset.
        calls = {"tile_frames": lambda: tile_frames(frames, SCREEN), "window": ours.reset}
        rates = compare({**calls, "Gymnasium": theirs.reset}, 0.4)
    theirs.close()
    return [
        Result(
            f"16 frames of 700x700 into 1280x720: {name} / Gymnasium's time",
            rates["Gymnasium"] / rates[name],
            at_most=1,
            detail=f"{1e3 / rates[name]:.1f} against {1e3 / rates['Gymnasium']:.1f} ms; {driver}",
        )
        for name in calls
    ]


def memory() -> list[Result]:
    return [_growth("long.mp4", 2000), _growth("long.gif", 1000)]


def _growth(name: str, pictures: int) -> Result:
    """Resident memory, ffmpeg's included, at the end over that after a fifth of the recording."""
    process, resident = psutil.Process(), []
    with tempfile.TemporaryDirectory() as folder:
        batch = marlcore.make("cartpole", 2, render_mode="rgb_array")
        with RecordVideo(batch, Path(folder) / name) as env:
            env.reset(seed=0)
            for _ in range(5):
                for _ in range(pictures // 5):
                    env.step(env.sample_actions())
                resident.append(sum(p.memory_info().rss for p in [process, *process.children()]))
    detail = " ".join(f"{size / 1e6:.0f}" for size in resident) + " MB"
    growth = resident[-1] / resident[0]
    return Result(f"{name}, {pictures:,} pictures: growth of memory", growth, None, 1.05, detail)


SECTIONS = {"window": window, "tiling": tiling, "memory": memory}

if __name__ == "__main__":
    main(SECTIONS)
