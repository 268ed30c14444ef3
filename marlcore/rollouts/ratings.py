"""Bradley-Terry ratings, fitted to all games at once, so that their order does not matter."""

from __future__ import annotations

import math

import numpy as np

#: Rating points for each unit of the log-odds of a win. A lead of 400 gives odds of ten to one.
ELO = 400 / math.log(10)
#: The spread of the normal prior, in rating points. Without one, the unbeaten have no rating.
PRIOR = 1000.0
_REACH = 10_000  # a rating is sought within this many points of the opponents'


def fit_ratings(points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return each player's lead over the first, and half the width of its 95% interval.

    `points[i, j]` is what i took from j: 1 for each win, and a half for each tie. The intervals
    come from the curvature of the likelihood, so they stay wide where games are few or one-sided.
    """
    from scipy.optimize import minimize
    from scipy.special import expit, log_expit

    games, precision = points + points.T, (ELO / PRIOR) ** 2

    def surprise(skills: np.ndarray) -> tuple[float, np.ndarray]:
        leads = skills[:, None] - skills
        slope = (games * expit(leads) - points).sum(1) + precision * skills
        return precision * (skills @ skills) / 2 - (points * log_expit(leads)).sum(), slope

    def curvature(skills: np.ndarray) -> np.ndarray:
        chances = expit(skills[:, None] - skills)
        weights = games * chances * (1 - chances)
        return np.diag(weights.sum(1) + precision) - weights

    start, options = np.zeros(len(points)), {"gtol": 1e-8}
    skills = minimize(
        surprise, start, jac=True, hess=curvature, method="trust-exact", options=options
    ).x
    covariance = np.linalg.inv(curvature(skills))
    variances = covariance.diagonal() + covariance[0, 0] - 2 * covariance[0]
    return ELO * (skills - skills[0]), 1.96 * ELO * np.sqrt(np.maximum(variances, 0))


def rating_by_start(points: np.ndarray, theirs: np.ndarray) -> np.ndarray:
    """Fit Bradley and Terry's model to a player's points against opponents of those ratings.

    One tie with the best opponent is added, so that a clean sweep has a finite rating. Each
    start gets the rating plus its own pull on it. So their mean is the rating, and the interval
    of that mean is the rating's, as with any other score.
    """
    from scipy.optimize import brentq
    from scipy.special import expit

    points, theirs = np.append(points, 0.5), np.append(theirs, theirs.max())
    rating = brentq(
        lambda candidate: (points - expit((candidate - theirs) / ELO)).sum(),
        theirs.min() - _REACH,
        theirs.max() + _REACH,
    )
    expected = expit((rating - theirs) / ELO)
    pulls = ELO * (points - expected)[:-1] / (expected * (1 - expected)).mean()
    return rating + pulls - pulls.mean()
