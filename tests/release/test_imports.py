"""Imports point down, and the front of the package loads nothing large."""

import ast
import os
import re
import subprocess
import sys
from pathlib import Path

import marlcore

PACKAGE = Path(marlcore.__file__).parent
#: From the top down, as in docs/architecture.md. Each may import only from the lines below its own.
FLOORS = """
    __main__
    cli
    studies
    training
    rollouts wrappers testing
    __init__ toolkit opening
    games batched registration
    compiled python_envs
    concatenation learnt
    padding
    wrapper
    engine
    layout kernels
    _ext catalogue machine
    validation
    errors
"""
DEPTHS = {name: depth for depth, line in enumerate(FLOORS.splitlines()) for name in line.split()}
#: The compiled code reads spaces and trees through these.
PLAIN = ("marlcore.layout.trees", "marlcore.layout.spaces")
#: These name what is above them in a table of plug-ins, for others to import when it is asked for.
TABLES = ("catalogue.py", "registration.py")


def sources(folder=PACKAGE):
    files = [Path(d, n) for d, _, names in os.walk(folder, followlinks=True) for n in names]
    assert files
    return [file for file in files if file.suffix in (".py", ".pyx", ".pxd")]


def imports_of(file):
    """Every name of ours that the file imports, by a statement or by a string."""
    text = file.read_text()
    if file.suffix != ".py":
        return re.findall(r"^ *(?:from|c?import) (marlcore[\w.]*)", text, re.M)
    names, is_table = [], file.name in TABLES
    for node in ast.walk(ast.parse(text)):
        if isinstance(node, ast.Import):
            names += [alias.name for alias in node.names]
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, f"{file} has a relative import"
            names += [f"{node.module}.{alias.name}" for alias in node.names]
        elif isinstance(node, ast.Constant) and isinstance(node.value, str) and not is_table:
            names += re.findall(r"^marlcore\.\w+\.[\w.]*(?=:|$)", node.value)
    assert not any(name.startswith("python_wrappers") for name in names), file
    return [name for name in names if name.startswith("marlcore.")]


def test_imports_point_down():
    upward = []
    for file in sources():
        package = Path(file.relative_to(PACKAGE).parts[0]).stem
        for name in imports_of(file):
            target = name.split(".")[1]
            target = "__init__" if target in (*marlcore.__all__, "__version__") else target
            is_plain = package == "_ext" and name.startswith(PLAIN)
            if not (target == package or DEPTHS[target] > DEPTHS[package] or is_plain):
                upward.append(f"{file.relative_to(PACKAGE)} imports {name}")
    assert not upward


def test_importing_loads_no_large_library():
    code = "import sys, marlcore.wrappers; print(*sys.modules)"
    loaded = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True).stdout
    assert "marlcore.wrappers" in loaded.split()
    assert not {"torch", "numba", "pygame", "zmq", "ray", "scipy", "PIL"} & set(loaded.split())
