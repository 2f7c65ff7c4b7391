"""Today's code gives the release's numbers, to rounding."""

import os
import subprocess
import sys
from pathlib import Path

import jax
import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from .snapshot import CASES, METHODS, STORED

ROUNDING = 1e-3
"""Relative to a number or, for an estimate, to its standard error."""


def assert_released(case, **options):
    found, released = CASES[case](**options), np.load(STORED / f"{case}.npz")
    assert released.files
    for name, expected in released.items():
        message = f"{case}: {name}"
        assert found[name].shape == expected.shape, message
        if expected.dtype.kind != "f":
            assert_array_equal(found[name], expected, message)
        elif name.endswith(".value"):
            stderr = released[name.removesuffix("value") + "stderr"]
            scale = np.where(np.isfinite(stderr), stderr, 1)
            assert_allclose((found[name] - expected) / scale, 0, atol=ROUNDING, err_msg=message)
        else:
            floor = 1e-5 if name == "learner" else 1e-7
            assert_allclose(found[name], expected, rtol=ROUNDING, atol=floor, err_msg=message)


@pytest.mark.parametrize("case", CASES)
def test_the_numbers_are_the_releases(case):
    assert_released(case)


def check_optimised_programs():
    """A user's `jit` optimises fully, whatever the package would have chosen for so little data."""
    for method in METHODS:
        assert_released(f"online-{method}", wrap=jax.jit)
    assert_released("analyze-gram")
    assert_released("study")


def test_the_numbers_are_the_same_as_users_compile_them():
    """The other tests lower XLA's optimisation, and so would miss a fault in the optimiser."""
    program = f"from {__name__} import check_optimised_programs as check; check()"
    lowering = ("XLA_FLAGS", "JAX_DISABLE_MOST_OPTIMIZATIONS")
    settings = {name: value for name, value in os.environ.items() if name not in lowering}
    done = subprocess.run(
        [sys.executable, "-c", program],
        cwd=Path(__file__).parents[2],
        env=settings,
        capture_output=True,
        text=True,
    )
    assert done.returncode == 0, done.stderr[-3000:]
