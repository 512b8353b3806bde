import jax
import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs
from tests.cases import run

pytestmark = pytest.mark.gpu
AGENTS = {"RMax": agents.rmax(), "LRMax": agents.lrmax(0.3, 1e-5), "Backup": agents.backup_rmax(0.1)}
SIZES = {"num_tasks": 3, "episodes": 500, "horizon": 10, "driver": "vmap"}


def test_products_keep_full_precision():
    mdp = lrl.MDP.from_arrays(np.full((384, 2, 384), 1 / 384, np.float32), np.ones((384, 2)), gamma=0.99)
    pool = lrl.Tasks.from_mdps([mdp] * 16)
    assert np.allclose(lrl.value_iteration(pool).v, 100, atol=0.01)
    assert np.allclose(lrl.optimal_return(pool, 2000), 100, atol=0.05)


def test_the_gpu_agrees_with_the_cpu():
    def results():
        tasks = envs.tight(size=7)
        return lrl.value_iteration(tasks).q, run(AGENTS, tasks, 128, **SIZES)

    q, here = results()
    with jax.default_device(jax.devices("cpu")[0]):
        cpu_q, on_cpu = results()
    assert np.allclose(np.asarray(q), np.asarray(cpu_q), atol=1e-3)
    assert np.array_equal(here["task_index"], on_cpu["task_index"])
    assert np.allclose(*(x["reward"].mean(["seed", "task", "episode"]) for x in (here, on_cpu)), rtol=0.03)


@pytest.mark.parametrize("successors", [3, None])
def test_a_seed_is_independent_of_its_batch(successors):
    tasks = envs.random_tasks(states=40, successors=successors)
    xr.testing.assert_equal(run(AGENTS, tasks, [3], **SIZES), run(AGENTS, tasks, 500, **SIZES).sel(seed=[3]))
