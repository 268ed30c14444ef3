"""Cross-play's tables, on games whose results are known."""

import json

import numpy as np
import pytest

import marlcore
from marlcore.cli import main
from marlcore.rollouts.lineup import UnlearntSeatError

pytest.importorskip("scipy")

from marlcore.studies import crossplay
from marlcore.studies.cross_play import partner_means

HIGHER_WINS = np.sign(np.arange(3)[:, None] - np.arange(3))


def duel(count=64):
    payoffs = np.stack([HIGHER_WINS, -HIGHER_WINS], -1).tolist()
    return marlcore.make("matrix", count, payoffs=payoffs, players=2, rounds=1)


def always(action):
    return lambda obs, info: np.full(info["active"].shape, action)


def test_opposed_players_are_rated_and_a_repeated_game_counts_once():
    with duel() as env:
        result = crossplay(env, {"mid": always(1), "top": always(2), "random": "random"}, 1000)
    expected = np.array([[0, -1, 0], [1, 0, 2 / 3], [0, -2 / 3, 0]])
    assert result.scores == pytest.approx(expected, abs=0.07)
    assert result.episodes.tolist() == [[1, 2, 1000], [2, 1, 1000], [1000, 1000, 500]]
    assert np.isnan(result.intervals[0, 1]) and "repeats one episode" in result.notes[0]
    assert result.intervals[0, 2] == pytest.approx(1.96 * (2 / 3 / 1000) ** 0.5, rel=0.1)
    assert result.ratings == pytest.approx([0, 400 * np.log10(5), 0], abs=35)
    assert result.self_play is None and result.as_json()["intervals"][0][1] is None


class OnlyFirst:
    def __call__(self, obs, info):
        return always(0)(obs, info)

    def seated(self, env, slots, seed):
        if set(slots) != {0}:
            raise UnlearntSeatError
        return self


def test_a_better_seat_does_not_pass_for_skill():
    def only_second_varies(obs, info):
        return np.arange(len(info["active"]))[:, None] % 2 * np.array([0, 1])

    players = {"steady": always(0), "varied": only_second_varies, "first": OnlyFirst()}
    with marlcore.make("matrix", 50, payoffs=[[[1, -1]] * 2] * 2, players=2, rounds=1) as env:
        result = crossplay(env, players, 100)
    assert result.episodes[0, 1] == 51 and result.scores[2, 0] == 1
    assert result.ratings == pytest.approx([0, 0, np.nan], abs=1e-6, nan_ok=True)
    assert "no rating for first" in result.notes[-1]


def test_partners_have_self_play_and_cross_play_over_both_seatings():
    table = [[10, 0, 0], [4, 8, 0], [0, 2, 6]]
    with marlcore.make("matrix", 4, payoffs=table, rounds=1) as env:
        players = {str(action): always(action) for action in range(3)} | {"random": "random"}
        result = crossplay(env, players, 8)
    assert result.scores[:3, :3].tolist() == [[10, 2, 0], [2, 8, 1], [0, 1, 6]]
    assert result.ratings is None and "ratings" not in result.as_json()
    assert result.self_play == pytest.approx((8, 4.303 * 2 / 3**0.5), rel=1e-3)
    assert result.cross_play[0] == 1


def test_the_interval_of_cross_play_allows_for_cells_that_share_a_seed():
    rng, held = np.random.default_rng(0), []
    for _ in range(300):
        seeds = rng.normal(size=8)
        _, (mean, interval) = partner_means(seeds + seeds[:, None] + rng.normal(0, 0.1, (8, 8)))
        held.append(abs(mean) <= interval)
    assert np.mean(held) == pytest.approx(0.95, abs=0.035)
    assert np.isnan(partner_means(np.ones((2, 2)))[1][1])


@pytest.mark.heavy
def test_the_command(tmp_path, capsys, monkeypatch):
    pytest.importorskip("torch")
    from tests.training.support import tiny

    monkeypatch.chdir(tmp_path)
    for seed in range(2):
        tiny("tag", f"all/seed-{seed}", seed=seed)
    tiny("tag", "$prey", seats={"adversary": "script"})
    tiny("tag", "short", env_settings={"max_cycles": 3})
    tiny("spread", "spread")

    def run(*words):
        return main(["crossplay", *words, "--episodes", "8"]), *capsys.readouterr()

    found = json.loads(run("all", "$prey", "script", "random", "--json", "--plot", "map.png")[1])
    assert found["players"] == ["all/seed-0", "all/seed-1", "$prey", "script", "random"]
    assert found["scores"][2][2] is None and found["episodes"][2] == [4, 4, 0, 4, 4]
    assert found["ratings"][3] > found["ratings"][4] and "$prey" in found["notes"][0]
    assert (tmp_path / "map.png").read_bytes().startswith(b"\x89PNG")
    assert "rating" in run("all", "short", "--set", "max_cycles=4")[1]
    assert "self-play: " in run("spread", "random")[1]
    assert (
        "beside" in run("script", "random", "--on", "overcooked", "--set", "max_episode_steps=5")[1]
    )
    for words, complaint in [
        (["all", "short"], "say where they meet"),
        (["spread", "--on", "tag"], "spread: the policy was trained on"),
        (["short", "./short"], "named twice"),
        (["random"], "--on"),
        (["random", "--on", "cartpole"], "two agents"),
        (["short", "--plot", "map.txt"], ".png"),
    ]:
        status, _, message = run(*words)
        assert status == 1 and complaint in message
