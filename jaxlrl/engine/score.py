"""What an episode has earned so far."""

from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxlrl.arrays import Flag, Index, Scalar
from jaxlrl.dp import sums
from jaxlrl.engine.jobs import Job


class Score(NamedTuple):
    """A short episode keeps its discount as a running product. A long one keeps what rounding took from its sums."""

    discount: Scalar | None
    discounted_return: Scalar
    reward: Scalar
    return_lost: Scalar | None
    reward_lost: Scalar | None

    @staticmethod
    def empty(horizon: int, dtype: Any) -> "Score":
        zero = jnp.zeros((), dtype)
        return Score(zero + 1, zero, zero, None, None) if horizon <= sums.FEW_TERMS else Score(None, *[zero] * 4)

    def plus(self, reward: Scalar, step: Index, job: Job) -> "Score":
        weight = jnp.exp(step * job.log_gamma) if self.discount is None else self.discount
        total, total_lost = sums.add(self.discounted_return, self.return_lost, weight * reward)
        plain, plain_lost = sums.add(self.reward, self.reward_lost, reward)
        return Score(None if self.discount is None else weight * job.gamma, total, plain, total_lost, plain_lost)

    def cleared(self, over: Flag) -> "Score":
        """Returns the score of a new episode if this one is `over`."""
        return Score._make(
            [None if self.discount is None else jnp.where(over, 1, self.discount), *sums.cleared(over, *self[1:])]
        )
