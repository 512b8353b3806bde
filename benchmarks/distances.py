"""Equations 3, 7 and 8 of the Lipschitz paper, against the same equations on dense arrays in plain JAX."""

import jax
import jax.numpy as jnp
import numpy as np

from benchmarks.harness import agreeing, main, measure
from benchmarks.planning import dense_value_iteration, expect, plain_iteration
from jaxlrl import distances, envs

GAMMA, EPSILON, TOL = 0.9, 0.01, 0.01


@jax.jit
def dense_eq3(transitions, rewards):
    """Returns the largest Delta between every two tasks."""
    weights = GAMMA * dense_value_iteration(transitions, rewards, GAMMA, TOL)

    def directed(t, r, other_t, other_r, weights):
        gap = jnp.abs(r - other_r) + expect(jnp.abs(t - other_t), weights)
        return plain_iteration(lambda d: gap + GAMMA * expect(t, d.max(axis=1)), gap, GAMMA, TOL)

    to_all = jax.vmap(directed, (None, None, 0, 0, 0))
    d = jax.vmap(to_all, (0, 0, None, None, None))(transitions, rewards, transitions, rewards, weights)
    return jnp.minimum(d, d.swapaxes(0, 1)).max(axis=(2, 3))


@jax.jit
def dense_eq7(one, other, values):
    weights = GAMMA * values
    slack = EPSILON * (1 + weights.max())

    def to_farthest(t, r, _):
        return jnp.maximum(r, 1 - r) + expect(t, weights) + (weights * (1 - 2 * t)).max(axis=-1) + slack

    both = jnp.abs(one[1] - other[1]) + expect(jnp.abs(one[0] - other[0]), weights) + 2 * slack
    neither = 1 + jax.lax.top_k(weights, 2)[0].sum()
    return jnp.where(
        one[2], jnp.where(other[2], both, to_farthest(*one)), jnp.where(other[2], to_farthest(*other), neither)
    )


@jax.jit
@jax.vmap
def dense_eq8(gap, transitions, known):
    def backup(d):
        return gap + GAMMA * jnp.where(known, expect(transitions, d.max(axis=1)) + EPSILON * d.max(), d.max())

    rate = GAMMA * (1 + EPSILON)
    return plain_iteration(backup, jnp.full_like(gap, gap.max() / (1 - rate)), rate, TOL)


def eq8(pairs, size, share_known, scaling=None):
    rng, pool = np.random.default_rng(0), envs.tight(size=size, pool_size=pairs)
    shape = (pairs, pool.num_states, pool.num_actions)
    arrays = rng.random(shape, np.float32), pool.transitions.astype(np.float32), rng.random(shape) < share_known
    on_device = jax.device_put(arrays)
    return measure(
        f"Eq. 8, {pairs} pairs of {size} x {size} grids, {share_known:.0%} known",
        lambda: distances.dissimilarity_bound(*on_device, gamma=GAMMA, epsilon=EPSILON, tol=TOL),
        {"vmap": lambda: dense_eq8(*on_device)},
        agreeing(TOL / 8, np.asarray),
        scaling,
    )


def rows(pairs=1024, size=11, tasks=16):
    pool, rng = envs.tight(size=size, pool_size=tasks), np.random.default_rng(0)
    dense = jnp.asarray(pool.transitions, jnp.float32), jnp.asarray(pool.rewards, jnp.float32)
    peers, check = {"vmap": lambda: dense_eq3(*dense)}, agreeing(0.03, np.asarray)
    yield measure(f"Eq. 3, all pairs of {tasks} grids", lambda: distances.pairwise(pool, TOL), peers, check)

    arrays = [(mdp.transitions, mdp.rewards, rng.random(mdp.rewards.shape) < 0.7) for mdp in (pool[0], pool[1])]
    models, values = [distances.Model.from_arrays(*x) for x in arrays], 10 * rng.random(pool.num_states)
    on_device = jax.device_put((*arrays, values))
    yield measure(
        "Eq. 7, one pair of grids",
        lambda: distances.model_distance_bound(*models, values, gamma=GAMMA, epsilon=EPSILON),
        {"dense": lambda: dense_eq7(*on_device)},
        agreeing(1e-5, np.asarray),
    )
    for share_known in (0.7, 1.0):
        yield eq8(pairs, size, share_known)


if __name__ == "__main__":
    main(rows)
