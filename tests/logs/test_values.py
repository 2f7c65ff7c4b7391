"""Values arrive unchanged, missing ones stay missing, and unused columns do no harm."""

import pickle
import tempfile
import uuid
from concurrent.futures import ThreadPoolExecutor
from decimal import Decimal
from fractions import Fraction

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit._logs import source
from jaxbandit._logs.log import batches
from jaxbandit._logs.store import Store

from .samples import cells, columns, simulate, text

ARRAYS = simulate(rounds=300)


@pytest.mark.parametrize("rare", [0.49, Decimal("0.49"), Fraction(49, 100), "0.49"])
@pytest.mark.parametrize("usual", [0, False, Decimal(0)])
def test_a_rare_value_among_objects_is_kept(usual, rare):
    rewards = np.full(6000, usual, object)
    rewards[199::200] = rare
    table = {"action": np.arange(6000) % 2, "reward": rewards}
    for log in containers(table | {"x.0.0": rewards}):
        found = jb.read_log(log, propensity=0.5)
        np.testing.assert_array_equal(found.rewards, 0.49 * (np.arange(6000) % 200 == 199))
        assert found.contexts.sum() == pytest.approx(14.7)


def test_jax_arrays_of_any_precision_are_numbers():
    values = jnp.arange(4, dtype=jnp.bfloat16)
    arrays = {"action": jnp.arange(4) % 2, "reward": values, "context": values.reshape(4, 1, 1)}
    log = jb.read_log(arrays, propensity=0.5)
    assert log.rewards.tolist() == log.contexts.ravel().tolist() == [0, 1, 2, 3]


def test_a_rare_arm_among_objects_is_kept():
    actions = np.zeros(6000, object)
    actions[4001] = 0.5
    log = jb.read_log(pd.DataFrame({"action": actions, "reward": 1.0}), propensity=0.5)
    assert (log.arms, log.actions.sum()) == (["0", "0.5"], 1)


DAYS = ["2024-01-01", None, "2024-01-02"]
MISSING_ACTIONS = {
    "None": ["a", None, "b"],
    "nan": np.array([0, np.nan, 1]),
    "nan among text": np.array(["a", np.nan, "b"], object),
    "pd.NA": np.array(["a", pd.NA, "b"], object),
    "pd.NaT": np.array(["a", pd.NaT, "b"], object),
    "Decimal": np.array([Decimal(0), Decimal("NaN"), Decimal(1)]),
    "NaT": np.array(DAYS, "datetime64[D]"),
    "masked": np.ma.masked_equal([0, 9, 1], 9),
    "masked text": np.ma.masked_equal(["a", "z", "b"], "z"),
    "StringDType": np.array(["a", None, "b"], np.dtypes.StringDType(na_object=None)),
    "Int64": pd.Series([0, None, 1], dtype="Int64"),
    "boolean": pd.Series([False, None, True], dtype="boolean"),
    "string": pd.Series(["a", None, "b"], dtype="string"),
    "category": pd.Series(["a", None, "b"], dtype="category"),
    "intervals": pd.Series(pd.cut([1, np.nan, 9], 2)),
    "periods": pd.Series(pd.PeriodIndex(DAYS, freq="D")),
    "durations": pd.Series(pd.to_timedelta([1, None, 2], "D")),
    "polars": pl.Series(["a", None, "b"]),
    "polars nan": pl.Series([0.0, np.nan, 1.0]),
    "polars categorical": pl.Series(["a", None, "b"], dtype=pl.Categorical),
    "arrow": pa.array([0, None, 1]),
    "arrow dictionary": pa.chunked_array([["a", None, "b"]]).dictionary_encode(),
}


def containers(table):
    """The same columns as a mapping, and as a frame of their own library."""
    kinds = {type(column).__module__.split(".")[0] for column in table.values()}
    frame = pl.DataFrame if "polars" in kinds else pa.table if "pyarrow" in kinds else pd.DataFrame
    return table, frame(table)


@pytest.mark.parametrize("kind", MISSING_ACTIONS)
def test_a_missing_action_is_no_arm(kind):
    for log in containers({"action": MISSING_ACTIONS[kind], "reward": [1.0, 2.0, 3.0]}):
        with pytest.raises(ValueError, match="row 2, column 'action'"):
            jb.read_log(log, propensity=0.5)
        found = jb.read_log(log, propensity=0.5, skip_bad_rows=True)
        assert (found.actions.tolist(), found.rewards.tolist()) == ([0, 1], [1, 3])


@pytest.mark.parametrize(
    "rewards",
    [
        [1, None, 3],
        np.array([1, pd.NA, 3], object),
        np.ma.masked_equal([1, 9, 3], 9),
        np.ma.masked_equal([1.0, 9.0, 3.0], 9),
        pd.Series([1, None, 3], dtype="Float64"),
        pl.Series([1, None, 3]),
        pa.array([1, None, 3]),
    ],
)
def test_a_missing_reward_is_no_number(rewards):
    for log in containers({"action": [0, 0, 1], "reward": rewards}):
        assert jb.read_log(log, propensity=0.5, skip_bad_rows=True).rewards.tolist() == [1, 3]


IDS = [1_800_000_000_000_000_000 + i for i in range(399)]
WITH_A_GAP = [*IDS, None]
LARGE_IDS = {
    "Int64": pd.Series(WITH_A_GAP, dtype="Int64"),
    "pandas on Arrow": pd.Series(WITH_A_GAP, dtype="int64[pyarrow]"),
    "category": pd.Series(pd.Categorical.from_codes([*range(399), -1], IDS)),
    "polars": pl.Series(WITH_A_GAP),
    "arrow": pa.array(WITH_A_GAP),
    "arrow dictionary": pa.array(WITH_A_GAP).dictionary_encode(),
    "decimal": pa.array([i and Decimal(i) for i in WITH_A_GAP], pa.decimal256(40, 0)),
    "uuid": pa.array([i and uuid.UUID(int=i).bytes for i in WITH_A_GAP], pa.uuid()),
    "bytes": pa.array([i and b"\xff%c%c" % (128 + i % 20, 128 + i % 21) for i in WITH_A_GAP]),
}


@pytest.mark.parametrize("kind", LARGE_IDS)
def test_large_ids_stay_apart(kind, tmp_path):
    table = {"action": np.arange(400) % 2, "reward": np.ones(400), "who": LARGE_IDS[kind]}
    pyarrow.parquet.write_table(pa.table(table), tmp_path / "log.parquet")
    for log in (*containers(table), tmp_path / "log.parquet"):
        found = jb.read_log(log, propensity=0.5, unit="who", skip_bad_rows=True)
        assert (found.unit_count, found.skipped) == (399, 1)


def test_a_list_of_ids_may_outgrow_every_type():
    ids = list(range(2**63 - 200, 2**63 + 200))
    table = {"action": ids, "reward": np.ones(400), "who": ids[::-1], "item_id": ids}
    log = jb.read_log(table, propensity=1 / 400, unit="who", rows="item_id")
    assert (log.unit_count, log.arms, log.row_labels) == (400, *[list(map(str, ids))] * 2)


def test_polars_ids_may_have_128_bits():
    who = pl.Series([2**100, 2**100 + 1], dtype=pl.Int128)
    frame = pl.DataFrame({"action": [0, 1], "reward": [1, 2], "who": who})
    assert jb.read_log(frame, propensity=0.5, unit="who").unit_count == 2


def test_ids_that_came_rounded_are_refused(tmp_path):
    (tmp_path / "log.csv").write_text("action,reward,who\n0,1,1.23457E+18\n1,1,1.23457E+18\n")
    table = {"action": np.arange(399) % 2, "reward": np.ones(399), "who": np.array(IDS, float)}
    for log in (tmp_path / "log.csv", table):
        with pytest.raises(ValueError, match=r"'who' holds 1\.\d+[eE]\+18.*lost its last digits"):
            jb.read_log(log, propensity=0.5, unit="who")


def test_a_masked_entry_is_empty():
    contexts = np.ma.masked_array(ARRAYS["context"])
    contexts[6, 1, 2] = np.ma.masked
    with pytest.raises(ValueError, match=r"row 7, column 'context\[1, 2\]'.*missing=.fill"):
        jb.read_log(ARRAYS | {"context": contexts})


def test_marks_in_text_are_missing_or_doubted_and_names_are_kept(tmp_path):
    def read(*arms):
        (tmp_path / "log.csv").write_text("arm,reward\n" + "".join(f"{a},1\n" for a in arms * 40))
        return jb.read_log(tmp_path / "log.csv", propensity=1 / len(arms))

    for mark in ("NA", "<NA>", "NaN", "NaT", "#N/A"):
        with pytest.raises(ValueError, match=r"row 3, column 'arm'.*marks a missing value"):
            read("a", "b", mark)
    for name in ("None", "null", "N/A"):
        assert (read("a", name).arms, read("a", name).warnings) == (["a", name], [])
        (warning,) = read("a", "b", name).warnings
        assert f"the arms, {name!r} is read as a label, but may mark a missing value" in warning
    assert read("a", "b", "control").warnings == []


def test_text_in_a_typed_column_is_a_name():
    log = jb.read_log(pl.DataFrame({"arm": ["EU", "NA"], "reward": [1, 2]}), propensity=0.5)
    assert log.arms == ["EU", "NA"]


def test_series_line_up_by_their_indexes():
    frame = pd.DataFrame(columns(ARRAYS))
    series = {name: frame[name] for name in ("action", "propensity")}
    series["reward"] = frame["reward"].sample(frac=1, random_state=0)
    np.testing.assert_array_equal(jb.read_log(series).rewards, ARRAYS["reward"])
    unclear = [
        series | {"context": ARRAYS["context"]},
        series | {"action": ARRAYS["action"]},
        series | {"reward": frame["reward"].set_axis(range(1, 301))},
    ]
    for log in unclear:
        with pytest.raises(ValueError, match="have different indexes"):
            jb.read_log(log)


@pytest.mark.parametrize("used", [slice(None), slice(3)])
def test_unused_columns_may_have_any_type(used, tmp_path):
    table = dict(list(columns(ARRAYS).items())[used])
    frame = pd.DataFrame(table).assign(
        month=pd.period_range("2000-01", periods=300, freq="M"),
        band=pd.cut(ARRAYS["reward"], 3),
        half=np.ones(300, np.float16),
        things=[{"a": [1, object]}] * 300,
    )
    frame.drop(columns=["things", "band"]).to_parquet(tmp_path / "log.parquet")
    odd = {"z": np.ones(300, complex), "sparse": pd.arrays.SparseArray(np.zeros(300))}
    polars = pl.DataFrame(table).with_columns(pl.Series("o", [object] * 300, pl.Object))
    for log in (frame, frame.assign(**odd), tmp_path / "log.parquet", polars, polars.lazy()):
        np.testing.assert_array_equal(jb.read_log(log).rewards, ARRAYS["reward"])


@pytest.mark.parametrize(("separator", "cell"), [("\t", "0.1," * 30), (",", "a;b|c;" * 30)])
def test_an_unused_cell_may_hold_other_separators(tmp_path, separator, cell):
    header, *body = cells(ARRAYS)
    lines = [[*header, "list"], *([*line, cell] for line in body)]
    (tmp_path / "log.txt").write_text(text(lines, separator))
    np.testing.assert_array_equal(jb.read_log(tmp_path / "log.txt").contexts, ARRAYS["context"])


@pytest.mark.parametrize("name", ["job=7", "reward=7", "it's [a]*"])
def test_a_folder_may_have_any_name_and_is_left_empty(tmp_path, monkeypatch, name):
    (folder := tmp_path / name).mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(folder))
    frame = pd.DataFrame(columns(ARRAYS))
    frame.to_csv(folder / "log.csv")
    frame.to_parquet(folder / "log.parquet")
    np.savez(folder / "log.npz", **ARRAYS)
    for path in list(folder.iterdir()):
        log = jb.read_log(path)
        path.unlink()
        np.testing.assert_array_equal(log.rewards, ARRAYS["reward"])
    assert list(folder.iterdir()) == []


def test_an_npz_file_is_never_unpacked(tmp_path, monkeypatch):
    # Windows refuses to remove a folder while an array in it is mapped.
    np.savez(tmp_path / "log.npz", **ARRAYS)
    monkeypatch.delattr(tempfile, "mkdtemp")
    np.testing.assert_array_equal(jb.read_log(tmp_path / "log.npz").contexts, ARRAYS["context"])


def test_threads_share_a_log_and_pickles_copy_it(monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 3)
    log = jb.read_log(ARRAYS | {"age": ARRAYS["context"][:, 0, 0] ** 2}, covariates="age")
    with ThreadPoolExecutor(4) as pool:
        for found in pool.map(lambda _: log.contexts, range(12)):
            np.testing.assert_array_equal(found, ARRAYS["context"])
    copy = pickle.loads(pickle.dumps(log))
    for ours, theirs in zip(batches(log), batches(copy), strict=True):
        np.testing.assert_equal(ours, theirs)
    assert copy.covariate_encoding.encode({"age": 1}) == log.covariate_encoding.encode([1])


@given(st.lists(st.integers(0, 19), min_size=1))
def test_a_store_gives_its_rounds_in_any_order(order):
    store, values = Store(), np.arange(60.0).reshape(20, 3)
    for part in np.split(values, [1, 8, 8, 15]):
        store.append(odd=part[:, 0].astype(np.int8), values=part, none=part[:, :0])
    taken = store.take(np.array(order), ["values", "none"])
    np.testing.assert_array_equal(taken["values"], values[order])
    assert taken["none"].shape == (len(order), 0)
