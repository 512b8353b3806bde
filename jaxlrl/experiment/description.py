"""Agents, tasks and code as JSON: what a folder records of them, and how two such records differ."""

import dataclasses
import functools
import hashlib
import importlib.metadata
import json
import math
import platform
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.compilation import default_devices
from jaxlrl.experiment.groups import Group
from jaxlrl.identity import digest
from jaxlrl.sequences import TaskSequence
from jaxlrl.tasks import Tasks

_LISTED = 100_000  # Larger arrays appear as digests.
_TABLES = {"probability": "transitions", "payoff": "rewards", "support": "successors"}


class Code(NamedTuple):
    """What computes a case, as digests."""

    library: str
    context: str
    """The library, JAX, and the names and shapes of the inputs. Only within one context can programs be compared."""
    program: str
    device: str
    numbers: str
    """The agent's, once prepared for the tasks. Their rounding may depend on the device."""


def of_code(group: Group, inputs: Any, program: str) -> dict[int, Code]:
    """Returns the code of each of a group's cases, given the digest of its program for some `inputs`."""
    kinds = plain(jax.tree.map(lambda leaf: "traced", group.first.agent))
    context = digest(library(), versions()["jax"], versions()["jaxlib"], kinds, inputs)
    shared = library(), context, program, default_devices()[0].device_kind
    return {i: Code(*shared, digest(*jax.tree.leaves(case.agent))) for i, case in group.cases.items()}


@functools.cache
def library() -> str:
    """Returns a digest of the library's own source, which its version does not tell once someone edits it."""
    files = sorted(Path(__file__).parents[1].rglob("[!.]*.py"))
    return digest(*(hashlib.sha256(file.read_text(encoding="utf-8").encode()).digest() for file in files))


@functools.cache
def versions() -> dict[str, str]:
    names = ("jaxlrl", "jax", "jaxlib", "numpy", "xarray")
    return {name: importlib.metadata.version(name) for name in names} | {"python": platform.python_version()}


def of_tasks(tasks: TaskSequence) -> dict[str, Any]:
    """Returns the sizes of tasks, and digests of the tables of their pool or, without one, of their example."""
    example = tasks.example
    return {
        "size": "fresh" if tasks.pool is None else len(example),
        "states": example.num_states,
        "actions": example.num_actions,
        "gamma": float(example.gamma),
        "reward_bounds": np.array(tasks.reward_bounds, arguments.float_type()).tolist(),
        **tables(example),
    }


def of_draw(pool: Tasks) -> np.int32:
    """Returns a checksum of one seed's tasks."""
    return np.int32(int(digest(tables(pool))[:7], 16))


def tables(pool: Tasks) -> dict[str, str]:
    """Returns a digest of each array, in the working precision, so that machines that round float64 apart agree."""
    fields: dict[str, list[Any]] = {}
    for (field, *_), leaf in jax.tree.leaves_with_path(pool):
        if field.name not in ("gamma", "complement"):
            table = np.asarray(leaf, None if field.name == "support" else arguments.float_type())
            fields.setdefault(_TABLES.get(field.name, field.name), []).append(table)
    return {"successors": digest(None)} | {name: digest(*leaves) for name, leaves in fields.items()}


def plain(value: Any, defaults: bool = True) -> Any:
    """Returns settings as JSON, with or without those that have their `defaults`.

    Functions and other objects appear by name alone: what they do shows in the traced program.
    """
    if isinstance(value, np.ndarray | np.generic | jax.Array):
        return plain(value.tolist()) if value.size <= _LISTED else digest(value)
    if isinstance(value, int | float | str | None):
        return str(value) if isinstance(value, float) and not math.isfinite(value) else value
    if isinstance(value, tuple | list):
        return [plain(item, defaults) for item in value]
    if isinstance(value, dict):
        return {str(key): plain(item, defaults) for key, item in value.items()}
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        kept = (f for f in dataclasses.fields(value) if defaults or plain(getattr(value, f.name)) != _default(f))
        return {"class": type(value).__name__} | {f.name: plain(getattr(value, f.name), defaults) for f in kept}
    return {"function": value.__name__} if callable(value) and hasattr(value, "__name__") else type(value).__name__


def flat(described: Any, path: str = "") -> dict[str, Any]:
    """Returns the settings in a description by their paths, such as "transfer.d_max"."""
    if isinstance(described, list) and any(isinstance(item, dict) for item in described):
        described = dict(enumerate(described))
    if not isinstance(described, dict):
        return {path: described}
    return {at: x for key, item in described.items() for at, x in flat(item, f"{path}.{key}".lstrip(".")).items()}


def differences(stored: dict[str, Any], asked: dict[str, Any], chosen: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yields the path and a phrase for each difference between two flat descriptions.

    A setting that only one side knows counts only if it is among the `chosen`, those that were given a value.
    """
    for path, value in asked.items():
        if path in stored and stored[path] != value:
            yield path, f"{path} is {json.dumps(stored[path]):.60} there and {json.dumps(value):.60} here"
        elif path not in stored and path in chosen:
            yield path, f"{path} is set only here"


def _default(field: dataclasses.Field[Any]) -> Any:
    return plain(field.default if field.default_factory is dataclasses.MISSING else field.default_factory())
