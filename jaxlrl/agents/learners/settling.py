"""When a discounted planner may stop sweeping. Its state has "q", "v" and a `Progress` as "progress"."""

import jax.numpy as jnp

from jaxlrl.agents.protocol import State
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Table
from jaxlrl.dp.solver import Progress, small_change
from jaxlrl.tables import forbid

_OF_VALUE = 2.0**-9
_OF_SPREAD = 2.0**-6


def start(q: Table) -> State:
    """Returns a settled state."""
    return {"q": q, "v": q.max(axis=1), "progress": Progress(jnp.bool_(False), jnp.zeros((), q.dtype))}


def settled(state: State) -> Flag:
    return ~state["progress"].moving


def edited(state: State, q: Table) -> State:
    """Returns the changes when Q is set between sweeps."""
    v = q.max(axis=1)
    return {"q": q, "v": v, "progress": state["progress"].after_edit(jnp.abs(v - state["v"]).max())}


def swept(state: State, q: Table, tol: float | None, setting: Setting) -> State:
    """Returns the changes when a sweep has found `q`. With no `tol`, each state has a tolerance of its own."""
    v = q.max(axis=1)
    small = small_change(_OF_VALUE * jnp.abs(v) if tol is None else tol, setting.gamma)
    if tol is None:
        # Where every step costs the same, values far from a goal are large and differ little.
        worst = (q if setting.available is None else forbid(q, q > -jnp.inf, jnp.inf)).min(axis=1)
        small = jnp.minimum(small, _OF_SPREAD * (v - worst))
    return {"q": q, "v": v, "progress": state["progress"].after_sweep(jnp.abs(v - state["v"]), small, setting.gamma)}
