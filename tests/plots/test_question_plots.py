"""The heat map, forest plot, band over time and zip plot draw what they are given."""

import io

import matplotlib
import numpy as np
import pytest
from matplotlib.colors import to_hex
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit import plots

VALUES = np.array([[9.0, 0.1, -9.0], [0.0, 50.0, 1.0]], "float32")
STDERRS = np.array([[1.0, 1.0, 1.0], [1.0, np.inf, 1.0]], "float32")
ESTIMATE = jb.Estimate(VALUES, STDERRS, np.zeros((2, 3), "int32"))
AWKWARD = [r"$\frac$", "_from $1 to $2", r"a\$b"]


@pytest.fixture
def ax():
    return Figure().add_subplot()


def svg(ax):
    buffer = io.StringIO()
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        ax.figure.savefig(buffer, format="svg")
    return buffer.getvalue()


def test_heat_map_marks_discoveries_and_greys_out_the_unknown(ax):
    assert plots.heat_map(ESTIMATE, ax=ax) is ax
    assert ax.collections[0].get_offsets().tolist() == [[0, 0], [2, 0]]
    np.testing.assert_array_equal(ax.images[0].get_array().mask, np.isinf(STDERRS))
    assert ax.images[0].get_clim() == (-9, 9)


def test_heat_map_takes_a_mask_and_a_limit(ax):
    plots.heat_map(ESTIMATE, marked=VALUES == 1, limit=2, ax=ax)
    assert ax.collections[0].get_offsets().tolist() == [[2, 1]]
    assert ax.images[0].get_clim() == (-2, 2)


def test_forest_draws_each_finite_interval(ax):
    plots.forest(ESTIMATE, level=0.9, ax=ax)
    segments = np.array(ax.collections[0].get_segments())
    assert segments[:, 0, 1].tolist() == [0, 1, 2, 3, 5]
    np.testing.assert_allclose(segments[0, :, 0], [9 - 1.644854, 9 + 1.644854], rtol=1e-5)
    hollow = [to_hex(colour) == "#ffffff" for colour in ax.collections[1].get_facecolors()]
    assert hollow == [False, True, False, True, True]
    assert [text.get_text() for text in ax.texts] == ["no interval"]


def test_a_band_breaks_where_it_is_infinite(ax):
    high = np.array([np.inf, 4, 3, np.inf, 2, 1])
    plots.over_time(np.arange(1, 7), -high, high, ax=ax)
    spans = [set(path.vertices[:, 0]) for path in ax.collections[0].get_paths()]
    assert spans == [{2, 3}, {5, 6}]


def test_a_band_that_is_never_finite_says_so(ax):
    plots.over_time([50, 100], [-np.inf] * 2, [np.inf] * 2, ax=ax)
    assert "no finite interval" in svg(ax) and ax.get_xlim()[1] >= 100


def test_zip_plot_orders_by_distance_and_counts_failures(ax):
    values, stderrs = np.array([[4.0, 1.5, 0.9, 1.0]]), np.array([[1.0, 1.0, 1.0, np.inf]])
    cell = {"method": "paper", "steps": 10, "arm": 1, "target": "T1", "truth": 1.0}
    study = jb.Study([cell], jb.Estimate(values, stderrs, np.zeros((1, 4), int)), values, {})
    plots.zip_plot(study, ax=ax)
    covering, missing, failed = ax.patches
    np.testing.assert_allclose(covering.get_data().values - 1.959964, [0.9, 1.5], rtol=1e-5)
    np.testing.assert_allclose(missing.get_data().baseline + 1.959964, [4.0], rtol=1e-5)
    assert missing.get_data().edges.tolist() == [50, 75]
    assert failed.get_y() == 75 and "coverage 0.500" in ax.get_title()
    with pytest.raises(ValueError, match="row must be from 0 to 0"):
        plots.zip_plot(study, 1, ax=ax)


@pytest.mark.parametrize(
    "draw",
    [
        lambda ax: plots.heat_map(ESTIMATE, column_labels=AWKWARD, ax=ax),
        lambda ax: plots.forest(ESTIMATE, AWKWARD * 2, ax=ax),
        lambda ax: [plots.over_time([1, 2], [0, 0], [1, 1], label=x, ax=ax) for x in AWKWARD],
    ],
)
def test_labels_stay_text(ax, draw):
    draw(ax)
    drawn = svg(ax)
    assert all(f">{label}<" in drawn for label in AWKWARD)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda ax: plots.heat_map(ESTIMATE, row_labels="abc", ax=ax), "must hold 2 labels"),
        (lambda ax: plots.heat_map(ESTIMATE, marked=VALUES.T, ax=ax), "transposed"),
        (lambda ax: plots.heat_map(jb.Estimate(VALUES[0], STDERRS[0], 0), ax=ax), "shape"),
        (lambda ax: plots.forest(ESTIMATE, ["one"], ax=ax), "must hold 6 labels"),
        (lambda ax: plots.forest(jb.Estimate(np.ones(101), np.ones(101), 0), ax=ax), "heat_map"),
        (lambda ax: plots.over_time([1, 2], [0], [1, 1], ax=ax), "low has shape"),
        (lambda ax: plots.over_time([2, 1], [0, 0], [1, 1], ax=ax), "increasing"),
    ],
)
def test_bad_input_is_refused(ax, draw, message):
    with pytest.raises(ValueError, match=message):
        draw(ax)
