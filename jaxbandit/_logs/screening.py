"""Signs that a log, though it can be read, is not what it claims to be; and what cures them."""

import numpy as np
from jaxtyping import Float, Int

from .._core.status import Status
from .evidence import MAX_RATIO, MIN_EVIDENCE, beyond_chance, draws, evidence, fixed_split
from .foresight import about_foresight, without_late_covariates
from .labels import Label, about_labels, listed
from .log import Log, changed
from .ordering import MIN_PULLS, in_a_sound_order
from .repeats import without_repeats

STANDARD_ERRORS = 4.5
"""How far beyond chance a sign must be."""

LARGEST_SHARE = 0.1
"""Of all the weight, that one round may carry."""

ROUNDING = 1.05
"""Propensities that were rounded for the file may be too small by this factor."""

SLIPS = 100
"""An arm whose label is in doubt as well has too few rounds up to this many."""


def screened(read: Log, shared: bool = False) -> Log:
    """A copy of a log with what can be cured cured, and with warnings about the rest.

    With `shared`, a round's context holds the features of the arm that was played.
    """
    log, shared = changed(read), shared or read.model.shared
    log._as_read = read
    if not (log.unit_count or log._from_folder):
        log = without_repeats(log, shared)
    log.warnings += [] if shared else _about_arms(log)
    # An experiment made its own draws, in its own order. Only its rewards can go missing.
    if log._from_folder and not len(log._left_out):
        return log
    split = fixed_split(log)
    # The sum of a fixed split shows how it was rounded.
    scale = ROUNDING if split is None else float(np.clip(1 / split.sum(), 1, ROUNDING))
    log.warnings += (misfit := _about_propensities(log, scale))
    if not log._from_folder:
        log.warnings += _about_rarest(log)
        log = in_a_sound_order(log)
        if not (misfit or shared or log.propensities_estimated):
            cured = without_late_covariates(log, scale)
            # If the contexts foretell the arm too, it is the propensities that are wrong.
            log.warnings += (misfit := about_foresight(cured))
            log = log if misfit else cured
    log._misreported = bool(misfit)
    return log


def _about_propensities(log: Log, scale: float) -> list[str]:
    if np.all(log._rounds.propensities == 1):
        return [
            "Every propensity is 1: the log says that no arm was chosen at random, so nothing in "
            "it shows what another arm would have given. Give the probabilities with which the "
            "arms were drawn."
        ]
    if log.propensities_estimated:
        return []
    drawn = draws(log)
    choices = log._rounds.actions[drawn], log._rounds.propensities[drawn]
    return _about_reading(log, *choices) or _about_totals(log, *choices, scale)


def _about_rarest(log: Log) -> list[str]:
    weights = 1 / log._rounds.propensities
    if (share := weights.max() / weights.sum()) <= max(LARGEST_SHARE, 10 / log.rounds):
        return []
    return [
        f"Data row {log._rounds.rows[weights.argmax()]} has a propensity of "
        f"{1 / weights.max():.3g}, so this one round carries {share:.0%} of all the weight. Check "
        "it: whatever is weighted rests on it."
    ]


def _about_arms(log: Log) -> list[str]:
    """A slip in a label makes an arm with few rounds, so the two signs share one warning."""
    if not (scarce := _scarce_arms(log)):
        return _about_names(log)
    counts = ", ".join(f"arm {arm!r} has {pulls}" for arm, pulls in list(scarce.items())[:8])
    more = f", and {len(scarce) - 8} more arms have too few" * (len(scarce) > 8)
    few = f"Too few rounds: {counts}{more}. Rely on no answer about such an arm. Collect more."
    rows = log._rounds.rows[np.array([arm in scarce for arm in log.arms])[log._rounds.actions]]
    if 0 < len(rows) < log.rounds and not log._from_folder:
        few += f" If a label is a slip, correct it: see data row {rows.min()}."
    return [" ".join([few, *_about_names(log)])]


def _about_names(log: Log) -> list[str]:
    # One of two arms cannot be the missing value, since nothing would be left to compare.
    return about_labels("Among the arms", log.arms, doubted=len(log.arms) > 2)


def _scarce_arms(log: Log) -> dict[Label, int]:
    """The pulls of each arm that has too few."""
    pulls, doubts = np.bincount(log._rounds.actions).tolist(), "".join(_about_names(log))
    return {
        arm: count
        for arm, count in zip(log.arms, pulls, strict=False)
        if count < (SLIPS if repr(arm) in doubts else MIN_PULLS)
    }


def explained(log: Log) -> Int[np.ndarray, " arms"]:
    """For each arm, the bits of a status whose cause the log's own warnings have named."""
    scarce = {} if log.model.shared or len(log.arms) < 2 else _scarce_arms(log._as_read)
    bits = np.array([~0 if arm in scarce else 0 for arm in log.arms], np.int32)
    if set(_about_rarest(log)) & set(log.warnings):
        bits[log._rounds.actions[log._rounds.propensities.argmin()]] |= Status.FEW_OBSERVATIONS
    return bits


def _about_reading(
    log: Log, actions: Int[np.ndarray, " n"], propensities: Float[np.ndarray, " n"]
) -> list[str]:
    """Whether the column fits better as one of two arms' probability than as the played arm's."""

    def misfit(p: Float[np.ndarray, " n"]) -> float:
        """The standard errors of a sum that has mean 0 if the arms were drawn with chances p."""
        terms = (1 - p) * (2 * p - 1)
        # No term exceeds 1 in size, so with 1 added to the variance a few odd rows cannot decide.
        return abs(terms.sum()) / np.sqrt(terms @ (p * (2 * p - 1)) + 1)

    if len(log.arms) != 2:
        return []
    flipped = np.where(actions == 0, propensities, 1 - propensities)
    *as_one_arm, as_played = map(misfit, (flipped, 1 - flipped, propensities))
    if not min(as_one_arm) < STANDARD_ERRORS < as_played:
        return []
    meant = int(np.argmin(as_one_arm))
    return [
        f"The propensities look like the probability of arm {log.arms[meant]!r}, not of the arm "
        f"that was played. If so, write 1 - p in the rows that played {log.arms[1 - meant]!r}."
    ]


def _about_totals(
    log: Log, actions: Int[np.ndarray, " n"], propensities: Float[np.ndarray, " n"], scale: float
) -> list[str]:
    """An arm's inverse propensities add up to the number of rounds in which it had a chance.

    So no set of arms can average more than the log's length, unless other rounds are missing. The
    sets tried are each arm, and all but each. For a fixed split that is the binomial test.
    """
    arms, rounds = len(log.arms), len(actions)
    weights = np.minimum(1 / propensities, MAX_RATIO * arms)
    moments = np.array([np.bincount(actions, weights**power, arms) for power in (1, 2)])
    means = moments[0] / rounds
    # Of many arms, some go unplayed by chance, and the evidence must outweigh the choice of which.
    unplayed = max(means.sum() - arms, 0)
    total, squares = moments.sum(axis=1) / [arms, arms**2]
    absent = evidence(total - rounds, squares - 2 * total + rounds)

    own = moments / [[scale], [scale**2]]
    sums = np.stack([own, own.sum(axis=1, keepdims=True) - own], axis=1)[:, : 1 + (arms > 2)]
    sizes = np.array([[1], [arms + round(unplayed) - 1]])[: sums.shape[1]]
    gains = sums[0] - sizes * rounds
    over = beyond_chance(gains, sums[1] - sizes * sums[0])
    if unplayed > 0.5 and absent > MIN_EVIDENCE + unplayed * np.log(arms + unplayed):
        sign = f"they imply {means.sum():.3g} arms, but the log has only {listed(log.arms)}"
    elif over.any():
        arm = means.argmin() if over[1:].any() else over[0].argmax()
        sign = f"arm {log.arms[arm]!r} was played {means[arm]:.3g} times as often as they imply"
    else:
        return []
    return [
        f"The propensities do not fit the arms played: {sign}. Part of the log may be missing. It "
        "must hold every round, each with the probability of the arm that was played in it."
        + ("" if log.unit_count else " If arms were drawn once for each unit, name it with `unit`.")
    ]
