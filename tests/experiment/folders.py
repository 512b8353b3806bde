"""A small sweep that the tests of folders share, so that it is compiled once."""

from jaxlrl import agents, envs
from tests.cases import run

AGENTS, TASKS = {"RMax": agents.rmax(), "LRMax": agents.lrmax()}, envs.tight(size=4)
SIZES = {"num_tasks": 3, "episodes": 60, "horizon": 8}


def results(seeds=6, **options):
    usual = {"agents": AGENTS, "tasks": TASKS, "over": {"d_max": [0.1, 0.2]}, "batch_size": 2}
    return run(seeds=seeds, **usual | SIZES | options)


def batches(folder):
    return sorted(folder.glob("batches/*.nc"))


def contents(folder):
    """Returns every file's bytes, and when it was written."""
    return {path: (path.read_bytes(), path.stat().st_mtime_ns) for path in folder.rglob("*") if path.is_file()}
