"""A batch of seeds: the jobs that it needs, and the Dataset that their records fill."""

import copy
from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
import xarray as xr

from jaxlrl import arguments
from jaxlrl.engine import draws, records
from jaxlrl.engine.lifetime import Job
from jaxlrl.engine.world import World
from jaxlrl.experiment.definition import Experiment, Group
from jaxlrl.planning import returns_to_reach
from jaxlrl.sequences import FreshTasks
from jaxlrl.tasks import Tasks

_KEPT_DRAWS = 32


class Batch:
    """Run number r of a group is its case r % cases, with the seed at r // cases."""

    def __init__(self, experiment: Experiment, seeds: np.ndarray) -> None:
        self.experiment, self.seeds = experiment, seeds
        self.waiting = len(experiment.cases) * len(seeds)
        self.records: dict[str, np.ndarray] = {}
        self.attrs: dict[str, Any] = {}
        """What computed it."""
        self._whole: tuple[Batch, slice] | None = None
        self._drawn: dict[tuple[int, int], Tasks] = {}
        shape = (len(experiment.variants), len(seeds), experiment.plan.num_tasks)
        self.order, self.optimal = np.empty(shape, np.int32), np.empty(shape, arguments.float_type())
        for variant, tasks in enumerate(experiment.variants):
            if isinstance(tasks, FreshTasks):
                self.order[variant] = np.arange(shape[2])
            else:
                self.order[variant] = experiment.order or draws.task_order(seeds, shape[2], tasks.probabilities)
                self.optimal[variant] = self._optimal(tasks)[self.order[variant]]
        self.numbers = np.array(
            [
                (e.gamma, np.log(max(e.gamma, 1e-300)), *tasks.reward_bounds)
                for e, tasks in zip(experiment.examples, experiment.variants, strict=True)
            ]
        )

    def part(self, rows: slice) -> "Batch":
        """Returns a batch of some of the seeds, which fills this one as it is filled."""
        part = copy.copy(self)
        part.seeds, part.order, part.optimal = self.seeds[rows], self.order[:, rows], self.optimal[:, rows]
        part.waiting, part.records = len(self.experiment.cases) * len(part.seeds), {}
        part._whole, part._drawn = (self, rows), {}
        return part

    def jobs(self, group: Group, runs: np.ndarray) -> tuple[World, Job]:
        """Returns the world and the stacked jobs of some runs."""
        row, case = np.divmod(runs, len(group.cases))
        variant, offset = np.array([(c.variant, group.offsets[c.variant]) for c in group.cases])[case].T
        world = group.world
        if world is None:
            world = World.of([self._draw(*key) for key in zip(variant, row, strict=True)], solve=group.solve)
            offset = np.arange(len(runs)) * self.experiment.plan.num_tasks
        agent = jax.tree.map(lambda stacked: stacked[case], group.agents)
        order = (self.order[variant, row] + offset[:, None]).astype(np.uint32)
        return world, Job(agent, self.seeds[row].astype(np.uint32), order, *self.numbers[variant].T)

    def example(self, group: Group) -> tuple[World, Job]:
        """Returns the world and the job of a group's first run."""
        world, jobs = self.jobs(group, np.zeros(1, int))
        return world, jax.tree.map(lambda stacked: stacked[0], jobs)

    def fill(self, group: Group, runs: np.ndarray, found: dict[str, np.ndarray]) -> None:
        """Takes the records [run, task, ...] of some runs."""
        row, case = np.divmod(runs, len(group.cases))
        if not (sound := found.pop("sound")).all():
            run, task = arguments.first(~sound)
            where = f"in task {task + 1} of seed {self.seeds[row[run]]}"
            raise FloatingPointError(f"the Q of {group.cases[case[run]].name!r} holds NaN {where}; try checks.agent")
        for name, record in found.items():
            table, record = self._table(name, record.dtype), record[:, self.experiment.unscored_tasks :]
            for number in np.unique(case):
                for cell in group.cases[number].cells:
                    table[(*cell, row[case == number], *map(slice, record.shape[1:]))] = record[case == number]
        self.waiting -= len(runs)

    def take(self, records: dict[str, np.ndarray], optimal: np.ndarray, attrs: dict[str, Any]) -> None:
        """Takes all the results of a batch of the same seeds that was filled elsewhere."""
        for name, record in records.items():
            self._table(name, record.dtype)[...] = record
        self.optimal[...], self.waiting = optimal, 0
        self.attrs.update(attrs)

    def dataset(self) -> xr.Dataset:
        """Returns the finished batch."""
        experiment, plan = self.experiment, self.experiment.plan
        lead, scored = ("agent", *(axis.name for axis in experiment.axes), "seed", "task"), experiment.unscored_tasks
        first = sorted(self.records, key=lambda name: (records.dimensions(name) != ("episode",), name))
        variables = {name: (lead + records.dimensions(name), self.records[name]) for name in first}
        of_tasks = {"optimal_return": self.optimal}
        if not any(isinstance(tasks, FreshTasks) for tasks in experiment.variants):
            of_tasks["task_index"] = self.order
        dims = (*(axis.name for axis in experiment.task_axes), "seed", "task")
        shape = (*(len(axis.values) for axis in experiment.task_axes), len(self.seeds), -1)
        variables |= {name: (dims, table[..., scored:].reshape(shape)) for name, table in of_tasks.items()}
        coords: dict[str, Any] = {
            "agent": list(experiment.agents),
            **{axis.name: axis.labels for axis in experiment.axes},
            "seed": self.seeds,
            "task": np.arange(scored, plan.num_tasks) + 1,
            "episode": np.arange(plan.bin_size, plan.episodes + 1, plan.bin_size),
        }
        attrs = {"horizon": plan.horizon, "bin_size": plan.bin_size, "restart": int(plan.restart)}
        return xr.Dataset(variables, coords, attrs | self.attrs)

    def _table(self, name: str, dtype: np.dtype) -> np.ndarray:
        if name not in self.records and self._whole:
            whole, rows = self._whole
            self.records[name] = whole._table(name, dtype)[(slice(None),) * len(self.experiment.shape) + (rows,)]
        if name not in self.records:
            experiment, plan = self.experiment, self.experiment.plan
            sizes = {
                "episode": plan.episodes // plan.bin_size,
                "step": plan.horizon,
                "state": max(tasks.num_states for tasks in experiment.examples),
                "update": max(tasks.num_states * tasks.num_actions for tasks in experiment.examples) + 1,
            }
            own: Sequence[int] = [sizes[dim] for dim in records.dimensions(name)]
            shape = (*experiment.shape, len(self.seeds), plan.num_tasks - experiment.unscored_tasks, *own)
            # Every run fills its episodes. A diagnostic may be one that only some agents have.
            dense = "episode" in records.dimensions(name)
            self.records[name] = np.empty(shape, dtype) if dense else np.full(shape, np.nan, dtype)
        return self.records[name]

    def _draw(self, variant: int, row: int) -> Tasks:
        """Groups take turns over the same seeds, so they share the last few draws."""
        if (variant, row) not in self._drawn:
            if len(self._drawn) == _KEPT_DRAWS:
                del self._drawn[next(iter(self._drawn))]
            tasks: Any = self.experiment.variants[variant]
            pool = self._drawn[variant, row] = tasks.draw(int(self.seeds[row]), self.experiment.plan.num_tasks)
            self.optimal[variant, row] = self._optimal(pool)
        return self._drawn[variant, row]

    def _optimal(self, pool: Tasks) -> np.ndarray:
        plan = self.experiment.plan
        return returns_to_reach(pool, plan.horizon, plan.restart)


def with_regret(results: xr.Dataset) -> xr.Dataset:
    """Adds the regret of each episode, which is derived and so not stored."""
    returns = results["discounted_return"].variable
    regret = results["optimal_return"].variable.set_dims(dict(returns.sizes)) - returns
    return results[["discounted_return", "reward"]].assign(regret=regret).assign(results.data_vars)
