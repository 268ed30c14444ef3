import pickle
import threading

import pytest
import torch
from benchmarl import algorithms
from benchmarl.experiment import Experiment, ExperimentConfig
from benchmarl.models import GruConfig, MlpConfig

import marlcore
from marlcore.wrappers.adapters import to_benchmarl
from tests.other_trainers.learning import assert_learnt, weights
from tests.support.adapter_envs import Relay, inline

GAMES = {
    "battle": lambda count: marlcore.make("battle", count, map_name="3m", max_episode_steps=12),
    "relay": lambda count: inline(Relay, count, max_episode_steps=9, illegal="raise"),
    "spread": lambda count: marlcore.make("spread", count, max_cycles=6),
    "tag": lambda count: marlcore.make("tag", count, continuous_actions=True, max_cycles=6),
}


@pytest.mark.timeout(600)
def test_the_manuals_block_runs_and_its_experiment_reloads(run_manual, tmp_path):
    experiment = run_manual("BenchMARL")["experiment"]
    assert experiment.total_frames == 6000
    (checkpoint,) = tmp_path.rglob("checkpoint_*.pt")
    again = Experiment.reload_from_file(str(checkpoint))
    assert torch.equal(weights(again.policy), weights(experiment.policy))
    again.close()


@pytest.mark.parametrize(
    ("algorithm", "game", "model"),
    [
        # A masked action raises in `battle` and `relay`. In `relay` agents leave and join.
        *((name, "battle", MlpConfig) for name in ("Qmix", "Vdn", "Iql", "Mappo", "Ippo", "Masac")),
        ("Qmix", "battle", GruConfig),
        ("Qmix", "relay", MlpConfig),
        ("Qmix", "spread", MlpConfig),
        ("Mappo", "tag", MlpConfig),
        ("Maddpg", "tag", MlpConfig),
    ],
)
def test_an_algorithm_learns(algorithm, game, model):
    config = ExperimentConfig.get_from_yaml()
    config.max_n_iters, config.loggers, config.save_folder = 2, [], "."
    config.evaluation_episodes, config.evaluation_interval = 4, 256
    config.on_policy_collected_frames_per_batch = config.on_policy_minibatch_size = 128
    config.off_policy_collected_frames_per_batch, config.off_policy_n_optimizer_steps = 128, 2
    config.on_policy_n_envs_per_worker = config.off_policy_n_envs_per_worker = 8
    config.on_policy_n_minibatch_iters, config.off_policy_memory_size = 2, 1024
    settings = getattr(algorithms, f"{algorithm}Config").get_from_yaml()
    task = to_benchmarl(GAMES[game], game)
    experiment = Experiment(task, settings, model.get_from_yaml(), 0, config)
    assert experiment.test_env.batch_size == (4,)
    before = weights(experiment.policy)
    experiment.run()
    assert_learnt(before, weights(experiment.policy))


def test_a_factory_that_cannot_be_saved_is_named():
    lock = threading.Lock()
    task = to_benchmarl(lambda count: lock and marlcore.make("spread", count))
    with pytest.raises(TypeError, match="open_batch cannot be pickled"):
        pickle.dumps(task)
