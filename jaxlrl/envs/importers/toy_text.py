"""Tables `P`, in which `P[state][action]` lists outcomes as (probability, next state, reward, done)."""

import math
import numbers
from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple, TypeAlias

import numpy as np

from jaxlrl import arguments, layouts
from jaxlrl.mdp import MDP

_SPARSEST = 100
"""Whole numbers this many times greater than their count are codes, and are numbered anew like names."""
_FORM = "(probability, next state, reward, done)"


class Outcome(NamedTuple):
    """One entry of a list, checked."""

    chance: float
    arrival: Any
    reward: float
    done: bool


Rows: TypeAlias = dict[Any, dict[Any, list[Outcome]]]


def from_table(table: Any, gamma: float, start: Any, spaces: tuple[range | None, range | None] = (None, None)) -> MDP:
    """Builds the MDP of a table.

    Args:
        start: a state of the table, a dict from states to probabilities, or a probability for each state.
        spaces: the states and the actions that an environment declares, if it does.
    """
    rows = {
        state: {action: _outcomes(f"P[{state!r}][{action!r}]", row) for action, row in _items(f"P[{state!r}]", actions)}
        for state, actions in _items("P", table)
    }
    if not any(o.chance for actions in rows.values() for row in actions.values() for o in row):
        raise ValueError("the table P has no outcomes")
    states = _numbered(rows, spaces[0])
    actions = _numbered(dict.fromkeys(action for listed in rows.values() for action in listed), spaces[1])
    count, begin = len(states), _start(start, states, rows)
    state, action, arrival, chance, reward, done = _columns(rows, states, actions)
    arrival, terminal = _endings(state, arrival, done, begin)
    _check_sums(rows, states, terminal, entered=np.isin(np.arange(count), arrival[~done]) | (begin > 0))
    successors, chances, paid = layouts.padded((len(terminal), len(actions)), state, action, arrival, chance, reward)
    begin = np.pad(begin, (0, len(terminal) - count))
    return MDP.from_successors(successors, chances, paid, gamma, begin, terminal, available=chances.any(axis=-1))


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _items(name: str, value: Any) -> Iterable[tuple[Any, Any]]:
    if isinstance(value, Mapping):
        return value.items()
    if value is not None and not _is_list(value):
        raise ValueError(f"{name} must be a dict or a list, got {value!r:.60}")
    return enumerate(() if value is None else value)


def _outcomes(name: str, row: Any) -> list[Outcome]:
    if row is not None and not _is_list(row):
        raise ValueError(f"{name} must be a list of outcomes {_FORM}, got {row!r:.60}")
    return [] if row is None else [_outcome(name, entry) for entry in row]


def _outcome(name: str, entry: Any) -> Outcome:
    if not _is_list(entry) or len(entry) not in (3, 4):
        raise ValueError(f"{name} must be a list of outcomes {_FORM}, but holds {entry!r:.60}")
    chance, arrival, reward, done = (*entry, False)[:4]
    if not (_is_number(chance) and 0 <= chance <= 1 + arguments.SUM_TOLERANCE):
        fault = "probability must be a number from 0 to 1"
    elif not (_is_number(reward) and reward < math.inf):
        fault = "reward must be a finite number, or -inf for a forbidden action"
    elif not (_is_number(done) and done in (0, 1)):
        fault = "done must be true or false"
    elif len(entry) == 3 and isinstance(reward, bool | np.bool_):
        fault = "reward seems to be missing"
    else:
        return Outcome(float(chance), _label(arrival), float(reward), bool(done))
    raise ValueError(f"{name} holds {entry!r:.80}, whose {fault}; an outcome is {_FORM}")


def _is_number(value: Any) -> bool:
    return isinstance(value, float | int | np.bool_ | numbers.Real) or getattr(value, "shape", None) == ()


def _label(value: Any) -> Any:
    """Returns a state as a dict's key would hold it: lists and arrays become tuples."""
    value = value.tolist() if hasattr(value, "tolist") else value
    return tuple(map(_label, value)) if isinstance(value, list) else value


def _number(label: Any, numbering: dict[Any, int]) -> int | None:
    try:
        return numbering.get(label)
    except TypeError:
        return None


def _numbered(labels: Collection[Any], space: range | None) -> dict[Any, int]:
    """Numbers states or actions from 0. Whole numbers keep their places, and names count in the order given."""
    ordered: Iterable[Any] = labels
    if all(isinstance(label, numbers.Integral) for label in labels):
        low, high = int(min(labels)), int(max(labels))
        if space and space.start <= low:
            ordered = range(space.start, max(space.stop, high + 1))
        elif low >= 0 and high < _SPARSEST * len(labels):
            ordered = range(1 if (low, high) == (1, len(labels)) else 0, high + 1)
    return {label: number for number, label in enumerate(ordered)}


def _start(start: Any, states: dict[Any, int], rows: Rows) -> np.ndarray:
    """Returns the [S] distribution of the first state."""
    if _number(start, states) is not None or not (_is_list(start) or isinstance(start, Mapping)):
        start = {_label(start): 1.0}
    elif not isinstance(start, Mapping):
        labels = states if len(start) == len(states) else sorted(rows, key=states.__getitem__)
        if _number(_label(start), states) is not None and isinstance(start, list):
            start = {_label(start): 1.0}
        elif len(start) == len(labels):
            start = dict(zip(labels, start, strict=True))
        else:
            raise ValueError(f"start must be a state of P or {len(states)} probabilities, got {start!r:.60}")
    if strays := [label for label in start if label not in states]:
        raise ValueError(f"the start {strays[0]!r} is not a state of P, such as {next(iter(rows))!r}")
    begin = arguments.distribution("start", [start.get(label, 0) for label in states], (len(states),))
    if strays := [label for label, number in states.items() if begin[number] and label not in rows]:
        raise ValueError(f"the start {strays[0]!r} has no entry in P")
    return begin


def _columns(rows: Rows, states: dict[Any, int], actions: dict[Any, int]) -> list[np.ndarray]:
    """Returns state, action, next state, chance, reward and done of all possible outcomes. S is outside the table."""
    flat = []
    for state, listed in rows.items():
        for action, row in listed.items():
            for chance, label, reward, done in (outcome for outcome in row if outcome.chance):
                arrival = _number(label, states)
                if not done and (arrival is None or label not in rows):
                    fault = f"P[{state!r}][{action!r}] leads to {label!r:.60}, which has no entry in P"
                    raise ValueError(f"{fault}; add one, or mark the outcome as done")
                arrival = len(states) if arrival is None else arrival
                flat.append((states[state], actions[action], arrival, chance, reward, done))
    return [np.array(column) for column in zip(*flat, strict=True)]


def _endings(state: np.ndarray, arrival: np.ndarray, done: np.ndarray, begin: np.ndarray) -> tuple[np.ndarray, ...]:
    """Returns the next states and the terminal mask, which has one more state if the table's own cannot serve."""
    count = len(begin)
    idle = np.bincount(state, minlength=count + 1) == 0
    ended = np.bincount(arrival[done], minlength=count + 1) > 0
    going_on = np.concatenate([arrival[~done], np.flatnonzero(begin)])
    if (ended & ~idle)[going_on].any():
        return np.where(done, count, arrival), idle
    return arrival, (idle | ended)[: count + ended[count]]


def _check_sums(rows: Rows, states: dict[Any, int], terminal: np.ndarray, entered: np.ndarray) -> None:
    """Refuses lists that are no distributions, unless an episode never goes on from their state."""
    for state, listed in rows.items():
        if terminal[states[state]] and not entered[states[state]]:
            continue
        for action, row in listed.items():
            if row and abs((total := sum(outcome.chance for outcome in row)) - 1) > arguments.SUM_TOLERANCE:
                fault = f"the probabilities of P[{state!r}][{action!r}] sum to {total:g}, but must sum to 1"
                raise ValueError(f"{fault}; to forbid the action, leave it out")
