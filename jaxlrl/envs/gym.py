"""To and from Gymnasium, which is imported only here and only when called."""

from typing import Any

import numpy as np

from jaxlrl import arguments
from jaxlrl.mdp import MDP


def from_gymnasium(env: Any, gamma: float = 0.9, **options: Any) -> MDP:
    """Imports a toy-text environment from its table `P`. Wrappers, such as time limits, are left behind.

    States keep their numbers. Where a state is entered both with and without ending the episode, as in Taxi, one
    terminal state is added after the others, and all ending transitions lead there.

    Args:
        env: an environment, or its id, which `gymnasium.make` gets with `options`.
    """
    if isinstance(env, str):
        env = _make(env, options)
    elif options:
        raise TypeError(f"the options {', '.join(options)} go with an id, but the environment is already made")
    inner, name = getattr(env, "unwrapped", env), getattr(getattr(env, "spec", None), "id", type(env).__name__)
    for needed, meaning in (("P", "table of transitions"), ("initial_state_distrib", "start distribution")):
        if not hasattr(inner, needed):
            raise ValueError(f"{name} has no {meaning}, `{needed}`, so it cannot be imported")
    if getattr(inner, "fickle_passenger", False):
        raise ValueError(f"the table `P` of {name} leaves out its fickle passenger, so it cannot be imported")
    states, actions = len(inner.P), len(inner.P[0])
    table: Any = np.zeros((states + 1, actions, max(len(row) for s in range(states) for row in _rows(inner, s)), 4))
    for state in range(states):
        for action, row in enumerate(_rows(inner, state)):
            table[state, action, : len(row)] = row
    chance, arrival, reward, ends = table.transpose(3, 0, 1, 2)
    arrival, ends, start = arrival.astype(int), (ends > 0) & (chance > 0), np.append(inner.initial_state_distrib, 0)
    terminal = np.isin(np.arange(states + 1), arrival[ends])
    if (terminal[arrival] & ~ends & (chance > 0)).any() or start[terminal].any():
        arrival, terminal = np.where(ends, states, arrival), np.arange(states + 1) == states
        states += 1
    kept = slice(states)
    return MDP.from_successors(arrival[kept], chance[kept], reward[kept], gamma, start[kept], terminal[kept])


def to_gymnasium(mdp: MDP, horizon: int | None = None) -> Any:
    """Returns `mdp` as a Gymnasium environment with discrete spaces. After `horizon` steps an episode is truncated."""
    if not isinstance(mdp, MDP):
        raise TypeError(f"expected one MDP, such as tasks[0], got {type(mdp).__name__}")
    _gymnasium()
    from jaxlrl.envs.gym_env import TabularEnv

    return TabularEnv(mdp, None if horizon is None else arguments.integer("horizon", horizon))


def _rows(env: Any, state: int) -> list[Any]:
    return [env.P[state][action] for action in range(len(env.P[0]))]


def _make(name: str, options: dict[str, Any]) -> Any:
    gymnasium = _gymnasium()
    # Gymnasium reads "module:name" as an order to import the module, and ids also come from experiment files.
    if ":" in name:
        raise ValueError(f"the id {name!r} names a module; make the environment yourself, and pass it")
    try:
        return gymnasium.make(name, **options)
    except gymnasium.error.Error as error:
        raise ValueError(f"Gymnasium cannot make {name!r}: {error}") from None


def _gymnasium() -> Any:
    try:
        import gymnasium
    except ImportError:
        raise ImportError('this needs Gymnasium; in the checkout, run pip install ".[gymnasium]"') from None
    return gymnasium
