"""Each arm's ordinary least squares on all d1 d2 entries, built on the public `Estimator`."""

from dataclasses import field
from typing import ClassVar, NamedTuple

import jax
import jax.numpy as jnp
from jax.custom_batching import sequential_vmap
from jax.scipy.linalg import cho_solve, solve_triangular
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxbandit import Status
from jaxbandit.estimators import STATIC, Estimator, Evidence, Round, pytree


class Sums(NamedTuple):
    """Over each arm's pulls, with x = vec X."""

    gram: Float[Array, "*arms entries entries"]
    """x x'."""
    moment: Float[Array, "*arms entries"]
    """x y."""
    squares: Float[Array, "*arms"]
    """y^2."""
    pulls: Float[Array, "*arms"]


# Batched LAPACK calls can deadlock on a CPU, so under `vmap` these two take one matrix at a time.
@sequential_vmap
def solve(
    gram: Float[Array, "entries entries"], moment: Float[Array, " entries"]
) -> tuple[Float[Array, " entries"], Float[Array, "entries entries"]]:
    """The coefficients, and the Cholesky factor of the Gram matrix."""
    factor = jnp.linalg.cholesky(gram)
    return cho_solve((factor, True), moment), factor


@sequential_vmap
def inverse_form(factor: Float[Array, "entries entries"], x: Float[Array, " entries"]) -> Array:
    """x' G^-1 x, from G's Cholesky factor."""
    return jnp.sum(solve_triangular(factor, x, lower=True) ** 2)


@pytree
class TextbookFit:
    """The covariance is the residual variance times the inverse of the Gram matrix."""

    matrix: Float[Array, "rows columns"]
    evidence: Evidence
    factor: Float[Array, "entries entries"]
    noise: Float[Array, ""]

    def variance(self, target: Float[Array, "rows columns"], form: str) -> Float[Array, ""]:
        return self.noise * inverse_form(self.factor, target.ravel())


@pytree
class LeastSquares(Estimator):
    """It knows nothing of the rank. It acts by a ridge fit that it renews every 250 rounds."""

    assumes_isotropy: ClassVar[bool] = False
    refresh_every: ClassVar[int | None] = 250

    targets: None = None
    intercept: bool = field(default=False, metadata=STATIC)

    def init(self, start: Array, rank: int, key: PRNGKeyArray) -> Array:
        return start

    def predict(self, learner: Array, context: Array) -> Array:
        return jnp.sum(learner * context, axis=(1, 2))

    def matrices(self, learner: Array) -> Array:
        return learner

    def learn(self, learner: Array, observed: Round) -> tuple[Array, tuple[Array, Array]]:
        played = jax.nn.one_hot(observed.action, len(learner), dtype=learner.dtype)
        return learner, (played, observed.reward)

    def accumulate(self, records: tuple[Array, Array], contexts: Array) -> Sums:
        (played, rewards), flat = records, contexts.reshape(len(contexts), -1)
        own = played.T[:, :, None] * flat
        return Sums(own.mT @ flat, rewards @ own, rewards**2 @ played, played.sum(axis=0))

    def refresh(self, learner: Array, sums: Sums) -> Array:
        ridge = jnp.eye(learner[0].size, dtype=learner.dtype)
        return jax.vmap(solve)(sums.gram + ridge, sums.moment)[0].reshape(learner.shape)

    def fit(
        self, learner: Array, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> TextbookFit:
        own = Sums(*(part[arm] for part in sums))
        coefficients, factor = solve(own.gram, own.moment)
        spare = own.pulls - len(coefficients)
        noise = (own.squares - coefficients @ own.moment) / spare
        status = jnp.where(spare > 0, jnp.int32(Status.OK), jnp.int32(Status.NOT_IDENTIFIED))
        evidence = Evidence(status, jnp.int32(min(learner.shape[1:])), own.pulls, 0 * own.pulls)
        return TextbookFit(coefficients.reshape(learner.shape[1:]), evidence, factor, noise)
