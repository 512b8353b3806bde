"""R-Max."""

from typing import ClassVar

import jax.numpy as jnp
from jaxtyping import Array

from jaxlrl.agents.changes import Put
from jaxlrl.agents.learners import settling
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy, largest
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Index, Scalar, Table
from jaxlrl.dp.model import Model
from jaxlrl.planning import tolerance


@part
class RMax:
    """Acts greedily on Eq. 6 of the Lipschitz paper: Q = R + gamma T.V on known pairs, and the bound elsewhere.

    Each solve starts from the last, so Q stays an upper bound wherever it stops. Most new pairs leave V as it was, and
    then no sweep is needed.

    Args:
        tol: the largest error of a solve. By default each state has its own: 0.2% of its value, and less where its
            actions are nearly as good as each other. That suits any rewards, and any distance to a goal.
    """

    tol: float | None = None
    needs_model: ClassVar[bool] = True
    needs_discount: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, tol=tolerance(self.tol))

    def init(self, bound: Table, setting: Setting) -> State:
        return settling.start(bound)

    def act(self, state: State, at: Index, draw: Scalar) -> Index:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        return {}

    def tighten(self, state: State, bound: Table, model: Model) -> State:
        return settling.edited(state, jnp.where(model.known, state["q"], bound))

    def loosen(self, state: State, raised: Table) -> State:
        # A known pair does not rest on its own bound, and `tighten` sets the others.
        return {}

    def replan(self, state: State, at: Index, terminal: bool, model: Model, setting: Setting) -> State:
        if terminal:
            row = jnp.zeros_like(state["q"][at])
        else:
            future = (model.probability[:, at] * model.support.spread(state["v"], at)).sum(axis=0)
            row = _eq6(model.reward[at] + setting.gamma * future, model.known[at], state["q"][at], setting)
        progress = state["progress"].after_edit(jnp.abs(largest(row) - state["v"][at]))
        return {"q": Put((at,), row), "v": Put((at,), largest(row)), "progress": progress}

    def settled(self, state: State, setting: Setting) -> Flag:
        return settling.settled(state)

    def sweep(self, state: State, model: Model, setting: Setting) -> State:
        q = _eq6(model.backup(state["v"], setting.gamma), model.known, state["q"], setting)
        return settling.swept(state, q, self.tol, setting)


def _eq6(backup: Array, known: Array, bound: Array, setting: Setting) -> Array:
    # The cap keeps rounding from lifting a known pair above an unknown one.
    return jnp.where(known, jnp.minimum(backup, setting.v_max), bound)
