"""Runs all jobs at once, with the loops outside `vmap`. It is the driver for a GPU.

A round gives every run a few steps, and then some of those that must plan a few sweeps. A run that stops waits for the
end of the round and then for its own plan to settle, while the others go on.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax
from jaxtyping import Array, Bool

from jaxlrl.agents.changes import apply, no_changes
from jaxlrl.arrays import Flag, Index
from jaxlrl.engine.draws import Draws
from jaxlrl.engine.events import Method, Test, handle_events
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.records import Records
from jaxlrl.engine.rollout import Rollout, RunState
from jaxlrl.engine.world import World

STEPS_PER_ROUND = 16
SWEEPS_PER_ROUND = 4
_RUNS_PER_PLANNER = 4
_WIDTH = {"cpu": 32, "other": 8192}

Flags = Bool[Array, " B"]


def play(schedule: Schedule, kernel: Callable[..., Any], world: World, jobs: Job, count: Index) -> Records:
    def one_task(memories: Any, task: Index) -> tuple[Any, Records]:
        batch = _ManyRuns(schedule, world, jobs, task, memories)

        def whole_task(runs: RunState) -> RunState:
            return lax.while_loop(lambda runs: batch.each(Rollout.unfinished, runs).any(), batch.round, runs)

        return batch.each(Rollout.end, kernel(whole_task, batch.each(Rollout.begin)))

    memories = _ManyRuns(schedule, world, jobs, jnp.uint32(0), None).each(Rollout.first_memory)
    found = lax.scan(one_task, memories, jnp.arange(schedule.num_tasks, dtype=jnp.uint32))[1]
    return jax.tree.map(lambda record: record.swapaxes(0, 1), found)


def at_once(device: Any) -> int:
    return _WIDTH.get(device.platform, _WIDTH["other"])


def room(schedule: Schedule, passed: int, own_tasks: bool, fitting: int) -> int:
    return fitting


def share(schedule: Schedule, room: int, total: int, threads: int) -> int:
    return room


class _ManyRuns(NamedTuple):
    """The `Runs` of a batch: a `Rollout` for each job."""

    schedule: Schedule
    world: World
    jobs: Job
    task: Index
    memories: Any

    def round(self, runs: RunState) -> RunState:
        runs, any_one = self.each(_steps, runs), Rollout(*self)
        return handle_events(self, self.jobs.agent.abilities, runs) if any_one.has_events else runs

    def each(self, method: Callable[..., Any], *args: Any) -> Any:
        def one(job: Job, memory: Any, *args: Any) -> Any:
            return method(Rollout(self.schedule, self.world, job, self.task, memory), *args)

        return jax.vmap(one)(self.jobs, self.memories, *args)

    def where(self, wanted: Test, method: Method, runs: RunState) -> RunState:
        # Runs that solve together wait for each other, which pays only in a wide batch.
        room = self._few if len(self.jobs.seed) > _WIDTH["cpu"] else 1
        waiting = runs, self.each(wanted, runs)
        return lax.while_loop(lambda carry: carry[1].any(), lambda carry: self._some(method, *carry, room), waiting)[0]

    def settle(self, runs: RunState) -> RunState:
        return self._some(_sweeps, runs, self.each(Rollout.unsettled, runs), self._few)[0]

    @property
    def _few(self) -> int:
        return -(-len(self.jobs.seed) // _RUNS_PER_PLANNER)

    def _some(self, method: Method, runs: RunState, wanted: Flags, room: int) -> tuple[RunState, Flags]:
        """Calls a dear `method` on the first `room` runs that want it, and returns which are still waiting.

        Most runs do not, so gathering these saves most of the work. Only the tables that change are copied back.
        """
        width, rank = len(wanted), jnp.cumsum(wanted)
        chosen = jnp.full(room, width).at[jnp.where(wanted, rank - 1, room)].set(jnp.arange(width), mode="drop")
        jobs, memories, gathered = jax.tree.map(
            lambda x: x.at[chosen].get(mode="clip"),
            (self.jobs, self.memories, RunState(runs.agent, runs.clock, runs.returns[:, :0])),
        )

        def what_changes(rollout: Rollout, run: RunState) -> Any:
            return jax.tree.map(lambda old, new: None if new is old else new, run.agent, method(rollout, run).agent)

        def copied_back(old: Array, new: Array | None) -> Array:
            return old if new is None else old.at[chosen].set(new, mode="drop")

        changes = self._replace(jobs=jobs, memories=memories).each(what_changes, gathered)
        return runs._replace(agent=jax.tree.map(copied_back, runs.agent, changes)), wanted & (rank > room)


def _steps(rollout: Rollout, run: RunState) -> RunState:
    """Takes the steps of a round, until the agent stops."""
    settled, draws, step = ~rollout.unsettled(run), rollout.draws(run.clock, STEPS_PER_ROUND), jax.jit(rollout.step)

    def masked_step(carry: tuple[RunState, Any, Flag], draws: Draws) -> tuple[tuple[RunState, Any, Flag], None]:
        run = apply(*carry)
        live = settled & rollout.playing(run.clock)
        changes, clock = step(run, draws)
        clock = jax.tree.map(functools.partial(jnp.where, live), clock, run.clock)
        return (run._replace(clock=clock), changes, live), None

    idle = run, no_changes(run, jax.eval_shape(step, run, draws.entry(0))[0]), jnp.bool_(False)
    return apply(*lax.scan(masked_step, idle, draws)[0])


def _sweeps(rollout: Rollout, run: RunState) -> RunState:
    """The loop carries only what a sweep can change."""

    def with_own(own: tuple[Any, Any]) -> RunState:
        return run._replace(agent=run.agent._replace(learner=own[0], sweeps=own[1]))

    def sweep(_: Index, own: tuple[Any, Any]) -> tuple[Any, Any]:
        agent = rollout.sweep(with_own(own), rollout.unsettled(with_own(own))).agent
        return agent.learner, agent.sweeps

    return with_own(lax.fori_loop(0, SWEEPS_PER_ROUND, sweep, (run.agent.learner, run.agent.sweeps)))
