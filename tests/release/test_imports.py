"""Imports point down, and the wrappers use only what an outsider's could."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import marlcore

PACKAGE = Path(marlcore.__file__).parent
#: A module may import those of its own layer or a lower one. The rest of `marlcore` is layer 1.
LAYERS = {
    "_ext": 0, "wrappers": 2, "rollouts": 2, "training": 3, "studies": 4, "cli": 5, "__main__": 5,
    "registration": 3,  # names an adapter to Gymnasium; only the package's front imports it
    "__init__": 3,
}  # fmt: skip
#: The compiled code uses these plain modules, which import no other layer.
PLAIN = ("marlcore.layout.trees", "marlcore.layout.spaces", "marlcore.errors")
#: All that `marlcore.wrappers` may import: public names, its own kernels, and the games that the
#: StarCraft and F1TENTH backends are built on.
PUBLIC = (
    "marlcore.wrappers", "marlcore.toolkit", "marlcore.kernels", "marlcore._ext.wrappers",
    "marlcore.games", "marlcore._ext.games", "marlcore._ext.trees",
)  # fmt: skip


def sources(folder=PACKAGE):
    files = [Path(d, n) for d, _, names in os.walk(folder, followlinks=True) for n in names]
    assert files
    return [file for file in files if file.suffix in (".py", ".pyx", ".pxd")]


def imports_of(file):
    """Every name of ours that the file imports, by a statement or by a string."""
    text = file.read_text()
    if file.suffix != ".py":
        return re.findall(r"^ *(?:from|c?import) (marlcore[\w.]*)", text, re.M)
    names = []
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str):
            names += re.findall(r"^marlcore\.\w+\.[\w.]*(?=:|$)", node.value)
    assert not any(name.startswith("python_wrappers") for name in names), file
    return [name for name in names if name.startswith("marlcore.")]


def test_imports_point_down():
    for file in sources():
        own = LAYERS.get(Path(file.relative_to(PACKAGE).parts[0]).stem, 1)
        for name in imports_of(file):
            theirs = LAYERS.get(name.split(".")[1], 1)
            is_plain = own == 0 and name.startswith(PLAIN)
            assert theirs <= own or is_plain, f"{file} imports {name}"


def test_the_wrappers_use_the_public_face():
    for file in sources(PACKAGE / "wrappers"):
        for name in imports_of(file):
            is_front = name.removeprefix("marlcore.") in marlcore.__all__
            assert is_front or name.startswith(PUBLIC), f"{file} imports {name}"
        assert not re.findall(r"\b(?:env|batch)\._[a-z]\w*", file.read_text()), file


def test_importing_loads_no_large_library():
    code = "import sys, marlcore.wrappers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "marlcore.wrappers" in loaded.split()
    assert not {"torch", "numba", "pygame", "zmq", "ray", "scipy", "PIL"} & set(loaded.split())
