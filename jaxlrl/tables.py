"""The arrays that one MDP and a pool of tasks have in common."""

import bisect
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp.horizon import for_ever
from jaxlrl.dp.support import Support

SHARED = ("support", "gamma", "complement")
"""The arrays of `Tables` that the tasks of a pool share."""
OWN = ("probability", "payoff", "start", "terminal", "allowed", "lottery", "noise")
"""Those that have a leading axis M in a pool."""


class Grid(NamedTuple):
    """Where the states of a grid world lie. Cells are (x, y), from (1, 1) at the bottom left."""

    width: int
    height: int
    cells: tuple[tuple[int, int], ...]
    """The cell of each state, row by row from the bottom. The other cells are walls."""
    moves: tuple[tuple[int, int], ...]
    """The (dx, dy) of each action."""

    def state(self, cell: tuple[int, int]) -> int:
        """Returns the state at `cell`."""
        state = bisect.bisect_left(self.cells, tuple(cell)[::-1], key=lambda other: other[::-1])
        if self.cells[state : state + 1] != (tuple(cell),):
            raise ValueError(f"cell {tuple(cell)} is a wall or lies outside the {self.width} x {self.height} grid")
        return state


class Lottery(NamedTuple):
    """The J rewards that each transition can pay, and their chances given that transition. Both are [J, K, S, A]."""

    chance: Array
    reward: Array


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tables:
    """The arrays of one MDP or, behind a leading axis M, of a pool.

    A terminal state loops on itself and pays 0. A forbidden action is stored as a copy of its state's first allowed
    one. That changes no state's value, so the solvers need not know of it.
    """

    support: Support
    probability: Array
    """[K, S, A]"""
    payoff: Array
    """The mean reward of each transition: [K, S, A], or [1, S, A] if it does not depend on the next state."""
    start: Array
    """[S] distribution"""
    terminal: Array
    """[S] mask"""
    allowed: Array | None
    """[S, A] mask, or None if no action is forbidden."""
    lottery: Lottery | None
    """None if each transition always pays its `payoff`."""
    noise: Array | None
    """[] deviation of the Gaussian noise on the reward of each step from a state that is not terminal, or None."""
    gamma: Any
    complement: Any
    """1 - gamma, or None if gamma is 1. Inside `jit`, gamma is rounded and traced, and no longer tells either."""
    grid: Grid | None

    def __post_init__(self) -> None:
        if isinstance(self.gamma, float):
            object.__setattr__(self, "complement", None if self.gamma == 1 else 1 - self.gamma)
        for table in jax.tree.leaves((self.support, self.arrays(OWN))):
            if isinstance(table, np.ndarray):
                table.flags.writeable = False

    def arrays(self, names: tuple[str, ...]) -> dict[str, Any]:
        """Returns some of the fields by name."""
        return {name: getattr(self, name) for name in names}

    @property
    def discounted(self) -> bool:
        """Whether gamma is below 1. A gamma that was traced when the tables were built counts as that."""
        return self.complement is not None

    def require_discount(self, what: str) -> None:
        """Refuses a gamma of 1 on behalf of `what`."""
        arguments.require_discount(what, self.gamma if self.discounted else 1)

    @property
    def num_states(self) -> int:
        return self.probability.shape[-2]

    @property
    def num_actions(self) -> int:
        return self.probability.shape[-1]

    @property
    def transitions(self) -> Array:
        """[S, A, S] probabilities."""
        return self.support.expand(self.probability)

    @property
    def available(self) -> Array:
        """[S, A] mask of the actions that may be taken."""
        return np.ones((*self.terminal.shape, self.num_actions), bool) if self.allowed is None else self.allowed

    @property
    def mean_payoff(self) -> Array:
        """[S, A] mean rewards as stored, and so finite."""
        if self.payoff.shape[-3] == 1:
            return self.payoff[..., 0, :, :]
        return (self.probability * self.payoff).sum(axis=-3)

    @property
    def rewards(self) -> Array:
        """[S, A] mean rewards; -inf where the action is forbidden."""
        return forbid(self.mean_payoff, self.allowed)

    @property
    def transition_rewards(self) -> Array:
        """[S, A, S] mean reward of each possible transition; -inf where the action is forbidden."""
        dense = self.support.expand(self.payoff * (self.probability > 0))
        return forbid(dense, None if self.allowed is None else self.allowed[..., None])

    @property
    def paid(self) -> Array:
        """An array that holds every reward that a step can pay, before Gaussian noise."""
        return self.payoff if self.lottery is None else self.lottery.reward

    def prizes(self, count: int = 1) -> Lottery:
        """Returns the lottery, also where there is none, with at least `count` rewards for each transition."""
        certain = Lottery(np.ones((1, 1, 1, 1)), self.payoff[..., None, :, :, :])
        padding = [(0, 0)] * (self.probability.ndim - 3) + [(0, max(count - self.num_prizes, 0))] + [(0, 0)] * 3
        shape = (*self.probability.shape[:-3], self.num_prizes, *self.probability.shape[-3:])
        numpy = arguments.numpy_for(self)
        return Lottery(*(numpy.pad(numpy.broadcast_to(x, shape), padding) for x in self.lottery or certain))

    @property
    def num_prizes(self) -> int:
        """J of the lottery."""
        return 1 if self.lottery is None else self.lottery.chance.shape[-4]

    def choices(self, prizes: int = 1) -> tuple[Array, Array]:
        """Returns the chance and the reward of all that a step can draw, [K * J, S, A]. Choice c has the slot c // J.

        With no lottery, these are `probability` and `payoff`.
        """
        if max(prizes, self.num_prizes) == 1:
            return self.probability, self.payoff
        chance, reward = self.prizes(prizes)
        shape = (*self.probability.shape[:-3], -1, *self.probability.shape[-2:])
        joint = chance * self.probability[..., None, :, :, :]
        return joint.swapaxes(-4, -3).reshape(shape), reward.swapaxes(-4, -3).reshape(shape)

    @property
    def reward_bounds(self) -> tuple[Any, Any]:
        """[0, 1] if all rewards lie there and one is at least 0.1, else the least interval that holds them and 0."""
        numpy = arguments.numpy_for(self.paid)
        low, high = numpy.minimum(self.paid.min(), 0), numpy.maximum(self.paid.max(), 0)
        return low, numpy.where((low == 0) & (high <= 1) & ((high >= 0.1) | (high == 0)), 1.0, high)[()]

    @property
    def value_bounds(self) -> tuple[Any, Any]:
        """Vmin and Vmax."""
        self.require_discount("value_bounds")
        low, high = self.reward_bounds
        return for_ever(low, self.gamma), for_ever(high, self.gamma)

    @functools.cached_property
    def cache(self) -> dict[Any, Any]:
        """Forms of these tables that are dear to derive."""
        return {}

    def __getstate__(self) -> dict[str, Any]:
        return {name: value for name, value in vars(self).items() if name != "cache"}

    def _summary(self) -> str:
        if not isinstance(self.probability, np.ndarray | jax.Array) or arguments.is_traced(self):
            return "traced"
        low, high = self.reward_bounds
        grid = f", {self.grid.width} x {self.grid.height} grid" if self.grid else ""
        terminal = ", with terminal states" if self.terminal.any() else ""
        forbidden = "" if self.allowed is None else " (some forbidden)"
        sizes = f"{self.num_states} states, {self.num_actions} actions{forbidden}"
        noise = "" if self.noise is None or not self.noise.any() else f" with noise {self.noise.max():g}"
        return f"{sizes}, gamma {np.mean(self.gamma):g}, rewards in [{low:g}, {high:g}]{noise}{terminal}{grid}"


def forbid(table: Array, allowed: Array | None, value: Array = -np.inf) -> Array:
    """Returns `table` with `value` at the pairs that are not `allowed`. None allows all."""
    if allowed is None:
        return table
    on_host = isinstance(table, np.ndarray) and not arguments.is_traced(allowed, value)
    return (np if on_host else jax.numpy).where(allowed, table, value)
