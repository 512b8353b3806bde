"""The fixed-point iteration behind every dynamic programme, and the certified Bellman solve built on it."""

import math
from collections.abc import Callable
from typing import NamedTuple, TypeVar

import chex
import jax
import jax.numpy as jnp

from jaxlrl.arguments import Array
from jaxlrl.dp.support import Support

State = TypeVar("State")


def next_change(previous: Array, measured: Array, rate: Array) -> Array:
    """Returns a sweep's change, held below what a contraction allows, so that rounding cannot make a solve cycle."""
    return jnp.fmin(measured, rate * previous)


def unsettled(change: Array, rate: Array, tol: Array) -> Array:
    """Tells whether the answer may still be further than `tol` from the fixed point."""
    return rate * change > tol * (1 - rate)


def when(condition: Array, change: Callable[[State], State], state: State) -> State:
    """Returns `change(state)` if `condition` holds, else `state`.

    Unlike `lax.cond`, a loop of at most one pass copies no table, and under `vmap` it is skipped if no run needs it.
    """
    return jax.lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), change(c[1])), (condition, state))[1]


def iterate(sweep: Callable[[State], tuple[State, Array]], state: State, rate: Array, tol: Array) -> State:
    """Repeats `sweep`, a contraction by `rate` that also returns its change, until the error is at most `tol`."""

    def body(carry: tuple[State, Array]) -> tuple[State, Array]:
        state, measured = sweep(carry[0])
        return state, next_change(carry[1], measured, rate)

    unknown = jnp.full((), jnp.inf, float)
    return jax.lax.while_loop(lambda c: jnp.isinf(c[1]) | unsettled(c[1], rate, tol), body, (state, unknown))[0]


def greedy_fixed_point(backup: Callable[[Array], Array], values: Array, rate: Array, tol: Array) -> Array:
    """Solves Q = backup(max_a Q) from the state values [S]. Started above the fixed point, it stays above it."""

    def sweep(tables: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array]:
        q = backup(tables[1])
        new = q.max(axis=1)
        return (q, new), jnp.abs(new - tables[1]).max()

    unset = jnp.zeros_like(jax.eval_shape(backup, values))
    return iterate(sweep, (unset, values), rate, tol)[0]


class Solution(NamedTuple):
    """Action values [S, A], state values [S], and a bound on the distance of both from the exact ones."""

    q: Array
    v: Array
    error: Array


class Discount(NamedTuple):
    """Gamma and 1 - gamma, rounded apart: in float32, 1 - gamma would keep few digits."""

    gamma: Array
    complement: Array
    doubt: Array
    """The relative error of `complement`, beyond its own rounding."""


def bellman_solve(
    support: Support, probability: Array, reward: Array, policy: Array | None, discount: Discount, tol: Array
) -> Solution:
    """Solves Q = R + gamma T.V, where V is the maximum of Q or its mean under `policy` [S, A].

    With change = backup(V) - V, the fixed point lies between backup(V) + gamma / (1 - gamma) * min(change) and the
    same with max(change) (MacQueen's bounds). The answer is their midpoint, so a constant offset of V is free: the
    iteration converges as fast as the chain mixes, and keeping V centred keeps rounding small.
    """
    chex.assert_shape(probability, (None, *reward.shape))
    gamma, complement, doubt = discount
    unit = jnp.finfo(reward.dtype).eps / 2
    # Rounding errors of a sum of K terms grow like sqrt(K).
    rounding = (4 + math.sqrt(len(probability))) * unit

    def values_of(q: Array) -> Array:
        return q.max(axis=1) if policy is None else (policy * q).sum(axis=1)

    # Where all actions of a state share their successors, a policy is an MDP with one action, and cheaper to sweep.
    mix = policy is not None and (support.successor is None or support.successor.shape[2] == 1)
    weights, gain = ((x * policy).sum(axis=-1, keepdims=True) if mix else x for x in (probability, reward))

    def sweep(carry: tuple[Array, Array, Array]) -> tuple[tuple[Array, Array, Array], Array]:
        top, bottom = carry[2].max(), carry[2].min()
        values = carry[2] - (top + bottom) / 2
        q = gain + gamma * support.expect(weights, values)
        v = q[:, 0] if mix else values_of(q)
        span = (v - values).max() - (v - values).min()
        # Below one rounding of the values, further sweeps gain nothing.
        return (values, q, v), jnp.where(span > unit * (top - bottom), span / 2, 0)

    values, q, _ = iterate(sweep, (values_of(reward), gain, values_of(reward)), gamma, tol / 2)
    if mix:
        q = reward + gamma * support.expect(probability, values)
    v = values_of(q)
    low, high = (v - values).min(), (v - values).max()
    offset = gamma / complement * (low + high) / 2
    noise = rounding * (jnp.abs(v).max() + jnp.abs(values).max()) / complement
    error = gamma / complement * (high - low) / 2 + noise + (doubt + 4 * unit) * jnp.abs(q + offset).max()
    return Solution(q + offset, v + offset, error)
