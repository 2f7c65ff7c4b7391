"""The point at which a log's loss is expanded: the best fit of the first rank that is accepted.

Its passes keep only the tangent space, which is much cheaper than all the entries.
"""

from collections.abc import Iterator
from typing import Any

import numpy as np
from jaxtyping import Float

from ..._likelihood import tensors
from ..._likelihood.expansion import Expansion
from ..._likelihood.frame import Frame, Layout, Point, Vector, times
from ..._likelihood.solver import ROUGHLY, newton_step
from ..._likelihood.whitening import line_variances, rewhitened
from ..._numerics.factors import completed
from ..._numerics.lapack import inverse, inverse_on
from ..._numerics.linalg import divide
from ..._numerics.rank import TEST_LEVEL, rank_p_value
from ..._numerics.sides import Ranked, capped, is_tensor, multiplied, raised, transposed
from ..._numerics.tucker import nearest
from ...estimators._base import MIN_PULLS
from ..means import effective_count
from .rows import Pass, Problem, own_space

MAX_CHOSEN_RANK = 6
MAX_PARAMETERS = 4096

RIDGE = 1e-7
"""Of H's diagonal. A direction with less information could come from rounding the contexts."""

ROUGH = 1.5
"""Standard errors from its minimum, within which a fit is near enough to test its rank."""

MAX_STEPS, MAX_TRIES = 25, 10

SUBSET_FROM, ROUNDS_A_LINE = 8000, 100
"""An arm with more rounds, in all and for each row and column, starts from a fit to an eighth."""


def pilot(problem: Problem, lowest: Ranked = 0, highest: Ranked = MAX_CHOSEN_RANK) -> Pass:
    """A rough fit at the first rank in a range that the test accepts, or else at the last."""
    here = _start(problem, highest)
    shape = here.layout.shape
    while True:
        here, rank = settled(here, ROUGH), here.layout.width
        spare = 1 - here.layout.parameters(rank) / len(here.scores)
        if rank == capped(highest, shape) or spare <= 0:
            return here
        # The fit has taken its share of the noise out of the residuals.
        low, noise = np.less(rank, lowest), here.residuals / spare**0.5
        expansion = here.sample(None if low.all() else here.meat(noise)).expansion
        step, rising = _next_direction(expansion)
        higher = capped(raised(np.add(rank, low | rising), capped(highest, shape)), shape)
        if higher == rank or not _can_afford(here, higher):
            return here
        here = _descend(here, step, higher) or _after(here, 0 * step, higher)


def settled(here: Pass, tolerance: float) -> Pass:
    """The minimum at the present rank, to `tolerance` standard errors, or as near as steps get."""
    layout, rank, gained = here.layout, here.layout.width, 0.0
    for _ in range(MAX_STEPS):
        sample, space = here.sample(), own_space(layout, here.point)
        expansion = sample.expansion.damped(RIDGE * sample.sizes())
        if is_tensor(layout.shape):
            step = space.step(expansion, expansion.score)
        else:
            step = inverse_on(expansion.information.inside) @ layout.gather(expansion.score)
            step = layout.scatter(step)
        # Between tied directions a rank that is too low would crawl, so a rough fit stops there.
        gain, crawl = step @ expansion.score, here.rough * ROUGHLY * gained
        if gain <= max(tolerance**2 * expansion.noise, crawl):
            break
        # Far from a minimum the Hessian may point uphill, but the information never does.
        bold = newton_step(expansion, expansion.position, space, rank)
        step = bold if gain / 10 < bold @ expansion.score < 10 * gain else step
        if is_tensor(layout.shape):
            moved = _descend(here, step, rank)
        else:  # Along a strong direction of the contexts, the cut may spoil more than a step gains.
            moved = _descend(here, step, rank, 1) or _descend(here, _one_sided(expansion), rank)
        if moved is None:
            break
        here, gained = moved, gained + 2 * (here.loss(here.scores) - here.loss(moved.scores))
    return here


def _one_sided(expansion: Expansion) -> Vector:
    """The best step that keeps the matrix's columns, or else its rows. It needs no cut."""
    layout, score = expansion.layout, expansion.layout.gather(expansion.score)
    sides = (np.r_[x < layout.width, np.ones(layout.terms, bool)] for x in layout.places)
    steps = (inverse_on(expansion.information.inside, free) @ score for free in sides)
    return layout.scatter(max(steps, key=lambda step: step @ score))


def _next_direction(expansion: Expansion) -> tuple[Vector, Any]:
    """The step along the strongest direction that the rank leaves out, and whether it is real.

    A tensor has an answer for each side, and its step is left to be cut.
    """
    layout, outside, rank = expansion.layout, expansion.information.outside, expansion.layout.width
    if isinstance(rank, tuple):
        own = tuple(map(np.eye, layout.shape, rank))
        step = layout.join(layout.core(expansion.score) / outside, np.zeros(layout.terms))
        return step, tensors.tested(expansion, expansion.position, own, rank)[1]
    left, values, right = np.linalg.svd(layout.core(expansion.score * ~layout.known), False)
    core = values[0] / outside * np.outer(left[:, 0], right[0])
    p_value = rank_p_value(divide(values[0] ** 2, expansion.meat.outside), layout.shape, rank)
    return layout.join(core, np.zeros(layout.terms)), p_value < TEST_LEVEL


def _start(problem: Problem, highest: Ranked) -> Pass:
    """For a long log, this saves most of the passes over all of it."""
    here, count = problem.null_point(), len(problem.weights)
    if count < max(SUBSET_FROM, ROUNDS_A_LINE * sum(here.frame.centre.shape)):
        return problem.at(here, 0, rough=True)
    first = np.arange(count) < count // 8
    early = pilot(
        Problem(problem.rounds.only(first), problem.weights[first], problem.link), 0, highest
    )
    return problem.at(_moved(early, here.frame), early.layout.width, rough=True)


def whitened_by_all(here: Pass, variances: Float[np.ndarray, "rows columns"]) -> Point:
    """The same point, in a frame that whitens all the rounds as the fit weighs them.

    A sample is enough for steps, but not for variances: a product of features has only one line.
    """
    frame, weights, contexts = here.point.frame, here.design.weights, here.problem.rounds.contexts
    centre, roots = (x.astype(contexts.dtype) for x in (frame.centre, np.sqrt(weights)))
    sizes = line_variances(variances, count := effective_count(weights))

    def blocks() -> Iterator[np.ndarray]:
        return (((block - centre).T * roots[rows]).T for rows, block in contexts)

    return _moved(here, frame.with_bases(rewhitened(frame.bases, blocks, sizes, count)))


def _moved(here: Pass, frame: Frame) -> Point:
    """Its point in another frame."""
    matrix, terms = here.point.matrix, here.point.coefficients
    terms[0] += np.sum(matrix * frame.centre) + terms @ frame.covariate_centre
    position = here.layout.join(multiplied(matrix, [*map(inverse, frame.bases)]), terms)
    return _turned(frame, position, here.layout.width)


def _can_afford(here: Pass, rank: Ranked) -> bool:
    """Whether the arm's matrix, its rounds and the memory all allow a fit of that rank."""
    layout = Layout(here.layout.shape, rank, here.layout.terms)
    return layout.parameters(rank) <= len(here.scores) - MIN_PULLS and layout.size <= MAX_PARAMETERS


def _descend(here: Pass, step: Vector, rank: Ranked, tries: int = MAX_TRIES) -> Pass | None:
    """After a step, shortened until the loss falls; None if it never does."""
    loss = here.loss(here.scores)
    for _ in range(tries):
        found = _after(here, step, rank)
        if (rise := here.loss(found.scores) - loss) <= 1e-12 * abs(loss):
            return found
        # To the bottom of a parabola, within bounds, since under a link the loss is not one.
        slope = abs(step @ here.sample().expansion.score)
        step = step * np.fmax(slope / (2 * (rise + slope)), 0.02)
    return None


def _after(here: Pass, step: Vector, rank: Ranked) -> Pass:
    return here.problem.at(
        _turned(here.point.frame, here.point.position + step, rank), rank, here.rough
    )


def _turned(frame: Frame, position: Vector, rank: Ranked) -> Point:
    """A position in this frame, cut to the rank, in bases that put it in C's corner."""
    size = frame.centre.size
    given, core = position[:size].reshape(frame.centre.shape), np.zeros_like(frame.centre)
    if isinstance(rank, tuple):
        bases = tuple(completed(x.T, len(x)) for x in nearest(given, rank, rank, 1).directions)
        corner = tuple(map(slice, rank))
        core[corner] = multiplied(given, transposed(bases))[corner]
    else:
        left, values, right = np.linalg.svd(given)
        bases, core[:rank, :rank] = (left, right.T), np.diag(values[:rank])
    frame = frame.with_bases(times(frame.bases, bases))
    return Point(frame, np.concatenate([core.ravel(), position[size:]]))
