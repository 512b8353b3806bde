"""A finite pool of tasks."""

import dataclasses
import functools
import operator
from collections.abc import Iterable, Iterator
from typing import Any

import jax
import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array
from jaxlrl.dp.support import Support
from jaxlrl.mdp import MDP
from jaxlrl.tables import OWN, SHARED, Tables

_AT_ONCE = 64  # Tasks whose transitions are listed together, while their shared successors are found.


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=[*SHARED, *OWN, "probabilities"],
    meta_fields=["grid", "given_bounds"],
)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tasks(Tables):
    """A finite task distribution. Its arrays are those of `MDP` behind a leading axis M; `tasks[i]` is an `MDP`."""

    probabilities: Array
    """[M] chance of drawing each task."""
    given_bounds: tuple[float, float] | None = None

    @staticmethod
    def from_mdps(
        mdps: Iterable[MDP], probabilities: Any = None, *, reward_bounds: tuple[float, float] | None = None
    ) -> "Tasks":
        """Pools MDPs with the same states, actions and gamma.

        Args:
            mdps: the tasks.
            probabilities: the chance of drawing each; uniform by default.
            reward_bounds: the range that agents assume for rewards, in place of the default of `reward_bounds`.
        """
        mdps = list(mdps)
        if not mdps:
            raise ValueError("mdps is empty; a pool needs at least one task")
        for i, mdp in enumerate(mdps):
            check_alike(f"task {i}", mdp, mdps[0], "task 0")
        chances = np.full(len(mdps), 1 / len(mdps)) if probabilities is None else probabilities
        chances = arguments.distribution("probabilities (one for each task)", chances, (len(mdps),))
        chances.flags.writeable = False
        bounds = None if reward_bounds is None else _checked_bounds(reward_bounds, mdps)
        return _stack(mdps, _shared_support(mdps), chances, bounds)

    @property
    def reward_bounds(self) -> tuple[Any, Any]:
        """The given bounds, or those that an MDP with all these rewards would have."""
        return self.given_bounds or super().reward_bounds

    @property
    def pool(self) -> "Tasks":
        """As a `TaskSequence`, a pool is its own pool and its own example."""
        return self

    example = pool

    def for_seed(self, seed: int, count: int) -> "Tasks":
        """Every seed picks from the whole pool."""
        return self

    def renewed(self) -> "Tasks":
        """A pool never changes."""
        return self

    def __len__(self) -> int:
        return len(self.probability)

    def __getitem__(self, index: int) -> MDP:
        if not -len(self) <= (i := operator.index(index)) < len(self):
            raise IndexError(f"task index {i} lies outside the pool of {len(self)} tasks")
        return MDP(**self.arrays(SHARED), **jax.tree.map(lambda table: table[i, ...], self.arrays(OWN)), grid=self.grid)

    def __iter__(self) -> Iterator[MDP]:
        return (self[i] for i in range(len(self)))

    def __repr__(self) -> str:
        return f"Tasks({len(self)} tasks, {self._summary()})"


def as_pool(tasks: Any) -> Tasks:
    """Returns a pool as it is, and an MDP as a pool of one."""
    if isinstance(tasks, Tasks):
        return tasks
    if hasattr(tasks, "draw"):
        raise TypeError("this needs a finite pool of tasks; draw one with tasks.draw(seed, count)")
    if not isinstance(tasks, MDP):
        raise TypeError(f"expected an MDP or Tasks, got {type(tasks).__name__}; see MDP.from_arrays, Tasks.from_mdps")
    if "pool" not in tasks.cache:
        tables = jax.tree.map(lambda table: table[None], tasks.arrays(OWN))
        pool = Tasks(**tasks.arrays(SHARED), **tables, grid=tasks.grid, probabilities=np.ones(1))
        if arguments.is_traced(pool):
            return pool
        tasks.cache["pool"] = pool
    return tasks.cache["pool"]


def check_alike(name: str, mdp: Any, first: MDP, first_name: str) -> None:
    """Refuses a task that cannot share a lifetime with `first`."""
    if not isinstance(mdp, MDP):
        raise TypeError(f"{name} must be an MDP, got {type(mdp).__name__}")
    sizes, expected = (mdp.num_states, mdp.num_actions), (first.num_states, first.num_actions)
    if sizes != expected:
        raise ValueError(f"{name} has (states, actions) = {sizes}, but {first_name} has {expected}")
    if mdp.discounted != first.discounted or not (
        arguments.is_traced(mdp.gamma, first.gamma) or mdp.gamma == first.gamma
    ):
        raise ValueError(f"{name} has gamma {mdp.gamma}, but {first_name} has {first.gamma}")


def _checked_bounds(bounds: tuple[float, float], mdps: list[MDP]) -> tuple[float, float]:
    low, high = arguments.reward_bounds(bounds)
    for i, mdp in enumerate(mdps):
        if mdp.paid.min() < low or mdp.paid.max() > high:
            paid = f"from {mdp.paid.min():g} to {mdp.paid.max():g}"
            raise ValueError(f"task {i} pays {paid}, outside reward_bounds=({low:g}, {high:g}); widen them")
    return low, high


def _shared_support(mdps: list[MDP]) -> Support:
    if arguments.is_traced(mdps) or any(mdp.support.successor is None for mdp in mdps):
        return Support()
    if all(mdp.support.same_as(mdps[0].support) for mdp in mdps):
        return mdps[0].support
    shape, possible = (mdps[0].num_states, mdps[0].num_actions, mdps[0].num_states), np.zeros(0, np.int64)
    for first in range(0, len(mdps), _AT_ONCE):
        listed = (np.ravel_multi_index(mdp.outcomes(stored=True)[:3], shape) for mdp in mdps[first : first + _AT_ONCE])
        possible = np.unique(np.concatenate([possible, *listed]))
    state, action, arrival = np.unravel_index(possible, shape)
    return Support.covering(state, action, arrival, shape[:2])


def _stack(mdps: list[MDP], support: Support, probabilities: Array, bounds: tuple[float, float] | None) -> Tasks:
    numpy, first, forbidding = arguments.numpy_for(mdps), mdps[0], any(mdp.allowed is not None for mdp in mdps)
    prizes, paying = max(mdp.num_prizes for mdp in mdps), any(len(mdp.payoff) > 1 for mdp in mdps)
    noisy = any(mdp.noise is not None for mdp in mdps)
    table = 8 * len(mdps) * support.slots(first.num_states) * first.num_states * first.num_actions
    needed = table * (1 + paying + 2 * prizes * (prizes > 1))
    machine.require(needed, f"a pool of {len(mdps):,} such tasks needs", "use fewer or smaller tasks")

    def tables(mdp: MDP) -> dict[str, Any]:
        mdp = mdp.on(support)
        payoff = numpy.broadcast_to(mdp.payoff, mdp.probability.shape) if paying else mdp.payoff
        allowed, lottery = mdp.available if forbidding else None, mdp.prizes(prizes) if prizes > 1 else None
        noise = np.zeros(()) if noisy and mdp.noise is None else mdp.noise
        return mdp.arrays(OWN) | {"payoff": payoff, "allowed": allowed, "lottery": lottery, "noise": noise}

    if numpy is np:
        # One task at a time, so that no second copy of the pool is held.
        stacked = jax.tree.map(lambda x: np.empty((len(mdps), *x.shape), x.dtype), tables(first))
        for i, mdp in enumerate(mdps):
            jax.tree.map(lambda whole, x, i=i: np.copyto(whole[i, ...], x), stacked, tables(mdp))
    else:
        stacked = jax.tree.map(lambda *x: numpy.stack(x), *map(tables, mdps))
    grid = first.grid if all(mdp.grid == first.grid for mdp in mdps) else None
    shared: dict[str, Any] = first.arrays(SHARED) | {"support": support}
    return Tasks(**shared, **stacked, grid=grid, probabilities=probabilities, given_bounds=bounds)
