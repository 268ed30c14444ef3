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
    ("is a list.*NumPy array", {"setup": "self.trail = [] #"}),
    ("is a dict.*NumPy array", {"setup": "self.scores = {'a': 0} #"}),
    ("setup never made self.cuont.*Did you mean 'count'", {"step": "self.cuont = 1 #"}),
    ("Did you mean 'grid'", {"step": "self.gird[0, 0] = 1 #"}),
    ("must start as a number", {"setup": "self.winner = None #", "step": "self.winner = 1"}),
    ("numbers for words", {"setup": "self.phase = 'bid' #", "step": "self.phase = 'play'"}),
    ("Start it as a float", {"step": "self.count += 0.5 #"}),
    ("is one number", {"step": "self.count = actions #"}),
    ("share memory", {"setup": "self.top = self.grid[0] #", "step": "self.top[0] = 1"}),
    (r"self.grid.copy\(\)", {"step": "old = self.grid #\n        self.grid = old.T + 1"}),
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
    ("read-only", {"setup": "self.pair = (np.zeros(2),)", "step": "self.pair[0][0] = 1 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.fill(1) #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.sort() #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "seen = SEEN; seen += 1 #"}),
    ("Make it of floats", {"step": "self.grid += 0.5 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "self.rng.shuffle(SEEN) #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.ravel()[0] = 1 #"}),
    ("read-only", {"top": "SEEN = np.zeros(2)", "step": "SEEN.view(np.int64)[0] = 1 #"}),
    ("Keep it on self", {"top": "N = 0", "step": "global N; N += 1 #"}),
    ("tuple or a", {"top": "MOVES = [(0, 1), (1, 0)]", "step": "dx, dy = MOVES[actions[0]] #"}),
    ("tuple or a", {"top": "PAY = {0: 1.0}", "step": "outcome.reward[0] = PAY[0] #"}),
    ("An index is a float", {"step": "self.grid[self.count / 2, 0] = 1 #"}),
    ("needs whole numbers", {"step": "for i in range(self.count / 2): pass #"}),
    ("do not fit an array", {"step": "self.grid[0, 0, 0] = 1 #"}),
    ("an index too many", {"step": "self.count = actions[0][1] #"}),
    ("mixes types", {"step": "outcome.reward[0] = (1, 0.5)[actions[0]] #"}),
    (
        "use two names",
        {"step": "x = 0\n        if actions[0]: x = self.grid #\n        print(x) #"},
    ),
    ("generator expression", {"step": "return any(a > 0 for a in actions) #"}),
    ("cannot call itself", {"top": "def f(n): return f(n - 1) if n else 0 #", "step": "f(3)"}),
    ("Parent.step", {"reset": "super().reset() #"}),
    ("The name size is not defined", {"step": "self.count = size #"}),
    ("f-string", {"step": "print(f'{outcome.reward[0]:.2f}') #"}),
    ("does not compile", {"step": "self.grid = np.pad(self.grid, 0) #"}),
    ("time", {"step": "time.sleep(1) #"}),
    ("arguments of this call", {"top": "def f(a, b): return a", "step": "f(1) #"}),
    ("arguments of this call", {"step": "self.reset(1) #"}),
    ("An index is a float", {"top": "def f(a): return a[0.5] #", "step": "f(actions)"}),
    ("cannot use self.box", {"setup": "self.box = Discrete(2)", "step": "print(self.box.n) #"}),
    ("cannot use Ship", {"top": "class Ship: pass", "step": "ship = Ship() #"}),
    (r"Use .ravel\(\)", {"step": "self.grid.flat[99] = 1 #"}),
    (r"\.any\(\) or \.all\(\)", {"step": "return self.grid == 0 #"}),
    ("np.maximum", {"step": "self.grid = max(self.grid, 0) #"}),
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


@pytest.mark.parametrize(("advice", "parts"), MISTAKES, ids=[str(own) for _, own in MISTAKES])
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


def test_a_second_try_gets_the_same_error_and_says_once_that_it_compiles(tmp_path, capsys):
    game = load(tmp_path, game_text(step="self.grid[0.5, 1] = 2"))
    for _ in range(2):
        with pytest.raises(GameCodeError, match="An index is a float"):
            marlcore.make(game)
        assert capsys.readouterr().err.count("compiling Game") == 1
