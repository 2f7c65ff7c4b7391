"""Logs of tensors in each form, their report, and the command line."""

import json

import numpy as np
import pandas as pd
import pytest

import jaxbandit as jb

from ..report.test_report import run, table
from .test_fits import coin_flips, rounds

LABELS = {"row": list("abcdef"), "column": [1, 2, 3, 4, 10], "side3": ["am", "eve", "night", "pm"]}
CELLS = pd.MultiIndex.from_product(LABELS.values())
LOG = coin_flips(*rounds((1, 0.5))[1:])
OUTCOMES = pd.DataFrame({x: LOG[x] for x in ("action", "reward", "propensity")})
WIDE = pd.DataFrame(
    LOG["context"].reshape(-1, 120), columns=["x.{}.{}.{}".format(*x) for x in CELLS]
)


def long_table(count):
    cells = CELLS.to_frame(False, ["sensor", "band", "hour"])
    lines = OUTCOMES[:count].reset_index(names="round").merge(cells, "cross")
    return lines.assign(value=LOG["context"][:count].ravel())


def test_arrays_a_wide_table_and_a_long_one_give_the_same_log():
    arrays = {x: y[:50] for x, y in LOG.items()} | {f"{x}_labels": y for x, y in LABELS.items()}
    wide = OUTCOMES.join(WIDE).sample(frac=1, axis=1, random_state=0)[:50]
    lines = long_table(50).sample(frac=1, random_state=0).sort_values("round", kind="stable")
    for log in (
        *map(jb.read_log, (arrays, wide)),
        jb.read_log(lines, long="round,sensor,band,hour,value"),
    ):
        assert log.labels == LABELS
        assert np.array_equal(log.contexts, LOG["context"][:50])


def test_a_long_table_is_recognised_and_a_missing_line_is_named():
    with pytest.raises(ValueError, match="round,sensor,band,hour,<value>"):
        jb.read_log(long_table(50))
    with pytest.raises(ValueError, match="No line holds round 1, sensor a, band 2, hour night"):
        jb.read_log(long_table(50).drop(126), long="round,sensor,band,hour,value")


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["x.a.b.c", "x.a.b"], "one label for each side, as 'x.a.b.c' has"),
        (["x.a.1.p", "x.a.2.q", "x.b.1.p"], r"'x\.a\.1\.q' is missing: 2 x 2 x 2"),
        (["x.a.0.5", "x.a.1.5", "x.b.0.5", "x.b.1.5"], "label '5'.*hold a dot"),
    ],
)
def test_names_that_make_no_tensor_are_refused(names, cause):
    with pytest.raises(ValueError, match=cause):
        jb.read_log(OUTCOMES.assign(**dict.fromkeys(names, 1.0)))


def test_the_report_has_each_sides_patterns_and_every_entry(tmp_path):
    OUTCOMES.join(WIDE).to_parquet(path := tmp_path / "log.parquet")
    found = json.loads(run("analyze", path, "--rank", "2x2x2", "--out", tmp_path, "--json").stdout)
    assert (found["rank"], found["side3_labels"]) == ([[2, 2, 2]] * 2, LABELS["side3"])
    line = table(tmp_path / "entries.csv")[120 + 27]
    assert [line[x] for x in ("arm", *LABELS)] == ["1", "b", "2", "pm"]
    assert float(line["estimate"]) == pytest.approx(found["estimate"][1][1][1][3])

    truth = rounds((1, 0.5))[0]
    expected = np.linalg.svd((truth[1] - truth[0]).reshape(-1, 4))[2][0]
    lines = [
        x for x in table(tmp_path / "patterns.csv") if (x["part"], x["pattern"]) == ("side3", "1")
    ]
    assert [x["label"] for x in lines] == LABELS["side3"]
    assert abs(expected @ [float(x["estimate"]) for x in lines]) > 0.99
    page = (tmp_path / "report.html").read_text("utf-8")
    assert "6 x 5 x 4" in page and all(f">{x}<" in page for x in ("Row", "Column", "Side 3"))


def test_a_study_from_the_command_line_covers():
    options = "--shape 6x5x4 --rank 3x2x2 --method streaming --steps 1000 --reps 100 --json"
    for row in json.loads(run("study", *options.split()).stdout)["rows"]:
        assert abs(row["coverage"] - 0.95) < 4 * (0.95 * 0.05 / 100) ** 0.5
    assert "rank has 2 numbers" in run("study", "--shape", "6x5x4", "--rank", "2x2").stderr
