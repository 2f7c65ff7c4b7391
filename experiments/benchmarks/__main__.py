"""Run every benchmark, each in a process of its own."""

import subprocess
import sys

for name in (
    "against_release",
    "speed",
    "methods",
    "service",
    "server",
    "checks",
    "gradient",
    "analyze",
    "regressors",
):
    subprocess.run([sys.executable, "-m", f"{__package__}.{name}"], check=True)
