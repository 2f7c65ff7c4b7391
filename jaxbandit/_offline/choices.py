"""The ways to write down a policy that is to be valued on a log."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from .._core.checks import check_choice, check_shape
from .._logs.columns import listed
from .._logs.log import Batch, Log

Target = str | Mapping[Any, Any] | Callable[[np.ndarray], Any] | Any


class Chooser(NamedTuple):
    """A policy in one form. Its probabilities fall short of 1 by what goes to `strangers`."""

    probabilities: Callable[[Batch, slice, np.ndarray], Float[np.ndarray, "... arms"]] | None
    """Of a batch, its place in the log and its predicted rewards. None for the logged policy."""
    learnt: bool = False
    strangers: tuple[object, ...] = ()
    """Arms that the policy plays and the log never did."""


def chooser(name: str, policy: Target, log: Log) -> Chooser:
    """Check a policy, as far as that can be done before the log is read through."""
    arms = len(log.arms)
    if isinstance(policy, str):
        check_choice(name, policy, ("uniform", "learnt", "logged"))
        if policy == "logged":
            return Chooser(None)
        if policy == "learnt":
            return Chooser(lambda _, __, scores: _greedy(scores), learnt=True)
        policy = np.full(arms, 1 / arms)
    if callable(policy):

        def called(batch: Batch, place: slice, scores: np.ndarray) -> np.ndarray:
            given = np.asarray(policy(batch.contexts), float)
            check_shape(f"the {name}'s result", given, scores.shape)
            return _checked(name, given)

        return Chooser(called)

    strangers = ()
    if isinstance(policy, Mapping):
        given = {str(label): np.asarray(share, float) for label, share in policy.items()}
        known = [given.pop(str(arm), 0.0) for arm in log.arms]
        strangers = tuple(label for label, share in given.items() if np.any(share > 0))
        table = np.stack(np.broadcast_arrays(*known, *given.values()), axis=-1)
    else:
        table = np.asarray(policy, float)
        if table.shape[-1:] != (arms,):
            raise ValueError(
                f"{name} has shape {table.shape}, but needs a probability for each of the log's "
                f"{arms} arms: {listed(log.arms)}. To name arms, pass {{label: probability}}."
            )
    if table.shape[:-1] not in ((), (log.rounds,), (log.rounds + log.skipped,)):
        raise ValueError(
            f"{name} has probabilities for {table.shape[:-1]} rounds, but the log has {log.rounds}."
        )
    table = _checked(name, table)[..., :arms]

    def looked_up(batch: Batch, place: slice, scores: np.ndarray) -> np.ndarray:
        if table.ndim == 1:
            return table
        return table[batch.places if len(table) == log.rounds else batch.rows - 1]

    return Chooser(looked_up, strangers=strangers)


def _greedy(scores: Float[np.ndarray, "n arms"]) -> Float[np.ndarray, "n arms"]:
    return 1.0 * (np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True))


def _checked(name: str, table: Float[np.ndarray, "... arms"]) -> Float[np.ndarray, "... arms"]:
    rows = np.atleast_2d(table)
    valid = np.all(rows >= 0, axis=1) & (np.abs(rows.sum(axis=1) - 1) < 1e-4)
    if not valid.all():
        raise ValueError(
            f"{name} must give probabilities that sum to 1, but gives {rows[valid.argmin()]}."
        )
    return table
