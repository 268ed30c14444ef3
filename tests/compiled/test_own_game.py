"""examples/own_game, built outside the checkout against the installed wheel, as a user would."""

import os
import re
import shutil
import struct
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from marlcore.games import Game
from tests.conftest import ROOT

EXAMPLE = ROOT / "examples/own_game"
TUTORIAL = (ROOT / "docs/cython-game.md").read_text()
pytestmark = [pytest.mark.heavy, pytest.mark.timeout(300)]


class Project:
    """A copy of the example, and a new environment that has the wheel."""

    def __init__(self, folder, wheel):
        self.folder, self.source = folder, folder / "own_game"
        shutil.copytree(EXAMPLE, self.source, ignore=shutil.ignore_patterns("build", "*.egg-info"))
        venv.create(folder / "env", symlinks=True)
        (self.site,) = folder.glob("env/lib/python*/site-packages")
        # Lends the dependencies. Their own .pth files, so an editable marlcore, are not followed.
        lent = [path for path in sys.path if path.endswith("-packages")]
        (self.site / "lent.pth").write_text("\n".join(lent))
        self.python("-m", "pip", "install", "--ignore-installed", "--no-deps", wheel)

    def python(self, *arguments, status=0):
        environment = {**os.environ, "PYTHONPATH": "", "PIP_NO_INDEX": "1", "CFLAGS": "-O0"}
        command = [self.folder / "env/bin/python", *arguments]
        done = subprocess.run(
            command, cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == status, done.stdout + done.stderr
        return done

    def run(self, script):
        self.python("-c", f"import light_cycles, marlcore, numpy as np, pytest\n{script}")


@pytest.fixture(scope="module")
def stale(wheel, tmp_path_factory):
    """The project, built for another marlcore with a smaller `Game`, and what importing it says."""
    project = Project(tmp_path_factory.mktemp("own_game"), wheel)
    header, pxd = (project.site / "marlcore/_ext" / n for n in ("include/marlcore.h", "game.pxd"))
    originals = {path: path.read_text() for path in (header, pxd)}
    header.write_text(re.sub(r"(?<=#define MARLCORE_ABI )\d+", "0", originals[header]))
    assert "    cdef dict __dict__\n" in originals[pxd]
    pxd.write_text(originals[pxd].replace("    cdef dict __dict__\n", ""))
    project.python("-m", "pip", "install", "--no-build-isolation", project.source)
    for path, text in originals.items():
        path.write_text(text)
        os.utime(path, (0, 0))  # an upgrade need not look newer than the leftovers of the build
    return project, project.python("-c", "import light_cycles", status=1).stderr.splitlines()[-1]


@pytest.fixture(scope="module")
def project(stale):
    """Rebuilt with the very command that the refusal gives."""
    project, refusal = stale
    advice = refusal[refusal.index("pip install") :].split()
    project.python("-m", *[project.source if word == "<package>" else word for word in advice])
    return project


def test_a_module_for_another_abi_is_refused_at_import(stale):
    assert re.match(r"ImportError: .* game ABI 0, .* has ABI [1-9].* Rebuild", stale[1])


def test_the_base_class_keeps_its_size():
    """Cython refuses a module built for a larger one, with no advice, before the ABI is checked."""
    assert Game.__basicsize__ == object.__basicsize__ + 4 * struct.calcsize("P")


def test_the_installed_copies_are_the_ones_in_use(project):
    script = (
        "import light_cycles as g, marlcore as m; print(g.__file__, m.get_include(), sep='\\n')"
    )
    paths = project.python("-c", script).stdout.splitlines()
    assert [Path(path).is_relative_to(project.site) for path in paths] == [True, True]


@pytest.mark.parametrize("autoreset", ["same_step", "next_step", "disabled"])
def test_it_conforms(project, autoreset):
    project.run(f"""
from marlcore.testing import check_env
for settings in [{{}}, dict(players=2, size=4, sight=1), dict(max_episode_steps=9)]:
    check_env(marlcore.make("light_cycles", 8, autoreset={autoreset!r}, **settings), steps=80)
""")


def test_deaths_masks_and_rewards(project):
    project.run("""
env = marlcore.make("light_cycles", 500, players=3, size=6, autoreset="disabled")
obs, info = env.reset(seed=0)
early = head_on = 0
while info["active"].any():
    before = info["alive"]
    neighbours = obs[:, :, [2, 3, 2, 1], [3, 2, 1, 2]]
    assert np.array_equal(info["action_mask"][before], neighbours[before] == 0)
    obs, reward, terminated, truncated, info = env.step(env.sample_actions())
    assert np.array_equal(terminated, before & ~info["alive"]) and not truncated.any()
    assert np.array_equal(reward != 0, terminated) and ((reward > 0).sum(1) <= info["done"]).all()
    early += terminated[~info["done"]].sum()
    heads = np.array(env.get_attr("heads"))
    met = (heads[:, 0] == heads[:, 1]).all(1) & before[:, :2].all(1)
    assert (reward[met, :2] == -1).all()
    head_on += met.sum()
assert early > 100 and head_on > 10

env = marlcore.make("light_cycles", players=2, size=4, illegal="pass")
env.reset(seed=0)
assert env.step([[3, 1]])[1].tolist() == [[1, -1]]  # the second rides off the grid
with pytest.raises(ValueError, match="size of at least 20"):
    marlcore.make("light_cycles", players=10)
""")


def test_a_reset_option_chooses_the_starts(project):
    project.run("""
env = marlcore.make("light_cycles")
env.reset(seed=0, options={"starts": [0, 5, 5, 9]})
assert env.get_attr("heads")[0].tolist() == [[1, 0], [3, 5], [5, 5], [7, 9]]
with pytest.raises(ValueError, match="each from 0 to 11"):
    env.reset(options={"starts": [0, 5, 5, 12]})
""")


def test_it_equals_the_example_in_plain_python(project):
    shutil.copy(ROOT / "examples/games/cycles.py", project.folder)
    project.run("""
from cycles import LightCycles
cython, python = marlcore.make("light_cycles", 8), marlcore.make(LightCycles, 8, compile=False)
np.testing.assert_equal(python.reset(seed=0), cython.reset(seed=0))
for _ in range(60):
    actions = cython.sample_actions()
    np.testing.assert_equal(python.step(actions), cython.step(actions))
""")


def test_snapshots_threads_and_pictures(project):
    project.run("""
from marlcore.games.canvas import PLAYERS
one, three = (
    marlcore.make("light_cycles", 2000, num_threads=n, render_mode="rgb_array") for n in (1, 3))
one.reset(seed=0)
one.step(one.sample_actions())
three.restore(one.snapshot())
for _ in range(40):
    actions = one.sample_actions()
    np.testing.assert_equal(three.step(actions), one.step(actions))
(picture,) = three.render([5])
assert [(picture == color).all(-1).any() for color in PLAYERS[:5]] == [True] * 4 + [False]
""")


def test_the_command_line_reaches_it(project):
    command = "-m marlcore watch light_cycles:light_cycles --set players=6 --steps 3 --video a.gif"
    project.python(*command.split())
    assert (project.folder / "a.gif").read_bytes().startswith(b"GIF")


def test_the_tutorial_runs_and_quotes_the_example(project):
    blocks = re.findall(r"^```([^\n]+)\n(.*?)^```", TUTORIAL, re.DOTALL | re.MULTILINE)
    files = [path.read_text() for path in EXAMPLE.rglob("*.py*") if path.suffix in (".py", ".pyx")]
    scripts = [code for _, code in blocks if code.startswith("import light_cycles")]
    quotes = [code for kind, code in blocks if "no-run" in kind or kind == "cython"]
    assert len(scripts) == 1 and len(quotes) > 4
    project.python("-c", scripts[0])
    assert (project.folder / "cycles.mp4").stat().st_size
    for quote in set(quotes) - set(scripts):
        for passage in re.split(r"^ *\.\.\.\n", quote, flags=re.MULTILINE):
            assert any(passage in text for text in files), passage
