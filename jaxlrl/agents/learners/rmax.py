"""R-Max."""

from typing import ClassVar

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Put, Setting, State, Step, greedy, largest
from jaxlrl.arguments import Array
from jaxlrl.dp import solver
from jaxlrl.dp.model import Model


@part
class RMax:
    """Acts greedily on Eq. 6 of the Lipschitz paper: Q = R + gamma T.V on known pairs, and the bound elsewhere.

    Each solve starts from the last, so Q stays an upper bound wherever it stops. The state's "change" is how far V has
    moved since Q was backed up from it; most new pairs leave V as it was, and then no sweep is needed.

    Args:
        tol: the largest error of a solve.
    """

    tol: float = 0.01
    needs_model: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, tol=arguments.number("tol", self.tol, 1e-12, ends="[)"))

    def init(self, bound: Array, setting: Setting) -> State:
        return {"q": bound, "v": bound.max(axis=1), "change": jnp.zeros((), bound.dtype)}

    def act(self, state: State, at: Array, draw: Array) -> Array:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        return {}

    def tighten(self, state: State, bound: Array, model: Model) -> State:
        q = jnp.where(model.known, state["q"], bound)
        v = q.max(axis=1)
        return {"q": q, "v": v, "change": state["change"] + jnp.abs(v - state["v"]).max()}

    def replan(self, state: State, at: Array, terminal: bool, model: Model, setting: Setting) -> State:
        if terminal:
            row = jnp.zeros_like(state["q"][at])
        else:
            future = (model.probability[:, at] * model.support.spread(state["v"], at)).sum(axis=0)
            row = _eq6(model.reward[at] + setting.gamma * future, model.known[at], state["q"][at], setting)
        change = state["change"] + jnp.abs(largest(row) - state["v"][at])
        return {"q": Put((at,), row), "v": Put((at,), largest(row)), "change": change}

    def settled(self, state: State, setting: Setting) -> Array:
        return ~solver.unsettled(state["change"], setting.gamma, self.tol)

    def sweep(self, state: State, model: Model, setting: Setting) -> State:
        q = _eq6(model.backup(state["v"], setting.gamma), model.known, state["q"], setting)
        v = q.max(axis=1)
        change = solver.next_change(state["change"], jnp.abs(v - state["v"]).max(), setting.gamma)
        return {"q": q, "v": v, "change": change}


def _eq6(backup: Array, known: Array, bound: Array, setting: Setting) -> Array:
    # The cap keeps rounding from lifting a known pair above an unknown one.
    return jnp.where(known, jnp.minimum(backup, setting.v_max), bound)
