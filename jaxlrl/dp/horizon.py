"""How far ahead rewards count, for ever under a discount or over a horizon; and the solve over a horizon."""

from collections.abc import Callable
from typing import Any, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlrl.arguments import numpy_for
from jaxlrl.arrays import ByStep, Index, Scalar, Table, Values

Later = TypeVar("Later")


def for_ever(reward: Any, gamma: Any) -> Any:
    """Returns the value of earning `reward` at every step. It needs a gamma below 1."""
    return reward / (1 - gamma)


def steps_ahead(gamma: Scalar, horizon: int) -> Float[Array, " H"]:
    """Returns [H]: the value of earning 1 at each step from h to the end of an episode."""
    return jax.lax.scan(lambda later, _: (1 + gamma * later,) * 2, jnp.zeros_like(gamma), None, horizon, True)[1]


def backward_induction(backup: Callable[[Values, Index], Table], last: Values, horizon: int) -> ByStep:
    """Returns Q as [H, S, A], where Q[h] = backup(V, h), with V [S] the maximum of Q[h + 1] or at the end `last`."""

    def one_step_back(values: Values, step: Index) -> tuple[Values, Table]:
        q = backup(values, step)
        return q.max(axis=1), q

    return jax.lax.scan(one_step_back, last, jnp.arange(horizon, dtype=jnp.uint32), reverse=True)[1]


def value_of_earning(reward: Any, gamma: Any, horizon: int) -> Any:
    """Returns the value of earning `reward` at every step: for ever or, with no discount, for one episode."""
    where = numpy_for(reward, gamma).where
    return where(gamma < 1, for_ever(reward, where(gamma < 1, gamma, 0)), reward * horizon)[()]


def over_steps(reward: Any, gamma: float, steps: int) -> Any:
    """Returns the value of earning `reward` at each of so many steps."""
    return reward * steps if gamma == 1 else for_ever(reward * (1 - gamma**steps), gamma)


def first_step(one_step_back: Callable[[Later], Later], last: Later, horizon: Any) -> Later:
    """Returns only the first of what `backward_induction` keeps for every step, for horizons too long for that."""
    return jax.lax.fori_loop(0, horizon, jax.checkpoint(lambda _, later: one_step_back(later)), last)
