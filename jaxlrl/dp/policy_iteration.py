"""Policy iteration on the host, over choices that sooner or later end. A policy is [N]: each node's choice."""

import numpy as np

from jaxlrl.dp.choices import Choices, heading_for, matrix, steps_to

EPSILON = float(np.finfo(np.float64).eps)
_MARGIN = 16 * EPSILON  # A choice that is better by a smaller share is as good.
_MAX_ROUNDS, _MAX_SWEEPS, _MAX_REFINEMENTS = 2_000, 1024, 12


class Unsolvable(ValueError):
    """The values are not finite, or float64 cannot find them."""


class Endless(Unsolvable):
    """From the `nodes` [N] of a mask, nothing ever ends."""

    def __init__(self, nodes: np.ndarray) -> None:
        super().__init__("some choices never end")
        self.nodes = nodes


class Chain:
    """One choice for each node, factorised, so that any rewards can be summed along it."""

    def __init__(self, choices: Choices) -> None:
        from scipy.sparse import linalg

        self.choices, rows, nodes = choices, choices.rows, choices.owner
        # The chance of leaving is summed, since 1 less the chance of staying may keep no digits.
        away = choices.moves.data * (choices.moves.indices != rows)
        entries = np.append(choices.ending + choices.total(away), -away)
        system = matrix(entries, np.append(nodes, rows), np.append(nodes, choices.moves.indices), choices.moves.shape)
        try:
            # Pivots on the diagonal never mix a small value with large ones that it does not depend on.
            self.factors = linalg.splu(system.tocsc(), diag_pivot_thresh=0)
            steps = self.factors.solve(np.ones(len(nodes)))
            sound = steps.min() > 0 and np.abs(advantage(choices._replace(reward=np.ones(1)), steps)[0]).max() < 0.5
        except RuntimeError:
            sound = False
        if not sound:
            raise Unsolvable("a policy takes about 10^15 steps or more to end, which is too many for float64")

    def sums(self, reward: np.ndarray) -> np.ndarray:
        """Returns [N]: the expected sum of `reward` [N] from each node to the end."""
        values, choices = self.factors.solve(reward), self.choices._replace(reward=reward)
        for _ in range(_MAX_REFINEMENTS):
            change = self.factors.solve(advantage(choices, values)[0])
            values = values + change
            if np.abs(change).max() <= EPSILON * np.abs(values).max():
                break
        return values


def advantage(choices: Choices, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns Q - V, [R], and the size of its terms. It sums differences of values, so large values cost no digits."""
    here = values[choices.owner]
    rise = choices.moves.data * (values[choices.moves.indices] - here[choices.rows])
    size = np.abs(choices.reward) + choices.total(np.abs(rise)) + choices.ending * np.abs(here)
    return choices.reward + choices.total(rise) - choices.ending * here, size


def steps_to_end(choices: Choices) -> np.ndarray:
    """Returns [N]: the fewest steps to a choice that may end. Raises `Endless` if a node has no way to one."""
    distance = steps_to(choices, np.unique(choices.owner[choices.ending > 0]))
    if np.isinf(distance).any():
        raise Endless(np.isinf(distance))
    return distance


def best_policy(choices: Choices, policy: np.ndarray | None = None) -> tuple[np.ndarray, Chain]:
    """Improves a policy that ends, by default the most direct one, until nothing is better.

    Only a strict gain changes a choice. So if a policy comes up that never ends, which raises `Endless`, it has a loop
    that earns more with every round.
    """
    policy = heading_for(choices, steps_to_end(choices)) if policy is None else policy
    seen, leaving = set(), _until_it_leaves(choices)
    for done in range(_MAX_ROUNDS):
        seen.add(hash(policy.tobytes()))
        steps_to_end(followed := choices.only(policy))
        chain = Chain(followed)
        better = _improved(leaving, policy, chain.sums(followed.reward), min(16 << done, _MAX_SWEEPS))
        if hash(better.tobytes()) in seen:
            return policy, chain
        policy = better
    raise Unsolvable(f"policy iteration has not settled after {_MAX_ROUNDS:,} rounds")


def _until_it_leaves(choices: Choices) -> Choices:
    """Returns each choice as if it were repeated until it leaves its node. Those that cannot leave stay as they are."""
    rows, moves = choices.rows, choices.moves.copy()
    stays = moves.indices == choices.owner[rows]
    leaves = choices.ending + choices.total(moves.data * ~stays)
    moves.data[stays & (leaves > 0)[rows]] = 0
    leaves[leaves == 0] = 1
    moves.data /= leaves[rows]
    moves.eliminate_zeros()
    return Choices(choices.owner, moves, choices.ending / leaves, choices.reward / leaves)


def _improved(choices: Choices, policy: np.ndarray, values: np.ndarray, sweeps: int) -> np.ndarray:
    """Sweeps upwards from the policy's values, so that one round carries news of a reward over many steps."""
    policy, values, sure = policy.copy(), values.copy(), choices.reward - _MARGIN * np.abs(choices.reward)
    for _ in range(sweeps):
        margin = _MARGIN * np.abs(values)
        q = sure + choices.moves @ (values - margin)
        if not len(better := np.flatnonzero(q > (values + margin)[choices.owner])):
            break
        np.maximum.at(values, choices.owner[better], q[better])
        best = better[q[better] == values[choices.owner[better]]]
        policy[choices.owner[best]] = best
    return policy
