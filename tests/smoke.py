"""The main ways in, compiled as users compile them.

`make smoke-newest` runs this on the newest JAX without `conftest.py`, which lowers optimisation.
"""

import jax
import numpy as np
from numpy.testing import assert_allclose

import jaxbandit as jb

from .problems import KEY, RANK, ROUNDS, assert_rate, new_state, rounds, world


def test_a_studys_intervals_cover():
    result = jb.study(world(), ["streaming", "newton"], steps=ROUNDS, reps=200)
    for row, value, stderr in zip(
        result.rows, result.estimates.value, result.estimates.stderr, strict=True
    ):
        assert row["failed"] == 0
        assert_rate(abs(value - row["truth"]) < 1.96 * stderr, 0.95)


def test_a_rollouts_gradient_matches_central_differences():
    with jax.enable_x64(True):
        state, (Xs, ys) = new_state("streaming"), rounds(count=500)
        move = np.random.default_rng(1).normal(size=ys.shape)

        @jax.jit
        @jax.value_and_grad
        def upper_end(ys):
            entries = jb.entries(jb.rollout(state, Xs, ys, KEY)[0], arm=1)
            return entries.value[0, 0] + 2 * entries.stderr[0, 0]

        ahead, behind = (upper_end(ys + step * move)[0] for step in (1e-6, -1e-6))
        assert_allclose(np.vdot(upper_end(ys)[1], move), (ahead - behind) / 2e-6, rtol=1e-5)


def test_an_analysis_of_a_file_finds_the_truth(tmp_path):
    (Xs, ys), actions = rounds(), np.random.default_rng(1).integers(2, size=ROUNDS)
    log = {"context": Xs, "action": actions, "reward": ys[np.arange(ROUNDS), actions]}
    np.savez(tmp_path / "log.npz", **log, propensity=np.full(ROUNDS, 0.5))
    entries = jb.analyze(tmp_path / "log.npz", rank=RANK).entries
    assert np.all(abs(entries.value - world().matrices) < 4 * entries.stderr)
    # Least squares on 1,000 pulls of standard normal contexts has 0.1 / sqrt(1000).
    assert np.mean(entries.stderr) < 0.1 / 1000**0.5
