"""The real window, on an X server of its own, worked by real keys."""

import contextlib
import os
import shutil
import signal
import subprocess
import sys
import time
from functools import partial

import numpy as np
import pytest

from marlcore.games.canvas import RED, YELLOW
from tests.conftest import ROOT
from tests.support import waiting
from tests.support.painted_envs import read_tiles

pytest.importorskip("pygame")
ImageGrab = pytest.importorskip("PIL.ImageGrab")
pytestmark = [
    pytest.mark.heavy,
    pytest.mark.skipif(
        not (shutil.which("Xvfb") and shutil.which("xdotool")), reason="needs Xvfb and xdotool"
    ),
]

until = partial(waiting.until, seconds=30)
TRAINING = """
from marlcore.wrappers import HumanRendering
from tests.support.painted_envs import painted, play
with HumanRendering(painted(20, num_workers=2), size=(800, 600)) as env:
    env.reset()
    while not env.window_closed:
        play(env, 1)
    play(env, 100)
    print("still training")
"""


@pytest.fixture(scope="module")
def display():
    command = ["Xvfb", "-displayfd", "1", "-screen", "0", "1000x700x24", "-nolisten", "tcp"]
    with subprocess.Popen([*command, "-noreset"], stdout=subprocess.PIPE, text=True) as server:
        yield f":{server.stdout.readline().strip()}"
        server.terminate()


@contextlib.contextmanager
def running(display, *arguments):
    """A Python process whose window has the focus, and a way to run xdotool beside it."""
    environment = {**os.environ, "DISPLAY": display, "SDL_VIDEODRIVER": "x11"}

    def xdotool(*words):
        command = ["xdotool", *map(str, words)]
        return subprocess.check_output(command, env=environment, text=True, timeout=30).strip()

    command, root = [sys.executable, *arguments], ROOT
    with subprocess.Popen(command, env=environment, cwd=root, stdout=subprocess.PIPE) as process:
        try:
            until(lambda: grab(display).any())
            window = xdotool("search", "--sync", "--all", "--onlyvisible", "--pid", process.pid)
            xdotool("windowmove", window, 0, 0, "windowfocus", "--sync", window)
            yield process, window, xdotool
        finally:
            process.kill()
    until(lambda: not grab(display).any())


def grab(display):
    return np.asarray(ImageGrab.grab(xdisplay=display))


def test_keys_mouse_resizing_and_closing(display):
    def shown():
        return read_tiles(grab(display))

    def wait_for(envs, step):
        until(lambda: shown() == [(env, step % 200) for env in envs])

    with running(display, "-c", TRAINING) as (process, window, xdotool):
        until(lambda: len(shown()) == 16)
        xdotool("key", "space")
        until(lambda: (grab(display) == (255, 208, 78)).all(-1).any())  # the word PAUSED
        step = shown()[0][1]
        time.sleep(0.3)
        wait_for(range(16), step)
        xdotool("key", "n")
        wait_for(range(16), step + 1)
        xdotool("key", "Next")
        wait_for(range(16, 20), step + 1)
        xdotool("mousemove", 600, 450, "click", 1)
        wait_for([19], step + 1)
        xdotool("key", "Escape", "key", "Left")
        wait_for(range(16), step + 1)
        xdotool("windowsize", window, 1000, 300)
        until(lambda: (grab(display)[:300, 900:, 2] == 255).any())
        wait_for(range(16), step + 1)
        xdotool("windowsize", window, 5, 5, "sleep", 0.2, "windowsize", window, 500, 500)
        wait_for(range(16), step + 1)
        xdotool("key", "q")
        assert process.communicate(timeout=30)[0].endswith(b"still training\n")
        assert process.returncode == 0


@pytest.mark.parametrize(("ending", "status"), [("q", 0), ("SIGINT", 130), ("SIGTERM", -15)])
def test_watch_ends(display, ending, status):
    with running(display, "-m", "marlcore", "watch", "spread") as (process, _, xdotool):
        if ending == "q":
            xdotool("key", "q")
        else:
            process.send_signal(getattr(signal, ending))
        assert process.wait(30) == status


def test_without_a_display_it_says_what_to_do():
    hidden = ("DISPLAY", "WAYLAND_DISPLAY", "XDG_RUNTIME_DIR", "SDL_VIDEODRIVER")
    environment = {name: value for name, value in os.environ.items() if name not in hidden}
    command = [sys.executable, "-m", "marlcore", "watch", "spread", "--steps", "1"]
    result = subprocess.run(command, env=environment, capture_output=True, text=True)
    assert result.returncode == 1
    assert "no display" in result.stderr and "--video" in result.stderr


def test_playing_connect_four_by_its_own_keys(display):
    def pieces():
        red = (grab(display) == RED).all(-1)
        return red.sum(), red.nonzero()[1].mean() if red.any() else 0

    game = "examples.games.connect_four:ConnectFour"
    words = "-m", "marlcore", "play", game, "--set", "compile=false", "--seed", "0"
    with running(display, *words, "--seat", "player_0") as (process, _, xdotool):
        time.sleep(1)
        assert pieces()[0] == 0  # it waits
        xdotool("key", "0", "key", "1")
        until(lambda: pieces()[0] and (grab(display) == YELLOW).all(-1).sum() > pieces()[0] / 2)
        size, place = pieces()
        assert place < 200
        xdotool("key", "7")
        until(lambda: pieces()[0] > 1.5 * size and pieces()[1] > place + 100)
        xdotool("key", "Escape")
        assert process.wait(30) == 0
