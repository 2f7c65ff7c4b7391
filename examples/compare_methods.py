"""Compare a new method with ours, in a table and a figure for a paper.

The new method is `streaming` with inverse-propensity weights that are cut off at a limit.
"""

from pathlib import Path

import jax.numpy as jnp
from matplotlib import pyplot

import jaxbandit as jb
from jaxbandit import plots


@jb.estimators.pytree
class Clipped(jb.estimators.Streaming):
    limit: float = 4.0

    def weight(self, propensity):  # noqa: ANN001, ANN201
        return jnp.minimum(1 / propensity, self.limit)


def world(shape: tuple[int, int], signal: float) -> jb.Environment:
    return jb.environments.low_rank(shape, (signal, signal), sigma=0.5)


jb.estimators.check_estimator(Clipped())

methods = {"clipped": Clipped(), "streaming": "streaming", "paper": "paper"}
methods["least squares"] = "least_squares"
grid = {"shape": [(6, 4), (10, 8)], "signal": [0.5, 1.0, 2.0]}
result = jb.study(world, methods, grid=grid, steps=3000, reps=200)

first = {"target": "T1", "arm": 1}
table = result.to_latex(rows=first, columns=["coverage", "length", "regret"], digits=2)
Path("compare_methods.tex").write_text(table)
gaps = result.compare("clipped", "streaming").query("target == 'T1' and arm == 1")
print(gaps[["shape", "signal", "length", "length_se"]].round(4).to_string(index=False))

figure, axes = pyplot.subplots(2, 3, figsize=(10, 6), layout="constrained", sharex=True)
for shape, row in zip(grid["shape"], axes, strict=True):
    for summary, ax in zip(("coverage", "length", "regret"), row, strict=True):
        plots.across_grid(result, "signal", summary, rows=first | {"shape": shape}, ax=ax)
        ax.set_title("{} x {}".format(*shape))
figure.savefig("compare_methods.png", dpi=110)
