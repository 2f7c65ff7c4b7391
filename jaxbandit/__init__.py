"""Statistical inference for bandits whose contexts are matrices.

The public interface is what `__all__` lists, here and in the modules without a leading underscore.
"""

from . import environments, estimators, policies, schedules
from ._block import Decision, Info
from ._diagnosis import Diagnosis, diagnose
from ._discoveries import discoveries
from ._driver import act, learner_estimate, observe, predict, replay, rollout, update
from ._equality import Comparison, equal_arms
from ._estimate import Estimate
from ._expectation import Expectation, expected_gradient
from ._inference import contrast, entries, infer, intercept, optimal_value, select_rank
from ._init import init
from ._logs.analysis import Analysis
from ._logs.analyze import analyze
from ._logs.log import Log
from ._logs.read import read_log
from ._logs.value import PolicyValue, policy_value
from ._nuclear import nuclear_start
from ._planning import rounds_needed
from ._report import write_report
from ._sequence import confidence_sequence
from ._state import State
from ._status import Status
from ._storage import load, load_extra, save
from ._study.engine import simulate
from ._study.folder import load_study
from ._study.replication import Outcome, replication
from ._study.results import Study
from ._study.run import study
from ._study.start import explored_start
from .environments import Environment

__all__ = [
    "Analysis",
    "Comparison",
    "Decision",
    "Diagnosis",
    "Environment",
    "Estimate",
    "Expectation",
    "Info",
    "Log",
    "Outcome",
    "PolicyValue",
    "State",
    "Status",
    "Study",
    "act",
    "analyze",
    "confidence_sequence",
    "contrast",
    "diagnose",
    "discoveries",
    "entries",
    "environments",
    "equal_arms",
    "estimators",
    "expected_gradient",
    "explored_start",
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
