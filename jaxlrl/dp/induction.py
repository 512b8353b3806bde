"""The Bellman solve over a horizon, for a known MDP: its error, and its derivatives."""

import functools
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlrl.arrays import ByStep, Like, Table, Values
from jaxlrl.dp import bellman
from jaxlrl.dp.bellman import Equation, Solution
from jaxlrl.dp.horizon import backward_induction, steps_ahead


def solve(horizon: int, equation: Equation, like: Like) -> Solution:
    """Returns Q [H, S, A] and V [H, S] in the type of `like`. Tables that a caller has traced are widened first."""
    if equation.discount.doubt is None:
        return bellman.rounded(_induce(horizon, equation), like.dtype)
    return _solve_traced(horizon, equation)[0]


def _induce(horizon: int, equation: Equation) -> Solution:
    q = backward_induction(lambda values, _: equation.backup(values), jnp.zeros_like(equation.reward[:, 0]), horizon)
    v, (gamma, _, doubt) = q.max(axis=-1), equation.discount
    each_step = (equation.rounding + (0 if doubt is None else 2 * doubt)) * jnp.abs(v).max()
    return Solution(q, v, each_step * steps_ahead(gamma, horizon)[0])


@functools.partial(jax.custom_jvp, nondiff_argnums=(0,))
def _solve_traced(horizon: int, equation: Equation) -> tuple[Solution, ByStep]:
    dtype = equation.reward.dtype
    with jax.enable_x64(True):
        solution = _induce(horizon, equation.wide())
        return bellman.rounded(solution, dtype), bellman.even_mix(solution.q, dtype)


@_solve_traced.defjvp
def _derivative(horizon: int, primals: tuple[Equation], tangents: tuple[Equation]) -> tuple[Any, Any]:
    """That of the values of the best policy, which float64 has chosen."""
    solution, best = _solve_traced(horizon, *primals)

    def following_best(equation: Equation) -> tuple[ByStep, Float[Array, "H S"]]:
        def one_step_back(values: Values, policy: Table) -> tuple[Values, tuple[Table, Values]]:
            q = equation.backup(values)
            values = (policy * q).sum(axis=1)
            return values, (q, values)

        last = jnp.zeros_like(equation.reward[:, 0])
        return jax.lax.scan(jax.checkpoint(one_step_back), last, jax.lax.stop_gradient(best), reverse=True)[1]

    dq, dv = jax.jvp(following_best, primals, tangents)[1]
    return (solution, best), (Solution(dq, dv, jnp.zeros_like(solution.error)), jnp.zeros_like(best))
