"""Sweeps, storing, loading, plotting, and the command line from a cold start."""

import functools
import io
import itertools
import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

from matplotlib.figure import Figure

import jaxlrl as lrl
from benchmarks import lifelong, scalar_baseline
from benchmarks.harness import agreeing, main, measure
from jaxlrl import agents, envs

SIZES = {"num_tasks": 15, "episodes": 2000, "horizon": 10, "progress": False}
QUICKSTART = "import jaxlrl as l; l.run(l.agents.lrmax(0.1), l.envs.tight(), 32, 15, episodes=2000, horizon=10)"


def python(*args, cache):
    environment = os.environ | {"JAX_COMPILATION_CACHE_DIR": str(cache)}
    subprocess.run([sys.executable, *map(str, args)], env=environment, check=True, capture_output=True)


def library(seeds, new_folder):
    tasks, agent = envs.tight(), agents.lrmax(0.1)
    over = {"d_max": [0.05, 0.1, 0.15, 0.2], "n_known": [1, 5, 10, 20]}
    cells = [agent.replace(d_max=d, n_known=n) for d, n in itertools.product(*over.values())]
    few = max(seeds // 64, 1)
    yield measure(
        f"a 4 x 4 sweep, {few} seeds",
        lambda: lrl.sweep(agent, tasks, over, seeds=few, **SIZES)["reward"].values,
        {"16 runs": lambda: [lrl.run(cell, tasks, few, **SIZES)["reward"].values for cell in cells]},
        agreeing(1e-6),
    )
    yield measure(
        f"LRMax(0.1) with out=, {seeds} seeds",
        lambda: lrl.run(agent, tasks, seeds, out=new_folder(), **SIZES)["reward"].values,
        {"in memory": lambda: lrl.run(agent, tasks, seeds, **SIZES)["reward"].values},
        agreeing(1e-6),
    )
    results = lrl.run(agent, tasks, seeds, out=(folder := new_folder()), **SIZES)
    yield measure(f"load, {seeds} seeds", lambda: lrl.load(folder, lazy=False))
    yield measure(f"load lazily, {seeds} seeds", lambda: lrl.load(folder, lazy=True))
    yield measure(f"summary, {seeds} seeds", lambda: lrl.analysis.summary(results))
    yield measure(f"CSV, {few * 30000:,} rows", lambda: lrl.to_csv(results.isel(seed=slice(few)), folder / "x.csv"))

    def picture(draw):
        draw(results, ax=(figure := Figure()).add_subplot())
        figure.savefig(io.BytesIO())

    for draw in (lrl.plot.by_task, lrl.plot.by_episode):
        yield measure(f"plot.{draw.__name__} to PNG, {seeds} seeds", lambda draw=draw: picture(draw))


def growing(new_folder, seeds):
    tasks, sizes = envs.tight(), SIZES | {"bin_size": 100}
    ten = {f"n={n}": agents.rmax(n) for n in range(1, 11)}
    lrl.run(ten, tasks, seeds, out=(stored := new_folder()), **sizes)

    def add():
        copy = shutil.copytree(stored, new_folder(), dirs_exist_ok=True)
        return lrl.run(ten | {"n=11": agents.rmax(11)}, tasks, seeds, out=copy, **sizes)

    peers = {"the ten": lambda: lrl.run(ten, tasks, seeds, out=new_folder(), **sizes)}
    yield measure(f"add an agent to ten stored, {seeds} seeds", add, peers)


def loading(new_folder, seeds):
    over, folder = {"n_known": range(1, 101)}, new_folder()
    lrl.sweep(agents.rmax(), envs.tight(size=4), over, seeds=seeds, num_tasks=2, episodes=10, horizon=4, out=folder)
    yield measure(f"load 100 cases, {seeds} seeds", lambda: lrl.load(folder, lazy=False))
    yield measure(f"load 100 cases lazily, {seeds} seeds", lambda: lrl.load(folder, lazy=True))


@agents.part
class Own(agents.transfer.MaxQInit):
    """A user's rule, which is traced anew at each call."""


def repeating(new_folder):
    tasks, sizes = envs.tight(), {"num_tasks": 2, "episodes": 20, "horizon": 10}
    for kind, agent in {"built-in agent": agents.lrmax(0.1), "user's rule": agents.rmax(transfer=Own())}.items():
        call = functools.partial(lrl.run, agent, tasks, 2, **sizes)
        yield measure(f"a tiny repeated call, {kind}", call)
        yield measure(f"a tiny repeated call with out=, {kind}", functools.partial(call, out=new_folder()))


def command_line(new_folder):
    warm = new_folder()
    yield measure("jaxlrl --help", lambda: python("-m", "jaxlrl", "--help", cache=warm))
    yield measure("a new process to its first result, 32 seeds", lambda: python("-c", QUICKSTART, cache=new_folder()))
    calls = [lifelong.peer(name, lifelong.baseline_pool(), 10) for name in scalar_baseline.FIGURE_1]
    peers = {"baseline's compute": lambda: [call() for call in calls]}
    for work, cache in (("cold", new_folder), ("warm compile cache", lambda: warm)):

        def reproduce(cache=cache):
            python("-m", "jaxlrl", "reproduce", "lipschitz-1", "--out", new_folder(), cache=cache())

        yield measure(f"jaxlrl reproduce lipschitz-1, {work}", reproduce, peers)


def rows(seeds=512, stored_seeds=10_000):
    with tempfile.TemporaryDirectory() as root:

        def new_folder():
            return Path(tempfile.mkdtemp(dir=root))

        yield from library(seeds, new_folder)
        yield from growing(new_folder, seeds // 4)
        yield from loading(new_folder, stored_seeds)
        yield from repeating(new_folder)
        yield from command_line(new_folder)


if __name__ == "__main__":
    main(rows)
