"""What outlasts a client, a server or an address, and what many servers cost."""

import collections
import contextlib
import dataclasses
import enum
import os
import resource
import socket
import tempfile
from functools import partial
from pathlib import Path

import pytest
import zmq

import marlcore
from marlcore import EnvError
from marlcore.wrappers import FrameStack
from marlcore.wrappers.remote import connect, serve
from marlcore.wrappers.remote.wire.messages import HELLO, Message, compose
from tests.support.servers import Counter, assert_identical, counters, served, server_process
from tests.support.small_envs import Lives, inline

pytestmark = pytest.mark.filterwarnings("ignore:restarting")


@pytest.fixture
def path():
    with tempfile.TemporaryDirectory() as folder:  # tmp_path is too long for a Unix socket
        yield Path(folder, "socket")


def test_binding_spares_a_file(path):
    path.write_text("precious")
    with counters(1) as env, pytest.raises(OSError, match="exists and is not a socket"):
        serve(env, f"ipc://{path}")
    assert path.read_text() == "precious"


def test_binding_replaces_a_dead_server_and_spares_a_live_one(path):
    with socket.socket(socket.AF_UNIX) as dead:
        dead.bind(str(path))
    with served(counters(2), f"ipc://{path}") as address, counters(5) as second:
        with pytest.raises(OSError, match="already in use"):
            serve(second, address)
        with connect(address) as env:
            assert env.num_envs == 2


def test_a_request_of_many_frames_is_refused_and_the_server_lives_on():
    with served(counters(1), max_request_bytes=1024) as address:
        with zmq.Context() as context, context.socket(zmq.DEALER) as client:
            client.linger, client.rcvtimeo = 0, 10_000
            client.connect(address)
            client.send_multipart([compose(HELLO, 1), *[bytes(1000)] * 50])
            assert "one frame" in Message(memoryview(client.recv())).body()["message"]
        connect(address).close()


@pytest.mark.parametrize("says_goodbye", [True, False])
def test_a_new_client_inherits_no_attribute_or_option(says_goodbye):
    local = counters(2)
    local.set_options({"level": 0}, envs=1)
    with served(local, expose=["gain", "options"]) as address:
        with connect(address) as first:
            first.set_attr("gain", 2.0)
            first.split(2)[1].set_attr("gain", 3.0)
            first.set_options({"level": 1})
            if not says_goodbye:
                first.peer.connection.fail("it vanishes")
        with connect(address) as second:
            second.reset()
            assert second.get_attr("gain") == (1.0, 1.0)
            assert second.get_attr("options") == (None, {"level": 0})


def test_a_new_client_inherits_no_curriculum():
    make = partial(marlcore.make, "swarm", 2, num_threads=1)
    with served(make()) as address, make() as local:
        with connect(address) as first:
            first.set_options({"red_distance": 2})
            assert (first.reset(seed=0)[0] != local.reset(seed=0)[0]).any()
        with connect(address) as second:
            assert_identical(second.reset(seed=0), local.reset(seed=0))


def test_a_server_that_returns_with_other_settings_is_not_taken_back():
    make = partial(marlcore.make, "spread", 1, num_threads=1)
    with contextlib.ExitStack() as stack:
        address = stack.enter_context(served(make()))
        with connect(address, timeout=0.5) as env:
            first = env.reset(seed=0)
            stack.close()
            with pytest.raises(EnvError, match="is lost"):
                env.step(env.sample_actions())
            with served(make(local_ratio=1.0), address):
                with pytest.raises(EnvError, match=r"another batch \(other settings\)"):
                    env.reset()
            with served(make(local_ratio=0.5), address):  # the default, spelt out
                env.peer.timeout = 10
                assert_identical(env.reset(seed=0), first)


Level = dataclasses.make_dataclass("Level", ["size"])
Mode = enum.Enum("Mode", "EASY HARD")


@pytest.mark.parametrize(
    "setting",
    [
        lambda n: n,
        lambda n: Path(f"map_{n}"),
        lambda n: Mode(n),
        lambda n: Level(n),
        lambda n: {n, 3},
        lambda n: {(0, 0): n},
        lambda n: collections.UserDict(size=n),
        lambda n: range(n),
    ],
)
def test_a_python_envs_configuration_tells_its_keywords_apart(setting):
    def configuration(value):
        with inline(lambda given: Counter(), env_kwargs={"given": value}) as env:
            return env.configuration()

    assert configuration(setting(1)) == configuration(setting(1)) != configuration(setting(2))


def test_a_configuration_ignores_the_order_of_keys_and_survives_a_cycle():
    def configuration(**given):
        with inline(lambda given: Counter(), env_kwargs={"given": given}) as env:
            return env.configuration()

    level = Level(None)
    level.size = level
    assert configuration(a=1, b=level) == configuration(b=level, a=1)


def test_a_client_raises_its_own_limit_on_open_files_or_says_how(monkeypatch):
    limits = resource.getrlimit(resource.RLIMIT_NOFILE)
    with contextlib.ExitStack() as stack:
        addresses = [stack.enter_context(served(counters(1))) for _ in range(6)]
        stack.callback(resource.setrlimit, resource.RLIMIT_NOFILE, limits)
        resource.setrlimit(resource.RLIMIT_NOFILE, (len(os.listdir("/dev/fd")) + 8, limits[1]))
        with monkeypatch.context() as patch:
            patch.setattr(resource, "setrlimit", lambda *_: int("the hard limit is too low"))
            with pytest.raises(OSError, match=r"6 servers need room .* `ulimit -n`"):
                connect(addresses)
        with connect(addresses) as env:
            assert len(env.reset()[0]) == 6


def test_mixed_envs_and_a_wrappers_axes_cross_the_wire():
    def mixed():
        teams = [dict.fromkeys(agents, (0, 3, False)) for agents in ("a", "ab", "a")]
        return FrameStack(inline([partial(Lives, team) for team in teams], layout="padded"), 2)

    with served(mixed()) as address, connect(address) as env, mixed() as local:
        assert [env.agent_spaces(n) for n in range(3)] == [local.agent_spaces(n) for n in range(3)]
        assert (env.key_axes, env.wrapper_tags) == (local.key_axes, local.wrapper_tags)
        assert_identical(env.reset(seed=0), local.reset(seed=0))


def test_a_derived_seed_may_shrink_on_a_server_too():
    class Native(Counter):
        def reset(self, *, seed=None, options=None):
            assert (seed or 0) < 2**31
            return super().reset(seed=seed)

    with served(inline(Native, 4)) as address, connect(address) as env, inline(Native, 4) as local:
        assert_identical(env.reset(seed=0), local.reset(seed=0))
        with pytest.raises(EnvError, match="AssertionError"):
            env.reset(seed=marlcore.spawn_seeds(0, 4))


def test_the_command_passes_on_its_flags_and_warns_of_a_name_that_no_env_has(capfd):
    flags = "--workers 0 --max-episode-steps 3 --action-repeat 3 --terminates-at-limit --expose kk"
    with (
        server_process("tests.support.small_envs:Counter", *flags.split()) as server,
        connect(server.address) as env,
    ):
        env.reset()
        _, reward, terminated, truncated, _ = env.step([[0]])
    assert (reward.item(), terminated.item(), truncated.item()) == (3, False, True)
    assert "'kk' is exposed, but no env has" in capfd.readouterr().err
