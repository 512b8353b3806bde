import tracemalloc

import jax
import numpy as np
import pytest
from quantecon.markov import DiscreteDP
from scipy import sparse

import jaxlrl as lrl
from jaxlrl import MDP, envs


def arrays(states, actions):
    rng = np.random.default_rng(states)
    weights = rng.random((states, actions, states)) * (rng.random((states, actions, states)) < 0.4)
    weights[..., 0] += 0.1
    return weights / weights.sum(-1, keepdims=True), rng.normal(size=weights.shape)


def exact(transitions, rewards):
    return DiscreteDP(rewards, transitions, 0.9).solve("policy_iteration").v


def by_action(table, kind=sparse.csr_array):
    return [kind(table[:, action]) for action in range(table.shape[1])]


def solved(mdp):
    return pytest.approx(np.asarray(lrl.value_iteration(mdp).v), abs=1e-4)


@pytest.mark.parametrize("sizes", [(5, 2), (3, 3)])
def test_every_layout_gives_quantecons_values(sizes):
    t, r = arrays(*sizes)
    mean = (t * r).sum(-1)
    expected = exact(t, mean)
    for layout, axes in (("action-first", (1, 0, 2)), ("action-last", (0, 2, 1))):
        for rewards in (r.transpose(axes), mean, by_action(r), sparse.csr_array(mean)):
            assert expected == solved(MDP.from_arrays(t.transpose(axes), rewards, layout=layout))
    for kind in (sparse.csr_matrix, sparse.csc_array, sparse.coo_array, sparse.lil_matrix, sparse.dok_array):
        for rewards in (by_action(r, kind), r.swapaxes(0, 1), mean, kind(mean)):
            assert expected == solved(MDP.from_arrays(by_action(t, kind), rewards))
    assert expected == solved(MDP.from_arrays(np.array(by_action(t), object), mean, layout="action-first"))


@pytest.mark.parametrize("form", [np.asarray, by_action])
@pytest.mark.parametrize("sizes", [(5, 2), (3, 3)])
def test_a_state_pays_for_acting_in_it(sizes, form):
    t, paid = arrays(*sizes)[0], np.arange(1.0, sizes[0] + 1)
    assert exact(t, paid[:, None].repeat(sizes[1], axis=1)) == solved(MDP.from_arrays(form(t), paid))


@pytest.mark.parametrize("form", [np.asarray, by_action])
def test_a_terminal_state_keeps_its_reward(form):
    chain, ends = np.eye(3)[[[1], [2], [2]]], np.arange(3) == 2
    assert solved(MDP.from_arrays(form(chain), [-1, -1, 10], 0.5, terminal=ends)) == [1, 4, 0]
    traced = jax.jit(lambda paid: MDP.from_arrays(chain, paid, 0.5, terminal=ends).rewards)
    assert traced(np.array([-1.0, -1, 10])).tolist() == [[-1], [4], [0]]


def test_sparse_matrices_never_go_dense():
    states = 100_000
    stay, ahead = sparse.eye_array(states), sparse.eye_array(states, k=1)
    available = np.arange(states)[:, None] < [states, states - 1]
    tracemalloc.start()
    mdp = MDP.from_arrays([stay, ahead], [stay.multiply(0), 2 * ahead], 0.5, available=available)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100e6
    assert np.allclose(lrl.value_iteration(mdp).v[np.array([0, -3, -2, -1])], [4, 3, 2, 0], atol=1e-4)


def test_repeated_entries_add_up_and_the_input_is_left_alone():
    matrix = sparse.csr_array(([0.25, 0.5, 0.25, 1], [1, 0, 1, 1], [0, 3, 4]))
    assert MDP.from_arrays([matrix], [0, 1]).transitions.tolist() == [[[0.5, 0.5]], [[0, 1]]]
    assert matrix.nnz == 4


@pytest.mark.parametrize("kind", [np.asarray, sparse.csr_matrix])
def test_quantecons_pairs(kind):
    t, r = arrays(6, 3)
    states, actions = np.divmod(np.random.default_rng(0).permutation(np.delete(np.arange(18), [0, 4, 5, 17])), 3)
    rewards, rows = -np.abs(r[states, actions, 0]), kind(t[states, actions])
    mdp = envs.from_pairs(rows, rewards, states=states, actions=actions)
    assert DiscreteDP(rewards, rows, 0.9, states, actions).solve("policy_iteration").v == solved(mdp)
    assert np.flatnonzero(~mdp.available).tolist() == [0, 4, 5, 17]


T, R = arrays(4, 2)
EYE, SQUARE = sparse.eye_array(4), arrays(3, 3)[0]


@pytest.mark.parametrize(
    ("transitions", "rewards", "cause"),
    [
        (T.swapaxes(1, 2), R[..., 0], 'pass layout="action-last"'),
        (SQUARE.swapaxes(1, 2), np.ones(3), 'another axis.*pass layout="action-last"'),
        (T.reshape(8, 4), np.ones(8), "envs.from_pairs"),
        (sparse.csr_array(T.reshape(8, 4)), np.ones(8), "envs.from_pairs"),
        (T, np.ones((2, 4)), "transpose them"),
        (T, np.ones(2), r"rewards must have shape \(4,\)"),
        ([EYE, sparse.eye_array(3)], np.ones(4), r"transitions\[1\] must be \[S, S\]"),
        ([EYE, EYE * np.nan], np.ones(4), r"transitions\[1\] holds nan in row 0"),
        ([EYE, EYE * 1j], np.ones(4), "real numbers"),
        ([EYE, EYE / 2], np.ones(4), "state 0, action 1 sum to 0.5"),
        ([EYE, EYE * 0], np.ones(4), "state 0, action 1 sum to 0"),
        ([EYE, EYE], [EYE], "a matrix for each of the 2 actions"),
        ([EYE, EYE], EYE, r"must be \[S, A\]"),
    ],
)
def test_a_wrong_form_is_named(transitions, rewards, cause):
    with pytest.raises(ValueError, match=cause):
        MDP.from_arrays(transitions, rewards)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"states": [0, 0]}, "state 0, action 0 has 2 rows"),
        ({"states": [1, 2]}, "states holds 2"),
        ({"states": [0, 0], "actions": [0, 1]}, "state 1 has no allowed action"),
        ({"actions": [0, -1]}, "actions must have a whole number"),
        ({"rewards": [1]}, "each of the 2 rows"),
    ],
)
def test_bad_pairs_are_named(changes, cause):
    with pytest.raises(ValueError, match=cause):
        envs.from_pairs(**{"transitions": np.eye(2), "rewards": [1, 2], "states": [0, 1], "actions": [0, 0]} | changes)
