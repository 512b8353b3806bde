"""Jumpstart policies with a closed form. Each is [S, A] probabilities, over the actions that all tasks allow."""

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.dp.bellman import best_actions
from jaxlrl.mdp import MDP
from jaxlrl.planning import value_iteration
from jaxlrl.tasks import Tasks, as_pool


def average_mdp(tasks: Tasks) -> MDP:
    """Returns the MDP with the pool's mean transitions and rewards.

    If any task has terminal states, they lead to one shared terminal state, added after the others. Were they to
    absorb in place, the average MDP could collect one goal without end, and Corollary 3.4 would fail. It allows
    the actions that all tasks do.
    """
    pool = as_pool(tasks)
    return mean_of(pool, shared_actions(pool))


def mean_of(pool: Tasks, allowed: np.ndarray) -> MDP:
    """Returns the average MDP with the given actions."""
    chance, (states, actions) = pool.probabilities, pool.probability.shape[-2:]
    moving = np.einsum("ms,mksa->sak", chance[:, None] * ~pool.terminal, pool.probability)
    successors = np.broadcast_to(np.moveaxis(pool.support.arrivals(states), 0, -1), moving.shape).astype(np.int64)
    rewards, start = np.tensordot(chance, pool.mean_payoff, 1)[..., None], chance @ pool.start
    if not pool.terminal.any():
        return MDP.from_successors(successors, moving, rewards, pool.gamma, start, grid=pool.grid, available=allowed)
    ending = np.broadcast_to((chance @ pool.terminal)[:, None, None], (states, actions, 1))
    one_more_state = ((0, 1), (0, 0), (0, 0))
    return MDP.from_successors(
        np.pad(successors, ((0, 1), (0, 0), (0, 1)), constant_values=states),
        np.pad(np.concatenate([moving, ending], axis=-1), one_more_state),
        np.pad(rewards, one_more_state),
        pool.gamma,
        np.append(start, 0),
        np.arange(states + 1) == states,
        available=np.pad(allowed, one_more_state[:2]),
    )


def average_q(tasks: Tasks) -> np.ndarray:
    """Returns Q* of the average MDP, [S, A]."""
    return np.asarray(value_iteration(average_mdp(tasks)).q)[: as_pool(tasks).num_states]


def average_policy(tasks: Tasks) -> np.ndarray:
    """Returns a deterministic optimal policy of the average MDP, with the first of any tied actions.

    Where tasks differ only in rewards, no fixed policy has a higher expected value (Theorem 3.1).
    """
    return greedy_policy(average_mdp(tasks))[: as_pool(tasks).num_states]


def action_prior(tasks: Tasks, tol: float = 0.0) -> np.ndarray:
    """Returns the chance that each action is optimal. A task splits its share evenly over its optimal actions.

    Actions within `tol` of the best count as optimal.
    """
    pool, tol = as_pool(tasks), arguments.number("tol", tol, 0)
    q = np.where(shared_actions(pool), exact_q(pool), -np.inf)
    q = np.where(pool.terminal[..., None], np.where(shared_actions(pool), 0, -np.inf), q)
    optimal = (best_actions(q) | (q >= q.max(axis=-1, keepdims=True) - tol)) & shared_actions(pool)
    return np.tensordot(pool.probabilities, optimal / optimal.sum(axis=-1, keepdims=True), 1)


def uniform_policy(tasks: Tasks) -> np.ndarray:
    """Returns the policy that acts at random."""
    allowed = shared_actions(as_pool(tasks))
    return allowed / allowed.sum(axis=1, keepdims=True)


def shared_actions(pool: Tasks) -> np.ndarray:
    """Returns the [S, A] mask of what a policy may do without knowing its task."""
    allowed = (pool.available | pool.terminal[..., None]).all(axis=0)
    if (stuck := ~allowed.any(axis=1)).any():
        raise ValueError(f"no action is allowed in state {stuck.argmax()} of every task, so no fixed policy suits all")
    return allowed


def greedy_policy(mdp: MDP) -> np.ndarray:
    """Returns the policy that takes the first optimal action in each state."""
    return np.eye(mdp.num_actions)[best_actions(exact_q(mdp)).argmax(axis=-1)]


def exact_q(tasks: MDP | Tasks) -> np.ndarray:
    """Returns Q* in float64, which tells actions apart thousands of steps from a goal."""
    # Without a discount, waiting for ever can tie with the best action, so a greedy policy need not be optimal.
    tasks.require_discount("a jumpstart policy that is greedy in Q*")
    with jax.enable_x64(True):
        return np.asarray(value_iteration(tasks).q)
