"""Plan an experiment, watch it, and stop once an arm's effect is established.

Run it with `python examples/stop_early.py`. It writes stop_early.png in the current folder.
"""

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit import plots

SHAPE, RANK, SIGMA = (8, 6), 2, 0.5
SMALLEST_EFFECT = 0.05
ROUNDS_A_DAY = 50

# The question: does feature (0, 0) count for more under arm 1 than under arm 0?
T = jnp.zeros(SHAPE).at[0, 0].set(1)
state = jb.init(SHAPE, RANK, method="streaming")

# Plan. Only sizes are assumed, so ask about every entry and budget for the hardest.
assumed = jb.environments.low_rank(SHAPE, [1.0] * RANK, sigma=SIGMA)
needs = jb.rounds_needed(
    state,
    "entries",
    arm=1,
    baseline=0,
    effect=SMALLEST_EFFECT,
    sequential=True,
    environment=assumed,
)
budget = int(needs.max())
print(f"Budget: {budget} rounds, to find an effect of {SMALLEST_EFFECT} with power 0.8.")

# Watch. This simulated world stands in for the real one, which the plan knew nothing of.
world = jb.environments.low_rank(SHAPE, [1.3, 0.9], sigma=SIGMA, seed=9)
truth = float(world.matrices[1, 0, 0] - world.matrices[0, 0, 0])
looks, verdict = [], "The budget is spent, and no effect is established"
while state.round < budget:
    world_key, policy_key = jax.random.split(jax.random.key(len(looks)))
    day = world.sample(world_key, ROUNDS_A_DAY)
    state, _ = jb.rollout(state, day.context, day.rewards, policy_key)
    low, high = jb.confidence_sequence(state, T, arm=1, baseline=0, tuned_for=budget)
    looks.append((state.round, low, high))
    if low > 0 or high < 0:
        verdict = "The effect is established"
        break

# Report the sequence's bounds: the fixed interval does not allow for having chosen when to stop.
print(f"{verdict} after {state.round} rounds: [{low:.3f}, {high:.3f}]. The truth is {truth:.3f}.")
ax = plots.over_time(*np.transpose(looks), label="95% confidence sequence", truth=truth)
ax.set(title=f"{verdict} after {state.round} of {budget} rounds", ylabel="arm 1 minus arm 0")
ax.figure.savefig("stop_early.png", dpi=120)
