import gymnasium
import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env

import jaxlrl as lrl
from jaxlrl import envs
from tests.cases import taxi


@pytest.mark.parametrize(
    "text", ["S.#\n..G", "\n\n    S.#\n    ..G\n  \n", "S.#\r\n..G\r\n", "S.#\r..G", "\ufeffS.# \n\t..G\u00a0\n"]
)
def test_a_map_as_people_type_it(text, tmp_path):
    (tmp_path / "map.txt").write_bytes(text.encode())
    for mdp in (envs.from_map(text, gamma=0.5), envs.from_map(tmp_path / "map.txt", gamma=0.5)):
        assert mdp.grid.cells == ((1, 1), (2, 1), (3, 1), (1, 2), (2, 2))
        assert mdp.terminal.tolist() == [False, False, True, False, False]
        assert mdp.start @ lrl.value_iteration(mdp).v == pytest.approx(0.25, abs=1e-5)


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("S.#\n.xG", "'x' at row 2, column 2"),
        ("S . #\n. . G", "' ' at row 1, column 2"),
        ("S.#\n.G", "row 2, column 3"),
        ("S.#\n\n..G", "row 2, column 1"),
        ("..#\n..G", "no start in rows 1 to 2, columns 1 to 3"),
        (" \n", "empty"),
        ("S" * 1_000_001, "1,000,000 cells"),
    ],
    ids=range(7),
)
def test_a_bad_map_is_named(text, cause):
    with pytest.raises(ValueError, match=cause):
        envs.from_map(text)


def test_a_map_in_another_encoding_is_named(tmp_path):
    (tmp_path / "map.txt").write_text("S.G", encoding="utf-16")
    with pytest.raises(ValueError, match="UTF-8"):
        envs.from_map(tmp_path / "map.txt")


def test_a_legend_and_several_goals():
    options = {"legend": {"L": {"reward": -2, "terminal": True}, "c": 0.5, "G": 3}, "default_reward": -0.1}
    pool = envs.from_map("GcSLG", one_goal_per_task=True, **options)
    assert pool.terminal.tolist() == [[1, 0, 0, 1, 0], [0, 0, 0, 1, 1]]
    assert pool.rewards[:, 1, 2].tolist() == [3, -0.1]
    assert pool.rewards[0, 2].tolist() == [-0.1, -0.1, 0.5, -2]
    with pytest.raises(ValueError, match="did you mean 'terminal'"):
        envs.from_map("SL", legend={"L": {"terminl": True}})


@pytest.mark.parametrize(
    ("name", "gamma", "states", "value"),
    [("FrozenLake-v1", 0.99, 16, 0.542026), ("CliffWalking-v1", 0.9, 48, -7.458134), (taxi(), 0.9, 501, -1.263323)],
)
def test_gymnasiums_environments(name, gamma, states, value):
    mdp = envs.from_gymnasium(gymnasium.make(name), gamma=gamma)
    assert mdp.num_states == states
    assert mdp.start @ lrl.value_iteration(mdp).v == pytest.approx(value, abs=1e-5)


@pytest.mark.parametrize(
    ("name", "cause"), [("Blackjack-v1", "no table .* `P`"), ("Lake-v9", "Lake"), ("os:x", "module")]
)
def test_an_environment_that_cannot_be_imported_is_named(name, cause):
    with pytest.raises(ValueError, match=cause):
        envs.from_gymnasium(name)


def test_an_mdp_as_a_gymnasium_environment():
    mdp = envs.from_map("S.\nSG", slip=0.2)
    env = envs.to_gymnasium(mdp, horizon=3)
    check_env(env, skip_render_check=True)
    assert np.allclose(envs.from_gymnasium(env).transitions, mdp.transitions)
    assert np.allclose(envs.from_gymnasium(env).rewards, mdp.rewards)
    env = envs.to_gymnasium(envs.from_map("S.G"), horizon=3)
    env.reset(seed=0)
    assert [env.step(action)[:4] for action in (3, 3)] == [(1, 0, False, False), (2, 1, True, False)]
    env.reset()
    assert [env.step(0)[3] for _ in range(3)] == [False, False, True]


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


def test_the_other_goals_become_the_legends_floor():
    assert envs.from_map("S.GG", legend={".": -1}, one_goal_per_task=True)[1].rewards[:, 3].tolist() == [-1, -1, 1, 0]
