"""A batch around another that passes on every call which moves no env."""

from __future__ import annotations

import inspect
from collections.abc import Callable, Hashable, Iterator
from functools import wraps
from typing import Any

import numpy as np
from gymnasium import Space

from marlcore.engine.inward import ReachesInward
from marlcore.engine.seeding import Seeds
from marlcore.engine.vector_env import DESCRIPTION, Invocation, ResetRequest, VectorEnv
from marlcore.layout.comparison import same_values


class Forwarder(ReachesInward):
    """Describes itself as `env` does, but for the attributes that it sets."""

    env: VectorEnv

    def __init_subclass__(cls, **keywords: Any) -> None:
        super().__init_subclass__(**keywords)
        if "reset" in vars(cls):
            cls.reset = _called_as_by_a_user(cls.reset)  # type: ignore[method-assign]

    def __getattr__(self, name: str) -> Any:
        if name == "env":
            raise AttributeError(f"{type(self).__name__}.__init__ must call super().__init__(env)")
        return super().__getattr__(name)

    def close(self) -> None:
        self.env.close()

    @property
    def closed(self) -> bool:
        return self.env.closed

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

    def _check_reset_request(self, request: ResetRequest) -> None:
        self.env._check_reset_request(request)

    def _move_count(self) -> int:
        return self.env._move_count()

    @property
    def _sampler(self) -> np.ndarray:
        return self.env._sampler

    def _seed_sampler(self, seeds: Seeds) -> None:
        """The wrapped env has seeded the generator, which is its own."""

    def _invoke(self, invocation: Invocation) -> list[Any]:
        return self.env._invoke(invocation)

    def _layers(self) -> Iterator[VectorEnv]:
        yield self
        yield from self.env._layers()

    def _holders(self, name: str) -> list[VectorEnv]:
        if name in vars(self) or hasattr(type(self), name):
            return [self]
        return self.env._holders(name) if "env" in vars(self) else []


class _Inherited:
    """An attribute that is the wrapped batch's, until the wrapper sets it."""

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, wrapper: Forwarder | None, owner: type) -> Any:
        return self if wrapper is None else getattr(wrapper.env, self._name)


for _name in DESCRIPTION:
    setattr(Forwarder, _name, _Inherited(_name))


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
    if not all(given is each[0] or same_values(given, each[0]) for given in each):
        return each if is_whole else request
    if is_whole:
        return each[0]
    return request if each[0] == {} else {**(each[0] or {}), "reset_mask": request.mask}
