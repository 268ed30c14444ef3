"""What goes wrong during play is an `EnvError` with the env and the line, and spares other envs."""

import inspect

import numpy as np
import pytest

import marlcore
from marlcore.errors import EnvError
from tests.compiled.jit.games import rollout
from tests.compiled.jit.slips import Slips
from tests.support.small_envs import assert_same

SOURCE = inspect.getsource(inspect.getmodule(Slips)).splitlines()
SLIPS = [*range(1, 16), 20, 21, *range(30, 43)]


@pytest.mark.parametrize("compiled", [True, False])
@pytest.mark.parametrize("slip", SLIPS)
def test_a_slip_names_its_env_and_line_and_the_batch_can_be_reset(slip, compiled):
    env = marlcore.make(Slips, 3, compile=compiled)
    expected = rollout(env, 2)
    env.set_attr("slip", [0, slip, 0])
    with pytest.raises(EnvError) as caught:
        rollout(env, 1)
    line = next(n for n, text in enumerate(SOURCE, 1) if text.endswith(f"  # {slip}"))
    assert caught.value.env_index == 1
    assert f"Slips.{ {20: 'reset', 21: 'observe'}.get(slip, 'step') } raised" in str(caught.value)
    assert f"{inspect.getfile(Slips)}, line {line}, in " in str(caught.value)
    assert SOURCE[line - 1].strip() in str(caught.value)
    env.set_attr("slip", [0] * 3)
    assert_same(rollout(env, 2), expected)
    assert not np.any(env.get_attr("grid")) and not np.any(env.get_attr("row")[::2])


@pytest.mark.parametrize("far", [2**31, 2**32, 2**61, 2**63 - 2])
def test_a_huge_index_does_not_wrap_into_the_array(far):
    env = marlcore.make(Slips, 1)
    env.set_attr("far", [far])
    for slip in [*range(1, 10), 30, 31, 33, 40]:
        env.set_attr("slip", [slip])
        with pytest.raises(EnvError, match="IndexError"):
            rollout(env, 1)


def test_a_slice_past_the_end_is_cut_as_in_numpy():
    env = marlcore.make(Slips, 3)
    env.set_attr("slip", [0, 50, 0])
    rollout(env, 1)
    assert np.array_equal(env.get_attr("row"), [[0] * 4, [6, 0, 5, 5], [0] * 4])
    assert not np.any(env.get_attr("grid"))


def test_an_update_from_the_same_array_reads_its_old_values_as_in_numpy():
    env = marlcore.make(Slips, 1)
    env.set_attr("slip", [51])
    rollout(env, 1)
    assert env.get_attr("row")[0].tolist() == [1, 3, 5, 7]


def test_slips_on_several_threads_at_once():
    env = marlcore.make(Slips, 6000, num_threads=3)
    for slip, words in [(12, "ValueError: no such move"), (1, r"self.row\[far\] = 1")] * 3:
        env.set_attr("slip", [slip] * 6000)
        with pytest.raises(EnvError, match=words):
            rollout(env, 1)
    env.set_attr("slip", [0] * 6000)
    assert rollout(env, 1)[1][4]["valid"].all()
