"""An estimate with its standard error: intervals, tests and a printed table."""

import math
from collections.abc import Iterable
from dataclasses import field, replace
from typing import Any

import jax
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.arrays import namespace, special
from .._core.checks import check_choice, check_probability, is_traced
from .._core.pytree import STATIC, Tree, pytree
from .._core.status import NO_INTERVAL, Status, causes, flag, has
from .._links import LINKS

MAX_PRINTED_ROWS = 20


@pytree
class Estimate:
    """Values, their standard errors and their `Status`, all of one shape.

    (value - truth) / stderr is taken to be standard normal, or Student's t if there are
    `degrees_of_freedom`. With no information the standard error is infinite, never 0.

    Examples:
        >>> low, high = jb.Estimate(np.float64(1.0), np.float64(0.5), np.int32(0)).conf_int()
        >>> print(f"{low:.2f} to {high:.2f}")
        0.02 to 1.98
    """

    value: Float[Array, "..."]
    stderr: Float[Array, "..."]
    status: Int32[Array, "..."]
    degrees_of_freedom: Float[Array, "..."] | None = field(default=None, kw_only=True)
    """Set when the standard errors rest on a limited number of units."""
    bounds: tuple[float, float] = field(
        default=(-math.inf, math.inf), kw_only=True, metadata=STATIC
    )
    """What the truth cannot leave, such as 0 to 1 for a rate. No interval leaves it either."""
    link: str = field(default="identity", kw_only=True, metadata=STATIC)
    """That of a predicted rate or count. It is then the score's error that is taken as normal."""

    def conf_int(self, level: ArrayLike = 0.95, *, joint: bool = False) -> tuple[Array, Array]:
        """The lower and upper ends of the intervals.

        With `joint`, all of them hold together with probability `level` or more (Sidak's bound).
        """
        miss = miss_rate(self, level, joint)
        if self.degrees_of_freedom is None:
            return within(self, critical_value(miss))
        # JAX has no quantile of Student's t, so here neither of these may be traced.
        return within(self, -special().stdtrit(self.degrees_of_freedom, np.asarray(miss) / 2))

    def p_value(self, null: ArrayLike = 0.0, *, alternative: str = "two-sided") -> Array:
        """The p-value against `null`; `alternative` may also be `"greater"` or `"less"`."""
        check_choice("alternative", alternative, ("two-sided", "greater", "less"))
        known, value, stderr = self._finite_parts()
        if self.link != "identity":
            with np.errstate(divide="ignore"):  # A null on a bound is infinitely far away.
                null = LINKS[self.link].score(namespace(null).clip(null, *self.bounds))
        z = (value - null) / stderr
        if alternative == "two-sided":
            tail = 2 * self._below(-abs(z))
        else:
            tail = self._below(z if alternative == "less" else -z)
        return namespace(tail).where(known, tail, 1)

    def summary(self, level: float = 0.95) -> str:
        """A table of the estimates, followed by every warning that applies to any of them."""
        host = jax.device_get(self)  # With NumPy's arrays, printing compiles nothing.
        columns = np.broadcast_arrays(
            host.value, host.stderr, *host.conf_int(level), host.p_value()
        )
        shape, size = columns[0].shape, columns[0].size
        table = [["", "estimate", "stderr", f"{100 * level:g}% low", "high", "p-value"]]
        for position in range(min(size, MAX_PRINTED_ROWS)):
            index = tuple(int(i) for i in np.unravel_index(position, shape))
            label = str(list(index)) if index else ""
            table.append([label, *(f"{column[index]:.4g}" for column in columns)])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in table]
        if size > MAX_PRINTED_ROWS:
            lines.append(f"... and {size - MAX_PRINTED_ROWS} more")
        findings = Status(int(np.bitwise_or.reduce(causes(np.ravel(host.status)))))
        return "\n".join(lines + [f"Warning: {message}" for message in findings.messages])

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.stderr, Array | np.ndarray | np.floating | float):
            return f"Estimate(value={self.value}, stderr={self.stderr}, status={self.status})"
        return self.summary()

    def _finite_parts(self) -> tuple[Array, Array, Array]:
        """Where there is an interval, and the scores with their standard errors. Elsewhere they
        have stand-ins, so that no NaN reaches a result or a gradient."""
        xp, link = namespace(self), LINKS[self.link]
        low, high = link.reward_range
        known = xp.isfinite(self.stderr) & (low < self.value) & (self.value < high)
        scores = link.score(xp.where(known, self.value, 0.5))
        return known, scores, xp.where(known, self.stderr, 1) / link.slope(scores)

    def _below(self, z: Array) -> Array:
        """The probability that a standardised error is below z."""
        degrees = self.degrees_of_freedom
        if degrees is None:
            return special(z).ndtr(z)
        tail = special(z).betainc(degrees / 2, 0.5, degrees / (degrees + z**2)) / 2
        return namespace(z).where(z < 0, tail, 1 - tail)


def miss_rate(estimate: Estimate, level: ArrayLike, joint: bool) -> Array:
    """How often each interval may miss. It is NaN for a traced level outside (0, 1)."""
    check_probability("level", level)
    xp = namespace(estimate, level)
    hit = xp.asarray(level, float if xp is np else xp.result_type(estimate.stderr, float))
    miss = -xp.expm1(xp.log(hit) / np.size(estimate.value)) if joint else 1 - hit
    return xp.where((hit > 0) & (hit < 1), miss, xp.nan)


def critical_value(miss: Array) -> Array:
    """The standard errors that a normal error exceeds, either way, with probability `miss`."""
    return -special(miss).ndtri(miss / 2)


def within(estimate: Estimate, multiple: Array) -> tuple[Array, Array]:
    """So many standard errors either side, or all within the bounds if either is not finite."""
    xp = namespace(estimate, multiple)
    known, value, stderr = estimate._finite_parts()
    known = known & xp.isfinite(multiple)
    margin = xp.where(known, multiple, 0) * stderr
    low, high = map(LINKS[estimate.link].mean, (value - margin, value + margin))
    low, high = xp.where(known, low, -xp.inf), xp.where(known, high, xp.inf)
    return xp.clip(low, *estimate.bounds), xp.clip(high, *estimate.bounds)


def bounded(estimate: Estimate, bounds: tuple[float, float], lead: bool = False) -> Estimate:
    """An estimate of a mean reward within `bounds`, or with `lead` of a difference of two.

    Moving a value into the bounds brings it nearer the truth, so its interval covers no less.
    """
    low, high = bounds
    bounds = (low - high, high - low) if lead else bounds
    return replace(estimate, value=namespace(estimate).clip(estimate.value, *bounds), bounds=bounds)


def from_variance(
    value: Array,
    variance: Array,
    status: Int32[Array, "..."],
    degrees_of_freedom: Any = None,
) -> Estimate:
    """An estimate whose standard error is infinite wherever the status or the variance says so."""
    xp = namespace(value, variance, status)
    unexplained = ~has(status, NO_INTERVAL)
    status = status | flag(Status.NOT_IDENTIFIED, unexplained & xp.isposinf(variance))
    status = status | flag(Status.NO_INFORMATION, unexplained & xp.logical_not(variance > 0))
    unknown = has(status, NO_INTERVAL)
    stderr = xp.where(unknown, xp.inf, xp.sqrt(xp.where(unknown, 1, variance)))
    if degrees_of_freedom is not None:
        degrees_of_freedom = xp.broadcast_to(degrees_of_freedom, xp.shape(stderr))
    return Estimate(value, stderr, status, degrees_of_freedom=degrees_of_freedom)


def stacked(estimates: Iterable[Tree]) -> Tree:
    """Estimates of one shape, or tuples of them, along a new first axis of NumPy's arrays."""
    return jax.tree.map(lambda *parts: np.stack(parts), *estimates)
