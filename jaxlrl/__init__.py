"""Tabular lifelong reinforcement learning in JAX. Names load on first use, so the command line starts at once."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from jaxlrl import agents, analysis, checks, distances, envs, jumpstart, papers, plot, theory
    from jaxlrl.api import run, sweep
    from jaxlrl.inspector import Inspector
    from jaxlrl.mdp import MDP
    from jaxlrl.planning import optimal_return, policy_evaluation, value_iteration
    from jaxlrl.sequences import DriftingTasks, FreshTasks
    from jaxlrl.storage.export import to_csv
    from jaxlrl.storage.loading import load
    from jaxlrl.tasks import Tasks

__all__ = [
    "MDP",
    "DriftingTasks",
    "FreshTasks",
    "Inspector",
    "Tasks",
    "agents",
    "analysis",
    "checks",
    "distances",
    "envs",
    "jumpstart",
    "load",
    "optimal_return",
    "papers",
    "plot",
    "policy_evaluation",
    "run",
    "sweep",
    "theory",
    "to_csv",
    "value_iteration",
]

_HOMES = {
    "MDP": "mdp",
    "DriftingTasks": "sequences",
    "FreshTasks": "sequences",
    "Tasks": "tasks",
    "optimal_return": "planning",
    "policy_evaluation": "planning",
    "value_iteration": "planning",
    "run": "api",
    "sweep": "api",
    "load": "storage.loading",
    "to_csv": "storage.export",
    "Inspector": "inspector",
}


def __getattr__(name: str) -> Any:
    if name not in __all__:
        raise AttributeError(f"module 'jaxlrl' has no attribute {name!r}")
    module = importlib.import_module(f"jaxlrl.{_HOMES.get(name, name)}")
    globals()[name] = getattr(module, name) if name in _HOMES else module
    return globals()[name]


def __dir__() -> list[str]:
    return __all__
