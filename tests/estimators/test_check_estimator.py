"""`check_estimator` names what is wrong with a broken estimator, and passes our own."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest

from jaxbandit.estimators import (
    Estimator,
    Newton,
    Paper,
    Streaming,
    check_estimator,
    cut_to_rank,
    pytree,
)


@pytree
class Sound(Estimator):
    intercept, targets = False, None

    def init(self, start, rank, key):
        return start

    def predict(self, learner, context):
        return jnp.tensordot(learner, context)

    def matrices(self, learner):
        return learner

    def learn(self, learner, observed):
        weights = jax.nn.one_hot(observed.action, len(learner)) / observed.propensity
        return learner, (weights * observed.reward, jnp.ones_like(observed.t))

    def accumulate(self, records, contexts):
        rewards, counts = records
        return jnp.tensordot(rewards.T, contexts, 1), jnp.sum(rewards**2, axis=0), counts.sum()

    def fit(self, learner, sums, arm, rank):
        totals, squares, n = sums
        return cut_to_rank(totals[arm] / n, squares[arm] / n**2, n, rank)


class NotAPytree(Sound):
    pass


@pytree
class CountsSkippedRounds(Sound):
    def accumulate(self, records, contexts):
        return *super().accumulate(records, contexts)[:2], jnp.float32(len(contexts))


@pytree
class AveragesEachBlock(Sound):
    def accumulate(self, records, contexts):
        *sums, n = super().accumulate(records, contexts)
        return *(part / jnp.maximum(n, 1) for part in sums), jnp.minimum(n, 1)


@pytree
class BranchesOnAValue(Sound):
    def learn(self, learner, observed):
        return super().learn(learner, observed._replace(reward=max(observed.reward, 0)))


@pytree
class HasNoVariance(Sound):
    def fit(self, learner, sums, arm, rank):
        return super().fit(learner, (sums[0], np.float32(0) * sums[1], sums[2]), arm, rank)


@pytree
class StopsTheGradient(Sound):
    def learn(self, learner, observed):
        return super().learn(learner, jax.lax.stop_gradient(observed))


@pytest.mark.parametrize(
    ("kind", "cause"),
    [
        (NotAPytree, "being a pytree.*@jaxbandit.estimators.pytree"),
        (CountsSkippedRounds, "skipped rounds: the answers differ"),
        (AveragesEachBlock, "block lengths: the answers differ"),
        (BranchesOnAValue, "intervals, with TracerBoolConversionError"),
        (HasNoVariance, "intervals: some are not finite"),
        (StopsTheGradient, "grad: it gives 0, and a finite difference"),
    ],
)
def test_a_broken_estimator_fails_with_its_cause(kind, cause):
    with pytest.raises(ValueError, match=f"{kind.__name__} fails the check of {cause}"):
        check_estimator(kind())


@pytest.mark.parametrize("kind", [Paper, Streaming, Newton])
def test_our_own_estimators_pass(kind):
    assert check_estimator(kind()) is None
