"""The swept settings, each of which becomes a dimension of the results."""

import inspect
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlrl import arguments
from jaxlrl.agents import Agent
from jaxlrl.agents.parts import is_part
from jaxlrl.engine import schema

Label = int | float | str
_TAKEN = (*schema.NAMES, "mean", "low", "high")  # The last three are those of intervals.


class Axis(NamedTuple):
    """One swept setting."""

    name: str
    """The dimension."""
    keyword: str
    """The setting of the agents, or the parameter of the function that makes the tasks."""
    of_tasks: bool
    labels: list[Label]
    values: list[Any]


def parse(over: Mapping[str, Any], agents: Mapping[str, Agent], tasks: Any) -> dict[str, list[Axis]]:
    """Returns each agent's grid: the axes that `over` names for all, and those under the agent's own name."""
    if not isinstance(over, Mapping):
        raise TypeError(f'over must map settings to lists of values, as in {{"d_max": [0.1, 0.2]}}, got {over!r}')
    over = {name: list(values) if isinstance(values, Iterator) else values for name, values in over.items()}
    parameters = list(inspect.signature(tasks).parameters) if callable(tasks) else []
    taken = set(parameters).union(*(agent.settings for agent in agents.values()))
    own = {name: over[name] for name in agents if name in over and name not in taken}
    shared = {name: values for name, values in over.items() if name not in own}
    for name, grid in own.items():
        if not isinstance(grid, Mapping):
            raise TypeError(f"the grid of the agent {name!r} must map its settings to lists of values, got {grid!r}")
    settings = {name: _settings(agent, shared | dict(own.get(name, {}))) for name, agent in agents.items()}
    common, grids = _axes(shared, set().union(*settings.values()), parameters), {}
    for name in agents:
        added = _axes(own.get(name, {}), settings[name], parameters)
        if of_tasks := [axis.name for axis in added.values() if axis.of_tasks]:
            raise ValueError(f"all agents meet the same tasks, so sweep {of_tasks[0]} outside the grid of {name!r}")
        grids[name] = [axis for axis in (common | added).values() if axis.of_tasks or axis.keyword in settings[name]]
        if len({(axis.keyword, axis.of_tasks) for axis in grids[name]}) < len(grids[name]):
            raise ValueError(f"{', '.join(axis.name for axis in grids[name])} name one setting twice")
    return grids


def labels_of(grids: Iterable[Iterable[Axis]], first: Iterable[str] = ()) -> dict[str, list[Label]]:
    """Returns the labels of each dimension, from all grids. Those dimensions that `first` names come in its order."""
    found: dict[str, dict[str, Label]] = {name: {} for name in first}
    for axis in (axis for grid in grids for axis in grid):
        for label in axis.labels:
            found.setdefault(axis.name, {}).setdefault(text(label), label)
    return {name: list(labels.values()) for name, labels in found.items() if labels}


def text(label: Label) -> str:
    """Returns what a label is known by. Where one label is text all are shown as text, so "1" is 1 and 1.0."""
    try:
        number = float(str(label))
    except ValueError:
        return str(label)
    return str(label) if str(label).isdecimal() else str(int(number) if number.is_integer() else number)


def _settings(agent: Agent, over: Mapping[str, Any]) -> set[str]:
    """Returns the settings that the agent has with any of the swept learners and rules."""

    def with_each(role: str, agents: list[Agent]) -> Iterator[Agent]:
        name = role if role in over else f"agent_{role}"
        for one in agents:
            yield from (one.replace(**{role: x}) for x in _labelled(name, over[name])[1]) if name in over else [one]

    return set().union(*(one.settings for one in with_each("transfer", list(with_each("learner", [agent])))))


def _axes(over: Mapping[str, Any], settings: set[str], parameters: list[str]) -> dict[str, Axis]:
    meanings = {name: (name, False) for name in settings} | {name: (name, True) for name in parameters}
    meanings |= {f"agent_{name}": (name, False) for name in settings}
    meanings |= {f"tasks_{name}": (name, True) for name in parameters}
    for name in over:
        if name not in meanings:
            hint = "" if parameters else " (to sweep the tasks, pass a function that makes them)"
            nearest = arguments.suggestion(name, sorted(settings) + parameters)
            raise ValueError(f"nothing to sweep is named {name!r}; {nearest}{hint}")
        if name in _TAKEN or (name in settings and name in parameters):
            options = " or ".join(repr(f"{side}_{name}") for side in ("agent", "tasks") if f"{side}_{name}" in meanings)
            raise ValueError(f"the name {name!r} has another meaning here; sweep it as {options}")
    return {name: Axis._make((name, *meanings[name], *_labelled(name, values))) for name, values in over.items()}


def _labelled(name: str, given: Any) -> tuple[list[Label], list[Any]]:
    if isinstance(given, str | set) or not np.iterable(given):
        raise TypeError(f"the swept {name} must be a list of values, got {given!r}")
    labels = [label.item() if getattr(label, "ndim", None) == 0 else label for label in given]
    values = list(given.values()) if isinstance(given, Mapping) else labels
    if not values:
        raise ValueError(f"the swept {name} has no values")
    if not all(isinstance(label, int | float | str | tuple | list | None) or is_part(label) for label in labels):
        raise TypeError(f'the values of {name} need labels; pass a dict, as in {{"{name}": {{"low": ..., }}}}')
    labels = [label if isinstance(label, int | float) else str(label) for label in labels]
    if len(set(map(text, labels))) < len(labels):
        raise ValueError(f"the swept {name} repeats a value: {labels}")
    return labels, values
