"""The best long-run reward per step, also where chains are periodic or fall apart into classes.

Every run ends up within one end component, and all states of a component have the same best gain. So this finds
each component's gain, and then the best way to choose among the components.
"""

import numpy as np

from jaxlrl.dp.choices import Choices, heading_for, loops, matrix, steps_to
from jaxlrl.dp.policy_iteration import EPSILON, best_policy

_LEAK = 2.0**-38
"""The chance of ending that each step gets, so that a policy which lingers for ages cannot make a solve singular.

It changes the gain only of chains that take some 10^9 steps to mix.
"""
_MAX_PASSES, _SWEEPS, _AGREEMENT = 6, 32, 1e-12


def best_gain_from(choices: Choices, start: np.ndarray, terminal: np.ndarray) -> float:
    """Returns the best gain from the distribution `start` [N], to which the `terminal` [N] nodes lead in no time."""
    choices, timed = _restarting(choices, start, terminal)
    group, inside = loops(choices)
    gains = loop_gains(choices.only(inside), group, timed[inside])
    looping = np.unique(group[choices.owner[inside]])
    if np.ptp(gains[looping]) == 0:
        return float(gains[looping[0]])
    among = choices._replace(reward=np.zeros(len(inside))).only(~inside).merged(group)
    _, chain = best_policy(among.with_stops(looping, gains[looping]))
    return float(start @ chain.sums(chain.choices.reward)[group[: len(start)]])


def loop_gains(choices: Choices, group: np.ndarray, timed: np.ndarray) -> np.ndarray:
    """Returns the best gain of each group, given choices that keep to the end components in `group` [N].

    Args:
        timed: [R] 1 for a choice that takes a step, and 0 for one that takes no time.
    """
    nodes, owner = np.unique(choices.owner, return_inverse=True)
    (groups, within), gains = np.unique(group[nodes], return_inverse=True), np.zeros(group.max() + 1)
    choices = choices._replace(owner=owner, moves=choices.moves[:, nodes])
    found = _by_sweeps(choices, within, timed)
    gains[groups] = _by_policy_iteration(choices, within, timed) if found is None else found
    return gains


def _by_sweeps(choices: Choices, group: np.ndarray, timed: np.ndarray) -> np.ndarray | None:
    """Relative value iteration, which gives up unless the chains mix quickly. Those are the dearest to factorise.

    For any values, the least and the greatest change of a sweep bracket the gain.
    """
    instant, values, widest = choices.only(timed == 0), np.zeros(len(group)), np.inf
    if len(instant.owner) > 1:
        return None
    firsts, own = np.flatnonzero(np.diff(choices.owner, prepend=-1)), ~np.isin(np.arange(len(group)), instant.owner)
    while True:
        for _ in range(_SWEEPS):
            values[instant.owner] = instant.moves @ values
            change = np.maximum.reduceat(choices.reward + choices.moves @ values, firsts) - values
            # Half steps, since a periodic chain would never settle under whole ones.
            values += change / 2
        low, high = -_largest(-change[own], group[own]), _largest(change[own], group[own])
        width = high - low + 4 * EPSILON * _largest(np.abs(values), group)
        if not (unsure := width > _AGREEMENT * np.abs(high)).any():
            return (low + high) / 2
        if not width[unsure].max() < widest / 4:
            return None
        widest, values = width[unsure].max(), values - _largest(values, group)[group]


def _by_policy_iteration(choices: Choices, group: np.ndarray, timed: np.ndarray) -> np.ndarray:
    choices, gains = choices._replace(ending=np.full(len(timed), _LEAK)), np.zeros(group.max() + 1)
    policy, of_choice = _towards_the_largest_reward(choices, group), group[choices.owner]
    for _ in range(_MAX_PASSES):
        # Less the gain so far, values are small enough to show which choice is better.
        before = policy
        policy, chain = best_policy(choices._replace(reward=choices.reward - gains[of_choice] * timed), policy)
        # One sum leaves an error of the order of the leak, and each sum of that sum multiplies it by the leak again.
        earned, time = (chain.sums(chain.sums(chain.sums(x[policy]))) for x in (choices.reward, timed))
        known, gains = gains, _largest(earned / np.where(time > 0, time, 1), group)
        if np.array_equal(policy, before) and np.allclose(gains, known, 1e-9, 0):
            break
    return gains


def _towards_the_largest_reward(choices: Choices, group: np.ndarray) -> np.ndarray:
    paid = choices.reward[greedy := choices.best(choices.reward)]
    distance = steps_to(choices, np.flatnonzero(paid == _largest(paid, group)[group]))
    return np.where(distance == 0, greedy, heading_for(choices, distance))


def _largest(values: np.ndarray, group: np.ndarray) -> np.ndarray:
    """Returns the largest value of each group."""
    top = np.full(group.max() + 1, -np.inf)
    np.maximum.at(top, group, values)
    return top


def _restarting(choices: Choices, start: np.ndarray, terminal: np.ndarray) -> tuple[Choices, np.ndarray]:
    """Leads the terminal nodes to one more node, and that to the start. Also returns which choices take a step."""
    rows, hub, count = choices.rows, choices.nodes, len(choices.owner)
    arrival, starts = choices.moves.indices, np.flatnonzero(start)
    moves = matrix(
        np.append(choices.moves.data, start[starts]),
        np.append(rows, np.full(len(starts), count)),
        np.append(np.where(terminal[arrival], hub, arrival), starts),
        (count + 1, hub + 1),
    )
    restarting = Choices(np.append(choices.owner, hub), moves, np.zeros(count + 1), np.append(choices.reward, 0))
    return restarting, np.append(~terminal[choices.owner], False) * 1.0
