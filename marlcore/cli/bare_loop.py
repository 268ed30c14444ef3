"""The limit for any vectorizer: `env.step` in a plain loop, in independent processes."""

from __future__ import annotations

import contextlib
import itertools
import json
import os
import pickle
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, Self

import numpy as np

from marlcore.layout.spaces import as_gymnasium
from marlcore.python_envs.factories import Recipe, follow
from marlcore.python_envs.harl import HarlDialect
from marlcore.python_envs.protocols import open_env
from marlcore.python_envs.workers.mailbox import pack
from marlcore.python_envs.workers.process import ONE_THREAD

_BOOT = (
    "import json, sys; sys.path[:] = json.loads(sys.argv.pop());"
    "from marlcore.cli.bare_loop import _serve; _serve()"
)
_DRAWN = 64  # actions are drawn beforehand, and used in turn


class BareLoop:
    """A contender for `timing.interleave`: env steps per second, summed over `processes`.

    They share `num_envs` envs and step them in turn, since a lone env would stay in the cache.
    With `read_state`, each step also calls `state()`, as a batch must where the env has one.
    """

    def __init__(
        self, recipe: Recipe, num_envs: int, processes: int, read_state: bool = False
    ) -> None:
        self._stack = contextlib.ExitStack()
        command = [sys.executable, "-c", _BOOT, json.dumps([str(path) for path in sys.path])]
        self._processes = [
            self._stack.enter_context(
                subprocess.Popen(
                    command,
                    stdin=subprocess.PIPE,
                    stdout=subprocess.PIPE,
                    env=os.environ | ONE_THREAD,
                    start_new_session=True,
                )
            )
            for _ in range(processes)
        ]
        self._ask((recipe, max(num_envs // processes, 1), read_state))

    def __call__(self, seconds: float) -> float:
        return sum(self._ask(seconds))

    def _ask(self, request: Any) -> list[float]:
        for process in self._processes:
            assert process.stdin is not None
            process.stdin.write(pack(request, has_script=False))
            process.stdin.flush()
        lines = [process.stdout.readline() for process in self._processes if process.stdout]
        if not all(lines):
            self._stack.close()
            raise RuntimeError("the env failed in a plain loop; its traceback is above")
        return [float(line) for line in lines]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self._stack.close()


def _serve() -> None:
    answers = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)  # what the env prints must not be taken for an answer
    recipe, count, read_state = pickle.load(sys.stdin.buffer)
    envs, actions = [follow(recipe) for _ in range(count)], list[Any]()
    steps = map(next, itertools.cycle([_steps(env, read_state, actions) for env in envs]))
    next(itertools.islice(steps, count - 1, None))
    print(0, file=answers)
    with contextlib.suppress(EOFError, BrokenPipeError):
        while seconds := pickle.load(sys.stdin.buffer):
            count, burst, start = 0, 1, time.perf_counter()
            while (elapsed := time.perf_counter() - start) < seconds:
                next(itertools.islice(steps, burst - 1, None))
                count += burst
                burst *= 2 if elapsed < seconds / 50 else 1
            print(count / elapsed, file=answers)
    for env in envs:
        getattr(env, "close", lambda: None)()


def _steps(env: Any, read_state: bool, all_drawn: list[Any]) -> Iterator[None]:
    """Yields after each step. Masked envs get a legal action, which costs them a little more.

    The first env draws actions into `all_drawn`, and the others use them too.
    """
    _, facts = open_env(env, None, None)
    spec, rng = facts.spec, np.random.default_rng(0)
    spaces = dict(zip(spec.agents, spec.action_spaces, strict=True))

    def legal(mask: Any) -> int:
        allowed = np.flatnonzero(mask)
        return int(allowed[int(rng.random() * len(allowed))]) if len(allowed) else 0

    def drawn(draw: Callable[[], Any]) -> Iterator[Any]:
        all_drawn.extend(draw() for _ in range(_DRAWN - len(all_drawn)))
        return itertools.cycle(all_drawn)

    first = env.reset()
    is_harl = facts.protocol == "harl"
    if is_harl and HarlDialect(env, spec.observation_spaces[0], len(spaces)).is_frame(first):
        available = first[2]
        for actions in drawn(lambda: [space.sample() for space in spaces.values()]):
            if available is not None and np.ndim(available[0]) and not np.ndim(actions[0]):
                actions = [legal(mask) for mask in available]
            *_, dones, _, available = env.step(HarlDialect.join(actions))
            if np.all(dones):
                available = env.reset()[2]
            yield
    elif facts.protocol == "smac":
        while True:
            result = env.step([legal(mask) for mask in env.get_avail_actions()])
            if result[1] if len(result) == 3 else result[2] or result[3]:
                env.reset()
            env.get_obs(), env.get_state()
            yield
    elif facts.protocol == "rllib":
        obs = env.reset()[0]
        for actions in drawn(lambda: {agent: space.sample() for agent, space in spaces.items()}):
            obs, _, terminated, truncated, _ = env.step({agent: actions[agent] for agent in obs})
            obs = [agent for agent in obs if not (terminated.get(agent) or truncated.get(agent))]
            if terminated.get("__all__") or truncated.get("__all__"):
                obs = env.reset()[0]
            yield
    elif facts.protocol in ("parallel", "aec"):
        for actions in drawn(lambda: {agent: space.sample() for agent, space in spaces.items()}):
            if facts.protocol == "aec":
                obs, _, terminated, truncated, info = env.last()
                while env.agents and (terminated or truncated):
                    env.step(None)
                    if not env.agents:
                        env.reset()
                    obs, _, terminated, truncated, info = env.last()
                mask = obs.get("action_mask") if isinstance(obs, dict) else info.get("action_mask")
                env.step(actions[env.agent_selection] if mask is None else legal(mask))
            else:
                everyone = len(env.agents) == len(actions)
                env.step(actions if everyone else {agent: actions[agent] for agent in env.agents})
            if not env.agents:
                env.reset()
            if read_state:
                env.state()
            yield
    else:
        over = np.all if is_harl or facts.protocol == "multi_agent" else bool
        for action in drawn(as_gymnasium(env.action_space).sample):
            result = env.step(action)
            if over(result[2]) or (len(result) == 5 and over(result[3])):
                env.reset()
            yield
