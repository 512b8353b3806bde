"""The tests of exploration, against their definitions written out."""

import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import envs, planning
from jaxlrl.tasks import as_pool

FAMILIES = [envs.river_swims, envs.chains, envs.deep_seas, envs.keys_and_doors]


def test_river_swim():
    mdp = envs.river_swim(4)
    swim = [[0.4, 0.6, 0, 0], [0.05, 0.6, 0.35, 0], [0, 0.05, 0.6, 0.35], [0, 0, 0.4, 0.6]]
    assert np.allclose(mdp.transitions, np.stack([np.eye(4)[[0, 0, 1, 2]], swim], axis=1))
    assert np.allclose(mdp.rewards, [[0.005, 0], [0, 0], [0, 0], [0, 1]])
    assert lrl.optimal_return(envs.river_swim(), 20) == pytest.approx(3.3973, abs=5e-5)


def test_the_gain_of_a_long_river():
    # Swimming on, each state is seven times as likely as the one before, and the last 7/8 as likely.
    assert planning.best_gain(as_pool(envs.river_swim(2000))) == pytest.approx((7 / 8) / (7 / 8 + 7 / 6), rel=1e-6)


def test_chain():
    mdp = envs.chain()
    assert np.allclose(mdp.transitions[2], [[0.8, 0, 0, 0.2, 0], [0.2, 0, 0, 0.8, 0]])
    assert np.allclose(mdp.transition_rewards[4, 1], [0.2, 0, 0, 0, 1])
    assert planning.best_gain(as_pool(mdp)) == pytest.approx(0.2 * 0.2 + 0.8**5)


def test_one_way_through_the_deep_sea_finds_the_treasure():
    found = set()
    for seed in range(4):
        mdp, returns = envs.deep_sea(5, seed=seed), {}
        for actions in np.ndindex((2,) * 5):
            state, returns[actions] = 0, 0.0
            for action in actions:
                assert not mdp.terminal[state]
                returns[actions] += mdp.rewards[state, action]
                state = mdp.transitions[state, action].argmax()
            assert mdp.terminal[state]
        rights = sorted(-0.002 * sum(way) for way in np.ndindex((2,) * 5))
        assert np.allclose(sorted(returns.values()), [*rights[1:], 0.99])
        found.add(max(returns, key=returns.get))
    assert len(found) > 1
    left = envs.deep_sea(4).rewards.argmax(axis=1)[4]
    assert envs.deep_sea(4).transitions[4, left].argmax() == 6


def test_deep_seas_swap_a_share_of_the_cells():
    usual, pool = envs.deep_sea(30, seed=3), envs.deep_seas(3, 30, swapped=0.2)
    assert (pool.rewards != usual.rewards).mean() == pytest.approx(0.2, abs=0.03)


@pytest.mark.parametrize(("key", "door"), [((1, 7), 4), ((3, 1), 7), ((2, 5), 1)])
def test_the_way_leads_by_the_key_and_the_door(key, door):
    mdp = envs.key_and_door(7, 0.9, key=key, door=door)
    steps = np.abs(np.diff([(1, 1), key, (4, door), (7, 7)], axis=0)).sum()
    assert lrl.value_iteration(mdp).v[0] == pytest.approx(0.9 ** (steps - 1), rel=1e-6)


def test_the_door_is_shut_without_the_key():
    transitions = envs.key_and_door(3, door=1, slip=0.2).transitions
    assert np.allclose(transitions[0, 3, [0, 3]], [0.9, 0.1])
    assert np.allclose(transitions[9, 3, [9, 10, 12]], [0.1, 0.8, 0.1])


def test_twenty_thousand_states():
    pool = envs.keys_and_doors(size=100, pool_size=2)
    assert pool.num_states == 20_000
    assert len(pool.support.successor) <= 6
    steps = 1 + np.log(np.float64(lrl.value_iteration(pool).v[:, 0])) / np.log(0.99)
    assert np.allclose(planning.best_gain(pool), 1 / steps, rtol=1e-5)


@pytest.mark.parametrize("family", FAMILIES)
def test_families_follow_their_seed(family):
    for make in (family, lambda seed: family(seed, pool_size=None).draw(0, 5)):
        one, same, other = (make(seed).transitions for seed in (1, 1, 2))
        assert np.array_equal(one, same)
        assert not np.array_equal(one, other)
        assert (one != one[0]).any()
    assert family(reward_noise=0.5).noise.tolist() == [0.5] * 5


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: envs.river_swim(1), "states must be between 2"),
        (lambda: envs.river_swims(upstream=(0.5, 1)), "upstream must lie in"),
        (lambda: envs.deep_sea(0), "depth must be"),
        (lambda: envs.key_and_door(key=(5, 2)), "left of the wall"),
        (lambda: envs.key_and_door(key=(1, 1)), "not at the start"),
        (lambda: envs.key_and_door(key=(1, 9)), "outside"),
        (lambda: envs.key_and_door(door=9), "door must be"),
    ],
)
def test_bad_settings(make, message):
    with pytest.raises(ValueError, match=message):
        make()
