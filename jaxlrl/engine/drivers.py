"""Two orders in which to call the functions of `Life`. Both take a batch of jobs and return records [run, task, ...].

Both hold a step's changes back and commit them at the top of the next step. Every read of a table then follows the
write to it, so XLA updates the table in place, whatever a learner reads.
"""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import lax

from jaxlrl.agents.protocol import State
from jaxlrl.arguments import Array
from jaxlrl.engine.lifetime import Job, Life, Plan, Run
from jaxlrl.engine.world import World

STEPS_PER_ROUND = 16
SWEEPS_PER_ROUND = 2


def sequential(plan: Plan, kernel: Callable[..., Any], world: World, jobs: Job, count: Array) -> State:
    """Runs the first `count` jobs one after another, each as plain loops. It is the faster driver on a CPU."""

    def lifetime(job: Job) -> State:
        def one_task(memory: Any, task: Array) -> tuple[Any, State]:
            life = Life(plan, world, job, task, memory)
            return life.end(kernel(functools.partial(_play, life), life.begin()))

        memory = Life(plan, world, job, jnp.uint32(0)).first_memory()
        return lax.scan(one_task, memory, jnp.arange(plan.num_tasks, dtype=jnp.uint32))[1]

    def one_job(_: None, indexed: tuple[Array, Job]) -> tuple[None, State]:
        i, job = indexed
        return None, lax.cond(i < count, lifetime, lambda job: _zeros(jax.eval_shape(lifetime, job)), job)

    lifetime = jax.jit(lifetime)
    return lax.scan(one_job, None, (jnp.arange(len(jobs.seed)), jobs))[1]


def _play(life: Life, run: Run) -> Run:
    def one_step(carry: tuple[Run, State, Array]) -> tuple[Run, State, Array]:
        run = life.commit(*carry)
        changes, clock = step(run)
        return Run(run.tables, clock), changes, jnp.bool_(True)

    def until_event(run: Run) -> Run:
        idle = run, _zeros(jax.eval_shape(step, run)[0]), jnp.bool_(False)
        run = life.commit(*lax.while_loop(lambda carry: life.playing(carry[0].clock), one_step, idle))
        return think(life, run)

    step = jax.jit(life.step)
    return lax.while_loop(life.unfinished, until_event, run)


def think(life: Life, run: Run) -> Run:
    """Handles the pending event of one run, if any, until the agent is ready to act."""
    if "tally" not in run.tables["mind"]:
        return run
    run = life.learn(run)
    if life.job.agent.refines:
        run = _when(life.must_refine(run), lambda run: life.refine(run, True), run)
    run = life.replan(run)
    if life.job.agent.plans:
        run = lax.while_loop(lambda run: ~life.settled(run), lambda run: life.sweep(run, True), run)
    return run


def vmapped(plan: Plan, kernel: Callable[..., Any], world: World, jobs: Job, count: Array) -> State:
    """Runs all jobs at once, with the loops outside `vmap`. It is the driver for a GPU.

    A round gives every run a few steps and then a few sweeps. A run that meets an event waits for the end of the round
    and then for its own plan to settle, while the others go on.
    """

    def one_task(memories: Any, task: Array) -> tuple[Any, State]:
        def each(method: Callable[..., Any]) -> Callable[..., Any]:
            def for_one(job: Job, memory: Any, *args: Any) -> Any:
                return method(Life(plan, world, job, task, memory), *args)

            return functools.partial(jax.vmap(for_one), jobs, memories)

        one_round = functools.partial(_round, each, jobs)
        runs = lax.while_loop(lambda runs: each(Life.unfinished)(runs).any(), one_round, each(Life.begin)())
        return each(Life.end)(runs)

    memories = jax.vmap(lambda job: Life(plan, world, job, jnp.uint32(0)).first_memory())(jobs)
    found = lax.scan(one_task, memories, jnp.arange(plan.num_tasks, dtype=jnp.uint32))[1]
    return jax.tree.map(lambda record: record.swapaxes(0, 1), found)


def _round(each: Callable[..., Any], jobs: Job, runs: Run) -> Run:
    def masked_step(life: Life, settled: Array, *carry: Any) -> tuple[Run, State, Array]:
        run = life.commit(*carry)
        live = settled & life.playing(run.clock)
        changes, clock = life.step(run)
        return Run(run.tables, jax.tree.map(functools.partial(jnp.where, live), clock, run.clock)), changes, live

    settled = each(Life.settled)(runs)
    idle = runs, _zeros(jax.eval_shape(each(Life.step), runs)[0]), jnp.zeros_like(settled)
    runs = each(Life.commit)(*lax.fori_loop(0, STEPS_PER_ROUND, lambda _, c: each(masked_step)(settled, *c), idle))
    if "tally" not in runs.tables["mind"]:
        return runs
    runs = each(Life.learn)(runs)
    if jobs.agent.refines:
        must = each(Life.must_refine)(runs)
        runs = _when(must.any(), lambda runs: each(Life.refine)(runs, must), runs)
    runs = each(Life.replan)(runs)
    if jobs.agent.plans:
        masked_sweep = each(lambda life, run: life.sweep(run, ~life.settled(run)))
        runs = lax.fori_loop(0, SWEEPS_PER_ROUND, lambda _, runs: masked_sweep(runs), runs)
    return runs


def _when(condition: Array, change: Callable[[Run], Run], run: Run) -> Run:
    """Like `lax.cond` with nothing to do otherwise; a loop of at most one pass copies no table."""
    return lax.while_loop(lambda c: c[0], lambda c: (jnp.bool_(False), change(c[1])), (condition, run))[1]


def _zeros(shapes: Any) -> Any:
    return jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)


DRIVERS = {"sequential": sequential, "vmap": vmapped}
