"""Random numbers indexed by (seed, task, step), so that a run's draws depend on nothing else."""

import enum
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import UInt32

from jaxlrl.arrays import AnyArray, Index, Scalar, Word
from jaxlrl.sampling import normal, threefry, uniform

_LAST = 2**32 - 1  # A threshold that no draw reaches.
_COUNTED = 32  # Up to this many outcomes, counting beats bisection.


class Stream(enum.IntEnum):
    """What a number is drawn for."""

    STEP = 0
    RESTART = 1
    FIRST_START = 2
    TASK = 3
    ALLOWED = 4
    NOISE = 5


class Draws(NamedTuple):
    """The random numbers of a step or, along a leading axis, of many. Those that a world has no use for are None."""

    action: Scalar
    move: Word
    start: Word | None
    """For the start of the next episode."""
    instead: Scalar | None
    """For an action in place of a forbidden one."""
    noise: Scalar | None
    """Standard normal."""

    @staticmethod
    def of(seed: Index, task: Index, times: Word, start: bool, instead: bool, noise: bool) -> "Draws":
        action, move = words(seed, task, times, Stream.STEP)
        return Draws(
            uniform(action),
            move,
            words(seed, task, times, Stream.RESTART)[0] if start else None,
            uniform(words(seed, task, times, Stream.ALLOWED)[0]) if instead else None,
            normal(words(seed, task, times, Stream.NOISE)[0]) if noise else None,
        )

    def entry(self, i: Index | int) -> "Draws":
        return jax.tree.map(lambda draws: jax.lax.dynamic_index_in_dim(draws, i, keepdims=False), self)


def first_start(seed: Index, task: Index) -> Word:
    """Returns the draw of a task's first state."""
    return words(seed, task, jax.numpy.uint32(0), Stream.FIRST_START)[0]


def words(seed: Any, task: Any, time: Any, stream: Stream) -> tuple[Word, Word]:
    """Returns two independent uniform numbers of 32 bits. The arguments are uint32."""
    return threefry((seed, task), (time, np.uint32(stream)))


def thresholds(probability: np.ndarray) -> np.ndarray:
    """Returns cumulative sums along the last axis, as words for `pick`. None reaches past the last possible outcome."""
    cumulative = np.asarray(probability, np.float64).cumsum(axis=-1)
    scaled = np.minimum(np.rint(cumulative * 2**32), _LAST - 1)
    return np.where(cumulative < cumulative[..., -1:], scaled, _LAST).astype(np.uint32)


def pick(table: UInt32[AnyArray, "... outcomes"], row: tuple[Index, ...], draw: Word) -> Index:
    """Returns the outcome that the word `draw` selects from the thresholds `table[row]`."""
    outcomes, draw = table.shape[-1], _below_last(draw)
    if outcomes <= _COUNTED:
        return (table[row] <= draw).sum(dtype=np.uint32)
    low: Any = np.uint32(0)
    while outcomes > 1:
        half = outcomes // 2
        low += (table[(*row, low + np.uint32(half - 1))] <= draw) * np.uint32(half)
        outcomes -= half
    return low


def task_order(seeds: np.ndarray, count: int, probabilities: np.ndarray) -> np.ndarray:
    """Returns [seed, task] indices into a pool. A longer lifetime begins with the same tasks."""
    seed, task = np.meshgrid(seeds.astype(np.uint32), np.arange(count, dtype=np.uint32), indexing="ij")
    draw = _below_last(words(seed, task, np.zeros_like(seed), Stream.TASK)[0])
    return np.asarray(np.searchsorted(thresholds(probabilities), draw, side="right"))


def _below_last(word: Word) -> Word:
    return word.clip(max=np.uint32(_LAST - 1))
