"""`jaxbandit study`."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from .._core.files import atomically, json_text
from .._study.results import Study
from .._study.run import study
from ..environments import low_rank
from .common import bad_input_exits, print_table, warn
from .study_settings import DEFAULTS, resolve


def _option(name: str, metavar: str, help: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=DEFAULTS[name] or False)


# Options are text, so that they and a file's values are parsed and refused in one place.
METHOD = _option(
    "method",
    "NAME",
    "One or several of streaming, paper, gram, newton, uncorrected and least_squares.",
)
SHAPE = _option("shape", "ROWSxCOLUMNS", "The shape of a context.")
RANK = _option("rank", "R", "The rank that is fitted: 3, or as many as the singular values.")
VALUES = _option("singular_values", "LIST", "Those of every true matrix: 1, rank times.")
ARMS = _option("arms", "K", "How many arms.")
STEPS = _option("steps", "LIST", "Rounds after which to report.")
REPS = _option("reps", "N", "How many replications.")
SIGMA = _option("sigma", "LIST", "The noise level. Several make a grid.")
EPSILON = _option("epsilon", "LIST", "The exploration rate. Several make a grid.")
START = _option("start", "nuclear|cold", "Where the learner starts.")
SEED = _option("seed", "N", "Fixes the truth, the start and every replication.")
LINK = _option("link", "NAME", "logit for rewards of 0 or 1, or log for counts. Both need newton.")
CONFIG = typer.Option(metavar="FILE.toml", help="A file of settings. Options override it.")
OUT = typer.Option(metavar="DIR", help="A folder for the results, from which a study resumes.")
JSON = typer.Option("--json", help="Print one JSON object in place of the table.")


def study_command(
    method: Annotated[str | None, METHOD] = None,
    shape: Annotated[str | None, SHAPE] = None,
    rank: Annotated[str | None, RANK] = None,
    singular_values: Annotated[str | None, VALUES] = None,
    arms: Annotated[str | None, ARMS] = None,
    steps: Annotated[str | None, STEPS] = None,
    reps: Annotated[str | None, REPS] = None,
    sigma: Annotated[str | None, SIGMA] = None,
    epsilon: Annotated[str | None, EPSILON] = None,
    start: Annotated[str | None, START] = None,
    seed: Annotated[str | None, SEED] = None,
    config: Annotated[Path | None, CONFIG] = None,
    out: Annotated[Path | None, OUT] = None,
    json: Annotated[bool, JSON] = False,
    link: Annotated[str | None, LINK] = None,
) -> None:
    """Run a coverage study. The default world is the article's."""
    options = {
        name: text for name, text in locals().items() if name in DEFAULTS and text is not None
    }
    with bad_input_exits():
        world, arguments = resolve(options, config)
        _join_other_processes()
        with _chatter_to_stderr():
            result = study(low_rank(**world), **arguments, out=out)
        if jax.process_index() != 0:
            return
        if out:
            _draw(result, out / "standardised.png")
    warn(result.warnings)
    if json:
        keys = ("seconds_setup", "seconds_run", "devices", "rows")
        typer.echo(json_text({key: getattr(result, key) for key in keys}))
    else:
        caption = (
            f"{arguments['reps']} replications; Monte Carlo standard errors in brackets. "
            f"Set-up took {result.seconds_setup:.1f} s and the run {result.seconds_run:.1f} s."
        )
        print_table(result.table(), caption=caption)


def _join_other_processes() -> None:
    """Join a SLURM job of several tasks, or the processes that the environment names."""
    if "JAX_NUM_PROCESSES" in os.environ:
        jax.distributed.initialize(
            num_processes=int(os.environ["JAX_NUM_PROCESSES"]),
            process_id=int(os.environ.get("JAX_PROCESS_ID", 0)),
        )
    elif int(os.environ.get("SLURM_STEP_NUM_TASKS", 1)) > 1:
        jax.distributed.initialize()


@contextmanager
def _chatter_to_stderr() -> Iterator[None]:
    """Processes announce their connections on standard output, which is for the results alone."""
    original = os.dup(1)
    os.dup2(2, 1)
    try:
        yield
    finally:
        os.dup2(original, 1)
        os.close(original)


def _draw(result: Study, path: Path) -> None:
    from ..plots._standardised import standardised_figure  # Matplotlib is slow to import

    with atomically(path) as file:
        standardised_figure(result).savefig(file, format="png", dpi=150)
