"""The best that an episode of H steps can earn."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer

from jaxlrl import arguments
from jaxlrl.arrays import Flag, Floats, Index, Like, Scalar, Table, Values
from jaxlrl.compilation import map_problems
from jaxlrl.dp.bellman import Accuracy, Equation
from jaxlrl.dp.horizon import first_step
from jaxlrl.dp.precision import Discount, cast, wide_distribution
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.planning.blur import blurred_states
from jaxlrl.planning.inputs import Problem, has_been_through_jax, problems
from jaxlrl.tasks import Tasks, as_pool


def optimal_return(mdp_or_tasks: MDP | Tasks, horizon: int, *, restart: bool = False) -> Floats:
    """Returns the highest expected discounted return of an episode of `horizon` steps.

    With `restart`, reaching a terminal state leads back to the start, and the episode goes on.
    """
    pool, horizon = as_pool(mdp_or_tasks), arguments.integer("horizon", horizon)
    if has_been_through_jax(pool):
        returns = _traced_returns(horizon, restart, *problems(pool))
    else:
        returns = best_episodes(pool, horizon, restart)[0]
    return returns[0] if isinstance(mdp_or_tasks, MDP) else returns


def best_episodes(
    pool: Tasks, horizon: int, restart: bool, *, discounted: bool = True
) -> tuple[Float[Array, " M"], Integer[Array, " M"]]:
    """Returns each task's best return, and its number of blurred states. One compiled program serves all options."""
    like = Accuracy.of(None).like
    with jax.enable_x64(True):
        batch, support, discount = problems(pool)
        discount = discount if discounted else Discount(np.ones(()), np.zeros(()))
        return map_problems(_backward_induction, batch, (support, discount, np.int32(horizon), np.bool_(restart), like))


def on_arrival(problem: Problem, values: Values, restart: Any) -> Values:
    """Returns `values` with a terminal state worth 0 or, under `restart`, as much as the start."""
    return jnp.where(problem.terminal, restart * (problem.start * values).sum(), values)


def _backward_induction(
    problem: Problem, shared: tuple[Support, Discount, Index | int, Flag | bool, Like]
) -> tuple[Scalar, Index]:
    """Also returns the number of blurred states, if an episode may start among them."""
    support, discount, horizon, restart, like = shared
    equation = Equation(support, problem.probability, problem.reward, None, discount)

    def backup(values: Values) -> Table:
        return equation.backup(on_arrival(problem, values, restart))

    q = backup(first_step(lambda values: backup(values).max(axis=1), jnp.zeros_like(problem.start), horizon - 1))
    blurred, clear = blurred_states(jax.lax.stop_gradient(q), like)
    best = (problem.start * jnp.where(problem.terminal, 0, q.max(axis=1))).sum()
    return best.astype(like.dtype), blurred.sum(dtype=np.int32) * (~clear & (problem.start > 0)).any()


def _returns(
    horizon: int, restart: bool, like: Like, batch: Problem, support: Support, discount: Discount
) -> Float[Array, " M"]:
    return jax.vmap(lambda problem: _backward_induction(problem, (support, discount, horizon, restart, like))[0])(batch)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _wide_returns(
    horizon: int, restart: bool, batch: Problem, support: Support, discount: Discount
) -> Float[Array, " M"]:
    like = jnp.zeros((), batch.reward.dtype)
    with jax.enable_x64(True):
        batch = cast(batch, jnp.float64)._replace(probability=wide_distribution(batch.probability, 1))
        return _returns(horizon, restart, like, batch, support, discount.wide())


@_wide_returns.defjvp
def _derivative_of_returns(
    horizon: int, restart: bool, primals: Any, tangents: Any
) -> tuple[Float[Array, " M"], Float[Array, " M"]]:
    returns = _wide_returns(horizon, restart, *primals)
    return returns, jax.jvp(functools.partial(_returns, horizon, restart, returns), primals, tangents)[1]


_traced_returns = jax.jit(_wide_returns, static_argnums=(0, 1))
