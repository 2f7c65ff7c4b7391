"""Figure 6: the errors of the published learner and of the projected estimate, by t and by d r."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

import jaxbandit as jb

from .common import EPSILON, Row, nuclear_start, summary, weight_factor, world

ARM = 1


@dataclass(frozen=True)
class Settings:
    side: int = 20
    rank: int = 3
    reps: int = 50
    alphas: tuple[float, ...] = (0.6, 0.8, 0.99)
    first_step: float = 4e-4
    plateau: int = 3000
    """Every alpha holds `first_step` for this long."""
    steps: int = 50_000
    horizons: int = 19
    fit_from: int = 12_000
    sizes: tuple[tuple[int, int], ...] = ((10, 1), (10, 3), (20, 3), (20, 6))
    """Each (d, r) that is run at `size_alpha` for `size_steps`."""
    size_alpha: float = 0.8
    size_steps: int = 15_000


QUICK = Settings(reps=6, sizes=((10, 1), (20, 3)))


def measure(truth: Float[Array, "side side"], state: jb.State) -> dict[str, Array]:
    """The Frobenius errors."""
    return {
        "learner": jnp.linalg.norm(jb.learner_estimate(state)[ARM] - truth),
        "projected": jnp.linalg.norm(jb.entries(state, arm=ARM).value - truth),
    }


def slopes(x: np.ndarray, errors: Float[np.ndarray, "reps points"]) -> Float[np.ndarray, " reps"]:
    """Each replication's least-squares slope on log axes."""
    return np.polyfit(np.log(x), np.log(errors).T, 1)[0]


def schedule(settings: Settings, alpha: float | None) -> jb.schedules.Power:
    """Our step size for an alpha, or the reference one for None."""
    if alpha is None:
        return jb.schedules.Power()
    scale = settings.first_step * settings.plateau**alpha
    return jb.schedules.Power(scale, alpha, settings.plateau)


def errors_of(
    settings: Settings, size: tuple[int, int], alpha: float | None, last: int
) -> tuple[Row, dict[str, np.ndarray]]:
    """One step size at one size: its row of summaries, and every replication's errors."""
    (side, rank), environment, step_size = size, world(*size), schedule(settings, alpha)
    start = nuclear_start(side, rank)
    state = jb.init((side, side), rank, method="paper", start=start, step_size=step_size)
    steps = np.geomspace(settings.plateau / 25, last, settings.horizons).round().astype(int)
    asked = Partial(measure, environment.matrices[ARM])
    errors = jb.simulate(
        environment, state, asked, steps=steps.tolist(), reps=settings.reps
    ).measurements
    # Each of the r (2 d - r) free parameters has the variance of the article's limit.
    variance = environment.sigma**2 * weight_factor(EPSILON) * rank * (2 * side - rank) / steps
    row = {"side": side, "rank": rank, "alpha": alpha, "steps": steps, "limit": variance**0.5}
    return row | summary("learner", errors["learner"]) | summary(
        "projected", errors["projected"]
    ), errors


def run(settings: Settings) -> list[Row]:
    """A row for each step size, with its slopes in t, and one for each size."""
    rows = []
    for alpha in (*settings.alphas, None):
        row, errors = errors_of(settings, (settings.side, settings.rank), alpha, settings.steps)
        late = row["steps"] >= settings.fit_from
        for name, sample in errors.items():
            row |= summary(f"{name}_slope", slopes(row["steps"][late], sample[:, late]))
        rows.append({"against": "t"} | row)
    for size in settings.sizes:
        row, _ = errors_of(settings, size, settings.size_alpha, settings.size_steps)
        rows.append({"against": "d r"} | row)
    return rows
