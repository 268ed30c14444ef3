"""Carries out one client's requests on a batch. It knows nothing of sockets."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Collection, Iterator
from contextlib import ExitStack
from typing import Any

from marlcore import VectorEnv, frozen
from marlcore.engine.frames import as_step
from marlcore.engine.seeding import DerivedSeed
from marlcore.engine.vector_env import ResetRequest, StepResult, env_indices, reset_request
from marlcore.validation import unknown_name
from marlcore.wrappers.remote.wire.columns import DERIVED, STOPPED, action_columns, reset_columns
from marlcore.wrappers.remote.wire.description import FREEZING, MAX_RANGES, OPERATIONS, not_exposed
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
        #: (attribute, env) -> its value before this client set it. None names the kept options.
        self._replaced: dict[tuple[str | None, int], Any] = {}
        self._frozen, self._freezes = ExitStack(), 0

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
        clock = self._env._move_count()
        try:
            part = self._parts.get((request.first, request.count)) or self._new_part(request)
            if request.kind == STEP:
                self._step(part, request)
            elif request.kind == RESET:
                self._answer(*part.writer.write(request.id, _reset(part.env, request)))
            else:
                result = pack(self._call(part, request.body()))
                self._answer(compose(RESULT, request.id, part.envs, result))
        except Exception as error:
            self._reply(refusal(request.id, error, moved=self._env._move_count() != clock))

    def finish_ready(self, timeout: float) -> None:
        """Answer the steps that have finished, waiting that long for the oldest."""
        for part in list(self.running):
            if part.env.is_ready(timeout) is not False:
                self._finish(part)
            timeout = 0

    def close(self) -> None:
        """Finish what is under way, and undo what the client set, so the next one starts afresh."""
        for part in list(self.running):
            self._finish(part)
        self._frozen.close()
        for (name, env), value in reversed(self._replaced.items()):
            try:
                if name is None:
                    self._env.set_options([value], env)
                else:
                    self._env.set_attr(name, [value], env)
            except Exception as error:
                what = name or "the options"
                warnings.warn(f"{what} of env {env} cannot be set back: {error}", stacklevel=1)

    def _note_replaced(self, part: _Part, name: str | None, envs: Any) -> dict[Any, Any]:
        """The present values that a `set_attr` or `set_options` is the first to replace."""
        chosen = env_indices(envs, len(part.envs))
        new = [env for env in chosen if (name, part.envs[env]) not in self._replaced]
        if name is None:
            values = part.env.get_options(new)
        else:
            values = part.env.get_attr(name, new) if part.env.has_attr(name, new) else ()
        return {(name, part.envs[env]): value for env, value in zip(new, values, strict=False)}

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
            (env,) = self._env._split_ranges([envs])
        except RuntimeError:
            self._clear_failures()
            (env,) = self._env._split_ranges([envs])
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

    def _count_freezes(self, change: int) -> None:
        if change > 0 and not self._freezes:
            self._frozen.enter_context(frozen(self._env))
        self._freezes = max(self._freezes + change, 0)
        if not self._freezes:
            self._frozen.close()

    def _call(self, part: _Part, call: Any) -> Any:
        env = part.env
        if not isinstance(call, dict):
            raise WireError("the body of a CALL must be an object")
        operation, envs = call.get("operation"), call.get("envs")
        name, values = call.get("name", ""), call.get("values", ())
        if operation in FREEZING:
            self._count_freezes(1 if operation == "freeze" else -1)
            return None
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
                replaced = self._note_replaced(part, name, envs)
                env.set_attr(name, list(values), envs)
                self._replaced |= replaced
            case "set_options":
                replaced = self._note_replaced(part, None, envs)
                env.set_options(list(values), envs)
                self._replaced |= replaced
            case _:
                request = reset_request(list(values), env.num_envs)
                request.mask[:] = False
                request.mask[envs] = True
                env._check_reset_request(request)
        return None


def _reset(env: VectorEnv, message: Message) -> StepResult:
    chosen, seeded, seeds = reset_columns(env.num_envs).read(message)
    options, stop = reset_request(message.body(), env.num_envs).options, chosen == STOPPED
    request = ResetRequest((chosen != 0) & ~stop, options, stop if stop.any() else None)
    given = [
        DerivedSeed(seed) if kind == DERIVED else seed if kind else None
        for kind, seed in zip(seeded.tolist(), seeds.tolist(), strict=True)
    ]
    return as_step(*env.reset(given if seeded.any() else None, request))
