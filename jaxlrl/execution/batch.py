"""A batch: some cases for some seeds, the calls that compute them, and the block that their records fill."""

import heapq
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.compilation import signature
from jaxlrl.engine import schema
from jaxlrl.engine.jobs import Job
from jaxlrl.engine.world import World
from jaxlrl.experiment import description
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.groups import Group
from jaxlrl.experiment.results import Block
from jaxlrl.tasks import Tasks

_FAULTS = {
    "sound": (FloatingPointError, "the Q or the bound of {!r} holds NaN"),
    "settled": (ValueError, "the planner of {!r} never settles"),
}

Widths = Callable[[Group, World, int], tuple[int, int]]
"""Given a group, a world and a number of runs, returns the runs that a call has room for, and those that it gets."""


class Call(NamedTuple):
    """Some runs of one group, which one compiled call computes. The jobs repeat them to fill its width."""

    batch: "Batch"
    group: Group
    cases: np.ndarray
    rows: np.ndarray
    """The place of each run's seed in the batch."""
    world: World
    jobs: Job


class Batch:
    """The `cases`, by default all, are rising numbers in the experiment."""

    skipped = 0
    dropped: Sequence[str] = schema.INTERNAL

    def __init__(self, experiment: Experiment, seeds: np.ndarray, cases: Sequence[int] | None = None) -> None:
        self.experiment, self.seeds = experiment, seeds
        self.cases = np.arange(len(experiment.cases)) if cases is None else np.asarray(cases)
        self.waiting = len(self.cases) * len(seeds)
        self.block = Block(self.cases.tolist(), seeds, {}, {})
        self._variants = np.array([case.variant for case in experiment.cases])

    def calls(self, widths: Widths) -> Iterator[Call]:
        """Yields the calls that fill the batch. Groups take turns, so that they compile side by side."""
        groups = {g: own for g in self.experiment.groups if len(own := np.intersect1d(list(g.cases), self.cases))}
        each, orders = [], {}
        for variant in np.unique(self._variants[self.cases]):
            if (pool := self.experiment.variants[variant].pool) is None:
                each.append(
                    self._drawn(variant, {g: own for g, own in groups.items() if variant in g.variants}, widths)
                )
            else:
                orders[variant] = self._pick(variant, pool)
        each += [self._pooled(group, own, orders, widths) for group, own in groups.items() if not group.drawn]
        return heapq.merge(*each, key=lambda call: call.rows[0])

    def fill(self, call: Call, found: dict[str, np.ndarray]) -> None:
        """Takes the records [run, task, ...] of a call."""
        for check, (error, text) in _FAULTS.items():
            if not found[check].all():
                run, task = arguments.first(~found[check])
                name, seed = self.experiment.cases[call.cases[run]].name, self.seeds[call.rows[run]]
                raise error(f"{text.format(name)} in task {task + 1} of seed {seed}; try checks.agent")
        for name, record in found.items():
            if name not in self.dropped:
                self._record(name, np.searchsorted(self.cases, call.cases), call.rows, record)
        self.waiting -= len(call.rows)

    def draw(self, variant: int, seed: int) -> Tasks:
        return self.experiment.variants[variant].for_seed(seed, self.experiment.schedule.num_tasks)

    def _pick(self, variant: int, pool: Tasks) -> np.ndarray:
        """Returns [seed, task] indices into the pool, and records them."""
        order = self.experiment.picks(pool, self.seeds)
        cases = np.flatnonzero(self._variants[self.cases] == variant)
        self._record("task_index", cases, slice(None), order)
        for name, best in self.experiment.optima(pool).items():
            self._record(name, cases, slice(None), best[order])
        return order

    def _pooled(self, group: Group, own: np.ndarray, orders: dict[int, np.ndarray], widths: Widths) -> Iterator[Call]:
        total = len(own) * len(self.seeds)
        width, share = widths(group, group.world, total)
        for first in range(0, total, share):
            rows, members = np.divmod(np.arange(first, min(first + share, total)), len(own))
            variants = self._variants[own[members]]
            order = np.empty((len(rows), self.experiment.schedule.num_tasks), np.uint32)
            for variant in np.unique(variants):
                order[variants == variant] = orders[variant][rows[variants == variant]] + group.offsets[variant]
            yield self._call(group, own[members], rows, order, group.world, width)

    def _drawn(self, variant: int, groups: dict[Group, np.ndarray], widths: Widths) -> Iterator[Call]:
        """Draws each seed's tasks once for all groups.

        Only seeds with worlds of one form share a call, so a seed's program depends on no other seed.
        """
        cases, usual = np.flatnonzero(self._variants[self.cases] == variant), self.experiment.variants[variant].example
        queues: dict[tuple[Group, int, Hashable], list[tuple[int, int, World]]] = {}
        for row, seed in enumerate(self.seeds.tolist()):
            pool = self.draw(variant, seed)
            for name, best in self.experiment.optima(pool).items():
                self._record(name, cases, slice(row, row + 1), best[None])
            self._record(schema.DRAWN, cases, slice(row, row + 1), np.full((1, len(pool)), description.of_draw(pool)))
            common = pool.support.successor is None or pool.support.same_as(usual.support)
            for group, own in groups.items():
                world = group.world_of([pool])
                width, share = widths(group, world, len(own) * len(self.seeds))
                width, share = (width, share) if common else (1, 1)
                queue = queues.setdefault((group, width, signature(world) if common else None), [])
                queue += [(case, row, world) for case in own]
                while len(queue) >= share:
                    yield self._lined_up(group, queue[:share], width)
                    del queue[:share]
        yield from (self._lined_up(group, queue, width) for (group, width, _), queue in queues.items() if queue)

    def _lined_up(self, group: Group, runs: list[tuple[int, int, World]], width: int) -> Call:
        def joined(*tables: np.ndarray) -> np.ndarray:
            whole = np.zeros((width * count, *tables[0].shape[1:]), tables[0].dtype)
            np.concatenate(tables, out=whole[: len(tables) * count])
            return whole

        cases, rows, worlds = zip(*runs, strict=True)
        count = self.experiment.schedule.num_tasks
        world = jax.tree.map(joined, *(world._replace(support=None) for world in worlds))
        order = np.arange(len(runs) * count).reshape(-1, count)
        return self._call(
            group, np.array(cases), np.array(rows), order, world._replace(support=worlds[0].support), width
        )

    def _call(self, group: Group, cases: Any, rows: Any, order: np.ndarray, world: World, width: int) -> Call:
        runs = np.arange(width) % len(rows)
        return Call(
            self, group, cases, rows, world, group.jobs(cases[runs], self.seeds[rows[runs]], order[runs], self.skipped)
        )

    def _record(self, name: str, cases: np.ndarray, rows: Any, values: np.ndarray) -> None:
        records, values = self.block.records, values[:, self.experiment.unscored_tasks :]
        if name not in records:
            shape = self.experiment.layout.shape(name, len(self.seeds), len(self.cases))
            # Every run fills its episodes. A diagnostic may be one that only some agents have.
            full = "episode" in schema.dimensions(name)
            records[name] = (
                np.empty(shape, values.dtype) if full else np.full(shape, schema.blank(values.dtype), values.dtype)
            )
        records[name][(cases, rows, *map(slice, values.shape[1:]))] = values
