"""The default estimator: no start, no step size, and weights that waste no data."""

from dataclasses import field
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from .._factors import Factors, factorise
from .._linalg import divide, identity_like, inverse, inverse_cholesky, product, root
from .._pytree import STATIC, put_arm, pytree, take, take_arm
from .._whitening import Whitening, whitening
from ._base import LEAST_PULLS, Estimator, Reliability, Round
from ._projection import (
    FORMS,
    Debiased,
    Projection,
    project,
    tangent_products,
    weighted_contexts,
)
from ._tracker import GAIN, LEAST_RESIDUAL, Tracker, parameters, precision, squared_error, track


class Learner(NamedTuple):
    """Each arm's tracker, and what the policy has done to the contexts that the arm sees."""

    trackers: Tracker
    seen: Float[Array, "arms span span"]
    """H: a running mean of z1 z1' / p^gamma over the arm's pulls, with z1 = (z, 1)."""
    unit: Float[Array, ""]
    """The first squared residual. Weights are relative to it, so no units overflow."""


class Record(NamedTuple):
    """A round, with the estimates from before it."""

    factors: Factors
    weights: Float[Array, " arms"]
    """w = h 1{a = i} / p^gamma."""
    residual: Float[Array, ""]
    intercept: Float[Array, ""]
    coordinates: Float[Array, "2 span"]
    """z1, and u that takes its place."""
    shift: Float[Array, " arms"]
    """Z - X, as a combination of the arms' estimates."""
    products: Float[Array, "forms targets"]


class Sums(NamedTuple):
    """Each arm's sums over the rounds."""

    debiased: Float[Array, "arms rows columns"]
    """w (Mhat + e Z)."""
    entries: Float[Array, "arms rows columns"]
    """(w e X)^2, entry by entry."""
    moments: Float[Array, "arms 4"]
    """1{w > 0}, w, w^2 and the debiased intercept times w."""
    span: Float[Array, "arms 2 span span"]
    """(w e)^2 z1 z1' and (w e)^2 u u'."""
    declared: Float[Array, "arms forms targets"]
    """(w e <A, Z>)^2."""


@pytree
class Streaming(Estimator):
    """A self-tuning learner, debiased with weights that discount the rounds when it was lost.

    A policy sees a context only through the arms' scores, so it distorts only the part of the
    context in the span of their estimates. If `corrected`, that part is undone directly, and no
    propensity weights are needed.
    """

    weight_power: ArrayLike
    targets: Float[Array, "targets rows columns"] | None = None
    whitening: Whitening | None = None
    corrected: bool = field(default=True, metadata=STATIC)
    intercept: bool = field(default=False, metadata=STATIC)

    def init(
        self, start: Float[Array, "arms rows columns"], rank: int, key: PRNGKeyArray
    ) -> Learner:
        arms, zeros = len(start), jnp.zeros(len(start), start.dtype)
        start = self.whitening.whiten(start) if self.whitening else start
        factors = jax.vmap(factorise, (0, None, 0))(start, rank, jax.random.split(key, arms))
        # A start is trusted like k pulls. If it is poor, falling residuals wind the clock back.
        given = jnp.any(start != 0, axis=(1, 2))
        clock = jnp.where(given, GAIN * parameters(factors), zeros)
        seen = jnp.tile(jnp.eye(arms + 1, dtype=start.dtype), (arms, 1, 1))
        return Learner(Tracker(factors, zeros, zeros, clock, zeros), seen, zeros[0])

    def prepare(self, contexts: Float[Array, "block rows columns"]) -> Array:
        return self.whitening.context(contexts) if self.whitening else contexts

    def predict(
        self, learner: Learner, context: Float[Array, "rows columns"]
    ) -> Float[Array, " arms"]:
        return learner.trackers.factors.score(context) + learner.trackers.intercept

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        matrices = learner.trackers.factors.matrix
        return self.whitening.restore(matrices) if self.whitening else matrices

    def reliability(self, learner: Learner, scores: Float[Array, " arms"]) -> Reliability:
        trackers, unit = learner.trackers, learner.unit
        weight = divide(unit, jnp.mean(trackers.mean_square) + LEAST_RESIDUAL * unit)
        ready = jnp.all(trackers.pulls >= LEAST_PULLS)
        return Reliability(jnp.where(ready, weight, 0), squared_error(trackers))

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        context, action, factors = observed.context, observed.action, learner.trackers.factors
        tracker, seen = take_arm((learner.trackers, learner.seen), action)
        importance = observed.propensity**-self.weight_power  # pyright: ignore[reportOperatorIssue]

        basis = _span_basis(factors)
        plain = jnp.append(jnp.sum(basis * factors.score(context), axis=1), 1)
        corrected = _undistort(seen, plain, self.intercept) if self.corrected else plain
        shift = jnp.sum(basis * (corrected - plain)[:-1, None], axis=0)
        window = 10 * len(seen) + tracker.pulls / 4
        seen += (importance * jnp.outer(plain, plain) - seen) / window

        if self.targets is None:
            products = jnp.zeros((len(FORMS), 0), context.dtype)
        else:
            targets = self.whitening.target(self.targets) if self.whitening else self.targets
            shifted = context + jnp.tensordot(shift, factors.matrix, axes=1)
            products = tangent_products(targets, tracker.factors, shifted)
        weights = jax.nn.one_hot(action, len(shift), dtype=context.dtype)
        weights *= precision(tracker, learner.unit) * importance
        coordinates = jnp.stack([plain, corrected])
        record = Record(
            factors, weights, observed.residual, tracker.intercept, coordinates, shift, products
        )

        times_left = take_arm(factors.times_left(context), action)
        tracker = track(tracker, context, times_left, observed.residual, self.intercept)
        trackers, seen = put_arm((learner.trackers, learner.seen), action, (tracker, seen))
        unit = jnp.where(learner.unit == 0, tracker.mean_square, learner.unit)
        return Learner(trackers, seen, unit), record

    def accumulate(self, records: Record, contexts: Float[Array, "block rows columns"]) -> Sums:
        weights, (left, right) = records.weights, records.factors
        errors = weights * records.residual[:, None]
        # How much of each arm's estimate goes into each arm's sum: its own, and the shift.
        mixture = weights[..., None] * jnp.eye(weights.shape[1], dtype=weights.dtype)
        mixture += errors[..., None] * records.shift[:, None, :]
        mixed = mixture[..., None, None] * left[:, None]
        estimates = jnp.einsum("tabri,tbrj->aij", mixed, right)
        intercepts = weights * records.intercept[:, None] + errors * records.coordinates[:, 1, -1:]
        outer = records.coordinates[..., :, None] * records.coordinates[..., None, :]
        return Sums(
            estimates + weighted_contexts(errors, contexts),
            weighted_contexts(errors**2, contexts**2),
            jnp.sum(jnp.stack([weights > 0, weights, weights**2, intercepts], axis=-1), axis=0),
            jnp.tensordot(errors.T**2, outer, axes=1),
            jnp.tensordot(errors.T**2, records.products**2, axes=1),
        )

    def fit(
        self, learner: Learner, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Projection:
        total, entries, (pulls, weight, squared_weight, intercept), span, declared = take(sums, arm)
        entries, span, declared = (divide(part, weight**2) for part in (entries, span, declared))
        tau_squared = span[0, -1, -1]
        factors = learner.trackers.factors
        basis = jnp.tensordot(_span_basis(factors), factors.matrix, axes=1)
        plain_excess, span_excess = span - tau_squared * identity_like(span).at[-1, -1].set(0)
        explained = jnp.einsum("kij,kl,lij->ij", basis, plain_excess[:-1, :-1], basis)
        power = jnp.asarray(self.weight_power)
        debiased = Debiased(
            mean=divide(total, weight),
            intercept=divide(intercept, weight),
            tau_squared=tau_squared,
            basis=basis,
            span_excess=span_excess,
            entry_excess=entries - tau_squared - explained,
            declared=declared,
            pulls=pulls,
            effective_observations=divide(weight**2, squared_weight),
            valid=(power >= 0) & (power <= 1),
        )
        coordinates = self.whitening or whitening(total.shape, total.dtype)  # pyright: ignore[reportArgumentType]
        return project(debiased, take(factors, arm), coordinates, rank)


def _span_basis(factors: Factors) -> Float[Array, "arms arms"]:
    """The combinations of the arms' estimates that are orthonormal: B, as coefficients."""
    arms, rank, _ = factors.left.shape
    left, right = (part.reshape(arms * rank, -1) for part in factors)
    overlaps = ((left @ left.T) * (right @ right.T)).reshape(arms, rank, arms, rank)
    gram = jnp.sum(overlaps, axis=(1, 3))
    scales = divide(1, root(jnp.diagonal(gram)))
    # The ridge fades a direction out where two estimates agree to within rounding.
    ridge = 100 * jnp.finfo(gram.dtype).eps * identity_like(gram)
    return inverse_cholesky(gram * jnp.outer(scales, scales) + ridge) * scales


def _undistort(
    seen: Float[Array, "span span"], plain: Float[Array, " span"], has_intercept: bool
) -> Float[Array, " span"]:
    """u = q H^-1 z1, which makes E[u z1'] the identity over the arm's weighted pulls."""
    size = len(plain) if has_intercept else len(plain) - 1
    moments = seen[:size, :size] / seen[-1, -1]
    # The ridge matters only along a direction that has faded out.
    undo = inverse(moments + 1e-3 * identity_like(moments))
    corrected = product(undo, plain[:size, None])[:, 0]
    return corrected if has_intercept else jnp.append(corrected, 1)
