"""Another log's rounds, as visits that a recommender can start from."""

import warnings
from collections import deque
from collections.abc import Iterator
from typing import Any

from .._links import LINKS
from .._logs.encoding import Encoding
from .._logs.log import FACTORS, Log, batches
from .._logs.read import as_log
from .._logs.screening import screened
from .._logs.visits import Visit, as_json
from .._offline.value import check_rewards
from .learning import MEMORY


def history_in(source: Any, link: str) -> list[Visit]:
    """The latest of the rounds that `read_log` keeps."""
    log = screened(as_log(source)._as_read, shared=True)
    check_rewards(log, LINKS[link])
    if not (log._visits or log._factors):
        raise ValueError(
            f"{log.name} does not name the features of users and items. For a table, start from "
            "read_log(table, rows=the user's columns, columns=the item's)."
        )
    for warning in log.warnings:
        warnings.warn(f"{log.name}: {warning}", stacklevel=4)
    kept = set(log.rows.tolist())
    return [*deque((x for x in log._visits or _of_table(log) if x.row in kept), MEMORY)]


def _of_table(log: Log) -> Iterator[Visit]:
    """Each round offers only the item that was shown."""
    names = [_names(encoding) for encoding in log._factors]
    for batch in batches(log):
        factors = (part.tolist() for part in log._store.take(batch.stored, FACTORS).values())
        outcomes = (x.tolist() for x in (batch.rows, batch.rewards, batch.propensities))
        for row, reward, propensity, *sides in zip(*outcomes, *factors, strict=True):
            user, item = (dict(zip(*pair, strict=True)) for pair in zip(names, sides, strict=True))
            yield Visit(row, *as_json(user, [(0, item)]), 0, reward, propensity)


def _names(encoding: Encoding) -> list[str]:
    """As the same values would be flattened. A name that begins with _ is no feature."""

    def name(source: int, level: int) -> str:
        column, levels = encoding.terms[source] if source >= 0 else ("_constant", None)
        text = "true" if levels is None else str(levels[level])
        return {"true": column, "false": f"_{column}"}.get(text.lower(), f"{column}={text}")

    return [*map(name, encoding.sources, encoding.levels)]
