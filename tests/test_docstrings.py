"""The examples in the package's docstrings run, and print what they say."""

import doctest
import importlib
import pkgutil

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from matplotlib import pyplot

import jaxbandit as jb

MODULES = [jb] + [
    importlib.import_module(module.name)
    for module in pkgutil.walk_packages(jb.__path__, "jaxbandit.")
    if module.name != "jaxbandit.__main__"
]
GIVEN = {"jb": jb, "jax": jax, "jnp": jnp, "np": np}
OPTIONS = doctest.ELLIPSIS | doctest.NORMALIZE_WHITESPACE
DOCTESTS = [
    test
    for module in MODULES
    for test in doctest.DocTestFinder().find(module, globs=GIVEN)
    if test.examples
]


@pytest.mark.slow
@pytest.mark.parametrize("test", DOCTESTS, ids=lambda test: test.name.removeprefix("jaxbandit."))
def test_an_example_prints_what_it_says(test, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    runner = doctest.DocTestRunner(verbose=False, optionflags=OPTIONS)
    report = []
    failed, _ = runner.run(test, out=report.append)
    pyplot.close("all")
    assert not failed, "".join(report)
