"""`self.rng` has the distributions and the refusals of NumPy's Generator."""

import numpy as np
import pytest
from gymnasium.spaces import Box, Discrete
from scipy import stats

import marlcore
from marlcore.compiled.jit.stream import Stream
from marlcore.games import JitGame, Spec
from marlcore.testing.lending import first_state


def draws(rng):
    return [
        rng.poisson(3), rng.poisson(lam=200.0), rng.binomial(9, 0.3), rng.binomial(500, 0.9),
        rng.exponential(2), rng.geometric(0.2), rng.gamma(0.5, 2), rng.beta(2, 5),
        rng.laplace(1, 2), rng.lognormal(0, 0.5), rng.gumbel(1, 2), rng.triangular(0, 1, 4),
        rng.dirichlet([1, 2, 3])[1], rng.multinomial(9, [0.2, 0.5, 0.3])[1], rng.poisson([1, 7])[1],
        rng.integers([0, 5], 9)[1], rng.choice([4, 6, 8], 2, replace=False, p=[0.7, 0.2, 0.1])[0],
        rng.permutation([1, 2, 5])[0],
    ]  # fmt: skip


class Draws(JitGame):
    def setup(self):
        self.drawn = np.zeros(18)
        return Spec(["a"], Box(-1e3, 1e3, (18,), np.float64), Discrete(2))

    def reset(self):
        self.drawn[:] = draws(self.rng)

    def step(self, actions, outcome):
        pass

    def observe(self, frame):
        frame.obs[0] = self.drawn


@pytest.mark.heavy
def test_the_distributions_are_numpys_and_python_draws_the_same():
    ours, rng = marlcore.make(Draws, 4000).reset(seed=0)[0][:, 0], np.random.default_rng(0)
    theirs = np.array([draws(rng) for _ in range(2000)])
    assert stats.ks_2samp(ours, theirs, method="asymp").pvalue.min() > 1e-3
    python = marlcore.make(Draws, 20, compile=False).reset(seed=0)[0][:, 0]
    np.testing.assert_allclose(ours[:20], python, rtol=1e-12)


@pytest.mark.parametrize(
    "call",
    [
        "poisson(-1)", "exponential(-1)", "normal(0, -1)", "binomial(3, 1.5)", "binomial(-1, 0.5)",
        "geometric(0)", "beta(0, 1)", "integers(3, 3)", "choice([])", "choice(2, 3, False)",
        "choice(2, p=[0.5, 0.6])", "choice(2, p=[1.5, -0.5])", "choice(2, p=[np.nan, 1])",
        "choice(2, p=[1.0])", "choice(2, 2, False, [1, 0])",
    ],
)  # fmt: skip
def test_it_refuses_what_numpy_does(call):
    for rng in (np.random.default_rng(0), Stream(first_state(0))):
        with pytest.raises(ValueError):
            eval(f"rng.{call}", {"rng": rng, "np": np})
