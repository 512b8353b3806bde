import csv
import itertools

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs
from tests.cases import line, run

TASKS, SIZES = envs.tight(size=4), {"num_tasks": 3, "episodes": 60, "horizon": 8}


def test_results_are_labelled():
    results = run({"A": agents.rmax(), "B": agents.q_learning()}, TASKS, [5, 2], **SIZES)
    for name in ("discounted_return", "reward", "regret"):
        assert results[name].dims == ("agent", "seed", "task", "episode")
    assert [results[dim].values.tolist() for dim in ("agent", "seed", "task")] == [["A", "B"], [5, 2], [1, 2, 3]]
    optimal = np.asarray(lrl.optimal_return(TASKS, 8))[results["task_index"]]
    assert np.allclose(results["regret"] + results["discounted_return"], optimal[..., None])


def test_returns_of_one_state():
    results = run(agents.rmax(), lrl.MDP.from_arrays([[[1]]], [[1]], gamma=0.5), episodes=2, horizon=3).squeeze()
    assert [results[name].values.tolist() for name in ("discounted_return", "reward")] == [[1.75] * 2, [3] * 2]


def test_a_long_episode_leaves_its_first_reward_undiscounted():
    results = run(agents.q_learning(), lrl.MDP.from_arrays([[[1]]], [[1]], gamma=0.5), episodes=2, horizon=1000)
    assert np.allclose(results["discounted_return"], 2)


@pytest.mark.parametrize(("restart", "reward"), [(False, 1), (True, 3)])
def test_an_episode_ends_or_restarts_at_the_goal(restart, reward):
    last = run(agents.rmax(1), line(2), episodes=30, horizon=7, restart=restart).isel(episode=-1)
    assert last["reward"] == reward
    assert abs(last["regret"]) < 1e-6


def test_bins_and_unscored_tasks_only_change_what_is_recorded():
    whole = run(agents.lrmax(0.1), TASKS, 3, **SIZES)
    binned = run(agents.lrmax(0.1), TASKS, 3, **SIZES | {"num_tasks": 2}, unscored_tasks=1, bin_size=20)
    expected = whole.sel(task=[2, 3]).coarsen(episode=20, coord_func="max").mean()
    xr.testing.assert_allclose(binned, expected, atol=1e-6)


def test_diagnostics_agree_with_the_trajectory_and_change_nothing():
    named = {"LRMax": agents.lrmax(0.1, n_known=3), "Q": agents.q_learning(n_known=3)}
    plain, results = (run(named, TASKS, **SIZES, diagnostics=on, trajectory=on) for on in (False, True))
    assert set(plain) == {
        "discounted_return",
        "reward",
        "regret",
        "reward_regret",
        "optimal_return",
        "optimal_reward",
        "task_index",
    }
    assert np.allclose(plain["reward"], results["reward"])
    for agent in named:
        one = results.sel(agent=agent, seed=0, task=2)
        pairs = (4 * one["step_state"] + one["step_action"]).values.ravel()
        steps = sorted(np.flatnonzero(pairs == pair)[2] + 1 for pair in range(64) if (pairs == pair).sum() >= 3)
        assert one["update_step"].dropna("update").values.tolist() == [0, *steps]
        assert one["pairs_known"].dropna("update").values.tolist() == list(range(len(steps) + 1))
    assert results["prior_use"].sel(agent="LRMax", task=2).min() == 1
    assert results["bound_use"].sel(agent="Q").isnull().all()


@pytest.mark.parametrize(("d_max", "n_known"), [([0.1, 0.2], [1, 10]), ([0.0, 0.1, 0.3, 0.7], [1, 2, 5, 10])])
def test_a_grid_compiles_once_and_equals_separate_runs(d_max, n_known, driver, traces):
    options = SIZES | {"seeds": 3, "driver": driver}
    results = lrl.sweep(agents.lrmax(), TASKS, {"d_max": d_max, "n_known": n_known}, **options)
    assert results["reward"].dims == ("agent", "d_max", "n_known", "seed", "task", "episode")
    for prior, count in itertools.product(d_max, n_known):
        alone = run(agents.lrmax(prior, n_known=count), TASKS, **options)
        xr.testing.assert_equal(results.sel(d_max=prior, n_known=count, drop=True), alone)
    run(agents.lrmax(0.5), envs.tight(1, size=4), **options | {"seeds": 50})
    assert len(traces) == 1


def test_a_sweep_over_the_tasks_and_over_settings_that_some_agents_lack():
    named = {"RMax": agents.rmax(), "LRMax": agents.lrmax(0.1)}
    over = {"size": [3, 4], "max_sources": [1, None], "tasks_seed": [0, 1]}
    results = lrl.sweep(named, envs.tight, over, seeds=2, audit=True, **SIZES)
    for size, most, seed in itertools.product(*over.values()):
        alone = run(
            named | {"LRMax": agents.lrmax(0.1, max_sources=most)}, envs.tight(seed, size), 2, audit=True, **SIZES
        )
        cell = results.sel(size=size, max_sources=str(most), tasks_seed=seed, drop=True).dropna("state")
        xr.testing.assert_allclose(cell, alone)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"seeds": 0}, "seeds"),
        ({"seeds": [1, 1]}, "twice"),
        ({"seeds": [-1]}, "seeds"),
        ({"seeds": 10**12}, "seeds"),
        ({"episodes": 2.5}, "episodes"),
        ({"horizon": 10**9}, "episodes x horizon"),
        ({"bin_size": 7}, "divide"),
        ({"order": [0]}, "order lists 1"),
        ({"driver": "vmpa"}, "did you mean 'vmap'"),
        ({"shard": "4/4"}, "from 0 to N - 1"),
        ({"over": {"nknown": [1]}}, "did you mean 'n_known'"),
        ({"over": {"n_known": 3}}, "list"),
        ({"over": {"n_known": [3, 3]}}, "repeats"),
        ({"tasks": envs.tight, "over": {"seed": [1]}}, "tasks_seed"),
        ({"tasks": lambda high: TASKS, "over": {"high": [1]}}, "tasks_high"),
        ({"tasks": line(0)}, "terminal"),
        ({"agents": {"A": agents.rmax}}, r"rmax\(\)"),
        ({"agents": {"A\0": agents.rmax()}}, "name"),
    ],
)
def test_bad_arguments_are_named(options, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        run(**{"agents": agents.rmax(), "tasks": TASKS} | SIZES | options)


def test_a_run_that_cannot_fit_is_refused_with_its_size_and_a_remedy():
    with pytest.raises(MemoryError, match=r"need 2\.4 TB.*bin_size"):
        run(agents.rmax(), TASKS, 5_000_000, 15, episodes=2000, horizon=10)
    with pytest.raises(MemoryError, match=r"one run needs about .* TB.*max_sources"):
        run(agents.lrmax(0.1), envs.tight(size=100), 1, 1_000_000, episodes=1, horizon=1)


def test_csv_is_tidy_and_names_stay_text(tmp_path):
    named = {'=a,"b"\n$': agents.rmax(), "é": agents.rmax(1)}
    results = run(named, TASKS, 2, **SIZES, out=tmp_path)
    lrl.to_csv(lrl.load(tmp_path, lazy=True), tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert len(rows) == 2 * 2 * 3 * 60
    assert {row["agent"] for row in rows} == {'\'=a,"b"\n$', "é"}
    assert [rows[-1][key] for key in ("seed", "agent", "task", "episode")] == ["1", "é", "3", "60"]
    assert np.float32(rows[-1]["regret"]) == results["regret"].values.flat[-1]


@pytest.mark.parametrize("separator", [",", ";", "\t"])
def test_no_cell_is_a_formula_whatever_separates_them(separator, tmp_path):
    names = ["a;=1+1", "a\t+1", 'a;"=1', "a\n@b", "a,=1", " -1", "a;b=c"]
    lrl.to_csv(xr.Dataset({"reward": ("agent", np.ones(7))}, {"agent": names, "seed": 0}), tmp_path / "all.csv")
    with (tmp_path / "all.csv").open(encoding="utf-8", newline="") as file:
        cells = [cell for row in csv.reader(file, delimiter=separator) for cell in row]
    assert not [cell for cell in cells if cell.lstrip('" ').startswith(("=", "+", "-", "@"))]
    assert "a;b=c" in (tmp_path / "all.csv").read_text()


def test_the_inspector_follows_the_run(float64):
    agent, sizes = agents.lrmax(0.3, 1e-4, n_known=2, tol=1e-9), SIZES | {"episodes": 10}
    expected = run(agent, TASKS, [4], **sizes, trajectory=True).sel(agent="agent", seed=4, task=2)
    inside = lrl.Inspector(agent, TASKS, 4, **sizes).go_to(2, 5)
    assert inside.step().action == expected["step_action"].sel(episode=6)[0]
    inside.go_to(episode=10)
    assert np.array_equal(inside.trajectory["next_state"], expected["step_next_state"])
    assert np.array_equal(inside.mdp.rewards, TASKS[int(expected["task_index"])].rewards)
    assert inside.visits.sum() == 80
    assert np.array_equal(inside.known, inside.visits >= 2)
    assert np.allclose(inside.transitions[inside.known].sum(axis=-1), 1)
    with pytest.raises(RuntimeError, match="over"):
        inside.step()
    with pytest.raises(ValueError, match="passed"):
        inside.go_to(1)


def test_stepping_by_hand():
    inside = lrl.Inspector(agents.rmax(1), line(2), episodes=2, horizon=5)
    assert [inside.step(1)[:5] for _ in range(2)] == [(0, 1, 0, 1, False), (1, 1, 1, 2, True)]
    assert (inside.episode, inside.state, inside.rewards[1, 1], inside.q[1, 1]) == (1, 0, 1, 1)
    assert np.isnan(inside.rewards[0, 0])


def test_a_swept_prior_turns_the_online_estimate_off():
    sizes = SIZES | {"num_tasks": 20, "seeds": 2}
    swept = lrl.sweep(agents.backup_rmax(), TASKS, {"d_max": [0.5, None]}, **sizes)
    for d_max in (0.5, None):
        xr.testing.assert_equal(swept.sel(d_max=str(d_max), drop=True), run(agents.backup_rmax(d_max), TASKS, **sizes))
