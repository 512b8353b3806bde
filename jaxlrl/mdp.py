"""One Markov decision process: built from dense arrays, checked once, and kept as successor lists."""

import dataclasses
import functools
from typing import Any

import jax
import numpy as np

from jaxlrl import arguments, layouts, machine
from jaxlrl.arguments import Array
from jaxlrl.dp.model import check_rows
from jaxlrl.dp.support import Support
from jaxlrl.tables import OWN, SHARED, Grid, Lottery, Tables

MAX_REWARD = 1e15


@functools.partial(jax.tree_util.register_dataclass, data_fields=[*SHARED, *OWN], meta_fields=["grid"])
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
        *,
        available: Any = None,
        reward_noise: float | str | None = None,
    ) -> "MDP":
        """Builds an MDP from arrays. Under `jit` or `vmap`, only their shapes are checked.

        Args:
            transitions: [S, A, S] probabilities, or a list of SciPy sparse [S, S] matrices, one for each action.
                Rows of terminal states and forbidden actions are ignored.
            rewards: [S, A], or laid out like `transitions` if the reward depends on the next state. A reward of -inf
                forbids the action. [S] pays for acting in a state, and gamma times a terminal state's on arrival.
            gamma: the discount factor; 1 for none.
            start: a state, or an [S] distribution.
            terminal: [S] mask of the states that end an episode.
            layout: "action-first" reads three-axis arrays as [A, S, S], and "action-last" as [S, S, A].
                Two-axis rewards stay [S, A].
            available: [S, A] mask of the actions that may be taken. The others have a Q of -inf.
            reward_noise: the deviation of Gaussian noise on every step's reward; or "bernoulli", which pays 1 with the
                reward as its chance, and else 0. Planners use the means.
        """
        if layouts.is_sparse(transitions):
            lists = layouts.from_sparse(transitions, rewards, layout, terminal, gamma)
            return MDP.from_successors(*lists, gamma, start, terminal, available=available, reward_noise=reward_noise)
        transitions, rewards = layouts.from_dense(transitions, rewards, layout, terminal, gamma)
        states = len(transitions)
        start, terminal = _ends(start, terminal, states)
        traced = arguments.is_traced(transitions, rewards, start, terminal, available)
        numpy = jax.numpy if traced else np
        allowed = _allowed(available, transitions, rewards if rewards.ndim == 3 else rewards[..., None], terminal)
        transitions, rewards = _stand_in(transitions, allowed), _stand_in(rewards, allowed)
        ends = terminal[:, None, None]
        transitions = numpy.where(ends, numpy.eye(states)[:, None], transitions)
        transitions /= transitions.sum(-1, keepdims=True)
        support = Support() if traced else Support.of(transitions > 0)
        if rewards.ndim == 3:
            payoff = support.compact(numpy.where(ends | (transitions == 0), 0.0, rewards))
        else:
            payoff = numpy.where(terminal[:, None], 0.0, rewards)[None]
        mdp = _assemble(support, support.compact(transitions), payoff, start, terminal, allowed, None, gamma, None)
        return _with_noise(mdp, reward_noise)

    @staticmethod
    def from_successors(
        successors: Any,
        probabilities: Any,
        rewards: Any,
        gamma: float = 0.9,
        start: Any = 0,
        terminal: Any = None,
        grid: Grid | None = None,
        *,
        available: Any = None,
        reward_noise: float | str | None = None,
    ) -> "MDP":
        """Builds an MDP from lists of outcomes, for state spaces too large for [S, A, S] arrays.

        `successors` is [S, A, K]; `probabilities` and `rewards` broadcast to it, or are [S, A]. Where a list names a
        state twice with different rewards, the simulator pays each with its own chance. The other arguments are those
        of `from_arrays`.
        """
        successors = np.asarray(successors)
        if successors.ndim != 3 or successors.dtype.kind not in "iu" or successors.size == 0:
            raise ValueError(f"successors must be an [S, A, K] array of states, got shape {successors.shape}")
        states, actions, _ = successors.shape
        if (bad := (successors < 0) | (successors >= states)).any():
            raise ValueError(f"successors holds state {successors[arguments.first(bad)]}, but there are {states}")
        start, terminal = _ends(start, terminal, states)
        chance = _by_outcome("probabilities", arguments.array("probabilities", probabilities), successors.shape)
        if np.shape(rewards) == (states,) and states > 1:
            raise ValueError(f"{states} rewards could be one for each state or outcome; pass [S, 1, 1] or [1, 1, K]")
        paid = _by_outcome("rewards", arguments.rewards("rewards", rewards), successors.shape)
        allowed = _allowed(available, chance, paid, terminal)
        successors, chance, paid = (_stand_in(table, allowed) for table in (successors, chance, paid))
        ends = terminal[:, None, None]
        chance = np.where(ends, 1.0, chance)
        chance /= chance.sum(-1, keepdims=True)
        state, action, _ = used = np.nonzero(chance)
        arrival = np.where(terminal[state], state, successors[used]).astype(np.int64)
        support = Support.covering(state, action, arrival, (states, actions))
        outcomes = state, action, arrival, chance[used], np.where(terminal[state], 0.0, paid[used])
        probability, payoff, lottery = _tabulate(support, (states, actions), *outcomes)
        mdp = _assemble(support, probability, payoff, start, terminal, allowed, lottery, gamma, grid)
        return _with_noise(mdp, reward_noise)

    def outcomes(self, *, stored: bool = False) -> tuple[np.ndarray, ...]:
        """Returns the state, action, next state, probability and reward of all that an allowed action can bring.

        Args:
            stored: also list the copies that stand in for forbidden actions.
        """
        chance, paid = map(np.asarray, self.choices())
        choice, state, action = index = np.nonzero(chance if stored or self.allowed is None else chance * self.allowed)
        arrivals = np.broadcast_to(self.support.arrivals(self.num_states), self.probability.shape)
        arrival = arrivals[choice // self.num_prizes, state, action].astype(np.int64)
        return state, action, arrival, chance[index], np.broadcast_to(paid, chance.shape)[index]

    def on(self, support: Support) -> "MDP":
        """Returns the same MDP over other successor lists, which must hold all its transitions."""
        if self.support.same_as(support):
            return self

        def dense(table: Array) -> Array:
            return support.compact(self.support.expand(table))

        if support.successor is None:
            probability, lottery = jax.tree.map(dense, (self.probability, self.lottery))
            payoff = self.payoff if len(self.payoff) == 1 else dense(self.payoff)
        else:
            probability, payoff, lottery = _tabulate(support, self.probability.shape[1:], *self.outcomes(stored=True))
        changes = {"probability": probability, "payoff": self.payoff if len(self.payoff) == 1 else payoff}
        return dataclasses.replace(self, support=support, lottery=lottery, **changes)

    def __repr__(self) -> str:
        return f"MDP({self._summary()})"


def _assemble(
    support: Support,
    probability: Array,
    payoff: Array,
    start: Array,
    terminal: Array,
    allowed: Array | None,
    lottery: Lottery | None,
    gamma: Any,
    grid: Grid | None,
) -> MDP:
    if not arguments.is_traced(probability, payoff):
        probability, payoff = np.ascontiguousarray(probability), np.ascontiguousarray(payoff)
        if (largest := np.abs(payoff if lottery is None else lottery.reward).max()) > MAX_REWARD:
            remedy = "rescale them, or forbid an action with -inf"
            raise ValueError(f"rewards must be at most {MAX_REWARD:g} in size, got {largest:g}; {remedy}")
    gamma = arguments.discount(gamma)
    return MDP(support, probability, payoff, start, terminal, allowed, lottery, None, gamma, 1 - gamma, grid)


def _with_noise(mdp: MDP, noise: Any) -> MDP:
    if isinstance(noise, str):
        arguments.choice("reward_noise", noise, ["bernoulli"])
        return dataclasses.replace(mdp, lottery=_coins(mdp))
    noise = 0 if noise is None else arguments.number("reward_noise", noise, 0, MAX_REWARD)
    if arguments.is_traced(noise):
        if noise.ndim:
            raise TypeError(f"reward_noise must be a number, got shape {noise.shape}")
        return dataclasses.replace(mdp, noise=noise.astype(arguments.float_type()))
    return dataclasses.replace(mdp, noise=np.array(noise)) if noise else mdp


def _coins(mdp: MDP) -> Lottery:
    """Returns the lottery that pays 1 with each transition's mean reward as its chance."""
    numpy = arguments.numpy_for(mdp.probability, mdp.payoff)
    if numpy is np and (bad := (mdp.paid < 0) | (mdp.paid > 1)).any():
        index = arguments.first(bad)
        fault = f"state {index[-2]} can pay {mdp.paid[index]:g}"
        raise ValueError(f'reward_noise="bernoulli" needs rewards in [0, 1], but {fault}; rescale them')
    machine.require(48 * mdp.probability.size, "a coin for each transition needs", "use Gaussian noise")
    chance = numpy.broadcast_to(numpy.clip(mdp.payoff, 0, 1), mdp.probability.shape)
    return Lottery(numpy.stack([1 - chance, chance]), numpy.stack([numpy.zeros_like(chance), (chance > 0) * 1.0]))


def _allowed(available: Any, chance: Array, paid: Array, terminal: Array) -> Array | None:
    """Returns the [S, A] mask of allowed actions or None for all, and checks their rows of `chance` [S, A, outcome]."""
    numpy, total = arguments.numpy_for(available, chance, paid, terminal), chance.sum(-1)
    barred = paid == -np.inf
    if paid.shape[-1] > 1 and (numpy is not np or barred.any()):
        # What an impossible outcome would pay does not matter.
        barred = barred & ((chance > 0) | (total == 0)[..., None])
    allowed = ~barred.any(axis=-1)
    if available is not None:
        allowed = allowed & arguments.mask("available", available, total.shape)
    allowed = allowed | (terminal & ~allowed.any(axis=1))[:, None]
    if numpy is not np:
        return allowed
    if (stuck := ~allowed.any(axis=1)).any():
        raise ValueError(f"state {stuck.argmax()} has no allowed action; allow one, or mark the state as terminal")
    check_rows(total, chance.min(-1), allowed & ~terminal[:, None])
    return None if allowed.all() else allowed


def _stand_in(table: Array, allowed: Array | None) -> Array:
    """Returns `table` [S, A, ...] with each forbidden action's entries copied from its state's first allowed one."""
    if allowed is None:
        return table
    numpy, (states, actions) = arguments.numpy_for(table, allowed), allowed.shape
    source = numpy.where(allowed, np.arange(actions), allowed.argmax(axis=1)[:, None])
    return numpy.asarray(table)[np.arange(states)[:, None], source]


def _tabulate(
    support: Support, shape: tuple[int, ...], *outcomes: np.ndarray
) -> tuple[np.ndarray, np.ndarray, Lottery | None]:
    """Returns the probability, mean payoff and lottery of outcomes, which are given as `MDP.outcomes` lists them."""
    state, action, arrival, chance, paid = outcomes
    slot, shape = support.find(state, action, arrival), (support.slots(shape[0]), *shape)
    if (slot < 0).any():
        i = np.argmin(slot)
        raise ValueError(f"state {state[i]}, action {action[i]} leads to {arrival[i]}, outside the successor lists")
    place = np.ravel_multi_index((slot, state, action), shape)
    probability = np.bincount(place, chance, np.prod(shape))
    payoff = np.zeros_like(probability)
    payoff[place] = paid
    if (payoff[place] == paid).all():
        return probability.reshape(shape), payoff.reshape(shape), None
    chance = chance / probability[place]
    payoff += np.bincount(place, chance * (paid - payoff[place]), len(payoff))
    prizes, which = np.unique([place, paid], axis=1, return_inverse=True)
    rank = (np.arange(prizes.shape[1]) - np.searchsorted(prizes[0], prizes[0]))[which.ravel()]
    machine.require(16 * (rank.max() + 1) * len(payoff), "the rewards of the transitions need", "list fewer of them")
    chances, rewards = np.zeros((2, rank.max() + 1, len(payoff)))
    np.add.at(chances, (rank, place), chance)
    rewards[rank, place] = paid
    return (
        probability.reshape(shape),
        payoff.reshape(shape),
        Lottery(*(x.reshape(-1, *shape) for x in (chances, rewards))),
    )


def _by_outcome(name: str, table: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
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
