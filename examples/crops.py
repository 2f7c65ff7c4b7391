"""Which pixels and bands of an aerial patch tell corn from soybeans? A bandit on real tensors.

Run it with `python examples/crops.py`. It needs tensorly, which ships the Indian Pines image
(Baumgardner, Biehl and Landgrebe, 2015; CC BY 3.0), and writes crops.png in the current folder.
"""

import jax
import numpy as np
from matplotlib.figure import Figure
from numpy.lib.stride_tricks import sliding_window_view
from tensorly.datasets import load_indian_pines

import jaxbandit as jb
from jaxbandit import plots

ROUNDS, BANDS, CORN, SOYBEANS = 6000, 8, (2, 3, 4), (10, 11, 12)

# A context is a patch of 3 x 3 pixels, with its 200 wavelengths averaged into a few bands.
scene = load_indian_pines()
image = np.asarray(scene.tensor).reshape(145, 145, BANDS, -1).mean(axis=-1)
image = (image - image.mean(axis=(0, 1))) / image.std(axis=(0, 1))
patches = np.moveaxis(sliding_window_view(image, (3, 3), axis=(0, 1)), 2, -1)
crops = np.asarray(scene.ticks[0])[1:-1, 1:-1]
fields = np.isin(crops, CORN + SOYBEANS)

# Arm 0 guesses corn and arm 1 soybeans. A right guess pays 1, and only the guess made is seen.
drawn = np.random.default_rng(0).integers(fields.sum(), size=ROUNDS)
Xs, is_soy = patches[fields][drawn], np.isin(crops[fields][drawn], SOYBEANS)
ys = np.column_stack([~is_soy, is_soy]).astype(float)
state = jb.init((3, 3, BANDS), rank=1, link="logit", epsilon=0.3)
state, info = jb.rollout(state, Xs, ys, jax.random.key(0))

log = {"context": Xs} | {x: getattr(info, x) for x in ("action", "reward", "propensity")}
found = jb.analyze(log, link="logit", rank=1)
lead, plain = (jb.entries(x, arm=1, baseline=0) for x in (found, jb.analyze(log, link="logit")))
print(f"Right guesses in the last 1,000 rounds: {info.reward[-1000:].mean():.0%}")
print(f"Length at rank 1 over that at none: {np.median(lead.stderr / plain.stderr):.2f}")
print(*found.reasons[1:-2], *found.warnings, sep="\n")

figure = Figure(figsize=(11, 6), layout="constrained")
top, bottom = figure.subfigures(2, 1)
top.suptitle("The strongest pattern of each side, in the lead of soybeans over corn")
sides = zip(("row", "column", "band"), jb.factors(found, arm=1, baseline=0), strict=True)
for ax, (side, patterns) in zip(top.subplots(1, 3), sides, strict=True):
    first = jax.tree.map(lambda x: x[0], patterns.rows)
    plots.forest(first, labels=[f"{side} {x}" for x in range(len(first.value))], ax=ax)

bottom.suptitle("The lead's entries in log odds, for each row of the patch")
limit, marked = float(np.abs(lead.value).max()), jb.discoveries(lead)
for row, ax in enumerate(bottom.subplots(1, 3)):
    one = jax.tree.map(lambda x, row=row: x[row], lead)
    plots.heat_map(one, marked=marked[row], limit=limit, ax=ax)
    ax.set(title=f"row {row}", xlabel="band", ylabel="column")
figure.savefig("crops.png", dpi=110)
