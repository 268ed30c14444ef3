"""docs/own-game.md, followed as it is written."""

import re
import runpy
import sys

import pytest

from marlcore.cli import main
from tests.conftest import ROOT

PAGE = (ROOT / "docs/own-game.md").read_text()
GAME, PLAY, PORT = re.findall(r"^```\{.python .no-run\}\n(.*?)^```", PAGE, re.M | re.S)


@pytest.mark.heavy
def test_from_an_empty_file_to_a_video(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    (tmp_path / "coins.py").write_text(GAME)
    try:
        exec(PLAY, {})
        assert not main(re.search(r"^marlcore (watch .*)", PAGE, re.M)[1].split())
    finally:
        sys.modules.pop("coins", None)
    assert (tmp_path / "coins.mp4").stat().st_size


@pytest.mark.filterwarnings("ignore:Your environment should override")
def test_the_port_and_what_compare_says_of_a_slip(tmp_path):
    (file := tmp_path / "port.py").write_text(PORT.replace("1000,", "100,"))
    runpy.run_path(str(file))
    slip = PORT.replace("[i] else -0.1", "[i] else -0.2").replace("1000,", "9, compile=False,")
    with pytest.raises(AssertionError) as caught:
        exec(slip, {"__name__": "slip"})
    assert str(caught.value) in PAGE
