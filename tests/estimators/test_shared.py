"""One matrix for all arms: a user's features times each item's."""

from functools import cache

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import special

import jaxbandit as jb
from experiments import shop as rare_shop

from ..problems import KEY, assert_mean, findings, quick_rollout, shop, shop_state

TRUTH = np.asarray(shop().matrices[0])


@cache
def played(seed=0):
    drawn = jax.device_get(shop().sample(jax.random.key(seed), 6000))
    key, offers = jax.random.key(seed + 1000), drawn.available
    return *quick_rollout(shop_state(), drawn.context, drawn.rewards, key, available=offers), drawn


def test_entries_and_the_click_rate_of_an_item_never_shown_have_their_errors_variance():
    user, item = np.array([1.0, -0.5, 0.5, 0.2, -1.0]), np.array([0.5, 1.0, -1.0, 0.3])
    rate, entries, rates = special.expit(user @ TRUTH @ item + shop().intercepts), [], []
    for seed in range(50):
        found = jb.entries(played(seed)[0])
        entries.append(np.mean(np.square((found.value - TRUTH) / found.stderr)))
        found = jb.expected_reward(played(seed)[0], jb.Outer(user, item))
        rates.append((found.value - rate) / found.stderr)
    assert_mean(entries, 1)
    assert_mean(rates, 0)
    assert_mean(np.square(rates), 1)


def test_playing_the_items_that_look_best_does_not_lower_the_intercept():
    weak = shop((0.3, 0.25))
    found = jb.simulate(weak, shop_state(), jb.intercept, steps=6000, reps=200).measurements
    assert_mean(np.ravel((found.value - weak.intercepts) / found.stderr), 0)


def test_an_outer_gives_the_decisions_of_the_products_that_it_stands_for():
    state, _, drawn = played()
    users, items, offers = drawn.context.user[:50], drawn.context.items[0], drawn.available[:50]
    whole = users[:, None, :, None] * items[:, None, :]
    whole[~offers] = np.nan  # The features of an item that is not on offer are never read.
    short, long = (jb.act(state, X, KEY, available=offers) for X in (jb.Outer(users, items), whole))
    assert_allclose(short.probabilities, long.probabilities, atol=1e-4)
    assert_array_equal(short.action, long.action)


def test_the_policy_learns_to_show_the_best_item():
    _, info, drawn = played()
    best, chance = np.nanmax(drawn.means, axis=1), np.nanmean(drawn.means, axis=1)
    lost = best - drawn.means[np.arange(6000), info.action]
    assert np.nanmean(lost[-2000:]) < 0.1 * np.nanmean(best - chance)


def test_analyze_fits_the_same_model_from_the_played_items_features():
    state, info, drawn = played()
    kept = ~np.asarray(info.skipped)
    log = {
        name: np.asarray(getattr(info, name))[kept] for name in ("action", "reward", "propensity")
    }
    users = {f"user {i}": x[kept] for i, x in enumerate(drawn.context.user.T)}
    items = {f"item {j}": x[log["action"]] for j, x in enumerate(drawn.context.items[0].T)}
    found = jb.analyze(
        log | users | items, rows=[*users], columns=[*items], link="logit", shared=True
    )
    online = jb.entries(state)
    assert found.arms == ["shared"] and found.rank == [2] and found.warnings == []
    # A group of numbers gets a leading 1, whose row and column are zero in truth.
    errors = (found.entries.value[0] - np.pad(TRUTH, (1, 0))) / found.entries.stderr[0]
    assert np.all(np.abs(errors) < 4)
    contexts = np.einsum("it,jt->tij", [*users.values()], [*items.values()])
    same = jb.analyze(log | {"context": contexts}, link="logit", shared=True, rank=2)
    assert np.all(np.abs(same.entries.value[0] - online.value) < online.stderr)


def test_an_items_own_features_are_not_taken_for_repeated_rows():
    generator = np.random.default_rng(0)
    groups, items = generator.choice(["a", "b"], 2000), generator.integers(20, size=2000)
    log = {"action": items, "group": groups, "price": items, "reward": generator.normal(size=2000)}
    found = jb.analyze(log, propensity=0.05, rows="group", columns="price", shared=True)
    assert not any("Rows repeat" in warning for warning in found.warnings)


def test_a_new_item_changes_no_answer():
    state = played()[0]
    grown = jb.add_arm(state)
    assert grown.arms == state.arms + 1
    jax.tree.map(assert_array_equal, jax.tree.leaves(grown), jax.tree.leaves(state))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: jb.init((5, 4), 2, shared=True, method="streaming"), "newton"),
        (lambda: jb.act(shop_state(), np.ones((5, 4)), KEY), "a context for each arm"),
        (lambda: jb.act(shop_state(), jb.Outer(np.ones(5), np.ones((3, 4))), KEY), "items"),
        (lambda: jb.act(jb.init((5, 4), 2), jb.Outer(np.ones(5), np.ones((2, 4))), KEY), "shared"),
        (lambda: jb.entries(shop_state(), arm=1, baseline=0), "none is a baseline"),
        (lambda: jb.entries(jb.init((5, 4), 2)), "arm is missing"),
        (lambda: jb.add_arm(shop_state(), start=np.ones((5, 4))), "no matrix of its own"),
    ],
)
def test_a_mistake_is_named(call, message):
    with pytest.raises(ValueError, match=message):
        call()


@pytest.mark.slow
def test_rare_late_clicks_raise_no_alarm_about_the_level():
    """Rounds that were expanded at an early model would overstate the level."""
    state = rare_shop.new_state(policy=jb.policies.EpsilonGreedy(0.1))
    ends = [rare_shop.run(state, rare_shop.stream(seed, 50_000), seed)[0] for seed in range(4)]
    assert sum(jb.Status.DRIFT in findings(jb.entries(end)) for end in ends) <= 1


def test_a_learner_that_grows_under_a_link_is_not_taken_for_a_matrix_that_shrinks():
    state = rare_shop.new_state(policy=jb.policies.PosteriorSampling())
    # In this run the sums' missing term alone would carry the trend test past its limit.
    state, _ = rare_shop.run(state, rare_shop.stream(17, 50_000), 17)
    assert jb.diagnose(state).half_life == 0
