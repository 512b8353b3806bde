"""The grid builder behind every grid world."""

import functools
from collections.abc import Iterable, Mapping
from typing import Any, TypeAlias

import numpy as np

from jaxlrl import arguments, layouts
from jaxlrl.mdp import MDP, Grid

Cell: TypeAlias = tuple[int, int]

UP, DOWN, LEFT, RIGHT = MOVES = ((0, 1), (0, -1), (-1, 0), (1, 0))
MAX_CELLS = 1_000_000


def grid(
    width: int,
    height: int,
    *,
    start: Cell | Iterable[Cell] = (1, 1),
    rewards: Mapping[Cell, float] | None = None,
    terminal: Iterable[Cell] = (),
    walls: Iterable[Cell] = (),
    blocked: Iterable[Cell] = (),
    slip: float = 0.0,
    default_reward: float = 0.0,
    paid_on: str = "arrival",
    moves: Iterable[Cell] = MOVES,
    gamma: float = 0.9,
    reward_noise: float | str | None = None,
) -> MDP:
    """Builds a grid world. Cells are (x, y), from (1, 1) at the bottom left; states count along rows from there.

    Args:
        start: a cell, or several that are equally likely.
        rewards: what a cell pays; the others pay `default_reward`.
        terminal: the cells that end an episode.
        walls: cells that are no states. A move into a wall or an edge stays put.
        blocked: walls that still count as states, so that tasks with different walls fit in one pool.
        slip: the chance of taking one of the two perpendicular moves, evenly.
        paid_on: "arrival" pays for the cell reached, staying put included; "action" for the cell acted in.
            A terminal cell's own reward then falls due a step after arrival, so the arrival pays gamma times it.
        moves: the (dx, dy) of each action: up, down, left and right by default.
        reward_noise: as in `MDP.from_arrays`.
    """
    width, height = arguments.integer("width", width), arguments.integer("height", height)
    if width * height > MAX_CELLS:
        raise ValueError(f"a grid may have {MAX_CELLS:,} cells, but {width} x {height} has {width * height:,}")
    layout, successors = lattice(width, height, as_cells("walls", walls), as_cells("moves", moves))
    states = len(layout.cells)

    def mask(name: str, cells: Any) -> np.ndarray:
        listed = as_cells(name, cells, or_one=name == "start")
        return np.bincount([layout.state(cell) for cell in listed], minlength=states) > 0

    successors = blocking(successors, closed := mask("blocked", blocked))
    starts, ends = mask("start", start), mask("terminal", terminal)
    if not starts.any() or (starts & closed).any():
        raise ValueError(f"start must name at least one cell, and none that is blocked, got {start!r}")
    paid = np.full(states, arguments.number("default_reward", default_reward, ends="()"))
    if for_acting := arguments.choice("paid_on", paid_on, ("arrival", "action")) == "action":
        paid[ends] = 0
    for cell, reward in _cell_rewards(rewards).items():
        paid[layout.state(cell)] = reward
    payoff = layouts.state_rewards(paid, ends, gamma, successors) if for_acting else paid[successors]
    chances, payoff = slips(slip), np.where(closed[:, None, None], 0, payoff)
    return MDP.from_successors(
        successors, chances, payoff, gamma, starts / starts.sum(), ends, layout, reward_noise=reward_noise
    )


def blocking(successors: np.ndarray, closed: np.ndarray) -> np.ndarray:
    """Returns `successors` [S, A, K] with no move into or out of the `closed` [S] states."""
    here = np.arange(len(closed))[:, None, None]
    return np.where(closed[successors] | closed[here], here, successors)


def slips(slip: float) -> tuple[float, float, float]:
    """Returns the chances of an action's three moves in `lattice`."""
    slip = arguments.number("slip", slip, 0, 1)
    return 1 - slip, slip / 2, slip / 2


def as_cells(name: str, cells: Any, *, or_one: bool = False) -> tuple[Cell, ...]:
    """Returns a list of cells, checked. With `or_one`, a single cell counts as a list."""
    try:
        listed = np.array(list(cells), ndmin=1 + or_one)
    except (TypeError, ValueError):
        listed = np.array([None])
    if listed.size and (listed.shape[1:] != (2,) or listed.dtype.kind not in "iu"):
        raise ValueError(f"{name} must be a list of (x, y) pairs of whole numbers, got {cells!r:.80}")
    return tuple((x, y) for x, y in listed.reshape(-1, 2).tolist())


def _cell_rewards(rewards: Mapping[Cell, float] | None) -> dict[Cell, float]:
    if not isinstance(rewards, Mapping | None):
        raise TypeError(f"rewards must be a dict from cells (x, y) to numbers, got {type(rewards).__name__}")
    return {cell: arguments.number(f"the reward of cell {cell}", r, ends="()") for cell, r in (rewards or {}).items()}


@functools.lru_cache(maxsize=8)
def lattice(width: int, height: int, walls: tuple[Cell, ...], moves: tuple[Cell, ...]) -> tuple[Grid, np.ndarray]:
    """Returns the grid, and [S, A, 3]: where each action leads, and where its two slips do."""
    if not moves:
        raise ValueError("moves is empty; a grid needs at least one action")
    free = np.ones((height, width), bool)
    for x, y in walls:
        if not (1 <= x <= width and 1 <= y <= height):
            raise ValueError(f"the wall {(x, y)} lies outside the {width} x {height} grid")
        free[y - 1, x - 1] = False
    rows, columns = np.nonzero(free)
    number = np.where(free, free.cumsum().reshape(free.shape) - 1, -1)
    steps = np.array([[(dx, dy), (-dy, dx), (dy, -dx)] for dx, dy in moves])
    xs, ys = columns[:, None, None] + steps[..., 0], rows[:, None, None] + steps[..., 1]
    reached = np.where((xs >= 0) & (xs < width) & (ys >= 0) & (ys < height), number[ys % height, xs % width], -1)
    cells = tuple(zip((columns + 1).tolist(), (rows + 1).tolist(), strict=True))
    return Grid(width, height, cells, moves), np.where(reached < 0, np.arange(len(cells))[:, None, None], reached)
