"""Times one piece of work beside its peers, and reports many as a table, JSON and scaling plots."""

import argparse
import dataclasses
import importlib.metadata
import inspect
import json
import platform
import threading
import time
from pathlib import Path

import jax
import numpy as np
import psutil
from matplotlib.figure import Figure

from jaxlrl.machine import cores

REPEAT_SECONDS = 1.5
HEADER = f"{'work':62}{'first s':>8}{'warm ms':>10}{'peak MB':>9}  peer's time / ours"


@dataclasses.dataclass
class Row:
    work: str
    first_call: float
    """Seconds. Less `warm`, it is the time to compile, unless earlier work has compiled the same program."""
    warm: float
    peak_bytes: int
    """The most that the process grew during the first call."""
    peers: dict[str, float]
    scaling: tuple[str, float] | None = None
    """The plot that it belongs to, and its place on the x axis."""
    note: str = ""

    def __str__(self):
        ratios = ", ".join(f"{name} {seconds / self.warm:.2f}" for name, seconds in self.peers.items())
        figures = f"{self.first_call:8.2f}{self.warm * 1e3:10.2f}{self.peak_bytes / 1e6:9.0f}"
        return f"{self.work:62}{figures}  {' '.join(filter(None, [ratios, self.note]))}"


def measure(work, ours, peers=None, check=None, scaling=None):
    """Times `ours` and each peer in turns, and keeps each one's best. `check(name, answer)` must accept them all."""
    calls = {"ours": ours, **(peers or {})}
    answer, first_call, peak = _watched(ours)
    times = {name: [] for name in calls}
    for name, call in calls.items():
        begin = time.perf_counter()
        answer = answer if name == "ours" else _on_host(call)
        # The baseline is compiled beforehand, and too slow to spend a call on warming up.
        times[name] += [time.perf_counter() - begin] * name.startswith("baseline")
        if check:
            check(name, answer)
    del answer
    while wanted := [name for name, found in times.items() if sum(found) < REPEAT_SECONDS and len(found) < 30]:
        for name in wanted:
            begin = time.perf_counter()
            _on_host(calls[name])
            times[name].append(time.perf_counter() - begin)
    best = {name: min(found) for name, found in times.items()}
    return Row(work, first_call, best.pop("ours"), peak, best, scaling)


def within(exact, tol):
    """Returns a check that an answer lies within `tol` of `exact`."""

    def check(name, answer):
        if not (error := np.abs(np.asarray(answer) - exact).max()) <= tol:
            raise AssertionError(f"{name} is off by {error:g}, more than {tol:g}")

    return check


def agreeing(share, measure=np.mean):
    """Returns a check that each peer's `measure` is within a share of ours."""
    found = {}

    def check(name, answer):
        found[name] = np.asarray(measure(answer))
        within(found["ours"], share * np.abs(found["ours"]).max() + 1e-3)(name, found[name])

    return check


def _on_host(call):
    answer = call()
    return np.asarray(answer) if isinstance(answer, jax.Array) else answer


def _watched(call):
    process, done = psutil.Process(), threading.Event()
    sizes = [process.memory_info().rss]

    def watch():
        while not done.wait(0.005):
            sizes.append(process.memory_info().rss)

    watcher = threading.Thread(target=watch, daemon=True)
    watcher.start()
    begin = time.perf_counter()
    try:
        answer, seconds = _on_host(call), time.perf_counter() - begin
    finally:
        done.set()
    return answer, seconds, max(*sizes, process.memory_info().rss) - sizes[0]


def machine():
    versions = {name: importlib.metadata.version(name) for name in ("jaxlrl", "jax", "numpy", "numba", "quantecon")}
    devices = [device.device_kind for device in jax.local_devices()]
    return {
        "devices": devices,
        "cores": cores(),
        "platform": platform.platform(),
        "python": platform.python_version(),
    } | versions


def report(rows, out):
    """Prints rows as they come, and writes them to the folder `out` if there is one."""
    print(machine(), HEADER, sep="\n")
    found = []
    for row in rows:
        print(row, flush=True)
        found.append(row)
    if out:
        out.mkdir(parents=True, exist_ok=True)
        (out / "results.txt").write_text("\n".join([str(machine()), HEADER, *map(str, found), ""]))
        content = {"machine": machine(), "rows": [dataclasses.asdict(row) for row in found]}
        (out / "results.json").write_text(json.dumps(content, indent=1))
        _plot([row for row in found if row.scaling], out / "scaling.png")


def _plot(rows, path):
    titles = list(dict.fromkeys(row.scaling[0] for row in rows))
    if not titles:
        return
    height = -(-len(titles) // 4)
    picture = Figure((14, 2.8 * height), layout="constrained")
    for place, title in enumerate(titles, 1):
        ax, own = picture.add_subplot(height, 4, place), [row for row in rows if row.scaling[0] == title]
        for name in ["jaxlrl", *own[0].peers]:
            seconds = [row.warm if name == "jaxlrl" else row.peers.get(name, np.nan) for row in own]
            ax.loglog([row.scaling[1] for row in own], seconds, "o-", label=name)
        ax.set(title=title.partition(":")[0], xlabel=title.partition(":")[2], ylabel="seconds")
        ax.set_xticks([row.scaling[1] for row in own], [f"{row.scaling[1]:g}" for row in own])
        ax.set_xticks([], minor=True)
        ax.legend(fontsize="small")
    picture.savefig(path, dpi=100)


def main(rows):
    """Runs a generator of rows as a script. Its keyword arguments become options."""
    parser = argparse.ArgumentParser(description=inspect.getmodule(rows).__doc__)
    parser.add_argument("--out", type=Path, help="a folder for the table, JSON and plots")
    for name, parameter in inspect.signature(rows).parameters.items():
        default, several = parameter.default, isinstance(parameter.default, tuple)
        kind = {"type": type(default[0]), "nargs": "*"} if several else {"type": type(default)}
        parser.add_argument(f"--{name.replace('_', '-')}", default=default, help=f"default {default}", **kind)
    options = vars(parser.parse_args())
    out = options.pop("out")
    report(rows(**options), out)
