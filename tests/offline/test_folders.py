"""An experiment's folder gives its model, its offers and the order of its decisions."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb

ROUNDS, ITEMS = 3000, np.array([[0.0, 1], [1, 0], [-1, 0], [0.5, 0.5], [9, 9]])
GENERATOR = np.random.default_rng(0)
USERS, NOISE = GENERATOR.normal(size=(ROUNDS, 3)), GENERATOR.normal(size=ROUNDS) / 4
PRICES = GENERATOR.normal(size=(ROUNDS, 5, 1))
MEANS = USERS[:, :1] * ITEMS[:, 0] + PRICES[..., 0]
OFFERED = np.ones((ROUNDS, 5), bool)
OFFERED[:, 3], OFFERED[:, 4] = USERS[:, 0] > 0, False


@pytest.fixture(scope="module", params=["outer", "mixed"])
def shop(request, tmp_path_factory):
    """One matrix for all items. Each lot's rewards come backwards, and the last lot's never do."""
    state = jb.init((3, 2), 1, arms=5, method="newton", shared=True, covariates=1, epsilon=0.5)
    with jb.Experiment(tmp_path_factory.mktemp("shop") / "shop", state, seed=0) as live:
        for lot in np.arange(ROUNDS).reshape(-1, 250):
            contexts = jb.Outer(USERS[lot], ITEMS)
            if request.param == "mixed" and not lot[0]:
                contexts = USERS[lot, None, :, None] * ITEMS[:, None, :]
            made = live.act(contexts, OFFERED[lot], covariates=PRICES[lot])
            if lot[-1] < ROUNDS - 1:
                live.observe(made.id[::-1], (MEANS[lot, made.action] + NOISE[lot])[::-1])
    return pickle.loads(pickle.dumps(jb.read_log(live.folder)))


def assert_near(value, truths):
    found = value.doubly_robust
    assert abs(found.value - truths.mean()) < 3 * found.stderr < 0.2
    assert (value.rounds, value.warnings) == (len(truths), [])


def test_a_shared_experiments_items_are_valued_on_their_own_contexts(shop):
    means, offered = MEANS[: shop.rounds], OFFERED[: shop.rounds]
    assert_near(jb.policy_value(shop, {0: 1}), means[:, 0])
    assert_near(jb.policy_value(shop, {3: 1}), means[offered[:, 3], 3])
    assert_near(jb.policy_value(shop, "uniform"), np.average(means, 1, offered))
    assert_near(jb.policy_value(shop, "learnt"), means.max(1, where=offered, initial=-9)[1375:])
    assert jb.policy_value(shop, {4: 1}).doubly_robust.stderr == np.inf


def test_rows_for_each_round_follow_the_decisions(shop):
    assert_array_equal(shop.ids, np.arange(ROUNDS - 250))
    table = np.eye(5)[np.where(USERS[:, 0] > 0, 1, 2)]
    for policy in (table, table[shop.ids], lambda X: np.eye(5)[np.where(X[:, 1, 0, 0] > 0, 1, 2)]):
        assert_near(jb.policy_value(shop, policy), (MEANS * table).sum(axis=1)[shop.ids])


def test_a_shared_folders_analysis_has_its_model_and_values_other_policies(shop):
    found = jb.analyze(shop)
    assert (found.shared, found.rank, list(found.policy_leads)) == (
        True,
        [1],
        ["learnt", "uniform"],
    )
    assert (shop.model.rank, shop.model.covariates, found.warnings) == (1, 1, [])
    expected = jb.policy_value(shop, "uniform").doubly_robust
    assert_allclose(found.policy_values["uniform"].doubly_robust.conf_int(), expected.conf_int())
    with pytest.raises(ValueError, match="never played"):
        jb.analyze(shop, shared=False)


def test_an_arm_for_members_is_compared_among_members(tmp_path):
    state = jb.init((3, 1), 1, arms=3, method="newton", epsilon=0.6)
    member = USERS[::-1, 1] > 0
    with jb.Experiment(tmp_path, state, seed=0) as live:
        made = live.act(USERS[:, :, None], np.column_stack([[[True, True]] * ROUNDS, member]))
        live.observe(made.id, USERS[:, 0] + member + NOISE)
    found = jb.analyze(tmp_path).effects
    assert np.all(np.abs(found.value) < 3 * found.stderr) and found.stderr.max() < 0.08
    lead = jb.policy_value(tmp_path, {2: 1}, baseline={0: 1})
    assert (lead.rounds, lead.doubly_robust.value) == (member.sum(), found.value[1])


def test_a_folder_gives_its_link_and_waits_for_rewards_that_are_still_coming(tmp_path):
    clicks = NOISE > 0.1
    with jb.Experiment(tmp_path, jb.init((3, 1), 1, method="newton", link="logit"), seed=0) as live:
        made = live.act(USERS[:, :, None])
        known = clicks | (made.id < 2000)  # A click comes at once, and its absence much later.
        live.observe(made.id[known], 1.0 * clicks[known])
        value = jb.policy_value(tmp_path, "logged")
        assert value.doubly_robust.value == pytest.approx(clicks[: value.rounds].mean())
        assert 2000 <= value.rounds < 2010 and value.warnings == []
        assert jb.analyze(tmp_path).link == "logit"
