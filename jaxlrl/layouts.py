"""Transitions and rewards as other libraries lay them out, turned into the arrays that `MDP` takes."""

from typing import Any, NamedTuple

import numpy as np

from jaxlrl import arguments, machine
from jaxlrl.arguments import Array

LAYOUTS = {"state-first": (0, 1, 2), "action-first": (1, 0, 2), "action-last": (0, 2, 1)}
"""The axes that hold the state, the action and the next state: [S, A, S], [A, S, S] and [S, S, A]."""

LIST_BYTES = 140
"""The most memory that building an MDP from lists takes, for each place in the lists."""
DENSE_BYTES = 48
"""The same for each entry of a dense [S, A, S] array."""

_PAIRS = "for a row for each state-action pair, use envs.from_pairs"


class Lists(NamedTuple):
    """The first arguments of `MDP.from_successors`, each [S, A, K] or able to broadcast to that."""

    successors: np.ndarray
    probabilities: np.ndarray
    rewards: np.ndarray


def is_sparse(value: Any) -> bool:
    """Tells whether `value` is a SciPy sparse matrix, or a sequence that holds one."""
    listed = isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.dtype == object and value.ndim)
    return any(hasattr(item, "tocoo") for item in (value if listed else [value]))


def from_dense(transitions: Any, rewards: Any, layout: str, terminal: Any, gamma: Any) -> tuple[Array, Array]:
    """Returns transitions as [S, A, S] and rewards as [S, A] or [S, A, S]."""
    transitions = arguments.array("transitions", transitions)
    given, axes = transitions.shape, LAYOUTS[arguments.choice("layout", layout, LAYOUTS)]
    if len(given) != 3 or 0 in given:
        hint = f"; {_PAIRS}" if len(given) == 2 else ""
        raise ValueError(f"transitions must have three axes, [S, A, S], got shape {given}{hint}")
    _check_order(transitions, layout)
    states, actions, _ = (transitions := transitions.transpose(axes)).shape
    if _per_action(rewards):
        stack = [matrix.toarray() for matrix in _matrices("rewards", rewards, states, actions)]
        return transitions, arguments.rewards("rewards", np.stack(stack, axis=1))
    rewards = _rewards(rewards, (states, actions), given)
    if rewards.ndim == 1:
        paid = state_rewards(rewards, terminal, gamma, np.arange(states)).repeat(actions, axis=1)
        return transitions, paid[..., 0] if paid.shape[-1] == 1 else paid
    return transitions, rewards.transpose(axes) if rewards.ndim == 3 else rewards


def from_sparse(transitions: Any, rewards: Any, layout: str, terminal: Any, gamma: Any) -> Lists:
    """Returns the lists of one sparse [S, S] matrix for each action. Three-axis rewards are [A, S, S] too."""
    if not _per_action(transitions):
        raise ValueError(f"sparse transitions must be a list of [S, S] matrices, one for each action; {_PAIRS}")
    if arguments.choice("layout", layout, LAYOUTS) == "action-last":
        raise ValueError(f'a list of sparse matrices has one for each action; leave out layout="{layout}"')
    states, actions = next(item for item in transitions if hasattr(item, "tocoo")).shape[-1], len(transitions)
    found = [matrix.tocoo() for matrix in _matrices("transitions", transitions, states, actions)]
    action = np.repeat(np.arange(actions), [matrix.nnz for matrix in found])
    state, arrival, chance = (np.concatenate([getattr(m, part) for m in found]) for part in ("row", "col", "data"))
    if _per_action(rewards):
        matrices = _matrices("rewards", rewards, states, actions)
        paid = np.concatenate([r[m.row, m.col] if m.nnz else [] for r, m in zip(matrices, found, strict=True)])
    elif (rewards := _rewards(rewards, (states, actions), (actions, states, states))).ndim == 3:
        paid = rewards[action, state, arrival]
    else:
        successors, chances = padded((states, actions), state, action, arrival, chance)
        paid = rewards[..., None] if rewards.ndim == 2 else state_rewards(rewards, terminal, gamma, successors)
        return Lists(successors, chances, paid)
    return Lists(*padded((states, actions), state, action, arrival, chance, paid))


def state_rewards(rewards: Array, terminal: Any, gamma: Any, successors: np.ndarray) -> Array:
    """Returns what moving to `successors` pays, as [S, ., .], where each state pays its [S] reward for acting in it.

    Nobody acts in a terminal state, so its reward is paid on arrival, discounted by the one step that it comes early.
    The values of the other states then solve V(s) = R(s) + gamma max E[V(s')] with V = R at the terminal ones.
    """
    if terminal is None:
        return rewards[:, None, None]
    terminal = arguments.mask("terminal", terminal, rewards.shape)
    final = arguments.numpy_for(rewards, terminal).where(terminal, rewards, 0)
    if not arguments.is_traced(final) and not final.any():
        return rewards[:, None, None]
    return rewards[:, None, None] + arguments.discount(gamma) * final[successors]


def padded(shape: tuple[int, int], state: np.ndarray, action: np.ndarray, *columns: np.ndarray) -> list[np.ndarray]:
    """Sorts each column of a flat list of outcomes into [S, A, K] by state and action. Zeros fill the short lists."""
    pair = np.ravel_multi_index((state, action), shape)
    order = np.argsort(pair, kind="stable")
    pair = pair[order]
    rank = np.arange(len(pair)) - np.searchsorted(pair, pair)
    slots = int(rank.max(initial=0)) + 1
    what = f"{shape[0]:,} states and {shape[1]:,} actions with up to {slots:,} outcomes each need"
    machine.require(LIST_BYTES * shape[0] * shape[1] * slots, what, "shorten the longest list of outcomes")
    tables = [np.zeros((shape[0] * shape[1], slots), column.dtype) for column in columns]
    for table, column in zip(tables, columns, strict=True):
        table[pair, rank] = column[order]
    return [table.reshape(*shape, slots) for table in tables]


def compressed(name: str, matrix: Any) -> Any:
    """Returns a float64 CSR copy of a sparse or dense matrix, with repeated entries added up."""
    from scipy import sparse

    matrix = matrix if hasattr(matrix, "tocoo") else arguments.array(name, matrix, finite=False)
    if matrix.ndim != 2 or matrix.dtype.kind not in "biuf":
        raise ValueError(f"{name} must be a matrix of real numbers, got {matrix.dtype} of shape {matrix.shape}")
    result = sparse.csr_array(matrix.astype(np.float64))
    result.sum_duplicates()
    result.eliminate_zeros()
    if (bad := ~(result.data < np.inf)).any():
        entries, i = result.tocoo(), bad.argmax()
        raise ValueError(f"{name} holds {entries.data[i]} in row {entries.row[i]}, column {entries.col[i]}")
    return result


def _per_action(value: Any) -> bool:
    return is_sparse(value) and not hasattr(value, "tocoo")


def _matrices(name: str, listed: Any, states: int, actions: int) -> list[Any]:
    if len(listed) != actions:
        raise ValueError(f"{name} must have a matrix for each of the {actions} actions, got {len(listed)}")
    matrices = [compressed(f"{name}[{action}]", matrix) for action, matrix in enumerate(listed)]
    for action, matrix in enumerate(matrices):
        if matrix.shape != (states, states):
            raise ValueError(f"{name}[{action}] must be [S, S] = {states, states} for one action, got {matrix.shape}")
    return matrices


def _rewards(rewards: Any, pairs: tuple[int, int], full: tuple[int, ...]) -> Array:
    """Returns rewards as an array for each state, each pair or each transition."""
    if hasattr(rewards, "tocoo"):
        if rewards.shape != pairs:
            raise ValueError(f"one sparse matrix of rewards must be [S, A] = {pairs}, got {rewards.shape}")
        rewards = rewards.toarray()
    rewards = arguments.rewards("rewards", rewards)
    if rewards.shape not in (pairs[:1], pairs, full):
        hint = "; transpose them, since they are [S, A] in every layout" if rewards.shape == pairs[::-1] else ""
        raise ValueError(f"rewards must have shape {pairs[:1]}, {pairs} or {full}, got {rewards.shape}{hint}")
    return rewards


def _check_order(transitions: Array, layout: str) -> None:
    """Refuses transitions whose shape, or whose sums, belong to another layout."""
    shape = transitions.shape
    fitting = [name for name, (state, _, arrival) in LAYOUTS.items() if shape[state] == shape[arrival]]
    fault = f"transitions of shape {shape} do not fit the layout {layout}"
    if layout in fitting:
        if len(fitting) == 1 or arguments.is_traced(transitions):
            return
        # With as many actions as states, only the axis that sums to 1 tells the layouts apart.
        summing = [name for name in fitting if _sums_to_one(transitions, LAYOUTS[name][2])]
        if layout in summing or not summing:
            return
        fitting, fault = summing, f"transitions sum to 1 along another axis than in the layout {layout}"
    options = " or ".join(f'layout="{name}"' for name in fitting)
    raise ValueError(f"{fault}; pass {options} if that is their order" if fitting else fault)


def _sums_to_one(transitions: np.ndarray, axis: int) -> bool:
    """Rows of zeros pass, as terminal states and forbidden actions may have them."""
    total = transitions.sum(axis)
    return bool(((np.abs(total - 1) <= arguments.SUM_TOLERANCE) | (total == 0)).all())
