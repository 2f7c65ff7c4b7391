"""What the driver and the inference functions ask of an estimator."""

import abc
import math
from collections.abc import Callable
from functools import partial
from typing import Any, ClassVar, NamedTuple, Protocol, Self

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from .._core.arrays import namespace
from .._core.checks import check_finite, check_shape, check_value
from .._core.loops import fixed
from .._core.pytree import as_array, copied_into
from .._core.status import NO_INTERVAL, Status, flag, has
from .._likelihood.fit import Solution
from .._numerics.rank import Kept, noise_to_signal
from .._numerics.sides import Ranked, Shape

BLOCK, LONG_BLOCK = 25, 100
"""Rounds whose contexts are added to the sums at once. A learner moves only between blocks."""

MIN_PULLS = 10
"""An arm with fewer pulls gets no finite interval."""

MIN_EFFECTIVE = 30
"""An arm with fewer effective observations is flagged."""


class Setup(NamedTuple):
    """What `init` knows of an experiment, apart from its method."""

    shape: Shape
    rank: Ranked
    arms: int
    dtype: jnp.dtype
    logged_by: str
    has_start: bool
    samples_posterior: bool = False

    def matrices(self, name: str, values: Any, count: int | None = None) -> Any:
        """A stack of finite matrices that are shaped like a context. None stays None."""
        if values is not None:
            values = as_array(values, self.dtype)
            check_shape(name, values, (count, *self.shape))
            check_finite(name, values)
        return values


def check_weight_power(power: Any) -> None:
    """Refuse a concrete gamma, in the weight 1 / propensity^gamma, outside [0, 1]."""
    check_value("weight_power", power, lambda x: (x >= 0) & (x <= 1), "in [0, 1]")


def check_half_life(half_life: Any) -> None:
    """Refuse a concrete half-life that is shorter than a learner's step."""
    if half_life is not None:
        expected = f"a number of rounds from {BLOCK} up, or None"
        check_value("half_life", half_life, lambda x: (x >= BLOCK) & (x < math.inf), expected)


def block_for(parameters: int) -> int:
    """A learner with many parameters gains little from a short block, and a move costs it more."""
    return LONG_BLOCK if parameters >= 2 * LONG_BLOCK else BLOCK


def for_each_start(begin: Callable[..., Any], start: Any, *others: Any) -> Any:
    """`vmap` over the arms. If NumPy holds a start of zeros, one matrix serves them all."""
    if isinstance(start, np.ndarray) and not start.any():
        return jax.vmap(partial(begin, start[0]), axis_size=len(start))(*others)
    return jax.vmap(begin)(start, *others)


def join_inputs(
    contexts: Float[Any, "*n rows columns"], covariates: Float[Any, "*n count"]
) -> Float[Any, "*n more_rows columns"]:
    """Covariates travel in further rows of their context, so the driver checks and pads both."""
    xp, (*stack, count) = namespace(contexts, covariates), covariates.shape
    row = contexts.shape[len(stack) + 1 :]
    rows = -(-count // math.prod(row))
    padded = xp.pad(covariates, [(0, 0)] * len(stack) + [(0, rows * math.prod(row) - count)])
    return xp.concatenate([contexts, padded.reshape(*stack, rows, *row)], len(stack))


def split_inputs(
    inputs: Float[Array, "*n more_rows columns"], shape: tuple[int, ...], count: int
) -> tuple[Float[Array, "*n rows columns"], Float[Array, "*n terms"]]:
    """The contexts that `join_inputs` was given, and z: a 1 and then the covariates."""
    stack = inputs.shape[: -len(shape)]
    contexts, rows = (inputs[*[slice(None)] * len(stack), x] for x in np.s_[: shape[0], shape[0] :])
    covariates = jax.lax.collapse(rows, len(stack))[..., :count]
    return contexts, jnp.concatenate([jnp.ones((*stack, 1), inputs.dtype), covariates], -1)


class Round(NamedTuple):
    """One accepted round. `scores` are the predictions from before it; `t` counts from 1."""

    context: Float[Array, "rows columns"]
    action: Int32[Array, ""]
    reward: Float[Array, ""]
    propensity: Float[Array, ""]
    scores: Float[Array, " arms"]
    residual: Float[Array, ""]
    t: Float[Array, ""]
    weight: Float[Array, ""] | float = 1.0
    """Under a half-life, what is left of the round's weight at the end of its block."""


class Reliability(NamedTuple):
    """How far the learner can be trusted, for the optimal value's sake."""

    weight: Float[Array, ""]
    """The weight of the next round."""
    squared_errors: Float[Array, " arms"]
    """A generous guess at the mean squared error of each arm's score."""


class Evidence(NamedTuple):
    """What an arm's fit found about its own validity."""

    status: Int32[Array, ""]
    rank: Int32[Array, ""]
    effective_observations: Float[Array, ""]
    noise_to_signal: Float[Array, ""]
    fit_p_value: Float[Array, ""] | None = None
    """Of a test of the rank against any higher one, if the estimator has such a test."""
    share: Float[Array, ""] | None = None
    """Of what lies beyond the rank, how much the estimate keeps: at 1 it assumes no rank."""
    half_life: Float[Array, ""] | None = None
    """One that would suit, if the matrix moves; or 0."""

    def drifting(self, half_life: Float[Any, ""]) -> "Evidence":
        half_life = namespace(half_life).where(has(self.status, NO_INTERVAL), 0, fixed(half_life))
        return self._replace(
            status=self.status | flag(Status.DRIFT, half_life > 0), half_life=half_life
        )


def likelihood_evidence(solution: Solution, kept: Kept, effective: Any, rarity: Any) -> Evidence:
    """That of the likelihood fit, on rounds that are each worth `rarity` of a common event."""
    few = effective * rarity < MIN_EFFECTIVE + 2 * solution.parameters(kept)
    status = flag(Status.FEW_OBSERVATIONS, few) | flag(Status.RANK_TOO_LOW, solution.refuted)
    noise = noise_to_signal(solution.weakest, solution.sample.variances.shape, solution.rank)
    rank = namespace(noise).asarray(solution.rank, "int32")
    return Evidence(status, rank, effective, noise, solution.p_value, kept.share)


class Fit(Protocol):
    """One arm's estimate, in the user's coordinates. An infinite variance means not identified."""

    @property
    def matrix(self) -> Float[Array, "rows columns"]: ...

    @property
    def evidence(self) -> Evidence: ...

    def intercept(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """The intercept and its variance."""
        ...

    def variance(self, target: Float[Array, "rows columns"], form: str) -> Float[Array, ""]:
        """The variance of <matrix, target>."""
        ...

    def entry_variances(self) -> Float[Array, "rows columns"]:
        """The variance of every entry."""
        ...

    def declared_variances(self, form: str) -> Float[Array, " targets"]:
        """The variances of the targets that were declared to `init`."""
        ...

    def discrepancy(self, other: Self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """A statistic that is chi-squared if another arm has this matrix, and its degrees."""
        ...


class Estimator(abc.ABC):
    """A method's settings, as a pytree, with pure functions over its learner and its sums.

    The learner is any pytree that moves round by round. The sums are any pytree of arrays that
    blocks of rounds add to. The driver skips bad rounds and keeps the sums from drifting.
    docs/extending.md has a whole estimator as an example.
    """

    assumes_isotropy: ClassVar[bool] = True
    """Whether `diagnose` should hold the contexts to mean 0 and identity covariance."""

    skips_wild_values: ClassVar[bool] = True
    """Whether the driver skips a round with a value far beyond all earlier ones."""

    stands_still: ClassVar[bool] = False
    """Whether `learn` leaves the learner as it is, so that a block is played all at once."""

    refresh_every: ClassVar[int | None] = None
    """If set, a multiple of `BLOCK`: `renew` is called after every so many rounds, if `is_due`."""

    renews_on_host: ClassVar[bool] = False
    """Whether `renew` also takes NumPy's arrays and gives sums, and is quicker so."""

    fits_on_host: ClassVar[bool] = False
    """Whether `fit` also takes NumPy's arrays, so that an eager question compiles nothing."""

    intercept: bool
    """Whether the arms have intercepts."""

    targets: Float[Array, "targets rows columns"] | None
    """The targets declared up front."""

    half_life: Any = None
    """In rounds. An estimator that has one weights by `Round.weight`, and supplies `faded`."""

    corrected: Any = False
    """Whether it undoes the policy's choice of contexts by other means than weights."""

    @property
    def covariate_count(self) -> int:
        """How many covariates come with each context."""
        return 0

    @property
    def reward_range(self) -> tuple[float, float]:
        """A round whose reward is outside these bounds is skipped."""
        return -math.inf, math.inf

    @abc.abstractmethod
    def init(self, start: Float[Array, "arms rows columns"], rank: Any, key: PRNGKeyArray) -> Any:
        """The learner. `start` is zero if the user gave none."""

    @abc.abstractmethod
    def predict(self, learner: Any, context: Float[Array, "rows columns"]) -> Float[Array, " arms"]:
        """Each arm's score."""

    @abc.abstractmethod
    def matrices(self, learner: Any) -> Float[Array, "arms rows columns"]:
        """The learner's own matrices."""

    @abc.abstractmethod
    def learn(self, learner: Any, observed: Round) -> tuple[Any, Any]:
        """The learner after a round, and a small record of it for `accumulate`."""

    @abc.abstractmethod
    def accumulate(self, records: Any, contexts: Float[Array, "block rows columns"]) -> Any:
        """What a block adds to the sums. A skipped round's record is zeros and must add nothing."""

    @abc.abstractmethod
    def fit(
        self, learner: Any, sums: Any, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> Fit:
        """One arm's estimate at a rank, or at the rank that the data support if that is None."""

    def soft_fit(self, learner: Any, sums: Any, arm: Int32[Array, ""], rank: Array | None) -> Fit:
        """`fit` for `rank="soft"`: what lies beyond the rank is shrunk, and not cut off."""
        fit: Any = self.fit(learner, sums, arm, rank)
        if not hasattr(fit, "softened"):
            raise ValueError(f'{type(self).__name__} has no soft_fit, which rank="soft" needs.')
        return fit.softened()

    def configured(self, setup: Setup) -> Self:
        """These settings, checked and completed for one experiment. `init` calls this first."""
        return self

    def prepare(self, contexts: Float[Array, "block rows columns"]) -> Array:
        """The contexts as the other functions should see them."""
        return contexts

    def settle(self, learner: Any, records: Any) -> tuple[Any, Any]:
        """Finish a block's records before `accumulate` sees them.

        Work that does not feed back into the scores is cheaper here, all at once, than in `learn`.
        """
        return learner, records

    def faded(self, sums: Any, share: Float[Array, ""]) -> Any:
        """The sums, as if every round so far had had this share of its weight."""
        return sums

    def withhold(self, record: Any, available: Bool[Array, " arms"]) -> Any:
        """A round's record, when only some arms were on offer.

        It matters to an estimator that counts a round for arms that were not played in it.
        """
        return record

    def with_arm(
        self, old: tuple[Any, Any], blank: tuple[Any, Any], rounds: Int32[Array, ""]
    ) -> tuple[Any, Any]:
        """The learner and the sums after `add_arm`. `blank` are new ones, for one more arm.

        By default each old array is copied into the first places of its new one.
        """
        return jax.tree.map(copied_into, old, blank)

    def posterior(
        self, learner: Any, context: Array, available: Array | None
    ) -> tuple[Array, Array] | None:
        """Each arm's score and its standard deviation, for `policies.PosteriorSampling`."""
        return None

    def for_deciding(self, learner: Any) -> Any:
        """The learner, with None for any part that `predict` and `posterior` do not read."""
        return learner

    def period(self, parameters: int) -> int:
        """`refresh_every`, for matrices with so many free parameters."""
        return self.refresh_every or BLOCK

    def is_due(self, learner: Any, rounds: Int32[Array, ""]) -> Bool[Array, ""]:
        """Whether `renew` is worth its cost after so many accepted rounds. By default it is."""
        return jnp.bool_(True)

    def renew(self, learner: Any, sums: Any, rounds: Int32[Array, ""]) -> tuple[Any, Any]:
        """The learner brought up to date with the sums, and other sums or None to keep them."""
        return learner, None

    def reliability(self, learner: Any, scores: Float[Array, " arms"]) -> Reliability:
        """By default every round counts alike, and the learner is taken at its word."""
        return Reliability(jnp.ones((), scores.dtype), jnp.zeros_like(scores))
