import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import distances, envs
from tests.cases import for_many_seeds, similar_tasks
from tests.reference import equations


def tables(mdp):
    return mdp.transitions, mdp.rewards


def test_the_two_directions_differ():
    moving, staying = (
        lrl.MDP.from_arrays([[[0, 1]]] * 2, [[0], [1]]),
        lrl.MDP.from_arrays(np.eye(2)[:, None], [[0], [0]]),
    )
    assert np.allclose(distances.dissimilarity(moving, staying)[:, 0], [9, 10], atol=5e-3)
    assert np.allclose(distances.dissimilarity(staying, moving)[:, 0], [171, 10], atol=5e-2)
    assert np.allclose(distances.local(staying, moving)[:, 0], [9, 10], atol=5e-3)


@for_many_seeds(30)
def test_distances_match_the_reference_and_bound_the_values(seed):
    rng = np.random.default_rng(seed)
    one, other = pool = similar_tasks(rng, signed=seed % 2, terminal=seed % 3 == 0)
    pairs = (tables(one) + tables(other), tables(other) + tables(one))
    expected = np.minimum(*(equations.eq3(*pair, 0.9, pool.reward_bounds[0]) for pair in pairs))
    local = np.asarray(distances.local(one, other))
    assert np.allclose(local, expected, rtol=1e-3, atol=1e-3)
    assert distances.pairwise(pool)[0, 1] == pytest.approx(local.max(), abs=1e-4)

    q, other_q = (equations.optimal_q(*tables(mdp), 0.9) for mdp in pool)
    assert (np.abs(q - other_q) <= local).all()
    assert local.max() <= distances.global_bound(one, other) + 1e-2
    assert (np.abs(q.max(axis=1) - other_q.max(axis=1)) <= distances.value_bound(one, other)).all()
    policy = rng.dirichlet(np.ones(2), 5)
    values = [equations.policy_values(*tables(mdp), 0.9, policy) for mdp in pool]
    assert (np.abs(values[0] - values[1]) <= distances.policy_bound(policy, one, other)).all()
    weights = rng.random(5)
    assert np.allclose(distances.model_distance(one, other, weights), equations.eq1(*pairs[0], weights), atol=1e-6)


@pytest.mark.parametrize("pool", [envs.tight(size=7), envs.mazes(vary="walls"), envs.random_tasks(states=30)])
def test_true_priors_match_their_definitions(pool):
    values = [equations.optimal_q(*tables(mdp), 0.9).max(axis=1) for mdp in pool]
    ordered = [(tables(pool[i]), tables(pool[j]), values[i]) for i in range(5) for j in range(5)]
    d_max = np.max([equations.eq1(*a, *b, 0.9 * v) for a, b, v in ordered], axis=0)
    d_plus = np.max([a[1] - b[1] + 0.9 * (a[0] - b[0]) @ v for a, b, v in ordered], axis=0)
    assert np.allclose(distances.d_max(pool, per_pair=True), d_max, atol=1e-3)
    assert np.allclose(distances.d_plus(pool, per_pair=True), d_plus, atol=1e-3)
    assert distances.d_plus(pool) == pytest.approx(d_plus.max(), abs=1e-3)
    assert distances.d_max(pool) >= distances.d_plus(pool)


def test_the_published_priors_are_not_valid_for_the_tight_grid():
    pools = [envs.tight(seed) for seed in range(10)]
    assert min(distances.d_max(pool) for pool in pools) > 0.3
    assert max(distances.d_plus(pool) for pool in pools) < 0.2
