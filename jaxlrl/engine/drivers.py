"""Two orders in which to call the functions of `Life`. Both take a batch of jobs and return records [run, task, ...].

Both hold a step's changes back and commit them at the top of the next step. Every read of a table then follows the
write to it, so XLA updates the table in place, whatever a learner reads.
"""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import lax

from jaxlrl.agents.protocol import State, no_changes
from jaxlrl.arguments import Array
from jaxlrl.dp.compilation import apart, call
from jaxlrl.dp.solver import when
from jaxlrl.engine.lifetime import Job, Life, Luck, Plan, Run
from jaxlrl.engine.world import World

WINDOW = 2048
STEPS_PER_ROUND = 16
SWEEPS_PER_ROUND = 4
LANES_PER_THINKER = 4
NARROW = 32


def sequential(plan: Plan, kernel: Callable[..., Any], world: World, jobs: Job, count: Array) -> State:
    """Runs the first `count` jobs one after another, each as plain loops. It is the faster driver on a CPU."""

    def lifetime(job: Job) -> State:
        def one_task(memory: Any, task: Array) -> tuple[Any, State]:
            life = Life(plan, world, job, task, memory, call if kernel is call else apart)
            return life.end(kernel(functools.partial(_play, life), life.begin()))

        memory = Life(plan, world, job, jnp.uint32(0)).first_memory()
        return lax.scan(one_task, memory, jnp.arange(plan.num_tasks, dtype=jnp.uint32))[1]

    def one_job(_: None, indexed: tuple[Array, Job]) -> tuple[None, State]:
        i, job = indexed
        return None, lax.cond(i < count, lifetime, lambda job: _zeros(jax.eval_shape(lifetime, job)), job)

    lifetime = jax.jit(lifetime)
    return lax.scan(one_job, None, (jnp.arange(len(jobs.seed)), jobs))[1]


def _play(life: Life, run: Run) -> Run:
    """Plays a whole task, in windows of steps whose draws are made at once."""
    size, step = min(WINDOW, life.plan.episodes * life.plan.horizon), jax.jit(life.step)

    def one_window(run: Run) -> Run:
        first, luck = run.clock.taken, life.luck(run.clock, size)

        def playing(carry: tuple[Run, State]) -> Array:
            return life.playing(carry[0].clock) & (carry[0].clock.taken - first < size)

        def one_step(carry: tuple[Run, State]) -> tuple[Run, State]:
            run = life.commit(*carry)
            changes, clock = step(run, _entry(luck, run.clock.taken - first))
            return Run(run.tables, clock), changes

        def until_event(run: Run) -> Run:
            idle = no_changes(run.tables, jax.eval_shape(step, run, _entry(luck, first))[0])
            return think(life, life.commit(*lax.while_loop(playing, one_step, (run, idle))))

        return lax.while_loop(lambda run: life.unfinished(run) & (run.clock.taken - first < size), until_event, run)

    return lax.while_loop(life.unfinished, one_window, run)


def _entry(luck: Luck, i: Array) -> Luck:
    return jax.tree.map(lambda draws: lax.dynamic_index_in_dim(draws, i, keepdims=False), luck)


def think(life: Life, run: Run) -> Run:
    """Handles the pending event of one run, if any, until the agent is ready to act."""
    if "tally" not in run.tables["mind"]:
        return run
    run = life.learn(run)
    if life.job.agent.refines:
        run = when(life.must_refine(run), life.refine, run)
    run = life.replan(run)
    if life.job.agent.plans:
        run = lax.while_loop(lambda run: ~life.settled(run), lambda run: life.sweep(run, True), run)
    return run


def vmapped(plan: Plan, kernel: Callable[..., Any], world: World, jobs: Job, count: Array) -> State:
    """Runs all jobs at once, with the loops outside `vmap`. It is the driver for a GPU.

    A round gives every run a few steps, and then some of those that must plan a few sweeps. A run that meets an event
    waits for the end of the round and then for its own plan to settle, while the others go on.
    """

    def one_task(memories: Any, task: Array) -> tuple[Any, State]:
        lanes = _Lanes(plan, world, jobs, task, memories)

        def play(runs: Run) -> Run:
            return lax.while_loop(lambda runs: lanes.each(Life.unfinished, runs).any(), lanes.round, runs)

        return lanes.each(Life.end, kernel(play, lanes.each(Life.begin)))

    memories = _Lanes(plan, world, jobs, jnp.uint32(0), None).each(Life.first_memory)
    found = lax.scan(one_task, memories, jnp.arange(plan.num_tasks, dtype=jnp.uint32))[1]
    return jax.tree.map(lambda record: record.swapaxes(0, 1), found)


class _Lanes(NamedTuple):
    """A `Life` for each job of a batch."""

    plan: Plan
    world: World
    jobs: Job
    task: Array
    memories: Any

    def each(self, method: Callable[..., Any], *args: Any) -> Any:
        def one(job: Job, memory: Any, *args: Any) -> Any:
            return method(Life(self.plan, self.world, job, self.task, memory), *args)

        return jax.vmap(one)(self.jobs, self.memories, *args)

    def round(self, runs: Run) -> Run:
        runs, width = self.each(_steps, runs), len(self.jobs.seed)
        few = -(-width // LANES_PER_THINKER)
        if "tally" not in runs.tables["mind"]:
            return runs
        runs = self.each(Life.learn, runs)
        if self.jobs.agent.refines:

            def refine(carry: tuple[Run, Array]) -> tuple[Run, Array]:
                # Runs that refine together wait for each other's solves, which pays only in a wide batch.
                return self.some(Life.refine, *carry, few if width > NARROW else 1, ("learner", "bound", "scratch"))

            runs = lax.while_loop(lambda carry: carry[1].any(), refine, (runs, self.each(Life.must_refine, runs)))[0]
        runs = self.each(Life.replan, runs)
        if not self.jobs.agent.plans:
            return runs
        return self.some(_sweeps, runs, ~self.each(Life.settled, runs), few, ("learner",))[0]

    def some(
        self, method: Callable[..., Run], runs: Run, wanted: Array, room: int, changed: tuple[str, ...]
    ) -> tuple[Run, Array]:
        """Calls a dear `method` on the first `room` runs that want it, and returns which are still waiting.

        Most runs do not, so gathering these saves most of the work. It takes back the `changed` tables.
        """
        width, rank = len(wanted), jnp.cumsum(wanted)
        chosen = jnp.full(room, width).at[jnp.where(wanted, rank - 1, room)].set(jnp.arange(width), mode="drop")
        mind = runs.tables["mind"]
        jobs, memories, gathered = jax.tree.map(
            lambda x: x.at[chosen].get(mode="clip"), (self.jobs, self.memories, Run({"mind": mind}, runs.clock))
        )
        new = self._replace(jobs=jobs, memories=memories).each(method, gathered).tables["mind"]
        back = {
            key: jax.tree.map(lambda x, y: x.at[chosen].set(y, mode="drop"), mind[key], new[key]) for key in changed
        }
        return Run(runs.tables | {"mind": mind | back}, runs.clock), wanted & (rank > room)


def _steps(life: Life, run: Run) -> Run:
    """Takes the steps of a round, up to the first event."""
    settled, luck, step = life.settled(run), life.luck(run.clock, STEPS_PER_ROUND), jax.jit(life.step)

    def masked_step(carry: tuple[Run, State, Array], luck: Luck) -> tuple[tuple[Run, State, Array], None]:
        run = life.commit(*carry)
        live = settled & life.playing(run.clock)
        changes, clock = step(run, luck)
        clock = jax.tree.map(functools.partial(jnp.where, live), clock, run.clock)
        return (Run(run.tables, clock), changes, live), None

    idle = run, no_changes(run.tables, jax.eval_shape(step, run, _entry(luck, 0))[0]), jnp.bool_(False)
    return life.commit(*lax.scan(masked_step, idle, luck)[0])


def _sweeps(life: Life, run: Run) -> Run:
    return lax.fori_loop(0, SWEEPS_PER_ROUND, lambda _, run: life.sweep(run, ~life.settled(run)), run)


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


DRIVERS = {"sequential": sequential, "vmap": vmapped}
