"""The published method: Han, Sun and Zhang, arXiv 2212.11385."""

from dataclasses import field, replace
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..._core.arrays import namespace
from ..._core.checks import check_value
from ..._core.compilation import compiled
from ..._core.pytree import STATIC, as_pytree, put_arm, pytree, take, take_arm
from ..._numerics.factors import Factors, balance, factorise
from ..._numerics.linalg import divide, weighted_sums
from ..._numerics.whitening import unchanged
from ...schedules import Power, Schedule, value_at
from .._base import Estimator, Round, Setup
from .optimizer import Optimizer, check_optimizer, optimizer_step, plain_sgd
from .projection import FORMS, Debiased, Projection, project

_value_at: Any = compiled(value_at)


class Learner(NamedTuple):
    """Each arm's factors and its optimiser's state."""

    factors: Factors
    optimizer: Any


class Record(NamedTuple):
    """A round, with the factors from before it."""

    factors: Factors
    weights: Float[Array, " arms"]
    """1{a = i} / p."""
    residual: Float[Array, ""]
    products: Float[Array, "forms targets"]
    offered: Float[Array, " arms"]


class Sums(NamedTuple):
    """Each arm's sums over the rounds in which it was on offer, with w = 1{a = i} / p."""

    debiased: Float[Array, "arms rows columns"]
    """Mhat + w e X."""
    moments: Float[Array, "arms 6"]
    """1, 1{a = i}, w, w^2, w e^2 and (w e)^2."""
    declared: Float[Array, "arms forms targets"]
    """(w <A, X>)^2."""


@pytree
class Paper(Estimator):
    """The published method (Han, Sun and Zhang, arXiv 2212.11385). It needs a `start`.

    The learner is SGD on balanced factors, weighted by w = 1{a = i} / p. The estimate is the mean
    of Mhat + w e X over the rounds, cut to its rank, where e is the learner's residual.

    Attributes:
        step_size: A number or a schedule.
        targets: Targets whose variance is estimated online. Ask for one by its index.
        optimizer: A function from a step size to an optax optimiser, by default `optax.sgd`.

    Examples:
        >>> start = jb.environments.low_rank((8, 6), (1.0, 1.0)).matrices
        >>> jb.init((8, 6), 2, method=jb.estimators.Paper(step_size=0.001), start=start)
        State(Paper, shape=(8, 6), rank=2, arms=2)
    """

    skips_wild_values: ClassVar[bool] = False
    fits_on_host: ClassVar[bool] = True

    step_size: Schedule = field(default_factory=Power)
    targets: Float[Array, "targets rows columns"] | None = None
    optimizer: Optimizer = field(default_factory=plain_sgd, metadata=STATIC)
    intercept: bool = field(default=False, metadata=STATIC)

    def configured(self, setup: Setup) -> Self:
        if len(setup.shape) > 2:
            raise ValueError(
                f'method="paper" is for matrices, and these contexts have {len(setup.shape)} '
                'sides. Use method="streaming" or method="newton".'
            )
        if self.intercept:
            raise ValueError('intercept is not a setting of Paper. Use method="streaming".')
        if not setup.has_start:
            raise ValueError(
                'method="paper" needs a start near the truth. Get one from a uniformly explored '
                "sample with start=jaxbandit.nuclear_start(Xs, actions, rewards, arms=2), or use "
                'method="streaming", which needs none.'
            )
        check_optimizer(self.optimizer)
        first = _value_at(as_pytree(self.step_size), np.ones((), setup.dtype))
        check_value("step_size", first, lambda x: (x >= 0) & (x < np.inf), "finite and at least 0")
        targets = setup.matrices("targets", self.targets)
        return replace(self, step_size=as_pytree(self.step_size), targets=targets)

    def init(
        self, start: Float[Array, "arms rows columns"], rank: int, key: PRNGKeyArray
    ) -> Learner:
        factors = jax.vmap(lambda matrix: balance(factorise(matrix, rank, key)))(start)
        return Learner(factors, jax.vmap(self.optimizer(1.0).init)(factors))

    def predict(
        self, learner: Learner, context: Float[Array, "rows columns"]
    ) -> Float[Array, " arms"]:
        return learner.factors.score(context)

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        return learner.factors.matrix

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        context, action = observed.context, observed.action
        factors, memory = take_arm(learner, action)
        slope = -observed.residual / observed.propensity
        # Scoring has computed U'X for every arm already.
        times_left = take_arm(learner.factors.times_left(context), action)
        gradient = Factors(slope * factors.times_right(context), slope * times_left)
        step_size = value_at(self.step_size, observed.t)
        step, memory = optimizer_step(self.optimizer, step_size, gradient, memory, factors)
        # Balancing now, and not before the arm's next step, gives the same factors at that step.
        moved = balance(jax.tree.map(jnp.add, factors, step))

        if self.targets is None:
            products = jnp.zeros((len(FORMS), 0), context.dtype)
        else:
            tangents = [factors.subspaces().tangent(context, form) for form in FORMS]
            products = jnp.tensordot(jnp.stack(tangents), self.targets, ((1, 2), (1, 2)))
        weights = jax.nn.one_hot(action, len(observed.scores), dtype=context.dtype)
        weights /= observed.propensity
        record = Record(
            learner.factors, weights, observed.residual, products, jnp.ones_like(weights)
        )
        return put_arm(learner, action, Learner(moved, memory)), record

    def withhold(self, record: Record, available: Bool[Array, " arms"]) -> Record:
        # With no chance of a pull, nothing would correct the learner's error in this round.
        factors = record.factors._replace(left=record.factors.left * available[:, None, None])
        return record._replace(factors=factors, offered=record.offered * available)

    def accumulate(self, records: Record, contexts: Float[Array, "block rows columns"]) -> Sums:
        weights, residuals = records.weights, records.residual[:, None]
        errors = weights * residuals
        moments = [records.offered, weights > 0, weights, weights**2, errors * residuals, errors**2]
        return Sums(
            jnp.einsum("tari,tarj->aij", *records.factors) + weighted_sums(errors, contexts),
            jnp.sum(jnp.stack(moments, axis=-1), axis=0),
            weighted_sums(weights**2, records.products**2),
        )

    def fit(
        self, learner: Learner, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Projection:
        xp, (total, moments, declared) = namespace(sums), take(sums, arm)
        rounds, pulls, weight, squared_weight, squared_residual, squared_error = moments
        noise = divide(squared_residual, rounds)
        step_size = _value_at(self.step_size, rounds + 1)
        debiased = Debiased(
            mean=divide(total, rounds),
            intercept=xp.zeros_like(noise),
            tau_squared=noise * divide(squared_weight, rounds**2),
            realised=divide(squared_error, rounds**2),
            basis=xp.zeros((0, *total.shape), total.dtype),
            span_excess=xp.zeros((1, 1), total.dtype),
            entry_excess=xp.zeros_like(total),
            declared=noise * divide(declared, rounds**2),
            pulls=pulls,
            effective_observations=divide(weight**2, squared_weight),
            valid=xp.asarray(step_size >= 0),
        )
        own, frame = take(learner.factors, arm), unchanged(total)
        return project(debiased, own, frame, rank, self.targets, True, step_size.dtype)
