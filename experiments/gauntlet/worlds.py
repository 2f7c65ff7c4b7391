"""Worlds that keep or break the assumptions. Most change one thing in the first."""

from dataclasses import replace
from functools import partial

import numpy as np

import jaxbandit as jb
from jaxbandit import Status

from ..kinds import LEVELS, STRENGTHS
from . import laws
from .laws import lasting, normal, personal, sparse
from .world import World

DRIFT, DEPENDENT, CURVED = Status.DRIFT, Status.DEPENDENT_ROUNDS, Status.NOT_LINEAR
ONLINE, LIKELIHOOD = ("paper", "streaming", "newton"), ("newton", "analyze")
FADING = jb.schedules.Power(1, 1 / 3, 1)

sound = partial(World, holds=True, methods=("paper", "streaming", "gram", "newton", "analyze"))
likely = partial(World, holds=True, methods=LIKELIHOOD)
logged = partial(World, methods=("analyze",), epsilon=0.3)
large = partial(World, holds=True, methods=("streaming",), shape=(20, 20), rank=3, rounds=4000)
large = partial(large, values=(1, 1, 1), sigma=0.1)


def equal(matrices: np.ndarray) -> np.ndarray:
    return matrices[[0, 0]]


def diagonal(*values: float) -> World:
    """A sparse matrix. An entry's standard error with no rank is about 0.016."""
    matrix = np.eye(8, 6) * np.pad(values, (0, 6 - len(values)))
    matrices = np.stack([np.roll(matrix, 1, 0), matrix])
    return World(Status.WEAK_SIGNAL, runs=1000, rank=len(values), planted=lambda _: matrices)


def linked(link: str, **settings: object) -> World:
    rounds = {"identity": 2000, "logit": 8000, "log": 4000}[link]
    own = {"values": (STRENGTHS[link],) * 2, "level": lambda _: LEVELS[link], "rounds": rounds}
    return likely(link=link, **own | settings)


def people(count: int, share: float, law: laws.Law, **settings: object) -> World:
    """Each has this share of its contexts' variance, and half of its noise, in common."""

    def person(rounds: np.ndarray) -> np.ndarray:
        return rounds % count

    drawn = {"contexts": personal(person, share, law), "noise": personal(person, 0.5)}
    saved = {"saved": lambda log, _: {"person": person(np.arange(len(log["action"])))}}
    return logged(holds=True, reading={"unit": "person"}, **drawn | saved | settings)


def emptied(world: World, share: float) -> World:
    def saved(log: dict, generator: np.random.Generator) -> dict:
        empty = generator.random(log["context"].shape) < share
        return world.saved(log, generator) | {"context": np.where(empty, np.nan, log["context"])}

    return replace(world, holds=False, saved=saved, reading=world.reading | {"missing": "fill"})


def unseen(seed: int) -> World:
    """Drawn at random after the method was fixed."""
    generator, link = np.random.default_rng([2026, seed]), ("identity", "logit", "log")[seed % 3]
    law = generator.choice([normal, laws.skewed, laws.signs, sparse(0.3)])
    levels = LEVELS[link] + generator.normal(size=2) / 2
    return linked(
        link,
        shape=(7, 5),
        values=tuple(STRENGTHS[link] * 0.1 ** generator.random(2)),
        contexts=laws.mixed(generator, 35, law),
        noise=generator.choice([normal, laws.skewed, laws.heavy]) if seed % 3 == 0 else normal,
        sigma=generator.uniform(0.2, 1, 2),
        level=lambda _: levels,
        epsilon=generator.uniform(0.05, 0.4),
    )


def both_signs(Xs: np.ndarray) -> np.ndarray:
    return np.sign(Xs[:, :1, 0] * Xs[:, 1:2, 1])


AS_ASSUMED = {
    "as assumed": sound(runs=1000),
    "little noise": sound(sigma=0.05),
    "equal arms": sound(planted=equal),
    "four arms": sound(arms=4, rounds=4000),
    "ten arms": sound(arms=10, rounds=10_000),
    "exploration decays from 1 to 0.08": sound(epsilon=FADING),
    "skewed noise": sound(noise=laws.skewed),
    "heavy-tailed noise": sound(noise=laws.heavy),
    "equal arms, exploration decays": likely(planted=equal, epsilon=FADING),
    "equal arms, noise 0.1 and 0.5": World(planted=equal, sigma=np.array([0.1, 0.5])),
    "intercepts 1 and 0": World(methods=("streaming", *LIKELIHOOD), level=lambda _: [1, 0]),
}
WEAK = {
    "a weak second singular value": World(Status.WEAK_SIGNAL, values=(1, 0.1), runs=1000),
    "one strong entry and two weak ones": diagonal(1, 0.065, 0.065),
    "one strong entry and a weak one": diagonal(1, 0.065),
    "singular values halve": World(Status.RANK_TOO_LOW, values=0.5 ** np.arange(6), runs=1000),
    "zero matrices": World(planted=np.zeros_like),
    "further singular values from 0.05": World(
        Status.RANK_TOO_LOW, values=(1, 1, 0.05, 0.025, 0.0125)
    ),
    "further singular values from 0.1": World(Status.RANK_TOO_LOW, values=(1, 1, 0.1, 0.05, 0.025)),
}
IN_TIME = {
    "M grows from 0.75 to 1.25": World(DRIFT, size=lambda t: 0.75 + t / 2),
    "M grows from 0.9 to 1.1": World(DRIFT, size=lambda t: 0.9 + t / 5),
    "M fades from 1.25 to 0.75": World(DRIFT, size=lambda t: 1.25 - t / 2),
    "arm 1's M falls by 0.3 after 70%": World(DRIFT, size=lambda t: 1 - (t > 0.7) * [0, 0.3]),
    "two rows turn by 0.8 radians": World(DRIFT, turn=0.8),
    "the level rises by 1": World(DRIFT, level=lambda t: t - 0.5),
    "arm 1's level jumps by 1 half way": World(DRIFT, level=lambda t: ((t > 0.5) - 0.5) * [0, 1]),
    "the level has ten seasons": World(DEPENDENT, level=lambda t: np.sin(20 * np.pi * t) / 2),
    "noise with autocorrelation 0.8": World(DEPENDENT, noise=lasting(0.8, shared=True)),
    "noise with autocorrelation 0.3": World(DEPENDENT, noise=lasting(0.3, shared=True)),
    "people with ten rounds in a row": World(
        DEPENDENT, contexts=(in_runs := personal(lambda t: t // 10, 0.5)), noise=in_runs
    ),
}
CURVES = {
    "the reward gains (s^2 - 2) / 2": World(CURVED, curve=lambda s: s + (s**2 - 2) / 2),
    "the reward gains (s^2 - 2) / 10": World(CURVED, curve=lambda s: s + (s**2 - 2) / 10),
    "the reward is 2 tanh(s / 2)": World(CURVED, curve=lambda s: 2 * np.tanh(s / 2)),
}
SEROLOGY = {"contexts": laws.serology, "shape": (6, 11)}
CONTEXTS = {
    "2% of cells are not zero": World(Status.NOT_NORMAL, contexts=sparse(0.02)),
    "20% of cells are not zero": World(contexts=sparse(0.2)),
    "one cell is not zero": World(Status.NOT_NORMAL, contexts=laws.one_hot),
    "skewed contexts": World(contexts=laws.skewed),
    "contexts of +1 and -1": World(contexts=laws.signs),
    "contexts have the mean 0.3": World(
        Status.NOT_ISOTROPIC, contexts=lambda g, n: normal(g, n) + 0.3
    ),
    "one entry drives the noise": World(spread=lambda Xs: Xs[:, 0, 0]),
    "activity drives the noise": likely(
        contexts=laws.active, spread=lambda Xs: np.mean(Xs**2, axis=(1, 2)) ** 0.5
    ),
    "serology": World(Status.NOT_ISOTROPIC, **SEROLOGY),
    "serology, five arms": likely(arms=5, rounds=5000, sigma=0.1, **SEROLOGY),
    "digits": World(methods=LIKELIHOOD, contexts=laws.digits, shape=(8, 8), rounds=5000),
}
LINKS = {
    f"{link}, {name}": linked(link, **settings)
    for link in ("logit", "log")
    for name, settings in {
        "normal": {},
        "serology": SEROLOGY,
        "sparse": {"contexts": sparse(0.02)},
        "one cell": {"contexts": laws.one_hot},
    }.items()
}
POLICIES = {
    f"`{type(policy).__name__}`": World(holds=True, methods=(method,), policy=policy)
    for method, policy in [
        ("streaming", jb.policies.Softmax()),
        ("streaming", jb.policies.InverseGap()),
        ("streaming", jb.policies.Thompson()),
        ("newton", jb.policies.PosteriorSampling()),
    ]
} | {"epsilon 0.02": World(holds=True, methods=ONLINE[1:], epsilon=0.02)}
OFFERS = {
    f"arm 1 on offer {name}": World(methods=ONLINE, arms=3, rounds=6000, epsilon=0.3, offered=when)
    for name, when in {
        "in every other round": lambda Xs, s: np.arange(len(s)) % 2 == 0,
        "in the second half": lambda Xs, s: np.arange(len(s)) > len(s) / 2,
        "if an entry is positive": lambda Xs, s: Xs[:, 0, 0] > 0,
        "if its score is positive": lambda Xs, s: s > 0,
        "if its score is near 0": lambda Xs, s: np.abs(s) < 0.67,
        "if its score is far from 0": lambda Xs, s: np.abs(s) > 0.67,
    }.items()
}
LARGE = {
    "20 x 20": large(methods=ONLINE),
    "20 x 20, singular values 10, 3 and 1": large(values=(10, 3, 1)),
    "20 x 20, noise of 1": large(sigma=1.0, rounds=10_000),
    "10 x 40": large(shape=(10, 40)),
    "50 x 50": large(methods=ONLINE[1:], shape=(50, 50), rounds=10_000, runs=20),
    "22 x 20 images": likely(shape=(22, 20), contexts=laws.images, rounds=8000, runs=30),
    "25 x 24, user by item": likely(
        shape=(25, 24), contexts=laws.user_by_item, rounds=12_000, runs=30
    ),
    "30 x 20 ids": likely(
        shape=(30, 20), contexts=laws.cell, values=(20, 12), rounds=12_000, runs=30
    ),
    "30 x 20 ids, most of them rare": likely(
        methods=("newton",), shape=(30, 20), contexts=laws.popular, values=(20, 12), rounds=12_000
    ),
}
WEARERS = {"shape": (8, 24), "link": "logit", "values": (1.5, 1), "rounds": 6000}
LOGS = {
    "80 people, serology": people(80, 0.5, laws.serology, shape=(6, 11), rounds=5000),
    "200 people, sensors": (wearers := people(200, 0.2, laws.sensors, **WEARERS)),
    "200 people, 10% of cells empty": emptied(wearers, 0.1),
    "user by item, 2% clicks": logged(
        holds=True,
        runs=50,
        shape=(13, 9),
        link="logit",
        values=(0.9, 0.6),
        rounds=30_000,
        contexts=laws.user_by_item,
        level=lambda _: [-4.7, -4.6],
    ),
    "estimated propensities": logged(holds=True, reading={"propensity": "estimate"}, **SEROLOGY),
    "clicks, with no link stated": logged(
        CURVED, link="logit", reading={"link": "identity"}, level=lambda _: -0.5
    ),
    "the logger follows what the model misses": logged(
        planted=equal,
        unseen=lambda Xs: 0.07 * both_signs(Xs),
        logger=lambda Xs, _: 0.5 + 0.35 * both_signs(Xs)[:, 0],
    ),
    "the log misreports its propensities": logged(
        Status.FOREIGN_PROPENSITIES,
        logger=lambda _, scores: np.where(scores > 0, 0.85, 0.15),
        saved=lambda log, _: {"propensity": 0.5 + 0 * log["reward"]},
    ),
}
UNSEEN = {f"drawn at random, {seed + 1}": unseen(seed) for seed in range(9)}

WORLDS = AS_ASSUMED | WEAK | IN_TIME | CURVES | CONTEXTS | LINKS
WORLDS |= POLICIES | OFFERS | LARGE | LOGS | UNSEEN
