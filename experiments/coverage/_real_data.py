"""What the studies on real contexts share."""

import jax
import jax.numpy as jnp
import numpy as np
from sklearn.datasets import load_digits
from tensorly.datasets import load_covid19_serology

import jaxbandit as jb
from jaxbandit._core.files import write_text

from ..tables import markdown, page_of

STEPS = 5000
CREDIT = (
    "The serology tensor (438 samples of 6 x 11) comes with tensorly: measured by Zohar et al. "
    "(Cell 183(6), 2020), arranged by Tan et al. (Molecular Systems Biology 17(9), 2021). "
    "The digits (1,797 images of 8 x 8, divided by 16) come with scikit-learn."
)


def data_sets() -> dict[str, tuple[np.ndarray, np.ndarray]]:
    """Each data set's contexts and labels."""
    serology, digits = load_covid19_serology(), load_digits()
    return {
        "serology": (serology.tensor, np.asarray(serology.ticks[0])),
        "digits": (digits.images / 16, digits.target),
    }


def all_entries(state: jb.State) -> jb.Estimate:
    """Every entry of every arm."""
    return jax.lax.map(lambda arm: jb.entries(state, arm=arm), jnp.arange(state.arms))


def covered(estimate: jb.Estimate, world: jb.Environment) -> np.ndarray:
    """Whether each 95% interval is finite and holds the true entry."""
    low, high = map(np.asarray, estimate.conf_int())
    return (low <= world.matrices) & (world.matrices <= high) & np.isfinite(estimate.stderr)


def ratio(hits: np.ndarray, trials: np.ndarray | None = None) -> str:
    """A share, with a standard error that takes only the replications to be independent."""
    trials = np.ones_like(hits) if trials is None else trials
    hits, trials = (np.sum(np.reshape(x, (len(x), -1)), axis=1) for x in (hits, trials))
    if not trials.any():
        return "none"
    share = hits.sum() / trials.sum()
    return f"{share:.3f} ({np.linalg.norm(hits - share * trials) / trials.sum():.3f})"


def write(script: str, title: str, about: str, rows: list[dict[str, object]]) -> None:
    """Write the page of a script's table."""
    path = page_of(script)
    table = markdown(list(rows[0]), [list(row.values()) for row in rows]).strip()
    parts = [
        f"# {title}",
        f"`python -m experiments.coverage.{path.stem}`",
        about.strip(),
        table,
        CREDIT,
    ]
    write_text(path, "\n\n".join(parts) + "\n")
