"""Learners: what an agent does within one task."""

from jaxlrl.agents.learners.delayed_q import DelayedQ
from jaxlrl.agents.learners.q_learning import QLearning
from jaxlrl.agents.learners.rmax import RMax

__all__ = ["DelayedQ", "QLearning", "RMax"]
