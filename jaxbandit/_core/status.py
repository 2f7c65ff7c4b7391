"""What can be wrong with an interval, and what to do about it."""

import enum

import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Int32

from .arrays import namespace


class Status(enum.IntFlag):
    """The findings attached to an estimate, one bit each: decode with `Status(int(status))`.

    Examples:
        >>> [finding.name for finding in jb.Status(80)]
        ['FEW_OBSERVATIONS', 'WEAK_SIGNAL']
    """

    OK = 0
    NO_INFORMATION = 1
    DIVERGED = 2
    INVALID_SETTING = 4
    SKIPPED_ROUNDS = 8
    FEW_OBSERVATIONS = 16
    NOT_CONVERGED = 32
    WEAK_SIGNAL = 64
    RANK_TOO_LOW = 128
    NOT_ISOTROPIC = 256
    FOREIGN_PROPENSITIES = 512
    NOT_IDENTIFIED = 1024
    NO_SUPPORT = 2048
    UNEQUAL_NOISE = 4096
    DRIFT = 8192
    DEPENDENT_ROUNDS = 16384
    NOT_LINEAR = 32768
    NOT_NORMAL = 65536

    @property
    def messages(self) -> list[str]:
        """One sentence or two for each finding: the cause, then the cure."""
        return [MESSAGES[finding] for finding in self]


MESSAGES = {
    Status.NO_INFORMATION: (
        "No information yet: an arm has too few pulls, or its rewards never vary. "
        "Collect more rounds."
    ),
    Status.DIVERGED: (
        "The learner diverged: its steps are too large for the units of the data. "
        "Lower step_size if you have one, or else bring the rewards and the contexts nearer to 1."
    ),
    Status.INVALID_SETTING: (
        "A setting is out of range. Check that epsilon is in (0, 1], step_size is not negative, "
        "weight_power is in [0, 1], the arm exists and the policy's probabilities sum to 1."
    ),
    Status.SKIPPED_ROUNDS: (
        "Some rounds were skipped for a NaN, an infinity, a wild value, an arm that is unknown or "
        "not on offer, a propensity outside (0, 1] or a reward that the link rules out. Find them "
        "with info.skipped: if they are not missing at random, they bias the estimate."
    ),
    Status.FEW_OBSERVATIONS: (
        "Few effective observations: a handful of rounds carries an arm's estimate. "
        "Collect more rounds, or explore more."
    ),
    Status.NOT_CONVERGED: (
        "The learner has not converged, so intervals are wide and may be off centre. "
        "Collect more rounds, or if you chose a start or a step size, choose a better one."
    ),
    Status.WEAK_SIGNAL: (
        "The signal is too weak for the rank: the smallest singular value kept is close to the "
        "noise, which biases this answer. Collect more rounds. If it is about entries, use "
        'method="gram", which allows for that.'
    ),
    Status.RANK_TOO_LOW: (
        "The rank is too low: the data show structure beyond it. So the policy may lose reward, "
        "and intervals either assume no rank or are biased. Begin with a higher rank. If the "
        'matrix is only nearly of low rank, most methods can be asked with rank="soft".'
    ),
    Status.NOT_ISOTROPIC: (
        "The contexts are not isotropic (centred, uncorrelated, of unit variance) in the rounds "
        'in which the arm is on offer, so the intervals are wrong. Use method="newton", '
        'or give "streaming" their known context_mean, row_covariance and column_covariance.'
    ),
    Status.FOREIGN_PROPENSITIES: (
        "The propensities are not those of this state's policy, or do not fit the log's arms. "
        'If another policy chose the arms, build the state with logged_by="other". '
        "If act was given available, give it to observe too."
    ),
    Status.NOT_IDENTIFIED: (
        "The data do not identify this quantity: the contexts never vary in a direction that it "
        "depends on. Collect more varied contexts, or use a lower rank."
    ),
    Status.NO_SUPPORT: (
        "The log gave some of the policy's choices no chance, so it cannot show what they pay. "
        "Value a policy that stays within what the log explored."
    ),
    Status.UNEQUAL_NOISE: (
        "The noise is larger at some contexts than at others, and this estimator's intervals do "
        "not allow for that. The built-in default does."
    ),
    Status.DRIFT: (
        "The rewards drift, so the answers that carry this warning are averages over the whole "
        "run. For the present, use a method with a half_life."
    ),
    Status.DEPENDENT_ROUNDS: (
        "Rounds depend on each other: a residual tends to be like those before it, so the "
        "intervals that carry this warning are too short. Give the log to analyze, which allows "
        "for it."
    ),
    Status.NOT_LINEAR: (
        "The reward is not linear in the context: the residuals curve with the score, or have a "
        "level that the model lacks, so the estimates depend on the policy. Use an intercept or a "
        "link, or transform the reward."
    ),
    Status.NOT_NORMAL: (
        "The contexts are far from normal, as sparse and one-hot ones are, so the learner is slow "
        'and the intervals are unreliable. Use method="newton".'
    ),
}

NO_INTERVAL = (
    Status.NO_INFORMATION | Status.DIVERGED | Status.INVALID_SETTING | Status.NOT_IDENTIFIED
)
"""The findings under which the standard error is infinite."""

SYMPTOMS = Status.NOT_CONVERGED | Status.RANK_TOO_LOW | Status.DEPENDENT_ROUNDS | Status.NOT_LINEAR
"""Contexts that are not isotropic set off these checks too, whose cures would then not help."""


def with_cure(finding: Status, cure: str) -> str:
    """A finding's cause, with another cure, for those who have no state of their own."""
    return f"{MESSAGES[finding].split('. ')[0]}. {cure}"


def causes(status: ArrayLike) -> Int32[np.ndarray, "..."]:
    """The findings to put into words: those that no other accounts for."""
    return (bits := np.asarray(status)) & ~flag(SYMPTOMS, has(bits, Status.NOT_ISOTROPIC))


def flag(finding: Status, found: ArrayLike) -> Int32[Array, "..."]:
    """The finding's bit where `found` holds, and 0 elsewhere."""
    return namespace(found).where(found, np.int32(finding), np.int32(0))


def has(status: ArrayLike, findings: Status) -> Array:
    """Whether a status holds any of the findings."""
    return (namespace(status).asarray(status) & int(findings)) != 0
