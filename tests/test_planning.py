import itertools

import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, envs, value_iteration
from jaxlrl.dp.support import Support
from tests.cases import for_many_seeds, line, similar_tasks
from tests.reference import equations

MIXING = [[[0.6, 0.4]], [[0.4, 0.6]]]


@pytest.mark.parametrize(
    ("transitions", "rewards", "gamma", "values"),
    [
        (MIXING, [[0], [1]], 0.99, [49.376559, 50.623441]),
        (MIXING, [[0], [0]], 0.99, [0, 0]),
        ([[[1]]], [[1]], 0.999, [1000]),
        ([[[1]]], [[1]], 0.9999, [10000]),
        ([[[0, 1]], [[1, 0]]], [[1], [-1]], 0.99, [1 / 1.99, -1 / 1.99]),
        (MIXING, [[0], [1]], 0.0, [0, 1]),
    ],
)
def test_closed_forms_lie_within_the_reported_error(transitions, rewards, gamma, values):
    _, v, error = value_iteration(MDP.from_arrays(transitions, rewards, gamma), tol=1e-6)
    assert np.abs(np.float64(v) - values).max() <= error + 5e-7
    assert error <= 1e-5 * max(values) + 1e-3


def test_negative_rewards_and_a_terminal_state():
    mdp = MDP.from_arrays(np.eye(3)[[[1], [2], [2]]], [[-1], [-1], [0]], 0.9, terminal=[0, 0, 1])
    assert np.allclose(value_iteration(mdp).v, [-1.9, -1, 0], atol=1e-5)
    assert mdp.value_bounds == pytest.approx((-10, 0))


def test_many_tied_actions():
    mdp = envs.grid(9, 9, rewards={(9, 9): 1}, terminal=[(9, 9)])
    assert value_iteration(mdp).v[0] == pytest.approx(0.9**15, abs=1e-5)


@pytest.mark.parametrize("tol", [1.0, 1e-2, 1e-7])
@for_many_seeds(15)
def test_values_lie_within_the_certified_error(tol, seed):
    rng = np.random.default_rng(seed)
    gamma = rng.choice([0.5, 0.9, 0.99])
    dense = similar_tasks(rng, signed=True, terminal=True, gamma=gamma)
    lists = envs.random_tasks(seed, 30, 2, 2, 2, gamma=gamma)
    for pool in (dense, lists, envs.tight(seed, 7, 2, gamma=gamma)):
        policy = rng.dirichlet(np.ones(pool.num_actions), pool.num_states)
        best, followed = value_iteration(pool, tol), lrl.policy_evaluation(policy, pool, tol)
        for i, mdp in enumerate(pool):
            tables = mdp.transitions, mdp.rewards, gamma
            assert np.abs(best.q[i] - equations.optimal_q(*tables)).max() <= best.error[i] <= max(tol, 1e-2)
            assert np.abs(followed.v[i] - equations.policy_values(*tables, policy)).max() <= followed.error[i]


def test_float64_reaches_a_tighter_tolerance(float64):
    mdp = envs.tight(size=5)[0]
    q, _, error = value_iteration(mdp, 1e-10)
    assert q.dtype == np.float64
    assert error < 1e-10
    assert np.allclose(q, equations.optimal_q(mdp.transitions, mdp.rewards, 0.9), rtol=0, atol=1e-9)


def test_a_large_batch_equals_its_tasks_alone():
    pool = envs.tight(pool_size=101)
    assert np.allclose(value_iteration(pool).q[-1], value_iteration(pool[100]).q, rtol=0, atol=1e-5)


def test_optimal_return_equals_a_search_over_all_plans():
    mdp = similar_tasks(np.random.default_rng(0), states=3, signed=True, terminal=True)[0]

    def value(plan):
        share, total, rows = mdp.start, 0, np.arange(3)
        for step, actions in enumerate(np.reshape(plan, (3, 3))):
            total += 0.9**step * share @ mdp.rewards[rows, actions]
            share = share @ mdp.transitions[rows, actions]
        return total

    assert lrl.optimal_return(mdp, 3) == pytest.approx(max(map(value, itertools.product([0, 1], repeat=9))), abs=1e-6)


def test_optimal_return_with_restarts():
    assert lrl.optimal_return(line(2), 5) == pytest.approx(0.95)
    assert lrl.optimal_return(line(2), 5, restart=True) == pytest.approx(0.95 + 0.95**3)


def test_a_restart_draws_its_state_anew():
    mdp = MDP.from_arrays(np.eye(3)[[[2], [2], [2]]], [[1], [0], [0]], 0.5, [0.75, 0.25, 0], terminal=[0, 0, 1])
    assert lrl.optimal_return(mdp, 3, restart=True) == pytest.approx(0.75 * (1 + 0.5 + 0.25))


def solve(transitions, rewards):
    return value_iteration(MDP.from_arrays(transitions, rewards, gamma=0.99), 1e-3).v


def test_it_works_under_jit_and_vmap():
    thirds = np.full((4, 3, 2, 3), 1 / 3, np.float32)
    assert np.allclose(jax.jit(jax.vmap(solve))(thirds, np.ones((4, 3, 2))), 100, atol=1e-2)
    pool = envs.tight(size=4)
    assert np.allclose(jax.jit(value_iteration)(pool).q, value_iteration(pool).q, atol=1e-4)
    assert np.allclose(jax.jit(lambda: value_iteration(pool).q)(), value_iteration(pool).q, atol=1e-4)


def test_products_for_a_gpu_keep_their_precision():
    def products(function, *args):
        text = jax.jit(jax.vmap(function)).trace(*args).lower(lowering_platforms=("cuda",)).as_text()
        return [line for line in text.splitlines() if "dot_gen" in line]

    in_agents = products(Support().expect, np.ones((4, 3, 3, 2)), np.ones((4, 3)))
    assert in_agents
    assert all(
        "HIGHEST" in line for line in in_agents + products(jax.jacrev(solve), np.ones((4, 3, 2, 3)), np.ones((4, 3, 2)))
    )


@pytest.mark.parametrize(("policy", "cause"), [([0, 0, 5, 0, 0], "action 5 in state 2"), (np.ones((5, 2)), "sum to 1")])
def test_a_bad_policy_is_named(policy, cause):
    with pytest.raises(ValueError, match=cause):
        lrl.policy_evaluation(policy, line(4))
