import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import distances, envs
from jaxlrl.distances import Model, dissimilarity_bound
from jaxlrl.distances.equations import Scale, model_distance_bound
from tests.cases import for_many_seeds, partly_known, similar_tasks
from tests.reference import equations

UNIFORM, NOTHING = np.full((3, 2, 3), 1 / 3), np.zeros((3, 2), bool)


@pytest.mark.parametrize(
    ("values", "row", "expected"),
    [((10, 10), (1, 0), 1 + 0.9 * 20), ((10, 9, 0), (0.4, 0, 0.6), 1 + 0.9 * 13), ((10, 8, 1), None, 17.2)],
)
def test_the_cases_that_appendix_h_gets_wrong(values, row, expected):
    states = len(values)
    arrays = np.broadcast_to(row or np.eye(states)[0], (states, 1, states)), np.zeros((states, 1))
    one, unknown = (Model.from_arrays(*arrays, np.full((states, 1), known)) for known in (row is not None, False))
    assert np.allclose(distances.model_distance_bound(one, unknown, values, gamma=0.9, epsilon=0), expected)


@pytest.mark.parametrize("tol", [1.0, 1e-3])
def test_eq8_stops_above_its_fixed_point(tol):
    gap = np.array([[0.2, 0.1], [0.0, 0.1], [0.05, 0.0]])
    exact = equations.eq8(gap, UNIFORM, ~NOTHING, 0.9, 0.01)
    excess = dissimilarity_bound(gap, UNIFORM, ~NOTHING, gamma=0.9, epsilon=0.01, tol=tol) - exact
    assert -1e-5 <= excess.min() <= excess.max() <= tol + 1e-5


def test_the_prior_caps_eq8():
    arrays = np.full((3, 2), 0.1), UNIFORM, ~NOTHING
    assert np.allclose(dissimilarity_bound(*arrays, gamma=0.9, epsilon=0.01), 1.0989, atol=2e-4)
    for epsilon in (0.01, 0.5):
        assert np.allclose(dissimilarity_bound(*arrays, gamma=0.9, epsilon=epsilon, d_max=0.1), 1)
    with pytest.raises(ValueError, match="diverges"):
        dissimilarity_bound(*arrays, gamma=0.9, epsilon=0.5)


def test_eq8_is_batched_and_traceable():
    rng, transitions = np.random.default_rng(0), envs.tight(size=8, pool_size=6).transitions.reshape(2, 3, 64, 4, 64)
    gap, known = rng.random((3, 64, 4)), rng.random((2, 3, 64, 4)) < 0.9
    expected = [[equations.eq8(gap[j], transitions[i, j], known[i, j], 0.9, 0.01) for j in range(3)] for i in range(2)]

    def solve(*arrays):
        return dissimilarity_bound(*arrays, gamma=0.9, epsilon=0.01)

    for call in (solve, jax.jit(solve), jax.vmap(solve, (None, 0, 0))):
        assert np.allclose(call(gap, transitions, known), expected, atol=5e-4)


@for_many_seeds(40)
def test_eq7_to_eq10_match_the_reference_and_stay_above_the_optimum(seed):
    rng = np.random.default_rng(seed)
    pool = similar_tasks(rng, 3, states=4, signed=seed % 2, terminal=seed % 3 == 0)
    bounds, epsilon = pool.reward_bounds, rng.choice([0, 1e-3])
    prior = [np.inf, float(distances.d_max(pool)), np.float64(distances.d_max(pool, per_pair=True))][rng.integers(3)]
    v_max, models = bounds[1] / 0.1, [partly_known(rng, mdp) for mdp in pool]
    tables = [equations.eq6(model, np.full((4, 2), v_max), 0.9, v_max) for model in models]
    values, sources = tables[0].max(axis=1), list(zip(models[1:], tables[1:], strict=True))
    own, options = [Model.from_arrays(*m) for m in models], {"gamma": 0.9, "epsilon": epsilon, "reward_bounds": bounds}

    gap = distances.model_distance_bound(own[0], own[1], values, **options)
    assert np.allclose(gap, equations.eq7(models[0], models[1], values, 0.9, epsilon, bounds), atol=1e-4)
    bound = distances.lipschitz_bound(
        own[0], values, list(zip(own[1:], tables[1:], strict=True)), d_max=prior, **options
    )
    assert np.allclose(bound, equations.eq10(models[0], values, sources, 0.9, epsilon, prior, bounds), atol=1e-3)
    assert (bound >= equations.optimal_q(pool[0].transitions, pool[0].rewards, 0.9) - 1e-4).all()


@for_many_seeds(4)
def test_eq7_on_successor_lists_equals_eq7_on_dense_arrays(seed):
    rng = np.random.default_rng(seed)
    for pool in (envs.tight(seed, 6, 2), envs.random_tasks(seed, 36, 4, 2, 2)):
        assert pool.support.successor is not None
        known, values = rng.random((2, 36, 4)) < 0.6, rng.integers(4, size=36) * 3.0
        listed = [Model(pool.support, pool.probability[i], pool.rewards[i], known[i]) for i in range(2)]
        dense = [Model.from_arrays(pool[i].transitions, pool.rewards[i], known[i]) for i in range(2)]
        expected = distances.model_distance_bound(*dense, values, gamma=0.9, epsilon=0.01)
        assert np.allclose(jax.jit(model_distance_bound)(*listed, values, Scale(0.9, 0.01, 0, 1)), expected, atol=1e-4)


def test_a_coarse_tolerance_still_gives_a_bound():
    source, task = (Model.from_arrays([[[1]]], [[reward]]) for reward in (0.5, 0.6))
    bound = distances.lipschitz_bound(task, [10], [(source, [[5]])], gamma=0.9, epsilon=0, tol=1.0)
    assert 6 - 1e-5 <= bound[0, 0] <= 7


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"gamma": 1}, "gamma"),
        ({"gap": -np.ones((3, 2))}, "gap"),
        ({"known": np.ones((2, 3))}, "known"),
        ({"transitions": 2 * UNIFORM}, "state 0, action 0"),
        ({"transitions": np.nan * UNIFORM}, "transitions"),
        ({"d_max": -1}, "d_max"),
    ],
)
def test_bad_input_to_eq8_is_named(change, cause):
    good = {"gap": np.ones((3, 2)), "transitions": UNIFORM, "known": ~NOTHING, "gamma": 0.9, "epsilon": 0.0}
    with pytest.raises(ValueError, match=cause):
        lrl.distances.dissimilarity_bound(**good | change)


def test_eq8_on_models_with_different_successors():
    transitions = np.array([envs.random_mdp(seed, 60, 2, 1).transitions for seed in range(3)])
    gap, known = np.random.default_rng(0).random((60, 2)), np.ones((60, 2), bool)
    expected = [equations.eq8(gap, t, known, 0.9, 0.01) for t in transitions]
    assert np.allclose(dissimilarity_bound(gap, transitions, known, gamma=0.9, epsilon=0.01), expected, atol=5e-4)
