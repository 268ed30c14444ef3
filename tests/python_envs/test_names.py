"""A name means one thing, and no error advises another task."""

import sys

import gymnasium
import lbforaging  # noqa: F401
import pytest
import rware  # noqa: F401
from gymnasium.envs.registration import EnvSpec

import marlcore
from marlcore.compiled.batch import CompiledBatch
from marlcore.compiled.registry import find_game, is_built_in
from marlcore.opening import open_env
from marlcore.python_envs.batch import PythonBatch
from tests.support.small_envs import Counter, inline


@pytest.mark.parametrize("name", ["rware:rware-tiny-2ag-v2", "lbforaging:Foraging-8x8-2p-2f-v3"])
def test_an_id_is_the_twin_and_with_its_package_the_original(name):
    env_id = name.partition(":")[2]
    with open_env(env_id, 1, {}) as twin, open_env(name, 1, {}, 0) as original:
        assert isinstance(twin, CompiledBatch) and isinstance(original, PythonBatch)
    with pytest.raises(ValueError, match=f"twin is '{env_id}'"):
        marlcore.make(name)
    with pytest.raises(ValueError, match="already registered"):
        marlcore.register(env_id, find_game("cartpole"))


def test_vectorize_imports_the_original_of_an_id(monkeypatch):
    monkeypatch.delitem(gymnasium.registry, "rware-tiny-2ag-v2")
    monkeypatch.delitem(sys.modules, "rware")
    with pytest.warns(UserWarning, match="Overriding"), inline("rware-tiny-2ag-v2") as env:
        assert env.get_attr("max_steps") == (500,)


def test_a_users_id_that_only_starts_like_a_benchmarks_is_theirs(monkeypatch):
    spec = EnvSpec("ForagingAnts-v0", lambda: Counter(3), disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    with open_env(spec.id, 1, {}, 0) as env:
        assert isinstance(env, PythonBatch)


def test_telling_a_built_in_name_imports_no_module_that_it_names():
    assert all(map(is_built_in, ["spread", "Hanabi-Small", "Foraging-15x15-4p-5f-v3"]))
    others = ["absent:spread", "absent:Game", "rware:rware-tiny-2ag-v2", "rware-mine-v0", Counter]
    assert not any(map(is_built_in, [*others, "Hanabi-Mine", "CartPole-v1", "tcp://host:1", None]))


@pytest.mark.parametrize(
    ("key", "advice"),
    [
        ("lbforaging:Foraging-15x15-4p-5f-v3", "Foraging-15x15-4p-5f-v3"),
        ("lbforaging:Foraging-8x8-2p-3f-v2", "Foraging-8x8-2p-3f-v2"),
        ("lbforaging:Foraging-8x8-2p-2f-coop-pen-v3", "Foraging-8x8-2p-2f-coop-pen-v3"),
        ("lbforaging:Foraging-15x15-4p-5f", "Foraging-15x15-4p-5f-v3"),
        ("Foraging-15x15-5f-4p-v3", "Foraging-15x15-4p-5f-v3"),
        ("rware:rware-img-tiny-2ag-v2", "rware-img-tiny-2ag-v2"),
        ("rware:rware-tiny-20ag-v2", "rware-tiny-20ag-v2"),
        ("rware:rware-tiny-2ag-v1", "rware:rware-tiny-2ag-v2"),
        ("absent:rware-tiny-2ag-v2", "rware-tiny-2ag-v2"),
    ],
)
def test_a_refused_key_names_an_id_that_opens_the_same_task(key, advice):
    with pytest.raises(ValueError) as caught:
        open_env(key, 1, {}, 0)
    assert set(str(caught.value).split("'")[1::2]) & set(gymnasium.registry) <= {advice}
    assert repr(advice) in str(caught.value)
    open_env(advice, 1, {}, 0 if ":" in advice else 1).close()


@pytest.mark.parametrize("name", ["Maze-5x5-easy-v0", "Maze-4x4-hard-v0", "Maze-4x4-easy-dark-v0"])
def test_a_neighbouring_task_is_not_suggested(name, monkeypatch):
    monkeypatch.setitem(gymnasium.registry, "Maze-4x4-easy-v0", EnvSpec("Maze-4x4-easy-v0"))
    with pytest.raises(ValueError, match=f"^unknown env id '{name}'.$"):
        inline(name)
    with pytest.raises(ValueError, match="Did you mean 'Maze-4x4-easy-v0'"):
        inline("maze-4x4-esy-v1")


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("matrixgames:penalty-25-nostate-v0", "payoffs='penalty', k=25;"),
        ("climbing-nostate-v0", "payoffs='climbing';"),
    ],
)
def test_epymarls_matrix_games_lead_to_their_tables(name, advice):
    with pytest.raises(ValueError, match=f"'matrix' has that table, with {advice}"):
        open_env(name, 1, {})


def test_the_error_names_the_file_that_was_looked_in():
    with pytest.raises(ValueError, match=r"adapter_envs\.py has nothing called Rellay"):
        marlcore.vectorize("tests.support.adapter_envs:Rellay", 1, num_workers=0)
