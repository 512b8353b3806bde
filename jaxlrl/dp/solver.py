"""The fixed-point iteration behind every dynamic programme, and when it may stop."""

from collections.abc import Callable
from typing import NamedTuple, TypeVar

import jax
import jax.numpy as jnp

from jaxlrl.arguments import Array

State = TypeVar("State")


class Progress(NamedTuple):
    """How far an iteration is from settling. Each state has a tolerance of its own, so that small values count too."""

    change: Array
    """A bound on how far any value last moved."""
    enough: Array
    """The change that would be small enough for every state that still moves."""

    @staticmethod
    def of(change: float, like: Array) -> "Progress":
        """Returns the progress before any sweep: settled at a `change` of 0, and not at infinity."""
        return Progress(jnp.full((), change, like.dtype), jnp.full((), 0 if change else jnp.inf, like.dtype))

    @property
    def settled(self) -> Array:
        return ~(self.change > jnp.maximum(self.enough, jnp.finfo(self.change.dtype).tiny))

    def after_sweep(self, moved: Array, small: Array, rate: Array) -> "Progress":
        """Notes a sweep that `moved` the values, where a move up to `small` is no reason to go on.

        The change is held below what a contraction by `rate` allows, so that rounding cannot make a solve cycle.
        """
        enough = jnp.where(moved > small, small, jnp.inf).min() if jnp.ndim(small) else small
        return Progress(jnp.fmin(moved.max(), rate * self.change), jnp.asarray(enough, self.change.dtype))

    def after_edit(self, moved: Array, small: Array) -> "Progress":
        """Notes that values `moved` between sweeps."""
        return Progress(self.change + moved.max(), jnp.minimum(self.enough, jnp.where(moved > 0, small, jnp.inf).min()))


def small_change(tol: Array, rate: Array) -> Array:
    """Returns the change of a sweep at which a contraction by `rate` is within `tol` of its fixed point."""
    return tol * ((1 - rate) / jnp.maximum(rate, 2**-20))


def when(condition: Array, change: Callable[[State], State], state: State) -> State:
    """Returns `change(state)` if `condition` holds, else `state`.

    Unlike `lax.cond`, a loop of at most one pass copies no table, and under `vmap` it is skipped if no run needs it.
    """
    return jax.lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), change(c[1])), (condition, state))[1]


def iterate(sweep: Callable[[State], tuple[State, Array, Array]], state: State, rate: Array) -> State:
    """Repeats `sweep`, a contraction by `rate` that also returns the `moved` and `small` of `Progress`."""

    def body(carry: tuple[State, Progress]) -> tuple[State, Progress]:
        state, moved, small = sweep(carry[0])
        return state, carry[1].after_sweep(moved, small, rate)

    return jax.lax.while_loop(lambda c: ~c[1].settled, body, (state, Progress.of(jnp.inf, jax.tree.leaves(state)[0])))[
        0
    ]


def greedy_fixed_point(
    backup: Callable[[Array], Array], values: Array, rate: Array, tol: Callable[[Array], Array]
) -> Array:
    """Solves Q = backup(max_a Q) from the state values [S]. Started above the fixed point, it stays above it.

    `tol(values)` is the error to allow: one number, or one for each state.
    """

    def sweep(tables: tuple[Array, Array]) -> tuple[tuple[Array, Array], Array, Array]:
        q = backup(tables[1])
        new = q.max(axis=1)
        return (q, new), jnp.abs(new - tables[1]), small_change(tol(new), rate)

    unset = jnp.zeros_like(jax.eval_shape(backup, values))
    return iterate(sweep, (unset, values), rate)[0]


def discounted_series(
    step: Callable[[Array], Array], first: Array, gamma: Array, complement: Array, accuracy: Array
) -> Array:
    """Returns the sum of gamma^k step^k(first), each entry to a relative `accuracy`.

    `step` is a stochastic matrix or its transpose. Once the terms stop moving, the rest of the sum is geometric.
    """
    limits = jnp.finfo(first.dtype)

    def add(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        total, term, weight, _ = carry
        total, new, weight = total + weight * term, step(term), weight * gamma
        moved, estimate = jnp.abs(new - term), total + weight * new / complement
        matters = (weight * moved > accuracy * complement**2 * jnp.abs(estimate)) & (moved > 8 * limits.eps * abs(new))
        return total, new, weight, matters.any() & (weight > limits.tiny)

    start = jnp.zeros_like(first), first, jnp.ones((), first.dtype), jnp.bool_(True)
    total, term, weight, _ = jax.lax.while_loop(lambda carry: carry[3], add, start)
    return total + weight * term / complement
