"""Turns an error of Numba's, a hundred lines long, into the user's line and some advice."""

from __future__ import annotations

import re
from types import FunctionType

from marlcore.compiled.jit.base import GameCodeError
from marlcore.compiled.jit.code import mistake
from marlcore.compiled.jit.rules import READ_ONLY, RECURSION

#: A pattern in Numba's message -> the advice, which may use the pattern's groups. The first wins.
_ADVICE = {
    r"NameError: name '(\w+)'": "The name {0} is not defined.",
    r"Untyped global name '(\w+)'[^\n]*(?:list|dict|set)\b": (
        "{0} is a list, a dict or a set. Make it a tuple or a NumPy array."
    ),
    r"scipy [\d.]+\+ is required": "np.dot, @ and np.linalg need SciPy here: pip install scipy.",
    r"reflected (list|set)": "A {0} from outside cannot be used here. Make it a tuple or an array.",
    r"Untyped global name '(\w+)'": (
        "Compiled code cannot use {0}. It knows numbers, tuples, NumPy arrays, math, most of "
        "NumPy, and your own plain functions."
    ),
    r"[sg]etitem\((?:readonly )?array\([^)]*\), (?:unicode|Literal\[str)": (
        "An array takes no string as an index. Find an agent by its slot, as in actions[0]."
    ),
    r"[sg]etitem\((?:readonly )?array\([^)]*\), (?:\w*Tuple\([^\n]*?)?float": (
        "An index is a float. Divide with // rather than /, or convert it with int()."
    ),
    r"Cannot modify readonly array|setitem\(readonly|\bi\w+\(readonly": READ_ONLY,
    r"Can't unify return type": (
        "Every return of a function must give the same type, and a path that ends without a "
        "return gives None."
    ),
    r"Cannot unify (.*?) and (.*?) for '(\w+)": (
        "{2} holds both {0} and {1}. A variable keeps one type and one number of axes, so use two "
        "names."
    ),
    r"Cannot infer the type of variable|imprecise type|list\(undefined\)": (
        "The type of an empty list is unknown. Use an array of a fixed size and a count."
    ),
    r">>> m(ax|in)\([^\n]*array": "m{0}() compares single numbers. For arrays, use np.m{0}imum.",
    r"getitem\(Tuple\(": (
        "A tuple that mixes types takes only a constant index. Make its entries all ints or all "
        "floats, or use an array."
    ),
    r"[sg]etitem\((actions[\w.]*|frame[\w.]*|outcome)#": (
        "{0} has a part for each key of its Dict, or for each group. Name one, as in {0}.name."
    ),
    r"[sg]etitem\((?:u?int\d+|float\d+|bool),": (
        "This is one number, which cannot be indexed. There is an index too many."
    ),
    r"setitem\(\w*Tuple": "A tuple cannot be changed. Use an array.",
    r"setitem\((array\([^)]*\))": (
        "These indices and this value do not fit an {0}. Count the indices, and assign the parts "
        "of a list or of a tuple of mixed types one by one."
    ),
    r"getitem\((?:readonly )?(array\([^)]*\))": "These indices do not fit an {0}.",
    r"Unknown attribute '(\w+)' of type (.*)": "Compiled code knows no {0} on {1}.",
    r"Use of unsupported NumPy function '([\w.]+)'": (
        "Numba does not compile {0}. Write it as a loop."
    ),
    r"No implementation of function .*?>>> (\w+)\((.*?)\)\n": (
        "Numba has no {0} for the arguments ({1}). Try it with fewer options, or as a loop."
    ),
    r"not enough arguments|missing a required argument|too many (?:positional )?arguments|"
    r"unexpected keyword argument": "The arguments of this call do not fit the function.",
    r"yield in a closure": (
        "A generator expression cannot be compiled. Use a loop, or a list comprehension."
    ),
    r"[Ff]ormat spec": "An f-string cannot be formatted here. Give print() the values themselves.",
    r"recursi|re-entrant": RECURSION,
    r"STORE_GLOBAL": "A global cannot change, as all envs would share it. Keep it on self.",
    r"unsupported opcode \((\w+)\)": "This statement cannot be compiled ({0}).",
}


def explain(error: BaseException, function: FunctionType, advice: str | None) -> GameCodeError:
    """`function` is the innermost of the user's that failed. `advice` is ours, if we refused."""
    if isinstance(error, GameCodeError):
        return error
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
    explained = mistake(code.co_filename, line, code.co_qualname, re.sub(r"#\d+", "", advice))
    explained.add_note(
        "compile=False runs the game as Python. Numba's own words are in __context__."
    )
    return explained
