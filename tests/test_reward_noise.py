"""Noise changes what a step pays, and no mean."""

import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, envs, jumpstart


def two_steps(noise, reward=0.3):
    """Pays `reward`, then 1, and ends."""
    return MDP.from_arrays(np.eye(3)[[[1], [2], [2]]], [[reward], [1], [0]], terminal=[0, 0, 1], reward_noise=noise)


def in_gymnasium(mdp, episodes):
    env, paid = envs.to_gymnasium(mdp), []
    env.reset(seed=0)
    for _ in range(episodes):
        env.reset()
        paid.append([env.step(0)[1] for _ in range(3)])
    return np.array(paid)


def sampled(mdp, episodes):
    return np.diff(jumpstart.sampled_reward([0, 0, 0], mdp, 3, episodes), prepend=0)


@pytest.mark.parametrize("simulate", [in_gymnasium, sampled])
@pytest.mark.parametrize(("noise", "spread"), [(0.5, [0.5, 0.5]), ("bernoulli", [0.21**0.5, 0])])
def test_steps_pay_with_noise_until_the_end(simulate, noise, spread, tmp_path):
    envs.to_npz(Tasks.from_mdps([two_steps(None), two_steps(noise)]), tmp_path / "pool.npz")
    calm, noisy = envs.from_npz(tmp_path / "pool.npz")
    paid = simulate(noisy, 3000)
    assert np.allclose(paid.mean(axis=0), [0.3, 1, 0], atol=0.03)
    assert np.allclose(paid.std(axis=0)[:2], spread, atol=0.02)
    assert not paid[:, 2].any()
    assert noise != "bernoulli" or set(paid.flat) == {0, 1}
    assert np.allclose(simulate(calm, 5), [0.3, 1, 0])


@pytest.mark.parametrize("noise", [2.0, "bernoulli"])
def test_planners_and_bounds_use_the_means(noise):
    plain, noisy = (envs.from_map("S..G", slip=0.2, default_reward=0.05, reward_noise=n) for n in (None, noise))
    assert noisy.noise == 2 or noisy.num_prizes == 2
    assert np.array_equal(lrl.value_iteration(noisy).q, lrl.value_iteration(plain).q)
    assert noisy.reward_bounds == (0, 1)
    assert jax.jit(lambda r: lrl.optimal_return(two_steps(noise, r), 5))(0.3) == pytest.approx(1.2)


def test_the_field_is_absent_without_noise(tmp_path):
    assert two_steps(0).noise is Tasks.from_mdps([two_steps("bernoulli")]).noise is None
    pool = Tasks.from_mdps([two_steps(0.5), two_steps(None)])
    assert pool.noise.tolist() == [0.5, 0]
    assert pool[0].noise.shape == ()
    np.savez(tmp_path / "own.npz", transitions=[[[1]]], rewards=[[0.5]], gamma=1, reward_noise="bernoulli")
    assert envs.from_npz(tmp_path / "own.npz").num_prizes == 2


@pytest.mark.parametrize(
    ("noise", "reward", "message"),
    [
        ("bernoulli", 1.5, "state 0 can pay 1.5"),
        ("bernoulli", -0.1, r"needs rewards in \[0, 1\]"),
        ("bernouli", 0.5, "did you mean 'bernoulli'"),
        (-1, 0.5, "reward_noise must lie in"),
        (np.nan, 0.5, "reward_noise must lie in"),
        ([0.5, 1], 0.5, "reward_noise must be a number"),
    ],
)
def test_bad_noise(noise, reward, message):
    with pytest.raises((ValueError, TypeError), match=message):
        two_steps(noise, reward)


def test_the_belief_policy_refuses_noise_that_hides_the_task():
    for noise in (0.5, "bernoulli"):
        with pytest.raises(ValueError, match="noisy rewards"):
            jumpstart.belief_policy(Tasks.from_mdps(two_steps(noise, reward) for reward in (0.3, 0.4)))
    with pytest.raises(ValueError, match="the same reward_noise"):
        jumpstart.belief_policy(Tasks.from_mdps([two_steps(0.5), two_steps(0.1)]))
    plain, noisy = (envs.from_map("G.S..G", one_goal_per_task=True, reward_noise=noise) for noise in (None, 0.5))
    assert (policy := jumpstart.belief_policy(noisy)).value == jumpstart.belief_policy(plain).value
    assert policy.mdp.noise == 0.5
