"""The Bellman solve for a known MDP: its certified error, and its derivatives."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import chex
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Bool, Float

from jaxlrl import arguments
from jaxlrl.arrays import BySlot, Either, Like, Number, Scalar, StateMask, Table, Values
from jaxlrl.dp import solver
from jaxlrl.dp.precision import Discount, cast, unit, wide_distribution
from jaxlrl.dp.support import Support

TIE = 2.0**-40
"""Float64 values that differ by less than this share are equal. It leaves room for rounding along a long path."""
_PENALTY = 1024  # An entry of Q this many times the largest value is left out of the error.


class Solution(NamedTuple):
    """Action values `q` [S, A], state values `v` [S], and `error`, a bound on the distance of both from the exact ones.

    Over a horizon, `q` is [H, S, A] and `v` is [H, S]. A penalty in `q` that dwarfs every value, such as -1e10, may be
    off by its own rounding as well.
    """

    q: arguments.Array
    v: arguments.Array
    error: arguments.Array


class Accuracy(NamedTuple):
    """The error that a solve allows each value: `absolute`, or else `relative` times its size."""

    absolute: Number | None
    relative: Number | None
    like: Like
    """A number of the type that the solution should have."""

    @staticmethod
    def of(tol: Number | None) -> "Accuracy":
        """Returns an absolute `tol` or, for None, all that JAX's current precision can show."""
        like = np.zeros((), arguments.float_type())
        return Accuracy(tol, unit(like) if tol is None else None, like)


class Equation(NamedTuple):
    """Q = R + gamma T.V, where V is the maximum of Q or, given a `policy` [S, A], its mean."""

    support: Support
    probability: BySlot
    reward: Table
    policy: Table | None
    discount: Discount

    def backup(self, values: Values) -> Table:
        return self.reward + self.discount.gamma * self.support.expect(self.probability, values)

    def values(self, q: Table) -> Values:
        return q.max(axis=1) if self.policy is None else (self.policy * q).sum(axis=1)

    def step(self, values: Values) -> Values:
        """Returns the mean of `values` one step on."""
        return self.values(self.support.expect(self.probability, values))

    @property
    def rounding(self) -> float:
        """The relative error of one backup. That of a sum of K terms grows like sqrt(K)."""
        return (6 + math.sqrt(len(self.probability))) * unit(self.reward)

    def wide(self) -> "Equation":
        policy = None if self.policy is None else wide_distribution(self.policy, 1)
        reward = jnp.asarray(self.reward, jnp.float64)
        return Equation(self.support, wide_distribution(self.probability, 0), reward, policy, self.discount.wide())


def solve(equation: Equation, accuracy: Accuracy) -> Solution:
    """Solves in the precision of the tables; or, if a caller has traced them, in float64 and with derivatives."""
    if equation.discount.doubt is None:
        return rounded(_iterate(equation, accuracy), accuracy.like.dtype)
    return _solve_traced(equation, accuracy)[0]


def rounded(solution: Solution, dtype: Any) -> Solution:
    """Returns the solution in `dtype`, with that rounding added to its error."""
    return cast(solution._replace(error=error_in(solution, dtype)), dtype)


def error_in(solution: Solution, dtype: Any) -> Scalar:
    """Returns the error that the solution has once it is rounded to `dtype`."""
    (q, v, error), numpy = solution, arguments.numpy_for(solution)
    top = abs(v).max()
    size = numpy.maximum(top, numpy.where(abs(q) <= _PENALTY * top, abs(q), 0).max())
    return error + 2 * unit(dtype) * (size + error) + 4 * unit(q) * size


def best_actions(q: Float[Either, "... A"]) -> Bool[Either, "... A"]:
    """Returns a mask of the actions that float64 cannot tell from the best."""
    best = q.max(axis=-1, keepdims=True)
    return q >= best - TIE * abs(best)


def even_mix(q: Float[Array, "... A"], dtype: Any) -> Float[Array, "... A"]:
    """Returns the policy that splits each state evenly among its best actions."""
    best = best_actions(q).astype(dtype)
    return best / best.sum(axis=-1, keepdims=True)


def _iterate(equation: Equation, accuracy: Accuracy) -> Solution:
    """Sweeps until all values change by the same amount c, within their tolerances.

    All later sweeps would then add gamma c / (1 - gamma) to each, and the change of any other state brackets the
    fixed point (MacQueen's bounds). So the iteration ends as soon as the chain has mixed. Where c can be 0 it is,
    since a common offset would drown the small values far from a goal.
    """
    support, probability, reward, policy, (gamma, complement, doubt) = equation
    chex.assert_shape(probability, (None, *reward.shape))
    rounding = equation.rounding
    earned = jnp.abs(reward.max(axis=1)) if policy is None else equation.values(jnp.abs(reward))
    share, largest = complement / jnp.maximum(gamma, 2**-20), earned.max()
    absolute, relative = (0 if x is None else x for x in accuracy[:2])
    # What rounding is likely to leave of the tolerance.
    budget = jnp.maximum(0.95 * absolute - 1.25 * rounding * largest / complement**2, absolute / 4)
    floor, slope = share * budget + unit(reward) * earned, share * relative + 2 * unit(reward)

    def common_change(values: Values, new: Values) -> tuple[Scalar, Scalar]:
        """Returns the range of the amounts c that suit all states. It is empty while they differ too much."""
        room = floor + slope * jnp.abs(new)
        return (new - values - room).max(), (new - values + room).min()

    # Where all actions of a state share their successors, a policy is an MDP with one action, and cheaper to sweep.
    swept = equation
    if policy is not None and (support.successor is None or support.successor.shape[2] == 1):
        weights, gain = ((x * policy).sum(axis=-1, keepdims=True) for x in (probability, reward))
        swept = Equation(support, weights, gain, None, equation.discount)

    def sweep(carry: tuple[Values, Table, Values]) -> tuple[tuple[Values, Table, Values], Scalar, float]:
        q = swept.backup(carry[0])
        new = swept.values(q)
        low, high = common_change(carry[0], new)
        return (new, q, carry[0]), low - high, 0.0

    first = equation.values(reward)
    v, q, values = solver.iterate(sweep, (first, swept.reward, first), gamma, largest)
    change, (low, high) = v - values, common_change(values, v)
    common = jnp.clip(jnp.clip(0, change.min(), change.max()), jnp.minimum(low, high), jnp.maximum(low, high))
    offset, size = gamma / complement * common, jnp.maximum(jnp.abs(v), jnp.abs(values)).max()
    noise = rounding * (size if policy is None else jnp.maximum(size, largest))
    if doubt is not None:
        noise += doubt * jnp.maximum(jnp.abs(v + offset), 0 if policy is None else earned).max()
    error = (gamma * jnp.abs(change - common).max() + noise) / complement + 4 * unit(reward) * jnp.abs(offset)
    return Solution((q if swept is equation else equation.backup(values)) + offset, v + offset, error)


@jax.custom_jvp
def _solve_traced(equation: Equation, accuracy: Accuracy) -> tuple[Solution, Table]:
    """Returns the solution, and an even mix of the best actions."""
    dtype = accuracy.like.dtype
    with jax.enable_x64(True):
        wide = equation.wide()
        # A traced gamma may turn out to be 1, where sweeps need not end. NaN ends them at once.
        wide = wide._replace(reward=jnp.where(wide.discount.complement > 0, wide.reward, jnp.nan))
        solution = _iterate(wide, cast(accuracy, jnp.float64))
        return rounded(solution, dtype), even_mix(solution.q, dtype)


@_solve_traced.defjvp
def _implicit_derivative(primals: tuple[Equation, Accuracy], tangents: tuple[Equation, Accuracy]) -> tuple[Any, Any]:
    (equation, accuracy), (solution, best) = primals, _solve_traced(*primals)

    def inverse(followed: Equation, transposed: bool, target: Values) -> Values:
        with jax.enable_x64(True):
            wide, first = followed.wide(), target.astype(jnp.float64)

            def move(term: Values) -> Values:
                return jax.vjp(wide.step, term)[1](term)[0] if transposed else wide.step(term)

            return solver.discounted_series(move, first, *wide.discount[:2], unit(accuracy.like)).astype(target.dtype)

    dq, dv = change_of(equation, tangents[0], solution.v, jax.lax.stop_gradient(best), inverse)
    return (solution, best), (Solution(dq, dv, jnp.zeros_like(solution.error)), jnp.zeros_like(best))


def change_of(
    equation: Equation,
    tangent: Equation,
    v: Values,
    best: Table,
    inverse: Callable[..., Values],
    live: StateMask | bool = True,
) -> tuple[Table, Values]:
    """Returns dQ and dV by the implicit function theorem: dV = (I - gamma P)^-1 times the change of one backup.

    Args:
        best: the policy to follow, unless the equation has one.
        inverse: given the equation of that policy, whether to transpose, and [S] numbers, applies (I - gamma P)^-1.
        live: [S] mask of the states whose values may change.
    """

    def followed(equation: Equation) -> Equation:
        return equation._replace(policy=best) if equation.policy is None else equation

    def one_backup(equation: Equation) -> tuple[Table, Values]:
        q = equation.backup(v)
        return q, live * followed(equation).values(q)

    chain, gamma = followed(equation), equation.discount.gamma
    direct_q, direct_v = jax.jvp(one_backup, (equation,), (tangent,))[1]
    solvers = (lambda _, x: inverse(chain, False, x)), (lambda _, x: inverse(chain, True, x))
    dv = jax.lax.custom_linear_solve(lambda x: x - gamma * live * chain.step(x), direct_v, *solvers)
    return direct_q + gamma * equation.support.expect(equation.probability, dv), dv
