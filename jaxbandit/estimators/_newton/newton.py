"""The estimator for any contexts and any link, in memory of order k^2 an arm."""

from dataclasses import field, replace
from functools import partial
from typing import Any, ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..._core.checks import check_choice, check_count
from ..._core.pytree import STATIC, put_arm, pytree, select, take
from ..._core.status import Status, flag
from ..._links import LINKS
from ..._numerics.lapack import inverse
from ..._numerics.linalg import root, rows_times
from .._base import BLOCK, Estimator, Reliability, Round, Setup, check_weight_power, split_inputs
from .epoch import GROWTH, Arm, after_epoch, after_warm_up, unlearnt
from .expansion import Expansion, expand
from .fit import NewtonFit, fit_arm
from .frame import MAX_WHOLE, Frame, Layout, Model
from .selection import Offer, leads, selection_factor, winners_curse
from .shared import Candidates
from .step import cut

MAX_BYTES = 2**31


class Learner(NamedTuple):
    """Only `renew` changes it, so a whole epoch is matrix products."""

    arms: Arm
    epoch: Int32[Array, ""]
    """0 finds the centre, 1 finds the whitening, and every later one ends with a step."""
    end: Int32[Array, ""]
    """The round after which the epoch is over."""
    since: Int32[Array, ""]
    """The round at which the youngest arm was added."""


class Record(NamedTuple):
    """A round's w = 1{a = i} / p^gamma, and its reward."""

    weights: Float[Array, " arms"]
    reward: Float[Array, ""]
    offer: Offer | None


@pytree
class Newton(Estimator):
    """Weighted maximum likelihood of low rank, in one pass, for any contexts and any link.

    The mean reward is the link's inverse of <M, X> + b'z, where z holds a 1 and the covariates.
    Each arm keeps the score, the information and the sandwich's meat for the k = r (d1 + d2 - r)
    directions in which its fit can move, and takes one step of Newton's method an epoch.

    Attributes:
        link: `"identity"`, `"logit"` for rewards from 0 to 1, or `"log"` for counts.
        covariates: How many numbers come with each context, and enter the score unpenalised.
        weight_power: gamma, in the weight w = 1 / propensity^gamma. The default is 0 with
            `logged_by="self"`, and 1/2 otherwise.
        targets: Targets to ask for by their index.
        intercept: Whether each arm has an intercept.
        shared: Whether all arms share one matrix, and each has a context of its own.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Newton(link="logit"))
        State(Newton, shape=(8, 6), rank=2, arms=2)
    """

    assumes_isotropy: ClassVar[bool] = False
    refresh_every: ClassVar[int | None] = BLOCK

    link: str = field(default="identity", metadata=STATIC)
    covariates: int = field(default=0, metadata=STATIC)
    weight_power: Any = None
    targets: Float[Array, "targets rows columns"] | None = None
    intercept: bool = field(default=True, metadata=STATIC)
    shared: bool = field(default=False, metadata=STATIC)
    # `init` fills these in.
    rank: int = field(default=0, metadata=STATIC, kw_only=True)
    keeps_posterior: bool = field(default=False, metadata=STATIC, kw_only=True)

    @property
    def covariate_count(self) -> int:
        return self.covariates

    @property
    def reward_range(self) -> tuple[float, float]:
        return LINKS[self.link].reward_range

    def configured(self, setup: Setup) -> Self:
        check_choice("link", self.link, tuple(LINKS))
        own = setup.logged_by == "self"
        power = (0.0 if own else 0.5) if self.weight_power is None else self.weight_power
        check_weight_power(power)
        settings = replace(
            self,
            covariates=check_count("covariates", self.covariates, least=0),
            weight_power=power,
            targets=setup.matrices("targets", self.targets),
            intercept=bool(self.intercept),
            shared=bool(self.shared),
            rank=setup.rank,
            keeps_posterior=setup.samples_posterior,
        )
        models = 1 if self.shared else setup.arms
        size = 5 * models * settings._layout(setup.shape).parameters ** 2 * setup.dtype.itemsize
        if size > MAX_BYTES:
            raise ValueError(
                f'method="newton" would need {size / 2**30:,.1f} GiB of memory, and the limit is '
                f"{MAX_BYTES // 2**30}. Use a lower rank, or pool or crop the contexts."
            )
        return settings

    def init(
        self, start: Float[Array, "arms rows columns"], rank: int, key: PRNGKeyArray
    ) -> Learner:
        layout = self._layout(start.shape)

        def begin(matrix: Float[Array, "rows columns"]) -> Arm:
            (left, core, right), terms = (
                cut(layout, matrix, rank),
                jnp.zeros(layout.terms, start.dtype),
            )
            model = Model(Frame(left, right, jnp.zeros_like(matrix), terms), core, terms)
            return unlearnt(model, terms[0], self.keeps_posterior, layout)

        return Learner(jax.lax.map(begin, start), jnp.int32(0), jnp.int32(BLOCK), jnp.int32(0))

    def with_arm(
        self, old: tuple[Learner, Any], blank: tuple[Learner, Any], rounds: Int32[Array, ""]
    ) -> tuple[Learner, Any]:
        (learner, sums), first = super().with_arm(old, blank, rounds), take(old[0].arms, 0)
        # The warm-up is past, so the new arm takes its centre and whitening from the first one.
        layout, fresh = self._layout(first.matrix.shape), take(blank[0].arms.matrix, -1)
        frame, terms = first.model.frame, first.model.coefficients.at[1:].set(0)
        left, core, right = cut(
            layout, fresh, self.rank, [inverse(frame.left), inverse(frame.right)]
        )
        frame = frame._replace(left=frame.left @ left, right=frame.right @ right)
        new = unlearnt(Model(frame, core, terms), first.habits.origin, self.keeps_posterior, layout)
        end = jnp.minimum(learner.end, rounds + len(sums.pulls) * layout.parameters // 2)
        return Learner(
            put_arm(learner.arms, len(sums.pulls) - 1, new), learner.epoch, end, rounds
        ), sums

    def predict(self, learner: Learner, context: Array | Candidates) -> Float[Array, " arms"]:
        return jnp.asarray(LINKS[self.link].mean(self._scores(learner, context)))

    def posterior(
        self, learner: Learner, context: Array | Candidates, available: Array | None
    ) -> tuple[Array, Array] | None:
        if learner.arms.covariance is None:
            return None
        layout = self._layout(learner.arms.matrix.shape)
        if isinstance(context, Candidates):
            frame, covariance = take((learner.arms.model.frame, learner.arms.covariance), 0)

            def features(contexts: Array, covariates: Array) -> Array:
                return frame.features(layout, contexts, jnp.pad(covariates, ((0, 0), (1, 0))))

            return self._scores(learner, context), context.deviations(
                features, covariance, available
            )
        inputs = split_inputs(context[None], layout.shape, self.covariates)

        def deviation(frame: Frame, covariance: Array) -> Float[Array, ""]:
            features = frame.features(layout, *frame.centred(*inputs))[0]
            return root(features @ covariance @ features)

        deviations = jax.vmap(deviation)(learner.arms.model.frame, learner.arms.covariance)
        return self._scores(learner, context), deviations

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        return learner.arms.matrix

    def reliability(self, learner: Learner, scores: Float[Array, " arms"]) -> Reliability:
        return Reliability(jnp.min(learner.arms.readiness), learner.arms.squared_error)

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        played = (jnp.arange(len(learner.arms.matrix)) == observed.action) | self.shared
        offer = Offer(observed.scores, observed.action, jnp.ones_like(observed.scores))
        weights = played * observed.propensity**-self.weight_power
        return learner, Record(weights, observed.reward, offer if self.shared else None)

    def withhold(self, record: Record, available: Bool[Array, " arms"]) -> Record:
        offer = record.offer and record.offer._replace(offered=record.offer.offered * available)
        return record._replace(offer=offer)

    def settle(self, learner: Learner, records: Record) -> tuple[Learner, tuple[Arm, Record]]:
        return learner, (learner.arms, records)

    def accumulate(self, records: tuple[Arm, Record], contexts: Array) -> Expansion:
        arms, (weights, rewards, offers) = records
        layout = self._layout(arms.matrix.shape)
        contexts, covariates = split_inputs(contexts, layout.shape, self.covariates)
        block = partial(
            expand,
            layout,
            LINKS[self.link],
            contexts=contexts,
            covariates=covariates,
            rewards=rewards,
        )
        terms = jax.vmap(block)(arms.model, arms.habits, weights.T)
        if offers is None:
            return terms
        return terms._replace(leads=weights.T @ jax.vmap(partial(leads, LINKS[self.link]))(offers))

    def is_due(self, learner: Learner, rounds: Int32[Array, ""]) -> Bool[Array, ""]:
        return rounds >= learner.end

    def renew(
        self, learner: Learner, sums: Expansion, rounds: Int32[Array, ""]
    ) -> tuple[Learner, Expansion]:
        layout, link = self._layout(learner.arms.matrix.shape), LINKS[self.link]
        pooled = jax.tree.map(partial(jnp.sum, axis=0), sums)

        def renewed(old: tuple[Arm, Expansion]) -> tuple[Arm, Expansion]:
            first = (
                after_warm_up(layout, link, old[0], pooled),
                jax.tree.map(jnp.zeros_like, old[1]),
            )
            later = after_epoch(layout, link, *old, pooled, white=learner.epoch > 1)
            return select(learner.epoch == 0, first, later)

        arms, sums = jax.lax.map(renewed, (learner.arms, sums))
        # Epochs go by the rounds and not by an arm's pulls, so replications step together.
        age = rounds - learner.since
        length = jnp.maximum(len(sums.pulls) * layout.parameters // 2, age // GROWTH)
        return Learner(arms, learner.epoch + 1, rounds + length, learner.since), sums

    def fit(
        self, learner: Learner, sums: Expansion, arm: Int32[Array, ""], rank: Array | None
    ) -> NewtonFit:
        return self._fit(learner, sums, arm, rank, soft=False)

    def soft_fit(self, learner: Learner, sums: Expansion, arm: Array, rank: Any) -> NewtonFit:
        if self._layout(learner.arms.matrix.shape).has_probe:
            raise ValueError(
                f'With method="newton", rank="soft" takes contexts of up to {MAX_WHOLE} entries: '
                "for larger ones it keeps no sums beyond the rank. Give the log to analyze."
            )
        return self._fit(learner, sums, arm, rank, soft=True)

    def _fit(
        self, learner: Learner, sums: Expansion, arm: Array, rank: Array | None, soft: bool
    ) -> NewtonFit:
        layout, link = self._layout(learner.arms.matrix.shape), LINKS[self.link]
        model, arms = take(learner.arms.model, arm), len(sums.pulls)
        fit = fit_arm(layout, link, model, take(sums, arm), rank, arms, soft)
        power = jnp.asarray(self.weight_power)
        status = fit.evidence.status | flag(Status.INVALID_SETTING, ~((power >= 0) & (power <= 1)))
        covariance = fit.covariance * selection_factor(layout, learner.arms, sums, arm)
        evidence = fit.evidence._replace(status=status)
        if self.shared and self.intercept:
            # Moving by half, and adding that half to the standard error, covers at either end.
            half = winners_curse(layout, take(sums, arm)) / 2
            model = fit.model._replace(coefficients=fit.model.coefficients.at[0].add(half))
            fit = replace(fit, model=model)
            covariance = covariance.at[layout.entries, layout.entries].add(half**2)
        return replace(fit, covariance=covariance, evidence=evidence, targets=self.targets)

    def _layout(self, shape: tuple[int, ...]) -> Layout:
        return Layout((shape[-2], shape[-1]), self.rank, 1 + self.covariates, self.intercept)

    def _scores(self, learner: Learner, context: Array | Candidates) -> Float[Array, " arms"]:
        arms = learner.arms
        if isinstance(context, Candidates):
            return context.scores(arms.matrix[0], arms.coefficients[0])
        context, terms = split_inputs(context, arms.matrix.shape[1:], self.covariates)
        return (
            rows_times(arms.matrix.reshape(len(arms.matrix), -1), context.ravel())
            + arms.coefficients @ terms
        )
