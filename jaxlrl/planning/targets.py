"""What a run is measured against. Each result is a NumPy array with a leading axis M."""

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arrays import Flag, Index, Like, Number, Scalar, Table
from jaxlrl.compilation import map_problems
from jaxlrl.dp import bellman
from jaxlrl.dp.bellman import Accuracy, Equation
from jaxlrl.dp.choices import Choices
from jaxlrl.dp.gain import best_gain_from
from jaxlrl.dp.horizon import first_step
from jaxlrl.dp.precision import Discount, cast, unit
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.planning.blur import warn_of
from jaxlrl.planning.episodes import best_episodes, on_arrival
from jaxlrl.planning.inputs import Problem, problems
from jaxlrl.tasks import Tasks


def returns_to_reach(pool: Tasks, horizon: int, restart: bool) -> np.ndarray:
    """Returns `optimal_return` for a run, and warns if its agents' precision cannot show them where to go."""
    returns, blurred = _episodes(pool, horizon, restart, pool.discounted)
    # Without a discount, actions are nearly equal when there is time to spare, and then any of them will do.
    if pool.discounted:
        warn_of(blurred)
    return returns


def rewards_to_reach(pool: Tasks, horizon: int, restart: bool) -> np.ndarray:
    """Returns the highest expected sum of an episode's rewards, with no discount."""
    return _episodes(pool, horizon, restart, False)[0]


def best_gain(pool: Tasks) -> np.ndarray:
    """Returns the best long-run reward per step from the start. A step into a terminal state lands at the start."""
    if "gain" not in pool.cache:
        pool.cache["gain"] = np.array([_gain(mdp) for mdp in pool])
    return pool.cache["gain"].astype(arguments.float_type())


def optimal_q_and_rounding(
    pool: Tasks, horizon: int | None = None, restart: bool = False
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Returns three [M, S, A] tables: Q*, its own rounding, and what an iteration in the same precision may lose.

    Each backup rounds by a share of the value, so the last is that share of the values along the best path.

    Args:
        horizon: if given, Q* is that of the first of so many steps, and gamma may be 1.
        restart: with a horizon, whether a terminal state leads back to the start.
    """
    if horizon is None:
        pool.require_discount("a table of Q* with no horizon")
    solve, steps = (
        (_for_ever, None)
        if horizon is None
        else (_first_step, (np.int32(arguments.integer("horizon", horizon)), np.bool_(restart)))
    )
    accuracy = Accuracy.of(None)
    with jax.enable_x64(True):
        batch, support, discount = problems(pool)
        return jax.device_get(map_problems(solve, batch, (support, discount, accuracy, steps)))


def _episodes(pool: Tasks, horizon: int, restart: bool, discounted: bool) -> tuple[np.ndarray, np.ndarray]:
    if (key := ("optimal", horizon, restart, discounted, arguments.float_type())) not in pool.cache:
        pool.cache[key] = jax.device_get(best_episodes(pool, horizon, restart, discounted=discounted))
    return pool.cache[key]


def _gain(mdp: MDP) -> float:
    choices = Choices.of(mdp.support, mdp.probability, mdp.mean_payoff)
    return best_gain_from(choices, np.asarray(mdp.start, np.float64), np.asarray(mdp.terminal))


def _for_ever(problem: Problem, shared: tuple[Support, Discount, Accuracy, None]) -> tuple[Table, Table, Table]:
    (support, discount, accuracy, _), wide = shared, jnp.zeros((), problem.reward.dtype)
    equation = Equation(support, problem.probability, problem.reward, None, discount)
    q = jnp.where(problem.terminal[:, None], 0, bellman.solve(equation, accuracy._replace(like=wide)).q)
    along = jnp.abs(bellman.solve(_along_best_path(equation, q), Accuracy(None, 0.01, wide)).q)
    return _with_rounding(q, along, discount.complement, accuracy.like)


def _first_step(
    problem: Problem, shared: tuple[Support, Discount, Accuracy, tuple[Index, Flag]]
) -> tuple[Table, Table, Table]:
    support, discount, accuracy, (horizon, restart) = shared
    equation = Equation(support, problem.probability, problem.reward, None, discount)

    def one_more_step(later: tuple[Table, Table, Scalar]) -> tuple[Table, Table, Scalar]:
        q, along, steps = later
        sizes = _along_best_path(equation, q).values(along)
        q = equation.backup(on_arrival(problem, equation.values(q), restart))
        return q, _along_best_path(equation, q).backup(on_arrival(problem, sizes, restart)), 1 + discount.gamma * steps

    nothing = jnp.zeros_like(problem.reward)
    q, along, steps = first_step(one_more_step, (nothing, nothing, nothing[0, 0]), horizon)
    return _with_rounding(jnp.where(problem.terminal[:, None], 0, q), along, 1 / steps, accuracy.like)


def _along_best_path(equation: Equation, q: Table) -> Equation:
    """Returns the equation whose values add up the sizes of `q` along its best actions."""
    return equation._replace(reward=jnp.abs(q), policy=bellman.even_mix(q, q.dtype))


def _with_rounding(q: Table, along: Table, one_step: Number, like: Like) -> tuple[Table, Table, Table]:
    """`one_step` is the share of the sum `along` that falls to a single step."""
    lost = 2 * unit(like) * along
    own = 2 * unit(like) * jnp.abs(q) + one_step * lost
    return cast((q, own, own + lost), like.dtype)
