"""Plant bugs in a temporary copy of the package, one at a time, and check that a test fails.

`python -m experiments.planted_bugs` plants all of those in `planted_bugs.toml`. Give words from
their names to plant only some. The exit status is 1 if a bug survives or can no longer be planted.
"""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import tomllib
from pathlib import Path
from typing import NamedTuple

ROOT = Path(__file__).parents[1]


class Bug(NamedTuple):
    """An exact replacement in one of the package's files, and the test that it must fail."""

    name: str
    file: str
    right: str
    wrong: str
    test: str


def read_bugs() -> list[Bug]:
    listed = tomllib.loads(Path(__file__).with_suffix(".toml").read_text())
    return [Bug(name, **fields) for name, fields in listed.items()]


def run_tests(project: Path, *tests: str) -> subprocess.CompletedProcess[str]:
    # Without bytecode, a file that changes twice in a second cannot be mistaken for its old self.
    command = [
        sys.executable,
        "-B",
        "-m",
        "pytest",
        "-qx",
        "--tb=line",
        "--show-capture=no",
    ]
    settings = {"JAX_COMPILATION_CACHE_DIR": str(project / "compiled"), **os.environ}
    settings["PYTHONPATH"] = str(project)
    paths = [f"tests/{test}" for test in tests]
    return subprocess.run(
        command + paths, cwd=project, env=settings, capture_output=True, text=True
    )


def outcome(bug: Bug, project: Path) -> str:
    """What became of a bug: "caught", or else what is wrong. The file is left as it was."""
    path = project / "jaxbandit" / bug.file
    source = path.read_text() if path.exists() else ""
    if (count := source.count(bug.right)) != 1:
        return f"NO LONGER APPLIES: {bug.file} holds {bug.right!r} {count} times"
    path.write_text(source.replace(bug.right, bug.wrong))
    done = run_tests(project, bug.test)
    path.write_text(source)
    if done.returncode == 0:
        return f"SURVIVED {bug.test}"
    # A replacement that only crashes the package says nothing about the tests.
    if re.search(r"^\S+:\d+: (assert|AssertionError|Failed)", done.stdout, re.MULTILINE):
        return "caught"
    return f"CRASHED:\n{done.stdout}"


def main(words: list[str]) -> None:
    bugs = [bug for bug in read_bugs() if not words or any(word in bug.name for word in words)]
    if not bugs:
        sys.exit(f"No bug's name holds any of {words}. See experiments/planted_bugs.toml.")
    with tempfile.TemporaryDirectory() as folder:
        project = Path(folder)
        for name in ("jaxbandit", "tests", "experiments"):
            shutil.copytree(ROOT / name, project / name)
        shutil.copy(ROOT / "pyproject.toml", project)

        print("Checking that the tests pass with no bug", flush=True)
        if (clean := run_tests(project, *sorted({bug.test for bug in bugs}))).returncode:
            sys.exit(clean.stdout + clean.stderr)
        caught = 0
        for bug in bugs:
            found = outcome(bug, project)
            caught += found == "caught"
            print(f"{bug.name}: {found}", flush=True)
    print(f"{caught} of {len(bugs)} bugs were caught.")
    sys.exit(caught < len(bugs))


if __name__ == "__main__":
    main(sys.argv[1:])
