"""The environments of *Lipschitz Lifelong Reinforcement Learning*.

A family returns `Tasks` drawn with `seed` or, with `pool_size=None`, `FreshTasks`. With a `drift`, a share of each
range per task, it returns `DriftingTasks`. A range may be one number.
"""

import math
from collections.abc import Sequence
from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.envs.families import family, generator, span
from jaxlrl.envs.grids import LEFT, RIGHT, Cell, grid
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks

_VARIANTS = {"figures": ((0.9, 1.0), "arrival"), "text": ((0.8, 1.0), "action")}

# The digits are doors, of which a task with varying walls closes one.
_MAZE = """
...#.......
.#.#.###.#.
.#...1...#.
.###.#.###.
...#.#.....
.#.2...#3#.
.#.#.#.#...
...#.#...#.
.###4###.#.
.......#...
.#.###...#.
"""


def tight_task(
    slip: float, rewards: Sequence[float], size: int = 11, gamma: float = 0.9, variant: str = "figures"
) -> MDP:
    """One tight grid. `rewards` are those of the goals (n, n), (n, n - 1) and (n - 1, n), which are not terminal."""
    n = arguments.integer("size", size, 2)
    if len(rewards) != 3:
        raise ValueError(f"rewards must be three numbers, one for each goal, got {rewards!r}")
    goals = dict(zip([(n, n), (n, n - 1), (n - 1, n)], rewards, strict=True))
    paid_on = _VARIANTS[arguments.choice("variant", variant, _VARIANTS)][1]
    return grid(n, n, start=(n // 2 + 1, n // 2 + 1), rewards=goals, slip=slip, paid_on=paid_on, gamma=gamma)


def tight(
    seed: int = 0,
    size: int = 11,
    pool_size: int | None = 5,
    *,
    slip: Any = (0.0, 0.1),
    variant: str = "figures",
    gamma: float = 0.9,
    drift: float | None = None,
) -> Any:
    """The tight grid: a start in the middle, and three goals in a corner whose rewards vary, as does the slip.

    The variant "figures" pays from [0.9, 1] on arrival, as behind the paper's figures. The variant "text" pays from
    [0.8, 1] for acting in the cell, as the paper says.
    """
    slip, rewards = span("slip", slip), _VARIANTS[arguments.choice("variant", variant, _VARIANTS)][0]

    def sample(rng: np.random.Generator) -> MDP:
        return tight_task(rng.uniform(*slip), list(rng.uniform(*rewards, size=3)), size, gamma, variant)

    return family(sample, generator(seed), pool_size, same_successors=True, drift=drift)


def corridor(seed: int = 0, length: int = 20, pool_size: int | None = 5, *, gamma: float = 0.9) -> Any:
    """One row with the actions left and right, a start in the middle, and a terminal goal that pays from [0.9, 1]."""
    start, goal = (arguments.integer("length", length, 3) // 2 + 1, 1), (length, 1)

    def sample(rng: np.random.Generator) -> MDP:
        rewards = {goal: rng.uniform(0.9, 1)}
        return grid(length, 1, start=start, rewards=rewards, terminal=[goal], moves=(LEFT, RIGHT), gamma=gamma)

    return family(sample, generator(seed), pool_size, same_successors=True)


def heat_maps(
    seed: int = 0,
    size: int = 11,
    pool_size: int | None = 5,
    *,
    sigma: float = 2.0,
    slip: Any = (0.0, 0.1),
    gamma: float = 0.9,
    drift: float | None = None,
) -> Any:
    """A bell of reward (Appendix M) whose centre moves within the top right 2 x 2 cells, and peaks in [0.9, 1]."""
    size, slip = arguments.integer("size", size, 2), span("slip", slip)
    sigma = arguments.number("sigma", sigma, 0, ends="()")

    def sample(rng: np.random.Generator) -> MDP:
        x, y = size - rng.integers(2, size=2)
        start = (size // 2 + 1, size // 2 + 1)
        return _heat_map(size, (x, y), rng.uniform(0.9, 1), sigma, rng.uniform(*slip), start, [], gamma)

    return family(sample, generator(seed), pool_size, same_successors=True, drift=drift)


def heat_map_pair(gamma: float = 0.9) -> Tasks:
    """The two 4 x 4 heat maps of Appendix M, behind Figure 7."""
    walls = [(2, 2), (3, 2), (4, 2), (2, 4)]
    settings = [((4, 4), 1.0, 1.0, 0.1), ((3, 4), 0.6, 1.5, 0.05)]
    return Tasks.from_mdps(_heat_map(4, *setting, (1, 1), walls, gamma) for setting in settings)


def mazes(
    seed: int = 0, vary: str = "slip", pool_size: int | None = 5, *, slip: Any = (0.0, 0.1), gamma: float = 0.9
) -> Any:
    """An 11 x 11 maze from its middle to a goal at the top right, which pays from [0.9, 1] and is not terminal.

    With `vary="slip"` each task draws its slip. With "walls" the slip is mid-range, and one of four doors is closed.
    """
    slip, doors_vary = span("slip", slip), arguments.choice("vary", vary, ("slip", "walls")) == "walls"
    cells = {(x, 11 - y): symbol for y, row in enumerate(_MAZE.split()) for x, symbol in enumerate(row, 1)}
    walls, doors = [c for c in cells if cells[c] == "#"], [c for c in cells if cells[c].isdigit()]

    def sample(rng: np.random.Generator) -> MDP:
        closed = [doors[rng.integers(len(doors))]] if doors_vary else []
        chance, rewards = sum(slip) / 2 if doors_vary else rng.uniform(*slip), {(11, 11): rng.uniform(0.9, 1)}
        return grid(11, 11, start=(6, 6), rewards=rewards, walls=walls, blocked=closed, slip=chance, gamma=gamma)

    return family(sample, generator(seed), pool_size, same_successors=not doors_vary)


def negative_transfer(gamma: float = 0.9) -> Tasks:
    """The two tasks of Appendix A. Action 0 stays and action 1 switches; one pays at (0, 0), the other at (1, 1)."""
    transitions = np.eye(2)[[[0, 1], [1, 0]]]
    return Tasks.from_mdps(MDP.from_arrays(transitions, np.diag(paid), gamma) for paid in np.eye(2))


def _heat_map(
    size: int, goal: Cell, peak: float, sigma: float, slip: float, start: Cell, walls: list[Cell], gamma: float
) -> MDP:
    cells = [(x + 1, y + 1) for x, y in np.ndindex(size, size) if (x + 1, y + 1) not in walls]
    rewards = {cell: peak * math.exp(-(math.dist(cell, goal) ** 2) / (2 * sigma**2)) for cell in cells}
    return grid(size, size, start=start, rewards=rewards, walls=walls, slip=slip, paid_on="action", gamma=gamma)
