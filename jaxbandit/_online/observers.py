"""What is kept of a finished block besides the estimator's own sums: the value, and the checks.

None of it feeds back into the learner or the choice of arms.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float, Int32

from .._core.pytree import Tree, take_arm
from .._numerics.spectral import tangent_dimension
from .._numerics.summation import add, ages_after, empty_sums
from .._numerics.wild import no_sizes
from ..estimators._base import Estimator, Reliability, Round
from .monitor import CONTEXT_TERMS, context_terms, propensity_differs
from .offers import no_offers, with_block
from .state import History, Screens, State, Sums, is_shared
from .value import POWERS, TERMS, neighbour_terms, value_terms
from .watch import unwatched, watch


class Played(NamedTuple):
    """A round as the observers see it, or a block of them."""

    observed: Round
    accepted: Bool[Array, "..."]
    wild: Bool[Array, "..."]
    reliability: Reliability
    own_propensity: Float[Array, "..."]
    """The one that the state's policy gives."""


def kept(accepted: Bool[Array, " block"], rounds: Tree) -> Tree:
    """Zeros in the place of the rounds that were not accepted."""
    return jax.tree.map(
        lambda leaf: jnp.where(accepted.reshape(-1, *[1] * (leaf.ndim - 1)), leaf, 0), rounds
    )


def fading(state: State, accepted: Bool[Array, " block"]) -> Float[Array, " block+1"]:
    """What the half-life leaves of each round's weight after its block, and of earlier rounds'."""
    if state.estimator.half_life is None:
        return jnp.ones(len(accepted) + 1, state.dtype)
    return 0.5 ** (ages_after(accepted, state.dtype) / state.estimator.half_life)


def nothing_observed(
    estimator: Estimator,
    terms: Any,
    start: Float[Array, "matrices rows columns"],
    inputs: int,
    arms: int,
) -> tuple[Sums, History]:
    """For an estimator whose sums have these `terms`, and so many `inputs` in a round."""
    blank, dtype = jnp.zeros_like(start[0]), start.dtype
    value, contexts, neighbours, pair = (jnp.zeros(n, dtype) for n in (TERMS, CONTEXT_TERMS, 3, 2))
    sums = empty_sums(Sums(terms, value, neighbours, contexts, unwatched(len(start), dtype)))
    if not estimator.skips_wild_values:
        screens = Screens(None, None)
    elif is_shared(estimator):
        screens = Screens(None, no_sizes(inputs + 1, dtype))
    else:
        screens = Screens(no_sizes(inputs, dtype), no_sizes(1, dtype))
    offers = no_offers(arms, blank) if estimator.assumes_isotropy else None
    counts, wild = (jnp.zeros(n, jnp.int32) for n in (3, 2))
    return sums, History(counts, wild, blank, pair[0], pair, neighbours, offers, screens)


def count_rounds(
    state: State, played: Played, numbers: Int32[Array, " block"], present: Bool[Array, " block"]
) -> dict[str, Array]:
    """The memory's `counts` and `wild` after a block. `numbers` count all rounds from 0."""
    observed, accepted, wild, _, own_propensity = played
    foreign = accepted & propensity_differs(observed.propensity, own_propensity)
    counts = jnp.sum(jnp.stack([accepted, present & ~accepted, foreign, wild]), 1, dtype=jnp.int32)
    so_far, last = state.memory.wild
    last = jnp.max(jnp.where(wild, numbers + 1, last))
    return {
        "counts": state.memory.counts + counts[:3],
        "wild": jnp.stack([so_far + counts[3], last]),
    }


def observe_block(
    state: State,
    memory: History,
    played: Played,
    inputs: Float[Array, "block rows columns"],
    norms: Float[Array, " block"] | None,
    available: Bool[Array, "block arms"] | None,
    present: Bool[Array, " block"],
) -> tuple[Sums, History]:
    """The sums and the memory after a block. `state` is from before it."""
    observed, accepted, _, reliability, _ = played
    observed, sums = observed._replace(context=None), state.sums
    first = observed.reward[jnp.argmax(accepted)]
    origin = jax.lax.stop_gradient(jnp.where(state.round == 0, first, memory.origin))

    terms = jax.vmap(value_terms, (0, 0, 0, None))(observed, reliability, available, origin)
    terms, times = kept(accepted, terms), jnp.append(observed.t, observed.t[-1] + accepted[-1])
    share = fading(state, accepted)[-1]
    neighbours, window = neighbour_terms(share * memory.fading, terms, times)

    if state.estimator.assumes_isotropy and norms is not None:
        contexts = jax.lax.stop_gradient(inputs[:, : state.shape[0]])
        terms_of_contexts, previous = context_terms(
            memory.previous, contexts, norms, accepted, present
        )
        sums = sums._replace(contexts=add(sums.contexts, terms_of_contexts))
        memory = memory._replace(previous=previous)
        if memory.offers is not None and available is not None:
            memory = memory._replace(offers=with_block(memory.offers, inputs, available, accepted))

    pair = observed.scores - origin, reliability.squared_errors
    scores, errors = jax.vmap(take_arm)(pair, observed.action)
    seen = observed._replace(scores=scores), errors, accepted, times
    watched, latest = watch(
        sums.watched, memory.latest, *seen, tangent_dimension(state.shape, state.rank)
    )

    earlier = share**POWERS * sums.value, share**2 * sums.neighbours
    added = add(earlier, (jnp.sum(terms, axis=0), neighbours))
    memory = memory._replace(origin=origin, fading=window, latest=latest)
    return Sums(sums.estimator, *added, sums.contexts, watched), memory
