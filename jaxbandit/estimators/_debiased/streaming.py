"""The default estimator: no start, no step size, and weights that waste no data."""

from dataclasses import field, replace
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from ..._core.pytree import STATIC, put_arm, pytree, take, take_arm
from ..._numerics.factors import factorise
from ..._numerics.linalg import divide, identity_like
from ..._numerics.whitening import Whitening, whitening
from .._base import MIN_PULLS, Estimator, Reliability, Round, Setup, check_weight_power
from .projection import (
    FORMS,
    Debiased,
    Projection,
    project,
    tangent_products,
    weighted_contexts,
)
from .span import Span, coordinates, nothing_seen, span_basis, undistort, widened
from .tracker import GAIN, MIN_RESIDUAL, Tracker, parameters, precision, squared_error, track

MOMENTS = ("context_mean", "row_covariance", "column_covariance")


class Learner(NamedTuple):
    """Each arm's tracker, and what the policy has done to the contexts that the arm sees."""

    trackers: Tracker
    seen: Float[Array, "arms span span"]
    """H: the second moments of the coordinates z1 (see `Span`) over the arm's weighted pulls."""
    unit: Float[Array, ""]
    """The first squared residual. Weights are relative to it, so no units overflow."""


class Record(NamedTuple):
    """A round, with the trackers from before it."""

    trackers: Tracker
    importance: Float[Array, " arms"]
    """1{a = i} / p^gamma."""
    scores: Float[Array, " arms"]
    """<Mhat, X>, without the intercepts."""
    residual: Float[Array, ""]
    products: Float[Array, "1+arms forms targets"]
    """<A, X>, and <A, Mhat> for each arm."""


class Settled(NamedTuple):
    """A block's records, with what their sums need."""

    records: Record
    weights: Float[Array, "block arms"]
    """w = h 1{a = i} / p^gamma."""
    span: Span


class Sums(NamedTuple):
    """Each arm's sums over the rounds."""

    debiased: Float[Array, "arms rows columns"]
    """w (Mhat + e Z), for the learner's matrix Mhat, its residual e and the corrected context Z."""
    entries: Float[Array, "arms rows columns"]
    """(w e X)^2, entry by entry."""
    moments: Float[Array, "arms 4"]
    """The pulls that carry weight, w, w^2, and w times the debiased intercept."""
    span: Float[Array, "arms 2 span span"]
    """(w e)^2 times the outer products of the context's coordinates, plain and corrected."""
    declared: Float[Array, "arms forms targets"]
    """(w e <A, Z>)^2."""


@pytree
class Streaming(Estimator):
    """A self-tuning learner, debiased with weights that discount the rounds when it was lost.

    A policy sees a context only through the arms' scores, so it distorts only the part of the
    context in the span of their estimates. If `corrected`, that part is undone directly, and no
    propensity weights are needed. The estimate is the weighted mean of Mhat + e Z, cut to its
    rank, where e is the learner's residual and Z is the corrected context.

    Attributes:
        weight_power: gamma, in the weight 1 / propensity^gamma. The default is 0 with
            `logged_by="self"`, and 1 otherwise.
        targets: Targets whose variance is estimated online. Ask for one by its index.
        intercept: Whether each arm has an intercept.
        context_mean: The contexts' known mean. It brings intercepts with it.
        row_covariance: The known covariance between a context's rows.
        column_covariance: The same between its columns.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Streaming(weight_power=0.5))
        State(Streaming, shape=(8, 6), rank=2, arms=2)
    """

    weight_power: Any = None
    targets: Float[Array, "targets rows columns"] | None = None
    intercept: bool = field(default=False, metadata=STATIC)
    context_mean: ArrayLike | None = None
    row_covariance: ArrayLike | None = None
    column_covariance: ArrayLike | None = None
    # `init` fills these in: the first takes the place of the three moments above.
    whitening: Whitening | None = field(default=None, kw_only=True)
    corrected: bool | None = field(default=None, metadata=STATIC, kw_only=True)

    def configured(self, setup: Setup) -> Self:
        own = setup.logged_by == "self"
        power = (0.0 if own else 1.0) if self.weight_power is None else self.weight_power
        check_weight_power(power)
        moments = [getattr(self, name) for name in MOMENTS]
        known = jax.tree.leaves(moments)
        return replace(
            self,
            weight_power=power,
            targets=setup.matrices("targets", self.targets),
            intercept=bool(self.intercept) or self.context_mean is not None,
            whitening=whitening(setup.shape, setup.dtype, *moments) if known else self.whitening,
            corrected=own if self.corrected is None else self.corrected,
            **dict.fromkeys(MOMENTS),
        )

    def init(
        self, start: Float[Array, "arms rows columns"], rank: int, key: PRNGKeyArray
    ) -> Learner:
        arms, zeros = len(start), jnp.zeros(len(start), start.dtype)
        start = self.whitening.whiten(start) if self.whitening else start
        factors = jax.vmap(factorise, (0, None, 0))(start, rank, jax.random.split(key, arms))
        # A start is trusted like k pulls. If it is poor, falling residuals wind the clock back.
        given = jnp.any(start != 0, axis=(1, 2))
        clock = jnp.where(given, GAIN * parameters(factors), zeros)
        seen = nothing_seen(arms, start.dtype)
        return Learner(Tracker(factors, zeros, zeros, clock, zeros), seen, zeros[0])

    def with_arm(
        self, old: tuple[Learner, Sums], blank: tuple[Learner, Sums], rounds: Int32[Array, ""]
    ) -> tuple[Learner, Sums]:
        learner, sums = old
        wider = learner._replace(seen=widened(learner.seen)), sums._replace(span=widened(sums.span))
        return super().with_arm(wider, blank, rounds)

    def weight(self, propensity: Float[Array, ""]) -> Float[Array, ""]:
        """A round's weight, 1 / propensity^gamma. A subclass may give any other positive one."""
        return jnp.power(1 / propensity, self.weight_power)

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
        weight = divide(unit, jnp.mean(trackers.mean_square) + MIN_RESIDUAL * unit)
        ready = jnp.all(trackers.pulls >= MIN_PULLS)
        return Reliability(jnp.where(ready, weight, 0), squared_error(trackers))

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        context, action, factors = observed.context, observed.action, learner.trackers.factors
        tracker = take_arm(learner.trackers, action)
        if self.targets is None:
            products = jnp.zeros((1 + len(observed.scores), len(FORMS), 0), context.dtype)
        else:
            targets = self.whitening.target(self.targets) if self.whitening else self.targets
            matrices = jnp.concatenate([context[None], factors.matrix])
            products = jax.vmap(tangent_products, (None, None, 0))(
                targets, tracker.factors, matrices
            )
        importance = jax.nn.one_hot(action, len(observed.scores), dtype=context.dtype)
        importance *= self.weight(observed.propensity)
        scores = factors.score(context)
        record = Record(learner.trackers, importance, scores, observed.residual, products)

        times_left = take_arm(factors.times_left(context), action)
        tracker = track(tracker, context, times_left, observed.residual, self.intercept)
        unit = jnp.where(learner.unit == 0, tracker.mean_square, learner.unit)
        return Learner(put_arm(learner.trackers, action, tracker), learner.seen, unit), record

    def settle(self, learner: Learner, records: Record) -> tuple[Learner, Settled]:
        trackers, importance = records.trackers, records.importance
        bases = jax.vmap(span_basis)(trackers.factors)
        plain = jax.vmap(coordinates)(bases, records.scores)
        seen, corrected = learner.seen, plain
        if self.corrected:
            seen, corrected = undistort(seen, plain, importance, trackers.pulls, self.intercept)
        shift = jnp.sum(bases * (corrected - plain)[:, :-1, None], axis=1)
        weights = importance * precision(trackers, learner.unit)
        return learner._replace(seen=seen), Settled(records, weights, Span(plain, corrected, shift))

    def accumulate(self, records: Settled, contexts: Float[Array, "block rows columns"]) -> Sums:
        (trackers, _, _, residuals, products), weights, (plain, corrected, shift) = records
        errors = weights * residuals[:, None]
        # How much of each arm's estimate goes into each arm's sum: its own, and the shift.
        mixture = weights[:, None, :] * jnp.eye(weights.shape[1], dtype=weights.dtype)
        mixture += errors[:, None, :] * shift[:, :, None]
        left, right = trackers.factors
        mixed = mixture[:, :, None, :, None] * right[:, :, :, None, :]
        estimates = jnp.einsum("tbri,tbraj->iaj", left, mixed).swapaxes(0, 1)
        intercepts = weights * trackers.intercept + errors * corrected[:, -1:]
        both = jnp.stack([plain, corrected], axis=1)
        declared = products[:, 0] + jnp.einsum("tb,tbfk->tfk", shift, products[:, 1:])
        return Sums(
            estimates + weighted_contexts(errors, contexts),
            weighted_contexts(errors**2, contexts**2),
            jnp.sum(jnp.stack([weights > 0, weights, weights**2, intercepts], axis=-1), axis=0),
            jnp.tensordot(errors.T**2, both[..., :, None] * both[..., None, :], axes=1),
            jnp.tensordot(errors.T**2, declared**2, axes=1),
        )

    def fit(
        self, learner: Learner, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Projection:
        total, entries, (pulls, weight, squared_weight, intercept), span, declared = take(sums, arm)
        entries, span, declared = (divide(part, weight**2) for part in (entries, span, declared))
        tau_squared = span[0, -1, -1]
        factors = learner.trackers.factors
        basis = jnp.tensordot(span_basis(factors), factors.matrix, axes=1)
        plain_excess, span_excess = span - tau_squared * identity_like(span).at[-1, -1].set(0)
        explained = jnp.einsum("kij,kl,lij->ij", basis, plain_excess[:-1, :-1], basis)
        power = jnp.asarray(self.weight_power)
        debiased = Debiased(
            mean=divide(total, weight),
            intercept=divide(intercept, weight),
            tau_squared=tau_squared,
            realised=tau_squared,
            basis=basis,
            span_excess=span_excess,
            entry_excess=entries - tau_squared - explained,
            declared=declared,
            pulls=pulls,
            effective_observations=divide(weight**2, squared_weight),
            valid=(power >= 0) & (power <= 1),
        )
        coordinates = self.whitening or whitening(total.shape, total.dtype)  # pyright: ignore[reportArgumentType]
        return project(debiased, take(factors, arm), coordinates, rank, self.targets)
