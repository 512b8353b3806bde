"""Runs batches on this machine: a thread for each core or accelerator, each making compiled calls."""

import itertools
import queue
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent import futures
from typing import Any

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.compilation import compiled, default_devices, program_digest, signature
from jaxlrl.engine.drivers import DRIVERS
from jaxlrl.engine.jobs import Schedule
from jaxlrl.engine.world import World
from jaxlrl.execution import sizing
from jaxlrl.execution.batch import Batch, Call
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group
from jaxlrl.experiment.results import Block
from jaxlrl.machine import cores


class Local:
    """The devices of this machine, and the driver for them. By default every core of a CPU gets a thread."""

    def __init__(self, driver: str | None = None, threads: int | None = None) -> None:
        self.devices = default_devices()
        on_cpu = self.devices[0].platform == "cpu"
        self.name = arguments.choice("driver", driver or ("sequential" if on_cpu else "vmap"), DRIVERS)
        self.driver = DRIVERS[self.name]
        self.threads = max((threads or cores()) if on_cpu else 1, len(self.devices))
        self.sharing = self.threads if on_cpu else 1

    def seeds_per_batch(self, experiment: Experiment, cases: Sequence[int], seeds: int) -> int:
        return sizing.seeds_per_batch(experiment, cases, self.driver, self.devices)

    def capacity(self, group: Group, world: World) -> sizing.Capacity:
        """Returns how many runs of a group go into one compiled call, given the pools or one seed's drawn tasks."""
        return sizing.capacity(group, world, self.driver, self.devices[0], self.sharing)

    def program(self, group: Group) -> tuple[Any, str]:
        """Returns what a group's program is traced for, and its digest. Where it can, it spares a second trace."""
        if not group.fixed:
            return group.inputs[1], group.program
        args = (*group.example(self.capacity(group, group.world).runs), np.int32(0))
        found = program_digest(self.driver.play, group.schedule, args, self.devices[0])
        return (self.name, str(self.devices[0]), signature(args)[1]), found

    def compute(self, batches: Iterable[Batch], advance: Callable[[int], Any]) -> Iterator[Block]:
        """Yields the results of each batch as it finishes, and tells `advance` of finished runs."""
        free, x64 = queue.SimpleQueue[Any](), arguments.uses_float64()
        for device in itertools.islice(itertools.cycle(self.devices), self.threads):
            free.put(device)

        def work(schedule: Schedule, call: Call) -> dict[str, np.ndarray]:
            args, device = (call.world, call.jobs, np.int32(len(call.rows))), free.get()
            try:
                with jax.enable_x64(x64):
                    found = compiled(self.driver.play, schedule, args, device)(*args)
                return {name: np.asarray(record)[: len(call.rows)] for name, record in found.items()}
            finally:
                free.put(device)

        calls = (call for batch in batches for call in batch.calls(self._widths))
        pool = futures.ThreadPoolExecutor(self.threads)
        running: dict[futures.Future[Any], Call] = {}
        try:
            while True:
                for call in itertools.islice(calls, 3 * self.threads - len(running)):
                    running[pool.submit(work, call.group.schedule, call)] = call
                if not running:
                    return
                future = futures.wait(running, return_when=futures.FIRST_COMPLETED).done.pop()
                call = running.pop(future)
                call.batch.fill(call, future.result())
                advance(len(call.rows))
                if not call.batch.waiting:
                    call.batch.block.attrs.update(driver=self.name, device=self.devices[0].device_kind)
                    yield call.batch.block
        finally:
            pool.shutdown(wait=False, cancel_futures=True)

    def _widths(self, group: Group, world: World, total: int) -> tuple[int, int]:
        room = self.capacity(group, world).runs
        return room, self.driver.share(group.sizes, room, total, self.threads)
