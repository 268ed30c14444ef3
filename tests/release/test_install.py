"""The wheel, the sdist, a git URL and a zip each work in an empty environment of their own."""

import os
import shutil
import subprocess
import sys
import zipfile

import pytest

from tests.conftest import ROOT
from tests.release.test_docs import code_of

pytestmark = pytest.mark.timeout(900)
MAIN_JOB = """
import marlcore, marlcore.wrappers, sys
from marlcore._ext.wrappers.compaction import PATH
from marlcore.compiled.registry import game_names
from marlcore.testing import check_env
assert marlcore.__file__.startswith(sys.prefix)
check_env("CartPole-v1", 30, num_workers=2)
for game in set(game_names()) - {"racing"}:  # which needs an extra
    check_env(marlcore.wrappers.AliveFirst(marlcore.make(game, 40)), 10)
print(PATH)
"""


def run(folder, *command):
    settings = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}
    done = subprocess.run(command, cwd=folder, env=settings, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def install(folder, *requirements):
    run(folder, sys.executable, "-m", "venv", "--without-pip", "venv")
    python = folder / "venv/bin/python"
    run(folder, sys.executable, "-m", "pip", "--python", python, "install", *requirements)
    return python


def check_installation(folder, requirement):
    python = install(folder, requirement)
    run(folder, python, "-c", MAIN_JOB)
    assert "racing" in run(folder, python.with_name("marlcore"), "list")
    run(folder, sys.executable, "-m", "pip", "--python", python, "install", "mpe2")
    run(folder, python, "-c", code_of(ROOT / "README.md"))
    spread = ["mpe2.simple_spread_v4:parallel_env", "--num-envs", "4", "--rounds", "1"]
    assert "Recommended" in run(folder, python.with_name("marlcore"), "bench", *spread)


@pytest.mark.heavy
def test_the_wheel(wheel, tmp_path):
    names = zipfile.ZipFile(wheel).namelist()
    assert {name.split("/")[0] for name in names} == {
        "marlcore",
        wheel.name.split("-cp")[0] + ".dist-info",
    }
    for name in (
        "py.typed",
        "_ext/game.pxd",
        "_ext/runner.pyi",
        "wrappers/f1tenth/simulator.proto",
        "wrappers/f1tenth/simulator.json",
        "training/tuned/battle.toml",
    ):
        assert f"marlcore/{name}" in names
    assert sys.platform != "linux" or "manylinux" in wheel.name
    check_installation(tmp_path, wheel)


@pytest.mark.release
def test_the_sdist(wheel, tmp_path):
    check_installation(tmp_path, next(wheel.parent.glob("*.tar.gz")))


@pytest.mark.release
def test_a_git_url(tmp_path):
    check_installation(tmp_path, f"git+{ROOT.as_uri()}")


@pytest.mark.release
def test_a_zip_of_the_repository(tmp_path):
    run(ROOT, "git", "archive", "--prefix=marlcore/", "--output", tmp_path / "main.zip", "HEAD")
    check_installation(tmp_path, tmp_path / "main.zip")


def test_the_wrappers_are_packaged_when_the_symlink_has_become_a_file(tmp_path):
    """That is what pip makes of it in a zip. This builds the Python files alone."""
    skipped = shutil.ignore_patterns("*.so", "__pycache__")
    for name in ("marlcore", "python_wrappers"):
        shutil.copytree(ROOT / name, tmp_path / name, symlinks=True, ignore=skipped)
    for name in ("setup.py", "pyproject.toml", "MANIFEST.in", "README.md"):
        shutil.copy(ROOT / name, tmp_path)
    (tmp_path / "marlcore/wrappers").unlink()
    (tmp_path / "marlcore/wrappers").write_text("../python_wrappers")
    build = [sys.executable, "setup.py", "--quiet", "build_py", "--build-lib", "built"]
    run(tmp_path, "env", "MARLCORE_BUILT=1", *build)
    for name in ("__init__.py", "remote/wire/values.py", "f1tenth/simulator.json"):
        assert (tmp_path / "built/marlcore/wrappers" / name).is_file()


@pytest.mark.release
@pytest.mark.skipif(not shutil.which("qemu-x86_64"), reason="needs qemu-user")
def test_the_wheel_on_a_cpu_without_avx(wheel, tmp_path, monkeypatch):
    monkeypatch.delenv("OPENBLAS_CORETYPE", raising=False)  # it could force AVX on NumPy
    python = install(tmp_path, f"{wheel}[racing]")
    racing = "check_env(marlcore.make('racing', 2), 3)"
    job = MAIN_JOB.replace("num_workers=2", "num_workers=0") + racing
    assert run(tmp_path, "qemu-x86_64", "-cpu", "Nehalem", python, "-c", job) == "portable\n"


@pytest.mark.release
def test_the_oldest_supported_versions(wheel, tmp_path):
    oldest = ["numpy==1.26.0", "gymnasium==1.1.0", "cloudpickle==2.2.0"]
    tools = ["pytest", "pytest-timeout", "psutil", "pyyaml", "pillow", "pyzmq", "scipy"]
    envs = ["gym", "mpe2", "lbforaging", "rware"]
    python = install(tmp_path, f"{wheel}[jit]", *oldest, *tools, *envs)
    shutil.copytree(ROOT / "tests", tmp_path / "tests")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    core = ["engine", "testing", "python_envs", "compiled/test_engine.py"]
    files = [*core, *(f"wrappers/{file.name}" for file in ROOT.glob("tests/wrappers/test_*.py"))]
    options = ["-q", "-m", "not heavy"]
    for needs_more_envs in ("test_real_envs.py", "test_other_peoples_envs.py"):
        options += ["--ignore", f"tests/python_envs/{needs_more_envs}"]
    run(tmp_path, python, "-m", "pytest", *options, *(f"tests/{name}" for name in files))
