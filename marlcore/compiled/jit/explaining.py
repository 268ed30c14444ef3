"""Turns an error of Numba's, a hundred lines long, into the user's line and a sentence of advice."""

from __future__ import annotations

import re
from types import FunctionType

from marlcore.compiled.jit.base import GameCodeError
from marlcore.compiled.jit.code import mistake

#: A pattern in Numba's message -> the advice, which may use the pattern's groups. The first wins.
_ADVICE = {
    r"NameError: name '(\w+)'": "The name {0} is not defined.",
    r"Untyped global name '(\w+)'.*?(?:list|dict|set)\b": "{0} is a list, a dict or a set. Make it "
    "a tuple or a NumPy array.",
    r"reflected (list|set)": "A {0} from outside cannot be used here. Make it a tuple or an array.",
    r"Untyped global name '(\w+)'": "Compiled code cannot use {0}. It knows numbers, tuples, NumPy "
    "arrays, math, most of NumPy, and your own plain functions.",
    r"Cannot modify readonly array|setitem\(readonly|i\w+\(readonly": "This array is read-only: "
    "actions and global arrays are. Work on a .copy(), or keep the array on self in setup.",
    r"Can't unify return type": "Every return of a function must give the same type, and a path "
    "that ends without a return gives None.",
    r"Cannot unify (.*?) and (.*?) for '(\w+)": "{2} holds both {0} and {1}. A variable keeps one "
    "type and one number of axes, so use two names.",
    r"Cannot infer the type of variable '(\w+)|imprecise type|list\(undefined\)": "The type of an "
    "empty list is unknown. Use an array of a fixed size and a count.",
    r"[sg]etitem\((?:readonly )?array\([^)]*\), (?:\w*Tuple\([^)]*)?float": "An index is a float. "
    "Divide with // rather than /, or convert it with int(). (Unsigned 64-bit and signed numbers "
    "make a float too.)",
    r"range\([^)]*float|<class 'range'>.*?float": "range() needs whole numbers. Divide with //, or use int().",
    r"getitem\(Tuple\(": "A tuple that mixes types takes only a constant index. Make its entries "
    "all ints or all floats, or use an array.",
    r"[sg]etitem\((actions|frame[\w.]*|outcome)#": "{0} has several parts. Name one, as in {0}.name.",
    r"[sg]etitem\((?:u?int\d+|float\d+|bool),": "This is one number, which cannot be indexed. There "
    "is an index too many.",
    r"setitem\((\w*Tuple)": "A tuple cannot be changed. Use an array.",
    r"setitem\((array\([^)]*\)), .*, (.*?)\)\n": "A value of the type {1} does not fit this place "
    "in an {0}. Check the number of indices, and assign the parts of a mixed tuple one by one.",
    r"getitem\((?:readonly )?(array\([^)]*\))": "These indices do not fit an {0}.",
    r"Unknown attribute '(\w+)' of type (.*)": "Compiled code knows no {0} on {1}. Write it as a loop.",
    r"Use of unsupported NumPy function '([\w.]+)'": "Numba does not compile {0}. Write it as a loop.",
    r"not enough arguments|missing a required argument|too many (?:positional )?arguments|"
    r"unexpected keyword argument '\w+'": "The arguments of this call do not fit the function.",
    r"yield in a closure": "A generator expression cannot be compiled. Use a loop, or a list "
    "comprehension.",
    r"[Ff]ormat spec": "An f-string cannot be formatted here. Give print() the values themselves.",
    r"recursi|re-entrant": "A compiled function cannot call itself. Use a loop.",
    r"unsupported opcode \((\w+)\)": "This statement cannot be compiled ({0}).",
    r"No implementation of function .*?>>> (\w+)\((.*?)\)\n": "Numba has no {0} for the types ({1}).",
}


def explain(error: BaseException, function: FunctionType, advice: str | None) -> GameCodeError:
    """`function` is the innermost of the user's that failed. `advice` is ours, if we refused."""
    text, code = re.sub(r"\x1b\[\d+m", "", str(error)), function.__code__
    lines = {line for *_, line in code.co_lines()}
    named = [getattr(getattr(error, "loc", None), "line", None)]
    named += map(int, re.findall(rf"{re.escape(code.co_filename)}\"?,? (?:line |\()(\d+)", text))
    line = next((line for line in named if line and line in lines), code.co_firstlineno)
    for pattern, words in _ADVICE.items():
        if not advice and (found := re.search(pattern, text, re.S)):
            advice = words.format(*(str(group).partition("\n")[0] for group in found.groups()))
    if not advice:
        said = [own for own in text.splitlines() if own.strip() and "nopython mode" not in own]
        advice = f"Numba cannot compile this: {said[0] if said else repr(error)}"
    explained = mistake(code.co_filename, line, code.co_qualname, re.sub(r"#\w{32}", "", advice))
    explained.add_note(
        "compile=False runs the game as Python. Numba's own words are in __context__."
    )
    return explained
