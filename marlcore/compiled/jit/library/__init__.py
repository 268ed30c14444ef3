"""Python's built-ins and much of NumPy, in the Python that the translator knows.

Nothing here runs as Python. A function is emitted where it is called, for the kinds and the known
values of its arguments, so `if key is None` and `isinstance` cost nothing in play. The functions
that it imports from `translator` emit code: their first parameter is not passed. What a function
here lacks is left to Python itself, where `translator.host` allows that.
"""

from marlcore.compiled.jit.translator import operators  # isort: skip (it loads the other emitters)
from marlcore.compiled.jit.library import (
    array_making,
    array_reductions,
    array_shapes,
    array_sorting,
    copies,
    iterators,
    mappings,
    maths,
    ordering,
    sequences,
    sets,
    text,
)

__all__ = [
    "array_making", "array_reductions", "array_shapes", "array_sorting", "copies", "iterators",
    "mappings", "maths", "operators", "ordering", "sequences", "sets", "text",
]  # fmt: skip
