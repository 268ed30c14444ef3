"""A report beside rliable and marl-eval, which $RLIABLE_PYTHON has. See `make test-reports`."""

import json
import os
import subprocess

import numpy as np
import pytest

from marlcore.studies import estimates, report
from marlcore.studies.gathering import gather
from marlcore.studies.summary import Summary
from tests.studies.made_up import SCORES, write_run, write_study

PEERS = """
import json, sys
import numpy as np
from marl_eval.utils import data_processing_utils as marl_eval
from rliable import library, metrics

np.random.seed(0)
data = marl_eval.data_process_pipeline(json.load(open(sys.argv[1])), ["score"])
finals, curves = marl_eval.create_matrices_for_rliable(data, "game", ["score"])
scores = finals["mean_norm_score"]
first, second = scores.values()
iqm = lambda matrix: np.array([metrics.aggregate_iqm(matrix)])
found = {
    "iqm": library.get_interval_estimates(scores, iqm, reps=5000),
    "improvement": library.get_interval_estimates(
        {"pair": (second, first)}, metrics.probability_of_improvement, reps=1000
    ),
    "profile": library.create_performance_profile(scores, [0.2, 0.5, 0.8], reps=1000),
    "curves": {name: curve.shape for name, curve in curves["mean_norm_score"].items()},
}
print(json.dumps(found, default=np.ndarray.tolist))
"""


def peers_on(made):
    command = [os.environ["RLIABLE_PYTHON"], "-c", PEERS, made.folder / "marl-eval.json"]
    return json.loads(subprocess.run(command, stdout=subprocess.PIPE, check=True).stdout)


def test_the_figures_are_theirs(tmp_path):
    made = report(write_study(tmp_path))
    theirs, summary = peers_on(made), Summary(gather([tmp_path])[0])
    print(theirs)
    for method, ours in made.data["methods"].items():
        (value,), bounds = (part[method.lower()] for part in theirs["iqm"])
        assert ours["iqm"] == pytest.approx(value, abs=1e-6)
        assert ours["interval"] == pytest.approx(np.ravel(bounds), abs=0.015)
        shares = estimates.profile(summary.scaled[method], np.array([0.2, 0.5, 0.8]))
        value, bounds = (np.array(part[method.lower()]) for part in theirs["profile"])
        assert shares.value == pytest.approx(value)
        assert np.array(shares[1:]) == pytest.approx(bounds, abs=1 / 15 + 1e-9)  # one run
    ours = made.data["methods"]["B"]["improvement_over"]["A"]
    value, bounds = (part["pair"] for part in theirs["improvement"])
    assert ours["probability"] == pytest.approx(value)
    assert ours["interval"] == pytest.approx(np.ravel(bounds), abs=0.03)


def test_they_read_a_ragged_study(tmp_path):
    write_study(tmp_path, {task: {"a,b": s["A"], "A,b": s["B"]} for task, s in SCORES.items()})
    runs = sorted(tmp_path.glob("near/*/seed-*"))
    (runs[0] / "checkpoint.npz").unlink()
    write_run(runs[1], 3.0, 1, "near", curve=[1.0])
    write_run(runs[7], 3.0, 2, "near", curve=[1.0, 2.0, 3.0, 4.0, 5.0])
    assert peers_on(report(tmp_path))["curves"] == {"a;b": [4, 3, 5], "a;b (2)": [4, 3, 5]}
