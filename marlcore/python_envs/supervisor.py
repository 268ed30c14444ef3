"""Builds the Python envs of one batch, learns what they are like, and lays their block out."""

from __future__ import annotations

import weakref
from collections.abc import Iterable
from dataclasses import replace
from functools import partial
from typing import Any

from marlcore.engine.block_batch import Block
from marlcore.errors import EnvError
from marlcore.layout.buffers import PrivateMemory, SharedFile
from marlcore.layout.columns import Layout
from marlcore.layout.spaces import enclosing_space, mask_parts, same_space
from marlcore.layout.spec import Spec, enclosing_spec
from marlcore.python_envs.host import FORK_ADVICE, BatchPlan, FrameExtras, Host, HostCall
from marlcore.python_envs.info_store import InfoStore
from marlcore.python_envs.protocols import EnvFacts, require_alike, spec_difference
from marlcore.python_envs.workers.mailbox import pack
from marlcore.python_envs.workers.pools import HostCalls, HostPool
from marlcore.python_envs.workers.surroundings import Surroundings

#: A timeout meant for steps would not let an interpreter start, or an env import its libraries.
MIN_START_SECONDS = 60.0
MIN_BUILD_SECONDS = 5.0


class Supervisor:
    """Shared by a batch and its parts. Envs are numbered as in the whole batch.

    Attributes:
        facts: What each env told of itself when it was built.
        is_mixed: Whether the envs differ in agents or sizes.
        extras: What the first reset showed, or None before it.
        time_limit: The most of its own steps that any env takes, where all agree on that.
        seeds: The one that each env was last given.
        attributes: By env, what `set_attr` gave it; a rebuilt env gets them again.
        options: Likewise for `set_options`.
        was_called: Whether `call` has reached the envs, which a rebuilt one would not remember.
    """

    def __init__(
        self,
        plan: BatchPlan,
        num_workers: int,
        caller_hosts: bool,
        forks: bool,
        timeout: float | None,
    ) -> None:
        self.plan, self.timeout = plan, timeout
        self.envs = range(count := len(plan.recipes))
        self._memory = SharedFile() if num_workers else PrivateMemory()
        try:
            self.pool = HostPool(plan, num_workers, caller_hosts, self._memory, forks)
        except BaseException:
            self._memory.close()
            raise
        self.close = weakref.finalize(self, _close, self.pool, self._memory)
        self.extras: FrameExtras | None = None
        self.seeds: list[int | None] = [None] * count
        self.attributes: dict[int, dict[str, Any]] = {}
        self.options: dict[int, Any] = {}
        self.was_called = False
        self._own_limits: dict[int, int | None] = {}
        try:
            self._arrival = self._pack_plan() if num_workers and not forks else None
            self._send_plan(self.envs)
            self.facts = self.build(self.envs)
            self._lay_out()
        except BaseException:
            self.close()
            raise

    def _pack_plan(self) -> HostCall:
        try:
            plan = pack(self.plan, has_script=False)
        except Exception as error:
            message = f"this cannot be sent to a worker process: {error}. {FORK_ADVICE}"
            raise TypeError(message) from error
        return partial(Host.arrive, surroundings=Surroundings.of_this_process(), plan=plan)

    def _lay_out(self) -> None:
        first, plan = self.facts[0], self.plan
        if plan.action_repeat > 1 and first.protocol == "rllib":
            raise ValueError(
                "action_repeat could play other agents' turns in an RLlib env. If all of its "
                'agents act on every step, pass protocol="parallel"'
            )
        for facts in self.facts.values():
            if facts.shorter_limit:
                raise ValueError(facts.shorter_limit)
        self._kinds = {id(facts): env for env, facts in reversed(self.facts.items())}.values()
        specs = [self.facts[env].spec for env in sorted(self._kinds)]
        self.is_mixed = plan.layout == "padded" and any(
            spec_difference(first.spec, spec)
            or not same_space(first.spec.state_space, spec.state_space)
            for spec in specs
        )
        for env in sorted(self._kinds):
            spec = self.facts[env].spec
            try:
                if not self.is_mixed or spec.turn_based != first.spec.turn_based:
                    require_alike(first.spec, spec)
            except ValueError as error:
                raise EnvError(f"ValueError: {error}", env, "construct") from None
        self.note_limits({env: facts.spec.max_episode_steps for env, facts in self.facts.items()})
        spec = enclosing_spec(specs) if self.is_mixed else replace(first.spec, layout=plan.layout)
        self._always_masks = spec.masks
        self._bind(spec)
        self.infos = InfoStore(self._memory, len(self.envs), len(spec.agents))
        if first.protocol == "smac":
            self.settle([FrameExtras(spec.masks, spec.state_space)])

    def note_limits(self, by_env: dict[int, int | None]) -> None:
        """Take those envs' own time limits, which a call or an attribute may have changed."""
        if by_env.items() <= self._own_limits.items():
            return
        self._own_limits |= by_env
        asked, inner_limits = self.plan.max_episode_steps, set(self._own_limits.values())
        limits = {min(filter(None, (limit, asked)), default=None) for limit in inner_limits}
        self.time_limit = limits.pop() if len(limits) == 1 else asked

    def ask(self, envs: range, calls: HostCalls, least: float = 0) -> list[Any]:
        """Return the answer of each host of `envs`. The timeout is at least `least` seconds."""
        job = self.pool.job(envs, None, None if self.timeout is None else max(self.timeout, least))
        job.post(calls)
        job.wait()
        replies = job.replies()
        for reply in replies:
            if reply.failures:
                raise self.explain(reply.failures[0])
        return [reply.result for reply in replies]

    def explain(self, failure: EnvError) -> EnvError:
        """Add the env's seed and its step to an error."""
        if failure.env_index is not None:
            seed = self.seeds[failure.env_index]
            failure.seed = None if seed is None else int(seed)
            if hasattr(self, "block") and failure.phase in ("step", "call"):
                failure.episode_step = int(self.block.rows("steps", self.envs)[failure.env_index])
        return failure

    def _send_plan(self, envs: range) -> None:
        if (arrival := self._arrival) is not None:
            hosted = range(envs.start, min(envs.stop, self.pool.workers[-1].envs.stop))
            self.ask(hosted, lambda _: arrival, MIN_START_SECONDS)

    def _kept(self, envs: Iterable[int]) -> dict[int, tuple[dict[str, Any], Any]]:
        return {env: (self.attributes.get(env, {}), self.options.get(env)) for env in envs}

    def build(self, envs: Iterable[int]) -> dict[int, EnvFacts]:
        """Have the hosts make those envs, anew if they exist."""
        wanted = set(envs)

        def call(hosted: range) -> HostCall:
            chosen = [env for env in hosted if env in wanted]
            return partial(Host.build, envs=chosen, kept=self._kept(chosen))

        answers = self.ask(range(min(wanted), max(wanted) + 1), call, MIN_BUILD_SECONDS)
        return {env: facts for answer in answers for env, facts in answer.items()}

    def _bind(self, spec: Spec, resume: bool = False) -> None:
        layout = Layout(spec, len(self.envs), keep_frames=self.plan.carry_on)
        self._memory.clear()
        memory = self._memory.map(self._memory.reserve(layout.nbytes), layout.nbytes)
        self.block = Block(layout, memory, self.plan.action_repeat)
        self._bind_hosts(self.envs, resume)

    def _bind_hosts(self, envs: range, resume: bool = False) -> None:
        given = {"is_mixed": self.is_mixed, "extras": self.extras, "resume": resume}
        call = partial(Host.bind, layout=self.block.layout, **given)  # type: ignore[arg-type]
        self.ask(envs, lambda _: call, MIN_BUILD_SECONDS)

    def brief(self, hosted: range) -> None:
        """Tell a new worker all that its predecessor knew, but for the envs themselves."""
        self._send_plan(hosted)
        self._bind_hosts(hosted)
        self.ask(hosted, lambda _: self._info_columns(), MIN_BUILD_SECONDS)

    def probe(self) -> None:
        """Learn before the first reset what that would show, from one env of each kind."""
        chosen = sorted(self._kinds) if self.is_mixed else [0]

        def call(hosted: range) -> HostCall:
            probed = [env for env in chosen if env in hosted]
            return partial(
                Host.probe, envs=probed, kept=self._kept(probed), rebuild=not self.was_called
            )

        answers = self.ask(range(chosen[-1] + 1), call, MIN_BUILD_SECONDS)
        self.settle([extras for answer in answers for extras in answer])

    def settle(self, found: list[FrameExtras], resume: bool = False) -> bool:
        """Make room for what the envs showed. Returns whether that took a new, empty block."""
        spec = self.block.layout.spec
        masks = any(one.masks for one in found) and any(map(mask_parts, spec.action_spaces))
        masks |= self._always_masks
        states: list[Any] = [one.state_space for one in (found if self.is_mixed else found[:1])]
        state_space = None
        if all(state is not None for state in states):
            state_space = spec.state_space or enclosing_space(states, pad=True)
        waiting = any(one.waiting_agents for one in found)
        self.extras = extras = FrameExtras(masks, state_space, waiting)
        if masks == spec.masks and state_space is spec.state_space:
            self.ask(self.envs, lambda _: partial(Host.settle, extras=extras), MIN_BUILD_SECONDS)
            return False
        self._bind(replace(spec, masks=masks, state_space=state_space), resume)
        return True

    def _info_columns(self) -> HostCall:
        return partial(Host.share_infos, offsets=self.infos.offsets)

    def share_infos(self) -> None:
        """A worker that has just died learns of the columns when it is replaced."""
        job = self.pool.job(self.envs, None, self.timeout)
        job.post(lambda _: self._info_columns())
        job.wait()


def _close(pool: HostPool, memory: SharedFile | PrivateMemory) -> None:
    try:
        pool.close()
    finally:
        memory.close()
