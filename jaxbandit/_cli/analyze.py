"""`jaxbandit analyze`, and `jaxbandit example`, which writes a log to try it on."""

# One line for each option reads best.
# ruff: noqa: E501

import contextlib
import re
from collections.abc import Callable
from pathlib import Path
from typing import Annotated, Any

import typer

from .._core.files import csv_text, json_text, write_text
from .._logs.example import example_rows
from .._offline.analysis import Analysis
from .._offline.analyze import analyze
from .._offline.findings import rounded
from .._report import PAGE, write_report
from .._report.tables import INTERVAL, TABLES
from .common import bad_input_exits, option, print_table, warn
from .spelling import respelt_analysis, respelt_refusals


def analyze_command(
    log: Annotated[Path, typer.Argument(help="CSV or TSV (also gzipped), Parquet, .npz, DSJSON, --cb_adf text, or an experiment's folder.", metavar="LOG")],
    out: Annotated[Path | None, option("A folder for report.html and its CSV tables.", "DIR")] = None,
    rank: Annotated[str | None, option("The rank of every arm's matrix. A tensor's may be like 2x2x3.", "R|auto|soft")] = None,
    method: Annotated[str, option("glm, gram, streaming, paper or auto.", "NAME")] = "auto",
    weight_power: Annotated[float | None, option("Weight rounds by 1 / propensity^G. By default, the fit test decides.", "G")] = None,
    baseline: Annotated[str | None, option("The arm to compare the others with. By default, the first.", "ARM")] = None,
    level: Annotated[float, option("Of the intervals.", "P")] = 0.95,
    rate: Annotated[float, option("The false-discovery rate within each matrix.", "P")] = 0.05,
    action: Annotated[str | None, option("The column of the arms played.", "COLUMN")] = None,
    reward: Annotated[str | None, option("The column of the rewards.", "COLUMN")] = None,
    propensity: Annotated[str | None, option("The probability of the arm played: its column, one number, or 'estimate'.", "COLUMN|NUMBER")] = None,
    context: Annotated[str | None, option("What stands for x in x.<row>.<column>.", "NAME")] = None,
    encoding: Annotated[str | None, option("A text file's encoding, if it is not UTF-8.", "NAME")] = None,
    skip_bad_rows: Annotated[bool, typer.Option("--skip-bad-rows", help="Leave out and count rows with a bad cell.")] = False,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the text.")] = False,
    link: Annotated[str | None, option("identity, the default; logit for rewards of 0 or 1; or log for counts.", "NAME")] = None,
    shared: Annotated[bool, typer.Option("--shared", help="One matrix for all arms, with the played item's features in --columns.")] = False,
    minimise: Annotated[bool, typer.Option("--minimise", help="The reward is a cost: less is better.")] = False,
    covariates: Annotated[str | None, option("Columns that get a coefficient for each arm.", "A,B")] = None,
    unit: Annotated[str | None, option("The column of persons or sites, whose rounds may depend on each other.", "COLUMN")] = None,
    time: Annotated[str | None, option("The column that gives the rounds' order.", "COLUMN")] = None,
    available: Annotated[str | None, option("A column that is false where no choice was made.", "COLUMN")] = None,
    rows: Annotated[str | None, option("With --columns: the context is the outer product of these and those.", "A,B")] = None,
    columns: Annotated[str | None, option("See --rows. In both, numbers are labels if the name ends in id or :label.", "C,D")] = None,
    long: Annotated[str | None, option("For a table with one line for each cell of a context. A tensor's further sides come before the value.", "ROUND,ROW,COLUMN,VALUE")] = None,
    missing: Annotated[str, option("What an empty cell of a context gets.", "refuse|fill")] = "refuse",
    period: Annotated[str | None, option("Only these rounds, in the order of time. Either end may be left out.", "START:STOP")] = None,
    half_life: Annotated[float | None, option("Answer for the present: a round's weight halves after so many more.", "ROUNDS")] = None,
) -> None:  # fmt: skip
    """Analyse a logged experiment: intervals, policy values, and whether to trust them."""
    # The other options are the keywords of `analyze`, as they stand.
    keywords = {name: x for name, x in locals().items() if name not in ("out", "json")}
    with bad_input_exits(), respelt_refusals(keywords):
        if out:
            _check_folder(out, log)
        keywords |= {"rank": rank and _number_or_text(rank, _ranks), "period": _period(period)}
        keywords |= {"propensity": propensity and _number_or_text(propensity, float)}
        analysis = analyze(**keywords | {"shared": shared or None, "progress": True})
        analysis = respelt_analysis(analysis, keywords)
        page = out and write_report(analysis, out, progress=True)
        if json:
            typer.echo(json_text(analysis.to_dict()))
        else:
            _print(analysis)
    warn(analysis.warnings)
    if page:
        typer.echo(f"The report is {page}", err=json)


def example_command(
    log: Annotated[Path, typer.Argument(help="The CSV file to write.", metavar="LOG")] = Path("log.csv"),
    rounds: Annotated[int, option("How many rounds.", "N")] = 6000,
    seed: Annotated[int, option("Fixes the log.", "N")] = 0,
) -> None:  # fmt: skip
    """Write the log of a made-up experiment, to try `analyze` on."""
    with bad_input_exits():
        if log.exists():
            raise ValueError(f"{log} exists, and is left alone. Give another name.")
        if log.suffix.lower() != ".csv":
            raise ValueError(f"The example is CSV, so name it {log.with_suffix('.csv')}.")
        log.parent.mkdir(parents=True, exist_ok=True)
        write_text(log, csv_text(example_rows(rounds, seed)))
    typer.echo(f"Wrote {rounds:,} rounds. Next: jaxbandit analyze {log} --out report")


def _number_or_text(text: str, number: Callable[[str], Any]) -> Any:
    with contextlib.suppress(ValueError):
        return number(text)
    return text


def _ranks(text: str) -> Any:
    first, *others = map(int, re.split("[x,]", text.lower()))
    return (first, *others) if others else first


def _period(text: str | None) -> Any:
    if text is None:
        return None
    if not re.fullmatch(r"(-?\d+)?:(-?\d+)?", text):
        raise ValueError(f"--period takes rounds, as in 1000:2000 or 1000:, but is {text!r}.")
    return tuple(int(end) if end else None for end in text.split(":"))


def _check_folder(out: Path, log: Path) -> None:
    """Before the long work, and without making anything."""
    nearest = next(folder for folder in (out, *out.resolve().parents) if folder.exists())
    if not nearest.is_dir():
        raise ValueError(f"--out must be a folder, but {nearest} is a file.")
    if log.resolve() in [(out / name).resolve() for name in (PAGE, *TABLES)]:
        raise ValueError(f"The report would replace {log}. Give --out another folder.")


def _print(analysis: Analysis) -> None:
    lines = [["policy", "value", "stderr", f"{100 * analysis.level:g}% low", "high"]]
    for value in analysis.to_dict()["policy_values"]:
        found = value["doubly_robust"]
        lines.append([value["policy"], *(rounded(found[x], found["stderr"]) for x in INTERVAL)])
    story, _ = analysis.summary().rsplit("\n\n", 1)
    typer.echo(f"{story}\n")
    print_table(lines, caption=f"\n{analysis.verdict}")
