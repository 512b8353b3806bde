"""Posterior sampling."""

import dataclasses
import math
from typing import ClassVar, Self

import jax
import jax.numpy as jnp
from jaxtyping import Array

from jaxlrl import arguments, sampling
from jaxlrl.agents.counts import Counts
from jaxlrl.agents.learners.horizon import OverHorizon
from jaxlrl.agents.parts import checked, derived, part
from jaxlrl.agents.protocol import State
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import BySlot, Index, Table, Values
from jaxlrl.dp.support import Support
from jaxlrl.sequences import TaskSequence

_LEFT_OUT = 1e-3  # The sticks that are not broken off hold this share of a prior row's variance.
_ATOMS, _REWARDS = 64, 65  # Uses of the key, past those of the gamma variates.


@part
class PSRL(OverHorizon):
    """Draws a model before each episode, and plans in it over the horizon.

    It is from *(More) Efficient Reinforcement Learning via Posterior Sampling*.
    A row of transitions is Dirichlet(concentration / S + counts) over all states. A mean reward is normal around
    (sum + the middle of the range) / (n + 1), with deviation reward_scale rho / sqrt(n + 1), where rho is the range of
    rewards. The paper also learns the rewards' variance, with a normal-gamma prior.

    A transferred bound caps the drawn values. `Counts` that a rule hands over add to the learner's own.

    Args:
        concentration: the weight of the prior on a row, in samples.
        reward_scale: the prior's deviation of a mean reward, as a share of the range.
    """

    concentration: float = 1.0
    reward_scale: float = 0.5
    sticks: int | None = derived(None)
    """The states in a draw from a row's prior; None for all."""
    needs_counts: ClassVar[bool] = True
    takes: ClassVar[type] = Counts

    def __post_init__(self) -> None:
        checked(self, concentration=arguments.number("concentration", self.concentration, 1e-6, 1e9))
        checked(self, reward_scale=arguments.number("reward_scale", self.reward_scale, 0, ends="[)"))

    def prepare(self, tasks: TaskSequence) -> Self:
        needed = math.log(_LEFT_OUT) / math.log(self.concentration / (self.concentration + 2))
        sticks = max(2 ** math.ceil(math.log2(needed + 1)), 8)
        return dataclasses.replace(self, sticks=sticks if 2 * sticks < tasks.example.num_states else None)

    def begin_episode(self, state: State, counts: Counts, setting: Setting) -> State:
        if setting.given is not None:
            own, given = counts[:3], setting.given[:3]
            counts = Counts._make([*map(jnp.add, own, given), *counts[3:]])
        rows, n = self.draw_rows(setting.key, counts), counts.visits.astype(setting.gamma.dtype) + 1
        noise = sampling.normal(sampling.words(setting.key, setting.shape, _REWARDS)[0])
        mean = (counts.reward_sum + (setting.r_min + setting.r_max) / 2) / n
        reward = mean + self.reward_scale * (setting.r_max - setting.r_min) * noise / jnp.sqrt(n)
        cap = jnp.where(setting.bound < setting.by_step(setting.table(setting.v_max)), setting.bound, jnp.inf)

        def backup(values: Values, step: Index) -> Table:
            future = sum(support.expect(weights, values) for support, weights in rows)
            return jnp.minimum(reward + setting.gamma * future, cap[step])

        return {"q": setting.plan(backup, counts)}

    def draw_rows(self, key: Array, counts: Counts) -> list[tuple[Support, BySlot]]:
        """Returns a row of transitions for each pair, in pieces that add up.

        A Dirichlet row is a gamma variate for each state, normalised. Those of the prior add up to one Gamma(alpha),
        which breaking a stick shares out among a few states drawn at random. So a row need not cost S draws.
        """
        dtype, (states, actions) = counts.reward_sum.dtype, counts.visits.shape
        if self.sticks is None:
            shapes = self.concentration / states + Support().compact(counts.transitions)
            return [(Support(), jax.nn.softmax(sampling.log_gamma(key, shapes), axis=0))]
        shapes = jnp.concatenate(
            [counts.arrivals.astype(dtype), jnp.full((1, states, actions), self.concentration, dtype)]
        )
        weights = jax.nn.softmax(sampling.log_gamma(key, shapes), axis=0)
        for_state, for_break = sampling.words(key, (self.sticks, states, actions), _ATOMS)
        kept = sampling.positive(for_break).astype(dtype) ** (1 / self.concentration)
        # The last state takes what is left of the stick.
        pieces = jax.lax.scan(_break_off, weights[-1], kept.at[-1].set(0), unroll=8)[1]
        return [(counts.support, weights[:-1]), (Support(for_state % jnp.uint32(states)), pieces)]


def _break_off(stick: Table, kept: Table) -> tuple[Table, Table]:
    return stick * kept, stick * (1 - kept)
