"""MDPs given as a list of state-action pairs, as QuantEcon's `DiscreteDP` takes them."""

from typing import Any

import numpy as np

from jaxlrl import arguments, layouts
from jaxlrl.mdp import MDP


def from_pairs(
    transitions: Any,
    rewards: Any,
    gamma: float = 0.9,
    *,
    states: Any,
    actions: Any,
    start: Any = 0,
    terminal: Any = None,
) -> MDP:
    """Builds an MDP from a row for each of L state-action pairs, in any order. Pairs with no row are forbidden.

    Args:
        transitions: [L, S] probabilities, dense or sparse: QuantEcon's `Q`.
        rewards: [L], its `R`.
        gamma: its `beta`.
        states: [L], its `s_indices`.
        actions: [L], its `a_indices`.
        start: a state, or an [S] distribution.
        terminal: [S] mask of the states that end an episode.
    """
    matrix, rewards = layouts.compressed("transitions", transitions).tocoo(), arguments.rewards("rewards", rewards)
    rows, count = matrix.shape
    states, actions = _indices("states", states, rows), _indices("actions", actions, rows)
    if rewards.shape != (rows,):
        raise ValueError(f"rewards must have a number for each of the {rows} rows of transitions, got {rewards.shape}")
    if states.max() >= count:
        raise ValueError(f"states holds {states.max()}, but transitions has columns for the states 0 to {count - 1}")
    shape = count, int(actions.max()) + 1
    successors, chances = layouts.padded(shape, states[matrix.row], actions[matrix.row], matrix.col, matrix.data)
    listed = np.bincount(states * shape[1] + actions, minlength=count * shape[1]).reshape(shape)
    if (listed > 1).any():
        state, action = arguments.first(listed > 1)
        raise ValueError(f"state {state}, action {action} has {listed[state, action]} rows; give each pair one")
    paid = np.full(shape, -np.inf)
    paid[states, actions] = rewards
    return MDP.from_successors(successors, chances, paid, gamma, start, terminal)


def _indices(name: str, value: Any, rows: int) -> np.ndarray:
    index = np.asarray(value)
    if index.shape != (rows,) or index.dtype.kind not in "iu" or rows == 0 or index.min() < 0:
        raise ValueError(f"{name} must have a whole number from 0 up for each of the {rows} rows, got {value!r:.60}")
    return index.astype(np.int64)
