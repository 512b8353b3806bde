"""The best expected sum of all rewards, with no discount, on the host.

Where choices that pay nothing can roam a set of states for ever, the set becomes one node that may stop. The best
policy that stops is then found by policy iteration. Sweeps would not do: beside a free wait, they put off a cost for
ever and keep the reward that comes before it.
"""

import contextlib
from typing import NamedTuple

import numpy as np

from jaxlrl.dp.choices import Choices, loops
from jaxlrl.dp.gain import loop_gains
from jaxlrl.dp.policy_iteration import EPSILON, Chain, Endless, Unsolvable, advantage, best_policy, steps_to_end

_REMEDY = "use a gamma below 1, or a horizon"


class Total(NamedTuple):
    """The best `values` [N], and a bound on their `error`."""

    values: np.ndarray
    error: float
    best: np.ndarray
    """[R] mask of the choices that rounding cannot tell from the best."""
    looping: np.ndarray
    """[R] mask of the best choices that can follow one another for ever."""


class _Stopping(NamedTuple):
    """The best policy that stops, over groups of nodes."""

    chain: Chain
    taken: np.ndarray
    """For each group, the index of its choice; R if it stops."""
    group: np.ndarray

    def sums(self, reward: np.ndarray) -> np.ndarray:
        """Returns [N]: the expected sum of `reward` [R] under the policy."""
        return self.chain.sums(np.append(reward, 0)[self.taken])[self.group]


def best_total(choices: Choices, size: np.ndarray, doubt: float) -> Total:
    """Returns the best values, or raises `Unsolvable` if one is unbounded or has no limit.

    Args:
        size: [R] the mean size of the rewards behind each mean reward.
        doubt: the relative error of rewards and chances. Rewards that cancel within it are taken to cancel.
    """
    choices = choices._replace(reward=np.where(np.abs(choices.reward) <= doubt * size, 0, choices.reward))
    if (choices.reward > 0).any() and (paying := loops(choices, choices.reward >= 0)[1] & (choices.reward > 0)).any():
        raise _unbounded(choices.owner[paying][0])
    policy = _best_stopping(choices, *loops(choices, choices.reward == 0), 4 * doubt)
    values = policy.sums(choices.reward)
    ahead, terms = advantage(choices, values)
    noise = 2 * doubt * (size + terms)
    # How far the values may lie above the policy's own.
    excess = np.abs(policy.sums(-ahead)) + policy.sums(noise)
    slack = 4 * excess + 64 * EPSILON * np.abs(values)
    best = ahead >= -(4 * noise + slack[choices.owner] + choices.moves @ slack)
    group, looping = loops(choices, best)
    cancels = _check_loops(choices, values < -slack, group, looping, doubt)
    cancels |= (looping & (choices.reward == 0) & (size > 0)).any()
    if cancels and doubt > 1024 * EPSILON:
        # Rounding to float32 could hide a loop that gains.
        return Total(values, np.inf, best, looping)
    missed = _most_missed(choices._replace(reward=ahead + noise), group, looping) + ahead[looping].clip(0).sum()
    return Total(values, 2 * max(excess.max(), missed) + 3 * doubt * np.abs(values).max(), best, looping)


def _best_stopping(choices: Choices, group: np.ndarray, free: np.ndarray, caution: float) -> _Stopping:
    """Solves with each group as one node, which may stop if it has `free` [R] choices that keep within it."""
    count = len(free)
    numbered = choices._replace(reward=np.arange(count)).only(~free).merged(group)
    numbered = numbered.with_stops(np.unique(group[choices.owner[free]]), count)
    index = numbered.reward.astype(int)
    try:
        steps_to_end(numbered)
    except Endless as endless:
        fault = f"from state {endless.nodes[group].argmax()} the episode never ends and the rewards never stop"
        raise Unsolvable(f"at gamma 1 the values are unbounded or have no limit: {fault}; {_REMEDY}") from None
    try:
        cautious = np.append(choices.reward - caution * np.abs(choices.reward), 0)
        policy, chain = best_policy(numbered._replace(reward=cautious[index]))
    except Endless as endless:
        raise _unbounded(endless.nodes[group].argmax()) from None
    return _Stopping(chain, index[policy], group)


def _check_loops(choices: Choices, negative: np.ndarray, group: np.ndarray, looping: np.ndarray, doubt: float) -> bool:
    """Refuses best loops that gain, or that may beat stopping. Tells whether rewards cancel in any other.

    Each loop is judged at its own scale, which the values around it may dwarf.
    """
    of_choice = group[choices.owner]
    mixed = looping & np.isin(of_choice, of_choice[looping & (choices.reward > 0)])
    if not mixed.any():
        return False
    gains, margin = loop_gains(choices.only(mixed), group, np.ones(mixed.sum())), np.zeros(group.max() + 1)
    np.maximum.at(margin, of_choice[mixed], 8 * doubt * np.abs(choices.reward[mixed]))
    if (gaining := (gains > margin)[group]).any():
        raise _unbounded(gaining.argmax())
    cancelling = ((margin > 0) & (gains >= -margin))[group]
    # In such a loop, the sum so far is the first state's value less the current one's.
    if (swinging := cancelling & negative).any():
        fault = f"a loop through state {swinging.argmax()} can go on for ever, with rewards that cancel"
        raise Unsolvable(f"at gamma 1 the sum of rewards has no limit: {fault}; {_REMEDY}")
    return bool(cancelling.any())


def _most_missed(gains: Choices, group: np.ndarray, looping: np.ndarray) -> float:
    """Returns a bound on what any policy can make of the `gains` that were too small to act on.

    The bound counts only if no choice improves on it at all. A little more reward at each step leaves room for that.
    """
    room = 0.0
    with contextlib.suppress(Unsolvable):
        for _ in range(3):
            roomy = gains._replace(reward=gains.reward + room)
            bound = _best_stopping(roomy, group, looping, 0.0).sums(roomy.reward)
            if (advantage(gains, bound)[0][~looping] <= 0).all():
                return float(bound.max())
            room = 256 * EPSILON * np.abs(bound).max()
    return np.inf


def _unbounded(state: int) -> Unsolvable:
    fault = f"from state {state}, a loop can earn more with every round"
    return Unsolvable(f"at gamma 1 the values are unbounded: {fault}; {_REMEDY}")
