"""The estimator for isotropic contexts: no start, no step size, and weights that waste no data."""

from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from ..._core.arrays import namespace
from ..._core.pytree import STATIC, pytree, take
from ..._numerics.linalg import divide, root, scores_of, weighted_sums
from ..._numerics.trend import half_life_for
from ..._numerics.tucker import factorised
from ..._numerics.whitening import Whitening, unchanged, whitening
from .._base import (
    BLOCK,
    MIN_PULLS,
    Estimator,
    Reliability,
    Round,
    Setup,
    block_for,
    check_half_life,
    check_weight_power,
    for_each_start,
)
from .projection import FORMS, Debiased, Projection, project
from .span import nothing_seen, recency, span_basis, undistorted, unspanned, widened
from .tracker import GAIN, MIN_RESIDUAL, Tracker, precision, scale, squared_error, track

MOMENTS = ("context_mean", "row_covariance", "column_covariance")


class Learner(NamedTuple):
    """Each arm's tracker, and what the policy has done to the contexts that the arm sees."""

    trackers: Tracker
    seen: Float[Array, "arms span span"]
    """H: the second moments of the coordinates z1 in `span.py`, over the arm's weighted pulls."""
    unit: Float[Array, ""]
    """The first squared residual. Weights are relative to it, so no units overflow."""


class Record(NamedTuple):
    """A round."""

    played: Float[Array, " arms"]
    importance: Float[Array, " arms"]
    """1{a = i} / p^gamma."""
    scores: Float[Array, " arms"]
    """<Mhat, X>, without the intercepts."""
    residual: Float[Array, ""]
    weight: Float[Array, ""]


class Lessons(NamedTuple):
    """Each arm's sums over its pulls since the learner last moved."""

    gradient: Float[Array, "arms rows columns"]
    """e Z."""
    moments: Float[Array, "arms 3"]
    """1, the intercept's part of e Z, and e^2."""
    seen: Float[Array, "arms span span"]
    """What H gains."""


class Sums(NamedTuple):
    """Each arm's sums over the rounds, with w = h 1{a = i} / p^gamma."""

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
    lessons: Lessons
    timed: Float[Array, "arms rows columns"]
    """`debiased` with each term times s, the arm's pulls before its block."""
    times: Float[Array, "arms 3"]
    """w s, (w e)^2 s and (w e s)^2."""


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
        half_life: The rounds after which a round's weight has halved. By default it never does.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Streaming(weight_power=0.5))
        State(Streaming, shape=(8, 6), rank=2, arms=2)
    """

    stands_still: ClassVar[bool] = True
    refresh_every: ClassVar[int | None] = BLOCK
    fits_on_host: ClassVar[bool] = True

    weight_power: Any = None
    targets: Float[Array, "targets rows columns"] | None = None
    intercept: bool = field(default=False, metadata=STATIC)
    context_mean: ArrayLike | None = None
    row_covariance: ArrayLike | None = None
    column_covariance: ArrayLike | None = None
    half_life: Any = None
    # `init` fills these in: the first takes the place of the three moments above.
    whitening: Whitening | None = field(default=None, kw_only=True)
    corrected: bool | None = field(default=None, metadata=STATIC, kw_only=True)

    def configured(self, setup: Setup) -> Self:
        own = setup.logged_by == "self"
        power = (0.0 if own else 1.0) if self.weight_power is None else self.weight_power
        check_weight_power(power)
        check_half_life(self.half_life)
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

    def period(self, parameters: int) -> int:
        return block_for(parameters)

    def init(
        self, start: Float[Array, "arms rows columns"], rank: Any, key: PRNGKeyArray
    ) -> Learner:
        arms, zeros = len(start), jnp.zeros(len(start), start.dtype)
        start = self.whitening.whiten(start) if self.whitening else start
        factors = for_each_start(partial(factorised, rank), start, jax.random.split(key, arms))
        # A start is trusted like k pulls. If it is poor, falling residuals wind the clock back.
        given = jnp.any(start.reshape(arms, -1) != 0, axis=1)
        clock = jnp.where(given, GAIN * factors.parameters, zeros)
        trackers = Tracker(factors, jnp.zeros_like(start), zeros, zeros, clock, zeros, zeros)
        return Learner(trackers, nothing_seen(arms, start.dtype), zeros[0])

    def with_arm(
        self, old: tuple[Learner, Sums], blank: tuple[Learner, Sums], rounds: Int32[Array, ""]
    ) -> tuple[Learner, Sums]:
        learner, sums = old
        lessons = sums.lessons._replace(seen=widened(sums.lessons.seen))
        sums = sums._replace(span=widened(sums.span), lessons=lessons)
        return super().with_arm((learner._replace(seen=widened(learner.seen)), sums), blank, rounds)

    def weight(self, propensity: Float[Array, ""]) -> Float[Array, ""]:
        """A round's weight, 1 / propensity^gamma. A subclass may give any other positive one."""
        return jnp.power(1 / propensity, self.weight_power)

    def prepare(self, contexts: Float[Array, "block rows columns"]) -> Array:
        return self.whitening.context(contexts) if self.whitening else contexts

    def predict(
        self, learner: Learner, context: Float[Array, "rows columns"]
    ) -> Float[Array, " arms"]:
        return scores_of(context, learner.trackers.factors.matrix) + learner.trackers.intercept

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        matrices = learner.trackers.factors.matrix
        return self.whitening.restore(matrices) if self.whitening else matrices

    def reliability(self, learner: Learner, scores: Float[Array, " arms"]) -> Reliability:
        trackers, unit = learner.trackers, learner.unit
        # An arm that has never been on offer must not hold the optimal value back.
        pulled = trackers.pulls > 0
        usual = divide(jnp.sum(scale(trackers)), jnp.sum(pulled, dtype=unit.dtype))
        weight = divide(unit, usual + MIN_RESIDUAL * unit)
        ready = jnp.all((trackers.pulls >= MIN_PULLS) | ~pulled)
        return Reliability(jnp.where(ready, weight, 0), squared_error(trackers))

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        scores = observed.scores - learner.trackers.intercept
        played = jax.nn.one_hot(observed.action, len(scores), dtype=scores.dtype)
        importance = played * self.weight(observed.propensity)
        return learner, Record(
            played, importance, scores, observed.residual, jnp.asarray(observed.weight)
        )

    def settle(self, learner: Learner, records: Record) -> tuple[Learner, tuple[Learner, Record]]:
        return learner, (learner, records)

    def accumulate(
        self, records: tuple[Learner, Record], contexts: Float[Array, "block rows columns"]
    ) -> Sums:
        (trackers, seen, unit), (played, importance, scores, residuals, left) = records
        matrices, residuals = trackers.factors.matrix, residuals[:, None]
        basis = span_basis(matrices, matrices.dtype)
        plain = jnp.pad(scores @ basis.T, ((0, 0), (0, 1)), constant_values=1)
        corrected = undistorted(seen, plain, played, self.intercept) if self.corrected else plain
        # The corrected context less the plain one, as a combination of the arms' estimates.
        shift = (corrected - plain)[:, :-1] @ basis

        weights = importance * precision(trackers, unit) * left[:, None]
        errors = weights * residuals
        mixture = jnp.diag(jnp.sum(weights, axis=0)) + errors.T @ shift
        intercepts = weights * trackers.intercept + errors * corrected[:, -1:]
        moments = [weights > 0, weights, weights**2, intercepts]
        own = played * residuals
        moments += [played, own * corrected[:, -1:], own * residuals]
        moments = jnp.sum(jnp.stack(moments, axis=2), axis=0)
        both = jnp.stack([plain, corrected], axis=1)
        outer = both[..., :, None] * both[..., None, :]
        noise, gradient = jnp.split(weighted_sums(jnp.hstack([errors, own]), contexts), 2)
        # An arm is played where its score is high, so in plain contexts its slope mimics a level.
        gradient += jnp.tensordot(own.T @ shift, matrices, axes=1)
        declared = self._along_targets(trackers, contexts, shift)
        seen = weighted_sums(importance * recency(trackers.pulls), outer[:, 0] + unspanned(basis))
        debiased, s = jnp.tensordot(mixture, matrices, axes=1) + noise, trackers.pulls
        squares = jnp.sum(errors**2, axis=0)
        return Sums(
            debiased,
            weighted_sums(errors**2, contexts**2),
            moments[:, :4],
            weighted_sums(errors**2, outer),
            jnp.einsum("ta,tafk->afk", errors**2, declared**2),
            Lessons(gradient, moments[:, 4:], seen),
            jax.vmap(jnp.multiply)(s, debiased),
            s[:, None] * jnp.stack([moments[:, 1], squares, s * squares], axis=1),
        )

    def faded(self, sums: Sums, share: Float[Array, ""]) -> Sums:
        powers = Sums(1, 2, np.int32([0, 1, 2, 1]), 2, 2, Lessons(0, 0, 0), 1, np.int32([1, 2, 2]))  # pyright: ignore[reportArgumentType]
        return jax.tree.map(lambda part, power: share**power * part, sums, powers)

    def _along_targets(
        self, trackers: Tracker, contexts: Array, shift: Float[Array, "block arms"]
    ) -> Float[Array, "block arms forms targets"]:
        """<A, Z>, for each declared target's A at each arm's subspaces."""
        if self.targets is None:
            return jnp.zeros((*shift.shape, len(FORMS), 0), shift.dtype)
        targets = self.whitening.target(self.targets) if self.whitening else self.targets
        tangents = jax.vmap(
            lambda factors: jnp.stack([factors.subspaces().tangent(targets, x) for x in FORMS])
        )(trackers.factors)
        corrected = contexts + jnp.tensordot(shift, trackers.factors.matrix, axes=1)
        return jnp.einsum("t...,afk...->tafk", corrected, tangents)

    def renew(self, learner: Learner, sums: Sums, rounds: Int32[Array, ""]) -> tuple[Learner, Sums]:
        gradients, moments, seen = sums.lessons
        # Under a half-life, a learner that settled for good would fall ever further behind.
        memory = jnp.inf if self.half_life is None else 2 * self.half_life / len(gradients)
        step = partial(track, has_intercept=self.intercept, memory=memory)
        trackers = jax.vmap(step)(learner.trackers, gradients, moments)
        unit = jnp.where(learner.unit == 0, jnp.max(trackers.mean_square), learner.unit)
        learnt = sums._replace(lessons=jax.tree.map(jnp.zeros_like, sums.lessons))
        return Learner(trackers, learner.seen + seen, unit), learnt

    def fit(
        self, learner: Learner, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Projection:
        fit = self._fit(learner, sums, arm, rank)
        # An average of matrices that move has a higher rank than any of them.
        return _with_trend(fit, take(sums, arm)) if self.half_life is None else fit.unassuming()

    def soft_fit(self, learner: Learner, sums: Sums, arm: Any, rank: Any) -> Projection:
        fit = self._fit if self.half_life is not None else self.fit
        return fit(learner, sums, arm, rank).softened()

    def _fit(self, learner: Learner, sums: Sums, arm: Any, rank: Any) -> Projection:
        xp, (total, entries, moments, span, declared, *_) = namespace(sums), take(sums, arm)
        pulls, weight, squared_weight, intercept = moments
        entries, span, declared = (divide(part, weight**2) for part in (entries, span, declared))
        tau_squared, factors = span[0, -1, -1], learner.trackers.factors
        power = xp.asarray(self.weight_power)
        basis = xp.tensordot(span_basis(factors.matrix, power.dtype), factors.matrix, axes=1)
        isotropic = np.diag(np.arange(len(basis) + 1) < len(basis))
        plain_excess, span_excess = span - tau_squared * isotropic
        explained = xp.sum(basis * xp.tensordot(plain_excess[:-1, :-1], basis, axes=1), axis=0)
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
        coordinates = self.whitening or unchanged(total)
        own = take(factors, arm)
        return project(debiased, own, coordinates, rank, self.targets, dtype=power.dtype)


def _with_trend(fit: Projection, sums: Sums) -> Projection:
    """With a finding if the debiased terms rise or fall with time, in the tangent space."""
    (_, weight, squared_weight, _), (timed, cross, square) = sums.moments, sums.times
    centre, level = divide(timed, weight), sums.span[0, -1, -1]
    variance = square - 2 * centre * cross + centre**2 * level
    slope = divide(sums.timed - centre * sums.debiased, root(variance))
    arms = len(fit.debiased.basis)
    rounds = divide(weight**2, squared_weight) * arms
    statistic, degrees = fit.as_chi_squared(slope)
    evidence = fit.evidence.drifting(half_life_for(statistic, degrees, rounds, arms))
    return replace(fit, evidence=evidence)
