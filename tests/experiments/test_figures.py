"""The studies behind the figures at a tiny size, and what the scripts draw from them."""

import json
import re
from dataclasses import asdict, dataclass, replace
from functools import cache
from types import ModuleType

import jax
import matplotlib.image
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from matplotlib.figure import Figure
from scipy import stats

import jaxbandit as jb
from experiments.article import alternatives, bias, choosing, exploration, limits, rate, variance
from experiments.article import reference as article
from experiments.article.common import column, replications, where, world
from experiments.article.results import STUDIES, Results
from paper_figs import style
from paper_figs.__main__ import SCRIPTS, draw

pytestmark = pytest.mark.slow

SIDE, RANK, REPS = 8, 3, 50
TINY = {
    bias: bias.Settings(SIDE, RANK, reps=REPS, reps_with_lead=REPS, lead=3.0),
    variance: variance.Settings(SIDE, RANK, every=100, steps=1000, reps=REPS),
    rate: rate.Settings(
        SIDE,
        RANK,
        reps=8,
        alphas=(0.6, 0.99),
        first_step=1e-3,
        plateau=1000,
        steps=12_000,
        fit_from=4000,
        sizes=((4, 1), (SIDE, RANK)),
        size_steps=6000,
    ),
    exploration: exploration.Settings(SIDE, RANK, steps=1000, reps=20, epsilons=(0.1, 0.5)),
    alternatives: alternatives.Settings(SIDE, RANK, steps=(100, 1000), batches=3, batch=200),
    limits: limits.Settings(SIDE, RANK, reps=600, sigmas=(0.1, 6.4), steps=(500, 1500)),
}


@cache
def small_article():
    options = {"start": "nuclear", "steps": article.STEPS, "reps": REPS}
    return jb.study(world(SIDE, RANK), article.METHODS, **options)


class TinyResults(Results):
    def article(self, rank):
        return small_article()


@pytest.fixture(scope="module")
def results(tmp_path_factory):
    return TinyResults(tmp_path_factory.mktemp("stored"), overrides=TINY)


def texts(ax):
    return "\n".join(text.get_text() for text in ax.texts)


def numbers(text):
    return [float(number) for number in re.findall(r"[-+]?\d+\.\d+", text)]


def assert_covers(row):
    """Within four Monte Carlo standard errors of 95%: from 91.4% to 98.6% at 600 replications."""
    assert abs(row["coverage"] - 0.95) < 4 * (0.95 * 0.05 / row["reps"]) ** 0.5, row


def bias_in_standard_errors(row):
    return stats.ttest_1samp(row["values"], row["truth"]).statistic


def test_symmetry_hides_the_adaptivity_bias_and_intercepts_show_it(results):
    def score(lead, estimator):
        (row,) = where(results.rows(bias), lead=lead, estimator=estimator, target="T3")
        return bias_in_standard_errors(row)

    assert score(0, "sgd") < -4  # a nuclear start is shrunk
    assert abs(score(0, "unweighted")) < 4
    assert score(3, "unweighted") > 4
    assert abs(score(3, "weighted")) < 4


def test_the_ablation_with_its_weight_is_the_published_method():
    rows = bias.run(replace(TINY[bias], lead=0.0))
    for target in bias.TARGETS:
        (ablated,) = where(rows, estimator="weighted", target=target)
        cell = {"method": "paper", "steps": 1000, "arm": bias.ARM, "target": target}
        row, values, _ = replications(small_article(), **cell)
        assert ablated["truth"] == pytest.approx(row["truth"], abs=1e-6)
        np.testing.assert_allclose(ablated["values"], values, atol=1e-4)


def test_s_squared_is_the_norm_of_the_articles_matrix():
    matrix = np.asarray(world(SIDE, RANK).matrices[0], float)
    inverse, target = np.linalg.pinv(matrix, rcond=1e-4), np.diag(np.eye(SIDE)[0])
    left, right = matrix @ inverse, inverse @ matrix
    two_terms = (target - left @ target) @ right + left @ (target - target @ right)
    expected = np.sum(two_terms**2) * (1 / 0.95 + 1 / 0.05) / 2
    assert variance.s_squared(matrix, RANK) == pytest.approx(expected, rel=1e-5)


def test_the_variance_estimate_follows_the_limit_with_the_learners_error(results):
    for row in results.rows(variance):
        estimate, error = row["estimate"][-1], row["estimate_se"][-1]
        assert abs(estimate - row["limit_with_learner"][-1]) < 4 * error
        assert estimate - row["limit"][-1] > 4 * error
        assert row["error_with_learner"][-1] < row["error_with_learner"][0] / 2


@given(st.floats(-2, 2), st.floats(0.01, 100))
def test_slopes_recover_a_power_law(power, scale):
    x = np.geomspace(1, 1000, 7)
    found = rate.slopes(x, np.stack([scale * x**power, x**-power]))
    np.testing.assert_allclose(found, [power, -power], atol=1e-9)


def test_the_errors_fall_at_the_theorems_rates(results):
    for row in where(results.rows(rate), against="t"):
        assert abs(row["projected_slope"] + 0.5) < 4 * row["projected_slope_se"]
        if row["alpha"] is not None:
            assert abs(row["learner_slope"] + row["alpha"] / 2) < 4 * row["learner_slope_se"]
    for row in where(results.rows(rate), against="d r"):
        assert abs(row["projected"][-1] - row["limit"][-1]) < 4 * row["projected_se"][-1]


def test_exploration_costs_its_closed_form_and_shortens_only_weighted_intervals(results):
    rows = results.rows(exploration)
    for row in rows:
        # The learner's mistakes add a little, which 1% of the rounds' V* bounds generously.
        excess = row["regret"] - row["regret_of_exploring"]
        assert -4 * row["regret_se"] < excess < 4 * row["regret_se"] + 0.01 * row["steps"]
    for row in where(rows, decaying=True):
        extra = np.mean(np.arange(1, 1001) ** (-1 / 3)) * (1 - row["epsilon"])
        assert row["mean_epsilon"] == pytest.approx(row["epsilon"] + extra, rel=1e-5)
    paper, streaming = (
        np.divide(*column(where(rows, method=method, decaying=False), "length"))
        for method in article.METHODS
    )
    assert paper == pytest.approx((0.5 * 1.5 / (0.1 * 1.9)) ** 0.5, rel=0.1)
    assert streaming == pytest.approx(1, rel=0.05)


def test_least_squares_is_numpys_on_the_same_pulls():
    environment, name = world(SIDE, RANK), "least squares, cold"
    state = alternatives.states(TINY[alternatives])[name]
    Xs, ys, key = jb.replication(environment, index=0, steps=1000)
    pulled = np.asarray(jb.rollout(state, Xs, ys, key)[1].action) == 1
    design = np.asarray(Xs, float)[pulled].reshape(-1, SIDE**2)
    coefficients, (squares,), _, _ = np.linalg.lstsq(design, np.asarray(ys, float)[pulled, 1])
    noise = squares / (len(design) - SIDE**2)

    study, _ = alternatives.timed_study(TINY[alternatives], name, state)
    _, value, stderr = replications(study, steps=1000, arm=1, target="T1")
    assert value[0] == pytest.approx(coefficients[0], abs=1e-5)
    assert stderr[0] ** 2 == pytest.approx(noise * np.linalg.inv(design.T @ design)[0, 0], rel=1e-3)


def test_the_alternatives_cover_and_least_squares_needs_more_pulls_than_entries(results):
    rows = results.rows(alternatives)
    for row in where(rows, steps=1000):
        assert (row["reps"], row["failed"]) == (600, 0)
        assert_covers(row)
    (early,) = where(rows, steps=100, method="least squares, cold")
    assert early["failed"] > 500
    assert early["bytes"] > 2 * 4 * SIDE**4


def test_heavy_noise_is_flagged_unless_it_is_covered_and_light_noise_seldom_is(results):
    rows = results.rows(limits)
    assert len(rows) == 2 * 2 * 2 * 3
    assert all(row["flagged"] == row["reps"] for row in where(rows, sigma=6.4, method="paper"))
    for target in ("T1", "T3"):
        for row in where(rows, sigma=6.4, method="streaming", target=target):
            assert_covers(row)
    for row in where(rows, sigma=0.1, steps=1500):
        assert row["flagged"] < 0.03 * row["reps"] + 4 * (0.03 * row["reps"]) ** 0.5
        assert_covers(row)


def test_figure_1_prints_each_panels_bias(results):
    axes = SCRIPTS[1].draw(results).axes
    (row,) = where(results.rows(bias), lead=3, estimator="unweighted", target="T3")
    errors = np.array(row["values"]) - row["truth"]
    expected = [errors.mean(), 1.96 * stats.sem(errors)]
    assert numbers(texts(axes[6]))[:2] == pytest.approx(expected, abs=1e-4)
    assert axes[6].lines[0].get_xdata()[0] == row["truth"]


def test_figure_2_plots_the_standardised_estimates(results):
    row, value, stderr = replications(
        small_article(), method="paper", steps=3000, arm=1, target="T1"
    )
    scores, ax = (value - row["truth"]) / stderr, SCRIPTS[2].draw(results).axes[3]
    assert set(ax.lines[0].get_ydata()) <= set(scores)
    expected = [scores.mean(), scores.std(ddof=1), np.mean(np.abs(scores) < 1.959964)]
    assert numbers(texts(ax)) == pytest.approx(expected, abs=0.005)


def test_the_table_has_the_same_16_cells_in_both_forms(results):
    table = SCRIPTS[3].draw(results)
    markdown, latex = (re.findall(r"^\W*(T\d.*)$", table[form], re.M) for form in (".md", ".tex"))
    assert len(markdown) == 16
    assert list(map(numbers, markdown)) == list(map(numbers, latex))
    row, value, stderr = replications(
        small_article(), method="streaming", steps=2000, arm=1, target="T2"
    )
    found = numbers(markdown[9])
    assert found[:2] == [0.923, 0.031]
    assert found[5] == pytest.approx(np.mean(np.abs(value - row["truth"]) < 1.959964 * stderr))
    assert found[7] == pytest.approx(np.mean(2 * 1.96 * stderr), abs=1e-4)


def test_figure_5_draws_the_values_law(results):
    ax = SCRIPTS[5].draw(results).axes[0]
    *_, value, deviation = numbers(texts(ax))
    best = np.max(np.asarray(world(SIDE, RANK).sample(jax.random.key(1), 20_000).means), axis=1)
    assert abs(value - best.mean()) < 4 * stats.sem(best)
    assert deviation == pytest.approx(np.sqrt((best.var() + 0.01 / 0.95) / 3000), rel=0.03)


@pytest.mark.parametrize(
    ("number", "panel", "study", "chosen", "key"),
    [
        (4, 1, variance, {"arm": 1}, "estimate"),
        (6, 0, rate, {"against": "t", "alpha": 0.6}, "learner"),
        (7, 1, exploration, {"method": "paper", "decaying": False}, "regret"),
        (8, 1, alternatives, {"method": "paper, nuclear start"}, "length"),
    ],
)
def test_curves_and_bands_are_the_stored_numbers(results, number, panel, study, chosen, key):
    ax, rows = SCRIPTS[number].draw(results).axes[panel], where(results.rows(study), **chosen)
    np.testing.assert_array_equal(ax.lines[0].get_ydata(), column(rows, key).ravel())
    highest = ax.collections[0].get_paths()[0].vertices[:, 1].max()
    assert highest == pytest.approx(np.max(column(rows, key) + 1.96 * column(rows, f"{key}_se")))


def test_figure_9_puts_each_cell_and_each_flag_in_its_place(results):
    ax = SCRIPTS[9].draw(results).axes[1]
    (row,) = where(results.rows(limits), method="paper", target="T3", sigma=6.4, steps=500)
    assert ax.images[0].get_array()[1, 0] == pytest.approx(100 * row["coverage"])
    hatched = {patch.get_xy() for patch in ax.patches}
    assert {(-0.5, 0.5), (0.5, 0.5)} <= hatched
    assert (0.5, -0.5) not in hatched


def test_figure_10_marks_each_methods_stored_coverage_in_its_worlds_line():
    stored = Results(as_stored=True)
    marks = SCRIPTS[10].draw(stored).axes[0].lines[:-1]
    rows = [x for x in stored.rows(choosing) if x["link"] == "identity" or x["method"] == "newton"]
    for mark, row in zip(marks, rows, strict=True):
        ((x, y),) = mark.get_xydata()
        assert (x, list(choosing.WORLDS)[round(y)]) == (100 * row["coverage"], row["world"])
        assert (mark.get_markerfacecolor() == "white") == (row["flagged"] > 0.5)


def test_a_histogram_counts_what_it_cannot_show():
    ax = Figure().subplots()
    style.histogram(ax, np.array([0.5, 1.5, 9, np.nan]), np.arange(3.0), "black")
    assert ax.patches[0].get_data().values.tolist() == [0.25, 0.25]
    assert texts(ax).startswith("2 off")


def test_figures_and_tables_are_written(results, tmp_path):
    draw([3, 5], results, tmp_path)
    names = ["fig3_table.md", "fig3_table.tex", "fig5_value.pdf", "fig5_value.png"]
    assert sorted(path.name for path in tmp_path.iterdir()) == names
    assert (tmp_path / "fig5_value.pdf").read_bytes().startswith(b"%PDF")
    assert matplotlib.image.imread(tmp_path / "fig5_value.png").shape[1] == 1400


@dataclass(frozen=True)
class Count:
    reps: int = 1


def counting_study(name, calls):
    def run(settings):
        calls.append((name, settings.reps))
        if settings.reps < 0:
            raise KeyboardInterrupt
        return [{"reps": settings.reps, "mean": np.float32("nan")}]

    study = ModuleType(name)
    study.Settings, study.run = Count, run
    return study


def test_a_study_runs_again_only_when_its_settings_change(tmp_path):
    calls = []
    study = counting_study("first", calls)
    for reps in (1, 1, 2, 2):
        rows = Results(tmp_path, overrides={study: Count(reps)}).rows(study)
        assert rows == [{"reps": reps, "mean": None}]
    assert calls == [("first", 1), ("first", 2)]


def test_an_interruption_keeps_every_finished_study(tmp_path):
    calls = []
    first, second = counting_study("first", calls), counting_study("second", calls)
    Results(tmp_path).rows(second)
    interrupted = Results(tmp_path, overrides={second: Count(-1)})
    with pytest.raises(KeyboardInterrupt):
        interrupted.rows(first), interrupted.rows(second)
    assert Results(tmp_path).rows(first) == Results(tmp_path).rows(second)
    assert calls == [("second", 1), ("first", 1), ("second", -1)]


@pytest.mark.parametrize("study", STUDIES, ids=lambda study: study.__name__)
def test_the_committed_results_are_of_the_full_size(study):
    stored = Results(as_stored=True)
    assert json.dumps(asdict(stored.settings(study))) == json.dumps(asdict(study.Settings()))
    assert stored.rows(study)
