"""Carries out one client's requests on a batch. It knows nothing of sockets."""

from __future__ import annotations

from collections.abc import Callable, Collection, Iterator
from typing import Any

import numpy as np

from marlcore import VectorEnv
from marlcore.toolkit import StepResult, unknown_name
from marlcore.toolkit.sources import reset_request
from marlcore.wrappers.remote.wire.columns import action_columns, reset_columns
from marlcore.wrappers.remote.wire.description import OPERATIONS
from marlcore.wrappers.remote.wire.frames import FrameWriter
from marlcore.wrappers.remote.wire.messages import (
    CALL,
    MAX_REPLY_BYTES,
    RESET,
    RESULT,
    STEP,
    Message,
    compose,
    refusal,
)
from marlcore.wrappers.remote.wire.values import WireError, pack

MAX_RANGES = 1024


class _Part:
    """A range of envs that requests have named."""

    def __init__(self, env: VectorEnv, envs: range) -> None:
        self.env, self.envs = env, envs
        self.actions = action_columns(env.action_rules, len(envs))
        self.writer = FrameWriter(envs)


class Session:
    """`reply` is called with each reply's frames. Steps of parts run side by side."""

    def __init__(
        self, env: VectorEnv, names: Collection[str], reply: Callable[..., object]
    ) -> None:
        self._env, self._names, self._reply = env, names, reply
        self._whole = _Part(env, range(env.num_envs))
        self._parts = {(0, env.num_envs): self._whole}
        #: The parts with a step under way, and the id of the request for it.
        self.running: dict[_Part, int] = {}
        self._last_id = 0

    def handle(self, request: Message) -> None:
        """Raises WireError for a request that is refused unread."""
        if request.id <= self._last_id:
            raise WireError(
                f"request {request.id} comes after request {self._last_id}; ids must rise", "stale"
            )
        self._last_id = request.id
        if request.kind not in (STEP, RESET, CALL):
            raise WireError(f"{request.kind} is not a kind of request")
        if self.running:
            for part in list(self._in_the_way(request)):
                self._finish(part)
        clock = self._env.move_count()
        try:
            part = self._parts.get((request.first, request.count)) or self._new_part(request)
            if request.kind == STEP:
                self._step(part, request)
            elif request.kind == RESET:
                self._answer(*part.writer.write(request.id, _reset(part.env, request)))
            else:
                result = pack(self._call(part.env, request.body()))
                self._answer(compose(RESULT, request.id, part.envs, result))
        except Exception as error:
            self._reply(refusal(request.id, error, moved=self._env.move_count() != clock))

    def finish_ready(self, timeout: float) -> None:
        """Answer the steps that have finished, waiting that long for the oldest."""
        for part in list(self.running):
            if part.env.is_ready(timeout) is not False:
                self._finish(part)
            timeout = 0

    def close(self) -> None:
        for part in list(self.running):
            self._finish(part)

    def _in_the_way(self, request: Message) -> Iterator[_Part]:
        stop = request.first + request.count
        known = request.kind == STEP and (request.first, request.count) in self._parts
        for part in self.running:
            if not known or (part.envs.start < stop and request.first < part.envs.stop):
                yield part

    def _new_part(self, request: Message) -> _Part:
        envs = range(request.first, request.first + request.count)
        if not envs or envs.stop > self._env.num_envs:
            raise WireError(f"the batch has no {len(envs)} envs from {envs.start}")
        if len(self._parts) > MAX_RANGES:
            raise WireError(f"a session can name at most {MAX_RANGES} ranges of envs", "oversized")
        try:
            (env,) = self._env.split_ranges([envs])
        except RuntimeError:
            self._clear_failures()
            (env,) = self._env.split_ranges([envs])
        part = self._parts[request.first, request.count] = _Part(env, envs)
        return part

    def _clear_failures(self) -> None:
        """A batch cannot be split past a failed step. Its envs have lost their episodes anyway."""
        for part in sorted(self._parts.values(), key=lambda part: len(part.envs)):
            try:
                part.env.who_acts()
            except RuntimeError:
                part.env.reset()

    def _step(self, part: _Part, request: Message) -> None:
        actions = part.env.action_rules.nest(part.actions.read(request))
        if part is self._whole:
            self._answer(*part.writer.write(request.id, part.env.step(actions)))
        else:
            part.env.send(actions)
            self.running[part] = request.id

    def _finish(self, part: _Part) -> None:
        request_id = self.running.pop(part)
        try:
            self._answer(*part.writer.write(request_id, part.env.recv()))
        except Exception as error:
            self._reply(refusal(request_id, error, moved=True))

    def _answer(self, *frames: Any) -> None:
        if sum(map(len, frames)) > MAX_REPLY_BYTES:
            raise WireError(f"a reply is past the limit of {MAX_REPLY_BYTES} bytes", "oversized")
        self._reply(*frames)

    def _call(self, env: VectorEnv, call: Any) -> Any:
        if not isinstance(call, dict):
            raise WireError("the body of a CALL must be an object")
        operation, envs = call.get("operation"), call.get("envs")
        name, values = call.get("name", ""), call.get("values", ())
        if operation not in OPERATIONS:
            raise NotImplementedError(unknown_name("operation", operation, OPERATIONS))
        if operation == "has_attr":
            return name in self._names and env.has_attr(name, envs)
        if operation in ("call", "get_attr", "set_attr") and name not in self._names:
            raise AttributeError(not_exposed(name, self._names))
        match operation:
            case "call":
                args, kwargs = call.get("args", ()), call.get("kwargs", {})
                return list(env.call(name, *args, envs=envs, **kwargs))
            case "get_attr":
                return list(env.get_attr(name, envs))
            case "render":
                return list(env.render(envs))
            case "scripted_actions":
                return env.action_rules.read(env.scripted_actions(), env.num_envs)
            case "set_attr":
                env.set_attr(name, list(values), envs)
            case "set_options":
                env.set_options(list(values), envs)
            case _:
                request = reset_request(list(values), env.num_envs)
                request.mask[:] = False
                request.mask[envs] = True
                env.check_reset_request(request)
        return None


def not_exposed(name: Any, names: Collection[str]) -> str:
    return (
        f"the server does not list the name {name!r:.80}; start it with expose=[...] or --expose. "
        f"It lists {', '.join(map(repr, sorted(names))) or 'none'}"
    )


def _reset(env: VectorEnv, message: Message) -> StepResult:
    mask, seeded, seeds = reset_columns(env.num_envs).read(message)
    request = reset_request(message.body(), env.num_envs)
    request.mask[:] = mask.view(np.uint8) != 0
    given = [seed if has else None for has, seed in zip(seeded, seeds.tolist(), strict=True)]
    obs, info = env.reset(given if seeded.any() else None, request)
    shape = (env.num_envs, env.num_agents)
    return obs, np.zeros(shape, np.float32), np.zeros(shape, bool), np.zeros(shape, bool), info
