"""The Bellman solve at gamma 1, and its derivatives. It runs on the host, also under a caller's `jit` or `vmap`."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp import bellman
from jaxlrl.dp.bellman import Equation, Solution
from jaxlrl.dp.choices import Choices, matrix
from jaxlrl.dp.policy_iteration import Chain, Unsolvable
from jaxlrl.dp.precision import unit
from jaxlrl.dp.total import best_total


def solve_on_host(equation: Equation, size: Array, terminal: Array, dtype: Any) -> tuple[Solution, Array, Array]:
    """Returns the solution, an even mix of the best actions, and the [S] mask of states where those may never end.

    Args:
        size: [S, A] the mean size of the rewards behind each mean reward.
    """
    if equation.discount.gamma != 1:
        raise Unsolvable("these tables were built with a gamma of 1; build them anew for another")
    pairs, shape = Choices.of(equation.support, equation.probability, equation.reward), equation.reward.shape
    choices, size = pairs, np.asarray(size, np.float64).ravel()
    if equation.policy is not None:
        choices, size = _following(equation.policy, pairs), equation.values(size.reshape(shape))
    total = best_total(choices, size, float(equation.discount.doubt or 4 * unit(np.float64)))
    q = (pairs.reward + pairs.moves @ total.values).reshape(shape)
    solution = Solution(q, total.values, np.float64(total.error))
    solution = solution._replace(error=bellman.error_in(solution, dtype))
    best = total.best.reshape(shape[0], -1) * np.ones(shape)
    endless = total.looping.reshape(shape[0], -1).any(axis=1) & ~terminal
    return jax.tree.map(lambda x: np.asarray(x, dtype), (solution, best / best.sum(axis=1, keepdims=True), endless))


@jax.custom_jvp
def solve(equation: Equation, size: Array, terminal: Array) -> tuple[Solution, Array, Array]:
    """`solve_on_host` for tables that JAX may have traced. Where it can raise no error, it returns NaN."""
    like = equation.reward
    shapes = Solution(like, like[:, 0], like[0, 0]), like, like[:, 0]
    return _call(functools.partial(solve_on_host, dtype=like.dtype), shapes, equation, size, terminal)


@solve.defjvp
def _derivative(primals: tuple[Equation, Array, Array], tangents: tuple[Any, ...]) -> tuple[Any, Any]:
    (equation, _, terminal), found = primals, solve(*primals)
    best, endless = jax.lax.stop_gradient(found[1:])
    if not arguments.is_traced(endless) and endless.any():
        fault = f"in state {endless.argmax()}, a loop that never ends is as good as anything else"
        raise ValueError(f"at gamma 1 these values have no derivative: {fault}; use a gamma below 1, or a horizon")

    def inverse(followed: Equation, transposed: bool, target: Array) -> Array:
        def on_host(equation: Equation, terminal: Array, target: Array) -> Array:
            chain = _following(equation.policy, Choices.of(equation.support, equation.probability, equation.reward))
            chain.moves.data[terminal[chain.rows]] = 0
            factors = Chain(chain._replace(ending=terminal * 1.0)).factors
            return factors.solve(target.astype(np.float64), "T" if transposed else "N").astype(target.dtype)

        return _call(on_host, target, *jax.lax.stop_gradient((followed, terminal)), target)

    dq, dv = bellman.change_of(equation, tangents[0], found[0].v, best, inverse, ~terminal)
    unless_endless = jnp.where(endless.any(), jnp.nan, 1).astype(dv.dtype)
    changes = Solution(dq * unless_endless, dv * unless_endless, jnp.zeros_like(found[0].error))
    return found, (changes, jnp.zeros_like(best), jnp.zeros_like(endless))


def _following(policy: Array, pairs: Choices) -> Choices:
    """Returns one choice for each state: the mix of its pairs under `policy` [S, A]."""
    weights, states = np.asarray(policy, np.float64), pairs.nodes
    weights = (weights / weights.sum(axis=1, keepdims=True)).ravel()
    taken = np.flatnonzero(weights)
    mix = matrix(weights[taken], pairs.owner[taken], taken, (states, len(weights)))
    return Choices(np.arange(states), mix @ pairs.moves, np.zeros(states), mix @ pairs.reward)


def _call(function: Callable[..., Any], like: Any, *args: Any) -> Any:
    """Calls a NumPy function, whose results have the shapes and the float type of `like`."""
    if not arguments.is_traced(args):
        return jax.tree.map(jnp.asarray, function(*jax.tree.map(np.asarray, args)))
    leaves, tree = jax.tree.flatten(jax.tree.map(jnp.asarray, args))
    types, shapes = [x.dtype for x in leaves], jax.tree.map(lambda x: jax.ShapeDtypeStruct(x.shape, x.dtype), like)

    def guarded(*given: Array) -> Any:
        arrays = [np.array(x).view(dtype)[..., 0] for x, dtype in zip(given, types, strict=True)]
        found = jax.tree.map(lambda x: np.full(x.shape, np.nan, x.dtype), shapes)
        with contextlib.suppress(Unsolvable), np.errstate(all="ignore"):
            if all(np.isfinite(x).all() for x in arrays):
                found = function(*jax.tree.unflatten(tree, arrays))
        return jax.tree.map(lambda x: np.ascontiguousarray(x[..., None]).view(np.uint8), found)

    # Arrays travel as bytes, since the callback may run in a thread that has float64 off.
    sent = [(x.astype(np.uint8) if x.dtype == bool else x)[..., None].view(np.uint8) for x in leaves]
    as_bytes = jax.tree.map(lambda x: jax.ShapeDtypeStruct((*x.shape, x.dtype.itemsize), np.uint8), shapes)
    found = jax.pure_callback(guarded, as_bytes, *sent, vmap_method="sequential")
    return jax.tree.map(lambda x, shape: x.view(shape.dtype)[..., 0], found, shapes)
