"""Whether to trust the intervals, and if not, why and what to do."""

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._core.checks import is_traced
from .._core.loops import fixed
from .._core.pytree import pytree
from .._core.status import MESSAGES, Status, causes
from .._numerics.summation import totals
from .._numerics.trend import to_one_digit
from .._online.monitor import anisotropy
from .._online.state import State
from .doubts import foreign_share
from .fits import combined
from .joint import IndependentArms
from .value import value_from

MAX_NAMED_ARMS = 10

MEASURED = {
    Status.DRIFT: ("drift", "They are off by {:.1f} standard errors."),
    Status.DEPENDENT_ROUNDS: ("autocorrelation", "The correlation is {:.2f}."),
    Status.NOT_LINEAR: ("curvature", "That explains {:.0%} of their variance."),
}


@pytree
class Diagnosis:
    """Every check's verdict, with the measurements behind it. It prints as a report.

    Examples:
        >>> jb.diagnose(jb.init((8, 6), 2)).findings
        ['No information yet: ...']
    """

    status: Int32[Array, ""]
    """Every finding, to be decoded by `Status`."""
    arm_status: Int32[Array, " arms"]
    rounds: Int32[Array, ""]
    skipped: Int32[Array, ""]
    anisotropy: Float[Array, ""]
    """`|S - I|_F^2` per entry, for the contexts' second moment S; 0 if the method needs no S."""
    foreign_share: Float[Array, ""]
    """The share of propensities that the state's own policy would not have given."""
    rank: Int32[Array, " arms"]
    effective_observations: Float[Array, " arms"]
    noise_to_signal: Float[Array, " arms"]
    """The noise's largest singular value, roughly, over the smallest one that was kept."""
    fit_p_value: Float[Array, " arms"] | None = None
    """The p-value of a test of each arm's rank against any higher."""
    drift: Float[Array, " arms"] | None = None
    """The standard errors by which the latest rewards depart from the earlier ones."""
    autocorrelation: Float[Array, ""] | None = None
    """Of each residual with the one before it, or 0 if that is negative."""
    curvature: Float[Array, " arms"] | None = None
    """The share of the residuals' variance that a curve in the score explains."""
    wild: Int32[Array, ""] | None = None
    """How many of the skipped rounds held a wild value."""
    last_wild: Int32[Array, ""] | None = None
    """The last of those, counting every round given from 1; or 0."""
    share: Float[Array, " arms"] | None = None
    """Of what lies beyond the rank, how much each estimate keeps: at 1 it assumes no rank."""
    half_life: Float[Array, " arms"] | None = None
    """One that would suit, in rounds, for each arm whose matrix moves; or 0."""
    inflation: Float[Array, ""] | None = None
    """The factor on the variances that dependence between a state's rounds bears on."""

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether nothing was found."""
        return self.status == 0

    @property
    def findings(self) -> list[str]:
        """Each finding in words, with the arms that it concerns and what to do."""
        return [self._describe(finding) for finding in Status(int(causes(self.status)))]

    def summary(self) -> str:
        """The measurements, then the findings."""
        host = jax.device_get(self)  # With NumPy's arrays, printing compiles nothing.
        lines = [f"{host.rounds} rounds" + (f", {host.skipped} skipped" if host.skipped else "")]
        lines += [
            f"arm {arm}: rank {rank}, {host.effective_observations[arm]:.0f} effective "
            f"observations, noise to signal {host.noise_to_signal[arm]:.2g}"
            + ("" if host.fit_p_value is None else f", fit test p = {host.fit_p_value[arm]:.2g}")
            for arm, rank in enumerate(host.rank.tolist())
        ]
        for arm in np.flatnonzero(0 if host.share is None else host.share):
            lines[1 + arm] += f", keeps {host.share[arm]:.0%} of what lies beyond the rank"  # pyright: ignore[reportOptionalSubscript]
        if host.inflation is not None and host.inflation > 1:
            lines.append(f"Like neighbours multiply some variances by {host.inflation:.1f}.")
        warnings = [f"Warning: {finding}" for finding in self.findings]
        return "\n".join(lines + (warnings or ["No check found a reason to doubt the intervals."]))

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.status, "shape", None) != ():
            return f"Diagnosis(status={self.status})"
        return self.summary()

    def _describe(self, finding: Status) -> str:
        arms = np.flatnonzero(np.asarray(self.arm_status) & int(finding))
        message = MESSAGES[finding]
        if finding == Status.DRIFT and np.any(self.half_life):
            lives = np.asarray(self.half_life)
            message += f" About {to_one_digit(lives[lives > 0].min()):,} rounds would suit."
        elif finding in MEASURED:
            name, words = MEASURED[finding]
            message += " " + words.format(np.max(np.asarray(getattr(self, name))))
        if finding == Status.SKIPPED_ROUNDS and self.wild:
            message += f" Wild values: {int(self.wild):,}, the last in round {self.last_wild}."
        if len(arms) in (0, len(self.arm_status)):
            return message
        named = ", ".join(map(str, arms[:MAX_NAMED_ARMS]))
        others = f" and {len(arms) - MAX_NAMED_ARMS} more" if len(arms) > MAX_NAMED_ARMS else ""
        return f"Arm {named}{others}. {message}"


def diagnosis_from(state: State, fitted: IndependentArms) -> Diagnosis:
    """The checks on a state and on the fit of all its arms."""
    evidence, (drift, correlations, curvature) = fitted.fits.evidence, fitted.found.measures.T
    arm_status = fitted.status | fitted.level_status
    diagnosis = Diagnosis(
        status=value_from(state, fitted).status | combined(arm_status),
        arm_status=arm_status,
        rounds=state.round,
        skipped=state.skipped,
        anisotropy=anisotropy(totals(state.sums.contexts))[0],
        foreign_share=foreign_share(state),
        rank=evidence.rank,
        effective_observations=evidence.effective_observations,
        noise_to_signal=evidence.noise_to_signal,
        fit_p_value=evidence.fit_p_value,
        share=evidence.share,
        half_life=evidence.half_life,
        inflation=None if fitted.inflation is None else fitted.inflation[1],
        drift=drift,
        autocorrelation=correlations[0],
        curvature=curvature,
        wild=state.memory.wild[0],
        last_wild=state.memory.wild[1],
    )
    return fixed(diagnosis)
