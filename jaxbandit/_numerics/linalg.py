"""Small dense algebra for the inside of a round.

Nothing here calls LAPACK: its batched calls can deadlock on a CPU, and cost more than these sizes
are worth on a GPU.
"""

from functools import partial, reduce
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax.ad_checkpoint import checkpoint_name
from jax.typing import ArrayLike
from jaxtyping import Array, Float

from .._core.arrays import laid_out, namespace
from .._core.compilation import precisely
from .._core.loops import highest
from .summation import counts_before

MAX_UNROLLED = 8
MAX_PAIRS = 64
MAX_BALANCING_STEPS = 30
MIN_FOLDED, FOLDS = 1000, 4

MIN_SORTED, SHARES = 5_000_000, np.array([0, 0.25, 0.6, 1])
"""From so many multiplications on, a product is compiled for each of these shares of its rows."""


def divide(numerator: ArrayLike, denominator: ArrayLike) -> Array:
    """The ratio, or 0 where the denominator is 0, with a finite derivative there."""
    if isinstance(denominator, float) and denominator:  # NumPy's `where` costs ten divisions.
        return numerator / denominator  # pyright: ignore[reportReturnType]
    xp, empty = namespace(numerator, denominator), denominator == 0
    return xp.where(empty, 0, numerator / xp.where(empty, 1, denominator))


def root(square: ArrayLike) -> Array:
    """The square root, or 0 at and below 0, with a finite derivative there."""
    xp = namespace(square)
    empty = xp.asarray(square) <= 0
    return xp.where(empty, 0, xp.sqrt(xp.where(empty, 1, square)))


def padded(matrix: Float[Any, "i j"], shape: tuple[int, ...]) -> Float[Any, "rows columns"]:
    """In the top left corner of zeros. NumPy's `pad` takes longer than a small product."""
    if not isinstance(matrix, np.ndarray):
        return jnp.pad(
            matrix, [(0, new - old) for new, old in zip(shape, matrix.shape, strict=True)]
        )
    larger = np.zeros(shape, matrix.dtype)
    larger[*map(slice, matrix.shape)] = matrix
    return larger


@jax.custom_jvp
def product(a: Float[Array, "... i k"], b: Float[Array, "... k j"]) -> Float[Array, "... i j"]:
    """`a @ b` over a short axis, as elementwise terms that fuse with their neighbours."""
    if a.shape[-1] > MAX_UNROLLED:
        return a @ b
    first, *rest = (a[..., :, k, None] * b[..., None, k, :] for k in range(a.shape[-1]))
    return sum(rest, first)


@jax.custom_jvp
def inner(a: Float[Array, "... i n"], b: Float[Array, "... j n"]) -> Float[Array, "... i j"]:
    """`a @ b.mT` for a few long vectors, where calling a matrix product outweighs its work."""
    if a.shape[-2] * b.shape[-2] > MAX_PAIRS:
        return a @ b.mT
    return long_sum(a[..., :, None, :] * b[..., None, :, :])


def long_sum(terms: Float[Any, "... n"]) -> Float[Array, "..."]:
    """The sum over the last axis, as a product with ones: a CPU vectorises that, and not a sum."""
    xp, size = namespace(terms), terms.shape[-1]
    if xp is jnp and size >= MIN_FOLDED and size % FOLDS == 0:
        # Added as they are made, most of the terms are never written to memory.
        terms = reduce(jnp.add, jnp.split(terms, FOLDS, axis=-1))
    return terms @ xp.ones(terms.shape[-1], terms.dtype)


def squared_norm(array: Float[Array, "..."]) -> Float[Array, ""]:
    return long_sum(array.ravel() ** 2)


def weighted_sums(weights: Float[Array, "n k"], terms: Float[Array, "n *shape"]) -> Array:
    """For each column of weights, the sum over the first axis."""
    sums = laid_out(weights.T) @ terms.reshape(len(terms), -1)
    return sums.reshape(len(sums), *terms.shape[1:])


def weighted_gram(weights: Float[Any, " n"], rows: Float[Any, "n k"]) -> Float[Any, "k k"]:
    """The sum of w f f'. If it is large, most of the rows whose weight is 0 cost nothing."""
    if namespace(weights, rows) is np or rows.size * rows.shape[1] < MIN_SORTED:
        return (rows.T * weights) @ rows
    places, sizes = np.arange(len(rows)), np.ceil(len(rows) * SHARES).astype(np.int32)
    picks = (weights != 0) & (counts_before(weights != 0) == places[:, None])
    order, leading = (picks @ places.astype(np.float32)).astype(jnp.int32), picks @ weights

    def of_first(size: int) -> Array:
        some = rows[order[:size]]
        return laid_out(some.T * leading[:size]) @ some

    needed = highest(jnp.sum(jnp.count_nonzero(weights) > sizes))
    return jax.lax.switch(needed, [partial(of_first, size) for size in sizes])


def scores_of(context: Float[Array, "*shape"], matrices: Float[Array, "arms *shape"]) -> Array:
    """Each <M, X>. With X first, `vmap` over a block makes one product that transposes nothing."""
    return jnp.tensordot(context.ravel(), matrices.reshape(len(matrices), -1), (0, 1))


@jax.custom_jvp
def inverse_cholesky(matrix: Float[Array, "... r r"]) -> Float[Array, "... r r"]:
    """L^-1 for a positive definite matrix L L', by elimination."""
    size = matrix.shape[-1]
    index = jnp.arange(size)

    # Row operations turn (matrix, I) into (D L', L^-1) for a unit L. One array holds both:
    # the inverse takes the place of each column as it is eliminated.
    def eliminate(k: int | Array, work: Array) -> Array:
        pivot = work[..., k, k][..., None, None]
        row = jnp.where(index == k, 1, work[..., k, :])[..., None, :]
        below = jnp.where(index == k, 0, work) - work[..., :, k][..., None] * row / pivot
        done = jnp.where(index <= k, row, 0) / jnp.sqrt(pivot)
        return jnp.where(index[:, None] > k, below, jnp.where(index[:, None] == k, done, work))

    if size > MAX_UNROLLED:
        return jax.lax.fori_loop(0, size, eliminate, matrix)
    for k in range(size):
        matrix = eliminate(k, matrix)
    return matrix


@jax.custom_jvp
def inverse(matrix: Float[Array, "... r r"]) -> Float[Array, "... r r"]:
    """The inverse of a positive definite matrix."""
    factor = inverse_cholesky(matrix)
    return product(factor.mT, factor)


def trace(matrix: Float[Array, "... r r"]) -> Float[Array, "... 1 1"]:
    """The trace, shaped to broadcast against the matrix."""
    return (matrix * identity_like(matrix)).sum(axis=(-2, -1), keepdims=True)


def identity_like(matrix: Float[Array, "... r r"]) -> Float[Array, "r r"]:
    """The identity of a square matrix's size and type."""
    return namespace(matrix).eye(matrix.shape[-1], dtype=matrix.dtype)


def regularise(gram: Float[Array, "... r r"], damping: ArrayLike = 0.0) -> Float[Array, "... r r"]:
    """Add `damping` to the diagonal, and enough besides to outweigh rounding."""
    ridge = damping + 2 * jnp.finfo(gram.dtype).eps * trace(gram)
    return gram + namespace(ridge).where(ridge == 0, 1, ridge) * identity_like(gram)


@jax.custom_jvp
def balancing_metric(grams: Float[Array, "2 r r"]) -> Float[Array, "r r"]:
    """The positive definite Q with Q B Q = A, for the stacked Gram matrices (A, B).

    This is the geometric mean of A and B^-1. Newton's iteration for the sign of [[0, A], [B, 0]]
    reaches it without an eigendecomposition, so tied singular values are no special case.
    """
    tolerance = 16 * jnp.finfo(grams.dtype).eps
    sizes = trace(grams)

    def unfinished(carry: tuple[Array, Array, Array]) -> Array:
        _, error, steps = carry
        return (error > tolerance) & (steps < MAX_BALANCING_STEPS)

    def improve(carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        pair, _, steps = carry
        inverses = inverse(pair)
        ratios = trace(inverses) / trace(pair)
        scale = jnp.sqrt(jnp.sqrt(ratios[0] * ratios[1]))
        pair = (scale * pair + inverses[::-1] / scale) / 2
        error = jnp.max(jnp.abs(product(pair[0], pair[1]) - identity_like(pair)))
        return pair, error, steps + 1

    start = (grams / sizes, jnp.ones((), grams.dtype), jnp.int32(0))
    pair, _, _ = jax.lax.while_loop(unfinished, improve, start)
    return pair[0] * jnp.sqrt(sizes[0] / sizes[1])


# Transposed, the unrolled arithmetic above would be hundreds of slow sums. These rules are a few
# matrix products instead. They are traced outside `compiled`, so they set the precision themselves.


@product.defjvp
@precisely
def _product_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return product(a, b), da @ b + a @ db


@inner.defjvp
@precisely
def _inner_jvp(primals: tuple[Array, ...], tangents: tuple[Array, ...]) -> tuple[Array, Array]:
    (a, b), (da, db) = primals, tangents
    return inner(a, b), da @ b.mT + a @ db.mT


@inverse_cholesky.defjvp
@precisely
def _inverse_cholesky_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    factor = checkpoint_name(inverse_cholesky(*primals), "slow")
    lower = jnp.tri(factor.shape[-1], dtype=factor.dtype) - identity_like(factor) / 2
    return factor, -(lower * (factor @ tangents[0] @ factor.mT)) @ factor


@inverse.defjvp
@precisely
def _inverse_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    result = checkpoint_name(inverse(*primals), "slow")
    return result, -result @ tangents[0] @ result


@balancing_metric.defjvp
@precisely
def _balancing_metric_jvp(primals: tuple[Array], tangents: tuple[Array]) -> tuple[Array, Array]:
    (grams,), (changes,) = primals, tangents
    metric = checkpoint_name(balancing_metric(grams), "slow")
    # With dQ = Q Y Q, the derivative of Q B Q = A is a positive definite system in Y.
    system = jnp.kron(metric, grams[0]) + jnp.kron(grams[0], metric)
    change = changes[0] - metric @ changes[1] @ metric
    solution = (inverse(system) @ change.ravel()).reshape(metric.shape)
    return metric, metric @ solution @ metric
