"""Equations 1 and 7 to 9 of the Lipschitz paper, unchecked and for one pair of models over one support."""

from typing import NamedTuple

import chex
import jax
import jax.numpy as jnp

from jaxlrl.arrays import Floats, Mask, Number, Scalar, Table, Values
from jaxlrl.dp.horizon import for_ever
from jaxlrl.dp.model import Model
from jaxlrl.dp.solver import greedy_fixed_point, when
from jaxlrl.dp.support import Support
from jaxlrl.tables import forbid


class Scale(NamedTuple):
    """The discount, the accuracy of known pairs (for a reward, as a share of the range), and the range of rewards."""

    gamma: Number
    epsilon: Number
    r_min: Number
    r_max: Number

    @property
    def largest_distance(self) -> Scalar:
        """No two tasks are further apart at any pair (Section 4.3)."""
        return for_ever((self.r_max - self.r_min) * (1 + self.gamma), self.gamma)

    def weights(self, values: Floats) -> Floats:
        """Returns gamma (V - Vmin). The paper's gamma V is a weight only where rewards are not negative."""
        return self.gamma * jnp.maximum(values - for_ever(self.r_min, self.gamma), 0)

    def slack(self, values: Values) -> Scalar:
        """Returns B, what the error of one learned model can add to a distance."""
        return self.epsilon * (self.r_max - self.r_min + self.weights(values.max()))


class Limits(NamedTuple):
    """What bounds a solve of Eq. 8."""

    d_max: Number | Table
    """The prior, a number or [S, A]."""
    tol: Number
    share: Number
    """The error allowed is `tol`, plus this share of the largest distance."""
    available: Mask | None
    """[S, A] the current task's actions. Its value is a maximum over these alone, so the others are at distance 0."""


def model_distance(model: Model, other: Model, weights: Values) -> Table:
    """Eq. 1: |R - R'| + the sum over s' of weights(s') |T - T'|, as [S, A]."""
    chex.assert_equal_shape([model.probability, other.probability])
    chex.assert_shape(weights, model.reward.shape[:1])
    moved = model.support.expect(jnp.abs(model.probability - other.probability), weights)
    return jnp.abs(model.reward - other.reward) + moved


def model_distance_bound(model: Model, other: Model, values: Values, scale: Scale) -> Table:
    """Eq. 7: an upper bound [S, A] on Eq. 1 between the true tasks, given an upper bound on V* of one of them.

    The maxima over unknown models are exact, unlike those of Appendix H, which can fall below the true distance.
    """
    distance = jnp.minimum(_both_known(model, other, values, scale), _one_unknown(model, other, values, scale))
    return forbid(distance, either_allows(model, other), 0)


def either_allows(model: Model, other: Model) -> Mask | None:
    """Returns the [S, A] mask of the actions that one of the tasks has, or None for all."""
    return None if model.available is None or other.available is None else model.available | other.available


def dissimilarity_bound(
    gap: Table, model: Model, gamma: Number, epsilon: Number, limits: Limits, start: Values
) -> Table:
    """Eq. 8, with `gap` capped at the prior and the result at max(prior) / (1 - gamma).

    Args:
        gap: [S, A] result of Eq. 7.
        model: the task whose transitions carry the gap forward.
        start: [S] upper bound on the dissimilarity, from which the iteration descends.
    """
    chex.assert_equal_shape([gap, model.known])
    top = for_ever(jnp.max(limits.d_max), gamma)
    gap, cap = jnp.minimum(gap, limits.d_max), forbid(top, limits.available, 0)

    def backup(d: Values) -> Table:
        worst = d.max()
        return jnp.minimum(gap + gamma * jnp.where(model.known, model.expect(d) + epsilon * worst, worst), cap)

    # Where gamma (1 + epsilon) >= 1 nothing contracts, but every iterate from above is still a bound.
    rate = gamma * (1 + epsilon)
    rate = jnp.where(rate < 1, rate, (9 + gamma) / 10)
    return greedy_fixed_point(
        backup, start, rate, lambda d: limits.tol + limits.share * d.max(), jnp.minimum(top, 2.0**100)
    )


def directed_bound(
    mover: Model, other: Model, other_values: Values, scale: Scale, limits: Limits, start: Values | None = None
) -> Table:
    """One direction of Eq. 9: distances weighted by one task's values, and carried by the other's transitions."""
    d_max = jnp.minimum(limits.d_max, scale.largest_distance)
    if start is None:
        start = jnp.full(len(other_values), for_ever(d_max.max(), scale.gamma))
    # An unknown reward alone is half the range of rewards away, so a prior below that caps all but the known pairs.
    gap = when(
        d_max.max() > (scale.r_max - scale.r_min) / 2,
        lambda gap: jnp.minimum(gap, _one_unknown(mover, other, other_values, scale)),
        _both_known(mover, other, other_values, scale),
    )
    return dissimilarity_bound(gap, mover, scale.gamma, scale.epsilon, limits._replace(d_max=d_max), start)


def source_bound(model: Model, values: Values, source: Model, q: Table, scale: Scale, limits: Limits) -> Table:
    """Eq. 9: the bound [S, A] on the current task's Q* from one source, whose final table `q` is finite."""
    forward = directed_bound(model, source, q.max(axis=1), scale, limits)
    reverse = directed_bound(source, model, values, scale, limits)
    return q + jnp.minimum(forward, reverse)


def _both_known(model: Model, other: Model, values: Values, scale: Scale) -> Table:
    """The first case of Eq. 7, and infinity elsewhere."""
    distance = model_distance(model, other, scale.weights(values)) + 2 * scale.slack(values)
    return jnp.where(model.known & other.known, distance, jnp.inf)


def _one_unknown(model: Model, other: Model, values: Values, scale: Scale) -> Table:
    """The other three cases of Eq. 7, and infinity elsewhere."""
    weights, slack = scale.weights(values), scale.slack(values)
    outside = _largest_outside(model.support, weights)

    def to_farthest(side: Model) -> Table:
        # The distance is convex in the unknown row, so the farthest row puts all its mass on one state j.
        inside = (side.support.spread(weights) * (1 - 2 * side.probability)).max(axis=0)
        reward = jnp.maximum(side.reward - scale.r_min, scale.r_max - side.reward)
        return reward + side.expect(weights) + jnp.maximum(inside, outside) + slack

    neither = scale.r_max - scale.r_min + _two_largest(weights)
    return jnp.where(
        model.known,
        jnp.where(other.known, jnp.inf, to_farthest(model)),
        jnp.where(other.known, to_farthest(other), neither),
    )


def _next_level(weights: Values, level: Scalar) -> Scalar:
    return jnp.where(weights < level, weights, -jnp.inf).max()


def _two_largest(weights: Values) -> Number:
    """Returns the largest transition term between two rows: each puts its mass on another state."""
    if len(weights) == 1:
        return 0.0
    top = weights.max()
    return top + jnp.where((weights == top).sum() > 1, top, _next_level(weights, top))


def _largest_outside(support: Support, weights: Values) -> Floats | float:
    """Returns the largest weight among the states that each successor list lacks, by lowering a level."""
    if support.successor is None:
        return -jnp.inf
    listed = support.spread(weights)

    def lower(carry: tuple[Scalar, Floats]) -> tuple[Scalar, Floats]:
        level, found = carry
        reached = (listed >= level).sum(axis=0) < (weights >= level).sum()
        return _next_level(weights, level), jnp.maximum(found, jnp.where(reached, level, -1))

    start = weights.max(), jnp.full(listed.shape[1:], -1, weights.dtype)
    return jax.lax.while_loop(lambda carry: (carry[0] >= 0) & (carry[1].min() < 0), lower, start)[1]
