"""What a fit of low rank leaves out: a test that it is noise, and how much of it to keep.

The score g along the directions that were cut is S N + noise of covariance V, where N is the true
matrix's part there. Real matrices have a little of N in every direction, so take its entries to be
normal with one variance, which the length of g estimates (empirical Bayes).
"""

from typing import Any

from jaxtyping import Float

from .._core.arrays import AnyArray, namespace, special

LEVEL = 0.015
"""Of the test. A part too weak to be seen for sure already spoils entries, so it is generous."""


def chi_squared(squares: Any, mean: Any, half_variance: Any) -> Float[Any, "2"]:
    """A squared length of this mean and variance as a chi-squared and its degrees.

    This is Satterthwaite's approximation. The results for independent arms add up.
    """
    xp = namespace(squares, mean, half_variance)
    known = (mean > 0) & (half_variance > 0)
    scale = xp.where(known, mean, 0) / xp.where(known, half_variance, 1)
    return xp.stack([squares * scale, mean * scale])


def p_value(statistic: Float[Any, "2"]) -> Any:
    """That of `chi_squared`'s result."""
    xp, (squares, degrees) = namespace(statistic), statistic
    tail = special(statistic).gammaincc(xp.where(degrees > 0, degrees, 1) / 2, squares / 2)
    return xp.where(degrees > 0, tail, 1)


def prior_variance(squares: Any, noise: Any, reach: Any) -> Any:
    """That of N's entries, from |g|^2, tr V and tr S^2."""
    xp = namespace(squares, noise, reach)
    return xp.maximum(squares - noise, 0) / xp.where(reach > 0, reach, 1)


def posterior(
    score: Float[AnyArray, " m"], information: Float[AnyArray, "m m"], meat: Any, inverse: Any
) -> tuple[Float[Any, " m"], Float[Any, "m m"]]:
    """The mean and the covariance of N, given g, S and V. `inverse` is NumPy's or JAX's."""
    xp, reach = namespace(score), information @ information
    prior = prior_variance(score @ score, xp.trace(meat), xp.trace(reach))
    spread, identity = prior * reach + meat, xp.eye(len(score), dtype=score.dtype)
    # Directions that are masked, or in which the contexts never vary, would make this singular.
    unit = xp.where(xp.trace(spread) > 0, xp.trace(spread), 1)
    ridge = 10 * xp.finfo(score.dtype).eps * identity
    gain = prior / unit * information @ inverse(spread / unit + ridge)
    return gain @ score, prior * (identity - gain @ information)
