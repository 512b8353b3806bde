"""Distances between fully known MDPs, from Section 3 and Appendix D of the Lipschitz paper.

The paper weighs by V*, with rewards in [0, 1]. Here the weight is V* - Vmin, which is the same there and stays valid
for rewards of any sign. Every bound includes the error of its solves, so it errs upwards. `tol` is the largest such
error; by default it is negligible at any scale.

At a pair that both MDPs forbid, a distance is 0. Where only one does, Q* differs by infinity and so does the distance.
The priors and the bounds on V* stay finite: they read a forbidden action as its state's first allowed one.
"""

from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, machine, planning
from jaxlrl.arguments import Array
from jaxlrl.compilation import map_problems
from jaxlrl.distances import equations
from jaxlrl.dp import bellman
from jaxlrl.dp.horizon import for_ever
from jaxlrl.dp.model import Model
from jaxlrl.dp.precision import unit
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tables import forbid
from jaxlrl.tasks import Tasks, as_pool

_BLOCK = 2**26  # `pairwise` solves for as many pairs of tasks at once as have this many transitions.


def model_distance(mdp: MDP, other: MDP, weights: Any = None) -> Array:
    """Returns D_f of Eq. 1, [S, A], for f = `weights` [S]. By default f is gamma V* of `other`, as in Eq. 3."""
    pool = Tasks.from_mdps([mdp, other])
    if weights is not None:
        weights = arguments.array("weights", weights)
        if weights.shape != (pool.num_states,) or (not arguments.is_traced(weights) and weights.min() < 0):
            raise ValueError(f"weights must be {pool.num_states} numbers, one for each state, none of them negative")

    def compute() -> tuple[Array, Array]:
        batch, support, _ = planning.problems(pool)
        return _eq1(support, batch, 0, 1, _weights(pool, None)[1] if weights is None else weights), 0

    return _at_allowed_pairs(_upper_bound(compute, pool, None, weights), pool.allowed)


def dissimilarity(mdp: MDP, other: MDP, tol: float | None = None) -> Array:
    """Returns d of Eq. 3, [S, A]: Eq. 1 weighted by the values of `other`, and carried forward by `mdp`."""
    pool = Tasks.from_mdps([mdp, other])
    return _at_allowed_pairs(_ordered_pairs(pool, [(0, 1)], None, tol)[0], pool.allowed)


def local(mdp: MDP, other: MDP, tol: float | None = None) -> Array:
    """Returns Delta of Prop. 1, [S, A], which bounds |Q* - Q*'|. It does not obey the triangle inequality."""
    pool = Tasks.from_mdps([mdp, other])
    return _at_allowed_pairs(_ordered_pairs(pool, [(0, 1), (1, 0)], None, tol).min(axis=0), pool.allowed)


def value_bound(mdp: MDP, other: MDP, tol: float | None = None) -> Array:
    """Returns the bound [S] of Appendix D on |V* - V*'|."""
    return _ordered_pairs(Tasks.from_mdps([mdp, other]), [(0, 1), (1, 0)], None, tol).min(axis=0).max(axis=1)


def policy_bound(policy: Any, mdp: MDP, other: MDP, tol: float | None = None) -> Array:
    """Returns the bound [S] of Appendix D on the gap between the values of one `policy` in the two MDPs."""
    pool = Tasks.from_mdps([mdp, other])
    policy = planning.as_policy(policy, pool)
    return (_ordered_pairs(pool, [(0, 1), (1, 0)], policy, tol) * policy).sum(axis=-1).min(axis=0)


def global_bound(mdp: MDP, other: MDP) -> Array:
    """Returns the bound of Prop. 2: one number above |Q* - Q*'| at every pair."""
    return for_ever(jnp.minimum(model_distance(mdp, other).max(), model_distance(other, mdp).max()), mdp.gamma)


def pairwise(tasks: Tasks, tol: float | None = None) -> Array:
    """Returns [M, M]: the largest Delta between every two tasks of a pool."""
    pool, tol = as_pool(tasks), planning.tolerance(tol)
    count, numpy = len(pool), arguments.numpy_for(pool, tol)
    machine.require(48 * count**2, f"the distances between {count:,} tasks need", "use fewer tasks")
    pairs = np.transpose(np.triu_indices(count, 1 if count > 1 else 0)).astype(np.int32)
    blocks = -(-len(pairs) // max(_BLOCK // pool.probability[0].size, 2))
    padded = np.resize(pairs, (blocks, -(-len(pairs) // blocks), 2))

    def compute() -> tuple[Array, Array]:
        shared = _shared(pool, None, tol)
        if numpy is np:
            found = [map_problems(_largest_delta, block, shared) for block in padded]
        else:
            found = [jax.lax.map(lambda block: map_problems(_largest_delta, block, shared), padded)]
        largest, error = (jnp.concatenate(pieces, axis=None)[: len(pairs)] for pieces in zip(*found, strict=True))
        return _symmetric(largest, pairs, count), error

    return _upper_bound(compute, pool, tol)


def d_max(tasks: Tasks, *, per_pair: bool = False) -> Array:
    """Returns the smallest valid prior for the Lipschitz bound: the largest `model_distance` within the pool.

    With `per_pair` it is the [S, A] table of Section 4.3, and otherwise that table's maximum.
    """
    pool = as_pool(tasks)

    def compute() -> tuple[Array, Array]:
        batch, support, _ = planning.problems(pool)
        return _largest_distances(support, batch, _weights(pool, None)), 0

    return _prior(_upper_bound(compute, pool, None), pool, per_pair)


def d_plus(tasks: Tasks, *, per_pair: bool = False) -> Array:
    """Returns the smallest valid prior for the backup bound: the largest R - R' + gamma (T - T').V* within the pool.

    It is signed, so changes of the transitions between states of like value cancel. It never exceeds `d_max`.
    """
    pool = as_pool(tasks)

    def compute() -> tuple[Array, Array]:
        batch, support, discount = planning.problems(pool)
        return _largest_gains(support, batch, planning.optimal_values(pool, None).v, discount.gamma), 0

    return _prior(_upper_bound(compute, pool, None), pool, per_pair)


def _upper_bound(compute: Callable[[], tuple[Array, Array]], pool: Tasks, tol: Any, *others: Any) -> Array:
    """Returns distances in the caller's precision, rounded upwards."""
    pool.require_discount("a distance between tasks")
    dtype = arguments.float_type()

    def narrowed() -> tuple[Array, Array]:
        distances, error = compute()
        return distances if distances.dtype == dtype else (distances * (1 + unit(dtype))).astype(dtype), error

    return planning.precisely(narrowed, pool, tol, *others)


def _at_allowed_pairs(distances: Array, allowed: Array | None) -> Array:
    """`allowed` is [2, S, A]."""
    return (
        distances if allowed is None else forbid(distances, allowed.all(axis=0), jnp.where(allowed.any(0), np.inf, 0))
    )


def _prior(table: Array, pool: Tasks, per_pair: bool) -> Array:
    table = forbid(table, None if pool.allowed is None else pool.allowed.any(axis=0), 0)
    return table if per_pair else table.max()


def _model(support: Support, batch: planning.Problem, i: Array) -> Model:
    return Model(support, batch.probability[i], batch.reward[i], jnp.bool_(True))


def _weights(pool: Tasks, tol: Any) -> Array:
    _, v, error = planning.optimal_values(pool, tol)
    return equations.Scale(pool.gamma, 0.0, *pool.reward_bounds).weights(v + jax.lax.stop_gradient(error)[:, None])


@jax.jit
def _eq1(support: Support, batch: planning.Problem, i: Array, j: Array, weights: Array) -> Array:
    return equations.model_distance(_model(support, batch, i), _model(support, batch, j), weights)


def _shared(pool: Tasks, policy: Array | None, tol: Any) -> tuple[Any, ...]:
    batch, support, discount = planning.problems(pool, arguments.is_traced(policy, tol))
    return support, batch, _weights(pool, tol), policy, discount, bellman.Accuracy.of(tol)


def _ordered_pairs(pool: Tasks, pairs: list[Any], policy: Array | None, tol: Any) -> Array:
    tol = planning.tolerance(tol)
    return _upper_bound(
        lambda: map_problems(_eq3, np.array(pairs, np.int32), _shared(pool, policy, tol)), pool, tol, policy
    )


def _eq3(pair: Array, shared: tuple[Any, ...]) -> tuple[Array, Array]:
    support, batch, weights, policy, discount, accuracy = shared
    i, j = pair
    gap = _eq1(support, batch, i, j, weights[j])
    q, _, error = bellman.solve(bellman.Equation(support, batch.probability[i], gap, policy, discount), accuracy)
    return q + error, error


def _largest_delta(pair: Array, shared: tuple[Any, ...]) -> tuple[Array, Array]:
    both, errors = jax.lax.map(lambda pair: _eq3(pair, shared), jnp.stack([pair, pair[::-1]]))
    allowed = None if shared[1].allowed is None else shared[1].allowed[pair]
    return _at_allowed_pairs(both.min(axis=0), allowed).max(), errors.max()


@jax.jit(static_argnums=2)
def _symmetric(entries: Array, pairs: Array, count: int) -> Array:
    upper = jnp.zeros((count, count), entries.dtype).at[pairs[:, 0], pairs[:, 1]].set(entries)
    return upper + upper.T


@jax.jit
def _largest_distances(support: Support, batch: planning.Problem, weights: Array) -> Array:
    return _largest_over_pairs(lambda i, j: _eq1(support, batch, i, j, weights[j]), batch)


@jax.jit
def _largest_gains(support: Support, batch: planning.Problem, values: Array, gamma: Array) -> Array:
    def gain(i: Array, j: Array) -> Array:
        moved = support.expect(batch.probability[j] - batch.probability[i], values[j])
        return batch.reward[j] - batch.reward[i] + gamma * moved

    return _largest_over_pairs(gain, batch)


def _largest_over_pairs(table: Callable[[Array, Array], Array], batch: planning.Problem) -> Array:
    tasks = jnp.arange(len(batch.reward))
    return jax.lax.map(lambda j: jax.vmap(table, (0, None))(tasks, j).max(axis=0), tasks).max(axis=0)
