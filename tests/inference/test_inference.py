"""The questions agree with each other, and `Estimate` with SciPy."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

import jaxbandit as jb

from ..problems import DEBIASED, METHODS, SHAPE, finished, rounds, unit_target

BASIS = np.eye(np.prod(SHAPE)).reshape(*SHAPE, *SHAPE)


@pytest.mark.parametrize("method", METHODS)
def test_entries_are_the_unit_targets(method):
    state = finished(method)
    for together, apart in [
        (jb.entries(state, arm=1), jb.infer(state, BASIS, arm=1)),
        (jb.entries(state, arm=1, baseline=0), jb.contrast(state, BASIS, arm=1, baseline=0)),
    ]:
        np.testing.assert_allclose(together.value, apart.value, atol=1e-6)
        np.testing.assert_allclose(together.stderr, apart.stderr, rtol=1e-4)


@pytest.mark.parametrize("method", DEBIASED)
def test_predictions_come_from_the_learner(method):
    state, Xs = finished(method), rounds(count=3)[0]
    expected = np.einsum("tij,aij->ta", Xs, jb.learner_estimate(state))
    np.testing.assert_allclose(jb.predict(state, Xs), expected, atol=1e-5)


@pytest.mark.parametrize(
    ("question", "message"),
    [
        (lambda s: jb.infer(s, unit_target(), arm=2), "arm must be from 0 to 1, but is 2"),
        (lambda s: jb.infer(s, unit_target(), arm=-1), "arm must be from 0 to 1, but is -1"),
        (lambda s: jb.infer(s, unit_target(), arm=0.5), "arm must be one whole number"),
        (lambda s: jb.infer(s, unit_target().T, arm=0), "T has shape.*transposed"),
        (lambda s: jb.infer(s, unit_target() * np.nan, arm=0), "T must be finite"),
        (lambda s: jb.infer(s, 0, arm=0), "no targets were declared"),
        (lambda s: jb.infer(s, unit_target(), arm=0, variance="x"), "variance must be one of"),
        (lambda s: jb.entries(s, arm=0, rank=3), "rank must be from 1 to the state's rank, 2"),
        (lambda s: jb.entries(s, arm=0, rank="best"), "rank must be one of auto"),
        (lambda s: jb.entries(s, arm=0, baseline=0), "baseline must be another arm"),
        (lambda s: jb.intercept(s, arm=0), "intercept=True"),
        (lambda s: jb.entries(s, arm=0).conf_int(95), r"level must be in \(0, 1\), but is 95"),
        (lambda s: jb.entries(s, arm=0).p_value(alternative="up"), "alternative must be one of"),
    ],
)
def test_a_wrong_question_is_refused(question, message):
    with pytest.raises(ValueError, match=message):
        question(finished("streaming"))


def test_a_traced_arm_out_of_range_shows_in_the_status():
    state = finished("streaming")
    estimates = jax.vmap(lambda arm: jb.infer(state, unit_target(), arm=arm))(jnp.arange(3))
    assert estimates.status.tolist() == [0, 0, jb.Status.INVALID_SETTING]
    assert np.isposinf(estimates.stderr[2])


@given(st.floats(-6, 6), st.floats(0.01, 100), st.floats(0.5, 0.999))
def test_intervals_and_p_values_match_scipy(z, stderr, level):
    estimate = jb.Estimate(jnp.float32(z * stderr), jnp.float32(stderr), jnp.int32(0))
    expected = stats.norm.interval(level, z * stderr, stderr)
    np.testing.assert_allclose(estimate.conf_int(level), expected, atol=1e-4 * stderr)
    for alternative, p_value in [
        ("two-sided", 2 * stats.norm.sf(abs(z - 1))),
        ("greater", stats.norm.sf(z - 1)),
        ("less", stats.norm.cdf(z - 1)),
    ]:
        assert estimate.p_value(stderr, alternative=alternative) == pytest.approx(p_value, rel=1e-3)


def test_an_estimate_prints_as_a_table():
    text = repr(jb.Estimate(jnp.float32(1), jnp.float32(0.5), jnp.int32(jb.Status.WEAK_SIGNAL)))
    assert text.splitlines()[1].split() == ["1", "0.5", "0.02002", "1.98", "0.0455"]
    assert jb.Status.WEAK_SIGNAL.messages[0] in text
    assert "28 more" in repr(jb.entries(finished("streaming"), arm=0))


def test_a_finding_about_many_arms_is_said_once():
    arm_status, ones = np.array([0] + [int(jb.Status.WEAK_SIGNAL)] * 79), np.ones(80)
    diagnosis = jb.Diagnosis(arm_status[1], arm_status, 9000, 0, 0.0, 0.0, ones, ones, ones)
    (finding,) = diagnosis.findings
    assert finding.startswith("Arm 1, 2, 3, 4, 5, 6, 7, 8, 9, 10 and 69 more. The signal")
    assert diagnosis.summary().count("Warning") == 1
