"""The command line. Tables go to standard output; progress and warnings, to standard error."""

import typer

from .analyze import analyze_command, example_command
from .common import prepare_process
from .serve import serve_command
from .study import study_command

app = typer.Typer(
    help="Statistical inference for bandits whose contexts are matrices.",
    no_args_is_help=True,
    add_completion=False,
    pretty_exceptions_enable=False,
)
app.callback()(prepare_process)
app.command("study")(study_command)
app.command("analyze")(analyze_command)
app.command("example")(example_command)
app.command("serve")(serve_command)
