"""JaxMARL as a contender. It lives in its own environment, whose Python is `$JAXMARL_PYTHON`.

    if available():
        with jaxmarl("HeuristicEnemySMAX", 256, map_name="2s3z") as peer:
            rates = interleave({"marlcore": ours, "JaxMARL": peer})

This file is also the program that the other Python runs, so it imports nothing from marlcore.
"""

from __future__ import annotations

import json
import os
import subprocess
import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any


def available() -> bool:
    """Whether JaxMARL can be timed; if not, prints a line that says so."""
    if not os.environ.get("JAXMARL_PYTHON"):
        print("JaxMARL skipped: set JAXMARL_PYTHON to a Python that has it", flush=True)
        return False
    return True


@contextmanager
def jaxmarl(
    env_id: str, num_envs: int, *, steps: int = 25, **settings: Any
) -> Iterator[Callable[[float], float]]:
    """Compile `jaxmarl.make(env_id, **settings)` once, and yield a contender in env-steps/s.

    One call is a jitted scan of `steps` steps, and a measurement is at least one call: lower
    `steps` for a slow env. For SMAX, `map_name` names the scenario, and for "overcooked", `layout`
    names the kitchen. SMAX and "hanabi" get legal actions. The process uses every CPU that this
    one may use, and sleeps between measurements.
    """
    request = json.dumps([env_id, num_envs, steps, settings])
    command = [os.environ["JAXMARL_PYTHON"], "-P", __file__, request]
    with subprocess.Popen(
        command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True
    ) as process:

        def measure(seconds: float) -> float:
            assert process.stdin and process.stdout
            print(seconds, file=process.stdin, flush=True)
            if not (reply := process.stdout.readline()):
                raise RuntimeError(f"JaxMARL exited with status {process.wait()}; see above")
            return float(reply)

        try:
            measure(0)  # waits for the compiler, which must not run beside another contender
            yield measure
        finally:
            process.kill()


def _compile(
    env_id: str, num_envs: int, steps: int, settings: dict[str, Any]
) -> Callable[[], None]:
    """Return a function that advances every env by `steps`, resets included."""
    import jax
    from jaxmarl import make
    from jaxmarl.environments.overcooked import overcooked_layouts
    from jaxmarl.environments.smax import map_name_to_scenario

    if "map_name" in settings:
        settings["scenario"] = map_name_to_scenario(settings.pop("map_name"))
    if env_id == "overcooked" and "layout" in settings:
        settings["layout"] = overcooked_layouts[settings["layout"]]
    env = make(env_id, **settings)
    masked = "SMAX" in env_id or env_id == "hanabi"

    def keys(seed: int, *shape: int) -> Any:
        return jax.random.split(jax.random.key(seed), shape)

    def draw(index: int, agent: str) -> Any:
        """Random numbers are drawn beforehand: actions, or scores that rank the legal ones."""
        space = env.action_space(agent)
        if masked:
            return jax.random.uniform(jax.random.key(index), (steps, num_envs, space.n))
        return jax.vmap(jax.vmap(space.sample))(keys(index, steps, num_envs))

    def step(states: Any, inputs: Any) -> Any:
        step_keys, actions = inputs
        if masked:
            legal = env.get_legal_moves if env_id == "hanabi" else env.get_avail_actions
            masks = jax.vmap(legal)(states)
            actions = {name: (masks[name] * (1 + actions[name])).argmax(-1) for name in actions}
        obs, states, rewards, dones, _ = jax.vmap(env.step)(step_keys, states, actions)
        # Returned, so that no step's observations are optimised away.
        return states, (obs, rewards, dones)

    @jax.jit
    def rollout(states: Any, key: Any, actions: Any) -> Any:
        key, step_key = jax.random.split(key)
        inputs = (jax.random.split(step_key, (steps, num_envs)), actions)
        states, outputs = jax.lax.scan(step, states, inputs)
        return states, key, outputs

    drawn = {agent: draw(index, agent) for index, agent in enumerate(env.agents)}
    states = jax.jit(jax.vmap(env.reset))(keys(1000, num_envs))[1]
    key = jax.random.key(1001)
    # Without its weak types, which would make the second call compile again.
    states = jax.tree.map(lambda leaf: leaf.astype(leaf.dtype), states)

    def advance() -> None:
        nonlocal states, key
        states, key, _ = jax.block_until_ready(rollout(states, key, drawn))

    advance()
    return advance


def _serve(request: str) -> None:
    """Answer each line of standard input, a number of seconds, with the rate over that time."""
    replies = os.fdopen(os.dup(1), "w")
    os.dup2(os.open(os.devnull, os.O_WRONLY), 1)  # JaxMARL prints as it is imported
    env_id, num_envs, steps, settings = json.loads(request)
    advance = _compile(env_id, num_envs, steps, settings)
    for line in sys.stdin:
        calls, start = 0, time.perf_counter()
        while (elapsed := time.perf_counter() - start) < float(line) or not calls:
            advance()
            calls += 1
        print(calls * steps * num_envs / elapsed, file=replies, flush=True)


if __name__ == "__main__":
    _serve(sys.argv[1])
