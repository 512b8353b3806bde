"""Computing in float64 while JAX has it off.

Near gamma = 1 a solve magnifies rounding by 1 / (1 - gamma), which float32 cannot bear. JAX can compile and batch a
float64 region of a float32 program, but not differentiate it. So derivatives are always attached from outside.
"""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from jaxlrl import arguments
from jaxlrl.arrays import AnyArray, Number


class Discount(NamedTuple):
    """Gamma and 1 - gamma, rounded apart: in float32, 1 - gamma would keep few digits."""

    gamma: arguments.Array
    complement: arguments.Array
    doubt: Number | None = None
    """The relative error of tables that have been through a caller's `jit`; None for tables as they were built."""

    def wide(self) -> "Discount":
        """Returns the discount in float64, from whichever of the two numbers tells it better."""
        gamma, complement = (jnp.asarray(x, jnp.float64) for x in self[:2])
        fits = (complement < 0.5) & (jnp.abs(gamma + complement - 1) <= unit(self.gamma))
        return Discount(jnp.where(fits, 1 - complement, gamma), jnp.where(fits, complement, 1 - gamma), self.doubt)


def unit(like: Any) -> float:
    """Returns the largest relative error of one rounding, for an array or a type."""
    return float(np.finfo(like if isinstance(like, type | np.dtype) else like.dtype).eps) / 2


def cast(tree: Any, dtype: Any) -> Any:
    """Returns `tree` with all its floats in `dtype`."""
    return jax.tree.map(lambda x: jnp.asarray(x, dtype) if jnp.result_type(x).kind == "f" else x, tree)


def wide_distribution(chances: Float[AnyArray, "*shape"], axis: int) -> Float[Array, "*shape"]:
    """Returns rounded chances in float64, where they sum to 1 again. Rows of zeros stay so."""
    chances = jnp.asarray(chances, jnp.float64)
    total = chances.sum(axis=axis, keepdims=True)
    return chances / jnp.where(total == 0, 1, total)
