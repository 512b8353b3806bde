"""Random numbers indexed by (seed, task, step), so that a run's draws depend on nothing else."""

import enum

import numpy as np

from jaxlrl.arguments import Array

_ROTATIONS = (13, 15, 26, 6, 17, 29, 16, 24)
_LAST = 2**32 - 1  # A threshold that no draw reaches.
_COUNTED = 32  # Up to this many outcomes, counting beats bisection.


class Stream(enum.IntEnum):
    """What a number is drawn for."""

    STEP = 0
    RESTART = 1
    FIRST_START = 2
    TASK = 3
    ALLOWED = 4


def threefry(key: tuple[Array, Array], counter: tuple[Array, Array]) -> tuple[Array, Array]:
    """Threefry-2x32 with 20 rounds, JAX's own generator, on NumPy or JAX arrays of uint32.

    JAX's version is a loop over arrays. Written out, it runs in registers beside the step that needs it.
    """
    keys = (*key, key[0] ^ key[1] ^ np.uint32(0x1BD11BDA))
    x, y = counter[0] + keys[0], counter[1] + keys[1]
    for turn in range(20):
        x, shift = x + y, _ROTATIONS[turn % 8]
        y = ((y << np.uint32(shift)) | (y >> np.uint32(32 - shift))) ^ x
        if turn % 4 == 3:
            injection = turn // 4 + 1
            x, y = x + keys[injection % 3], y + keys[(injection + 1) % 3] + np.uint32(injection)
    return x, y


def words(seed: Array, task: Array, time: Array, stream: Stream) -> tuple[Array, Array]:
    """Returns two independent uniform numbers of 32 bits. The arguments are uint32."""
    return threefry((seed, task), (time, np.uint32(stream)))


def uniform(word: Array) -> Array:
    """Returns a number from [0, 1), with 24 bits."""
    return (word >> np.uint32(8)).astype(np.int32).astype(np.float32) * np.float32(2**-24)


def thresholds(probability: np.ndarray) -> np.ndarray:
    """Returns cumulative sums along the last axis, as words for `pick`. None reaches past the last possible outcome."""
    cumulative = np.asarray(probability, np.float64).cumsum(axis=-1)
    scaled = np.minimum(np.rint(cumulative * 2**32), _LAST - 1)
    return np.where(cumulative < cumulative[..., -1:], scaled, _LAST).astype(np.uint32)


def pick(table: Array, row: tuple[Array, ...], draw: Array) -> Array:
    """Returns the outcome that the word `draw` selects from the thresholds `table[row]`."""
    outcomes, draw = table.shape[-1], _below_last(draw)
    if outcomes <= _COUNTED:
        return (table[row] <= draw).sum(dtype=np.uint32)
    low = np.uint32(0)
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


def _below_last(word: Array) -> Array:
    return word.clip(max=np.uint32(_LAST - 1))
