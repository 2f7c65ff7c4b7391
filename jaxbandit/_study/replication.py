"""One replication of several runs, all fed from one stream of contexts that is never stored."""

import math
from collections.abc import Callable, Sequence
from dataclasses import field
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax.typing import ArrayLike
from jaxtyping import Array, Float, Int32, PRNGKeyArray

from .._core.compilation import always, compiled
from .._core.keys import key_of
from .._core.pytree import STATIC, pytree, take
from .._online.block import advance, block_length
from .._online.choice import uniforms
from .._online.inputs import contexts_of, simulated
from .._online.state import State, matrix_count
from ..environments import Draw, Environment
from ..policies import only


class Run(NamedTuple):
    """A state, which of the plan's environments it meets, and what to ask it at each horizon."""

    state: State
    environment: Int32[ArrayLike, ""]
    measure: Callable[[State], Any]


@pytree
class Stack:
    """Pytrees that differ only in numbers. Only the leaves that differ gain an axis."""

    tree: Any
    axes: tuple[int | None, ...] = field(metadata=STATIC)
    size: int = field(metadata=STATIC)

    def map(self, function: Callable[..., Any], *stacked: Any, out_axes: Any = 0) -> Any:
        """`function` of each member, and of its slice of the other arguments."""
        if self.size == 1:  # `vmap` would only make the program slower to trace and to compile.
            result = function(self.tree, *take(stacked, 0))
            return jax.vmap(lambda: result, out_axes=out_axes, axis_size=1)()
        leaves, structure = jax.tree.flatten(self.tree)

        def of_leaves(leaves: tuple[Any, ...], *others: Any) -> Any:
            return function(structure.unflatten(leaves), *others)

        axes = (self.axes, *[0] * len(stacked))
        return jax.vmap(of_leaves, axes, out_axes, axis_size=self.size)(tuple(leaves), *stacked)


def stack(members: Sequence[Any]) -> Stack:
    """Join pytrees of one structure."""
    columns = list(zip(*map(jax.tree.leaves, members), strict=True))
    axes = tuple(None if all(np.array_equal(c[0], x) for x in c) else 0 for c in columns)
    leaves = [c[0] if a is None else jnp.stack(c) for c, a in zip(columns, axes, strict=True)]
    return Stack(jax.tree.structure(members[0]).unflatten(leaves), axes, len(members))


class Plan(NamedTuple):
    """What every replication does. Each group of runs shares one piece of compiled code."""

    environments: Stack
    groups: list[Stack]
    key: PRNGKeyArray


class Outcome(NamedTuple):
    """What was measured at each horizon, and the expected reward lost to the best arm so far."""

    measurements: Any
    regret: Any


def _keys(key: PRNGKeyArray, index: Int32[Array, ""] | int) -> tuple[PRNGKeyArray, PRNGKeyArray]:
    world, policy = jax.random.split(jax.random.fold_in(key, index))
    return world, policy


def _draws(environment: Environment, key: PRNGKeyArray, rounds: Int32[ArrayLike, " n"]) -> Draw:
    return jax.vmap(lambda t: environment.at(t).draw(jax.random.fold_in(key, t)))(rounds)


_compiled_draws = compiled(_draws, always)


def replication(
    environment: Environment, *, index: int, steps: int, seed: int = 0
) -> tuple[Float[Array, "steps rows columns"] | Any, Float[Array, "steps arms"], PRNGKeyArray]:
    """A study's replication `index`, as the `(Xs, ys, key)` with which `rollout` repeats it.

    If the environment withholds arms, give `rollout` also `available=~np.isnan(ys)`.

    Examples:
        >>> world = jb.environments.low_rank((8, 6), (1.0, 1.0))
        >>> Xs, ys, key = jb.replication(world, index=17, steps=2000)
        >>> Xs.shape, ys.shape
        ((2000, 8, 6), (2000, 2))
    """
    world, policy = _keys(key_of(seed), index)
    draws = _compiled_draws(environment, world, np.arange(steps, dtype=np.int32))
    return draws.context, draws.rewards, policy


Progress = list[tuple[State, Array]]
"""Each group's states, and their regrets so far."""


def begin(plan: Plan, index: Int32[Array, ""]) -> Progress:
    """A replication before its first round."""
    return [
        group.map(lambda run: (run.state, jnp.zeros((), run.state.dtype))) for group in plan.groups
    ]


def outcomes_of(plan: Plan, progress: Progress) -> list[Outcome]:
    """Each group's outcomes so far, with a leading axis of runs."""
    return [
        Outcome(group.map(lambda run, state: run.measure(state), states), regrets)
        for group, (states, regrets) in zip(plan.groups, progress, strict=True)
    ]


def play_on(plan: Plan, index: Int32[Array, ""], progress: Progress, span: Array) -> Progress:
    """Play a replication's rounds from `span[0]` up to `span[1]`."""
    (world, policy), horizon = _keys(plan.key, index), span[1]
    block = math.gcd(*(block_length(group.tree.state) for group in plan.groups))

    def play_block(carry: tuple[Array, Progress]) -> tuple[Array, Progress]:
        done, progress = carry
        rounds = done + jnp.arange(block, dtype=jnp.int32)
        # Blocks end where learners are renewed, whatever the horizons are.
        stop = jnp.minimum((done // block + 1) * block, horizon)
        present = rounds < stop
        contexts, means, rewards = plan.environments.map(
            lambda environment: _draws(environment, world, rounds),
            out_axes=Draw(None, 0, 0),  # pyright: ignore[reportArgumentType]
        )
        chances = uniforms(policy, rounds)

        def play(run: Run, state: State, regret: Array) -> tuple[State, Array]:
            drawn = Draw(contexts, means[run.environment], rewards[run.environment])
            available = drawn.available if plan.environments.tree.available else None
            inputs, stack = contexts_of("contexts", contexts, None, (block,), state)
            outcomes = simulated("rewards", drawn.rewards, available, stack, state)
            state, info = advance(state, inputs, outcomes._replace(uniform=chances), present)
            expected = only(available, drawn.means, -jnp.inf)
            played = jnp.take_along_axis(expected, info.action[:, None], axis=1)[:, 0]
            lost = jnp.sum(jnp.max(expected, axis=1) - played, where=present & ~info.skipped)
            return state, regret + lost.astype(regret.dtype)

        return stop, [
            group.map(play, *so_far) for group, so_far in zip(plan.groups, progress, strict=True)
        ]

    return jax.lax.while_loop(lambda carry: carry[0] < horizon, play_block, (span[0], progress))[1]


def check_suits(state: State, environment: Environment) -> None:
    """Refuse a state that is for another problem."""
    count, *shape = jnp.shape(environment.matrices)
    expected = environment.arms, *shape
    if (state.arms, *state.shape) != expected:
        raise ValueError(
            f"The state's arms and shape are {(state.arms, *state.shape)}, "
            f"but the environment's are {expected}."
        )
    if matrix_count(state) != count:
        raise ValueError(
            'A state with method="newton" and shared=True goes with environments.users_and_items, '
            "and neither goes with any other."
        )
    if state.estimator.covariate_count:
        raise ValueError("An environment has no covariates: build the state without them.")


def check_fresh(state: State, environment: Environment) -> None:
    """Refuse a state that has seen rounds, or that is for another problem."""
    check_suits(state, environment)
    if np.any(np.asarray(state.memory.counts)):
        raise ValueError("A study begins from a new state: pass what was learnt to init as start.")
