"""Derivatives through a whole experiment, against central differences in float64."""

from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import markdown, page_of

SHAPE, RANK, ROUNDS = (8, 6), 2, 440
CALLS = ("rollout", "replay, update")
STEP = 1e-6
quick_jit = partial(jax.jit, compiler_options={"xla_backend_optimization_level": 0})
"""These programs take far longer to compile than to run."""


class Inputs(NamedTuple):
    """All that is differentiated. `step_size` is a scale, an exponent, a plateau and a floor."""

    contexts: Any
    rewards: Any
    start: Any
    target: Any
    step_size: Any
    epsilon: Any


def cases(method: str) -> dict[str, Inputs]:
    """The same shapes in every case, so that one compiled program serves them all."""
    generator = np.random.default_rng(0)
    rotated = np.asarray(jb.environments.low_rank(SHAPE, (1, 1)).matrices)
    diagonal = np.zeros((2, *SHAPE))
    diagonal[0, [0, 1], [0, 1]] = diagonal[1, [2, 3], [1, 2]] = 1

    def inputs(truth: np.ndarray, start: np.ndarray) -> Inputs:
        contexts = generator.normal(size=(ROUNDS, *SHAPE))
        rewards = np.einsum("tij,aij->ta", contexts, truth) + generator.normal(0, 0.1, (ROUNDS, 2))
        step_size = np.array([0.1, 0.9, 50.5, 1e-4])
        target = generator.normal(size=SHAPE)
        return Inputs(contexts, rewards, start, target, step_size, np.float64(0.3))

    skipping = inputs(rotated, rotated + generator.normal(0, 0.02, rotated.shape))
    skipping.contexts[[0, 30, -9], 1, 2] = np.nan, np.inf, np.nan
    skipping.rewards[[1, -7]] = skipping.rewards[50:80] = np.nan
    cold = {"no start": inputs(rotated, 0 * rotated)} if method != "paper" else {}
    return cold | {
        "exact ties, exact rank": inputs(diagonal, diagonal),
        "ties up to rounding": inputs(rotated, rotated),
        "skipped rounds": skipping,
    }


def directions(inputs: Inputs) -> list[Inputs]:
    """Random directions, each of which moves one input. A missing start stays missing."""
    generator = np.random.default_rng(1)
    moves = Inputs(*(generator.normal(size=np.shape(part)) for part in inputs))
    moves = moves._replace(
        start=moves.start * np.any(inputs.start), step_size=moves.step_size * inputs.step_size
    )
    return [Inputs(*map(np.multiply, only, moves)) for only in np.eye(len(moves))]


def answers(method: str, calls: str, inputs: Inputs) -> jax.Array:
    """Estimates, standard errors and the log-probability, after one of `CALLS`."""
    Xs, ys, start, target, step_size, epsilon = inputs
    settings = {"step_size": jb.schedules.Power(*step_size)} if method == "paper" else {}
    state = jb.init(SHAPE, RANK, method=method, start=start, epsilon=epsilon, **settings)
    if calls == "rollout":
        state, infos = jb.rollout(state, Xs, ys, jax.random.key(0))
    else:
        rounds = np.arange(ROUNDS - 1)
        logged = (rounds % 2, ys[rounds, rounds % 2], jnp.full(len(rounds), epsilon))
        state, _ = jb.replay(state, Xs[:-1], *logged)
        state, infos = jb.update(state, Xs[-1], ys[-1], jax.random.key(0))
    estimates = [jb.infer(state, target, arm=1), jb.entries(state, arm=0), jb.optimal_value(state)]
    sums = [jnp.sum(part) for estimate in estimates for part in (estimate.value, estimate.stderr)]
    return jnp.stack([*sums, jnp.sum(infos.log_probability)])


def worst_error(function: Callable[[Any], Any], point: Any, moves: list[Any], slopes: Any) -> float:
    """The largest relative error of any output's slope along any of the moves.

    Differences cannot resolve a slope under 1/1000 of its output's size, so that is the least
    by which an error is divided.
    """

    def moved(step: float) -> np.ndarray:
        shifted = (jax.tree.map(lambda x, dx: x + step * dx, point, move) for move in moves)
        return np.stack([function(inputs) for inputs in shifted])

    ahead, behind = moved(STEP), moved(-STEP)
    expected = (ahead - behind) / (2 * STEP)
    return float(
        np.max(abs(np.asarray(slopes) - expected) / np.maximum(abs(expected), abs(ahead) / 1000))
    )


def forward(function: Callable[[Inputs], jax.Array]) -> Callable[[Inputs], float]:
    """Measures the error of `jvp`."""
    push = quick_jit(lambda inputs, move: jax.jvp(function, (inputs,), (move,)))

    def error(inputs: Inputs) -> float:
        moves = directions(inputs)
        slopes = [push(inputs, move)[1] for move in moves]
        return worst_error(lambda x: push(x, moves[0])[0], inputs, moves, slopes)

    return error


def reverse(function: Callable[[Inputs], jax.Array]) -> Callable[[Inputs], float]:
    """Measures the error of `grad`, one output at a time."""

    @quick_jit
    def pull(inputs: Inputs, output: int) -> tuple[jax.Array, Inputs]:
        values, back = jax.vjp(function, inputs)
        return values, back(jax.nn.one_hot(output, len(values)))[0]

    def error(inputs: Inputs) -> float:
        moves = directions(inputs)
        gradients = [pull(inputs, output)[1] for output in range(len(pull(inputs, 0)[0]))]
        slopes = [[sum(map(np.vdot, move, row)) for row in gradients] for move in moves]
        return worst_error(lambda x: pull(x, 0)[0], inputs, moves, slopes)

    return error


def second(function: Callable[[Inputs], jax.Array]) -> Callable[[Inputs], float]:
    """Measures the error of `jvp` of `jvp`, the inner one moving every input at once."""

    def slope(move: Inputs, inputs: Inputs) -> jax.Array:
        return jax.jvp(function, (inputs,), (move,))[1]

    push = quick_jit(lambda inner, inputs, move: jax.jvp(partial(slope, inner), (inputs,), (move,)))

    def error(inputs: Inputs) -> float:
        moves = directions(inputs)
        inner = Inputs(*map(sum, zip(*moves, strict=True)))
        slopes = [push(inner, inputs, move)[1] for move in moves]
        return worst_error(lambda x: push(inner, x, inner)[0], inputs, moves, slopes)

    return error


def main() -> None:
    jax.config.update("jax_enable_x64", True)
    names, rows = list(cases("streaming")), []
    plan = [(calls, mode) for calls in CALLS for mode in (forward, reverse)] + [("rollout", second)]
    for method in ("paper", "streaming"):
        for calls, mode in plan:
            error = mode(partial(answers, method, calls))
            errors = {name: f"{error(inputs):.0e}" for name, inputs in cases(method).items()}
            rows.append([method, calls, mode.__name__, *(errors.get(name, "") for name in names)])
            print(*rows[-1], flush=True)
    text = (
        "# Derivatives against central differences\n\n"
        f"`python -m experiments.gradients.derivatives`: float64, 8 x 6, rank {RANK}, "
        f"{ROUNDS} rounds, "
        f"step {STEP}. Each figure is the worst relative error over six inputs (contexts, rewards, "
        "start, target, step size, epsilon) and seven outputs (value and standard error from "
        "`infer`, `entries` and `optimal_value`, and the log-probability). A slope under 1/1000 of "
        "its output counts as that large. Ties and rank are those of the start and the truth.\n\n"
    )
    table = markdown(["Method", "Calls", "Derivative", *map(str.capitalize, names)], rows)
    write_text(page_of(__file__), text + table)


if __name__ == "__main__":
    main()
