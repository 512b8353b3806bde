"""Changes to a state, made in place. A change has the form of the state, less what stays as it is."""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, TypeVar

import jax
import jax.numpy as jnp
from jaxtyping import Array, ArrayLike

from jaxlrl.arrays import Flag, Index

State = TypeVar("State")
InRange = Sequence[tuple[Index, int]]
"""Indices, each with a size that it is known to lie below."""


class Put(NamedTuple):
    """A change of one entry or row of a table, which copies nothing: `table[at] = value`.

    Attributes:
        at: a tuple of indices. A negative one counts from the end; past the end, nothing is written.
        value: what the entry or row becomes.
    """

    at: tuple[ArrayLike, ...]
    value: Any


def fitted(state: State, changes: Any, in_range: InRange | None = ()) -> Any:
    """Returns `changes` with the types and shapes of what they replace, and with indices that lie within the tables.

    Args:
        in_range: the indices that need no check; None for all.
    """

    def fit(old: Array, change: Any) -> Any:
        at, value = change if isinstance(change, Put) else ((), change)
        new = jnp.asarray(value)
        if new.dtype.kind == "f" and old.dtype.kind != "f":
            raise TypeError(f"a change puts floats into a table of {old.dtype}; make init return floats there")
        new = jnp.broadcast_to(new.astype(old.dtype), old.shape[len(at) :])
        if not at:
            return new
        places, inside = zip(*(_place(i, size, in_range) for i, size in zip(at, old.shape, strict=False)), strict=True)
        checks = [check for check in inside if check is not None]
        return Put(places, jnp.where(jnp.stack(checks).all(), new, old[places]) if checks else new)

    return _each(fit, state, changes, whole=False)


def apply(state: State, changes: Any, live: Flag | bool = True) -> State:
    """Returns `state` with `fitted` changes made, or as it was if not `live`."""

    def changed(old: Array, change: Any) -> Array:
        if not isinstance(change, Put):
            return change if live is True else jnp.where(live, change, old)
        at, new = change.at, jnp.asarray(change.value)
        if live is True:
            return jax.lax.dynamic_update_slice(old, new[(None,) * len(at)], (*at, *[jnp.uint32(0)] * new.ndim))
        # A write past the end of a table is dropped.
        return old.at[jnp.where(live, at[0], len(old)), *at[1:]].set(new, mode="drop")

    return _each(changed, state, changes, whole=True)


def changed(state: State, changes: Any, live: Flag | bool = True) -> State:
    """Returns `state` with a part's changes made at once."""
    return apply(state, fitted(state, changes), live)


def no_changes(state: Any, like: Any) -> Any:
    """Returns changes to the same entries as `like`, which leave `state` as it is."""

    def same(old: Array, change: Any) -> Any:
        return Put((jnp.uint32(0),) * len(change.at), old[(0,) * len(change.at)]) if isinstance(change, Put) else old

    return _each(same, state, like, whole=False)


def _each(function: Callable[[Array, Any], Any], state: Any, changes: Any, whole: bool) -> Any:
    """Maps over the tables that change. With `whole`, the result has the others too."""
    if changes is None:
        return state if whole else None
    if isinstance(state, dict):
        if unknown := [name for name in changes if name not in state]:
            raise ValueError(f"a change names {unknown[0]!r}, but the state has only {', '.join(state)}")
        return (state if whole else {}) | {key: _each(function, state[key], x, whole) for key, x in changes.items()}
    if isinstance(state, tuple):
        found = (_each(function, *pair, whole) for pair in zip(state, changes, strict=True))
        return getattr(state, "_make", tuple)(found)
    return function(state, changes)


def _place(index: Any, size: int, in_range: InRange | None) -> tuple[Index, Flag | None]:
    """Returns an index within an axis and, unless that is certain, whether it was the one asked for."""
    if in_range is None or any(index is known and limit <= size for known, limit in in_range):
        return jnp.asarray(index).astype(jnp.uint32), None
    index = jnp.asarray(index)
    if index.dtype.kind not in "iub" or index.ndim:
        raise TypeError(f"each index of a Put must be one whole number, got {index.dtype}{list(index.shape)}")
    place = (jnp.where(index < 0, index + size, index) if index.dtype.kind == "i" else index).astype(jnp.uint32)
    return jnp.minimum(place, size - 1), place < size
