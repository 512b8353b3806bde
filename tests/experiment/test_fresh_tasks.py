import tracemalloc

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs, machine
from jaxlrl.storage import agreement
from tests.cases import run

BOTH = {"Q": agents.q_learning(), "RMax": agents.rmax()}
ONE_STEP = {"num_tasks": 2, "episodes": 1, "horizon": 1}


def paying(reward):
    return lrl.MDP.from_arrays([[[1]]], [[reward]])


def test_each_task_is_drawn_once_and_its_regret_is_its_own_even_from_a_careless_sampler(driver):
    paid = []

    def sample(rng):
        paid.append(np.random.uniform())  # noqa: NPY002
        return paying(paid[-1])

    results = run(BOTH, lrl.FreshTasks(sample), 66, **ONE_STEP, driver=driver)
    assert len(paid) == 1 + 66 * 2
    assert np.allclose(results["reward"].values.reshape(2, -1), paid[1:])
    assert not results["regret"].any()


def test_a_seed_is_the_same_alone_and_among_seeds_whose_tasks_have_other_forms(driver):
    def sample(rng):
        ends = [(12, 12)] if rng.random() < 0.3 else []
        blocked = [(2, 1)] if rng.random() < 0.5 else []
        return envs.grid(12, 12, rewards={(1, 2): rng.random()}, terminal=ends, blocked=blocked, slip=0.1)

    tasks, sizes = lrl.FreshTasks(sample), {"episodes": 30, "horizon": 5, "driver": driver}
    supports = {tasks.draw(seed, 1).support.same_as(tasks.example.support) for seed in range(8)}
    assert supports == {False, True}
    whole = run(agents.q_learning(), tasks, 8, **sizes)
    for seed in range(8):
        xr.testing.assert_equal(run(agents.q_learning(), tasks, [seed], **sizes), whole.sel(seed=[seed]))
        pooled = lrl.optimal_return(tasks.draw(seed, 1), 5)
        assert whole["optimal_return"].sel(seed=seed).item() == pytest.approx(pooled[0])


def test_large_grids_take_the_memory_that_they_need():
    def sample(rng):
        return envs.grid(100, 100, rewards={(2, 1): 1}, blocked=[tuple(rng.integers(3, 100, 2))], slip=0.1)

    tracemalloc.start()
    try:
        run(agents.q_learning(), lrl.FreshTasks(sample), 1, 20, episodes=2, horizon=5)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 400e6, "one dense table is 3.2 GB"


def test_a_lifetime_that_cannot_fit_is_refused_before_it_is_drawn(monkeypatch):
    monkeypatch.setattr(machine, "free_memory", lambda: 2**30)
    with pytest.raises(MemoryError, match="a lifetime of 10,000 such tasks needs"):
        run(agents.q_learning(), envs.tight(size=50, pool_size=None), 1, 10_000, episodes=1, horizon=1)


def test_a_promise_of_the_same_successors_is_checked():
    tasks = lrl.FreshTasks(lambda rng: envs.random_mdp(int(rng.integers(99)), 50, 2, 2), same_successors=True)
    with pytest.raises(ValueError, match="outside the successor lists"):
        tasks.draw(0, 3)


def test_a_folder_notices_a_changed_sampler_also_where_its_example_is_the_same(tmp_path, monkeypatch):
    rare = [0.5]
    tasks = lrl.FreshTasks(lambda rng: paying(rare[0] if rng.random() < 0.2 else 1))
    run({"Q": BOTH["Q"]}, tasks, 16, **ONE_STEP, out=tmp_path)
    xr.testing.assert_equal(run(BOTH, tasks, 20, **ONE_STEP, out=tmp_path), run(BOTH, tasks, 20, **ONE_STEP))
    rare[0] = 0.25
    with pytest.raises(ValueError, match=r"the sampler now gives seed \d+ other tasks"):
        run(BOTH, tasks, 20, **ONE_STEP, out=tmp_path)
    with pytest.raises(ValueError, match="the sampler now gives"):
        run({"New": BOTH["Q"]}, tasks, [30], **ONE_STEP, out=tmp_path)
    monkeypatch.setattr(agreement, "_REDRAWN_TASKS", 0)
    with pytest.raises(ValueError, match="has met other tasks than before"):
        run({"New": BOTH["Q"]}, tasks, 20, **ONE_STEP, out=tmp_path)
    rare[0] = 0.5
    with pytest.warns(UserWarning, match="lacks 20"):
        xr.testing.assert_equal(lrl.load(tmp_path).sel(agent=list(BOTH)), run(BOTH, tasks, 20, **ONE_STEP))
