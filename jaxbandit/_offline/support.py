"""Whether a log covers a policy's choices, as the policy's importance weights show it."""

import numpy as np

from .._core.status import Status
from .._logs.labels import listed
from .._logs.log import Batch
from .._logs.screening import LARGEST_SHARE, STANDARD_ERRORS
from ..estimators._base import MIN_EFFECTIVE
from .choices import Chooser


class Weights:
    """What one policy's weights say about how well the log covers it."""

    def __init__(self, name: str, policy: Chooser, units: int) -> None:
        self.name, self.policy = name, policy
        self.moments, self.largest, self.impossible = np.zeros(3), (0.0, 0), []
        self.least_propensity = 1.0
        self.by_unit = np.zeros((2, units))
        """Each unit's rounds and its total weight, if there are units."""

    def add(
        self, batch: Batch, scores: np.ndarray, merits: np.ndarray
    ) -> tuple[np.ndarray, np.ndarray]:
        """Each round's weight, and the reward that the model expects of the policy."""
        played = np.arange(len(scores)), batch.actions
        if self.policy.probabilities is None:
            chance, expected = batch.propensities, scores[played]
        else:
            table = self.policy.probabilities(batch, merits)
            if table.ndim == 1:
                chance, expected = table[batch.actions], scores @ table
            else:
                chance, expected = table[played], np.einsum("na,na->n", table, scores)
        weights = chance / batch.propensities
        self.moments += np.array([len(weights), weights.sum(), weights @ weights])
        if units := self.by_unit.shape[1]:
            self.by_unit += [np.bincount(batch.units, part, units) for part in (None, weights)]
        self.least_propensity = min(self.least_propensity, batch.propensities.min())
        self.largest = max(self.largest, (weights.max(), batch.rows[weights.argmax()]))
        forced = batch.rows[(batch.propensities == 1) & (chance < 1 - 1e-4)]
        self.impossible = self.impossible or forced[:1].tolist()
        return weights, expected

    @property
    def effective(self) -> float:
        _, total, squares = self.moments
        return float(total**2 / squares) if total else 0.0

    def unsupported(self) -> str | None:
        """The evidence, if any, that the policy goes where the log never could."""
        rounds, total, squares = self.moments
        mean = total / rounds
        if self.policy.strangers:
            return f"it plays {listed(self.policy.strangers)}, which the log never did"
        if self.impossible:
            return f"data row {self.impossible[0]} has propensity 1, and it may play another arm"
        counts, totals = self.by_unit
        spread = np.sum((totals - mean * counts) ** 2) if len(counts) else squares - mean * total
        # By chance the log may hold none of the policy's rare choices, so allow for one more.
        unseen = min(self.least_propensity**-2, rounds)
        error = np.sqrt(max(spread, 0) + unseen) / rounds
        if 1 - mean > max(STANDARD_ERRORS * error, 0.01):
            return f"its weights average {mean:.2g}, where full support gives 1"
        return None

    def findings(self) -> list[tuple[Status, str]]:
        found, (weight, row) = [], self.largest
        if self.policy.ambiguous:
            message = (
                f"The {self.name}'s probabilities are taken in the file's order, not in that of "
                "time. If they were computed from log.contexts, pass the function itself."
            )
            found.append((Status.OK, message))
        if evidence := self.unsupported():
            message = (
                f"The log gave some of the {self.name}'s choices no chance, or next to none: "
                f"{evidence}. The estimates are biased by whatever those choices would have paid."
            )
            found.append((Status.NO_SUPPORT, message))
        dominated = weight > max(LARGEST_SHARE, 10 / self.moments[0]) * self.moments[1]
        if weight and (dominated or self.effective < MIN_EFFECTIVE):
            message = (
                f"The {self.name}'s value rests on {self.effective:.1f} effective rounds, so its "
                f"intervals may not cover. The largest weight, {weight:.4g}, is in data row {row}."
            )
            found.append((Status.FEW_OBSERVATIONS, message))
        return found
