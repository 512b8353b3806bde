"""UCBVI."""

from typing import ClassVar

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.counts import Counts
from jaxlrl.agents.learners.horizon import OverHorizon
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import State
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Index, Table, Values


@part
class UCBVI(OverHorizon):
    """Plans optimistically before each episode, after *Minimax Regret Bounds for Reinforcement Learning*.

        Q_h = min(U_h, R + gamma T.V_{h+1} + bonus (rho / sqrt(n) + W_h / n)), and U_h where n = 0

    n counts a pair's visits at any step, rho is the range of rewards, and W_h that of the values at step h. U_h is the
    most that the remaining steps can pay, or the transferred bound. The paper's bonus has constants and logarithms
    that keep it from learning in any practical run, so this one is simpler, and the paper's bound is not claimed.

    Args:
        bonus: the weight of the optimism.
    """

    bonus: float = 1.0
    needs_counts: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, bonus=arguments.number("bonus", self.bonus, 0, ends="[)"))

    def begin_episode(self, state: State, counts: Counts, setting: Setting) -> State:
        model, ranges = counts.model, setting.value_ranges
        share = 1 / jnp.maximum(counts.visits, 1).astype(model.reward.dtype)
        gain = jnp.where(model.known, model.reward + self.bonus * (setting.r_max - setting.r_min) * share**0.5, jnp.inf)

        def backup(values: Values, step: Index) -> Table:
            hope = gain + setting.gamma * model.expect(values) + self.bonus * ranges[step] * share
            return jnp.minimum(hope, setting.bound[step])

        return {"q": setting.plan(backup, counts)}
