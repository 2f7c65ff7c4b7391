"""The estimator for any contexts and any link: the likelihood fit, fed by running sums."""

import math
from dataclasses import field, replace
from functools import cache, partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..._core.arrays import namespace
from ..._core.checks import check_choice, check_count
from ..._core.loops import fixed, in_turn
from ..._core.pytree import STATIC, pytree, take, take_arm
from ..._core.status import Status, flag
from ..._likelihood.frame import MAX_WHOLE, Frame, Layout, Point, plain_point
from ..._links import LINKS
from ..._numerics.factors import completed
from ..._numerics.linalg import long_sum, root, scores_of
from ..._numerics.sides import Ranked, is_tensor, unfolded
from ..._numerics.spectral import decompose, leading_subspaces
from ..._numerics.summation import ages_after
from ..._numerics.tucker import factorised
from .._base import (
    BLOCK,
    Estimator,
    Reliability,
    Round,
    Setup,
    block_for,
    check_half_life,
    check_weight_power,
    for_each_start,
    split_inputs,
)
from .change import changes, watching
from .epoch import GROWTH, Arm, after_epoch, at_first_pull, unlearnt
from .fit import NewtonFit, fit_arm
from .selection import Offer, leads
from .shared import Candidates
from .sums import Memory, Sums, expand

MAX_BYTES = 2**31

WORKING_COPIES = 10, 16
"""Matrices as large as H that a step or a question holds at once: for each arm, and besides."""


_layout = cache(Layout)
"""A layout keeps the indices that it has worked out."""


class Learner(NamedTuple):
    """Its models change only in `renew`, so a whole epoch is matrix products."""

    arms: Arm
    end: Int32[Any, ""]
    """The round after which the epoch is over."""
    since: Int32[Any, ""]
    """The round at which the youngest arm came, or that the learner remembers back to."""


class Record(NamedTuple):
    """A round, with its w = 1{a = i} / p^gamma."""

    weights: Float[Array, " arms"]
    context: Float[Array, "more_rows columns"]
    reward: Float[Array, ""]
    residual: Float[Array, ""]
    offer: Offer | None


@pytree
class Newton(Estimator):
    """Weighted maximum likelihood of low rank, in one pass, for any contexts and any link.

    The mean reward is the link's inverse of <M, X> + b'z, where z holds a 1 and the covariates.
    Each arm keeps the score, the information and the sandwich's meat, and moves once an epoch.

    Attributes:
        link: `"identity"`, `"logit"` for rewards from 0 to 1, or `"log"` for counts.
        covariates: How many numbers come with each context, and enter the score unpenalised.
        weight_power: gamma, in the weight w = 1 / propensity^gamma. The default is 0, but 1/2 with
            `logged_by="other"`, or with a half-life and a matrix for each arm.
        targets: Targets to ask for by their index.
        intercept: Whether each arm has an intercept.
        shared: Whether all arms share one matrix, and each has a context of its own.
        whole: Whether the sums are kept for all entries, or only for the k = r (d1 + d2 - r)
            directions in which the fit can move. The default is all, up to 400 entries.
        half_life: The rounds after which a round's weight has halved. By default it never does.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Newton(link="logit"))
        State(Newton, shape=(8, 6), rank=2, arms=2)
    """

    assumes_isotropy: ClassVar[bool] = False
    stands_still: ClassVar[bool] = True
    refresh_every: ClassVar[int | None] = BLOCK
    fits_on_host: ClassVar[bool] = True
    renews_on_host: ClassVar[bool] = True

    link: str = field(default="identity", metadata=STATIC)
    covariates: int = field(default=0, metadata=STATIC)
    weight_power: Any = None
    targets: Float[Array, "targets rows columns"] | None = None
    intercept: bool = field(default=True, metadata=STATIC)
    shared: bool = field(default=False, metadata=STATIC)
    whole: bool | None = field(default=None, metadata=STATIC)
    half_life: Any = None
    # `init` fills these in.
    rank: Ranked = field(default=0, metadata=STATIC, kw_only=True)
    keeps_posterior: bool = field(default=False, metadata=STATIC, kw_only=True)

    @property
    def covariate_count(self) -> int:
        return self.covariates

    @property
    def reward_range(self) -> tuple[float, float]:
        return LINKS[self.link].reward_range

    def configured(self, setup: Setup) -> Self:
        check_choice("link", self.link, tuple(LINKS))
        # A policy that follows a change would tilt the average towards the times that it favoured.
        settles = setup.logged_by == "self" and (self.half_life is None or self.shared)
        power = (0.0 if settles else 0.5) if self.weight_power is None else self.weight_power
        check_weight_power(power)
        check_half_life(self.half_life)
        settings = replace(
            self,
            covariates=check_count("covariates", self.covariates, least=0),
            weight_power=power,
            targets=setup.matrices("targets", self.targets),
            intercept=bool(self.intercept),
            shared=bool(self.shared),
            whole=math.prod(setup.shape) <= MAX_WHOLE if self.whole is None else bool(self.whole),
            rank=setup.rank,
            keeps_posterior=setup.samples_posterior,
        )
        models, layout = 1 if self.shared else setup.arms, settings.layout(setup.shape)
        copies = WORKING_COPIES[0] * models + WORKING_COPIES[1]
        if (size := copies * layout.size**2 * setup.dtype.itemsize) > MAX_BYTES:
            cure = "Newton(whole=False)" if settings.whole else "a lower rank"
            raise ValueError(
                f"{models} matrices of {' x '.join(map(str, setup.shape))} would need "
                f"{size / 2**30:,.1f} GiB of memory, and the limit is {MAX_BYTES // 2**30}. "
                f"Use {cure}, or pool or crop the contexts."
            )
        return settings

    def period(self, parameters: int) -> int:
        return block_for(parameters)

    def init(
        self, start: Float[Array, "arms rows columns"], rank: Any, key: PRNGKeyArray
    ) -> Learner:
        layout = self.layout(start.shape)
        terms = jnp.zeros(layout.terms, start.dtype)

        def begin(matrix: Float[Array, "rows columns"]) -> Arm:
            if is_tensor(layout.shape):
                matrix, directions = factorised(rank, matrix, key)
                bases = tuple(completed(x.T, len(x)) for x in directions)
            else:
                decomposition = decompose(matrix)
                matrix = leading_subspaces(matrix, decomposition, rank).core(matrix)
                bases = decomposition[::2]
            point = plain_point(matrix, terms, jnp.zeros_like(matrix), terms)
            if not layout.whole:
                frame = point.frame.with_bases(bases)
                point = Point(frame, layout.join(frame.core(matrix), terms))
            return unlearnt(layout, point, self.keeps_posterior)

        # A start is kept until the arms have pulls enough for fits of their own.
        end = jnp.where(jnp.any(start != 0), len(start) * layout.parameters(rank), BLOCK)
        return Learner(for_each_start(begin, start), end.astype(jnp.int32), jnp.int32(0))

    def with_arm(
        self, old: tuple[Learner, Any], blank: tuple[Learner, Any], rounds: Int32[Array, ""]
    ) -> tuple[Learner, Any]:
        learner, sums = super().with_arm(old, blank, rounds)
        soon = rounds + self._shortest_epoch(learner.arms, sums.every)
        return Learner(learner.arms, jnp.minimum(learner.end, soon), rounds), sums

    def predict(self, learner: Learner, context: Array | Candidates) -> Float[Array, " arms"]:
        return jnp.asarray(LINKS[self.link].mean(self._scores(learner, context)))

    def posterior(
        self, learner: Learner, context: Array | Candidates, available: Array | None
    ) -> tuple[Array, Array] | None:
        if learner.arms.covariance is None:
            return None
        layout = self.layout(learner.arms.matrix.shape)
        if isinstance(context, Candidates):
            frame, covariance = take((learner.arms.point.frame, learner.arms.covariance), 0)

            def features(contexts: Array, covariates: Array) -> Array:
                return frame.features(layout, contexts, jnp.pad(covariates, ((0, 0), (1, 0))))

            return self._scores(learner, context), context.deviations(
                features, covariance, available
            )
        inputs = split_inputs(context[None], layout.shape, self.covariates)

        def deviation(frame: Frame, covariance: Array) -> Float[Array, ""]:
            features = frame.features(layout, *frame.centred(*inputs))[0]
            return root(features @ covariance @ features)

        deviations = jax.vmap(deviation)(learner.arms.point.frame, learner.arms.covariance)
        return self._scores(learner, context), deviations

    def for_deciding(self, learner: Learner) -> Any:
        read = {"matrix", "coefficients", *["point", "covariance"] * self.keeps_posterior}
        return Learner(learner.arms._replace(**dict.fromkeys({*Arm._fields} - read)), None, None)

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        return learner.arms.matrix

    def reliability(self, learner: Learner, scores: Float[Array, " arms"]) -> Reliability:
        return Reliability(jnp.min(learner.arms.readiness), learner.arms.squared_error)

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        played = (jnp.arange(len(learner.arms.matrix)) == observed.action) | self.shared
        offer = Offer(observed.scores, observed.action, jnp.ones_like(observed.scores))
        weights = played * observed.weight * observed.propensity**-self.weight_power
        offer = offer if self.shared else None
        return learner, Record(weights, observed.context, observed.reward, observed.residual, offer)

    def withhold(self, record: Record, available: Bool[Array, " arms"]) -> Record:
        offer = record.offer and record.offer._replace(offered=record.offer.offered * available)
        return record._replace(offer=offer)

    def settle(self, learner: Learner, records: Record) -> tuple[Learner, tuple[Arm, Record]]:
        layout = self.layout(learner.arms.matrix.shape)

        def greeted(arm: Arm, weights: Float[Array, " block"]) -> Arm:
            context, reward = take_arm((records.context, records.reward), jnp.argmax(weights > 0))
            inputs = *split_inputs(context, layout.shape, self.covariates), reward
            first, due = at_first_pull(layout, LINKS[self.link], arm, *inputs), jnp.any(weights > 0)
            return jax.tree.map(
                lambda new, old: old if new is old else jnp.where(due & (arm.age <= 0), new, old),
                first,
                arm,
            )

        def watched(arm: Arm, played: Bool[Array, " block"]) -> Arm:
            model, seen = (arm.matrix, arm.point.frame.centre), (contexts, records.residual, ages)
            return arm._replace(vigil=fixed(watching(arm.vigil, *model, played, *seen)))

        contexts, played = records.context[:, : layout.shape[0]], records.weights.T > 0
        ages = ages_after(jnp.any(played, axis=0), contexts.dtype)
        arms = jax.vmap(watched)(jax.vmap(greeted)(learner.arms, records.weights.T), played)
        return learner._replace(arms=arms), (arms, records)

    def accumulate(self, records: tuple[Arm, Record], contexts: Array) -> Memory:
        arms, (weights, _, rewards, _, offers) = records
        layout = self.layout(arms.matrix.shape)
        contexts, covariates = split_inputs(contexts, layout.shape, self.covariates)
        # A round adds only to its own arm's sums, so one centred copy serves them all.
        frames, played = arms.point.frame, jnp.argmax(weights, axis=1)
        centred = contexts - frames.centre[played], covariates - frames.covariate_centre[played]
        block = partial(expand, layout, LINKS[self.link], *centred, rewards)
        terms = jax.vmap(block)(arms.point, arms.habits, weights.T)
        if offers is not None:
            lead = weights.T @ jax.vmap(partial(leads, LINKS[self.link]))(offers)
            terms = terms._replace(leads=lead)
        if layout.whole:
            return Memory(terms, terms._replace(meat=None))
        cells = long_sum(unfolded(contexts != 0, 0).astype(weights.dtype))
        return Memory(terms._replace(crowded=weights.T @ (cells > 1)), None)

    def faded(self, sums: Memory, share: Float[Array, ""]) -> Memory:
        return Memory(sums.every.discounted(share), sums.recent and sums.recent.discounted(share))

    def is_due(self, learner: Learner, rounds: Int32[Array, ""]) -> Bool[Array, ""]:
        changed = jnp.any(changes(learner.arms.vigil) > 0)
        return (rounds >= learner.end) | changed | _has_newcomer(learner.arms)

    def renew(self, learner: Learner, sums: Memory, rounds: Any) -> tuple[Learner, Memory]:
        layout, link = self.layout(learner.arms.matrix.shape), LINKS[self.link]
        xp, (arms, _, since), recent = namespace(sums), learner, sums.recent or sums.every
        total = xp.sum(recent.rewards[:, 0] + recent.weight * arms.habits.origin)
        level = link.level(total, xp.maximum(xp.sum(recent.weight), 1))
        change, since = changes(arms.vigil), xp.where(_has_newcomer(arms), rounds, since)
        step = partial(after_epoch, layout, link, self.rank, level)
        arms, sums = in_turn(lambda old: step(*old), (arms, sums, change))

        # Epochs go by the rounds and not by an arm's pulls, so replications step together.
        held = xp.sum((sums.recent or sums.every).effective).astype(xp.int32)
        since = xp.where(xp.any(change > 0), xp.maximum(rounds - held, since), since)
        span = rounds - since
        if self.half_life is not None:
            span = xp.minimum(span, 2 * self.half_life).astype(xp.int32)
        length = xp.maximum(self._shortest_epoch(arms, sums.every), span // GROWTH)
        return Learner(arms, rounds + length, since), sums

    def fit(self, learner: Learner, sums: Memory, arm: Any, rank: Any) -> Any:
        return self._fit(learner, sums, arm, rank, soft=False)

    def soft_fit(self, learner: Learner, sums: Memory, arm: Any, rank: Any) -> Any:
        return self._fit(learner, sums, arm, rank, soft=True)

    def _fit(self, learner: Learner, sums: Memory, arm: Any, rank: Any, soft: bool) -> NewtonFit:
        layout, link = self.layout(learner.arms.matrix.shape), LINKS[self.link]
        power = namespace(sums).asarray(self.weight_power)
        word = rank, soft, self.half_life is None
        fit = fit_arm(layout, link, self.rank, learner.arms, sums.every, arm, *word, power.dtype)
        status = fit.evidence.status | flag(Status.INVALID_SETTING, ~((power >= 0) & (power <= 1)))
        return replace(fit, evidence=fit.evidence._replace(status=status), targets=self.targets)

    def layout(self, shape: tuple[int, ...]) -> Layout:
        """Which sums are kept, for contexts of this shape."""
        shape = tuple(shape[-max(np.size(self.rank), 2) :])
        width = shape if self.whole else self.rank
        return _layout(shape, width, 1 + self.covariates, self.intercept)

    def _shortest_epoch(self, arms: Arm, sums: Sums) -> Int32[Array, ""]:
        """Half a pull for each parameter, of the arms that have been played or of two."""
        xp = namespace(sums)
        played = xp.maximum(xp.sum(sums.pulls > 0, dtype=xp.int32), min(len(arms.age), 2))
        return played * self.layout(arms.matrix.shape).parameters(self.rank) // 2

    def _scores(self, learner: Learner, context: Array | Candidates) -> Float[Array, " arms"]:
        arms = learner.arms
        if isinstance(context, Candidates):
            return context.scores(arms.matrix[0], arms.coefficients[0])
        context, terms = split_inputs(context, arms.matrix.shape[1:], self.covariates)
        return scores_of(context, arms.matrix) + arms.coefficients @ terms


def _has_newcomer(arms: Arm) -> Bool[Array, ""]:
    """Whether an arm has just had its first pull, while epochs may have grown long for others."""
    return (arms.age == 1).any() & (arms.age > GROWTH).any()


@pytree
class Gram(Newton):
    """`Newton` with sums for all entries at any size, and the weight power 1/2.

    Under the identity link its sums are exact: the estimate is that of weighted least squares.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Gram(intercept=False))
        State(Gram, shape=(8, 6), rank=2, arms=2)
    """

    weight_power: Any = 0.5
    whole: bool | None = field(default=True, metadata=STATIC)
