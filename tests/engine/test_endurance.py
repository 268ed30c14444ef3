"""The short forms of the chaos script and the soak, each in a process of its own."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tests.support.chaos", "--faults", "16"], "16 faults"),
        (["tests.support.soak", "--minutes", "0.1"], "calls"),
    ],
    ids=["chaos", "soak"],
)
def test_short_form(arguments, words):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert words in done.stdout
