"""The patterns of a `match` statement."""

from __future__ import annotations

import ast
import contextlib
import operator
from typing import TYPE_CHECKING, Any

from marlcore.compiled.jit.translator.flow import Dead, Target
from marlcore.compiled.jit.translator.values import Refusal, Value

if TYPE_CHECKING:
    from marlcore.compiled.jit.translator.expressions import Expressions


def match(b: Expressions, pattern: Any, subject: Value, otherwise: Target) -> None:
    """Go on if the subject fits the pattern, with its names assigned."""

    def require(test: Value) -> None:
        b.branch(b.truth(test), passed := b.target(), otherwise)
        b.enter(passed)

    def sequence(own: Value) -> None:
        require(b.call(isinstance, own, (tuple, list)))
        require(b.call(operator.eq, b.call(len, own), len(pattern.patterns)))
        for at, inner in enumerate(pattern.patterns):
            match(b, inner, b.call(operator.getitem, own, at), otherwise)

    def instance(own: Value) -> None:
        require(b.call(isinstance, own, cls := b.value(pattern.cls).known))
        if cls in (bool, int, float, str, tuple, list) and pattern.patterns:
            return match(b, pattern.patterns[0], own, otherwise)
        names = [*getattr(cls, "__match_args__", ())[: len(pattern.patterns)], *pattern.kwd_attrs]
        for name, inner in zip(names, pattern.patterns + pattern.kwd_patterns, strict=True):
            match(b, inner, b.call(getattr, own, name), otherwise)

    match pattern:
        case ast.MatchValue(value):
            require(b.call(operator.eq, subject, b.value(value)))
        case ast.MatchSingleton(value=value):
            require(b.call(operator.is_, subject, value))
        case ast.MatchAs(inner, name):
            if inner:
                match(b, inner, subject, otherwise)
            if name:
                b.store_to(ast.Name(name), subject)
        case ast.MatchOr(alternatives):
            with b.until(matched := b.target()):
                for inner in alternatives:
                    other = b.target()
                    with contextlib.suppress(Dead):
                        match(b, inner, subject, other)
                        b.jump(matched)
                    b.enter(other)
                b.leave(otherwise)
        case ast.MatchSequence(inner) if not any(isinstance(p, ast.MatchStar) for p in inner):
            b.dispatch(subject, sequence)
        case ast.MatchClass():
            b.dispatch(subject, instance)
        case _:
            raise Refusal("A pattern with * or of a dict cannot be compiled. Use ifs.")
