"""The values of a known MDP: the best ones, and a policy's."""

from collections.abc import Callable
from typing import Any

import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp import bellman
from jaxlrl.dp.bellman import Accuracy, Equation, Solution
from jaxlrl.dp.compilation import map_problems
from jaxlrl.dp.precision import Discount
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.planning.blur import blurred_states, warn_of
from jaxlrl.planning.inputs import Problem, as_policy, as_shown, precisely, problems, tolerance
from jaxlrl.tasks import Tasks, as_pool


def value_iteration(mdp_or_tasks: MDP | Tasks, tol: float | None = None) -> Solution:
    """Returns Q* as `.q` [S, A], V* as `.v` [S], and `.error`, a bound on their distance from the exact values.

    A forbidden action's Q is -inf. Derivatives are exact; where actions tie, they are those of an even mix.

    Args:
        tol: the largest error. `error` exceeds it only where the result's type cannot hold that many digits. By
            default each value, however small, is as accurate as that type allows.
    """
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
