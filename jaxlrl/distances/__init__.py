"""Distances between tasks, from *Lipschitz Lifelong Reinforcement Learning*: exact, and bounded from partial models."""

from jaxlrl.distances.bounds import dissimilarity_bound, lipschitz_bound, model_distance_bound
from jaxlrl.distances.exact import (
    d_max,
    d_plus,
    dissimilarity,
    global_bound,
    local,
    model_distance,
    pairwise,
    policy_bound,
    value_bound,
)
from jaxlrl.dp.model import Model

__all__ = [
    "Model",
    "d_max",
    "d_plus",
    "dissimilarity",
    "dissimilarity_bound",
    "global_bound",
    "lipschitz_bound",
    "local",
    "model_distance",
    "model_distance_bound",
    "pairwise",
    "policy_bound",
    "value_bound",
]
