"""Distances between fully known MDPs, from Section 3 and Appendix D of the Lipschitz paper.

The paper weighs by V*, with rewards in [0, 1]. Here the weight is V* - Vmin, which is the same there and stays valid
for rewards of any sign. Every bound includes the error of its solves, so it errs upwards.
"""

from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments, planning
from jaxlrl.arguments import Array
from jaxlrl.distances import equations
from jaxlrl.dp.compilation import map_problems
from jaxlrl.dp.model import Model
from jaxlrl.dp.solver import bellman_solve
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks, as_pool


def model_distance(mdp: MDP, other: MDP, weights: Any = None) -> Array:
    """Returns D_f of Eq. 1, [S, A], for f = `weights` [S]. By default f is gamma V* of `other`, as in Eq. 3."""
    pool = Tasks.from_mdps([mdp, other])
    weights = _weights(pool, planning.DEFAULT_TOL)[1] if weights is None else arguments.array("weights", weights)
    if weights.shape != (pool.num_states,) or (not arguments.is_traced(weights) and weights.min() < 0):
        raise ValueError(f"weights must be {pool.num_states} numbers, one for each state, none of them negative")
    batch, support, _ = planning.problems(pool)
    return _eq1(support, batch, 0, 1, weights)


def dissimilarity(mdp: MDP, other: MDP, tol: float = planning.DEFAULT_TOL) -> Array:
    """Returns d of Eq. 3, [S, A]: Eq. 1 weighted by the values of `other`, and carried forward by `mdp`."""
    return _ordered_pairs(Tasks.from_mdps([mdp, other]), [(0, 1)], None, tol)[0]


def local(mdp: MDP, other: MDP, tol: float = planning.DEFAULT_TOL) -> Array:
    """Returns Delta of Prop. 1, [S, A], which bounds |Q* - Q*'|. It does not obey the triangle inequality."""
    return _ordered_pairs(Tasks.from_mdps([mdp, other]), [(0, 1), (1, 0)], None, tol).min(axis=0)


def value_bound(mdp: MDP, other: MDP, tol: float = planning.DEFAULT_TOL) -> Array:
    """Returns the bound [S] of Appendix D on |V* - V*'|."""
    return local(mdp, other, tol).max(axis=1)


def policy_bound(policy: Any, mdp: MDP, other: MDP, tol: float = planning.DEFAULT_TOL) -> Array:
    """Returns the bound [S] of Appendix D on the gap between the values of one `policy` in the two MDPs."""
    policy = planning.as_policy(policy, mdp)
    directed = _ordered_pairs(Tasks.from_mdps([mdp, other]), [(0, 1), (1, 0)], policy, tol)
    return (directed * policy).sum(axis=-1).min(axis=0)


def global_bound(mdp: MDP, other: MDP) -> Array:
    """Returns the bound of Prop. 2: one number above |Q* - Q*'| at every pair."""
    return jnp.minimum(model_distance(mdp, other).max(), model_distance(other, mdp).max()) / (1 - mdp.gamma)


def pairwise(tasks: Tasks, tol: float = planning.DEFAULT_TOL) -> Array:
    """Returns [M, M]: the largest Delta between every two tasks of a pool."""
    pool = as_pool(tasks)
    count = len(pool)
    directed = _ordered_pairs(pool, list(np.ndindex(count, count)), None, tol).reshape(count, count, -1)
    return jnp.minimum(directed, directed.swapaxes(0, 1)).max(axis=-1)


def d_max(tasks: Tasks, *, per_pair: bool = False) -> Array:
    """Returns the smallest valid prior for the Lipschitz bound: the largest `model_distance` within the pool.

    With `per_pair` it is the [S, A] table of Section 4.3, and otherwise that table's maximum.
    """
    pool = as_pool(tasks)
    batch, support, _ = planning.problems(pool)
    table = _largest_distances(support, batch, _weights(pool, planning.DEFAULT_TOL))
    return table if per_pair else table.max()


def d_plus(tasks: Tasks, *, per_pair: bool = False) -> Array:
    """Returns the smallest valid prior for the backup bound: the largest R - R' + gamma (T - T').V* within the pool.

    It is signed, so changes of the transitions between states of like value cancel. It never exceeds `d_max`.
    """
    batch, support, discount = planning.problems(tasks)
    table = _largest_gains(support, batch, planning.value_iteration(as_pool(tasks)).v, discount.gamma)
    return table if per_pair else table.max()


def _model(support: Support, batch: planning.Problem, i: Array) -> Model:
    return Model(support, batch.probability[i], batch.reward[i], True)


def _weights(pool: Tasks, tol: float) -> Array:
    _, v, error = planning.value_iteration(pool, tol)
    return equations.Scale(pool.gamma, 0.0, *pool.reward_bounds).weights(v + error[:, None])


@jax.jit
def _eq1(support: Support, batch: planning.Problem, i: Array, j: Array, weights: Array) -> Array:
    return equations.model_distance(_model(support, batch, i), _model(support, batch, j), weights)


def _ordered_pairs(pool: Tasks, pairs: list[Any], policy: Array | None, tol: float) -> Array:
    batch, support, discount = planning.problems(pool)
    return map_problems(_eq3, np.array(pairs, np.int32), (support, batch, _weights(pool, tol), policy, discount, tol))


def _eq3(pair: Array, shared: tuple[Any, ...]) -> Array:
    support, batch, weights, policy, discount, tol = shared
    i, j = pair
    gap = _eq1(support, batch, i, j, weights[j])
    solution = bellman_solve(support, batch.probability[i], gap, policy, discount, tol)
    return solution.q + solution.error


@jax.jit
def _largest_distances(support: Support, batch: planning.Problem, weights: Array) -> Array:
    tasks = jnp.arange(len(weights))
    farthest_from = jax.vmap(_eq1, in_axes=(None, None, 0, None, None))
    return jax.lax.map(lambda j: farthest_from(support, batch, tasks, j, weights[j]).max(axis=0), tasks).max(axis=0)


@jax.jit
def _largest_gains(support: Support, batch: planning.Problem, values: Array, gamma: Array) -> Array:
    tasks = jnp.arange(len(values))

    def gain_over_worst(i: Array) -> Array:
        backups = jax.vmap(lambda j: _model(support, batch, j).backup(values[i], gamma))(tasks)
        return backups[i] - backups.min(axis=0)

    return jax.lax.map(gain_over_worst, tasks).max(axis=0)
