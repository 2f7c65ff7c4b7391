"""Statistical inference for bandits whose contexts are matrices.

The public interface is what `__all__` lists, here and in the modules without a leading underscore.
"""

from . import environments, estimators, policies, schedules
from ._core.compilation import cache_compilations
from ._core.status import Status
from ._inference.diagnosis import Diagnosis
from ._inference.discoveries import discoveries
from ._inference.equality import Comparison, equal_arms
from ._inference.estimate import Estimate
from ._inference.questions import (
    coefficients,
    contrast,
    diagnose,
    entries,
    expected_reward,
    factors,
    infer,
    intercept,
    optimal_value,
    select_rank,
)
from ._inference.sequence import confidence_sequence
from ._live.experiment import Experiment
from ._live.recommender import Recommender
from ._logs.log import Log
from ._logs.read import read_log
from ._offline.analysis import Analysis
from ._offline.analyze import analyze
from ._offline.value import PolicyValue, policy_value
from ._online.arms import add_arm
from ._online.block import Info
from ._online.choice import Decision
from ._online.driver import act, learner_estimate, observe, predict, replay, rollout, update
from ._online.expectation import Expectation, expected_gradient
from ._online.init import init
from ._online.state import State
from ._report import write_report
from ._storage.journal import backup
from ._storage.states import load, load_extra, save
from ._study.engine import simulate
from ._study.folder import load_study
from ._study.planning import rounds_needed
from ._study.replication import Outcome, replication
from ._study.results import Study
from ._study.run import study
from ._study.start import explored_start
from .environments import Environment
from .estimators._debiased.nuclear import nuclear_start
from .estimators._newton.shared import Outer

__all__ = [
    "Analysis",
    "Comparison",
    "Decision",
    "Diagnosis",
    "Environment",
    "Estimate",
    "Expectation",
    "Experiment",
    "Info",
    "Log",
    "Outcome",
    "Outer",
    "PolicyValue",
    "Recommender",
    "State",
    "Status",
    "Study",
    "act",
    "add_arm",
    "analyze",
    "backup",
    "cache_compilations",
    "coefficients",
    "confidence_sequence",
    "contrast",
    "diagnose",
    "discoveries",
    "entries",
    "environments",
    "equal_arms",
    "estimators",
    "expected_gradient",
    "expected_reward",
    "explored_start",
    "factors",
    "infer",
    "init",
    "intercept",
    "learner_estimate",
    "load",
    "load_extra",
    "load_study",
    "nuclear_start",
    "observe",
    "optimal_value",
    "policies",
    "policy_value",
    "predict",
    "read_log",
    "replay",
    "replication",
    "rollout",
    "rounds_needed",
    "save",
    "schedules",
    "select_rank",
    "simulate",
    "study",
    "update",
    "write_report",
]
