import numpy as np
import pytest

import jaxlrl as lrl
from benchmarks import lifelong, scalar_baseline
from jaxlrl import agents, envs
from tests.cases import run


def goals(pool):
    return {pool.grid.cells[state] for state in np.nonzero(pool.terminal)[1]}


def test_the_tight_grid_equals_the_baselines():
    pool, (transitions, rewards, start) = lifelong.baseline_pool(), scalar_baseline.tight_arrays()
    assert np.allclose(pool.transitions, transitions)
    assert np.allclose(pool.transition_rewards, rewards * (transitions > 0))
    assert pool.start[:, start].all()


def test_the_texts_variant_pays_for_acting_in_the_cell():
    mdp = envs.tight_task(0.0, (0.8, 0.9, 1.0), size=3, variant="text")
    assert mdp.rewards.tolist() == [[reward] * 4 for reward in (0, 0, 0, 0, 0, 0.9, 0, 1.0, 0.8)]


def test_slips_go_sideways_and_walls_stop_moves():
    mdp = envs.grid(3, 3, walls=[(1, 2)], blocked=[(2, 3)], slip=0.2)
    row = mdp.transitions[mdp.grid.state((2, 2)), 3]
    assert {mdp.grid.cells[s]: row[s] for s in np.flatnonzero(row)} == pytest.approx(
        {(3, 2): 0.8, (2, 1): 0.1, (2, 2): 0.1}
    )
    assert mdp.num_states == 8


def test_the_goal_families():
    assert goals(envs.four_rooms()) == {(1, 11), (11, 11), (1, 9), (9, 9), (9, 1), (11, 1)}
    assert [len(make()) for make in (envs.octogrid, envs.tight_goals, envs.spread_goals)] == [12, 7, 7]
    assert {22 - x - y for x, y in goals(envs.corner_goals())} == set(range(6))
    assert len(envs.corner_goals()) == 21
    assert lrl.optimal_return(envs.octogrid(), 50).max() == pytest.approx(0.95**5)
    assert 0.9 <= lrl.optimal_return(envs.corridor()[0], 50) / 0.9**8 <= 1


def test_lava_changes_rewards_alone():
    pool = envs.lava_world(pool_size=30)
    assert (pool.probability == pool.probability[0]).all()
    lava = (pool.transition_rewards.max(axis=(1, 2)) == 0).sum(axis=1)
    assert (lava.min(), lava.max()) == (4, 8)


def test_heat_maps_and_mazes():
    first, second = envs.heat_map_pair()
    assert first.num_states * first.num_actions == 48
    assert second.rewards[second.grid.state((4, 4))] == pytest.approx(0.6 * np.exp(-1 / 4.5))
    assert len({mdp.rewards.mean(axis=1).argmax() for mdp in envs.heat_maps(pool_size=30)}) == 4
    mazes = envs.mazes(vary="walls", pool_size=30)
    assert len({mdp.probability.tobytes() for mdp in mazes}) == 4
    assert lrl.optimal_return(mazes, 20).min() > 0.5


@pytest.mark.parametrize("successors", [1, 3, None])
def test_random_families(successors):
    pool = envs.random_tasks(1, 20, 3, successors, spread=0.05)
    assert ((pool.transitions > 0).sum(axis=-1) == (successors or 20)).all()
    assert 0 < np.ptp(pool.rewards, axis=0).max() <= 0.05


def test_fresh_tasks_are_new_each_time_and_fixed_by_the_seed(driver):
    def sample(rng):
        return lrl.MDP.from_arrays([[[1]]], [[rng.uniform()]])

    def rewards(seeds):
        both = {"Q": agents.q_learning(), "RMax": agents.rmax()}
        results = run(both, lrl.FreshTasks(sample), seeds, 4, episodes=1, horizon=1, driver=driver)
        assert not results["regret"].any()
        return results["reward"].values[0, :, :, 0]

    paid = rewards(70)
    assert len(np.unique(paid)) == 280
    assert np.array_equal(rewards([50])[0], paid[50])
    assert np.allclose(lrl.FreshTasks(sample).draw(50, 4).rewards.flat, paid[50])


def test_lrmax_needs_no_finite_pool():
    both = {"RMax": agents.rmax(), "LRMax": agents.lrmax(0.1)}
    results = run(both, envs.tight(size=7, pool_size=None), 4, 3, unscored_tasks=1, episodes=800, horizon=10)
    assert lrl.analysis.ratio(results, "RMax")["low"].sel(agent="LRMax") > 1.1
    with pytest.raises(ValueError, match="p_min or warmup_tasks"):
        run(agents.maxqinit(), envs.tight(pool_size=None), episodes=1, horizon=1)


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: envs.grid(3, 3, start=(4, 1)), r"\(4, 1\) is a wall or lies outside"),
        (lambda: envs.grid(3, 3, walls=[(0, 1)]), "outside"),
        (lambda: envs.grid(3, 3, terminal=(3, 3)), "list of"),
        (lambda: envs.tight(size=10**5), "1,000,000 cells"),
        (lambda: envs.tight(slip=(0.3, 0.1)), "slip"),
        (lambda: envs.random_tasks(states=10**5, successors=None), "may be"),
        (lambda: lrl.FreshTasks(lambda rng: lrl.MDP.from_arrays([[[1]]], [[2]])), "reward_bounds"),
    ],
)
def test_bad_input_is_named(make, cause):
    with pytest.raises(ValueError, match=cause):
        make()


def test_a_fresh_family_depends_on_its_own_seed():
    assert not np.array_equal(*(envs.tight(seed, 3, None).draw(0, 1).rewards for seed in (0, 1)))
