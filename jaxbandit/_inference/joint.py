"""The fit of several arms at once, of which every question is asked, online or from a log."""

import abc
import math
from dataclasses import replace
from functools import partial, reduce
from operator import or_
from typing import Any, NamedTuple, cast

import jax
from jaxtyping import Array, Float, Int, Int32

from .._core.arrays import namespace
from .._core.loops import fixed, for_each
from .._core.pytree import pytree, take
from .._core.status import Status, flag
from .._links import Link
from ..estimators._base import Fit
from ..estimators._debiased.projection import Projection
from ..estimators._newton.fit import NewtonFit
from .estimate import Estimate, bounded, from_variance

Arms = Int[Array, " asked"] | Any
"""One arm of a fit, or an arm and the baseline that is subtracted from it."""


class Functional(NamedTuple):
    """The sum over `arms` of <M_arm, target> + b_arm' covariates. What is None counts as zero."""

    arms: Arms
    targets: Float[Array, "asked *stack rows columns"] | None = None
    covariates: Float[Array, "asked *stack terms"] | None = None

    def stack(self, sides: int) -> tuple[int, ...]:
        """How many functionals there are, for contexts with so many sides."""
        _, targets, covariates = cast(Any, self)
        return covariates.shape[1:-1] if targets is None else targets.shape[1:-sides]


class JointFit(abc.ABC):
    """Estimates for all arms, and the variance of any linear function of them, across arms too.

    Arm a's score is <matrices[a], X> + coefficients[a]' z, where z holds a 1 and the covariates.
    A subclass supplies those and two variances, as NumPy's arrays or JAX's. The questions follow.
    """

    status: Int32[Array, " arms"]
    level_status: Any = None
    """For each arm, further findings that spoil only the answers which involve its intercept."""
    degrees_of_freedom: Float[Array, " arms"] | None = None
    inflation: Any = None
    """For rounds that depend on each other, the factor on variances: without and with a level."""

    @property
    @abc.abstractmethod
    def matrices(self) -> Float[Array, "arms rows columns"]: ...

    @property
    @abc.abstractmethod
    def coefficients(self) -> Float[Array, "arms terms"]: ...

    @abc.abstractmethod
    def variance(self, functional: Functional, form: str = "tangent") -> Float[Array, "*stack"]:
        """The variance of a functional's estimate. Infinity means that it is not identified."""

    @abc.abstractmethod
    def entry_variances(self, arms: Arms) -> Float[Array, "rows columns"]:
        """`variance` for each entry of a matrix, or of a difference, without building targets."""

    @abc.abstractmethod
    def discrepancy(self, arms: Arms) -> tuple[Any, Any]:
        """A statistic that is chi-squared if two arms have one matrix, and its degrees."""

    @property
    @abc.abstractmethod
    def ranks(self) -> Int32[Array, " arms"]: ...

    @property
    @abc.abstractmethod
    def sample_sizes(self) -> Float[Array, " arms"]:
        """How many independent rounds or units each arm's variances rest on, in effect."""

    def estimate(self, arms: Arms, value: Array, variance: Array, level: Any = False) -> Estimate:
        """A value about some arms, with the findings about each, and about its `level` if asked."""
        status = reduce(or_, self.status[arms])
        if self.level_status is not None:
            status = status | reduce(or_, self.level_status[arms]) * level
        if self.inflation is not None:
            variance = variance * self.inflation[1 * level]
        degrees = None if self.degrees_of_freedom is None else self.degrees_of_freedom[arms].min()
        return from_variance(value, variance, status, degrees)

    def target(self, arms: Arms, targets: Array, form: str = "tangent") -> Estimate:
        """<M, T> for each T."""
        value = inner_products(targets, contrasted(self.matrices[arms]))
        functional = Functional(arms, signed(arms, targets))
        return self.estimate(arms, value, self.variance(functional, form))

    def entries(self, arms: Arms) -> Estimate:
        """Every entry of M."""
        return self.estimate(arms, contrasted(self.matrices[arms]), self.entry_variances(arms))

    def combination(self, arms: Arms, weights: Float[Any, "*stack terms"]) -> Estimate:
        """Weighted sums of the intercept, which is term 0, and the covariates' coefficients."""
        variance = self.variance(Functional(arms, covariates=signed(arms, weights)))
        value = weights @ contrasted(self.coefficients[arms])
        return self.estimate(arms, value, variance, weights[..., 0] != 0)

    def scores(self, arms: Arms, contexts: Any, covariates: Any) -> Float[Array, "asked n"]:
        """Each arm's score for a stack of rounds."""
        sides = tuple(range(1, contexts.ndim))
        products = namespace(self.status).tensordot(self.matrices[arms], contexts, (sides, sides))
        return products + self.coefficients[arms] @ covariates.T

    def prediction(self, arms: Arms, contexts: Any, covariates: Any, link: Link) -> Estimate:
        """The mean reward for a stack of rounds, with its variance by the delta method."""
        scores: Any = self.scores(arms, contexts, covariates)
        slopes: Any = signed(arms, 1.0)[:, None] * link.slope(scores)
        gradient = (slopes[..., *[None] * (x.ndim - 1)] * x for x in (contexts, covariates))
        variance = self.variance(Functional(arms, *gradient))
        found = self.estimate(arms, contrasted(link.mean(scores)), variance, True)
        found = replace(found, link=link.name) if len(arms) == 1 else found
        return bounded(found, link.reward_range, lead=len(arms) == 2)


def inner_products(targets: Float[Any, "*stack rows columns"], matrix: Any) -> Float[Any, "*stack"]:
    return namespace(targets, matrix).tensordot(targets, matrix, matrix.ndim)


def contrasted(values: Any) -> Any:
    """The arm's value, less the baseline's if there is one."""
    return values[0] - values[1] if len(values) == 2 else values[0]


def signed(arms: Arms, weights: Any) -> Any:
    """The weights for the arm, and their negative for the baseline if there is one."""
    return namespace(weights).stack([weights, -weights][: len(arms)])


@pytree
class IndependentArms(JointFit):
    """Each arm's own `estimators.Fit`, stacked. No round informs two arms, so variances add."""

    fits: Fit
    status: Int32[Array, " arms"]
    level_status: Any = None
    inflation: Any = None
    found: Any = None
    """The state's `Findings`."""

    @property
    def matrices(self) -> Float[Array, "arms rows columns"]:
        return for_each(lambda fit: fit.matrix, self.fits)

    @property
    def coefficients(self) -> Float[Array, "arms terms"]:
        if isinstance(self.fits, NewtonFit):
            return for_each(lambda fit: fit.estimated.coefficients, self.fits)
        return for_each(lambda fit: fit.intercept()[0], self.fits)[:, None]

    @property
    def ranks(self) -> Int32[Array, " arms"]:
        return self.fits.evidence.rank

    @property
    def sample_sizes(self) -> Float[Array, " arms"]:
        return self.fits.evidence.effective_observations

    def discrepancy(self, arms: Arms) -> tuple[Any, Any]:
        own, other = (take(fixed(self.fits), arm) for arm in arms)
        return own.discrepancy(other)

    def target(self, arms: Arms, targets: Array, form: str = "tangent") -> Estimate:
        return self._with_doubts(super().target(arms, targets, form), arms, targets)

    def _with_doubts(self, estimate: Estimate, arms: Arms, targets: Array) -> Estimate:
        if not isinstance(self.fits, Projection):
            return estimate
        doubts = for_each(lambda fit: fit.doubts(targets), take(self.fits, arms))
        xp = namespace(doubts)
        doubts = xp.where(xp.isfinite(estimate.stderr), reduce(or_, doubts), 0)
        return replace(estimate, status=estimate.status | doubts)

    def variance(self, functional: Functional, form: str = "tangent") -> Float[Array, "*stack"]:
        def of_one(fit: Any, target: Array | None, weights: Array | None) -> Array:
            if weights is None:
                return fit.variance(target, form)
            if target is None:
                return weights[0] ** 2 * fit.intercept()[1]
            return weights[0] ** 2 * fit.score_variance(target / weights[0])

        def of_arm(fit: Any, targets: Array | None, weights: Array | None) -> Array:
            if isinstance(fit, NewtonFit):
                return fit.variances(targets, weights, form)
            return for_each(partial(of_one, fit), targets, weights)

        arms, targets, covariates = functional
        stack = functional.stack(self.matrices.ndim - 1)
        if not math.prod(stack):
            return namespace(self.status).zeros(stack, self.matrices.dtype)
        flat = jax.tree.map(
            lambda x: x.reshape(len(arms), math.prod(stack), *x.shape[1 + len(stack) :]),
            (targets, covariates),
        )
        variances = for_each(of_arm, take(self.fits, arms), *flat)
        return _total(variances).reshape(stack)

    def entry_variances(self, arms: Arms) -> Float[Array, "rows columns"]:
        return _total(for_each(lambda fit: fit.entry_variances(), take(self.fits, arms)))

    def declared(self, arms: Arms, targets: Array, index: Int32[Array, "*stack"], form: str) -> Any:
        """<M, T> for targets that were declared to `init`, with their online variance."""
        variances = for_each(lambda fit: fit.declared_variances(form), take(self.fits, arms))
        value = inner_products(targets[index], contrasted(self.matrices[arms]))
        absent = flag(Status.INVALID_SETTING, (index < 0) | (index >= len(targets)))
        found = replace(self, status=self.status[..., *[None] * absent.ndim] | absent)
        found = found.estimate(arms, value, _total(variances)[index])
        return self._with_doubts(found, arms, targets[index])


def _total(variances: Float[Array, "asked ..."]) -> Array:
    """The sum, or 0, which means no information, if any arm has none."""
    return namespace(variances).where((variances > 0).all(axis=0), variances.sum(axis=0), 0)
