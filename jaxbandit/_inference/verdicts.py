"""Whether the world is as the intervals assume, from the sums in `_online/watch.py`.

A departure is reported if it is beyond chance, and beyond what a learner's own error could cause.
The formulas take NumPy's arrays or JAX's, and serve a state and a log alike.
"""

import math
from typing import Any, NamedTuple

from jaxtyping import Array, Bool, Float

from .._core.arrays import namespace
from .._core.status import Status, flag
from .._numerics.linalg import divide, root
from .._online.watch import Moments, Watched

STANDARD_ERRORS = 4.1
"""With two arms, all the checks together go this far in under 1% of sound runs."""

MIN_ROUNDS = 100

MIN_CORRELATION = 0.03
"""Between neighbours. Less would lengthen an interval by under 3%."""

LIKELY = 0.5
"""A learner reports about twice its error. All of that is allowed for where it pulls the residuals
down, as it does, and this share of it elsewhere."""

FAR = 0.1
"""A learner is still closing in while it takes over this share of u^2 to be its own error."""


class Verdicts(NamedTuple):
    """What was measured, and whether it is real."""

    steps: Float[Array, "matrices 2"]
    """The clearest step in the level and in the slope, in standard errors; negative for a fall."""
    stepped: Bool[Array, "matrices 2"]
    correlations: Float[Array, "2"]
    """Of each residual with the next, and of each score with the next."""
    alike: Bool[Array, "2"]
    bends: Float[Array, "matrices probes"]
    """The standard errors by which the residuals follow each probe that the model lacks."""
    curvature: Float[Array, " matrices"]
    """The share of the residuals' variance that those probes explain."""
    curved: Bool[Array, " matrices"]

    def statuses(self, exposed: Any = False, selected: Any = False) -> tuple[Any, Any]:
        """For each arm, the findings about all answers, and about those that involve its level.

        What happens to the level leaves the slopes alone, unless they are `exposed` to it. So do
        runs of like residuals, unless the contexts come in runs too. But if a fit is of the
        contexts that a policy `selected`, these move as it learns, and pass for a moving level.
        """
        (level, slope), (dependent, contexts) = self.stepped.T, self.alike
        return (
            flag(Status.DRIFT, slope | (level & (exposed | selected)))
            | flag(Status.DEPENDENT_ROUNDS, dependent & (contexts | exposed))
            | flag(Status.NOT_LINEAR, self.curved),
            flag(Status.DRIFT, level) | flag(Status.DEPENDENT_ROUNDS, dependent),
        )


def verdicts(
    sums: Watched, exposed: Any = False, min_curvature: float = 0.0, corrected: bool = False
) -> Verdicts:
    """Every check. A model is `exposed` if a level that it lacks would bias its slopes. A learner
    is `corrected` if it aims at all contexts, and not at those in which its arm is played."""
    xp = namespace(sums)
    limit = math.sqrt(STANDARD_ERRORS**2 + 2 * math.log(max(len(sums.curve), 2) / 2))
    correlations, alike = _dependence(sums.runs)
    bends, curvature, large = _bends(_named(sums.curve), exposed)
    large &= curvature > min_curvature
    # Runs of like terms look like a step. These are the terms' correlations, for u and for u z.
    lasting = xp.cumprod(correlations * alike)
    steps = _steps(_named(sums.steps), exposed | corrected)
    steps, pooled = steps / root((1 + lasting) / (1 - lasting))
    curved = large & (xp.sum(bends**2, axis=1) * (1 - lasting[1]) > limit**2 * (1 + lasting[1]))
    # A step in all arms together shows sooner, and is blamed on those that have some of it.
    shared = (xp.abs(pooled) > limit) & (steps * xp.sign(pooled) > limit / 2)
    stepped = (xp.abs(steps) > limit) | shared
    # Under a curve in the score's powers the best slope moves with the policy, which is no drift.
    bent = curved & (xp.sum(bends[:, 2:4] ** 2, axis=1) > limit**2)
    stepped &= ~bent[:, None] | xp.array([True, False])
    return Verdicts(steps, stepped, correlations, alike, bends, curvature, curved)


def _named(sums: Float[Array, "... 6 probes probes"]) -> Moments:
    return Moments(*namespace(sums).moveaxis(sums, -3, 0))


def _spread(sums: Moments, probes: Float[Array, "... count probes"]) -> tuple[Array, ...]:
    """For combinations of the probes: the sum of w u f, its information, and two variances.

    The first has each round's own residual, which understates it where no rare reward came. The
    second takes u^2 to be 1, which understates it where the noise is large.
    """
    xp = namespace(sums)
    squares = (xp.sum(probes @ x * probes, -1) for x in (sums.information, sums.meat, sums.usual))
    return xp.sum(probes * sums.lean[..., :1, :], axis=-1), *squares


def _dispersion(own: Float[Array, "... probes"], usual: Array) -> Float[Array, "... 1"]:
    """The mean u^2, where it is under 1: an improving learner's is."""
    return namespace(own).minimum(divide(own[..., :1], usual[..., :1]), 1)


def _curse(sums: Moments) -> Float[Array, "... matrices 1"]:
    """How far the sum of u may lean, if no intercept takes that up.

    An arm is played where its learner errs upwards, by about the highest of the arms' errors.
    """
    arms = max(sums.error.shape[-3], 2)
    return root(math.log(arms) * sums.error[..., 0, :1] * sums.information[..., 0, :1])


def _orthogonal(information: Float[Array, "... p p"]) -> Float[Array, "... p p"]:
    """Each probe less its regression on the earlier ones, or zeros if that leaves nothing."""
    xp, size = namespace(information), information.shape[-1]
    units, done = xp.eye(size, dtype=information.dtype), []
    probes = xp.broadcast_to(units, information.shape)
    for k in range(size):
        probe = probes[..., k : k + 1, :]
        products = probes @ information @ probe.mT
        left = products[..., k : k + 1, :]
        probe = probe * (left > 1e-3 * information[..., k : k + 1, k : k + 1])
        probes = probes - divide(products, left) * probe
        done.append(probe)
    return xp.concatenate(done, axis=-2)


class _Stretch(NamedTuple):
    """Sums over some stretches, for the level and for the slope within each."""

    lean: Any
    information: Any
    own: Any
    usual: Any
    pull: Any
    rounds: Any

    @property
    def variance(self) -> Any:
        return namespace(self).maximum(self.own, self.usual)


def _steps(sums: Moments, cursed: Any) -> Float[Array, "2 matrices 2"]:
    """A score test of a step after each stretch: for each arm, and then for all together."""
    xp = namespace(sums)
    lean, information, own, usual = _spread(sums, _orthogonal(sums.information))
    # A learner that closes in from 0 or from a nuclear start is too small, which lifts the slope.
    error, rounds = sums.error[..., 0, :1], information[..., :1]
    lean = xp.where((error > FAR * rounds) & xp.array([False, True]), xp.minimum(lean, 0), lean)
    usual = usual * _dispersion(xp.sum(own, axis=0), xp.sum(usual, axis=0))
    pull = xp.where(cursed & xp.array([True, False]), _curse(sums), sums.pull[..., 0, :1])
    rounds = xp.broadcast_to(rounds, pull.shape)
    parts = xp.stack([lean, information, own, usual, pull, rounds])
    running = xp.cumsum(xp.concatenate([parts, xp.sum(parts, 2, keepdims=True)], 2), axis=1)
    earlier, whole = _Stretch(*running[:, :-1]), _Stretch(*running[:, -1])
    later = _Stretch(*(running[:, -1:] - running[:, :-1]))

    share, sign = divide(later.information, whole.information), xp.sign(later.lean)
    error = root((1 - share) ** 2 * later.variance + share**2 * earlier.variance)
    growth = sign * divide(later.lean - share * whole.lean, error)
    # A learner's error fades, while its lag behind a drift does not. So the later residuals must
    # lean, and more than before. If the learner bounds its error, any lean beyond that will do.
    grown = xp.minimum(growth, divide(xp.abs(later.lean), error))
    excess = xp.abs(later.lean) - xp.where(sign < 0, 1, LIKELY) * later.pull
    found = xp.where(later.pull > 0, divide(excess, root(later.variance)) * (growth > 0), grown)
    found = sign * xp.maximum(found, 0) * ((earlier.rounds > 0) & (whole.rounds >= MIN_ROUNDS))
    high, low = xp.max(found, axis=0), xp.min(found, axis=0)
    strongest = xp.where(high > -low, high, low)
    return xp.stack(xp.broadcast_arrays(strongest[:-1], strongest[-1]))


def _dependence(runs: Float[Array, "stretches 2 6"]) -> tuple[Float[Array, "2"], Bool[Array, "2"]]:
    """For the residuals and for the scores: their autocorrelation, and whether it is real."""
    xp = namespace(runs)
    rounds, _, squares, products, own, errors = xp.sum(runs, axis=0).T
    # Each stretch's own mean is taken out, since slow changes have a check of their own.
    means = xp.sum(divide(runs[..., 1] ** 2, runs[..., 0]), axis=0)
    squares, products = squares - means, products - means
    correlations = xp.clip(divide(products, squares), 0, 0.99)
    # With rare clicks no two may have come together, and then their own squares are too small.
    real = products > STANDARD_ERRORS * root(xp.maximum(own, divide(squares**2, rounds)))
    # Where contexts are alike, so are the learner's errors.
    excused = LIKELY * divide(errors, rounds) * correlations[1] * xp.array([1, 0], runs.dtype)
    return correlations, real & (correlations > MIN_CORRELATION + excused) & (rounds >= MIN_ROUNDS)


def _bends(sums: Moments, exposed: Any) -> tuple[Array, Array, Array]:
    """A score test of each probe beyond 1 and z (Ramsey's RESET, 1969), and of 1 if `exposed`.

    Also the share that they explain, and whether that is more than a learner's error could.
    """
    xp = namespace(sums)
    lean, information, own, usual = _spread(sums, _orthogonal(sums.information))
    places, rounds = xp.arange(lean.shape[1]), sums.information[:, 0, 0]
    lean = lean * ((places > 1) | ((places == 0) & exposed & (xp.abs(lean) > _curse(sums))))
    bends = divide(lean, root(xp.maximum(own, usual * _dispersion(own, usual))))
    share = divide(xp.sum(divide(lean**2, information), axis=1), rounds)
    return (
        bends,
        share,
        (root(share) * rounds > LIKELY * sums.pull[:, 0, 0]) & (rounds >= MIN_ROUNDS),
    )
