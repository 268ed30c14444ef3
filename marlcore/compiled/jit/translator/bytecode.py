"""Rebuilds the syntax of a function whose source is gone, as at a prompt or in another process.

Each block of the bytecode becomes a row of statements. What is on the stack at its end goes into
temporary variables, and its jumps go to the labels of `Sections`.
"""

# The nodes are built from whatever is on the stack.
# mypy: disable-error-code="arg-type, call-arg, call-overload"

from __future__ import annotations

import ast
import dis
import functools
import inspect
import itertools
import sys
from collections.abc import Iterator
from types import CodeType
from typing import Any

from marlcore.compiled.jit.translator.values import Refusal


class Sections(ast.stmt):
    """Rows of statements, of which the first runs, and each other when its label is jumped to."""

    _fields = ("rows",)
    rows: list[Section]


class Section(ast.AST):
    """A failure within it goes to the label `handler`, if there is one."""

    _fields = ("label", "body", "handler")
    label: Any
    body: list[Any]
    handler: Any


class Leave(ast.stmt):
    _fields = ("label",)
    label: Any


class RaiseAgain(ast.stmt):
    """Go on with the failure under way."""


class Catches(ast.expr):
    """Whether the failure under way is of those classes."""

    _fields = ("classes",)
    classes: Any


class Temp(ast.Name):
    """A variable that is read as it is, even while it has no value."""


class InPlace(ast.BinOp):
    """The right side of an augmented assignment, until its target is known."""


class Caught:
    """Stands for the exception that an `except` has caught, which can only be raised again."""


_NULL = ast.Constant(None)
_BINARY = {
    "+": ast.Add, "-": ast.Sub, "*": ast.Mult, "/": ast.Div, "//": ast.FloorDiv, "%": ast.Mod,
    "**": ast.Pow, "<<": ast.LShift, ">>": ast.RShift, "&": ast.BitAnd, "|": ast.BitOr,
    "^": ast.BitXor, "@": ast.MatMult,
}  # fmt: skip
_COMPARED = {"==": ast.Eq, "!=": ast.NotEq, "<": ast.Lt, "<=": ast.LtE, ">": ast.Gt, ">=": ast.GtE}
_UNARY = {"NEGATIVE": ast.USub, "POSITIVE": ast.UAdd, "INVERT": ast.Invert, "NOT": ast.Not}
_IGNORED = frozenset(
    "RESUME NOP PRECALL EXTENDED_ARG MAKE_CELL COPY_FREE_VARS GET_ITER GET_YIELD_FROM_ITER "  # noqa: SIM905
    "TO_BOOL NOT_TAKEN STOPITERATION_ERROR".split()
)
_POPS = ("POP_TOP", "POP_ITER", "POP_EXCEPT", "END_FOR")
_ENDS = ("RETURN_VALUE", "RETURN_CONST", "RAISE_VARARGS", "RERAISE")
_JUMPS = frozenset(dis.hasjrel + dis.hasjabs)


def _constant(value: Any) -> Any:
    return ast.Constant(value)


def _call(function: Any, *arguments: Any) -> Any:
    return ast.Call(
        function if isinstance(function, ast.AST) else _constant(function), list(arguments), []
    )


def _name(name: str, is_stored: bool = False, cls: type = ast.Name) -> Any:
    return cls(name, ast.Store() if is_stored else ast.Load())


@functools.lru_cache(4096)
def syntax_of(code: CodeType) -> Any:
    count, names = code.co_argcount, [ast.arg(name) for name in code.co_varnames]
    rest = iter(names[count + code.co_kwonlyargcount :])
    many, named = (
        next(rest) if code.co_flags & flag else None
        for flag in (inspect.CO_VARARGS, inspect.CO_VARKEYWORDS)
    )
    keywords = names[count : count + code.co_kwonlyargcount]
    listed = ast.arguments([], names[:count], many, keywords, [None] * len(keywords), named, [])
    node: Any = ast.FunctionDef(
        name=code.co_name, args=listed, body=_Reader(code).body(), decorator_list=[]
    )
    node.lineno, node.code = code.co_firstlineno, code
    return node


class _Reader:
    """Blocks are named by the offset of their first instruction."""

    def __init__(self, code: CodeType) -> None:
        self._code, self._numbers = code, itertools.count()
        self._guards = dis.Bytecode(code).exception_entries  # type: ignore[attr-defined]
        listed = list(dis.get_instructions(code))
        starts = {0, *(at for own in self._guards for at in (own.start, own.end, own.target))}
        self._after = {a.offset: b.offset for a, b in itertools.pairwise(listed)}
        for own in listed:
            if own.opcode in _JUMPS or own.opname in _ENDS:
                starts |= {self._after.get(own.offset), own.argval if own.opcode in _JUMPS else 0}
            if own.opname == "FOR_ITER":
                starts.add(own.offset)
        self._blocks: dict[int, list[dis.Instruction]] = {}
        for own in listed:
            if own.offset in starts:
                block = self._blocks[own.offset] = []
            block.append(own)
        self._order: list[int] = []
        self._visit(0, set())
        self._arrivals: dict[int, list[tuple[list[Any], list[Any]]]] = {0: [([], [])]}
        self._entered: dict[int, list[Any]] = {}
        self._rows: dict[int, list[Any]] = {}
        self._loops = self._find_loops()
        self._fors: dict[int, tuple[Any, Any, list[Any]]] = {}
        self._outer: set[str] = set()
        self._keywords: tuple[str, ...] = ()
        self._line = code.co_firstlineno

    # The graph

    def _guard(self, block: int) -> Any:
        return next((own for own in self._guards if own.start <= block < own.end), None)

    def _successors(self, block: int) -> Iterator[int]:
        last = self._blocks[block][-1]
        if guard := self._guard(block):
            yield guard.target
        if last.opcode in _JUMPS:
            yield last.argval
        is_jump = last.opname.startswith("JUMP") and "IF" not in last.opname
        if last.opname not in _ENDS and not is_jump and last.opname != "SEND":
            yield self._after[last.offset]

    def _visit(self, block: int, seen: set[int]) -> None:
        seen.add(block)
        for other in self._successors(block):
            if other not in seen:
                self._visit(other, seen)
        self._order.insert(0, block)

    def _find_loops(self) -> dict[int, set[int]]:
        """The blocks of each loop, by its head."""
        sources: dict[int, list[int]] = {block: [] for block in self._order}
        for block in self._order:
            for other in self._successors(block):
                sources[other].append(block)
        loops, ranks = {}, {block: rank for rank, block in enumerate(self._order)}
        for head in self._order:
            inside = [own for own in sources[head] if ranks[own] >= ranks[head]]
            for block in inside:
                inside += [own for own in sources[block] if block != head and own not in inside]
            if inside or self._blocks[head][0].opname == "FOR_ITER":
                loops[head] = {head, *inside}
        return loops

    def body(self) -> list[Any]:
        for block in self._order:
            self._read_block(block)
        kinds = {
            ast.Nonlocal: self._outer & {*self._code.co_freevars},
            ast.Global: self._outer - {*self._code.co_freevars},
        }
        declared = [self._placed(cls(sorted(names))) for cls, names in kinds.items() if names]
        return [*declared, self._sections(self._order, None)]

    def _sections(self, blocks: list[int], head: int | None) -> Any:
        rows, done = [], set[int]()
        for block in (own for own in blocks if own not in done):
            guard = self._guard(block)
            body, handler = self._rows[block], guard and ("to", guard.target)
            if block in self._loops and block != head:
                done |= self._loops[block]
                inner = self._sections([own for own in blocks if own in self._loops[block]], block)
                inner.rows.append(
                    Section(("again", block), [self._placed(ast.Continue(), block)], None)
                )
                if block in self._fors:
                    item, items, after = self._fors[block]
                    body = [self._placed(ast.For(item, items, [inner], []), block), *after]
                else:
                    body = [self._placed(ast.While(_constant(True), [inner], []), block)]
            rows.append(Section(("to", block), body, handler))
        return self._placed(Sections(rows), blocks[0])

    # The stack

    def _placed(self, statement: Any, block: int | None = None) -> Any:
        places = block is not None and self._blocks[block][0].positions
        statement.lineno = (places and places.lineno) or self._line
        return statement

    def _assignment(self, name: str, value: Any) -> Any:
        return self._placed(ast.Assign([_name(name, True)], value))

    def _temp(self) -> Any:
        return _name(f"${next(self._numbers)}", cls=Temp)

    @staticmethod
    def _is_kept(node: Any) -> bool:
        return isinstance(node, ast.Constant) or (isinstance(node, Temp) and node.id[0] == "$")

    def _spill(self, count: int | None = None) -> None:
        """Evaluate what is on the stack, or that many of its lowest entries."""
        for at, node in enumerate(self._stack[:count]):
            if not self._is_kept(node):
                self._stack[at] = temp = self._temp()
                self._row.append(self._assignment(temp.id, node))

    def _do(self, statement: Any) -> None:
        self._spill()
        self._row.append(self._placed(statement))

    def _pop(self, count: int) -> list[Any]:
        return [self._stack.pop() for _ in range(count)][::-1]

    def _way_to(self, block: int, stack: list[Any]) -> list[Any]:
        """The statements of a jump. Those that bring the stack along are added later."""
        if block in self._entered:
            return [self._placed(Leave(("again", block)))]
        way = [self._placed(Leave(("to", block)))]
        self._arrivals.setdefault(block, []).append((list(stack), way))
        return way

    def _read_block(self, block: int) -> None:
        self._row = self._rows[block] = []
        self._stack = []
        arrivals = self._arrivals[block]
        for entries in zip(*(stack for stack, _ in arrivals), strict=False):
            is_same = all(own is entries[0] for own in entries)
            self._stack.append(entries[0] if is_same else self._temp())
            for entry, (_, way) in zip(entries, () if is_same else arrivals, strict=False):
                way.insert(0, self._assignment(self._stack[-1].id, entry))
        self._entered[block] = list(self._stack)
        if guard := self._guard(block):
            extra = [_NULL] * guard.lasti + [_constant(Caught)]
            self._arrivals.setdefault(guard.target, [(self._stack[: guard.depth] + extra, [])])
        for own in self._blocks[block]:
            self._line = (own.positions and own.positions.lineno) or self._line
            if own.opcode in _JUMPS:
                return self._jump(own)
            self._step(own)
        if own.opname not in _ENDS:
            self._spill()
            way = self._way_to(self._after[own.offset], self._stack)
            self._do(ast.If(_constant(True), way, []))
        return None

    def _jump(self, own: dis.Instruction) -> None:
        name, stack = own.opname, self._stack
        if name == "FOR_ITER":
            item = self._temp()
            left = stack[:-1] if sys.version_info < (3, 12) else [*stack, _NULL]
            self._fors[own.offset] = _name(item.id, True), stack[-1], self._way_to(own.argval, left)
            self._do(
                ast.If(_constant(True), self._way_to(self._after[own.offset], [*stack, item]), [])
            )
        elif name == "SEND":
            self._do(ast.Expr(ast.YieldFrom(self._pop(2)[0])))
            left = [_NULL] * (1 + (sys.version_info >= (3, 12)))
            self._do(ast.If(_constant(True), self._way_to(own.argval, stack + left), []))
        elif "IF" not in name:
            self._spill()
            self._do(ast.If(_constant(True), self._way_to(own.argval, stack), []))
        else:
            is_kept = name.endswith("OR_POP")
            self._spill(None if is_kept else -1)
            test = value = stack.pop()
            if name.endswith("NONE"):
                test = ast.Compare(value, [ast.Is()], [_constant(None)])
            ways = [
                self._way_to(own.argval, stack + [value] * is_kept),
                self._way_to(self._after[own.offset], stack),
            ]
            self._do(ast.If(test, *(ways[::-1] if "FALSE" in name or "NOT_NONE" in name else ways)))

    def _store(self, target: Any, value: Any) -> None:
        if isinstance(value, InPlace):
            statement: Any = ast.AugAssign(target, value.op, value.right)
            statement.old = value.left
            self._do(statement)
        else:
            self._do(ast.Assign([target], value))

    def _grow(self, depth: int, method: str, parts: list[Any]) -> None:
        """Add to a container that is being built."""
        made = self._stack[-depth]
        if depth == 1 and isinstance(made, ast.List | ast.Set):
            is_listed = method == "_put_all" and isinstance(getattr(parts[0], "value", 0), tuple)
            made.elts += (
                map(_constant, parts[0].value)
                if is_listed
                else [ast.Starred(parts[0])]
                if method == "_put_all"
                else parts
            )
        elif depth == 1 and isinstance(made, ast.Dict):
            made.keys.append(parts[0] if len(parts) == 2 else None)
            made.values.append(parts[-1])
        else:
            self._spill()
            self._do(
                ast.Expr(_call(ast.Attribute(self._stack[-depth], method, ast.Load()), *parts))
            )

    def _finish_call(self, arguments: list[Any], keywords: list[Any], slots: int = 2) -> None:
        function, *first = (own for own in self._pop(slots) if own is not _NULL)
        self._stack.append(ast.Call(function, first + arguments, keywords))

    def _function(self, function: Any, flag: int, value: Any) -> None:
        listed = function.args
        if flag == 1:
            listed.defaults = (
                value.elts if isinstance(value, ast.Tuple) else [*map(_constant, value.value)]
            )
        elif flag == 2:
            given = {key.value: own for key, own in zip(value.keys, value.values, strict=True)}
            listed.kw_defaults = [given.get(own.arg) for own in listed.kwonlyargs]

    def _step(self, own: dis.Instruction) -> None:
        name, count, value, stack = own.opname, own.arg or 0, own.argval, self._stack
        push, pop, load = stack.append, stack.pop, ast.Load()
        if name == "CALL_INTRINSIC_1":
            name = own.argrepr.removeprefix("INTRINSIC_")
        name = name.replace("_BORROW", "").replace("FAST_CHECK", "FAST")
        if isinstance(value, tuple) and name.count("FAST") == 2:
            for half, variable in zip(name.split("_FAST"), value, strict=False):
                self._step(own._replace(opname=f"{half.strip('_')}_FAST", argval=variable))
            return
        match name:
            case _ if name in _IGNORED:
                pass
            case _ if name in _POPS:
                for node in self._pop(1 + (name == "END_FOR" and sys.version_info < (3, 13))):
                    if not self._is_kept(node):
                        self._do(ast.Expr(node))
            case "PUSH_NULL" | "LOAD_CLOSURE" | "RETURN_GENERATOR":
                push(_NULL)
            case "LOAD_CONST" | "LOAD_SMALL_INT":
                push(_constant(value))
            case "LOAD_ASSERTION_ERROR":
                push(_constant(AssertionError))
            case "LOAD_COMMON_CONSTANT":
                push(_constant(dis._common_constants[count]))  # type: ignore[attr-defined]
            case "LOAD_FAST" if value in (*self._code.co_cellvars, *self._code.co_freevars):
                push(_NULL)  # the cell itself, for a closure
            case "LOAD_FAST" | "LOAD_DEREF" | "LOAD_GLOBAL":
                stack += [_NULL] * (name == "LOAD_GLOBAL" and count & 1) + [_name(value)]
            case "LOAD_FAST_AND_CLEAR":
                push(_name(value, cls=Temp))
                self._do(ast.Delete([_name(value, True)]))
            case "STORE_FAST" | "STORE_DEREF" | "STORE_GLOBAL":
                if name == "STORE_GLOBAL" or value in self._code.co_freevars:
                    self._outer.add(value)
                self._store(_name(value, True), pop())
            case "DELETE_FAST" | "DELETE_DEREF":
                self._do(ast.Delete([_name(value, True)]))
            case "LOAD_ATTR" | "LOAD_METHOD":
                is_method = name == "LOAD_METHOD" or (sys.version_info >= (3, 12) and count & 1)
                stack += [_NULL] * is_method + [ast.Attribute(pop(), value, load)]
            case "LOAD_SUPER_ATTR":
                stack += [_NULL] * (count & 1) + [ast.Attribute(_call(*self._pop(3)), value, load)]
            case "STORE_ATTR":
                self._store(ast.Attribute(pop(), value, ast.Store()), pop())
            case "BINARY_SLICE" | "STORE_SLICE":
                push(ast.Slice(*self._pop(2), None))
                self._step(own._replace(opname=name.replace("SLICE", "SUBSCR")))
            case "BINARY_SUBSCR" | "BINARY_OP" if name != "BINARY_OP" or own.argrepr == "[]":
                push(ast.Subscript(*self._pop(2), load))
            case "STORE_SUBSCR":
                self._store(ast.Subscript(*self._pop(2), ast.Store()), pop())
            case "DELETE_SUBSCR":
                self._do(ast.Delete([ast.Subscript(*self._pop(2), ast.Del())]))
            case "BINARY_OP":
                left, right = self._pop(2)
                cls = InPlace if own.argrepr.endswith("=") else ast.BinOp
                push(cls(left, _BINARY[own.argrepr.rstrip("=")](), right))
            case "COMPARE_OP" | "IS_OP" | "CONTAINS_OP":
                left, right = self._pop(2)
                pairs = {"IS_OP": (ast.Is, ast.IsNot), "CONTAINS_OP": (ast.In, ast.NotIn)}
                push(
                    ast.Compare(
                        left,
                        [(pairs[name][count] if name in pairs else _COMPARED[value])()],
                        [right],
                    )
                )
            case _ if name.startswith("UNARY_"):
                push(ast.UnaryOp(_UNARY[name[6:]](), pop()))
            case "COPY":
                if not isinstance(stack[-count], ast.Name):
                    self._spill(len(stack) - count + 1)
                push(stack[-count])
            case "SWAP":
                if (
                    sum(not isinstance(node, ast.Name | ast.Constant) for node in stack[-count:])
                    > 1
                ):
                    self._spill()
                stack[-1], stack[-count] = stack[-count], stack[-1]
            case "BUILD_TUPLE" | "BUILD_LIST":
                push((ast.List if name == "BUILD_LIST" else ast.Tuple)(self._pop(count), load))
            case "BUILD_SET":
                push(ast.Set(self._pop(count)))
            case "BUILD_MAP":
                parts = self._pop(2 * count)
                push(ast.Dict(parts[::2], parts[1::2]))
            case "BUILD_CONST_KEY_MAP":
                push(ast.Dict([*map(_constant, pop().value)], self._pop(count)))
            case "BUILD_SLICE":
                push(ast.Slice(*[*self._pop(count), None][:3]))
            case "LIST_TO_TUPLE":
                push(
                    ast.Tuple(made.elts, load)
                    if isinstance(made := pop(), ast.List)
                    else _call(tuple, made)
                )
            case "LIST_APPEND" | "SET_ADD" | "MAP_ADD":
                self._grow(count, "_put", self._pop(1 + (name == "MAP_ADD")))
            case "LIST_EXTEND" | "SET_UPDATE" | "DICT_UPDATE" | "DICT_MERGE":
                self._grow(count, "_put_all", self._pop(1))
            case "UNPACK_SEQUENCE" | "UNPACK_EX":
                temps = [
                    self._temp()
                    for _ in range(count if name[-1] == "E" else count % 256 + count // 256 + 1)
                ]
                targets = [_name(temp.id, True) for temp in temps]
                if name == "UNPACK_EX":
                    targets[count % 256] = ast.Starred(targets[count % 256], ast.Store())
                self._do(ast.Assign([ast.Tuple(targets, ast.Store())], pop()))
                stack += temps[::-1]
            case "CONVERT_VALUE":
                push(_call((None, str, repr, ascii)[count], pop()))
            case "FORMAT_VALUE" | "FORMAT_SIMPLE" | "FORMAT_WITH_SPEC":
                spec = pop() if count & 4 or name == "FORMAT_WITH_SPEC" else None
                push(ast.JoinedStr([ast.FormattedValue(pop(), (-1, *b"sra")[count & 3], spec)]))
            case "BUILD_STRING":
                parts = [
                    node.values if isinstance(node, ast.JoinedStr) else [node]
                    for node in self._pop(count)
                ]
                push(ast.JoinedStr(list(itertools.chain(*parts))))
            case "KW_NAMES":
                self._keywords = self._code.co_consts[count]
            case "CALL" | "CALL_KW":
                names, self._keywords = pop().value if name == "CALL_KW" else self._keywords, ()
                named = [*map(ast.keyword, names, self._pop(len(names)))]
                self._finish_call(self._pop(count - len(names)), named)
            case "CALL_FUNCTION_EX":
                given = pop() if count & 1 or sys.version_info >= (3, 14) else _NULL
                entries: Any = (
                    zip(given.keys, given.values, strict=True)
                    if isinstance(given, ast.Dict)
                    else [(None, given)] * (given is not _NULL)
                )
                named = [ast.keyword(key and key.value, node) for key, node in entries]
                listed = pop()
                self._finish_call(
                    listed.elts
                    if isinstance(listed, ast.Tuple | ast.List)
                    else [ast.Starred(listed)],
                    named,
                )
            case "MAKE_FUNCTION":
                function = syntax_of.__wrapped__(pop().value)
                for flag in (8, 4, 2, 1):
                    if count & flag:
                        self._function(function, flag, pop())
                push(function)
            case "SET_FUNCTION_ATTRIBUTE":
                self._function(function := pop(), count, pop())
                push(function)
            case "IMPORT_NAME" if not stack[-2].value:
                push(_constant(__import__(value, fromlist=self._pop(2)[1].value)))
            case "IMPORT_FROM":
                push(ast.Attribute(stack[-1], value, load))
            case "YIELD_VALUE":
                push(ast.Yield(pop()))
            case "END_SEND":
                del stack[-2]
            case "RETURN_VALUE" | "RETURN_CONST":
                self._do(ast.Return(pop() if name == "RETURN_VALUE" else _constant(value)))
            case "RAISE_VARARGS":
                self._do(ast.Raise(self._pop(count)[0], None) if count else RaiseAgain())
            case "RERAISE":
                self._do(RaiseAgain())
            case "MATCH_SEQUENCE" | "GET_LEN":
                self._spill()
                push(
                    _call(len, stack[-1])
                    if name == "GET_LEN"
                    else _call(isinstance, stack[-1], _constant((tuple, list)))
                )
            case "PUSH_EXC_INFO":
                stack.insert(-1, _NULL)
            case "CHECK_EXC_MATCH":
                push(Catches(pop()))
            case _:
                raise Refusal(
                    f"The source of {self._code.co_name} cannot be found, and its line "
                    f"{self._line} does not compile without it. Put the game in a file."
                )
