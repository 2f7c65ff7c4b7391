"""Links: how a score s = <M, X> + b'z becomes a mean reward. A new link is one more class here.

Each link is canonical, so the slope of its mean is also its variance function, and every fit
solves sum w (y - mean) f = 0 for features f. The formulas take NumPy's arrays or JAX's.
"""

import abc
import math
from typing import Any, ClassVar

from ._core.arrays import AnyArray, namespace, special

INFORMED_STEPS = 5
"""Of Newton's method. Each is kept short, since an exponential would overshoot."""


class Link(abc.ABC):
    """An exponential family with its canonical link (McCullagh and Nelder, 1989)."""

    name: ClassVar[str]
    reward_range: ClassVar[tuple[float, float]]

    @abc.abstractmethod
    def score(self, mean: Any) -> Any:
        """The score that has this mean."""

    def level(self, total: Any, count: Any) -> Any:
        """The score of a mean reward. Half a success and half a failure keep it off the edges."""
        (low, high), mean = self.reward_range, total / count
        inside = (low < mean) & (mean < high)
        return self.score(namespace(total).where(inside, mean, (total + 0.5) / (count + 1)))

    def tamed(self, scores: Any, ceiling: Any, rewards: Any) -> Any:
        """Scores at which it is safe to expand the loss."""
        return scores

    def informed(self, scores: Any, variances: Any, rewards: Any) -> Any:
        """About the likeliest scores once their rewards are seen, for normal priors on them."""
        xp, nearer = namespace(scores), scores
        for _ in range(INFORMED_STEPS):
            slope = variances * (rewards - self.mean(nearer)) - (nearer - scores)
            nearer = nearer + xp.clip(slope / (1 + variances * self.slope(nearer)), -1.5, 1.5)
        return nearer

    @abc.abstractmethod
    def mean(self, scores: AnyArray) -> AnyArray:
        """The expected rewards."""

    @abc.abstractmethod
    def slope(self, scores: AnyArray) -> AnyArray:
        """The derivative of `mean`."""

    @abc.abstractmethod
    def loss(self, scores: AnyArray, rewards: AnyArray) -> AnyArray:
        """The negative log-likelihood, up to a constant. Its derivative is mean - reward."""

    @abc.abstractmethod
    def penalty(self, scores: AnyArray) -> tuple[AnyArray, AnyArray]:
        """-log(slope) / 2, and its derivative.

        Adding it to each round's loss, times the round's leverage, removes the leading term of
        the estimate's bias (Firth, Biometrika 80(1), 1993).
        """


class Identity(Link):
    """Least squares, for any reward."""

    name, reward_range = "identity", (-math.inf, math.inf)

    def score(self, mean: Any) -> Any:
        return mean

    def informed(self, scores: Any, variances: Any, rewards: Any) -> Any:
        return scores  # A square's expansion is exact wherever it is taken.

    def mean(self, scores: AnyArray) -> AnyArray:
        return scores

    def slope(self, scores: AnyArray) -> AnyArray:
        return namespace(scores).ones_like(scores)

    def loss(self, scores: AnyArray, rewards: AnyArray) -> AnyArray:
        return (rewards - scores) ** 2 / 2

    def penalty(self, scores: AnyArray) -> tuple[AnyArray, AnyArray]:
        return (namespace(scores).zeros_like(scores),) * 2


class Logit(Link):
    """Logistic regression, for rewards of 0 or 1, or shares between them."""

    name, reward_range = "logit", (0.0, 1.0)

    def score(self, mean: Any) -> Any:
        return namespace(mean).log(mean / (1 - mean))

    def mean(self, scores: AnyArray) -> AnyArray:
        return special(scores).expit(scores)

    def slope(self, scores: AnyArray) -> AnyArray:
        return self.mean(scores) * self.mean(-scores)

    def loss(self, scores: AnyArray, rewards: AnyArray) -> AnyArray:
        return namespace(scores).logaddexp(0, scores) - rewards * scores

    def penalty(self, scores: AnyArray) -> tuple[AnyArray, AnyArray]:
        return namespace(scores).logaddexp(0, scores) - scores / 2, self.mean(scores) - 0.5


class Logarithm(Link):
    """Poisson regression, for counts and other rewards that are never negative."""

    name, reward_range = "log", (0.0, math.inf)

    def score(self, mean: Any) -> Any:
        return namespace(mean).log(mean)

    def tamed(self, scores: Any, ceiling: Any, rewards: Any) -> Any:
        # One wild slope would drown all others. A score that its reward bears out is not wild.
        xp = namespace(scores)
        return xp.minimum(scores, xp.maximum(ceiling, xp.log1p(rewards)))

    def mean(self, scores: AnyArray) -> AnyArray:
        # No reward is near e^80, and the cap keeps a wild trial step from overflowing.
        xp = namespace(scores)
        return xp.exp(xp.minimum(scores, 80))

    def slope(self, scores: AnyArray) -> AnyArray:
        return self.mean(scores)

    def loss(self, scores: AnyArray, rewards: AnyArray) -> AnyArray:
        return self.mean(scores) - rewards * scores

    def penalty(self, scores: AnyArray) -> tuple[AnyArray, AnyArray]:
        return -scores / 2, namespace(scores).full_like(scores, -0.5)


IDENTITY = Identity()
LINKS = {link.name: link for link in (IDENTITY, Logit(), Logarithm())}
