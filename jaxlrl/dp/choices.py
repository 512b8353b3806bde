"""An MDP as a sparse list of choices on the host, and what its graph tells.

With no discount, sweeps need not converge, and what they converge to need not be the value. The solves that have
none therefore start from the graph. SciPy loads only when one of them runs.
"""

from typing import Any, NamedTuple

import numpy as np

from jaxlrl.arguments import Array
from jaxlrl.dp.support import Support


class Choices(NamedTuple):
    """R choices among N nodes, which are states or groups of states."""

    owner: np.ndarray
    """[R] the node that has each choice, in rising order."""
    moves: Any
    """Sparse [R, N] chances of the next node. It stores no zeros."""
    ending: np.ndarray
    """[R] chance that nothing follows."""
    reward: np.ndarray
    """[R]"""

    @staticmethod
    def of(support: Support, probability: Array, reward: Array) -> "Choices":
        """Returns the pairs of an MDP, by state and then by action. Rounded chances sum to 1 again."""
        states, actions = reward.shape
        chance = np.asarray(probability, np.float64)
        _, state, action = index = np.nonzero(chance)
        arrival = np.broadcast_to(support.arrivals(states), chance.shape)[index]
        chance = chance[index] / chance.sum(axis=0)[state, action]
        moves = matrix(chance, state * actions + action, arrival, (states * actions, states))
        owner = np.arange(states).repeat(actions)
        return Choices(owner, moves, np.zeros(len(owner)), np.asarray(reward, np.float64).ravel())

    @property
    def nodes(self) -> int:
        return self.moves.shape[1]

    @property
    def rows(self) -> np.ndarray:
        """The choice of each stored move."""
        return np.arange(len(self.owner)).repeat(np.diff(self.moves.indptr))

    def total(self, of_moves: np.ndarray) -> np.ndarray:
        """Returns [R]: the sum of a number for each stored move."""
        return np.bincount(self.rows, of_moves, len(self.owner))

    def only(self, kept: np.ndarray) -> "Choices":
        """Returns the choices that a mask or a list of indices names."""
        return Choices(self.owner[kept], self.moves[kept], self.ending[kept], self.reward[kept])

    def best(self, score: np.ndarray) -> np.ndarray:
        """Returns [N]: each node's first choice of the highest score. Every node must have one."""
        firsts = np.flatnonzero(np.diff(self.owner, prepend=-1))
        top = np.flatnonzero(score >= np.maximum.reduceat(score, firsts)[self.owner])
        return top[np.diff(self.owner[top], prepend=-1) > 0]

    def with_stops(self, nodes: np.ndarray, reward: Any = 0.0) -> "Choices":
        """Gives some nodes one more choice, which pays `reward` and ends."""
        count, moves = len(nodes), self.moves.copy()
        moves.resize((len(self.owner) + count, self.nodes))
        ending, paid = np.append(self.ending, np.ones(count)), np.append(self.reward, np.zeros(count) + reward)
        return Choices(np.append(self.owner, nodes), moves, ending, paid)._in_order()

    def merged(self, group: np.ndarray) -> "Choices":
        """Returns the choices with the nodes of each `group` [N] as one. Groups count from 0, with no gaps."""
        moves = matrix(self.moves.data, self.rows, group[self.moves.indices], (len(self.owner), group.max() + 1))
        return self._replace(owner=group[self.owner], moves=moves)._in_order()

    def _in_order(self) -> "Choices":
        return self.only(np.argsort(self.owner, kind="stable"))


def matrix(entries: np.ndarray, rows: np.ndarray, columns: np.ndarray, shape: tuple[int, int]) -> Any:
    """Returns a sparse matrix, in which entries at one place add up."""
    from scipy import sparse

    return sparse.csr_array((entries, (rows.astype(np.int32), columns.astype(np.int32))), shape)


def loops(choices: Choices, among: Any = True) -> tuple[np.ndarray, np.ndarray]:
    """Finds the maximal end components: the sets of nodes that some choices can roam for ever, and never leave.

    Args:
        among: [R] mask of the choices to use.

    Returns:
        The group of each node, [N], which is its own if it lies in no such set; and the [R] mask of their choices.
    """
    from scipy.sparse import csgraph

    rows, arrival, inside = choices.rows, choices.moves.indices, among & (choices.ending == 0)
    source, entering = choices.owner[rows], choices.moves.tocsc()
    while True:
        used = inside[rows]
        graph = matrix(np.ones(used.sum()), source[used], arrival[used], (choices.nodes, choices.nodes))
        group = csgraph.connected_components(graph, connection="strong")[1]
        leaving = rows[used & (group[source] != group[arrival])]
        if not len(leaving):
            return group, inside
        inside[leaving] = False
        _drop_dead_ends(choices, entering, inside)


def _drop_dead_ends(choices: Choices, entering: Any, inside: np.ndarray) -> None:
    """Clears the choices that may enter a node which none leaves. A search for each step of a chain would be slow."""
    rows = choices.rows
    onward = inside & (choices.total(choices.moves.indices != choices.owner[rows]) > 0)
    left = np.bincount(choices.owner[onward], minlength=choices.nodes)
    dead = np.unique(choices.moves.indices[onward[rows] & (left == 0)[choices.moves.indices]]).tolist()
    while dead:
        node = dead.pop()
        hit = entering.indices[entering.indptr[node] : entering.indptr[node + 1]]
        hit = hit[onward[hit]]
        inside[hit] = onward[hit] = False
        for owner in choices.owner[hit].tolist():
            left[owner] -= 1
            if not left[owner]:
                dead.append(owner)


def steps_to(choices: Choices, goals: np.ndarray) -> np.ndarray:
    """Returns [N]: the fewest steps that may lead from each node to one of the nodes `goals`; inf if none do."""
    from scipy.sparse import csgraph

    arrival = choices.moves.indices
    back = matrix(np.ones(len(arrival)), arrival, choices.owner[choices.rows], (choices.nodes, choices.nodes))
    return csgraph.dijkstra(back, indices=goals, unweighted=True, min_only=True)


def heading_for(choices: Choices, distance: np.ndarray) -> np.ndarray:
    """Returns [N]: each node's choice that is the most likely to end, or to lower its `distance`."""
    nearer = distance[choices.moves.indices] < distance[choices.owner[choices.rows]]
    return choices.best(choices.ending + choices.total(choices.moves.data * nearer))
