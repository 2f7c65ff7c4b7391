"""Ordinary columns as numbers, for covariates and for the two factors of an outer product."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple, Self

import numpy as np
from jaxtyping import Bool, Float, Int

from .columns import plain
from .frames import as_numbers, as_vector, labelled
from .labels import Label, arm_position, listed

MIN_NEW_VARIANCE = 1e-9
"""The share of a column's variance that earlier columns must leave unexplained."""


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

    terms: tuple[Term, ...]
    labels: list[Label]
    sources: Int[np.ndarray, " q"]
    levels: Int[np.ndarray, " q"]
    centre: Float[np.ndarray, " q"]

    def encode(self, values: Any) -> Float[np.ndarray, "... q"]:
        """New values, encoded and centred as the log's are.

        Args:
            values: A mapping or a data frame in the table's own terms, such as
                `{"age": 40, "site": "b"}`; or an array of uncentred numbers, one for each label.
        """
        named = labelled(values)
        numbers = as_numbers(as_vector(values)) if named is None else self._from_names(dict(named))
        if numbers.shape[-1:] != self.centre.shape:
            raise ValueError(
                f"covariates has shape {numbers.shape}, but needs a number for each of "
                f"[{listed(self.labels)}]. To name them, pass {{column: value}}."
            )
        if not (finite := np.isfinite(numbers)).all():
            label = self.labels[np.argwhere(~finite)[0, -1]]
            raise ValueError(f"The covariate {label!r} must be a finite number.")
        return numbers - self.centre

    def expand(self, cells: Sequence[Any], *shape: int) -> Float[np.ndarray, "... q"]:
        """The uncentred numbers, from each term's number or its level's position. NaN stays."""
        picked = np.stack(np.broadcast_arrays(*cells, np.ones(shape)), axis=-1)[..., self.sources]
        np.equal(picked, self.levels, out=picked, where=(self.levels >= 0) & ~np.isnan(picked))
        return picked

    def only(self, kept: Bool[np.ndarray, " q"], centre: np.ndarray | None = None) -> Self:
        """The encoding of some of the numbers, about a new centre if one is given."""
        return replace(
            self,
            labels=[self.labels[place] for place in np.flatnonzero(kept)],
            sources=self.sources[kept],
            levels=self.levels[kept],
            centre=self.centre[kept] if centre is None else centre,
        )

    def independent(self, blocks: Iterable[np.ndarray], factor: bool) -> Bool[np.ndarray, " q"]:
        """Which numbers, given in blocks of rounds, neither are constant nor follow from others.

        A `factor` keeps those that make its constant.
        """
        indicators = self.sources[self.levels >= 0]
        kept = (self.sources == (indicators[0] if len(indicators) else -1)) & factor
        if not kept.all():
            order = np.argsort(~kept, kind="stable")
            kept[order] |= adding_variance(block[:, order] for block in blocks)
        return kept

    def _from_names(self, named: Mapping[Any, Any]) -> Float[np.ndarray, "... q"]:
        given = {plain(str(name)): as_vector(values) for name, values in named.items()}
        cells: list[Any] = []
        for number, (name, levels) in enumerate(self.terms):
            if number not in self.sources:
                cells.append(0.0)
            elif (values := given.get(plain(name))) is None:
                raise ValueError(f"covariates lacks {name!r}. It has {listed(named)}.")
            elif levels is None:
                cells.append(as_numbers(values))
            else:
                places = [arm_position(levels, x, repr(name)) for x in values.ravel().tolist()]
                cells.append(np.reshape(places, values.shape))
        return self.expand(cells)


def encoding_of(terms: Sequence[Term], factor: bool = False) -> Encoding:
    """Each text column loses its first level, but a `factor` keeps one way to make a constant.

    That is its first text column, with all its levels, or else a leading 1.
    """
    texts = [number for number, term in enumerate(terms) if term.levels is not None]
    parts: list[tuple[Label, int, int]] = [("constant", -1, -1)] if factor and not texts else []
    for number, (name, levels) in enumerate(terms):
        if levels is None:
            parts.append((name, number, -1))
            continue
        # A lone level stays, so that it is found to be constant and named in a warning.
        first = 0 if (factor and number == texts[0]) or len(levels) == 1 else 1
        labels = levels if factor and len(terms) == 1 else [f"{name}={x}" for x in levels]
        parts += [(labels[level], number, level) for level in range(first, len(levels))]
    sources, levels = (np.array([part[i] for part in parts], int) for i in (1, 2))
    return Encoding(tuple(terms), [x[0] for x in parts], sources, levels, np.zeros(len(parts)))


def adding_variance(blocks: Iterable[Float[np.ndarray, "n q"]]) -> Bool[np.ndarray, " q"]:
    """A Cholesky factorisation that passes over each column which adds nothing to earlier ones."""
    origin: Any = None
    count, sums, squares = 0, np.zeros(1), np.zeros((1, 1))
    for block in blocks:
        origin = block.mean(axis=0) if origin is None else origin
        block = block - origin
        count, sums, squares = count + len(block), sums + block.sum(0), squares + block.T @ block
    covariance = squares / count - np.outer(sums, sums) / count**2
    factor = np.zeros_like(covariance)
    for column, rounding in enumerate((1e-11 * origin) ** 2):
        rest = covariance[column:, column] - factor[column:, :column] @ factor[column, :column]
        if rest[0] > MIN_NEW_VARIANCE * covariance[column, column] + rounding:
            factor[column:, column] = rest / np.sqrt(rest[0])
    return np.diag(factor) > 0
