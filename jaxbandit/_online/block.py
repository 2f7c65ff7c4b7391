"""Advance a state by a block of rounds. Every call that learns is built on this one."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from .._core.compilation import as_one_kernel
from .._core.pytree import select, take_arm
from .._numerics.linalg import long_sum
from .._numerics.scan import recomputed
from .._numerics.spectral import tangent_dimension
from .._numerics.summation import add, empty_sums, totals
from ..estimators._base import Round
from ..estimators._newton.shared import Candidates
from .choice import beliefs_at, decide, probabilities_for
from .monitor import context_terms, propensity_differs
from .offers import with_block
from .state import History, State, Sums
from .value import value_terms
from .watch import watch

Contexts = Float[Array, "block rows columns"] | Candidates


class Info(NamedTuple):
    """What happened in a round. A skipped round's residual is 0."""

    action: Int32[Array, ""]
    propensity: Float[Array, ""]
    log_probability: Float[Array, ""]
    reward: Float[Array, ""]
    residual: Float[Array, ""]
    skipped: Bool[Array, ""]


class Logged(NamedTuple):
    """The outcome of a round in which the arm has been played."""

    action: Array
    reward: Float[Array, "..."]
    propensity: Float[Array, "..."]
    available: Bool[Array, "... arms"] | None = None


class Simulated(NamedTuple):
    """A round still to be played: every arm's reward, and the draw that picks among them."""

    rewards: Float[Array, "... arms"]
    uniform: Float[Array, "..."] | Any
    """None until it has been drawn."""
    available: Bool[Array, "... arms"] | None = None


def rounds_seen(state: State) -> Int32[Array, ""]:
    """The number of the next round's draw. A skipped round uses its draw up."""
    return state.round + state.skipped


def clean(state: State, contexts: Contexts, available: Array | None) -> tuple[Any, Array, Any]:
    """The contexts as the estimator sees them, zero where bad; which were good; their |X|^2.

    Those of a shared model have no one |X|^2 until an arm is played.
    """
    if isinstance(contexts, Candidates):
        return *jax.vmap(Candidates.cleaned)(contexts, available), None
    norms = _squared_norms(contexts)
    good = jnp.isfinite(norms)
    zeroed = jnp.where(good[:, None, None], contexts, 0)
    prepared = state.estimator.prepare(zeroed)
    if prepared is not zeroed or state.estimator.covariate_count:
        norms = _squared_norms(prepared[:, : state.shape[0]])
    return prepared, good, norms


def _squared_norms(contexts: Float[Array, "block rows columns"]) -> Float[Array, " block"]:
    return long_sum(jax.lax.stop_gradient(contexts).reshape(len(contexts), -1) ** 2)


def advance(
    state: State,
    contexts: Contexts,
    outcomes: Logged | Simulated,
    present: Bool[Array, " block"],
    one_kernel: bool = False,
) -> tuple[State, Info]:
    """Learn from each round in turn, then add the whole block to the sums.

    Rounds that are not `present` are padding and leave no trace. An estimator that refreshes
    needs blocks that do not straddle a multiple of its `refresh_every`. `one_kernel` is for the
    loop over the rounds: see `as_one_kernel`.
    """
    estimator, memory = state.estimator, state.memory
    inputs, good, squared_norms = clean(state, contexts, outcomes.available)

    def play(carry: tuple[Any, Array], inputs: tuple[Any, Any, Array]) -> tuple[Any, Any]:
        (learner, rounds), (context, outcome, usable) = carry, inputs
        available = outcome.available
        beliefs = beliefs_at(state, learner, context, available)
        scores = beliefs[0] if len(beliefs) == 1 else estimator.predict(learner, context)
        probabilities = probabilities_for(state, rounds, available, *beliefs)
        if isinstance(outcome, Simulated):
            action, propensity, _ = decide(probabilities, outcome.uniform, available)
            outcome = Logged(action, take_arm(outcome.rewards, action), propensity, available)
        accepted = usable & _is_valid(outcome, state)
        # Bad values are replaced before use: masking afterwards would leave NaN gradients.
        action, reward, propensity = select(accepted, outcome[:3], _HARMLESS)
        action = action.astype(jnp.int32)
        context = context.played(action) if state.shared else context
        residual = jnp.where(accepted, reward - take_arm(scores, action), 0)
        t = rounds.astype(state.dtype) + 1
        observed = Round(context, action, reward, propensity, scores, residual, t)
        moved, record = estimator.learn(learner, observed)
        trace = (
            outcome[:3],
            accepted,
            observed if state.shared else observed._replace(context=None),
            record if available is None else estimator.withhold(record, available),
            estimator.reliability(learner, scores),
            take_arm(probabilities, action),
        )
        return (select(accepted, moved, learner), rounds + accepted), trace

    loop = (
        as_one_kernel(partial(jax.lax.scan, play))
        if one_kernel
        else partial(jax.lax.scan, recomputed(play))
    )
    (learner, _), trace = loop((state.learner, state.round), (inputs, outcomes, good & present))
    (action, reward, propensity), accepted, observed, records, reliability, own = trace
    if state.shared:
        inputs, squared_norms = (
            observed.context,
            _squared_norms(observed.context[:, : state.shape[0]]),
        )

    def kept(leaf: Array) -> Array:
        return jnp.where(accepted.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0)

    origin = jnp.where(state.round == 0, observed.reward[jnp.argmax(accepted)], memory.origin)
    origin = jax.lax.stop_gradient(origin)
    values = jax.vmap(value_terms, (0, 0, 0, None))(
        observed, reliability, outcomes.available, origin
    )
    overlaps, previous = _successive_overlaps(
        memory.previous, inputs[:, : state.shape[0]], accepted
    )
    learner, records = estimator.settle(learner, jax.tree.map(kept, records))
    parameters = tangent_dimension(state.shape, state.rank)
    seen = observed._replace(context=None), reliability.squared_errors, outcomes.available, accepted
    habits, sums, watched = watch(memory.habits, state.sums.watched, *seen, origin, parameters)
    terms = Sums(
        estimator.accumulate(records, inputs),
        jnp.sum(kept(values), axis=0),
        context_terms(squared_norms, overlaps, accepted & (observed.t > 1), previous.size),
        watched,
    )
    skipped, foreign = present & ~accepted, accepted & propensity_differs(observed.propensity, own)
    counts = memory.counts + jnp.sum(jnp.stack([accepted, skipped, foreign]), 1, dtype=jnp.int32)
    offers = memory.offers
    if offers is not None and outcomes.available is not None:
        offers = with_block(offers, inputs, outcomes.available, accepted)
    state = replace(
        state,
        learner=learner,
        sums=add(state.sums._replace(watched=sums), terms),
        memory=History(counts, previous, origin, offers, habits),
    )

    chance = jnp.where((propensity > 0) & (propensity <= 1), propensity, 1)
    info = Info(
        action.astype(jnp.int32), propensity, jnp.log(chance), reward, observed.residual, skipped
    )
    return _refresh_if_due(state, jnp.any(present)), info


_HARMLESS: tuple[Any, Any, Any] = (0, 0.0, 1.0)


def _is_valid(outcome: Logged, state: State) -> Bool[Array, ""]:
    (action, reward, propensity, available), (low, high) = outcome, state.estimator.reward_range
    known = (action >= 0) & (action < state.arms) & (action == action.astype(jnp.int32))
    if available is not None:
        known &= take_arm(available, action.astype(jnp.int32))
    possible = jnp.isfinite(reward**2) & (reward >= low) & (reward <= high)
    return known & possible & (propensity > 0) & (propensity <= 1)


def _successive_overlaps(
    previous: Float[Array, "rows columns"], contexts: Array, accepted: Bool[Array, " block"]
) -> tuple[Float[Array, " block"], Float[Array, "rows columns"]]:
    """Each context's inner product with the last accepted one, and the last accepted of all."""
    flat = jax.lax.stop_gradient(contexts).reshape(len(contexts), -1)
    rounds = jnp.arange(len(flat))
    before = accepted & (rounds < jnp.arange(len(flat) + 1)[:, None])
    latest = jnp.max(jnp.where(before, rounds, -1), axis=1)

    def context_at(index: Array) -> Array:
        inside = jax.lax.dynamic_index_in_dim(
            flat, index, keepdims=False, allow_negative_indices=False
        )
        return jnp.where(index < 0, previous.ravel(), inside)

    overlaps = long_sum(flat * jax.vmap(context_at)(latest[:-1]))
    last = ((rounds == latest[-1]) @ flat).reshape(previous.shape)  # quicker than a batched gather
    return overlaps, jnp.where(latest[-1] < 0, previous, last)


@jax.custom_batching.custom_vmap
def _anywhere(condition: Bool[Array, "..."]) -> Bool[Array, ""]:
    """`any`, across `vmap` too, where a `cond` on a batched condition would run both branches."""
    return jnp.any(condition)


@_anywhere.def_vmap
def _anywhere_in_batch(size: int, batched: Any, condition: Array) -> tuple[Array, bool]:
    return _anywhere(condition), False


def _refresh_if_due(state: State, moved: Bool[Array, ""]) -> State:
    period = state.estimator.refresh_every
    if period is None:
        return state
    due = moved & (rounds_seen(state) % period == 0)
    due &= state.estimator.is_due(state.learner, state.round)
    old = state.learner, state.sums.estimator

    def refresh() -> Any:
        learner, sums = state.estimator.renew(old[0], totals(old[1]), state.round)
        return select(due, (learner, old[1] if sums is None else add(empty_sums(sums), sums)), old)

    learner, sums = jax.lax.cond(_anywhere(due), refresh, lambda: old)
    return replace(state, learner=learner, sums=state.sums._replace(estimator=sums))
