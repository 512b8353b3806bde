"""Runs batches on this machine: a thread for each core or accelerator, each making compiled calls."""

import heapq
import itertools
import queue
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.dp.compilation import compiled, default_devices
from jaxlrl.engine.drivers import DRIVERS
from jaxlrl.engine.lifetime import Plan
from jaxlrl.experiment import sizing
from jaxlrl.experiment.batch import Batch
from jaxlrl.experiment.definition import Experiment, Group
from jaxlrl.machine import cores

_SMALL_STEPS = 2**16  # Less work than this is not worth a call of its own.


class Call(NamedTuple):
    """Some runs of one group, which one compiled call computes."""

    batch: Batch
    group: Group
    runs: np.ndarray
    capacity: int


class Local:
    """The devices of this machine, and the driver for them. By default every core of a CPU gets a thread."""

    def __init__(self, driver: str | None = None, threads: int | None = None) -> None:
        self.devices = default_devices()
        on_cpu = self.devices[0].platform == "cpu"
        self.driver = arguments.choice("driver", driver or ("sequential" if on_cpu else "vmap"), DRIVERS)
        self.threads = max((threads or cores()) if on_cpu else 1, len(self.devices))
        self.sharing = self.threads if on_cpu else 1

    def seeds_per_batch(self, experiment: Experiment, seeds: int) -> int:
        return sizing.seeds_per_batch(experiment, self.driver, self.devices)

    def capacity(self, batch: Batch, group: Group) -> sizing.Capacity:
        """Returns how many runs of a group go into one compiled call."""
        (world, job), plan = batch.example(group), group.plan
        return sizing.capacity(plan, world, job, group.world is None, self.driver, self.devices[0], self.sharing)

    def compute(self, batches: Iterable[Batch], advance: Callable[[int], Any]) -> Iterator[Batch]:
        """Fills the batches, yields each as it finishes, and tells `advance` of finished runs."""
        free, x64 = queue.SimpleQueue[Any](), arguments.uses_float64()
        for device in itertools.islice(itertools.cycle(self.devices), self.threads):
            free.put(device)

        def work(plan: Plan, count: int, *args: Any) -> dict[str, np.ndarray]:
            args, device = (*args, np.int32(count)), free.get()
            try:
                with jax.enable_x64(x64):
                    found = compiled(DRIVERS[self.driver], plan, args, device)(*args)
                return {name: np.asarray(record)[:count] for name, record in found.items()}
            finally:
                free.put(device)

        calls = (call for batch in batches for call in self._calls(batch))
        pool = futures.ThreadPoolExecutor(self.threads)
        running: dict[futures.Future[Any], Call] = {}
        try:
            while True:
                for call in itertools.islice(calls, 3 * self.threads - len(running)):
                    jobs = call.batch.jobs(call.group, np.resize(call.runs, call.capacity))
                    running[pool.submit(work, call.group.plan, len(call.runs), *jobs)] = call
                if not running:
                    return
                future = futures.wait(running, return_when=futures.FIRST_COMPLETED).done.pop()
                batch, group, runs, _ = running.pop(future)
                batch.fill(group, runs, future.result())
                advance(len(runs))
                if not batch.waiting:
                    batch.attrs.update(driver=self.driver, device=self.devices[0].device_kind)
                    yield batch
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _calls(self, batch: Batch) -> Iterator[Call]:
        """Groups take turns, so that they compile side by side."""
        each = (self._group_calls(batch, group) for group in batch.experiment.groups)
        return heapq.merge(*each, key=lambda call: call.runs[0] // len(call.group.cases))

    def _group_calls(self, batch: Batch, group: Group) -> Iterator[Call]:
        plan, total = batch.experiment.plan, len(group.cases) * len(batch.seeds)
        most = share = self.capacity(batch, group).runs
        if self.driver == "sequential":
            # Several calls for each thread, so that none is left to finish alone.
            least = _SMALL_STEPS // (plan.num_tasks * plan.episodes * plan.horizon)
            share = min(most, max(total // (4 * self.threads), min(least, -(-total // self.threads)), 1))
        for first in range(0, total, share):
            yield Call(batch, group, np.arange(first, min(first + share, total)), most)
