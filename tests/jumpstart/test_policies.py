import functools
import itertools

import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, analysis, envs, jumpstart, theory
from tests.cases import for_many_seeds, line
from tests.reference import equations

LINE = Tasks.from_mdps([line(goal, 7, 4, 0.9) for goal in (0, 2, 5)], [0.4, 0.3, 0.3])


def values(policy, pool):
    each = [equations.policy_values(mdp.transitions, mdp.rewards, pool.gamma, policy) for mdp in pool]
    return pool.probabilities @ each


@for_many_seeds(20)
def test_theorems_3_1_and_3_2(seed):
    rng = np.random.default_rng(seed)
    transitions = rng.dirichlet(np.full(4, 0.3), (4, 2))
    pool = Tasks.from_mdps([MDP.from_arrays(transitions, r**4) for r in rng.random((3, 4, 2))], rng.dirichlet([1] * 3))
    average = values(policy := jumpstart.average_policy(pool), pool)
    best = np.max([values(np.eye(2)[list(actions)], pool) for actions in itertools.product([0, 1], repeat=4)], axis=0)
    assert np.allclose(average, best, atol=1e-3)
    assert jumpstart.expected_value(policy, pool) == pytest.approx(average[0], abs=1e-4)
    assert (average >= theory.reward_jumpstart_bound(pool) - 1e-4).all()


def test_theorem_3_2_is_tight():
    pool = Tasks.from_mdps([MDP.from_arrays(np.ones((1, 3, 1)), [paid]) for paid in np.eye(3)], [0.2, 0.5, 0.3])
    assert jumpstart.expected_value(jumpstart.average_policy(pool), pool) == pytest.approx(5)
    assert theory.reward_jumpstart_bound(pool) == pytest.approx([5])


@for_many_seeds(40)
def test_corollary_3_4(seed):
    rng = np.random.default_rng(seed)
    pool = Tasks.from_mdps(
        [line(goal, 7, 3) for goal in rng.choice([0, 1, 2, 4, 5, 6], 3, False)], rng.dirichlet([1] * 3)
    )
    assert values(jumpstart.average_policy(pool), pool)[3] >= theory.goal_jumpstart_bound(pool)[3] - 1e-5


def test_the_average_mdp_collects_at_most_one_goal():
    assert 0.3 < jumpstart.average_q(LINE).max() <= 1


def test_octogrids_average_policy_finds_one_goal_in_twelve():
    pool = envs.octogrid()
    assert jumpstart.cumulative_reward(jumpstart.average_policy(pool), pool, 100)[-1] == pytest.approx(1 / 12)


def test_the_action_prior_splits_ties():
    pool = Tasks.from_mdps(MDP.from_arrays(np.ones((1, 3, 1)), [paid], gamma=0) for paid in ([1, 1, 0], [0, 0, 1]))
    assert jumpstart.action_prior(pool).tolist() == [[0.25, 0.25, 0.5]]


def test_the_action_prior_weighs_tasks_by_their_chances():
    mdps = [MDP.from_arrays(np.ones((1, 2, 1)), [paid], gamma=0) for paid in ([1, 0], [0, 1])]
    assert np.allclose(jumpstart.action_prior(Tasks.from_mdps(mdps, [0.8, 0.2])), [[0.8, 0.2]])


def test_the_belief_policy_on_a_line():
    policy = jumpstart.belief_policy(LINE)
    assert policy.value == pytest.approx(0.754896, abs=1e-6)
    assert jumpstart.expected_value(policy, LINE) == pytest.approx(0.754896, abs=1e-6)
    assert [policy.act(4, [0, 1, 2]), policy.act(5, [0, 1])] == [1, 0]
    assert jumpstart.cumulative_reward(policy, LINE, 6) == pytest.approx([0.3, 0.3, 0.3, 0.6, 0.6, 1])


def test_the_belief_policy_equals_a_bayesian_search_on_slippery_tasks():
    paid = ({(1, 1): 1, (3, 1): 0.2}, {(3, 1): 1}, {(1, 1): 1, (2, 1): 0.3})
    pool = Tasks.from_mdps(
        [envs.grid(3, 1, start=(2, 1), rewards=r, slip=0.2, gamma=0.5) for r in paid], [0.2, 0.5, 0.3]
    )
    t, r = pool.transitions[0], pool.transition_rewards

    @functools.cache
    def search(state, alive, depth):
        def after(action, task, arrival):
            reward = r[task, state, action, arrival]
            left = tuple(other for other in alive if r[other, state, action, arrival] == reward)
            return t[state, action, arrival] * (reward + 0.5 * search(arrival, left, depth - 1))

        chances = pool.probabilities / pool.probabilities[list(alive)].sum()
        return depth and max(sum(chances[m] * after(a, m, s) for m in alive for s in range(3)) for a in range(4))

    assert jumpstart.belief_policy(pool).value == pytest.approx(search(1, (0, 1, 2), 25), abs=1e-5)


def test_the_belief_policy_refuses_what_it_cannot_solve():
    with pytest.raises(ValueError, match="same likelihood"):
        jumpstart.belief_policy(envs.tight(size=3))
    with pytest.raises(ValueError, match="max_beliefs"):
        jumpstart.belief_policy(envs.corner_goals(), max_beliefs=10_000)


def test_the_optimised_policy_on_four_rooms():
    pool = envs.four_rooms()
    optimised, average = (
        values(make(pool), pool)[0] for make in (jumpstart.optimized_policy, jumpstart.average_policy)
    )
    assert 1.5 * average < optimised < jumpstart.belief_policy(pool).value


def test_the_optimised_policy_mixes_where_that_is_best():
    # Whichever of two actions is right ends the episode and pays 1: an even mix is worth 0.5 / (1 - 0.45).
    moves = [np.eye(2)[[right, [1, 1]]] for right in ([1, 0], [0, 1])]
    pool = Tasks.from_mdps(MDP.from_arrays(t, t[..., 1], terminal=[0, 1]) for t in moves)
    assert jumpstart.expected_value(jumpstart.optimized_policy(pool), pool) == pytest.approx(0.5 / 0.55, abs=1e-3)


@pytest.mark.parametrize("make", [jumpstart.uniform_policy, jumpstart.belief_policy])
def test_sampled_curves_agree_with_exact_ones(make):
    policy = make(LINE)
    found = analysis.interval(jumpstart.sampled_reward(policy, LINE, 20, 4000), 0.9999)
    exact = np.asarray(jumpstart.cumulative_reward(policy, LINE, 20))
    assert ((found["low"] - 1e-6 <= exact) & (exact <= found["high"] + 1e-6)).all()
    assert (found["high"] - found["low"]).max() < 0.07


def test_fresh_tasks_need_a_pool():
    with pytest.raises(TypeError, match="draw"):
        jumpstart.average_policy(lrl.envs.tight(pool_size=None))
