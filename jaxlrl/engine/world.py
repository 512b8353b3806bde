"""The simulator's tables: tasks in the form from which a step is quickest to draw."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Bool, Float, UInt32

from jaxlrl import arguments
from jaxlrl.agents.rows import greedy
from jaxlrl.arrays import AnyArray, ByTask, Flag, Index, Scalar
from jaxlrl.dp.support import Support
from jaxlrl.engine import draws
from jaxlrl.planning import optimal_q_and_rounding
from jaxlrl.tasks import Tasks


class Optimum(NamedTuple):
    """Q* of each task, and how far rounding alone can take a table from it. Each is [M, S, A]."""

    q: ByTask
    given_rounding: ByTask
    """For a table that is handed to the agent."""
    learned_rounding: ByTask
    """For one that comes of backups."""


class World(NamedTuple):
    """M tasks over one support."""

    support: Support
    thresholds: UInt32[AnyArray, "M S A choices"]
    """[M, S, A, K * J] for `draws.pick`, where J counts the rewards that one transition can pay."""
    payoff: Float[AnyArray, "M S A #choices"]
    """[M, S, A, K * J], or [M, S, A, 1] if no reward depends on the next state."""
    start: UInt32[AnyArray, "M ..."]
    """[M] states if each task has one start, else [M, S] thresholds."""
    terminal: Bool[AnyArray, "M S"] | None
    """[M, S] mask, or None if no task has a terminal state."""
    allowed: Bool[AnyArray, "M S A"] | None
    """[M, S, A] mask, or None if no task forbids an action."""
    noise: Float[AnyArray, " M"] | None
    """[M] the deviation of Gaussian noise on rewards, or None if no task has any."""
    optimum: Optimum | None
    """None unless an oracle or the audit needs it."""

    @staticmethod
    def of(pools: Sequence[Tasks], *, solve: bool, horizon: int | None = None, restart: bool = False) -> "World":
        """Lines up the tasks of `pools`, which share a support. With a `horizon`, Q* is that of its first step."""
        start, terminal = (np.concatenate([getattr(pool, name) for pool in pools]) for name in ("start", "terminal"))
        if (stuck := terminal & (start > 0)).any():
            task, state = arguments.first(stuck)
            raise ValueError(f"task {task} can start in state {state}, which is terminal; pass another start")
        prizes = max(pool.num_prizes for pool in pools)
        chances, payoffs = zip(*(pool.choices(prizes) for pool in pools), strict=True)
        slots = max(paid.shape[1] for paid in payoffs)
        payoffs = tuple(np.broadcast_to(paid, (len(paid), slots, *paid.shape[2:])) for paid in payoffs)
        return World(
            pools[0].support,
            np.stack([draws.thresholds(np.moveaxis(np.asarray(p), 0, -1)) for pool in chances for p in pool]),
            np.ascontiguousarray(np.moveaxis(np.concatenate(payoffs), 1, -1), arguments.float_type()),
            start.argmax(axis=1).astype(np.uint32) if ((start > 0).sum(axis=1) == 1).all() else draws.thresholds(start),
            terminal if terminal.any() else None,
            None if all(p.allowed is None for p in pools) else np.concatenate([p.available for p in pools]),
            None if all(p.noise is None for p in pools) else np.concatenate([_noise(p) for p in pools]),
            Optimum(*np.concatenate([optimal_q_and_rounding(p, horizon, restart) for p in pools], axis=1))
            if solve
            else None,
        )

    def first_state(self, task: Index, draw: Any) -> Index:
        """Returns the state in which an episode starts."""
        return self.start[task] if self.start.ndim == 1 else draws.pick(self.start, (task,), draw)

    def move(self, task: Index, state: Index, action: Index, drawn: Any) -> tuple[Index, Index, Index, Scalar, Flag]:
        """Returns the action taken, the slot drawn, the next state, the reward, and whether the next state is terminal.

        A learner that knows nothing of forbidden actions gets a random allowed one in their place.
        """
        if self.allowed is not None:
            row = self.allowed[task, state]
            action = jnp.where(row[action], action, greedy(row.astype(jnp.int32), drawn.instead).astype(action.dtype))
        _, states, _, choices = self.thresholds.shape
        choice = draws.pick(self.thresholds, (task, state, action), drawn.move)
        slot = choice // np.uint32(prizes) if (prizes := choices // self.support.slots(states)) > 1 else choice
        arrival = self.support.arrival(slot, state, action)
        reward = self.payoff[task, state, action, choice if self.payoff.shape[3] > 1 else 0]
        if self.noise is not None:
            reward += self.noise[task] * drawn.noise
        return (
            action,
            slot,
            arrival,
            reward,
            jnp.bool_(False) if self.terminal is None else self.terminal[task, arrival],
        )


def _noise(pool: Tasks) -> np.ndarray:
    return np.zeros(len(pool)) if pool.noise is None else pool.noise
