import builtins
import io
import os
import sys
import types

import psutil
import pytest

from jaxlrl import machine

GB = 2**30
linux = pytest.mark.skipif(sys.platform != "linux", reason="containers' limits are Linux's")


@pytest.fixture(autouse=True)
def limits(monkeypatch):
    """A host of 64 cores and 256 GB, of which this process holds 1. Returns its cgroup files, at first none."""
    files, real_open = {}, builtins.open

    def fake_open(path, *args, **options):
        if not str(path).startswith(("/sys/fs/cgroup", "/proc/self/cgroup")):
            return real_open(path, *args, **options)
        if path not in files:
            raise FileNotFoundError(path)
        return io.StringIO(files[path])

    for name in [name for name in os.environ if name.startswith("SLURM_")]:
        monkeypatch.delenv(name)
    machine.memory()  # Imports what reads the limits, before they are faked.
    monkeypatch.setattr(builtins, "open", fake_open)
    monkeypatch.setattr(os, "sched_getaffinity", lambda pid: set(range(64)), raising=False)
    monkeypatch.setattr(os, "process_cpu_count", lambda: 64, raising=False)
    monkeypatch.setattr(psutil.Process, "cpu_affinity", lambda self: list(range(64)), raising=False)
    monkeypatch.setattr(psutil.Process, "memory_info", lambda self: types.SimpleNamespace(rss=GB))
    monkeypatch.setattr(psutil, "virtual_memory", lambda: types.SimpleNamespace(total=256 * GB, available=200 * GB))
    machine._system_cores.cache_clear()
    yield files
    machine._system_cores.cache_clear()


@pytest.mark.parametrize(
    ("variables", "cores", "gigabytes"),
    [
        ({}, 64, 256),
        ({"CPUS_PER_TASK": "4", "CPUS_ON_NODE": "16", "MEM_PER_NODE": "8192"}, 4, 8),
        ({"CPUS_ON_NODE": "6", "MEM_PER_CPU": "2048"}, 6, 12),
        ({"CPUS_PER_TASK": "3", "MEM_PER_CPU": "1024"}, 3, 3),
        ({"CPUS_PER_TASK": "128", "MEM_PER_NODE": "999999"}, 64, 256),
        ({"CPUS_PER_TASK": "", "MEM_PER_NODE": "0"}, 64, 256),
    ],
)
def test_a_slurm_jobs_limits_count(variables, cores, gigabytes, monkeypatch):
    for name, value in variables.items():
        monkeypatch.setenv(f"SLURM_{name}", value)
    assert (machine.cores(), machine.memory()) == (cores, gigabytes * GB)
    assert machine.free_memory() == min(200, gigabytes - 1) * GB


@linux
@pytest.mark.parametrize(
    "files",
    [
        {"memory.max": f"{4 * GB}\n", "cpu.max": "250000 100000\n"},
        {
            "memory/memory.limit_in_bytes": f"{4 * GB}\n",
            "cpu,cpuacct/cpu.cfs_quota_us": "300000\n",
            "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
        },
    ],
    ids=["v2", "v1"],
)
def test_a_containers_limits_count(files, limits):
    limits.update({f"/sys/fs/cgroup/{name}": text for name, text in files.items()} | {"/proc/self/cgroup": "0::/\n"})
    assert (machine.cores(), machine.memory(), machine.free_memory()) == (3, 4 * GB, 3 * GB)


@linux
def test_a_container_without_limits_has_the_hosts(limits):
    limits.update({"/sys/fs/cgroup/memory.max": "max\n", "/sys/fs/cgroup/cpu.max": "max 100000\n"})
    limits["/proc/self/cgroup"] = "0::/\n"
    assert (machine.cores(), machine.memory()) == (64, 256 * GB)


def test_a_refusal_gives_both_sizes_and_the_remedy(monkeypatch):
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "4096")
    machine.require(2 * GB, "the tables need", "use fewer")
    with pytest.raises(MemoryError, match=r"^the tables need 5 GB, but 3\.22 GB of memory is free; use fewer$"):
        machine.require(5e9, "the tables need", "use fewer")
