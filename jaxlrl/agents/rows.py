"""The best value and the best action in one row of Q."""

import itertools
from typing import Any

import jax.numpy as jnp

from jaxlrl.arrays import Index, Row, Scalar

_UNROLLED = 8  # Up to this many actions, scalar code beats a loop over the row.


def largest(row: Row) -> Scalar:
    """Returns the maximum of one row of Q."""
    if len(row) > _UNROLLED:
        return row.max()
    values = list(row)
    while len(values) > 1:
        values = [*values[2:], jnp.where(values[0] > values[1], values[0], values[1])]
    return values[0]


def greedy(row: Row, draw: Scalar) -> Index:
    """Returns an action of highest value in `row` [A]; a uniform `draw` from [0, 1) breaks ties evenly."""
    best = (row == largest(row)).astype(jnp.int32)
    if len(row) > _UNROLLED:
        ranks: Any = jnp.where(jnp.tri(len(row), dtype=bool), best, 0).sum(axis=1)
        return (ranks[:-1] <= jnp.minimum(draw * ranks[-1], ranks[-1] - 1)).sum()
    ranks = list(itertools.accumulate(best))
    # floor(draw * ties) in integers, so that no conversion has to wait for the row.
    chosen = (jnp.minimum(draw * 2**24, 2**24 - 1).astype(jnp.int32) * ranks[-1]) >> 24
    return sum(((rank <= chosen).astype(jnp.int32) for rank in ranks[:-1]), jnp.int32(0))
