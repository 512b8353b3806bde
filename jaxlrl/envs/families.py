"""Task distributions made from a function that draws one task."""

import functools
import itertools
from collections.abc import Callable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.envs import drift as drifting
from jaxlrl.mdp import MDP
from jaxlrl.sequences import DriftingTasks, FreshTasks
from jaxlrl.tables import OWN
from jaxlrl.tasks import Tasks

MAX_POOL = 100_000
_USUAL_POOL = 5  # The default of every family that can drift.
_COPIES = 2
"""While a pool is stacked, each task is held on its own too."""


def generator(seed: int) -> np.random.Generator:
    """Returns the generator from which a family draws."""
    return np.random.default_rng(arguments.integer("seed", seed, 0, 2**63 - 1))


def family(
    sample: Callable[[np.random.Generator], MDP],
    rng: np.random.Generator,
    pool_size: int | None,
    same_successors: bool,
    reward_bounds: tuple[float, float] = (0.0, 1.0),
    drift: float | None = None,
) -> Any:
    """Returns a pool of `pool_size` draws; `FreshTasks` if that is None; or with a `drift`, `DriftingTasks`.

    Args:
        reward_bounds: those of tasks that have no pool.
        drift: the deviation of each draw's step from task to task, as a share of its range.
    """
    if drift is not None:
        if pool_size not in (None, _USUAL_POOL):
            raise ValueError(f"tasks that drift have no pool; leave out pool_size={pool_size!r}")
        walk = functools.partial(drifting.next_numbers, arguments.number("drift", drift, 0, 1))
        begin = functools.partial(drifting.first_numbers, drifting.count_numbers(sample))
        first, following = (functools.partial(_salted, draw, int(rng.integers(2**63))) for draw in (begin, walk))
        return DriftingTasks(
            first, following, functools.partial(drifting.task_at, sample), reward_bounds, same_successors
        )
    if pool_size is None:
        return FreshTasks(functools.partial(_salted, sample, int(rng.integers(2**63))), reward_bounds, same_successors)
    count = arguments.integer("pool_size", pool_size, 1, MAX_POOL)
    return pool((sample(rng) for _ in range(count)), count, "lower pool_size, or draw fresh tasks with pool_size=None")


def pool(mdps: Iterator[MDP], count: int, remedy: str, **options: Any) -> Tasks:
    """Pools `count` tasks that are yet to be built, or refuses after the first if they cannot all fit."""
    first = next(mdps)
    size = sum(table.nbytes for table in jax.tree.leaves(first.arrays(OWN)))
    machine.require(_COPIES * count * size, f"building {count:,} tasks of {first.num_states:,} states needs", remedy)
    return Tasks.from_mdps(itertools.chain([first], mdps), **options)


def _salted(draw: Callable[..., Any], salt: int, *args: Any) -> Any:
    """Calls `draw`, whose last argument is a generator, with one that depends on the family's seed as well."""
    return draw(*args[:-1], np.random.default_rng([salt, int(args[-1].integers(2**63))]))


def span(name: str, value: Any, top: float = 1.0) -> tuple[float, float]:
    """Returns a range within [0, `top`] to draw from, given its two ends or one number."""
    ends = [value, value] if np.ndim(value) == 0 else list(value)
    if len(ends) != 2 or arguments.number(name, ends[0], 0, top) > arguments.number(name, ends[1], 0, top):
        raise ValueError(f"{name} must be a number or a pair (lowest, highest), got {value!r}")
    return float(ends[0]), float(ends[1])
