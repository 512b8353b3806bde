"""What a planner reads: tasks as a batch of problems, a policy, a tolerance and a precision."""

from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array
from jaxlrl.dp.bellman import Solution
from jaxlrl.dp.precision import Discount, cast, unit
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tables import forbid
from jaxlrl.tasks import Tasks, as_pool

Result = TypeVar("Result")


class Problem(NamedTuple):
    """What a planner reads of one task, in JAX's current precision."""

    probability: Array
    reward: Array
    start: Array
    terminal: Array
    allowed: Array | None


def problems(tasks: MDP | Tasks, traced: bool = False) -> tuple[Problem, Support, Discount]:
    """Returns the tasks as a batch of problems, and what they share. Concrete tasks are sent to the device once.

    Args:
        traced: whether they will meet a traced value, such as a policy.
    """
    pool, dtype = as_pool(tasks), arguments.float_type()
    traced = traced or has_been_through_jax(pool)
    if traced or dtype not in pool.cache:
        batch = Problem(pool.probability, pool.mean_payoff, pool.start, pool.terminal, pool.allowed)
        result = batch, pool.support, Discount(pool.gamma, pool.complement if pool.discounted else 0.0)
        if traced:
            doubt = 4 * max(unit(dtype), *(unit(jnp.result_type(x)) for x in (batch[0], pool.gamma)))
            return cast(jax.tree.map(jnp.asarray, (*result[:2], result[2]._replace(doubt=doubt))), dtype)
        machine.require(dtype.itemsize * pool.probability.size, "a solver's copy of the tasks needs", "use fewer tasks")
        with jax.ensure_compile_time_eval():
            pool.cache[dtype] = jax.device_put(jax.tree.map(np.asarray, result))
    return pool.cache[dtype]


def precisely(compute: Callable[[], tuple[Result, Array]], pool: Tasks, tol: Array | None, *others: Any) -> Result:
    """Returns the result of `compute`, which also returns its errors, from the cheapest precision that meets `tol`.

    Traced input stays in the caller's precision, and each solve widens itself.
    """
    if has_been_through_jax(pool) or arguments.is_traced(tol, others):
        return compute()[0]
    if tol is not None and pool.discounted and not arguments.uses_float64():
        if "largest" not in pool.cache:
            pool.cache["largest"] = np.abs(pool.mean_payoff.max(axis=-1)).max()
        if 16 * unit(np.float32) * pool.cache["largest"] < tol * pool.complement:
            result, error = compute()
            if not arguments.is_traced(error) and np.asarray(error).max() <= tol:
                return result
    with jax.enable_x64(True):
        return compute()[0]


def tolerance(tol: Any) -> Any:
    """Returns a checked `tol`, which may be None."""
    return None if tol is None else arguments.number("tol", tol, 0, ends="()")


def as_policy(policy: Any, tasks: MDP | Tasks) -> Array:
    """Returns [S, A] probabilities as `policy_table` does, and refuses a policy that takes a forbidden action."""
    pool, policy = as_pool(tasks), policy_table(policy, tasks)
    if pool.allowed is not None and not arguments.is_traced(policy, pool) and (bad := _breaches(policy, pool)).any():
        task, state, action = arguments.first(bad)
        where = f"state {state}" + (f" of task {task}" if len(pool) > 1 else "")
        raise ValueError(f"policy takes action {action} in {where}, where it is forbidden; see the mask `available`")
    return policy


def policy_table(policy: Any, tasks: MDP | Tasks) -> Array:
    """Returns [S, A] probabilities, given them or [S] actions."""
    pool, policy = as_pool(tasks), arguments.array("policy", policy)
    states, actions = pool.num_states, pool.num_actions
    if policy.shape == (states,):
        if not arguments.is_traced(policy) and (bad := ~np.isin(policy, np.arange(actions))).any():
            state = np.argmax(bad)
            raise ValueError(f"policy takes action {policy[state]:g} in state {state}, but there are {actions} actions")
        policy = policy[:, None] == np.arange(actions)
    return arguments.distribution("policy", policy, (states, actions))


def as_shown(solution: Solution, problem: Problem, policy: Array | None) -> Solution:
    q, v, error = solution
    q, v = forbid(jnp.where(problem.terminal[:, None], 0, q), problem.allowed), jnp.where(problem.terminal, 0, v)
    if policy is not None and problem.allowed is not None:
        q, v = (jnp.where(_breaches(policy, problem).any(), jnp.nan, x) for x in (q, v))
    return Solution(q, v, error)


def has_been_through_jax(pool: Tasks) -> bool:
    """Its float64 tables are then gone."""
    if "traced" not in pool.cache:
        pool.cache["traced"] = not isinstance(pool.gamma, float) or arguments.is_traced(pool)
    return pool.cache["traced"]


def _breaches(policy: Array, tables: Any) -> Array:
    return (policy > 0) & ~tables.allowed & ~tables.terminal[..., None]
