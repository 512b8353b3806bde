"""The results as a Dataset: where each case lies in it, and how blocks of finished runs fill it."""

import dataclasses
import functools
import json
from collections.abc import Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import xarray as xr

from jaxlrl.agents.agent import ROLES
from jaxlrl.engine import schema
from jaxlrl.experiment.axes import Label, text


class Block(NamedTuple):
    """The records of some cases for some seeds."""

    cases: Sequence[int]
    """Their numbers in a layout; negative for those that it lacks."""
    seeds: np.ndarray
    records: dict[str, np.ndarray]
    """[case, seed, task, ...]"""
    attrs: dict[str, Any]
    """What computed them."""


@dataclasses.dataclass(frozen=True, eq=False)
class Layout:
    """The dimensions of results. A case is repeated along those for which it has no label."""

    cases: list[tuple[str, dict[str, Label]]]
    """The agent's name and the labels of each."""
    labels: dict[str, list[Label]]
    task_dims: list[str]
    lifetime: dict[str, Any]
    shapes: list[tuple[int, int]]
    """(S, A) of each variant of the tasks."""

    @functools.cached_property
    def grid(self) -> dict[str, list[Label]]:
        """The labels of the agents and of each swept dimension."""
        return {"agent": list(dict.fromkeys(name for name, _ in self.cases)), **self.labels}

    @functools.cached_property
    def cells(self) -> list[dict[str, Any]]:
        """Each case's index along each dimension of `grid`."""
        agents = {name: i for i, name in enumerate(self.grid["agent"])}
        places = {dim: {text(label): i for i, label in enumerate(labels)} for dim, labels in self.labels.items()}
        return [
            {"agent": agents[name]} | {d: places[d][text(own[d])] if d in own else slice(None) for d in places}
            for name, own in self.cases
        ]

    @functools.cached_property
    def sizes(self) -> dict[str, int]:
        each = [schema.sizes(self.lifetime, *shape) for shape in self.shapes]
        own = {dim: max(sizes[dim] for sizes in each) for dim in each[0]}
        return {dim: len(labels) for dim, labels in self.grid.items()} | own | {"task": self.lifetime["num_tasks"]}

    def leading(self, name: str) -> list[str]:
        """Returns a record's dimensions ahead of the seed."""
        return [dim for dim in self.grid if name not in schema.OF_TASKS or dim in self.task_dims]

    def shape(self, name: str, seeds: int, cases: int | None = None) -> tuple[int, ...]:
        """Returns the shape of a record in the results, or in a block of so many `cases`."""
        leading = [self.sizes[dim] for dim in self.leading(name)] if cases is None else [cases]
        return *leading, seeds, *(self.sizes[dim] for dim in ("task", *schema.dimensions(name)))

    def coords(self, seeds: np.ndarray) -> dict[str, Any]:
        """Returns the labels of seeds, tasks and episodes."""
        tasks = np.arange(self.sizes["task"]) + self.lifetime["unscored_tasks"] + 1
        return {
            "seed": seeds,
            "task": tasks,
            "episode": np.arange(1, self.sizes["episode"] + 1) * self.attrs["bin_size"],
        }

    @property
    def attrs(self) -> dict[str, int]:
        return {name: int(self.lifetime.get(name, 0)) for name in ("horizon", "bin_size", "restart", "continuing")}

    def dataset(self, seeds: np.ndarray, records: Mapping[str, Any], attrs: Iterable[dict[str, Any]]) -> xr.Dataset:
        """Labels whole records, and adds the regrets."""
        names = sorted(
            set(records) - {schema.DRAWN},
            key=lambda name: (schema.dimensions(name) != ("episode",), name in schema.OF_TASKS, name),
        )
        found = {
            name: xr.Variable((*self.leading(name), "seed", "task", *schema.dimensions(name)), records[name])
            for name in names
        }
        first = {name: found[name] for name in ("discounted_return", "reward")}
        for name, (best, earned) in schema.REGRETS.items():
            if best in found:
                first[name] = found[best].set_dims(dict(found[earned].sizes)) - found[earned]
        swept = {dim: (dim, shown(labels), self._unused(dim)) for dim, labels in self.labels.items()}
        coords = {"agent": self.grid["agent"], **swept, **self.coords(seeds)}
        return xr.Dataset(first | found, coords, self.attrs | _all_values(attrs))

    def _unused(self, dim: str) -> dict[str, str]:
        roles = [other for other in self.labels if other.removeprefix("agent_") in ROLES]
        lacking = (
            {"agent": name} | {x: own[x] for x in roles if x in own} for name, own in self.cases if dim not in own
        )
        listed = list(dict.fromkeys(map(json.dumps, lacking)))
        return {schema.UNUSED: f"[{', '.join(listed)}]"} if listed else {}


class Results:
    """Whole records for some seeds, filled block by block. Of two results for one run, the first stays."""

    def __init__(self, layout: Layout, seeds: np.ndarray) -> None:
        self.layout, self.seeds = layout, seeds
        self._rising = np.argsort(seeds)
        self._records: dict[str, np.ndarray] = {}
        self._done: dict[str, np.ndarray] = {}
        self._attrs: list[dict[str, Any]] = []

    def put(self, block: Block) -> None:
        """Takes what a block holds of these cases and seeds."""
        rows = self._rising[np.searchsorted(self.seeds, block.seeds, sorter=self._rising) % len(self.seeds)]
        wanted = self.seeds[rows] == block.seeds
        cases = [(i, self.layout.cells[case]) for i, case in enumerate(block.cases) if case >= 0]
        if not (cases and wanted.any()):
            return
        self._attrs.append(block.attrs)
        for name, record in block.records.items():
            # The measures of other agents' rules are blank for these.
            others = len(cases) < len(block.cases) and name not in schema.NAMES
            if others and all(np.isnan(record[i]).all() for i, _ in cases):
                continue
            dims = self.layout.leading(name)
            each = {repr(cell := tuple(place[dim] for dim in dims)): (i, cell) for i, place in cases}
            for i, cell in each.values():
                self._put(name, cell, rows, wanted, record[i])

    def records(self) -> dict[str, np.ndarray]:
        """Returns the records, blank where no block had them."""
        for name, record in self._records.items():
            record[~self._done[name]] = schema.blank(record.dtype)
        return self._records

    def of_case(self, case: int) -> dict[str, np.ndarray]:
        """Returns one case's records, as [seed, task, ...]."""
        cell = {dim: 0 if isinstance(i, slice) else i for dim, i in self.layout.cells[case].items()}
        return {name: x[tuple(cell[dim] for dim in self.layout.leading(name))] for name, x in self.records().items()}

    def dataset(self) -> xr.Dataset:
        return self.layout.dataset(self.seeds, self.records(), self._attrs)

    def _put(self, name: str, cell: tuple[Any, ...], rows: np.ndarray, wanted: np.ndarray, values: np.ndarray) -> None:
        if name not in self._records:
            self._records[name] = np.empty(self.layout.shape(name, len(self.seeds)), values.dtype)
            self._done[name] = np.zeros(self._records[name].shape[: len(cell) + 1], bool)
        table, done = self._records[name][cell], self._done[name][cell]
        repeats = (slice(None),) * (done.ndim - 1)
        held = done.reshape(-1, len(self.seeds))[0, rows] & wanted
        if name == schema.DRAWN and (other := held & (table[rows, 0] != values[:, 0])).any():
            cause = "a sampler must not change, and its generator must be its only source of randomness"
            raise ValueError(f"seed {self.seeds[rows[other][0]]} has met other tasks than before; {cause}")
        # Blocks are as large as the largest tasks of the call that computed them.
        values = values[:, *map(slice, table.shape[done.ndim :])]
        new = wanted & ~held
        target: Any = rows[new]
        values = values if new.all() else values[new]
        if len(target) and (np.diff(target) == 1).all():
            target = slice(target[0], target[-1] + 1)
        if values.shape[1:] != table.shape[done.ndim :]:
            table[(*repeats, target)] = schema.blank(table.dtype)
        table[(*repeats, target, *map(slice, values.shape[1:]))], done[..., target] = values, True


def shown(labels: list[Label]) -> list[Any]:
    """Returns labels as numbers if all are, and else as text."""
    return labels if all(isinstance(label, int | float) for label in labels) else list(map(str, labels))


def _all_values(attrs: Iterable[dict[str, Any]]) -> dict[str, Any]:
    """Where blocks come from several devices or versions, an attribute lists them all."""
    values: dict[str, dict[Any, None]] = {}
    for name, value in (item for one in attrs for item in one.items()):
        values.setdefault(name, {})[value] = None
    return {name: next(iter(seen)) if len(seen) == 1 else list(seen) for name, seen in values.items()}
