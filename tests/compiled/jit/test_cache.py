"""The cache never serves stale code, and survives processes that start together."""

import linecache
import os
import subprocess
import sys

import numpy as np
import pytest

import marlcore
from marlcore.compiled.jit import machine_code
from tests.conftest import ROOT

HELPERS = """\
import numpy as np
SCALE = 1
TABLE = np.array([10, 20])
def bonus(extra=100): return extra + deeper()
def deeper(): return 1000
"""
GAME = """\
import numpy as np
from gymnasium.spaces import Box, Discrete
from marlcore.games import JitGame, Spec
import helpers
OFFSET = 10_000
def closed(amount):
    return lambda: amount
far = closed(100_000)
class Game(JitGame):
    RATE = 0.5
    def setup(self, gift=0.25):
        self.gift, self.shared = gift, np.array([0.125])
        return Spec(["a"], Box(0, 1e7, (1,), np.float64), Discrete(2))
    def reset(self): pass
    def step(self, actions, outcome): print("stepped", actions[0])
    def observe(self, frame):
        frame.obs[0, 0] = helpers.SCALE + helpers.TABLE[0] + helpers.bonus() + OFFSET + far()
        frame.obs[0, 0] += self.RATE + self.gift + self.shared[0]
"""
SCRIPT = """
import marlcore
env = marlcore.make(Game)
print(env.reset()[0].item())
env.step([[1]])
"""
TOTAL = 111_111.875


def cell(name, text, monkeypatch):
    """Run text as a notebook does: its source is in `linecache` alone."""
    module = type(sys)(name)
    monkeypatch.setitem(sys.modules, name, module)
    monkeypatch.setitem(linecache.cache, f"<{name}>", (0, None, text.splitlines(True), name))
    exec(compile(text, f"<{name}>", "exec"), vars(module))
    return module


def total(game):
    return marlcore.make(game).reset()[0].item()


@pytest.mark.parametrize(
    ("old", "new", "gain"),
    [
        ("SCALE = 1", "SCALE = 2", 1),
        ("[10, 20]", "[20, 20]", 10),
        ("extra=100", "extra=200", 100),
        ("return 1000", "return 2000", 1000),
        ("OFFSET = 10_000", "OFFSET = 20_000", 10_000),
        ("closed(100_000)", "closed(200_000)", 100_000),
        ("RATE = 0.5", "RATE = 1.0", 0.5),
        ("gift=0.25", "gift=0.5", 0.25),
        ("0.125", "0.25", 0.125),
        ("+ OFFSET", "- OFFSET", -20_000),
    ],
)
def test_every_edit_takes_effect(old, new, gain, monkeypatch):
    for before, after, expected in (("", "", TOTAL), (old, new, TOTAL + gain)):
        cell("helpers", HELPERS.replace(before, after), monkeypatch)
        assert total(cell("mine", GAME.replace(before, after), monkeypatch).Game) == expected


def test_values_that_change_while_the_program_runs(monkeypatch, capsys):
    helpers = cell("helpers", HELPERS, monkeypatch)
    game = cell("mine", GAME, monkeypatch).Game
    earlier = marlcore.make(game)
    capsys.readouterr()
    assert total(cell("mine", "\n\n" + GAME, monkeypatch).Game) == TOTAL
    assert "compiling" not in capsys.readouterr().err
    helpers.TABLE[0] += 30
    assert total(game) == TOTAL + 30 and earlier.reset()[0].item() == TOTAL
    assert "marlcore: compiling Game" in capsys.readouterr().err


def test_a_game_without_source_runs(monkeypatch):
    cell("helpers", HELPERS, monkeypatch)
    exec(GAME, names := {"__name__": "__main__"})
    assert np.isclose(total(names["Game"]), TOTAL)


def test_a_cache_that_cannot_be_written(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("MARLCORE_CACHE", str(tmp_path / "file"))
    cell("helpers", HELPERS.replace("SCALE = 1", "SCALE = 7"), monkeypatch)
    assert total(cell("mine", GAME, monkeypatch).Game) == TOTAL + 6


def test_the_cache_is_pruned_and_runs_no_other_users_code(tmp_path, monkeypatch, capsys):
    monkeypatch.setenv("MARLCORE_CACHE", str(tmp_path))
    monkeypatch.setattr(machine_code, "MOST_FILES", 2)
    for scale in (21, 22, 23):
        cell("helpers", HELPERS.replace("SCALE = 1", f"SCALE = {scale}"), monkeypatch)
        total(game := cell("mine", GAME, monkeypatch).Game)
    assert len(list(tmp_path.glob("games/*"))) == 2
    strangers = os.stat_result((0, 0, 0, 0, os.getuid() + 1, 0, 0, 0, 0, 0))
    for fstat, compiles in ((os.fstat, False), (lambda _: strangers, True)):
        capsys.readouterr()
        with monkeypatch.context() as patch:
            patch.setattr(machine_code, "_loaded", {})
            patch.setattr(os, "fstat", fstat)
            assert total(game) == TOTAL + 22
        assert ("compiling" in capsys.readouterr().err) == compiles


class Project:
    def __init__(self, folder):
        self.folder = folder
        (folder / "helpers.py").write_text(HELPERS)
        (folder / "mine.py").write_text(GAME + SCRIPT)

    def start(self, *arguments):
        paths = {"MARLCORE_CACHE": str(self.folder / "cache"), "PYTHONPATH": str(ROOT)}
        command = [sys.executable, "-B", *(arguments or ["mine.py"])]
        pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE, "text": True}
        return subprocess.Popen(command, cwd=self.folder, env=os.environ | paths, **pipes)

    @staticmethod
    def compiled(process, expected=TOTAL):
        out, err = process.communicate()
        assert out == f"{expected}\nstepped 1\n", err
        assert err in ("", "marlcore: compiling Game, which is then cached\n")
        return bool(err)


@pytest.mark.heavy
def test_a_second_process_loads_what_the_first_compiled(tmp_path):
    project = Project(tmp_path)
    assert project.compiled(project.start("-c", "import mine"))
    (tmp_path / "mine.py").rename(tmp_path / "renamed.py")
    assert not project.compiled(project.start("renamed.py"))


@pytest.mark.heavy
def test_processes_that_start_together_an_edit_and_a_damaged_cache(tmp_path):
    project = Project(tmp_path)
    assert any([project.compiled(started) for started in [project.start() for _ in range(4)]])
    assert not project.compiled(project.start())
    for file in tmp_path.rglob("*.nbc"):
        file.write_bytes(file.read_bytes()[:500])
    assert project.compiled(project.start())
    (tmp_path / "helpers.py").write_text(HELPERS.replace("return 1000", "return 2000"))
    assert project.compiled(project.start(), TOTAL + 1000)


def test_python_needs_no_numba(tmp_path):
    (project := Project(tmp_path)).folder.joinpath("mine.py").write_text(GAME)
    script = f"""
import sys
sys.modules["numba"] = sys.modules["llvmlite"] = None
from mine import Game
{SCRIPT.replace("make(Game)", "make(Game, compile=False)")}
marlcore.make(Game)"""
    out, err = project.start("-c", script).communicate()
    assert out == f"{TOTAL}\nstepped 1\n" and "ImportError: a JitGame needs Numba" in err
