"""An analysis as tables, header first, from what `Analysis.to_dict` gives."""

from collections.abc import Iterator, Sequence
from itertools import product
from typing import Any

from .._offline.analysis import ArmDiagnostics
from .._offline.findings import side_labels
from .._offline.value import ESTIMATORS

Results = dict[str, Any]

INTERVAL = ("estimate", "stderr", "low", "high")
ESTIMATED = (*INTERVAL, "p_value")
TESTED = (*ESTIMATED, "discovery")


def entries(results: Results) -> Iterator[list[Any]]:
    """Each entry of each arm."""
    yield ["arm", *side_labels(results), *TESTED]
    for place, arm in enumerate(results["arms"]):
        matrix = {name: results[name][place] for name in TESTED}
        yield from ([arm, *line] for line in cells(results, matrix))


def differences(results: Results) -> Iterator[list[Any]]:
    """Each entry of each arm less the baseline."""
    yield ["arm", "baseline", *side_labels(results), *TESTED]
    for matrix in results["differences"]:
        yield from ([matrix["arm"], matrix["baseline"], *line] for line in cells(results, matrix))


def cells(results: Results, matrix: Results) -> Iterator[list[Any]]:
    """A matrix's entries with their labels."""
    for place, labels in enumerate(product(*side_labels(results).values())):
        yield [*labels, *(matrix[name].flat[place].item() for name in TESTED)]


def lines(columns: Results, labels: Sequence[Any], *place: int) -> list[Results]:
    """A vector of estimates as one line for each label. `place` picks it out of a stack."""
    return [
        {"label": label} | {name: columns[name][*place, index].item() for name in ESTIMATED}
        for index, label in enumerate(labels)
    ]


def effects(results: Results) -> Iterator[list[Any]]:
    """Each arm's average effect, in the reward's units and on the link's scale."""
    yield ["arm", "baseline", *ESTIMATED, *(f"link_{name}" for name in INTERVAL)]
    for effect in results["effects"]:
        numbers = [effect[name] for name in ESTIMATED]
        numbers += [effect["on_link_scale"][name] for name in INTERVAL]
        yield [effect["arm"], effect["baseline"], *map(float, numbers)]


def lift(results: Results) -> Iterator[list[Any]]:
    """The lift a round: over the whole run, and then in each period."""
    yield ["first_round", "last_round", *ESTIMATED]
    if whole := results["lift"]:
        yield [1, results["rounds"], *(float(whole[name]) for name in ESTIMATED)]
    if periods := whole and whole["over_time"]:
        ends = periods["last_round"].tolist()
        for before, line in zip([0, *ends], lines(periods, ends), strict=False):
            yield [before + 1, *line.values()]


def covariates(results: Results) -> Iterator[list[Any]]:
    """Each covariate's coefficient under each arm."""
    yield ["arm", "covariate", *ESTIMATED]
    for place, arm in enumerate(results["arms"]):
        for line in lines(results["covariates"], results["covariate_labels"], place):
            yield [arm, *line.values()]


def patterns(results: Results) -> Iterator[list[Any]]:
    """The strength, the rows and the columns of each clear pattern behind a difference."""
    yield ["arm", "baseline", "pattern", "part", "label", *ESTIMATED]
    for pattern in results["patterns"]:
        about = [pattern["arm"], pattern["baseline"], pattern["number"]]
        yield [*about, "value", "", *(float(pattern["values"][name]) for name in ESTIMATED)]
        for side, labels in side_labels(results).items():
            for line in lines(pattern[f"{side}s"], labels) if f"{side}s" in pattern else ():
                yield [*about, side, *line.values()]


def arms(results: Results) -> Iterator[list[Any]]:
    """Each arm's rank, intercept and diagnostics."""
    intercept = results["intercept"]
    yield ["arm", "rank", *(f"intercept_{name}" for name in INTERVAL), *ArmDiagnostics._fields]
    for place, found in enumerate(results["diagnostics"]):
        constant = [intercept and intercept[name][place].item() for name in INTERVAL]
        measures = [found[name] for name in ArmDiagnostics._fields]
        yield [found["arm"], results["rank"][place], *constant, *measures]


def policies(results: Results) -> Iterator[list[Any]]:
    """Each policy's value, then its lead over the logged one, by each estimator."""
    measures = ("effective_sample_size", "largest_weight", "rounds")
    yield ["policy", "baseline", "estimator", *INTERVAL, *measures, "warnings"]
    for key, baseline in (("policy_values", ""), ("policy_leads", "logged")):
        for value in results[key]:
            rest = [*(value[name] for name in measures), " ".join(value["warnings"])]
            for estimator in ESTIMATORS:
                numbers = [float(value[estimator][name]) for name in INTERVAL]
                yield [value["policy"], baseline, estimator, *numbers, *rest]


TABLES = {
    f"{table.__name__}.csv": table
    for table in (effects, lift, entries, differences, patterns, covariates, arms, policies)
}
