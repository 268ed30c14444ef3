"""Studies whose runs take a moment."""

from pathlib import Path

import numpy as np

SMALL = {"steps": 256, "num_envs": 8, "horizon": 8, "eval_every": 64, "eval_episodes": 2}
SMALL |= {"hidden": 8, "critic_hidden": 8, "epochs": 1, "minibatches": 1}
NETWORK, PAUSE = "tests.studies.mishaps:Network", "tests.studies.mishaps:pause"


def study(**entries):
    return SMALL | {"task": [{"env": "spread"}], "method": {"MAPPO": {}}} | entries


def weights(folder):
    with np.load(Path(folder, "checkpoint.npz")) as arrays:
        found = {key: arrays[key].tobytes() for key in arrays if key.startswith("algorithm")}
    assert found
    return found


def scorings():
    """The pid and the steps of each that `pause` has seen."""
    lines = Path("scorings").read_text().splitlines() if Path("scorings").exists() else []
    return [tuple(map(int, line.split())) for line in lines]
