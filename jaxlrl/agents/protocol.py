"""What a learner and a transfer rule see and return. Both are written for one run, with no batch axis."""

import itertools
from typing import Any, NamedTuple, Protocol, TypeAlias

import jax
import jax.numpy as jnp

from jaxlrl.arguments import Array
from jaxlrl.dp.model import Model
from jaxlrl.dp.support import Support

State: TypeAlias = dict[str, Any]


class Setting(NamedTuple):
    """What an agent is told of its tasks. The first three are Python ints."""

    num_states: int
    num_actions: int
    num_tasks: int
    finished: Array
    """How many tasks are over."""
    gamma: Array
    r_min: Array
    r_max: Array
    v_max: Array
    n_known: Array
    """The samples behind each known pair of a model."""
    support: Support
    """How models are laid out. It says nothing of the current task's probabilities."""
    available: Array | None = None
    """[S, A] mask of the actions that the current task allows, or None if no task forbids any."""

    @property
    def shape(self) -> tuple[int, int]:
        """(S, A)"""
        return self.num_states, self.num_actions

    @property
    def v_min(self) -> Array:
        return self.r_min / (1 - self.gamma)

    def table(self, value: Array) -> Array:
        """Returns an [S, A] table of floats filled with `value`."""
        return jnp.full(self.shape, value, self.gamma.dtype)


class Step(NamedTuple):
    """One transition."""

    state: Array
    action: Array
    reward: Array
    next_state: Array
    terminal: Array
    """Whether the next state is terminal. The end of an episode's time is not."""
    time: Array
    """Counts the steps of a task, from 1."""

    @property
    def pair(self) -> tuple[Array, Array]:
        return self.state, self.action

    def target(self, q: Array, gamma: Array) -> Array:
        """Returns r + gamma max Q(s'), or r if s' is terminal."""
        return self.reward + gamma * jnp.where(self.terminal, 0, largest(q[self.next_state]))


class Experience(NamedTuple):
    """What an agent has learned of one task: `q` [S, A], `v` [S], `bound` [S, A] and, on request, `model`."""

    q: Array
    """[S, A] the learner's table. A forbidden action holds its state's value, so that a rule meets no infinity."""
    bound: Array
    """[S, A] the transferred bound in force; Vmax at a forbidden action."""
    model: Any
    """A `Model`, if a part of the agent sets `needs_model`; else None."""
    optimal_q: Any = None
    """[S, A] the true Q*, in `remember`, for an oracle that sets `needs_optimal_q`; else None."""

    @property
    def v(self) -> Array:
        """[S] the greedy values."""
        return self.q.max(axis=1)


class Put(NamedTuple):
    """A change of one entry or row of a table: `table[index] = value`, with `index` a tuple."""

    at: tuple[Array, ...]
    value: Array


class Learner(Protocol):
    """Learns one task. Its state is a dict of arrays, of which "q" is the [S, A] table.

    Methods that learn return only the entries of the state that change: a new value, or a `Put`. A learner may add
    `tighten`, to take a lowered bound in its own way, and a planner adds the methods of `Planner`.
    """

    def init(self, bound: Array, setting: Setting) -> State:
        """Returns the state at the start of a task, given the transferred bound [S, A], -inf where forbidden."""

    def act(self, state: State, at: Array, draw: Array) -> Array:
        """Returns the action in the state `at`, given a number drawn uniformly from [0, 1)."""

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        """Returns the changes that follow from one step."""


class Planner(Learner, Protocol):
    """A learner that plans in the agent's model. It sets `needs_model = True`, and acts only while settled."""

    def replan(self, state: State, at: Array, terminal: bool, model: Model, setting: Setting) -> State:
        """Returns the changes when a pair of the state `at` becomes known, or when `at` proves to be terminal."""

    def settled(self, state: State, setting: Setting) -> Array:
        """Tells whether the plan is good enough to act on."""

    def sweep(self, state: State, model: Model, setting: Setting) -> State:
        """Returns the changes of one more pass of planning."""


class Transfer(Protocol):
    """Carries knowledge between tasks as a bound on Q*. Its memory is any pytree of arrays with fixed shapes.

    A rule may add `prepare(tasks)`, which returns the rule with settings filled in from the task distribution, and
    `diagnose(memory, experience, setting)`, which returns named numbers to record at each update of the model.
    """

    def init(self, setting: Setting) -> Any:
        """Returns the memory before the first task."""

    def bound(self, memory: Any, setting: Setting) -> Array:
        """Returns the bound [S, A] at the start of a task. The agent caps it at Vmax."""

    def remember(self, memory: Any, experience: Experience, setting: Setting) -> Any:
        """Returns the memory after a task."""


class Refining(Transfer, Protocol):
    """A rule that lowers its bound on unknown pairs within a task, whenever the model grows.

    Only `refine` is required: `begin` defaults to no scratch, and `active` to always.
    """

    def begin(self, memory: Any, setting: Setting) -> Any:
        """Returns scratch arrays that last for one task, such as warm starts."""

    def active(self, memory: Any, experience: Experience, setting: Setting) -> Array:
        """Tells whether `refine` could lower the bound."""

    def refine(self, memory: Any, scratch: Any, experience: Experience, setting: Setting) -> tuple[Any, Array]:
        """Returns the new scratch, and a bound [S, A]."""


_UNROLLED = 8  # Up to this many actions, scalar code beats a loop over the row.


def largest(row: Array) -> Array:
    """Returns the maximum of one row of Q."""
    if len(row) > _UNROLLED:
        return row.max()
    values = list(row)
    while len(values) > 1:
        values = [*values[2:], jnp.where(values[0] > values[1], values[0], values[1])]
    return values[0]


def greedy(row: Array, draw: Array) -> Array:
    """Returns an action of highest value in `row` [A]; a uniform `draw` from [0, 1) breaks ties evenly."""
    best = (row == largest(row)).astype(jnp.int32)
    if len(row) > _UNROLLED:
        ranks: Any = jnp.where(jnp.tri(len(row), dtype=bool), best, 0).sum(axis=1)
        return (ranks[:-1] <= jnp.minimum(draw * ranks[-1], ranks[-1] - 1)).sum()
    ranks = list(itertools.accumulate(best))
    # floor(draw * ties) in integers, so that no conversion has to wait for the row.
    chosen = (jnp.minimum(draw * 2**24, 2**24 - 1).astype(jnp.int32) * ranks[-1]) >> 24
    return sum(((rank <= chosen).astype(jnp.int32) for rank in ranks[:-1]), jnp.int32(0))


def fitted(state: State, changes: State) -> State:
    """Returns `changes` with the types and shapes of the entries that they replace."""

    def fit(old: Any, change: Any) -> Any:
        if isinstance(change, dict):
            return fitted(old, change)
        at = tuple(jnp.asarray(i).astype(jnp.uint32) for i in change.at) if isinstance(change, Put) else ()
        new = jnp.asarray(change.value if isinstance(change, Put) else change)
        if new.dtype.kind == "f" and old.dtype.kind != "f":
            raise TypeError(f"a change puts floats into a table of {old.dtype}; make init return floats there")
        new = jnp.broadcast_to(new.astype(old.dtype), old.shape[len(at) :])
        return Put(at, new) if at else new

    return {name: fit(state[name], change) for name, change in changes.items()}


def apply(state: State, changes: State, live: Array = True) -> State:
    """Returns `state` with `changes` made, or as it was if not `live`. No table is copied for a `Put`."""

    def changed(old: Any, change: Any) -> Any:
        if isinstance(change, dict):
            return apply(old, change, live)
        if not isinstance(change, Put):
            return change if live is True else jnp.where(live, change, old)
        at, new = change
        if live is True:
            corner = (*at, *[jnp.uint32(0)] * new.ndim)
            return jax.lax.dynamic_update_slice(old, new[(None,) * len(at)], corner)
        # A write past the end of a table is dropped.
        return old.at[jnp.where(live, at[0], len(old)), *at[1:]].set(new, mode="drop")

    return state | {name: changed(state[name], change) for name, change in fitted(state, changes).items()}


def no_changes(state: State, like: State) -> State:
    """Returns changes to the same entries as `like`, which leave `state` as it is."""

    def same(old: Any, change: Any) -> Any:
        if isinstance(change, Put):
            return Put((jnp.uint32(0),) * len(change.at), old[(0,) * len(change.at)])
        return no_changes(old, change) if isinstance(change, dict) else old

    return {name: same(state[name], change) for name, change in like.items()}
