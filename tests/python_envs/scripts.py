"""Runs a user's script, without a `__main__` guard, in a process of its own."""

import os
import subprocess
import sys
import textwrap

from tests.conftest import ROOT


def start_script(folder, text, *arguments):
    """The script prints lines for the test to wait on."""
    (folder / "script.py").write_text(textwrap.dedent(text))
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONHASHSEED"}
    return subprocess.Popen(
        [sys.executable, "-u", folder / "script.py", *arguments],
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        text=True,
        env=inherited | {"PYTHONPATH": os.pathsep.join([str(ROOT), *sys.path])},
        start_new_session=True,
    )


def run_script(folder, text, *arguments):
    """The lines that it prints. It must end well."""
    with start_script(folder, text, *arguments) as process:
        out, err = process.communicate(timeout=100)
    assert process.returncode == 0, err
    return out.splitlines()
