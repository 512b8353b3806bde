"""The papers' agents, the field's baselines and ours, each a learner with transfer rules.

`**common` takes `n_known` and `v_max` (see `Agent`) and, for agents built on R-Max, its planning tolerance `tol`.
"""

import math
from typing import Any

from jaxlrl.agents.agent import Agent
from jaxlrl.agents.learners import MBIEEB, PSRL, QUCB, UCBVI, DelayedQ, QLearning, RMax
from jaxlrl.agents.transfer import Backup, Lipschitz, MaxQInit, Minimum


def rmax(n_known: int = 10, *, tol: float | None = None, v_max: float | None = None, transfer: Any = None) -> Agent:
    """R-Max, from Vmax or from the bound of `transfer`."""
    return Agent(RMax(tol), transfer, n_known, v_max)


def maxqinit(
    p_min: float | None = None, delta: float = 0.1, *, warmup_tasks: int | None = None, **common: Any
) -> Agent:
    """R-Max with `transfer.MaxQInit`."""
    return rmax(transfer=MaxQInit(p_min, delta, warmup_tasks), **common)


def lrmax(
    d_max: Any = math.inf,
    epsilon: float = 0.01,
    max_sources: int | None = None,
    *,
    online: bool = False,
    p_min: float | None = None,
    delta: float = 0.1,
    warmup_tasks: int | None = None,
    tol: float | None = None,
    **common: Any,
) -> Agent:
    """Lipschitz R-Max: R-Max with `transfer.Lipschitz`. With no prior and no online estimate, it is R-Max.

    Args:
        d_max: the prior on the distance between tasks, a number or [S, A]; valid if at least `distances.d_max`.
        epsilon: the accuracy assumed of known pairs.
        max_sources: transfer only from the first this many tasks.
        online: also estimate the prior, after the tasks that `p_min` and `delta` call for, or after `warmup_tasks`.
        tol: the largest error of a solve; by default a small share of the values.
        common: `n_known`, the samples that make a pair known, and `v_max`.
    """
    rule = Lipschitz(d_max, epsilon, tol, online, p_min, delta, warmup_tasks, max_sources)
    return rmax(transfer=rule, tol=tol, **common)


def lrmaxqinit(
    d_max: Any = math.inf,
    epsilon: float = 0.01,
    max_sources: int | None = None,
    *,
    online: bool = False,
    p_min: float | None = None,
    delta: float = 0.1,
    warmup_tasks: int | None = None,
    tol: float | None = None,
    **common: Any,
) -> Agent:
    """R-Max with the minimum of `transfer.Lipschitz` and `transfer.MaxQInit`."""
    lipschitz = Lipschitz(d_max, epsilon, tol, online, p_min, delta, warmup_tasks, max_sources)
    return rmax(transfer=Minimum((lipschitz, MaxQInit(p_min, delta, warmup_tasks))), tol=tol, **common)


def backup_rmax(
    d_max: Any = None,
    epsilon: float = 0.0,
    *,
    p_min: float | None = None,
    delta: float = 0.1,
    warmup_tasks: int | None = None,
    tol: float | None = None,
    **common: Any,
) -> Agent:
    """R-Max with `transfer.Backup`. `d_max` must bound `distances.d_plus`; without it, that is estimated online."""
    rule = Backup(d_max, epsilon, tol, False, p_min, delta, warmup_tasks)
    return rmax(transfer=rule, tol=tol, **common)


def q_learning(learning_rate: float = 0.1, explore: float = 0.1, *, transfer: Any = None, **common: Any) -> Agent:
    """Q-learning, from Vmax or from the bound of `transfer`."""
    return Agent(QLearning(learning_rate, explore), transfer, **common)


def delayed_q(m: int = 5, epsilon1: float | None = None, *, transfer: Any = None, **common: Any) -> Agent:
    """Delayed Q-learning, from Vmax or from the bound of `transfer`."""
    return Agent(DelayedQ(m, epsilon1), transfer, **common)


def ucbvi(bonus: float = 1.0, *, transfer: Any = None, **common: Any) -> Agent:
    """UCBVI, which plans optimistically over the horizon before each episode. See `learners.UCBVI`."""
    return Agent(UCBVI(bonus), transfer, **common)


def psrl(concentration: float = 1.0, reward_scale: float = 0.5, *, transfer: Any = None, **common: Any) -> Agent:
    """Posterior sampling, which plans in a drawn model before each episode. See `learners.PSRL`."""
    return Agent(PSRL(concentration, reward_scale), transfer, **common)


def mbie_eb(bonus: float = 1.0, *, tol: float | None = None, transfer: Any = None, **common: Any) -> Agent:
    """MBIE-EB, which plans under the discount with a bonus that falls with the visits. See `learners.MBIEEB`."""
    return Agent(MBIEEB(bonus, tol), transfer, **common)


def q_ucb(bonus: float = 0.1, *, transfer: Any = None, **common: Any) -> Agent:
    """Q-learning with upper confidence bounds, and a table for each step. See `learners.QUCB`."""
    return Agent(QUCB(bonus), transfer, **common)
