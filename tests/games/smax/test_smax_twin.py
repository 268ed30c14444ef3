"""`smax` beside JaxMARL: stored steps and episodes, and with `make test-smax` the original."""

import numpy as np
import pytest
from scipy.stats import ks_2samp

from tests.games.smax import scores, stepwise
from tests.games.smax.original import CASES, missing
from tests.games.smax.stepwise import KEPT, Twin, count_delicate


def delicate_of_stored(case, **changed):
    before, actions, after = stepwise.recorded(case)
    twin = Twin(CASES[case] | changed, len(actions))
    with twin.env:
        return count_delicate(twin, before, actions, after)


@pytest.mark.parametrize("case", KEPT)
def test_stored_steps_agree(case):
    assert delicate_of_stored(case) <= 1


@pytest.mark.parametrize(
    "changed",
    [
        {"rules": "0.1"},
        {"walls_cause_death": False},
        {"attack_mode": "random"},
        {"max_steps": 101},
        {"unit_type_radiuses": [0.375, 0.5625, 0.625, 0.501, 0.375, 0.625]},
        {"unit_type_weapon_cooldowns": [0.61, 1.07, 1.871, 0.86, 0.5, 0.59]},
    ],
    ids=lambda changed: next(iter(changed)),
)
def test_the_comparison_notices_a_small_change(changed):
    with pytest.raises(AssertionError, match="differ in env"):
        delicate_of_stored("peaceful" if "max_steps" in changed else "2s3z", **changed)


def assert_alike(ours, theirs):
    """Each of some 70 figures is tested twice, so each test's level is strict."""
    assert ours.keys() == theirs.keys()
    for name in ours:
        a, b = ours[name].astype(float), theirs[name].astype(float)
        assert abs(a.mean() - b.mean()) <= 4 * np.sqrt((a.var() + b.var()) / len(a)), name
        assert ks_2samp(a, b, method="asymp").pvalue > 1e-4, name


@pytest.mark.parametrize("case", scores.COMPARED)
@pytest.mark.long
def test_starts_returns_and_lengths_agree_with_stored_ones(case):
    assert_alike(scores.samples(scores.twin, case), scores.recorded(case))


def require_original(case):
    if variable := missing(CASES[case]):
        pytest.skip(f"set {variable}")


@pytest.mark.release
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("case", CASES)
def test_the_originals_steps_agree(case):
    """The cases add up to 146,432 steps."""
    require_original(case)
    twin, rounds = Twin(CASES[case], 64), 104
    with twin.env:
        delicate = sum(count_delicate(twin, *step) for step in stepwise.record(CASES[case], rounds))
    print(f"{case}: {delicate} of {64 * rounds} steps are delicate")
    assert delicate <= 0.02 * 64 * rounds


@pytest.mark.release
@pytest.mark.timeout(1200)
@pytest.mark.parametrize("case", scores.COMPARED)
def test_starts_returns_and_lengths_agree_with_the_originals(case):
    require_original(case)
    assert_alike(scores.samples(scores.twin, case), scores.samples(scores.original, case))
