"""Leave out the rows of a table that hold a wild value, by the rule that a state follows."""

import numpy as np
from jaxtyping import Bool, Int

from .._numerics.wild import MULTIPLE, Sizes, screen_rows
from .labels import listed


class WildRows:
    """Those found so far, in one pass over a table."""

    def __init__(self) -> None:
        self.rows: list[int] = []
        self._sizes: dict[int, Sizes] = {}

    def among(
        self, rows: Int[np.ndarray, " n"], good: Bool[np.ndarray, " n"], *parts: np.ndarray
    ) -> Bool[np.ndarray, " good"]:
        """Which of a batch's good rows are wild. Each of `parts` holds some of their columns."""
        wild, kept = np.zeros(good.sum(), bool), slice(None) if good.all() else good
        for place, part in enumerate(parts if good.any() else ()):
            self._sizes[place], found = screen_rows(self._sizes.get(place), part[kept])
            wild |= found
        self.rows += rows[good][wild].tolist()
        return wild

    def warnings(self) -> list[str]:
        return [
            f"Wild values: left out data row {listed(self.rows)}. Each holds a number over "
            f"{MULTIPLE:g} times the size of any before it in its column, as a slip or a code for "
            "a missing value does. Correct it, or if it is right, take the column's logarithm."
        ] * bool(self.rows)
