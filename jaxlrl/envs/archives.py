"""MDPs and pools in NumPy's .npz files."""

import os
import zipfile
import zlib
from typing import Any, BinaryIO

import numpy as np

from jaxlrl import arguments
from jaxlrl.mdp import MDP, Grid
from jaxlrl.tasks import Tasks

MAX_BYTES = 2**33
_KEYS = ("transitions", "rewards", "gamma", "start", "terminal", "probabilities", "successors", "reward_bounds")
_GRID_KEYS = ("grid_size", "grid_cells", "grid_moves")


def from_npz(path: str | os.PathLike[str], gamma: Any = None, layout: str = "state-first") -> MDP | Tasks:
    """Loads what `numpy.savez` or `to_npz` wrote. It never unpickles.

    The file holds `transitions` and `rewards`, and may hold `gamma`, `start` and `terminal`, all as `MDP.from_arrays`
    takes them. With a leading axis on `transitions` and `rewards` it is a pool, and may hold `probabilities`; `start`
    and `terminal` are then shared, or [M, S]. With `successors` [S, A, K], the last axes count outcomes.

    Args:
        gamma: used in place of the file's.
    """
    arrays = _read(path)
    if gamma is None and "gamma" not in arrays:
        raise ValueError(f"{path} holds no gamma; pass one")
    gamma = arrays["gamma"].squeeze() if gamma is None else gamma
    transitions, rewards = arrays["transitions"], arrays["rewards"]
    start, terminal, grid = arrays.get("start", np.array(0)), arrays.get("terminal"), None
    if all(key in arrays for key in _GRID_KEYS):
        (width, height), cells, moves = (arrays[key].tolist() for key in _GRID_KEYS)
        grid = Grid(width, height, tuple(map(tuple, cells)), tuple(map(tuple, moves)))

    def build(transitions: Any, rewards: Any, start: Any, terminal: Any) -> MDP:
        if "successors" in arrays:
            return MDP.from_successors(arrays["successors"], transitions, rewards, gamma, start, terminal, grid)
        return MDP.from_arrays(transitions, rewards, gamma, start, terminal, layout)

    if transitions.ndim != 4:
        return build(transitions, rewards, start, terminal)
    count = len(transitions)
    ends: list[Any] = [end if getattr(end, "ndim", 0) == 2 else [end] * count for end in (start, terminal)]
    if rewards.ndim < 3 or any(len(table) != count for table in (rewards, *ends)):
        raise ValueError(f"{path} holds transitions of {count} tasks, but rewards, start or terminal of another number")
    bounds = tuple(arrays["reward_bounds"]) if "reward_bounds" in arrays else None
    return Tasks.from_mdps(map(build, transitions, rewards, *ends), arrays.get("probabilities"), reward_bounds=bounds)


def to_npz(mdp_or_tasks: MDP | Tasks, file: str | os.PathLike[str] | BinaryIO) -> None:
    """Saves an MDP or a pool for `from_npz`, as successor lists."""
    tasks = mdp_or_tasks
    arrays = {
        "successors": np.broadcast_to(tasks.support.arrivals(tasks.num_states), tasks.probability.shape[-3:]),
        "transitions": tasks.probability,
        "rewards": tasks.payoff,
    }
    arrays = {name: np.moveaxis(np.asarray(table), -3, -1) for name, table in arrays.items()}
    arrays |= {"gamma": tasks.gamma, "start": tasks.start, "terminal": tasks.terminal}
    if isinstance(tasks, Tasks):
        arrays |= {"probabilities": tasks.probabilities, "reward_bounds": tasks.reward_bounds}
    if grid := tasks.grid:
        arrays |= dict(zip(_GRID_KEYS, ((grid.width, grid.height), grid.cells, grid.moves), strict=True))
    np.savez(file, allow_pickle=False, **arrays)


def _read(path: str | os.PathLike[str]) -> dict[str, Any]:
    try:
        with zipfile.ZipFile(path) as archive:
            if sum(entry.file_size for entry in archive.infolist()) > MAX_BYTES:
                raise ValueError(f"its arrays are larger than the limit of {MAX_BYTES >> 30} GB")
        with np.load(path, allow_pickle=False) as file:
            arrays = {arguments.choice("array", key, _KEYS + _GRID_KEYS): file[key] for key in file}
    except (zipfile.BadZipFile, zlib.error, ValueError) as error:
        raise ValueError(f"cannot load {path} as an .npz file of numeric arrays: {error}") from None
    if missing := [key for key in ("transitions", "rewards") if key not in arrays]:
        raise ValueError(f"{path} lacks the array {missing[0]!r}")
    return arrays
