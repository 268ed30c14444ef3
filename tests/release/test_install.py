"""The wheel, the sdist, a git URL and a zip each work in an empty environment of their own."""

import os
import shutil
import subprocess
import sys
import tomllib
import zipfile

import pytest

from tests.conftest import ROOT
from tests.release.test_docs import code_of

pytestmark = pytest.mark.timeout(900)
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
LIGHT_EXTRAS = "pettingzoo", "window", "video", "remote", "ray", "racing", "f1tenth", "jit"
TORCH_EXTRAS = "torch", "sb3", "torchrl"
TOOLS = "pytest", "pytest-timeout", "psutil", "pyyaml", "pillow", "scipy"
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


def floors(*requirements):
    """Each as a pin of the oldest version that it admits."""
    pins = [r.split(",")[0].replace(">=", "==") for r in requirements if "marlcore[" not in r]
    assert all("==" in pin for pin in pins), f"one of {requirements} declares no floor"
    return pins


def floors_of_extras(*names):
    extras = PROJECT["project"]["optional-dependencies"]
    return floors(*PROJECT["project"]["dependencies"], *(r for n in names for r in extras[n]))


def test_the_extras_declare_floors_that_agree():
    pins = set(floors_of_extras(*LIGHT_EXTRAS, *TORCH_EXTRAS))
    assert len({pin.split("==")[0] for pin in pins}) == len(pins)


def run_tests(folder, python, *arguments):
    for name in ("tests", "docs"):
        shutil.copytree(ROOT / name, folder / name)
    for name in ("pyproject.toml", "README.md"):
        shutil.copy(ROOT / name, folder)
    run(folder, python, "-m", "pytest", "-q", *arguments)


@pytest.mark.release
def test_the_oldest_build_tools(wheel, tmp_path):
    # setuptools 77.0.0 was never published.
    tools = [p.replace("==77", "==77.0.1") for p in floors(*PROJECT["build-system"]["requires"])]
    python = install(tmp_path, *tools)
    pip = [sys.executable, "-m", "pip", "--python", python, "install", "--no-build-isolation"]
    run(tmp_path, *pip, next(wheel.parent.glob("*.tar.gz")))
    run(tmp_path, python, "-c", MAIN_JOB)


@pytest.mark.release
def test_the_oldest_supported_versions(wheel, tmp_path):
    envs = ["gym", "lbforaging", "rware"]
    python = install(tmp_path, wheel, *floors_of_extras(*LIGHT_EXTRAS), *TOOLS, *envs)
    run(tmp_path, python, "-c", code_of(ROOT / "README.md"))
    files = ["engine", "testing", "python_envs", "compiled/test_engine.py"]
    files += [f"wrappers/{file.name}" for file in ROOT.glob("tests/wrappers/test_*.py")]
    files += ["wrappers/remote/test_remote.py", "wrappers/rendering/test_recording.py"]
    files += ["wrappers/rendering/test_window.py", "wrappers/f1tenth/test_f1tenth_server.py"]
    files += ["games/particles/test_same_game.py", "games/racing/test_racing_files.py"]
    options = ["-m", "not heavy and not release"]
    for needs_more_envs in ("test_real_envs.py", "test_other_peoples_envs.py"):
        options += ["--ignore", f"tests/python_envs/{needs_more_envs}"]
    run_tests(tmp_path, python, *options, *(f"tests/{name}" for name in files))


@pytest.mark.release
def test_the_oldest_trainers(wheel, tmp_path):
    """With the tests' own torch, as PyPI's older ones are CUDA builds of several GB."""
    oldest = [p for p in floors_of_extras("pettingzoo", *TORCH_EXTRAS) if p[:7] != "torch=="]
    python = install(tmp_path, wheel, *PROJECT["dependency-groups"]["torch"], *oldest, *TOOLS)
    files = [f"tests/wrappers/adapters/test_to_{name}.py" for name in ("sb3", "torch", "torchrl")]
    run_tests(tmp_path, python, *files)
