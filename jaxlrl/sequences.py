"""Where the tasks of a lifetime come from: the protocol, and fresh draws. A finite pool is `Tasks`."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any, Protocol

import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks, as_pool, check_alike

_SMALL_DENSE = 2**16  # Up to this many numbers in a dense table, lists of a seed's own are not worth a call of its own.


class TaskSequence(Protocol):
    """What is known of a lifetime's tasks before it begins. A part's `prepare` gets one."""

    @property
    def reward_bounds(self) -> tuple[Any, Any]:
        """The range of all rewards."""

    @property
    def example(self) -> Tasks:
        """Tasks with the sizes, the gamma and the grid of all."""

    @property
    def pool(self) -> Tasks | None:
        """The finite pool from which every seed picks its tasks. Without one, see `tasks_of`."""


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FreshTasks:
    """A task distribution with no finite pool: every task of every seed is a new draw.

    Args:
        sample: returns an `MDP`, given a NumPy generator that must be its only source of randomness.
        reward_bounds: the range of all rewards. It cannot be read off a pool, and every draw is checked against it.
        same_successors: a promise, checked on every draw, that all tasks have the same possible transitions.
    """

    sample: Callable[[np.random.Generator], MDP]
    reward_bounds: tuple[float, float] = (0.0, 1.0)
    same_successors: bool = False
    pool = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "reward_bounds", self.example.reward_bounds)

    @functools.cached_property
    def example(self) -> Tasks:
        """One draw, which fixes the sizes and gamma."""
        mdp = self.sample(np.random.default_rng(0))
        check_alike("the result of sample", mdp, mdp, "")
        return Tasks.from_mdps([mdp], reward_bounds=self.reward_bounds)

    def draw(self, seed: int, count: int) -> Tasks:
        """Returns the first `count` tasks that a run with `seed` meets, in order."""
        first, count = self.example[0], arguments.integer("count", count)
        # The draws, and the pool that is made of them.
        needed = 2 * count * (first.probability.nbytes + first.payoff.nbytes)
        machine.require(needed, f"a lifetime of {count:,} such tasks needs", "use fewer or smaller tasks")
        mdps = [self.sample(np.random.default_rng([seed, task, 1])) for task in range(count)]
        for i, mdp in enumerate(mdps):
            check_alike(f"task {i} of seed {seed}", mdp, first, "the first draw")
        return Tasks.from_mdps(self._laid_out(mdps), reward_bounds=self.reward_bounds)

    def _laid_out(self, mdps: list[MDP]) -> list[MDP]:
        """Seeds whose tasks have one layout share compiled calls, so the example's comes first."""
        example = self.example
        try:
            return [mdp.on(example.support) for mdp in mdps]
        except ValueError:
            if self.same_successors:
                raise
        small = example.num_states**2 * example.num_actions <= _SMALL_DENSE
        return [mdp.on(Support()) for mdp in mdps] if small else mdps

    def __repr__(self) -> str:
        return f"FreshTasks(like {self.example[0]!r})"


def as_sequence(tasks: Any) -> TaskSequence:
    """Returns a sequence of tasks as it is, and an MDP as a pool of one."""
    return tasks if hasattr(tasks, "pool") else as_pool(tasks)


def tasks_of(tasks: Any, seed: int, count: int) -> Tasks:
    """Returns the pool or, where there is none, the seed's own first `count` tasks from the sequence's `draw`."""
    return tasks.draw(seed, count) if tasks.pool is None else tasks.pool


def renewed(tasks: Any) -> Any:
    """Returns fresh tasks with their example drawn again, since what a sampler reads may have changed."""
    return dataclasses.replace(tasks) if isinstance(tasks, FreshTasks) else tasks
