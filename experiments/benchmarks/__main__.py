"""Run every benchmark, each in a process of its own."""

import subprocess
import sys

for name in ("speed", "methods", "service", "server", "gradient", "analyze", "regressors"):
    subprocess.run([sys.executable, "-m", f"{__package__}.{name}"], check=True)
