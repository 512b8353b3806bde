import dataclasses

import jax.numpy as jnp
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks
from tests.cases import for_many_seeds, python

T, R = np.full((3, 2, 3), 1 / 3), np.ones((3, 2))


def changed(array, index, value):
    array = array.copy()
    array[index] = value
    return array


@pytest.mark.parametrize("gamma", [1.01, 1.5, -0.1, np.nan, np.inf, "0.9", None])
def test_a_bad_discount_is_named(gamma):
    with pytest.raises((ValueError, TypeError), match="gamma"):
        MDP.from_arrays(T, R, gamma=gamma)


@pytest.mark.parametrize("value", [np.nan, np.inf])
@pytest.mark.parametrize("name", ["transitions", "rewards", "start"])
def test_nan_or_infinity_is_named(name, value):
    arrays = {"transitions": T, "rewards": R, "start": np.full(3, 1 / 3)}
    with pytest.raises(ValueError, match=name):
        MDP.from_arrays(**arrays | {name: changed(arrays[name], 1, value)})


@pytest.mark.parametrize("row", [(0.5, 0.9, 0.4), (1.2, -0.2, 0), (0, 0, 0)])
def test_a_bad_row_is_named(row):
    with pytest.raises(ValueError, match="state 2, action 1"):
        MDP.from_arrays(changed(T, (2, 1), row), R)


def test_a_terminal_state_may_have_a_zero_row():
    mdp = MDP.from_arrays(changed(T, 2, 0), R, terminal=[False, False, True])
    assert mdp.transitions[2].tolist() == [[0, 0, 1]] * 2
    assert mdp.rewards[2].tolist() == [0, 0]


def test_float32_thirds_are_accepted():
    assert np.allclose(lrl.value_iteration(MDP.from_arrays(T.astype(np.float32), R, gamma=0.9)).v, 10)


def test_action_first_layout():
    t = np.random.default_rng(0).dirichlet(np.ones(3), (2, 3))
    assert np.allclose(MDP.from_arrays(t, R, layout="action-first").transitions, t.swapaxes(0, 1))
    with pytest.raises(ValueError, match='layout="action-first"'):
        MDP.from_arrays(t, R)


@pytest.mark.parametrize("kind", [lambda x: x.tolist(), lambda x: x.astype(int), np.float32, jnp.asarray])
def test_any_kind_of_array_gives_the_same_result(kind):
    t, r = np.eye(2)[[[0, 1], [1, 0]]], np.array([[0.0, 2], [1, 0]])
    assert np.array_equal(*(lrl.value_iteration(MDP.from_arrays(*x)).q for x in ((t, r), (kind(t), kind(r)))))


def test_an_mdp_is_frozen_and_owns_its_arrays():
    rewards = R.copy()
    mdp = MDP.from_arrays(T, rewards)
    rewards[0] = 9
    assert mdp.rewards.max() == 1
    with pytest.raises(dataclasses.FrozenInstanceError):
        mdp.gamma = 0.5
    with pytest.raises(ValueError, match="read-only"):
        mdp.rewards[0, 0] = 3


def test_indices_outside_are_refused():
    with pytest.raises(ValueError, match=r"start.*7"):
        MDP.from_arrays(T, R, start=7)
    pool = Tasks.from_mdps([MDP.from_arrays(T, R)] * 2)
    with pytest.raises(IndexError, match="outside the pool"):
        pool[2]
    with pytest.raises(ValueError, match=r"order\[1\].*pool"):
        lrl.run(lrl.agents.rmax(), pool, order=[0, 2], episodes=1, horizon=1)


def test_unlike_tasks_are_named():
    one = MDP.from_arrays(T, R)
    with pytest.raises(ValueError, match=r"task 1 has .*\(1, 1\)"):
        Tasks.from_mdps([one, MDP.from_arrays([[[1]]], [[0]])])
    with pytest.raises(ValueError, match="task 2 has gamma"):
        Tasks.from_mdps([one, one, MDP.from_arrays(T, R, gamma=0.5)])
    with pytest.raises(ValueError, match=r"probabilities .*task.* sum to 1, got 0\.9"):
        Tasks.from_mdps([one, one], [0.5, 0.4])


@pytest.mark.parametrize(
    ("reward", "bounds"), [(0.3, (0, 1)), (0, (0, 1)), (0.001, (0, 0.001)), (4, (0, 4)), (-1, (-1, 0))]
)
def test_reward_bounds(reward, bounds):
    assert MDP.from_arrays(T, reward * R).reward_bounds == bounds


@for_many_seeds(25)
def test_a_pool_gives_back_the_dense_arrays(seed):
    rng, states = np.random.default_rng(seed), 40
    t = (rng.random((3, states, 2, states)) < rng.choice([0.01, 0.1, 0.9])) + np.eye(states)[::-1, None]
    t, r = t / t.sum(-1, keepdims=True), rng.normal(size=t.shape)
    pool = Tasks.from_mdps(map(MDP.from_arrays, t, r))
    assert np.allclose(pool.transitions, t)
    assert np.allclose(pool[1].transition_rewards, r[1] * (t[1] > 0))
    assert np.allclose(pool.rewards, (t * r).sum(-1))


def test_things_print_readably():
    assert repr(lrl.envs.tight()) == "Tasks(5 tasks, 121 states, 4 actions, gamma 0.9, rewards in [0, 1], 11 x 11 grid)"
    assert repr(MDP.from_arrays(T, R)).startswith("MDP(3 states, 2 actions")
    assert "Lipschitz(d_max=<table (121, 4)>" in repr(lrl.agents.lrmax(np.ones((121, 4))))


def test_importing_is_silent_and_touches_nothing():
    code = """
import sys, jaxlrl
assert "jax" not in sys.modules
import jax
from jax._src import xla_bridge
before = dict(jax.config.values)
[getattr(jaxlrl, name) for name in jaxlrl.__all__]
assert before == dict(jax.config.values) and not xla_bridge.backends_are_initialized()
"""
    assert python("-c", code).stdout == ""


def test_successor_lists_take_rewards_by_pair():
    successors = np.tile([0, 1], (2, 2, 1))
    assert MDP.from_successors(successors, 0.5, [[0, 0], [1, 1]]).rewards.tolist() == [[0, 0], [1, 1]]
    with pytest.raises(ValueError, match="rewards of shape"):
        MDP.from_successors(successors, 0.5, [1, 2, 3])
    with pytest.raises(ValueError, match="one for each state or outcome"):
        MDP.from_successors(successors, 0.5, [0, 10])
