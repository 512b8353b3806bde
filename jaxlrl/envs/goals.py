"""The environments of *Policy and Value Transfer in Lifelong Reinforcement Learning*. A terminal goal pays 1."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxlrl.envs.families import family, generator
from jaxlrl.envs.grids import Cell, grid
from jaxlrl.envs.importers.maps import from_map
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks

_FOUR_ROOMS = """
G....#....G
.....#.....
G.......G..
.....#.....
.....#.....
##.###.....
.....###.##
.....#.....
...........
.....#.....
S....#..G.G
"""

_OCTOGRID = """
####G#G#G####
####.#.#.####
####.#.#.####
####.#.#.####
G...........G
####.....####
G.....S.....G
####.....####
G...........G
####.#.#.####
####.#.#.####
####.#.#.####
####G#G#G####
"""


def four_rooms(gamma: float = 0.95, slip: float = 0.0) -> Tasks:
    """Four rooms, with one of six goals."""
    return from_map(_FOUR_ROOMS, gamma, slip=slip, one_goal_per_task=True)


def octogrid(gamma: float = 0.95, slip: float = 0.0) -> Tasks:
    """A hall with twelve corridors, with the goal at the end of one."""
    return from_map(_OCTOGRID, gamma, slip=slip, one_goal_per_task=True)


def tight_goals(gamma: float = 0.95, slip: float = 0.0) -> Tasks:
    """An open 11 x 11 grid, with one of seven goals close to the far corner."""
    return _one_of([(11, 11), (10, 11), (11, 10), (11, 9), (9, 11), (10, 10), (9, 9)], gamma, slip)


def spread_goals(gamma: float = 0.95, slip: float = 0.0) -> Tasks:
    """An open 11 x 11 grid, with one of seven goals spread over its corners."""
    return _one_of([(11, 11), (11, 1), (1, 11), (1, 9), (9, 9), (9, 1), (2, 2)], gamma, slip)


def corner_goals(gamma: float = 0.95, slip: float = 0.0) -> Tasks:
    """An open 11 x 11 grid, with its goal at one of the 21 cells within five moves of the far corner."""
    return _one_of([(11 - x, 11 - y) for x, y in np.ndindex(6, 6) if x + y <= 5], gamma, slip)


def lava_world(seed: int = 0, pool_size: int | None = 8, *, slip: float = 0.1, gamma: float = 0.95) -> Any:
    """An open 11 x 11 grid whose cells pay 0.001, but for four to eight lava cells a task, which pay 0.

    Lava is not terminal, so that all tasks have the same dynamics, as Theorem 3.1 needs.
    """
    cells = [(x + 1, y + 1) for x, y in np.ndindex(11, 11)][1:-1]

    def sample(rng: np.random.Generator) -> MDP:
        lava = {cells[i]: 0.0 for i in rng.choice(len(cells), rng.integers(4, 9), replace=False)}
        rewards = lava | {(11, 11): 1.0}
        return grid(11, 11, rewards=rewards, terminal=[(11, 11)], slip=slip, default_reward=0.001, gamma=gamma)

    return family(sample, generator(seed), pool_size, same_successors=True)


def _one_of(goals: Iterable[Cell], gamma: float, slip: float) -> Tasks:
    return Tasks.from_mdps(grid(11, 11, rewards={goal: 1.0}, terminal=[goal], slip=slip, gamma=gamma) for goal in goals)
