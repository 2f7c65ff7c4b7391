"""The first release, unpacked beside today's code so that one run can time both."""

import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

COMMIT = "4c70b52"
ROOT = Path(__file__).parents[2]


@contextmanager
def released_package() -> Iterator[Path]:
    """A temporary folder that holds that commit's `jaxbandit`.

    A process imports it if the folder is its working directory and its `PYTHONPATH`.
    """
    command = ["git", "archive", COMMIT, "jaxbandit"]
    archive = subprocess.run(command, cwd=ROOT, stdout=subprocess.PIPE, check=True).stdout
    with tempfile.TemporaryDirectory() as folder:
        subprocess.run(["tar", "-x"], cwd=folder, input=archive, check=True)
        yield Path(folder)
