"""The gradient of an expected outcome, when the parameters also move the chance of each arm."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from .._core.checks import check_choice, check_count, check_finite
from .._core.compilation import always, compiled
from .._core.keys import batchable
from .._core.pytree import as_pytree
from .._numerics.linalg import root
from .block import Info

Experiment = Callable[[Any, PRNGKeyArray], tuple[ArrayLike, Any]]

MODES = {"reverse": jax.jacrev, "forward": jax.jacfwd}


class Expectation(NamedTuple):
    """An outcome's mean and that mean's gradient, with their Monte Carlo standard errors.

    `gradient` is a pytree like the parameters. The outcome's axes, if any, lead in each leaf.
    """

    value: Float[Array, "..."]
    gradient: Any
    value_stderr: Float[Array, "..."]
    gradient_stderr: Any
    failed: Int32[Array, ""]
    """Replications with an outcome or a derivative that is not finite. None is dropped."""


def expected_gradient(
    experiment: Experiment,
    parameters: Any,
    key: PRNGKeyArray,
    *,
    reps: int,
    mode: str = "reverse",
    chunk: int = 32,
) -> Expectation:
    """The gradient of E[outcome], with the part that `jax.grad` misses: other arms get played.

    This is the likelihood-ratio estimator (Williams, 1992), added to the pathwise one.
    It is the mean of grad(outcome) + (outcome - baseline) grad(log P(the arms played)), where a
    replication's baseline is the mean outcome of the others. That is unbiased if the policy's
    probabilities are continuous in the parameters. A change in which arm is greedy is not seen.

    Args:
        experiment: `(parameters, key) -> (outcome, infos)`, for one replication. The outcome is a
            number or an array. `infos` is the `Info` of every round played, or a list of them.
        parameters: Any pytree of numbers.
        key: Replication i gets `jax.random.fold_in(key, i)`. An `rbg` key, whose draws would
            depend on `chunk`, is first made into a Threefry key.
        reps: How many replications, at least 2.
        mode: `"forward"` is quicker for a few parameters, and `"reverse"` for many.
        chunk: The most replications at a time. It changes only speed and memory.

    Examples:
        >>> def experiment(epsilon, key):  # whether the first round explores arm 1
        ...     start = np.stack([np.eye(2), -np.eye(2)])
        ...     state = jb.init((2, 2), 1, method="streaming", start=start, epsilon=epsilon)
        ...     _, info = jb.update(state, np.eye(2), [0, 1], key)
        ...     return info.reward, info
        >>> result = jb.expected_gradient(experiment, 0.5, jax.random.key(0), reps=1000)
        >>> print(f"{result.gradient:.1f}")  # the chance of arm 1 is epsilon / 2
        0.5
    """
    reps, chunk = check_count("reps", reps, least=2), check_count("chunk", chunk)
    check_choice("mode", mode, tuple(MODES))
    parameters = jax.tree.map(lambda x: jnp.asarray(x, jnp.result_type(x, float)), parameters)
    for leaf in jax.tree.leaves(parameters):
        check_finite("parameters", leaf)
    return _expected_gradient(as_pytree(experiment), parameters, batchable(key), reps, mode, chunk)


@partial(compiled, optimise=always, static_argnums=(3, 4, 5))
def _expected_gradient(
    experiment: Experiment, parameters: Any, key: PRNGKeyArray, reps: int, mode: str, chunk: int
) -> Expectation:
    def replicate(index: Array) -> Any:
        def with_value(parameters: Any) -> Any:
            return (
                _outcome_and_likelihood(experiment(parameters, jax.random.fold_in(key, index))),
            ) * 2

        return MODES[mode](with_value, has_aux=True)(parameters)

    # Chunks are made equal, because a shorter last one would be compiled separately.
    chunks = -(-reps // chunk)
    indices = jnp.arange(chunks * -(-reps // chunks)).reshape(chunks, -1)
    results = jax.lax.map(jax.vmap(replicate), indices)
    results = jax.tree.map(lambda leaf: jax.lax.collapse(leaf, 0, 2)[:reps], results)
    (pathwise, scores), (outcomes, likelihoods) = results

    surprises = outcomes - _baselines(outcomes)
    terms = jax.tree.map(
        lambda path, score: path + jax.vmap(partial(jnp.tensordot, axes=0))(surprises, score),
        pathwise,
        scores,
    )
    # Each ratio is 1. Its derivative is the score term of whoever differentiates this again.
    ratios = jnp.exp(likelihoods - jax.lax.stop_gradient(likelihoods))
    mean, stderr = partial(_mean, ratios), partial(_stderr, ratios)
    finite = [jnp.isfinite(x).reshape(reps, -1) for x in jax.tree.leaves((outcomes, terms))]
    return Expectation(
        mean(outcomes),
        jax.tree.map(mean, terms),
        stderr(outcomes),
        jax.tree.map(stderr, terms),
        jnp.sum(~jnp.all(jnp.hstack(finite), axis=1), dtype=jnp.int32),
    )


def _outcome_and_likelihood(result: Any) -> tuple[Float[Array, "..."], Float[Array, ""]]:
    """The outcome, or NaN if the policy's settings were invalid, and log P(the arms played)."""
    paired = isinstance(result, tuple | list) and len(result) == 2
    infos = jax.tree.leaves(result[1] if paired else [], lambda node: isinstance(node, Info))
    if not infos or not all(isinstance(info, Info) for info in infos):
        raise ValueError(
            "experiment must return (outcome, infos), with the infos that rollout or update gave."
        )
    outcome = jnp.asarray(result[0])
    likelihood = sum(jnp.sum(info.log_probability) for info in infos)
    invalid = jnp.any(jnp.stack([jnp.any(jnp.isnan(info.propensity)) for info in infos]))
    return jnp.where(invalid, jnp.nan, outcome), jnp.asarray(likelihood)


def _baselines(sample: Float[Array, "reps ..."]) -> Float[Array, "reps ..."]:
    """For each replication, the mean of the others, which says nothing about its own arms."""
    mean = jnp.mean(sample, axis=0)
    return jax.lax.stop_gradient(mean - (sample - mean) / (len(sample) - 1))


def _mean(ratios: Float[Array, " reps"], sample: Float[Array, "reps ..."]) -> Array:
    baselines = _baselines(sample)
    return jnp.mean(baselines, axis=0) + jnp.tensordot(ratios, sample - baselines, 1) / len(ratios)


def _stderr(ratios: Float[Array, " reps"], sample: Float[Array, "reps ..."]) -> Array:
    return root(_mean(ratios, (sample - _mean(ratios, sample)) ** 2) / (len(ratios) - 1))
