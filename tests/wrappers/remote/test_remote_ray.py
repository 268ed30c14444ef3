"""`distribute` on real Ray clusters, all of whose nodes are on this machine's loopback."""

import os
import signal
import tempfile
import time

import numpy as np
import pytest

ray = pytest.importorskip("ray")

from ray._private import services  # noqa: E402
from ray.cluster_utils import Cluster  # noqa: E402

import marlcore  # noqa: E402
from marlcore import EnvError  # noqa: E402
from marlcore.wrappers.remote import connect, distribute  # noqa: E402
from marlcore.wrappers.remote.cluster import kept_local  # noqa: E402
from tests.support.servers import ROOT, Counter, assert_plays_alike, battles  # noqa: E402

pytestmark = [pytest.mark.heavy, pytest.mark.filterwarnings("ignore:restarting")]


@pytest.fixture(autouse=True, scope="module")
def private_ray():
    """Ray's files stay apart from any other Ray's, and its workers find the tests."""
    # Not tmp_path, which is too long for Unix sockets.
    with tempfile.TemporaryDirectory() as folder, pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setenv("RAY_TMPDIR", folder)
        monkeypatch.setenv("HOME", folder)  # for Ray's token, which a process reads only once
        monkeypatch.setenv("PYTHONPATH", str(ROOT), prepend=os.pathsep)
        monkeypatch.delenv("RAY_ADDRESS", raising=False)
        yield


@pytest.fixture(autouse=True)
def nothing_leaves_the_machine(monkeypatch):
    """Should `kept_local` stop working, the test fails before Ray asks any other address."""
    for name in ("start_api_server", "node_ip_address_from_perspective"):
        monkeypatch.setattr(services, name, lambda *_, name=name, **__: pytest.fail(name))


@pytest.fixture
def cluster():
    """A head that takes no shards, and two nodes. It ends the processes that it started."""
    quick = {"health_check_initial_delay_ms": 0, "health_check_period_ms": 200}
    with kept_local():
        nodes = Cluster()
        try:
            nodes.add_node(num_cpus=0, include_dashboard=False, _system_config=quick)
            for _ in range(2):
                nodes.add_node(num_cpus=2)
            yield nodes
        finally:
            ray.shutdown()
            nodes.shutdown()


def step_until(env, wanted):
    deadline = time.monotonic() + 60
    while not wanted(info := env.step(env.sample_actions())[4]):
        assert time.monotonic() < deadline
        time.sleep(0.02)
    return info


def test_a_node_is_killed_during_the_run(cluster):
    def factory():  # a closure, which only Ray's code shipping can bring to the nodes
        env = Counter()
        env.node, env.pid = ray.get_runtime_context().get_node_id(), os.getpid()
        return env

    options = {"on_error": "restart", "timeout": 3, "expose": ["node", "pid", "gain"]}
    with (
        distribute(factory, 5, 2, address=cluster.address, **options) as env,
        marlcore.vectorize(Counter, 5, num_workers=0) as local,
    ):
        assert_plays_alike(env, local, 10)
        address = env._members[0].peer.connection.address
        assert address.startswith("tcp://127.0.0.1:")
        with pytest.raises(EnvError, match="does it need keys"):
            connect(address)
        nodes = env.get_attr("node")
        assert nodes[0] != nodes[-1]
        env.set_attr("gain", 4.0)

        (doomed,) = [node for node in cluster.worker_nodes if node.node_id == nodes[-1]]
        cluster.remove_node(doomed, allow_graceful=False)
        info = step_until(env, lambda info: info["crashed"].any())
        assert info["crashed"].tolist() == [False, False, True, True, True]
        info = step_until(env, lambda info: info["valid"].all() or not info["valid"][:2].all())
        assert info["valid"].all()
        assert set(env.get_attr("node")) == {nodes[0]}
        assert env.get_attr("gain") == (4.0,) * 5

        (hung,) = env.get_attr("pid", 0)
        os.kill(hung, signal.SIGSTOP)
        try:
            info = step_until(env, lambda info: info["crashed"].any())
        finally:
            os.kill(hung, signal.SIGCONT)
        assert info["crashed"].tolist() == [True, True, False, False, False]
        step_until(env, lambda info: info["valid"].all())
        assert env.get_attr("pid", 0) != (hung,)
    assert ray.is_initialized(), "a cluster that is not ours is left running"


def test_a_local_cluster_is_started_and_ended():
    options = {"cpus_per_shard": 0.5, "map_name": "3m", "max_episode_steps": 14}
    with distribute("battle", 5, 2, **options) as env:
        assert_plays_alike(env, battles(5), 20)
        with pytest.raises(ValueError, match="CPUs"):
            distribute("cartpole", 2, 2, cpus_per_shard=4096)
        with pytest.raises(EnvError, match="ZeroDivisionError"):
            distribute(lambda: 1 / 0, 1, 1, cpus_per_shard=0)
        assert np.all(env.step(env.sample_actions())[4]["valid"])
    assert not ray.is_initialized()


def test_shards_with_workers_and_a_ray_that_is_shut_down_under_them():
    with (
        distribute(Counter, 3, 1, num_workers=1, timeout=20) as env,
        marlcore.vectorize(Counter, 3, num_workers=0) as local,
    ):
        assert_plays_alike(env, local, 6)
        ray.shutdown()
        with pytest.raises(EnvError, match="is lost"):
            step_until(env, lambda info: False)
        with pytest.raises(RuntimeError, match="Ray was shut down"):
            env.reset()
    assert not ray.is_initialized()


def test_bad_arguments_start_nothing():
    with pytest.raises(ValueError, match="num_shards must be at most 2"):
        distribute("cartpole", 2, 3)
    with pytest.raises(ValueError, match="unknown env id"):
        distribute("CartPool-v1", 2, 2)
    assert not ray.is_initialized()
