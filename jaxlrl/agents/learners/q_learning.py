"""Q-learning."""

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.changes import Put
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Index, Scalar, Table


@part
class QLearning:
    """Epsilon-greedy Q-learning with a constant learning rate. The transferred bound is its initial table.

    Args:
        learning_rate: the step towards each target.
        explore: the chance of a uniformly random action.
    """

    learning_rate: float = 0.1
    explore: float = 0.1

    def __post_init__(self) -> None:
        rate = arguments.number("learning_rate", self.learning_rate, 0, 1)
        checked(self, learning_rate=rate, explore=arguments.number("explore", self.explore, 0, 1))

    def init(self, bound: Table, setting: Setting) -> State:
        return {"q": bound}

    def act(self, state: State, at: Index, draw: Scalar) -> Index:
        # Within either side of `explore` the draw is still uniform, and a random action is a tie among all
        # that are allowed.
        explores = draw < self.explore
        draw = jnp.where(explores, draw, draw - self.explore) / jnp.where(explores, self.explore, 1 - self.explore)
        row = state["q"][at]
        return greedy(jnp.where(explores & (row > -jnp.inf), 0, row), draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        old = state["q"][step.pair]
        return {"q": Put(step.pair, old + self.learning_rate * (step.target(state["q"], setting.gamma) - old))}
