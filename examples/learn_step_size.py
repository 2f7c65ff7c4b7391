"""Learn the step size of `paper` by descending the error of its final estimate."""

from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
import optax
import typer
from matplotlib import pyplot
from rich.progress import track

import jaxbandit as jb

SHAPE, RANK, ROUNDS = (8, 6), 2, 1000
WORLD = jb.environments.low_rank(SHAPE, (1, 1))
DEFAULT = jb.schedules.Power()
START_ERROR = 0.2
"""Each replication starts about this far from the truth, in Frobenius norm."""


def step_size(logs: jax.Array) -> jb.schedules.Power:
    """The default, with its scale and its plateau multiplied by exp(logs)."""
    scale, plateau = jnp.exp(logs)
    return jb.schedules.Power(scale=DEFAULT.scale * scale, plateau=DEFAULT.plateau * plateau)


def squared_error(logs: jax.Array, key: jax.Array) -> jax.Array:
    """Of one replication's estimate of the difference between the arms."""
    start_key, world_key, policy_key = jax.random.split(key, 3)
    truth = WORLD.matrices
    noise = jax.random.normal(start_key, truth.shape) / np.sqrt(RANK * (sum(SHAPE) - RANK))
    start = truth + START_ERROR * noise
    state = jb.init(SHAPE, RANK, method="paper", start=start, step_size=step_size(logs))
    Xs, _, ys = WORLD.sample(world_key, ROUNDS)
    state, _ = jb.rollout(state, Xs, ys, policy_key)
    return jnp.sum((jb.entries(state, arm=1, baseline=0).value - (truth[1] - truth[0])) ** 2)


@jax.jit
def errors_and_gradient(logs: jax.Array, keys: jax.Array) -> tuple[jax.Array, jax.Array]:
    def loss(logs: jax.Array) -> tuple[jax.Array, jax.Array]:
        errors = jax.vmap(squared_error, (None, 0))(logs, keys)
        return jnp.mean(jnp.log(errors)), errors

    # Epsilon-greedy's probabilities do not move smoothly with the step size: no score term.
    gradient, errors = jax.jacfwd(loss, has_aux=True)(logs)
    return errors, gradient


def main(steps: int = 40, reps: int = 16, out: Path = Path("learn_step_size.png")) -> None:
    def run(logs: jax.Array, seed: int) -> tuple[jax.Array, jax.Array]:
        return errors_and_gradient(logs, jax.random.split(jax.random.key(seed), reps))

    optimizer = optax.adam(optax.cosine_decay_schedule(0.15, steps), b1=0.5, b2=0.9)
    default = logs = jnp.zeros(2)
    memory = optimizer.init(logs)
    for step in track(range(steps), "Descending"):
        change, memory = optimizer.update(run(logs, step)[1], memory)
        logs += change

    fresh = range(steps, steps + 10)
    before, after = (np.concatenate([run(x, seed)[0] for seed in fresh]) for x in (default, logs))
    ratio = after.mean() / before.mean()
    stderr = np.std(after - ratio * before) / before.mean() / np.sqrt(len(before))
    learnt = step_size(logs)
    print(f"learnt: Power(scale={learnt.scale:.3g}, plateau={learnt.plateau:.3g})")
    print(f"mean squared error on {len(before)} fresh seeds: {before.mean():.4f} by default")
    print(f"learnt / default: {ratio:.2f} (standard error {stderr:.2f})")

    figure, (left, right) = pyplot.subplots(1, 2, figsize=(9, 3.6), layout="constrained")
    rounds = np.arange(1, ROUNDS + 1)
    for name, schedule, errors in [("default", DEFAULT, before), ("learnt", learnt, after)]:
        left.semilogy(rounds, schedule(rounds), label=name)
        right.ecdf(errors, label=name)
    left.set(xlabel="Round", ylabel="Step size", title="The schedule")
    right.set(xlabel="Squared error of the estimate", ylabel="Share of replications")
    right.set_title(f"On fresh seeds: {ratio:.2f} times the mean")
    left.legend()
    right.legend()
    figure.savefig(out, dpi=110)


if __name__ == "__main__":
    typer.run(main)
