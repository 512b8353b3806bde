"""Runs one job after another, each as plain loops. It is the faster driver on a CPU."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlrl.agents.changes import apply, no_changes
from jaxlrl.arrays import Flag, Index
from jaxlrl.compilation import call, unfused
from jaxlrl.engine.events import OneRun
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.records import Records
from jaxlrl.engine.rollout import Rollout, RunState
from jaxlrl.engine.world import World

WINDOW = 2048
_CALL_STEPS = 2**22  # A call returns to Python about this often.
_SMALL_STEPS = 2**16  # Less work than this is not worth a call of its own.
_CALL_BYTES = 2**26
_CALL_RUNS = {False: 1024, True: 32}  # Runs that bring their own tasks make every unused place in a call dear.


def play(schedule: Schedule, kernel: Callable[..., Any], world: World, jobs: Job, count: Index) -> Records:
    @jax.jit
    def lifetime(job: Job) -> Records:
        def one_task(memory: Any, task: Index) -> tuple[Any, Records]:
            rollout = Rollout(schedule, world, job, task, memory, call if kernel is call else unfused)
            return rollout.end(kernel(functools.partial(_whole_task, rollout), rollout.begin()))

        memory = Rollout(schedule, world, job, jnp.uint32(0)).first_memory()
        return lax.scan(one_task, memory, jnp.arange(schedule.num_tasks, dtype=jnp.uint32))[1]

    def nothing(job: Job) -> Records:
        return jax.tree.map(jnp.zeros_like, jax.eval_shape(lifetime, job))

    return lax.map(lambda x: lax.cond(x[0] < count, lifetime, nothing, x[1]), (jnp.arange(len(jobs.seed)), jobs))


def at_once(device: Any) -> int:
    return 1


def room(schedule: Schedule, passed: int, own_tasks: bool, fitting: int) -> int:
    return min(_CALL_STEPS // schedule.steps, _CALL_BYTES // passed, _CALL_RUNS[own_tasks])


def share(schedule: Schedule, room: int, total: int, threads: int) -> int:
    # Several calls for each thread, so that none is left to finish alone.
    return min(room, max(total // (4 * threads), min(_SMALL_STEPS // schedule.steps, -(-total // threads)), 1))


def _whole_task(rollout: Rollout, run: RunState) -> RunState:
    """Plays in windows of steps whose draws are made at once."""
    size, step = min(WINDOW, rollout.schedule.episodes * rollout.schedule.horizon), jax.jit(rollout.step)

    def one_window(run: RunState) -> RunState:
        first, draws = run.clock.time, rollout.draws(run.clock, size)

        def playing(carry: tuple[RunState, Any]) -> Flag:
            return rollout.playing(carry[0].clock) & (carry[0].clock.time - first < size)

        def one_step(carry: tuple[RunState, Any]) -> tuple[RunState, Any]:
            run = apply(*carry)
            changes, clock = step(run, draws.entry(run.clock.time - first))
            return run._replace(clock=clock), changes

        def until_event(run: RunState) -> RunState:
            idle = no_changes(run, jax.eval_shape(step, run, draws.entry(first))[0])
            return OneRun(rollout).ready(apply(*lax.while_loop(playing, one_step, (run, idle))))

        return lax.while_loop(lambda run: rollout.unfinished(run) & (run.clock.time - first < size), until_event, run)

    return lax.while_loop(rollout.unfinished, one_window, run)
