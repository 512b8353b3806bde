"""What a run records of each task. Apart from the returns, nothing is compiled unless it is asked for."""

from typing import Any

import jax
import jax.numpy as jnp

from jaxlrl.agents.agent import Mind
from jaxlrl.agents.protocol import Experience, Put, State, Step
from jaxlrl.arguments import Array
from jaxlrl.engine.world import Optimum
from jaxlrl.tables import forbid

_TRAJECTORY = ("state", "action", "reward", "next_state")


def checksums(experience: Experience) -> State:
    """Returns a mean of each table, with uneven weights so that a value in another place shows."""
    shape = experience.q.shape
    weights = 0.5 + (jnp.arange(experience.q.size).reshape(shape) * 37 % 64) / 64
    tables = {"q_checksum": experience.q, "bound_checksum": experience.bound}
    return {name: jnp.where(jnp.isfinite(table), weights * table, 0).mean() for name, table in tables.items()}


def binned_returns(returns: Array, bin_size: int) -> State:
    """Returns the mean of each bin of episodes, from [episodes, 2]."""
    bins = returns.reshape(-1, bin_size, 2)
    mean = bins.mean(axis=1)
    if bin_size > 1:
        # A second pass recovers what a long float32 sum loses.
        mean += (bins - mean[:, None]).mean(axis=1)
    return {"discounted_return": mean[:, 0], "reward": mean[:, 1]}


def empty_trajectory(episodes: int, horizon: int, dtype: Any) -> State:
    """Steps that an episode never takes, because it ends early, keep -1 and NaN."""
    tables = {f"step_{name}": jnp.full((episodes, horizon), -1, jnp.int32) for name in _TRAJECTORY}
    return tables | {"step_reward": jnp.full((episodes, horizon), jnp.nan, dtype)}


def trajectory_entry(step: Step, *at: Array) -> State:
    return {f"step_{name}": Put(at, getattr(step, name)) for name in _TRAJECTORY}


def empty_updates(mind: Mind, state: State) -> State:
    """Entry 0 is the start of the task. Each later one makes at least one more pair known."""
    entries = mind.setting.num_states * mind.setting.num_actions + 1
    names = jax.eval_shape(lambda: _measures(mind, state, jnp.uint32(0)))
    return {"count": jnp.uint32(0), "values": {name: jnp.full(entries, jnp.nan, float) for name in names}}


def update_entry(mind: Mind, state: State, tables: State, time: Array) -> State:
    values = {name: Put((tables["count"],), value) for name, value in _measures(mind, state, time).items()}
    return {"count": tables["count"] + 1, "values": values}


def updates(tables: State) -> State:
    return tables["values"]


def _measures(mind: Mind, state: State, time: Array) -> State:
    experience = mind.experience(state)
    own = {"update_step": time, "pairs_known": experience.model.known.sum()}
    return own | mind.agent.transfer.diagnose(mind.memory, experience, mind.setting)


def audit(experience: Experience, optimum: Optimum, terminal: Array, mind: Mind) -> State:
    """Compares the bound and the learner's table with Q* at the allowed pairs.

    Rounding alone is no violation, nor is a low entry in a `terminal` state [S, 1], where nobody acts. The bound only
    falls within a task, so its last value shows every violation that it made.
    """
    allowed, learns = mind.setting.available, mind.agent.refines or jax.tree.leaves(mind.memory)

    def shortfall(table: Array, rounding: Array) -> Array:
        return forbid(jnp.where((optimum.q - table > rounding) & ~terminal, optimum.q - table, 0), allowed, 0)

    bound = shortfall(experience.bound, optimum.learned_rounding if learns else optimum.given_rounding)
    own = shortfall(experience.q, optimum.learned_rounding)
    return {
        "violation": bound.max(axis=1),
        "violation_rate": (bound > 0).mean(where=allowed),
        "violation_depth": bound.max(),
        "looseness": jnp.maximum(experience.bound - optimum.q, 0).mean(where=allowed),
        "tightened": (experience.bound < mind.setting.v_max).mean(where=allowed),
        "q_violation_rate": (own > 0).mean(where=allowed),
        "q_violation_depth": own.max(),
    }
