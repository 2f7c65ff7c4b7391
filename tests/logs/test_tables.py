"""Covariates, units, time, availability, outer products and long tables."""

import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from hypothesis import given
from hypothesis import strategies as st

import jaxbandit as jb
from jaxbandit._logs import source
from jaxbandit._logs.log import batches
from jaxbandit._logs.times import readings

from .samples import columns, planted, public_data, simulate

ARRAYS = simulate(rounds=240, matrices=planted(shape=(2, 3)))
GENERATOR = np.random.default_rng(0)
FRAME = pd.DataFrame(columns(ARRAYS)).assign(
    age=GENERATOR.integers(18, 80, 240),
    dose=GENERATOR.random(240).round(2),
    site=GENERATOR.choice(["b", "a", "c"], 240),
    sex=GENERATOR.choice(["f", "m"], 240),
    person=GENERATOR.integers(30, size=240),
    item=GENERATOR.integers(4, size=240),
)
PLAIN = np.column_stack([FRAME["age"], FRAME["site"] == "b", FRAME["site"] == "c"])


@pytest.fixture(autouse=True)
def small_batches(monkeypatch):
    monkeypatch.setattr(source, "NUMBERS_IN_A_BATCH", 64 * 70)


@pytest.fixture(params=["csv", "parquet", "npz", "pandas", "polars", "mapping"])
def read(request, tmp_path):
    """Reads a frame by way of each format."""

    def read(frame, **options):
        given, path = frame, tmp_path / f"log.{request.param}"
        if request.param in ("csv", "parquet"):
            getattr(frame, f"to_{request.param}")(given := path, index=False)
        elif request.param == "npz":
            texts = frame.select_dtypes(exclude=["number", "bool", "datetime"])
            arrays = dict(frame) | {n: texts[n].fillna("").to_numpy().astype(str) for n in texts}
            np.savez(given := path, **arrays)
        elif request.param != "pandas":
            given = pl.from_pandas(frame) if request.param == "polars" else dict(frame)
        return jb.read_log(given, **options)

    return read


def emptied(column, row=100, frame=FRAME):
    return frame.assign(**{column: frame[column].mask(np.arange(len(frame)) == row)})


def test_covariates_are_centred_and_text_becomes_indicators(read):
    log = read(FRAME, covariates="Age, site", unit="person")
    assert (log.covariate_labels, log.warnings) == (["age", "site=b", "site=c"], [])
    np.testing.assert_allclose(log.covariates, PLAIN - PLAIN.mean(axis=0), atol=1e-12)
    np.testing.assert_array_equal(log.units, pd.factorize(FRAME["person"])[0])
    assert log.unit_count == 30


def test_a_log_without_them_has_no_covariates_and_one_unit():
    log = jb.read_log(ARRAYS)
    assert (log.covariates.shape, log.unit_count, log.units.any()) == ((240, 0), 0, False)
    assert (log.overlap, log.notes, log.covariate_encoding.encode({}).shape) == (None, [], (0,))


def test_new_values_are_encoded_as_the_logs_are():
    log = jb.read_log(FRAME, covariates=["age", "site"])
    encode = pickle.loads(pickle.dumps(log.covariate_encoding)).encode
    for values in (FRAME, pl.from_pandas(FRAME), PLAIN):
        np.testing.assert_allclose(encode(values), log.covariates)
    one = [40, 1, 0] - PLAIN.mean(axis=0)
    np.testing.assert_allclose(encode({"site": "b", "age": 40}), one)
    np.testing.assert_allclose(encode({"site": "b", "age": [40, 40]}), [one, one])
    np.testing.assert_allclose(encode(FRAME.iloc[5]), log.covariates[5])
    refusals = {
        "lacks 'site'": {"age": 40},
        "'site' must be one of 'a', 'b', 'c', but is 'd'": {"age": 40, "site": "d"},
        "'age' must be a finite number": {"age": None, "site": "a"},
        "needs a number for each of": [40, 1],
    }
    for cause, values in refusals.items():
        with pytest.raises(ValueError, match=cause):
            encode(values)


def test_redundant_covariates_are_named_and_left_out():
    frame = FRAME.assign(
        one=0.1,
        land="uk",
        born=2024.5 - FRAME["age"],
        in_a=FRAME["site"] == "a",
        t=1.7e9 + FRAME["dose"],
    )
    log = jb.read_log(frame, covariates="one,age,land,born,site,in_a,t")
    assert log.covariate_labels == ["age", "site=b", "site=c", "t"]
    assert "'one', 'land=uk', 'born', 'in_a'" in log.warnings[0]
    assert jb.read_log(frame, covariates="one").covariates.shape == (240, 0)


@pytest.mark.parametrize("column", ["dose", "site"])
def test_an_empty_covariate_is_refused_skipped_or_filled(read, column):
    options = {"covariates": ["dose", "site"]}
    with pytest.raises(ValueError, match=f"row 101, column '{column}'.*missing=.fill"):
        read(emptied(column), **options)
    assert read(emptied(column), skip_bad_rows=True, **options).skipped == 1
    log = read(emptied(column), missing="fill", **options)
    assert (log.rounds, log.filled, log.warnings) == (240, 1, [])
    np.testing.assert_allclose(log.covariates.mean(axis=0), 0, atol=1e-12)


@pytest.mark.parametrize(
    ("frame", "options", "cause"),
    [
        (FRAME, {"covariates": "height"}, "no column 'height'.*`covariates`"),
        (FRAME, {"covariates": "reward"}, "both `reward` and `covariates`"),
        (FRAME.assign(n=[f"p{i}" for i in range(240)]), {"covariates": "n"}, "'n' makes.*`unit`"),
        (FRAME.assign(n=["1.5"] * 239 + ["3+"]), {"covariates": "n"}, r"'3\+' is not a.*n:label"),
        (FRAME, {"covariates": "age", "rows": "age"}, "'age' is part of the context"),
        (FRAME, {"rows": "age", "long": "a,b,c,d"}, "in one way"),
        (FRAME, {"long": "a,b,c"}, "four columns"),
        (FRAME, {"missing": "drop"}, "one of refuse, fill"),
        (FRAME, {"available": "site"}, "row 1, column 'site'.*neither true nor false"),
        (FRAME.assign(n=False), {"available": "n"}, "No round is available"),
        (FRAME, {"time": "site"}, "row 1, column 'site'.*is not a date"),
        (emptied("person"), {"unit": "person", "missing": "fill"}, "row 101, column 'person'"),
        (FRAME.assign(n=["01/02/2024", "02/01/2024"] * 120), {"time": "n"}, "is ambiguous"),
        (FRAME.assign(n=["13/02/2024", "02/13/2024"] * 120), {"time": "n"}, "in some cells"),
        (FRAME.assign(n=range(240)), {"rows": "n:label", "columns": "n:label"}, "at least 19,600"),
    ],
)
def test_a_table_that_cannot_serve_is_refused(frame, options, cause):
    with pytest.raises(ValueError, match=cause):
        jb.read_log(frame, **options)


@pytest.mark.parametrize(
    ("labels", "doubt"),
    [
        (["Leeds", "York", "leeds."], "'Leeds', 'leeds.' look like one name"),
        (["Leeds", "York", "null"], "'null' is read as a label, but may mark a missing value"),
        ([f"${i}.50" for i in range(6)], "such as '$0.50'. If they are amounts"),
    ],
)
def test_doubtful_labels_are_named(labels, doubt):
    (warning,) = jb.read_log(FRAME.assign(n=np.resize(labels, 240)), covariates="n").warnings
    assert doubt in warning


MOMENTS = pd.date_range("2023-12-20", periods=240, freq="7h")
MIXED = GENERATOR.permutation(240)


@pytest.mark.parametrize(
    "times", [np.arange(240) / 7 - 3, MOMENTS, MOMENTS.strftime("%d.%m.%Y %H:%M")]
)
def test_time_orders_the_rounds(read, times):
    log = read(FRAME.assign(when=times).iloc[MIXED], time="when", covariates="age")
    np.testing.assert_array_equal(log.rewards, ARRAYS["reward"])
    np.testing.assert_allclose(log.covariates[:, 0], FRAME["age"] - FRAME["age"].mean())
    np.testing.assert_array_equal(np.concatenate([b.places for b in batches(log)]), range(240))


@given(
    st.datetimes(pd.Timestamp("1990-01-01"), pd.Timestamp("2060-01-01")),
    st.sampled_from(
        [
            "%Y-%m-%dT%H:%M:%SZ",
            "%Y-%m-%d %H:%M:%S UTC",
            "%Y/%m/%d %H:%M:%S",
            "%d/%m/%y %H:%M:%S",
            "%m/%d/%Y %I:%M:%S %p",
            "%d %b %Y %H:%M:%S",
            "%B %d, %Y %H:%M:%S",
        ]
    ),
)
def test_a_date_is_read_in_its_usual_spellings(moment, spelling):
    seconds = pd.Timestamp(moment.replace(microsecond=0)).timestamp()
    assert readings([moment.strftime(spelling)])[0, int(spelling.startswith("%m"))] == seconds


@pytest.mark.parametrize(
    "cell", ["13:05", "now", "May", "Jan-24", "5 May 13:05", "01 02 2024", "Mon 01/02/2024"]
)
def test_no_part_of_a_date_is_guessed(cell):
    assert np.isnan(readings([cell])).all()


def test_time_zones_count_and_ties_keep_the_files_order():
    times = ["2024-01-01T04:00-05:00", "2024-01-01 08:00", "2024-01-01T11:00+02:00"]
    log = jb.read_log({"arm": [0, 1, 0], "reward": [1, 2, 3], "t": times}, propensity=0.5, time="t")
    assert log.rewards.tolist() == [2, 1, 3]


def test_unavailable_rounds_are_counted_and_may_be_empty(read):
    offered = np.arange(240) % 5 > 0
    frame = FRAME.assign(
        action=FRAME["action"].where(offered), reward=FRAME["reward"].where(offered)
    )
    for marks in (offered, 1 * offered, np.where(offered, "Yes", "no")):
        log = read(frame.assign(eligible=marks), available="eligible")
        assert (log.rounds, log.unavailable, log.skipped, log.warnings) == (192, 48, 0, [])
        np.testing.assert_array_equal(log.rewards, ARRAYS["reward"][offered])


def test_an_outer_product_of_ordinary_columns(read):
    log = read(FRAME, rows=["age", "site", "sex"], columns="dose")
    assert log.row_labels == ["age", "site=a", "site=b", "site=c", "sex=m"]
    assert (log.column_labels, log.warnings) == (["constant", "dose"], [])
    rows = pd.get_dummies(FRAME[["age", "site", "sex"]]).drop(columns="sex_f").to_numpy(float)
    expected = np.einsum("ni,nj->nij", rows, FRAME.assign(one=1)[["one", "dose"]])
    np.testing.assert_array_equal(log.contexts, expected)


def test_ids_complete_a_matrix(read):
    frame = FRAME.assign(user_id=FRAME["person"], itemId=FRAME["item"])
    expected = np.zeros((240, 30, 4))
    expected[np.arange(240), FRAME["person"], FRAME["item"]] = 1
    for names in (("user_id", "itemId"), ("person:label", "item:label")):
        log = read(frame, rows=names[0], columns=names[1])
        assert (log.row_labels, log.column_labels) == (list(range(30)), list(range(4)))
        np.testing.assert_array_equal(log.contexts, expected)
    assert {(b.contexts.dtype.name, b.contexts.size <= 64 * 70) for b in batches(log)} == {
        ("float32", True)
    }


def test_whole_numbers_are_amounts_unless_typed_or_declared_otherwise():
    log = jb.read_log(FRAME, rows="person", columns="item:number")
    assert log.shape == (2, 2)
    (warning,) = log.warnings
    assert "write 'person:label'" in warning
    typed = FRAME.astype({"person": "category", "item": str})
    for given_log in (typed, dict(typed)):
        assert jb.read_log(given_log, rows="person", columns="item").shape == (30, 4)


def test_a_factor_keeps_its_levels_and_loses_what_follows_from_them():
    log = jb.read_log(FRAME.assign(size=FRAME["site"].map(ord)), rows="size,site")
    assert (log.row_labels, log.column_labels) == (["site=a", "site=b", "site=c"], ["constant"])
    assert "Left out of `rows`: 'size'" in log.warnings[0]


LONG = FRAME.assign(round=[f"r{i}" for i in range(240)]).melt(
    [name for name in FRAME if not name.startswith("x.")] + ["round"], ignore_index=False
)
LONG[["sensor", "hour"]] = LONG.pop("variable").str.split(".", expand=True)[[1, 2]].astype(int)
BY_ROUND = LONG.sort_index(kind="stable").reset_index(drop=True)
LONG = LONG.reset_index(drop=True)
KEYS = {"long": "round,sensor,hour,value"}


@pytest.mark.parametrize("table", [LONG, BY_ROUND], ids=["by cell", "by round"])
def test_a_long_table_reads_like_the_wide_one(read, table):
    options = {"covariates": "age,site", "unit": "person"}
    log, wide = read(table, **KEYS, **options), jb.read_log(FRAME, **options)
    for name in ("contexts", "actions", "rewards", "propensities", "covariates", "units"):
        np.testing.assert_allclose(getattr(log, name), getattr(wide, name), atol=1e-12)
    assert (log.row_labels, log.column_labels, log.warnings) == ([0, 1], [0, 1, 2], [])
    with pytest.raises(ValueError, match=r"long table.*long='round,sensor,hour,<value>'"):
        read(table)


def test_a_long_table_listed_cell_by_cell_is_noticed_beyond_its_top():
    arrays = simulate(rounds=5000, matrices=planted(shape=(2, 2)))
    table = {name: np.tile(arrays[name], 4) for name in ("action", "reward", "propensity")}
    table |= dict(zip("ijk", np.indices((2, 2, 5000)).reshape(3, -1), strict=True))
    with pytest.raises(ValueError, match="long='k,i,j,"):
        jb.read_log(table | {"value": arrays["context"].transpose(1, 2, 0).ravel()})


def test_a_panel_is_no_long_table():
    person, week, day = np.indices((10, 4, 6)).reshape(3, -1)
    panel = FRAME.iloc[:, :3].assign(person=person, week=week, day=day, site="a", action=person % 2)
    assert jb.read_log(panel, unit="person").rounds == jb.read_log(panel).rounds == 240


def test_an_absent_line_is_an_empty_cell():
    table = BY_ROUND.drop(index=10)
    with pytest.raises(
        ValueError, match=r"No line holds round r1, sensor 1, hour 1.*missing=.fill"
    ):
        jb.read_log(table, **KEYS)
    assert jb.read_log(table, **KEYS, skip_bad_rows=True).rows[:2].tolist() == [1, 12]
    wide = jb.read_log(emptied("x.1.1", 1), missing="fill")
    np.testing.assert_allclose(jb.read_log(table, **KEYS, missing="fill").contexts, wide.contexts)


@pytest.mark.parametrize(
    ("table", "cause"),
    [
        (pd.concat([LONG, LONG[7:8]]), "rows 8 and 1441 both hold round r7, sensor 0, hour 0"),
        (emptied("reward", 247, LONG), "rows 8 and 248 have the same 'round', but differ in 'rew"),
        (emptied("hour", 300, LONG), "row 301, column 'hour': the cell is empty"),
        (emptied("value", 300, LONG), "row 301, column 'value': the cell is empty"),
        (LONG.assign(sensor=range(1440), hour=range(1440)), "at least 19,600 entries"),
    ],
)
def test_a_bad_long_table_is_refused(table, cause):
    with pytest.raises(ValueError, match=cause):
        jb.read_log(table, **KEYS)


@pytest.mark.parametrize("propensity", [0.5, "estimate"])
def test_a_field_experiment_reads_without_doubt(propensity):
    path = public_data("airbnb.csv.gz")
    options = {
        "action": "guest_black",
        "reward": "yes",
        "unit": "cluster",
        "propensity": propensity,
    }
    log = jb.read_log(path, **options)
    assert (log.rounds, log.unit_count, log.shape, log.warnings) == (6235, 104, (0, 0), [])
    difference = log.rewards[log.actions == 1].mean() - log.rewards[log.actions == 0].mean()
    assert difference == pytest.approx(-0.07961, abs=1e-5)
    log = jb.read_log(path, **options, rows="guest_female,city", columns="host_black,host_male")
    assert log.column_labels == ["constant", "host_black", "host_male"]
    (warning,) = log.warnings
    assert warning.startswith(r"In column 'city', '\\N' is read as a label")
