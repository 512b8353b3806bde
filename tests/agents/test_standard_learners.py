"""UCBVI, PSRL, MBIE-EB and Q-learning with UCB, against the Numba baseline and known results."""

import jax
import numpy as np
import pytest
from scipy import stats

import jaxlrl as lrl
from benchmarks import scalar_baseline, scalar_learners
from jaxlrl import MDP, Tasks, agents, analysis, envs, sampling
from jaxlrl.agents import Counts, transfer
from jaxlrl.dp.support import Support
from tests.cases import line, run

GRID = envs.tight_task(0.1, (0.97, 0.91, 0.94), size=5)
OPTIMISTS = {"UCBVI": agents.ucbvi(0.1), "MBIE-EB": agents.mbie_eb(0.1), "Q with UCB": agents.q_ucb(0.01)}


@pytest.mark.parametrize(("mdp", "horizon"), [(envs.river_swim(), 20), (GRID, 6)], ids=["river", "grid"])
@pytest.mark.parametrize(
    ("name", "settings"), [("ucbvi", (1.0,)), ("ucbvi", (0.1,)), ("psrl", (1.0, 0.5))], ids=["1", "0.1", "psrl"]
)
def test_the_mean_and_the_spread_of_the_regret_are_the_baselines(mdp, horizon, name, settings):
    seeds, episodes = 200 if name == "psrl" else 2000, 120
    pool = scalar_baseline.make_pool(mdp.transitions[None], mdp.transition_rewards[None], mdp.start.argmax(), mdp.gamma)
    returns = getattr(scalar_learners, name)(pool, seeds, episodes, horizon, *settings)
    theirs = scalar_learners.optimal_return(pool, horizon) - returns.mean(axis=1)
    found = run(getattr(agents, name)(*settings), mdp, seeds, episodes=episodes, horizon=horizon)
    ours = analysis.per_seed(found, "regret").values[0]
    assert stats.ttest_ind(ours, theirs, equal_var=False).pvalue > 0.002
    assert stats.levene(ours, theirs).pvalue > 0.002
    assert stats.ks_2samp(ours, theirs).pvalue > 0.002


@pytest.mark.parametrize("shape", [0.01, 0.5, 1.0, 7.0, 1e6])
def test_gamma_variates(shape):
    found = np.float64(jax.jit(sampling.log_gamma)(jax.random.key(0), np.full(50_000, shape, np.float32)))
    assert stats.kstest(found, stats.loggamma(shape).cdf).statistic < 0.007


@pytest.mark.parametrize(("concentration", "sticks"), [(0.1, 8), (1.0, 8), (3.0, 16), (30.0, None)])
def test_psrl_draws_rows_with_the_dirichlets_means_and_variances(concentration, sticks):
    mdp = envs.random_mdp(0, 36, 1, 2)
    learner = agents.learners.PSRL(concentration).prepare(Tasks.from_mdps([mdp]))
    assert learner.sticks == sticks
    arrivals = np.zeros((2, 36, 1), np.int32)
    arrivals[:, 1:3, 0] = [[1, 30], [0, 5]]
    counts = Counts(arrivals.sum(axis=0), np.zeros((36, 1), np.float32), arrivals, None, None, mdp.support, None)

    def rows(key):
        pieces = learner.draw_rows(key, jax.tree.map(jax.numpy.asarray, counts))
        return jax.vmap(lambda one: sum(support.expect(weights, one)[:3, 0] for support, weights in pieces))(np.eye(36))

    drawn = np.float64(jax.jit(lambda keys: jax.lax.map(rows, keys))(jax.random.split(jax.random.key(0), 10_000)))
    for state in range(3):
        exact = stats.dirichlet(concentration / 36 + counts.transitions[state, 0])
        own, seen = drawn[..., state], counts.transitions[state, 0] > 0
        assert np.allclose(own.sum(axis=1), 1, atol=1e-5)
        assert (np.abs(own.mean(axis=0) - exact.mean()) < 4.5 * np.sqrt(exact.var() / 10_000)).all()
        assert np.allclose(own.var(axis=0)[seen], exact.var()[seen], rtol=0.15)
        assert own.var(axis=0)[~seen].mean() == pytest.approx(exact.var()[~seen].mean(), rel=0.15)


def test_psrl_draws_rewards_around_the_middle_of_their_range():
    arms = Tasks.from_mdps([MDP.from_arrays(np.ones((1, 1000, 1)), np.full((1, 1000), 0.5))], reward_bounds=(-3, 1))
    drawn = lrl.Inspector(agents.psrl(reward_scale=0.25), arms, episodes=1, horizon=1).q.ravel()
    assert stats.kstest(drawn, stats.norm(-1, 1).cdf).pvalue > 0.002
    inside = lrl.Inspector(agents.psrl(reward_scale=0), arms, episodes=3, horizon=1)
    inside.step(0)
    assert inside.q[0, :2].tolist() == [(0.5 - 1) / 2, -1]


def test_storing_a_pool_densely_changes_nothing():
    listed, dense = Tasks.from_mdps([GRID]), Tasks.from_mdps([GRID.on(Support())])
    assert listed.support.successor is not None
    named = OPTIMISTS | {"PSRL": agents.psrl()}
    one, other = (
        run(named, pool, 100, episodes=60, horizon=6)["regret"].mean(["task", "episode"]) for pool in (listed, dense)
    )
    gap = analysis.interval(one - other, 0.999)
    assert ((gap["low"] <= 0) & (gap["high"] >= 0) & (gap["high"] - gap["low"] < 0.1 * one.mean("seed"))).all()


def test_regret_is_sublinear_on_river_swim():
    named = {"PSRL": agents.psrl(), "UCBVI": agents.ucbvi()}
    total = run(named, envs.river_swim(), 64, episodes=1600, horizon=20)["regret"].mean("seed").cumsum("episode")
    # Sixteen times the episodes cost less than four times the regret.
    assert (total[..., -1] < 4 * total[..., 99]).all()
    assert (total[..., 99] > 20).all()


def test_psrl_solves_deep_sea_and_epsilon_greedy_does_not():
    named = {"PSRL": agents.psrl(), "Q": agents.q_learning(transfer=transfer.Zero())}
    final = analysis.per_seed(run(named, envs.deep_sea(20), 2, episodes=3000, horizon=20), "final_reward")
    assert (final.sel(agent="PSRL") > 0.5).all()
    assert (final.sel(agent="Q") <= 0).all()


@pytest.mark.parametrize("unit", [2.0**-12, 2.0**12])
def test_the_unit_of_reward_changes_nothing(unit):
    def returns(unit):
        mdp = MDP.from_arrays(GRID.transitions, unit * (GRID.transition_rewards - 0.25), start=GRID.start)
        pool = Tasks.from_mdps([mdp], reward_bounds=(-unit / 4, unit))
        return run(OPTIMISTS | {"PSRL": agents.psrl()}, pool, 100, episodes=60, horizon=6)["reward"].values

    assert np.array_equal(returns(unit), unit * returns(1.0))


def test_they_take_the_papers_bounds_and_never_a_forbidden_action():
    plain = line(5, 6)
    mdp = MDP.from_arrays(
        plain.transitions, plain.rewards, 0.95, 0, plain.terminal, available=np.arange(12).reshape(6, 2) != 4
    )
    rules = {"none": None, "bounds": transfer.Minimum([transfer.Backup(0.001), transfer.MaxQInit(warmup_tasks=1)])}
    options = {"num_tasks": 2, "episodes": 150, "horizon": 8, "trajectory": True}
    results = lrl.sweep(OPTIMISTS | {"PSRL": agents.psrl()}, mdp, {"transfer": rules}, seeds=4, **options)
    assert not ((results["step_state"] == 2) & (results["step_action"] == 0)).any()
    regret = results["regret"].sel(task=2).mean(["seed", "episode"]).sel(agent=list(OPTIMISTS))
    assert (regret[:, 1] < regret[:, 0]).all()


def test_a_bound_caps_psrls_values():
    inside = lrl.Inspector(agents.psrl(transfer=transfer.Table([[0.1, 10]] * 5)), line(4), episodes=1, horizon=8)
    assert inside.q.max(axis=0).tolist() == pytest.approx([0.1, inside.q.max()])
    assert inside.q.max() > 2


def test_the_inspector_shows_running_counts_and_the_coming_steps_table():
    inside = lrl.Inspector(agents.ucbvi(0.0), line(2, gamma=1.0), episodes=2, horizon=3)
    assert inside.q[0].tolist() == [3, 3]
    inside.step(1)
    assert (inside.q[1].tolist(), inside.known.sum(), inside.transitions[0, 1, 1]) == ([2, 2], 1, 1)
    assert inside.step(1).last
    assert inside.q[1].tolist() == [3, 1]


def test_running_sums_stay_accurate():
    inside = lrl.Inspector(agents.mbie_eb(), MDP.from_arrays([[[1]]], [[0.1]]), episodes=1, horizon=10**6)
    assert inside.go_to(episode=1).rewards == pytest.approx(0.1, rel=1e-6)
