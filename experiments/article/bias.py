"""Figure 1: the published learner alone, debiased without the propensity weight, and with it."""

from dataclasses import dataclass

import jax.numpy as jnp
import numpy as np
from jax.tree_util import Partial
from jaxtyping import Array, Float

import jaxbandit as jb

from .ablation import Ablated
from .common import EPSILON, Row, nuclear_start, world

ARM = 1
TARGETS = ("T1", "T3")


@dataclass(frozen=True)
class Settings:
    side: int = 50
    rank: int = 3
    steps: int = 1000
    reps: int = 5000
    lead: float = 2.0
    """Arm 0's intercept in the setting without symmetry. Arm 1 has none."""
    reps_with_lead: int = 5000


QUICK = Settings(reps=100, reps_with_lead=100)


def greedy_with_lead(lead: Array, scores: Float[Array, " arms"], t: Array) -> Float[Array, " arms"]:
    """`paper` fits no intercepts, so they are known: out of the rewards and into the scores."""
    return jb.policies.EpsilonGreedy(EPSILON)(scores.at[0].add(lead), t)


def measure(targets: Float[Array, "targets side side"], state: jb.State) -> dict[str, Array]:
    """Each target from the debiased and projected mean, and from the learner alone."""
    return {
        "debiased": jb.infer(state, targets, arm=ARM).value,
        "learner": jnp.tensordot(targets, jb.learner_estimate(state)[ARM]),
    }


def run(settings: Settings) -> list[Row]:
    """Every replication's estimates. The article's study has the weighted ones without a lead."""
    environment = world(settings.side, settings.rank)
    start = nuclear_start(settings.side, settings.rank)
    shape, rank = start.shape[1:], settings.rank
    paper = jb.init(shape, rank, method="paper", start=start).estimator
    named = jb.environments.reference_targets(environment)
    targets = np.stack([np.broadcast_to(named[name], start.shape)[ARM] for name in TARGETS])
    truths = np.tensordot(targets, np.asarray(environment.matrices[ARM]))

    rows = []
    for lead, weighted, reps in [
        (0.0, False, settings.reps),
        (settings.lead, False, settings.reps_with_lead),
        (settings.lead, True, settings.reps_with_lead),
    ]:
        method, policy = Ablated(paper, weighted), Partial(greedy_with_lead, lead)
        state = jb.init(shape, rank, method=method, start=start, policy=policy)
        asked = Partial(measure, jnp.asarray(targets, start.dtype))
        found = jb.simulate(environment, state, asked, steps=settings.steps, reps=reps).measurements
        kinds = (
            {"weighted": "debiased"} if weighted else {"unweighted": "debiased", "sgd": "learner"}
        )
        rows += [
            {"lead": lead, "estimator": estimator, "target": name, "truth": truths[index]}
            | {"values": found[key][:, 0, index].astype(float).round(7)}
            for estimator, key in kinds.items()
            for index, name in enumerate(TARGETS)
        ]
    return rows
