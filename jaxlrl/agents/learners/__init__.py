"""Learners: what an agent does within one task."""

from jaxlrl.agents.learners.delayed_q import DelayedQ
from jaxlrl.agents.learners.mbie import MBIEEB
from jaxlrl.agents.learners.psrl import PSRL
from jaxlrl.agents.learners.q_learning import QLearning
from jaxlrl.agents.learners.q_ucb import QUCB
from jaxlrl.agents.learners.rmax import RMax
from jaxlrl.agents.learners.ucbvi import UCBVI

__all__ = ["MBIEEB", "PSRL", "QUCB", "UCBVI", "DelayedQ", "QLearning", "RMax"]
