"""Coverage and regret with one matrix for all items, in batches, with late and rare clicks."""

import numpy as np

import jaxbandit as jb
from jaxbandit._core.progress import progress_bar

from .. import shop
from ..tables import covers, markdown, ratio

ROUNDS, STREAMS, UNSEEN = 50_000, 3, 20
HORIZONS = np.array([10_000, 25_000, ROUNDS])
POLICIES = {
    "epsilon-greedy at 0.1": (jb.policies.EpsilonGreedy(0.1), 80),
    "`PosteriorSampling`": (jb.policies.PosteriorSampling(), 30),
}
RIVALS = ("", "--epsilon 0.2 -l 0.01", "--squarecb")


def replicate(policy: object, seed: int) -> tuple[np.ndarray, ...]:
    state, _ = shop.run(shop.new_state(policy=policy), shop.stream(seed, ROUNDS), seed)
    new = shop.stream(10**6 + seed, UNSEEN, items=UNSEEN)
    entries = jb.entries(state)
    rates = jb.expected_reward(state, new.users[:, :, None] * new.items[:, None, :])
    return (
        covers(entries, np.asarray(shop.WORLD.matrices[0])).mean(),
        covers(rates, np.diag(new.rates)).mean(),
        np.any(entries.status != 0),
    )


def coverage(name: str) -> list[object]:
    (policy, reps), found = POLICIES[name], []
    with progress_bar(name, reps) as advance:
        for seed in range(reps):
            found.append(replicate(policy, seed))
            advance(1)
    return [name, reps, *map(ratio, np.transpose(found))]


def regrets(seed: int) -> dict[str, np.ndarray]:
    visits = shop.stream(seed, ROUNDS)
    texts, actions = shop.as_text(visits), {}
    for shared, kind in ((True, "one matrix"), (False, "separate arms")):
        for name, (policy, _) in POLICIES.items():
            actions[f"{kind}, {name}"] = shop.run(shop.new_state(shared, policy), visits, seed)[1]
    for options in RIVALS:
        name = "Vowpal Wabbit, " + (f"`{options}`" if options else "its defaults")
        actions[name] = shop.run_vowpal_wabbit(shop.vowpal_wabbit(options), visits, texts)
    draws = np.random.default_rng(seed).random(visits.available.shape)
    actions["an item at random"] = np.argmax(draws * visits.available, axis=1)
    return {name: shop.regret(visits, played)[HORIZONS - 1] for name, played in actions.items()}


def page() -> str:
    header = ["policy", "replications", "entries", "click rate of an item never shown", "warned"]
    covered, found = markdown(header, map(coverage, POLICIES)), [*map(regrets, range(STREAMS))]
    rows, first = [], next(iter(found[0]))
    for name in found[0]:
        gaps = [stream[name][-1] - stream[first][-1] for stream in found]
        means = np.mean([stream[name] for stream in found], axis=0)
        rows.append([name, *(f"{x:.0f}" for x in means), ratio(gaps, 0) * (name != first)])
    return f"""# One matrix for all items

`python -m experiments.gauntlet items`. Users have 12 normal features and items 8, and their matrix
has rank 2. Under the logit link, an item shown at random gets a click 2% of the time. Of
{shop.ITEMS} items a random half is on offer. Decisions are made in batches of {shop.BATCH}, whose
clicks come {shop.LATE} batches late. Monte Carlo standard errors are in brackets.

## Coverage

95% intervals after {ROUNDS:,} rounds from a cold start. Each replication asks about {UNSEEN} new
items, each for a new user. Those with a warning are counted like the rest.

{covered}
## Regret

Expected clicks lost, over the same {STREAMS} streams. Separate arms each have a vector for the
user's features. Vowpal Wabbit runs `--cb_explore_adf -q UI`, the user by item interactions.

{markdown(["", *(f"{n:,} rounds" for n in HORIZONS), "at the end, above the first"], rows)}"""
