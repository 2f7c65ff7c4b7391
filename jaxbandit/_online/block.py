"""Advance a state by a block of rounds. Every call that learns is built on this one."""

import math
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float, Int32

from .._core.loops import when
from .._core.pytree import Deferrable, pytree, select, take, take_arm
from .._numerics.scan import recomputed
from .._numerics.spectral import tangent_dimension
from .._numerics.summation import add, as_sum, counts_before, totals
from .._numerics.wild import Sizes, screen_block
from ..estimators._base import LONG_BLOCK, Round
from ..estimators._newton.shared import Candidates
from .choice import beliefs_at, decide, probabilities_for
from .monitor import squared_norms
from .observers import Played, count_rounds, fading, kept, observe_block
from .state import Screens, State

Contexts = Float[Array, "block rows columns"] | Candidates


@pytree
class Info(Deferrable):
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
    """What rounds hand on to those after them."""

    learner: Any
    rounds: Int32[Array, ""]
    sizes: Sizes | None


class Given(NamedTuple):
    """Rounds that are about to be played."""

    contexts: Any
    """As `clean` gives them."""
    outcomes: Logged | Simulated
    usable: Bool[Array, " n"]
    numbers: Int32[Array, " n"]
    """How many rounds came before each, skipped ones too."""


def play(state: State, carry: Carry, given: Given) -> tuple[Carry, tuple[Logged, Played, Any]]:
    """The article's round: predict, choose an arm, see its reward, and learn from the residual.

    It takes one round, or several if the learner stands still.
    """
    (learner, rounds, sizes), estimator = carry, state.estimator
    scores, outcomes, own = jax.vmap(partial(_chosen, state, learner))(given)
    sizes, wild, accepted, contexts, choices = _vetted(state, sizes, given, outcomes)
    actions, rewards, propensities = choices
    residuals = jnp.where(accepted, rewards - jax.vmap(take_arm)(scores, actions), 0)
    t = (rounds + 1 + counts_before(accepted)).astype(state.dtype)
    weights = fading(state, accepted)[:-1]
    observed = Round(contexts, actions, rewards, propensities, scores, residuals, t, weights)

    moved, records = jax.vmap(partial(estimator.learn, learner))(observed)
    if outcomes.available is not None:
        records = jax.vmap(estimator.withhold)(records, outcomes.available)
    reliability = jax.vmap(partial(estimator.reliability, learner))(scores)
    if not estimator.stands_still:
        learner = select(accepted[0], take(moved, 0), learner)
    observed = observed if state.shared else observed._replace(context=None)
    carry = Carry(learner, rounds + jnp.sum(accepted, dtype=jnp.int32), sizes)
    played = Played(observed, accepted, wild, reliability, own)
    return carry, (outcomes._replace(available=None), played, records)


def _chosen(state: State, learner: Any, given: Given) -> tuple[Array, Logged, Array]:
    """One round's scores, its outcome, and the chance that the state's policy gave its arm."""
    context, outcome, _, number = given
    beliefs = beliefs_at(state, learner, context, outcome.available)
    scores = beliefs[0] if len(beliefs) == 1 else state.estimator.predict(learner, context)
    probabilities = probabilities_for(state, number, outcome.available, *beliefs)
    if isinstance(outcome, Simulated):
        action, propensity, _ = decide(probabilities, outcome.uniform, outcome.available)
        outcome = Logged(action, take_arm(outcome.rewards, action), propensity, outcome.available)
    return scores, outcome, take_arm(probabilities, outcome.action.astype(jnp.int32))


def add_block(
    state: State, contexts: Contexts, outcomes: Logged | Simulated, present: Bool[Array, " block"]
) -> tuple[State, Info]:
    """Play a block's rounds. Then the estimator's sums, and the observers, take them all at once.

    Rounds that are not `present` are padding and leave no trace. An estimator that is renewed
    needs blocks that do not straddle a multiple of its `refresh_every`.
    """
    estimator, screens = state.estimator, state.memory.screens
    inputs, usable, norms, (sizes, wild) = clean(
        state, contexts, outcomes.available, present, screens.given
    )
    given = Given(inputs, outcomes, usable, rounds_seen(state) + counts_before(present))
    carry, step = Carry(state.learner, state.round, screens.played), partial(play, state)
    if estimator.stands_still:
        carry, (logged, played, records) = step(carry, given)
    else:
        # Under `vmap`, a scan over the contexts themselves would first transpose them all.
        one = recomputed(lambda carry, place: step(carry, take(take_arm(given, place), None)))
        carry, singly = jax.lax.scan(one, carry, jnp.arange(len(present)))
        logged, played, records = take(singly, np.s_[:, 0])

    played = played._replace(wild=played.wild | wild)
    counts = count_rounds(state, played, given.numbers, present)
    memory = state.memory._replace(screens=Screens(sizes, carry.sizes), **counts)
    learner, sums = carry.learner, None
    if state.sums is not None:  # `_online/pending.py` looks ahead without them.
        inputs = played.observed.context if state.shared else inputs
        learner, records = estimator.settle(learner, kept(played.accepted, records))
        sums, memory = observe_block(
            state, memory, played, inputs, norms, outcomes.available, present
        )
        earlier = sums.estimator
        if estimator.half_life is not None:
            earlier = estimator.faded(earlier, fading(state, played.accepted)[-1])
        sums = sums._replace(estimator=add(earlier, estimator.accumulate(records, inputs)))

    action, reward, propensity, _ = logged
    likelihood = jnp.log(jnp.where((propensity > 0) & (propensity <= 1), propensity, 1))
    residual, skipped = played.observed.residual, present & ~played.accepted
    info = Info(action.astype(jnp.int32), propensity, likelihood, reward, residual, skipped)
    return replace(state, learner=learner, sums=sums, memory=memory), info


def advance(
    state: State, contexts: Contexts, outcomes: Logged | Simulated, present: Bool[Array, " block"]
) -> tuple[State, Info]:
    """`add_block`, after which the learner is renewed if that is due."""
    state, info = add_block(state, contexts, outcomes, present)
    if state.estimator.refresh_every is None:
        return state, info
    due, old = jnp.any(present) & is_due(state), (state.learner, state.sums.estimator)
    learner, sums = when(due, lambda: renewed(state.estimator.renew, *old, state.round), old)
    return replace(state, learner=learner, sums=state.sums._replace(estimator=sums)), info


def is_due(state: State) -> Bool[Array, ""]:
    """Whether the learner is to be renewed after the round that has just been played."""
    on_time = rounds_seen(state) % _period(state) == 0
    return on_time & state.estimator.is_due(state.learner, state.round)


def _period(state: State) -> int:
    return state.estimator.period(tangent_dimension(state.shape, state.rank))


def block_length(state: State) -> int:
    """As many rounds as a state can take at a time."""
    return math.gcd(LONG_BLOCK, _period(state))


def renewed(renew: Callable[..., Any], learner: Any, pairs: Any, rounds: Any) -> tuple[Any, Any]:
    """A sum that `renew` leaves alone keeps what rounding has lost from it."""
    learner, sums = renew(learner, old := totals(pairs), rounds)
    if sums is None:
        return learner, pairs
    return learner, jax.tree.map(lambda x, y, pair: pair if x is y else as_sum(x), sums, old, pairs)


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
    zeroed = kept(usable, contexts)
    prepared = state.estimator.prepare(zeroed)
    if prepared is not zeroed or state.estimator.covariate_count:
        norms = squared_norms(prepared[:, : state.shape[0]])
    return prepared, usable, norms, (sizes, wild)


_HARMLESS: tuple[Any, Any, Any] = (0, 0.0, 1.0)


def _vetted(state: State, sizes: Any, given: Given, outcomes: Logged) -> Any:
    """The sizes after some rounds; which are wild, and accepted; and their contexts and outcomes.

    Bad values are replaced before use: masking afterwards would leave NaN gradients.
    """
    valid = given.usable & jax.vmap(partial(_is_valid, state))(outcomes)
    contexts, values, wild = given.contexts, outcomes.reward[:, None], jnp.zeros_like(valid)
    if state.shared:
        actions = jnp.where(valid, outcomes.action, 0).astype(jnp.int32)
        contexts = jax.vmap(Candidates.played)(contexts, actions)
        values = jnp.hstack([contexts.reshape(len(values), -1), values])
    if sizes is not None:
        sizes, wild = screen_block(sizes, values, valid)
    accepted = valid & ~wild
    actions, rewards, propensities = select(accepted, outcomes[:3], _HARMLESS)
    contexts = kept(accepted, contexts) if state.shared else contexts
    return sizes, wild, accepted, contexts, (actions.astype(jnp.int32), rewards, propensities)


def _is_valid(state: State, outcome: Logged) -> Bool[Array, ""]:
    (action, reward, propensity, available), (low, high) = outcome, state.estimator.reward_range
    known = (action >= 0) & (action < state.arms) & (action == action.astype(jnp.int32))
    if available is not None:
        known &= take_arm(available, action.astype(jnp.int32))
    possible = jnp.isfinite(reward**2) & (reward >= low) & (reward <= high)
    return known & possible & (propensity > 0) & (propensity <= 1)
