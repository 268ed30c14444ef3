"""Small seeded programs, compiled and as Python."""

import linecache
import random
import re

import pytest

from tests.compiled.jit.programs import assert_means_the_same

HEAD = """\
import numpy as np
from collections import deque
class Node:
    def __init__(self, value, after=None):
        self.value, self.after, self.tags = value, after, []
def program(n):
    a, b, x, maybe, pair, word = n, 3, 0, None, (n, 1), "w"
    items, table, seen, queue = [n, 2], {1: n}, {n}, deque([1], 5)
    node = other = Node(n)
    grid, row = np.arange(6).reshape(2, 3), np.zeros(3, int)
"""
TAIL = "    return a, b, x, maybe, pair, word, items, table, seen, queue, node, other, grid, row\n"
#: What each capital letter may stand for. The first three forms hold no capital of their own kind.
FORMS = {
    "I": "a; b; -2; n; 7; (I + I); (I * I % 17); (I // 3); (I % -4); -I; min(I, I); len(L); "
    "sum(L); table.get(I, 5); pair[I % 2]; node.value; int(F); (I if C else I); "
    "(maybe or 4); len(word); int(A[I % 3]); int(A.sum() % 9); max(L, default=0); int(C); "
    "round(F); (I & I); int(grid.max())",
    "F": "x; 0.25; n / 4; (F + I); (F * 0.5); (F // 2); (F % 3); abs(F); max(F, I); "
    "(F if C else I)",
    "C": "a < b; n % 2 == 0; maybe is None; I in seen; I in table; not L; (C and C); (C or C); "
    "(I <= I < I); F > I; node is other; any(v > I for v in L); pair == (I, 1); "
    "bool((A > I).any())",
    "L": "items; list(queue); node.tags; [I, I]; L[:I]; L[::-1]; sorted(seen); list(table); "
    "[v + I for v in L if C]; sorted(L, key=lambda v: v % 3); (L + L)[:9]; list(seen)",
    "A": "row; grid[0]; grid[1, ::-1]; (A + I); (A * A % 7); np.where(A > I, A, 1); A.copy(); "
    "grid.sum(axis=0); np.array([I, I, 1]); np.roll(A, I); (A if C else A)",
}
STATEMENTS = (
    "a = I % 99; b += I % 5; a, b = b, I % 9; x = F % 50; maybe = I if C else None; "
    "pair = (I % 9, a); word = word[-2:] + str(I); items = L; items.append(I % 50); "
    "items[I % 3] = I % 50; items.pop(); del items[:I]; items.sort(); table[I % 9] = I % 50; "
    "table.pop(I, 0); b = table[I]; seen.add(I % 40); seen.discard(I); seen = seen | set(L); "
    "queue.append(I % 9); queue.popleft(); node = Node(I % 9, node); "
    "node = node.after or node; node, other = other, node; other.value += 1; node.tags = L; "
    "other.tags.append(a); row = A % 50; row = grid[I % 2]; row += 1; grid[I % 2] = A % 50; "
    "grid[grid > I] -= 1; row[:] = A % 50; row[1:] = row[:-1]; late = I; b = late % 9"
)
BLOCKS = ("if C:", "if C:", "for b in range(I % 4):", "for a in L[:4]:", "try:")


def filled(text, rng, depth=0):
    def pick(match):
        forms = FORMS[match[0]].split("; ")
        return f"({filled(rng.choice(forms if depth < 2 else forms[:3]), rng, depth + 1)})"

    return re.sub(r"\b[IFCLA]\b", pick, text)


def block(rng, count, depth=1, is_in_loop=False):
    lines, indent = [], "    " * depth
    for _ in range(count):
        if depth < 4 and rng.random() < 0.3:
            head = rng.choice(BLOCKS)
            lines.append(indent + filled(head, rng))
            lines += block(rng, rng.randint(1, 3), depth + 1, is_in_loop or head[0] == "f")
            if head == "try:" or rng.random() < 0.3:
                lines.append(
                    indent + ("except (LookupError, NameError):" if head == "try:" else "else:")
                )
                lines += block(rng, 1, depth + 1, is_in_loop)
        elif is_in_loop and rng.random() < 0.15:
            lines.append(indent + filled(f"if C: {rng.choice(['break', 'continue'])}", rng))
        else:
            lines.append(indent + filled(rng.choice(STATEMENTS.split("; ")), rng))
    return lines


@pytest.mark.heavy
@pytest.mark.parametrize("seed", range(6))
def test_a_generated_program(seed, monkeypatch):
    body = "\n".join([*block(random.Random(seed), 9), "    late = 0\n"])
    text, file = HEAD + body + TAIL, f"<program {seed}>"
    if seed % 4:  # the others are read from their bytecode
        monkeypatch.setitem(linecache.cache, file, (0, None, text.splitlines(True), file))
    exec(compile(text, file, "exec"), names := {"__name__": "generated"})
    print(body)
    assert_means_the_same(names["program"])
