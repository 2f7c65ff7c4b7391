"""What is assumed about the rewards. A state, a log and an experiment's folder each carry one."""

from dataclasses import dataclass


@dataclass(frozen=True)
class Model:
    """Arm a's mean reward is g(<M_a, X> + b_a' z), where z holds a 1 and the covariates.

    Attributes:
        shape: Of a context X.
        rank: The most that each M_a has, on each side of a tensor; or None if nobody has said.
        link: The name of the link, whose inverse is g.
        covariates: How many there are.
        shared: Whether one M and one b serve all arms, each with a context of its own.
    """

    shape: tuple[int, ...]
    rank: int | tuple[int, ...] | None = None
    link: str = "identity"
    covariates: int = 0
    shared: bool = False
