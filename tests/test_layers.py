"""Imports run one way, and importing the package costs and changes little."""

import ast
import subprocess
import sys
from importlib.util import resolve_name
from pathlib import Path

import jaxbandit

PACKAGE = Path(jaxbandit.__file__).parent
LAYERS = [
    "_core",
    "_numerics _links _model",
    "schedules _likelihood",
    "policies",
    "estimators",
    "_online",
    "_storage",
    "_inference",
    "_logs _conformance",
    "_offline environments",
    "_live",
    "_study",
    "plots",
    "_report",
    "_cli __init__",
    "__main__",
]
"""A folder or module may import only those on earlier lines."""

LAYER_OF = {name: level for level, names in enumerate(LAYERS) for name in names.split()}


def part_of(path):
    return path.relative_to(PACKAGE).parts[0].removesuffix(".py")


def imported_parts(path):
    package = ".".join(path.relative_to(PACKAGE.parent).parent.parts)
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            top, *rest = resolve_name("." * node.level + (node.module or ""), package).split(".")
            if top == "jaxbandit":
                yield from rest[:1] or [alias.name for alias in node.names]


def imports():
    pairs = {(part_of(p), part) for p in PACKAGE.rglob("*.py") for part in imported_parts(p)}
    return {(importer, imported) for importer, imported in pairs if importer != imported}


def test_every_folder_has_its_layer():
    assert {part_of(path) for path in PACKAGE.rglob("*.py")} == LAYER_OF.keys()


def test_imports_run_one_way():
    assert ("_online", "estimators") in imports()
    upwards = [pair for pair in imports() if LAYER_OF[pair[0]] <= LAYER_OF[pair[1]]]
    assert upwards == [("estimators", "_conformance")]  # for type checkers alone


def test_importing_loads_no_heavy_library_and_changes_no_setting():
    program = """
import os, sys, jax, optax
before = dict(jax.config.values), dict(os.environ)
import jaxbandit
assert {name: jax.config.values[name] for name in before[0]} == before[0]
assert dict(os.environ) == before[1]
heavy = {"matplotlib", "pyarrow", "pandas", "polars", "jinja2", "typer", "rich"} & set(sys.modules)
assert not heavy, heavy
assert not jax._src.xla_bridge.backends_are_initialized()
"""
    subprocess.run([sys.executable, "-c", program], check=True, cwd=PACKAGE.parent)
