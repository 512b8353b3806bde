"""Value iteration and policy evaluation, against plain dense vmap and QuantEcon's quickest method."""

import time

import jax
import jax.numpy as jnp
import numpy as np
import scipy.sparse
from quantecon.markov import DiscreteDP

import jaxlrl as lrl
from benchmarks.harness import main, measure, within
from jaxlrl import envs
from jaxlrl.tasks import as_pool

HIGHEST = jax.lax.Precision.HIGHEST


def plain_iteration(backup, start, rate, tol):
    """Iterates until the usual bound on the error is at most `tol`."""

    def sweep(carry):
        new = backup(carry[0])
        return new, jnp.abs(new - carry[0]).max()

    return jax.lax.while_loop(lambda carry: rate * carry[1] > tol * (1 - rate), sweep, (start, jnp.inf))[0]


def expect(transitions, values):
    return jnp.matmul(transitions, values, precision=HIGHEST)


@jax.jit
def dense_value_iteration(transitions, rewards, gamma, tol):
    def one(t, r):
        return plain_iteration(lambda v: (r + gamma * expect(t, v)).max(axis=1), jnp.zeros(len(r)), gamma, tol)

    return jax.vmap(one)(transitions, rewards)


def problems(pool):
    """Returns each task for QuantEcon in both its formats."""
    pairs = np.divmod(np.arange(pool.num_states * pool.num_actions), pool.num_actions)
    tables = [(np.array(mdp.rewards), np.array(mdp.transitions, order="C")) for mdp in pool]
    sparse = [(r.ravel(), scipy.sparse.csr_matrix(t.reshape(r.size, -1))) for r, t in tables]
    return [DiscreteDP(*x, pool.gamma) for x in tables], [DiscreteDP(*x, pool.gamma, *pairs) for x in sparse]


def quickest_quantecon(formats, tol):
    """Tries each method and format on a few tasks. Its epsilon is twice the error of the values."""

    def solve(ddps, method):
        return np.array(
            [ddp.solve(method, epsilon=2 * tol, max_iter=10**6 if method != "pi" else 250).v for ddp in ddps]
        )

    def seconds(choice):
        begin = time.perf_counter()
        solve(choice[0][:3], choice[1])
        return time.perf_counter() - begin

    choices = [(ddps, method) for ddps in formats for method in ("mpi", "pi")]
    best = min(choices, key=lambda choice: min(seconds(choice), seconds(choice)))
    return lambda: solve(*best)


def value_iteration(work, tasks, tol=0.01, scaling=None):
    pool = as_pool(tasks)
    formats = problems(pool)
    exact = np.array([ddp.solve("mpi", epsilon=1e-8, max_iter=10**6).v for ddp in formats[1]])
    dense = jnp.asarray(pool.transitions, jnp.float32), jnp.asarray(pool.rewards, jnp.float32)
    peers = {
        "vmap": lambda: dense_value_iteration(*dense, pool.gamma, tol),
        "QuantEcon": quickest_quantecon(formats, tol),
    }
    check = within(exact, 1.1 * tol)  # The plain peer does not count its rounding.
    return measure(f"value iteration, {work}", lambda: lrl.value_iteration(tasks, tol).v, peers, check, scaling)


def policy_evaluation(work, pool, tol=0.01):
    policy, ddps = np.random.default_rng(0).integers(pool.num_actions, size=pool.num_states), problems(pool)[0]
    chosen = (slice(None), np.arange(pool.num_states), policy)
    dense = jnp.asarray(pool.transitions[chosen], jnp.float32), jnp.asarray(pool.rewards[chosen], jnp.float32)
    solve = jax.jit(jax.vmap(lambda t, r: jnp.linalg.solve(jnp.eye(len(r)) - pool.gamma * t, r)))
    peers = {
        "vmap": lambda: solve(*dense),
        "QuantEcon": lambda: np.array([ddp.evaluate_policy(policy) for ddp in ddps]),
    }
    check = within(peers["QuantEcon"](), tol)
    return measure(f"policy evaluation, {work}", lambda: lrl.policy_evaluation(policy, pool, tol).v, peers, check)


def renumbered(pool):
    """Returns the pool with its states shuffled."""
    order = np.random.default_rng(0).permutation(pool.num_states)
    tables = ((mdp.transitions[order][..., order], mdp.transition_rewards[order][..., order], mdp) for mdp in pool)
    return lrl.Tasks.from_mdps(lrl.MDP.from_arrays(t, r, mdp.gamma, mdp.start[order]) for t, r, mdp in tables)


def rows(grids=256, size=11, states=1000, actions=8, gammas=(0.9, 0.99)):
    for gamma in gammas:
        pool = envs.tight(size=size, pool_size=grids, gamma=gamma)
        yield value_iteration(f"{grids} grids, gamma {gamma}", pool)
        yield policy_evaluation(f"{grids} grids, gamma {gamma}", pool)
    yield value_iteration(
        f"dense, S {states}, A {actions}, gamma 0.99", envs.random_mdp(0, states, actions, None, 0.99)
    )
    yield value_iteration(f"{grids} grids, renumbered", renumbered(envs.tight(size=size, pool_size=grids)))
    yield value_iteration("one grid", envs.tight(size=size)[0])
    yield value_iteration("Taxi, gamma 0.99", envs.from_gymnasium(taxi(), 0.99))


def taxi():
    """Returns the id of Taxi, whose version depends on Gymnasium's."""
    import gymnasium

    return max(name for name in gymnasium.registry if name.startswith("Taxi-"))


if __name__ == "__main__":
    main(rows)
