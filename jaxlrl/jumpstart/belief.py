"""The optimal belief policy, for pools in which a belief is just the set of tasks that are still possible."""

import dataclasses
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from jaxlrl import arguments
from jaxlrl.jumpstart.fixed import greedy_policy
from jaxlrl.mdp import MDP
from jaxlrl.planning import optimal_values
from jaxlrl.tasks import Tasks, as_pool

MAX_TASKS = 40  # A set of tasks and a state share one 64-bit key.
_FRONTIER = 2**22  # The most outcomes to expand at once.


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class BeliefPolicy:
    """The best of all policies that learn within one episode. `expected_value` and the curves accept it."""

    tasks: Tasks
    """The pool that it was solved for."""
    mdp: MDP
    """The belief MDP. Its states are the reachable pairs of a state and a set of surviving tasks."""
    policy: np.ndarray
    """The optimal policy of `mdp`."""
    keys: np.ndarray
    """For each of its states, in rising order: the state, shifted left by `MAX_TASKS`, plus a bit for each task."""
    value: float
    """The expected discounted return, as in Eq. 4."""

    def act(self, state: int, surviving: Iterable[int]) -> int:
        """Returns the action in `state`, given the indices of the tasks that fit all that has been seen."""
        surviving = sorted({arguments.integer("a task's index", task, 0, MAX_TASKS - 1) for task in surviving})
        key = (int(state) << MAX_TASKS) + sum(1 << task for task in surviving)
        node = min(int(np.searchsorted(self.keys, key)), len(self.keys) - 1)
        if self.keys[node] != key:
            raise ValueError(f"no history leads to state {state} with the surviving tasks {surviving}")
        return int(self.policy[node].argmax())

    def __repr__(self) -> str:
        return f"BeliefPolicy(value {self.value:.6g}, over {len(self.keys):,} beliefs)"


class _Outcomes(NamedTuple):
    """[S + 1, A, C] tables of what each pair can show. The last row is the start of the episode."""

    arrival: np.ndarray
    reward: np.ndarray
    chance: np.ndarray
    tasks: np.ndarray
    """Bits of the tasks that give this outcome with this chance."""
    rivals: np.ndarray
    """Bits of the tasks that give it with another chance or another mean of a noisy reward, unless the episode ends."""


def belief_policy(tasks: Tasks, max_beliefs: int = 2_000_000) -> BeliefPolicy:
    """Solves V(state, surviving tasks) exactly, over the reachable sets. The agent sees states, rewards and actions.

    That is the optimal belief policy if the surviving tasks give each outcome the same likelihood. Other pools are
    refused, as are those with more than `max_beliefs` reachable pairs of a state and a set.
    """
    pool = as_pool(tasks)
    if len(pool) > MAX_TASKS:
        raise ValueError(f"the belief policy takes at most {MAX_TASKS} tasks, got {len(pool)}")
    pool.require_discount("the belief policy")
    if pool.noise is not None and np.ptp(pool.noise):
        raise ValueError("the belief policy needs the same reward_noise in all tasks; its size hints at the task")
    noise = 0.0 if pool.noise is None else float(pool.noise[0])
    outcomes, bits = _outcomes(pool, noisy=noise > 0), 1 << np.arange(len(pool))
    root = np.array([(pool.num_states << MAX_TASKS) + bits[pool.probabilities > 0].sum()])
    keys = _reachable(outcomes, root, arguments.integer("max_beliefs", max_beliefs))
    state, surviving = _split(keys)
    mass: Any = sum(chance * (surviving & bit > 0) for bit, chance in zip(bits, pool.probabilities, strict=True))
    following, possible = _following(outcomes, keys)
    # The root is the last key. Its outcomes are the start distribution, and no belief leads back to it.
    nodes = np.where(possible, np.searchsorted(keys, following), 0)
    chance = possible * outcomes.chance[state] * mass[nodes] / mass[:, None, None]
    start = np.bincount(nodes[-1, 0], chance[-1, 0], len(keys) - 1)
    terminal = surviving[:-1] & (bits @ pool.terminal)[state[:-1]] > 0
    # The agent sees which actions it has, so all surviving tasks allow the same.
    allowed = pool.available[np.bitwise_count((surviving & -surviving)[:-1] - 1), state[:-1]]
    rewards = outcomes.reward[state[:-1]]
    mdp = MDP.from_successors(
        nodes[:-1], chance[:-1], rewards, pool.gamma, start, terminal, available=allowed, reward_noise=noise
    )
    value = start @ np.asarray(optimal_values(as_pool(mdp), None).v[0])
    return BeliefPolicy(tasks, mdp, greedy_policy(mdp), keys[:-1], float(value))


def _split(keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    return keys >> MAX_TASKS, keys & ((1 << MAX_TASKS) - 1)


def _following(outcomes: _Outcomes, keys: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [N, A, C]: the key after each outcome, and whether a surviving task can give that outcome."""
    state, surviving = _split(keys)
    left = surviving[:, None, None] & outcomes.tasks[state]
    if (unequal := (left > 0) & (surviving[:, None, None] & outcomes.rivals[state] > 0)).any():
        node, action, _ = arguments.first(unequal)
        where = "at the start" if state[node] == len(outcomes.tasks) - 1 else f"in state {state[node]}, action {action}"
        raise ValueError(
            f"the belief policy needs tasks that give an outcome the same likelihood or none, but two differ {where}; "
            "chances or noisy rewards that vary between tasks do not suit it"
        )
    return (outcomes.arrival[state] << MAX_TASKS) + left, left > 0


def _reachable(outcomes: _Outcomes, root: np.ndarray, limit: int) -> np.ndarray:
    seen, waiting, batch = set(root.tolist()), root.tolist(), max(1, _FRONTIER // outcomes.tasks[0].size)
    while waiting:
        following, possible = _following(outcomes, np.array(waiting[-batch:]))
        new = set(np.unique(following[possible]).tolist()) - seen
        seen |= new
        waiting[-batch:] = new
        if len(seen) - 1 > limit:
            raise ValueError(f"more than {limit:,} beliefs are reachable; use fewer tasks, or raise max_beliefs")
    return np.sort(np.fromiter(seen, np.int64))


def _outcomes(pool: Tasks, noisy: bool) -> _Outcomes:
    states, actions = pool.num_states, pool.num_actions
    chances: dict[tuple[int, int, int, float, bool, bytes], dict[tuple[float, float], int]] = {}
    for task, mdp in enumerate(pool):
        offered = [row.tobytes() for row in mdp.available]
        starts = [(states, 0, int(state), mdp.start[state], 0.0) for state in np.flatnonzero(mdp.start)]
        for state, action, arrival, chance, paid in [*zip(*(x.tolist() for x in mdp.outcomes()), strict=True), *starts]:
            # Rounded, so that the order in which a task's probabilities were summed tells nothing.
            key = float(f"{chance:.12g}"), float(f"{paid:.12g}")
            # A noisy reward rules no mean out.
            seen = 0.0 if noisy else key[1], mdp.terminal[arrival], offered[arrival]
            alike = chances.setdefault((state, action, arrival, *seen), {})
            alike[key] = alike.get(key, 0) | 1 << task
    rows: dict[tuple[int, int], list[tuple[int, float, float, int, int]]] = {}
    for (state, action, arrival, _, ends, _), alike in chances.items():
        for (chance, paid), bits in alike.items():
            rivals = 0 if ends else sum(alike.values()) - bits
            rows.setdefault((state, action), []).append((arrival, paid, chance, bits, rivals))
    table = np.zeros((states + 1, actions, max(map(len, rows.values()))), "i8,f8,f8,i8,i8")
    for pair, row in rows.items():
        table[pair][: len(row)] = row
    return _Outcomes(*(np.ascontiguousarray(table[field]) for field in table.dtype.names or ()))
