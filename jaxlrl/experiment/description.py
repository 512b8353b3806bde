"""An experiment as JSON: what a store records, and what it compares to tell one experiment from another."""

from collections.abc import Iterator
from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.fingerprint import digest, plain
from jaxlrl.sequences import FreshTasks
from jaxlrl.tasks import Tasks

_FRESH_DRAWS = 4


def describe(experiment: Experiment) -> dict[str, Any]:
    """Returns all that decides a seed's result. Tasks, and users' own code, appear as digests."""
    plan = {name: value for name, value in experiment.plan._asdict().items() if name != "code"}
    return {
        "agents": {name: plain(agent) for name, agent in experiment.agents.items()},
        "agent_order": list(experiment.agents),
        "over": {axis.name: {"labels": plain(axis.labels), "values": plain(axis.values)} for axis in experiment.axes},
        "over_order": [axis.name for axis in experiment.axes],
        "tasks": [_tasks(tasks) for tasks in experiment.variants],
        **plan,
        "num_tasks": plan["num_tasks"] - experiment.unscored_tasks,
        "unscored_tasks": experiment.unscored_tasks,
        "order": plain(experiment.order),
        "precision": arguments.float_type().name,
    }


def differences(stored: Any, asked: Any, path: str = "") -> Iterator[str]:
    """Yields a phrase for each place at which two descriptions differ."""
    if isinstance(stored, list) and isinstance(asked, list) and len(stored) == len(asked):
        stored, asked = dict(enumerate(stored)), dict(enumerate(asked))
    if isinstance(stored, dict) and isinstance(asked, dict):
        for key in stored | asked:
            inner = f"{path}.{key}".lstrip(".")
            if key in stored and key in asked:
                yield from differences(stored[key], asked[key], inner)
            else:
                yield f"{inner} is only {'there' if key in stored else 'here'}"
    elif stored != asked:
        yield f"{path} is {stored!r:.60} there and {asked!r:.60} here"


def _tasks(tasks: Tasks | FreshTasks) -> dict[str, Any]:
    if isinstance(tasks, FreshTasks):
        return _tasks(tasks.draw(0, _FRESH_DRAWS)) | {"size": "fresh", "sample": plain(tasks.sample)}
    tables = {"transitions": tasks.probability, "rewards": tasks.payoff, "start": tasks.start}
    tables |= {"terminal": tasks.terminal, "probabilities": tasks.probabilities}
    return {
        "size": len(tasks),
        "states": tasks.num_states,
        "actions": tasks.num_actions,
        "gamma": float(tasks.gamma),
        # In the working precision, so that machines that round float64 differently still agree.
        "reward_bounds": np.array(tasks.reward_bounds, arguments.float_type()).tolist(),
        "successors": digest(tasks.support.successor),
        **{name: digest(np.asarray(table, arguments.float_type())) for name, table in tables.items()},
    }
