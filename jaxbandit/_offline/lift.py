"""What the policy that ran has earned: its lead over a uniform choice among the arms on offer."""

from dataclasses import replace
from typing import NamedTuple

from .._inference.estimate import Estimate
from .effects import Effect, effect
from .value import PolicyValue, Trial

MAX_COUNTED_ARMS = 10
"""Every round bears on the lift, so its periods need not grow with the arms as an effect's do."""


class Lift(NamedTuple):
    lead: PolicyValue
    course: Effect
    plain: Estimate
    """With no half-life."""

    @property
    def doubts(self) -> list[str]:
        return [
            f"The lift over a uniform baseline is in doubt. {x}" for x in self.lead.warnings[:1]
        ]

    @property
    def total(self) -> Estimate:
        """Over all the rounds, and not in each."""
        each, rounds = self.plain, max(self.lead.rounds, 1)
        value, stderr, low, high = (x * rounds for x in (each.value, each.stderr, *each.bounds))
        return replace(each, value=value, stderr=stderr, bounds=(low, high))


def lift(trial: Trial) -> Lift | None:
    """It is an average over the run, so drift does not spoil it. None if the offers are unknown."""
    if "uniform" not in trial.policies:
        return None
    course = effect(trial, "logged", "uniform", min(len(trial.log.arms), MAX_COUNTED_ARMS))
    lead = trial.compare("logged", "uniform")
    return Lift(lead.value(), course, lead.during(0, trial.log.rounds).doubly_robust())
