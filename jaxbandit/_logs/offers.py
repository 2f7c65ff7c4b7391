"""What each round had to choose from. An experiment's folder knows that, and a table does not."""

from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from .store import Store


class Offer(NamedTuple):
    """Some rounds' choices. Under a shared matrix, an arm's context is user times items[arm]."""

    available: Bool[np.ndarray, "n arms"] | None = None
    user: Float[np.ndarray, "n _"] | None = None
    items: Float[np.ndarray, "n arms _"] | None = None
    shifts: Float[np.ndarray, "n arms q"] | None = None
    """Each arm's covariates, less those of the arm that was played."""

    def contexts(self, shape: tuple[int, ...]) -> Float[np.ndarray, "n arms rows columns"]:
        """Every arm's context, under a shared matrix."""
        factors: Any = self.user, self.items
        whole = np.einsum("nr,nac->narc", *factors)
        return whole.reshape(*whole.shape[:2], *shape)


class Offers:
    """The offers of a log's rounds, on disk. Rounds with one table of items share its copy."""

    def __init__(self) -> None:
        self._rounds, self._tables = Store(), Store()
        self._rows = np.zeros(0, int)

    def append(self, rows: Int[np.ndarray, " n"], offer: Offer) -> None:
        """Keep the offers of some later rows. `offer.items` may be one table for them all."""
        fields = {name: part for name, part in offer._asdict().items() if part is not None}
        if offer.items is not None:
            fields["items"] = self._tables.rounds + np.arange(len(rows)) % len(offer.items)
            self._tables.append(items=offer.items)
        self._rounds.append(**fields)
        self._rows = np.append(self._rows, rows)

    def at(self, rows: Int[np.ndarray, " n"]) -> Offer:
        """The offers in some rows of the log."""
        fields = self._rounds.take(np.searchsorted(self._rows, rows), self._rounds.fields)
        if "items" in fields:
            fields |= self._tables.take(fields["items"], ["items"])
        return Offer(**fields)
