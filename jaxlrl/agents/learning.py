"""An agent within one task: its state, and pure functions that call its learner and its rule."""

import dataclasses
import enum
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jaxtyping import Array, Integer

from jaxlrl.agents.agent import Agent
from jaxlrl.agents.changes import Put, apply, changed, fitted
from jaxlrl.agents.counts import Counts, Tally
from jaxlrl.agents.frozen import Frozen
from jaxlrl.agents.protocol import Bound, Experience, State, Step
from jaxlrl.agents.setting import OCCASIONS, Setting
from jaxlrl.arrays import ByStep, Flag, Index, Scalar, StateMask, Table
from jaxlrl.dp.horizon import value_of_earning
from jaxlrl.dp.solver import when
from jaxlrl.tables import forbid

_PATIENCE = 1000  # Sweeps in one go, for each pair and each step that values look ahead.

Occasion = enum.IntEnum("Occasion", "MEMORY BOUND GIFT SCRATCH INIT ACT OBSERVE REFINE REPLAN EPISODE SWEEP REMEMBER")
"""The calls of a part's methods, each of which gets a key of its own."""


class Withdrawal(NamedTuple):
    """What is kept only where a rule may withdraw its bound."""

    firm: Table
    """The bound of the other rules."""
    lowest: Table
    """The least that the whole bound has been."""


class AgentState(NamedTuple):
    """All that an agent holds within a task. What its parts do not need is None."""

    learner: State
    bound: Table
    by_step: ByStep | None = None
    """The bound for a learner over the horizon."""
    frozen: Frozen | None = None
    running: Tally | None = None
    terminal: StateMask | None = None
    """The terminal states met."""
    restarts: Integer[Array, " S"] | None = None
    scratch: Any = None
    given: Any = None
    withdrawal: Withdrawal | None = None
    sweeps: Index | None = None
    """Since a planner last acted."""


class Event(NamedTuple):
    """A step, and what it added to the frozen model."""

    state: Index
    action: Index
    next_state: Index
    new_pair: Flag
    new_terminal: Flag


@dataclasses.dataclass(frozen=True)
class Learning:
    """Where a method takes `live`, it changes nothing if that is false. So runs in a batch need not be in step."""

    agent: Agent
    memory: Any
    setting: Setting

    def first_memory(self) -> Any:
        return jax.tree.map(jnp.asarray, self.agent.transfer.init(self._told(Occasion.MEMORY)))

    def blank(self, *, keep_model: bool, has_terminal: bool) -> AgentState:
        """Returns the state before any part has been called: nothing is seen, and the bound is Vmax."""
        can, setting = self.agent.abilities, self.setting
        counts_restarts = has_terminal and setting.restart and can.needs_counts
        state = AgentState(
            {},
            setting.table(setting.v_max),
            frozen=Frozen.empty(setting, self.agent.long_sums) if keep_model or can.needs_model else None,
            running=Tally.empty(setting, jnp.dtype(jnp.int32), long_sums=True) if can.needs_counts else None,
            terminal=jnp.zeros(setting.num_states, bool) if has_terminal else None,
            restarts=jnp.zeros(setting.num_states, jnp.int32) if counts_restarts else None,
            sweeps=jnp.uint32(0) if can.plans else None,
        )
        state = self._with_bound(state, self._capped(state.bound, setting.v_max))
        return state._replace(learner={"q": _own(state)})

    def begin(self, state: AgentState) -> AgentState:
        """Returns the state at the start of a task, given a `blank` one."""
        can, rule, told = self.agent.abilities, self.agent.transfer, self._told(Occasion.BOUND)
        state = self._with_bound(state, self._capped(rule.bound(self.memory, told), told.v_max))
        if can.withdraws:
            firm = self._capped(rule.firm_bound(self.memory, told), told.v_max)
            state = state._replace(withdrawal=Withdrawal(firm, state.bound))
        scratch = rule.begin(self.memory, self._told(Occasion.SCRATCH)) if can.refines else None
        state = state._replace(scratch=jax.tree.map(jnp.asarray, scratch), given=self.gift())
        learner = jax.tree.map(jnp.asarray, self.agent.learner.init(_own(state), self._told(Occasion.INIT, state)))
        return state._replace(learner=learner | {"q": forbid(learner["q"], self.setting.available)})

    def act(self, state: AgentState, at: Index, draw: Scalar) -> Index:
        told = [self._told(Occasion.ACT, state)] * self.agent.abilities.acts_on_setting
        return self.agent.learner.act(state.learner, at, draw, *told)

    def observe(self, state: AgentState, step: Step, slot: Index) -> tuple[Any, Event]:
        """Returns the changes from one step, and what it taught."""
        own: dict[str, Any] = {}
        new_pair = new_terminal = jnp.bool_(False)
        if state.frozen is not None:
            tally, visits = state.frozen.tally.observe(step, slot, self.setting.n_known)
            own["frozen"], new_pair = (tally, None), visits == self.setting.n_known
        if state.running is not None:
            own["running"], visits = state.running.observe(step, slot)
            step = step._replace(visits=visits)
        if state.terminal is not None:
            own["terminal"] = Put((step.next_state,), step.terminal)
            new_terminal = step.terminal & ~state.terminal[step.next_state] & (state.frozen is not None)
        if state.restarts is not None:
            own["restarts"] = Put((step.goes_on_in,), state.restarts[step.goes_on_in] + step.terminal)
        (states, actions), told = self.setting.shape, self._told(Occasion.OBSERVE, state)
        in_range: Any = (
            (step.state, states),
            (step.action, actions),
            (step.next_state, states),
            (told.step, told.horizon),
        )
        learned = fitted(state.learner, self.agent.learner.observe(state.learner, step, told), in_range)
        changes = fitted(state, tuple(map(own.get, state._fields)), None)._replace(learner=learned)
        return changes, Event(step.state, step.action, step.next_state, new_pair, new_terminal)

    def learn(self, state: AgentState, event: Event, live: Flag) -> AgentState:
        """Adds to the frozen model what the event taught, and starts the count of sweeps anew."""
        if state.sweeps is not None:
            state = state._replace(sweeps=jnp.where(live & ~self.stuck(state), 0, state.sweeps))
        if state.frozen is None:
            return state
        frozen = state.frozen.with_pair(event.state, event.action, self.setting.n_known, event.new_pair)
        if state.terminal is not None:
            frozen = frozen.with_terminal(event.next_state, self.setting, event.new_terminal)
        return state._replace(frozen=frozen)

    def can_refine(self, state: AgentState) -> Flag:
        return self.agent.transfer.active(self.memory, self.experience(state), self._told(Occasion.REFINE))

    def refine(self, state: AgentState) -> AgentState:
        """Has the rule change the bound, and hands that to the learner."""
        experience, scratch, withdrawal = self.experience(state), state.scratch, state.withdrawal

        def ask(bound: Table, withdrawing: bool) -> Table:
            nonlocal scratch
            seen = experience._replace(bound=forbid(bound, self.setting.available, self.setting.v_max))
            scratch, new = self.agent.transfer.refine(
                self.memory, scratch, seen, self._told(Occasion.REFINE), withdrawing
            )
            return self._capped(new, bound)

        firm = state.bound if withdrawal is None else withdrawal.firm
        bound = firm = jnp.where(experience.model.known, firm, ask(firm, withdrawing=False))
        if withdrawal is not None:
            bound = ask(firm, withdrawing=True)
            withdrawal = Withdrawal(firm, jnp.minimum(withdrawal.lowest, bound))
        scratch = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), scratch, state.scratch)
        new = self._with_bound(state, bound)._replace(scratch=scratch, withdrawal=withdrawal)
        can, learner = self.agent.abilities, state.learner
        if withdrawal is not None:
            learner = changed(learner, can.loosen(learner, jnp.where(_own(new) > _own(state), _own(new), -jnp.inf)))
        return new._replace(learner=changed(learner, can.tighten(learner, _own(new), experience.model)))

    def replan(self, state: AgentState, event: Event) -> AgentState:
        """Lets a planner back up the states that the event touched."""
        touched = [] if state.terminal is None else [(event.next_state, True, event.new_terminal)]
        for at, terminal, live in [*touched, (event.state, False, event.new_pair)]:
            told = self._told(Occasion.REPLAN, state, terminal)
            changes = self.agent.learner.replan(state.learner, at, terminal, self.planning_model(state), told)
            changes = fitted(state.learner, changes, [(at, self.setting.num_states)])
            state = state._replace(learner=apply(state.learner, changes, live))
        return state

    def begin_episode(self, state: AgentState, live: Flag) -> AgentState:
        def prepared(learner: State) -> State:
            told = self._told(Occasion.EPISODE, state)
            return changed(learner, self.agent.learner.begin_episode(learner, self.planning_model(state), told))

        return state._replace(learner=when(live, prepared, state.learner))

    def settled(self, state: AgentState) -> Flag:
        """A planner that is stuck counts as settled, so that the run ends and can report it."""
        if state.sweeps is None:
            return jnp.bool_(True)
        return self.agent.learner.settled(state.learner, self._told(Occasion.SWEEP, state)) | self.stuck(state)

    def stuck(self, state: AgentState) -> Flag:
        """Tells whether a planner has swept far more often than any solve needs."""
        return jnp.bool_(False) if state.sweeps is None else state.sweeps >= self._most_sweeps

    def sweep(self, state: AgentState, live: Flag | bool) -> AgentState:
        sweeps: Any = state.sweeps
        changes = self.agent.learner.sweep(
            state.learner, self.planning_model(state), self._told(Occasion.SWEEP, state, sweeps)
        )
        return state._replace(learner=changed(state.learner, changes, live), sweeps=sweeps + live)

    def experience(self, state: AgentState) -> Experience:
        q, allowed = state.learner["q"] if state.by_step is None else state.learner["q"][0], self.setting.available
        if allowed is not None:
            q = forbid(q, allowed, forbid(q, allowed).max(axis=1, keepdims=True))
        model = None if state.frozen is None else state.frozen.model(self.setting)
        bound = forbid(state.bound, allowed, self.setting.v_max)
        return Experience(q, bound, model, None, self.counts(state), state.learner)

    def final_experience(self, state: AgentState) -> Experience:
        """Returns the experience with the value 0 at the terminal states met, where no learner ever acts."""
        experience = self.experience(state)
        if state.terminal is None:
            return experience
        return experience._replace(q=jnp.where(state.terminal[:, None], 0, experience.q))

    def remember(self, experience: Experience) -> Any:
        return self.agent.transfer.remember(self.memory, experience, self._told(Occasion.REMEMBER))

    def counts(self, state: AgentState) -> Counts | None:
        return None if state.running is None else state.running.counts(state.terminal, state.restarts, self.setting)

    @functools.cached_property
    def _most_sweeps(self) -> Index:
        setting = self.setting
        ahead = value_of_earning(1.0, setting.gamma, setting.horizon)
        return jnp.minimum(_PATIENCE * (ahead + setting.num_states * setting.num_actions), 2.0**31).astype(jnp.uint32)

    def _told(self, occasion: Occasion, state: AgentState | None = None, count: Any = 0) -> Setting:
        """Returns the setting for one call: of the rule's, or given the `state`, of the learner's."""
        own = {} if state is None else {"bound": _own(state), "given": state.given}
        return self.setting.replace(occasion=jnp.uint32(count) * OCCASIONS + int(occasion), **own)

    def planning_model(self, state: AgentState) -> Any:
        """Returns what the learner plans in."""
        if self.agent.abilities.plans_in_counts:
            return self.counts(state)
        return None if state.frozen is None else state.frozen.model(self.setting)

    def gift(self) -> Any:
        """Returns what a rule hands over besides its bound, or None."""
        gift, takes = self.agent.transfer.hand_over(self.memory, self._told(Occasion.GIFT)), self.agent.abilities.takes
        if gift is not None and not isinstance(gift, takes):
            wanted = f"takes {getattr(takes, '__name__', takes)}" if takes else "declares no type as `takes`"
            name = type(self.agent.learner).__name__
            raise TypeError(f"the rule hands over a {type(gift).__name__}, but the learner {name} {wanted}")
        return jax.tree.map(jnp.asarray, gift)

    def _with_bound(self, state: AgentState, bound: Table) -> AgentState:
        by_step = self.setting.by_step(bound) if self.agent.abilities.over_horizon else None
        return state._replace(bound=bound, by_step=by_step)

    def _capped(self, bound: Table, cap: Table | Scalar) -> Table:
        if jnp.shape(bound) != (shape := self.setting.shape):
            raise ValueError(f"a transfer rule must return a bound of shape {shape}, got {jnp.shape(bound)}")
        return forbid(jnp.minimum(bound, cap).astype(cap.dtype), self.setting.available)


def _own(state: AgentState) -> Bound:
    """Returns the bound in the shape of the learner's table."""
    return state.bound if state.by_step is None else state.by_step
