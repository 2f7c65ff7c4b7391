"""Screening finds propensities that are somewhat wrong, and lets right ones pass."""

import numpy as np
import pytest

import jaxbandit as jb


@pytest.mark.parametrize(("chance", "warned"), [(0.2, False), (0.25, True)])
def test_an_arm_played_more_often_than_its_propensities_imply(chance, warned):
    """In 6,000 rounds, a share of 0.25 is nine standard errors above the logged 0.2."""
    generator, logged = np.random.default_rng(0), np.array([0.2, 0.4, 0.4])
    for _ in range(10):
        actions = generator.choice(3, 6000, p=[chance, *[(1 - chance) / 2] * 2])
        rewards = generator.normal(size=6000)
        log = jb.read_log({"action": actions, "reward": rewards, "propensity": logged[actions]})
        assert bool(log.warnings) == warned
        assert ("do not fit the arms played" in " ".join(log.warnings)) == warned
