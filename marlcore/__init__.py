"""Thousands of multi-agent environments as one batch of arrays, `[env, agent, ...]`."""

from marlcore import registration as registration
from marlcore.batched.batch import from_batched
from marlcore.compiled.make import make
from marlcore.compiled.registry import get_include, register
from marlcore.concatenation import concat
from marlcore.engine.seeding import spawn_seeds
from marlcore.engine.vector_env import VectorEnv, wait
from marlcore.errors import EnvError
from marlcore.learnt import frozen, learnt_state, load_learnt_state
from marlcore.python_envs.vectorize import vectorize
from marlcore.wrapper import VectorWrapper

__version__ = "0.3.0"
__all__ = [
    "EnvError",
    "VectorEnv",
    "VectorWrapper",
    "concat",
    "from_batched",
    "frozen",
    "get_include",
    "learnt_state",
    "load_learnt_state",
    "make",
    "register",
    "spawn_seeds",
    "vectorize",
    "wait",
]
