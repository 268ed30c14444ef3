"""Adapts a `JitGame` to the interface that every compiled game has."""

from __future__ import annotations

import functools
import importlib.util
import inspect
from collections.abc import Mapping
from typing import Any, ClassVar

import numpy as np

from marlcore._ext.callback_game import FIRST_PORT, CallbackGame
from marlcore._ext.game import ABI, Game
from marlcore.compiled.jit.base import JitGame
from marlcore.compiled.jit.code import HOOKS, GameCode
from marlcore.compiled.jit.failures import noted_line, traced_line
from marlcore.compiled.jit.interpreter import env_class, view_of
from marlcore.compiled.jit.memory import Memory
from marlcore.compiled.jit.ports import Field, Ports
from marlcore.compiled.jit.rules import check_methods, wrong_result
from marlcore.compiled.settings import Setting
from marlcore.layout.spaces import as_gymnasium
from marlcore.layout.spec import Spec, first_layout_that_fits
from marlcore.layout.trees import detached, tree_items, tree_map
from marlcore.validation import unknown_name

_HOW_IT_RUNS = {
    "compile": Setting(True, "False runs the game as Python, for print and the debugger"),
    "checked": Setting(True, "False drops the checks of indices and divisions"),
}
#: `make` keeps these keywords for itself, so `setup` would never get them.
_TAKEN = (
    "name", "num_envs", "num_threads", "autoreset", "layout", "max_episode_steps", "render_mode",
    "illegal", "action_repeat", *_HOW_IT_RUNS,
)  # fmt: skip


def game_class_of(cls: type[JitGame]) -> type[Game]:
    """The class that `make` builds for a user's. Its settings are the keywords of `setup`."""
    code = GameCode(cls)
    check_methods(cls, code)
    settings: dict[str, Setting] = {}
    for base in (own for own in cls.__mro__ if "setup" in vars(own) and own is not JitGame):
        parameters = list(inspect.signature(vars(base)["setup"]).parameters.values())[1:]
        for one in (p for p in parameters if p.kind not in (p.VAR_KEYWORD, p.VAR_POSITIONAL)):
            if one.name in _TAKEN:
                advice = f"make() keeps the keyword {one.name} for itself. Rename this setting."
                raise code.methods["setup"].mistake(None, advice)
            default = None if one.default is one.empty else one.default
            settings.setdefault(one.name, Setting(default, "", kind=object))
        if not any(p.kind is p.VAR_KEYWORD for p in parameters):
            break
    members = {
        "__doc__": cls.__doc__,
        "source": cls,
        "settings": settings | _HOW_IT_RUNS,
        "version": cls.version,
        "reset_options": tuple(inspect.signature(cls.reset).parameters)[1:],
    }
    return type(
        cls.__name__,
        (AdaptedGame,),
        members if hasattr(cls, "draw") else members | {"draw": Game.draw},
    )


class AdaptedGame(CallbackGame):
    """Holds the memory of all envs, and has the user's methods run on one env at a time."""

    abi = ABI
    source: ClassVar[type[JitGame]]

    def setup(self, *, compile: bool, checked: bool, **settings: Any) -> Spec:
        if compile and importlib.util.find_spec("numba") is None:
            raise ImportError('a JitGame needs Numba, the extra "jit", unless compile=False')
        self._compiles, self._checked, self._code = compile, checked, GameCode(self.source)
        self.needs_gil = not compile
        given = {k: v for k, v in settings.items() if v is not self.settings[k].default}
        self._spec = self._own_spec((game := self.source()).setup(**given))
        self._memory = memory = Memory(game, self._code)
        self._records = self.allocate("records", memory.first.dtype)
        self._records[...] = memory.first
        del self.memory["records"]  # snapshots and `get_attr` see its fields by name
        for name in memory.first.dtype.names or ():
            self.memory[name] = self._records[name]
        self.option_defaults = {
            f"option.{n}": memory.first[f"option.{n}"] for n in memory.options.fields
        }
        self.allocate_flags(len(self._spec.agents))
        self._self_of = env_class(self.source, memory, self.memory)
        return self._spec

    def _own_spec(self, spec: Any) -> Spec:
        setup = self._code.methods["setup"]
        if not isinstance(spec, Spec):
            advice = "setup must return a Spec(agents, observation_space, action_space, ...)."
            raise setup.mistake(None, advice)
        if isinstance(spec.agents, int | str):
            raise setup.mistake(None, 'A Spec takes a list of names, such as ["red_0", "red_1"].')
        for kind, spaces in (
            ("observation", spec.observation_spaces),
            ("action", spec.action_spaces),
        ):
            if len(spaces) != len(spec.agents):
                raise setup.mistake(
                    None, f"The Spec needs one {kind} space, or one for each agent."
                )
            as_gymnasium(spaces)  # raises for anything that is no space
        return first_layout_that_fits(spec) if spec.layout == "stacked" else spec

    def prepare(self, spec: Spec) -> None:
        ports = self._ports = Ports(self._spec, spec)
        self._arguments = {
            "reset": list(self._memory.options.fields.values()),
            "step": [ports.actions(writable=False), ports.outcome],
            "observe": [ports.frame],
        }
        sizes = [field.nbytes for field in ports.fields]
        starts = np.cumsum([0, *(-(-size // 8) * 8 for size in sizes)])
        scratch = None if self._compiles else np.zeros(starts[-1] // 8 + 1).view(np.uint8)
        self.connect(
            self._records, self._memory.constants, ports.kinds, ports.rows, sizes, starts,
            ports.first_of_frame, ports.is_direct, spec.max_episode_steps or 0, scratch,
        )  # fmt: skip
        if scratch is None:
            self.use_entry(self._entry(self._arguments))
            return

        def array_of(field: Field) -> np.ndarray:
            start = starts[field.pointer - FIRST_PORT]
            return scratch[start : start + field.nbytes].view(field.dtype).reshape(field.shape)

        self._views = {k: view_of(tuple(self._arguments[k]), array_of) for k in ("step", "observe")}

    def _entry(self, arguments: Mapping[str, list[Any]]) -> int:
        from marlcore.compiled.jit.compiler import entry_address

        own = self._memory.self_record
        return entry_address(self.source.__name__, self._code, own, arguments, self._checked)

    def run_in_python(self, hook: int, env: int) -> bool:
        name = HOOKS[hook]
        if name != "reset":
            return self._interpret(name, env, *self._views[name])
        rows = [self.memory[f"option.{n}"][env, ...] for n in self._memory.options.fields]
        return self._interpret(name, env, *(row if row.ndim else row.item() for row in rows))

    def _interpret(self, hook: str, env: int, *arguments: Any) -> bool:
        result = getattr(self._self_of(env), hook)(*arguments)
        is_flag = hook == "step" and isinstance(result, int | np.integer | np.bool_)
        if not is_flag and result is not None:
            raise wrong_result(hook, self._code.methods[hook])
        return bool(result)

    def describe_failure(self, hook: int, error: BaseException) -> str:
        problem = f"{self.source.__name__}.{HOOKS[hook]} raised {type(error).__name__}: {error}"
        functions = self._code.reachable(["scripted"] if HOOKS[hook] == "scripted" else HOOKS[:3])
        line = noted_line(functions) if self._compiles else traced_line(functions, error)
        return f"{problem}\n{line}".strip()

    def scripted_actions(self, start: int, stop: int) -> Any:
        if "scripted" not in self._code.methods:
            raise NotImplementedError(f"{self.source.__name__} has no scripted policy")
        tree = self._ports.action_tree
        actions = tree_map(lambda field: np.zeros((stop - start, *field.shape), field.dtype), tree)
        pairs = zip(tree_items(tree), tree_items(actions), strict=True)
        by_pointer = {field.pointer: array for (_, field), (_, array) in pairs}
        if self._compiles:
            self.run_scripted(self._scripted_entry, start, stop, list(by_pointer.values()))
            return actions
        for row, env in enumerate(range(start, stop)):
            own = view_of(self._ports.actions(True), lambda f, row=row: by_pointer[f.pointer][row])  # type: ignore[misc]
            self._interpret("scripted", env, own)
        return actions

    @functools.cached_property
    def _scripted_entry(self) -> int:
        """It is compiled when first asked for, so that a game that trains does not wait for it."""
        return self._entry({"scripted": [self._ports.actions(writable=True)]})

    def draw(self, env: int) -> np.ndarray:
        stream = self.memory["rng"][env].copy()
        try:
            picture = self._self_of(env).draw()
        finally:
            self.memory["rng"][env] = stream  # watching a game must not change it
        if not isinstance(picture, np.ndarray):
            raise self._code.methods["draw"].mistake(
                None, "draw must return a picture, such as canvas.image."
            )
        return picture

    def attribute(self, name: str) -> Any:
        if name in self._memory.shared:
            return self._memory.shared[name]
        if name not in self._code.methods or name in (*HOOKS, "setup"):
            raise AttributeError(name)
        if isinstance(self._code.members[name], property):
            return property(lambda env: detached(getattr(self._self_of(env), name)))
        return lambda env, *args, **kw: detached(getattr(self._self_of(env), name)(*args, **kw))

    def parse_options(self, options: Mapping[str, Any]) -> Mapping[str, Any]:
        return {f"option.{n}": self._row(n, f"option.{n}", value) for n, value in options.items()}

    def parse_attribute(self, name: str, value: Any) -> Mapping[str, Any]:
        own = [key for key in self._memory.first.dtype.names or () if key.isidentifier()]
        if name in self._memory.shared:
            raise AttributeError(
                f"no method assigns {name}, so all envs share it. To set it for each env, add "
                f"`settable = ({name!r},)` to {self.source.__name__}"
            )
        if name not in own:
            raise AttributeError(unknown_name("settable attribute", name, own))
        return {name: self._row(name, name, value)}

    def _row(self, name: str, key: str, value: Any) -> np.ndarray:
        model, given = self.memory[key][0, ...], np.asarray(value)
        if given.dtype.kind not in "biuf" or given.shape != model.shape:
            raise ValueError(
                f"{name} must be numbers of the shape {model.shape}, not {value!r:.80}"
            )
        with np.errstate(all="ignore"):
            row = given.astype(model.dtype)
        if model.dtype.kind != "f" and not np.array_equal(row, given):
            raise ValueError(f"{name} is of {model.dtype}, which cannot hold {value!r:.80}")
        return row

    def identity(self, settings: dict[str, Any]) -> dict[str, Any]:
        """A setting that is no plain value counts by a digest, and so do the shared arrays."""
        plain = bool | int | float | str | None
        identity = {
            name: value if isinstance(value, plain) else self._code.fingerprint([], value)
            for name, value in settings.items()
            if name not in _HOW_IT_RUNS
        }
        return identity | {"shared arrays": self._code.fingerprint([], self._memory.constants)}

    def migrate(self, version: int, identity: dict[str, Any], memory: dict[str, Any]) -> None:
        if "migrate" not in self._code.methods:
            return super().migrate(version, identity, memory)
        identity["shared arrays"] = self.identity({})["shared arrays"]
        return self._self_of(0).migrate(version, identity, memory)
