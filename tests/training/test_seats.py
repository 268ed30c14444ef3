"""Trained players in seats, training beside and against them, and the pool."""

import pytest

pytest.importorskip("torch")

import json

import numpy as np
import torch

import marlcore
from marlcore.cli import main
from marlcore.rollouts import Collector, Lineup, evaluate
from marlcore.studies.intervals import two_digits
from marlcore.training import algorithms, load, train
from marlcore.training.runs import checkpoint
from marlcore.training.runs.ladder import stored_ladder
from marlcore.training.runs.past import PastPolicies
from marlcore.training.runs.pool import Pool
from marlcore.wrapper import VectorWrapper
from marlcore.wrappers import FixedOpponent, FrameStack, NormalizeObservation
from tests.support.kuhn import Kuhn, exploitability
from tests.training.support import have_same_weights, tiny

pytestmark = pytest.mark.heavy
QUICK = {"processes": 1, "video_steps": 0, "plot": False, "quiet": True, "eval_episodes": 8}
BEATS = np.array([[0, -1, 1], [1, 0, -1], [-1, 1, 0]])  # rock, paper and scissors
RPS = {"payoffs": np.stack([BEATS, -BEATS], -1).tolist(), "players": 2, "rounds": 1}


@pytest.mark.parametrize("wrap", [None, NormalizeObservation])
def test_seated_runs_keep_their_own_memory_and_normalisation(tmp_path, wrap):
    runs = [tmp_path / name for name in "ab"]
    for seed, run in enumerate(runs):
        tiny("spread", run, network="gru", wrap=wrap, seed=seed, learning_rate=0.05)
    envs = [marlcore.make("spread", 8, max_cycles=5) for _ in range(3)]
    envs = envs if wrap is None else list(map(wrap, envs))
    alone = list(map(load, runs))
    lineup = Lineup(envs[2], {"agent_0": alone, "agent_2": alone[1]}, alone[0])
    for policy, env in zip([*alone, lineup], envs, strict=True):
        policy.prepare_batch(env)
        env.training = False
    frames, differed = [env.reset(seed=1) for env in envs], False
    for _ in range(15):
        first, second, actions = (p(*f) for p, f in zip([*alone, lineup], frames, strict=True))
        assert (actions == np.where(lineup.playing == 2, second, first)).all()
        differed |= (first != second).any()
        frames = [env.step(actions)[::4] for env in envs]
    assert differed and set(lineup.playing[:, 0]) == {1, 2}


def test_a_run_that_saw_through_other_wrappers_is_refused(tmp_path):
    def stacked(env):
        return FrameStack(NormalizeObservation(env), 2)

    normal = tiny("spread", tmp_path / "a", wrap=NormalizeObservation).policy
    plain = tiny("spread", tmp_path / "b").policy
    with marlcore.make("spread", 2) as env:
        with pytest.raises(
            ValueError, match="through NormalizeObservation, which this batch lacks"
        ):
            Lineup(env, {"agent_0": normal}, "random")
        with pytest.raises(ValueError, match="NormalizeObservation, which the policy was trained"):
            Lineup(NormalizeObservation(env), {"agent_0": plain}, "random")
        first, second = (tiny("spread", tmp_path / f"{s}", wrap=stacked, seed=s) for s in (0, 1))
        with pytest.raises(ValueError, match="FrameStack outside it"):
            evaluate(both := stacked(env), Lineup(both, {"agent_0": first.policy}, second.policy))


def test_a_loaded_policy_serves_as_a_fixed_opponent(tmp_path):
    policy = tiny("tag", tmp_path, network="gru", learning_rate=0.05).policy
    with marlcore.make("tag", 4) as env:
        whole = evaluate(env, Lineup(env, {"agent": policy}, "script"), 8).returns

        def script(obs, info):
            return {"adversary": env.scripted_actions()["adversary"]}

        assert (
            evaluate(FixedOpponent(env, "agent", policy), script, 8).returns == whole[:, :3]
        ).all()
        assert whole[:, 0].any()
    with marlcore.make("push", 1) as env:
        with pytest.raises(ValueError, match=r"observing Box\(14,\).*observing Box\(19,\)"):
            FixedOpponent(env, "agent", policy)


@pytest.mark.parametrize("network", ["mlp", "gru"])
def test_a_fixed_opponent_takes_one_seat_of_a_group(tmp_path, network):
    policy = tiny("hanabi", tmp_path, env_settings={"players": 3}, network=network).policy
    with marlcore.make("hanabi", 4, players=3) as env:

        def script(obs, info):
            return env.scripted_actions()[:, ::2]

        def alone(obs, info):  # as it plays all seats, but with only its own turns
            learnt_actions = policy(obs, info | {"active": info["active"] & [False, True, False]})
            return np.where([False, True, False], learnt_actions, env.scripted_actions())

        others = FixedOpponent(env, "player_1", policy)
        assert others.agents == ["player_0", "player_2"] and others.groups == {
            "player": slice(0, 2)
        }
        lineup = Lineup(env, {"player_1": policy}, "script")
        pairs = (env, alone), (others, script), (env, lineup)
        expected, *found = (evaluate(*pair, 24).lengths.tolist() for pair in pairs)
    assert found == [expected] * 2 and len(set(expected)) > 1


def test_a_learner_that_rotates_is_scored_in_every_seat(tmp_path, capsys):
    first_wins = RPS | {"payoffs": [[[1, -1]] * 2] * 2}
    settings = QUICK | {"env_settings": first_wins, "steps": 64, "num_envs": 4, "horizon": 8}
    result = train("matrix", tmp_path, seats={"agent_1": "random"}, rotate_seats=True, **settings)
    assert set(result.final["metrics"]["score"]) == {1, -1} and result.score == 0
    for words, score in [([], 0), (["--seat", "agent_0=random"], -1), (["--random=agent_1"], 1)]:
        assert main(["eval", str(tmp_path), "--json", *words]) == 0
        assert json.loads(capsys.readouterr().out)["score"]["mean"] == score
    assert main(["eval", str(tmp_path), "--random", "agent_0"]) == 0
    assert "no seat left for the run" in capsys.readouterr().out
    with pytest.warns(UserWarning, match="set self_play"):
        train("matrix", tmp_path, overwrite=True, self_play=False, **settings)


def test_the_learner_answers_a_fixed_player_and_refuses_its_seat(tmp_path, capsys):
    def scissors(obs, info):
        return np.full(info["active"].shape, 2)

    settings = QUICK | {"env_settings": RPS, "steps": 6000, "num_envs": 32, "horizon": 8}
    result = train("matrix", tmp_path / "a", seats={"agent_0": scissors}, **settings)
    assert result.score == 1
    with marlcore.make("matrix", 2, **RPS) as env:
        for player in (
            lambda: Lineup(env, {"agent_0": result.policy}, "random"),
            lambda: result.policy,
        ):
            with pytest.raises(ValueError, match="never learnt to play agent_0"):
                evaluate(env, player())
        rotated = train(
            "matrix", tmp_path / "b", seats={"agent_0": scissors}, rotate_seats=True, **settings
        )
        for seat, returns in (("agent_0", [-1, 1]), ("agent_1", [1, -1])):
            score = evaluate(env, Lineup(env, {seat: scissors}, rotated.policy), 1)
            assert score.returns.tolist() == [returns]
    assert main(["eval", str(tmp_path / "a"), "--seat", f"agent_0={tmp_path / 'b'}", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"]["mean"] == 0  # rock meets rock


@pytest.mark.parametrize("others", [{"seats": {"agent_1": "random"}}, {"opponents": "pool"}])
def test_the_rewards_of_other_players_are_not_learnt_from(tmp_path, others):
    def paying(amount):
        class Paid(algorithms.Mappo):
            def rewards(self, rollout):
                assert not rollout.extras["unseated"].all()
                return np.where(rollout.extras["unseated"], super().rewards(rollout), amount)

        return Paid

    for amount in (0, 9):
        tiny("spread", tmp_path / f"{amount}", algorithm=paying(amount), **others)
    assert have_same_weights(tmp_path / "0", tmp_path / "9")


@pytest.mark.parametrize(
    ("game", "settings"),
    [
        ("tag", {"opponents": "pool", "network": "gru", "processes": 2}),
        ("hanabi", {"opponents": "pool", "wrap": NormalizeObservation, "fade_steps": 99}),
        ("spread", {"network": "gru", "processes": 2, "rotate_seats": True}),
    ],
)
def test_resuming_gives_the_weights_and_the_curve_of_an_unbroken_run(tmp_path, game, settings):
    settings = settings | {"decay_steps": 320, "eval_every": 160}
    if game != "hanabi":
        settings["env_settings"] = {"max_cycles": 5}
    if "opponents" in settings:
        settings |= {"pool_every": 32, "pool_size": 3}
    else:
        tiny(game, tmp_path / "partner", network="gru")
        settings["seats"] = {"agent_1": [tmp_path / "partner", "random", "script"]}
    whole = tiny(game, tmp_path / "whole", steps=320, **settings)
    tiny(game, tmp_path / "broken", steps=160, **settings)
    resumed = train(None, tmp_path / "broken", resume=True, steps=320, quiet=True)
    assert have_same_weights(tmp_path / "whole", tmp_path / "broken")
    assert resumed.final["metrics"] == whole.final["metrics"]
    if game == "tag":
        train(None, tmp_path / "broken", resume=True, steps=352, processes=1, quiet=True)
        assert len(checkpoint.read(tmp_path / "broken").state["pool"]["past"]["steps"]) == 3


def test_past_policies_stay_spread_over_the_run(tmp_path):
    policy, past = tiny("spread", tmp_path).policy, PastPolicies(8)
    for steps in range(101):
        past.add(policy, steps)
    assert max(past.steps) == 100 and np.diff([0, *sorted(past.steps)]).max() <= 25
    before = next(past.policies[0].actors[0].parameters()).clone()
    next(policy.actors[0].parameters()).data.add_(1)
    assert next(past.policies[0].actors[0].parameters()).equal(before)


def test_the_pool_meets_the_hardest_most_from_both_seats_in_few_passes(tmp_path):
    found = []

    class Rock(algorithms.Mappo):
        def act(self, obs, info):
            return np.zeros(info["active"].shape, int), {}

        def learn(self, rollout):
            found.append(self)

    def favour(action):
        *_, bias = found[0].actors[0].network.parameters()
        bias.data[:] = -99
        bias.data[action] = 99

    tiny("matrix", tmp_path, env_settings=RPS, algorithm=Rock, opponents="pool", pool_every=999)
    with marlcore.make("matrix", 16, **RPS) as found[0].env:
        pool = Pool(found[0], 0)
        for action in range(3):
            favour(action)
            pool.begin()
        collector, met = Collector(found[0].env, 4), []
        for _ in range(152):  # an even number of draws
            met.append(collector.collect(pool.decide))
            pool.review(met[-1])
            assert len(np.unique(pool.playing)) <= 3
    is_past = ~np.stack([rollout.extras["unseated"] for rollout in met])
    actions = np.stack([rollout.actions for rollout in met])
    assert is_past.mean((0, 1, 3)).tolist() == [0.5] * 8 + [0] * 8
    assert is_past[:, :, 0].mean((0, 1)).tolist() == [0.5, 0.5]
    rock, paper, scissors = np.bincount(actions[is_past]) / is_past.sum()
    assert paper > 0.65 and rock > 0.1 > scissors


def test_a_pool_learns_kuhn_poker_with_the_defaults(tmp_path):
    pytest.importorskip("pyspiel")
    result = train(Kuhn, tmp_path, opponents="pool", steps=500_000, eval_every=250_000, **QUICK)
    assert not result.policy.greedy and exploitability(result.policy) <= 0.1


def test_a_rating_does_not_rest_on_one_greedy_game(tmp_path):
    # Untrained policies differ in their likeliest action, but are all close to random play.
    settings = {"opponents": "pool", "greedy": True, "eval_episodes": 800, "eval_every": 32}
    result = tiny("matrix", tmp_path, env_settings=RPS, learning_rate=0, **settings)
    for point in result.curve:
        assert abs(np.mean(point["metrics"]["score"])) < 50
    ladder, policy = stored_ladder(tmp_path, result.policy), result.policy
    *_, bias = policy.actors[0].network.parameters()
    with marlcore.make("matrix", 64, **RPS) as env:
        for action in range(3):
            bias.data[:] = 0.01 * (torch.arange(3) == action)
            rating = ladder.rate(env, policy, lambda lineup: evaluate(env, lineup, 800), 0)
            assert abs(rating.mean()) < 50


def test_the_curve_of_a_pool_is_a_rating_that_eval_repeats(tmp_path, capsys):
    table = np.array([[0, -1], [1, 0]])
    env = RPS | {"payoffs": np.stack([table, -table], -1).tolist()}
    settings = QUICK | {"num_envs": 32, "horizon": 8, "eval_episodes": 400, "entropy": 0}
    result = train(
        "matrix",
        tmp_path,
        env_settings=env,
        opponents="pool",
        steps=8000,
        eval_every=2000,
        **settings,
    )
    assert result.score == pytest.approx(400 * np.log10(3), abs=40)  # it wins half, and ties half
    assert main(["eval", str(tmp_path), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["score"]["mean"] == pytest.approx(result.score)


@pytest.mark.parametrize(
    ("game", "settings", "complaint"),
    [
        ("cartpole", {"opponents": "pool"}, "two agents"),
        ("tag", {"opponents": "pool", "seats": {"agent": "random"}}, "takes no seats"),
        ("spread", {"seats": {"agent": "random"}}, "no agent is left"),
        ("spread", {"seats": {"prey": "random"}}, "seat 'prey'"),
        ("cartpole", {"rotate_seats": True}, "needs seats"),
        ("spread", {"pool_size": 4}, "opponents = pool"),
    ],
)
def test_what_cannot_be_trained_is_refused_before_it_starts(tmp_path, game, settings, complaint):
    with pytest.raises(ValueError, match=complaint):
        tiny(game, tmp_path / "run", **settings)
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize("algorithm", ["iql", "happo", "masac"])
def test_other_algorithms_resume_a_pool(tmp_path, algorithm):
    env = {"max_cycles": 5, "continuous_actions": algorithm == "masac"}
    settings = QUICK | {"env_settings": env, "algorithm": algorithm, "opponents": "pool"}
    settings |= {"num_envs": 4, "horizon": 8, "decay_steps": 192, "pool_every": 32}
    settings |= {} if algorithm == "happo" else {"warmup_steps": 0, "batch_size": 32, "window": 4}
    train("push", tmp_path / "whole", steps=192, **settings)
    train("push", tmp_path / "broken", steps=96, **settings)
    train(None, tmp_path / "broken", resume=True, steps=192, quiet=True)
    assert have_same_weights(tmp_path / "whole", tmp_path / "broken")


def test_a_fixed_player_cannot_change_unnoticed(tmp_path):
    partner, run = tmp_path / "partner", tmp_path / "run"
    tiny("spread", partner)
    tiny("spread", run, seats={"agent_1": partner})
    assert train(None, run, resume=True, steps=96, quiet=True).steps == 96
    before = (partner / checkpoint.LAST).read_bytes()
    for player in (partner, partner / checkpoint.LAST):
        with pytest.raises(ValueError, match="has a seat, and this run would replace it"):
            tiny("spread", partner, seats={"agent_1": player}, overwrite=True)
    assert (partner / checkpoint.LAST).read_bytes() == before
    tiny("spread", partner, seed=1, overwrite=True)
    with pytest.raises(ValueError, match="partner has changed since this run trained with it"):
        train(None, run, resume=True, steps=128, quiet=True)
    with pytest.warns(UserWarning, match="partner has changed"):
        assert main(["eval", str(run)]) == 0


def test_a_refusal_says_which_player_does_not_fit(tmp_path):
    stranger = tiny("simple", tmp_path).policy
    with pytest.raises(ValueError, match=r"^player 2 of agent_1: the policy was trained on"):
        Lineup(marlcore.make("spread", 2), {"agent_1": ["script", stranger]}, "random")


class Mirrored(VectorWrapper):
    def transform_frame(self, frame):
        return {**frame, "obs": -frame["obs"]}


def test_crossplay_shows_no_run_the_frames_of_anothers_wrapper(tmp_path, capsys):
    runs = [str(tmp_path / name) for name in ("mirrored", "plain")]
    tiny("spread", runs[0], wrap=Mirrored)
    tiny("spread", runs[1])
    for order in (runs, runs[::-1]):
        assert main(["crossplay", *order, "--episodes", "2"]) == 1
        assert "must share one batch" in capsys.readouterr().err
    assert main(["crossplay", runs[0], "random", "--episodes", "2"]) == 0
    with pytest.warns(UserWarning, match="agent_1 sees through Mirrored, which it was trained"):
        assert main(["eval", runs[0], "--seat", f"agent_1={runs[1]}"]) == 0


def test_a_wide_interval_is_written_without_an_exponent():
    assert list(map(two_digits, [114.2, 0.01234, np.nan])) == ["110", "0.012", "nan"]


def test_a_run_that_learnt_one_of_two_unlike_sides_has_no_rating(tmp_path, capsys):
    run, plot = str(tmp_path / "hunter"), str(tmp_path / "map.png")
    tiny("tag", run, seats={"agent_0": "script"})
    players = ["crossplay", run, "random", "script", "--episodes", "4"]
    assert main([*players, "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["ratings"][:2] == [None, 0] and result["rating_intervals"][2] > 0
    assert result["scores"][0][1] is not None and "no rating for" in result["notes"][-1]
    assert main([*players, "--plot", plot]) == 0 and "nan" not in capsys.readouterr().out
    assert main(["crossplay", run]) == 1 and "no pair can fill" in capsys.readouterr().err
