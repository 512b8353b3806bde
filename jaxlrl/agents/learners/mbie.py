"""MBIE-EB."""

from typing import ClassVar

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.counts import Counts
from jaxlrl.agents.learners import settling
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Index, Scalar, Table
from jaxlrl.dp.model import Model
from jaxlrl.dp.solver import Progress
from jaxlrl.planning import tolerance


@part
class MBIEEB:
    """Model-based interval estimation with an exploration bonus: Q = min(U, R + gamma T.V + bonus rho / sqrt(n)).

    It is from *An Analysis of Model-Based Interval Estimation for Markov Decision Processes*. n counts a pair's visits,
    rho is the range of rewards, and U the transferred bound, which is also Q where n = 0. The paper solves after every
    step; this solves whenever a count doubles, which changes a bonus by at most a factor of sqrt(2).

    Args:
        bonus: the weight of the optimism.
        tol: the largest error of a solve; by default as for `RMax`.
    """

    bonus: float = 1.0
    tol: float | None = None
    needs_counts: ClassVar[bool] = True
    needs_discount: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, bonus=arguments.number("bonus", self.bonus, 0, ends="[)"), tol=tolerance(self.tol))

    def init(self, bound: Table, setting: Setting) -> State:
        return settling.start(bound)

    def act(self, state: State, at: Index, draw: Scalar) -> Index:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        doubled = step.visits & (step.visits - 1) == 0
        # Any value may move, by the range of values or by a noisy reward.
        return {"progress": Progress(doubled, 1024 * (setting.v_max - setting.v_min + jnp.abs(step.reward)))}

    def tighten(self, state: State, bound: Table, model: Model) -> State:
        return settling.edited(state, jnp.minimum(state["q"], bound))

    def settled(self, state: State, setting: Setting) -> Flag:
        return settling.settled(state)

    def sweep(self, state: State, counts: Counts, setting: Setting) -> State:
        model, n = counts.model, counts.visits.astype(state["q"].dtype)
        bonus = jnp.where(model.known, self.bonus * (setting.r_max - setting.r_min) / jnp.sqrt(n), jnp.inf)
        q = jnp.minimum(model.backup(state["v"], setting.gamma) + bonus, setting.bound)
        return settling.swept(state, jnp.where(counts.terminal[:, None], 0, q), self.tol, setting)
