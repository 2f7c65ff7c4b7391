"""Advance a state by a block of rounds. Every call that learns is built on this one."""

from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from .._core.compilation import as_one_kernel
from .._core.pytree import select, take_arm
from .._numerics.scan import recomputed
from .._numerics.summation import add, empty_sums, totals
from .._numerics.wild import Sizes, screen_block
from ..estimators._base import Round
from ..estimators._newton.shared import Candidates
from .choice import beliefs_at, decide, probabilities_for
from .monitor import squared_norms
from .observers import Played, kept, observe_block
from .state import Screens, State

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


class Carry(NamedTuple):
    """What one round of a block hands to the next."""

    learner: Any
    rounds: Int32[Array, ""]
    sizes: Sizes | None


def play_round(
    state: State, carry: Carry, given: tuple[Any, Logged | Simulated, Bool[Array, ""]]
) -> tuple[Carry, tuple[Logged, Played, Any]]:
    """The article's round: predict, choose an arm, see its reward, and learn from the residual."""
    (learner, rounds, sizes), (context, outcome, usable) = carry, given
    estimator, available = state.estimator, outcome.available

    beliefs = beliefs_at(state, learner, context, available)
    scores = beliefs[0] if len(beliefs) == 1 else estimator.predict(learner, context)
    probabilities = probabilities_for(state, rounds, available, *beliefs)
    if isinstance(outcome, Simulated):
        action, propensity, _ = decide(probabilities, outcome.uniform, available)
        outcome = Logged(action, take_arm(outcome.rewards, action), propensity, available)

    sizes, wild, accepted, context, choice = _vetted(state, sizes, context, outcome, usable)
    action, reward, propensity = choice
    residual = jnp.where(accepted, reward - take_arm(scores, action), 0)
    t = rounds.astype(state.dtype) + 1
    observed = Round(context, action, reward, propensity, scores, residual, t)
    moved, record = estimator.learn(learner, observed)

    record = record if available is None else estimator.withhold(record, available)
    observed = observed if state.shared else observed._replace(context=None)
    reliability, own = estimator.reliability(learner, scores), take_arm(probabilities, action)
    played = Played(observed, accepted, wild, reliability, own)
    carry = Carry(select(accepted, moved, learner), rounds + accepted, sizes)
    return carry, (outcome._replace(available=None), played, record)


def advance(
    state: State,
    contexts: Contexts,
    outcomes: Logged | Simulated,
    present: Bool[Array, " block"],
    one_kernel: bool = False,
) -> tuple[State, Info]:
    """Play each round in turn. Then the estimator's sums, and the observers, take the whole block.

    Rounds that are not `present` are padding and leave no trace. An estimator that refreshes
    needs blocks that do not straddle a multiple of its `refresh_every`. `one_kernel` is for the
    loop over the rounds: see `as_one_kernel`.
    """
    estimator, screens = state.estimator, state.memory.screens
    inputs, usable, norms, (sizes, wild) = clean(
        state, contexts, outcomes.available, present, screens.given
    )
    play = partial(play_round, state)
    loop = partial(jax.lax.scan, play if one_kernel else recomputed(play))
    carry, (logged, played, records) = (as_one_kernel(loop) if one_kernel else loop)(
        Carry(state.learner, state.round, screens.played), (inputs, outcomes, usable)
    )

    inputs = played.observed.context if state.shared else inputs
    learner, records = estimator.settle(carry.learner, kept(played.accepted, records))
    played = played._replace(wild=played.wild | wild)
    sums, memory = observe_block(state, played, inputs, norms, outcomes.available, present)
    sums = sums._replace(estimator=add(sums.estimator, estimator.accumulate(records, inputs)))
    memory = memory._replace(screens=Screens(sizes, carry.sizes))
    state = replace(state, learner=learner, sums=sums, memory=memory)

    action, reward, propensity, _ = logged
    likelihood = jnp.log(jnp.where((propensity > 0) & (propensity <= 1), propensity, 1))
    residual, skipped = played.observed.residual, present & ~played.accepted
    info = Info(action.astype(jnp.int32), propensity, likelihood, reward, residual, skipped)
    return _refresh_if_due(state, jnp.any(present)), info


def clean(
    state: State, contexts: Contexts, available: Any, present: Any = True, sizes: Any = None
) -> tuple[Any, Array, Any, tuple[Any, Any]]:
    """The contexts as the estimator sees them, zero where bad; which are usable; their |X|^2; and
    the `sizes` after them, with which were wild.

    A shared model's round has no one context until an arm is played.
    """
    if isinstance(contexts, Candidates):
        cleaned, finite = jax.vmap(Candidates.cleaned)(contexts, available)
        return cleaned, finite & present, None, (None, False)
    norms = squared_norms(contexts)
    usable, wild = jnp.isfinite(norms) & present, False
    if sizes is not None:
        sizes, wild = screen_block(sizes, contexts.reshape(len(contexts), -1), usable)
        usable &= ~wild
    zeroed = jnp.where(usable[:, None, None], contexts, 0)
    prepared = state.estimator.prepare(zeroed)
    if prepared is not zeroed or state.estimator.covariate_count:
        norms = squared_norms(prepared[:, : state.shape[0]])
    return prepared, usable, norms, (sizes, wild)


_HARMLESS: tuple[Any, Any, Any] = (0, 0.0, 1.0)


def _vetted(state: State, sizes: Any, context: Any, outcome: Logged, usable: Array) -> Any:
    """The sizes after a round; whether it is wild, and accepted; and its context and outcome.

    Bad values are replaced before use: masking afterwards would leave NaN gradients.
    """
    valid, wild = usable & _is_valid(outcome, state), jnp.bool_(False)
    values = outcome.reward[None]
    if state.shared:
        context = context.played(jnp.where(valid, outcome.action, 0).astype(jnp.int32))
        values = jnp.append(context, values)
    if sizes is not None:
        sizes, (wild,) = screen_block(sizes, values[None], valid[None])
    accepted = valid & ~wild
    action, reward, propensity = select(accepted, outcome[:3], _HARMLESS)
    context = jnp.where(accepted, context, 0) if state.shared else context
    return sizes, wild, accepted, context, (action.astype(jnp.int32), reward, propensity)


def _is_valid(outcome: Logged, state: State) -> Bool[Array, ""]:
    (action, reward, propensity, available), (low, high) = outcome, state.estimator.reward_range
    known = (action >= 0) & (action < state.arms) & (action == action.astype(jnp.int32))
    if available is not None:
        known &= take_arm(available, action.astype(jnp.int32))
    possible = jnp.isfinite(reward**2) & (reward >= low) & (reward <= high)
    return known & possible & (propensity > 0) & (propensity <= 1)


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
