import tracemalloc

import jax
import numpy as np
import pytest
from scipy import sparse

from jaxlrl import MDP, envs, machine


@pytest.fixture
def peak():
    tracemalloc.start()
    yield lambda: tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()


def size(pool):
    return sum(np.asarray(table).nbytes for table in jax.tree.leaves(pool))


def hub(states):
    """One action that stays put, but for state 0, from which it leads anywhere."""
    matrix = sparse.eye_array(states, format="lil")
    matrix[0] = 1 / states
    return MDP.from_arrays([matrix], np.zeros(states))


@pytest.mark.parametrize(
    "make",
    [
        lambda: envs.random_tasks(states=1000, actions=1, successors=None, pool_size=2000),
        lambda: envs.random_mdp(states=7000, successors=None),
        lambda: envs.tight(size=60, pool_size=100_000),
        lambda: envs.from_map(["S" + "G" * 99] + ["G" * 100] * 99, one_goal_per_task=True),
        lambda: hub(20_000),
    ],
)
def test_what_cannot_fit_is_refused_before_it_is_built(make, monkeypatch, peak):
    monkeypatch.setattr(machine, "free_memory", lambda: 2 * 10**9)
    with pytest.raises(MemoryError, match="but 2 GB of memory is free; "):
        make()
    assert peak() < 10**8


def test_a_small_file_that_unpacks_too_large_is_refused(tmp_path, monkeypatch):
    transitions = np.broadcast_to(np.eye(100)[:, None], (50, 100, 2, 100))
    np.savez_compressed(tmp_path / "pool.npz", transitions=transitions, rewards=np.zeros((50, 100, 2)))
    monkeypatch.setattr(machine, "SMALL", 0)
    monkeypatch.setattr(machine, "free_memory", lambda: 5 * 10**6)
    with pytest.raises(MemoryError, match=r"the arrays of .*pool\.npz need 8\.08 MB"):
        envs.from_npz(tmp_path / "pool.npz", 0.9)


@pytest.mark.parametrize("successors", [5, None])
def test_a_pool_peaks_near_its_own_size(successors, tmp_path, peak):
    pool = envs.random_tasks(states=60, successors=successors, pool_size=150)
    assert peak() < 2.5 * size(pool)
    envs.to_npz(pool, tmp_path / "pool.npz")
    del pool
    tracemalloc.reset_peak()
    loaded = envs.from_npz(tmp_path / "pool.npz")
    assert peak() < 2.5 * size(loaded)
