"""`distribute`: Ray places and restarts the shards; their steps travel over ZeroMQ."""

from __future__ import annotations

import contextlib
import importlib
import math
import os
import threading
import traceback
from collections.abc import Iterable, Iterator, Mapping
from concurrent.futures import Future
from functools import partial
from typing import Any

from marlcore import EnvError, VectorEnv, make, register, vectorize
from marlcore.compiled.registry import game_names, is_game, resolve_game
from marlcore.engine.block_batch import MAX_ENVS
from marlcore.engine.vector_env import even_ranges
from marlcore.python_envs.factories import recipes_for
from marlcore.validation import check_fault_arguments, require_count, require_seconds
from marlcore.wrappers.remote.client.fleet import MAX_SERVERS, Fleet
from marlcore.wrappers.remote.client.joining import batch_of
from marlcore.wrappers.remote.client.peer import Location
from marlcore.wrappers.remote.server.serving import exposed_names, serve
from marlcore.wrappers.remote.wire.security import Keys, new_keys

_CLOSE_SECONDS = 5.0
#: The shards of each open batch on the cluster that `distribute` started, if it did start one.
_local_users: list[object] = []


def distribute(
    env: Any,
    num_envs: int | None,
    num_shards: int,
    *,
    address: str | None = None,
    cpus_per_shard: float = 1,
    actor_options: Mapping[str, Any] | None = None,
    timeout: float | None = 60.0,
    start_timeout: float | None = 300.0,
    on_error: str = "raise",
    max_restarts: int = 3,
    expose: Iterable[str] = (),
    **options: Any,
) -> VectorEnv:
    """One batch whose envs are divided among servers that Ray runs. See docs/remote.md.

    Args:
        env: A compiled game's name, or what `vectorize` takes.
        num_envs: Of all shards together; with a list of factories, None means its length.
        num_shards: How many servers.
        address: Of a Ray cluster. By default the one that this process has joined, or the one in
            RAY_ADDRESS; failing both, a local one that ends with the batch.
        cpus_per_shard: What Ray reserves for a shard, and so its count of threads or workers.
        actor_options: More of Ray's options for each shard, such as `resources` or `runtime_env`.
        timeout: Seconds that a shard may take to answer.
        start_timeout: Seconds that Ray may take to place the shards and build their envs.
        on_error: "raise", or "restart" to flag failed envs as crashed until Ray has them back.
        max_restarts: So many failures of one env or shard in a row raise.
        expose: The only names that `call`, `get_attr` and `set_attr` can reach.
        **options: Passed to `make` or `vectorize` in each shard.
    """
    check_fault_arguments(timeout, on_error, max_restarts)
    start_timeout, names = require_seconds("start_timeout", start_timeout), exposed_names(expose)
    if num_envs is None and isinstance(env, list | tuple):
        num_envs = len(env)
    count = require_count("num_envs", num_envs, high=MAX_ENVS)
    require_count("num_shards", num_shards, high=min(count, MAX_SERVERS))
    if not (isinstance(cpus_per_shard, int | float) and 0 <= cpus_per_shard < math.inf):
        raise ValueError(f"cpus_per_shard must be a number, 0 or more, not {cpus_per_shard!r}")
    faults = {"on_error": on_error, "max_restarts": max_restarts}
    builders = _builders(env, even_ranges(count, num_shards), int(cpus_per_shard), faults, options)
    server_keys, client_keys = new_keys()
    shards = _Shards(address)
    try:
        wanted = {"num_cpus": cpus_per_shard, **(actor_options or {})}
        locations = shards.start(builders, server_keys, names, wanted, start_timeout)
    except BaseException:
        shards.close()
        raise
    restarts = max_restarts if on_error == "restart" else None
    return batch_of(Fleet(locations, client_keys, timeout, restarts, shards.close))


def _builders(
    env: Any, ranges: list[range], cpus: int, faults: dict[str, Any], options: dict[str, Any]
) -> list[partial[VectorEnv]]:
    """For each shard, a function that makes its batch."""
    if is_game(env):  # the class travels, as a shard may not have registered its name
        name, game, settings = resolve_game(env)
        options = {"num_threads": max(1, cpus), **settings, **options}
        source = getattr(game, "source", game)
        return [partial(_make, name, source, len(envs), options) for envs in ranges]
    # Ids are looked up here, where the caller has registered them.
    shared = [options.get(name) for name in ("max_episode_steps", "protocol")]
    recipes = recipes_for(env, ranges[-1].stop, options.pop("env_kwargs", None), None, *shared)
    entries = {
        id(r): (r.factory, r.action_mapper) if r.action_mapper else r.factory for r in recipes
    }
    options = {"num_workers": cpus if cpus > 1 else 0, **faults, **options}
    return [
        partial(
            vectorize,
            [entries[id(recipes[index])] for index in envs],
            env_kwargs=[recipes[index].kwargs for index in envs],
            **options,
        )
        for envs in ranges
    ]


def _make(name: str, game: Any, num_envs: int, options: dict[str, Any]) -> VectorEnv:
    if name not in game_names():
        register(name, game)
    return make(name, num_envs, **options)


class Shard:
    """The Ray actor. Ray builds it again wherever there is room, and it then has a new address."""

    def __init__(self, build: Any, keys: Keys, names: list[str]) -> None:
        self._stop = threading.Event()
        self._address: Future[str] = Future()
        self._thread = threading.Thread(target=self._serve, args=(keys, names), daemon=True)
        try:
            self._env = build()
        except Exception as error:  # kept for `address`, through which it arrives as itself
            self._address.set_exception(error)
        else:
            self._thread.start()

    def _serve(self, keys: Keys, names: list[str]) -> None:
        host = _ray().util.get_node_ip_address()
        address = f"tcp://[{host}]:0" if ":" in host else f"tcp://{host}:0"
        try:
            with self._env as env:
                ready = self._address.set_result
                serve(env, address, keys=keys, expose=names, on_ready=ready, stop=self._stop)
        except BaseException as error:
            if not self._address.done():
                self._address.set_exception(error)
                return
            traceback.print_exc()
            os._exit(1)  # so that Ray starts another

    def address(self) -> str | BaseException:
        return self._address.exception() or self._address.result()

    def close(self) -> None:
        self._stop.set()
        if self._thread.is_alive():
            self._thread.join()


class _ActorLocation(Location):
    def __init__(self, actor: Any) -> None:
        self.actor = actor
        self.question = actor.address.remote()

    def address(self, seconds: float) -> str | None:
        ray = _ray()
        _require_running(ray)
        self.question = self.question or self.actor.address.remote()
        if not ray.wait([self.question], timeout=None if seconds == math.inf else seconds)[0]:
            return None
        question, self.question = self.question, None
        with contextlib.suppress(ray.exceptions.RayError):
            if isinstance(answer := ray.get(question), str):
                return answer
            self.hung()  # its envs could not be built this time
        return None

    def hung(self) -> None:
        ray = _ray()
        if ray.is_initialized():
            ray.kill(self.actor, no_restart=False)


def _require_running(ray: Any) -> None:
    """After `ray.shutdown()`, almost any call into Ray would start a new cluster."""
    if not ray.is_initialized():
        raise RuntimeError("Ray was shut down, and this batch's shards with it; distribute again")


class _Shards:
    """One batch's actors, and its hold on a local cluster."""

    def __init__(self, address: str | None) -> None:
        ray = _ray()
        self._actors: list[Any] = []
        address = address or os.environ.get("RAY_ADDRESS")
        if not ray.is_initialized():
            _local_users.clear()
            if address not in (None, "local"):
                ray.init(address)
                return
            with kept_local():
                ray.init("local", include_dashboard=False)
            _local_users.append(self)
        elif _local_users:
            _local_users.append(self)

    def start(
        self,
        builders: list[partial[VectorEnv]],
        keys: Keys,
        names: list[str],
        options: dict[str, Any],
        seconds: float | None,
    ) -> list[Location]:
        ray = _ray()
        if self in _local_users:  # it cannot grow, so waiting would not help
            needed, there = len(builders) * options["num_cpus"], ray.cluster_resources()["CPU"]
            if needed > there:
                raise ValueError(
                    f"{len(builders)} shards need {needed:g} CPUs, but this machine has {there:g}; "
                    "lower num_shards or cpus_per_shard"
                )
        defaults = {"max_restarts": -1, "max_task_retries": -1, "scheduling_strategy": "SPREAD"}
        actor_class = ray.remote(Shard).options(**(defaults | options))
        for build in builders:
            self._actors.append(actor_class.remote(build, keys, names))
        locations = list(map(_ActorLocation, self._actors))
        questions = [location.question for location in locations]
        answered, late = ray.wait(questions, num_returns=len(questions), timeout=seconds)
        for answer in ray.get(answered):
            if isinstance(answer, BaseException):
                raise answer
        if late:
            raise EnvError(
                f"Ray started {len(answered)} of {len(builders)} shards within {seconds:g} s. Each "
                f"needs {options}; the cluster has {ray.cluster_resources()}",
                phase="construct",
            )
        return list(locations)

    def close(self) -> None:
        ray = _ray()
        if ray.is_initialized() and self._actors:
            with contextlib.suppress(ray.exceptions.RayError):
                closing = [actor.close.remote() for actor in self._actors]
                ray.wait(closing, num_returns=len(closing), timeout=_CLOSE_SECONDS)
                for actor in self._actors:
                    ray.kill(actor)
        if self in _local_users:
            _local_users.remove(self)
            if not _local_users:
                ray.shutdown()


@contextlib.contextmanager
def kept_local() -> Iterator[None]:
    """Ray nodes started within this listen on loopback, and contact nothing beyond the machine.

    Ray has no switch for the second: with the dashboard and usage statistics off it still starts
    its API server, whose only work then is to ask the cloud providers' metadata addresses. (On a
    machine with TPUs, Ray still asks there for their kind.)
    """
    ray = _ray()
    try:
        constants, node = ray._private.ray_constants, ray._private.node.Node
        changes = [
            (constants, "ENABLE_RAY_CLUSTER", constants.ENABLE_RAY_CLUSTER, False),
            (node, "start_api_server", node.start_api_server, _no_api_server),
        ]
    except AttributeError as error:
        raise RuntimeError(
            f"Ray {ray.__version__} cannot be kept to this machine ({error}). Start a cluster "
            "yourself, with ray.init() or `ray start`, and distribute will use that"
        ) from None
    with contextlib.ExitStack() as undo:
        for name in ("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "RAY_USAGE_STATS_ENABLED"):
            if name in os.environ:
                undo.callback(os.environ.__setitem__, name, os.environ[name])
            undo.callback(os.environ.pop, name, None)
            os.environ[name] = "0"
        for owner, name, old, new in changes:
            undo.callback(setattr, owner, name, old)
            setattr(owner, name, new)
        yield


def _no_api_server(node: Any, **_: Any) -> None:
    node._webui_url = ""


def _ray() -> Any:
    try:
        return importlib.import_module("ray")
    except ModuleNotFoundError as error:
        raise ImportError("distribute needs Ray: pip install ray") from error
