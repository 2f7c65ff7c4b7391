"""What release 0.1.0 (commit 4c70b52) offered and computed, read through public names alone.

The tests call these functions on today's code, and compare the results with the files in `stored`.
Those were written by running this file on the release, and must never come from later code:

    git worktree add ../released 4c70b52
    PYTHONPATH=../released python tests/released/snapshot.py
"""

import csv
import dataclasses
import inspect
import json
import os
import re
import shutil
import subprocess
import sys
import tempfile
from functools import partial
from pathlib import Path
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

import jaxbandit as jb
from jaxbandit import plots
from jaxbandit.estimators import Estimator, Evidence, pytree

STORED = Path(__file__).with_name("stored")
SAVED_STATES = Path(__file__).parents[1] / "storage" / "states"
MODULES = (jb, jb.environments, jb.estimators, jb.policies, jb.schedules, plots)
METHODS = ("paper", "streaming", "gram")
SHAPE, RANK, ROUNDS = (8, 6), 2, 2000

NEVER_BUILT_BY_USERS = ("Analysis", "Comparison", "Diagnosis", "Log", "PolicyValue", "State")
"""Their attributes are held, but their constructors may change."""


def public_objects():
    return {
        f"{module.__name__}.{name}": getattr(module, name)
        for module in MODULES
        for name in module.__all__
    }


def attributes(cls):
    """A class's public fields, methods and properties, without those of `tuple` or `int`."""
    own = [base for base in cls.__mro__ if base.__module__.startswith("jaxbandit")]
    names = {name for base in own for name in (*vars(base), *inspect.get_annotations(base))}
    if cls is jb.Log:
        names |= set(dir(jb.read_log(logged_rounds())))
    return sorted(name for name in names if not name.startswith("_"))


def names():
    """Every public name, and every attribute of a public class."""
    objects = public_objects()
    classes = {name: value for name, value in objects.items() if inspect.isclass(value)}
    return [*objects, *(f"{name}.{x}" for name, cls in classes.items() for x in attributes(cls))]


def signatures():
    """The arguments of every function, constructor and method: name, kind and default."""
    found = {}
    for name, value in public_objects().items():
        if inspect.isclass(value):
            members = {x: getattr(value, x, None) for x in (*attributes(value), "__call__")}
            found |= {f"{name}.{x}": f for x, f in members.items() if inspect.isfunction(f)}
            record = dataclasses.is_dataclass(value) or issubclass(value, tuple)
            if record and value.__name__ not in NEVER_BUILT_BY_USERS:
                found[name] = value
        elif inspect.isfunction(inspect.unwrap(value)):
            found[name] = value
    return {
        name: [
            [x.name, x.kind.name, None if x.default is x.empty else repr(x.default)]
            for x in inspect.signature(function).parameters.values()
        ]
        for name, function in found.items()
    }


def statuses():
    return {name: int(value) for name, value in jb.Status.__members__.items()}


def command(*arguments, folder=None):
    """What the command line prints, on a terminal so wide that no line is broken."""
    settings = {"PYTHONPATH": str(Path(jb.__file__).parents[1]), "COLUMNS": "500", "TERM": "dumb"}
    done = subprocess.run(
        [sys.executable, "-m", "jaxbandit", *arguments],
        cwd=folder or STORED,
        env=os.environ | settings | {"TERMINAL_WIDTH": "500"},
        capture_output=True,
        encoding="utf-8",
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def flags():
    """Each command's flags, with the defaults that its help shows."""
    found = {}
    for name in ("analyze", "example", "study"):
        for flag, rest in re.findall(r"^\W*?(--[\w-]+)(.*)", command(name, "--help"), re.MULTILINE):
            default = re.search(r"\[default: \(?(.*?)\)?\]", rest)
            found[f"{name} {flag}"] = default and default[1]
    return found


def key_paths(value, path):
    if isinstance(value, dict):
        for key, inner in value.items():
            yield f"{path}.{key}"
            yield from key_paths(inner, f"{path}.{key}")
    elif isinstance(value, list):
        for inner in value:
            yield from key_paths(inner, f"{path}[]")


def output_keys(folder):
    """Every key of the commands' JSON, every file that they write and every column of a table."""
    command("example", folder=folder)
    runs = {
        "analyze": ["log.csv"],
        "study": ["--shape=8x6", "--rank=2", "--steps=100", "--reps=2", "--start=cold"],
    }
    found = set()
    for name, arguments in runs.items():
        printed = command(name, *arguments, "--json", f"--out={name}", folder=folder)
        found |= set(key_paths(json.loads(printed), name))
        found |= {f"{name}/{path.name}" for path in Path(folder, name).iterdir()}
        for table in Path(folder, name).glob("*.csv"):
            header = next(csv.reader(table.read_text(encoding="utf-8-sig").splitlines()))
            found |= {f"{name}/{table.name}: {column}" for column in header}
    return sorted(found)


def true_matrices():
    """Two arms with singular values near 1, rounded so that they are the same on any machine."""
    generator = np.random.default_rng(0)
    left, right = (np.linalg.qr(generator.normal(size=(2, side, RANK)))[0] for side in SHAPE)
    left, right = np.round(16 * left) / 16, np.round(16 * right) / 16
    return (left @ right.mT).astype(np.float32)


def simulated_rounds(matrices=None, seed=1):
    matrices = true_matrices() if matrices is None else matrices
    generator = np.random.default_rng(seed)
    Xs = generator.normal(size=(ROUNDS, *SHAPE))
    ys = np.einsum("tij,aij->ta", Xs, matrices) + 0.1 * generator.normal(size=(ROUNDS, 2))
    return Xs.astype(np.float32), ys.astype(np.float32)


def logged_rounds():
    """A log whose propensities, and whose noise, depend on the context."""
    generator = np.random.default_rng(2)
    Xs, ys = simulated_rounds()
    chances = np.where(Xs[:, 0, 0] > 0, 0.75, 0.375)
    actions = (generator.random(ROUNDS) < chances).astype(np.int32)
    noise = 0.1 * Xs[:, 1, 1] * generator.normal(size=ROUNDS)
    return {
        "context": Xs,
        "action": actions,
        "reward": (ys[np.arange(ROUNDS), actions] + noise).astype(np.float32),
        "propensity": np.where(actions, chances, 1 - chances).astype(np.float32),
    }


def flat(**results):
    """Estimates and other records as arrays, named like `entries.stderr`."""
    arrays = {}
    for name, result in results.items():
        if dataclasses.is_dataclass(result):
            arrays |= {f"{name}.{x}": part for x, part in vars(result).items() if part is not None}
        elif result is not None:
            arrays[name] = result
    return {name: np.asarray(array) for name, array in arrays.items()}


TARGET = (np.arange(48.0).reshape(SHAPE) % 5 - 2) / 4


def online(method, wrap=lambda function: function):
    """`wrap` may be `jax.jit`, to make each call as a user's own compiled program would."""
    rollout, entries, equal_arms = map(wrap, (jb.rollout, jb.entries, jb.equal_arms))

    def played(matrices):
        start = {"start": matrices + np.float32(TARGET / 50)} if method == "paper" else {}
        state = jb.init(SHAPE, RANK, method=method, **start)
        return rollout(state, *simulated_rounds(matrices), jax.random.key(7))

    state, infos = played(true_matrices())
    # Between different arms the p-value is 0, which would hold nothing.
    alike, _ = played(true_matrices()[[0, 0]])
    return flat(
        actions=infos.action,
        learner=jb.learner_estimate(state),
        baseline=entries(state, arm=0),
        entries=entries(state, arm=1),
        contrast=jb.contrast(state, TARGET, arm=1, baseline=0),
        intercept=jb.intercept(state, arm=1, baseline=0) if method == "gram" else None,
        optimal_value=wrap(jb.optimal_value)(state),
        different_arms=equal_arms(state),
        equal_arms=equal_arms(alike),
        diagnosis=jb.diagnose(state),
    )


def replayed():
    """`streaming` with intercepts and a declared target, on rounds that another policy chose."""
    Xs, actions, rewards, propensities = logged_rounds().values()
    state = jb.init(SHAPE, RANK, intercept=True, targets=TARGET[None], logged_by="other")
    state, _ = jb.replay(state, Xs, actions, rewards + np.float32(0.5) * actions, propensities)
    return flat(
        intercept=jb.intercept(state, arm=1, baseline=0), declared=jb.infer(state, 0, arm=1)
    )


def resumed(method):
    """A state that the release saved, some rounds later."""
    state = jb.load(SAVED_STATES / f"{method}-1.npz")
    Xs, ys = simulated_rounds(np.asarray(jb.environments.low_rank(SHAPE, (1.0, 1.0)).matrices))
    state, infos = jb.rollout(state, Xs, ys, jax.random.key(1))
    return flat(actions=infos.action, entries=jb.entries(state, arm=1))


class MeanFit(NamedTuple):
    matrix: jax.Array
    variances: jax.Array
    evidence: Evidence

    def variance(self, target, form):
        return jnp.sum(self.variances * target**2)

    def entry_variances(self):
        return self.variances

    def intercept(self):
        return self.matrix[0, 0], self.variances[0, 0]

    def declared_variances(self, form):
        return self.variance(TARGET, form)[None]

    def discrepancy(self, other):
        squares = (self.matrix - other.matrix) ** 2 / (self.variances + other.variances)
        return squares.sum(), jnp.float32(squares.size)


@pytree
class WeightedMean(Estimator):
    """A user's estimator, written against the release. It must go on working unchanged."""

    targets: jax.Array
    intercept = True

    def init(self, start, rank, key):
        return start

    def predict(self, learner, context):
        return jnp.tensordot(learner, context)

    def matrices(self, learner):
        return learner

    def learn(self, learner, observed):
        weights = jax.nn.one_hot(observed.action, len(learner)) / observed.propensity
        terms = (weights * observed.reward)[:, None, None] * observed.context
        return learner + (terms - learner) / observed.t, (terms, jnp.ones_like(observed.t))

    def accumulate(self, records, contexts):
        terms, counts = records
        return terms.sum(0), jnp.sum(terms**2, axis=0), counts.sum()

    def fit(self, learner, sums, arm, rank):
        totals, squares, n = sums
        mean = totals[arm] / n
        evidence = Evidence(jnp.int32(0), jnp.int32(min(mean.shape)), n, jnp.zeros_like(n))
        return MeanFit(mean, (squares[arm] / n - mean**2) / n, evidence)


def own_estimator():
    state = jb.init(SHAPE, RANK, method=WeightedMean(TARGET[None]), epsilon=0.5)
    state, _ = jb.rollout(state, *simulated_rounds(true_matrices()[[0, 0]]), jax.random.key(7))
    return flat(
        entries=jb.entries(state, arm=1),
        contrast=jb.contrast(state, TARGET, arm=1, baseline=0),
        declared=jb.infer(state, 0, arm=1),
        intercept=jb.intercept(state, arm=1),
        optimal_value=jb.optimal_value(state),
        equal_arms=jb.equal_arms(state),
        diagnosis=jb.diagnose(state),
    )


def analysed(method):
    # A learner with more directions than the truth magnifies rounding, so those get the true rank.
    analysis = jb.analyze(logged_rounds(), method=method, rank="auto" if method == "gram" else RANK)
    measures = ("pulls", "effective_observations", "noise_to_signal")
    measures += ("rank_p_value", "linearity_p_value")
    return flat(
        entries=analysis.entries,
        intercept=analysis.intercept,
        differences=analysis.differences,
        rank=analysis.rank,
        weight_power=analysis.weight_power,
        **{name: [getattr(arm, name) for arm in analysis.diagnostics] for name in measures},
    )


def policy_values():
    """The estimators that need no reward model."""
    log, arrays = jb.read_log(logged_rounds()), {}
    questions = {
        "uniform": ("uniform", None),
        "by_context": (lambda Xs: np.eye(2)[(Xs[:, 2, 3] > 0).astype(int)], None),
        "lead": ({1: 1.0}, "logged"),
    }
    for name, (policy, baseline) in questions.items():
        value = jb.policy_value(log, policy, baseline=baseline)
        fields = ("ipw", "self_normalised", "effective_sample_size", "largest_weight", "rounds")
        arrays |= flat(**{f"{name}.{field}": getattr(value, field) for field in fields})
    return arrays


def small_study(folder, reps):
    methods = {
        "paper": {"start": true_matrices(), "step_size": jb.schedules.Power(0.05)},
        "streaming": {"policy": jb.policies.Softmax(0.5)},
        "gram": {"epsilon": 0.5},
    }
    world = jb.Environment(true_matrices(), sigma=0.25)
    return jb.study(world, methods, steps=[300, 600], reps=reps, seed=3, chunk=1, out=folder)


def grown_study():
    """The release's folder of two replications, grown to four."""
    with tempfile.TemporaryDirectory() as folder:
        study = small_study(shutil.copytree(STORED / "study", Path(folder, "study")), reps=4)
    return flat(estimates=study.estimates, regret=study.regret)


CASES = {
    **{f"online-{method}": partial(online, method) for method in METHODS},
    **{f"resumed-{method}": partial(resumed, method) for method in METHODS},
    **{f"analyze-{method}": partial(analysed, method) for method in METHODS},
    "replayed": replayed,
    "own-estimator": own_estimator,
    "policy-values": policy_values,
    "study": grown_study,
}

if __name__ == "__main__":
    STORED.mkdir(exist_ok=True)
    with tempfile.TemporaryDirectory() as scratch:
        interface = {"names": names(), "signatures": signatures(), "statuses": statuses()}
        interface |= {"flags": flags(), "output_keys": output_keys(scratch)}
    # One argument to a line reads best.
    text = re.sub(r"\n {4,}|\n {3}(?=\])", " ", json.dumps(interface, indent=1))
    (STORED / "interface.json").write_text(text + "\n")
    small_study(STORED / "study", reps=2)
    for case, compute in CASES.items():
        np.savez_compressed(STORED / f"{case}.npz", **compute())
