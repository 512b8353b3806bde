import importlib
import os
import signal

import dask
import distributed
import jax
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs, machine
from jaxlrl.execution import local
from jaxlrl.storage import batches
from tests.cases import python, run
from tests.experiment.folders import SIZES
from tests.experiment.test_changed_code import NOTHING, bound, notebook

LOOPBACK = {"threads_per_worker": 1, "host": "127.0.0.1", "dashboard_address": None}


@pytest.fixture(scope="module")
def client():
    with (
        dask.config.set({"distributed.scheduler.allowed-failures": 1}),
        distributed.LocalCluster(n_workers=2, **LOOPBACK) as cluster,
        distributed.Client(cluster, set_as_default=False) as client,
    ):
        yield client


def test_a_cluster_follows_what_a_notebooks_rule_reads(client, tmp_path):
    (file := tmp_path / "level").write_text("")
    names = notebook(f"helper() + self.HEIGHT - 3 + len(open({str(file)!r}).read())")
    assert bound(names["Own"](), client=client) == 3
    for change, changed in {"LEVEL = 2.0": 2, "Own.HEIGHT = 5.0": 4, f"open({str(file)!r}, 'w').write('a')": 5}.items():
        exec(change, names)
        assert bound(names["Own"](), client=client) == changed
    names["LEVEL"] = 3.0
    assert bound(names["Own"]()) == 6


def test_a_cluster_follows_a_module_that_its_workers_import_too(client, tmp_path, monkeypatch):
    (tmp_path / "own_settings.py").write_text("MARGIN = 3.0\nPAY = 0.5\n")
    monkeypatch.syspath_prepend(tmp_path)
    client.run(exec, f"import sys; sys.path.append({str(tmp_path)!r})")
    names = notebook("config.MARGIN")
    names["config"] = config = importlib.import_module("own_settings")
    config.MARGIN, config.PAY = 2.0, 0.25
    assert bound(names["Own"](), client=client) == 2
    exec("import jaxlrl; sample = lambda rng: jaxlrl.MDP.from_arrays([[[1]]], [[config.PAY]])", names)
    paid = run(agents.q_learning(), lrl.FreshTasks(names["sample"]), episodes=1, horizon=1, client=client)["reward"]
    assert paid.item() == 0.25


def test_a_worker_that_reads_something_else_is_refused(client, monkeypatch):
    monkeypatch.setenv("OWN_LEVEL", "2")
    names = notebook("float(__import__('os').environ.get('OWN_LEVEL', 3))")
    with pytest.raises(ValueError, match="a worker has another program for 'agent' than this process"):
        bound(names["Own"](), client=client)


def test_workers_in_this_process_leave_a_notebooks_class_alone():
    names = notebook("LEVEL")
    with distributed.LocalCluster(n_workers=1, processes=False, protocol="tcp://", **LOOPBACK) as cluster:
        assert bound(names["Own"](), client=cluster) == 3
    names["LEVEL"] = 2.0
    assert bound(names["Own"]()) == 2


def test_a_cluster_gives_the_same_result_also_when_a_worker_dies(client, tmp_path, monkeypatch):
    named, tasks = {"RMax": agents.rmax(), "Q": agents.q_learning()}, envs.tight(size=4, pool_size=None)
    expected = run(named, tasks, 25, **SIZES)
    xr.testing.assert_equal(run(named, tasks, 25, **SIZES, client=client.scheduler.address), expected)
    victims, write = list(client.run(os.getpid).values())[:1], batches.write

    def write_and_kill(*args):
        write(*args)
        while victims:
            os.kill(victims.pop(), signal.SIGKILL)

    monkeypatch.setattr(batches, "write", write_and_kill)
    xr.testing.assert_equal(run(named, tasks, 25, **SIZES, client=client, batch_size=2, out=tmp_path), expected)
    assert not victims
    xr.testing.assert_equal(lrl.load(tmp_path), expected)


def test_a_batch_that_kills_every_worker_gets_one_line(client):
    names = {"caller": os.getpid(), "os": os, "task": NOTHING, "__name__": "notebook"}
    exec("sample = lambda rng: task if os.getpid() == caller else os._exit(1)", names)
    with pytest.raises(ChildProcessError, match=r"^2 workers died on one batch[^\n]*$"):
        run(agents.q_learning(), lrl.FreshTasks(names["sample"], (-1, 0)), episodes=1, horizon=1, client=client)


def test_a_slurm_jobs_limits_count(monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_PER_TASK", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "500")
    assert local.Local().threads == 1
    with pytest.raises(MemoryError, match="the results need 960 MB"):
        run(agents.rmax(), envs.tight(size=4), 2000, 15, episodes=2000, horizon=10)
    with pytest.raises(MemoryError, match=r"one run needs about .* may use 262 MB"):
        run(agents.lrmax(0.1), envs.tight(size=30), 1, 1000, episodes=1, horizon=1)


def test_a_small_job_does_not_ask_for_the_limits(monkeypatch, driver, tmp_path):
    monkeypatch.delattr(machine, "memory")
    run(agents.rmax(), envs.tight(size=4), 2, **SIZES, driver=driver, out=tmp_path)


def test_four_devices_with_seeds_that_they_do_not_divide(tmp_path, driver):
    code = f"""
import jaxlrl as lrl
from jaxlrl.execution import local
used, compiled = set(), local.compiled
local.compiled = lambda *args: (used.add(args[-1].id), compiled(*args))[1]
lrl.run(lrl.agents.rmax(), lrl.envs.tight(size=4), 131, **{SIZES}, driver={driver!r}, out={str(tmp_path)!r})
print(sorted(used))
"""
    assert python("-c", code, env={"JAX_NUM_CPU_DEVICES": "4", "JAX_PLATFORMS": "cpu"}).stdout == "[0, 1, 2, 3]\n"
    with jax.default_device("cpu"):
        xr.testing.assert_equal(lrl.load(tmp_path), run(agents.rmax(), envs.tight(size=4), 131, **SIZES, driver=driver))
