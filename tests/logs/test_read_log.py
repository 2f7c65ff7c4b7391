"""Logs as people have them: the same rounds as the clean file, or a message with the cause."""

import gzip
import tracemalloc

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit._logs import source
from jaxbandit._logs.log import batches

from .samples import cells, columns, planted, simulate, text

ARRAYS = simulate(rounds=300, matrices=planted(shape=(2, 3)))
ARRAYS["reward"] = np.round(20_000 + 10_000 * ARRAYS["reward"], 2)
HEADER, *BODY = LINES = cells(ARRAYS)
CLEAN = text(LINES)


def commas(lines):
    return [lines[0], *([cell.replace(".", ",") for cell in line] for line in lines[1:])]


def changed(row, column, cell, lines=LINES):
    lines = [list(line) for line in lines]
    lines[row][HEADER.index(column)] = cell
    return lines


def rewards_as(spell, lines=LINES):
    rows = zip(lines[1:], ARRAYS["reward"], strict=True)
    return [HEADER, *([line[0], spell(reward), *line[2:]] for line, reward in rows)]


@pytest.fixture
def read(tmp_path):
    def read(content, name="log.csv", **options):
        (tmp_path / name).write_bytes(content.encode() if isinstance(content, str) else content)
        return jb.read_log(tmp_path / name, **options)

    return read


@pytest.fixture
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 70)


def assert_clean(log, arms=(0, 1), kept=slice(None)):
    assert (log.arms, log.row_labels, log.column_labels) == (list(arms), [0, 1], [0, 1, 2])
    found = log.contexts, log.actions, log.rewards, log.propensities
    for name, values in zip(ARRAYS, found, strict=True):
        np.testing.assert_array_equal(values, ARRAYS[name][kept])


SWAP = str.maketrans(",.", ".,")
SPELLINGS = {
    "clean": CLEAN,
    "decimal commas": text(commas(LINES), ";"),
    "quoted decimal commas": text([[f'"{cell}"' for cell in line] for line in commas(LINES)]),
    "tabs": text(LINES, "\t"),
    "byte-order mark": "\ufeff" + CLEAN,
    "crlf": CLEAN.replace("\n", "\r\n"),
    "mixed line ends": CLEAN.replace("\n", "\r\n", 7),
    "empty rows": text([[], HEADER, [], *BODY[:9], [""] * 9, [" "], *BODY[9:], [], [""] * 9]),
    "title": "Spring trial, second run\n\n" + CLEAN,
    "padded title": text([["Reward", *[""] * 8], [""] * 9, *commas(LINES)], ";"),
    "upper case": text([[name.upper() for name in HEADER], *BODY]),
    "spaces": text([[name.replace(".", ". ") for name in HEADER], *BODY], " , "),
    "extra columns": text([["", *HEADER, "x.note", "probability"]])
    + text(["7", *line, '"it\'s, ""#1""\nof 2"', "no"] for line in BODY),
    "spaces around quotes": text([[f'"{cell}"' for cell in line] for line in LINES], " , "),
    "a long cell": text([[*HEADER, "note"], [*BODY[0], "a" * 200_000], *BODY[1:]]),
    "reordered": text(line[::-1] for line in LINES),
    "trailing separators": CLEAN.replace("\n", ",,\n"),
    "pscore": CLEAN.replace("propensity", "pscore"),
    "probability": CLEAN.replace("propensity", "Probability"),
    "propensity score": CLEAN.replace("propensity", "Propensity Score"),
    "arms as 1.0": text([HEADER, *([line[0] + ".0", *line[1:]] for line in BODY[:9]), *BODY[9:]]),
    "thousands": text(rewards_as(lambda reward: f'"{reward:,}"')),
    "thousands by points": text(rewards_as(lambda r: f"{r:,}".translate(SWAP), commas(LINES)), ";"),
    "thousands by spaces": text(rewards_as(lambda reward: f"{reward:,}".replace(",", "\u202f"))),
    "one column with commas": text(rewards_as(lambda reward: f"{reward}".translate(SWAP)), ";"),
    "minus signs": CLEAN.replace(",-", ",\u2212"),
}


@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_gives_the_clean_log(read, spelling):
    log = read(SPELLINGS[spelling])
    assert_clean(log)
    assert log.warnings == []
    np.testing.assert_array_equal(log.rows, np.arange(1, 301))


def test_every_format_gives_the_clean_log(read, tmp_path, small_batches):
    table = columns(ARRAYS)
    pd.DataFrame(table).to_parquet(tmp_path / "log [1].parquet")
    np.savez_compressed(tmp_path / "log.npz", **ARRAYS)
    np.savez(tmp_path / "fortran.npz", **{k: np.asfortranarray(v) for k, v in ARRAYS.items()})
    frames = pd.DataFrame(table), pd.DataFrame(table).astype(str), pl.DataFrame(table)
    for given_log in (*tmp_path.iterdir(), *frames, pa.table(table), ARRAYS):
        assert_clean(jb.read_log(given_log))
    assert_clean(read(gzip.compress(text(LINES, "\t").encode()), "log.tsv.gz"))


def test_options_name_other_columns(read):
    header = ["Offer", "spend", "p", *(name.replace("x", "f") for name in HEADER[3:])]
    names = {"action": "offer", "reward": "spend", "context": "f"}
    assert_clean(read(text([header, *BODY]), propensity="p", **names))
    assert set(read(text([header, *BODY]), propensity=0.5, **names).propensities) == {0.5}


@pytest.mark.parametrize(
    "arms",
    [(1, 2), (9, 10), ("control", "Treated"), ("dose 2", "dose 10"), ("007", "7"), ("2.5", "10")],
)
def test_arms_keep_their_labels_and_are_sorted(read, arms):
    lines = [HEADER, *([str(arms[int(line[0])]), *line[1:]] for line in BODY)]
    assert_clean(read(text(lines)), arms)


def test_labels_that_look_the_same_are_the_same(read):
    log = read("action,reward\ncaf\u00e9 b,1\ncafe\u0301\u00a0b,2\n caf\u00e9  b,3\n", propensity=1)
    assert log.arms == ["caf\u00e9 b"]


def test_entries_keep_their_labels(read):
    log = read("action,reward,pscore,x.b.10,x.A c.2,x.b.2,x.A c.10\n0,1,0.5,4,1,3,2\n")
    assert (log.row_labels, log.column_labels) == (["A c", "b"], [2, 10])
    assert log.contexts.tolist() == [[[1, 2], [3, 4]]]
    named = jb.read_log(ARRAYS | {"row_labels": ["up", "down"]})
    assert named.row_labels == ["up", "down"]


def test_pixels_and_clicks_are_numbers(read):
    pixels = np.arange(256, dtype=np.uint8).reshape(64, 2, 2)
    clicks = np.arange(64) % 3 == 0
    arrays = {"context": pixels, "action": np.arange(64) % 2, "reward": clicks}
    arrays["propensity"] = np.full(64, 0.5)
    for log in (
        jb.read_log(arrays),
        jb.read_log(pl.DataFrame(columns(arrays))),
        read(text(cells(arrays))),
    ):
        np.testing.assert_array_equal(log.contexts * 2, pixels * 2.0)
        np.testing.assert_array_equal(log.rewards, clicks)


@pytest.mark.parametrize("encoding", ["cp1252", "utf-16"])
def test_another_encoding_must_be_named(read, encoding):
    content = text([HEADER, *(["aé"[int(line[0])], *line[1:]] for line in BODY)]).encode(encoding)
    with pytest.raises(ValueError, match=r"not text in utf-8.*encoding="):
        read(content)
    assert_clean(read(content, encoding=encoding), "aé")


BAD_CELLS = [
    ("x.1.2", "", "the cell is empty"),
    ("action", " ", "the cell is empty"),
    ("action", "NaN", "'NaN' is not an arm"),
    ("reward", "n/a", "'n/a' is not a number"),
    ("reward", "inf", "'inf' is not a number"),
    ("reward", "0.07-", "'0.07-' is not a number\\."),
    ("x.0.0", "1e200", "'1e200' is not a number below"),
    ("x.0.1", '"0,5"', "'0,5' has another decimal mark"),
    ("propensity", "0", "'0' is not a probability"),
    ("propensity", "1.2", "'1.2' is not a probability"),
]


@pytest.mark.parametrize(("column", "cell", "cause"), BAD_CELLS)
def test_a_bad_cell_is_named_or_skipped(read, small_batches, column, cell, cause):
    content = "Title\n" + text(changed(250, column, cell, changed(123, column, cell)))
    with pytest.raises(ValueError, match=f"log.csv: Data row 123, column '{column}': {cause}"):
        read(content)
    log = read(content, skip_bad_rows=True)
    assert_clean(log, kept=np.delete(np.arange(300), [122, 249]))
    assert log.skipped == 2
    assert "Skipped 2 of 300 rows" in log.warnings[0]
    assert log.rows[121:123].tolist() == [122, 124]


def test_bad_cells_of_typed_logs_are_named(small_batches):
    contexts = ARRAYS["context"].copy()
    contexts[99, 1, 2] = np.nan
    with pytest.raises(ValueError, match=r"row 100, column 'context\[1, 2\]': the cell is empty"):
        jb.read_log(ARRAYS | {"context": contexts})
    with pytest.raises(ValueError, match=r"row 100, column 'x.1.2': the cell is empty"):
        jb.read_log(pd.DataFrame(columns(ARRAYS | {"context": contexts})))


REFUSALS = {
    "'x.1.2' is missing": text(line[:-1] for line in LINES),
    "'X.0.0' is doubled: it is column 4 and column 9": CLEAN.replace("x.1.2", "X.0.0"),
    "'x.1.2.3' does not split": CLEAN.replace("x.1.2", "x.1.2.3"),
    "no column 'reward'.*`reward`": CLEAN.replace("reward", "spend"),
    "'reward' .column 2. and 'Reward' .column 10.": text([[*HEADER, "Reward"], *BODY]),
    "no column 'action'": text(BODY),
    "has no rows": text([HEADER]),
    "is empty": "",
    "row 5 has more cells": text(changed(5, "reward", "0,5")),
    "row 300, column 'x.1.2': the cell is empty": text([*LINES[:-1], LINES[-1][:-1]]),
    "row 9001 has more cells": text([HEADER, *BODY * 30, [*BODY[0], "1"]]),
    "row 1, column 'reward': '12,345' is ambiguous": "action;reward;propensity\n0;12,345;1\n",
    "more than 1,000 arms": text([HEADER[:3], *([str(arm), "1", "1"] for arm in range(1001))]),
}


@pytest.mark.parametrize("cause", REFUSALS)
def test_a_bad_table_is_refused(read, small_batches, cause):
    with pytest.raises(ValueError, match=cause):
        read(REFUSALS[cause])


@pytest.mark.parametrize("later", ["fine", '"oops', '12"', '"closed"'])
@pytest.mark.parametrize("skip", [False, True])
def test_a_stray_quote_drops_no_rows(read, later, skip):
    lines = [["arm", "reward", "note"], *(["ab"[row % 2], "1.5", "fine"] for row in range(9000))]
    lines[5001][2], lines[7000][2] = '"oops', later
    with pytest.raises(ValueError, match="quote in the row at line 5002 does not close"):
        read(text(lines), propensity=0.5, skip_bad_rows=skip)


def test_a_cell_may_span_lines_and_hold_a_quote(read):
    notes = ['"Flat 2\n12, High St, Leeds"', '"1,2\n\n3,4"', '"ends\n"', '12" nail']
    log = read("arm,reward,note\n" + "".join(f"a,1,{note}\n" for note in notes), propensity=1)
    assert log.rounds == 4


def test_a_doubled_column_of_a_frame_is_refused():
    frame = pd.DataFrame(columns(ARRAYS))
    with pytest.raises(ValueError, match=r"'x\.0\.0' is doubled"):
        jb.read_log(pd.concat([frame, frame["x.0.0"]], axis=1))


@pytest.mark.parametrize(
    ("name", "cause"),
    [("a.npz", "not an .npz"), ("a.parquet", "cannot be read"), ("a.csv.gz", "not a whole gzip")],
)
def test_a_file_of_another_kind_is_refused(read, name, cause):
    with pytest.raises(ValueError, match=cause):
        read(CLEAN, name)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"reward": ARRAYS["reward"].astype(object)}, "'reward' is pickled"),
        ({"reward": ARRAYS["reward"][1:]}, r"'reward' has shape \(299,\)"),
        ({"reward": ARRAYS["reward"] * 1j}, "'reward' holds complex"),
        ({"context": ARRAYS["context"][:, 0]}, "one matrix a round"),
        ({"context": np.zeros((300, 129, 128), bool)}, "16,512 entries, and the limit is 16,384"),
        ({name: values[:0] for name, values in ARRAYS.items()}, "has no rows"),
    ],
)
def test_bad_arrays_are_refused(tmp_path, change, cause):
    np.savez(tmp_path / "log.npz", **ARRAYS | change)
    with pytest.raises(ValueError, match=cause):
        jb.read_log(tmp_path / "log.npz")


def test_doubtful_logs_get_one_warning_each():
    log = simulate(rounds=2000)
    action, propensity = log["action"], log["propensity"]
    doubts = {
        "Every propensity is 1": {"propensity": np.ones(2000)},
        "probability of arm 1, not": {"propensity": np.where(action, propensity, 1 - propensity)},
        "probability of arm 0, not": {"propensity": np.where(action, 1 - propensity, propensity)},
        "Too few rounds: arm 2 has 4": {"action": np.where(np.arange(2000) < 4, 2, action)},
        "look like one name": {"action": np.array(["a", "A"])[action]},
        "do not fit the arms played": {"propensity": propensity / 2},
        "row 8 has a propensity of 1e-06": {
            "propensity": np.where(np.arange(2000) == 7, 1e-6, propensity)
        },
    }
    for doubt, change in doubts.items():
        (warning,) = jb.read_log(log | change).warnings
        assert doubt in warning


def test_one_arms_constant_probability_is_noticed():
    action = np.random.default_rng(0).random(1000) < 0.7
    log = jb.read_log({"action": 1 * action, "reward": action}, propensity=0.7)
    assert "probability of arm 1" in log.warnings[0]


def test_sound_logs_get_no_warning():
    for seed in range(30):
        arrays = simulate(seed, 1000, planted(arms=2 + seed % 3), epsilon=lambda t: t**-0.3)
        assert jb.read_log(arrays).warnings == []


@given(st.integers(1, 300), st.integers(1, 40))
def test_batches_hold_every_round_once_however_it_was_stored(rounds, length):
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 17)
        log = jb.read_log({name: values[:rounds] for name, values in ARRAYS.items()})
        patch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * length)
        found = list(batches(log))
    assert [row for batch in found for row in batch.rows] == list(range(1, rounds + 1))
    assert all(np.array_equal(ARRAYS["context"][x.rows - 1], x.contexts) for x in found)


def test_memory_holds_a_few_numbers_for_each_round_and_not_its_context(monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 2000)
    generator, peaks = np.random.default_rng(0), []
    for rounds in (3000, 30_000):
        arrays = {"context": generator.normal(size=(rounds, 16, 16))}
        arrays["action"], arrays["reward"] = generator.integers(2, size=(2, rounds))
        tracemalloc.start()
        jb.read_log(arrays, propensity=0.5)
        peaks.append(tracemalloc.get_traced_memory()[1])
        tracemalloc.stop()
    assert peaks[1] - peaks[0] < 27_000 * 30 * 8
