"""Sums that stay accurate however many terms they have."""

import jax.numpy as jnp

from jaxlrl.arrays import Flag, Floats

FEW_TERMS = 128
"""A plain float32 sum of up to this many terms is right to five digits. Longer ones are worth compensating."""


def add(total: Floats, lost: Floats | None, term: Floats) -> tuple[Floats, Floats | None]:
    """Returns the new total, and what rounding has taken from it (Kahan's sum). With `lost` None, the sum is plain."""
    if lost is None:
        return total + term, None
    owed = term + lost
    new = total + owed
    return new, owed - (new - total)


def cleared(condition: Flag, *sums: Floats | None) -> tuple[Floats | None, ...]:
    """Returns each of `sums`, or 0 where `condition` holds."""
    return tuple(None if total is None else jnp.where(condition, 0, total) for total in sums)
