"""What the learners with a table for each step have in common."""

from typing import ClassVar

from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import ByStep, Index, Scalar


class OverHorizon:
    """Acts greedily on the table of the current step. Where no episode really ends, it always looks H steps ahead."""

    over_horizon: ClassVar[bool] = True

    def init(self, bound: ByStep, setting: Setting) -> State:
        return {"q": bound}

    def act(self, state: State, at: Index, draw: Scalar, setting: Setting) -> Index:
        return greedy(state["q"][0 if setting.continuing else setting.step, at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        return {}
