"""A `Recommender` learns from named features, whatever comes and goes, and says what it earned."""

import csv
import json
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from html.parser import HTMLParser
from itertools import islice

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb
from experiments import recommender as shops
from jaxbandit._live import learning
from jaxbandit._live.exploration import policy_of
from jaxbandit._logs.visits import Visit, as_json, flattened, of_items
from jaxbandit._logs.vocabulary import censuses, chosen

from ..problems import assert_rate, new_state
from .serving import Clock, assert_same, crashed

pytestmark = pytest.mark.usefixtures("quick_disk")

ROUNDS = 3000
ITEMS = {"tea": {"kind": "tea"}, "mug": {"kind": "mug"}, "pot": {"kind": "pot"}}


@pytest.fixture(scope="module")
def season(tmp_path_factory, quick_disk):
    """A simulated shop's folder, its visitors, its click rates, and the visitors who come next."""
    folder, stream = tmp_path_factory.mktemp("shop"), [*islice(shops.visitors(0), ROUNDS + 300)]
    rates = shops.rates_of(stream[:ROUNDS], shops.run(folder, stream[:ROUNDS], 0))
    return folder, stream[:ROUNDS], rates, stream[ROUNDS:]


@pytest.fixture(scope="module")
def found(season):
    return jb.analyze(season[0])


@pytest.fixture
def shop(tmp_path):
    with jb.Recommender(tmp_path / "shop", clock=Clock(), seed=0) as opened:
        yield opened


def hits(shop, rounds, users, items, best):
    """Only the best item for a user is clicked. Gives the share of the last 100 that showed it."""
    shown = []
    for turn in range(rounds):
        choice = shop.choose(user := users(turn), items)
        shown.append(choice.item == best(user))
        shop.reward(choice.id, shown[-1])
    return np.mean(shown[-100:])


def assert_near(estimate, truth, most):
    assert abs(estimate.value - truth) < 3 * estimate.stderr < 3 * most


def test_the_lift_is_that_of_the_items_shown_over_those_on_offer(season, found):
    lifts = season[2][:, 0] - season[2][:, 1]
    assert_near(found.lift, lifts.mean(), lifts.mean() / 3)
    assert_allclose(found.extra_reward.conf_int(), ROUNDS * np.array(found.lift.conf_int()))
    periods = found.to_dict()["lift"]["over_time"]
    assert_array_equal(periods["last_round"], [1000, 2000, 3000])
    assert np.all(abs(periods["estimate"] - lifts.reshape(3, -1).mean(1)) < 3 * periods["stderr"])


def test_names_reach_the_analysis_and_rare_ones_are_pooled(found):
    assert found.column_labels[0] == "constant" and "price" in found.column_labels
    assert {"age", "member", "town=town-1"} < {*found.row_labels}
    assert not any(label.startswith("visit=") for label in found.row_labels)
    assert "The clearest pair is (age, price)" in found.summary()
    assert "pooled" in found.summary() and "rewards came too late" in found.summary()


def test_a_candidate_is_valued_from_the_users_and_the_items_as_they_were_given(season):
    log, stream = jb.read_log(season[0]), season[1]

    def by_age(user, items):
        ids = sorted(items, key=lambda id: items[id]["price"] * (user["age"] - 40))
        return dict.fromkeys(ids[:4], 0.25)

    truths = [x.rates @ [by_age(x.user, x.items).get(id, 0) for id in x.items] for x in stream]
    assert_near(jb.policy_value(log, by_age).doubly_robust, np.mean(truths), 0.04)
    assert jb.policy_value(log, {"sku-9": 1}).rounds == sum("sku-9" in x.items for x in stream)
    for policy, message in [
        (lambda user, items: "sku-9", "must give the id of an item on offer"),
        (lambda user, items: dict.fromkeys(items, 1), "sum to 1"),
        ({"sku": 1}, "never on offer"),
    ]:
        with pytest.raises(ValueError, match=message):
            jb.policy_value(log, policy)


def test_a_warm_start_chooses_well_at_once_and_analyses_only_its_own_rounds(season, tmp_path):
    later = season[3]
    rates = shops.rates_of(later, shops.run(tmp_path, later, 0, start_from=season[0]))
    lifts = rates[:, 0] - rates[:, 1]  # A cold start has had no reward yet, so its lift is 0.
    assert lifts.mean() > 5 * lifts.std() / len(lifts) ** 0.5
    assert jb.read_log(tmp_path).rounds == 300
    with jb.Recommender(tmp_path, start_from="not read again") as resumed:
        assert "300 decisions" in resumed.summary()


@pytest.mark.parametrize("seed", [12, 3080])
def test_a_rare_town_with_a_new_kind_of_item_does_not_derail_the_learner(tmp_path, seed):
    """In these shops the entry for such a pair can run off to hundreds, unless its prior holds."""
    stream = [*islice(shops.visitors(seed), 4000)]
    rates = shops.rates_of(stream, shops.run(tmp_path, stream, seed))
    assert shops.share_of_lift(rates[-1000:]) > 0.5


def test_a_table_is_a_start_if_its_columns_are_named(tmp_path):
    g = np.random.default_rng(0)
    table = {"likes": g.choice([*ITEMS], 600), "kind": g.choice([*ITEMS], 600)}
    table |= {"action": table["kind"], "reward": 1.0 * (table["likes"] == table["kind"])}
    table["propensity"] = np.full(600, 1 / 3)
    with pytest.raises(ValueError, match="rows=the user's columns"):
        jb.Recommender(tmp_path / "shop", start_from=table)
    assert not (tmp_path / "shop").exists()
    log = jb.read_log(table, rows="likes", columns="kind")
    with jb.Recommender(tmp_path / "shop", start_from=log, seed=0) as shop:
        assert np.mean([shop.choose({"likes": x}, ITEMS).item == x for x in [*ITEMS] * 100]) > 0.85


def test_names_that_have_gone_make_room_for_new_ones_and_a_crash_changes_nothing(shop, tmp_path):
    names = [*ITEMS]
    hits(shop, 100, lambda t: {f"old {i}": (t + i) % 3 for i in range(19)}, ITEMS, lambda _: 0)
    share = hits(shop, 900, lambda t: {"likes": names[t % 3]}, ITEMS, lambda user: user["likes"])
    assert share > 0.8
    with jb.Recommender(crashed(shop, tmp_path / "copy"), clock=Clock()) as resumed:
        assert_same(*((x._latest().state, x._latest().extra()) for x in (resumed, shop)))
        assert resumed.choose({}, ITEMS, id=1) == shop.choose({}, ITEMS, id=1)


def test_an_item_with_no_features_is_known_by_its_id(shop):
    users, items = lambda t: {"time": 1.7e12 + 1e9 * (t % 2)}, {7: {}, (1, 2): None, "c": {}}
    assert hits(shop, 600, users, items, lambda user: (1, 2)) > 0.8


def test_a_number_that_keeps_far_from_0_is_learnt(shop):
    users, best = lambda t: {"year": 2024 + t % 2}, lambda user: [*ITEMS][user["year"] % 2]
    assert hits(shop, 600, users, ITEMS, best) > 0.8


def test_a_wild_feature_or_reward_costs_only_its_round(tmp_path):
    with jb.Recommender(tmp_path, link="identity", clock=Clock(), seed=0) as shop:
        users, best = lambda t: {"size": 1 + t % 2}, lambda user: [*ITEMS][user["size"] - 1]
        hits(shop, 40, users, ITEMS, best)
        shop.reward(shop.choose({"size": 1e12}, ITEMS).id, 0)
        hits(shop, 100, users, ITEMS, best)
        shop.reward(shop.choose({"size": 1}, ITEMS).id, 1e4)
        assert hits(shop, 500, users, ITEMS, best) > 0.8


def test_a_pair_of_names_that_never_met_has_no_interval_and_raises_no_doubt(shop):
    g = np.random.default_rng(0)
    for turn in range(900):
        items = dict(islice(ITEMS.items(), 3 if turn % 3 else 2))
        shop.reward(shop.choose({"young": not turn % 3}, items).id, g.random() < 0.3)
    found = jb.analyze(shop.folder)
    assert np.isinf(found.entries.stderr[0, 1]).any() and found.warnings == []


def test_features_that_are_all_0_are_features_all_the_same():
    items = as_json({}, [("a", {"sale": False}), ("b", [{}]), ("c", {"_note": 1})])[1]
    assert of_items(items) == [{}, {"item=b": 1}, {"item=c": 1}]


@pytest.mark.parametrize(("names", "width"), [(7, 8), (8, 20), (49, 50)])
def test_the_shape_is_the_smallest_that_holds_the_names(names, width):
    visit = Visit(1, *as_json({"age": 1}, [(id, {}) for id in range(names)]), 0, 0, 1)
    assert [(len(x.scales), x.width) for x in chosen(censuses([visit]))] == [(1, 8), (names, width)]


def test_threads_draw_each_item_with_its_propensity(shop):
    hits(shop, 300, lambda t: {}, ITEMS, lambda user: "mug")
    with ThreadPoolExecutor(8) as pool:
        made = [*pool.map(lambda _: shop.choose({}, ITEMS), range(1500))]
    assert len({choice.id for choice in made}) == 1500
    chances = {choice.item: choice.propensity for choice in made}
    assert sum(chances.values()) == pytest.approx(1) and chances["mug"] > 0.5
    for item, chance in chances.items():
        assert_rate([choice.item == item for choice in made], chance)


def test_an_item_that_has_not_been_seen_gets_more_than_the_uniform_share():
    def chance_of_the_worse(times_shown):
        g, count = np.random.default_rng(0), 1000 + times_shown
        shown = items[g.permutation(np.repeat([0, 1], [1000, times_shown]))]
        outcomes = 1.0 * (g.random(count) < 0.2), np.ones(count)
        state = learning.new_state((8, 8), 5, "logit")
        policy = policy_of(learning.replayed(state, np.tile(user, (count, 1)), shown, *outcomes))
        return policy._replace(matrix=0.5 * np.outer(user, items[0] - user))(user, items)[1]

    user, items = np.eye(8)[0], np.eye(8)[0] + np.eye(8)[1:3]
    # The log odds of a rate of 0.2 have a variance of 1 / 0.16 for each round.
    odds = np.exp(-2.5 * 0.5 / np.sqrt((1 / 1000 + 1 / 200) / 0.16))
    assert chance_of_the_worse(200) - 0.05 == pytest.approx(0.9 * odds / (1 + odds), rel=0.5)
    assert chance_of_the_worse(0) > 0.3


def test_a_decision_of_the_same_name_gets_the_same_answer(shop):
    first = [shop.choose({}, ITEMS, id=number) for number in range(20)]
    assert [shop.choose({}, ITEMS, id=number) for number in range(20)] == first
    assert first[3].id == 3 and "20 decisions" in shop.summary()


def test_features_are_flattened_by_name():
    user = {"a": {"b": np.float32(2), "c": "x", "_note": 1}, "no": False, "yes": np.True_}
    user |= {"tags": ("p", "q"), "vector": np.array([0, 0.5]), "none": None, "sum": Decimal("1.5")}
    assert flattened(json.loads(as_json(user, [(0, {})])[0])) == {
        **{"a.b": 2, "a.c=x": 1, "yes": 1, "tags=p": 1, "tags=q": 1, "vector[1]": 0.5, "sum": 1.5}
    }


JSON = st.recursive(
    st.none() | st.booleans() | st.floats(-1e15, 1e15) | st.text(st.characters()),
    lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
)


def test_any_features_are_either_refused_or_can_be_learnt_and_read(shop):
    accepted = []

    @given(st.dictionaries(st.text(), JSON), st.text(), st.dictionaries(st.text(), JSON))
    def choose(user, id, item):
        try:
            accepted.append(shop.choose(user, {id: item, 0: {}}))
        except ValueError:
            return
        shop.reward(accepted[-1].id, len(accepted) % 2)

    choose()
    shop.close()
    assert shop._learnt.rounds == len(accepted) > 5
    log = jb.read_log(shop.folder)
    assert log.rounds + log.skipped == len(accepted)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda shop: shop.choose({}, {}), "from 1 to 1,000 items"),
        (lambda shop: shop.choose({}, dict.fromkeys(range(1001))), "from 1 to 1,000 items"),
        (lambda shop: shop.choose({}, ["tea"]), "must map each id"),
        (lambda shop: shop.choose("phone", ITEMS), "must be a mapping"),
        (lambda shop: shop.choose({"age": np.nan}, ITEMS), "'age' is nan"),
        (lambda shop: shop.choose({}, {"a": {"b": {"c": 1e15}}}), "'b.c' is 1"),
        (lambda shop: shop.choose({"when": {1}}, ITEMS), "is a set"),
        (lambda shop: shop.choose({"vector": [1] * 1001}, ITEMS), "1,000 features"),
        (lambda shop: shop.choose({}, {"other": {}}, id="first"), "among other items"),
        (lambda shop: shop.choose({}, ITEMS, id="a\nb"), "no control codes"),
        (lambda shop: shop.reward("second"), "no decision with the id 'second'"),
        (lambda shop: shop.reward("first", 12.5), "the identity link"),
        (lambda shop: shop.reward("first", "1"), "must be a number"),
    ],
)
def test_a_bad_call_is_explained_and_changes_nothing(shop, call, message):
    shop.choose({}, ITEMS, id="first")
    with pytest.raises(ValueError, match=message):
        call(shop)
    assert "1 decisions, 0 rewards, 1 pending." in shop.summary()


def test_a_folder_opens_only_as_what_it_is(shop, live):
    shop.close(), live.close()
    for opening, message in [
        (lambda: jb.Experiment(shop.folder, new_state("streaming")), "folder of a Recommender"),
        (lambda: jb.Recommender(live.folder), "folder of an Experiment"),
        (lambda: jb.Recommender(shop.folder, link="log"), "has the link 'logit'"),
    ]:
        with pytest.raises(ValueError, match=message):
            opening()


def test_ids_and_features_stay_text_in_the_report(shop, tmp_path):
    texts, g = ['<script>"a"</script>', "=1+1", "a/b'; --", r"$\no$"], np.random.default_rng(0)
    for turn in range(400):
        user = {texts[0]: g.normal(), texts[1]: g.normal(), texts[3]: g.normal()}
        choice = shop.choose(user, dict.fromkeys(texts), id=f"{texts[2]}{turn}", unit=None)
        shop.reward(choice.id, g.random() < 0.2 + 0.6 * (choice.item == texts[0]))
    page = jb.write_report(jb.analyze(shop.folder), tmp_path / "report").read_text()
    parser, tags = HTMLParser(), []
    parser.handle_starttag = lambda tag, _: tags.append(tag)
    parser.feed(page)
    assert "script" not in tags and "item=&lt;script&gt;" in page and "<h3>Lift</h3>" in page
    with open(tmp_path / "report" / "entries.csv") as file:
        assert {x["row"] for x in csv.DictReader(file)} == {"constant", "'=1+1", *texts[::3]}
