"""Vowpal Wabbit's logs are read as it reads them, and through the recommender's flattening."""

import gzip
import json

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import jaxbandit as jb

from ..problems import assert_rate

KINDS = ["tea", "mug", "pot"]


def rounds(count):
    """Those who like a kind click it far more often. The offers and their order change."""
    g = np.random.default_rng(0)
    for _ in range(count):
        likes, kinds = KINDS[g.integers(3)], g.permutation(KINDS)[: g.integers(2, 4)].tolist()
        chances = g.dirichlet(np.full(len(kinds), 20.0))
        action = int(g.choice(len(kinds), p=chances))
        click = g.random() < 0.1 + 0.7 * (kinds[action] == likes)
        yield likes, round(g.normal(), 3), kinds, action, -float(click), chances


def dsjson(count):
    """As Personalizer wrapped it. `p` follows the ranking, and not the actions."""
    for likes, age, kinds, action, cost, chances in rounds(count):
        ranking = np.roll(np.arange(len(kinds)), -action)
        actions = [{"_tag": x, "i": {"constant": 1, "id": x}, "j": [{"kind": x}]} for x in kinds]
        event = {"_label_cost": cost, "_label_probability": chances[action]}
        event |= {"_label_Action": action + 1, "_labelIndex": action, "a": (ranking + 1).tolist()}
        event |= {"c": {"FromUrl": [{"likes": likes}, {"age": age}], "_multi": actions}}
        yield json.dumps(event | {"p": chances[ranking].tolist()})


def cb_adf(count):
    for likes, age, kinds, action, cost, chances in rounds(count):
        lines = [f"'{kind}| kind={kind}" for kind in kinds]
        lines[action] = f"0:{cost}:{chances[action]} {lines[action]}"
        yield "\n".join([f"shared | likes={likes} age:{age}", *lines, ""])


def written(folder, lines, name="log.txt"):
    (folder / name).write_text("\n".join(lines) + "\n")
    return folder / name


@pytest.mark.parametrize(("events", "option"), [(dsjson, "--dsjson"), (cb_adf, "")])
def test_labels_and_propensities_are_those_that_vowpal_wabbit_reads(events, option, tmp_path):
    import vowpalwabbit

    model, labels = vowpalwabbit.Workspace(f"--cb_adf --quiet {option}"), []
    for event in events(50):
        examples = model.parse(event.strip())
        costs = [x.get_label(vowpalwabbit.LabelType.CONTEXTUAL_BANDIT).costs for x in examples[1:]]
        labels += [(i, -x[0].cost, x[0].probability) for i, x in enumerate(costs) if x]
        model.finish_example(examples)
    log = jb.read_log(written(tmp_path, events(50)))
    assert_allclose(np.transpose([log.actions, log.rewards, log.propensities]), labels, rtol=1e-5)


def test_both_formats_give_one_analysis_however_they_were_saved(tmp_path):
    text = "\ufeff" + "\n".join(cb_adf(600)).replace("\n", " \r\n")
    (tmp_path / "log.gz").write_bytes(gzip.compress(text.encode()))
    noise = ["CheckpointInfo 12", '{"RewardValue": 1}', '{"_skipLearn": true, "_label_cost": 1}']
    first, second = map(
        jb.read_log, (tmp_path / "log.gz", written(tmp_path, [*noise, *dsjson(600)]))
    )
    assert (first.row_labels, first.column_labels) == (second.row_labels, second.column_labels)
    assert_array_equal(first.contexts, second.contexts)
    assert first.warnings == second.warnings == [] and "3 records have no label" in second.notes[-1]
    found = jb.analyze(second)
    assert found.shared and abs(found.lift.value) < 3 * found.lift.stderr < 0.1
    liked = jb.policy_value(
        first, lambda user, items: max(items, key=lambda x: f"likes={x}" in user)
    )
    truth = np.mean([0.1 + 0.7 * (likes in kinds) for likes, _, kinds, *_ in rounds(600)])
    assert abs(liked.doubly_robust.value - truth) < 3 * liked.doubly_robust.stderr < 0.1


def test_a_log_is_a_start_for_requests_as_its_clients_sent_them(tmp_path, quick_disk):
    log, items = written(tmp_path, dsjson(600)), {x: {"kind": x} for x in KINDS}
    with jb.Recommender(tmp_path / "shop", start_from=log, seed=0) as shop:
        assert_rate([shop.choose({"likes": x}, items).item != x for x in KINDS * 100], 0.2 / 3)


def test_namespaces_have_names_and_factors(tmp_path):
    lines = [f"shared |U:2 a:{i} a |V b:{i * i}\n0:0:0.5 |I c:{i}\n| d\n" for i in range(1, 5)]
    log = jb.read_log(written(tmp_path, lines))
    assert (log.row_labels, log.column_labels) == (["constant", "U.a", "V.b"], ["constant", "I.c"])
    assert log.contexts[2].tolist() == [[1, 3], [8, 24], [9, 27]]


def test_events_that_were_logged_less_often_count_for_more(tmp_path):
    events = [json.loads(line) for line in dsjson(2000)]
    events = [x | {"pdrop": 0.75 * (i % 2), "_label_cost": -(i % 2)} for i, x in enumerate(events)]
    assert_rate(jb.read_log(written(tmp_path, map(json.dumps, events))).rewards, 0.8)


def test_apprentice_mode_is_warned_of(tmp_path):
    events = [json.dumps(json.loads(x) | {"_original_label_cost": -5}) for x in dsjson(9)]
    assert "apprentice mode" in jb.read_log(written(tmp_path, events)).warnings[0]


@pytest.mark.parametrize(
    ("events", "bad", "words"),
    [
        (dsjson, '{"_label_cost": 0, "c": {"_mul', "Unterminated string"),
        (dsjson, '{"_label_cost": 0, "c": {"_multi": [{}]}}', "no '_label_probability'"),
        (cb_adf, "0:1:0 | a\n| b", "probability 0.0"),
        (cb_adf, "0:1:0.5 | a\n0:1:0.5 | b", "one label"),
        (cb_adf, "0:1:0.5 | a:x\n| b", "'x'"),
    ],
)
def test_a_bad_event_is_named_or_skipped(events, bad, words, tmp_path):
    file = written(tmp_path, [*events(9), bad])
    with pytest.raises(ValueError, match=f"The event at line .*{words}"):
        jb.read_log(file)
    log = jb.read_log(file, skip_bad_rows=True)
    assert (log.rounds, log.skipped) == (9, 1)


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("1:2:0.4 | a c\n3:0.5:0.2 | b d", "--cb"),
        ("1 |f a:1\n-1 |f b:2", "plain labels"),
        ("ccb shared |u a\nccb action |a b\nccb slot 0:1:0.5 |s c", "--ccb_explore_adf"),
        ("slates shared 1 |u a\nslates action 0 |a b", "--slates"),
        ("ca 1.5:0.2:0.1 | a", "--cats"),
        ('{"c": {"_multi": [{}], "_slots": [{}]}}', "--ccb_explore_adf"),
        ('{"_label": 1, "a": 2}', "--json"),
    ],
)
def test_other_formats_are_named(text, name, tmp_path):
    with pytest.raises(ValueError, match=f"Vowpal Wabbit's format for {name}. Only"):
        jb.read_log(written(tmp_path, [text]))


def test_events_in_a_json_array_are_told_to_be_lines(tmp_path):
    with pytest.raises(ValueError, match="DSJSON has one event on each line"):
        jb.read_log(written(tmp_path, ["[", ",\n".join(dsjson(3)), "]"]))


def test_a_table_with_bars_between_its_cells_is_still_a_table(tmp_path):
    lines = ["day |action|reward", "1 |a|1", "0 |b|0"]
    assert jb.read_log(written(tmp_path, lines), propensity=0.5).arms == ["a", "b"]
