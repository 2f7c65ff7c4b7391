"""A candidate policy for a log with named features, written in the shop's own terms."""

import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
from jaxtyping import Float

from .._logs.labels import listed
from .._logs.log import Batch
from .._logs.store import Store
from .._logs.visits import Visit, Visits, as_given, merged
from .choices import Chooser, checked_chances


def candidate(name: str, policy: Any, visits: Visits, arms: int) -> Chooser:
    """From a function of the user and the items, or one `{id: probability}` for every round."""
    if isinstance(policy, Mapping):
        checked_chances(name, np.array([*policy.values()], float))
    tables = Store(
        {
            "rows": np.array([visit.row for visit in lot]),
            "chances": np.array([_chances(name, policy, visit, arms) for visit in lot]),
        }
        for lot in visits.lots()
    )
    rows = tables.whole("rows")
    if all(np.isnan(part["chances"]).all() for part in tables.read("chances")):
        raise ValueError(f"{name} plays {listed(policy)}, which was never on offer. Check the id.")

    def probabilities(batch: Batch, *_: Any) -> np.ndarray:
        return tables.take(rows.searchsorted(batch.rows), ["chances"])["chances"]

    return Chooser(probabilities)


def _chances(name: str, policy: Any, visit: Visit, arms: int) -> Float[np.ndarray, " arms"]:
    """They are NaN in a round that offered none of a fixed policy's items."""
    items, given = as_given(visit.items), policy
    ids = [id for id, _ in items]
    if callable(policy):
        given = policy(merged(json.loads(visit.user)), {id: merged(x) for id, x in items})
        given: Any = {given: 1} if isinstance(given, Hashable) else given
        if not (isinstance(given, Mapping) and given.keys() <= {*ids}):
            raise ValueError(
                f"{name} must give the id of an item on offer, or {{id: probability}}. In data row "
                f"{visit.row} it gives {listed(given)}, and the items are {listed(ids)}."
            )
        checked_chances(name, np.array([*given.values()], float))
    chances = np.zeros(arms)
    chances[: len(ids)] = [given.get(id, 0) for id in ids]
    return chances / (chances.sum() or np.nan)
