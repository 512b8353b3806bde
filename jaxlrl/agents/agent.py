"""An agent: one learner, one transfer rule, and the empirical model that they share."""

import dataclasses
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp

from jaxlrl import arguments
from jaxlrl.agents import empirical, parts
from jaxlrl.agents.parts import checked, derived, part
from jaxlrl.agents.protocol import Experience, Put, Setting, State, Step, apply
from jaxlrl.agents.transfer import Minimum, Vmax
from jaxlrl.arguments import Array
from jaxlrl.dp import sums
from jaxlrl.sequences import TaskSequence
from jaxlrl.tables import forbid

ROLES = ("learner", "transfer")
"""The settings of an agent that are parts."""


@part
class Agent:
    """A learner with a transfer rule. Any learner takes any rule.

    Args:
        learner: see `jaxlrl.agents.learners`.
        transfer: see `jaxlrl.agents.transfer`; by default none.
        n_known: the samples after which a pair of the model is known. A model is kept only if a part needs one.
        v_max: an upper bound on all values, if a tighter one than r_max / (1 - gamma) is known.
    """

    learner: Any
    transfer: Any = None
    n_known: int = 10
    v_max: float | None = None
    long_sums: bool = derived(False)

    def __post_init__(self) -> None:
        # Counts are summed in float32, which is exact up to 2^24.
        checked(self, n_known=arguments.integer("n_known", self.n_known, 1, 2**24))
        checked(self, transfer=Vmax() if self.transfer is None else self.transfer)
        if self.v_max is not None:
            checked(self, v_max=arguments.number("v_max", self.v_max, ends="()"))
        _check_methods("learner", self.learner, ("init", "act", "observe"))
        for rule in Minimum((self.transfer,)).rules:
            _check_methods("transfer rule", rule, ("init", "bound", "remember"))

    @property
    def settings(self) -> set[str]:
        """The names that `replace` accepts."""
        names = {
            field.name
            for inner in parts.walk(self)
            for field in dataclasses.fields(inner)
            if "derived" not in field.metadata
        }
        return names - {"rules"}

    def replace(self, **settings: Any) -> "Agent":
        """Returns the agent with settings changed by name, in every part that has them.

        A new `learner` or `transfer` is put in first, so that the other settings reach it.
        """
        roles = {role: settings.pop(role) for role in ROLES if role in settings}
        agent = dataclasses.replace(self, **roles) if roles else self
        if not settings:
            return agent
        for name in settings:
            arguments.choice("setting", name, sorted(agent.settings))

        def change(inner: Any) -> Any:
            own = {field.name for field in dataclasses.fields(inner)}
            return dataclasses.replace(inner, **{name: settings[name] for name in own & set(settings)})

        return parts.rebuild(agent, change)

    def for_tasks(self, tasks: TaskSequence) -> "Agent":
        """Returns the agent as the engine takes it: every default that depends on the tasks is a number."""
        ready = parts.rebuild(self, lambda inner: inner.prepare(tasks) if hasattr(inner, "prepare") else inner)
        gamma = tasks.example.gamma
        v_max = tasks.reward_bounds[1] / (1 - gamma) if self.v_max is None else self.v_max
        long_sums = self.n_known > sums.FEW_TERMS
        return dataclasses.replace(ready, transfer=Minimum((ready.transfer,)), v_max=v_max, long_sums=long_sums)

    def needs(self, what: str) -> bool:
        """Tells whether any part sets `needs_<what>`. A rule that refines its bound needs the model."""
        asks = any(getattr(inner, f"needs_{what}", False) for inner in parts.walk(self))
        return asks or (what == "model" and self.refines)

    @property
    def refines(self) -> bool:
        """Whether the bound can fall within a task."""
        return any(hasattr(inner, "refine") and not isinstance(inner, Minimum) for inner in parts.walk(self.transfer))

    @property
    def plans(self) -> bool:
        """Whether the learner follows the `Planner` protocol."""
        return hasattr(self.learner, "sweep")


class Event(NamedTuple):
    """A step that taught the agent something that it must stop and think about."""

    state: Array
    action: Array
    next_state: Array
    new_pair: Array
    new_terminal: Array


@dataclasses.dataclass(frozen=True)
class Mind:
    """An agent within one task: pure functions of a state, which is a dict of the learner's state and the agent's own.

    Where a method takes `live`, it changes nothing if that is false. So runs in one batch can be at different points.
    """

    agent: Agent
    memory: Any
    setting: Setting

    def begin(self, *, keep_model: bool, has_terminal: bool) -> State:
        rule, setting = self.agent.transfer, self.setting
        bound = self._capped(rule.bound(self.memory, setting), setting.table(setting.v_max))
        learner = jax.tree.map(jnp.asarray, self.agent.learner.init(bound, setting))
        state = {"learner": learner | {"q": forbid(learner["q"], setting.available)}, "bound": bound}
        if keep_model or self.agent.needs("model"):
            state["tally"] = empirical.init(setting, self.agent.long_sums)
        if has_terminal:
            state["terminal"] = jnp.zeros(setting.num_states, bool)
        if self.agent.refines:
            state["scratch"] = jax.tree.map(jnp.asarray, rule.begin(self.memory, setting))
        return state

    def observe(self, state: State, step: Step, slot: Array) -> tuple[State, Event]:
        """Returns the changes from one step, and what it taught."""
        changes = {"learner": self.agent.learner.observe(state["learner"], step, self.setting)}
        new_pair = new_terminal = jnp.bool_(False)
        if "tally" in state:
            changes["tally"], new_pair = empirical.observe(state["tally"], step, slot, self.agent.n_known)
        if "terminal" in state:
            changes["terminal"] = Put((step.next_state,), step.terminal)
            new_terminal = step.terminal & ~state["terminal"][step.next_state] & ("tally" in state)
        return changes, Event(step.state, step.action, step.next_state, new_pair, new_terminal)

    def learn(self, state: State, event: Event) -> State:
        """Adds to the model what the event taught."""
        tally = empirical.learn_pair(state["tally"], event.state, event.action, self.agent.n_known, event.new_pair)
        if "terminal" in state:
            tally = empirical.learn_terminal(tally, event.next_state, self.setting, event.new_terminal)
        return state | {"tally": tally}

    def can_refine(self, state: State) -> Array:
        return self.agent.transfer.active(self.memory, self.experience(state), self.setting)

    def refine(self, state: State) -> State:
        """Lowers the bound on unknown pairs, and hands it to the learner."""
        learner, experience = self.agent.learner, self.experience(state)
        scratch, bound = self.agent.transfer.refine(self.memory, state["scratch"], experience, self.setting)
        bound = jnp.where(experience.model.known, state["bound"], self._capped(bound, state["bound"]))
        if hasattr(learner, "tighten"):
            lowered = learner.tighten(state["learner"], bound, experience.model)
        else:
            q = state["learner"]["q"]
            lowered = {"q": jnp.where(experience.model.known, q, jnp.minimum(q, bound))}
        scratch = jax.tree.map(lambda new, old: jnp.asarray(new, old.dtype), scratch, state["scratch"])
        return apply(state, {"bound": bound, "learner": lowered}) | {"scratch": scratch}

    def replan(self, state: State, event: Event) -> State:
        """Lets a planner back up the states that the event touched."""
        touched = [(event.next_state, True, event.new_terminal)] if "terminal" in state else []
        for at, terminal, live in [*touched, (event.state, False, event.new_pair)]:
            changes = self.agent.learner.replan(state["learner"], at, terminal, self._model(state), self.setting)
            state = apply(state, {"learner": changes}, live)
        return state

    def settled(self, state: State) -> Array:
        return self.agent.learner.settled(state["learner"], self.setting) if self.agent.plans else jnp.bool_(True)

    def sweep(self, state: State, live: Array) -> State:
        changes = self.agent.learner.sweep(state["learner"], self._model(state), self.setting)
        return apply(state, {"learner": changes}, live)

    def experience(self, state: State) -> Experience:
        q, allowed = state["learner"]["q"], self.setting.available
        if allowed is not None:
            q = forbid(q, allowed, forbid(q, allowed).max(axis=1, keepdims=True))
        return Experience(q, forbid(state["bound"], allowed, self.setting.v_max), self._model(state))

    def final_experience(self, state: State) -> Experience:
        """Returns the experience with the value 0 at the terminal states met, where no learner ever acts."""
        experience = self.experience(state)
        if "terminal" not in state:
            return experience
        return experience._replace(q=jnp.where(state["terminal"][:, None], 0, experience.q))

    def _model(self, state: State) -> Any:
        return empirical.model(state["tally"], self.setting) if "tally" in state else None

    def _capped(self, bound: Array, cap: Array) -> Array:
        if jnp.shape(bound) != self.setting.shape:
            raise ValueError(
                f"a transfer rule must return a bound of shape {self.setting.shape}, got {jnp.shape(bound)}"
            )
        return forbid(jnp.minimum(bound, cap).astype(cap.dtype), self.setting.available)


def _check_methods(role: str, value: Any, methods: tuple[str, ...]) -> None:
    if isinstance(value, type):
        raise TypeError(f"the {role} must be an instance: write {value.__name__}(), not {value.__name__}")
    name = type(value).__name__
    if missing := [method for method in methods if not hasattr(value, method)]:
        raise TypeError(f"a {role} needs the methods {', '.join(methods)}, but {name} lacks {', '.join(missing)}")
    if not parts.is_part(value):
        raise TypeError(f"put @jaxlrl.agents.part above the class {name}, so that JAX can carry its settings")
