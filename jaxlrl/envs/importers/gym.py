"""To and from Gymnasium, which is imported only here and only when called."""

import inspect
from collections.abc import Mapping
from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.envs.importers.toy_text import from_table
from jaxlrl.mdp import MDP

_STARTS = ("initial_state_distrib", "isd")
_PACKAGES = ("gymnasium.", "gym.")
_HARMLESS = {
    *("Env", "Wrapper", "TimeLimit", "OrderEnforcing", "PassiveEnvChecker", "Autoreset"),
    *("RecordEpisodeStatistics", "RecordVideo", "RenderCollection", "HumanRendering"),
}
"""Gymnasium's classes whose `step` and `reset` pass states, actions and rewards on as they are."""


def from_gymnasium(env: Any, gamma: float = 0.9, *, start: Any = None, seed: int | None = None, **options: Any) -> MDP:
    """Imports a table `P`, where `P[state][action]` lists outcomes as (probability, next state, reward, done).

    The outermost table counts, be it a wrapper's. Time limits are left behind. An action that a state lacks is
    forbidden there, and a state with no outcomes is terminal. Whole numbers keep their places, and names count in the
    table's order. Where an ending leads outside the table, or a state is entered both with and without ending the
    episode, as in Taxi, one terminal state is added after the others.

    Args:
        env: an environment; its id, which `gymnasium.make` gets with `options`; or a bare table.
        start: a state as the table names it, a dict from states to probabilities, or a probability for each state.
            By default, the environment's `initial_state_distrib` or `isd`.
        seed: of a random map, such as FrozenLake's with `map_name="random"`. Without one, it is 0.
    """
    if isinstance(env, str):
        env, start = _make(env, options, start, seed)
    elif given := [*options, *(["seed"] if seed is not None else [])]:
        raise TypeError(f"the options {', '.join(given)} go with an id, but the environment is already made")
    if isinstance(env, Mapping | list | tuple | np.ndarray):
        if start is None:
            raise ValueError("a bare table P does not say where episodes begin; pass start=, such as start=0")
        return from_table(env, gamma, start)
    name, layers = getattr(getattr(env, "spec", None), "id", type(env).__name__), [env]
    while _is_wrapper(layers[-1]):
        layers.append(layers[-1].env)
    owner = _table_owner(name, layers)
    spaces = _span(getattr(owner, "observation_space", None)), _span(getattr(owner, "action_space", None))
    return from_table(owner.P, gamma, _own_start(name, layers) if start is None else start, spaces)


def to_gymnasium(mdp: MDP, horizon: int | None = None) -> Any:
    """Returns `mdp` as a Gymnasium environment with discrete spaces. After `horizon` steps an episode is truncated.

    `info["action_mask"]` marks the actions that the state allows; taking another is an error.
    """
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected one MDP, such as tasks[0], got {type(mdp).__name__}")
    _gymnasium()
    from jaxlrl.envs.importers.gym_env import TabularEnv

    return TabularEnv(mdp, None if horizon is None else arguments.integer("horizon", horizon))


def _has(layer: Any, attribute: str) -> bool:
    """Tells whether a layer has an attribute itself. Some wrappers look up what they lack in the layer below."""
    return inspect.getattr_static(layer, attribute, None) is not None


def _changes(layer: Any, method: str) -> bool:
    """Tells whether a wrapper, or a subclass of a toy-text environment, puts code of its own around a method."""
    definers = [kind for kind in type(layer).__mro__ if method in vars(kind)]
    if not _is_wrapper(layer):
        return any(".toy_text." in kind.__module__ for kind in definers[1:])
    return any(kind.__name__ not in _HARMLESS or not kind.__module__.startswith(_PACKAGES) for kind in definers)


def _is_wrapper(layer: Any) -> bool:
    return getattr(layer, "unwrapped", layer) is not layer and hasattr(layer, "env")


def _table_owner(name: str, layers: list[Any]) -> Any:
    """Returns the outermost layer with a table of its own, once the code around it is seen to change nothing."""
    tables = [(layer, layer.P) for layer in layers if _has(layer, "P")]
    if not tables:
        raise ValueError(f"{name} has no table of transitions, `P`, so it cannot be imported")
    owner = [layer for layer, table in tables if table is tables[0][1]][-1]
    for wrapper in layers[: layers.index(owner)]:
        if _changes(wrapper, "step"):
            fault = f"the wrapper {type(wrapper).__name__} may change the rewards, actions or observations of {name}"
            raise ValueError(f"{fault}; give it a table `P` of its own, or pass env.unwrapped to leave it behind")
    if not _is_wrapper(owner) and _changes(owner, "step"):
        fault = f"{type(owner).__name__} replaces the `step` that follows the table `P`"
        raise ValueError(f"{fault}; if the table still holds, pass env.unwrapped.P and start=")
    if getattr(owner, "fickle_passenger", False):
        raise ValueError(f"the table `P` of {name} leaves out its fickle passenger, so it cannot be imported")
    return owner


def _own_start(name: str, layers: list[Any]) -> Any:
    """Returns the outermost start distribution, unless the code around it resets in its own way."""
    for layer in layers:
        given = [getattr(layer, attribute) for attribute in _STARTS if _has(layer, attribute)]
        if _changes(layer, "reset") and not (given and _is_wrapper(layer)):
            raise ValueError(f"{type(layer).__name__} may change where {name} starts; pass start=")
        if given:
            return given[0]
    raise ValueError(f"{name} has no start distribution, `{'` or `'.join(_STARTS)}`; pass start=, such as start=0")


def _span(space: Any) -> range | None:
    """Returns the members of a `Discrete` space."""
    if not isinstance(getattr(space, "n", None), int | np.integer):
        return None
    first = int(getattr(space, "start", 0))
    return range(first, first + int(space.n))


def _make(name: str, options: dict[str, Any], start: Any, seed: int | None) -> tuple[Any, Any]:
    """Returns the environment, and `start` unless that is one of the environment's own options."""
    gymnasium = _gymnasium()
    # Gymnasium reads "module:name" as an order to import the module, and ids also come from experiment files.
    if ":" in name:
        raise ValueError(f"the id {name!r} names a module; make the environment yourself, and pass it")
    seed = None if seed is None else arguments.integer("seed", seed, 0, 2**63 - 1)
    try:
        settings = _defaults(name) | options
        if "seed" in settings and (seed is not None or settings["seed"] is None):
            options = options | {"seed": seed or 0}
        if "start" in settings and start is not None:
            options, start = options | {"start": start}, None
        if name.startswith("FrozenLake") and settings.get("desc") is None:
            options = options | _lake(settings.get("map_name", "4x4"), seed or 0)
        return gymnasium.make(name, **options), start
    except Exception as error:  # An environment's constructor may raise anything at a bad option.
        given = "".join(f", {key}={value!r:.40}" for key, value in options.items())
        cause = str(error).partition(" was raised from")[0].partition("\n")[0]
        raise ValueError(f"Gymnasium cannot make {name!r}{given}: {cause}") from error


def _defaults(name: str) -> dict[str, Any]:
    """Returns the options of a registered environment, with the values that they have unless given."""
    from gymnasium.envs.registration import load_env_creator, registry

    # An id without a version stands for the highest one.
    specs = [spec for spec in registry.values() if name in (spec.id, spec.id.rpartition("-v")[0])]
    if not specs or not (spec := max(specs, key=lambda spec: spec.version or 0)).entry_point:
        return {}
    creator = load_env_creator(spec.entry_point) if isinstance(spec.entry_point, str) else spec.entry_point
    parameters = inspect.signature(creator).parameters.values()
    return {p.name: None if p.default is p.empty else p.default for p in parameters} | spec.kwargs


def _lake(map_name: str | None, seed: int) -> dict[str, Any]:
    """Returns the options that fix FrozenLake's random map, which it would draw without a seed."""
    from gymnasium.envs.toy_text.frozen_lake import MAPS, generate_random_map

    if map_name is None or map_name == "random":
        return {"desc": generate_random_map(seed=seed)}
    if map_name not in MAPS:
        raise ValueError(f"map_name must be one of {', '.join(MAPS)}, random; give any other map as desc")
    return {}


def _gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ImportError('this needs Gymnasium; in the checkout, run pip install ".[gymnasium]"') from None
    return gymnasium
