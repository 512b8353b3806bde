"""The values of a known MDP: the best ones, and a policy's."""

import functools
import warnings
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array
from jaxlrl.compilation import map_problems
from jaxlrl.dp import bellman, induction, undiscounted
from jaxlrl.dp.bellman import Accuracy, Equation, Solution
from jaxlrl.dp.policy_iteration import Unsolvable
from jaxlrl.dp.precision import Discount, cast
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.planning.blur import PrecisionWarning, blurred_states, warn_of
from jaxlrl.planning.inputs import Problem, as_policy, as_shown, has_been_through_jax, precisely, problems, tolerance
from jaxlrl.tables import forbid
from jaxlrl.tasks import Tasks, as_pool

_VAGUE = 1e-4  # An error above this share of the largest value is worth a warning.


def value_iteration(mdp_or_tasks: MDP | Tasks, tol: float | None = None, *, horizon: int | None = None) -> Solution:
    """Returns Q* as `.q` [S, A], V* as `.v` [S], and `.error`, a bound on their distance from the exact values.

    A forbidden action's Q is -inf. Derivatives are exact; where actions tie, they are those of an even mix.

    At gamma 1, values that are unbounded or have no limit raise a `ValueError`; under `jit` or `vmap` they are NaN.

    Args:
        tol: the largest error. `error` exceeds it only where the result's type cannot hold that many digits. By
            default each value, however small, is as accurate as that type allows. At gamma 1 or with a horizon, it
            always is.
        horizon: plan for so many steps. Then `.q` is [H, S, A] and `.v` is [H, S], with H - h steps to go at index h.
    """
    if horizon is not None:
        tolerance(tol)
        return _over_a_horizon(mdp_or_tasks, arguments.integer("horizon", horizon))
    solution, blurred = _solve_all(mdp_or_tasks, None, tol, _solve_and_inspect if tol is None else _solve)
    if blurred is not None:
        warn_of(blurred)
    return solution


def policy_evaluation(policy: Any, mdp_or_tasks: MDP | Tasks, tol: float | None = None) -> Solution:
    """Returns the values of `policy`, as `value_iteration` does for the optimal one.

    `policy` is [S, A] probabilities, or [S] actions. It must not take a forbidden action; under `jit`, one that does
    has the value NaN.
    """
    return _solve_all(mdp_or_tasks, as_policy(policy, mdp_or_tasks), tol, _solve)[0]


def optimal_values(pool: Tasks, tol: Any) -> Solution:
    """Returns `value_iteration` for a caller that chooses no action, and so needs no warning."""
    return _solve_all(pool, None, tol, _solve)[0]


def _solve_all(tasks: MDP | Tasks, policy: Array | None, tol: Any, solve: Callable[..., Any]) -> tuple[Solution, Array]:
    pool, tol = as_pool(tasks), tolerance(tol)
    if not pool.discounted:
        return _without_discount(tasks, policy), None
    accuracy = Accuracy.of(tol)

    def compute() -> tuple[tuple[Solution, Array], Array]:
        batch, support, discount = problems(pool, arguments.is_traced(policy, tol))
        found = map_problems(solve, batch, (support, policy, discount, accuracy), single=isinstance(tasks, MDP))
        return found, found[0].error

    return precisely(compute, pool, tol, policy)


def _solve_and_inspect(problem: Problem, shared: tuple[Support, None, Discount, Accuracy]) -> tuple[Solution, Array]:
    """Also returns the number of states whose actions the result's type cannot tell apart."""
    support, _, discount, accuracy = shared
    equation = Equation(support, problem.probability, problem.reward, None, discount)
    solution = bellman.solve(equation, accuracy._replace(like=jnp.zeros((), problem.reward.dtype)))
    blurred = blurred_states(solution.q, accuracy.like)[0].sum(dtype=np.int32)
    if solution.q.dtype != accuracy.like.dtype:
        solution = bellman.rounded(solution, accuracy.like.dtype)
    return as_shown(solution, problem, None), blurred


def _solve(problem: Problem, shared: tuple[Support, Array | None, Discount, Accuracy]) -> tuple[Solution, None]:
    support, policy, discount, accuracy = shared
    equation = Equation(support, problem.probability, problem.reward, policy, discount)
    return as_shown(bellman.solve(equation, accuracy), problem, policy), None


def _over_a_horizon(tasks: MDP | Tasks, horizon: int) -> Solution:
    pool, like = as_pool(tasks), Accuracy.of(None).like
    # Q and V in float64, and two copies of the result.
    needed = 24 * horizon * len(pool) * pool.num_states * (pool.num_actions + 1)
    machine.require(needed, f"the values of {horizon:,} steps need", "optimal_return gives the start's alone")

    def compute() -> tuple[Solution, Array]:
        batch, support, discount = problems(pool)
        return map_problems(_induction(horizon), batch, (support, discount, like), single=isinstance(tasks, MDP)), 0

    return precisely(compute, pool, None)


@functools.cache
def _induction(horizon: int) -> Callable[..., Solution]:
    """Returns the same function for the same horizon, so that it is compiled once."""

    def solve(problem: Problem, shared: tuple[Support, Discount, Array]) -> Solution:
        support, discount, like = shared
        equation = Equation(support, problem.probability, problem.reward, None, discount)
        return as_shown(induction.solve(horizon, equation, like), problem, None)

    return solve


def _without_discount(tasks: MDP | Tasks, policy: Array | None) -> Solution:
    pool, single = as_pool(tasks), isinstance(tasks, MDP)
    if not has_been_through_jax(pool) and not arguments.is_traced(policy):
        found = [_on_host(mdp, policy, "" if single else f"task {i}: ") for i, mdp in enumerate(pool)]
        return jax.device_put(found[0] if single else jax.tree.map(lambda *x: np.stack(x), *found))
    batch, support, discount = problems(pool, True)
    policy, sizes = cast(policy, batch.reward.dtype), jnp.asarray(_sizes(pool), batch.reward.dtype)

    def solve(problem: Problem, size: Array) -> Solution:
        equation = Equation(support, problem.probability, problem.reward, policy, discount)
        return as_shown(undiscounted.solve(equation, size, problem.terminal)[0], problem, policy)

    return solve(*jax.tree.map(lambda x: x[0], (batch, sizes))) if single else jax.vmap(solve)(batch, sizes)


def _on_host(mdp: MDP, policy: Array | None, name: str) -> Solution:
    equation = Equation(mdp.support, mdp.probability, mdp.mean_payoff, policy, Discount(1, 0))
    try:
        q, v, error = undiscounted.solve_on_host(equation, _sizes(mdp), mdp.terminal, arguments.float_type())[0]
    except Unsolvable as fault:
        raise ValueError(f"{name}{fault}") from None
    if error > _VAGUE * np.abs(v).max():
        cause = "some policies that are nearly the best take very long to end"
        warnings.warn(f"{name}the values may be off by {error:.2g}, since {cause}", PrecisionWarning, stacklevel=2)
    return Solution(forbid(q, mdp.allowed), v, error)


def _sizes(tasks: MDP | Tasks) -> Array:
    """Returns [S, A]: the mean size of the rewards behind each mean reward."""
    return (tasks.probability * abs(tasks.payoff)).sum(axis=-3)
