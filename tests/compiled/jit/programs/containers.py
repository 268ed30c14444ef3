"""Lists, tuples, deques, sets and dicts, and the calls that go through them."""

import bisect
import heapq
import itertools
import operator
from collections import Counter, OrderedDict, defaultdict, deque

MAP = ["#.a", "..#"]
PAYOFFS = {("C", "C"): (3, 3), ("C", "D"): (0, 5), ("D", "C"): (5, 0), ("D", "D"): (1, 1)}
CONFIG = {"size": 4, "rate": 0.5, "name": "x", "moves": [[0, 1], [1, 0]], "nested": {"on": True}}


def _mixed(count):
    return [(i * 7 + 3) % 11 for i in range(count)]


def constants(n):
    dx, dy = CONFIG["moves"][n % 2]
    return (
        MAP[n % 2][n % 3],
        PAYOFFS["CD"[n % 2], "CD"[n // 2 % 2]],
        CONFIG["size"] * CONFIG["rate"],
        dx,
        dy,
        CONFIG["nested"]["on"],
        CONFIG.get("other", n),
        n in {1, 2, 3},
        [[c == "#" for c in row] for row in MAP],
    )


WALLS = {(-1, 2), (0, 1), (2, -1), (3, 0), (1, 0)}


def membership(n):
    cells = [(x, y) for x in range(-3, n) for y in range(-3, 5)]
    return (
        [cell for cell in cells if cell in WALLS],
        n in WALLS,
        (n / 2, 0) in WALLS,
        n - 1 in {-1, 4, 7},
    )


def lists(n):
    items = _mixed(n)
    items.insert(1, 99)
    items.extend(range(2))
    items += [5, 5]
    items.remove(5)
    del items[0]
    items[1:3] = [7] * n
    items.reverse()
    last = items.pop()
    return (
        items,
        last,
        items[::-2],
        items[-3:],
        items.count(7),
        items.index(5),
        items < [5, 7],
        items * 2,
        not items,
        items.copy() == items,
    )


def bad_indices(n):
    items = _mixed(3)
    return items[n - 5], items.pop(n), items.index(n + 1)


def aliases(n):
    rows = [[0] * 2] * 3
    rows[0][n % 2] = n
    grid = [[None] * 2 for _ in range(2)]
    grid[n % 2][0] = "x"
    items = _mixed(n)
    for item in items:
        if item % 2:
            items.remove(item)
    return rows, grid, items


def stable_sorting(n):
    pairs = [(i, i * 7 % 3) for i in range(4 * n)]
    offset = n % 3
    ranked = sorted(pairs, key=lambda pair: (pair[1] + offset) % 3)
    pairs.sort(key=operator.itemgetter(1), reverse=True)
    return ranked, pairs, sorted(_mixed(n), key=lambda x: (-(x % 2), x)), sorted(["b", "a", str(n)])


def extremes(n):
    items = _mixed(n)
    return (
        max(items, key=lambda x: x % 3, default=-1),
        min(n, 2.5, 4),
        max(range(n + 1), key=[*items, 0].__getitem__),
        min(items),
        min((x % 2, -x) for x in items),
        sum(items, 0.5),
        any(x > 8 for x in items),
        all(items),
        sum(x > 4 for x in items),
        sum([[1], [n]], []),
    )


def tuples(n):
    pair, long = (n, n + 1), tuple(_mixed(n))
    return (
        pair + (1,),
        pair[n % 2],
        pair[::-1],
        pair < (2, 9),
        long,
        long[1:],
        n in pair,
        tuple(a + b for a, b in zip(pair, (1, 2))),
        (1, 0.5, "a")[n % 3],
        long == (3, 10),
        tuple(sorted(pair)) in {(1, 2): 0},
        tuple(map(abs, pair)),
    )


def deques(n):
    queue, recent = deque([1]), deque(maxlen=3)
    for item in _mixed(2 * n):
        recent.append(item)
        queue.appendleft(item) if item % 2 else queue.append(item)
        if item % 5 == 0:
            queue.popleft()
    queue.rotate(n)
    return queue, recent, sum(recent), queue[-1], list(reversed(queue)), 4 in queue


def sets(n):
    cells = {(i * 3 % 7, i % 4) for i in range(3 * n)}
    cells.discard((0, 0))
    cells -= {(3, 1), (9, 9)}
    cells.add((n, -n))
    numbers = set(_mixed(n)) | {100, n * 64}
    return (
        cells,
        numbers,
        numbers & {3, 10, 2},
        numbers - {3},
        numbers ^ {1, 3},
        numbers >= {100},
        cells.pop(),
        frozenset(numbers) == numbers,
        sorted({"a", str(n)}),
    )


def dicts(n):
    owners = {i: -i for i in _mixed(n)}
    owners[50] = owners.get(3, 0) + 1
    owners.pop(10, None)
    owners.setdefault(10, 4)
    owners.update({1: 1})
    for key in list(owners):
        if key % 4 == 2:
            del owners[key]
    record = {"place": (n, 1), "health": 2.5, "items": [], "owner": None}
    record["items"].append(n)
    record["health"] -= 1
    return (
        owners,
        max(owners, key=owners.get),
        list(owners.values()),
        record,
        {**owners, 7: 7},
        dict(zip("ab", (1, n))),
        dict.fromkeys(range(n), 0),
        owners[3],
    )


def a_dict_that_changes_in_its_loop(n):
    owners = {i: i for i in range(n)}
    for key in owners:
        if key == 3:
            owners[-1] = 0
    return owners


def other_dicts(n):
    groups, counts, order = (
        defaultdict(list),
        Counter(x % 3 for x in _mixed(n)),
        OrderedDict(a=1, b=2),
    )
    totals, table = defaultdict(float), defaultdict(lambda: [0, 0])
    for item in _mixed(n):
        groups[item % 3].append(item)
        totals[item % 2] += item
        table[item % 2][1] += 1
    counts[7] += 1
    order.move_to_end("ab"[n % 2])
    return (
        groups,
        counts,
        counts.most_common(2),
        counts[9],
        order,
        totals,
        dict(table),
        sorted(counts.values(), reverse=True) == [1, 1],
    )


def heaps(n):
    heap, ranked = [], []
    for at, item in enumerate(_mixed(2 * n), 1):
        heapq.heappush(heap, (item % 4, at))
        bisect.insort(ranked, item)
    return (
        [heapq.heappop(heap) for _ in range(n)],
        heap,
        ranked,
        bisect.bisect_left(ranked, 5),
        heapq.nlargest(2, ranked),
    )


def iterators(n):
    items = _mixed(min(n, 4))
    return (
        list(itertools.combinations(items, 2)),
        list(itertools.product(range(2), items)),
        list(itertools.permutations(items, 2)),
        list(itertools.chain(items, [1])),
        list(itertools.accumulate(items)),
        list(zip(items, items[1:], "abc")),
        list(filter(None, items)),
        [(a, b) for a, b in itertools.combinations(range(n % 5), 2)],
        list(itertools.product((0, 1), repeat=2)),
    )


def transposing(n):
    pairs = [(i, i * 0.5) for i in range(n + 1)]
    first, second = zip(*pairs)
    grid = [[i + j for j in range(3)] for i in range(n)]
    return first, second, [list(column) for column in zip(*grid)], max(*first, 2)
