"""`sweep` on a real Ray cluster, all of whose nodes are on this machine's loopback."""

import os
import signal
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import psutil
import pytest

pytest.importorskip("torch")
ray = pytest.importorskip("ray")

from marlcore.studies import ray_pool, sweep  # noqa: E402
from tests.studies.small import PAUSE, scorings, study, weights  # noqa: E402
from tests.support.waiting import until  # noqa: E402
from tests.wrappers.remote.test_remote_ray import (  # noqa: E402, F401
    cluster,
    nothing_leaves_the_machine,
    private_ray,
)

pytestmark = pytest.mark.heavy


@pytest.mark.timeout(400)
def test_a_run_outlives_its_worker_and_then_its_node(cluster, tmp_path, monkeypatch):  # noqa: F811
    monkeypatch.chdir(tmp_path)
    table = study(callback=PAUSE, eval_every=128, steps=512)
    (unbroken,) = sweep(table, "unbroken")
    Path("scorings").unlink()
    Path("hold").write_text("128 256")

    def kill():
        try:
            until(lambda: len(scorings()) == 1, 150)
            os.kill(scorings()[0][0], signal.SIGKILL)
            until(lambda: len(scorings()) == 2, 150)
            parents = {parent.pid for parent in psutil.Process(scorings()[1][0]).parents()}
            raylets = {n.all_processes["raylet"][0].process.pid: n for n in cluster.worker_nodes}
            (pid,) = parents & set(raylets)
            cluster.remove_node(raylets[pid], allow_graceful=False)
            until(lambda: len(scorings()) > 2, 150)
        finally:
            Path("hold").unlink()

    with ThreadPoolExecutor(1) as thread:
        killing = thread.submit(kill)
        (folder,) = sweep(table, "s", ray=cluster.address)
        killing.result()
    assert [steps for _, steps in scorings()] == [128, 256, 384, 512]
    assert len({pid for pid, _ in scorings()}) == 3
    assert weights(folder) == weights(unbroken) and not ray.is_initialized()


def test_a_node_that_lacks_the_folder_says_so(tmp_path):
    ending = ray_pool._on_a_node(b"", tmp_path / "study.jsonl", str(tmp_path), [], 1)
    assert ending.kind == "failed" and "a folder that nodes share" in ending.error
