"""Records steps of the original, and plays them in the twin from the same states and draws.

`python -m tests.games.smax.stepwise` stores a few steps of each case anew, for CI.
"""

from contextlib import closing
from pathlib import Path

import numpy as np

import marlcore
from marlcore.games.smax.game import COLUMNS
from tests.games.smax.original import CASES, MAPS, Original

RECORDED = Path(__file__).with_name("steps.npz")
STATE = ("positions", "health", "types", "cooldowns", "last_moves", "last_attacks", "steps")
#: Eight ticks round a place near 32 some 30 times, by up to 2e-6 each.
TOLERANCE = 2e-5
NUDGES = 256


def units_of(frame, settings, allies):
    """The original's states as the twin's array `[env, unit, column]`."""
    count, foe = frame["health"].shape[1], frame["last_attacks"] - 5
    target = np.where(foe < 0, -1, np.where(np.arange(count) < allies, foe, allies - 1 - foe))
    size = np.float32([settings.get("map_width", 32), settings.get("map_height", 32)])
    goals = size - frame["positions"]
    if "goals" in frame:  # The original's script has none before its first step.
        started = frame["steps"][:, None, None] > 0
        goals[:, allies:] = np.where(started, frame["goals"], goals[:, allies:])
    columns = [frame["types"], frame["positions"], frame["health"], frame["cooldowns"]]
    return np.dstack([*columns, frame["last_moves"], target, goals]).astype(np.float32)


class Twin:
    """A batch that starts each step from a state of the original."""

    def __init__(self, settings, num_envs):
        options = {"autoreset": "disabled", "illegal": "pass", "layout": "padded", "num_threads": 1}
        self.settings, self.env = settings, marlcore.make("smax", num_envs, **settings, **options)
        self.allies, self._memory = self.env.groups["ally"].stop, self.env._game.memory

    def start(self, frame):
        """The scenes' arrays are written directly, as parsing 100,000 scenes would be slow."""
        self._memory["scene_units"][:] = units_of(frame, self.settings, self.allies)
        self._memory["scene_clock"][:], self._memory["has_scene"][:] = frame["steps"], 1
        self.env.reset()

    def step(self, before, actions, draws):
        """Return the step's results, each `[env, value]`."""
        self.start(before)
        self.env._game._impose(np.ascontiguousarray(draws))
        obs, reward, _, _, info = self.env.step(actions)
        results = {"obs": obs, "reward": reward, **{k: info[k] for k in ("state", "done", "alive")}}
        if "action_mask" in info:  # A batch gives the dead action 0, and the original the stop.
            results["masks"] = info["action_mask"] & info["alive"][..., None]
        return self._flat(results, self._memory["units"])

    def expected(self, after):
        """The same results from the original's next frame."""
        alive = after["health"][:, : self.env.num_agents] > 0
        results = {key: after[key] for key in ("obs", "reward", "state", "done")} | {"alive": alive}
        if self.env.has_action_masks:
            results["masks"] = after["masks"] * alive[..., None]
        return self._flat(results, units_of(after, self.settings, self.allies))

    def _flat(self, results, units):
        results |= {name: units[..., i] for i, name in enumerate(COLUMNS)}
        for goal in ("goal_x", "goal_y"):  # Only a scripted enemy has one in the original.
            results[goal] = results[goal][:, self.env.num_agents :]
        return {key: value.reshape(len(units), -1).astype(float) for key, value in results.items()}


def record(settings, steps):
    """Yield `before, actions, after` for that many steps of a batch of the original.

    Its envs follow the script with more and more noise, which includes masked actions and those
    beyond a Box. The last few each keep to one action, and so reach the walls and the time limit.
    """
    rng, twin = np.random.default_rng(0), Twin(settings, Original.num_envs)
    with closing(Original(**settings)) as original, twin.env:
        noise = np.linspace(-0.1, 1, original.num_envs) ** 3
        for _ in range(steps):
            before = {
                key: original.frame[key] for key in (*STATE, "goals") if key in original.frame
            }
            twin.start(before)
            actions = twin.env.scripted_actions()
            if original.masks:
                agent_spaces = twin.env.agent_spaces(0).values()
                drawn = rng.integers([space.n for _, space in agent_spaces], size=actions.shape)
                drawn[-5:] = np.arange(5)[:, None]
            else:
                drawn = rng.uniform(-0.1, 1.1, actions.shape)
                drawn[-4:] = [[[1, 1, 1, turn / 4]] for turn in range(4)]
            is_drawn = rng.random(actions.shape[:2]) < noise[:, None]
            is_drawn[-5:] = True
            actions[is_drawn] = drawn[is_drawn]
            original.step(actions)
            yield before, actions, original.frame
            if original.frame["done"].any():
                original.reset(original.frame["done"])


def _outside(expected, low, high):
    """For each result, which envs have a value outside `low` to `high`, by more than rounding."""
    found = {}
    for key, values in expected.items():
        slack = TOLERANCE + 2 * np.spacing(np.abs(values).astype(np.float32))
        found[key] = ~((values >= low[key] - slack) & (values <= high[key] + slack)).all(1)
    return found


def count_delicate(twin, before, actions, after):
    """Require that each step agrees. Return how many do so only as far as rounding lets them.

    A crowd magnifies the last bit of a place, and a unit may stand at the very edge of a range. A
    step that differs is therefore played again with its places nudged in their last two bits. The
    original must then lie within the spread of those results, widened by half on each side.
    """
    ours, expected = twin.step(before, actions, after["draws"]), twin.expected(after)
    delicate = np.flatnonzero(np.any(list(_outside(expected, ours, ours).values()), axis=0))
    if not delicate.size:
        return 0
    rng, spare = np.random.default_rng(0), Twin(twin.settings, NUDGES)
    with spare.env:
        for env in delicate:
            copies = np.full(NUDGES, env)
            nudged = {key: values[copies] for key, values in before.items()}
            places = nudged["positions"]
            places[1:] += np.spacing(places[1:]) * rng.integers(-2, 3, places[1:].shape)
            results = spare.step(nudged, actions[copies], after["draws"][copies])
            low = {key: v.min(0) - np.ptp(v, axis=0) / 2 for key, v in results.items()}
            high = {key: v.max(0) + np.ptp(v, axis=0) / 2 for key, v in results.items()}
            found = _outside({key: v[[env]] for key, v in expected.items()}, low, high)
            wrong = [key for key in found if found[key].any()]
            assert not wrong, f"{wrong} differ in env {env}, after step {before['steps'][env]}"
    return len(delicate)


def recorded(case):
    """The stored steps of a case, as `before, actions, after`."""
    parts = {"before": {}, "actions": {}, "after": {}}
    with np.load(RECORDED) as stored:
        for name in stored.files:
            if name.startswith(f"{case}/"):
                _, part, key = name.split("/")
                parts[part][key] = stored[name]
    return parts["before"], parts["actions"]["all"], parts["after"]


def _worth_keeping(before, after, count):
    """A few steps of each kind of event, and others at random."""
    rng, died = np.random.default_rng(0), (before["health"] > 0) & (after["health"] == 0)
    kinds = [
        before["steps"] == 0,
        after["done"] & (after["reward"][:, 0] >= 1),
        after["done"] & (after["reward"][:, 0] < 1),
        after["done"] & (before["steps"] == before["steps"].max()),
        (died & (after["positions"] <= 0).any(2)).any(1),
        died.any(1) & ~after["done"],
        (before["health"] == 0).any(1) & (after["reward"][:, 0] > 0),
    ]
    chosen = [i for kind in kinds for i in rng.permutation(np.flatnonzero(kind))[: count // 12 + 1]]
    return list(dict.fromkeys([*chosen, *rng.permutation(len(died))]))[:count]


def _joined(frames):
    return {key: np.concatenate([frame[key] for frame in frames]) for key in frames[0]}


#: The steps to store of each case, fewer where they are large.
KEPT = {"2s3z": 36, "smacv2_10_units": 8, "27m_vs_30m": 2} | dict.fromkeys(
    list(CASES)[len(MAPS) :], 18
)


def store():
    arrays = {}
    for case, count in KEPT.items():
        steps = record(CASES[case], 12 if count < 10 else 101)
        befores, actions, afters = zip(*steps, strict=True)
        parts = {"before": _joined(befores), "after": _joined(afters)}
        rows = _worth_keeping(*parts.values(), count) if count > 7 else [-40, -55]
        parts["actions"] = {"all": np.concatenate(actions)}
        arrays |= {f"{case}/{p}/{k}": v[rows] for p in parts for k, v in parts[p].items()}
    np.savez_compressed(RECORDED, **arrays)


if __name__ == "__main__":
    store()
