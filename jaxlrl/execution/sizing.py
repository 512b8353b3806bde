"""How much memory an experiment needs, and so how many runs go into a call and how many seeds into a batch."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.compilation import signature
from jaxlrl.engine import schema
from jaxlrl.engine.drivers import Driver
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.rollout import Rollout
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group

HELD = 4
"""Batches in memory at once: being filled, encoded and written."""
_BATCH_STEPS = 2**27  # A stored batch is a few seconds of work on a CPU.
_BATCH_BYTES = 2**25
_COPIES = 4  # XLA's buffers and temporaries, as a multiple of a run's state.


class Estimate(NamedTuple):
    """What a dry run prints."""

    runs: int
    steps: int
    """At most: an episode may end early."""
    memory: int
    """Bytes of results held in memory when there is no `out`."""
    disk: int
    """Bytes stored when there is one."""


class Capacity(NamedTuple):
    """The size of one compiled call."""

    runs: int
    bytes: int


def estimate(experiment: Experiment, seeds: int, cases: int | None = None) -> Estimate:
    """Returns the size of the job, or of so many of its `cases`."""
    schedule, layout, runs = experiment.schedule, experiment.layout, (cases or len(experiment.cases)) * seeds
    one = layout.sizes["task"] * max(_record_bytes(schedule, *shape) for shape in layout.shapes)
    regret = len(schema.REGRETS) * layout.sizes["task"] * layout.sizes["episode"] * arguments.float_type().itemsize
    return Estimate(
        runs, runs * schedule.steps, math.prod(map(len, layout.grid.values())) * seeds * (one + regret), runs * one
    )


def seeds_per_batch(experiment: Experiment, cases: Sequence[int], driver: Driver, devices: list[Any]) -> int:
    """Returns how many seeds of some cases to store in one file."""
    one = estimate(experiment, 1, len(cases))
    seeds = min(_BATCH_STEPS // one.steps, _BATCH_BYTES // one.disk)
    if (width := driver.at_once(devices[0])) > 1:
        # Whole calls, as far as the host can hold their results.
        fewest = min(count for group in experiment.groups if (count := np.isin(list(group.cases), cases).sum()))
        full = -(-width // int(fewest))
        seeds = max(seeds // full, 1) * full
        if seeds * one.disk > machine.SMALL:
            seeds = min(seeds, machine.memory() // (4 * HELD * len(devices) * one.disk))
    return max(seeds, 1)


def capacity(group: Group, world: World, driver: Driver, device: Any, workers: int) -> Capacity:
    """Returns the size of a compiled call. It does not depend on the seeds, since XLA's rounding depends on it.

    Args:
        world: the group's pools, or one seed's drawn tasks.
        workers: how many calls share the device's memory.
    """
    schedule, tables = group.schedule, sum(table.nbytes for table in jax.tree.leaves(world))
    state = _COPIES * _state_bytes(schedule, *signature((world, group.example()[1])))
    passed = schedule.num_tasks * _record_bytes(schedule, *world.thresholds.shape[1:3]) + group.drawn * tables
    each, together = state + 2 * passed, driver.at_once(device)
    limit = (device.memory_stats() or {}).get("bytes_limit")
    if limit or tables + each * together > machine.SMALL:
        room = (limit or machine.memory()) // 2 // workers - tables
        if each > room:
            raise MemoryError(
                f"one run needs about {machine.size(each + tables)}, but each of {workers} on {device} may use "
                f"{machine.size(room + tables)}; use fewer tasks or episodes, max_sources, or a device with more memory"
            )
        together = min(together, room // each)
    runs = 2 ** (max(driver.room(schedule, passed, group.drawn, together), 1).bit_length() - 1)
    return Capacity(runs, tables + state * min(runs, together) + 2 * passed * runs)


def _record_bytes(schedule: Schedule, states: int, actions: int) -> int:
    return schema.numbers(schedule._asdict(), states, actions) * arguments.float_type().itemsize


@functools.lru_cache(maxsize=256)
def _state_bytes(schedule: Schedule, structure: Any, shapes: tuple[Any, ...]) -> int:
    def state(world: World, job: Job) -> Any:
        task = jax.numpy.uint32(0)
        memory = Rollout(schedule, world, job, task).first_memory()
        return memory, Rollout(schedule, world, job, task, memory).begin()

    found = jax.eval_shape(state, *structure.unflatten([jax.ShapeDtypeStruct(*shape) for shape in shapes]))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(found))
