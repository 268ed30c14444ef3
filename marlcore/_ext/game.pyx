"""The base class of every game: per-env memory, random streams, and the hooks a game may fill."""

import math

import numpy as np

from libc.stdint cimport int64_t, uintptr_t


cdef extern from "marlcore.h" nogil:
    void mc_seed(Rng* rng, uint64_t seed)


ABI = MARLCORE_ABI
MAX_GAME_BYTES = 16 << 30


def require_abi(built_for):
    if built_for != ABI:
        raise ImportError(
            f"this game was compiled for marlcore's game ABI {built_for}, but the installed "
            f"marlcore has ABI {ABI}. Rebuild the game's package against it: "
            "pip install --force-reinstall --no-deps --no-build-isolation --no-cache-dir <package>"
        )
    return built_for


cdef class Game:
    """The rules of one environment, applied to any of `num_envs` copies.

    Everything that changes during play lives in arrays from `allocate`, which is what lets the
    engine snapshot a game that it knows nothing about.
    """

    abi = None
    #: Rises when behaviour or memory changes; `migrate` opens the snapshots of earlier ones.
    version = 1
    #: name -> Setting. The values arrive in `setup`, validated, with defaults filled in.
    settings = {}
    #: The names that `parse_options` takes. The engine refuses others; None leaves that to it.
    reset_options = None
    #: Set by a game that runs Python code, which more threads would only slow down.
    needs_gil = False
    #: An option array's name -> its row when the option is not given, where that is not zero.
    option_defaults = {}
    #: The engine's store behind `episode_settings`: `[setting, (in use, upcoming), env]`.
    episode_setting_rows = np.zeros((0, 2, 1))

    def __init__(self, num_envs, max_episode_steps=None):
        self.num_envs = num_envs
        #: The caller's override of the game's own limit, or None. The engine enforces it.
        self.max_episode_steps = max_episode_steps
        self.memory = {}
        self.option_names = []
        #: name -> float64 `[env]`, each env's value in its running episode, for every setting that
        #: is declared `per_episode`. The engine fills them before `setup` and before each reset.
        self.episode_settings = {}
        self.rng = <Rng*><uintptr_t>self.allocate("rng", np.uint64, (4,)).ctypes.data

    def setup(self, **settings):
        """Allocate memory and return the game's `Spec`. Impossible settings raise ValueError."""
        raise NotImplementedError(f"{type(self).__name__} defines no setup()")

    def allocate(self, name, dtype, shape=(), *, option=False):
        """Return a zeroed `[num_envs, *shape]` array that snapshots and `get_attr` can see.

        An `option` array holds a reset option. The engine fills it from `parse_options` before a
        reset, and it is zero when the option is not given.
        """
        if name in self.memory:
            raise ValueError(f"{name!r} is allocated twice")
        needed = self.num_envs * math.prod(shape) * np.dtype(dtype).itemsize
        needed += sum(array.nbytes for array in self.memory.values())
        if needed > MAX_GAME_BYTES:
            raise ValueError(
                f"{self.num_envs} envs of this size need more than {needed / 2**30:.1f} GiB of "
                f"game memory, and the limit is {MAX_GAME_BYTES >> 30} GiB; use fewer envs"
            )
        self.memory[name] = np.zeros((self.num_envs, *shape), dtype)
        if option:
            self.option_names.append(name)
        return self.memory[name]

    def prepare(self, spec):
        """Called after `setup`, with the `Spec` that has the batch's layout and time limit."""

    def attribute(self, name):
        """What `get_attr` and `call` find beside memory and settings. A method takes the env."""
        return getattr(self, name)

    def parse_options(self, options):
        """Validate one env's reset options; return {option array's name: that env's row}."""
        raise ValueError(f"this game takes no reset options, but got {list(options)}")

    def parse_attribute(self, name, value):
        """Validate one env's `set_attr`; return {allocated array's name: that env's row}."""
        raise AttributeError(f"{name!r} cannot be set on this game")

    def identity(self, settings):
        """What a snapshot must share with this game, as JSON values: by default, the settings."""
        return settings

    def check_episode_settings(self, values):
        """Raise ValueError if this game cannot play an episode with these `per_episode` values."""

    def check_memory(self, memory):
        """Raise ValueError if a snapshot's arrays, name -> `[env, ...]`, would be unsafe to play.

        A file can be edited, so check every index and count that the rules follow unchecked.
        """

    def migrate(self, version, identity, memory):
        """Turn a snapshot of `version` into one of `version + 1`, by changing the two dicts.

        `identity` is what that version's `identity` returned. `memory` is name -> `[env, ...]`.
        """
        raise ValueError(
            f"the snapshot is of version {version} of this game, which is now at {self.version} "
            "and defines no migrate()")

    def draw(self, env):
        """Return a picture of one env: uint8 `[height, width, 3]`."""
        raise NotImplementedError(f"{type(self).__name__} defines no draw()")

    def scripted_actions(self, start, stop):
        """Return the actions of the game's scripted policy for those envs, as `step` takes them."""
        raise NotImplementedError(f"{type(self).__name__} has no scripted policy")

    def seed(self, const int64_t[::1] envs, const uint64_t[::1] seeds):
        cdef Py_ssize_t i
        for i in range(envs.shape[0]):
            mc_seed(&self.rng[envs[i]], seeds[i])

    cdef int reset(self, Py_ssize_t env) except -1 nogil:
        raise NotImplementedError("the game defines no reset()")

    cdef int step(self, Py_ssize_t env, const Step* step) except -1 nogil:
        raise NotImplementedError("the game defines no step()")

    cdef int observe(self, Py_ssize_t env, const Frame* frame) except -1 nogil:
        raise NotImplementedError("the game defines no observe()")

    cdef int step_many(
        self, Py_ssize_t start, Py_ssize_t stop, const Step* step, int* statuses
    ) except -1 nogil:
        cdef Py_ssize_t env
        for env in range(start, stop):
            statuses[env - start] = self.step(env, step)
        return 0
