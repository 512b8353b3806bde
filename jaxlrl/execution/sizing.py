"""How much memory an experiment needs, and so how many runs go into a call and how many seeds into a batch."""

import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.dp.compilation import signature
from jaxlrl.engine import schema
from jaxlrl.engine.lifetime import Job, Life, Plan
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group

HELD = 4
"""Batches in memory at once: being filled, encoded and written."""
_CALL_STEPS = 2**22  # The sequential driver returns to Python about this often.
_CALL_BYTES = 2**26
_CALL_RUNS = {False: 1024, True: 32}  # Runs that bring their own tasks make every unused place in a call dear.
_BATCH_STEPS = 2**27  # A stored batch is a few seconds of work on a CPU.
_BATCH_BYTES = 2**25
_WIDTH = {"cpu": 32, "other": 8192}  # The most runs that the vmap driver takes at once.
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
    plan, layout, runs = experiment.plan, experiment.layout, (cases or len(experiment.cases)) * seeds
    one = layout.sizes["task"] * max(_record_bytes(plan, *shape) for shape in layout.shapes)
    regret = layout.sizes["task"] * layout.sizes["episode"] * arguments.float_type().itemsize
    return Estimate(
        runs, runs * _steps(plan), math.prod(map(len, layout.grid.values())) * seeds * (one + regret), runs * one
    )


def seeds_per_batch(experiment: Experiment, cases: Sequence[int], driver: str, devices: list[Any]) -> int:
    """Returns how many seeds of some cases to store in one file."""
    one = estimate(experiment, 1, len(cases))
    seeds = min(_BATCH_STEPS // one.steps, _BATCH_BYTES // one.disk)
    if driver == "vmap":
        # Whole calls, as far as the host can hold their results.
        fewest = min(count for group in experiment.groups if (count := np.isin(list(group.cases), cases).sum()))
        full = -(-_width(devices[0]) // int(fewest))
        seeds = max(seeds // full, 1) * full
        if seeds * one.disk > machine.SMALL:
            seeds = min(seeds, machine.memory() // (4 * HELD * len(devices) * one.disk))
    return max(seeds, 1)


def capacity(group: Group, world: World, driver: str, device: Any, workers: int) -> Capacity:
    """Returns the size of a compiled call. It does not depend on the seeds, since XLA's rounding depends on it.

    Args:
        world: the group's pools, or one seed's drawn tasks.
        workers: how many calls share the device's memory.
    """
    plan, tables = group.plan, sum(table.nbytes for table in jax.tree.leaves(world))
    state = _COPIES * _state_bytes(plan, *signature((world, group.example()[1])))
    passed = plan.num_tasks * _record_bytes(plan, *world.thresholds.shape[1:3]) + group.drawn * tables
    each, together = state + 2 * passed, driver == "vmap"
    most = (
        _width(device) if together else min(_CALL_STEPS // _steps(plan), _CALL_BYTES // passed, _CALL_RUNS[group.drawn])
    )
    limit = (device.memory_stats() or {}).get("bytes_limit")
    if limit or tables + each * (most if together else 1) > machine.SMALL:
        room = (limit or machine.memory()) // 2 // workers - tables
        if each > room:
            raise MemoryError(
                f"one run needs about {machine.size(each + tables)}, but each of {workers} on {device} may use "
                f"{machine.size(room + tables)}; use fewer tasks or episodes, max_sources, or a device with more memory"
            )
        most = min(most, room // each) if together else most
    runs = 2 ** (max(most, 1).bit_length() - 1)
    return Capacity(runs, tables + state * (runs if together else 1) + 2 * passed * runs)


def _width(device: Any) -> int:
    return _WIDTH.get(device.platform, _WIDTH["other"])


def _steps(plan: Plan) -> int:
    return plan.num_tasks * plan.episodes * plan.horizon


def _record_bytes(plan: Plan, states: int, actions: int) -> int:
    return schema.numbers(plan._asdict(), states, actions) * arguments.float_type().itemsize


@functools.lru_cache(maxsize=256)
def _state_bytes(plan: Plan, structure: Any, shapes: tuple[Any, ...]) -> int:
    def state(world: World, job: Job) -> Any:
        task = jax.numpy.uint32(0)
        memory = Life(plan, world, job, task).first_memory()
        return memory, Life(plan, world, job, task, memory).begin()

    found = jax.eval_shape(state, *structure.unflatten([jax.ShapeDtypeStruct(*shape) for shape in shapes]))
    return sum(math.prod(x.shape) * x.dtype.itemsize for x in jax.tree.leaves(found))
