"""The ways to write down a policy that is to be valued on a log."""

from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .._core.checks import check_choice, check_shape
from .._logs.frames import as_numbers, as_vector, is_pandas, labelled
from .._logs.labels import find_label, listed, spelt
from .._logs.log import Batch, Log
from .._logs.offers import Offer

Target = str | Mapping[Any, Any] | Callable[[np.ndarray], Any] | Any


class Chooser(NamedTuple):
    """A policy in one form. Its probabilities fall short of 1 by what goes to `strangers`."""

    probabilities: Callable[[Batch, Offer, np.ndarray], Float[np.ndarray, "... arms"]] | None
    """Of a batch, its offers and its predicted rewards. None for the logged policy."""
    learnt: bool = False
    strangers: Sequence[str] = ()
    """Arms that the policy plays and the log never did. A function's show as it is called."""
    ambiguous: bool = False
    """Whether it lists the rounds by position, although `time` has put them in another order."""


def chooser(name: str, policy: Target, log: Log) -> Chooser:
    """Check a policy, as far as that can be done before the log is read through."""
    arms, strangers = len(log.arms), list[str]()
    if isinstance(policy, str):
        check_choice(name, policy, ("uniform", "learnt", "logged"))
        if policy == "logged":
            return Chooser(None)
        if policy == "learnt":
            return Chooser(_greedy, learnt=True)
        policy = np.full(arms, 1 / arms)

    if callable(policy):

        def called(batch: Batch, offer: Offer, _: np.ndarray) -> np.ndarray:
            result = policy(offer.contexts(log.shape) if log.model.shared else batch.contexts)
            table = _by_arm(name, result, log, strangers, _as_asked)
            if labelled(result) is None:
                check_shape(f"the {name}'s result", table, (len(batch.rows), arms))
            elif table.ndim > 1:
                check_shape(f"the {name}'s result", table, (len(batch.rows), None))
            return _on_offer(checked_chances(name, table)[..., :arms], offer)

        return Chooser(called, strangers=strangers)

    table = _by_arm(name, policy, log, strangers, partial(_in_line, name, log))
    if labelled(policy) is None and table.shape[-1:] != (arms,):
        raise ValueError(
            f"{name} has shape {table.shape}, but needs a probability for each of the log's "
            f"{arms} arms: {listed(log.arms)}. To name arms, pass {{label: probability}}."
        )
    if table.ndim == 1:
        fixed = checked_chances(name, table)[:arms]
        return Chooser(lambda _, offer, __: _on_offer(fixed, offer), strangers=strangers)
    if table.shape[:-1] not in ((log.rounds,), (log.rounds + len(log._left_out),)):
        raise ValueError(
            f"{name} has probabilities for {table.shape[:-1]} rounds, but the log has {log.rounds}."
        )
    table = checked_chances(name, table[_lines(log, len(table))])[:, :arms]
    ambiguous = not is_pandas(policy) and bool(np.any(np.diff(log.rows) < 0))
    return Chooser(
        lambda batch, offer, _: _on_offer(table[batch.places], offer), False, strangers, ambiguous
    )


def _by_arm(
    name: str, policy: Any, log: Log, strangers: list[str], align: Callable[[Any], Any]
) -> Float[np.ndarray, "... columns"]:
    """A column for each of the log's arms, then one for each stranger, whom it adds to the list."""
    items = labelled(policy)
    if items is None:
        return as_numbers(as_vector(policy))
    if _numbered_by_default(policy, log):
        items = [(arm, share) for arm, (_, share) in zip(log.arms, items, strict=True)]
    known: dict[int, tuple[Any, np.ndarray]] = {}
    unknown = []
    for label, share in items:
        share = align(share) if is_pandas(share) else share
        share, arm = as_numbers(as_vector(share)), find_label(log.arms, label)
        if arm in known:
            raise ValueError(
                f"{name} names arm {log.arms[arm]!r} twice: as {known[arm][0]!r} and {label!r}."
            )
        if arm is not None:
            known[arm] = label, share
            continue
        unknown.append(share)
        if np.any(share > 0) and spelt(label) not in strangers:
            strangers.append(spelt(label))
    if not known and not isinstance(policy, Mapping):
        raise ValueError(
            f"{name} is labelled {listed(label for label, _ in items)}, but the log's arms are "
            f"{listed(log.arms)}. Use those labels, or pass an array to go by position."
        )
    shares = [known[arm][1] if arm in known else 0.0 for arm in range(len(log.arms))] + unknown
    if len({np.shape(share) for share in shares} - {(), (1,)}) > 1:
        raise ValueError(f"{name} has probabilities for more rounds of one arm than of another.")
    return np.stack(np.broadcast_arrays(*shares), axis=-1)


def _numbered_by_default(policy: Any, log: Log) -> bool:
    """Whether pandas itself numbered the arms, in a log whose own labels are not such numbers."""
    if not is_pandas(policy):
        return False
    labels, positions = policy.axes[-1], range(len(log.arms))
    unnamed = _is_default(labels) and len(labels) == len(positions)
    return unnamed and all(find_label(log.arms, position) is None for position in positions)


def _is_default(index: Any) -> bool:
    return type(index).__name__ == "RangeIndex" and (index.start, index.step) == (0, 1)


def _as_asked(share: Any) -> Any:
    """A function's Series in the order of its contexts, if it has numbered and then moved them."""
    return share.sort_index() if set(share.index) == set(range(len(share))) else share


def _in_line(name: str, log: Log, share: Any) -> Any:
    """A Series of rounds in the order of the log's own index, if the log came with one."""
    index = log._index
    if index is None or share.index.equals(index):
        return share
    kept = index[np.sort(log.rows) - 1]
    if share.index.equals(kept) or (_is_default(share.index) and not index.isin(share.index).all()):
        return share
    if share.index.is_unique and kept.isin(share.index).all():
        return share.reindex(index)
    raise ValueError(
        f"{name} and the log have different indexes, so it is unclear which probabilities belong "
        "to which round. Line them up with .reindex, or pass .to_numpy() to go by position."
    )


def _lines(log: Log, length: int) -> Int[np.ndarray, " rounds"]:
    """Each round's line in a table in the file's order, with or without the rounds left out."""
    rows = log.rows
    listed_rows = rows if length == log.rounds else np.concatenate([rows, log._left_out])
    return np.searchsorted(np.sort(listed_rows), rows)


def _on_offer(table: Float[np.ndarray, "... arms"], offer: Offer) -> Float[np.ndarray, "... arms"]:
    """A policy as if there were no other arms than those on offer. NaN if it plays none of them."""
    if offer.available is None:
        return table
    left = table * offer.available
    with np.errstate(invalid="ignore", divide="ignore"):
        return left * (table.sum(axis=-1, keepdims=True) / left.sum(axis=-1, keepdims=True))


def _greedy(
    _: Batch, offer: Offer, scores: Float[np.ndarray, "n arms"]
) -> Float[np.ndarray, "n arms"]:
    scores = scores if offer.available is None else np.where(offer.available, scores, -np.inf)
    return 1.0 * (np.arange(scores.shape[1]) == scores.argmax(axis=1, keepdims=True))


def checked_chances(
    name: str, table: Float[np.ndarray, "... arms"]
) -> Float[np.ndarray, "... arms"]:
    rows = np.atleast_2d(table)
    valid = np.all(rows >= 0, axis=1) & (np.abs(rows.sum(axis=1) - 1) < 1e-4)
    if not valid.all():
        raise ValueError(
            f"{name} must give probabilities that sum to 1, but gives {rows[valid.argmin()]}."
        )
    return table
