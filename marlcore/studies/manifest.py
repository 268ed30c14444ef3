"""A study's folder: the list of its runs, and where each of them lies. See docs/studies.md."""

from __future__ import annotations

import hashlib
import json
import re
from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

from marlcore.rollouts.archive import replacing
from marlcore.studies.records import Recipe

#: It is not a .json, as marl-eval's merge takes each of those for results.
MANIFEST = "study.jsonl"
REPORT = "report"
FORMAT, VERSION = "marlcore-study", 1
MAX_RUNS = 10_000
_MAX_FOLDER_LENGTH = 80
_FOLDER = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.=,~-]*")


@dataclass(frozen=True)
class Cell:
    """The seeds of one method on one task. They lie in `folder`, which is `TASK/METHOD`."""

    task: str
    method: str
    folder: str
    seeds: list[int]
    recipe: Recipe

    def run_folder(self, study: Path, seed: int) -> Path:
        return study / self.folder / f"seed-{seed}"


def write_manifest(study: Path, cells: Sequence[Cell]) -> None:
    lines = [{"format": FORMAT, "version": VERSION}, *map(asdict, cells)]
    with replacing(study / MANIFEST) as unfinished:
        unfinished.write_text("".join(f"{json.dumps(line)}\n" for line in lines), encoding="utf-8")


def read_manifest(study: Path) -> list[Cell]:
    """No cells if the folder has no study."""
    if not (path := study / MANIFEST).exists():
        return []
    try:
        first, *rest = map(json.loads, path.read_bytes().splitlines())
        if (first["format"], first["version"]) != (FORMAT, VERSION):
            raise ValueError(f"it is {first}, and this release reads version {VERSION}")
        cells = [Cell(**entries) for entries in rest]
        for cell in cells:
            if not all(map(_FOLDER.fullmatch, cell.folder.split("/"))):
                raise ValueError(f"no study has the folder {cell.folder!r}")
            kinds = [type(value) for value in (cell.task, cell.method, cell.recipe, *cell.seeds)]
            if kinds != [str, str, dict] + [int] * len(cell.seeds):
                raise ValueError(f"the entry for {cell.folder} is damaged")
        if sum(len(cell.seeds) for cell in cells) > MAX_RUNS:
            raise ValueError(f"it lists more than {MAX_RUNS:,} runs")
    except (ValueError, LookupError, TypeError, AttributeError, RecursionError) as error:
        raise ValueError(f"{path} cannot be read: {error!s:.300}") from None
    return cells


def folder_names(names: Collection[str], parent: Path) -> dict[str, str]:
    """A folder within `parent` for each name, which stays its own when other names are added.

    A plain name is kept, with commas for its spaces. Any other ends in a digest, as do names that
    differ only in case, which some file systems cannot tell apart.
    """
    present = {path.name for path in parent.glob("*/")}
    plain = {name: name.replace(" ", ",") for name in names}
    uses = Counter(folder.lower() for folder in {*plain.values(), *present})
    folders = {}
    for name, folder in plain.items():
        digest = hashlib.sha256(name.encode()).hexdigest()[:10]
        words = "-".join(re.findall(r"[A-Za-z0-9][A-Za-z0-9_.=]*", name)) or "x"
        marked = f"{words[:_MAX_FOLDER_LENGTH]}~{digest}"
        is_safe = re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_.= -]*", name) and not name.endswith(".")
        is_safe = is_safe and len(name) <= _MAX_FOLDER_LENGTH
        is_free = folder in present or uses[folder.lower()] == 1
        is_free &= folder.lower() not in (MANIFEST, REPORT) and marked not in present
        folders[name] = folder if is_safe and is_free else marked
    return folders
