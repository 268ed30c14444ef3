"""A newcomer's mistakes: each error is short, and gives the file, the line and some advice."""

import importlib.util
import re

import pytest

import marlcore
from marlcore.games import GameCodeError

GAME = """\
import math, random, time
import numpy as np
from gymnasium.spaces import Box, Discrete
from marlcore.games import JitGame, Spec
{top}
class Game(JitGame):
    def setup(self):
        self.grid, self.count = np.zeros((4, 4), np.int32), 0
        {setup}
        return Spec(["a", "b"], Box(0, 1, (2,)), Discrete(2))
    def reset(self):
        {reset}
    def step(self, actions, outcome):
        {step}
    def observe(self, frame):
        {observe}
"""

#: What the error says, and the parts of the game. A `#` marks the line that it must lead with.
MISTAKES = [
    ("setup never made self.cuont.*Did you mean 'count'", {"step": "self.cuont = 1 #"}),
    ("Did you mean 'grid'", {"step": "self.gird[0, 0] = 1 #"}),
    ("Start it as a float", {"step": "self.grid = self.grid / 2 #"}),
    ("is one number", {"step": "self.count = actions #"}),
    ("Draw from self.rng", {"reset": "self.count = np.random.randint(4) #"}),
    ("Draw from self.rng", {"reset": "self.count = random.randint(0, 4) #"}),
    ("'randint'.*'integers'", {"reset": "self.count = self.rng.randint(4) #"}),
    ("Draw the number in step", {"observe": "frame.obs[0, 0] = self.rng.random() #"}),
    ("Assign self.count in step", {"observe": "self.count += 1 #"}),
    ("Fill frame.obs", {"observe": "return self.grid #"}),
    ("Write rewards into outcome.reward", {"step": "return self.grid, 1.0, False #"}),
    ("Did you mean 'reward'", {"step": "outcome.rewards[0] = 1 #"}),
    ("only if the Spec declares", {"observe": "frame.action_mask[0, 0] = True #"}),
    ("only if the Spec declares", {"observe": "frame.state = self.grid #"}),
    ("by its slot", {"step": "self.count = actions['a'] #"}),
    ("read-only", {"step": "actions[0] = 1 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN[0] = 1 #"}),
    ("read-only", {"top": "class K: SEEN = np.zeros(2)", "step": "K.SEEN[0] = 1 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.fill(1) #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.sort() #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "seen = SEEN; seen += 1 #"}),
    ("Make it of floats", {"step": "self.grid += 0.5 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "self.rng.shuffle(SEEN) #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.ravel()[0] = 1 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.view(np.int64)[0] = 1 #"}),
    ("Keep it on self", {"top": "N = 0", "step": "global N; N += 1 #"}),
    ("An index is a float", {"step": "self.grid[self.count / 2, 0] = 1 #"}),
    ("a str and a float", {"setup": "self.pay = 'x'", "step": "self.pay * (self.count / 2) #"}),
    ("needs whole numbers", {"step": "for i in range(self.count / 2): pass #"}),
    ("do not fit an array", {"step": "self.grid[0, 0, 0] = 1 #"}),
    ("an index too many", {"step": "self.count = actions[0][1] #"}),
    ("The name size is not defined", {"step": "self.count = size #"}),
    ("time", {"step": "time.sleep(1) #"}),
    ("arguments of this call", {"top": "def f(a, b): return a", "step": "f(1) #"}),
    ("arguments of this call", {"step": "self.reset(1) #"}),
    ("An index is a float", {"top": "def f(a): return a[0.5] #", "step": "f(actions)"}),
    (r"\.any\(\) or \.all\(\)", {"step": "return self.grid == 0 #"}),
    ("np.maximum", {"step": "self.grid = max(self.grid, 0) #"}),
    ("Change this array in step", {"observe": "self.grid[0, 0] += 1 #"}),
    ("Change this list in step", {"setup": "self.log = []", "observe": "self.log.append(1) #"}),
    ("read-only", {"top": "LOG = []", "step": "LOG.append(1) #"}),
    ("holds bools", {"setup": "self.on = self.grid > 0", "step": "self.on = self.grid #"}),
    ("their `or`", {"step": "self.count = (actions[0] > 0) + (actions[1] > 0) #"}),
    ("Keep a .copy", {"setup": "self.log = []", "step": "self.log.append(outcome.reward) #"}),
    ("a position in it", {"setup": "self.ids = iter([1])", "step": "next(self.ids) #"}),
    ("a second time", {"step": "own = iter(actions); next(own); next(own) #"}),
    ("Use a method", {"setup": "self.f = lambda: self.count #", "step": "self.f()"}),
    ("decorator", {"top": "import numba; f = numba.vectorize(lambda x: x)", "step": "f(1) #"}),
]


def load(folder, text):
    (file := folder / "mine.py").write_text(text)
    spec = importlib.util.spec_from_file_location("mine", file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module.Game


def game_text(**parts):
    return GAME.format(
        **dict.fromkeys(["top", "setup", "reset", "step", "observe"], "pass") | parts
    )


@pytest.mark.parametrize(("advice", "parts"), MISTAKES, ids=[str(parts) for _, parts in MISTAKES])
def test_the_error_leads_with_the_line(advice, parts, tmp_path):
    text = game_text(**parts)
    with pytest.raises(GameCodeError) as caught:
        marlcore.make(load(tmp_path, text))
    place, statement, words = str(caught.value).splitlines()
    line = int(re.match(rf"{re.escape(str(tmp_path))}/mine.py, line (\d+), in ", place)[1])
    assert statement.strip() == text.splitlines()[line - 1].strip()
    assert statement.endswith("#") and re.search(advice, words) and len(words) < 350, caught.value


@pytest.mark.parametrize(
    ("old", "new", "advice"),
    [
        ("def step(self, actions, outcome)", "def step(self, actions)", "step.self, actions, outc"),
        ("def reset(self)", "def reset(self, seed=None)", "Use -1 for 'not given'"),
        ("def observe", "def observation", "needs the method observe"),
        ("    def reset", "    def __init__(self): pass\n    def reset", "move this into setup"),
        ("return Spec", "Spec", "must return a Spec"),
        ('["a", "b"]', "2", "list of names"),
        ("def setup(self)", "def setup(self, layout=1)", "Rename this setting"),
        ("self.count = np", "self.count = self.rng.random(), np", "Draw in reset"),
        ("self.count = np", "self.rng = np", "do not assign it"),
    ],
)
def test_mistakes_in_the_form_of_the_class(old, new, advice, tmp_path):
    with pytest.raises(GameCodeError, match=advice):
        marlcore.make(load(tmp_path, game_text().replace(old, new)), compile=False)


def test_all_refusals_come_at_once_and_before_any_compiling(tmp_path, capsys):
    step = "self.grid[0.5, 1] = 2\n        if actions[0]: self.gird[0] = 1"
    game = load(tmp_path, game_text(reset="time.sleep(1)", step=step, observe="self.count = 1"))
    for _ in range(2):
        with pytest.raises(
            GameCodeError, match=r"(?s)sleep.*is a float.*'grid'.*Assign self.count"
        ):
            marlcore.make(game)
    assert not capsys.readouterr().err
