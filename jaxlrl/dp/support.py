"""Successor lists: which states a pair can lead to, and expectations over them.

Anything that depends on (state, action, next state) is stored as [K, S, A], where K numbers the *slots* of a list.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Integer, Shaped

from jaxlrl import arguments, machine
from jaxlrl.arrays import AnyArray, BySlot, Either, Index, Table, Values

# The relative cost in a sweep of fetching a value through an index, and of a multiply-add. They pick the kind of list.
_FETCH, _MULTIPLY = 6.0, 1.0


class Support(NamedTuple):
    """The state behind each slot. The slots of a list hold distinct states in rising order.

    `successor` is [K, S, A] with a list for each pair, [K, S, 1] with one for each state, or None for dense models,
    whose slot k is state k.
    """

    successor: Integer[AnyArray, "K S lists"] | None = None

    @staticmethod
    def covering(state: np.ndarray, action: np.ndarray, arrival: np.ndarray, shape: tuple[int, int]) -> "Support":
        """Returns the support that holds the given transitions and is the cheapest to sweep."""
        states, actions = shape
        best, least = None, states * actions * _MULTIPLY
        for lists in (1, actions):
            keys = np.unique((state.astype(np.int64) * lists + action % lists) * states + arrival)
            slots = int(np.bincount(keys // states).max())
            if (cost := slots * (lists * _FETCH + actions * _MULTIPLY)) < least:
                best, least = (keys, slots, lists), cost
        return Support() if best is None else Support(_padded_lists(*best, states))

    @staticmethod
    def of(possible: np.ndarray) -> "Support":
        """Returns the support of an [S, A, S] mask."""
        if possible.mean() > 0.75:
            return Support()
        state, action, arrival = np.nonzero(possible)
        return Support.covering(state, action, arrival, (possible.shape[0], possible.shape[1]))

    def same_as(self, other: "Support") -> bool:
        """Tells whether both number their slots alike."""
        if self.successor is None or other.successor is None:
            return self.successor is other.successor
        return np.array_equal(self.successor, other.successor)

    def slots(self, states: int) -> int:
        """Returns K."""
        return states if self.successor is None else self.successor.shape[0]

    def arrivals(self, states: int) -> arguments.Array:
        """Returns the state behind each slot, broadcastable to [K, S, A]."""
        return np.arange(states, dtype=np.uint32)[:, None, None] if self.successor is None else self.successor

    def arrival(self, slot: Index, state: Index, action: Index) -> Index:
        """Returns the state behind one slot of one pair."""
        if self.successor is None:
            return slot
        return self.successor[slot, state, action if self.successor.shape[2] > 1 else 0]

    def spread(self, values: Values, state: Index | None = None) -> Float[Array, "K ..."]:
        """Returns `values` [S] at each slot: broadcastable to [K, S, A], or to [K, A] for one `state`."""
        if self.successor is None:
            return values[:, None, None] if state is None else values[:, None]
        index = self.successor if state is None else self.successor[:, state]
        return jnp.asarray(values).at[index].get(mode="promise_in_bounds", wrap_negative_indices=False)

    def expect(self, weights: BySlot, values: Values) -> Table:
        """Returns the sum over s' of weights(s, a, s') values(s'), as [S, A]."""
        if self.successor is not None:
            return (weights * self.spread(values)).sum(axis=0)
        return jax.lax.platform_dependent(weights, values, cpu=_product_by_rows, default=_product)

    def compact(self, dense: Shaped[Either, "*batch S A S"]) -> Shaped[Either, "*batch K S A"]:
        """Turns [..., S, A, S] into [..., K, S, A]."""
        if self.successor is None:
            return dense.swapaxes(-1, -2).swapaxes(-2, -3)
        states, actions = dense.shape[-3:-1]
        index = np.arange(states * actions).reshape(states, actions) * states + self.successor
        return dense.reshape(*dense.shape[:-3], -1).take(index, axis=-1, mode="clip")

    def expand(self, table: Shaped[Either, "*batch K S A"]) -> Shaped[Either, "*batch S A S"]:
        """Turns [..., K, S, A] into [..., S, A, S], with zeros outside the lists."""
        if self.successor is None:
            return table.swapaxes(-3, -2).swapaxes(-2, -1)
        *batch, _, states, actions = table.shape
        index = (..., np.arange(states)[:, None], np.arange(actions), self.successor)
        if not isinstance(table, np.ndarray):
            return jnp.zeros((*batch, states, actions, states), table.dtype).at[index].set(table)
        needed = table.nbytes // table.shape[-3] * states
        machine.require(needed, "a dense [S, A, S] array needs", "read the transitions with outcomes()")
        dense = np.zeros((*batch, states, actions, states), table.dtype)
        dense[index] = table
        return dense

    def find(self, state: np.ndarray, action: np.ndarray, arrival: np.ndarray) -> np.ndarray:
        """Returns the slot of each transition, or -1 where the lists lack it."""
        if self.successor is None:
            return arrival
        slots, states, lists = self.successor.shape
        keys = (np.arange(states * lists).reshape(states, lists) * states + self.successor).transpose(1, 2, 0).ravel()
        wanted = (state.astype(np.int64) * lists + action % lists) * states + arrival
        position = np.minimum(np.searchsorted(keys, wanted), len(keys) - 1)
        return np.where(keys[position] == wanted, position % slots, -1)


def _product(weights: BySlot, values: Values) -> Table:
    if weights.dtype == np.float64:
        # A caller's `vmap` with float64 off would turn a float64 matrix product into a float32 one.
        return (weights * values[:, None, None]).sum(axis=0)
    # At the default precision a GPU multiplies in TF32, whose error breaks optimism.
    return jnp.tensordot(values, weights, 1, precision=jax.lax.Precision.HIGHEST)


def _product_by_rows(weights: BySlot, values: Values) -> Table:
    # Inside a loop, XLA's own CPU product can be 15 times slower than this.
    zeros = jnp.zeros(weights.shape[1:], jnp.result_type(weights, values))
    unroll = 8 if len(values) > 400 else 1
    return jax.lax.scan(lambda total, row: (total + row[0] * row[1], None), zeros, (weights, values), unroll=unroll)[0]


def _padded_lists(keys: np.ndarray, slots: int, lists: int, states: int) -> np.ndarray:
    """Returns [K, S, lists] from `keys` (list * S + arrival). Short lists are filled with states that they lack."""
    row, arrival = np.divmod(keys, states)
    absent = np.ones((states * lists, slots), bool)
    absent[row[arrival < slots], arrival[arrival < slots]] = False
    missing = slots - np.bincount(row, minlength=states * lists)
    filled, filler = np.nonzero(absent & (absent.cumsum(axis=1) <= missing[:, None]))
    padded = np.sort(np.concatenate([keys, filled * states + filler])) % states
    return np.ascontiguousarray(padded.reshape(states, lists, slots).transpose(2, 0, 1), np.uint32)
