"""Q-learning with upper confidence bounds."""

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.changes import Put
from jaxlrl.agents.learners.horizon import OverHorizon
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy, largest
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import ByStep, Index, Scalar


@part
class QUCB(OverHorizon):
    """Optimistic Q-learning with a table for each step, after *Is Q-learning Provably Efficient?*.

    At a pair's nth visit at step h, Q_h moves by (H + 1) / (H + n) towards r + gamma V_{h+1} + bonus W_h / sqrt(n),
    where W_h is the range of values at that step. The paper's bonus is larger by about sqrt(H) and a logarithm. It also
    caps only V, where here Q is capped, so that a transferred bound counts at each pair.

    Args:
        bonus: the weight of the optimism.
    """

    bonus: float = 0.1

    def __post_init__(self) -> None:
        checked(self, bonus=arguments.number("bonus", self.bonus, 0, ends="[)"))

    def init(self, bound: ByStep, setting: Setting) -> State:
        return {"q": bound, "visits": jnp.zeros(bound.shape, jnp.int32), "bonus": self.bonus * setting.value_ranges}

    def act(self, state: State, at: Index, draw: Scalar, setting: Setting) -> Index:
        # Also in a continuing run, since a step's table learns only from what it chose itself.
        return greedy(state["q"][setting.step, at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        at, horizon, after = (setting.step, *step.pair), setting.horizon, setting.step + 1
        visits, old = state["visits"][at] + 1, state["q"][at]
        n, later = visits.astype(old.dtype), largest(state["q"][jnp.minimum(after, horizon - 1), step.goes_on_in])
        ends = (step.terminal & jnp.logical_not(setting.values_restarts)) | (after == horizon)
        future = setting.gamma * jnp.where(ends, 0, later)
        target, rate = step.reward + future + state["bonus"][setting.step] / jnp.sqrt(n), (horizon + 1) / (horizon + n)
        new = jnp.minimum((1 - rate) * old + rate * target, setting.bound[at])
        return {"q": Put(at, new), "visits": Put(at, visits)}
