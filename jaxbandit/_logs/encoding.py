"""Ordinary columns as numbers: text becomes indicators."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float, Int

from .columns import plain
from .frames import as_mapping, as_numbers, as_vector
from .labels import Label, arm_position, listed


class Term(NamedTuple):
    """One column of the table. A column of numbers has no levels."""

    name: str
    levels: list[Label] | None


@dataclass(frozen=True, eq=False)
class Encoding:
    """How some of a table's columns became numbers.

    Attributes:
        terms: The table's columns.
        labels: The name of each number that is made of them.
        sources: For each number, its term. A constant 1 has -1.
        levels: For each number, the level that it indicates, or -1 if it is no indicator.
        centre: What is subtracted from each number.
    """

    terms: tuple[Term, ...] = ()
    labels: list[Label] = field(default_factory=list)
    sources: Int[np.ndarray, " q"] = field(default_factory=lambda: np.zeros(0, int))
    levels: Int[np.ndarray, " q"] = field(default_factory=lambda: np.zeros(0, int))
    centre: Float[np.ndarray, " q"] = field(default_factory=lambda: np.zeros(0))

    def encode(self, values: Any) -> Float[np.ndarray, "... q"]:
        """New values, encoded and centred as the log's are.

        Args:
            values: A mapping or a data frame in the table's own terms, such as
                `{"age": 40, "site": "b"}`; or an array of uncentred numbers, one for each label.
        """
        named = as_mapping(values)
        numbers = as_numbers(as_vector(values)) if named is None else self._from_names(named)
        if numbers.shape[-1:] != self.centre.shape:
            raise ValueError(
                f"covariates has shape {numbers.shape}, but needs a number for each of "
                f"[{listed(self.labels)}]. To name them, pass {{column: value}}."
            )
        if not (finite := np.isfinite(numbers)).all():
            label = self.labels[np.argwhere(~finite)[0, -1]]
            raise ValueError(f"The covariate {label!r} must be a finite number.")
        return numbers - self.centre

    def expand(self, cells: Float[np.ndarray, "... terms"]) -> Float[np.ndarray, "... q"]:
        """The uncentred numbers, from each term's number or its level's position. NaN stays."""
        padded = np.concatenate([cells, np.ones((*cells.shape[:-1], 1))], axis=-1)
        picked = padded[..., self.sources]
        return np.where((self.levels < 0) | np.isnan(picked), picked, picked == self.levels)

    def _from_names(self, named: Mapping[Any, Any]) -> Float[np.ndarray, "... q"]:
        given = {plain(str(name)): as_vector(values) for name, values in named.items()}
        cells = [np.zeros(())]
        for number, (name, levels) in enumerate(self.terms):
            if number not in self.sources:
                cells.append(np.zeros(()))
            elif plain(name) not in given:
                raise ValueError(f"covariates lacks {name!r}. It has {listed(named)}.")
            elif levels is None:
                cells.append(as_numbers(given[plain(name)]))
            else:
                values = given[plain(name)]
                places = [
                    arm_position(levels, value, repr(name)) for value in values.ravel().tolist()
                ]
                cells.append(np.reshape(places, values.shape))
        return self.expand(np.stack(np.broadcast_arrays(*cells), axis=-1)[..., 1:])
