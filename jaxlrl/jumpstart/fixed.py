"""Jumpstart policies with a closed form. Each is [S, A] probabilities."""

import numpy as np

from jaxlrl import arguments
from jaxlrl.dp.solver import Solution
from jaxlrl.mdp import MDP
from jaxlrl.planning import value_iteration
from jaxlrl.tasks import Tasks, as_pool


def average_mdp(tasks: Tasks) -> MDP:
    """Returns the MDP with the pool's mean transitions and rewards.

    If any task has terminal states, they lead to one shared terminal state, added after the others. Were they to
    absorb in place, the average MDP could collect one goal without end, and Corollary 3.4 would fail.
    """
    pool = as_pool(tasks)
    chance, (states, actions) = pool.probabilities, pool.probability.shape[-2:]
    moving = np.einsum("ms,mksa->sak", chance[:, None] * ~pool.terminal, pool.probability)
    successors = np.broadcast_to(np.moveaxis(pool.support.arrivals(states), 0, -1), moving.shape).astype(np.int64)
    rewards, start = np.tensordot(chance, pool.rewards, 1)[..., None], chance @ pool.start
    if not pool.terminal.any():
        return MDP.from_successors(successors, moving, rewards, pool.gamma, start, grid=pool.grid)
    ending = np.broadcast_to((chance @ pool.terminal)[:, None, None], (states, actions, 1))
    one_more_state = ((0, 1), (0, 0), (0, 0))
    return MDP.from_successors(
        np.pad(successors, ((0, 1), (0, 0), (0, 1)), constant_values=states),
        np.pad(np.concatenate([moving, ending], axis=-1), one_more_state),
        np.pad(rewards, one_more_state),
        pool.gamma,
        np.append(start, 0),
        np.arange(states + 1) == states,
    )


def average_q(tasks: Tasks) -> np.ndarray:
    """Returns Q* of the average MDP, [S, A]."""
    return np.asarray(value_iteration(average_mdp(tasks)).q)[: as_pool(tasks).num_states]


def average_policy(tasks: Tasks) -> np.ndarray:
    """Returns a deterministic optimal policy of the average MDP, with the first of any tied actions.

    Where tasks differ only in rewards, no fixed policy has a higher expected value (Theorem 3.1).
    """
    return greedy_policy(value_iteration(average_mdp(tasks)))[: as_pool(tasks).num_states]


def action_prior(tasks: Tasks, tol: float = 0.0) -> np.ndarray:
    """Returns the chance that each action is optimal. A task splits its share evenly over its optimal actions.

    Actions within `tol` of the best count as optimal, as do those that the solver's error cannot tell from it.
    """
    pool = as_pool(tasks)
    optimal = _optimal_actions(value_iteration(pool), arguments.number("tol", tol, 0))
    return np.tensordot(pool.probabilities, optimal / optimal.sum(axis=-1, keepdims=True), 1)


def uniform_policy(tasks: Tasks) -> np.ndarray:
    """Returns the policy that acts at random."""
    pool = as_pool(tasks)
    return np.full((pool.num_states, pool.num_actions), 1 / pool.num_actions)


def greedy_policy(solution: Solution) -> np.ndarray:
    """Returns the policy that takes the first optimal action in each state."""
    return np.eye(solution.q.shape[-1])[_optimal_actions(solution, 0.0).argmax(axis=-1)]


def _optimal_actions(solution: Solution, tol: float) -> np.ndarray:
    q, v, error = map(np.asarray, solution)
    return q >= v[..., None] - 2 * error[..., None, None] - tol
