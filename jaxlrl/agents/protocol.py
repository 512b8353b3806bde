"""What a learner and a transfer rule see and return. Both are written for one run, with no batch axis."""

from typing import Any, NamedTuple, Protocol, TypeAlias, runtime_checkable

import jax.numpy as jnp
from jaxtyping import Array, Float

from jaxlrl.agents.rows import largest
from jaxlrl.agents.setting import Setting
from jaxlrl.arrays import Flag, Index, Scalar, Table, Values

State: TypeAlias = dict[str, Any]
"""A learner's arrays by name. Its methods return only the entries that change, each a new value or a `Put`."""
Bound: TypeAlias = Float[Array, "*H S A"]
"""[S, A], or [H, S, A] for a learner that sets `over_horizon`. It is -inf at forbidden actions."""


class Step(NamedTuple):
    """One transition.

    Attributes:
        state: where the agent acted, unsigned.
        action: what it did, unsigned.
        reward: what it was paid, noise included.
        next_state: where it arrived, unsigned.
        terminal: whether the next state is terminal. The end of an episode's time is not.
        time: counts the steps of a task, from 1.
        last: whether the episode is now over, for either reason.
        visits: how often the pair has been tried, this time included, if a part sets `needs_counts`; else None.
        goes_on_in: the state in which the agent acts next. After a terminal one or a reset, that is a start.
    """

    state: Index
    action: Index
    reward: Scalar
    next_state: Index
    terminal: Flag
    time: Index
    last: Flag | bool = False
    visits: Any = None
    goes_on_in: Any = None

    @property
    def pair(self) -> tuple[Index, Index]:
        return self.state, self.action

    def target(self, q: Table, gamma: Scalar) -> Scalar:
        """Returns r + gamma max Q(s'), or r if s' is terminal.

        With no discount, the end of an episode's time counts too. Else a loop that pays nothing would keep any value.
        """
        ends = self.terminal | (self.last & (gamma == 1))
        return self.reward + gamma * jnp.where(ends, 0, largest(q[self.next_state]))


class Experience(NamedTuple):
    """What an agent has learned of one task.

    Attributes:
        q: [S, A] the learner's table, or its first step's. A forbidden action holds its state's value.
        bound: [S, A] the transferred bound in force; Vmax at a forbidden action.
        model: a `Model` of the known pairs, if a part of the agent sets `needs_model`; else None.
        optimal_q: [S, A] the true Q*, in `remember`, for an oracle that sets `needs_optimal_q`; else None.
        counts: the `Counts` of all steps, if a part sets `needs_counts`; else None.
        learner: the learner's whole state.
    """

    q: Table
    bound: Table
    model: Any
    optimal_q: Any = None
    counts: Any = None
    learner: Any = None

    @property
    def v(self) -> Values:
        """[S] the greedy values."""
        return self.q.max(axis=1)


@runtime_checkable
class Learner(Protocol):
    """Learns one task. Its state has the entry "q", of the bound's shape. `OPTIONAL` lists what it may add."""

    def init(self, bound: Bound, setting: Setting) -> State:
        """Returns the state at the start of a task, given the transferred bound."""

    def act(self, *args: Any, **keywords: Any) -> Index:
        """Takes `(state, at, draw)` or `(state, at, draw, setting)`, and returns the action in the state `at`.

        `draw` is uniform in [0, 1).
        """

    def observe(self, state: State, step: Step, setting: Setting) -> State:
        """Returns the changes that follow from one step."""


@runtime_checkable
class Planner(Protocol):
    """A learner that plans when it likes. It acts only while settled, and any of its methods may unsettle it."""

    def settled(self, state: State, setting: Setting) -> Flag:
        """Tells whether the plan is good enough to act on."""

    def sweep(self, state: State, model: Any, setting: Setting) -> State:
        """Returns the changes of one more pass of planning, in the `Model` or the `Counts` that the class needs."""


@runtime_checkable
class Episodic(Protocol):
    """A learner that prepares for each episode."""

    def begin_episode(self, state: State, model: Any, setting: Setting) -> State:
        """Returns the changes before an episode, given the `Model` or the `Counts` that the class needs."""


@runtime_checkable
class Transfer(Protocol):
    """Carries knowledge between tasks as a bound on Q*. Its memory is any pytree of arrays with fixed shapes."""

    def init(self, setting: Setting) -> Any:
        """Returns the memory before the first task."""

    def bound(self, memory: Any, setting: Setting) -> Table:
        """Returns the bound [S, A] at the start of a task. The agent caps it at Vmax."""

    def remember(self, memory: Any, experience: Experience, setting: Setting) -> Any:
        """Returns the memory after a task."""


@runtime_checkable
class Refining(Protocol):
    """A rule that changes its bound within a task, whenever the model grows."""

    def refine(self, memory: Any, scratch: Any, experience: Experience, setting: Setting) -> tuple[Any, Table]:
        """Returns the new scratch, and a bound [S, A]. It counts on unknown pairs, as a running minimum.

        If the class sets `withdraws`, it replaces the rule's last bound on all pairs, and so may rise.
        """


@runtime_checkable
class Giving(Protocol):
    """A rule that hands over more than a table."""

    def hand_over(self, memory: Any, setting: Setting) -> Any:
        """Returns what the learner finds as `setting.given`. It must be of the type that the learner `takes`."""


_OF_BOTH = ("prepare", "needs_model", "needs_counts", "needs_discount")
OPTIONAL: dict[Any, tuple[str, ...]] = {
    Learner: (*_OF_BOTH, "settled", "sweep", "replan", "begin_episode", "tighten", "loosen", "over_horizon", "takes"),
    Transfer: (*_OF_BOTH, "refine", "begin", "active", "diagnose", "hand_over", "withdraws", "needs_optimal_q"),
}
"""The methods and class attributes that a part may add. The manual's page on extending describes each."""


def methods(protocol: type) -> list[str]:
    """Returns the names of a protocol's methods."""
    return [name for name in vars(protocol) if not name.startswith("_")]
