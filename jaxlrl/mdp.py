"""One Markov decision process: built from dense arrays, checked once, and kept as successor lists."""

import bisect
import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np

from jaxlrl import arguments
from jaxlrl.arguments import Array
from jaxlrl.dp.model import check_rows
from jaxlrl.dp.support import Support

MAX_REWARD = 1e15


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


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Tables:
    """The arrays of one MDP or, behind a leading axis M, of a pool. A terminal state loops on itself and pays 0."""

    support: Support
    probability: Array
    """[K, S, A]"""
    payoff: Array
    """The reward of each transition: [K, S, A], or [1, S, A] if it does not depend on the next state."""
    start: Array
    """[S] distribution"""
    terminal: Array
    """[S] mask"""
    gamma: Any
    grid: Grid | None

    def __post_init__(self) -> None:
        for table in (self.support.successor, self.probability, self.payoff, self.start, self.terminal):
            if isinstance(table, np.ndarray):
                table.flags.writeable = False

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
    def rewards(self) -> Array:
        """[S, A] mean rewards."""
        if self.payoff.shape[-3] == 1:
            return self.payoff[..., 0, :, :]
        return (self.probability * self.payoff).sum(axis=-3)

    @property
    def transition_rewards(self) -> Array:
        """[S, A, S] reward of each possible transition."""
        return self.support.expand(self.payoff * (self.probability > 0))

    @property
    def reward_bounds(self) -> tuple[Any, Any]:
        """[0, 1] if all rewards lie there, else the smallest interval that holds them and 0."""
        numpy = jnp if arguments.is_traced(self.payoff) else np
        low, high = numpy.minimum(self.payoff.min(), 0), numpy.maximum(self.payoff.max(), 0)
        return low, numpy.where((low == 0) & (high <= 1), 1.0, high)[()]

    @property
    def value_bounds(self) -> tuple[Any, Any]:
        """Vmin and Vmax."""
        low, high = self.reward_bounds
        return low / (1 - self.gamma), high / (1 - self.gamma)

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
        sizes = f"{self.num_states} states, {self.num_actions} actions"
        return f"{sizes}, gamma {np.mean(self.gamma):g}, rewards in [{low:g}, {high:g}]{terminal}{grid}"


@functools.partial(
    jax.tree_util.register_dataclass,
    data_fields=["support", "probability", "payoff", "start", "terminal", "gamma"],
    meta_fields=["grid"],
)
@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class MDP(Tables):
    """A finite MDP. Build one with `MDP.from_arrays`; it is frozen, and a JAX pytree."""

    @staticmethod
    def from_arrays(
        transitions: Any,
        rewards: Any,
        gamma: float = 0.9,
        start: Any = 0,
        terminal: Any = None,
        layout: str = "state-first",
    ) -> "MDP":
        """Builds an MDP from dense arrays. Under `jit` or `vmap`, only their shapes are checked.

        Args:
            transitions: [S, A, S] probabilities. Rows of terminal states are ignored.
            rewards: [S, A], or [S, A, S] if the reward depends on the next state.
            gamma: the discount factor.
            start: a state, or an [S] distribution.
            terminal: [S] mask of the states that end an episode.
            layout: "action-first" reads three-axis arrays as [A, S, S]. Two-axis rewards stay [S, A].
        """
        transitions, rewards = _state_first(transitions, rewards, layout)
        states = len(transitions)
        start, terminal = _ends(start, terminal, states)
        traced = arguments.is_traced(transitions, rewards, start, terminal)
        numpy = jnp if traced else np
        if not traced:
            check_rows(transitions.sum(-1), transitions.min(-1), ~terminal[:, None])
        ends = terminal[:, None, None]
        transitions = numpy.where(ends, numpy.eye(states)[:, None], transitions)
        transitions /= transitions.sum(-1, keepdims=True)
        support = Support() if traced else Support.of(transitions > 0)
        if rewards.ndim == 3:
            payoff = support.compact(numpy.where(ends | (transitions == 0), 0.0, rewards))
        else:
            payoff = numpy.where(terminal[:, None], 0.0, rewards)[None]
        return _assemble(support, support.compact(transitions), payoff, start, terminal, gamma, None)

    @staticmethod
    def from_successors(
        successors: Any,
        probabilities: Any,
        rewards: Any,
        gamma: float = 0.9,
        start: Any = 0,
        terminal: Any = None,
        grid: Grid | None = None,
    ) -> "MDP":
        """Builds an MDP from lists of outcomes, for state spaces too large for [S, A, S] arrays.

        `successors` is [S, A, K]; `probabilities` and `rewards` broadcast to it, or are [S, A]. Where a list names a
        state twice, the probabilities add up and the rewards are averaged.
        """
        successors = np.asarray(successors)
        if successors.ndim != 3 or successors.dtype.kind not in "iu" or successors.size == 0:
            raise ValueError(f"successors must be an [S, A, K] array of states, got shape {successors.shape}")
        states, actions, _ = successors.shape
        if (bad := (successors < 0) | (successors >= states)).any():
            raise ValueError(f"successors holds state {successors[arguments.first(bad)]}, but there are {states}")
        start, terminal = _ends(start, terminal, states)
        chance = _by_outcome("probabilities", probabilities, successors.shape)
        check_rows(chance.sum(-1), chance.min(-1), ~terminal[:, None])
        ends = terminal[:, None, None]
        chance = np.where(ends, 1.0, chance)
        chance /= chance.sum(-1, keepdims=True)
        paid = np.where(ends, 0.0, _by_outcome("rewards", rewards, successors.shape))
        state, action, _ = used = np.nonzero(chance)
        arrival = np.where(terminal[state], state, successors[used]).astype(np.int64)
        support = Support.covering(state, action, arrival, (states, actions))
        probability, payoff = np.zeros((2, support.slots(states), states, actions))
        index = (support.find(state, action, arrival), state, action)
        np.add.at(probability, index, chance[used])
        payoff[index] = paid[used]
        np.add.at(payoff, index, chance[used] / probability[index] * (paid[used] - payoff[index]))
        return _assemble(support, probability, payoff, start, terminal, gamma, grid)

    def outcomes(self) -> tuple[np.ndarray, ...]:
        """Returns the state, action, next state, probability and reward of each possible transition."""
        probability = np.asarray(self.probability)
        _, state, action = index = np.nonzero(probability)
        arrival = np.broadcast_to(self.support.arrivals(self.num_states), probability.shape)[index].astype(np.int64)
        return state, action, arrival, probability[index], np.broadcast_to(self.payoff, probability.shape)[index]

    def on(self, support: Support) -> "MDP":
        """Returns the same MDP over other successor lists, which must hold all its transitions."""
        if self.support.same_as(support):
            return self
        if support.successor is None:
            payoff = self.payoff if len(self.payoff) == 1 else support.compact(self.transition_rewards)
            probability = support.compact(self.transitions)
            return dataclasses.replace(self, support=support, probability=probability, payoff=payoff)
        state, action, arrival, chance, paid = self.outcomes()
        slot = support.find(state, action, arrival)
        if (slot < 0).any():
            i = np.argmin(slot)
            raise ValueError(f"state {state[i]}, action {action[i]} leads to {arrival[i]}, outside the successor lists")
        probability, payoff = np.zeros((2, support.slots(self.num_states), *self.probability.shape[1:]))
        probability[slot, state, action], payoff[slot, state, action] = chance, paid
        payoff = self.payoff if len(self.payoff) == 1 else payoff
        return dataclasses.replace(self, support=support, probability=probability, payoff=payoff)

    def __repr__(self) -> str:
        return f"MDP({self._summary()})"


def _assemble(
    support: Support, probability: Array, payoff: Array, start: Array, terminal: Array, gamma: Any, grid: Grid | None
) -> MDP:
    if not arguments.is_traced(probability, payoff):
        probability, payoff = np.ascontiguousarray(probability), np.ascontiguousarray(payoff)
        if (largest := np.abs(payoff).max()) > MAX_REWARD:
            raise ValueError(f"rewards must be at most {MAX_REWARD:g} in size, got {largest:g}; rescale them")
    return MDP(support, probability, payoff, start, terminal, arguments.discount(gamma), grid)


def _state_first(transitions: Any, rewards: Any, layout: str) -> tuple[Array, Array]:
    """Returns transitions as [S, A, S] and rewards as [S, A] or [S, A, S]."""
    transitions, rewards = arguments.array("transitions", transitions), arguments.array("rewards", rewards)
    given = transitions.shape
    if len(given) != 3 or 0 in given:
        raise ValueError(f"transitions must have three axes, [S, A, S], got shape {given}")
    if arguments.choice("layout", layout, ("state-first", "action-first")) == "action-first":
        transitions = transitions.swapaxes(0, 1)
        rewards = rewards.swapaxes(0, 1) if rewards.ndim == 3 else rewards
    states, actions, arrivals = transitions.shape
    if states != arrivals:
        other = "state-first" if layout == "action-first" else "action-first"
        hint = f'; pass layout="{other}" if that is their order' if actions == arrivals else ""
        raise ValueError(f"transitions of shape {given} do not fit the layout {layout}{hint}")
    if rewards.shape not in ((states, actions), (states, actions, states)):
        raise ValueError(f"rewards must have shape {(states, actions)} or {given}, got {rewards.shape}")
    return transitions, rewards


def _by_outcome(name: str, value: Any, shape: tuple[int, ...]) -> np.ndarray:
    table = arguments.array(name, value)
    try:
        return np.broadcast_to(table[..., None] if table.ndim == 2 else table, shape)
    except ValueError:
        raise ValueError(f"{name} of shape {table.shape} do not fit successors of shape {shape}") from None


def _ends(start: Any, terminal: Any, states: int) -> tuple[Array, Array]:
    """Returns the start distribution and the terminal mask."""
    terminal = np.zeros(states, bool) if terminal is None else arguments.mask("terminal", terminal, (states,))
    if np.ndim(start) > 0:
        return arguments.distribution("start", start, (states,)), terminal
    if not arguments.is_traced(start):
        start = arguments.integer("start", start, 0, states - 1)
    return (start == np.arange(states)) * 1.0, terminal
