"""What a folder holds, and whether an experiment's settings and tasks fit in with that.

An agent's record has its `settings`, its `grid` with the `keyword`, `labels` and `values` of each dimension, and its
`cases` by key. A case has its `labels`, the `codes` that are known to compute it, and the `answers` of its trial runs.
"""

import copy
import dataclasses
from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlrl.agents.agent import ROLES
from jaxlrl.engine.jobs import Schedule
from jaxlrl.experiment import description
from jaxlrl.experiment.axes import Axis, Label, text
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.description import differences, flat, plain
from jaxlrl.experiment.results import Layout

Json = dict[str, Any]


@dataclasses.dataclass
class Catalogue:
    """The sum of a folder's requests, each of which has some of these fields."""

    lifetime: Json = dataclasses.field(default_factory=dict)
    labels: dict[str, list[Label]] = dataclasses.field(default_factory=dict)
    tasks: list[Json] = dataclasses.field(default_factory=list)
    """The `labels` and the `description` of each variant."""
    agents: dict[str, Json] = dataclasses.field(default_factory=dict)
    wanted: list[Json] = dataclasses.field(default_factory=list)
    """The `cases` and the `seeds`, as ranges, that calls have asked for."""

    def add(self, request: Json) -> None:
        self.lifetime, self.tasks = request.get("lifetime", self.lifetime), request.get("tasks", self.tasks)
        for dim, labels in request.get("labels", {}).items():
            self.add_labels(dim, labels)
        self.agents |= request.get("agents", {})
        self.wanted += request.get("wanted", [])

    def add_labels(self, dim: str, labels: list[Label]) -> None:
        known = set(map(text, self.labels.setdefault(dim, [])))
        self.labels[dim] += [label for label in labels if text(label) not in known]

    def since(self, earlier: "Catalogue") -> Json:
        """Returns the request that leads here. It stands alone, so it outlasts damage to any other."""
        agents = {name: record for name, record in self.agents.items() if record != earlier.agents.get(name)}
        shared = {"lifetime": self.lifetime, "labels": self.labels, "tasks": self.tasks, "agents": agents}
        wanted = self.wanted[len(earlier.wanted) :]
        return (shared if agents else {}) | ({"wanted": wanted} if wanted else {})

    @property
    def cases(self) -> dict[str, tuple[str, Json]]:
        """The agent's name and the record of each case, by key."""
        return {key: (name, case) for name, agent in self.agents.items() for key, case in agent["cases"].items()}

    @property
    def numbers(self) -> dict[str, int]:
        """Of each case in `layout`, by key."""
        return {key: i for i, key in enumerate(self.cases)}

    @property
    def layout(self) -> Layout:
        places = [(name, case["labels"]) for name, case in self.cases.values()]
        shapes = [(tasks["description"]["states"], tasks["description"]["actions"]) for tasks in self.tasks]
        return Layout(
            places, self.labels, [x for x in self.labels if x in self.tasks[0]["labels"]], self.lifetime, shapes
        )

    def want(self, keys: list[str], seeds: np.ndarray) -> None:
        """Notes that a call asks for these runs."""
        if (wanted := {"cases": keys, "seeds": ranges(seeds)}) not in self.wanted:
            self.wanted.append(wanted)


class Merger:
    """A catalogue with an experiment's agents, labels and tasks added, and what stands against adding them."""

    def __init__(self, stored: Catalogue, experiment: Experiment) -> None:
        self.catalogue = copy.deepcopy(stored)
        self.tasks = [description.of_tasks(tasks) for tasks in experiment.variants]
        self._implied: dict[str, dict[str, Label]] = {}
        for dim, labels in experiment.labels.items():
            self.catalogue.add_labels(dim, labels)
        self.faults = [*self._lifetime(experiment), *self._tasks(experiment)]
        for name, agent in experiment.agents.items():
            self.faults += self._agent(name, agent, [axis for axis in experiment.grids[name] if not axis.of_tasks])
        self.labels = [case.labels | self._implied.get(case.name, {}) for case in experiment.cases]
        """Of each of the experiment's cases, in the folder."""

    def _lifetime(self, experiment: Experiment) -> Iterator[str]:
        asked, stored = experiment.lifetime, self.catalogue.lifetime
        chosen = {name: x for name, x in asked.items() if stored and x != Schedule._field_defaults.get(name)}
        self.catalogue.lifetime = asked
        return (phrase for _, phrase in differences(stored, asked, chosen))

    def _tasks(self, experiment: Experiment) -> Iterator[str]:
        variants, dims = self.catalogue.tasks, [axis.name for axis in experiment.task_axes]
        if variants and set(variants[0]["labels"]) != set(dims):
            yield f"the tasks are swept over {list(variants[0]['labels'])} there and over {dims} here"
            return
        known = {place(variant["labels"]): variant for variant in variants}
        for labels, asked in zip(experiment.task_labels, self.tasks, strict=True):
            if (stored := known.get(place(labels))) is None:
                variants.append({"labels": labels, "description": asked})
                continue
            # Format 1 described fresh tasks by other draws. They are compared when its runs are repeated.
            there = asked | stored["description"] if stored.get("partial") else stored["description"]
            if other := [name for name in asked | there if there.get(name) != asked.get(name)]:
                yield f"the tasks{''.join(f' of {x}={y}' for x, y in labels.items())} differ in {', '.join(other)}"
            stored |= {"description": asked, "partial": False} if stored.get("partial") else {}

    def _agent(self, name: str, agent: Any, axes: list[Axis]) -> Iterator[str]:
        grid = {x.name: {"keyword": x.keyword, "labels": list(x.labels), "values": plain(x.values)} for x in axes}
        asked: Json = {"settings": plain(agent), "grid": grid}
        stored = self.catalogue.agents.setdefault(name, copy.deepcopy(asked) | {"cases": {}})
        swept = {axis["keyword"] for axis in (stored["grid"] | grid).values()}
        yield from _compare(f"agents.{name}", stored["settings"], agent, swept)
        for axis in axes:
            if old := stored["grid"].get(axis.name):
                values = dict(zip(map(text, old["labels"]), old["values"], strict=True))
                for label, value in zip(axis.labels, axis.values, strict=True):
                    if text(label) in values:
                        yield from _compare(f"over.{axis.name}.{label}", values[text(label)], value, set())
                    else:
                        _extend(old, label, plain(value))
        for dim in grid.keys() ^ stored["grid"].keys():
            yield from self._one_sided(name, dim, stored, asked)
        stored["settings"] = asked["settings"]

    def _one_sided(self, name: str, dim: str, stored: Json, asked: Json) -> Iterator[str]:
        """Where only one side sweeps a setting, the other side's results get the label of its own value."""
        fixed, grids = stored if dim in asked["grid"] else asked, asked["grid"] | stored["grid"]
        axis, others = grids[dim], {other["keyword"] for at, other in grids.items() if at != dim}
        label = None if others & {axis["keyword"], *ROLES} else _own_label(fixed["settings"], axis)
        if label is None:
            yield f"{dim} is swept for {name!r} only {'here' if fixed is stored else 'there'}"
            return
        stored["grid"][dim] = axis
        self.catalogue.add_labels(dim, [label])
        for case in stored["cases"].values() if fixed is stored else ():
            case["labels"][dim] = label
        if fixed is asked:
            self._implied.setdefault(name, {})[dim] = label


def place(labels: dict[str, Label]) -> frozenset[tuple[str, str]]:
    """Returns what equal labels have in common."""
    return frozenset((dim, text(label)) for dim, label in labels.items())


def ranges(seeds: Any) -> list[list[int]]:
    """Returns seeds as pairs of a first and a last."""
    seeds = np.unique(seeds)
    breaks = np.flatnonzero(np.diff(seeds) > 1)
    return np.stack([seeds[np.r_[0, breaks + 1]], seeds[np.r_[breaks, -1]]], axis=1).tolist()


def _compare(path: str, stored: Any, asked: Any, swept: set[str]) -> Iterator[str]:
    for at, phrase in differences(flat(stored), flat(plain(asked)), flat(plain(asked, defaults=False))):
        if swept.isdisjoint(at.split(".")):
            yield f"{path}{'.' * bool(at)}{phrase}"


def _own_label(settings: Json, axis: Json) -> Label | None:
    """Returns the label of the value that an agent has of itself, and adds it to the axis if need be."""
    keyword = axis["keyword"]
    values = (
        [settings[keyword]]
        if keyword in ROLES
        else [x for at, x in flat(settings).items() if at.split(".")[-1] == keyword]
    )
    if not values or any(value != values[0] for value in values):
        return None
    if (value := values[0]) in axis["values"]:
        return axis["labels"][axis["values"].index(value)]
    label = float(value) if value in ("inf", "-inf") else value if isinstance(value, int | float) else str(value)
    if isinstance(value, list | dict) or text(label) in map(text, axis["labels"]):
        return None
    _extend(axis, label, value)
    return label


def _extend(axis: Json, label: Label, value: Any) -> None:
    axis["labels"].append(label)
    axis["values"].append(value)
