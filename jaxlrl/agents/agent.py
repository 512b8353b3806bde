"""An agent: one learner and one transfer rule."""

import dataclasses
import functools
from typing import Any

from jaxlrl import arguments
from jaxlrl.agents import parts
from jaxlrl.agents.abilities import Abilities, having
from jaxlrl.agents.parts import checked, derived, part
from jaxlrl.agents.protocol import Learner, Planner, Refining, Transfer, methods
from jaxlrl.agents.transfer import Minimum, Vmax
from jaxlrl.dp import sums
from jaxlrl.dp.horizon import value_of_earning
from jaxlrl.sequences import TaskSequence

ROLES = ("learner", "transfer")
"""The settings of an agent that are parts."""


@part
class Agent:
    """A learner with a transfer rule. Any learner takes any rule.

    Args:
        learner: see `jaxlrl.agents.learners`.
        transfer: see `jaxlrl.agents.transfer`; by default none.
        n_known: the samples after which a pair of the model is known. A model is kept only if a part needs one.
        v_max: an upper bound on all values, if a tighter one than r_max / (1 - gamma), or at gamma 1
            r_max times the horizon, is known.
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
        _check_methods("learner", self.learner, Learner)
        if any(hasattr(self.learner, method) for method in methods(Planner)):
            _check_methods("planner", self.learner, Planner)
        for rule in Minimum((self.transfer,)).rules:
            _check_methods("transfer rule", rule, Transfer)
            if Minimum((rule,)).any_withdraws:
                _check_methods("rule that withdraws its bound", rule, Refining)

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

    def for_tasks(self, tasks: TaskSequence, horizon: int) -> "Agent":
        """Returns the agent as the engine takes it: every default that depends on the tasks is a number."""
        gamma = tasks.example.gamma
        if gamma == 1 and (needing := having("needs_discount", parts.walk(self))):
            others = "or a learner over the horizon such as agents.ucbvi()"
            raise ValueError(
                f"{type(needing[0]).__name__} needs a discount, but gamma is 1; use a lower gamma, {others}"
            )
        ready = parts.rebuild(self, lambda inner: inner.prepare(tasks) if hasattr(inner, "prepare") else inner)
        v_max = value_of_earning(tasks.reward_bounds[1], gamma, horizon) if self.v_max is None else self.v_max
        long_sums = self.n_known > sums.FEW_TERMS
        return dataclasses.replace(ready, transfer=Minimum((ready.transfer,)), v_max=v_max, long_sums=long_sums)

    @functools.cached_property
    def abilities(self) -> Abilities:
        """What its parts need and can do."""
        return Abilities.of(self.learner, self.transfer)


def _check_methods(role: str, value: Any, protocol: type) -> None:
    if isinstance(value, type):
        raise TypeError(f"the {role} must be an instance: write {value.__name__}(), not {value.__name__}")
    name = type(value).__name__
    if not isinstance(value, protocol):
        missing = ", ".join(method for method in methods(protocol) if not hasattr(value, method))
        raise TypeError(f"a {role} needs the methods {', '.join(methods(protocol))}, but {name} lacks {missing}")
    if not parts.is_part(value):
        raise TypeError(f"put @jaxlrl.agents.part above the class {name}, so that JAX can carry its settings")
