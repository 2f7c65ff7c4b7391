"""A policy that carries labels goes by them, and a table of rounds lines up with the log."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest

import jaxbandit as jb
from jaxbandit._logs.labels import arm_position

from ..logs.samples import simulate

GENERATOR = np.random.default_rng(0)
PLAYED, SIGNAL = GENERATOR.integers(2, size=400), GENERATOR.normal(size=400)
REWARDS = 3 * PLAYED + GENERATOR.normal(size=400)
FRAME = pd.DataFrame(
    {"action": np.array(["old", "new"])[PLAYED], "reward": REWARDS, "pscore": 0.5, "x.0.0": SIGNAL}
)
LOG = jb.read_log(FRAME)
NEW = 1 / (1 + np.exp(-SIGNAL))


def ipw(policy, log=LOG):
    return float(jb.policy_value(log, policy).ipw.value)


def expected(new, kept=slice(None)):
    return pytest.approx(np.mean((2 * np.where(PLAYED, new, 1 - new) * REWARDS)[kept]))


def test_a_series_goes_by_its_labels():
    assert LOG.arms == ["new", "old"]
    assert ipw(pd.Series({"old": 0, "new": 1})) == expected(1)
    assert ipw(pd.Series({"old": 1})) == expected(0)
    assert ipw(pd.Series([1, 0])) == expected(1)
    numbered = jb.read_log(FRAME.assign(action=PLAYED))
    assert ipw(pd.Series({1: 1, 0: 0}), numbered) == expected(1)


@pytest.mark.parametrize("kind", [dict, pd.DataFrame, pl.DataFrame, pa.table])
def test_a_table_goes_by_its_labels_whether_given_or_returned(kind):
    def policy(contexts):
        new = 1 / (1 + np.exp(-contexts[:, 0, 0]))
        return kind({"old": 1 - new, "new": new})

    assert ipw(policy) == expected(NEW)
    assert ipw(policy(LOG.contexts)) == expected(NEW)


def test_a_function_may_return_its_rounds_in_another_order():
    def policy(contexts):
        new = 1 / (1 + np.exp(-contexts[:, 0, 0]))
        return pd.DataFrame({"old": 1 - new, "new": new}).sort_values("new")

    assert ipw(policy) == expected(NEW)


def test_an_arm_that_a_function_names_and_the_log_lacks_is_reported():
    value = jb.policy_value(
        LOG, lambda contexts: {"new": 0.5, "newer": np.full(len(contexts), 0.5)}
    )
    assert "it plays 'newer', which the log never did" in value.warnings[0]


@pytest.mark.parametrize(
    ("policy", "cause"),
    [
        (pd.Series({"p0": 0, "p1": 1}), "is labelled 'p0', 'p1', but the log's arms are"),
        ({"new": 0.5, " new": 0.5}, "names arm 'new' twice"),
        ({"new": NEW, "old": 1 - NEW[1:]}, "more rounds of one arm"),
        ({"new": pd.Series(1.0, range(1000, 1400))}, "different indexes"),
        ({"new": [None] * 400, "old": 1}, "sum to 1"),
    ],
)
def test_an_unclear_policy_is_refused(policy, cause):
    with pytest.raises(ValueError, match=cause):
        ipw(policy)


DAYS = [datetime.date(2024, 1, 1), datetime.date(2024, 1, 2)]
ARM_COLUMNS = [
    [0.0, 1.0],
    [False, True],
    [0.25, 1e-7],
    np.array([0.1, 0.3], np.float32),
    np.array([7, 2**62]),
    [Decimal("0.50"), Decimal("1.25")],
    [" a  b", "cafe\u0301 "],
    DAYS,
    np.array(DAYS, "datetime64[ns]"),
    pd.to_datetime(DAYS).tz_localize("Europe/Paris"),
    pd.to_timedelta([1, 2], "D"),
    pd.period_range("2024-01", periods=2, freq="M"),
    pd.cut([1, 9], 2),
]


@pytest.mark.parametrize("arms", ARM_COLUMNS, ids=lambda arms: repr(arms[1]))
def test_any_value_of_the_action_column_names_its_arm(arms, tmp_path):
    frame = pd.DataFrame({"action": arms, "reward": [0, 1]})
    frame.to_csv(tmp_path / "log.csv")
    logs = [frame, dict(frame), tmp_path / "log.csv"]
    values = [frame["action"][1], frame["action"].tolist()[1], arms[1]]
    for given in logs:
        log = jb.read_log(given, propensity=0.5)
        assert [arm_position(log.arms, value) for value in values] == [log.actions[1]] * 3


def test_a_key_may_be_of_another_type_than_the_label():
    log = jb.read_log(FRAME.assign(action=PLAYED))
    for key in (1, 1.0, True, np.True_, np.int64(1), Decimal("1.00"), "1", " 1.0"):
        assert ipw({key: 1}, log) == expected(1)


def test_a_label_that_fits_no_arm_or_two_is_refused():
    assert arm_position(["007", "7"], 7) == 1
    with pytest.raises(ValueError, match="could be any of '007', '7'"):
        arm_position(["007", "7"], 7.0)
    with pytest.raises(ValueError, match="baseline must be one of 0, 1, but is 2"):
        arm_position([0, 1], 2, "baseline")


def test_a_table_of_rounds_is_in_the_files_order():
    order = np.argsort(PLAYED)
    offered = np.arange(400) % 7 > 0
    frame = pl.from_pandas(FRAME.assign(t=-np.arange(400), offered=offered).iloc[order])
    for options in ({}, {"time": "t"}):
        log = jb.read_log(frame, available="offered", **options)
        assert log.shuffled != bool(options)
        for new in (NEW[order], NEW[order][offered[order]]):
            assert ipw({"new": new, "old": 1 - new}, log) == expected(NEW, offered)


def test_a_frame_of_rounds_follows_the_logs_index():
    policy = pd.DataFrame({"old": 1 - NEW, "new": NEW})
    assert ipw(policy.sample(frac=1, random_state=0)) == expected(NEW)
    assert ipw(policy, jb.read_log(FRAME.sample(frac=1, random_state=0))) == expected(NEW)
    late = jb.read_log(FRAME[100:])
    assert ipw(policy, late) == expected(NEW, slice(100, None))
    assert ipw(policy[100:].reset_index(drop=True), late) == expected(NEW, slice(100, None))


def test_a_table_of_rounds_says_which_order_it_is_taken_in():
    arrays = simulate(rounds=400)
    table = np.full((400, 2), 0.5)
    for days, count in ((np.arange(400), 0), (-np.arange(400), 1)):
        value = jb.policy_value(arrays | {"day": days}, table, time="day")
        assert sum("file's order" in warning for warning in value.warnings) == count
