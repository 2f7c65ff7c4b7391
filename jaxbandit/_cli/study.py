"""`jaxbandit study`."""

# One line for each option reads best.
# ruff: noqa: E501

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from .._core.checks import check_choice
from .._core.files import atomically, json_text
from .._online.init import METHODS
from .._study.methods import BASELINES
from .._study.results import Study
from .._study.run import study
from ..environments import low_rank
from .common import bad_input_exits, option, warn
from .spelling import respelt, respelt_refusals
from .study_settings import DEFAULTS, resolve


# Options are text, so that they and a file's values are parsed and refused in one place.
def study_command(
    method: Annotated[str | None, option("One or several of streaming, paper, gram, newton, uncorrected and least_squares.", "NAME", DEFAULTS["method"])] = None,
    shape: Annotated[str | None, option("The shape of a context, such as 8x6 or 6x5x4.", "ROWSxCOLUMNS", DEFAULTS["shape"])] = None,
    rank: Annotated[str | None, option("The rank that is fitted: 3, or as many as the singular values. A tensor has one for each side, such as 2x2x2.", "R")] = None,
    singular_values: Annotated[str | None, option("Those of every true matrix: 1, rank times.", "LIST")] = None,
    arms: Annotated[str | None, option("How many arms.", "K", DEFAULTS["arms"])] = None,
    steps: Annotated[str | None, option("Rounds after which to report.", "LIST", DEFAULTS["steps"])] = None,
    reps: Annotated[str | None, option("How many replications.", "N", DEFAULTS["reps"])] = None,
    sigma: Annotated[str | None, option("The noise level. Several make a grid.", "LIST", DEFAULTS["sigma"])] = None,
    epsilon: Annotated[str | None, option("The exploration rate. Several make a grid.", "LIST", DEFAULTS["epsilon"])] = None,
    start: Annotated[str | None, option("Where the learner starts.", "nuclear|cold", DEFAULTS["start"])] = None,
    seed: Annotated[str | None, option("Fixes the truth, the start and every replication.", "N", DEFAULTS["seed"])] = None,
    config: Annotated[Path | None, option("A file of settings. Options override it.", "FILE.toml")] = None,
    out: Annotated[Path | None, option("A folder for the results, from which a study resumes.", "DIR")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the table.")] = False,
    link: Annotated[str | None, option("logit for rewards of 0 or 1, or log for counts. Both need newton or gram.", "NAME")] = None,
) -> None:  # fmt: skip
    """Run a coverage study. The default world is the article's."""
    options = {name: x for name, x in locals().items() if name in DEFAULTS and x is not None}
    with bad_input_exits(), respelt_refusals(DEFAULTS):
        world, arguments = resolve(options, config)
        _check_methods(arguments)
        _join_other_processes()
        with _chatter_to_stderr():
            result = study(low_rank(**world), **arguments, out=out)
        if jax.process_index() == 0:
            if out:
                _draw(result, out / "standardised.png")
            warn(respelt(x, DEFAULTS) for x in result.warnings)
            _print(result, json)


def _check_methods(arguments: dict[str, Any]) -> None:
    """`study` would refuse these too, but with cures that only Python has."""
    for method in arguments["methods"]:
        check_choice("`method`", method, (*METHODS, *BASELINES))
    if "paper" in arguments["methods"] and "cold" in arguments["grid"]["start"]:
        raise ValueError("--method paper needs a start that is nuclear, and takes no --link.")


def _print(result: Study, json: bool) -> None:
    if json:
        keys = ("seconds_setup", "seconds_run", "devices", "rows")
        typer.echo(json_text({key: getattr(result, key) for key in keys}))
        return
    typer.echo(result._for_a_terminal())
    typer.echo(f"Set-up took {result.seconds_setup:.1f} s and the run {result.seconds_run:.1f} s.")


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
