"""How much memory an experiment needs, and so how many runs go into a call and how many seeds into a batch."""

import functools
import math
from typing import Any, NamedTuple

import jax
import numpy as np
import psutil

from jaxlrl import arguments
from jaxlrl.dp.compilation import signature
from jaxlrl.engine.lifetime import Job, Life, Plan
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import Experiment

_CALL_STEPS = 2**22  # The sequential driver returns to Python about this often.
_CALL_BYTES = 2**26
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


def estimate(experiment: Experiment, seeds: int) -> Estimate:
    """Returns the size of the job."""
    plan, runs = experiment.plan, len(experiment.cases) * seeds
    cells = math.prod(experiment.shape) * seeds * (plan.num_tasks - experiment.unscored_tasks)
    stored = cells * max(_record_bytes(plan, tasks.num_states, tasks.num_actions) for tasks in experiment.examples)
    regret = cells * (plan.episodes // plan.bin_size) * arguments.float_type().itemsize
    return Estimate(runs, runs * _steps(plan), stored + regret, stored)


def check_results_fit(needed: int, remedy: str) -> None:
    """Refuses results that the host's memory cannot hold."""
    if needed > _CALL_BYTES and needed > 0.8 * (free := psutil.virtual_memory().available):
        raise MemoryError(f"the results need {size(needed)}, but {size(free)} of memory is free; {remedy}")


def seeds_per_batch(experiment: Experiment, driver: str, devices: list[Any]) -> int:
    """Returns how many seeds to store in one file."""
    one = estimate(experiment, 1)
    seeds = min(_BATCH_STEPS // one.steps, _BATCH_BYTES // one.disk)
    if driver == "vmap":
        # Whole calls, as far as the host can hold their results.
        cases = min(len(group.cases) for group in experiment.groups)
        full = -(-_width(devices[0]) // cases)
        seeds = min(max(seeds // full, 1) * full, psutil.virtual_memory().total // (16 * len(devices) * one.disk))
    return max(seeds, 1)


def capacity(plan: Plan, world: World, job: Job, own_world: bool, driver: str, device: Any, workers: int) -> Capacity:
    """Returns the size of a compiled call. It does not depend on the seeds, since XLA's rounding depends on it.

    Args:
        own_world: whether each run brings a `world` of its own, as with fresh tasks.
        workers: how many calls share the device's memory.
    """
    state, tables = (
        _COPIES * _state_bytes(plan, *signature((world, job))),
        sum(x.nbytes for x in jax.tree.leaves(world)),
    )
    passed = plan.num_tasks * _record_bytes(plan, *world.thresholds.shape[1:3]) + own_world * tables
    total = (device.memory_stats() or {}).get("bytes_limit") or psutil.virtual_memory().total
    room = total // 2 // workers - tables
    if state + 2 * passed > room:
        raise MemoryError(
            f"one run needs about {size(state + 2 * passed + tables)}, but each of {workers} on {device} may use "
            f"{size(room + tables)}; use fewer tasks or episodes, max_sources, or a device with more memory"
        )
    if driver == "vmap":
        most = min(_width(device), room // (state + 2 * passed))
    else:
        most = min(_CALL_STEPS // _steps(plan), _CALL_BYTES // passed, 1024)
    runs = 2 ** (max(most, 1).bit_length() - 1)
    return Capacity(runs, tables + state * (runs if driver == "vmap" else 1) + 2 * passed * runs)


def size(count: float) -> str:
    """Returns a number of bytes as text."""
    power = min(max(int(math.log10(max(count, 1))) // 3, 0), 5)
    return f"{count / 1000**power:.3g} {('bytes', 'kB', 'MB', 'GB', 'TB', 'PB')[power]}"


def _width(device: Any) -> int:
    return _WIDTH.get(device.platform, _WIDTH["other"])


def _steps(plan: Plan) -> int:
    return plan.num_tasks * plan.episodes * plan.horizon


def _record_bytes(plan: Plan, states: int, actions: int) -> int:
    """Returns about how much one run records of one task."""
    numbers = 2 * (plan.episodes // plan.bin_size) + 3 + plan.trajectory * 4 * plan.episodes * plan.horizon
    numbers += plan.diagnostics * 4 * (states * actions + 1) + plan.audit * (states + 6)
    return numbers * arguments.float_type().itemsize


@functools.lru_cache(maxsize=256)
def _state_bytes(plan: Plan, structure: Any, shapes: tuple[Any, ...]) -> int:
    def state(world: World, job: Job) -> Any:
        task = jax.numpy.uint32(0)
        memory = Life(plan, world, job, task).first_memory()
        return memory, Life(plan, world, job, task, memory).begin()

    abstract = structure.unflatten([jax.ShapeDtypeStruct(*shape) for shape in shapes])
    return sum(
        math.prod(x.shape) * np.dtype(x.dtype).itemsize for x in jax.tree.leaves(jax.eval_shape(state, *abstract))
    )
