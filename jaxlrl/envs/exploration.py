"""The field's standard tests of exploration, each as one MDP and as a family.

A family returns `Tasks` drawn with `seed` or, with `pool_size=None`, `FreshTasks`. With a `drift`, a share of each
range per task, it returns `DriftingTasks`. A range may be one number.
"""

from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.envs.families import family, generator, span
from jaxlrl.envs.grids import MAX_CELLS, MOVES, Cell, as_cells, blocking, lattice, slips
from jaxlrl.mdp import MDP

_MAX_DEPTH, _MAX_SIZE = 1000, 700  # Both give at most MAX_CELLS states.
_UPSTREAM, _DOWNSTREAM = 0.35, 0.05


def river_swim(
    states: int = 6,
    gamma: float = 1.0,
    *,
    upstream: float = _UPSTREAM,
    reward: float = 1.0,
    reward_noise: float | str | None = None,
) -> MDP:
    """RiverSwim, in the form of *(More) Efficient Reinforcement Learning via Posterior Sampling*.

    From the start at the left bank, action 0 drifts left and pays 0.005 at the bank. Action 1 swims right with the
    chance `upstream`, is swept left with 0.05, and else stays. It leaves the left bank with 0.6; at the far end it
    pays `reward`, and stays with 0.6.
    """
    states = arguments.integer("states", states, 2, MAX_CELLS)
    upstream = arguments.number("upstream", upstream, 0, 1 - _DOWNSTREAM)
    successors = np.clip(np.arange(states)[:, None, None] + np.array([[-1, -1, -1], [-1, 0, 1]]), 0, states - 1)
    chances, rewards = np.zeros(successors.shape), np.zeros((states, 2))
    chances[:, 0, 0], chances[:, 1] = 1, (_DOWNSTREAM, 1 - _DOWNSTREAM - upstream, upstream)
    chances[0, 1], chances[-1, 1] = (0, 0.4, 0.6), (0.4, 0.6, 0)
    rewards[0, 0], rewards[-1, 1] = 0.005, arguments.number("reward", reward, ends="()")
    return MDP.from_successors(successors, chances, rewards, gamma, reward_noise=reward_noise)


def river_swims(
    seed: int = 0,
    states: int = 6,
    pool_size: int | None = 5,
    *,
    upstream: Any = (0.3, 0.4),
    reward: Any = (0.8, 1.0),
    gamma: float = 1.0,
    reward_noise: float | str | None = None,
    drift: float | None = None,
) -> Any:
    """Rivers whose current and far reward vary."""
    upstream, reward = span("upstream", upstream, 1 - _DOWNSTREAM), span("reward", reward)

    def sample(rng: np.random.Generator) -> MDP:
        chance, paid = rng.uniform(*upstream), rng.uniform(*reward)
        return river_swim(states, gamma, upstream=chance, reward=paid, reward_noise=reward_noise)

    return family(sample, generator(seed), pool_size, same_successors=True, drift=drift)


def chain(
    states: int = 5,
    gamma: float = 1.0,
    *,
    slip: float = 0.2,
    reward: float = 1.0,
    reward_noise: float | str | None = None,
) -> MDP:
    """The chain of *Bayesian Q-learning*, with a tenth of its rewards, so that they lie in [0, 1].

    Action 0 returns to the first state and pays 0.2. Action 1 moves on; in the last state it stays and pays `reward`.
    With the chance `slip`, an action has the other's effect.
    """
    states, slip = arguments.integer("states", states, 2, MAX_CELLS), arguments.number("slip", slip, 0, 1)
    successors, rewards = np.zeros((states, 2, 2), int), np.zeros((states, 1, 2))
    successors[..., 1] = np.minimum(np.arange(states) + 1, states - 1)[:, None]
    rewards[..., 0], rewards[-1, 0, 1] = 0.2, arguments.number("reward", reward, ends="()")
    chances = [[[1 - slip, slip], [slip, 1 - slip]]]
    return MDP.from_successors(successors, chances, rewards, gamma, reward_noise=reward_noise)


def chains(
    seed: int = 0,
    states: int = 5,
    pool_size: int | None = 5,
    *,
    slip: Any = (0.1, 0.3),
    reward: Any = (0.8, 1.0),
    gamma: float = 1.0,
    reward_noise: float | str | None = None,
    drift: float | None = None,
) -> Any:
    """Chains whose slip and far reward vary."""
    slip, reward = span("slip", slip), span("reward", reward)

    def sample(rng: np.random.Generator) -> MDP:
        return chain(states, gamma, slip=rng.uniform(*slip), reward=rng.uniform(*reward), reward_noise=reward_noise)

    return family(sample, generator(seed), pool_size, same_successors=True, drift=drift)


def deep_sea(
    depth: int = 10, gamma: float = 1.0, *, seed: int = 0, cost: float = 0.01, reward_noise: float | None = None
) -> MDP:
    """DeepSea, as in *Behaviour Suite for Reinforcement Learning*. An episode takes `depth` steps.

    Each step sinks one row, and goes left for nothing or right for `cost / depth`. Going right at every step finds a
    treasure of 1. `seed` picks which action goes right in each cell. Only the cells that can be reached are states:
    row r, column c <= r is state r (r + 1) / 2 + c, and one terminal state follows them.
    """
    return deep_seas(seed, depth, 1, swapped=0.0, cost=cost, gamma=gamma, reward_noise=reward_noise)[0]


def deep_seas(
    seed: int = 0,
    depth: int = 10,
    pool_size: int | None = 5,
    *,
    swapped: float = 0.1,
    cost: float = 0.01,
    gamma: float = 1.0,
    reward_noise: float | None = None,
    drift: float | None = None,
) -> Any:
    """Seas around `deep_sea(seed=seed)`. A task swaps each cell's actions with the chance `swapped`.

    At 0.5 the tasks are unrelated.
    """
    depth, swapped = arguments.integer("depth", depth, 1, _MAX_DEPTH), arguments.number("swapped", swapped, 0, 1)
    cost, shared_rng = arguments.number("cost", cost, 0, 1) / depth, generator(seed)
    row, column = np.tril_indices(depth)
    cells = len(row)
    below = ((row + 1) * (row + 2) // 2)[:, None] + np.stack([np.maximum(column - 1, 0), column + 1], axis=1)
    # By state, and then left and right.
    successors = np.append(np.minimum(below, cells), [[cells, cells]], axis=0)
    rewards, terminal = np.tile([0, -cost], (cells + 1, 1)), np.arange(cells + 1) == cells
    rewards[cells - 1, 1] += 1
    usual = shared_rng.uniform(size=cells + 1) < 0.5

    def sample(rng: np.random.Generator) -> MDP:
        way = (usual ^ (rng.uniform(size=cells + 1) < swapped))[:, None] ^ np.arange(2)
        arrival, paid = (np.take_along_axis(table, way, axis=1) for table in (successors, rewards))
        return MDP.from_successors(arrival[..., None], 1, paid, gamma, 0, terminal, reward_noise=reward_noise)

    return family(sample, shared_rng, pool_size, same_successors=False, reward_bounds=(-cost, 1.0), drift=drift)


def key_and_door(
    size: int = 8,
    gamma: float = 0.99,
    *,
    key: Cell | None = None,
    door: int | None = None,
    slip: float = 0.0,
    reward_noise: float | str | None = None,
) -> MDP:
    """A grid from (1, 1) to a terminal goal at (size, size), which pays 1, across a wall at x = size // 2 + 1.

    Entering the key's cell picks it up, and then the door is open. Moves and slips are those of `grid`. Cell (x, y) is
    state (y - 1) size + x - 1, plus size^2 with the key. The wall's cells count too, so there are 2 size^2 states.

    Args:
        key: a cell left of the wall, other than the start; by default the top left one.
        door: the y of the door; by default the middle.
    """
    size = arguments.integer("size", size, 3, _MAX_SIZE)
    cells, (layout, moves) = np.arange(size**2), lattice(size, size, (), MOVES)
    door = size // 2 + 1 if door is None else arguments.integer("door", door, 1, size)
    (key,) = as_cells("key", [(1, size) if key is None else key])
    if key == (1, 1) or key[0] > size // 2:
        raise ValueError(f"key must lie left of the wall at x = {size // 2 + 1}, and not at the start, got {key}")
    wall = cells % size == size // 2
    without, holding = blocking(moves, wall), blocking(moves, wall & (cells // size != door - 1))
    successors = np.concatenate([without + size**2 * (without == layout.state(key)), holding + size**2])
    goal = np.tile(cells == cells[-1], 2)
    return MDP.from_successors(successors, slips(slip), goal[successors], gamma, 0, goal, reward_noise=reward_noise)


def keys_and_doors(
    seed: int = 0,
    size: int = 8,
    pool_size: int | None = 5,
    *,
    slip: Any = 0.0,
    gamma: float = 0.99,
    reward_noise: float | str | None = None,
    drift: float | None = None,
) -> Any:
    """Grids of `key_and_door`, with the door at any height, and the key anywhere left of the wall above row 1."""
    size, slip = arguments.integer("size", size, 3, _MAX_SIZE), span("slip", slip)

    def sample(rng: np.random.Generator) -> MDP:
        x, y, door = (1 + int(rng.integers(count)) for count in (size // 2, size - 1, size))
        return key_and_door(size, gamma, key=(x, y + 1), door=door, slip=rng.uniform(*slip), reward_noise=reward_noise)

    return family(sample, generator(seed), pool_size, same_successors=False, drift=drift)
