"""Games whose memory is objects and containers have all that the others have."""

import contextlib
import json
import signal
import subprocess
import sys
import time
import zlib
from dataclasses import replace

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete

import marlcore
from examples.games.couriers import Couriers
from examples.games.maze import Maze
from marlcore.engine import snapshot
from marlcore.errors import EnvError
from marlcore.games import GameCodeError, JitGame, Spec
from marlcore.layout.trees import tree_items
from marlcore.testing import check_env
from tests.compiled.jit.games import rollout
from tests.compiled.jit.programs.everyday import Card, Hearts, Market, Meadow
from tests.conftest import ROOT
from tests.support.small_envs import assert_same

SLOW = [pytest.param(game, marks=pytest.mark.heavy) for game in (Market, Meadow)]
every_game = pytest.mark.parametrize("game", [Couriers, Maze, Hearts, *SLOW])
both_ways = pytest.mark.parametrize("compiled", [True, False])


def assert_go_on_alike(first, second, steps):
    for _ in range(steps):
        actions = first.sample_actions()
        ours, theirs = (list(tree_items(env.step(actions)[:4])) for env in (first, second))
        for (_, one), (_, other) in zip(ours, theirs, strict=True):
            np.testing.assert_allclose(one, other, atol=1e-4)


@every_game
def test_it_equals_its_python_form_and_snapshots_pass_between_the_two(game):
    ours, python = (marlcore.make(game, 3, compile=c) for c in (True, False))
    ours.reset(seed=0), python.reset(seed=0)
    assert_go_on_alike(ours, python, 110)
    for source, target in ((ours, python), (python, ours)):
        target.reset(seed=9)
        target.restore(source.snapshot())
        assert_go_on_alike(source, target, 30)
    check_env(ours, 8)


def test_threads_change_no_result():
    one, three = (marlcore.make(Maze, 2000, num_threads=n) for n in (1, 3))
    assert_same(rollout(three, 40), rollout(one, 40))


@both_ways
def test_attributes_calls_pictures_and_scripts(compiled):
    env = marlcore.make(Hearts, 2, compile=compiled, render_mode="rgb_array")
    hands = env.reset(seed=0)[0]["hand"]
    assert env.render([0])[0].shape == (4, 4, 3)
    first = env.get_attr("players")[0][0]
    assert sorted(card.index for card in first.hand) == np.flatnonzero(hands[0, 0]).tolist()
    first.hand.clear()
    assert list(env.call("swap_hands", 0, 1)) == [True, True]
    env.set_attr("phase", ["lead", "other"])
    obs = env.current_frame()[0]
    assert np.array_equal(obs["hand"], hands[:, [1, 0, 2, 3]])
    assert obs["table"][:, 0, 3].tolist() == [1, 0]
    total = sum(env.step(env.scripted_actions())[1].sum(1) for _ in range(52))
    assert total.tolist() == [-26, -26]


def test_a_value_that_the_compiled_game_cannot_hold_changes_no_env():
    (env := marlcore.make(Hearts, 2)).reset(seed=0)
    with pytest.raises(ValueError, match="env 1: phase cannot be set"):
        env.set_attr("phase", ["follow", Card("clubs", "2")])
    assert list(env.get_attr("phase")) == ["lead", "lead"]


class Hoard(JitGame):
    memory_bytes = 4096
    settable = ("gain",)

    def setup(self):
        self.gain, self.pile = 1, []
        return Spec(["a"], Box(0, 1e6, (1,)), Discrete(2))

    def reset(self):
        self.pile = []

    def step(self, actions, outcome):
        self.pile = self.pile[1:] + [[k] for k in range(self.gain)]

    def observe(self, frame):
        frame.obs[0] = len(self.pile)


def test_garbage_is_collected_and_too_much_memory_is_an_error():
    env = marlcore.make(Hoard, 3)
    assert rollout(env, 500)[-1][0].ravel().tolist() == [1, 1, 1]
    env.set_attr("gain", [1, 5, 1])
    with pytest.raises(EnvError, match=r"env 1 .* 4,096 bytes.*memory_bytes = 16384"):
        rollout(env, 100)
    assert rollout(env, 2)[-1][0].ravel().tolist() == [1, 9, 1]


def test_a_migration_finds_objects_as_lists_by_env():
    def migrate(self, version, settings, memory):
        memory["pile"] = [2 * pile for pile in memory["pile"]]

    rollout(old := marlcore.make(Hoard, 2), 1)
    new = marlcore.make(type("Hoard", (Hoard,), {"version": 2, "migrate": migrate}), 2)
    new.restore(old.snapshot())
    first, _ = new.get_attr("pile")
    assert first == [[0], [0]] and first[0] is first[1]


def edits(node, rng):
    """Change one leaf of a tree of JSON."""
    key = rng.choice(list(node)) if isinstance(node, dict) else rng.integers(len(node))
    if isinstance(node[key], list | dict) and node[key] and rng.random() < 0.95:
        return edits(node[key], rng)
    choices = [-1, 0, 7, 2**40, 2**70, 1.5, None, "x", [], ["@", int(rng.integers(9))], ["self"]]
    node[key] = choices[rng.integers(len(choices))]


@pytest.mark.heavy
@pytest.mark.parametrize("game", [Maze, Hearts, Meadow])
def test_an_edited_snapshot_is_refused_or_plays_safely(game):
    rollout(env := marlcore.make(game), 5)
    (section,), rng = env._sections(), np.random.default_rng(0)
    text, refused = zlib.decompress(section.pack()["objects"]), 0
    for _ in range(50):
        edits(nodes := json.loads(text), rng)
        packed = {"objects": np.frombuffer(zlib.compress(json.dumps(nodes).encode()), np.uint8)}
        try:
            env.restore(snapshot.dump([replace(section, pack=packed.copy)]))
            env.step(env.sample_actions())
        except ValueError:
            refused += 1
        except EnvError:
            with contextlib.suppress(EnvError):
                env.reset()
    assert 10 < refused < 50


class Aliases(JitGame):
    def setup(self):
        self.grid, self.food = np.zeros((2, 2)), np.array([0.0, 0.0, 2.0])
        self.places, self.count, self.history = np.zeros(2), 0, []
        self.top, self.deck = self.grid[0], np.arange(5)
        return Spec(["a"], Box(-99, 99, (6,)), Discrete(2))

    def reset(self):
        pass

    def step(self, actions, outcome):
        before = self.places
        self.places = made = self.places + 1
        made[0] += 10
        outcome.reward[0] = (self.places - before).sum()
        self.top += 3
        self.food = self.food[self.food > 0]
        self.count += 0.5
        self.deck = self.deck[1 + actions[0] :]
        self.history.append(actions)

    def observe(self, frame):
        first = self.history[0][0] if self.history else -1
        frame.obs[0] = (
            self.grid.sum(),
            self.food.sum(),
            len(self.food),
            self.count,
            first,
            self.places[0],
        )


@both_ways
def test_attributes_keep_pythons_meaning(compiled):
    (env := marlcore.make(Aliases, compile=compiled)).reset(seed=0)
    env.step([[1]])
    obs, reward, *_ = env.step([[0]])
    assert obs.ravel().tolist() == [12, 2, 1, 1, 1, 22] and reward.item() == 12
    assert env.get_attr("deck")[0].tolist() == [3, 4]


class TwoNames(JitGame):
    def setup(self, log=()):
        self.log = log
        self.a, self.b, self.c, self.d, self.row = (np.zeros(2) for _ in range(5))
        self.start = np.zeros((2, 2))
        return Spec(["a"], Box(-99, 99, (4,)), Discrete(2))

    def reset(self):
        self.a = self.b
        self.c = self.d = np.zeros(2)
        self.row = self.start[1]

    def step(self, actions, outcome):
        self.b[0] += 1
        self.c += 2
        self.row[0] += 3

    def observe(self, frame):
        frame.obs[0] = self.a[0], self.d[0], self.start[1, 0], len(self.log)


@both_ways
def test_two_attributes_share_an_array(compiled):
    (env := marlcore.make(TwoNames, compile=compiled, log=[7])).reset(seed=0)
    env.step([[0]])
    env.restore(env.snapshot())
    assert env.step([[0]])[0].ravel().tolist() == [2, 4, 6, 1]


@both_ways
def test_a_game_of_numbers_alone_is_refused_a_second_name(compiled):
    lines = r"self.a = self.b.*self.c = self.d.*self.row = self.start\[1\]"
    with pytest.raises(GameCodeError, match=rf"(?s){lines}\nself.row would be a second name"):
        marlcore.make(TwoNames, compile=compiled)


class Buffers(JitGame):
    def setup(self, slip=0):
        self.slip, self.small = slip, np.zeros(2, np.int8)
        for name in ("front", "back", "now", "before", "c", "d"):
            setattr(self, name, np.zeros(2))
        return Spec(["a"], Box(-99, 99, (4,)), Discrete(2))

    def reset(self):
        self.now[:] = 1

    def keep(self, values):
        self.d = values

    def step(self, actions, outcome):
        old = self.front
        self.front, self.back = self.back, self.front
        old += 1
        self.before = self.now
        self.now = self.now * 2
        self.now[0] += 1
        if self.slip == 1:
            self.c = made = np.ones(2)
            self.keep(made)
            self.c[0] = 2
        if self.slip == 2:
            self.small = wide = np.ones(2, int)
            wide[0] = 2
        if self.slip == 3:
            count = np.array(3)
            count += 1

    def observe(self, frame):
        frame.obs[0] = self.front[0], self.back[0], self.before[0], self.now[0]


@both_ways
def test_attributes_swap_and_hand_over_their_arrays(compiled):
    (env := marlcore.make(Buffers, compile=compiled)).reset(seed=0)
    env.step([[0]]), env.step([[0]])
    env.restore(env.snapshot())
    assert env.step([[0]])[0].ravel().tolist() == [1, 2, 7, 15]


@both_ways
@pytest.mark.parametrize(
    ("slip", "cause"),
    [(1, "self.d would be a second"), (2, "keeps its dtype"), (3, "without axes")],
)
def test_a_copy_that_would_show_is_an_error(compiled, slip, cause):
    with pytest.raises((GameCodeError, EnvError), match=cause):
        (env := marlcore.make(Buffers, compile=compiled, slip=slip)).reset(seed=0)
        env.step([[0]])


ENDLESS = """
import signal, sys
from tests.compiled.jit.games import Coins
import marlcore
class Endless(Coins):
    def step(self, actions, outcome):
        while self.coin >= 0:
            self.taken += 1
if sys.argv[1] == "handled":
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(3))
env = marlcore.make(Endless, 4000, num_threads=2)
env.reset()
print(flush=True)
env.step(env.sample_actions())
"""


@pytest.mark.heavy
@pytest.mark.parametrize(
    ("number", "how", "code"),
    [(signal.SIGINT, "", -2), (signal.SIGTERM, "", -15), (signal.SIGTERM, "handled", 3)],
)
def test_a_signal_ends_an_endless_loop(number, how, code):
    script = "import signal; signal.signal(signal.SIGINT, signal.default_int_handler)" + ENDLESS
    with subprocess.Popen(
        [sys.executable, "-c", script, how], cwd=ROOT, stdout=subprocess.PIPE
    ) as child:
        try:
            child.stdout.readline()
            time.sleep(0.5)
            child.send_signal(number)
            assert child.wait(20) == code
        finally:
            child.kill()
