"""An analysis as tables, header first, from what `Analysis.to_dict` gives."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from .._offline.analysis import ArmDiagnostics
from .._offline.value import ESTIMATORS

Results = dict[str, Any]

INTERVAL = ("estimate", "stderr", "low", "high")
TESTED = (*INTERVAL, "p_value", "discovery")


def entries(results: Results) -> Iterator[list[Any]]:
    """Each entry of each arm."""
    yield ["arm", "row", "column", *TESTED]
    for place, arm in enumerate(results["arms"]):
        matrix = {name: results[name][place] for name in TESTED}
        yield from ([arm, *line] for line in cells(results, matrix))


def differences(results: Results) -> Iterator[list[Any]]:
    """Each entry of each arm less the baseline."""
    yield ["arm", "baseline", "row", "column", *TESTED]
    for matrix in results["differences"]:
        yield from ([matrix["arm"], matrix["baseline"], *line] for line in cells(results, matrix))


def cells(results: Results, matrix: Results) -> Iterator[list[Any]]:
    """A matrix's entries with their labels."""
    for i, j in np.ndindex(matrix["estimate"].shape):
        labels = results["row_labels"][i], results["column_labels"][j]
        yield [*labels, *(matrix[name][i, j].item() for name in TESTED)]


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


TABLES = {f"{table.__name__}.csv": table for table in (entries, differences, arms, policies)}
