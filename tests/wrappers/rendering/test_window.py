"""The window's behaviour, on SDL's dummy driver and a clock that the tests move."""

import importlib.metadata
import sys

import gymnasium
import numpy as np
import pytest

import marlcore
from marlcore.testing import check_env
from marlcore.wrappers import HumanRendering, tile_frames
from marlcore.wrappers.rendering import human, tiles, window
from tests.support.painted_envs import Painted, painted, play, read_tiles

pygame = pytest.importorskip("pygame")


class Clock:
    """Each sleep runs the next of `script`, which is how a test acts during a pause."""

    def __init__(self):
        self.now, self.script = 1000.0, []

    def monotonic(self):
        return self.now

    def sleep(self, seconds):
        self.now += max(seconds, 1e-9)
        assert self.now < 2000, "the window never let go"
        if self.script:
            self.script.pop(0)()


@pytest.fixture(autouse=True)
def clock(monkeypatch):
    pygame.display.quit()
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    clock = Clock()
    monkeypatch.setattr(human, "time", clock)
    monkeypatch.setattr(window, "time", clock)
    yield clock
    pygame.display.quit()


@pytest.fixture
def captions(monkeypatch):
    """The captions of the latest picture."""
    latest, original = [], tiles.Sheet.captions

    def noting(*arguments):
        placed = list(original(*arguments))
        latest[:] = [" ".join(text.split()) for text, _, _ in placed]
        return placed

    monkeypatch.setattr(tiles.Sheet, "captions", noting)
    return latest


def screen():
    return pygame.surfarray.array3d(pygame.display.get_surface()).swapaxes(0, 1)


def shown():
    return read_tiles(screen())


def press(*keys):
    for key in keys:
        pygame.event.post(pygame.event.Event(pygame.KEYDOWN, key=getattr(pygame, f"K_{key}")))


@pytest.mark.parametrize("count", [1, 3, 5, 7, 64])
def test_tile_i_shows_env_i(count, captions):
    with HumanRendering(painted(count, num_workers=2), range(count), fps=10) as env:
        env.reset()
        play(env, 2)
        assert shown() == [(i, 2) for i in range(count)]
        assert [text.removeprefix("env").split()[0].lstrip("#") for text in captions] == [
            str(i) for i in range(count)
        ]


@pytest.mark.parametrize("count", [1, 3, 5, 7, 64])
def test_tile_i_shows_compiled_env_i(count):
    batch = marlcore.make("spread", count, render_mode="rgb_array")
    with HumanRendering(batch, range(count), fps=10, size=(640, 480)) as env:
        env.reset(seed=0)
        play(env, 1)
        picture, places = screen(), env._window._places
        alone = [tile_frames(batch.render([i]), places[0].size) for i in range(count)]
    assert len({frame.tobytes() for frame in alone}) == count
    assert places == sorted(places, key=lambda place: (place.top, place.left))
    assert np.array_equal([picture[p.top : p.bottom, p.left : p.right] for p in places], alone)


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_captions_follow_the_episode(autoreset, captions):
    with HumanRendering(painted(4, length=3, autoreset=autoreset), [3, 1], fps=10) as env:
        env.reset()
        play(env, 2)
        assert captions == ["env 3 step 2 return 8", "env 1 step 2 return 4"]
        env.reset(options={"reset_mask": np.arange(4) == 1})
        play(env, 2)
        step = {"same_step": 1, "next_step": 0, "disabled": 3}[autoreset]
        assert captions == [f"env 3 step {step} return {4 * step}", "env 1 step 2 return 4"]


def test_snapshots_are_the_bare_batchs_and_a_restored_return_is_shown(captions):
    bare = marlcore.make("tag", 1, render_mode="rgb_array")
    bare.reset(seed=0)
    play(bare, 2)
    snapshot, actions = bare.snapshot(), bare.sample_actions()
    with HumanRendering(bare, fps=10) as env:
        env.reset()
        assert captions == ["env 0 step 0 adversary 0 agent 0"]
        env.restore(snapshot)
        np.testing.assert_equal(env.sample_actions(), actions)
        reward = env.step(actions)[1]
        assert not reward.any() and not bare.running_returns().any()
        assert captions == ["env 0 step 3 adversary 0 agent 0"]


def test_at_full_speed_it_keeps_to_its_share_and_renders_only_what_is_shown(clock):
    class Costly(Painted):
        def render(self):
            clock.now += 0.002
            return super().render()

    with HumanRendering(painted(20, factory=Costly), size=(200, 200)) as env:
        env.reset()
        start = clock.now
        for _ in range(1000):
            clock.now += 0.01
            play(env, 1)
        renders = env.get_attr("renders")
    assert renders[0] > 5 and renders == (renders[0],) * 16 + (0,) * 4
    assert clock.now - start < 10 / 0.97


@pytest.mark.parametrize(("cost", "pictures"), [(0.001, range(101, 102)), (0.05, range(15, 45))])
def test_fps_holds_the_rate_and_skips_pictures_only_to_keep_up(clock, cost, pictures):
    class Costly(Painted):
        def render(self):
            clock.now += cost
            return super().render()

    with HumanRendering(painted(1, factory=Costly), fps=50, size=(100, 100)) as env:
        env.reset()
        start = clock.now
        play(env, 100)
        assert clock.now - start == pytest.approx(2, abs=0.1)
        assert env.get_attr("renders")[0] in pictures


def test_keys_page_zoom_and_change_speed(clock):
    with HumanRendering(painted(20), fps=10, size=(400, 300)) as env:
        env.reset()
        first, second = range(16), range(16, 20)
        for key, expected in [
            ("RIGHT", second), ("RIGHT", first), ("PAGEUP", second), ("z", [16]), ("LEFT", [15]),
            ("ESCAPE", first), ("ESCAPE", first), ("x", first), ("UP", first),
        ]:  # fmt: skip
            press(key)
            start = clock.now
            play(env, 1)
            assert [index for index, _ in shown()] == list(expected), key
        assert clock.now - start == pytest.approx(0.05)


def test_pause_blocks_and_steps_singly(clock):
    seen = []
    with HumanRendering(painted(2)) as env:
        env.reset()
        clock.now += 0.05
        press("SPACE")

        def look():
            seen.append(shown())

        clock.script = [look, look, lambda: press("n"), look, lambda: press("z"), look]
        clock.script.append(lambda: press("SPACE"))
        play(env, 5)
    assert seen == [[(0, 1), (1, 1)]] * 2 + [[(0, 2), (1, 2)], [(0, 2)]]


def test_closing_the_window_leaves_the_batch_running_unpaced(clock, monkeypatch):
    monkeypatch.setattr(pygame, "quit", lambda: pytest.fail("pygame.quit() was called"))
    with HumanRendering(painted(2), fps=1) as env:
        env.reset()
        press("SPACE")
        clock.script = [lambda: pygame.event.post(pygame.event.Event(pygame.QUIT))]
        play(env, 50)
        assert env.window_closed and pygame.display.get_surface() is None
        assert env.get_attr("steps") == (50, 50) and env.get_attr("renders") == (2, 2)
        assert clock.now < 1001


def test_two_viewers_take_turns_and_one_survives_the_other(clock):
    first, second = (HumanRendering(painted(3), [index], fps=10) for index in (1, 2))
    first.reset()
    second.reset()
    assert shown() == [(1, 0)]
    clock.now += 2
    play(second, 1)
    assert shown() == [(2, 1)]
    first.close()
    assert shown() == [(2, 1)]
    pygame.quit()  # as many envs do when they close
    play(second, 1)
    assert shown() == [(2, 2)]
    second.close()


def test_parts_share_the_window(captions):
    with HumanRendering(painted(4, num_workers=2), fps=10) as env:
        env.reset()
        left, right = env.split(2)
        play(left, 1)
        left.send(left.sample_actions())
        play(right, 1)
        left.recv()
        assert shown() == [(0, 2), (1, 2), (2, 1), (3, 1)]
        assert captions[1:3] == ["env 1 step 2 return 4", "env 2 step 1 return 3"]
        left.close()
        play(right, 1)
        assert shown()[3] == (3, 2)


def test_list_mode_shows_the_last_picture_even_twice(clock):
    def listing(**kwargs):
        return gymnasium.wrappers.RenderCollection(Painted(**kwargs))

    seen = []
    with HumanRendering(painted(2, factory=listing)) as env:
        assert env.render_mode == "rgb_array_list"
        env.reset()
        play(env, 3)
        clock.now += 1
        press("SPACE")
        clock.script = [lambda: press("z"), lambda: press("z"), lambda: seen.extend(shown())]
        clock.script.append(lambda: press("SPACE"))
        play(env, 1)
    assert seen == [(0, 4), (1, 4)]


def test_depth_mode():
    with HumanRendering(painted(1, render_mode="depth_array"), size=(400, 350)) as env:
        env.reset()
        assert screen()[150, [100, 300]].tolist() == [[255] * 3, [32] * 3]


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_conformance(autoreset):
    batch = marlcore.make("spread", 3, render_mode="rgb_array", autoreset=autoreset)
    with HumanRendering(batch) as env:
        check_env(env, 40)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"envs": []}, "no env"),
        ({"envs": [2]}, "no env 2"),
        ({"fps": 0}, "fps must be between"),
        ({"fps": float("nan")}, "fps must be between"),
        ({"fps": "30"}, "fps must be a number"),
        ({"size": (10, 500)}, "width must be at least"),
    ],
)
def test_refusals(arguments, message):
    with painted(2) as env, pytest.raises((TypeError, ValueError, IndexError), match=message):
        HumanRendering(env, **arguments)


def test_what_is_missing_is_named(monkeypatch):
    with pytest.raises(ValueError, match='render_mode="rgb_array"'):
        HumanRendering(marlcore.make("cartpole"))
    monkeypatch.setattr(importlib.metadata, "distributions", lambda name: [name])
    with pytest.warns(UserWarning, match="both installed"):
        HumanRendering(painted(1)).close()
    monkeypatch.setitem(sys.modules, "pygame", None)
    with pytest.raises(ImportError, match="pip install pygame-ce"):
        HumanRendering(painted(1))
