"""Jobs as Ray tasks. Every node must see the study's folder at the same path."""

from __future__ import annotations

import contextlib
import dataclasses
import os
import sys
import time
from functools import partial
from pathlib import Path
from typing import Any

from marlcore import machine
from marlcore.studies.jobs import Ending, Job, carry_out, failure, leave_on_signals
from marlcore.training.runs.processes import shipped, unshipped
from marlcore.wrappers.remote.cluster import kept_local

try:
    import ray
except ModuleNotFoundError as error:
    raise ImportError("--ray needs Ray: in marlcore's clone, run pip install '.[ray]'") from error

RETRIES = 5  # of a run whose worker or node is lost
_LEAST_QUEUED = 16  # waiting runs make an empty autoscaling cluster start nodes


class RayPool:
    """Uses the cluster at `address`, or the one that this program has joined already.

    "local" starts one on this machine's loopback. `marker` is a file that the nodes must see.
    """

    def __init__(self, address: str, marker: Path) -> None:
        self._marker, self._has_joined = marker.absolute(), not ray.is_initialized()
        if self._has_joined and address == "local":
            with kept_local():
                ray.init("local", include_dashboard=False)
        elif self._has_joined:
            ray.init(address)
        # A worker takes one run, so that nothing of it reaches the next.
        self._task = ray.remote(max_calls=1, max_retries=RETRIES)(_on_a_node)
        self._running: dict[Any, Job] = {}

    def has_room_for(self, job: Job) -> bool:
        return len(self._running) < max(2 * ray.cluster_resources().get("CPU", 0), _LEAST_QUEUED)

    def start(self, job: Job) -> None:
        work = shipped(partial(carry_out, dataclasses.replace(job, folder=job.folder.absolute())))
        gpus = int(job.device.startswith("cuda"))
        task = self._task.options(num_cpus=job.processes, num_gpus=gpus, name=str(job.folder))
        paths = [os.path.abspath(path) for path in sys.path]
        self._running[task.remote(work, self._marker, os.getcwd(), paths, job.processes)] = job

    def wait(self, seconds: float) -> list[tuple[Job, Ending]]:
        if not self._running:
            time.sleep(seconds)
            return []
        endings = []
        for reference in ray.wait(list(self._running), timeout=seconds)[0]:
            try:
                ending = ray.get(reference)
            except ray.exceptions.RayError as error:
                ending = failure(error)
            endings.append((self._running.pop(reference), ending))
        return endings

    def close(self) -> None:
        for reference in self._running:
            ray.cancel(reference)
        if self._has_joined:
            ray.shutdown()


def _on_a_node(work: bytes, marker: Path, folder: str, paths: list[str], cpus: int) -> Ending:
    if not marker.exists():
        node = os.uname().nodename
        return Ending("failed", f"{node} has no {marker}; a study needs a folder that nodes share")
    with contextlib.suppress(OSError):
        os.chdir(folder)
    sys.path += [path for path in paths if path not in sys.path]
    machine.keep_to_cpus(cpus)
    leave_on_signals()
    try:
        return unshipped(work)()
    except Exception as error:
        return failure(error)
    except SystemExit:  # its node is being drained, and Ray retries only a worker that has died
        os._exit(1)
