"""`jaxbandit analyze` and its report, as a user meets them: in a terminal and in a browser."""

import base64
import csv
import html
import json
import os
import re
import shutil
import subprocess
from xml.etree import ElementTree

import numpy as np
import pandas as pd
import pytest
from typer.testing import CliRunner

import jaxbandit as jb
from jaxbandit._cli import app
from jaxbandit._logs.example import example_matrices

from ..logs.samples import cells, columns, planted, simulate, text
from ..offline.test_glm import logged

ARMS = ["<b>bold</b>", "=1+1"]
ROWS = ["$x_1$", "<script>a()</script>", "@home", "東京"]
ARRAYS = simulate()
TABLES = ["arms", "covariates", "differences", "effects", "entries", "lift", "patterns", "policies"]
FILES = [*(f"{name}.csv" for name in TABLES), "report.html"]


def run(*arguments):
    return CliRunner().invoke(app, list(map(str, arguments)), catch_exceptions=False)


def table(path):
    return list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    """The folder and the JSON, for a log whose labels look like markup and formulas."""
    folder = tmp_path_factory.mktemp("labels")
    header, *body = cells(ARRAYS | {"action": np.array(ARMS)[ARRAYS["action"]]})
    header[3:] = [f"x.{row}.{column}" for row in ROWS for column in (1, 2, 3)]
    (folder / "log.csv").write_text(text([header, *body]), "utf-8")
    result = run("analyze", folder / "log.csv", "--out", folder / "out", "--json", "--level", 0.9)
    assert result.exit_code == 0
    return folder / "out", json.loads(result.stdout)


def test_json_holds_the_analysis_under_its_labels(report):
    _, found = report
    expected = jb.analyze(ARRAYS)
    assert (found["arms"], found["row_labels"], found["column_labels"]) == (ARMS, ROWS, [1, 2, 3])
    assert (found["method"], found["rank"], found["rounds"]) == ("glm", [1, 1], 2000)
    assert found["warnings"] == []
    value, stderr = expected.entries.value, expected.entries.stderr
    np.testing.assert_allclose([found["estimate"], found["stderr"]], [value, stderr])
    margin = 1.6448536269514722 * stderr
    np.testing.assert_allclose([found["low"], found["high"]], [value - margin, value + margin])
    np.testing.assert_allclose(found["intercept"]["estimate"], expected.intercept.value)
    (difference,) = found["differences"]
    assert [difference["baseline"], difference["arm"]] == ARMS
    np.testing.assert_allclose(difference["estimate"], value[1] - value[0])
    np.testing.assert_array_equal(difference["discovery"], jb.discoveries(expected.differences)[0])


def test_tables_hold_the_same_numbers_and_no_formula(report):
    folder, found = report
    assert sorted(path.name for path in folder.iterdir()) == FILES
    entries = table(folder / "entries.csv")
    assert [float(line["high"]) for line in entries] == np.ravel(found["high"]).tolist()
    assert [line["row"] for line in entries[:12:3]] == [*ROWS[:2], "'@home", ROWS[3]]
    assert [line["arm"] for line in table(folder / "arms.csv")] == [ARMS[0], "'=1+1"]
    differences = [float(line["low"]) for line in table(folder / "differences.csv")]
    assert differences == np.ravel(found["differences"][0]["low"]).tolist()
    logged = table(folder / "policies.csv")[0]
    assert float(logged["estimate"]) == pytest.approx(ARRAYS["reward"].mean())


def test_pictures_show_labels_as_text(report):
    pictures = re.findall(r"base64,([^\"]+)", (report[0] / "report.html").read_text("utf-8"))
    assert len(pictures) == 5
    for picture in pictures[2:]:  # after the effect and the lift over time
        assert set(ROWS) <= set(ElementTree.fromstring(base64.b64decode(picture)).itertext())


LOOK = """<iframe src="report.html" style="width: 400px"></iframe><pre></pre><script>
onload = () => {
  const page = frames[0].document, all = selector => [...page.querySelectorAll(selector)];
  document.querySelector("pre").textContent = JSON.stringify({
    sections: all("section").map(section => section.id),
    captions: all("figcaption").map(caption => caption.innerText),
    drawn: all("img").map(image => image.naturalWidth > 0),
    scripts: all("script").length,
    overflow: page.documentElement.scrollWidth - page.documentElement.clientWidth,
    top: page.querySelector("#findings").innerText,
  });
};</script>"""


def test_the_page_works_by_itself_in_a_browser(report, tmp_path):
    browser = shutil.which("chromium") or shutil.which("chromium-browser")
    if not browser:
        pytest.skip("chromium is not on PATH")
    shutil.copy(report[0] / "report.html", tmp_path)
    (tmp_path / "look.html").write_text(LOOK)
    flags = ["headless", "disable-gpu", "disable-quic", "no-first-run", "disable-sync", "dump-dom"]
    flags += ["disable-background-networking", "disable-component-update"]
    flags += ["allow-file-access-from-files", f"user-data-dir={tmp_path / 'profile'}"]
    flags += ["no-sandbox"] if hasattr(os, "geteuid") and os.geteuid() == 0 else []
    command = [browser, *(f"--{flag}" for flag in flags), (tmp_path / "look.html").as_uri()]
    dom = subprocess.run(command, capture_output=True, encoding="utf-8", timeout=120, check=True)
    seen = json.loads(html.unescape(re.search("<pre>(.*?)</pre>", dom.stdout)[1]))
    assert seen["sections"] == ["findings", "arms", "differences", "policies", "diagnostics"]
    assert seen["captions"] == ["=1+1 minus <b>bold</b>", *ARMS, "=1+1 minus <b>bold</b>"]
    assert (seen["drawn"], seen["scripts"], seen["overflow"]) == ([True] * 5, 0, 0)
    assert "'=1+1' and '<b>bold</b>' respond differently" in seen["top"]
    assert "No check found a reason to doubt" in seen["top"]


def test_a_bad_row_leaves_no_output_unless_it_is_skipped(tmp_path):
    lines = cells(ARRAYS)
    lines[7][2], lines[8][0] = "1.2", "2"
    (tmp_path / "log.csv").write_text(text(lines))
    arguments = ["analyze", tmp_path / "log.csv", "--out", tmp_path / "out"]
    refused = run(*arguments)
    assert (refused.exit_code, refused.stdout) == (2, "")
    assert "row 7, column 'propensity'" in refused.stderr
    assert not (tmp_path / "out").exists()

    skipped = run(*arguments, "--skip-bad-rows")
    assert "1,999 rounds" in skipped.stdout and "Do not rely" in skipped.stdout
    assert "Warning: Skipped 1 of 2,000 rows" in skipped.stderr
    page = (tmp_path / "out" / "report.html").read_text("utf-8")
    assert page.index("Skipped 1 of") < page.index("arm 2 has 1") < page.index("<img")
    found = json.loads(run(*arguments[:2], "--skip-bad-rows", "--json").stdout)
    assert found["stderr"][2] == [[None] * 3] * 4


def test_bad_paths_are_refused_and_nothing_is_lost(tmp_path):
    log = tmp_path / "entries.csv"
    log.write_text("mine")
    for arguments, cause in [
        (["analyze", tmp_path / "absent.csv"], "No such file"),
        (["analyze", log, "--out", tmp_path], "would replace"),
        (["analyze", log, "--out", log / "report"], "is a file"),
        (["analyze", log, "--rank", "0"], "rank must be at least 1"),
        (["analyze", log, "--encoding", "klingon"], "no encoding 'klingon'"),
        (["example", log], "exists"),
    ]:
        result = run(*arguments)
        assert result.exit_code == 2 and cause in result.stderr
    assert log.read_text() == "mine"


def test_the_example_log_holds_what_was_planted(tmp_path):
    assert run("example", tmp_path / "log.csv").exit_code == 0
    log = jb.read_log(tmp_path / "log.csv")
    assert (log.arms, log.shape, log.warnings) == (["control", "discount", "reminder"], (8, 6), [])
    for arm, matrix in enumerate(example_matrices()):
        pulls = log.actions == arm
        design = np.column_stack([log.contexts[pulls].reshape(-1, 48), np.ones(pulls.sum())])
        solution, squares, _, _ = np.linalg.lstsq(design, log.rewards[pulls])
        errors = np.sqrt(squares / pulls.sum() * np.diag(np.linalg.inv(design.T @ design)))
        assert np.all(np.abs(solution[:48] - matrix.ravel()) < 4.5 * errors[:48])


def test_a_table_of_people_goes_from_the_command_line_to_every_part_of_the_report(tmp_path):
    log = logged("logit", matrices=planted(1) * np.array([0.7, 2.5])[:, None, None], count=4000)
    frame = pd.DataFrame(columns(log) | {"<i>age</i>": log["age"], "person": log["person"]})
    frame.drop(columns="propensity").to_csv(tmp_path / "log.csv", index=False)
    flags = ["--link", "logit", "--unit", "person", "--covariates", "<i>age</i>", "--minimise"]
    result = run(
        "analyze", tmp_path / "log.csv", *flags, "--propensity", "estimate", "--out", tmp_path
    )
    expected = jb.analyze(
        frame, link="logit", unit="person", covariates=["<i>age</i>"], propensity="estimate"
    )
    assert "from 60 units" in result.stdout and "changes the cost" in result.stdout
    (effect,) = table(tmp_path / "effects.csv")
    assert float(effect["high"]) == pytest.approx(expected.effects.conf_int()[1][0])
    slopes = [float(line["stderr"]) for line in table(tmp_path / "covariates.csv")]
    assert slopes == pytest.approx(expected.covariates.stderr.ravel())
    rows = [line for line in table(tmp_path / "patterns.csv") if line["part"] == "row"][:4]
    assert [float(line["estimate"]) for line in rows] == pytest.approx(
        expected.factors(arm=1, baseline=0).rows.value[0]
    )
    page = (tmp_path / "report.html").read_text("utf-8")
    parts = [
        "Average effects",
        "Effects over time",
        "<img",
        "Who should get",
        "pattern 1",
        "&lt;i&gt;age",
        "<h3>Overlap",
    ]
    assert sorted(parts, key=page.index) == parts and "propensities were estimated" in page


def test_a_log_without_contexts_gets_a_report_without_maps(tmp_path):
    bare = {name: ARRAYS[name] for name in ("action", "reward", "propensity")}
    page = jb.write_report(jb.analyze(bare), tmp_path).read_text("utf-8")
    assert "no contexts" in page and "Average effects" in page and "Heat map" not in page
