"""Rules that start every task from the same table."""

from typing import Any

import numpy as np

from jaxlrl import arguments, arrays
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Experience
from jaxlrl.agents.setting import Setting
from jaxlrl.jumpstart.fixed import mean_of
from jaxlrl.planning import optimal_q_and_rounding, optimal_values
from jaxlrl.tasks import Tasks, as_pool


class _Forgetful:
    def init(self, setting: Setting) -> None:
        return None

    def bound(self, memory: None, setting: Setting) -> arrays.Table:
        return setting.table(setting.v_max)

    def remember(self, memory: None, experience: Experience, setting: Setting) -> None:
        return None


@part
class Vmax(_Forgetful):
    """No transfer: every task starts from Vmax."""


@part
class Table(_Forgetful):
    """Every task starts from `q`, a number or an [S, A] table."""

    q: Any

    def __post_init__(self) -> None:
        checked(self, q=arguments.rewards("q", self.q))

    def bound(self, memory: None, setting: Setting) -> arrays.Table:
        if self.q.shape not in ((), setting.shape):
            raise ValueError(f"the table q has shape {self.q.shape}, but the tasks have (S, A) = {setting.shape}")
        return setting.table(self.q)


@part
class Zero(_Forgetful):
    """Every task starts from 0."""

    def prepare(self, tasks: Tasks) -> Table:
        return Table(0.0)


@part
class AverageQ(_Forgetful):
    """Every task starts from Q* of the pool's average MDP. It is an oracle, and no upper bound."""

    def prepare(self, tasks: Tasks) -> Table:
        pool = as_pool(tasks)
        average = as_pool(mean_of(pool, pool.available.any(axis=0)))
        return Table(np.asarray(optimal_values(average, None).q)[0, : pool.num_states])


@part
class PoolMaximum(_Forgetful):
    """UO(M, Q*) of the MaxQInit paper: the maximum of the true Q* over the pool. It is an oracle."""

    def prepare(self, tasks: Tasks) -> Table:
        pool = as_pool(tasks)
        q, rounding, _ = optimal_q_and_rounding(pool)
        return Table(np.where(pool.available, q + rounding, -np.inf)[pool.probabilities > 0].max(axis=0))
