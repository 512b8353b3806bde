"""Task distributions made from a function that draws one task."""

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.mdp import MDP
from jaxlrl.tasks import FreshTasks, Tasks

MAX_POOL = 100_000


def generator(seed: int) -> np.random.Generator:
    """Returns the generator from which a family draws."""
    return np.random.default_rng(arguments.integer("seed", seed, 0, 2**63 - 1))


def family(
    sample: Callable[[np.random.Generator], MDP], rng: np.random.Generator, pool_size: int | None, same_successors: bool
) -> Any:
    """Returns a pool of `pool_size` draws or, if that is None, `FreshTasks`."""
    if pool_size is None:
        return FreshTasks(functools.partial(_salted, sample, int(rng.integers(2**63))), same_successors=same_successors)
    return Tasks.from_mdps(sample(rng) for _ in range(arguments.integer("pool_size", pool_size, 1, MAX_POOL)))


def _salted(sample: Callable[[np.random.Generator], MDP], salt: int, rng: np.random.Generator) -> MDP:
    """Draws a task that depends on the family's seed as well as on the run's."""
    return sample(np.random.default_rng([salt, int(rng.integers(2**63))]))


def span(name: str, value: Any) -> tuple[float, float]:
    """Returns a range within [0, 1] to draw from, given its two ends or one number."""
    ends = [value, value] if np.ndim(value) == 0 else list(value)
    if len(ends) != 2 or arguments.number(name, ends[0], 0, 1) > arguments.number(name, ends[1], 0, 1):
        raise ValueError(f"{name} must be a number or a pair (lowest, highest), got {value!r}")
    return float(ends[0]), float(ends[1])
