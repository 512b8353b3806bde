"""A model of a task that is known on some of its pairs."""

from typing import Any, NamedTuple

import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arrays import BySlot, Mask, Number, Table, Values
from jaxlrl.dp.support import Support


class Model(NamedTuple):
    """Transitions and mean rewards. Entries of unknown pairs are finite and mean nothing."""

    support: Support
    probability: BySlot
    """[K, S, A]"""
    reward: Table
    """[S, A]"""
    known: Mask
    """[S, A] mask"""
    available: Mask | None = None
    """[S, A] mask of the actions that the task allows, or None for all."""

    @staticmethod
    def from_arrays(transitions: Any, rewards: Any, known: Any = None, *, available: Any = None) -> "Model":
        """Builds a model from transitions [S, A, S], mean rewards [S, A] and a mask [S, A] of known pairs (or all).

        A reward of -inf forbids an action, as does the mask `available`.
        """
        transitions, rewards = arguments.array("transitions", transitions), arguments.rewards("rewards", rewards)
        if rewards.ndim != 2 or transitions.shape != (*rewards.shape, len(rewards)):
            raise ValueError(
                f"transitions must be [S, A, S] and rewards [S, A], got {transitions.shape} and {rewards.shape}"
            )
        known = np.ones(rewards.shape, bool) if known is None else arguments.mask("known", known, rewards.shape)
        allowed = rewards > -np.inf
        if available is not None:
            allowed = allowed & arguments.mask("available", available, rewards.shape)
        known, rewards = known & allowed, arguments.numpy_for(allowed).where(allowed, rewards, 0)
        if not arguments.is_traced(transitions, known):
            check_rows(transitions.sum(-1), transitions.min(-1), known)
        mask = jnp.asarray(allowed) if arguments.is_traced(allowed) or not allowed.all() else None
        probability, rewards, known = map(jnp.asarray, (Support().compact(transitions), rewards, known))
        return Model(Support(), probability, rewards, known, mask)

    def expect(self, values: Values) -> Table:
        """Returns the expectation of `values` [S] over the next state, as [S, A]."""
        return self.support.expect(self.probability, values)

    def backup(self, values: Values, gamma: Number) -> Table:
        """Returns R + gamma T.V, as [S, A]."""
        return self.reward + gamma * self.expect(values)


def check_rows(total: np.ndarray, least: np.ndarray, used: np.ndarray) -> None:
    """Refuses used rows that are no distributions, given each row's sum and least entry as [..., S, A]."""
    bad = used & ~((least >= 0) & (np.abs(total - 1) <= arguments.SUM_TOLERANCE))
    if bad.any():
        *batch, state, action = index = arguments.first(bad)
        total, least = np.broadcast_to(total, bad.shape), np.broadcast_to(least, bad.shape)
        fault = f"hold the negative probability {least[index]:g}" if least[index] < 0 else f"sum to {total[index]:g}"
        remedy = "; mark the state as terminal, or forbid the action with available=" if total[index] == 0 else ""
        where = f" in model {tuple(batch)}" if batch else ""
        raise ValueError(
            f"transitions of state {state}, action {action}{where} {fault}, but must be a distribution{remedy}"
        )
