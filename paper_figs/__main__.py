"""Draw the figures, first running any study whose stored results are missing or out of date."""

import argparse
from collections.abc import Iterable
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from experiments.article.results import Results, quick
from jaxbandit._core.files import atomically, write_text

from . import (
    fig1_bias,
    fig2_normality,
    fig3_table,
    fig4_variance,
    fig5_value,
    fig6_rate,
    fig7_exploration,
    fig8_alternatives,
    fig9_limits,
    fig10_choosing,
    fig11_forgetting,
    fig12_tensors,
)
from .style import PRINT

SCRIPTS = {
    1: fig1_bias,
    2: fig2_normality,
    3: fig3_table,
    4: fig4_variance,
    5: fig5_value,
    6: fig6_rate,
    7: fig7_exploration,
    8: fig8_alternatives,
    9: fig9_limits,
    10: fig10_choosing,
    11: fig11_forgetting,
    12: fig12_tensors,
}
SCRATCH = Path(__file__).parent.parent / "scratch" / "figures"


def save(drawn: Figure | dict[str, str], stem: Path) -> None:
    """A figure as PDF and PNG, or a table under each of its suffixes."""
    if isinstance(drawn, Figure):
        # Without a date, drawing the same results again leaves the same bytes.
        for kind, metadata in {"pdf": {"CreationDate": None}, "png": None}.items():
            with atomically(stem.with_suffix(f".{kind}")) as file:
                drawn.savefig(file, format=kind, metadata=metadata)
    else:
        for suffix, text in drawn.items():
            write_text(stem.with_suffix(suffix), text)


def draw(numbers: Iterable[int], results: Results, folder: Path) -> None:
    """Write these figures into a folder."""
    folder.mkdir(parents=True, exist_ok=True)
    with matplotlib.rc_context(PRINT):
        for script in (SCRIPTS[number] for number in numbers):
            stem = folder / script.__name__.rpartition(".")[2]
            save(script.draw(results), stem)
            print(f"Wrote {stem}.*")


def main() -> None:
    """Read the command line."""
    parser = argparse.ArgumentParser(prog="python -m paper_figs", description=__doc__)
    parser.add_argument("--only", type=int, nargs="+", choices=SCRIPTS, default=SCRIPTS)
    size = parser.add_mutually_exclusive_group()
    size.add_argument(
        "--as-stored", action="store_true", help="run nothing, and draw what is stored"
    )
    size.add_argument("--quick", action="store_true", help="small studies, in scratch/figures")
    arguments = parser.parse_args()
    if arguments.quick:
        draw(arguments.only, quick(SCRATCH), SCRATCH)
    else:
        draw(arguments.only, Results(as_stored=arguments.as_stored), Path(__file__).parent)


if __name__ == "__main__":
    main()
