"""What an agent's parts need and can do, read off their optional members. `Minimum` stands for all the rules."""

import inspect
from collections.abc import Callable
from typing import Any, NamedTuple

import jax.numpy as jnp

from jaxlrl.agents import parts
from jaxlrl.agents.protocol import Bound, Episodic, Planner, State
from jaxlrl.agents.transfer import Minimum
from jaxlrl.dp.model import Model


class Abilities(NamedTuple):
    """Of a learner together with its rules."""

    needs_model: bool
    needs_counts: bool
    needs_optimal_q: bool
    over_horizon: bool
    acts_on_setting: bool
    """Whether `act` takes the setting."""
    plans: bool
    plans_in_counts: bool
    replans: bool
    begins_episodes: bool
    refines: bool
    withdraws: bool
    takes: type | tuple[type, ...]
    tighten: Callable[[State, Bound, Model], State]
    loosen: Callable[[State, Bound], State]

    @staticmethod
    def of(learner: Any, transfer: Any) -> "Abilities":
        rules, everything = Minimum((transfer,)), [*parts.walk(learner), *parts.walk(transfer)]
        refines, own = rules.any_refines, list(parts.walk(learner))
        needs_model = refines or bool(having("needs_model", everything))
        draw_onwards = list(inspect.signature(learner.act).parameters.values())[2:]
        return Abilities(
            needs_model,
            bool(having("needs_counts", everything)),
            bool(having("needs_optimal_q", everything)),
            bool(having("over_horizon", [learner])),
            any(extra.default is extra.empty or extra.name == "setting" for extra in draw_onwards[1:2]),
            isinstance(learner, Planner),
            bool(having("needs_counts", own)),
            needs_model and hasattr(learner, "replan"),
            isinstance(learner, Episodic),
            refines,
            rules.any_withdraws,
            getattr(learner, "takes", ()),
            getattr(learner, "tighten", _tighten),
            getattr(learner, "loosen", _loosen),
        )


def having(attribute: str, candidates: Any) -> list[Any]:
    """Returns the parts that set a flag."""
    return [part for part in candidates if getattr(part, attribute, False)]


def _tighten(state: State, bound: Bound, model: Model) -> State:
    return {"q": jnp.where(model.known, state["q"], jnp.minimum(state["q"], bound))}


def _loosen(state: State, raised: Bound) -> State:
    return {"q": jnp.maximum(state["q"], raised)}
