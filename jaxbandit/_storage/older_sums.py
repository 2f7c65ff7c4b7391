"""The learners and sums that `gram` and `newton` saved in formats 1 and 2, as today's."""

from typing import Any

import jax
import numpy as np

from .._likelihood.frame import Frame, Layout, Point, framed, plain_point, tangent_places
from .._numerics.linalg import divide
from .._numerics.summation import as_sum
from ..estimators._newton.change import unwary
from ..estimators._newton.epoch import HEADROOM, SETTLED, Arm
from ..estimators._newton.newton import Learner
from ..estimators._newton.sums import Habits, Memory, Sums, centred, in_bases

Arrays = dict[str, np.ndarray]

ONCE_WHOLE = 100
"""`newton` kept sums for all the entries of contexts up to this size."""


def converted(settings: dict[str, Any], arrays: Arrays) -> tuple[bool, Arrays]:
    """Whether the sums are for all entries, and the learner's and the sums' arrays of one state.

    The arrays tell which method wrote them, since a user's subclass is not named in a file.
    """
    shape, gram = tuple(settings["shape"]), "learner/origins" in arrays
    whole = gram or shape[0] * shape[1] <= ONCE_WHOLE
    learnt = {
        x.removeprefix("learner/").removeprefix("arms/"): y
        for x, y in arrays.items()
        if x.startswith("learner/")
    }
    sums = {x.split("/")[-1]: y[0] for x, y in arrays.items() if x.startswith("sums/estimator/")}
    terms = 1 if gram else learnt["coefficients"].shape[-1]
    fields = settings["estimator"].get("fields", settings)
    intercept, linked = fields.get("intercept", True), fields.get("link", "identity") != "identity"
    layout = Layout(shape, min(shape) if whole else settings["rank"], terms, intercept)  # pyright: ignore[reportArgumentType]

    def of_arm(arm: int) -> tuple[Arm, Sums]:
        own = (
            {x: y[arm].astype(float) for x, y in part.items() if y.ndim} for part in (learnt, sums)
        )
        found, added = (_from_gram if gram else _from_newton)(layout, settings["rank"], *own)
        added = added if whole else added._replace(crowded=added.weight)
        # The old score has the link's curvature in it, so its rounds start at no distance.
        return found, added._replace(strayed=0 * added.score, stray=0.0) if linked else added

    arms, added = jax.tree.map(lambda *x: np.stack(x), *map(of_arm, range(len(sums["pulls"]))))
    rounds = arrays["memory/counts"][0]
    learner = Learner(arms, learnt.get("end", rounds), learnt.get("since", np.int32(0)))
    pairs = jax.tree.map(as_sum, Memory(added, added._replace(meat=None) if whole else None))
    named = jax.tree.leaves_with_path({"learner": learner, "sums/estimator": pairs})
    return whole, {
        jax.tree_util.keystr(path, simple=True, separator="/"): np.asarray(leaf).astype(
            settings["dtype"] if leaf.dtype.kind == "f" else np.int32
        )
        for path, leaf in named
    }


def _from_gram(layout: Layout, rank: int, learnt: Arrays, old: Arrays) -> tuple[Arm, Sums]:
    """Its sums were of w z z' and w^2 z z', for z = (vec X, y, 1) less the arm's first round."""
    size, matrix, origin = layout.entries, learnt["models/matrix"], learnt["origins"][:-1]
    centre = origin[:-1] * layout.intercept
    level = learnt["models/intercept"] + matrix.ravel() @ centre
    point = plain_point(matrix, level[None], centre.reshape(layout.shape), np.zeros(1))
    # The features and the residual at the learner's point are both linear in z.
    features = np.eye(size + 2)[[*range(size), -1]]
    features[:-1, -1], features[-1] = origin[:-1] - centre, features[-1] * layout.intercept
    residual = np.r_[np.zeros(size), 1, origin[-1]] - point.position @ features
    weighted, information = old["weighted"], features @ old["weighted"] @ features.T
    weight, squares = weighted[-1, -1], residual @ weighted @ residual
    variances = information.diagonal()[:size]
    moments = [features[:-1] @ weighted[-1], variances, 3 * divide(variances**2, weight)]
    sums = Sums(
        information,
        divide(squares, weight) * features @ old["squared"] @ features.T,
        features @ weighted @ residual,
        np.zeros(size + 1),
        np.reshape(moments, (3, *layout.shape)),
        weighted[-2, [-1, -2]],
        *(weight, weight, old["squared"][-1, -1], squares, squares, squares, old["pulls"]),
        *(np.zeros(2), np.zeros(size + 1), np.zeros(3)),
    )
    point, sums = centred(layout, point, sums)
    return _arm(layout, rank, point, sums, origin[-1], None), sums


def _from_newton(layout: Layout, rank: int, learnt: Arrays, old: Arrays) -> tuple[Arm, Sums]:
    """Its frame was always a turned one, and beyond a tangent space it had one more coordinate."""
    left, right, *centres = (learnt[f"model/frame/{name}"] for name in Frame._fields[:4])
    frame = framed((left, right), *centres)
    point = Point(frame, layout.join(learnt["model/core"], learnt["model/coefficients"]))
    order = np.zeros(layout.shape, int)
    order[*tangent_places(layout.shape, layout.width)] = np.arange(layout.entries)
    kept = np.r_[order[*layout.places], np.arange(-layout.terms, 0)]
    used = np.arange(layout.size) != (-1 if layout.intercept else layout.entries)

    def square(matrix: np.ndarray) -> np.ndarray:
        return matrix[np.ix_(kept, kept)] * np.outer(used, used)

    inside = layout.scatter(old["score"][kept] * used)
    score = np.where(layout.known, inside, layout.join(old["whole_score"], inside[-layout.terms :]))
    # The old meat was corrected for the learner's error, so it says best how large the noise is.
    noise = old["meat"][-layout.terms, -layout.terms] * divide(old["weight"], old["squared_weight"])
    unchanged = "moments", "rewards", "mass", "weight", "squared_weight", "pulls", "leads"
    sums = Sums(
        *(square(old["information"]), square(old["meat"]), score, old["skew"][kept] * used),
        **{name: old[name] for name in unchanged},
        **{"surprise": old["squared_residuals"], "counted": noise, "residual": noise},
        **{"timed": 0 * score, "times": np.zeros(3)},
    )
    covariance = square(learnt["covariance"]) if "covariance" in learnt else None
    if layout.whole:
        point, sums = in_bases(
            layout, point, sums, (np.linalg.inv(frame.left), np.linalg.inv(frame.right))
        )
        if covariance is not None:
            back = layout.carry((frame.left, frame.right), layout.places)
            covariance = back.T @ covariance @ back
    return _arm(layout, rank, point, sums, learnt["habits/origin"], covariance), sums


def _arm(layout: Layout, rank: int, point: Point, sums: Sums, origin: Any, covariance: Any) -> Arm:
    """What an arm has not kept is worked out again at the end of its epoch."""
    parameters, level = layout.parameters(rank), point.position[-layout.terms]
    load, settled = parameters / np.maximum(sums.effective, 1), sums.pulls > SETTLED * parameters
    return Arm(
        point,
        point.matrix,
        point.coefficients,
        Habits(origin, level + HEADROOM, np.zeros(layout.size), 1.0 * settled, sums.pulls),
        np.int32(3) * (sums.pulls > 0),
        np.array([sums.surprise, sums.mass]),
        np.maximum(1 - 1.5 * load, 0),
        2 * load * divide(sums.surprise, sums.weight),
        covariance,
        unwary(point.matrix),
    )
