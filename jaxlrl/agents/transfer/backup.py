"""The backup bound, which is this library's own and in neither paper."""

import dataclasses
from typing import Any, NamedTuple, Self

import jax.numpy as jnp

from jaxlrl.agents.parts import part
from jaxlrl.agents.protocol import Experience
from jaxlrl.agents.setting import Setting
from jaxlrl.agents.transfer.sources import PriorRule, Sources
from jaxlrl.arrays import BySlot, Flag, Scalar, Table, Values
from jaxlrl.dp.horizon import for_ever
from jaxlrl.dp.model import Model
from jaxlrl.dp.solver import greedy_fixed_point
from jaxlrl.sequences import TaskSequence
from jaxlrl.tables import forbid

_NOISE_WEIGHT = 6.0  # Where an outcome is a coin toss between Vmin and the highest value, b is three standard errors.


class Memory(NamedTuple):
    probability: BySlot
    """[K, S, A] mean over the sources that know each pair."""
    reward: Table
    """[S, A] likewise."""
    count: Any
    """[S, A] how many sources know each pair."""
    lowest_q: Table
    """[S, A] minimum of the sources' Q."""
    sources: Sources | None
    estimate: Table | None
    """[S, A] online estimate of the prior, for which alone the sources are kept."""


@part
class Backup(PriorRule):
    """Backs the current values up through the sources' mean model, and adds the prior once a step.

        Q = R + gamma T.V                                                        on known pairs
        Q = min(Q_i + p / (1 - gamma) for each source i, R' + gamma T'.V + p + b)  elsewhere

    (R', T') is the mean over the n sources that know the pair, and V = max_a Q. The prior p need only bound
    `distances.d_plus`. Any b >= 0 leaves a bound. This one allows for the noise in T', and has the two terms of
    Bernstein's inequality: with W = max V - Vmin, and the variance of V under T',

        b = 6 gamma variance / (W sqrt(n n_known)) + epsilon (r_max - r_min + gamma W / 2) / n

    The settings are those of `PriorRule`. With no `d_max`, the prior is estimated online.
    """

    d_max: Any = None
    epsilon: float = 0.0

    def prepare(self, tasks: TaskSequence) -> Self:
        return PriorRule.prepare(dataclasses.replace(self, online=self.online or self.d_max is None), tasks)

    def init(self, setting: Setting) -> Memory:
        probability = jnp.zeros((setting.support.slots(setting.num_states), *setting.shape), setting.gamma.dtype)
        online = (Sources.empty(setting.num_tasks - 1, setting), setting.table(0)) if self.online else (None, None)
        return Memory(probability, setting.table(0), setting.table(0), setting.table(jnp.inf), *online)

    def bound(self, memory: Memory, setting: Setting) -> Table:
        return memory.lowest_q + for_ever(self.prior(memory.estimate, setting).max(), setting.gamma)

    def remember(self, memory: Memory, experience: Experience, setting: Setting) -> Memory:
        model, sources, estimate = experience.model, memory.sources, memory.estimate
        if sources is not None:

            def gain(one: Model, other: Model, values: Values) -> Table:
                signed = one.backup(values, setting.gamma) - other.backup(values, setting.gamma)
                return jnp.where(one.known & other.known, signed + 2 * self._slack(values, setting), jnp.inf)

            estimate = self.raise_estimate(estimate, sources, experience, setting, gain)
            sources = sources.add(experience, setting)
        count = memory.count + model.known
        share = model.known / jnp.maximum(count, 1)
        probability = memory.probability + share * (model.probability - memory.probability)
        reward = memory.reward + share * (model.reward - memory.reward)
        return Memory(probability, reward, count, jnp.minimum(memory.lowest_q, experience.q), sources, estimate)

    def begin(self, memory: Memory, setting: Setting) -> Values:
        """Returns [S]: the values from which the next solve starts."""
        return jnp.minimum(self.bound(memory, setting), setting.v_max).max(axis=1)

    def active(self, memory: Memory, experience: Experience, setting: Setting) -> Flag:
        return (setting.finished > 0) & jnp.isfinite(self.prior(memory.estimate, setting).min())

    def refine(self, memory: Memory, scratch: Values, experience: Experience, setting: Setting) -> tuple[Values, Table]:
        model, known = experience.model, experience.model.known
        gamma, count = setting.gamma, jnp.maximum(memory.count, 1)
        prior = jnp.where(memory.count > 0, self.prior(memory.estimate, setting), jnp.inf)
        merged = model._replace(
            probability=jnp.where(known, model.probability, memory.probability),
            reward=jnp.where(known, model.reward, memory.reward + prior + self._slack(scratch, setting) / count),
        )
        ceiling = forbid(jnp.where(known, setting.v_max, experience.bound), setting.available)
        weight = jnp.where(known, 0, _NOISE_WEIGHT / jnp.sqrt(count * setting.n_known))

        def backup(values: Values) -> Table:
            # The variance is that of these very values: a goal that has just been found changes it at once.
            width, lowest = jnp.maximum(values.max() - setting.v_min, jnp.finfo(values.dtype).tiny), values.min()
            mean = merged.expect(values)
            variance = merged.expect(((values - lowest) / width) ** 2) - ((mean - lowest) / width) ** 2
            return jnp.minimum(merged.reward + gamma * (mean + width * weight * jnp.maximum(variance, 0)), ceiling)

        _, tol, share, _ = self.limits(memory.estimate, setting)
        q = greedy_fixed_point(
            backup, scratch, gamma, lambda values: tol + share * abs(values), setting.v_max - setting.v_min
        )
        return q.max(axis=1), q

    def _slack(self, values: Values, setting: Setting) -> Scalar:
        """An error of epsilon in L1 norm moves an expectation by at most epsilon / 2 times its range."""
        return self.epsilon * (setting.r_max - setting.r_min + self.scale(setting).weights(values.max()) / 2)
