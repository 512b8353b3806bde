"""R-Max."""

from typing import ClassVar

import jax.numpy as jnp

from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Put, Setting, State, Step, greedy, largest
from jaxlrl.arguments import Array
from jaxlrl.dp import solver
from jaxlrl.dp.model import Model
from jaxlrl.planning import tolerance
from jaxlrl.tables import forbid

_OF_VALUE = 2.0**-9
_OF_SPREAD = 2.0**-6


@part
class RMax:
    """Acts greedily on Eq. 6 of the Lipschitz paper: Q = R + gamma T.V on known pairs, and the bound elsewhere.

    Each solve starts from the last, so Q stays an upper bound wherever it stops. The state's "progress" notes whether V
    has moved since Q was backed up from it; most new pairs leave V as it was, and then no sweep is needed.

    Args:
        tol: the largest error of a solve. By default each state has its own: 0.2% of its value, and less where its
            actions are nearly as good as each other. That suits any rewards, and any distance to a goal.
    """

    tol: float | None = None
    needs_model: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, tol=tolerance(self.tol))

    def init(self, bound: Array, setting: Setting) -> State:
        return {
            "q": bound,
            "v": bound.max(axis=1),
            "progress": solver.Progress(jnp.bool_(False), jnp.zeros((), bound.dtype))._asdict(),
        }

    def act(self, state: State, at: Array, draw: Array) -> Array:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        return {}

    def tighten(self, state: State, bound: Array, model: Model) -> State:
        q = jnp.where(model.known, state["q"], bound)
        v = q.max(axis=1)
        progress = solver.Progress(**state["progress"]).after_edit(jnp.abs(v - state["v"]).max())
        return {"q": q, "v": v, "progress": progress._asdict()}

    def replan(self, state: State, at: Array, terminal: bool, model: Model, setting: Setting) -> State:
        if terminal:
            row = jnp.zeros_like(state["q"][at])
        else:
            future = (model.probability[:, at] * model.support.spread(state["v"], at)).sum(axis=0)
            row = _eq6(model.reward[at] + setting.gamma * future, model.known[at], state["q"][at], setting)
        v = largest(row)
        progress = solver.Progress(**state["progress"]).after_edit(jnp.abs(v - state["v"][at]))
        return {"q": Put((at,), row), "v": Put((at,), v), "progress": progress._asdict()}

    def settled(self, state: State, setting: Setting) -> Array:
        return ~state["progress"]["moving"]

    def sweep(self, state: State, model: Model, setting: Setting) -> State:
        q = _eq6(model.backup(state["v"], setting.gamma), model.known, state["q"], setting)
        v = q.max(axis=1)
        small = self._small_change(q, v, setting)
        progress = solver.Progress(**state["progress"]).after_sweep(jnp.abs(v - state["v"]), small, setting.gamma)
        return {"q": q, "v": v, "progress": progress._asdict()}

    def _small_change(self, q: Array, v: Array, setting: Setting) -> Array:
        """Returns how far the value of each row of `q` may move without calling for another sweep."""
        if self.tol is not None:
            return solver.small_change(self.tol, setting.gamma)
        # Where every step costs the same, values far from a goal are large and differ little.
        worst = (q if setting.available is None else forbid(q, q > -jnp.inf, jnp.inf)).min(axis=-1)
        return jnp.minimum(solver.small_change(_OF_VALUE * jnp.abs(v), setting.gamma), _OF_SPREAD * (v - worst))


def _eq6(backup: Array, known: Array, bound: Array, setting: Setting) -> Array:
    # The cap keeps rounding from lifting a known pair above an unknown one.
    return jnp.where(known, jnp.minimum(backup, setting.v_max), bound)
