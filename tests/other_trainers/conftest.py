import re

import pytest

from tests.conftest import ROOT


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def run_manual():
    """Runs that section's last block of docs/other-trainers.md, and returns its names."""

    def run(heading):
        page = (ROOT / "docs/other-trainers.md").read_text()
        section = re.search(rf"^#+ {heading}\n(.*?)^##", page, re.M | re.S)[1]
        code = re.findall(r"^```\{\.python \.no-run\}\n(.*?)^```", section, re.M | re.S)[-1]
        exec(code, names := {"__name__": "__main__"})
        return names

    return run
