"""Policies that are fixed before the task is known, from Section 3 of the MaxQInit paper, and their values."""

from jaxlrl.jumpstart.belief import BeliefPolicy, belief_policy
from jaxlrl.jumpstart.evaluation import cumulative_reward, expected_value, sampled_reward
from jaxlrl.jumpstart.fixed import action_prior, average_mdp, average_policy, average_q, uniform_policy
from jaxlrl.jumpstart.optimized import optimized_policy

__all__ = [
    "BeliefPolicy",
    "action_prior",
    "average_mdp",
    "average_policy",
    "average_q",
    "belief_policy",
    "cumulative_reward",
    "expected_value",
    "optimized_policy",
    "sampled_reward",
    "uniform_policy",
]
