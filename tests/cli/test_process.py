"""What every command does to its process: logging, the terminal's encoding and the cache."""

import os
import subprocess
import sys

PROGRAM = """
import logging, jax, typer
from jaxbandit._cli.common import prepare_process, print_table, warn
from jaxbandit._core import compilation

compilation.MAX_CACHE_BYTES = 20_000
prepare_process()
logging.getLogger("jax._src.xla_bridge").warning("Falling back to cpu.")
print_table([["arm"], ["\\u5bfe"]])
typer.echo("\\u7167")
warn(["\\u7fa4"])

jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
for size in range(1, 21):
    jax.jit(jax.numpy.sin)(jax.numpy.zeros(size))
"""


def test_warnings_show_labels_are_escaped_and_the_cache_is_bounded(tmp_path):
    variables = {name: value for name, value in os.environ.items() if not name.startswith("JAX_")}
    variables |= {"PYTHONIOENCODING": "cp1252", "XDG_CACHE_HOME": str(tmp_path)}
    command = [sys.executable, "-c", PROGRAM]
    done = subprocess.run(command, env=variables, capture_output=True, text=True, check=True)
    assert "Falling back to cpu." in done.stderr
    assert r"\u5bfe" in done.stdout and r"\u7167" in done.stdout and r"\u7fa4" in done.stderr
    sizes = [path.stat().st_size for path in tmp_path.glob("jaxbandit/compiled/*-cache")]
    assert 10_000 < sum(sizes) <= 20_000
