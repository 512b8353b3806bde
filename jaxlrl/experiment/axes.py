"""The swept settings, each of which becomes a dimension of the results."""

import inspect
import math
from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np

from jaxlrl import arguments
from jaxlrl.agents import Agent

MAX_CELLS = 100_000
# Names of dimensions and variables, of results and of their intervals.
_TAKEN = (
    "mean",
    "low",
    "high",
    "agent",
    "seed",
    "task",
    "episode",
    "step",
    "state",
    "update",
    "reward",
    "regret",
    "violation",
    "looseness",
    "tightened",
)


class Axis(NamedTuple):
    """One swept setting."""

    name: str
    """The dimension."""
    keyword: str
    """The setting of the agents, or the parameter of the function that makes the tasks."""
    of_tasks: bool
    labels: list[Any]
    values: list[Any]


def parse(over: Mapping[str, Any], agents: Iterable[Agent], tasks: Any) -> tuple[Axis, ...]:
    """Returns the axes that `over` names."""
    if not isinstance(over, Mapping):
        raise TypeError(f'over must map settings to lists of values, as in {{"d_max": [0.1, 0.2]}}, got {over!r}')
    settings = sorted(set().union(*(agent.settings for agent in agents)))
    parameters = list(inspect.signature(tasks).parameters) if callable(tasks) else []
    meanings = {name: (name, False) for name in settings} | {name: (name, True) for name in parameters}
    meanings |= {f"agent_{name}": (name, False) for name in settings}
    meanings |= {f"tasks_{name}": (name, True) for name in parameters}
    axes = []
    for name, values in over.items():
        if name not in meanings:
            hint = "" if parameters else " (to sweep the tasks, pass a function that makes them)"
            raise ValueError(
                f"nothing to sweep is named {name!r}; {arguments.suggestion(name, settings + parameters)}{hint}"
            )
        if name in _TAKEN or (name in settings and name in parameters):
            options = " or ".join(repr(f"{side}_{name}") for side in ("agent", "tasks") if f"{side}_{name}" in meanings)
            raise ValueError(f"the name {name!r} has another meaning here; sweep it as {options}")
        (keyword, of_tasks), (labels, listed) = meanings[name], _labelled(name, values)
        axes.append(Axis(name, keyword, of_tasks, labels, listed))
    if len({(axis.keyword, axis.of_tasks) for axis in axes}) < len(axes):
        raise ValueError(f"{', '.join(over)} name one setting twice")
    if (cells := math.prod(len(axis.values) for axis in axes)) > MAX_CELLS:
        raise ValueError(f"a grid may have {MAX_CELLS:,} cells, but this one has {cells:,}")
    return tuple(axes)


def _labelled(name: str, given: Any) -> tuple[list[Any], list[Any]]:
    if isinstance(given, Mapping):
        labels, values = list(given), list(given.values())
    elif isinstance(given, str | set) or not np.iterable(given):
        raise TypeError(f"the swept {name} must be a list of values, got {given!r}")
    else:
        labels = values = [value.item() if getattr(value, "ndim", None) == 0 else value for value in given]
    if not values:
        raise ValueError(f"the swept {name} has no values")
    if not all(isinstance(label, int | float) for label in labels):
        if not all(isinstance(label, int | float | str | tuple | list | None) for label in labels):
            raise TypeError(f'the values of {name} need labels; pass a dict, as in {{"{name}": {{"low": ..., }}}}')
        labels = [str(label) for label in labels]
    if len(set(labels)) < len(labels):
        raise ValueError(f"the swept {name} repeats a value: {labels}")
    return labels, values
