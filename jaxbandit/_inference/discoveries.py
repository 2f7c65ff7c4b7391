"""Which of many estimates differ from zero, with the false-discovery rate under control."""

from jax.typing import ArrayLike
from jaxtyping import Array, Bool

from .._core.arrays import namespace
from .._core.checks import check_choice, check_probability, check_shape
from .estimate import Estimate


def discoveries(
    estimate: Estimate,
    rate: ArrayLike = 0.05,
    *,
    null: ArrayLike = 0.0,
    alternative: str = "two-sided",
    dependence: str = "positive",
) -> Bool[Array, "..."]:
    """Which estimates differ from `null`, such that on average at most `rate` of those are false.

    All of `estimate` is one family; `vmap` over several. Whatever has no finite interval counts
    towards the family's size and is never a discovery. Of m p-values, the smallest i are
    named, for the largest i with p_(i) <= rate i / m (Benjamini and Hochberg, 1995).

    Args:
        estimate: From `entries`, or from `infer` or `contrast` with a stack of targets.
        rate: The false-discovery rate. A traced one outside (0, 1) discovers nothing.
        null: As in `Estimate.p_value`.
        alternative: As in `Estimate.p_value`.
        dependence: `"positive"` is Benjamini and Hochberg's step-up rule. `"any"` is Benjamini and
            Yekutieli's, which is proven under any dependence and finds less.

    Examples:
        >>> jb.discoveries(jb.Estimate(np.array([0.1, 2.0, 4.0]), np.ones(3), np.zeros(3, int)))
        array([False, False,  True])
    """
    if not isinstance(estimate, Estimate):
        raise ValueError(
            "estimate must be an Estimate, such as jaxbandit.entries(state, arm=1), "
            f"but is a {type(estimate).__name__}."
        )
    check_probability("rate", rate)
    xp = namespace(estimate, rate, null)
    bound = xp.asarray(rate)
    check_shape("rate", bound, ())
    check_choice("dependence", dependence, ("positive", "any"))
    p_values = estimate.p_value(null, alternative=alternative)
    ordered = xp.sort(p_values, axis=None)
    places = xp.arange(1, ordered.size + 1, dtype=ordered.dtype)
    limits = bound * places / ordered.size / (xp.sum(1 / places) if dependence == "any" else 1)
    largest = xp.max(ordered, where=ordered <= limits, initial=-1)
    return (p_values <= largest) & (bound > 0) & (bound < 1)
