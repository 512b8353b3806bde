from pathlib import Path

import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, envs

STAY = np.eye(3)[:, None].repeat(2, axis=1)


@pytest.mark.parametrize("tasks", [envs.four_rooms(), envs.tight()[0], envs.random_tasks(states=4, successors=None)])
def test_npz_round_trip(tasks, tmp_path):
    envs.to_npz(tasks, tmp_path / "tasks.npz")
    loaded = envs.from_npz(tmp_path / "tasks.npz")
    assert (type(loaded), loaded.gamma, loaded.grid) == (type(tasks), tasks.gamma, tasks.grid)
    for name in ("transitions", "transition_rewards", "start", "terminal"):
        assert np.allclose(getattr(loaded, name), getattr(tasks, name))


def test_npz_files_that_users_save(tmp_path):
    path, pool = tmp_path / "own.npz", envs.random_tasks(states=3, actions=2, successors=None, pool_size=2)
    np.savez(path, transitions=pool.transitions.swapaxes(1, 2), rewards=pool.rewards, start=2, probabilities=[0.1, 0.9])
    loaded = envs.from_npz(path, gamma=0.5, layout="action-first")
    assert np.allclose(loaded.transitions, pool.transitions)
    assert (loaded.start[:, 2].all(), loaded.probabilities.tolist()) == (True, [0.1, 0.9])
    with pytest.raises(ValueError, match="holds no gamma"):
        envs.from_npz(path)
    path.write_bytes(path.read_bytes()[:200])
    with pytest.raises(ValueError, match="cannot load"):
        envs.from_npz(path)


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [({"reward": [[0]]}, "did you mean 'rewards'"), ({}, "lacks"), ({"rewards": np.array([{}])}, "numeric arrays")],
)
def test_a_bad_npz_is_named_and_never_unpickled(arrays, cause, tmp_path):
    np.savez(tmp_path / "bad.npz", transitions=[[[1]]], gamma=0.9, **arrays)
    with pytest.raises(ValueError, match=cause):
        envs.from_npz(tmp_path / "bad.npz")


def test_a_file_of_the_first_release_loads():
    pool = envs.from_npz(Path(__file__).parents[1] / "data" / "format-1" / "experiment" / "tasks-0.npz")
    assert pool.available.all()
    assert np.allclose(pool.transitions.sum(axis=-1), 1)


def test_forbidden_actions_and_several_rewards_survive(tmp_path):
    successors, chances = np.tile([0, 0, 1], (2, 2, 1)), [0.25, 0.5, 0.25]
    one = MDP.from_successors(successors, chances, [4, -2, 1], available=[[False, True], [True, True]])
    other = MDP.from_successors(successors, chances, [[1, 2], [3, -np.inf]])
    envs.to_npz(one, tmp_path / "one.npz")
    envs.to_npz(lrl.Tasks.from_mdps([one, other]), tmp_path / "pool.npz")
    loaded = envs.from_npz(tmp_path / "one.npz"), *envs.from_npz(tmp_path / "pool.npz")
    for found, saved in zip(loaded, (one, one, other), strict=True):
        assert np.array_equal(found.available, saved.available)
        assert np.allclose(sorted(zip(*found.outcomes(), strict=True)), sorted(zip(*saved.outcomes(), strict=True)))
    assert sorted(set(loaded[0].outcomes()[4])) == [-2, 1, 4]


def test_users_forbid_actions_by_a_mask_or_by_rewards(tmp_path):
    path, mask = tmp_path / "own.npz", np.array([[True, False], [True, True], [False, True]])
    for arrays in ({"rewards": np.ones((3, 2)), "available": mask}, {"rewards": np.where(mask, 1, -np.inf)}):
        np.savez(path, transitions=STAY, **arrays)
        assert np.array_equal(envs.from_npz(path, 0.5).available, mask)
    for available in (mask, [mask, mask[::-1]]):
        np.savez(path, transitions=[STAY] * 2, rewards=[[1, 2, 3], [4, 5, 6]], available=available)
        pool = envs.from_npz(path, 0.5)
        assert np.array_equal(pool.rewards, np.where(available, np.arange(1, 7).reshape(2, 3, 1), -np.inf))


@pytest.mark.parametrize(
    ("arrays", "cause"),
    [
        ({"probabilities": [1.0]}, "only a pool has"),
        ({"reward_bounds": [0, 5]}, "only a pool has"),
        ({"grid_size": [3, 1]}, "lacks the array 'grid_cells'"),
        ({"transitions": [STAY] * 2}, r"2 tasks, but rewards of shape \(3, 2\)"),
        ({"transitions": [STAY] * 3}, "rewards must have shape"),
        ({"transitions": np.full((2,) * 4, 0.5), "rewards": np.eye(2)}, r"could be \[M, S\] or \[S, A\]"),
        ({"transitions": [STAY], "rewards": np.ones((1, 3)), "start": np.eye(3)}, "but start of shape"),
    ],
)
def test_no_array_is_dropped_or_misread(arrays, cause, tmp_path):
    np.savez(tmp_path / "own.npz", **{"transitions": STAY, "rewards": np.ones((3, 2))} | arrays)
    with pytest.raises(ValueError, match=cause):
        envs.from_npz(tmp_path / "own.npz", 0.9)
