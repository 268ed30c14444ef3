"""Turns a game's Python into the text of an LLVM module. It does not import LLVM.

One walk over the syntax both infers types and emits code. What it learns of lasting things, such
as the items of a list or the fields of a class, only ever widens, and `program` repeats the walk
until it learns nothing new.

An LLVM function is emitted by one object, whose class is built up in layers: `flow` (jumps and
variables), `emitter` (failures and memory), `calls`, `iteration`, `expressions` and `statements`.
The other modules register what emits each built-in operation. Lists, dicts, text and most of NumPy
are not emitted here, but written in Python in `library`, and translated like the game.
"""
