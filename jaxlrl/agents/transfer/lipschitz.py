"""The transfer rule of Lipschitz R-Max."""

import functools
from typing import NamedTuple, TypeAlias

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlrl import arguments
from jaxlrl.agents.parts import checked, part, static
from jaxlrl.agents.protocol import Experience
from jaxlrl.agents.setting import Setting
from jaxlrl.agents.transfer.sources import PriorRule, Sources
from jaxlrl.arrays import Flag, Index, Scalar, Table
from jaxlrl.distances import equations
from jaxlrl.dp.horizon import for_ever

_ROUNDING = 1 + 1e-5  # The paper's prior 0.2 equals 2B on paper, and must do so in floating point.

Starts: TypeAlias = Float[Array, "M directions S"]


class Memory(NamedTuple):
    sources: Sources
    lowest_q: Table
    """[S, A] minimum of the sources' Q."""
    estimate: Table | None
    """[S, A] online estimate of the prior."""


@part
class Lipschitz(PriorRule):
    """Eq. 10 of the Lipschitz paper, kept as a running minimum on unknown pairs. It takes `PriorRule`'s settings too.

    Three shortcuts leave the result as it is. Each rests on this: an unknown pair might loop paying r_max, so where
    the prior does not cap its distance, its bound is at least Vmax.

    - With no prior nothing is solved.
    - Where the prior caps every distance, d is the constant d_max / (1 - gamma).
    - With one prior for all pairs, the forward direction is that constant or useless, so only the reverse is solved.

    Args:
        max_sources: transfer only from the first this many tasks.
    """

    max_sources: int | None = static(None)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.max_sources is not None:
            checked(self, max_sources=arguments.integer("max_sources", self.max_sources, 0))

    def init(self, setting: Setting) -> Memory:
        capacity = setting.num_tasks - 1 if self.online else self._most(setting)
        estimate = setting.table(0) if self.online else None
        return Memory(Sources.empty(capacity, setting), setting.table(jnp.inf), estimate)

    def bound(self, memory: Memory, setting: Setting) -> Table:
        return memory.lowest_q + self._cap(memory, setting)

    def remember(self, memory: Memory, experience: Experience, setting: Setting) -> Memory:
        sources, lowest_q, estimate = memory
        if self.online:
            gap = functools.partial(equations.model_distance_bound, scale=self.scale(setting))
            estimate = self.raise_estimate(estimate, sources, experience, setting, gap)
        lowest_q = jnp.where(setting.finished < self._most(setting), jnp.minimum(lowest_q, experience.q), lowest_q)
        return Memory(sources.add(experience, setting), lowest_q, estimate)

    def begin(self, memory: Memory, setting: Setting) -> Starts:
        """Returns [M, directions, S]: max over actions of each d, from which its next solve starts."""
        return jnp.full((len(memory.sources.q), 1 + self.per_pair, setting.num_states), self._cap(memory, setting))

    def active(self, memory: Memory, experience: Experience, setting: Setting) -> Flag:
        prior, scale = self.prior(memory.estimate, setting), self.scale(setting)
        # No distance is below both 2B and half the range of rewards. Counting is quicker than finding the maximum in B.
        span = setting.r_max - setting.r_min
        least = jnp.minimum(2 * self.epsilon * (span + scale.weights(experience.q)), span / 2)
        caps_all = not self.per_pair and (prior <= least * _ROUNDING).sum() > 0
        return (self._count(setting) > 0) & (prior.min() < scale.largest_distance) & jnp.logical_not(caps_all)

    def refine(self, memory: Memory, scratch: Starts, experience: Experience, setting: Setting) -> tuple[Starts, Table]:
        model, values = experience.model, experience.v
        shared = self.scale(setting), self.limits(memory.estimate, setting)

        def through_source(i: Index, carry: tuple[Starts, Table]) -> tuple[Starts, Table]:
            starts, bound = carry
            source, q = memory.sources.get(i, setting)
            d = [equations.directed_bound(source, model, values, *shared, starts[i, 0])]
            if self.per_pair:
                d.append(equations.directed_bound(model, source, q.max(axis=1), *shared, starts[i, 1]))
            both = jnp.stack(d)
            return starts.at[i].set(both.max(axis=2)), jnp.minimum(bound, q + both.min(axis=0))

        return jax.lax.fori_loop(jnp.uint32(0), self._count(setting), through_source, (scratch, experience.bound))

    def diagnose(self, memory: Memory, experience: Experience, setting: Setting) -> dict[str, Scalar]:
        """Returns the shares plotted in Figures 1d and 7, from the plain equations, as means over the sources.

        `bound_use` is the share of the pairs known in either task at which Eq. 9 is at most Vmax. `prior_use` is the
        share of all pairs at which the prior caps the forward Eq. 7.
        """
        model, limits, scale = experience.model, self.limits(memory.estimate, setting), self.scale(setting)

        def add_shares(i: Index, totals: Float[Array, " 2"]) -> Float[Array, " 2"]:
            source, q = memory.sources.get(i, setting)
            bound = equations.source_bound(model, experience.v, source, q, scale, limits)
            either = model.known | source.known
            used = (either & (bound <= setting.v_max)).sum() / either.sum()
            gap = equations.model_distance_bound(model, source, q.max(axis=1), scale)
            return totals + jnp.stack([used, (gap > limits.d_max * _ROUNDING).mean(where=setting.available)])

        count = self._count(setting)
        shares = jax.lax.fori_loop(jnp.uint32(0), count, add_shares, jnp.zeros(2, experience.q.dtype)) / count
        return {"bound_use": shares[0], "prior_use": shares[1]}

    def _most(self, setting: Setting) -> int:
        return min(setting.num_tasks - 1, setting.num_tasks if self.max_sources is None else self.max_sources)

    def _count(self, setting: Setting) -> Index:
        return jnp.minimum(setting.finished, self._most(setting)).astype(jnp.uint32)

    def _cap(self, memory: Memory, setting: Setting) -> Scalar:
        prior = self.prior(memory.estimate, setting).max()
        return for_ever(jnp.minimum(prior, self.scale(setting).largest_distance), setting.gamma)
