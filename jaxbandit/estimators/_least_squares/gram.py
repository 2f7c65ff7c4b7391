"""The estimator for any contexts: least squares of low rank, from each arm's Gram matrix."""

from dataclasses import field, replace
from functools import partial
from typing import ClassVar, NamedTuple, Self

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike, DTypeLike
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ..._core.compilation import compiled
from ..._core.pytree import STATIC, pytree, select, take
from ..._core.status import Status, flag
from ..._numerics.linalg import divide
from ..._numerics.spectral import decompose, leading_subspaces, tangent_dimension
from .._base import BLOCK, Estimator, Reliability, Round, Setup, check_weight_power
from .fit import GramFit, fit_moments
from .moments import Frame, Moments, Problem, block_moments, least_squares_problem, shifted_rows
from .noise import is_unequal, noise_terms
from .solver import minimiser

MAX_BYTES = 2**31
"""For the sums. Updating and fitting them takes a few times as much again."""

GROWTH = 1.2
"""An arm is fitted again once its pulls have grown by this factor, so n rounds cost log n fits."""

SETTLED = 5
"""Pulls for each parameter, from which an arm's residuals are taken to be mostly noise."""


class Model(NamedTuple):
    """An arm's last fit, by which the policy acts."""

    matrix: Float[Array, "*arms rows columns"]
    intercept: Float[Array, "*arms"]
    pulls: Float[Array, "*arms"]
    loss: Float[Array, "*arms"]


class Learner(NamedTuple):
    """Only `refresh` moves the models. A round just gives an arm its origin."""

    models: Model
    origins: Float[Array, "arms entries+2"]
    """Each arm's first row (vec X, y, 1), or zeros before it has one."""


class Record(NamedTuple):
    """A round's shifted row, and w = 1{a = i} / p^gamma."""

    row: Float[Array, " entries+2"]
    weights: Float[Array, " arms"]
    surprise: Float[Array, ""]
    """The squared residual over the arm's loss, or 0 while its own error would swamp the noise."""


class Sums(NamedTuple):
    """Each arm's `Moments`, and the sums behind the check on its noise."""

    weighted: Float[Array, "*arms entries+2 entries+2"]
    squared: Float[Array, "*arms entries+2 entries+2"]
    pulls: Float[Array, "*arms"]
    noise: Float[Array, "*arms 3 5 entries"]

    @property
    def moments(self) -> Moments:
        return Moments(self.weighted, self.squared, self.pulls)


@pytree
class Gram(Estimator):
    """Weighted least squares of low rank, which assumes nothing of the contexts' distribution.

    It minimises sum(w (y - <M, X> - b)^2) over the M of that rank, with a sandwich variance, from
    each arm's Gram matrix. That takes (d1 d2)^2 numbers an arm.

    Attributes:
        weight_power: gamma, in the weight w = 1 / propensity^gamma.
        targets: Targets to ask for by their index.
        intercept: Whether each arm has an intercept b.

    Examples:
        >>> jb.init((8, 6), 2, method=jb.estimators.Gram(intercept=False))
        State(Gram, shape=(8, 6), rank=2, arms=2)
    """

    assumes_isotropy: ClassVar[bool] = False
    refresh_every: ClassVar[int | None] = 2 * BLOCK

    weight_power: ArrayLike = 0.5
    targets: Float[Array, "targets rows columns"] | None = None
    intercept: bool = field(default=True, metadata=STATIC)
    rank: int = field(default=0, metadata=STATIC, kw_only=True)  # `init` fills this in.

    def configured(self, setup: Setup) -> Self:
        check_memory(setup.shape, setup.arms, setup.dtype)
        check_weight_power(self.weight_power)
        targets = setup.matrices("targets", self.targets)
        return replace(self, rank=setup.rank, targets=targets, intercept=bool(self.intercept))

    def init(
        self, start: Float[Array, "arms rows columns"], rank: int, key: PRNGKeyArray
    ) -> Learner:
        matrices = jax.lax.map(lambda m: leading_subspaces(m, decompose(m), rank).core(m), start)
        zeros = jnp.zeros(len(start), start.dtype)
        # A start is kept until the arm has pulls enough for a fit of its own.
        pulls = jnp.where(jnp.any(start != 0, axis=(1, 2)), self._parameters(start), zeros)
        origins = jnp.zeros((len(start), start[0].size + 2), start.dtype)
        return Learner(Model(matrices, zeros, pulls, zeros), origins)

    def predict(
        self, learner: Learner, context: Float[Array, "rows columns"]
    ) -> Float[Array, " arms"]:
        return jnp.sum(learner.models.matrix * context, axis=(1, 2)) + learner.models.intercept

    def matrices(self, learner: Learner) -> Float[Array, "arms rows columns"]:
        return learner.models.matrix

    def reliability(self, learner: Learner, scores: Float[Array, " arms"]) -> Reliability:
        models = learner.models
        parameters = self._parameters(models.matrix)
        readiness = jnp.maximum(1 - 1.5 * parameters / jnp.maximum(models.pulls, 1), 0)
        # Least squares errs by noise k / (n - k), and its loss is noise (n - k) / n. Twice that
        # allows for the weights, and for contexts unlike those on which the arm was played.
        spare = jnp.maximum(models.pulls - parameters, 1)
        errors = 2 * models.loss * parameters * models.pulls / spare**2
        return Reliability(jnp.min(readiness), errors)

    def learn(self, learner: Learner, observed: Round) -> tuple[Learner, Record]:
        origins = learner.origins
        played = jnp.arange(len(origins)) == observed.action
        plain = shifted_rows(observed.context, observed.reward, jnp.zeros_like(origins[0, :-1]))
        first = played[:, None] & (origins[:, -1:] == 0)
        origins = jnp.where(first, jax.lax.stop_gradient(plain), origins)
        row = shifted_rows(observed.context, observed.reward, origins[observed.action, :-1])
        weights = played * observed.propensity**-self.weight_power  # pyright: ignore[reportOperatorIssue]
        models = take(learner.models._replace(matrix=None), observed.action)
        settled = models.pulls >= SETTLED * self._parameters(learner.models.matrix)
        surprise = settled * divide(observed.residual**2, models.loss)
        return learner._replace(origins=origins), Record(row, weights, surprise)

    def accumulate(self, records: Record, contexts: Float[Array, "block rows columns"]) -> Sums:
        counted = ((records.weights > 0) & (records.surprise > 0)[:, None]).astype(contexts.dtype)
        noise = noise_terms(records.row[:, :-2], records.surprise, counted)
        return Sums(*block_moments(records.row, records.weights.T), noise)

    def refresh(self, learner: Learner, sums: Sums) -> Learner:
        parameters = self._parameters(learner.models.matrix)

        def refit(arm: tuple[Model, Array, Moments]) -> Model:
            model, origin, moments = arm
            due = moments.pulls > GROWTH * model.pulls
            # The ridge tames the fit while pulls are few, and fades faster than the noise does.
            ridge = divide(parameters, moments.pulls**2)
            problem, frame = least_squares_problem(
                moments, origin[:-1], model.matrix.shape, self.intercept
            )
            return select(due, _model(problem.with_ridge(ridge), frame, self.rank, due), model)

        return learner._replace(
            models=jax.lax.map(refit, (learner.models, learner.origins, sums.moments))
        )

    def fit(
        self, learner: Learner, sums: Sums, arm: Int32[Array, ""], rank: Int32[Array, ""] | None
    ) -> GramFit:
        arms, rows, columns = learner.models.matrix.shape
        fit = fit_moments(
            take(sums.moments, arm),
            learner.origins[arm, :-1],
            rank,
            shape=(rows, columns),
            bound=self.rank,
            intercept=self.intercept,
            arms=arms,
        )
        power = jnp.asarray(self.weight_power)
        status = fit.evidence.status | flag(Status.INVALID_SETTING, ~((power >= 0) & (power <= 1)))
        status |= flag(Status.UNEQUAL_NOISE, is_unequal(sums.noise[arm]))
        return replace(fit, evidence=fit.evidence._replace(status=status), targets=self.targets)

    def _parameters(self, matrices: Float[Array, "arms rows columns"]) -> int:
        return tangent_dimension(matrices.shape, self.rank) + self.intercept


def _model(problem: Problem, frame: Frame, rank: int, wanted: Bool[Array, ""]) -> Model:
    solution = minimiser(rank, problem, wanted)
    matrix = solution / frame.scales
    return Model(matrix, frame.intercept(matrix), problem.pulls, problem.loss(solution))


@partial(compiled, static_argnums=2)
def best_fits(
    contexts: Float[Array, "n rows columns"], rewards: Float[ArrayLike, "arms n"], rank: int
) -> tuple[Float[Array, "arms rows columns"], Float[Array, " arms"]]:
    """The least-squares matrices and intercepts, when every arm's reward is known."""

    def fit(rewards: Array) -> Model:
        origin = jnp.append(contexts[0], rewards[0])
        moments = block_moments(shifted_rows(contexts, rewards, origin), jnp.ones_like(rewards))
        return _model(
            *least_squares_problem(moments, origin, contexts.shape[1:], True), rank, jnp.bool_(True)
        )

    return jax.lax.map(fit, rewards)[:2]


def check_memory(shape: tuple[int, int], arms: int, dtype: DTypeLike) -> None:
    """Refuse sums that are too large, before anything is allocated."""
    rows, columns = shape
    size = 4 * arms * (rows * columns + 2) ** 2 * jnp.dtype(dtype).itemsize
    if size > MAX_BYTES:
        raise ValueError(
            f'method="gram" would need {size / 2**30:,.1f} GiB of memory for {arms} arms of '
            f"{rows} x {columns}, and the limit is {MAX_BYTES // 2**30}. Pool or crop the "
            'contexts, or use method="newton".'
        )
