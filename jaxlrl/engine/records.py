"""What a run records of each task. Apart from the returns, nothing is compiled unless it is asked for."""

from typing import Any, NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Bool, Float

from jaxlrl.agents.changes import Put, changed
from jaxlrl.agents.learning import AgentState, Learning
from jaxlrl.agents.protocol import Experience, Step
from jaxlrl.arrays import AnyArray, Flag, Index, Table
from jaxlrl.engine import schema
from jaxlrl.engine.world import Optimum
from jaxlrl.tables import forbid

Records: TypeAlias = dict[str, Array]
"""By their names in `schema`."""

_TRAJECTORY = ("state", "action", "reward", "next_state")


def checksums(experience: Experience) -> Records:
    """Returns a mean of each table, with uneven weights so that a value in another place shows."""
    shape = experience.q.shape
    weights = 0.5 + (jnp.arange(experience.q.size).reshape(shape) * 37 % 64) / 64
    tables = {"q_checksum": experience.q, "bound_checksum": experience.bound}
    return {name: jnp.where(jnp.isfinite(table), weights * table, 0).mean() for name, table in tables.items()}


def binned_returns(returns: Float[Array, "episodes 2"], bin_size: int) -> Records:
    """Returns the mean of each bin of episodes, from [episodes, 2]."""
    bins = returns.reshape(-1, bin_size, 2)
    mean = bins.mean(axis=1)
    if bin_size > 1:
        # A second pass recovers what a long float32 sum loses.
        mean += (bins - mean[:, None]).mean(axis=1)
    return {"discounted_return": mean[:, 0], "reward": mean[:, 1]}


def empty_trajectory(episodes: int, horizon: int, dtype: Any) -> Records:
    """Steps that an episode never takes, because it ends early, keep -1 and NaN."""
    tables = {f"step_{name}": jnp.full((episodes, horizon), -1, jnp.int32) for name in _TRAJECTORY}
    return tables | {"step_reward": jnp.full((episodes, horizon), jnp.nan, dtype)}


def trajectory_entry(step: Step, *at: Index) -> dict[str, Put]:
    return {f"step_{name}": Put(at, getattr(step, name)) for name in _TRAJECTORY}


class Updates(NamedTuple):
    """The diagnostics. Entry 0 is the start of the task, and each later one makes at least one more pair known."""

    entries: Index
    values: Records

    @staticmethod
    def empty(learning: Learning, state: AgentState) -> "Updates":
        length = learning.setting.num_states * learning.setting.num_actions + 1
        names = jax.eval_shape(lambda: _measures(learning, state))
        return Updates(jnp.uint32(0), {name: jnp.full(length, jnp.nan, float) for name in names})

    def plus(self, learning: Learning, state: AgentState, live: Flag) -> "Updates":
        values = {name: Put((self.entries,), value) for name, value in _measures(learning, state).items()}
        return changed(self, (self.entries + 1, values), live)


def _measures(learning: Learning, state: AgentState) -> dict[str, Any]:
    experience = learning.experience(state)
    own = learning.agent.transfer.diagnose(learning.memory, experience, learning.setting)
    if taken := [name for name in own if name in schema.NAMES + schema.INTERNAL]:
        raise ValueError(f"diagnose returns the measure {taken[0]!r}, but results have that name already; pick another")
    return {"update_step": learning.setting.time, "pairs_known": experience.model.known.sum()} | own


def audit(learning: Learning, state: AgentState, optimum: Optimum, terminal: Bool[AnyArray, "S 1"]) -> Records:
    """Compares the bound at its lowest, and the learner's last table, with Q* at the allowed pairs.

    Rounding alone is no violation, nor is a low entry in a terminal state, where nobody acts.
    """
    experience, setting = learning.final_experience(state), learning.setting
    allowed, learns = setting.available, learning.agent.abilities.refines or jax.tree.leaves(learning.memory)

    def shortfall(table: Table, rounding: Table) -> Table:
        return forbid(jnp.where((optimum.q - table > rounding) & ~terminal, optimum.q - table, 0), allowed, 0)

    lowest = experience.bound if state.withdrawal is None else state.withdrawal.lowest
    last, ceiling = experience.bound, setting.table(setting.v_max)
    if state.by_step is not None:
        # Q* is then that of an episode's first step.
        lowest, last, ceiling = (setting.by_step(table)[0] for table in (lowest, last, ceiling))
    bound = shortfall(
        lowest, optimum.learned_rounding if learns or state.by_step is not None else optimum.given_rounding
    )
    own = shortfall(experience.q, optimum.learned_rounding)
    return {
        "violation": bound.max(axis=1),
        "violation_rate": (bound > 0).mean(where=allowed),
        "violation_depth": bound.max(),
        "looseness": jnp.maximum(last - optimum.q, 0).mean(where=allowed),
        "tightened": (last < ceiling).mean(where=allowed),
        "q_violation_rate": (own > 0).mean(where=allowed),
        "q_violation_depth": own.max(),
    }
