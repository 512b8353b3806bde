"""The empirical model: sums over a pair's first `n_known` samples, turned into means when it becomes known."""

import jax.numpy as jnp

from jaxlrl.agents.protocol import Put, Setting, State, Step, apply
from jaxlrl.arguments import Array
from jaxlrl.dp import sums
from jaxlrl.dp.model import Model


def init(setting: Setting, long_sums: bool = False) -> State:
    """Returns the tally of a task that nothing is known of. `long_sums` keeps sums of many rewards accurate."""
    slots = setting.support.slots(setting.num_states)
    return {
        "visits": jnp.zeros(setting.shape, jnp.int32),
        "reward": setting.table(0),
        "probability": jnp.zeros((slots, *setting.shape), setting.gamma.dtype),
        "known": jnp.zeros(setting.shape, bool),
    } | ({"lost": setting.table(0)} if long_sums else {})


def model(tally: State, setting: Setting) -> Model:
    """Returns the model that a tally holds."""
    return Model(setting.support, tally["probability"], tally["reward"], tally["known"], setting.available)


def observe(tally: State, step: Step, slot: Array, n_known: Array) -> tuple[State, Array]:
    """Returns the changes from one step, and whether it was the last sample that its pair needed."""
    visits, outcome = tally["visits"][step.pair], (slot, *step.pair)
    counts = visits < n_known
    lost = tally["lost"][step.pair] if "lost" in tally else None
    total, lost = sums.add(tally["reward"][step.pair], lost, step.reward)
    changes = {
        "visits": Put(step.pair, visits + 1),
        "reward": Put(step.pair, jnp.where(counts, total, tally["reward"][step.pair])),
        "probability": Put(outcome, tally["probability"][outcome] + counts),
    }
    return changes | ({} if lost is None else {"lost": Put(step.pair, lost)}), visits + 1 == n_known


def learn_pair(tally: State, state: Array, action: Array, n_known: Array, live: Array) -> State:
    """Returns the tally with a fully sampled pair marked as known."""
    divisor = jnp.where(live, n_known, 1)
    means = {
        "reward": Put((state, action), tally["reward"][state, action] / divisor),
        "known": Put((state, action), True),
    }
    probability = tally["probability"].at[:, state, action].set(tally["probability"][:, state, action] / divisor)
    return apply(tally, means, live) | {"probability": probability}


def learn_terminal(tally: State, state: Array, setting: Setting, live: Array) -> State:
    """Returns the tally with every action of a terminal state known: it pays 0 and stays."""
    stays = setting.support.spread(jnp.arange(setting.num_states, dtype=state.dtype), state) == state
    rows = jnp.where(live, stays, tally["probability"][:, state])
    marked = apply(tally, {"known": Put((state,), jnp.ones(setting.num_actions, bool))}, live)
    return marked | {"probability": tally["probability"].at[:, state].set(rows)}
