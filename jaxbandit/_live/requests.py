"""What a service is asked, checked before anything is written."""

import math
from collections import Counter
from decimal import Decimal
from numbers import Real
from typing import Any

import jax
import numpy as np

from .._core.checks import check_shape
from .._core.pytree import unmasked
from .._logs.labels import listed, spelt
from .._online.inputs import contexts_of, offers_of
from .._online.state import State
from .._storage.journal import Journal, Offered
from ..estimators._newton.shared import Outer

LARGEST_REWARD = 1e18


def offered_in(state: State, X: Any, covariates: Any, available: Any) -> tuple[Offered, bool]:
    """The request as a stack of NumPy's arrays, and whether it was a single context."""
    X, covariates, available = unmasked((X, covariates, available))
    X = Outer(*map(np.asarray, X)) if isinstance(X, Outer) else np.asarray(X)
    covariates, available = (x if x is None else np.asarray(x) for x in (covariates, available))
    inputs, stack = contexts_of("X", X, covariates, (...,), state)
    if len(stack) > 1:
        raise ValueError(f"X has the leading axes {stack}, but a batch has one. Reshape it.")
    available, count = offers_of(available, stack, state), math.prod(stack)

    def batch(values: Any, dtype: Any = state.dtype) -> Any:
        return (
            None
            if values is None
            else np.asarray(values, dtype).reshape(count, *values.shape[len(stack) :])
        )

    if covariates is not None and state.shared:
        covariates = inputs.covariates
    if isinstance(X, Outer):
        X = Outer(batch(X.user), np.asarray(X.items, state.dtype))
    offered = Offered(
        X if isinstance(X, Outer) else batch(X), batch(covariates), batch(available, bool)
    )
    _check_finite(offered, state.shared)
    return offered, not stack


def _check_finite(offered: Offered, shared: bool) -> None:
    """A round that learning would skip must not be played. An arm not on offer may hold NaN."""

    def squares(values: Any, axes: int) -> np.ndarray:
        return np.sum(np.square(values), axis=tuple(range(-axes, 0)))

    contexts, covariates, available = offered
    with np.errstate(all="ignore"):
        if isinstance(contexts, Outer):
            sizes = squares(contexts.user, 1)[:, None] * squares(contexts.items, 1)
        else:
            sizes = squares(contexts, 2)
        sizes = sizes if covariates is None else sizes + squares(covariates, 1)
        if shared:
            sizes = np.sum(sizes, axis=1, where=True if available is None else available)
    if not np.isfinite(sizes).all():
        raise ValueError(
            f"Context {np.argmin(np.isfinite(sizes))} of the request, or its covariates, holds a "
            "NaN, a masked value, an infinity or a number too large to square. No decision was "
            "made: fill it in."
        )


def padded(offered: Offered, count: int) -> Offered:
    """The batch at the next power of two, so that a few compiled programs serve every length."""
    places = np.minimum(np.arange(1 << (count - 1).bit_length()), count - 1)
    if len(places) == count:
        return offered
    longer, contexts = jax.tree.map(lambda x: x[places], offered[1:]), offered.contexts
    if isinstance(contexts, Outer):
        user, items = map(np.asarray, contexts)
        return Offered(Outer(user[places], items[places] if items.ndim == 3 else items), *longer)
    return Offered(contexts[places], *longer)


def with_spare_arms(offered: Offered, state: State, arms: int) -> Offered:
    """The batch for so many arms, of which only the state's own are on offer."""
    if arms == state.arms:
        return offered

    def wider(values: Any, axis: int) -> np.ndarray:
        widths = np.zeros((values.ndim, 2), int)
        widths[axis, 1] = arms - state.arms
        return np.pad(values, widths)

    contexts, covariates, available = offered
    if available is None:
        available = np.ones((len(jax.tree.leaves(contexts)[0]), state.arms), bool)
    if isinstance(contexts, Outer):
        contexts = Outer(contexts.user, wider(contexts.items, -2))
    elif state.shared:
        contexts = wider(contexts, 1)
    if state.shared and covariates is not None:
        covariates = wider(covariates, 1)
    return Offered(contexts, covariates, wider(available, 1))


def unit_labels(unit: Any, count: int) -> list[str | None]:
    """One for each decision, or None where it is missing."""
    if unit is None:
        return [None] * count
    units = np.asarray(unmasked(unit), object)
    check_shape("unit", units, (count,)[: units.ndim])
    return [spelt(label) or None for label in np.broadcast_to(units, count)]


def checked_reward(name: str, reward: Any, state: State) -> float:
    """One number that the state can learn from."""
    low, high = state.estimator.reward_range
    if not (
        isinstance(reward, Real | Decimal | np.bool_)
        and reward == reward
        and abs(reward) < LARGEST_REWARD  # pyright: ignore[reportOperatorIssue]
    ):
        raise ValueError(
            f"{name} must be a number under {LARGEST_REWARD:g}, but is {reward!r:.60}."
        )
    if not low <= float(reward) <= high:
        raise ValueError(
            f"{name} is {reward}, outside the link's range, {low:g} to {high:g}. For any "
            "amounts, begin a new folder with the identity link."
        )
    return float(reward)


def checked_rewards(
    state: State, journal: Journal, id: Any, reward: Any
) -> tuple[list[int], list[float]]:
    """Ids that can take a reward, and rewards that the state can learn from."""
    ids = np.asarray(unmasked(id))
    if ids.size and ids.dtype.kind not in "iu":
        raise ValueError(f"id must be a decision's id, or several, but is {id!r}.")
    try:
        rewards = np.broadcast_to(np.asarray(unmasked(reward), float), ids.shape).ravel()
    except (TypeError, ValueError):
        raise ValueError(
            f"reward must be a number, or one for each of the {ids.size} ids, but is {reward!r}."
        ) from None
    ids, (low, high) = ids.ravel(), state.estimator.reward_range
    finite = np.abs(rewards) < np.sqrt(np.finfo(state.dtype).max)
    found = journal.statuses(ids.tolist())
    faults = {
        "a reward that is NaN, masked, infinite or too large": ids[~finite].tolist(),
        f"a reward outside the link's range, {low:g} to {high:g}": ids[
            (rewards < low) | (rewards > high)
        ].tolist(),
        "no such decision in this folder": [i for i, action, _ in found if action is None],
        "no arm was on offer, so there is no reward": [i for i, action, _ in found if action == -1],
    }
    if not journal.settings.wait:
        faults["a reward has been recorded already"] = [i for i, _, x in found if x is not None]
        faults["two rewards in one call"] = [i for i, n in Counter(ids.tolist()).items() if n > 1]
    for fault, which in faults.items():
        if which:
            raise ValueError(
                f"Id {listed(which)}: {fault}. Nothing was recorded: mend that or leave it out, "
                "and call again."
            )
    return ids.tolist(), rewards.tolist()
