"""From an arm's sums to its estimate, its sandwich variance and a test of its rank."""

from dataclasses import field
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, Int32

from ..._core.pytree import STATIC, pytree
from ..._core.status import Status, flag
from ..._links import IDENTITY, Link
from ..._numerics.lapack import inverse
from ..._numerics.leftover import chi_squared, posterior
from ..._numerics.linalg import divide, root
from .._base import MIN_PULLS, Evidence
from .._least_squares.doubts import TEST_LEVEL, doubts, norm_p_value
from .expansion import Expansion
from .frame import Layout, Model
from .step import cut, newton_step, take_step

STEPS = 3
RIDGE = 1e-5
"""Against whitened contexts. A direction with less information than this is not identified."""

CONVERGED = 0.25
"""The mean square, in standard errors, of the longest step that may be left to take."""


@pytree
class NewtonFit:
    """The `Fit` of `newton`."""

    model: Model
    covariance: Float[Array, "size size"]
    """Of the model's coordinates: the sandwich."""
    blindness: Float[Array, "size size"]
    """A quadratic form that is positive for a target which rests on the ridge more than on H."""
    evidence: Evidence
    layout: Layout = field(metadata=STATIC)
    leftover: Float[Array, "2"]
    """The score along the other coordinates, as a chi-squared and its degrees."""
    targets: Float[Array, "targets rows columns"] | None = None

    @property
    def matrix(self) -> Float[Array, "rows columns"]:
        return self.model.matrix

    @property
    def coefficients(self) -> Float[Array, " terms"]:
        """The intercept, then the covariates' coefficients."""
        return self.model.plain_coefficients

    def intercept(self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        first = jnp.zeros_like(self.coefficients).at[0].set(1)
        return self.coefficients[0], self.joint_variance(jnp.zeros_like(self.matrix), first)

    def joint_variance(self, target: Array, terms: Float[Array, " terms"]) -> Float[Array, ""]:
        """The variance of <matrix, target> + coefficients' terms."""
        frame = self.model.frame
        return self._variances(
            frame.features(self.layout, *frame.centred(target[None], terms[None]))
        )[0]

    def variance(self, target: Float[Array, "rows columns"], form: str) -> Float[Array, ""]:
        if form != "tangent":
            raise ValueError(f'method="newton" has no variance={form!r}: leave that argument out.')
        return self.joint_variance(target, jnp.zeros_like(self.coefficients))

    def declared_variances(self, form: str) -> Float[Array, " targets"]:
        return jax.vmap(lambda target: self.variance(target, form))(self.targets)

    def entry_variances(self) -> Float[Array, "rows columns"]:
        (rows, columns), frame = self.layout.places, self.model.frame

        def of_row(left: Float[Array, " rows"]) -> Float[Array, " columns"]:
            features = left[rows] * frame.right[:, columns]
            return self._variances(jnp.pad(features, ((0, 0), (0, self.layout.terms))))

        return jax.lax.map(of_row, frame.left)

    def discrepancy(self, other: Self) -> tuple[Float[Array, ""], Float[Array, ""]]:
        """Wald's statistic for the difference, in the tangent space of the two arms' mean."""
        layout, frame, entries = self.layout, self.model.frame, slice(self.layout.entries)
        rank = jnp.maximum(self.evidence.rank, other.evidence.rank)
        left = inverse(frame.left) @ other.model.frame.left
        right = inverse(frame.right) @ other.model.frame.right
        cores = self.model.core, left @ other.model.core @ right.T
        own, others = (x.covariance[entries, entries] for x in (self, other))
        # A mean weighted by precision is independent of the difference.
        share = divide(jnp.trace(others), jnp.trace(own) + jnp.trace(others))
        turn, _, other_turn = cut(layout, share * cores[0] + (1 - share) * cores[1], rank)
        first = layout.products(turn.T, other_turn.T)
        second = layout.products(turn.T @ left, other_turn.T @ right)
        covariance = first @ own @ first.T + second @ others @ second.T
        free = layout.free(rank)[entries]
        gap = jnp.where(free, (turn.T @ (cores[0] - cores[1]) @ other_turn)[*layout.places], 0)
        covariance = jnp.where(jnp.outer(free, free), covariance, jnp.diag(~free))
        return gap @ inverse(covariance) @ gap, jnp.sum(free, dtype=gap.dtype)

    def _variances(self, features: Float[Array, "n size"]) -> Float[Array, " n"]:
        variances, blind = (
            jnp.sum(features @ form * features, axis=1)
            for form in (self.covariance, self.blindness)
        )
        return jnp.where(blind > 0, jnp.inf, variances)


class Candidate(NamedTuple):
    """The fit at one rank."""

    rank: Int32[Array, ""]
    model: Model
    sums: Expansion
    bread: Float[Array, "size size"]
    p_value: Float[Array, ""]


def fit_arm(
    layout: Layout, link: Link, model: Model, sums: Expansion, rank: Any, arms: int, soft: bool
) -> NewtonFit:
    """One arm's estimate at a rank, or at the first that fits if `rank` is None."""
    if rank is None:
        fixed = jax.lax.stop_gradient((model, sums))
        lower = jnp.arange(1, layout.rank + 1, dtype=jnp.int32)
        p_values = jax.lax.map(lambda r: _minimum(layout, link, *fixed, r).p_value, lower)
        rank = lower[jnp.argmax((p_values >= TEST_LEVEL) | (lower == layout.rank))]
    rank, model, sums, bread, p_value = _minimum(layout, link, model, sums, rank)

    # The ridge counts as a prior, which gives a direction with no data a vast variance.
    ridge = RIDGE * sums.sizes(layout)
    noise = divide(sums.meat[layout.entries, layout.entries], sums.mass)
    covariance = bread @ (sums.meat + jnp.diag(noise * ridge)) @ bread
    blindness = jax.lax.stop_gradient(2 * (bread * ridge) @ bread - bread)
    if link is not IDENTITY:
        # H was taken at scores that were off by some d, which changes a slope by up to e^d.
        seen = jnp.diag(covariance * (jnp.diag(blindness) <= 0))[: layout.entries]
        covariance *= 1 + jnp.minimum(jnp.sum(seen), 1)

    parameters = jnp.sum(layout.free(rank), dtype=noise.dtype)
    weakest = layout.diagonal(rank - 1)
    error, strength = jnp.diag(covariance) @ weakest, jnp.abs(model.position(layout) @ weakest)
    noise_to_signal = divide(root(sum(layout.shape) * error), strength)
    noise_to_signal = jnp.where(rank < min(layout.shape), noise_to_signal, 0)
    score = _reduced_bias(sums, parameters).score
    converged = score @ bread @ score <= CONVERGED * parameters * noise
    # A rare event is worth more than a round without one, so events are what must be many.
    rarity = 1 if link is IDENTITY else 4 * divide(sums.mass, sums.weight * sums.dispersion)
    events = sums.effective * jnp.minimum(1, rarity)
    status = doubts(events, parameters, noise_to_signal, p_value, converged, arms)
    status |= flag(Status.DIVERGED, ~jnp.isfinite(jnp.sum(covariance) + jnp.sum(model.core)))
    spread = sums.rewards[1] - divide(sums.rewards[0] ** 2, sums.weight)
    varies = spread > 100 * jnp.finfo(noise.dtype).eps * sums.rewards[1]
    uninformed = (sums.pulls < parameters + MIN_PULLS) | ~varies
    status = jnp.where(uninformed, jnp.int32(Status.NO_INFORMATION), status)
    evidence = Evidence(status, rank, sums.effective, noise_to_signal, p_value)

    # Each coordinate that was cut, with the change in the others that best makes up for it.
    cut_off = ~layout.free(rank) & (jnp.arange(len(score)) < layout.entries)
    moves = (jnp.diag(cut_off) - bread @ sums.information) * cut_off
    weight = jnp.where(sums.mass > 0, sums.mass, 1)
    beyond, meat = moves.T @ score / weight, moves.T @ sums.meat @ moves / weight**2
    unit = jnp.trace(meat)
    leftover = chi_squared(
        divide(beyond @ beyond, unit), jnp.sign(unit), jnp.sum(divide(meat, unit) ** 2)
    )
    if soft:
        step, spread = posterior(beyond, moves.T @ sums.information @ moves / weight, meat, inverse)
        position = model.position(layout) + moves @ step
        core = layout.scatter(model.core, position)
        model = model._replace(core=core, coefficients=position[layout.entries :])
        covariance += moves @ spread @ moves.T
    evidence = jax.lax.stop_gradient(evidence)
    return NewtonFit(model, covariance, blindness, evidence, layout, leftover)


def _reduced_bias(sums: Expansion, parameters: Array) -> Expansion:
    """With the slope of Firth's penalty, for leverages that are in proportion to w v."""
    return sums._replace(
        score=sums.score - divide(parameters * sums.dispersion, sums.mass) * sums.skew
    )


def _minimum(layout: Layout, link: Link, model: Model, sums: Expansion, rank: Any) -> Candidate:
    free = layout.free(rank)
    parameters = jnp.sum(free, dtype=sums.mass.dtype)
    damping = RIDGE + divide(parameters, sums.effective**2)

    def improve(_: int, here: tuple[Model, Expansion]) -> tuple[Model, Expansion]:
        step, _share = newton_step(layout, link, _reduced_bias(here[1], parameters), rank, damping)
        return take_step(layout, *here, step, rank)[:2]

    model, sums = jax.lax.fori_loop(0, STEPS, improve, (model, sums))
    bread = sums.inverse_information(layout, free, RIDGE)
    # The last cut put the strongest direction that the fit leaves out next on C's diagonal.
    probe = layout.diagonal(rank).astype(bread.dtype)
    probe -= bread @ (sums.information @ probe)
    strength = divide(jnp.abs(probe @ sums.score), root(probe @ sums.meat @ probe))
    return Candidate(rank, model, sums, bread, norm_p_value(strength, layout.shape, rank))
