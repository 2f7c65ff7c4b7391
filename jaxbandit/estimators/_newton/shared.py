"""One matrix for all arms, each of which brings a context of its own."""

from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax.typing import ArrayLike
from jaxtyping import Array, Bool, Float, Int32

from ..._core.pytree import take_arm
from ..._numerics.linalg import divide, root
from .._base import join_inputs


class Outer(NamedTuple):
    """A context for each arm, for `shared=True`: the user's features times each item's.

    The products are never built. For a stack of rounds, give a stack of users, with one table of
    items for them all or one for each.

    Examples:
        >>> state = jb.init((3, 2), 1, arms=40, method="newton", shared=True)
        >>> jb.predict(state, jb.Outer(user=np.ones((5, 3)), items=np.ones((40, 2)))).shape
        (5, 40)
    """

    user: Float[ArrayLike, "*batch rows"]
    items: Float[ArrayLike, "*batch arms columns"]


class Candidates(NamedTuple):
    """One round's contexts and covariates, for every arm."""

    contexts: Any
    """An `Outer`, or an array of arms x rows x columns."""
    covariates: Float[Array, "arms count"]

    def cleaned(self, available: Bool[Array, " arms"] | None) -> tuple["Candidates", Array]:
        """With zeros for the arms not on offer, whose features may be anything; and whether all
        the rest are finite. If they are not, all are zeros."""
        here, outer = self, isinstance(self.contexts, Outer)
        if available is not None:
            items = self.contexts.items if outer else self.contexts
            items = jnp.where(available.reshape(-1, *[1] * (items.ndim - 1)), items, 0)
            contexts = Outer(self.contexts.user, items) if outer else items
            here = Candidates(contexts, jnp.where(available[:, None], self.covariates, 0))
        *factors, extra = (jnp.sum(jax.lax.stop_gradient(x) ** 2) for x in jax.tree.leaves(here))
        good = jnp.isfinite(jnp.prod(jnp.stack(factors)) + extra)
        return jax.tree.map(lambda x: jnp.where(good, x, 0), here), good

    def scores(self, matrix: Array, coefficients: Float[Array, " terms"]) -> Float[Array, " arms"]:
        """<M, X> + b'z for each arm."""
        contexts, others = self.contexts, coefficients[0] + self.covariates @ coefficients[1:]
        if isinstance(contexts, Outer):
            return jnp.dot(contexts.items, jnp.dot(contexts.user, matrix)) + others
        return jnp.tensordot(contexts, matrix, matrix.ndim) + others

    def played(self, action: Int32[Array, ""]) -> Float[Array, "more_rows columns"]:
        """One arm's context, joined to its covariates."""
        contexts, covariates = self.contexts, take_arm(self.covariates, action)
        if isinstance(contexts, Outer):
            user, items = map(jnp.asarray, contexts)
            return join_inputs(jnp.outer(user, take_arm(items, action)), covariates)
        return join_inputs(take_arm(contexts, action), covariates)

    def deviations(
        self, features: Callable[[Array, Array], Array], covariance: Array, available: Any
    ) -> Float[Array, " arms"]:
        """The standard deviation of each score's lead over the mean of those on offer.

        An error that all the scores share cannot change which is best, so it is left out.
        `features` is linear in a stack of contexts and their covariates.
        """
        contexts, (arms, count) = self.contexts, self.covariates.shape
        if isinstance(contexts, Outer):  # Each context is a combination of a few simple ones.
            loadings = jnp.concatenate([jnp.asarray(contexts.items), self.covariates], axis=1)
            units = jnp.eye(loadings.shape[1], dtype=loadings.dtype)
            items, covariates = jnp.split(units, [len(units) - count], axis=1)
            basis = features(jnp.asarray(contexts.user)[:, None] * items[:, None, :], covariates)
            covariance = basis @ covariance @ basis.T
        else:
            loadings = features(contexts, self.covariates)
        offered = jnp.ones(arms, loadings.dtype) * (True if available is None else available)
        loadings -= divide(offered, jnp.sum(offered)) @ loadings
        variances = jnp.sum(loadings @ covariance * loadings, axis=1)
        # An arm at the very mean would otherwise look as if nothing had been fitted yet.
        return root(variances + 1e-6 * jnp.mean(variances))
