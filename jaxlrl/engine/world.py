"""The simulator's tables: tasks in the form from which a step is quickest to draw."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp.support import Support
from jaxlrl.engine import draws
from jaxlrl.planning import value_iteration
from jaxlrl.tasks import Tasks


class World(NamedTuple):
    """M tasks over one support."""

    support: Support
    thresholds: Array
    """[M, S, A, K] for `draws.pick`."""
    payoff: Array
    """[M, S, A, K], or [M, S, A, 1] if no reward depends on the next state."""
    start: Array
    """[M] states if each task has one start, else [M, S] thresholds."""
    terminal: Array | None
    """[M, S] mask, or None if no task has a terminal state."""
    optimal_q: Array | None
    """[M, S, A] Q* as solved, if an oracle or the audit needs it."""
    error: Array | None
    """[M] the error of `optimal_q`."""

    @staticmethod
    def of(pools: Sequence[Tasks], *, solve: bool) -> "World":
        """Lines up the tasks of `pools`, which share a support."""
        start, terminal = (np.concatenate([getattr(pool, name) for pool in pools]) for name in ("start", "terminal"))
        if (stuck := terminal & (start > 0)).any():
            task, state = arguments.first(stuck)
            raise ValueError(f"task {task} can start in state {state}, which is terminal; pass another start")
        slots = max(pool.payoff.shape[1] for pool in pools)
        payoffs = [np.broadcast_to(p.payoff, (len(p), slots, *p.payoff.shape[2:])) for p in pools]
        solutions = [value_iteration(pool) for pool in pools] if solve else []
        return World(
            pools[0].support,
            np.stack([draws.thresholds(np.moveaxis(np.asarray(p), 0, -1)) for pool in pools for p in pool.probability]),
            np.ascontiguousarray(np.moveaxis(np.concatenate(payoffs), 1, -1), arguments.float_type()),
            start.argmax(axis=1).astype(np.uint32) if ((start > 0).sum(axis=1) == 1).all() else draws.thresholds(start),
            terminal if terminal.any() else None,
            np.concatenate([solution.q for solution in solutions]) if solve else None,
            np.concatenate([solution.error for solution in solutions]) if solve else None,
        )

    def first_state(self, task: Array, draw: Array) -> Array:
        """Returns the state in which an episode starts."""
        return self.start[task] if self.start.ndim == 1 else draws.pick(self.start, (task,), draw)

    def move(self, task: Array, state: Array, action: Array, draw: Array) -> tuple[Array, Array, Array, Array]:
        """Returns the slot drawn, the next state, the reward, and whether the next state is terminal."""
        slot = draws.pick(self.thresholds, (task, state, action), draw)
        arrival = self.support.arrival(slot, state, action)
        reward = self.payoff[task, state, action, slot if self.payoff.shape[3] > 1 else 0]
        return slot, arrival, reward, np.False_ if self.terminal is None else self.terminal[task, arrival]
