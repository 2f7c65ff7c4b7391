"""A log's fit as the source of answers: see `_inference/sources.py`."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
from jaxtyping import Float

from .._core.checks import check_choice, check_finite, check_rank, check_shape
from .._inference.diagnosis import Diagnosis
from .._inference.fits import Rank
from .._inference.joint import Arms, JointFit
from .._inference.sources import Question
from .._logs.encoding import Encoding
from .._logs.labels import Label, arm_position
from .._model import Model
from .._numerics.sides import is_tensor
from .fitted import Word


@dataclass(frozen=True, eq=False)
class OfLog:
    """Arms, rows and columns go by their labels, and covariates may go by their names."""

    model: Model
    fit: Any
    word: Word
    arms: list[Label]
    labels: list[list[Label]]
    encoding: Encoding
    has_intercept: bool
    reward_range: tuple[float, float]
    checks: Diagnosis
    targets = None

    @cached_property
    def low(self) -> JointFit:
        """The fit at the ranks that the data bear, if none was stated."""
        return self.fit.at_rank("auto") if self.word is None else self.fit

    def fitted(
        self, arm: Any, baseline: Any, rank: Rank, low: bool = False
    ) -> tuple[JointFit, Arms]:
        if arm is None and not self.model.shared:
            raise ValueError(
                f"arm is missing: say whose matrix is meant, as in arm={self.arms[0]!r}."
            )
        if self.model.shared and baseline is not None:
            raise ValueError("With shared=True all arms have one matrix, so none is a baseline.")
        places = [0 if self.model.shared else arm_position(self.arms, arm)]
        places += [] if baseline is None else [arm_position(self.arms, baseline, "baseline")]
        if len(set(places)) < len(places):
            raise ValueError(f"baseline must be another arm than arm, but both are {arm!r}.")
        return self.low if low and rank is None else self._at(rank), np.array(places)

    def matrices(self, name: str, given: Any) -> Float[np.ndarray, "*stack rows columns"]:
        """A pandas data frame is matched to the contexts by its labels."""
        matrices = np.asarray(given, float)
        check_shape(name, matrices, (..., *self.model.shape))
        check_finite(name, matrices)
        if not (hasattr(given, "index") and hasattr(given, "columns")):
            return matrices
        places = [
            [arm_position(own, x, f"each label of {name}") for x in theirs]
            for own, theirs in zip(self.labels, (given.index, given.columns), strict=True)
        ]
        if any(len(set(side)) < len(side) for side in places):
            raise ValueError(f"{name} has a label more than once. Give each row and column once.")
        return matrices[np.ix_(*map(np.argsort, places))]

    def covariates(self, given: Any) -> Float[np.ndarray, "*stack count"]:
        return np.zeros(self.model.covariates) if given is None else self.encoding.encode(given)

    def answer(
        self, question: Question, fitted: tuple[JointFit, Arms], *arrays: Any, **options: Any
    ) -> Any:
        return question(*fitted, *arrays, **options)

    def ranks(self) -> Any:
        return self._at("auto").ranks

    def diagnosis(self, rank: Rank) -> Diagnosis:
        return self.checks if rank is None else replace(self.checks, rank=self._at(rank).ranks)

    def _at(self, rank: Rank) -> JointFit:
        if rank is None:
            return self.fit
        if isinstance(rank, str):
            check_choice("rank", rank, ("auto", "soft"))
            return self.fit.at_rank(rank)
        # A tensor's list goes by side, so only a list of lists goes by arm.
        by_arm = np.ndim(rank) > is_tensor(self.model.shape)
        ranks = np.asarray(rank).tolist() if by_arm else [rank] * len(self.arms)
        if len(ranks) != len(self.arms):
            raise ValueError(f"rank is for {len(ranks)} arms, but there are {len(self.arms)}.")
        return self.fit.at_rank([check_rank(x, self.model.shape) for x in ranks])
