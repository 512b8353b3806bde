"""The fixed-point iteration behind every dynamic programme, and when it may stop."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxlrl.arrays import Flag, Floats, Number, Scalar, Table, Values

State = TypeVar("State")


class Progress(NamedTuple):
    """Whether an iteration must go on. Each state has a tolerance of its own, so that small values count too."""

    moving: Flag
    limit: Number
    """The most that a value could move in exact arithmetic. More is rounding, which must not make a solve cycle."""

    def after_sweep(self, moved: Floats, small: Floats | float, rate: Number) -> "Progress":
        """Notes that a contraction by `rate` has `moved` the values. A move up to `small` is no reason to go on."""
        # Counting is quicker than finding a maximum.
        return Progress(((moved > small) & (moved <= 2 * self.limit)).sum() > 0, rate * self.limit)

    def after_edit(self, moved: Scalar) -> "Progress":
        """Notes the most that a value has `moved` between sweeps."""
        return Progress(self.moving | (moved > 0), self.limit + moved)


def small_change(tol: Floats | float, rate: Number) -> Floats:
    """Returns the change of a sweep at which a contraction by `rate` is within `tol` of its fixed point."""
    return tol * ((1 - rate) / jnp.maximum(rate, 2**-20))


def when(condition: Flag, change: Callable[[State], State], state: State) -> State:
    """Returns `change(state)` if `condition` holds, else `state`.

    Unlike `lax.cond`, a loop of at most one pass copies no table, and under `vmap` it is skipped if no run needs it.
    """
    return jax.lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), change(c[1])), (condition, state))[1]


def iterate(
    sweep: Callable[[State], tuple[State, Floats, Floats | float]], state: State, rate: Number, width: Number
) -> State:
    """Repeats `sweep`, a contraction by `rate` that also returns the `moved` and `small` of `Progress`.

    `width` is the rough size of the largest move.
    """

    def body(carry: tuple[State, Progress]) -> tuple[State, Progress]:
        state, moved, small = sweep(carry[0])
        return state, carry[1].after_sweep(moved, small, rate)

    return jax.lax.while_loop(lambda c: c[1].moving, body, (state, Progress(jnp.bool_(True), 1024 * width)))[0]


def greedy_fixed_point(
    backup: Callable[[Values], Table],
    values: Values,
    rate: Number,
    tol: Callable[[Values], Floats | float],
    width: Number,
) -> Table:
    """Solves Q = backup(max_a Q) from the state values [S]. Started above the fixed point, it stays above it.

    Args:
        tol: given the values, returns the error to allow: one number, or one for each state.
        width: the size of the range of values.
    """

    def sweep(tables: tuple[Table, Values]) -> tuple[tuple[Table, Values], Values, Floats]:
        q = backup(tables[1])
        new = q.max(axis=1)
        return (q, new), jnp.abs(new - tables[1]), small_change(tol(tables[1]), rate)

    unset = jnp.zeros_like(jax.eval_shape(backup, values))
    return iterate(sweep, (unset, values), rate, width)[0]


def discounted_series(
    step: Callable[[Floats], Floats], first: Floats, gamma: Number, complement: Number, accuracy: Number
) -> Floats:
    """Returns the sum of gamma^k step^k(first), each entry to a relative `accuracy`.

    `step` is a stochastic matrix or its transpose. Once the terms stop moving, the rest of the sum is geometric.
    """
    limits = jnp.finfo(first.dtype)

    def add(carry: tuple[Floats, Floats, Scalar, Flag]) -> tuple[Floats, Floats, Scalar, Flag]:
        total, term, weight, _ = carry
        total, new, weight = total + weight * term, step(term), weight * gamma
        moved, estimate = jnp.abs(new - term), total + weight * new / complement
        matters = (weight * moved > accuracy * complement**2 * jnp.abs(estimate)) & (moved > 8 * limits.eps * abs(new))
        return total, new, weight, matters.any() & (weight > limits.tiny)

    start = jnp.zeros_like(first), first, jnp.ones((), first.dtype), jnp.bool_(True)
    total, term, weight, _ = jax.lax.while_loop(lambda carry: carry[3], add, start)
    return total + weight * term / complement
