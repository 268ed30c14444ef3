"""Games written in plain Python, which Numba compiles. See docs/own-game.md.

`base` is the class that users subclass, and `game` adapts one to the Runner. `code` finds the
functions that a game runs, `memory` and `writes` tell its state from its constants, and `ports`
lays out the arrays that its methods get. Then either `interpreter` runs it as Python, or
`compiler` builds it from `native`'s types, with `passes` and `amendments`. Only these four import
Numba. `rules` and `explaining` word the mistakes in its code, and `failures` finds the line that
raised.
"""
