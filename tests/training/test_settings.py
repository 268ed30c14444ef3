"""What was asked for is what runs, and what is reported is what was scored."""

import pytest

pytest.importorskip("torch")

import json

import gymnasium
import numpy as np
from gymnasium.spaces import Discrete

import marlcore
from marlcore.cli import main
from marlcore.rollouts import evaluate
from marlcore.training import algorithms, load, train
from marlcore.training.runs.plan import asked_for
from marlcore.training.runs.settings import declared_by
from marlcore.training.runs.train import planned
from marlcore.wrappers import FrameStack, NormalizeObservation, NormalizeReward
from tests.conftest import ROOT
from tests.training.support import have_same_weights, tiny

pytestmark = pytest.mark.heavy


@pytest.fixture
def plan(tmp_path):
    def plan_of(env, text="", env_settings=None, **settings):
        (config := tmp_path / "config.toml").write_text(text)
        with planned(env, asked_for(env_settings, None, config, settings)) as found:
            return found

    return plan_of


def test_a_variant_follows_the_env_however_it_was_set(plan):
    with marlcore.VectorWrapper(marlcore.make("battle", 2, map_name="2s3z")) as ready:
        plans = [plan("battle", env_settings={"map_name": "2s3z"}), plan(ready)]
    plans.append(plan("battle", '[env]\nmap_name = "2s3z"'))
    other = plan("battle", env_settings={"map_name": "3m"})
    (steps,) = {one.settings.steps for one in plans}
    assert steps != other.settings.steps
    text = "[[variant]]\nwhen = { field_size = [8, 8] }\nhidden = 5"
    assert plan("foraging", text, {"field_size": (8, 8)}).settings.hidden == 5


@pytest.mark.parametrize(
    ("kitchen", "optimizer"), [("cramped_room", "muon"), ("coordination_ring", "adam")]
)
def test_a_ready_batch_gets_the_variant_of_its_kitchens_name(plan, kitchen, optimizer):
    with marlcore.VectorWrapper(marlcore.make("overcooked", 2, kitchen=kitchen)) as ready:
        assert plan(ready).settings.optimizer == optimizer


@pytest.mark.parametrize("when", ["map = '3m'", "map_name = '3mm'"])
def test_a_variant_that_can_never_match_is_refused(plan, when):
    with pytest.raises(ValueError, match="can never match"):
        plan("battle", f"[[variant]]\nwhen = {{ {when} }}\nhidden = 5")


def test_a_tuned_fade_yields_to_the_users_value(plan):
    assert plan("overcooked").settings.fade == {"shaping_weight": 1}
    assert plan("overcooked", env_settings={"shaping_weight": 0}).settings.fade == {}


def test_unlike_methods_have_unlike_labels_and_one_game_is_one_suite(plan):
    labels = [
        plan("spread", **x).labels for x in ({}, {"network": "gru"}, {"critic": "independent"})
    ]
    assert [label["method"] for label in labels] == ["MAPPO", "MAPPO network=gru", "IPPO"]
    first, second = (plan(env).labels for env in ("foraging", "Foraging-8x8-2p-2f-coop-v3"))
    assert first["suite"] == second["suite"] and first["task"] != second["task"]


def test_lambdas_tell_methods_apart(plan):
    wraps = [lambda env, n=n: FrameStack(env, n) for n in (2, 3)]
    wraps += [lambda env: FrameStack(env, 4), lambda env: NormalizeReward(env)]
    methods = [{}, *({"wrap": wrap} for wrap in wraps)]
    labels = [plan("spread", **settings).labels["method"] for settings in methods]
    assert len(set(labels)) == len(labels)
    assert plan("spread", wrap=lambda batch: FrameStack(batch, 4)).labels["method"] == labels[-2]


def test_a_pettingzoo_factory_is_known_by_its_own_module(tmp_path):
    from mpe2 import simple_spread_v4

    result = tiny(simple_spread_v4.parallel_env, tmp_path, batch={"num_workers": 0})
    assert result.task.name == "mpe2.simple_spread_v4:parallel_env"
    again = tiny("mpe2.simple_spread.simple_spread:parallel_env", tmp_path, resume=True)
    assert again.score == result.score
    with pytest.raises(ValueError, match=r"cannot go on with mpe2.simple_v3"):
        tiny("mpe2.simple_v3:parallel_env", tmp_path, resume=True)


def test_a_class_is_the_same_through_its_package(tmp_path):
    score = tiny("spread", tmp_path, wrap=NormalizeReward).score
    again = tiny("spread", tmp_path, wrap="marlcore.wrappers:NormalizeReward", resume=True)
    assert again.score == score


def test_a_policy_is_refused_without_the_wrappers_that_it_saw_through(tmp_path):
    policy = tiny("spread", tmp_path, wrap=lambda env: NormalizeObservation(env)).policy
    with marlcore.make("spread", 2) as env:
        with pytest.raises(ValueError, match="trained through NormalizeObservation"):
            evaluate(env, policy, 1)
        with pytest.raises(ValueError, match="do not fit"):
            policy(*FrameStack(env, 4).reset(seed=0))
    with pytest.raises(ValueError, match="cannot go on with"):
        tiny("spread", tmp_path, wrap=lambda env: NormalizeReward(env), resume=True)


def test_a_runs_settings_file_repeats_it(tmp_path):
    tiny("battle", tmp_path / "a", env_settings={"map_name": "2m_vs_1z"}, seed=4, algorithm="ippo")
    train("battle", tmp_path / "b", config=tmp_path / "a/settings.toml", quiet=True)
    assert have_same_weights(tmp_path / "a", tmp_path / "b")


def test_the_manual_has_every_setting():
    page = (ROOT / "docs/train.md").read_text()
    assert not [name for name in declared_by(algorithms.Mappo) if f"`{name}`" not in page]


def test_a_policy_is_refused_where_it_would_see_other_things(tmp_path):
    tiny("hide_and_seek", tmp_path)
    with marlcore.make("hide_and_seek", 1) as env, pytest.raises(ValueError, match="blank_unseen"):
        evaluate(env, load(tmp_path), 1)


def test_racing_is_trained_to_drive(plan):
    with plan("racing").task.open(2, 0) as env:
        parked = np.zeros((2, env.num_agents, 2), np.float32)
        players = lambda obs, info: parked, lambda obs, info: env.scripted_actions()
        still, driving = (evaluate(env, one, 2, max_steps=300).returns.mean() for one in players)
    assert driving > 1 + 10 * abs(still)


def test_a_twins_policy_plays_the_original(tmp_path, capsys):
    tiny("speaker_listener", tmp_path)
    original = "mpe2.simple_speaker_listener_v4:parallel_env"
    arguments = ["--on", original, "--episodes", "4", "--num-envs", "2", "--json"]
    assert main(["eval", str(tmp_path), *arguments]) == 0
    assert json.loads(capsys.readouterr().out)["return of listener"]["mean"] < 0
    assert main(["eval", str(tmp_path), "--on", "spread"]) == 1
    assert "was trained on" in capsys.readouterr().err


class Lucky(gymnasium.Env):
    """Three episodes in ten say how long they took, which is always 10."""

    observation_space = action_space = Discrete(2)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        return 0, {}

    def step(self, action):
        return 0, float(action), True, False, {"took": 10} if self.np_random.random() < 0.3 else {}


def test_absent_info_is_left_out_and_eval_can_draw(tmp_path, capsys):
    settings = {"score": "took", "eval_episodes": 20, "learning_rate": 0.0}
    assert tiny(Lucky, tmp_path, batch={"num_workers": 0}, **settings).score == 10
    assert main(["eval", str(tmp_path), "--json", "--with", "greedy=false"]) == 0
    figures = json.loads(capsys.readouterr().out)
    assert figures["score"]["mean"] == 10 and 0.3 < figures["summed return"]["mean"] < 0.7


def test_like_seats_are_scored_against_random_play(tmp_path):
    table = [[[0, 0], [-1, 1]], [[1, -1], [0, 0]]]  # the second action beats the first
    game = {"payoffs": table, "players": 2, "max_episode_steps": 1}
    settings = {"steps": 1000, "learning_rate": 0.01, "eval_episodes": 64, "self_play": True}
    assert tiny("matrix", tmp_path, env_settings=game, **settings).score == pytest.approx(
        0.5, abs=0.1
    )


def test_several_seeds_and_all_that_they_write(tmp_path, capsys):
    from tensorboard.backend.event_processing.event_accumulator import EventAccumulator

    (config := tmp_path / "own.toml").write_text(
        "\ufeffhorizon = 8\r\neval_episodes = 2\r\nvideo_steps = 3"
    )
    out = tmp_path / "run"
    flags = ["--out", str(out), "--seeds", "2", "--num-envs", "4", "--steps", "64", "--quiet"]
    assert main(["train", "tag", *flags, "--config", str(config)]) == 0
    assert "2 seeds: score" in capsys.readouterr().out
    (tree,) = filter(None, (json.loads(path.read_text()) for path in out.rglob("*.json")))
    (runs,) = tree["tag"]["tag"].values()
    assert list(runs) == ["seed_0", "seed_1"] and runs["seed_1"]["step_1"]["step_count"] == 64
    assert len(runs["seed_0"]["absolute_metrics"]["adversary_against_random"]) == 20
    events = EventAccumulator(str(out / "seed-0")).Reload()
    assert events.Scalars("eval/score")[0].step == events.Scalars("train/value_loss")[0].step == 64
    assert main(["watch", str(out / "seed-1"), "--video", str(out / "a.gif"), "--steps", "2"]) == 0
    for name in ("curve.png", "seed-0/video.mp4", "a.gif"):
        assert (out / name).stat().st_size > 1000


def test_options_of_the_batch_add_to_those_of_a_file_and_of_a_run(tmp_path, capsys):
    (config := tmp_path / "a.toml").write_text("[batch]\nmax_episode_steps = 5")
    tiny("spread", run := tmp_path / "run", config=config, batch={"num_threads": 1})
    assert main(["eval", str(run), "--batch", "num_threads=2", "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["length"]["mean"] == 5


def test_eval_refuses_an_unknown_score_and_joins_both_ways_to_seat(tmp_path, capsys):
    tiny("spread", tmp_path)
    assert main(["eval", str(tmp_path), "--with", "score=summ"]) == 1
    assert "Did you mean 'sum'" in capsys.readouterr().err
    seats = ["--with", "seats={'agent_0': 'random'}", "--seat", "agent_0=script"]
    assert main(["eval", str(tmp_path), *seats]) == 0
    assert "return of agent_0" in capsys.readouterr().out


def test_seeds_overwrite_a_single_run(tmp_path):
    tiny("simple", tmp_path)
    flags = ["--seeds", "2", "--num-envs", "4", "--steps", "64", "--with", "video_steps=0"]
    assert main(["train", "simple", "--out", str(tmp_path), *flags, "--overwrite", "--quiet"]) == 0
    assert [path.parent.name for path in sorted(tmp_path.rglob("checkpoint.npz"))] == [
        "seed-0",
        "seed-1",
    ]
