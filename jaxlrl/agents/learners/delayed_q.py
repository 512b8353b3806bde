"""Delayed Q-learning."""

import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents.parts import checked, part
from jaxlrl.agents.protocol import Put, Setting, State, Step, greedy
from jaxlrl.arguments import Array
from jaxlrl.dp.model import Model


@part
class DelayedQ:
    """Greedy Delayed Q-learning, as in *Reinforcement Learning in Finite MDPs: PAC Analysis*.

    Args:
        m: the samples in each attempt to update a pair.
        epsilon1: the bonus of an update, which is made only if it lowers Q by at least as much. Above
            (1 - gamma) Vmax / 2, a step that pays nothing never lowers Q, and the agent learns nothing.
    """

    m: int = 5
    epsilon1: float = 0.001

    def __post_init__(self) -> None:
        checked(self, m=arguments.integer("m", self.m), epsilon1=arguments.number("epsilon1", self.epsilon1, 0))

    def init(self, bound: Array, setting: Setting) -> State:
        return {
            "q": bound,
            "total": setting.table(0),
            "count": jnp.zeros(setting.shape, jnp.int32),
            "began": jnp.zeros(setting.shape, jnp.uint32),
            "learning": jnp.ones(setting.shape, bool),
            "last_update": jnp.uint32(0),
        }

    def act(self, state: State, at: Array, draw: Array) -> Array:
        return greedy(state["q"][at], draw)

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        q, total, count, began, learning = (state[x][step.pair] for x in ("q", "total", "count", "began", "learning"))
        learning |= began <= state["last_update"]
        began = jnp.where(learning & (count == 0), step.time, began)
        total += jnp.where(learning, step.target(state["q"], setting.gamma), 0)
        count += learning
        full, mean = count == self.m, total / self.m
        updates = full & (q - mean >= 2 * self.epsilon1)
        return {
            "q": Put(step.pair, jnp.where(updates, mean + self.epsilon1, q)),
            "total": Put(step.pair, jnp.where(full, 0, total)),
            "count": Put(step.pair, jnp.where(full, 0, count)),
            "began": Put(step.pair, began),
            "learning": Put(step.pair, learning & ~(full & ~updates & (began > state["last_update"]))),
            "last_update": jnp.where(updates, step.time, state["last_update"]),
        }

    def tighten(self, state: State, bound: Array, model: Model) -> State:
        # A lowered bound is a change of Q like any other: it lets every pair learn again.
        lowers = ~model.known & (bound < state["q"])
        latest = jnp.maximum(state["began"].max(), state["last_update"])
        return {
            "q": jnp.where(lowers, bound, state["q"]),
            "last_update": jnp.where(lowers.any(), latest, state["last_update"]),
        }
