"""Exact planning in known MDPs. Each function takes one `MDP`, or `Tasks` and then returns a leading axis M."""

import functools
import warnings
from collections.abc import Callable
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array
from jaxlrl.dp import bellman
from jaxlrl.dp.bellman import Accuracy, Equation, Solution
from jaxlrl.dp.compilation import map_problems
from jaxlrl.dp.precision import Discount, cast, unit, wide_distribution
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tables import forbid
from jaxlrl.tasks import Tasks, as_pool

Result = TypeVar("Result")


class PrecisionWarning(UserWarning):
    """The working precision cannot tell actions apart that are not equally good."""


class Problem(NamedTuple):
    """What a planner reads of one task, in JAX's current precision."""

    probability: Array
    reward: Array
    start: Array
    terminal: Array
    allowed: Array | None


def value_iteration(mdp_or_tasks: MDP | Tasks, tol: float | None = None) -> Solution:
    """Returns Q* as `.q` [S, A], V* as `.v` [S], and `.error`, a bound on their distance from the exact values.

    A forbidden action's Q is -inf. Derivatives are exact; where actions tie, they are those of an even mix.

    Args:
        tol: the largest error. `error` exceeds it only where the result's type cannot hold that many digits. By
            default each value, however small, is as accurate as that type allows.
    """
    solution, blurred = _solve_all(mdp_or_tasks, None, tol, _solve_and_inspect if tol is None else _solve)
    if blurred is not None:
        _warn_of(blurred)
    return solution


def policy_evaluation(policy: Any, mdp_or_tasks: MDP | Tasks, tol: float | None = None) -> Solution:
    """Returns the values of `policy`, as `value_iteration` does for the optimal one.

    `policy` is [S, A] probabilities, or [S] actions. It must not take a forbidden action; under `jit`, one that does
    has the value NaN.
    """
    return _solve_all(mdp_or_tasks, as_policy(policy, mdp_or_tasks), tol, _solve)[0]


def optimal_return(mdp_or_tasks: MDP | Tasks, horizon: int, *, restart: bool = False) -> Array:
    """Returns the highest expected discounted return of an episode of `horizon` steps.

    With `restart`, reaching a terminal state leads back to the start, and the episode goes on.
    """
    pool, horizon = as_pool(mdp_or_tasks), arguments.integer("horizon", horizon)
    if _has_been_through_jax(pool):
        returns = _traced_returns(horizon, restart, *problems(pool))
    else:
        returns = _best_episodes(pool, horizon, restart)[0]
    return returns[0] if isinstance(mdp_or_tasks, MDP) else returns


def optimal_values(pool: Tasks, tol: Any) -> Solution:
    """Returns `value_iteration` for a caller that chooses no action, and so needs no warning."""
    return _solve_all(pool, None, tol, _solve)[0]


def returns_to_reach(pool: Tasks, horizon: int, restart: bool) -> np.ndarray:
    """Returns `optimal_return` for a run, and warns if its agents' precision cannot show them where to go."""
    if (key := ("optimal", horizon, restart, arguments.float_type())) not in pool.cache:
        pool.cache[key] = jax.device_get(_best_episodes(pool, horizon, restart))
    _warn_of(pool.cache[key][1])
    return pool.cache[key][0]


def optimal_q_and_rounding(pool: Tasks) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns three [M, S, A] tables: Q*, its own rounding, and what an iteration in the same precision may lose.

    Each backup rounds by a share of the value, so the last is that share of the values along the best path.
    """
    accuracy = Accuracy.of(None)
    with jax.enable_x64(True):
        batch, support, discount = problems(pool)
        return jax.device_get(map_problems(_with_rounding, batch, (support, discount, accuracy)))


def problems(tasks: MDP | Tasks, traced: bool = False) -> tuple[Problem, Support, Discount]:
    """Returns the tasks as a batch of problems, and what they share. Concrete tasks are sent to the device once.

    Args:
        traced: whether they will meet a traced value, such as a policy.
    """
    pool, dtype = as_pool(tasks), arguments.float_type()
    traced = traced or _has_been_through_jax(pool)
    if traced or dtype not in pool.cache:
        batch = Problem(pool.probability, pool.mean_payoff, pool.start, pool.terminal, pool.allowed)
        result = batch, pool.support, Discount(pool.gamma, pool.complement)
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
    if _has_been_through_jax(pool) or arguments.is_traced(tol, others):
        return compute()[0]
    if tol is not None and not arguments.uses_float64():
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


def _has_been_through_jax(pool: Tasks) -> bool:
    """Its float64 tables are then gone."""
    if "traced" not in pool.cache:
        pool.cache["traced"] = not isinstance(pool.gamma, float) or arguments.is_traced(pool)
    return pool.cache["traced"]


def _breaches(policy: Array, tables: Any) -> Array:
    return (policy > 0) & ~tables.allowed & ~tables.terminal[..., None]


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
    blurred = _blurred(solution.q, accuracy.like)[0].sum(dtype=np.int32)
    if solution.q.dtype != accuracy.like.dtype:
        solution = bellman.rounded(solution, accuracy.like.dtype)
    return _as_shown(solution, problem, None), blurred


def _solve(problem: Problem, shared: tuple[Support, Array | None, Discount, Accuracy]) -> tuple[Solution, None]:
    support, policy, discount, accuracy = shared
    equation = Equation(support, problem.probability, problem.reward, policy, discount)
    return _as_shown(bellman.solve(equation, accuracy), problem, policy), None


def _as_shown(solution: Solution, problem: Problem, policy: Array | None) -> Solution:
    q, v, error = solution
    q, v = forbid(jnp.where(problem.terminal[:, None], 0, q), problem.allowed), jnp.where(problem.terminal, 0, v)
    if policy is not None and problem.allowed is not None:
        q, v = (jnp.where(_breaches(policy, problem).any(), jnp.nan, x) for x in (q, v))
    return Solution(q, v, error)


def _blurred(q: Array, like: Array) -> tuple[Array, Array]:
    """Returns two masks [S]: where actions differ in `q` but would not in the type of `like`, and where they would."""
    size, gap = jnp.abs(q.max(axis=1)), q.max(axis=1) - q.min(axis=1)
    clear = gap > jnp.maximum(max(2 * unit(like), bellman.TIE) * size, 1024 * float(jnp.finfo(like.dtype).tiny))
    return ~clear & (gap > bellman.TIE / 16 * size), clear


def _warn_of(blurred: Array) -> None:
    if not arguments.is_traced(blurred) and (count := np.max(np.asarray(blurred))):
        remedy = "" if arguments.uses_float64() else 'turn on float64 with jax.config.update("jax_enable_x64", True), '
        warnings.warn(
            f"{arguments.float_type()} cannot tell the actions apart in {count:,} or more states, because their values "
            f"differ too little; {remedy}change gamma, or bring the rewards nearer",
            PrecisionWarning,
            stacklevel=3,
        )


def _with_rounding(problem: Problem, shared: tuple[Support, Discount, Accuracy]) -> tuple[Array, Array, Array]:
    (support, discount, accuracy), wide = shared, jnp.zeros((), problem.reward.dtype)
    equation = Equation(support, problem.probability, problem.reward, None, discount)
    q = jnp.where(problem.terminal[:, None], 0, bellman.solve(equation, accuracy._replace(like=wide)).q)
    best = bellman.best_actions(q)
    along = equation._replace(reward=jnp.abs(q), policy=best / best.sum(axis=1, keepdims=True))
    lost = 2 * unit(accuracy.like) * jnp.abs(bellman.solve(along, Accuracy(None, 0.01, wide)).q)
    own = 2 * unit(accuracy.like) * jnp.abs(q) + discount.complement * lost
    return cast((q, own, own + lost), accuracy.like.dtype)


def _best_episodes(pool: Tasks, horizon: int, restart: bool) -> tuple[Array, Array]:
    like = Accuracy.of(None).like
    with jax.enable_x64(True):
        batch, support, discount = problems(pool)
        return map_problems(_backward_induction, batch, (support, discount, np.int32(horizon), np.bool_(restart), like))


def _backward_induction(problem: Problem, shared: tuple[Support, Discount, Array, Array, Array]) -> tuple[Array, Array]:
    """Also returns the number of blurred states, if an episode may start among them."""
    support, discount, horizon, restart, like = shared
    equation = Equation(support, problem.probability, problem.reward, None, discount)

    def one_more_step(values: Array) -> Array:
        return equation.backup(jnp.where(problem.terminal, restart * (problem.start * values).sum(), values))

    step = jax.checkpoint(lambda _, values: one_more_step(values).max(axis=1))
    q = one_more_step(jax.lax.fori_loop(1, horizon, step, jnp.zeros_like(problem.start)))
    blurred, clear = _blurred(jax.lax.stop_gradient(q), like)
    best = (problem.start * jnp.where(problem.terminal, 0, q.max(axis=1))).sum()
    return best.astype(like.dtype), blurred.sum(dtype=np.int32) * (~clear & (problem.start > 0)).any()


def _returns(horizon: int, restart: bool, like: Array, batch: Problem, support: Support, discount: Discount) -> Array:
    return jax.vmap(lambda problem: _backward_induction(problem, (support, discount, horizon, restart, like))[0])(batch)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def _wide_returns(horizon: int, restart: bool, batch: Problem, support: Support, discount: Discount) -> Array:
    like = jnp.zeros((), batch.reward.dtype)
    with jax.enable_x64(True):
        batch = cast(batch, jnp.float64)._replace(probability=wide_distribution(batch.probability, 1))
        return _returns(horizon, restart, like, batch, support, discount.wide())


@_wide_returns.defjvp
def _derivative_of_returns(horizon: int, restart: bool, primals: Any, tangents: Any) -> tuple[Array, Array]:
    returns = _wide_returns(horizon, restart, *primals)
    return returns, jax.jvp(functools.partial(_returns, horizon, restart, returns), primals, tangents)[1]


_traced_returns = jax.jit(_wide_returns, static_argnums=(0, 1))
