"""Random MDPs with a chosen number of successors."""

from typing import Any

import numpy as np

from jaxlrl import arguments, layouts, machine
from jaxlrl.envs.families import family, generator
from jaxlrl.mdp import MDP

MAX_TRANSITIONS = 200_000_000


def random_tasks(
    seed: int = 0,
    states: int = 50,
    actions: int = 4,
    successors: int | None = 5,
    pool_size: int | None = 5,
    *,
    spread: float = 0.1,
    gamma: float = 0.9,
    drift: float | None = None,
) -> Any:
    """Tasks around one random MDP. Its pairs have uniform rewards in [0, 1], and uniformly random distributions.

    Args:
        successors: how many states each pair can lead to, the same in all tasks; None is all of them.
        pool_size: None draws a fresh task every time.
        spread: each task is (1 - spread) times the shared MDP plus `spread` times a random one of its own.
        drift: lets that own part drift from task to task, by this share of its range.
    """
    states, actions = arguments.integer("states", states), arguments.integer("actions", actions)
    slots = states if successors is None else arguments.integer("successors", successors, 1, states)
    if states * actions * slots > MAX_TRANSITIONS:
        raise ValueError(f"states x actions x successors may be {MAX_TRANSITIONS:,}, got {states * actions * slots:,}")
    spread, shared_rng = arguments.number("spread", spread, 0, 1), generator(seed)
    needed = states * actions * slots * (layouts.LIST_BYTES if slots < states else layouts.DENSE_BYTES)
    machine.require(needed, f"building a random MDP of {states:,} states needs", "lower states or successors")
    lists = None
    if slots < states:
        chosen = (shared_rng.choice(states, slots, replace=False) for _ in range(states * actions))
        lists = np.fromiter(chosen, (np.int64, slots), states * actions).reshape(states, actions, slots)

    def tables(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        return rng.dirichlet(np.ones(slots), (states, actions)), rng.uniform(size=(states, actions))

    shared = tables(shared_rng)

    def sample(rng: np.random.Generator) -> MDP:
        chance, reward = ((1 - spread) * common + spread * own for common, own in zip(shared, tables(rng), strict=True))
        if lists is None:
            return MDP.from_arrays(chance, reward, gamma)
        return MDP.from_successors(lists, chance, reward[..., None], gamma)

    return family(sample, shared_rng, pool_size, same_successors=True, drift=drift)


def random_mdp(
    seed: int = 0, states: int = 50, actions: int = 4, successors: int | None = 5, gamma: float = 0.9
) -> MDP:
    """One MDP of the kind that `random_tasks` builds on."""
    return random_tasks(seed, states, actions, successors, 1, spread=0.0, gamma=gamma)[0]
