"""The doubly robust value discounts the rounds in which its policy was seldom explored."""

import numpy as np
import pytest

import jaxbandit as jb

from ..problems import assert_mean, assert_rate


def test_fading_exploration_costs_what_square_root_weights_cost():
    """The rewards are pure noise, so no reward model can help, and only the weights can."""
    generator, chances = np.random.default_rng(0), np.geomspace(0.5, 0.005, 6000)
    estimates = []
    for _ in range(200):
        actions = (generator.random(len(chances)) < chances).astype(int)
        log = {
            "action": actions,
            "reward": 1 + generator.normal(size=len(chances)),
            "propensity": np.where(actions, chances, 1 - chances),
        }
        estimates.append(jb.policy_value(log, {1: 1}).doubly_robust)
    errors, stderrs = np.array([[estimate.value - 1, estimate.stderr] for estimate in estimates]).T

    # A round has variance 1 / p, so weights of sqrt(p) give every term a variance of 1.
    # Equal weights would make the standard error 1.8 times as large.
    expected = np.sqrt(len(chances)) / np.sum(np.sqrt(chances))
    assert np.mean(stderrs) == pytest.approx(expected, rel=0.1)
    assert_mean(errors, 0)
    assert_rate(np.abs(errors) < 1.96 * stderrs, 0.95)
