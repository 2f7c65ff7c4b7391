"""Each Monte Carlo standard error of a study is the spread of its summary over many studies."""

import numpy as np
import pytest

import jaxbandit as jb

from ..problems import assert_mean

STUDIES, REPS = 600, 400


@pytest.fixture(scope="module")
def rows():
    """Every row is an independent study of the same estimator, whose errors are not normal."""
    generator, shape = np.random.default_rng(0), (STUDIES, REPS)
    values, stderrs = generator.logistic(2.0, 0.5, shape), generator.uniform(0.7, 1.1, shape)
    estimates = jb.Estimate(values, stderrs, np.zeros(shape, int))
    cell = {"method": "paper", "steps": 1, "arm": 0, "target": "T1", "truth": 2.0}
    return jb.Study([cell] * STUDIES, estimates, generator.exponential(size=shape), {}).rows


@pytest.mark.parametrize(
    "name", ["bias", "empirical_se", "reported_se", "coverage", "length", "power", "regret"]
)
def test_a_monte_carlo_error_is_the_spread_over_studies(rows, name):
    summaries, errors = np.array([[row[name], row[f"{name}_se"]] for row in rows]).T
    assert_mean((summaries - summaries.mean()) ** 2, np.mean(errors**2))
