"""An experiment as JSON: what a store records, and what it compares to tell one experiment from another."""

import dataclasses
import functools
import hashlib
import inspect
import math
import types
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.agents.parts import is_part
from jaxlrl.experiment.definition import Experiment
from jaxlrl.tasks import FreshTasks, Tasks

_FRESH_DRAWS = 4


def describe(experiment: Experiment) -> dict[str, Any]:
    """Returns all that decides a seed's result. Tasks, and users' own code, appear as digests."""
    plan = experiment.plan._asdict()
    return {
        "agents": {name: _plain(agent) for name, agent in experiment.agents.items()},
        "agent_order": list(experiment.agents),
        "over": {axis.name: {"labels": _plain(axis.labels), "values": _plain(axis.values)} for axis in experiment.axes},
        "over_order": [axis.name for axis in experiment.axes],
        "tasks": [_tasks(tasks) for tasks in experiment.variants],
        **plan,
        "num_tasks": plan["num_tasks"] - experiment.unscored_tasks,
        "unscored_tasks": experiment.unscored_tasks,
        "order": _plain(experiment.order),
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


def digest(*values: Any) -> str:
    """Returns a short hash of arrays and of values with a stable `repr`."""
    hashed = hashlib.sha256()
    for value in values:
        hashed.update(value.tobytes() + repr(value.shape).encode() if hasattr(value, "shape") else repr(value).encode())
    return hashed.hexdigest()[:16]


def _tasks(tasks: Tasks | FreshTasks) -> dict[str, Any]:
    if isinstance(tasks, FreshTasks):
        return _tasks(tasks.draw(0, _FRESH_DRAWS)) | {"size": "fresh", "sample": _plain(tasks.sample)}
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


def _plain(value: Any) -> Any:
    if is_part(value):
        fields = {field.name: _plain(getattr(value, field.name)) for field in dataclasses.fields(value)}
        methods = [_code(m) for _, m in inspect.getmembers(type(value), inspect.isfunction) if _is_users(m)]
        return {"class": type(value).__name__, **fields} | ({"code": digest(*methods)} if methods else {})
    if isinstance(value, functools.partial):
        return _plain([value.func, value.args, value.keywords])
    if inspect.isfunction(value):
        return {"function": value.__name__} | ({"code": _code(value)} if _is_users(value) else {})
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return _plain(value.tolist())
    if isinstance(value, tuple | list):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, Tasks | FreshTasks):
        return _tasks(value)
    if isinstance(value, float) and not math.isfinite(value):
        return str(value)
    return value if isinstance(value, int | float | str | None) else type(value).__name__


def _is_users(function: Any) -> bool:
    generated = function.__name__.startswith("__") and function.__name__ != "__post_init__"
    return not generated and not (function.__module__ or "").startswith("jaxlrl.")


def _code(function: Any, callers: tuple[Any, ...] = ()) -> str:
    """Hashes a function's bytecode, with the numbers and the neighbouring functions that it reads from outside."""
    names, parts = set(), [_plain(function.__defaults__)]
    blocks = [function.__code__]
    for block in blocks:
        blocks += [const for const in block.co_consts if isinstance(const, types.CodeType)]
        constants = (c for c in block.co_consts if not isinstance(c, types.CodeType))
        parts += [
            block.co_code,
            block.co_names,
            [sorted(map(repr, c)) if type(c) is frozenset else c for c in constants],
        ]
        names |= set(block.co_names)
    outside = {name: function.__globals__[name] for name in names if name in function.__globals__}
    for name, value in sorted((outside | dict(inspect.getclosurevars(function).nonlocals)).items()):
        if isinstance(value, int | float | str | tuple | np.ndarray | np.generic | jax.Array):
            parts.append((name, _plain(value)))
        elif inspect.isfunction(value) and value.__module__ == function.__module__ and value not in callers:
            parts.append(_code(value, (*callers, function)))
    return digest(*parts)
