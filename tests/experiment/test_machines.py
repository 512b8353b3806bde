import os
import signal

import distributed
import jax
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs
from jaxlrl.experiment.store import Store
from tests.cases import python, run

SIZES = {"num_tasks": 3, "episodes": 60, "horizon": 8}


def test_a_dask_cluster_gives_the_same_result_also_when_a_worker_dies(tmp_path, monkeypatch):
    @agents.part
    class Own(agents.transfer.Table):
        """Defined here, it reaches the workers by value, as a class from a notebook does."""

    named, tasks = (
        {"RMax": agents.rmax(), "Own": agents.q_learning(transfer=Own(5.0))},
        envs.tight(size=4, pool_size=None),
    )
    expected = run(named, tasks, 25, **SIZES)
    options = {"n_workers": 2, "threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}
    with distributed.LocalCluster(**options) as cluster, distributed.Client(cluster) as client:
        xr.testing.assert_equal(run(named, tasks, 25, **SIZES, client=cluster.scheduler_address), expected)
        victims, write = list(client.run(os.getpid).values())[:1], Store.write

        def write_and_kill(store, batch):
            write(store, batch)
            while victims:
                os.kill(victims.pop(), signal.SIGKILL)

        monkeypatch.setattr(Store, "write", write_and_kill)
        xr.testing.assert_equal(run(named, tasks, 25, **SIZES, client=client, batch_size=2, out=tmp_path), expected)
        assert not victims
    xr.testing.assert_equal(lrl.load(tmp_path), expected)


def test_four_devices_with_seeds_that_they_do_not_divide(tmp_path, driver):
    code = f"""
import jaxlrl as lrl
from jaxlrl.experiment import local
used, compiled = set(), local.compiled
local.compiled = lambda *args: (used.add(args[-1].id), compiled(*args))[1]
lrl.run(lrl.agents.rmax(), lrl.envs.tight(size=4), 131, **{SIZES}, driver={driver!r}, out={str(tmp_path)!r})
print(sorted(used))
"""
    assert python("-c", code, env={"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}).stdout == "[0, 1, 2, 3]\n"
    with jax.default_device("cpu"):
        xr.testing.assert_equal(lrl.load(tmp_path), run(agents.rmax(), envs.tight(size=4), 131, **SIZES, driver=driver))
