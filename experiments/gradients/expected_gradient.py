"""Gradients in epsilon against their closed forms, by `expected_gradient` and by plain `grad`."""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import markdown, page_of

SHAPE, RANK, ROUNDS, REPS = (8, 6), 2, 150, 3000
WORLD = jb.environments.low_rank(SHAPE, (1, 1), sigma=0.01)
"""With little noise, the estimated subspaces are the true ones of the closed form."""

OUTCOMES = ("regret per round", "stderr^2 / sigma^2")


def experiment(epsilon: jax.Array, key: jax.Array) -> tuple[jax.Array, jb.Info]:
    """`paper`, held at the true matrices by a step size of 0."""
    world_key, policy_key = jax.random.split(key)
    Xs, means, ys = WORLD.sample(world_key, ROUNDS)
    start = WORLD.matrices
    state = jb.init(SHAPE, RANK, method="paper", start=start, step_size=0.0, epsilon=epsilon)
    state, infos = jb.rollout(state, Xs, ys, policy_key)
    regret = jnp.mean(means.max(axis=1) - means[jnp.arange(ROUNDS), infos.action])
    return jnp.stack([regret, (jb.entries(state, arm=1).stderr[0, 0] / WORLD.sigma) ** 2]), infos


def closed_forms(epsilon: float) -> jax.Array:
    """The outcomes' means. With w = 1{a = 1} / p, stderr^2 is |A|^2 mean(w e^2) mean(w^2) / n."""
    matrices = np.asarray(WORLD.matrices)
    left, _, right = np.linalg.svd(matrices[1])
    tangent = 1 - np.sum(left[0, RANK:] ** 2) * np.sum(right[RANK:, 0] ** 2)
    chances = jnp.stack([epsilon / 2, 1 - epsilon / 2])
    second, third = jnp.mean(1 / chances), jnp.mean(1 / chances**2)
    regret = epsilon * np.linalg.norm(matrices[1] - matrices[0]) / np.sqrt(2 * np.pi)
    return jnp.stack([regret, tangent * (second + (third - second) / ROUNDS) / ROUNDS])


@jax.jit
def plain_gradient(epsilon: float, keys: jax.Array) -> jax.Array:
    """The mean of the replications' own gradients, which lacks the score term."""
    return jax.lax.map(
        lambda key: jax.jacfwd(experiment, has_aux=True)(epsilon, key)[0], keys
    ).mean(0)


def main() -> None:
    rows = []
    for seed, epsilon in enumerate((0.1, 0.3)):
        key = jax.random.key(seed + 10)
        found = jb.expected_gradient(experiment, epsilon, key, reps=REPS)
        exact = jax.jacfwd(closed_forms)(epsilon)
        plain = plain_gradient(epsilon, jax.random.split(key, REPS // 10))
        columns = (OUTCOMES, exact, found.gradient, found.gradient_stderr, plain)
        for name, truth, gradient, stderr, pathwise in zip(*columns, strict=True):
            errors = (f"{abs(stderr / truth):.1%}", f"{(gradient - truth) / stderr:+.1f}")
            figures = (f"{truth:.4f}", f"{gradient:.4f}", *errors, f"{pathwise:.4f}")
            rows.append([name, epsilon, *figures, found.failed])
    header = ["Outcome", "epsilon", "Closed form", "`expected_gradient`", "Monte Carlo error"]
    header += ["Off by, in such errors", "Plain `grad`", "Failed"]
    text = (
        "# Gradients in epsilon against closed forms\n\n"
        "`python -m experiments.gradients.expected_gradient`: `paper` at the truth with "
        "step size 0, "
        f"8 x 6, rank {RANK}, sigma {WORLD.sigma}, {ROUNDS} rounds, float32, {REPS} replications "
        f"({REPS // 10} for plain `grad`). The standard error is that of one entry of arm 1.\n\n"
    )
    write_text(page_of(__file__), text + markdown(header, rows))


if __name__ == "__main__":
    main()
