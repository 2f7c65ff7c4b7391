"""Propensities for a log that has none, by cross-fitted logistic regression."""

import math

import numpy as np
from jaxtyping import Float, Int

from .._core.progress import progress_bar
from .._core.threads import one_blas_thread
from .labels import listed
from .log import Log, Overlap, batches, rounds_at
from .store import sampled

FOLDS = 5

PRIOR_VARIANCES = (1e-6, 1e-4, 1e-3, 1e-2, 0.1, 1.0, 10.0)
"""Of a standardised feature's coefficient. They are tried in turn while the held-out fit gains."""

MAX_SAMPLED_NUMBERS = 30_000_000
MAX_SAMPLED_ROUNDS = 100_000

MIN_CHANCE = 0.02
"""The smallest propensity, as a share of an equal chance: 0.01 for two arms."""

LEVELS = (0.0, 0.05, 0.25, 0.5, 0.75, 0.95, 1.0)


def estimate_propensities(log: Log, progress: bool) -> None:
    """Give each round its arm's chance under a model that saw neither the round nor its unit."""
    arms, actions = len(log.arms), log.actions
    folds = _folds(actions, log.units if log.unit_count else np.arange(log.rounds))
    size = math.prod(log.shape) + len(log.covariate_labels)
    sample = sampled(log.rounds, min(MAX_SAMPLED_ROUNDS, MAX_SAMPLED_NUMBERS // (size + 1)))
    _check_spread(log, actions[sample], folds[sample])

    features = rounds_at(log, sample).features
    mean, scale = standardise(features)
    models = _cross_fit(features, actions[sample], folds[sample], arms, progress)
    chances = np.concatenate(
        [_held_out(models, (b.features - mean) / scale, folds[b.places]) for b in batches(log)]
    )
    played = np.clip(
        chances[np.arange(log.rounds), actions], MIN_CHANCE / arms, 1 - MIN_CHANCE / arms
    )
    log._rounds = log._rounds._replace(propensities=played)
    quantiles = np.quantile(chances, LEVELS, axis=0).T
    log.overlap = Overlap(LEVELS, quantiles.tolist(), np.mean(chances < 0.05, axis=0).tolist())
    log.notes.append(
        "The propensities are estimated, by logistic regression on the contexts and covariates of "
        f"other {'units' if log.unit_count else 'rounds'}. Every effect and policy value assumes "
        "no unmeasured confounding: nothing else influenced both the arm and the reward. The log "
        "cannot show whether that holds."
    )
    log.warnings += _about_overlap(log, chances)


def standardise(features: Float[np.ndarray, "n features"]) -> tuple[np.ndarray, np.ndarray]:
    """In place, with the means and scales that do it. A constant becomes exactly 0."""
    mean, scale = features.mean(axis=0), features.std(axis=0)
    scale = np.where(scale > 1e-11 * np.abs(mean), scale, np.inf)
    features -= mean
    features /= scale
    return mean, scale


def _folds(actions: Int[np.ndarray, " n"], units: Int[np.ndarray, " n"]) -> Int[np.ndarray, " n"]:
    """Units are dealt out in the order of their mean arm, so that the folds get like shares."""
    means = np.bincount(units, actions) / np.bincount(units)
    order = np.lexsort([np.random.default_rng(0).permutation(len(means)), means])
    return (np.argsort(order) % FOLDS)[units]


def _check_spread(log: Log, actions: Int[np.ndarray, " n"], folds: Int[np.ndarray, " n"]) -> None:
    if len(log.arms) < 2:
        raise ValueError(f"Propensities cannot be estimated: only arm {log.arms[0]!r} was played.")
    present = np.zeros((len(log.arms), FOLDS), bool)
    present[actions, folds] = True
    if scarce := [log.arms[arm] for arm in np.flatnonzero(present.sum(axis=1) < 2)]:
        raise ValueError(
            f"Propensities cannot be estimated out of sample: too few "
            f"{'units' if log.unit_count else 'rounds'} played {listed(scarce)}. Pool or drop "
            "such arms."
        )


def _cross_fit(
    features: Float[np.ndarray, "n features"],
    actions: Int[np.ndarray, " n"],
    folds: Int[np.ndarray, " n"],
    arms: int,
    progress: bool,
) -> Float[np.ndarray, "folds 1+features arms"]:
    """For each fold, a model of the other folds, at the penalty that predicts best."""
    models = np.zeros((FOLDS, 1 + features.shape[1], arms))
    best, least = models, np.inf
    with one_blas_thread(), progress_bar("Estimating propensities", None, progress) as advance:
        for variance in PRIOR_VARIANCES:
            for fold, others in enumerate(folds != np.arange(FOLDS)[:, None]):
                models[fold] = fit_logit(features[others], actions[others], variance, models[fold])
                advance(1)
            played = _held_out(models, features, folds)[np.arange(len(actions)), actions]
            loss = -np.sum(np.log(np.maximum(played, MIN_CHANCE / arms)))
            if loss < least:
                best, least = models.copy(), loss
            elif loss > least + 2:
                break
    return best


def fit_logit(
    features: Float[np.ndarray, "n features"],
    actions: Int[np.ndarray, " n"],
    variance: float,
    start: Float[np.ndarray, "1+features arms"],
) -> Float[np.ndarray, "1+features arms"]:
    """A multinomial logit's intercepts and then its slopes, which have a normal prior."""
    from scipy.optimize import minimize  # which is slow to import

    played = actions, np.arange(len(actions))

    def loss(flat: np.ndarray) -> tuple[float, np.ndarray]:
        model = flat.reshape(start.shape)
        logs, slopes = _log_chances(model, features), model[1:]
        misses = np.exp(logs)
        misses[played] -= 1
        total = np.sum(slopes**2) / (2 * variance) - logs[played].sum()
        gradient = np.vstack([misses.sum(axis=1), (misses @ features).T + slopes / variance])
        return total / len(actions), gradient.ravel() / len(actions)

    # The held-out loss judges each fit, whether or not its solver came to rest.
    found = minimize(loss, start.ravel(), jac=True, method="L-BFGS-B", options={"maxiter": 100})
    return found.x.reshape(start.shape)


def _log_chances(
    model: Float[np.ndarray, "1+features arms"], features: Float[np.ndarray, "n features"]
) -> Float[np.ndarray, "arms n"]:
    scores = model[0, :, None] + model[1:].T @ features.T
    scores -= scores.max(axis=0)
    return scores - np.log(np.exp(scores).sum(axis=0))


def _held_out(
    models: Float[np.ndarray, "folds 1+features arms"],
    features: Float[np.ndarray, "n features"],
    folds: Int[np.ndarray, " n"],
) -> Float[np.ndarray, "n arms"]:
    chances = np.empty((len(folds), models.shape[-1]))
    for fold, model in enumerate(models):
        chances[folds == fold] = np.exp(_log_chances(model, features[folds == fold])).T
    return chances


def _about_overlap(log: Log, chances: Float[np.ndarray, "rounds arms"]) -> list[str]:
    small = 0.1 / len(log.arms)
    shares = np.mean(chances < small, axis=0)
    if shares.max() <= 0.1:
        return []
    return [
        f"Poor overlap: arm {log.arms[shares.argmax()]!r} has an estimated chance under "
        f"{small:.2g} in {shares.max():.0%} of the rounds. What it would have given there rests on "
        "the model, not on the log. Keep to the kinds of round in which every arm was played."
    ]
