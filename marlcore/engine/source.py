"""The order of calls on a batch that produces experience itself, as opposed to a wrapper."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np

from marlcore.engine.seeding import Seeds, sampler_state
from marlcore.engine.snapshot import Section
from marlcore.engine.vector_env import Info, Invocation, ResetRequest, StepResult, VectorEnv
from marlcore.layout.axes import KEY_AXES
from marlcore.validation import require_seconds

IDLE = 0
SENT = 1
INTERRUPTED = 2  # a wait was cut short: the step can still be received, or a reset discards it
BROKEN = 3  # a step failed or was cut short at a bad moment: only a reset helps
CLOSED = 4

_IN_THE_WAY = {
    SENT: "a step has been sent; call recv() first",
    INTERRUPTED: "the last step was interrupted; call recv() for its result, or reset()",
    BROKEN: "the last call failed or was interrupted; call reset()",
    CLOSED: "the batch is closed",
}


class Source(VectorEnv):
    """A batch whose rows come from threads, worker processes or a socket.

    A subclass moves commands and errors. It checks a call (`_stage`, `_stage_reset`), starts it
    (`_launch`, `_launch_reset`), waits for it and collects its results. `started` marks the envs
    that have been reset, and a part from `split` shares a view of it.
    """

    key_axes: Mapping[str, str] = KEY_AXES
    wrapper_tags: frozenset[str] = frozenset()

    def __init__(self, started: np.ndarray) -> None:
        self.num_envs = len(started)
        self._started = started
        self._all_started = False
        self._state = IDLE
        self._ticks = 0
        self._relatives: list[Source] = []  # other handles on some of the same envs
        self._parts: dict[range, Source] = {}

    def step(self, actions: Any) -> StepResult:
        self._accept(actions)
        self._start(INTERRUPTED)
        self._wait(None)
        return self._finish()

    def send(self, actions: Any) -> None:
        self._accept(actions)
        self._start()

    def recv(self, timeout: float | None = None) -> StepResult:
        timeout = require_seconds("timeout", timeout)
        if self._state not in (SENT, INTERRUPTED):
            reason = _IN_THE_WAY.get(self._state, "no step has been sent; call send() first")
            raise RuntimeError(f"cannot recv(): {reason}")
        self._state = INTERRUPTED
        if not self._wait(timeout):
            raise TimeoutError(f"the step did not finish within {timeout} s; recv() can be retried")
        return self._finish()

    @property
    def closed(self) -> bool:
        return self._state == CLOSED

    def close(self) -> None:
        if self._state == CLOSED:
            return
        try:
            self._release()
        finally:
            self._mark_closed()

    def _mark_closed(self) -> None:
        self._state = CLOSED
        for other in self._relatives:  # so that closed parts cost later steps nothing
            other._relatives.remove(self)
            other._ticks += self._ticks
        self._relatives = []
        for part in self._parts.values():
            part._mark_closed()

    def _prepare(self, actions: Any) -> Callable[[], None]:
        self._accept(actions)
        return self._start

    def _accept(self, actions: Any) -> None:
        if self._state or self._relatives or not self._all_started:
            self._require_running("step")
        self._stage(actions)

    def _start(self, state: int = SENT) -> None:
        self._state = BROKEN
        self._ticks += 1
        self._launch()
        self._state = state

    def _finish(self) -> StepResult:
        self._state = BROKEN
        result = self._collect()
        self._state = IDLE
        return result

    def _check_reset_request(self, request: ResetRequest) -> None:
        self._require_resettable(request)
        self._stage_reset(None, request)

    def _require_resettable(self, request: ResetRequest) -> None:
        whole = bool(request.mask.all())
        self._require_state("reset", IDLE, *((INTERRUPTED, BROKEN) if whole else ()))
        if not (started := self._started | request.mask).all():
            raise RuntimeError(
                f"env {np.argmin(started)} has not been reset yet; call reset() without a "
                "reset_mask first"
            )

    def _reset(self, seeds: Seeds | None, request: ResetRequest) -> tuple[Any, Info]:
        self._begin_reset(seeds, request)
        return self._finish_reset()

    def _start_reset(self, seeds: Seeds | None, request: ResetRequest) -> Callable[[], Any]:
        self._begin_reset(seeds, request)
        if seeds is not None:
            self._seed_sampler(seeds)
        return self._finish_reset

    def _begin_reset(self, seeds: Seeds | None, request: ResetRequest) -> None:
        self._require_resettable(request)
        for handle in (self, *self._relatives):
            if handle._state in (INTERRUPTED, BROKEN):
                handle._drop_step()
        staged = self._stage_reset(seeds, request)
        self._state = BROKEN
        self._ticks += 1
        self._launch_reset(staged)

    def _finish_reset(self) -> tuple[Any, Info]:
        self._wait(None)
        obs, _, _, _, info = self._finish()
        self._started[:] = self._all_started = True
        return obs, info

    def _drop_step(self) -> None:
        self._discard()
        self._started[:] = self._all_started = False
        self._state = IDLE

    def _require_state(self, action: str, *allowed: int) -> None:
        if self._state not in allowed:
            raise RuntimeError(f"cannot {action}: {_IN_THE_WAY[self._state]}")
        for other in self._relatives:
            if other._state not in allowed:
                raise RuntimeError(
                    f"cannot {action}: on a batch that shares these envs through split(), "
                    + _IN_THE_WAY[other._state]
                )

    def _require_running(self, action: str) -> None:
        self._require_state(action, IDLE)
        self._all_started = bool(self._started.all())
        if not self._all_started:
            raise RuntimeError(f"cannot {action}: call reset() first")

    def _invoke(self, invocation: Invocation) -> list[Any]:
        self._require_state(invocation.operation, IDLE, INTERRUPTED, BROKEN)
        return self._perform(invocation) if invocation.envs else []

    def _split_ranges(self, ranges: list[range]) -> list[VectorEnv]:
        self._require_state("split", IDLE)
        for envs in ranges:
            if envs not in self._parts or self._parts[envs].closed:
                self._adopt_part(envs, self._part(envs))
        return [self._parts[envs] for envs in ranges]

    def _descendants(self, name: str = "sampler") -> Iterator[tuple[str, Source]]:
        """The open parts and their own parts, each with a name that tells its envs."""
        for envs, part in self._parts.items():
            if not part.closed:
                yield (part_name := f"{name}.{envs.start}-{envs.stop}"), part
                yield from part._descendants(part_name)

    def _seed_sampler(self, seeds: Seeds) -> None:
        super()._seed_sampler(seeds)
        for name, part in self._descendants():
            part._sampler[:] = sampler_state([*self._sampler.tolist(), name])

    def _with_samplers(self, section: Section) -> Section:
        """Add the generators behind `sample_actions`, which fit a batch with other parts too."""
        of_parts = {name: part._sampler for name, part in self._descendants()}

        def upgrade(stored: Section) -> None:
            if section.upgrade:
                section.upgrade(stored)
            arrays = stored.arrays
            for name in [n for n in arrays if n.startswith("sampler.") and n not in of_parts]:
                del arrays[name]
            for name in of_parts:
                arrays.setdefault(name, sampler_state([*arrays["sampler"].tolist(), name]))

        arrays = {**section.arrays, "sampler": self._sampler, **of_parts}
        return replace(section, arrays=arrays, upgrade=upgrade)

    def _adopt_part(self, envs: range, part: Source) -> None:
        self._parts[envs] = part
        for other in [self, *self._relatives]:
            if np.may_share_memory(other._started, part._started):
                other._relatives.append(part)
                part._relatives.append(other)

    def is_ready(self, timeout: float | None = 0) -> bool | None:
        return self._wait(timeout) if self._state in (SENT, INTERRUPTED) else None

    def _abandon_step(self) -> None:
        if self._state == SENT:
            self._state = INTERRUPTED

    def _move_count(self) -> int:
        if not self._relatives:
            return self._ticks
        return self._ticks + sum(other._ticks for other in self._relatives)

    @abstractmethod
    def _stage(self, actions: Any) -> None:
        """Check the actions and put them where `_launch` finds them. No env moves."""

    @abstractmethod
    def _launch(self) -> None:
        """Start the step whose actions were staged."""

    @abstractmethod
    def _stage_reset(self, seeds: Seeds | None, request: ResetRequest) -> Any:
        """Check a reset, and return what `_launch_reset` needs. No env moves."""

    @abstractmethod
    def _launch_reset(self, staged: Any) -> None:
        """Start the reset that `_stage_reset` checked."""

    @abstractmethod
    def _wait(self, timeout: float | None) -> bool:
        """Whether the launched work has finished or failed. Can be interrupted and repeated."""

    @abstractmethod
    def _collect(self) -> StepResult:
        """The results of the finished work, or its error."""

    @abstractmethod
    def _discard(self) -> None:
        """Make sure that no launched work is still running, and forget its results."""

    @abstractmethod
    def _perform(self, invocation: Invocation) -> list[Any]:
        """Carry out a request to some envs, and return each one's answer."""

    @abstractmethod
    def _part(self, envs: range) -> Source:
        """A handle on those envs, whose `_started` is a view of ours."""

    @abstractmethod
    def _release(self) -> None:
        """Free what this handle owns. A part owns nothing but its unfinished step."""
