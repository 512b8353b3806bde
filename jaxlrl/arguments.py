"""Checks of users' values at the public boundary. Traced values pass: JAX has only their shapes."""

import difflib
import math
import numbers
from collections.abc import Iterable
from typing import Any, TypeAlias

import jax
import numpy as np

Array: TypeAlias = Any
"""A NumPy array, a JAX array or a tracer."""

SUM_TOLERANCE = 1e-4
"""Probabilities that sum to 1 within this are rescaled to sum to 1; others are refused."""


def is_traced(*trees: Any) -> bool:
    """Tells whether any value comes from an enclosing `jit`, `vmap` or `grad`."""
    return any(isinstance(leaf, jax.core.Tracer) for leaf in jax.tree.leaves(trees))


def numpy_for(*trees: Any) -> Any:
    """Returns `jax.numpy` if any value is traced, and else NumPy, which keeps float64."""
    return jax.numpy if is_traced(*trees) else np


def float_type() -> np.dtype:
    """Returns float32, or float64 when JAX has it on."""
    return np.dtype(jax.dtypes.canonicalize_dtype(np.float64))


def uses_float64() -> bool:
    """Tells whether JAX has float64 on, in this thread."""
    return float_type() == np.float64


def number(name: str, value: Any, low: float = -math.inf, high: float = math.inf, ends: str = "[]") -> Any:
    """Returns `value` as a float in an interval; `ends` says which ends belong to it, as in "[)"."""
    if is_traced(value):
        return value
    if np.ndim(value) != 0 or np.asarray(value).dtype.kind not in "fiu":
        raise TypeError(f"{name} must be a number, got {value!r}")
    value = float(value)
    above = value >= low if ends[0] == "[" else value > low
    below = value <= high if ends[1] == "]" else value < high
    if not (above and below):
        raise ValueError(f"{name} must lie in {ends[0]}{low:g}, {high:g}{ends[1]}, got {value!r}")
    return value


def integer(name: str, value: Any, low: int = 1, high: int = 2**31 - 1) -> int:
    """Returns `value` as an int between `low` and `high`, both included."""
    if isinstance(value, np.ndarray | jax.Array) and value.ndim == 0:
        value = value.item()
    if isinstance(value, bool) or not isinstance(value, numbers.Integral):
        raise TypeError(f"{name} must be a whole number, got {value!r}")
    if not low <= int(value) <= high:
        raise ValueError(f"{name} must be between {low} and {high}, got {value}")
    return int(value)


def flag(name: str, value: Any) -> bool:
    """Returns `value` if it is true or false, and not merely something that Python would read as one."""
    if not isinstance(value, bool | np.bool_):
        raise TypeError(f"{name} must be true or false, got {value!r}")
    return bool(value)


def discount(gamma: Any) -> Any:
    """Returns a discount factor: 1, or one that float32 can tell from 1."""
    gamma = number("gamma", gamma, 0, 1)
    if not is_traced(gamma) and 0.999999 < gamma < 1:
        raise ValueError(f"gamma must be at most 0.999999, or exactly 1, got {gamma!r}")
    return gamma


def require_discount(what: str, gamma: Any) -> None:
    """Refuses a gamma of 1 on behalf of `what`."""
    if not is_traced(gamma) and np.any(np.asarray(gamma) == 1):
        raise ValueError(f"{what} needs a discount, but gamma is 1; use a gamma below 1")


def reward_bounds(bounds: Any) -> tuple[float, float]:
    """Returns a finite range of rewards that holds 0, which is what a terminal state pays."""
    if not isinstance(bounds, tuple | list) or len(bounds) != 2:
        raise ValueError(f"reward_bounds must be a pair (lowest, highest), got {bounds!r}")
    return number("reward_bounds[0]", bounds[0], high=0, ends="(]"), number("reward_bounds[1]", bounds[1], 0, ends="[)")


def array(name: str, value: Any, *, finite: bool = True) -> Array:
    """Returns a float64 copy of `value` that holds no NaN and, if `finite`, no infinity."""
    if is_traced(value):
        return jax.numpy.asarray(value, float_type())
    try:
        result = np.asarray(value).astype(np.float64, casting="same_kind")
    except (TypeError, ValueError):
        raise ValueError(f"{name} must be a rectangular array of real numbers") from None
    bad = ~np.isfinite(result) if finite else np.isnan(result)
    if bad.any():
        index = first(bad)
        raise ValueError(f"{name} must be finite, but holds {result[index]} at index {index}")
    return result


def rewards(name: str, value: Any) -> Array:
    """Returns a float64 copy of rewards, which are finite but for -inf, the mark of a forbidden action."""
    result = array(name, value, finite=False)
    if not is_traced(result) and (bad := result == np.inf).any():
        raise ValueError(f"{name} must be finite, or -inf for a forbidden action, but holds inf at index {first(bad)}")
    return result


def distribution(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Returns probabilities of the given shape that sum to 1 along the last axis."""
    result = array(name, value)
    if result.shape != shape:
        raise ValueError(f"{name} must have shape {shape}, got {result.shape}")
    if is_traced(result):
        return result
    if (result < 0).any():
        raise ValueError(f"{name} holds the negative probability {result.min():g} at index {first(result < 0)}")
    total = result.sum(-1)
    if (bad := np.abs(total - 1) > SUM_TOLERANCE).any():
        where = f" in row {', '.join(map(str, first(bad)))}" if total.ndim else ""
        raise ValueError(f"{name} must sum to 1, got {total[first(bad)]:g}{where}")
    return result / total[..., None]


def mask(name: str, value: Any, shape: tuple[int, ...]) -> Array:
    """Returns a boolean copy of `value`, which must hold only booleans, zeros and ones."""
    if getattr(value, "dtype", None) == np.bool_ and value.shape == shape:
        return value if is_traced(value) else np.array(value)
    result = array(name, value)
    if result.shape != shape or not (is_traced(result) or ((result == 0) | (result == 1)).all()):
        raise ValueError(f"{name} must be a mask of true and false with shape {shape}, not a list of indices")
    return result.astype(bool)


def choice(name: str, value: Any, options: Iterable[str]) -> str:
    """Returns `value` if it is one of `options`."""
    options = list(options)
    if value not in options:
        raise ValueError(f"unknown {name} {value!r}; {suggestion(value, options)}")
    return value


def suggestion(word: Any, options: Iterable[str]) -> str:
    """Names the option nearest to a misspelt word, or lists them all."""
    options = list(options)
    nearest = difflib.get_close_matches(str(word).lower(), options, n=1)
    return f"did you mean {nearest[0]!r}?" if nearest else f"choose from {', '.join(options) or 'nothing'}"


def first(flags: np.ndarray) -> tuple[int, ...]:
    """Returns the index of the first true entry."""
    return tuple(int(i) for i in np.unravel_index(np.argmax(flags), flags.shape))
