"""Reads a game's source to find the arrays that it never writes to, which its envs can share.

Whatever is in doubt counts as written. That costs memory, and is never wrong.
"""

from __future__ import annotations

import ast
import functools
import inspect
import textwrap

from marlcore.compiled.jit.code import Function, GameCode, instructions, is_library, plain_function

#: Attributes, methods and functions whose result shares no memory with the array that they read.
_READS = frozenset(
    "shape size ndim dtype len abs min max sum any all mean std prod copy flatten "  # noqa: SIM905
    "astype argmin argmax nonzero argwhere flatnonzero count_nonzero dot norm sqrt hypot "
    "minimum maximum array_equal searchsorted zeros_like ones_like empty_like int float bool "
    "choice permutation print where cumsum argsort".split()
)
#: Those whose result may be a view of it, and so has to be followed.
_VIEWS = frozenset(("T", "ravel", "reshape", "transpose", "enumerate", "zip"))
_CHANGES = frozenset(
    "append appendleft extend extendleft insert pop popleft popitem remove clear "  # noqa: SIM905
    "add discard update setdefault sort reverse rotate shuffle fill".split()
)


@functools.lru_cache(256)
def _syntax(function: Function) -> tuple[ast.AST, dict[ast.AST, ast.AST]] | None:
    """The function's tree and each node's parent, or None where there is no source to read."""
    try:
        lines, first = inspect.getsourcelines(function.python.__code__)
        tree = ast.increment_lineno(ast.parse(textwrap.dedent("".join(lines))), first - 1)
    except (OSError, SyntaxError):
        return None
    parents = {child: node for node in ast.walk(tree) for child in ast.iter_child_nodes(node)}
    return tree, parents


def _uses(function: Function, attribute: str) -> list[ast.Attribute] | None:
    if (syntax := _syntax(function)) is None:
        return None
    return [n for n in ast.walk(syntax[0]) if isinstance(n, ast.Attribute) and n.attr == attribute]


def may_write(code: GameCode, functions: list[Function], attribute: str, ndim: int) -> bool:
    """Whether any of those functions may change the array that is `self.attribute`."""
    for function in functions:
        if attribute in function.stored:
            return True
        if attribute in function.read:
            uses = _uses(function, attribute)
            if not uses or any(_Follower(code, function).changes(use, ndim) for use in uses):
                return True
    return False


class _Follower:
    """Follows an array through one function, into variables and calls."""

    def __init__(self, code: GameCode, function: Function, depth: int = 0) -> None:
        self._code, self._function, self._depth = code, function, depth
        self._followed: set[str] = set()

    def changes(self, node: ast.AST, ndim: int | None) -> bool:
        """`node` evaluates to the array, or to a view of it with `ndim` axes if that is known."""
        syntax = _syntax(self._function)
        assert syntax is not None
        match parent := syntax[1][node]:
            case ast.Subscript(value=value) if value is node:
                if not isinstance(parent.ctx, ast.Load):
                    return True
                indices = (
                    parent.slice.elts if isinstance(parent.slice, ast.Tuple) else [parent.slice]
                )
                picks = sum(map(_picks_one, indices))
                is_plain = ndim is not None and picks + sum(
                    isinstance(i, ast.Slice) for i in indices
                ) == len(indices)
                left = ndim - picks if ndim is not None and is_plain else None
                return left != 0 and self.changes(parent, left)
            case ast.Attribute(attr=name):
                called = syntax[1][parent]
                if name in _VIEWS:
                    return self.changes(called if isinstance(called, ast.Call) else parent, None)
                return name not in _READS
            case ast.Assign(targets=targets):
                return any(self._binding_changes(target, ndim) for target in targets)
            case ast.For(target=target) | ast.comprehension(target=target):
                return ndim != 1 and self._binding_changes(target, ndim and ndim - 1)
            case ast.Call():
                return self._call_changes(parent, node, ndim)
            case ast.keyword(arg=name):
                return name != "p"
            case ast.Tuple() | ast.IfExp():
                return self.changes(parent, None)
            case ast.AugAssign(target=target):
                return target is node
        reads = ast.BinOp, ast.UnaryOp, ast.Compare, ast.Subscript, ast.Slice, ast.If, ast.While
        return not isinstance(parent, reads)

    def _binding_changes(self, target: ast.AST, ndim: int | None) -> bool:
        if isinstance(target, ast.Name):
            return self.variable_changes(target.id, ndim)
        if isinstance(target, ast.Tuple):
            rows = ndim and ndim - 1
            return rows != 0 and any(self._binding_changes(own, rows) for own in target.elts)
        return False  # it is copied into an array or an attribute

    def variable_changes(self, name: str, ndim: int | None) -> bool:
        if (syntax := _syntax(self._function)) is None or self._depth > 8:
            return True
        if name in self._followed:
            return False
        self._followed.add(name)
        return any(
            self.changes(node, ndim)
            if isinstance(node.ctx, ast.Load)
            else isinstance(syntax[1][node], ast.AugAssign)
            for node in ast.walk(syntax[0])
            if isinstance(node, ast.Name) and node.id == name
        )

    def _call_changes(self, call: ast.Call, argument: ast.AST, ndim: int | None) -> bool:
        name = getattr(call.func, "attr", getattr(call.func, "id", ""))
        position, callee = call.args.index(argument) if argument in call.args else 0, None
        if isinstance(call.func, ast.Name):
            own = plain_function(self._function.outside.get(name))
            callee = own and self._code.function(own)
        elif ast.unparse(call.func) == f"self.{name}":
            callee = self._code.methods.get(name)
            position += not isinstance(self._code.members.get(name), staticmethod)
        if callee:
            names = list(inspect.signature(callee.python).parameters)
            follower = _Follower(self._code, callee, self._depth + 1)
            return position >= len(names) or follower.variable_changes(names[position], ndim)
        root = self._function.outside.get(ast.unparse(call.func).partition(".")[0])
        if root is not None and not is_library(root):
            return True
        if name in _VIEWS:
            return self.changes(call, None)
        return name not in _READS or position > 1


def _picks_one(index: ast.AST) -> bool:
    """Whether an index takes an axis away. An array as an index gives a copy, which is as safe."""
    is_new_axis = isinstance(index, ast.Constant) and index.value in (None, ...)
    return not (isinstance(index, ast.Slice | ast.Starred) or is_new_axis)


def may_change_objects(function: Function) -> bool:
    """Whether it has any statement or call that could change a container or an object."""
    if function.stored or _CHANGES.intersection(function.read):
        return True
    return any(
        own.opname.endswith(("STORE_SUBSCR", "DELETE_SUBSCR", "STORE_SLICE"))
        for own in instructions(function.python.__code__)
    )
