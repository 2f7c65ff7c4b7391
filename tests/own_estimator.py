"""An estimator as a user would write it, with public names alone."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxbandit.estimators import Estimator, Evidence, pytree

from .problems import SHAPE

TARGET = (np.arange(48.0).reshape(SHAPE) % 5 - 2) / 4


class MeanFit(NamedTuple):
    matrix: jax.Array
    variances: jax.Array
    evidence: Evidence

    def variance(self, target, form):
        return jnp.sum(self.variances * target**2)

    def entry_variances(self):
        return self.variances

    def intercept(self):
        return self.matrix[0, 0], self.variances[0, 0]

    def declared_variances(self, form):
        return self.variance(TARGET, form)[None]

    def discrepancy(self, other):
        squares = (self.matrix - other.matrix) ** 2 / (self.variances + other.variances)
        return squares.sum(), jnp.float32(squares.size)


@pytree
class WeightedMean(Estimator):
    """Each arm's mean of reward times context, weighted by the inverse propensity."""

    targets: jax.Array
    intercept = True

    def init(self, start, rank, key):
        return start

    def predict(self, learner, context):
        return jnp.tensordot(learner, context)

    def matrices(self, learner):
        return learner

    def learn(self, learner, observed):
        weights = jax.nn.one_hot(observed.action, len(learner)) / observed.propensity
        terms = (weights * observed.reward)[:, None, None] * observed.context
        return learner + (terms - learner) / observed.t, (terms, jnp.ones_like(observed.t))

    def accumulate(self, records, contexts):
        terms, counts = records
        return terms.sum(0), jnp.sum(terms**2, axis=0), counts.sum()

    def fit(self, learner, sums, arm, rank):
        totals, squares, n = sums
        mean = totals[arm] / n
        evidence = Evidence(jnp.int32(0), jnp.int32(min(mean.shape)), n, jnp.zeros_like(n))
        return MeanFit(mean, (squares[arm] / n - mean**2) / n, evidence)
