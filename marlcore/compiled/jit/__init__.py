"""Games written in plain Python, and compiled through LLVM. See docs/own-game.md.

`base` is the class that users subclass, and `game` adapts one to the Runner. `code` finds the
functions that a game runs, `memory` and `writes` tell its state from its constants, and `ports`
lays out the arrays that its methods get. `translator` infers the `kinds` of its values and emits
LLVM's text, with Python's built-ins from `library`. Then either `machine_code` compiles that, or
`interpreter` runs the game as Python. `objects` carries lists, dicts and instances between those
two and snapshots. `rules` and `failures` word the mistakes, each with the user's line.
"""
