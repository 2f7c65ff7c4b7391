"""Simulated worlds for studies: true matrices, a law for contexts and a law for noise."""

from collections.abc import Callable, Sequence
from dataclasses import field, replace
from functools import partial
from typing import Any, NamedTuple, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int32, PRNGKeyArray

from ._core.arrays import namespace
from ._core.checks import (
    check_choice,
    check_count,
    check_finite,
    check_rank,
    check_shape,
    check_value,
)
from ._core.compilation import MAX_UNOPTIMISED_BYTES, always, compiled
from ._core.pytree import STATIC, as_array, as_pytree, pytree
from ._links import LINKS
from ._numerics.linalg import scores_of
from ._numerics.normal import expected_positive_part, normal
from ._numerics.sides import Ranked, Shape, is_tensor, multiplied
from .estimators._base import Setup
from .estimators._newton.fit import best_fits
from .estimators._newton.newton import Gram
from .estimators._newton.shared import Outer

__all__ = [
    "Draw",
    "Environment",
    "drifting",
    "from_contexts",
    "from_labels",
    "low_rank",
    "reference_targets",
    "users_and_items",
]

VALUE_BATCHES, VALUE_BATCH = 2000, 500
"""The Monte Carlo sample behind an optimal value that has no closed form."""

REWARDS = {"logit": jax.random.bernoulli, "log": jax.random.poisson}


class Draw(NamedTuple):
    """One round: its context, and each arm's expected and realised reward.

    Both are NaN for an arm that is not on offer.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> world.sample(jax.random.key(0), 2000).rewards.shape
        (2000, 2)
    """

    context: Float[Array, "rows columns"] | Any
    """Or an `Outer`, from `users_and_items`."""
    means: Float[Array, " arms"]
    rewards: Float[Array, " arms"]

    @property
    def available(self) -> Bool[Array, " arms"]:
        """Which arms are on offer."""
        return self.means == self.means


class Drift(NamedTuple):
    """What a world gains, evenly between two rounds."""

    matrices: Float[Array, "arms rows columns"]
    sigma: ArrayLike
    intercepts: ArrayLike
    start: ArrayLike
    end: ArrayLike

    def share(self, rounds: Any) -> Any:
        """Of the gain, after so many rounds."""
        xp = namespace(self.start, rounds)
        return xp.clip((rounds + 1 - self.start) / (self.end + 1 - self.start), 0, 1)


@pytree
class Environment:
    """A world in which arm a pays <matrices[a], X> + intercepts[a] + sigma[a] * noise[a].

    Wrap a function that needs arrays in `jax.tree_util.Partial`, which makes them leaves.

    Attributes:
        matrices: The true matrices.
        sigma: The noise level: one number, or one for each arm.
        intercepts: One number, or one for each arm.
        contexts: `key -> X`. The default is standard normal entries.
        noise: `(key, X, means) -> noise` for each arm, before `sigma`. The default is normal.
        value: The true optimal value, if you know it. See `optimal_value`.
        link: With `"logit"` the rewards are 0 or 1, and with `"log"` they are Poisson counts.
            Their mean is the link's inverse of the score, and `sigma` is not used unless `noise`
            is given too. The default is the identity.
        available: `(key, X) -> a boolean for each arm`. By default every arm is always on offer.
        drift: How the world changes. `environments.drifting` sets it.

    Examples:
        >>> world = jb.Environment(np.stack([np.eye(2), -np.eye(2)]), sigma=0.5)
        >>> print(f"{world.optimal_value():.3f}")  # |M_1 - M_0| / sqrt(2 pi)
        1.128
    """

    matrices: Float[Array, "arms rows columns"]
    sigma: ArrayLike = 0.1
    intercepts: ArrayLike = 0.0
    contexts: Callable[[PRNGKeyArray], Array] | None = None
    noise: Callable[[PRNGKeyArray, Array, Array], Array] | None = None
    value: ArrayLike | None = None
    link: str | None = field(default=None, metadata=STATIC, kw_only=True)
    available: Callable[[PRNGKeyArray, Any], Array] | None = field(default=None, kw_only=True)
    drift: Drift | None = field(default=None, kw_only=True)

    def __post_init__(self) -> None:
        for name, setting in list(vars(self).items()):
            listed = type(setting) in (list, tuple)
            object.__setattr__(self, name, jnp.asarray(setting) if listed else as_pytree(setting))

    @property
    def arms(self) -> int:
        """How many arms there are."""
        return len(self.matrices)

    def at(self, round: ArrayLike) -> Self:
        """The world as it is in a round, counting from 0."""
        return self if self.drift is None else self._moved(self.drift.share(round))

    def _moved(self, share: Any) -> Self:
        gains = zip(Drift._fields[:3], self.drift or (), strict=False)
        moved = {name: getattr(self, name) + share * gain for name, gain in gains}
        return replace(self, drift=None, **moved)

    def draw(self, key: PRNGKeyArray) -> Draw:
        """One round. Its context depends only on the key and on `contexts`."""
        context_key, noise_key = jax.random.split(key)
        context, products = self._context(context_key)
        drawn = self._rewarded(noise_key, context, self._means(products + self.intercepts))
        if not self.available:
            return drawn
        offered = jnp.asarray(self.available(jax.random.fold_in(noise_key, 2**31), context))
        check_shape("the environment's available", offered, (self.arms,))
        return Draw(context, *(jnp.where(offered, part, jnp.nan) for part in drawn[1:]))

    def _context(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " arms"]]:
        """A context, and its product with each arm's matrix."""
        matrices = jnp.asarray(self.matrices)
        shape = matrices.shape[1:]
        context = self.contexts(key) if self.contexts else normal(key, shape)
        check_shape("the environment's context", context, shape)
        context = context.astype(matrices.dtype)
        return context, scores_of(context, matrices)

    def _rewarded(self, noise_key: PRNGKeyArray, context: Any, means: Array) -> Draw:
        if self.link in REWARDS and not self.noise:
            return Draw(context, means, REWARDS[self.link](noise_key, means).astype(means.dtype))
        noise = (
            self.noise(noise_key, context, means) if self.noise else normal(noise_key, means.shape)
        )
        check_shape("the environment's noise", noise, means.shape)
        return Draw(context, means, means + self.sigma * noise)

    def sample(self, key: PRNGKeyArray, rounds: int) -> Draw:
        """That many rounds, stacked: `rollout` takes their `context` and `rewards`."""
        return _sample(self, key, check_count("rounds", rounds))

    def optimal_value(self) -> Float[Array, ""]:
        """V*: `value` if given; a closed form for two arms and the default contexts; else a mean
        over a million draws. For a world that drifts, it is that of round 0."""
        if self.value is not None:
            return jnp.asarray(self.value)
        if self.drift:
            return self.at(0).optimal_value()
        plain = self.contexts is None and self.available is None and self.link not in REWARDS
        if plain and len(self.matrices) == 2:
            return _value_of_two_arms(self.matrices, self.intercepts)
        return _simulated_value(self)

    def _means(self, scores: Any) -> Any:
        return LINKS[self.link or "identity"].mean(scores)


def check_environment(environment: Environment) -> None:
    """Refuse an environment whose concrete numbers cannot be right."""
    check_shape("matrices", as_array(environment.matrices), (..., None, None, None))
    check_finite("matrices", environment.matrices)
    check_choice("link", environment.link or "identity", tuple(LINKS))
    check_value("sigma", environment.sigma, lambda x: (x >= 0) & (x < np.inf), "finite and >= 0")
    for name in ("sigma", "intercepts"):
        if (values := as_array(getattr(environment, name))).ndim:
            check_shape(name, values, (environment.arms,))


def _draws(environment: Environment, key: PRNGKeyArray, rounds: int) -> Draw:
    keys = jax.random.split(key, rounds)
    return jax.vmap(lambda t, key: environment.at(t).draw(key))(jnp.arange(rounds), keys)


def _is_long(environment: Environment, key: PRNGKeyArray, rounds: int) -> bool:
    return rounds * np.size(environment.matrices) > MAX_UNOPTIMISED_BYTES


_sample = compiled(_draws, _is_long, static_argnums=2)


@compiled
def _value_of_two_arms(matrices: Array, intercepts: ArrayLike) -> Float[Array, ""]:
    """E max of two normal scores, whose difference has the deviation |M_1 - M_0|."""
    first, second = jnp.broadcast_to(jnp.asarray(intercepts), (2,))
    return first + expected_positive_part(
        second - first, jnp.linalg.norm(matrices[1] - matrices[0])
    )


@partial(compiled, optimise=always)
def _simulated_value(environment: Environment) -> Float[Array, ""]:
    def batch(key: PRNGKeyArray) -> Array:
        return jnp.nanmean(jnp.nanmax(_draws(environment, key, VALUE_BATCH).means, axis=1))

    return jnp.mean(jax.lax.map(batch, jax.random.split(jax.random.key(0), VALUE_BATCHES)))


def low_rank(
    shape: Shape = (50, 50),
    singular_values: Sequence[float] | None = None,
    *,
    rank: Ranked | None = None,
    arms: int = 2,
    seed: int = 0,
    **settings: Any,
) -> Environment:
    """Arms with these singular values and random singular vectors; by default, the article's.

    The values are by default all 1, and `rank` is their number: 3 if neither is given. A tensor may
    have a rank for each side. The values are then those of the first side with the highest rank,
    and if the ranks are equal, of every side. Other keywords go to `Environment`.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> print(np.linalg.svd(world.matrices[0], compute_uv=False).round(3))
        [1. 1. 0. 0. 0. 0.]
    """
    count = 3 if rank is None else np.max(check_rank(rank, shape))
    values = np.ones(count) if singular_values is None else np.asarray(singular_values, float)
    check_value("singular_values", values, lambda x: (x > 0) & (x < np.inf), "positive and finite")
    if rank is None and not 1 <= len(values) <= min(shape):
        raise ValueError(
            f"singular_values gives rank {len(values)}, but a {' x '.join(map(str, shape))} "
            f"{'tensor' if is_tensor(shape) else 'matrix'} has a rank from 1 to {min(shape)}."
        )
    if rank is not None and len(values) != count:
        raise ValueError(f"rank is {rank}, so give {count} singular_values, or leave them out.")
    generator = np.random.default_rng(seed)
    core = _core(values, np.broadcast_to(rank or len(values), len(shape)))

    def matrix() -> np.ndarray:
        sizes = zip(shape, core.shape, strict=True)
        return multiplied(core, [np.linalg.qr(generator.normal(size=size)).Q for size in sizes])

    matrices = np.stack([matrix() for _ in range(check_count("arms", arms, least=2))])
    environment = Environment(jax.device_put(matrices), **settings)
    check_environment(environment)
    return environment


def _core(values: np.ndarray, ranks: np.ndarray) -> np.ndarray:
    """One value in each slice of the longest side, and none two in line, so every rank is full."""
    others, side = np.delete(ranks, np.argmax(ranks)), int(np.argmax(ranks))
    diagonal = (tuple(place % others) for place in range(max(others)))
    core, cells = np.zeros((len(values), *others)), dict.fromkeys([*diagonal, *np.ndindex(*others)])
    for place, cell in zip(range(len(values)), cells, strict=False):
        core[place, *cell] = values[place]
    return np.moveaxis(core, 0, side)


def drifting(before: Environment, after: Environment, *, start: int, end: int) -> Environment:
    """A world that is `before` for `start` rounds, then moves evenly, and is `after` after `end`.

    With `end=start` it jumps. The two may differ in their matrices, intercepts and sigma. A study's
    truths are averages over the rounds: under a method's `half_life`, with its weights.

    Examples:
        >>> before, after = (jb.environments.low_rank((8, 6), (1.0, 1.0), seed=x) for x in (0, 1))
        >>> world = jb.environments.drifting(before, after, start=1000, end=1000)
        >>> np.allclose(world.at(1000).matrices, after.matrices, atol=1e-6)
        True
    """
    if check_count("end", end, least=0) < check_count("start", start, least=0):
        raise ValueError(f"end must be start or later, but they are {end} and {start}.")
    moving = Drift._fields[:3]
    rests = [replace(x, **dict.fromkeys(moving)) for x in (before, after)]
    (own, kind), (others, other_kind) = map(jax.tree.flatten, rests)
    alike = kind == other_kind and all(map(np.array_equal, own, others))
    if not alike or np.shape(before.matrices) != np.shape(after.matrices):
        raise ValueError(
            "before and after may differ only in the numbers of their matrices, intercepts and "
            "sigma. Make one from the other, as in dataclasses.replace(before, matrices=...)."
        )
    if before.drift or before.value is not None or isinstance(before, _Labelled):
        raise ValueError("A world cannot drift twice, nor with a value or with real labels.")
    gains = (jnp.subtract(getattr(after, x), getattr(before, x)) for x in moving)
    return replace(before, drift=Drift(*gains, start, end))  # pyright: ignore[reportCallIssue]


@pytree
class _Shared(Environment):
    """One matrix. `contexts` draws a user, and each arm is a row of `items`."""

    items: Float[Array, "arms columns"] = field(kw_only=True)

    @property
    def arms(self) -> int:
        return len(self.items)

    def _context(self, key: PRNGKeyArray) -> tuple[Any, Float[Array, " arms"]]:
        (matrix,) = jnp.asarray(self.matrices)
        user = self.contexts(key) if self.contexts else normal(key, matrix.shape[:1])
        check_shape("the environment's user", user, matrix.shape[:1])
        context = Outer(user.astype(matrix.dtype), self.items)
        return context, self.items @ (context.user @ matrix)


def users_and_items(
    shape: tuple[int, int] = (12, 8),
    singular_values: Sequence[float] = (1.0, 1.0),
    *,
    items: int | Float[ArrayLike, "arms columns"] = 40,
    offered: float = 1.0,
    seed: int = 0,
    **settings: Any,
) -> Environment:
    """A world for `shared=True`: item a's score for a user u is u' M items[a], plus the intercept.

    Args:
        shape: How many features a user has, and an item.
        singular_values: Those of M, whose singular vectors are random.
        items: Their features, or how many to draw from the standard normal law.
        offered: Each item's chance of being on offer in a round.
        seed: Fixes M and the items.
        **settings: For `Environment`. Here `contexts` draws a user, by default standard normal.

    Examples:
        >>> world = jb.environments.users_and_items(offered=0.5, link="logit")
        >>> drawn = world.sample(jax.random.key(0), 100)
        >>> drawn.context.user.shape, drawn.available.shape
        ((100, 12), (100, 40))
    """
    matrices = np.asarray(low_rank(shape, singular_values, seed=seed).matrices)[:1]
    if np.ndim(items) == 0:
        size = check_count("items", items, least=2), shape[1]
        items = np.random.default_rng([seed, 1]).normal(size=size)
    features = np.asarray(items, matrices.dtype)
    check_shape("items", features, (None, shape[1]))
    check_finite("items", features)
    check_value("offered", offered, lambda x: (x > 0) & (x <= 1), "in (0, 1]")
    if offered < 1:
        if "available" in settings:
            raise ValueError("Give either offered or available, and not both.")
        settings["available"] = jax.tree_util.Partial(_at_random, offered)
    environment = _Shared(jax.device_put(matrices), items=jax.device_put(features), **settings)
    check_environment(environment)
    return environment


def _at_random(share: float, key: PRNGKeyArray, context: Outer) -> Bool[Array, " arms"]:
    return jax.random.bernoulli(key, share, jnp.shape(context.items)[:1])


@pytree
class _Resampled(Environment):
    """Contexts drawn with replacement from `samples`, so that the optimal value is exact."""

    samples: Float[Array, "n rows columns"] = field(kw_only=True)

    def draw(self, key: PRNGKeyArray) -> Draw:
        context = jax.tree_util.Partial(jax.random.choice, a=self.samples)
        return Environment.draw(replace(self, contexts=context), key)

    def optimal_value(self) -> Float[Array, ""]:
        if self.available:
            return super().optimal_value()
        return jnp.asarray(
            np.mean(self._scores().max(axis=1)) if self.value is None else self.value
        )

    def _scores(self) -> Float[np.ndarray, "n arms"]:
        samples, matrices = (np.reshape(x, (len(x), -1)) for x in (self.samples, self.matrices))
        products = np.asarray(samples) @ np.asarray(matrices, float).T
        return self._means(products + np.asarray(self.intercepts))


@pytree
class _Labelled(_Resampled):
    """A sample pays 1 to the arm of its class. The matrices are only a fit to that."""

    classes: Int32[Array, " n"] = field(kw_only=True)

    def draw(self, key: PRNGKeyArray) -> Draw:
        sample_key, noise_key = jax.random.split(key)
        index = jax.random.choice(sample_key, len(self.samples))
        means = jax.nn.one_hot(self.classes[index], len(self.matrices), dtype=self.samples.dtype)
        return Draw(self.samples[index], means, means + self.sigma * normal(noise_key, means.shape))

    def optimal_value(self) -> Float[Array, ""]:
        return jnp.asarray(np.mean(self._scores().argmax(axis=1) == self.classes))


def from_contexts(
    contexts: Float[ArrayLike, "n rows columns"],
    matrices: Float[ArrayLike, "arms rows columns"],
    **settings: Any,
) -> Environment:
    """Real contexts, drawn with replacement, and rewards simulated from planted matrices.

    `low_rank(shape, singular_values).matrices` gives some. Other keywords go to `Environment`.

    Examples:
        >>> world = jb.environments.from_contexts([[[1.0]], [[-3.0]]], [[[1.0]], [[-1.0]]])
        >>> print(world.optimal_value())  # the mean of |X|
        2.0
    """
    samples = _checked_samples(contexts)
    matrices = jnp.asarray(matrices, samples.dtype)
    check_shape("matrices", matrices, (None, *samples.shape[1:]))
    environment = _Resampled(matrices, samples=samples, **settings)
    check_environment(environment)
    return environment


def from_labels(
    contexts: Float[ArrayLike, "n rows columns"], labels: Any, *, rank: Ranked
) -> Environment:
    """Real contexts, drawn with replacement, and one arm for each class, in sorted order.

    An arm pays 1 if it names the context's class, and 0 if not. No matrix gives such rewards, so a
    study's truths are each arm's least-squares fit of this `rank`, with an intercept, over all the
    contexts, and its value is the share of contexts that those fits classify rightly.

    Examples:
        >>> contexts = np.random.default_rng(0).normal(size=(200, 2, 2))
        >>> jb.environments.from_labels(contexts, contexts[:, 0, 0] > 0, rank=1).matrices.shape
        (2, 2, 2)
    """
    samples = _checked_samples(contexts)
    check_shape("labels", np.asarray(labels), (len(samples),))
    names, classes = np.unique(labels, return_inverse=True)
    check_value("labels", names, lambda x: x == x, "free of NaN")
    arms = check_count("the number of classes", len(names), least=2)
    rank = check_rank(rank, samples.shape[1:])
    Gram().configured(Setup(samples.shape[1:], rank, 1, np.dtype(float), "self", False))
    fits = best_fits(np.asarray(samples, float), np.eye(arms)[:, classes], rank)
    matrices, intercepts = (jnp.asarray(part, samples.dtype) for part in fits)
    return _Labelled(matrices, 0.0, intercepts, samples=samples, classes=jnp.int32(classes))


def _checked_samples(contexts: ArrayLike) -> Float[Array, "n rows columns"]:
    samples = jnp.asarray(contexts)
    check_shape("contexts", samples, (..., None, None, None))
    check_count("the number of contexts", len(samples))
    check_finite("contexts", samples)
    return samples.astype(jnp.result_type(samples, float, jnp.float32))


def reference_targets(environment: Environment) -> dict[str, np.ndarray]:
    """The article's T1 = e1 e1' and T2 = T1 + 2 e2 e2' - 3 e3 e3', and each arm's T3 = u1 v1'.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> print(jb.environments.reference_targets(world)["T2"].diagonal())
        [ 1.  2. -3.  0.  0.  0.]
    """
    matrices = np.asarray(environment.matrices, float)
    shape = matrices.shape[1:]
    first, second = np.zeros(shape), np.zeros(shape)
    first.flat[0] = 1
    for index, weight in zip(range(min(shape)), (1, 2, -3), strict=False):
        second[(index,) * len(shape)] = weight
    matrices = matrices.reshape(len(matrices), shape[0], -1)
    # Where singular values tie, any unit vector of the leading space is a u1. Taking the one
    # nearest to a constant keeps rounding from choosing a different one on each machine.
    left, values, _ = np.linalg.svd(matrices, full_matrices=False)
    leading = left * (values >= values[:, :1] * (1 - 1e-4))[:, None, :]
    left = leading @ (leading.mT @ np.linspace(1, 2, shape[0]))[..., None]
    third = left @ (left.mT @ matrices)
    norms = np.linalg.norm(third, axis=(1, 2), keepdims=True)
    third = np.where(norms > 0, third / (norms + 1e-300), first.reshape(shape[0], -1))
    return {"T1": first, "T2": second, "T3": third.reshape(-1, *shape)}
