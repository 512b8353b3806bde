"""The warning for actions that the working precision cannot tell apart."""

import warnings

import jax.numpy as jnp
import numpy as np
from jaxtyping import Integer

from jaxlrl import arguments
from jaxlrl.arrays import AnyArray, Like, StateMask, Table
from jaxlrl.dp import bellman
from jaxlrl.dp.precision import unit


class PrecisionWarning(UserWarning):
    """The working precision cannot tell actions apart that are not equally good."""


def blurred_states(q: Table, like: Like) -> tuple[StateMask, StateMask]:
    """Returns two masks [S]: where actions differ in `q` but would not in the type of `like`, and where they would."""
    size, gap = jnp.abs(q.max(axis=1)), q.max(axis=1) - q.min(axis=1)
    clear = gap > jnp.maximum(max(2 * unit(like), bellman.TIE) * size, 1024 * float(jnp.finfo(like.dtype).tiny))
    return ~clear & (gap > bellman.TIE / 16 * size), clear


def warn_of(blurred: Integer[AnyArray, "..."]) -> None:
    if not arguments.is_traced(blurred) and (count := np.max(np.asarray(blurred))):
        remedy = "" if arguments.uses_float64() else 'turn on float64 with jax.config.update("jax_enable_x64", True), '
        warnings.warn(
            f"{arguments.float_type()} cannot tell the actions apart in {count:,} or more states, because their values "
            f"differ too little; {remedy}change gamma, or bring the rewards nearer",
            PrecisionWarning,
            stacklevel=3,
        )
