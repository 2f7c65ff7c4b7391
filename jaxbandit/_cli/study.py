"""`jaxbandit study`."""

import os
from pathlib import Path
from typing import Annotated, Any

import jax
import typer

from .._files import atomically, json_text
from .._study.results import Study
from .._study.run import study
from ..environments import low_rank
from .common import bad_input_exits, print_table, warn
from .study_settings import DEFAULTS, resolve


def _option(name: str, help: str, metavar: str) -> Any:
    return typer.Option(help=help, metavar=metavar, show_default=DEFAULTS[name] or False)


def study_command(
    method: Annotated[str | None, _option("method", "One or several: streaming,paper,gram.", "NAME")] = None,
    shape: Annotated[str | None, _option("shape", "A context's rows and columns.", "ROWSxCOLUMNS")] = None,
    rank: Annotated[str | None, _option("rank", "The rank that is fitted: 3, or as many as the singular values.", "R")] = None,
    singular_values: Annotated[str | None, _option("singular_values", "Of every true matrix: 1, rank times.", "LIST")] = None,
    arms: Annotated[str | None, _option("arms", "How many arms.", "K")] = None,
    steps: Annotated[str | None, _option("steps", "Rounds after which to report.", "LIST")] = None,
    reps: Annotated[str | None, _option("reps", "How many replications.", "N")] = None,
    sigma: Annotated[str | None, _option("sigma", "The noise level. Several make a grid.", "LIST")] = None,
    epsilon: Annotated[str | None, _option("epsilon", "The exploration rate. Several make a grid.", "LIST")] = None,
    start: Annotated[str | None, _option("start", "Where the learner starts.", "nuclear|cold")] = None,
    seed: Annotated[str | None, _option("seed", "Fixes the truth, the start and every replication.", "N")] = None,
    config: Annotated[Path | None, typer.Option(help="A TOML file of settings. Options override it.", metavar="FILE.toml")] = None,
    out: Annotated[Path | None, typer.Option(help="A folder for the results. The same command resumes from it.", metavar="DIR")] = None,
    json: Annotated[bool, typer.Option("--json", help="Print one JSON object in place of the table.")] = False,
) -> None:  # fmt: skip
    """Run a coverage study. The defaults are the article's setting."""
    options = {
        name: value for name, value in locals().items() if name in DEFAULTS and value is not None
    }
    with bad_input_exits():
        world, arguments = resolve(options, config)
        _join_other_processes()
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


def _draw(result: Study, path: Path) -> None:
    from ..plots._standardised import standardised_figure  # Matplotlib is slow to import

    with atomically(path) as file:
        standardised_figure(result).savefig(file, format="png", dpi=150)
