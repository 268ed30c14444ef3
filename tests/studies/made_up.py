"""Folders of runs with chosen scores, written without torch."""

import json

import numpy as np

from marlcore.studies.manifest import Cell, folder_names, write_manifest

#: Five seeds on each of three tasks, with ties within a task and between the methods.
SCORES = {
    "near": {"A": [12.0, 15.5, 9.0, 14.0, 14.0], "B": [14.0, 18.0, 16.5, 11.0, 19.0]},
    "far": {"A": [-30.0, -22.0, -41.0, -25.0, -28.0], "B": [-20.0, -35.0, -18.0, -24.0, -21.0]},
    "wide": {"A": [310.0, 120.0, 280.0, 450.0, 90.0], "B": [300.0, 500.0, 410.0, 150.0, 380.0]},
}


def settings_of(**given):
    return {"algorithm": "mappo", "steps": 300, "score": "mean"} | given


def write_run(folder, score, /, seed=0, task="game", method="MAPPO", curve=None, **settings):
    """A score of None leaves it unfinished. The curve has a scoring every 100 steps."""

    def point(index, value):
        episodes = [] if value != value else [value - 0.25, value + 0.25]
        metrics = {"score": episodes, "length": [5, 7]}
        return {"steps": 100 * index, "seconds": index * (1 + seed / 10), "metrics": metrics}

    curve = [score - 4, score - 1, score - 2] if curve is None else curve
    header = {
        "format": "marlcore-checkpoint", "version": 2, "env": "game", "env_settings": {},
        "seed": seed, "settings": settings_of(**settings), "steps": 100 * len(curve), "seconds": 3,
        "labels": {"suite": "game", "task": task, "method": method},
        "curve": [point(index, value) for index, value in enumerate(curve, 1)],
        "final": None if score is None else point(len(curve), score),
    }  # fmt: skip
    folder.mkdir(parents=True, exist_ok=True)
    np.savez(folder / "checkpoint.npz", header=np.frombuffer(json.dumps(header).encode(), np.uint8))


def write_study(out, scores=SCORES):
    cells, tasks = [], folder_names(scores, out)
    for task, methods in scores.items():
        for method, name in folder_names(methods, out).items():
            seeds, recipe = list(range(len(methods[method]))), {"env": "game"} | settings_of()
            cells.append(Cell(task, method, f"{tasks[task]}/{name}", seeds, recipe))
            for seed, score in enumerate(methods[method]):
                write_run(cells[-1].run_folder(out, seed), score, seed, task, method)
    write_manifest(out, cells)
    return out
