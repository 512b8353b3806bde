"""What an agent is told: of its tasks, and of where it stands."""

import dataclasses
import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike, Float

from jaxlrl import sampling
from jaxlrl.arrays import ByStep, Flag, Index, Mask, Scalar, Table, Values
from jaxlrl.dp import horizon
from jaxlrl.dp.support import Support
from jaxlrl.tables import forbid

if TYPE_CHECKING:
    from jaxlrl.agents.counts import Counts

OCCASIONS = 16
"""Each method has an `occasion` below this. Further calls of it at one time add multiples of this."""
_SIZES = ["num_states", "num_actions", "num_tasks", "horizon", "episodes", "restart", "continuing"]
_NUMBERS = ["finished", "gamma", "r_min", "r_max", "v_max", "n_known", "support", "available"]
_OF_THE_MOMENT = ["episode", "step", "time", "bound", "given", "seed", "occasion"]


@functools.partial(jax.tree_util.register_dataclass, data_fields=_NUMBERS + _OF_THE_MOMENT, meta_fields=_SIZES)
@dataclasses.dataclass(frozen=True, eq=False)
class Setting:
    """What every method of a learner or a rule is told. Sizes and flags are plain Python; the rest is traced.

    Attributes:
        num_states: S.
        num_actions: A.
        num_tasks: the tasks of the lifetime.
        finished: how many of them are over.
        gamma: the discount, which may be 1.
        r_min: the least mean reward, at most 0.
        r_max: the highest, at least 0.
        v_max: a bound on all values. With no discount, values are those of one episode.
        n_known: the samples behind each known pair of a model.
        support: how models are laid out in memory. No built-in part learns from it.
        available: [S, A] mask of the actions that this task allows, or None if no task forbids any.
        horizon: H, the most steps of an episode.
        episodes: the episodes of each task.
        restart: whether an episode goes on from the start after a terminal state.
        continuing: whether the run also goes on where it is at the end of an episode.
        episode: how many episodes are over.
        step: how many steps of this episode are over, from 0 to H - 1.
        time: how many steps of this task are over.
        bound: the transferred bound in force, as the learner's `init` gets it. None for a rule.
        given: what a rule has handed over besides, or None.
        seed: the run's seed.
        occasion: tells apart the calls at one time, for `key`.
    """

    num_states: int
    num_actions: int
    num_tasks: int
    finished: Index
    gamma: Scalar
    r_min: Scalar
    r_max: Scalar
    v_max: Scalar
    n_known: Index
    support: Support
    available: Mask | None = None
    horizon: int = 1
    episodes: int = 1
    restart: bool = False
    continuing: bool = False
    episode: Index | int = 0
    step: Index | int = 0
    time: Index | int = 0
    bound: Any = None
    given: Any = None
    seed: Index | int = 0
    occasion: Index | int = 0

    @property
    def shape(self) -> tuple[int, int]:
        """(S, A)"""
        return self.num_states, self.num_actions

    @property
    def v_min(self) -> Scalar:
        """A bound on all values from below."""
        return horizon.value_of_earning(self.r_min, self.gamma, self.horizon)

    @property
    def key(self) -> Array:
        """A JAX random key for this one call. It depends on the seed, the task, the time and the method alone."""
        seed, task, time, occasion = map(jnp.uint32, (self.seed, self.finished, self.time, self.occasion))
        bits = sampling.threefry((seed, task), (time, occasion | jnp.uint32(2**31)))
        return jax.random.wrap_key_data(jnp.stack(bits), impl="threefry2x32")

    @property
    def steps_ahead(self) -> Float[Array, " H"]:
        """[H] the discounted number of steps from each step to the end of an episode."""
        return horizon.steps_ahead(self.gamma, self.horizon)

    @property
    def value_ranges(self) -> Float[Array, " H"]:
        """[H] how far apart the values of two pairs can lie at each step."""
        return jnp.minimum((self.r_max - self.r_min) * self.steps_ahead, self.v_max - self.v_min)

    @property
    def least_beyond(self) -> Float[Array, " H"]:
        """[H] the least that Q* counts beyond the steps that an episode has left."""
        return jnp.minimum(self.v_min - self.r_min * self.steps_ahead, 0)

    def table(self, value: ArrayLike) -> Table:
        """Returns an [S, A] table of floats filled with `value`."""
        return jnp.full(self.shape, value, self.gamma.dtype)

    def by_step(self, bound: Table) -> ByStep:
        """Turns a bound on Q* into [H, S, A] bounds on what the rest of an episode can pay."""
        return jnp.minimum((self.r_max * self.steps_ahead)[:, None, None], bound - self.least_beyond[:, None, None])

    @property
    def values_restarts(self) -> Flag | bool:
        """Whether a terminal state is worth a new start, and not 0. With no discount, nothing else would urge haste."""
        return self.restart and self.gamma == 1

    def plan(self, backup: Callable[[Values, Index], Table], counts: "Counts") -> ByStep:
        """Returns Q as [H, S, A], by backward induction. It sees to terminal states and forbidden actions.

        Args:
            backup: given the values [S] of step h + 1, and h, returns Q [S, A] of step h.
        """

        def masked(values: Values, step: Index) -> Table:
            if self.restart:
                anew = (counts.restarts * values).sum() / jnp.maximum(counts.restarts.sum(), 1)
                values = jnp.where(counts.terminal & self.values_restarts, anew, values)
            q = jnp.where(counts.terminal[:, None], 0, backup(values, step))
            return forbid(q.astype(values.dtype), self.available)

        return horizon.backward_induction(masked, jnp.zeros(self.num_states, self.gamma.dtype), self.horizon)

    def replace(self, **changes: Any) -> "Setting":
        """Returns the setting with some of its attributes changed."""
        return dataclasses.replace(self, **changes)
