"""One arm's weighted loss near a point, to second order.

A round has the weight w, the residual e, the link's slope v and the features f.
"""

from dataclasses import field, replace
from typing import Any, Self

import numpy as np
from jaxtyping import Float

from .._core.arrays import namespace
from .._core.pytree import STATIC, pytree
from .._numerics.lapack import inverse
from .._numerics.linalg import padded
from .._numerics.sides import transposed
from .frame import Bases, Form, Layout, Vector


@pytree
class Expansion:
    """All that the fit knows of an arm's rounds."""

    layout: Layout = field(metadata=STATIC)
    position: Vector
    score: Vector
    """g, the sum of w e f."""
    information: Form
    """H, the sum of w v f f'."""
    meat: Form
    """B, the covariance of g, or None if only steps are taken."""

    def slope(self, position: Vector) -> Vector:
        """The score at another position."""
        return self.score - self.layout.times(self.information, position - self.position)

    def gain(self, position: Vector) -> Float[Any, ""]:
        """Twice the fall in the loss on the way to another position."""
        return (position - self.position) @ (self.score + self.slope(position))

    @property
    def noise(self) -> Float[Any, ""]:
        return self.layout.noise(self.meat.inside, self.information.inside)

    def damped(self, diagonal: Float[Any, " size"], outside: Any = 0) -> Self:
        """With more information, all of which says that the position is right."""
        inside = self.information.inside + namespace(diagonal).diag(diagonal)
        return replace(self, information=Form(inside, self.information.outside + outside))

    def with_prior(self, precision: Float[Any, ""]) -> Self:
        """With a normal prior of mean zero on each entry of C."""
        layout = self.layout
        pull = (
            precision
            * self.position
            * (np.arange(len(self.position)) < layout.known.size - layout.terms)
        )
        damped = self.damped(precision * (np.arange(layout.size) < layout.entries), precision)
        return replace(damped, score=self.score - pull)

    def in_bases(self, bases: Bases) -> Self:
        """In the frame whose bases are the present ones times these."""
        layout = self.layout
        information, meat = (
            form and Form(layout.restricted(form, bases, layout.places), form.outside)
            for form in (self.information, self.meat)
        )
        return replace(
            self,
            position=layout.turned(self.position, tuple(map(inverse, bases))),
            score=layout.turned(self.score, transposed(bases)),
            information=information,
            meat=meat,
        )


def unbent(information: Float[Any, "size size"], half: Float[Any, "count count"] | None) -> Any:
    """The loss's curvature along a set that bends: H, less `half` and its transpose."""
    return information if half is None else information - padded(half + half.T, information.shape)
