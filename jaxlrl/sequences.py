"""Where the tasks of a lifetime come from: the protocol, fresh draws and drift. A finite pool is `Tasks`."""

import abc
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Protocol, runtime_checkable

import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tasks import Tasks, as_pool, check_alike

_SMALL_DENSE = 2**16  # Up to this many numbers in a dense table, lists of a seed's own are not worth a call of its own.


@runtime_checkable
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
        """The finite pool from which every seed picks its tasks. None if each seed has tasks of its own."""

    def for_seed(self, seed: int, count: int) -> Tasks:
        """Returns the tasks that a lifetime of `count` can meet: the pool, or the seed's own in their order."""

    def renewed(self) -> "TaskSequence":
        """Returns the sequence with its example drawn again, since what a sampler reads may have changed."""


class _Drawn(abc.ABC):
    """Tasks that each seed draws for itself."""

    reward_bounds: tuple[float, float]
    same_successors: bool
    pool = None

    def for_seed(self, seed: int, count: int) -> Tasks:
        return self.draw(seed, count)

    def renewed(self: Any) -> TaskSequence:
        return dataclasses.replace(self)

    @abc.abstractmethod
    def _tasks(self, generators: Iterable[np.random.Generator]) -> Iterator[MDP]:
        """Yields a lifetime's tasks, one for each generator."""

    @abc.abstractmethod
    def _one_task(self, rng: np.random.Generator) -> MDP:
        """Returns a checked task that shows what the others are like."""

    def __post_init__(self) -> None:
        object.__setattr__(self, "reward_bounds", self.example.reward_bounds)

    @functools.cached_property
    def example(self) -> Tasks:
        """One draw, which fixes the sizes and gamma."""
        return Tasks.from_mdps([self._one_task(np.random.default_rng(0))], reward_bounds=self.reward_bounds)

    def draw(self, seed: int, count: int) -> Tasks:
        """Returns the first `count` tasks that a run with `seed` meets, in order."""
        first, count = self.example[0], arguments.integer("count", count)
        # The draws, and the pool that is made of them.
        needed = 2 * count * (first.probability.nbytes + first.payoff.nbytes)
        machine.require(needed, f"a lifetime of {count:,} such tasks needs", "use fewer or smaller tasks")
        mdps = list(self._tasks(np.random.default_rng([seed, task, 1]) for task in range(count)))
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
        return f"{type(self).__name__}(like {self.example[0]!r})"


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class FreshTasks(_Drawn):
    """A task distribution with no finite pool: every task of every seed is a new draw.

    Args:
        sample: returns an `MDP`, given a NumPy generator that must be its only source of randomness.
        reward_bounds: the range of all rewards. It cannot be read off a pool, and every draw is checked against it.
        same_successors: a promise, checked on every draw, that all tasks have the same possible transitions.
    """

    sample: Callable[[np.random.Generator], MDP]
    reward_bounds: tuple[float, float] = (0.0, 1.0)
    same_successors: bool = False

    def _tasks(self, generators: Iterable[np.random.Generator]) -> Iterator[MDP]:
        return map(self.sample, generators)

    def _one_task(self, rng: np.random.Generator) -> MDP:
        check_alike("the result of sample", mdp := self.sample(rng), mdp, "")
        return mdp


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class DriftingTasks(_Drawn):
    """Tasks that each follow from the one before. Every seed's tasks drift in their own way.

    Args:
        first: returns the parameters of the first task, given a NumPy generator. They may be any object.
        following: returns those of the next task, given the last one's and a generator. The generators must be the
            only source of randomness.
        build: returns the `MDP` of some parameters. Leave it out if the parameters are themselves the `MDP`.
        reward_bounds: the range of all rewards. Every task is checked against it.
        same_successors: as in `FreshTasks`.
    """

    first: Callable[[np.random.Generator], Any]
    following: Callable[[Any, np.random.Generator], Any]
    build: Callable[[Any], MDP] | None = None
    reward_bounds: tuple[float, float] = (0.0, 1.0)
    same_successors: bool = False

    def _tasks(self, generators: Iterable[np.random.Generator]) -> Iterator[MDP]:
        parameters = None
        for i, rng in enumerate(generators):
            parameters = self.following(parameters, rng) if i else self.first(rng)
            name = "following" if i else "first"
            if parameters is None:
                raise TypeError(f"{name} must return a task's parameters, but returned None")
            mdp = parameters if self.build is None else self.build(parameters)
            check_alike(
                f"with no build, the result of {name}" if self.build is None else "the result of build", mdp, mdp, ""
            )
            yield mdp

    def _one_task(self, rng: np.random.Generator) -> MDP:
        # The second task, so that the example depends on all three functions.
        return list(self._tasks([rng, rng]))[-1]


def as_sequence(tasks: Any) -> TaskSequence:
    """Returns a sequence of tasks as it is, and an MDP as a pool of one."""
    return tasks if isinstance(tasks, TaskSequence) else as_pool(tasks)
