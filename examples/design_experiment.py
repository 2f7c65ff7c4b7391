"""Choose an exploration schedule that trades regret against the length of `paper`'s interval.

The audience grows during the experiment, so a wrong arm costs ten times as much at the end as at
the start. Exploring less saves regret and lengthens the interval. When is it best to explore?
"""

from functools import partial
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from matplotlib import pyplot
from rich.progress import track

import jaxbandit as jb

SHAPE, RANK, ROUNDS = (8, 6), 2, 300
WORLD = jb.environments.low_rank(SHAPE, (1, 1))
START = WORLD.matrices + 0.01 * jax.random.normal(jax.random.key(0), WORLD.matrices.shape)
KNOTS = jnp.linspace(1, ROUNDS, 3)
AUDIENCE = jnp.geomspace(1, 10, ROUNDS)
PRICE = 6.0
"""The regret, for each member of the audience, that a unit of the interval's length is worth."""


def schedule(logits: jax.Array, t: jax.Array) -> jax.Array:
    return jax.nn.sigmoid(jnp.interp(t, KNOTS, logits))


def experiment(logits: jax.Array, key: jax.Array) -> tuple[jax.Array, jb.Info]:
    """One replication's regret, and the mean length of its intervals for the arms' difference."""
    world_key, policy_key = jax.random.split(key)
    Xs, means, ys = WORLD.sample(world_key, ROUNDS)
    state = jb.init(SHAPE, RANK, method="paper", start=START, epsilon=partial(schedule, logits))
    state, infos = jb.rollout(state, Xs, ys, policy_key)
    # The chance of the worse arm has the same mean as having played it, and a quieter gradient.
    wrong = jnp.where(infos.action == means.argmax(axis=1), 1 - infos.propensity, infos.propensity)
    regret = jnp.average(wrong * jnp.ptp(means, axis=1), weights=AUDIENCE)
    low, high = jb.entries(state, arm=1, baseline=0).conf_int()
    return jnp.stack([regret, jnp.mean(high - low)]), infos


def main(steps: int = 40, reps: int = 64, out: Path = Path("design_experiment.png")) -> None:
    measure = partial(jb.expected_gradient, experiment, reps=reps, mode="forward")
    prices = jnp.array([1, PRICE])
    first = jnp.full(len(KNOTS), jax.scipy.special.logit(0.1))
    optimizer = optax.adam(optax.cosine_decay_schedule(0.3, steps), b1=0.5, b2=0.8)
    logits, memory = first, optimizer.init(first)
    for step in track(range(steps), "Descending"):
        gradient = prices @ measure(logits, jax.random.key(step)).gradient
        change, memory = optimizer.update(gradient, memory)
        logits += change

    def on_fresh_seeds(logits: jax.Array) -> np.ndarray:
        return np.mean([measure(logits, jax.random.key(steps + i)).value for i in range(2)], axis=0)

    rates = np.array([0.1, 0.15, 0.2, 0.3, 0.45])
    constant = np.stack([on_fresh_seeds(0 * first + np.log(r / (1 - r))) for r in rates])
    learnt, best = on_fresh_seeds(logits), np.argmin(constant @ prices)
    for name, (regret, length) in [
        ("epsilon 0.1", constant[0]),
        (f"best constant tried, {rates[best]}", constant[best]),
        ("learnt schedule", learnt),
    ]:
        print(
            f"{name}: regret {regret:.3f}, length {length:.4f}, cost {regret + PRICE * length:.3f}"
        )

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    rounds = np.arange(1, ROUNDS + 1)
    left.axhline(rates[best], color="C0", label="best constant tried")
    left.plot(rounds, schedule(logits, rounds), color="C1", label="learnt")
    left.set(xlabel="Round", ylabel="Epsilon", ylim=(0, None), title="The schedule")
    right.plot(*constant.T, "o-", label="constant epsilon")
    for rate, point in zip(rates, constant, strict=True):
        right.annotate(f"{rate}", point, xytext=(5, 5), textcoords="offset points")
    right.plot(*learnt, "*", markersize=13, label="learnt")
    right.set(xlabel="Regret", ylabel="Length of the 95% interval", title="On fresh seeds")
    right.margins(0.1)
    left.legend()
    right.legend()
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    typer.run(main)
