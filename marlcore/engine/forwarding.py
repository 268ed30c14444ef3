"""A batch around another that passes every call on. `VectorWrapper` adds its hooks to this."""

from __future__ import annotations

import sys
from collections.abc import Callable, Hashable, Iterator
from functools import partial
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.seeding import Seeds
from marlcore.engine.snapshot import Section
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
