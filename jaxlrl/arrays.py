"""Array types with their shapes: S states, A actions, K successors, H steps, M tasks or sources, and B runs."""

from typing import TypeAlias, TypeVar

import numpy as np
from jaxtyping import Array, Bool, Float, Integer, UInt32

AnyArray: TypeAlias = Array | np.ndarray
"""For what is built with NumPy, and then read by a compiled program."""
Either = TypeVar("Either", Array, np.ndarray)
"""For a function that returns the kind of array that it is given."""
Like: TypeAlias = Float[AnyArray, "..."]
"""An array of which only the type counts."""

Scalar: TypeAlias = Float[Array, ""]
Number: TypeAlias = Scalar | float
Floats: TypeAlias = Float[Array, "..."]
Flag: TypeAlias = Bool[Array, ""]
Index: TypeAlias = Integer[Array, ""]
"""A state, an action or a count."""
Word: TypeAlias = UInt32[Array, "..."]
"""Random bits."""

Row: TypeAlias = Float[Array, " A"]
Values: TypeAlias = Float[Array, " S"]
StateMask: TypeAlias = Bool[Array, " S"]
Table: TypeAlias = Float[Array, "S A"]
Mask: TypeAlias = Bool[Array, "S A"]
Visits: TypeAlias = Integer[Array, "S A"]
BySlot: TypeAlias = Float[Array, "K S A"]
"""A number for each place in each pair's list of successors."""
ByStep: TypeAlias = Float[Array, "H S A"]
"""A table for each step of an episode."""
ByTask: TypeAlias = Float[Array, "M S A"]
