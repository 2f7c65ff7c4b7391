"""The published method with its propensity weight taken out, built on the public `Estimator`."""

from dataclasses import field
from typing import Any, NamedTuple

import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from jaxbandit.estimators import STATIC, Estimator, Fit, Round, pytree


class Learner(NamedTuple):
    """The wrapped estimator's learner, and each arm's pulls."""

    inner: Any
    pulls: Float[Array, " arms"]


@pytree
class Ablated(Estimator):
    """Learns and acts exactly as `inner` does. Only the debiasing step may differ.

    Unless `weighted`, that step divides by the arm's share of the earlier pulls in place of the
    propensity. The share does not depend on the context, so it corrects nothing that the policy
    did; it only turns a sum over the arm's pulls into a mean.
    """

    inner: Estimator
    weighted: ArrayLike
    targets: None = None
    intercept: bool = field(default=False, metadata=STATIC)

    def init(self, start: Array, rank: int, key: PRNGKeyArray) -> Learner:
        # One imagined pull of each arm keeps the first shares away from zero.
        return Learner(self.inner.init(start, rank, key), jnp.ones(len(start), start.dtype))

    def predict(self, learner: Learner, context: Array) -> Array:
        return self.inner.predict(learner.inner, context)

    def matrices(self, learner: Learner) -> Array:
        return self.inner.matrices(learner.inner)

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Any]:
        played = jnp.arange(len(learner.pulls)) == observed.action
        share = jnp.sum(played * learner.pulls) / jnp.sum(learner.pulls)
        divisor = jnp.where(self.weighted, observed.propensity, share)
        # The compiler drops the half of each call that is not used.
        moved, _ = self.inner.learn(learner.inner, observed)
        _, record = self.inner.learn(learner.inner, observed._replace(propensity=divisor))
        return Learner(moved, learner.pulls + played), record

    def accumulate(self, records: Any, contexts: Array) -> Any:
        return self.inner.accumulate(records, contexts)

    def fit(
        self, learner: Learner, sums: Any, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Fit:
        return self.inner.fit(learner.inner, sums, arm, rank)
