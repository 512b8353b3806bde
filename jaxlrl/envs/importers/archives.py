"""MDPs and pools in NumPy's .npz files."""

import math
import os
import zipfile
import zlib
from collections.abc import Iterator
from typing import Any, BinaryIO

import numpy as np

from jaxlrl import arguments, layouts, machine
from jaxlrl.envs.families import pool
from jaxlrl.mdp import MDP, Grid
from jaxlrl.tasks import Tasks

MAX_BYTES = 2**33
_AXES = {"transitions": 3, "successors": 3, "rewards": 1, "available": 2, "start": 1, "terminal": 1, "reward_noise": 0}
"""The arrays of one task. In a pool, those with more axes than this have one entry for each task."""
_POOL_KEYS = ("probabilities", "reward_bounds")
_GRID_KEYS = ("grid_size", "grid_cells", "grid_moves")


def from_npz(path: str | os.PathLike[str], gamma: Any = None, layout: str = "state-first") -> MDP | Tasks:
    """Loads what `numpy.savez` or `to_npz` wrote. It never unpickles.

    The file holds `transitions` and `rewards`, and may hold `gamma`, `start`, `terminal`, `available` and
    `reward_noise`, all as `MDP.from_arrays` takes them. With a leading axis on `transitions` and `rewards` it is a
    pool, and may hold `probabilities`; the other arrays are then shared, or have that axis too. With `successors`
    [S, A, K], the last axes count outcomes, as in `MDP.from_successors`.

    Args:
        gamma: used in place of the file's.
    """
    arrays = _read(path)
    if gamma is None and "gamma" not in arrays:
        raise ValueError(f"{path} holds no gamma; pass one")
    gamma, grid = arrays["gamma"].squeeze() if gamma is None else gamma, _grid(path, arrays)
    if "successors" in arrays and layout != "state-first":
        raise ValueError(f'{path} holds successors, which are always [S, A, K]; leave out layout="{layout}"')
    shape = arrays["transitions"].shape
    each = layouts.LIST_BYTES if "successors" in arrays else layouts.DENSE_BYTES
    machine.require(each * math.prod(shape[-3:]), f"building a task of {path} needs", "save fewer states or outcomes")

    def build(task: dict[str, Any]) -> MDP:
        tables = task.pop("transitions"), task.pop("rewards"), gamma
        if "reward_noise" in task:
            task["reward_noise"] = task["reward_noise"].tolist()
        if "successors" in task:
            return MDP.from_successors(task.pop("successors"), *tables, grid=grid, **task)
        return MDP.from_arrays(*tables, layout=layout, **task)

    tables = {key: arrays.pop(key) for key in _AXES if key in arrays}
    if len(shape) != 4:
        if unused := [key for key in _POOL_KEYS if key in arrays]:
            raise ValueError(f"{path} holds {unused[0]}, which only a pool has, but its transitions are {shape}")
        return build(tables)
    bounds = tuple(arrays["reward_bounds"].ravel()) if "reward_bounds" in arrays else None
    options = {"probabilities": arrays.get("probabilities"), "reward_bounds": bounds}
    return pool(map(build, _each_task(path, tables)), shape[0], "save fewer tasks in one file", **options)


def to_npz(mdp_or_tasks: MDP | Tasks, file: str | os.PathLike[str] | BinaryIO) -> None:
    """Saves an MDP or a pool for `from_npz`, as successor lists. These name a state once for each of its rewards."""
    if not isinstance(tasks := mdp_or_tasks, MDP | Tasks):
        raise TypeError(f"expected an MDP or Tasks, and then the file, got {type(tasks).__name__}")
    successors = np.broadcast_to(tasks.support.arrivals(tasks.num_states), tasks.probability.shape[-3:])
    lists = successors.repeat(tasks.num_prizes, axis=0), *tasks.choices()
    names = ("successors", "transitions", "rewards")
    arrays: dict[str, Any] = {name: np.moveaxis(np.asarray(x), -3, -1) for name, x in zip(names, lists, strict=True)}
    arrays |= {"gamma": tasks.gamma, "start": tasks.start, "terminal": tasks.terminal}
    if not tasks.available.all():
        arrays["available"] = tasks.available
    if tasks.noise is not None:
        arrays["reward_noise"] = tasks.noise
    if isinstance(tasks, Tasks):
        arrays |= {"probabilities": tasks.probabilities, "reward_bounds": tasks.reward_bounds}
    if grid := tasks.grid:
        arrays |= dict(zip(_GRID_KEYS, ((grid.width, grid.height), grid.cells, grid.moves), strict=True))
    np.savez(file, allow_pickle=False, **arrays)


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    known = (*_AXES, "gamma", *_POOL_KEYS, *_GRID_KEYS)
    try:
        with zipfile.ZipFile(path) as archive:
            size = sum(entry.file_size for entry in archive.infolist())
        if size > MAX_BYTES:
            raise ValueError(f"its arrays are larger than the limit of {MAX_BYTES >> 30} GB")
        machine.require(size, f"the arrays of {path} need", "save fewer tasks in one file, or save successor lists")
        with np.load(path, allow_pickle=False) as file:
            arrays = {arguments.choice("array", key, known): np.asarray(file[key]) for key in file}
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"cannot load {path} as an .npz file of numeric arrays: {error}") from None
    if missing := [key for key in ("transitions", "rewards") if key not in arrays]:
        raise ValueError(f"{path} lacks the array {missing[0]!r}")
    return arrays


def _grid(path: str | os.PathLike[str], arrays: dict[str, Any]) -> Grid | None:
    if not any(key in arrays for key in _GRID_KEYS):
        return None
    if missing := [key for key in (*_GRID_KEYS, "successors") if key not in arrays]:
        raise ValueError(f"{path} describes a grid, but lacks the array {missing[0]!r}; save it with to_npz")
    states, actions = arrays["successors"].shape[-3:-1]
    if [arrays[key].shape for key in _GRID_KEYS] != [(2,), (states, 2), (actions, 2)]:
        raise ValueError(f"the grid of {path} does not fit its {states} states and {actions} actions")
    (width, height), cells, moves = (arrays[key].tolist() for key in _GRID_KEYS)
    return Grid(width, height, tuple(map(tuple, cells)), tuple(map(tuple, moves)))


def _each_task(path: str | os.PathLike[str], tables: dict[str, Any]) -> Iterator[dict[str, Any]]:
    """Yields the arrays of each task of a pool, and then lets go of them all."""
    count, *sizes = tables["transitions"].shape
    own = [key for key, table in tables.items() if table.ndim > _AXES[key]]
    if count == 0:
        raise ValueError(f"{path} holds no tasks")
    for key in ("rewards", *own):
        if key not in own or len(tables[key]) != count:
            raise ValueError(f"{path} holds transitions of {count} tasks, but {key} of shape {tables[key].shape}")
    if tables["rewards"].ndim == 2 and ("successors" in tables or set(sizes) == {count}):
        raise ValueError(f"the rewards of {path} could be [M, S] or [S, A]; save them as [M, S, A]")
    for task in range(count):
        yield {key: table[task] if key in own else table for key, table in tables.items()}
    tables.clear()
