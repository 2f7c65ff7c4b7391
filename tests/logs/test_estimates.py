"""What the reader estimates: empty cells, and propensities."""

import sys

import numpy as np
import pytest
from scipy.special import softmax
from statsmodels.discrete.discrete_model import MNLogit

import jaxbandit as jb
from jaxbandit._logs import filling, propensities, source


def holed(share, rounds=3000, shape=(3, 4)):
    """A log with empty cells, its whole contexts, and the covariance of their entries."""
    generator, size = np.random.default_rng(0), np.prod(shape)
    scales = np.geomspace(0.01, 100, size)
    covariance = 0.9 ** np.abs(np.subtract.outer(range(size), range(size))) * np.outer(
        scales, scales
    )
    whole = 5 + generator.normal(size=(rounds, size)) @ np.linalg.cholesky(covariance).T
    contexts = np.where(generator.random(whole.shape) < share, np.nan, whole)
    arrays = {"context": contexts.reshape(rounds, *shape), "propensity": np.full(rounds, 0.5)}
    arrays |= {
        "action": generator.integers(2, size=rounds),
        "reward": generator.normal(size=rounds),
    }
    return arrays, whole, covariance


def conditional_means(contexts, covariance):
    filled = contexts.reshape(len(contexts), -1) - 5
    for row in filled:
        empty = np.isnan(row)
        weights = np.linalg.solve(covariance[~empty][:, ~empty], row[~empty])
        row[empty] = covariance[empty][:, ~empty] @ weights
    return filled + 5


@pytest.mark.parametrize(
    ("share", "block", "excess"), [(0.1, 400, 1.02), (0.3, 400, 1.02), (0.1, 6, 1.5)]
)
def test_filling_is_nearly_as_good_as_with_the_true_covariance(monkeypatch, share, block, excess):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 700)
    monkeypatch.setattr(filling, "MAX_BLOCK", block)
    arrays, whole, covariance = holed(share)
    log, empty = jb.read_log(arrays, missing="fill"), np.isnan(arrays["context"]).reshape(3000, -1)
    found = log.contexts.reshape(3000, -1)
    assert (log.filled, log.warnings) == (empty.sum(), [])
    np.testing.assert_array_equal(found[~empty], whole[~empty])
    ours, best = (
        np.sum((filled - whole) ** 2 / np.diag(covariance))
        for filled in (found, conditional_means(arrays["context"], covariance))
    )
    assert ours < excess * best


def test_filling_finds_no_pattern_in_independent_cells():
    arrays, _, _ = holed(0.1, 200, (8, 8))
    noise = np.random.default_rng(1).normal(size=(200, 8, 8))
    contexts = arrays["context"] * 0 + noise
    found = jb.read_log(arrays | {"context": contexts}, missing="fill").contexts
    # An unshrunk regression would fill in values with a variance of over 64 / 200.
    assert np.mean(found[np.isnan(contexts)] ** 2) < 0.05


def test_filling_is_blind_to_action_and_reward_and_leaves_the_input_alone():
    arrays, whole, _ = holed(0.1, 500)
    other = arrays | {"reward": whole[:, 0], "action": whole[:, 1] > 5}
    first, second = (jb.read_log(log, missing="fill").contexts for log in (arrays, other))
    np.testing.assert_array_equal(first, second)
    assert np.isnan(arrays["context"]).any()


def test_filling_copes_with_constants_copies_and_empty_rounds():
    arrays, whole, _ = holed(0.1, 500)
    contexts = arrays["context"]
    contexts[:, 0, 0] = contexts[:, 0, 0] * 0 + 0.1
    contexts[0] = np.nan
    found = jb.read_log(arrays | {"copy": whole[:, -1]}, missing="fill", covariates="copy").contexts
    np.testing.assert_allclose(found[:, 0, 0], 0.1)
    assert np.isfinite(found).all()
    errors = (found[:, -1, -1] - whole[:, -1])[np.isnan(contexts[:, -1, -1])]
    assert errors.std() < 0.1 * whole[:, -1].std()


def test_what_cannot_be_filled_is_refused(tmp_path):
    arrays, _, _ = holed(0.1, 50)
    arrays["context"][:, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"entry \(1, 2\) is empty in all"):
        jb.read_log(arrays, missing="fill")
    (tmp_path / "log.csv").write_text("arm,reward,x.0.0\n0,1,2\n1,1,NA\n0,1,n/a\n1,1,l2\n0,,4\n")
    with pytest.raises(ValueError, match=r"row 4, column 'x.0.0': 'l2' is not a number"):
        jb.read_log(tmp_path / "log.csv", propensity=0.5, missing="fill")
    log = jb.read_log(tmp_path / "log.csv", propensity=0.5, missing="fill", skip_bad_rows=True)
    assert (log.contexts.ravel().tolist(), log.filled, log.skipped) == ([2, 2, 2], 2, 2)


def observational(strength, arms=2, rounds=4000):
    """A log whose arms depend on an entry and on a covariate, and each arm's true chance."""
    generator = np.random.default_rng(0)
    contexts, age = generator.normal(size=(rounds, 2, 3)), generator.normal(50, 10, rounds)
    score = strength * (contexts[:, 1, 2] + (age - 50) / 10)
    chances = softmax(np.outer(score, np.linspace(0, 1, arms)), axis=1)
    action = (chances.cumsum(axis=1) < generator.random((rounds, 1))).sum(axis=1)
    return {"context": contexts, "age": age, "action": action, "reward": score + action}, chances


@pytest.mark.parametrize("arms", [2, 3])
def test_estimated_propensities_are_near_the_true_ones(arms, monkeypatch):
    # They may not depend on scikit-learn, whose releases disagree on them.
    monkeypatch.setitem(sys.modules, "sklearn.linear_model", None)
    arrays, chances = observational(0.7, arms)
    log = jb.read_log(arrays, propensity="estimate", covariates="age")
    errors = log.propensities - chances[np.arange(4000), arrays["action"]]
    # Fitting 8 coefficients an arm gives errors of about sqrt(8 p (1 - p) / rounds).
    assert np.sqrt(np.mean(errors**2)) < 1.5 * np.sqrt(8 * 0.25 / 4000)
    expected = np.quantile(chances, log.overlap.levels[1:-1], axis=0).T
    np.testing.assert_allclose(np.array(log.overlap.quantiles)[:, 1:-1], expected, atol=0.03)
    assert (log.propensities_estimated, log.warnings) == (True, [])
    assert "no unmeasured confounding" in log.notes[-1]
    again = jb.read_log(arrays, propensity="estimate", covariates="age")
    np.testing.assert_array_equal(again.propensities, log.propensities)


def test_the_logit_is_statsmodels_under_a_flat_prior_and_shrinks_as_its_prior_says():
    arrays, _ = observational(0.7, arms=3, rounds=1000)
    features, actions = arrays["context"].reshape(1000, -1), arrays["action"]
    design, start = np.column_stack([np.ones(1000), features]), np.zeros((7, 3))
    flat, shrunk = (propensities.fit_logit(features, actions, v, start) for v in (1e9, 0.01))
    expected = MNLogit(actions, design).fit(disp=False).params
    np.testing.assert_allclose(flat[:, 1:] - flat[:, :1], expected, atol=1e-3)
    score = design.T @ (np.eye(3)[actions] - softmax(design @ shrunk, axis=1))
    np.testing.assert_allclose(score, np.vstack([np.zeros(3), shrunk[1:] / 0.01]), atol=0.1)


def test_poor_overlap_is_reported_and_clipped():
    arrays, chances = observational(4)
    log = jb.read_log(arrays, propensity="estimate", covariates="age")
    assert "Poor overlap" in log.warnings[0]
    np.testing.assert_allclose(log.overlap.rare, np.mean(chances < 0.05, axis=0), atol=0.03)
    assert log.propensities.min() == 0.01


def test_no_model_sees_the_unit_that_it_predicts():
    generator, person = np.random.default_rng(0), np.repeat(np.arange(40), 20)
    arrays = {"context": generator.normal(size=(40, 6, 6))[person], "person": person}
    arrays |= {"action": person % 2, "reward": generator.normal(size=800)}
    assert jb.read_log(arrays, propensity="estimate", unit="person").propensities.mean() < 0.6
    assert jb.read_log(arrays, propensity="estimate").propensities.mean() > 0.9


def test_a_column_named_estimate_wins_and_an_absent_one_is_explained():
    arrays, _ = observational(0, rounds=100)
    log = jb.read_log(arrays | {"estimate": np.full(100, 0.4)}, propensity="estimate")
    assert (set(log.propensities), log.propensities_estimated) == ({0.4}, False)
    with pytest.raises(ValueError, match='propensity="estimate"'):
        jb.read_log(arrays)
    for action, cause in (([0] * 100, "only arm 0"), ([0] * 99 + [1], "too few rounds played 1")):
        with pytest.raises(ValueError, match=cause):
            jb.read_log(arrays | {"action": action}, propensity="estimate")
