"""Runs the code in the README and the docs. A page's blocks share one process and a temp folder."""

import re
import subprocess
import sys

import pytest

from tests.conftest import ROOT

HEAVY = re.compile(r"torch|stable_baselines3|to_sb3|distribute\(")


def code_of(page):
    return "\n".join(re.findall(r"^```python\n(.*?)^```", page.read_text(), re.M | re.S))


def pages():
    for page in [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]:
        if code := code_of(page):
            marks = [pytest.mark.heavy] if HEAVY.search(code) else []
            yield pytest.param(code, id=str(page.relative_to(ROOT)), marks=marks)


@pytest.mark.parametrize("code", list(pages()))
def test_page(code, tmp_path):
    (tmp_path / "page.py").write_text(code)
    done = subprocess.run([sys.executable, "page.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == 0, done.stdout + done.stderr
