"""The small problem that most tests share, so that they share its compilations too."""

import jax
import numpy as np

import jaxbandit as jb

SHAPE, RANK, ROUNDS = (8, 6), 2, 2000
KEY = jax.random.key(7)
DEBIASED = ("paper", "streaming")
METHODS = (*DEBIASED, "newton")
"""At this size `gram` runs the very code of `newton`, with another weight power."""


def world(singular_values=(1.0, 1.0), **settings):
    return jb.environments.low_rank(SHAPE, singular_values, **settings)


def rounded_matrices():
    """Two arms with singular values near 1, rounded so that they are the same on any machine."""
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(2, side, RANK)))[0] for side in SHAPE)
    left, right = np.round(16 * left) / 16, np.round(16 * right) / 16
    return (left @ right.mT).astype(np.float32)


def near(environment, error=0.01):
    matrices = np.asarray(environment.matrices)
    noise = np.random.default_rng(1).normal(size=matrices.shape)
    return (matrices + error * noise).astype(matrices.dtype)


def new_state(method, environment=None, **settings):
    if method == "paper":
        settings.setdefault("start", near(environment or world()))
    return jb.init(SHAPE, settings.pop("rank", RANK), method=method, **settings)


def rounds(environment=None, count=ROUNDS, seed=0):
    """Standard normal contexts and every arm's rewards, drawn by NumPy."""
    environment = environment or world()
    matrices, generator = np.asarray(environment.matrices), np.random.default_rng(seed)
    Xs = generator.normal(size=(count, *SHAPE))
    noise = np.asarray(environment.sigma) * generator.normal(size=(count, len(matrices)))
    ys = np.einsum("tij,aij->ta", Xs, matrices) + np.asarray(environment.intercepts) + noise
    return Xs.astype(matrices.dtype), ys.astype(matrices.dtype)


quick_rollout = jax.jit(jb.rollout)
"""For many runs of one length. An eager call leaves the steps of `newton` to NumPy."""


def finished(method, environment=None, **settings):
    return jb.rollout(new_state(method, environment, **settings), *rounds(environment), KEY)[0]


def shop(singular_values=(0.8, 0.5)):
    """Twelve items that share a matrix, are each on offer half the time, and get clicks."""
    settings = {"offered": 0.5, "link": "logit", "intercepts": -1.5}
    return jb.environments.users_and_items((5, 4), singular_values, items=12, **settings)


def shop_state():
    policy = jb.policies.PosteriorSampling()
    return jb.init((5, 4), 2, arms=12, method="newton", link="logit", shared=True, policy=policy)


def unit_target(row=0, column=0):
    target = np.zeros(SHAPE)
    target[row, column] = 1
    return target


def findings(result):
    return jb.Status(int(np.bitwise_or.reduce(np.ravel(result.status))))


def answers(state):
    """All that a user can learn from a state, as one vector."""
    estimates = [jb.entries(state, arm=arm) for arm in range(state.arms)] + [
        jb.optimal_value(state)
    ]
    parts = [part for estimate in estimates for part in (estimate.value, estimate.stderr)]
    return np.concatenate([np.ravel(part) for part in (*parts, jb.learner_estimate(state))])


def assert_rate(hits, rate, errors=4):
    """The share of hits is within so many Monte Carlo standard errors of the rate."""
    assert abs(np.mean(hits) - rate) <= errors * np.sqrt(rate * (1 - rate) / len(hits))


def assert_mean(sample, expected, errors=4):
    assert abs(np.mean(sample) - expected) <= errors * np.std(sample) / np.sqrt(len(sample))
