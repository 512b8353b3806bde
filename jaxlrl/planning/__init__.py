"""Exact planning in known MDPs. Each function takes one `MDP`, or `Tasks` and then returns a leading axis M."""

from jaxlrl.dp.bellman import Solution
from jaxlrl.planning.blur import PrecisionWarning
from jaxlrl.planning.episodes import optimal_return
from jaxlrl.planning.inputs import Problem, as_policy, policy_table, precisely, problems, tolerance
from jaxlrl.planning.targets import best_gain, optimal_q_and_rounding, returns_to_reach, rewards_to_reach
from jaxlrl.planning.values import optimal_values, policy_evaluation, value_iteration

__all__ = [
    "PrecisionWarning",
    "Problem",
    "Solution",
    "as_policy",
    "best_gain",
    "optimal_q_and_rounding",
    "optimal_return",
    "optimal_values",
    "policy_evaluation",
    "policy_table",
    "precisely",
    "problems",
    "returns_to_reach",
    "rewards_to_reach",
    "tolerance",
    "value_iteration",
]
