"""A batch around another that passes every call on. `VectorWrapper` adds its hooks to this."""

from __future__ import annotations

import inspect
import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial, wraps
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
from marlcore.layout.comparison import same_values
from marlcore.layout.trees import detached
from marlcore.validation import require_seconds
from marlcore.vector_env import (
    DESCRIPTION,
    Acting,
    Info,
    Invocation,
    ResetRequest,
    StepResult,
    VectorEnv,
)


class ReachesInward(VectorEnv):
    """Reading or assigning a public attribute that only an inner wrapper has reaches that one."""

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and not hasattr(type(self), name):
            for holder in self._holders(name):
                if type(holder) is not type(self):  # or it would be one that we have yet to set
                    return getattr(holder, name)
        return object.__getattribute__(self, name)

    def __setattr__(self, name: str, value: Any) -> None:
        is_own = name[0] == "_" or name in vars(self) or name in DESCRIPTION
        holders = [] if is_own or hasattr(type(self), name) else self._holders(name)
        # What a wrapper's own methods assign is its own, whatever those within it call theirs.
        if not holders or sys._getframe(1).f_locals.get("self") is self:
            return object.__setattr__(self, name, value)
        for holder in holders:
            setattr(holder, name, value)


class Forwarder(ReachesInward):
    """Passes each call on to `env`, by way of `_inner_actions` and `_receive`.

    A subclass may override `step` alone, as Gymnasium's wrappers do. `send` then only keeps the
    actions, and `recv` calls that `step`, so that nothing goes round it.
    """

    env: VectorEnv

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "reset" in vars(cls):
            cls.reset = _called_as_by_a_user(cls.reset)  # type: ignore[method-assign]

    def __init__(self, env: VectorEnv) -> None:
        vars(self).update(env=env, num_envs=env.num_envs)
        sends_itself = self._overrides("send") or self._overrides("recv")
        self._steps_in_recv = self._overrides("step") and not sends_itself
        self._kept_actions: list[Any] = []  # one entry between such a `send` and its `recv`

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__(env)")
        return getattr(self.env, name) if name in DESCRIPTION else super().__getattr__(name)

    def step(self, actions: Any) -> StepResult:
        return self._receive(self.env.step(self._inner_actions(actions)))

    def send(self, actions: Any) -> None:
        if self._steps_in_recv:
            self._prepare(actions)()
        else:
            self.env.send(self._inner_actions(actions))

    def recv(self, timeout: float | None = None) -> StepResult:
        if self._kept_actions:
            require_seconds("timeout", timeout)
            return self.step(self._kept_actions.pop())
        return self._receive(self.env.recv(timeout))

    def close(self) -> None:
        self.env.close()

    @property
    def closed(self) -> bool:
        return self.env.closed

    def running_returns(self) -> np.ndarray:
        return self.env.running_returns()

    def agent_spaces(self, env: int = 0) -> dict[Hashable, tuple[Space, Space]]:
        ours, theirs = super().agent_spaces(env), self.env.agent_spaces(env)
        shared = VectorEnv.agent_spaces(self.env, env)
        return {
            agent: tuple(  # type: ignore[misc]
                theirs[agent][kind] if agent in shared and space is shared[agent][kind] else space
                for kind, space in enumerate(spaces)
            )
            for agent, spaces in ours.items()
            if agent in theirs or agent not in shared
        }

    def who_acts(self) -> Acting:
        return self.env.who_acts()

    def check_reset_request(self, request: ResetRequest) -> None:
        self.env.check_reset_request(request)

    def is_ready(self, timeout: float | None = 0) -> bool | None:
        return True if self._kept_actions else self.env.is_ready(timeout)

    def abandon_step(self) -> None:
        self._kept_actions.clear()
        self.env.abandon_step()

    def move_count(self) -> int:
        return self.env.move_count()

    def _overrides(self, method: str) -> bool:
        return getattr(type(self), method) is not getattr(Forwarder, method)

    def _inner_actions(self, actions: Any) -> Any:
        return actions

    def _receive(self, result: StepResult) -> StepResult:
        return result

    def _prepare(self, actions: Any) -> Callable[[], None]:
        if not (self._steps_in_recv or self._overrides("send")):
            return self.env._prepare(self._inner_actions(actions))
        if self._kept_actions:
            raise RuntimeError("cannot step: a step has been sent; call recv() first")
        self.who_acts()  # raises if this is no time to act
        kept = detached(actions)
        return partial(self._kept_actions.append if self._steps_in_recv else self.send, kept)

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        if self._kept_actions:
            raise RuntimeError("cannot reset: a step has been sent; call recv() first")
        return self.env.reset(seeds, request)

    @property
    def _sampler(self) -> np.ndarray:
        return self.env._sampler

    def _seed_sampler(self, seeds: Seeds) -> None:
        """The wrapped env has seeded the generator, which is its own."""

    def _invoke(self, invocation: Invocation) -> list[Any]:
        return self.env._invoke(invocation)

    def _sections(self) -> list[Section]:
        return self.env._sections()

    def _restored(self) -> None:
        self.env._restored()

    def _layers(self) -> Iterator[VectorEnv]:
        yield self
        yield from self.env._layers()

    def _holders(self, name: str) -> list[VectorEnv]:
        if name in vars(self) or hasattr(type(self), name):
            return [self]
        return self.env._holders(name) if "env" in vars(self) else []


def _called_as_by_a_user(reset: Callable[..., Any]) -> Callable[..., Any]:
    """Let an overridden `reset` be written as in Gymnasium, whichever batch or server calls it."""
    parameters = inspect.signature(reset).parameters.values()
    places = sum(p.kind is p.POSITIONAL_OR_KEYWORD for p in parameters) - 1
    takes_any = any(p.kind is p.VAR_POSITIONAL for p in parameters)

    @wraps(reset)
    def call(self: VectorEnv, *args: Any, **keywords: Any) -> Any:
        args = tuple(map(_plain_options, args))
        keywords = {name: _plain_options(value) for name, value in keywords.items()}
        if not takes_any and places < len(args) <= 2:
            named = list(zip(("seed", "options"), args, strict=False))
            args, keywords = args[:places], dict(named[places:]) | keywords
        return reset(self, *args, **keywords)

    return call


def _plain_options(request: Any) -> Any:
    """A `ResetRequest` as the options that a user would give, where there are such."""
    if not isinstance(request, ResetRequest) or request.stop is not None:
        return request
    each, is_whole = request.options or [None], request.mask.all()
    if not all(own is each[0] or same_values(own, each[0]) for own in each):
        return each if is_whole else request
    if is_whole:
        return each[0]
    return request if each[0] == {} else {**(each[0] or {}), "reset_mask": request.mask}
