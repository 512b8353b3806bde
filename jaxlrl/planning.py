"""Exact planning in known MDPs. Each function takes one `MDP`, or `Tasks` and then returns a leading axis M."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp.compilation import map_problems
from jaxlrl.dp.solver import Discount, Solution, bellman_solve
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks, as_pool

DEFAULT_TOL = 1e-6


class Problem(NamedTuple):
    """What a planner reads of one task, in JAX's working precision."""

    probability: Array
    reward: Array
    start: Array
    terminal: Array


def problems(tasks: MDP | Tasks) -> tuple[Problem, Support, Discount]:
    """Returns the tasks as a batch of problems, and what they share. Concrete tasks are sent to the device once."""
    pool, dtype = as_pool(tasks), arguments.float_type()
    if dtype in pool.cache:
        return pool.cache[dtype]
    # A gamma that has been through JAX is already rounded, and 1 - gamma magnifies that.
    doubt = 0.0 if isinstance(pool.gamma, float) else jnp.finfo(dtype).eps / (1 - pool.gamma)
    discount = Discount(pool.gamma, 1 - pool.gamma, doubt)
    result = Problem(pool.probability, pool.mean_payoff, pool.start, pool.terminal), pool.support, discount
    if arguments.is_traced(result):
        return jax.tree.map(jnp.asarray, result)
    with jax.ensure_compile_time_eval():
        pool.cache[dtype] = jax.device_put(jax.tree.map(np.asarray, result))
    return pool.cache[dtype]


def value_iteration(mdp_or_tasks: MDP | Tasks, tol: float = DEFAULT_TOL) -> Solution:
    """Returns Q* as `.q` [S, A], V* as `.v` [S], and `.error`, a bound on their distance from the exact values.

    The error includes rounding. It exceeds `tol` only where the working precision cannot reach `tol`.
    """
    return _solve_all(mdp_or_tasks, None, tol)


def policy_evaluation(policy: Any, mdp_or_tasks: MDP | Tasks, tol: float = DEFAULT_TOL) -> Solution:
    """Returns the values of `policy`, as `value_iteration` does for the optimal one.

    `policy` is [S, A] probabilities, or [S] actions.
    """
    return _solve_all(mdp_or_tasks, as_policy(policy, mdp_or_tasks), tol)


def optimal_return(mdp_or_tasks: MDP | Tasks, horizon: int, *, restart: bool = False) -> Array:
    """Returns the highest expected discounted return of an episode of `horizon` steps.

    With `restart`, reaching a terminal state leads back to the start, and the episode goes on.
    """
    batch, support, discount = problems(mdp_or_tasks)
    shared = support, discount.gamma, np.int32(arguments.integer("horizon", horizon)), np.bool_(restart)
    return _like_input(mdp_or_tasks, map_problems(_backward_induction, batch, shared))


def as_policy(policy: Any, tasks: MDP | Tasks) -> Array:
    """Returns [S, A] probabilities, given them or [S] actions."""
    states, actions = as_pool(tasks).probability.shape[-2:]
    policy = arguments.array("policy", policy)
    if policy.shape == (states,):
        if not arguments.is_traced(policy) and (bad := ~np.isin(policy, np.arange(actions))).any():
            state = np.argmax(bad)
            raise ValueError(f"policy takes action {policy[state]:g} in state {state}, but there are {actions} actions")
        policy = policy[:, None] == np.arange(actions)
    return arguments.distribution("policy", policy, (states, actions))


def _solve_all(tasks: MDP | Tasks, policy: Array | None, tol: float) -> Solution:
    batch, support, discount = problems(tasks)
    tol = arguments.number("tol", tol, 0, ends="()")
    return _like_input(tasks, map_problems(_solve, batch, (support, policy, discount, tol)))


def _solve(problem: Problem, shared: tuple[Support, Array | None, Discount, Array]) -> Solution:
    support, policy, discount, tol = shared
    q, v, error = bellman_solve(support, problem.probability, problem.reward, policy, discount, tol)
    return Solution(jnp.where(problem.terminal[:, None], 0, q), jnp.where(problem.terminal, 0, v), error)


def _backward_induction(problem: Problem, shared: tuple[Support, Array, Array, Array]) -> Array:
    support, gamma, horizon, restart = shared

    def one_more_step(_: Array, values: Array) -> Array:
        values = jnp.where(problem.terminal, restart * (problem.start * values).sum(), values)
        return (problem.reward + gamma * support.expect(problem.probability, values)).max(axis=1)

    values = jax.lax.fori_loop(0, horizon, one_more_step, jnp.zeros_like(problem.start))
    return (problem.start * jnp.where(problem.terminal, 0, values)).sum()


def _like_input(tasks: MDP | Tasks, result: Any) -> Any:
    return _first(result) if isinstance(tasks, MDP) else result


@jax.jit
def _first(batch: Any) -> Any:
    return jax.tree.map(lambda x: x[0], batch)
