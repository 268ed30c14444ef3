"""NumPy."""

import numpy as np

MOVES = np.array([(0, 1), (1, 0), (0, -1), (-1, 0)])


def _grid(k):
    return (np.arange(12).reshape(3, 4) * (k + 1)) % 7


def making(n):
    return (
        np.zeros((n, 2), np.int8),
        np.full(3, n),
        np.ones(2) * n,
        np.array([[n, 1.5], [0, 1]]),
        np.eye(3, dtype=np.float32)[n % 3],
        np.linspace(0, n, 4),
        np.array([i > 2 for i in range(n + 1)]),
        np.asarray([(i, n) for i in range(n + 1)]),
        np.zeros_like(MOVES),
        np.array([np.ones(2) * i for i in range(n + 1)], dtype=np.float32),
    )


def expressions(n):
    grid = _grid(n)
    x = grid.astype(np.float32)
    return (
        grid * 2 + grid[0] - grid[:, :1],
        x / 3,
        (grid > 2) & ~(grid == 5),
        np.where(grid > 3, x, -1),
        np.sqrt(x) + 1,
        np.clip(grid - 2, 0, 3),
        -grid // 2,
        grid % 3,
        np.maximum(x, 2.5),
        np.abs(grid - 3) ** 2,
        np.sign(grid - 3),
        np.exp(-x),
    )


def dtypes(n):
    small, x = np.full(2, n, np.int8), np.full(2, n, np.float32)
    return (
        small + 1,
        small * 0.5,
        x * 0.1,
        x + small,
        x + np.ones(2),
        small.astype(np.uint8) // 2,
        (x > 1) * 2,
        (x > 1) + (x > 2),
        small / 2,
        x + np.arange(2),
        small.sum(),
        (x > 1).sum(),
        (x + 0.7).astype(int),
    )


def scalars(n):
    return (
        np.clip(n, 1, 4),
        np.clip(n / 2, 0.0, 2.0),
        np.sqrt(n),
        np.float32(n) / 4,
        np.minimum(n, 2),
        np.sign(n - 2),
        int(np.floor(n / 3)),
        np.round(n / 7, 1),
        np.hypot(n, 1),
        np.isclose(n, 2),
        np.pi * n,
        np.mean([n, 2]),
        np.argmax([1, n, 2]),
        np.sum([n > 1, n > 2]),
        np.inf > n,
        np.logaddexp(0, 2.0 - n),
    )


def sums_of_bools(n):
    flags = np.arange(3) < n
    return (
        sum(flags),
        flags[0] * 2 + flags[1],
        sum(flags[i] for i in range(3)),
        ~flags[0],
        flags[0] & flags[2],
    )


def views(n):
    grid = _grid(n)
    row, corner = grid[1], grid[:2, ::-2]
    row += 10
    corner[:] = -1
    grid.T[0, 2] = 50
    grid[1:, 0] += grid[:-1, 0]
    grid.ravel()[n % 12] = 77
    grid[[0, 1]] = grid[[1, 0]]
    return (
        grid,
        row,
        grid[..., None].shape,
        grid[max(0, n - 2) : n + 1, 1:],
        grid[tuple(MOVES[n % 4])],
        tuple(row),
        grid.tolist(),
    )


def masks(n):
    grid = _grid(n)
    picked = grid[grid > 2]
    grid[grid > 4] = 0
    grid[grid[:, 0] > 0, 1] += 9
    grid[grid == 1] *= 5
    return (
        picked,
        grid,
        grid[[0, 2], [1, n % 4]],
        grid[:, grid[0] > 1],
        np.argwhere(grid == 0),
        np.nonzero(grid),
        np.where(grid[0] > 1)[0],
        np.flatnonzero(grid),
        list(zip(*np.where(grid == 2), strict=True)),
    )


def a_mask_of_the_wrong_length(n):
    return np.arange(3)[np.ones(n + 1, bool)]


def shapes_that_differ(n):
    return np.ones(3) + np.ones(n)


def reductions(n):
    grid = _grid(n)
    return (
        grid.sum(axis=0),
        grid.max(1),
        grid.mean(),
        grid.argmin(axis=1),
        (grid > 5).any(axis=0),
        np.all(grid < 6),
        grid.std(),
        np.cumsum(grid[0]),
        np.count_nonzero(grid),
        grid.sum(-1, keepdims=True),
        np.median(grid),
        np.prod(grid[0] + 1),
        np.array_equal(grid[0], [0, 1, 2, 3]),
        np.unravel_index(grid.argmax(), grid.shape),
        np.arange(n).max(),
    )


def geometry(n):
    places = _grid(n)[:, :2] * 0.5
    gaps = np.linalg.norm(places[:, None] - places[None], axis=-1)
    np.fill_diagonal(gaps, np.inf)
    turn = np.array([[np.cos(n), -np.sin(n)], [np.sin(n), np.cos(n)]])
    return (
        gaps,
        np.linalg.norm(places[1]),
        places @ turn,
        np.dot(places[0], places[1]),
        np.arctan2(places[:, 1], places[:, 0]),
        np.outer(places[0], places[1]),
        np.linalg.norm(places[1] - [1, 1], ord=1),
    )


def joining(n):
    grid = _grid(n)
    parts = [grid[i % 3] for i in range(n + 1)]
    return (
        np.concatenate([grid[0], [n, 0.5], np.zeros(n)]),
        np.stack(parts),
        np.concatenate(parts),
        np.vstack([grid, grid[0]]),
        np.hstack((grid[0], n)),
        np.append(grid[0], n),
        np.tile(grid[0], 2),
        np.repeat(grid[0], 2),
        np.stack([grid == 1, grid == 2], axis=-1),
        np.delete(grid, n % 3, axis=0),
    )


def rearranging(n):
    grid = _grid(n)
    return (
        np.pad(grid, 1, constant_values=-1),
        np.roll(grid, n, axis=1),
        np.rot90(grid, n),
        np.flip(grid, 0),
        grid.flatten(),
        grid.transpose(1, 0),
        np.diag(grid),
        np.diff(grid[0]),
        grid.reshape(-1, 2),
        np.expand_dims(grid[0], 0),
        np.fliplr(grid).diagonal(),
    )


def sorting(n):
    grid = _grid(n)
    return (
        np.sort(grid),
        np.argsort(grid.ravel(), kind="stable"),
        np.unique(grid),
        np.bincount(grid[0], minlength=7),
        np.searchsorted([1, 3, 5], n),
        np.isin(grid, [1, 2]),
        sorted(grid[1]),
        3 in grid,
        np.interp(n, [0, 10], [1, 2]),
    )


def what_python_answers(n):
    grid = _grid(n)
    return (
        np.percentile(grid, 30),
        np.linalg.inv(np.eye(2) * (n + 1)),
        np.convolve(grid[0], [1, 1]),
        np.einsum("ij,ij->i", grid, grid),
        np.kron(grid[0], [1, 2]),
        np.setdiff1d(np.arange(7), grid[0]),
    )


def arrays_in_containers(n):
    trail = [np.zeros(2)]
    for i in range(n):
        trail.append(trail[-1] + MOVES[i % 4])
        trail[0] += 1
    named = {"a": trail[0], "b": np.ones(3)}
    named["a"][1] = -5
    return trail, named, np.mean(trail, axis=0), sum(trail), any((own == 1).all() for own in trail)
