"""The papers' formulas. [L] is the Lipschitz paper and [A] the MaxQInit paper."""

import bisect
import math
from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.mdp import MDP
from jaxlrl.planning import optimal_q_and_rounding, optimal_values
from jaxlrl.tasks import Tasks, as_pool

_ROUNDING = 1e-9  # A threshold that is met exactly on paper must also be met in floating point.


def maxqinit_tasks(p_min: float, delta: float, *, all_tasks: bool = False) -> int:
    """Returns how many tasks MaxQInit finishes before it transfers: ln(delta) / ln(1 - p_min) ([A] Theorem 3.7).

    After these, the next task has been seen with probability at least 1 - delta. The theorem claims as much for all
    tasks at once, which takes ln(delta p_min) / ln(1 - p_min): pass `all_tasks`.
    """
    p_min, delta = arguments.number("p_min", p_min, 1e-7, 1), arguments.number("delta", delta, 0, 1, "(]")
    if p_min == 1:
        return 1
    return max(1, math.ceil(math.log(delta * p_min if all_tasks else delta) / math.log1p(-p_min) - _ROUNDING))


def estimate_confidence(p_min: float, tasks: int) -> float:
    """Returns [L] Prop. 8: a lower bound on the chance that `tasks` draws hold the two tasks furthest apart."""
    p_min, tasks = arguments.number("p_min", p_min, 1e-7, 0.5), arguments.integer("tasks", tasks, 0)
    return 1 - 2 * (1 - p_min) ** tasks + (1 - 2 * p_min) ** tasks


def estimate_tasks(p_min: float, delta: float) -> int:
    """Returns how many tasks bring `estimate_confidence` to 1 - delta. p_min above 1/2 means one task; refused."""
    wanted = 1 - arguments.number("delta", delta, 0, 1, "(]") - _ROUNDING
    return bisect.bisect_left(range(2**31 - 1), wanted, lo=2, key=lambda tasks: estimate_confidence(p_min, tasks))


def n_known(epsilon: float, delta: float, num_states: int) -> int:
    """Returns how many samples make one pair's reward (in [0, 1]) and transitions (in L1 norm) epsilon-accurate.

    Each holds with probability 1 - delta: by Hoeffding's inequality, and by the bound
    (2^S - 2) exp(-n epsilon^2 / 2) on the chance that an empirical distribution strays further.
    """
    epsilon, delta = arguments.number("epsilon", epsilon, 0, ends="()"), arguments.number("delta", delta, 0, 1, "()")
    states = arguments.integer("num_states", num_states)
    reward = math.log(2 / delta) / (2 * epsilon**2)
    if states == 1:
        return math.ceil(reward)
    subsets = states * math.log(2) + math.log1p(-(2.0 ** (1 - states)))
    return math.ceil(max(reward, 2 * (subsets - math.log(delta)) / epsilon**2))


def pairs_to_explore(bound: Any, mdp: MDP, epsilon: float) -> np.ndarray:
    """Returns the set of [L] Prop. 6 as an [S, A] mask: the pairs where U(s, a) >= V*(s) - epsilon."""
    excess, error = _excess(bound, mdp)
    return excess >= -arguments.number("epsilon", epsilon, 0) - error


def rmax_complexity(bound: Any, mdp: MDP, epsilon: float) -> int:
    """Returns C of [A] Eq. 9, the factor by which the bound enters the sample complexity of R-Max."""
    return int(pairs_to_explore(bound, mdp, epsilon).sum())


def delayed_q_complexity(bound: Any, mdp: MDP) -> float:
    """Returns D of [A] Eq. 11, the factor by which the bound enters the sample complexity of Delayed Q."""
    return float(np.maximum(_excess(bound, mdp)[0], 0).sum())


def reward_jumpstart_bound(tasks: Tasks) -> np.ndarray:
    """Returns [A] Theorem 3.2, [S]: max over tasks of Pr(M) V*_M, which the average-MDP policy earns at least.

    The theorem needs tasks that differ only in their rewards, none of them negative.
    """
    pool = as_pool(tasks)
    masks = pool.terminal, pool.available
    if not np.allclose(pool.probability, pool.probability[0], 1e-6, 0) or any((x != x[0]).any() for x in masks):
        raise ValueError("Theorem 3.2 needs equal transitions, actions and terminal states; see goal_jumpstart_bound")
    return _best_share(pool)


def goal_jumpstart_bound(tasks: Tasks) -> np.ndarray:
    """Returns [A] Corollary 3.4, [S]: the least Pr(M) times the bound of Theorem 3.2.

    It is stated for tasks that differ in their terminal goals, and is false for arbitrary rewards and transitions.
    """
    pool = as_pool(tasks)
    return pool.probabilities.min() * _best_share(pool)


def _best_share(pool: Tasks) -> np.ndarray:
    pool.require_discount("a jumpstart bound")
    if pool.mean_payoff.min() < 0:
        raise ValueError(f"the jumpstart bounds need rewards of at least 0, but a pair pays {pool.mean_payoff.min():g}")
    return (pool.probabilities[:, None] * np.asarray(optimal_values(pool, None).v)).max(axis=0)


def _excess(bound: Any, mdp: MDP) -> tuple[np.ndarray, np.ndarray]:
    """Returns U - V* as [S, A], which is -inf where the action is forbidden, and the rounding of V*."""
    bound, pool = arguments.rewards("bound", bound), as_pool(mdp)
    if not isinstance(mdp, MDP) or bound.shape not in ((), mdp.available.shape):
        raise ValueError(f"expected one MDP and a number or [S, A] table, got {mdp!r} and a {bound.shape} bound")
    pool.require_discount("the sample complexity")
    q, rounding, _ = (table[0] for table in optimal_q_and_rounding(pool))
    best = np.arange(len(q)), q.argmax(axis=1)
    return np.where(mdp.available, bound - q[best][:, None], -np.inf), rounding[best][:, None]
