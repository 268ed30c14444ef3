"""The short forms of the chaos script, the soak and the kills, each in a process of its own."""

import subprocess
import sys

import pytest

from tests.conftest import ROOT


@pytest.mark.long
@pytest.mark.timeout(300)
@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        (["tests.support.chaos", "--faults", "16"], "16 faults"),
        (["tests.support.soak", "--minutes", "0.1"], "calls"),
        pytest.param(
            ["tests.support.kills", "--kills", "6"], "were alike", marks=pytest.mark.heavy
        ),
    ],
    ids=["chaos", "soak", "kills"],
)
def test_short_form(arguments, words):
    done = subprocess.run(
        [sys.executable, "-m", *arguments], cwd=ROOT, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    assert words in done.stdout
