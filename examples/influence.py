"""Which rounds drive this finding? One gradient gives every logged reward's influence on it."""

from pathlib import Path

import jax
import numpy as np
import typer
from matplotlib import pyplot

import jaxbandit as jb

SHAPE, RANK = (8, 6), 2
NUDGE = 0.01
"""The change to one reward in the check: a tenth of the noise."""


def main(rounds: int = 2000, checks: int = 40, out: Path = Path("influence.png")) -> None:
    # A log from someone else's policy, which plays arm 1 more often where one entry is large.
    Xs, _, ys = jb.environments.low_rank(SHAPE, (1, 1)).sample(jax.random.key(0), rounds)
    generator = np.random.default_rng(0)
    chance = np.clip(0.5 + 0.3 * np.asarray(Xs)[:, 0, 0], 0.1, 0.9)
    actions = generator.binomial(1, chance)
    propensities = np.where(actions == 1, chance, 1 - chance)
    rewards = np.asarray(ys)[np.arange(rounds), actions]
    new = jb.init(SHAPE, RANK, method="streaming", logged_by="other")

    def finding(rewards: jax.Array) -> jax.Array:
        """Entry (0, 0) of arm 1 minus that of arm 0."""
        state, _ = jb.replay(new, Xs, actions, rewards, propensities)
        return jb.entries(state, arm=1, baseline=0).value[0, 0]

    with_influence = jax.jit(jax.value_and_grad(finding))
    value, influence = map(np.asarray, with_influence(rewards))
    order = np.argsort(-np.abs(influence))
    print(f"estimate {value:.4f}; the rounds with most influence:")
    for t in order[:5]:
        print(f"  round {t}: {influence[t]:+.4f} per unit, propensity {propensities[t]:.2f}")

    # The check: change one reward and run again, for the top rounds and as many others.
    top, others = np.split(order, [checks // 2])
    checked = np.concatenate([top, generator.choice(others, len(top), replace=False)])
    nudges = NUDGE * np.eye(rounds, dtype=rewards.dtype)[checked]
    moved = np.array([with_influence(rewards + nudge)[0] - value for nudge in nudges])
    predicted = NUDGE * influence[checked]
    error = np.linalg.norm(predicted - moved) / np.linalg.norm(moved)
    print(f"relative error against {len(checked)} runs with one reward changed: {error:.4f}")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    dots = left.scatter(np.arange(rounds), influence, c=propensities, s=6, cmap="viridis")
    figure.colorbar(dots, label="Propensity")
    left.set(xlabel="Round", ylabel="d estimate / d reward", title="Each reward's influence")
    right.axline((0, 0), slope=1, color="0.7", zorder=0)
    right.scatter(predicted, moved, s=14)
    right.ticklabel_format(scilimits=(0, 0))
    right.set(xlabel="Change that the gradient predicts", ylabel="Change on running again")
    right.set_title(f"One reward raised by {NUDGE}")
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    typer.run(main)
