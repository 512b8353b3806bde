"""R-Max's model: the sums over a pair's first `n_known` samples, turned into means when it becomes known."""

from typing import NamedTuple

import jax.numpy as jnp

from jaxlrl.agents.changes import Put, apply, fitted
from jaxlrl.agents.counts import Tally
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Index, Mask
from jaxlrl.dp.model import Model


class Frozen(NamedTuple):
    """At known pairs the tally holds means, so that planning divides nothing."""

    tally: Tally
    known: Mask

    @staticmethod
    def empty(setting: Setting, long_sums: bool = False) -> "Frozen":
        return Frozen(Tally.empty(setting, setting.gamma.dtype, long_sums), jnp.zeros(setting.shape, bool))

    def model(self, setting: Setting) -> Model:
        return Model(setting.support, self.tally.arrivals, self.tally.reward, self.known, setting.available)

    def with_pair(self, state: Index, action: Index, n_known: Index, live: Flag) -> "Frozen":
        """Marks a fully sampled pair as known."""
        tally, pair, divisor = self.tally, (state, action), jnp.where(live, n_known, 1)
        means = Put(pair, tally.reward[pair] / divisor), Put(pair, True)
        reward, known = apply((tally.reward, self.known), fitted((tally.reward, self.known), means, None), live)
        arrivals = tally.arrivals.at[:, state, action].set(tally.arrivals[:, state, action] / divisor)
        return Frozen(tally._replace(reward=reward, arrivals=arrivals), known)

    def with_terminal(self, state: Index, setting: Setting, live: Flag) -> "Frozen":
        """Marks every action of a terminal state as known: it pays 0 and stays."""
        stays = setting.support.spread(jnp.arange(setting.num_states, dtype=state.dtype), state) == state
        arrivals = self.tally.arrivals.at[:, state].set(jnp.where(live, stays, self.tally.arrivals[:, state]))
        known = apply(self.known, Put((state,), jnp.ones(setting.num_actions, bool)), live)
        return Frozen(self.tally._replace(arrivals=arrivals), known)
