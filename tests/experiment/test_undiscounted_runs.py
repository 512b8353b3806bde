import numpy as np
import pytest
from scipy import stats

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, agents, analysis, envs
from tests.cases import line, run


def test_reward_regret_counts_no_discount():
    # Action 0 pays 1 and ends the episode; action 1 pays 0.4 and goes on.
    mdp = MDP.from_arrays(np.eye(2)[[[1, 0], [1, 1]]], [[1, 0.4], [0, 0]], gamma=0.5, terminal=[0, 1])
    last = run(agents.rmax(), mdp, episodes=50, horizon=6).isel(episode=-1)
    assert (last["regret"], last["reward"], last["optimal_reward"], last["reward_regret"]) == (0, 1, 3, 2)


def test_in_one_long_episode_it_tells_a_learner_from_a_random_agent():
    named = {"RMax": agents.rmax(), "random": agents.q_learning(explore=1.0)}
    regret = analysis.per_seed(run(named, envs.tight(size=5), 4, episodes=1, horizon=20_000), "reward_regret")
    assert (regret.sel(agent="RMax") < regret.sel(agent="random") / 10).all()


def test_continuing_runs_never_go_back_to_the_start():
    ring = MDP.from_arrays(np.roll(np.eye(5), 1, axis=1)[:, None], np.eye(5)[:, [4]], gamma=0.5)
    results = run(agents.q_learning(), ring, episodes=5, horizon=2, continuing=True, trajectory=True).squeeze()
    assert results["step_state"].values.ravel().tolist() == [0, 1, 2, 3, 4] * 2
    assert np.allclose(results["reward_regret"], 0.4 - np.array([0, 0, 1, 0, 1]))
    assert abs(results["regret"].mean()) < 1e-6
    assert results.attrs["continuing"]


def test_a_continuing_learner_reaches_the_best_gain(driver):
    results = run(agents.rmax(1), line(3), 2, episodes=20, horizon=30, continuing=True, driver=driver)
    assert np.allclose(results["optimal_reward"], 10)
    assert not results["reward_regret"][..., -1].any()


def test_q_learning_walks_the_cliff_with_no_discount():
    cliff = envs.from_gymnasium("CliffWalking-v1", gamma=1.0)
    named = {"Q": agents.q_learning(1.0, 0.0), "UCBVI": agents.ucbvi(0.0)}
    last = run(named, cliff, episodes=400, horizon=40, audit=True).isel(episode=-1)
    assert (last["reward"] == -13).all()
    assert not last["regret"].any()
    assert not last["violation_rate"].any()


def test_rewards_have_their_tasks_noise(driver):
    pool = Tasks.from_mdps(MDP.from_arrays([[[1]]], [[0.3]], reward_noise=x) for x in (0.5, 0, "bernoulli"))
    results = run(agents.rmax(), pool, 2, order=[0, 1, 2], episodes=4000, horizon=1, driver=driver)
    gaussian, none, coin = results["reward"].values[0, 0]
    assert stats.kstest(gaussian, stats.norm(0.3, 0.5).cdf).pvalue > 0.01
    assert abs(np.corrcoef(results["reward"].values[0, :, 0])[0, 1]) < 0.05
    assert np.allclose(none, 0.3)
    assert set(coin) == {0, 1}
    assert np.abs(results["reward_regret"].mean("episode")).max() < 0.025
    assert lrl.Inspector(agents.rmax(), pool, order=[0], episodes=4000, horizon=1).step().reward == pytest.approx(
        gaussian[0]
    )


ROOM = envs.grid(3, 3, rewards={(3, 3): 1}, terminal=[(3, 3)], gamma=1.0)


def test_q_learning_leaves_loops_that_pay_nothing():
    assert analysis.per_seed(run(agents.q_learning(), ROOM, 4, episodes=20_000, horizon=20), "final_reward").min() > 0.9


def test_with_restarts_the_learners_over_the_horizon_make_haste():
    named = {"UCBVI": agents.ucbvi(0.1), "PSRL": agents.psrl(), "Q with UCB": agents.q_ucb(0.01)}
    results = run(named, ROOM, episodes=4000, horizon=12, restart=True, audit=True).squeeze()
    assert results["optimal_reward"] == 3
    assert (analysis.per_seed(results, "final_reward") > 2.8).all()
    assert (results["looseness"] < 12 - 2).all()


def test_continuing_planners_always_look_a_whole_horizon_ahead():
    named = {"UCBVI": agents.ucbvi(0.1), "PSRL": agents.psrl()}
    results = run(named, envs.river_swim(), 4, episodes=2000, horizon=10, continuing=True)
    assert (
        analysis.per_seed(results, "final_reward_regret").mean("seed") < 0.05 * results["optimal_reward"].mean()
    ).all()
