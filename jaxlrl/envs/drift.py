"""Lets any family drift: the uniform numbers behind its random draws take a walk from task to task."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlrl.mdp import MDP


class Dials:
    """Stands in for a NumPy generator, and answers each draw from the next of some given numbers in [0, 1]."""

    def __init__(self, numbers: np.ndarray | None) -> None:
        """With no `numbers`, it only counts how many are `used`."""
        self.numbers, self.used = numbers, 0

    def uniform(self, low: float = 0.0, high: float = 1.0, size: Any = ()) -> Any:
        first, shape = self.used, np.broadcast_shapes(size)
        self.used += math.prod(shape)
        share = np.full(shape, 0.5) if self.numbers is None else self.numbers[first : self.used].reshape(shape)
        return low + (high - low) * share

    def integers(self, high: int, size: Any = ()) -> Any:
        return np.minimum(self.uniform(0, high, size), high - 1).astype(int)

    def dirichlet(self, alpha: np.ndarray, size: tuple[int, ...]) -> np.ndarray:
        if (alpha != 1).any():
            raise ValueError("only a uniform distribution can drift")
        weights = -np.log(self.uniform(size=(*size, len(alpha))).clip(1e-300, 1 - 1e-16))
        return weights / weights.sum(axis=-1, keepdims=True)


def count_numbers(sample: Callable[[Any], MDP]) -> int:
    """Returns how many numbers a task is drawn from, which must be the same for all."""
    sample(dials := Dials(None))
    return dials.used


def task_at(sample: Callable[[Any], MDP], numbers: np.ndarray) -> MDP:
    """Returns the task that `sample` makes of these numbers."""
    return sample(Dials(numbers))


def first_numbers(count: int, rng: np.random.Generator) -> np.ndarray:
    """Returns where a walk begins."""
    return rng.uniform(size=count)


def next_numbers(deviation: float, numbers: np.ndarray, rng: np.random.Generator) -> np.ndarray:
    """Takes a Gaussian step that is reflected at 0 and 1, so that uniform numbers stay uniform."""
    return 1 - np.abs((numbers + rng.normal(0, deviation, len(numbers))) % 2 - 1)
