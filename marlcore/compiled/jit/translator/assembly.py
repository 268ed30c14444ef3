"""Puts the text of an LLVM module together, around the functions that were emitted."""

from __future__ import annotations

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

from marlcore._ext.callback_game import FIRST_PORT, SCRATCH_BYTES, SLOTS
from marlcore.compiled.jit.code import HOOKS

if TYPE_CHECKING:
    from marlcore.compiled.jit.translator.program import Program

_LIKELY, _ROOT, _DATA, _FIRST_REGION = range(4)  # numbers of metadata
_EXTERNAL_CALL = re.compile(r"call (\w+|\{[^}]*\}) @((?:llvm\.|marlcore_|libm\.)[\w.]+)\(([^)]*)\)")
_HELPERS = """
define internal void @failed_at(ptr %table, i64 %place) cold noinline nounwind {{
  %at = getelementptr i64, ptr %table, i64 {place}
  %old = load i64, ptr %at
  %unset = icmp eq i64 %old, 0
  %new = select i1 %unset, i64 %place, i64 %old
  store i64 %new, ptr %at
  ret void
}}
define internal void @release(ptr %table, ptr %top) alwaysinline nounwind {{
  fence syncscope("singlethread") seq_cst ; the memory is about to hold other types
  %at = getelementptr i64, ptr %table, i64 {top}
  store ptr %top, ptr %at, {region}
  ret void
}}
define internal void @stored(ptr %table, ptr %place, ptr %block) alwaysinline nounwind {{
  %at = getelementptr i64, ptr %table, i64 {scratch}
  %scratch = load i64, ptr %at, !invariant.load !{{}}
  %p = ptrtoint ptr %place to i64
  %b = ptrtoint ptr %block to i64
  %dp = sub i64 %p, %scratch
  %db = sub i64 %b, %scratch
  %old = icmp uge i64 %dp, {scratch_bytes}
  %young = icmp ult i64 %db, {scratch_bytes}
  %both = and i1 %old, %young
  %needed = and i1 %both, {has_objects}
  br i1 %needed, label %log, label %done
log:
  call void @log_place(ptr %table, i64 %p)
  ret void
done:
  ret void
}}
define internal void @log_place(ptr %table, i64 %place) noinline nounwind {{
  %counter = getelementptr i64, ptr %table, i64 {logged}
  %count = load i64, ptr %counter
  %next = add i64 %count, 1
  store i64 %next, ptr %counter
  %ring = urem i64 %count, {log_length}
  %slot = add i64 %ring, {log}
  %at = getelementptr i64, ptr %table, i64 %slot
  store i64 %place, ptr %at
  ret void
}}
"""


def result_type(kind: Any) -> str:
    """Whether the call has succeeded, and then the result's slots."""
    return "{" + ", ".join(["i1", *(kind.slots if kind else ())]) + "}"


def function_text(name: str, result: str, parameters: Sequence[str], body: str) -> str:
    listed = ", ".join([f"ptr noalias dereferenceable({8 * FIRST_PORT}) %table", *parameters])
    head = f"define internal {result} @{name}({listed}) nounwind"
    return f"{head} {{\n{body}\nfailed:\nret {result} zeroinitializer\n}}"


def region_number(position: int) -> int:
    return _FIRST_REGION + position


def module_text(program: Program, hooks: Sequence[str], functions: Sequence[str]) -> str:
    helpers = _HELPERS.format(
        **SLOTS,
        region=program.region("table"),
        scratch_bytes=SCRATCH_BYTES,
        log_length=FIRST_PORT - SLOTS["log"],
        has_objects=str(program.memory.has_objects).lower(),
    )
    code = "\n".join([_entry(program, hooks), helpers, *functions, *_matchers(program)])
    parts = [code, *_declarations(code), *_tables(program), *_metadata(program)]
    return "\n".join(parts).replace("@libm.", "@")


def _entry(program: Program, hooks: Sequence[str]) -> str:
    """`int entry(int64 hook, void **table)`. It ends by copying assigned arrays home."""
    before, after, cases, calls = [], [], [], []
    for at, name in enumerate(program.memory.rebound):
        field = program.memory.fields[name]
        before.append(
            f"%home{at} = getelementptr i8, ptr %memory, i64 {field.offset}\n"
            f"%slot{at} = getelementptr i64, ptr %table, i64 {program.port_slots.stop + at}\n"
            f"store ptr %home{at}, ptr %slot{at}"
        )
        after.append(
            f"%now{at} = load ptr, ptr %slot{at}\n%same{at} = icmp eq ptr %now{at}, %home{at}\n"
            f"br i1 %same{at}, label %kept{at}, label %copy{at}\ncopy{at}:\n"
            f"call void @llvm.memcpy.p0.p0.i64(ptr %home{at}, ptr %now{at}, "
            f"i64 {field.nbytes}, i1 false)\n"
            f"br label %kept{at}\nkept{at}:"
        )
    for hook in hooks:
        cases.append(f"i64 {HOOKS.index(hook)}, label %run_{hook}")
        calls.append(f"run_{hook}:\n%{hook} = call {{i1, i1}} @{hook}(ptr %table)\nbr label %end")
    results = ", ".join(f"[%{hook}, %run_{hook}]" for hook in hooks)
    return "\n".join([
        "define i32 @entry(i64 %hook, ptr noalias %table) nounwind {",
        "%memory = load ptr, ptr %table",
        *before,
        f"switch i64 %hook, label %run_{hooks[0]} [{' '.join(cases)}]",
        *calls,
        f"end:\n%result = phi {{i1, i1}} {results}",
        *after,
        "%ok = extractvalue {i1, i1} %result, 0\n%flag = extractvalue {i1, i1} %result, 1",
        "%over = zext i1 %flag to i32\n%code = select i1 %ok, i32 %over, i32 -1\nret i32 %code\n}",
    ])  # fmt: skip


def _matchers(program: Program) -> list[str]:
    """For each `except`, whether it catches the error of a number."""
    texts = []
    for at, classes in enumerate(program.catches.things):
        errors = enumerate(program.errors.things)
        cases = " ".join(
            f"i64 {n}, label %yes" for n, e in errors if e and issubclass(e[0], classes)
        )
        texts.append(
            f"define internal i1 @catches{at}(i64 %error) {{\n"
            f"switch i64 %error, label %no [{cases}]\nyes:\nret i1 true\nno:\nret i1 false\n}}"
        )
    return texts


def _declarations(code: str) -> list[str]:
    found = {}
    for result, name, arguments in _EXTERNAL_CALL.findall(code):
        types = ", ".join(own.split()[0] for own in arguments.split(","))
        effects = " nounwind willreturn memory(none)" * name.startswith("libm.")
        effects += " nounwind memory(argmem: readwrite)" * name.startswith("marlcore_draw")
        effects += " nounwind memory(argmem: readwrite, inaccessiblemem: readwrite)" * (
            "must_stop" in name
        )
        found[name] = f"declare {result} @{name}({types}){effects}"
    return list(found.values())


def _tables(program: Program) -> list[str]:
    texts = []
    for at, buffer in enumerate(program.tables.things):
        data = "".join(f"\\{byte:02X}" for byte in buffer.tobytes("A"))
        texts.append(f'@table{at} = private constant [{buffer.nbytes} x i8] c"{data}", align 8')
    return texts


def _metadata(program: Program) -> list[str]:
    """The regions of memory. "data" is that of any array, and holds those of particular ones."""
    names = program.regions.things
    lines = [
        f'!{_LIKELY} = !{{!"branch_weights", i32 2000, i32 1}}',
        f'!{_ROOT} = !{{!"game"}}',
        f'!{_DATA} = !{{!"data", !{_ROOT}, i64 0}}',
    ]
    for at, name in enumerate(names):
        node = _DATA if name == "data" else region_number(len(names) + at)
        parent = _DATA if name.startswith("data ") else _ROOT
        lines.append(f'!{region_number(len(names) + at)} = !{{!"region {at}", !{parent}, i64 0}}')
        lines.append(f"!{region_number(at)} = !{{!{node}, !{node}, i64 0}}")
    return lines
