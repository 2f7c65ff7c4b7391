"""No launch is stuck, with late clicks, raw numbers, constant columns and traits that come late."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import jaxbandit as jb
from experiments import recommender as shops


@pytest.fixture(scope="module")
def launches(tmp_path_factory, quick_disk):
    """Each one's folder, its shop and its state at the end."""
    made = [(tmp_path_factory.mktemp("launch"), shops.launch(seed)) for seed in range(6)]
    return [(*x, shops.run_experiment(*x, seed)[0]) for seed, x in enumerate(made)]


def test_every_launch_learns(launches):
    shares = [shops.next_share(state, shop) for _, shop, state in launches]
    assert min(shares) > 0.5 and np.median(shares) > 0.8


def test_a_replay_of_its_own_log_gives_the_policy_that_made_it(launches):
    folder, shop, state = launches[0]
    X = jb.Outer(shop.users[-100:], shop.items)
    assert_allclose(jb.predict(shops.replayed(folder, shop), X), jb.predict(state, X), atol=1e-3)
