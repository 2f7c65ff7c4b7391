"""Whether to trust the intervals, and if not, why and what to do."""

import jax
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._core.checks import is_traced
from .._core.pytree import compiled, pytree
from .._core.status import MESSAGES, Status
from .._numerics.summation import totals
from .._online.monitor import anisotropy
from .._online.state import State
from .fits import Rank, checked_ranks, fit_arms, foreign_share, value_from


@pytree
class Diagnosis:
    """Every check's verdict, with the measurements behind it. It prints as a report."""

    status: Int32[Array, ""]
    """Every finding, to be decoded by `Status`."""
    arm_status: Int32[Array, " arms"]
    rounds: Int32[Array, ""]
    skipped: Int32[Array, ""]
    anisotropy: Float[Array, ""]
    """|S - I|_F^2 per entry, for the contexts' second moment S."""
    foreign_share: Float[Array, ""]
    """The share of propensities that the state's own policy would not have given."""
    rank: Int32[Array, " arms"]
    effective_observations: Float[Array, " arms"]
    noise_to_signal: Float[Array, " arms"]
    """The noise's largest singular value, roughly, over the smallest one that was kept."""
    fit_p_value: Float[Array, " arms"] | None = None
    """For `"gram"`: the p-value of a test of each arm's rank against a matrix of any rank."""

    @property
    def ok(self) -> Bool[Array, ""]:
        """Whether nothing was found."""
        return self.status == 0

    @property
    def findings(self) -> list[str]:
        """Each finding in words, with the arms that it concerns and what to do."""
        return [self._describe(finding) for finding in Status(int(self.status))]

    def summary(self) -> str:
        """The measurements, then the findings."""
        lines = [f"{self.rounds} rounds" + (f", {self.skipped} skipped" if self.skipped else "")]
        lines += [
            f"arm {arm}: rank {rank}, {self.effective_observations[arm]:.0f} effective "
            f"observations, noise to signal {self.noise_to_signal[arm]:.2g}"
            + ("" if self.fit_p_value is None else f", fit test p = {self.fit_p_value[arm]:.2g}")
            for arm, rank in enumerate(np.asarray(self.rank))
        ]
        warnings = [f"Warning: {finding}" for finding in self.findings]
        return "\n".join(lines + (warnings or ["No check found a reason to doubt the intervals."]))

    def __repr__(self) -> str:
        if is_traced(self) or getattr(self.status, "shape", None) != ():
            return f"Diagnosis(status={self.status})"
        return self.summary()

    def _describe(self, finding: Status) -> str:
        arms = np.flatnonzero(np.asarray(self.arm_status) & int(finding))
        if len(arms) in (0, len(self.arm_status)):
            return MESSAGES[finding]
        return f"Arm {', '.join(map(str, arms))}. {MESSAGES[finding]}"


def diagnose(state: State, *, rank: Rank = None) -> Diagnosis:
    """Check what the intervals assume, at the `rank` that they are asked for."""
    return _diagnose(state, checked_ranks(rank, state))


@compiled
def _diagnose(state: State, ranks: Int32[Array, " arms"] | None) -> Diagnosis:
    state = jax.lax.stop_gradient(state)
    fits = fit_arms(state, ranks)
    evidence = fits.fit.evidence
    return Diagnosis(
        status=value_from(state, fits).status,
        arm_status=fits.status,
        rounds=state.round,
        skipped=state.skipped,
        anisotropy=anisotropy(totals(state.sums.contexts))[0],
        foreign_share=foreign_share(state),
        rank=evidence.rank,
        effective_observations=evidence.effective_observations,
        noise_to_signal=evidence.noise_to_signal,
        fit_p_value=evidence.fit_p_value,
    )
