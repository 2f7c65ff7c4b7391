"""The sums behind the checks for drift, dependence and a curved reward.

They need only each round's prediction and residual, so they serve any estimator, and a log's fit
too: `_offline/timeline.py` fills them from rows. `_inference/verdicts.py` reads them.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from .._core.arrays import namespace
from .._numerics.linalg import divide, long_sum, root, weighted_sums
from .._numerics.summation import add, counts_before, totals
from ..estimators._base import MIN_EFFECTIVE, Round

STRETCHES = 16

EDGES = (2 ** (np.arange(1, 124) / 4)).astype(np.float32)
"""Online, each stretch ends 19% later than the last. So the 16 that are kept hold all of a run but
its first sixteenth, however long it is."""

MAX_RESIDUAL, MAX_SCORE, MAX_PROBE = 100.0, 5.0, 2.0
"""In standard deviations: where u, z, and z in its powers, are cut off, or a few extreme rounds
would drown the rest. A tight bound on u would bias the residuals of rare clicks."""


class Seen(NamedTuple):
    """Rounds as the checks see them. One that does not count is all zeros."""

    weight: Float[Any, " n"]
    residual: Float[Any, " n"]
    """u: in its arm's standard deviations."""
    score: Float[Any, " n"]
    """z: the prediction less its arm's mean, in standard deviations."""
    error: Float[Any, " n"]
    """The share of u^2 that is the learner's own error."""
    pull: Float[Any, " n"]
    """How far that error can move the mean of u, or of u z, from 0."""

    def probes(self) -> Float[Any, "n 4"]:
        """f = (1, z, z^2, z^3). If the model holds, u is unrelated to each."""
        xp = namespace(self)
        tame = xp.clip(self.score, -MAX_PROBE, MAX_PROBE)
        return xp.stack([xp.ones_like(tame), self.score, tame**2, tame**3], axis=1)

    def factors(self) -> Float[Any, "n 6"]:
        """What multiplies f f' in each of the `Moments`."""
        w, term = self.weight, self.weight * self.residual
        return namespace(self).stack([w, term, w**2, term**2, self.error, self.pull], axis=1)

    def runs(self, before: Float[Any, "n 2"]) -> Float[Any, "n 2 6"]:
        """For v = u and v = z, and v' in the round before: 1, v, v^2, v v', its square, error."""
        xp = namespace(self)
        values = xp.stack([self.residual, self.score], axis=1)
        ones, products = xp.ones_like(values), values * before
        errors = ones * self.error[:, None]
        return xp.stack([ones, values, values**2, products, products**2, errors], axis=-1)


class Moments(NamedTuple):
    """Names for the sums of f f' times each of `Seen.factors`."""

    information: Any
    lean: Any
    usual: Any
    meat: Any
    error: Any
    pull: Any


class Watched(NamedTuple):
    """The sums. The stretches are in the order of time."""

    steps: Float[Array, "stretches matrices 6 2 2"]
    """`Moments` of the first two probes."""
    curve: Float[Array, "matrices 6 probes probes"]
    """`Moments` of all the probes."""
    runs: Float[Array, "stretches 2 6"]


class Watch(NamedTuple):
    """What a state keeps for the checks, as compensated sums."""

    sums: Watched
    pulls: Float[Array, " matrices"]
    usual: Float[Array, "matrices 5"]
    """Of 1, s, s^2, e^2 and whether the reward is 0, for the prediction s and the residual e.

    Round t has the weight t^2, which forgets a cold start."""
    pairs: Float[Array, ""]
    """Of u times the `neighbours` of u."""


def standardised(weight: Any, residual: Any, score: Any, means: Any, error: Any = 0.0) -> Seen:
    """Rounds in the units of `means`, which are the usual s, s^2 and e^2."""
    xp = namespace(weight, residual)
    deviation, noise = root(means[1] - means[0] ** 2), root(means[2])
    u = xp.clip(divide(residual, noise), -MAX_RESIDUAL, MAX_RESIDUAL)
    z = xp.clip(divide(score - means[0], deviation), -MAX_SCORE, MAX_SCORE)
    error = xp.minimum(divide(error, means[2]), 1)
    # An error d is in both the score and the residual, so E[e s] = -E[d^2].
    pull = xp.minimum(divide(error * noise, deviation), root(error))
    return Seen(*(xp.where(weight > 0, x, 0) for x in (weight, u, z, error, pull)))


def moments(factors: Float[Array, "n ..."], probes: Float[Array, "n p"]) -> Float[Array, "... p p"]:
    """The sums of f f' times each factor."""
    return namespace(factors).tensordot(factors, probes[:, :, None] * probes[:, None], (0, 0))


def neighbours(
    before: Float[Array, " k"], values: Float[Array, "block k"], times: Float[Array, " block+1"]
) -> Float[Array, "block+1 k"]:
    """For each round t and for the next block, a fading sum of the values in the rounds s < t.

    Each counts exp(2 sqrt(s) - 2 sqrt(t)), so the window is about sqrt(t) rounds long. As it
    grows, and more slowly than the run, it takes in dependence of any reach.
    """
    gains = jnp.exp(2 * (times - times[0]) / (jnp.sqrt(times) + jnp.sqrt(times[0])))[:, None]
    earlier = np.tri(len(times), len(values), k=-1, dtype=values.dtype)
    return (before + earlier @ (gains[:-1] * values)) / gains


def unwatched(matrices: int, dtype: Any) -> Watch:
    """The terms of no rounds."""
    shapes = (STRETCHES, matrices, 6, 2, 2), (matrices, 6, 4, 4), (STRETCHES, 2, 6)
    sums = Watched(*(jnp.zeros(shape, dtype) for shape in shapes))
    return Watch(sums, *(jnp.zeros(shape, dtype) for shape in (matrices, (matrices, 5), ())))


def watch(
    pairs: Watch,
    latest: Float[Array, "3"],
    observed: Round,
    errors: Float[Array, " block"],
    accepted: Bool[Array, " block"],
    times: Float[Array, " block+1"],
    parameters: int,
) -> tuple[Watch, Float[Array, "3"]]:
    """The sums after a block; and the last u and z, and the `neighbours` of the next u.

    `observed.scores` are the played arms'. `times` are the rounds' t, and then the next one's.
    """
    observed, errors = jax.lax.stop_gradient((observed, errors))
    so_far, dtype = totals(pairs), errors.dtype
    arms = jnp.arange(len(so_far.pulls))
    own = (accepted[:, None] & (arms == observed.action[:, None] % len(arms))).astype(dtype)
    earlier = np.tri(len(own), k=-1, dtype=dtype) * (own @ own.T)

    # A learner's first residuals say more about it than about the world.
    settled = own @ so_far.pulls + long_sum(earlier) - (2 * parameters + MIN_EFFECTIVE)
    s, e, t = observed.scores, observed.residual, observed.t
    values = jnp.stack([jnp.ones_like(s), s, s**2, e**2, observed.reward == 0], axis=1)
    values = jnp.where(settled[:, None] >= 0, values * (t[:, None] / 2**15) ** 2, 0)
    usual = own @ so_far.usual + earlier @ values
    counted = (settled >= MIN_EFFECTIVE) & (usual[:, 3] > 0)
    seen = standardised(counted.astype(dtype), e, s, divide(usual.T[1:], usual.T[0]), errors)

    stretches = long_sum((times[:, None] > EDGES).astype(dtype)).astype(jnp.int32)
    slots = (stretches[:-1] + STRETCHES - 1 - stretches[-1])[:, None] == np.arange(STRETCHES)
    slots = slots * seen.weight[:, None]
    rows = jnp.stack([seen.residual, seen.score], axis=1)
    before, last = _predecessors(latest[:2], rows, counted)
    near = neighbours(latest[2:], rows[:, :1], times)[:, 0]
    factors, probes = own[:, :, None] * seen.factors()[:, None], seen.probes()
    lines = probes[:, None, None, :2, None] * probes[:, None, None, None, :2]
    terms = Watched(
        weighted_sums(slots, factors[..., None, None] * lines),
        moments(factors, probes),
        weighted_sums(slots, seen.runs(before)),
    )

    def moved_on(pair: Array) -> Array:
        places = np.arange(STRETCHES) + stretches[-1] - stretches[0]
        return jnp.take(pair, places, axis=1, mode="fill", fill_value=0)

    sums = pairs.sums._replace(steps=moved_on(pairs.sums.steps), runs=moved_on(pairs.sums.runs))
    added = Watch(terms, jnp.sum(own, 0), weighted_sums(own, values), seen.residual @ near[:-1])
    return add(pairs._replace(sums=sums), added), jnp.append(last, near[-1])


def _predecessors(
    latest: Float[Array, " size"], rows: Float[Array, "block size"], counted: Bool[Array, " block"]
) -> tuple[Float[Array, "block size"], Float[Array, " size"]]:
    """The last counted row before each, and the last of all. `latest` came before the block."""
    counts = counts_before(jnp.append(counted, False))
    chosen = jnp.append(True, counted) & (counts == counts[:, None])
    found = chosen @ jnp.vstack([latest, rows])  # This is quicker than a batched gather.
    return found[:-1], found[-1]
