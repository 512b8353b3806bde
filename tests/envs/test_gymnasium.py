import types

import gymnasium
import numpy as np
import pytest
from gymnasium import spaces, wrappers
from gymnasium.envs.toy_text.frozen_lake import FrozenLakeEnv, generate_random_map
from gymnasium.utils.env_checker import check_env

import jaxlrl as lrl
from jaxlrl import envs
from tests.cases import taxi


def value(mdp):
    return mdp.start @ lrl.value_iteration(mdp).v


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


def step(arrival, reward=0, done=False):
    return [(1.0, arrival, reward, done)]


def test_states_may_have_different_actions():
    table = {0: {0: step(0), 1: step(1)}, 1: {0: step(0), 1: step(1, 1), 2: step(1, 2)}}
    for form in (table, [list(row.values()) for row in table.values()], types.SimpleNamespace(P=table)):
        mdp = envs.from_gymnasium(form, start=0)
        assert mdp.available.tolist() == [[True, True, False], [True, True, True]]
        assert value(mdp) == pytest.approx(18)


def test_random_tables_agree_with_their_own_bellman_equation():
    rng = np.random.default_rng(0)

    def row():
        ends = rng.random(2) < 0.3
        return [(0.5, rng.integers(3 + done), rng.integers(-2, 3), done) for done in ends]

    def backup(outcomes, v):
        return sum(p * (reward + (0 if done else 0.5 * v[arrival])) for p, arrival, reward, done in outcomes)

    for _ in range(40):
        table, v = [{a: row() for a in range(2) if rng.random() < 0.5 or s == a} for s in range(3)], [0] * 3
        for _ in range(30):
            v = [max((backup(outcomes, v) for outcomes in actions.values()), default=0) for actions in table]
        assert value(envs.from_gymnasium(table, 0.5, start=0)) == pytest.approx(v[0], abs=1e-5)


def test_an_ending_may_lead_back_to_the_start():
    assert value(envs.from_gymnasium([[step(1, 1)], [step(0, 1, True)]], start=0)) == pytest.approx(1.9)


def test_a_missing_action_is_not_a_free_one():
    assert value(envs.from_gymnasium({0: {0: step(0, -1), 1: []}}, start=0)) == pytest.approx(-10)


@pytest.mark.parametrize("end", [{}, [], None, {0: []}, {0: step(2, 5, True)}, {0: [(0.3, 0, 5, False)]}])
def test_a_terminal_state_needs_no_outcomes(end):
    mdp = envs.from_gymnasium({0: {0: step(1)}, 1: {0: step(2, 1, True)}, 2: end}, start=0)
    assert (mdp.terminal.tolist(), value(mdp)) == ([False, False, True], pytest.approx(0.9))


@pytest.mark.parametrize("wall", [{}, {1: {}}, {1: {0: []}}, {1: {0: [(0.0, 0, 0, False)]}}])
def test_a_wall_keeps_its_number(wall):
    mdp = envs.from_gymnasium({2: {0: step(2, 1)}, 0: {0: step(2)}} | wall, start=0)
    assert np.allclose(lrl.value_iteration(mdp).v, [9, 0, 10])


@pytest.mark.parametrize("outside", [2, 99, -1, None, "end", {}])
def test_an_ending_may_lead_outside_the_table(outside):
    mdp = envs.from_gymnasium({0: {0: step(1)}, 1: {0: [(0.5, outside, 2, True), (0.5, 1, 0, False)]}}, start=0)
    assert np.allclose(lrl.value_iteration(mdp).v, [0.9 / 0.55, 1 / 0.55, 0])


@pytest.mark.parametrize("start", [(0, 0), [0, 0], {(0, 0): 1}, [0, 1, 0], np.array([0, 1.0, 0])])
def test_tuples_and_names_count_in_the_tables_order(start):
    table = {(1, 0): {"on": step("home", 1, True), "back": step([0, 0])}, (0, 0): {"on": step(np.array([1, 0]))}}
    mdp = envs.from_gymnasium(table | {"home": {}}, start=start)
    assert np.allclose(lrl.value_iteration(mdp).v, [1, 0.9, 0])
    assert mdp.rewards[:2].tolist() == [[1, 0], [0, -np.inf]]
    assert mdp.start.tolist() == [0, 1, 0]


def test_outcomes_need_no_done():
    mdp = envs.from_gymnasium([[[(0.5, 0, 1), (0.5, 1, 3)]], []], start=0)
    assert (value(mdp), mdp.terminal.tolist()) == (pytest.approx(2 / 0.55), [False, True])


@pytest.mark.parametrize("first", [1, -1, 5])
def test_spaces_that_do_not_start_at_zero(first):
    table = {first + 1: {first: step(first + 1, 1)}, first: {first + 1: step(first + 1), first: step(first)}}
    sizes = {"observation_space": spaces.Discrete(2, start=first), "action_space": spaces.Discrete(3, start=first)}
    mdp = envs.from_gymnasium(types.SimpleNamespace(P=table, isd=[1, 0], **sizes))
    assert mdp.rewards.tolist() == [[0, 0, -np.inf], [1, -np.inf, -np.inf]]
    assert mdp.transitions[0, :2].tolist() == [[1, 0], [0, 1]]
    assert value(mdp) == pytest.approx(9)


def test_a_bare_table_may_count_from_one_or_use_codes():
    for a, b in ((1, 2), (10**12, 7)):
        mdp = envs.from_gymnasium({a: {1: step(b)}, b: {1: step(b, 1)}}, start=a)
        assert np.allclose(lrl.value_iteration(mdp).q, [[9], [10]])


def test_a_given_start_replaces_the_environments():
    assert envs.from_gymnasium("FrozenLake-v1", start=14).start.argmax() == 14
    for env in ({0: {0: step(0)}}, types.SimpleNamespace(P={0: {0: step(0)}})):
        with pytest.raises(ValueError, match="pass start="):
            envs.from_gymnasium(env)
    for start in (2, "x", [1, 0, 0, 0], {0: 0.5}, 1):
        with pytest.raises(ValueError, match="start"):
            envs.from_gymnasium({0: {0: step(3)}, 3: {0: step(0)}} if start in (1, 2) else [[step(0)]], start=start)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        (step(7), "leads to 7, which has no entry"),
        ((1.0, "a", 0, False), "must be a list of outcomes"),
        ({"a": 1.0}, "must be a list of outcomes"),
        ([(1.0, "a", 0, False, False)], "must be a list of outcomes"),
        ([("a", 1.0, 0, False)], "probability must be"),
        ([(1.5, "a", 0), (-0.5, "a", 0)], "probability must be"),
        ([(0.5, "a", 0, False)], "sum to 0.5"),
        ([(0.0, "a", 0, False)], "sum to 0,"),
        (step("a", np.nan), "reward must be"),
        (step("a", "1"), "reward must be"),
        ([(1.0, "a", True)], "reward seems to be missing"),
        (step("a", 0, "False"), "done must be"),
        (step("a", False, 5), "done must be"),
    ],
)
def test_a_bad_entry_is_named(row, cause):
    with pytest.raises(ValueError, match=rf"P\['b'\]\['go'\].* {cause}"):
        envs.from_gymnasium({"a": {"go": step("b")}, "b": {"go": row}}, start="a")


class StepCost(gymnasium.RewardWrapper):
    def reward(self, reward):
        return reward - 0.04


def test_a_wrappers_own_table_counts():
    env = StepCost(gymnasium.make("FrozenLake-v1"))
    env.P = {
        state: {action: [(p, arrival, r - 0.04, done) for p, arrival, r, done in row] for action, row in rows.items()}
        for state, rows in env.unwrapped.P.items()
    }
    for outer in (env, wrappers.RecordEpisodeStatistics(wrappers.TimeLimit(env, 5))):
        assert value(envs.from_gymnasium(outer, 0.99)) == pytest.approx(-0.14334, abs=1e-5)
    env.P = env.unwrapped.P
    with pytest.raises(ValueError, match="StepCost may change"):
        envs.from_gymnasium(env)


@pytest.mark.parametrize(
    "wrap",
    [
        StepCost,
        wrappers.FlattenObservation,
        lambda env: wrappers.TransformAction(env, lambda action: 3 - action, None),
        lambda env: wrappers.TimeLimit(wrappers.StickyAction(env, 0.5), 5),
    ],
)
def test_a_wrapper_that_changes_the_task_needs_a_table(wrap):
    with pytest.raises(ValueError, match=r"may change the rewards, actions or observations.*env\.unwrapped"):
        envs.from_gymnasium(wrap(gymnasium.make("FrozenLake-v1")))


def test_a_subclass_that_steps_in_its_own_way_is_refused():
    class Plain(FrozenLakeEnv):
        pass

    class Dear(Plain):
        def step(self, action):
            state, reward, *rest = super().step(action)
            return state, reward - 0.04, *rest

    assert value(envs.from_gymnasium(Plain(), 0.99)) == pytest.approx(0.542026, abs=1e-5)
    with pytest.raises(ValueError, match="Dear replaces the `step`"):
        envs.from_gymnasium(Dear())


def test_a_wrapper_may_compute_its_table():
    class Computed(StepCost):
        P = property(lambda self: {state: {0: step(state, 1)} for state in range(16)})

    assert value(envs.from_gymnasium(Computed(gymnasium.make("FrozenLake-v1")))) == pytest.approx(10)


def test_a_wrapper_that_resets_needs_a_start():
    class Elsewhere(gymnasium.Wrapper):
        def reset(self, **options):
            self.unwrapped.s = 9
            return 9, {}

    with pytest.raises(ValueError, match=r"Elsewhere may change where .* pass start="):
        envs.from_gymnasium(Elsewhere(gymnasium.make("FrozenLake-v1")))
    assert envs.from_gymnasium(Elsewhere(gymnasium.make("FrozenLake-v1")), start=9).start[9] == 1


@pytest.mark.parametrize("options", [{"map_name": "5x5"}, {"slippery": True}, {"desc": ["SF", "G"]}, {"desc": 3}])
def test_a_bad_option_gets_one_line(options):
    with pytest.raises(ValueError, match=rf"\AGymnasium cannot make 'FrozenLake-v1', {next(iter(options))}=.*\Z"):
        envs.from_gymnasium("FrozenLake-v1", **options)


@pytest.mark.parametrize("map_name", [None, "random"])
def test_a_random_map_is_seeded(map_name):
    for given, seed in (({}, 0), ({"seed": 3}, 3)):
        holes = [cell in "HG" for row in generate_random_map(seed=seed) for cell in row]
        assert envs.from_gymnasium("FrozenLake-v1", map_name=map_name, **given).terminal.tolist() == holes


def test_an_environments_own_seed_and_start_reach_it(monkeypatch):
    def make(seed=None, start=0):
        paid = np.random.default_rng(seed).uniform(size=(2, 1))
        return envs.to_gymnasium(lrl.MDP.from_arrays(np.eye(2)[:, None], paid, start=1 - start))

    monkeypatch.setitem(gymnasium.registry, "Own-v0", gymnasium.envs.registration.EnvSpec("Own-v0", make))
    for given, seed in (({}, 0), ({"seed": 3}, 3)):
        mdp = envs.from_gymnasium("Own-v0", start=1, **given)
        assert (mdp.rewards[0, 0], mdp.start[0]) == (np.random.default_rng(seed).uniform(), 1)


def test_forbidden_actions_in_gymnasium():
    mdp = lrl.MDP.from_arrays(np.eye(2)[[[0, 1, 0], [1, 0, 0]]], [[-np.inf, 1, -np.inf], [2, 3, -np.inf]])
    env = envs.to_gymnasium(mdp)
    _, info = env.reset(seed=0)
    with pytest.raises(ValueError, match="state 0 forbids action 0"):
        env.step(0)
    assert env.step(env.action_space.sample(info["action_mask"]))[4]["action_mask"].tolist() == [1, 1, 0]
    assert np.array_equal(envs.from_gymnasium(env).rewards, mdp.rewards)


def test_two_rewards_for_one_next_state_stay_apart():
    env = envs.to_gymnasium(envs.from_gymnasium([[[(0.3, 0, 1, False), (0.7, 0, 0, False)]]], start=0))
    env.reset(seed=0)
    paid = [env.step(0)[1] for _ in range(1000)]
    assert (set(paid), np.mean(paid)) == ({0, 1}, pytest.approx(0.3, abs=0.05))
