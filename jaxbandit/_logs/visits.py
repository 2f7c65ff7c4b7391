"""Rounds with named features: a user, the items on offer, and the one that was shown."""

import json
import pickle
from collections.abc import Callable, Iterable, Iterator, Mapping
from decimal import Decimal
from functools import lru_cache
from itertools import chain, islice
from typing import Any, NamedTuple

import numpy as np

from .store import Store

CONSTANT = "constant"

MAX_ITEMS, MAX_FEATURES, MAX_NAME, LARGEST = 1000, 1000, 256, 1e15
"""Items on offer, features of a user or an item, characters of a name, and a number's size."""

LOT = 500

Features = dict[str, float]
"""Numbers by name. One that is absent is 0."""


class Visit(NamedTuple):
    """The features are JSON, as they were given. Each item is a line: its id and its features."""

    row: int
    user: bytes
    items: bytes
    action: int
    """A position among the items."""
    reward: float
    propensity: float

    @property
    def arms(self) -> int:
        return self.items.count(b"\n") + 1

    def played(self) -> Features:
        return of_item(self.items.split(b"\n")[self.action])


class Visits:
    """Any number of visits, on disk."""

    def __init__(self, visits: Iterable[Visit]) -> None:
        self._store, self.count, visits = Store(), 0, iter(visits)
        while lot := list(islice(visits, LOT)):
            self._store.append(lot=np.frombuffer(pickle.dumps(lot), np.uint8))
            self.count += len(lot)

    def lots(self) -> Iterator[list[Visit]]:
        return (pickle.loads(fields["lot"].data) for fields in self._store.read("lot"))

    def __iter__(self) -> Iterator[Visit]:
        return chain.from_iterable(self.lots())


def as_json(
    user: Any, items: list[tuple[Any, Any]], dumps: Callable[[Any], bytes] | None = None
) -> tuple[bytes, bytes]:
    """A user and the items on offer, checked. `dumps` may be a quicker way to write a line."""
    dumps = dumps or (lambda value: _ENCODER.encode(value).encode())
    if not 0 < len(items) <= MAX_ITEMS:
        raise ValueError(f"Offer from 1 to {MAX_ITEMS:,} items, and not {len(items):,}.")
    try:
        texts = dumps(user), b"\n".join(map(dumps, items))
        of_user(texts[0])
        of_items(texts[1])
    except TypeError as error:
        raise ValueError(f"Features must be numbers, text or booleans, by name: {error}.") from None
    except RecursionError:
        raise ValueError("The features are nested too deeply.") from None
    return texts


def as_given(items: bytes) -> list[list[Any]]:
    """Each item's id and features."""
    return json.loads(b"[%b]" % items.replace(b"\n", b","))


@lru_cache(64)
def of_user(user: bytes) -> Features:
    return flattened(json.loads(user))


def of_items(items: bytes) -> list[Features]:
    return [*map(of_item, items.split(b"\n"))]


def flattened(features: Any) -> Features:
    """`{"a": {"b": 2, "c": "x"}}` is `{"a.b": 2, "a.c=x": 1}`. docs/recommender.md has more."""
    if not isinstance(features, dict | list):
        raise ValueError(f"Features must be a mapping from their names, but are {features!r:.60}.")
    _add(found := {}, "", features)
    return found


@lru_cache(2 * MAX_ITEMS)
def of_item(line: bytes) -> Features:
    """One that was given no features is known by its id."""
    id, features = json.loads(line)
    if (found := flattened(features or {})) or any(str(x)[:1] != "_" for x in merged(features)):
        return found
    return {f"item={id}": 1.0}


def merged(features: Any) -> Any:
    """Rank takes the features as a list of mappings."""
    if isinstance(features, list) and all(isinstance(part, dict) for part in features):
        return {name: value for part in features for name, value in part.items()}
    return features or {}


def _add(found: Features, name: str, value: Any) -> None:
    kind = type(value)
    if kind is str:
        found[f"{name}={value}"] = 1.0
    elif kind is not dict and kind is not list:
        if value and not abs(value) < LARGEST:
            raise ValueError(
                f"The feature {name!r:.60} is {value!s:.30}, but a number must be under "
                f"{LARGEST:g}. Give an id as text, and leave out what is missing."
            )
        if value:
            found[name] = float(value)
    elif len(found) + len(value) > MAX_FEATURES or len(name) > MAX_NAME:
        raise ValueError(
            f"A user or an item may have {MAX_FEATURES:,} features, in groups whose names have "
            f"{MAX_NAME} characters. Leave some out, or shorten the names."
        )
    elif kind is dict:
        for key, part in value.items():
            if key[:1] != "_":
                _add(found, f"{name}.{key}" if name else key, part)
    else:
        for place, part in enumerate(value):
            _add(found, name if type(part) in (str, dict) else f"{name}[{place}]", part)


def _plain(value: Any) -> Any:
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, Decimal):
        return float(value)
    if isinstance(value, np.generic | np.ndarray):
        return value.tolist()
    raise TypeError(f"{value!r:.60} is a {type(value).__name__}")


_ENCODER = json.JSONEncoder(separators=(",", ":"), default=_plain, check_circular=False)
