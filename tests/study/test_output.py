"""A study's tables and plots, from made-up replications."""

import re
from itertools import product

import numpy as np
import pytest
from markdown_it import MarkdownIt
from matplotlib import pyplot
from matplotlib.figure import Figure

import jaxbandit as jb
from jaxbandit import plots

TARGETS = [(0, "T1"), (1, "T1"), (1, "difference"), (None, "value")]
ONE = {"target": "T1", "arm": 1}


def made_up(methods=("ours", "theirs"), finding=jb.Status.NOT_CONVERGED):
    """The first method misses once in 20. The others miss 15 times, and are warned in 18."""
    grid = product([[3, 2], [4, 3]], methods, [0.1, 0.5], [100, 200, 300], TARGETS)
    cells = [
        {"method": method, "steps": steps, "epsilon": 0.1 * (1 + methods.index(method))}
        | {"sigma": sigma, "shape": shape, "arm": arm, "target": target, "truth": 0.0}
        for shape, method, sigma, steps, (arm, target) in grid
    ]
    bad = np.array([[cell["method"] != methods[0]] for cell in cells])
    stderr = np.array([[cell["sigma"] / cell["steps"]] * 20 for cell in cells])
    value = -3 * stderr * (np.arange(20) < np.where(bad, 15, 1))
    status = finding * (bad & (np.arange(20) < 18))
    return jb.Study(cells, jb.Estimate(value, stderr, status), np.ones(value.shape), {})


@pytest.fixture(autouse=True)
def closed_figures():
    yield
    pyplot.close("all")


@pytest.mark.parametrize("width", [40, 60, 80, 200])
def test_the_table_fits_the_terminal_and_loses_no_number(monkeypatch, width):
    monkeypatch.setenv("COLUMNS", str(width))
    table, warning = repr(made_up()).split("\nWarning: ")
    assert max(map(len, table.splitlines())) <= width
    assert table.count("0.250 (0.097)") == 48 and table.count("-0.00225") == 8
    assert table.count("difference") == 24 or width < 80
    assert warning.startswith("With theirs, in up to 90.0% of a row's replications: The learner")


def test_methods_are_columns_and_warnings_are_counted_unasked():
    wanted = ONE | {"sigma": 0.1, "steps": 300, "shape": [(3, 2), "4 x 3"]}
    lines = made_up().to_latex(rows=wanted, columns=["coverage", "bias"], digits=2).splitlines()
    assert len(lines) == 12 and lines[:7] == [
        r"\begin{tabular}{llrr}",
        r"\hline",
        r"shape &  & ours & theirs \\",
        r"\hline",
        r"3 x 2 & coverage & 0.95 (0.05) & 0.25 (0.10) \\",
        r" & bias & $-$0.00005 & $-$0.00075 \\",
        r" & warned & 0/20 & 18/20 \\",
    ]
    with pytest.raises(ValueError, match="There are: T1; difference"):
        made_up().to_latex(rows={"target": "T9"})


def test_methods_that_differ_in_a_setting_still_share_their_lines():
    header, _, first, *rest = made_up().to_markdown().splitlines()
    assert header == "| steps | sigma | shape | arm | target |  | ours | theirs |"
    assert first == "| 100 | 0.1 | 3 x 2 | 0 | T1 | coverage | 0.950 (0.049) | 0.250 (0.097) |"
    assert 1 + len(rest) == 48 * 3


def test_a_label_stays_text():
    label = r"[a](b) *c* | <i> $\d_$ & 5% `e`"
    result = made_up((label, "b\n\x1b"))
    page = MarkdownIt().enable("table").render(result.to_markdown(rows=ONE))
    expected = label.replace("&", "&amp;").replace("<i>", "&lt;i&gt;")
    assert re.findall("<th .*>(.*)</th>", page)[-2:] == [expected, r"b\n\x1b"]
    escaped = r"{[}a](b) {*}c{*} \textbar{} \textless{}i\textgreater{} \$\textbackslash{}d\_\$ \&"
    assert escaped in result.to_latex() and "\x1b" not in result.to_latex() + repr(result)
    plots.across_grid(result, "steps", rows={"method": label}).figure.draw_without_rendering()


@pytest.mark.parametrize("finding", jb.Status)
def test_no_warning_sends_a_studys_user_to_a_state_or_a_log(finding):
    (warning,) = made_up(finding=finding).warnings
    assert not re.search(r'analyze|info\.|rank="soft"', warning)


def test_two_settings_make_rows_and_columns_of_panels():
    figure = plots.across_grid(made_up(), "steps").figure
    titles = [f"sigma = {x}, shape = {y}" for x in (0.1, 0.5) for y in ("3 x 2", "4 x 3")]
    assert [ax.get_title() for ax in figure.axes] == titles
    assert [text.get_text() for text in figure.legends[0].get_texts()] == ["ours", "theirs"]
    for ax in figure.axes:
        assert ax.get_gridspec().get_geometry() == (2, 2)
        assert ax.get_ylabel() == "coverage for T1, arm 1"
        assert [list(line.get_ydata()) for line in ax.lines[:2]] == [[0.95] * 3, [0.25] * 3]
        assert max(band.get_paths()[0].vertices[:, 1].max() for band in ax.collections) == 1


def test_a_line_shows_through_one_that_coincides_with_it():
    below, above = plots.across_grid(made_up(), "steps", "length").lines
    assert np.array_equal(below.get_xydata(), above.get_xydata())
    assert above.is_dashed() and above.get_fillstyle() == "none"
    assert below.get_marker() != above.get_marker()


def test_given_axes_get_a_line_for_whatever_else_varies():
    ax = Figure().add_subplot()
    assert plots.across_grid(made_up(), "sigma", "length", rows={"steps": 100}, ax=ax) is ax
    assert ax.get_legend().get_texts()[0].get_text() == "ours, shape = 3 x 2"
    assert len(ax.lines) == len(ax.collections) == 4
    np.testing.assert_allclose(ax.lines[0].get_ydata(), [0.00392, 0.0196], rtol=1e-4)
