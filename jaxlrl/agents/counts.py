"""Running counts of all that an agent has seen in a task."""

from typing import NamedTuple

import jax.numpy as jnp
from jaxtyping import Array, Float, Real

from jaxlrl.agents.changes import Put
from jaxlrl.agents.protocol import Step
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Index, Mask, StateMask, Table
from jaxlrl.dp import sums
from jaxlrl.dp.model import Model
from jaxlrl.dp.support import Support


class Counts(NamedTuple):
    """What all steps of a task so far add up to.

    Attributes:
        visits: [S, A] how often each pair was tried.
        reward_sum: [S, A] what it paid in all.
        arrivals: [K, S, A] how often it led to each place in its list of successors; see `transitions`.
        terminal: [S] mask of the terminal states met. Nobody acts there, so they have no visits.
        restarts: [S] how often an episode went on in each state after a terminal one.
        support: the lists of successors.
        available: [S, A] mask of the task's actions, or None for all.
    """

    visits: Real[Array, "S A"]
    reward_sum: Table
    arrivals: Real[Array, "K S A"]
    terminal: StateMask
    restarts: Real[Array, " S"]
    support: Support
    available: Mask | None

    @staticmethod
    def empty(setting: Setting) -> "Counts":
        """Returns the counts before the first step, as a rule's first memory."""
        return Tally.empty(setting, jnp.dtype(jnp.int32), long_sums=False).counts(None, None, setting)

    @property
    def transitions(self) -> Float[Array, "S A S"]:
        """[S, A, S] how often each pair led to each state."""
        return self.support.expand(self.arrivals.astype(self.reward_sum.dtype))

    @property
    def model(self) -> Model:
        """The mean rewards and transitions. A pair is known once it has been tried, and has zeros before."""
        visits = jnp.where(self.visits > 0, self.visits, 1).astype(self.reward_sum.dtype)
        return Model(self.support, self.arrivals / visits, self.reward_sum / visits, self.visits > 0, self.available)


class Tally(NamedTuple):
    """Sums over the samples of each pair: over all, or for the frozen model over its first `n_known`."""

    visits: Real[Array, "S A"]
    """Counts all samples in any case."""
    reward: Table
    arrivals: Real[Array, "K S A"]
    lost: Table | None
    """What rounding has taken from `reward`; None where the sums are short."""

    @staticmethod
    def empty(setting: Setting, arrivals: jnp.dtype, long_sums: bool) -> "Tally":
        slots = jnp.zeros((setting.support.slots(setting.num_states), *setting.shape), arrivals)
        return Tally(
            jnp.zeros(setting.shape, jnp.int32), setting.table(0), slots, setting.table(0) if long_sums else None
        )

    def counts(self, terminal: StateMask | None, restarts: Array | None, setting: Setting) -> Counts:
        terminal = jnp.zeros(setting.num_states, bool) if terminal is None else terminal
        restarts = jnp.zeros(setting.num_states, jnp.int32) if restarts is None else restarts
        return Counts(self.visits, self.reward, self.arrivals, terminal, restarts, setting.support, setting.available)

    def observe(self, step: Step, slot: Index, limit: Index | None = None) -> tuple[tuple[Put | None, ...], Index]:
        """Returns the changes from one step, and its pair's visits. Samples past the `limit` are not summed."""
        visits, outcome, before = self.visits[step.pair], (slot, *step.pair), self.reward[step.pair]
        total, lost = sums.add(before, None if self.lost is None else self.lost[step.pair], step.reward)
        counts = True if limit is None else visits < limit
        changes = (
            Put(step.pair, visits + 1),
            Put(step.pair, jnp.where(counts, total, before)),
            Put(outcome, self.arrivals[outcome] + counts),
            None if lost is None else Put(step.pair, lost),
        )
        return changes, visits + 1
