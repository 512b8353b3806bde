"""Cases, sorted into groups that share a program, and that program's identity."""

import dataclasses
import functools
import itertools
from collections.abc import Hashable, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments, compilation, identity
from jaxlrl.agents import Agent
from jaxlrl.agents.parts import is_built_in
from jaxlrl.engine import drivers
from jaxlrl.engine.jobs import Job, Schedule
from jaxlrl.engine.world import World
from jaxlrl.experiment.axes import Label
from jaxlrl.sequences import TaskSequence
from jaxlrl.tasks import Tasks


class Case(NamedTuple):
    """One agent, with one value of each swept setting that it has, on one variant of the tasks."""

    name: str
    labels: dict[str, Label]
    agent: Agent
    """Prepared for its tasks."""
    variant: int


@dataclasses.dataclass(frozen=True, eq=False)
class Group:
    """Cases that differ only in numbers."""

    sizes: Schedule
    cases: dict[int, Case]
    """By their numbers in the experiment."""
    variants: dict[int, TaskSequence]
    """Those that the cases use."""

    @property
    def first(self) -> Case:
        return next(iter(self.cases.values()))

    @property
    def drawn(self) -> bool:
        """Whether each seed has tasks of its own."""
        return self.variants[self.first.variant].pool is None

    @functools.cached_property
    def world(self) -> World:
        """The pools lined up or, for drawn tasks, the example."""
        return self.world_of([tasks.example for tasks in self.variants.values()])

    @functools.cached_property
    def offsets(self) -> dict[int, int]:
        """Where each variant's pool begins in `world`."""
        lengths = (len(tasks.example) for tasks in self.variants.values())
        return dict(zip(self.variants, itertools.accumulate(lengths, initial=0), strict=False))

    def world_of(self, pools: Sequence[Tasks]) -> World:
        """Returns the pools lined up, with Q* if this group needs it."""
        can = self.first.agent.abilities
        solve = self.sizes.audit or can.needs_optimal_q
        horizon = self.sizes.horizon if solve and (can.over_horizon or not pools[0].discounted) else None
        restart = self.sizes.restart and not pools[0].discounted  # As in `Setting.values_restarts`.
        cache, key = (
            pools[0].cache if len(pools) == 1 else {},
            ("world", solve, horizon, restart, arguments.float_type()),
        )
        if key not in cache:
            cache[key] = World.of(pools, solve=solve, horizon=horizon, restart=restart)
        return cache[key]

    def jobs(self, cases: np.ndarray, seeds: np.ndarray, order: np.ndarray, skipped: int = 0) -> Job:
        """Returns the stacked jobs of some runs, given the case, the seed and the places in the world of each."""
        rows = np.searchsorted(list(self.cases), cases)
        agent, numbers = jax.tree.map(lambda stacked: stacked[rows], self._stacked)
        counts: Any = (np.asarray(x, np.uint32) for x in (seeds, order, np.full(len(rows), skipped)))
        return Job(agent=agent, **dict(zip(("seed", "order", "skipped"), counts, strict=True)), **numbers)

    def example(self, runs: int | None = None) -> tuple[World, Job]:
        """Returns the world with one job, or with a stack of `runs`, for their shapes."""
        cases = np.full(runs or 1, next(iter(self.cases)))
        jobs = self.jobs(cases, 0 * cases, np.zeros((len(cases), self.sizes.num_tasks)))
        return self.world, jobs if runs else jax.tree.map(lambda stacked: stacked[0], jobs)

    @functools.cached_property
    def inputs(self) -> tuple[Any, tuple[Any, ...]]:
        """The signature under which the program is known: one run on one task, whatever the device or the pool."""
        world, jobs = self.example(1)
        one = jax.tree.map(lambda table: table[:1], world._replace(support=None))  # type: ignore[arg-type]
        return compilation.signature((one._replace(support=world.support), jobs, np.int32(1)))

    @functools.cached_property
    def program(self) -> str:
        """The digest of the traced program. The library's own are traced once in a process, and users' each time."""
        return (_built_in_program if is_built_in(self.first.agent) else _program)(self.sizes, *self.inputs)

    @property
    def fixed(self) -> bool:
        """Whether its shapes are all that its program depends on: it has no part of a user's, and no drawn tasks."""
        return is_built_in(self.first.agent) and not self.drawn

    @functools.cached_property
    def schedule(self) -> Schedule:
        """The key of the compiled program."""
        return self.sizes._replace(code="" if self.fixed else self.program)

    @functools.cached_property
    def _stacked(self) -> tuple[Agent, dict[str, np.ndarray]]:
        numbers = {variant: _numbers(tasks) for variant, tasks in self.variants.items()}
        each = ((case.agent, numbers[case.variant]) for case in self.cases.values())
        return jax.tree.map(lambda *leaves: np.array(leaves), *each)


def sort_into_groups(cases: list[Case], variants: list[TaskSequence], schedule: Schedule) -> list[Group]:
    layouts = [i if tasks.pool is None else _layout(tasks.pool) for i, tasks in enumerate(variants)]
    alike: dict[Hashable, dict[int, Case]] = {}
    for number, case in enumerate(cases):
        leaves, structure = jax.tree.flatten(case.agent)
        kinds = ((np.shape(leaf), np.asarray(leaf).dtype.kind) for leaf in leaves)
        alike.setdefault((structure, *kinds, layouts[case.variant]), {})[number] = case
    return [Group(schedule, own, {c.variant: variants[c.variant] for c in own.values()}) for own in alike.values()]


def _numbers(tasks: TaskSequence) -> dict[str, float]:
    """Returns what a job is told of its tasks."""
    gamma, (low, high) = float(tasks.example.gamma), tasks.reward_bounds
    return {"gamma": gamma, "log_gamma": np.log(max(gamma, 1e-300)), "r_min": float(low), "r_max": float(high)}


def _layout(pool: Tasks) -> Hashable:
    """Pools with equal layouts can be lined up in one world."""
    lists = pool.support.successor
    return pool.probability.shape[1:], pool.discounted, None if lists is None else np.asarray(lists).tobytes()


def _program(schedule: Schedule, structure: Any, shapes: tuple[Any, ...]) -> str:
    abstract = structure.unflatten([jax.ShapeDtypeStruct(*shape) for shape in shapes])
    return identity.of_program(functools.partial(drivers.sequential.play, schedule, compilation.call), abstract)


_built_in_program = functools.lru_cache(maxsize=256)(_program)
