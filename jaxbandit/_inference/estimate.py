"""An estimate with its standard error: intervals, tests and a printed table."""

import jax.numpy as jnp
import numpy as np
from jax.scipy.special import ndtr, ndtri
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32

from .._core.checks import check_choice, check_probability, is_traced
from .._core.pytree import pytree
from .._core.status import NO_INTERVAL, Status, flag, has
from .._numerics.linalg import root

MOST_ROWS = 20


@pytree
class Estimate:
    """Values, their standard errors and their `Status`, all of one shape.

    With no information the standard error is infinite, never 0.
    """

    value: Float[Array, "..."]
    stderr: Float[Array, "..."]
    status: Int32[Array, "..."]

    def conf_int(self, level: ArrayLike = 0.95, *, joint: bool = False) -> tuple[Array, Array]:
        """The lower and upper ends of the intervals.

        With `joint`, all of them hold together with probability `level` or more (Sidak's bound).
        """
        return within(self, critical_value(miss_rate(self, level, joint)))

    def p_value(self, null: ArrayLike = 0.0, *, alternative: str = "two-sided") -> Array:
        """The p-value against `null`; `alternative` may also be `"greater"` or `"less"`."""
        check_choice("alternative", alternative, ("two-sided", "greater", "less"))
        known, value, stderr = self._finite_parts()
        z = (value - null) / stderr
        tails = {"two-sided": 2 * ndtr(-jnp.abs(z)), "greater": ndtr(-z), "less": ndtr(z)}
        return jnp.where(known, tails[alternative], 1)

    def summary(self, level: float = 0.95) -> str:
        """A table of the estimates, followed by every warning that applies to any of them."""
        columns = np.broadcast_arrays(
            self.value, self.stderr, *self.conf_int(level), self.p_value()
        )
        shape, size = columns[0].shape, columns[0].size
        table = [["", "estimate", "stderr", f"{100 * level:g}% low", "high", "p-value"]]
        for position in range(min(size, MOST_ROWS)):
            index = tuple(int(i) for i in np.unravel_index(position, shape))
            label = str(list(index)) if index else ""
            table.append([label, *(f"{column[index]:.4g}" for column in columns)])
        widths = [max(map(len, column)) for column in zip(*table, strict=True)]
        lines = ["  ".join(map(str.rjust, row, widths)) for row in table]
        if size > MOST_ROWS:
            lines.append(f"... and {size - MOST_ROWS} more")
        findings = Status(int(np.bitwise_or.reduce(np.ravel(self.status))))
        return "\n".join(lines + [f"Warning: {message}" for message in findings.messages])

    def __repr__(self) -> str:
        if is_traced(self) or not isinstance(self.stderr, Array | np.ndarray | np.floating | float):
            return f"Estimate(value={self.value}, stderr={self.stderr}, status={self.status})"
        return self.summary()

    def _finite_parts(self) -> tuple[Array, Array, Array]:
        """Stand-ins where there is no interval, so that no NaN reaches a result or a gradient."""
        known = jnp.isfinite(self.stderr) & jnp.isfinite(self.value)
        return known, jnp.where(known, self.value, 0), jnp.where(known, self.stderr, 1)


def miss_rate(estimate: Estimate, level: ArrayLike, joint: bool) -> Array:
    """How often each interval may miss. It is NaN for a traced level outside (0, 1)."""
    check_probability("level", level)
    level = jnp.asarray(level, jnp.result_type(estimate.stderr, float))
    miss = -jnp.expm1(jnp.log(level) / jnp.size(estimate.value)) if joint else 1 - level
    return jnp.where((level > 0) & (level < 1), miss, jnp.nan)


def critical_value(miss: Array) -> Array:
    """The standard errors that a normal error exceeds, either way, with probability `miss`."""
    return -ndtri(miss / 2)


def within(estimate: Estimate, multiple: Array) -> tuple[Array, Array]:
    """So many standard errors either side, or the whole line if either is not finite."""
    known, value, stderr = estimate._finite_parts()
    known &= jnp.isfinite(multiple)
    margin = jnp.where(known, multiple, 0) * stderr
    return jnp.where(known, value - margin, -jnp.inf), jnp.where(known, value + margin, jnp.inf)


def from_variance(value: Array, variance: Array, status: Int32[Array, "..."]) -> Estimate:
    """An estimate whose standard error is infinite wherever the status or the variance says so."""
    unexplained = ~has(status, NO_INTERVAL)
    status |= flag(Status.NOT_IDENTIFIED, unexplained & jnp.isposinf(variance))
    status |= flag(Status.NO_INFORMATION, unexplained & ~(variance > 0))
    unknown = has(status, NO_INTERVAL)
    return Estimate(
        value, jnp.where(unknown, jnp.inf, root(jnp.where(unknown, 1, variance))), status
    )


def difference(first: Estimate, second: Estimate) -> Estimate:
    """`first - second` for two arms, whose errors come from different rounds and so add."""
    variance = first._finite_parts()[2] ** 2 + second._finite_parts()[2] ** 2
    return from_variance(first.value - second.value, variance, first.status | second.status)
