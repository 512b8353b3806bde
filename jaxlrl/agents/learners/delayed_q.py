"""Delayed Q-learning."""

import dataclasses
from typing import Any, ClassVar, Self

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.changes import Put
from jaxlrl.agents.parts import checked, derived, part
from jaxlrl.agents.protocol import State, Step
from jaxlrl.agents.rows import greedy
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Index, Scalar, Table
from jaxlrl.dp import sums
from jaxlrl.dp.model import Model

_SHARE = 0.001


@part
class DelayedQ:
    """Greedy Delayed Q-learning, as in *Reinforcement Learning in Finite MDPs: PAC Analysis*.

    Args:
        m: the samples in each attempt to update a pair.
        epsilon1: the bonus of an update, which is made only if it lowers Q by at least as much. Above
            (1 - gamma) Vmax / 2, a step that pays nothing never lowers Q, and the agent learns nothing. By
            default it follows the size of each value, so that it suits any rewards and any distance to a goal.
    """

    m: int = 5
    epsilon1: float | None = None
    long_sums: bool = derived(False)
    needs_discount: ClassVar[bool] = True

    def __post_init__(self) -> None:
        checked(self, m=arguments.integer("m", self.m))
        if self.epsilon1 is not None:
            checked(self, epsilon1=arguments.number("epsilon1", self.epsilon1, 0))

    def prepare(self, tasks: Any) -> Self:
        return dataclasses.replace(self, long_sums=self.m > sums.FEW_TERMS)

    def init(self, bound: Table, setting: Setting) -> State:
        return {
            "q": bound,
            "total": setting.table(0),
            "count": jnp.zeros(setting.shape, jnp.int32),
            "began": jnp.zeros(setting.shape, jnp.uint32),
            "learning": jnp.ones(setting.shape, bool),
            "last_update": jnp.uint32(0),
        } | ({"lost": setting.table(0)} if self.long_sums else {})

    def act(self, state: State, at: Index, draw: Scalar) -> Index:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        q, total, count, began, learning = (state[x][step.pair] for x in ("q", "total", "count", "began", "learning"))
        learning |= began <= state["last_update"]
        began = jnp.where(learning & (count == 0), step.time, began)
        lost = state["lost"][step.pair] if self.long_sums else None
        total, lost = sums.add(total, lost, jnp.where(learning, step.target(state["q"], setting.gamma), 0))
        count += learning
        full, mean = count == self.m, total / self.m
        bonus = self._bonus(mean, step.reward, setting)
        updates = full & (q - mean >= 2 * bonus) & (mean < q)
        total, lost = sums.cleared(full, total, lost)
        return ({"lost": Put(step.pair, lost)} if self.long_sums else {}) | {
            "q": Put(step.pair, jnp.where(updates, mean + bonus, q)),
            "total": Put(step.pair, total),
            "count": Put(step.pair, jnp.where(full, 0, count)),
            "began": Put(step.pair, began),
            "learning": Put(step.pair, learning & ~(full & ~updates & (began > state["last_update"]))),
            "last_update": jnp.where(updates, step.time, state["last_update"]),
        }

    def tighten(self, state: State, bound: Table, model: Model) -> State:
        return _with_q(state, jnp.where(model.known, state["q"], jnp.minimum(bound, state["q"])))

    def loosen(self, state: State, raised: Table) -> State:
        return _with_q(state, jnp.maximum(raised, state["q"]))

    def _bonus(self, value: Scalar, reward: Scalar, setting: Setting) -> Scalar | float:
        if self.epsilon1 is not None:
            return self.epsilon1
        # The value as a rate per step or, if less, what one more round of this step's reward would take from it.
        rate = (1 - setting.gamma) * value
        return _SHARE * jnp.minimum(jnp.abs(rate), jnp.abs(rate - reward))


def _with_q(state: State, q: Table) -> State:
    """A new bound is a change of Q like any other: it lets every pair learn again."""
    latest = jnp.maximum(state["began"].max(), state["last_update"])
    return {"q": q, "last_update": jnp.where((q != state["q"]).any(), latest, state["last_update"])}
