import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, Tasks, agents, distances, envs, jumpstart, theory
from jaxlrl.agents import transfer
from tests.cases import for_many_seeds, partly_known, run, similar_tasks
from tests.reference import equations

T, VALUES = [[(0.5, 0.5), (0, 1)], [(0, 1), (0.5, 0.5)]], [-8.571429, -20]


def two_states(penalty=-np.inf, **options):
    return MDP.from_arrays(T, [[5, 10], [-1, penalty]], 0.95, **options)


def restricted(pool, rng, alike=False):
    masks = rng.random(pool.rewards.shape) < 0.6
    masks[:, np.arange(pool.num_states), rng.integers(pool.num_actions, size=pool.num_states)] = True
    tables = zip(pool, [masks[0]] * len(pool) if alike else masks, strict=True)
    return Tasks.from_mdps(MDP.from_arrays(m.transitions, m.rewards, m.gamma, m.start, available=x) for m, x in tables)


@pytest.mark.parametrize("mdp", [two_states(), two_states(100, available=[[1, 1], [1, 0]])])
def test_planning(mdp):
    q, v, error = lrl.value_iteration(mdp)
    assert np.allclose(v, VALUES, atol=1e-5)
    assert q[1, 1] == mdp.rewards[1, 1] == lrl.policy_evaluation([1, 0], mdp).q[1, 1] == -np.inf
    assert error < 1e-5
    assert mdp.reward_bounds == (-1, 10)
    assert lrl.optimal_return(mdp, 2) == pytest.approx(5 + 0.95 * 4.5)
    assert theory.rmax_complexity(1000, mdp, 0) == 3
    with pytest.raises(ValueError, match="action 1 in state 1, where it is forbidden"):
        lrl.policy_evaluation([0, 1], mdp)
    assert np.isnan(jax.jit(lrl.policy_evaluation)(np.array([0, 1]), mdp).v).all()


def test_a_huge_penalty_leaves_a_useful_error():
    for tol in (None, 1e-3):
        _, v, error = lrl.value_iteration(two_states(-1e10), tol)
        assert np.abs(v - np.array([-60 / 7, -20])).max() <= error <= (tol or 1e-5)
    assert abs(run(agents.rmax(), two_states(-1e10), episodes=300, horizon=20)["regret"][..., -200:].mean()) < 0.5


def test_under_jit_and_grad():
    def value(rewards):
        return lrl.value_iteration(MDP.from_arrays(T, rewards, 0.95)).v[1]

    found, derivative = jax.jit(jax.value_and_grad(value))(np.array([[5, 10], [-1, -np.inf]]))
    assert found == pytest.approx(-20)
    assert np.allclose(derivative, [[0, 0], [20, 0]])


def test_rows_of_forbidden_actions_are_ignored_and_a_state_needs_an_action():
    t = np.array(T) * [[[1], [1]], [[1], [0]]]
    rewards = np.array([[[5, 5], [-np.inf, 10]], [[0, -1], [-np.inf, -np.inf]]])
    assert np.allclose(lrl.value_iteration(MDP.from_arrays(t, rewards, 0.95)).v, VALUES, atol=1e-5)
    with pytest.raises(ValueError, match="state 1 has no allowed action"):
        two_states(available=[[1, 1], [0, 1]])
    assert lrl.value_iteration(two_states(available=[[1, 1], [0, 1]], terminal=[0, 1])).v[0] == 10


@agents.part
class Careless:
    """Knows nothing of forbidden actions."""

    def init(self, bound, setting):
        return {"q": setting.table(0)}

    def act(self, state, at, draw):
        return (3 * draw).astype(int)

    def observe(self, state, step, setting):
        return {}


@agents.part
class Recent(transfer.MaxQInit):
    """Would make NaN of an infinite table."""

    def remember(self, memory, experience, setting):
        return experience.q + 0.5 * (experience.bound - experience.q)


def test_no_agent_takes_one(driver):
    rng = np.random.default_rng(0)
    pool = restricted(similar_tasks(rng, 3, actions=3, spread=0.03), rng)
    rules = [transfer.Lipschitz(0.7, online=True, warmup_tasks=2), transfer.Backup(warmup_tasks=2), Recent()]
    named = {
        "RMax": agents.rmax(2, transfer=transfer.Minimum([*rules, transfer.PoolMaximum()])),
        "Q": agents.q_learning(explore=0.5, transfer=transfer.AverageQ()),
        "Delayed Q": agents.delayed_q(transfer=transfer.Backup(0.1)),
        "careless": agents.Agent(Careless()),
    }
    results = run(named, pool, 3, 5, episodes=30, horizon=5, trajectory=True, audit=True, driver=driver)
    task = results["task_index"].values[..., None, None]
    assert pool.available[task, results["step_state"].values, results["step_action"].values].all()
    assert np.isfinite(results["looseness"]).all()


def test_exploration_is_even_over_the_allowed_actions():
    mdp = MDP.from_arrays(np.ones((1, 3, 1)), [[0, -np.inf, 1]])
    for agent in (agents.q_learning(explore=1.0), agents.Agent(Careless())):
        assert run(agent, mdp, episodes=1, horizon=10_000)["reward"] == pytest.approx(5000, abs=150)


def test_transfer_works_as_if_the_actions_were_not_there():
    pool = Tasks.from_mdps(envs.grid(4, 4, rewards={(4, 4): 0.5 + i / 1000}) for i in range(3))

    def with_a_fifth(mdp):
        t, r = np.pad(mdp.transitions, ((0, 0), (0, 1), (0, 0))), np.pad(mdp.rewards, ((0, 0), (0, 1)))
        return MDP.from_arrays(t, r, available=np.tile(np.arange(5) < 4, (16, 1)))

    named = {
        "LRMax": agents.lrmax(0.3, 1e-4, n_known=1),
        "online": agents.lrmax(epsilon=1e-4, online=True, warmup_tasks=2, n_known=1),
        "Backup": agents.backup_rmax(warmup_tasks=2, n_known=1),
    }
    plain, padded = (
        run(named, tasks, 2, 4, episodes=40, horizon=12, audit=True)
        for tasks in (pool, Tasks.from_mdps(map(with_a_fifth, pool)))
    )
    assert (plain["tightened"].sel(task=4) == 1).all()
    for name in ("reward", "looseness", "tightened"):
        assert np.allclose(plain[name], padded[name], atol=1e-3), name


@pytest.mark.parametrize("reward", [0.5, -0.5])
def test_a_rule_remembers_a_forbidden_action_at_its_states_value(reward):
    mdps = [MDP.from_arrays(np.ones((1, 2, 1)), [[reward, other]]) for other in (-np.inf, reward)]
    agent = agents.maxqinit(warmup_tasks=1, n_known=1, tol=1e-5)
    inside = lrl.Inspector(agent, Tasks.from_mdps(mdps, reward_bounds=(-1, 1)), order=[0, 1], episodes=1, horizon=2)
    assert np.allclose(inside.go_to(2).bound, 10 * reward, atol=1e-3)


@for_many_seeds(12)
def test_distances_bound_the_values(seed):
    rng = np.random.default_rng(seed)
    one, other = pool = restricted(similar_tasks(rng, actions=3), rng, alike=seed % 2)
    q = np.array([equations.optimal_q(mdp.transitions, np.maximum(mdp.rewards, -1e3), 0.9) for mdp in pool])
    both, neither, local = pool.available.all(axis=0), ~pool.available.any(axis=0), distances.local(one, other)
    assert (np.abs(q[0] - q[1]) <= local)[both].all()
    assert np.array_equal(np.isinf(local), ~both & ~neither)
    assert not local[neither].any()
    assert distances.pairwise(pool)[0, 1] == pytest.approx(float(local.max()))
    assert (np.abs(np.diff(q.max(axis=2), axis=0)) <= distances.value_bound(one, other)).all()

    arrays = [partly_known(rng, mdp) for mdp in pool]
    models = [distances.Model.from_arrays(*x, available=mdp.available) for x, mdp in zip(arrays, pool, strict=True)]
    sources = [(models[1], np.where(other.available, q[1], -np.inf))]
    options = {"gamma": 0.9, "epsilon": 0, "d_max": distances.d_max(pool, per_pair=True)}
    bound = np.asarray(distances.lipschitz_bound(models[0], q[0].max(axis=1), sources, **options))
    assert (bound >= q[0] - 1e-4)[one.available].all()
    assert (bound[~one.available] == -np.inf).all()


def test_jumpstart_policies_take_none():
    rng = np.random.default_rng(1)
    moves = np.eye(5)[rng.integers(5, size=(5, 3))]
    pool = restricted(Tasks.from_mdps(MDP.from_arrays(moves, r) for r in rng.random((2, 5, 3))), rng)
    allowed, values = pool.available.all(axis=0), []
    for make in (jumpstart.uniform_policy, jumpstart.action_prior, jumpstart.average_policy):
        assert not make(pool)[~allowed].any()
        values.append(jumpstart.expected_value(make(pool), pool))
    optimised = jumpstart.expected_value(jumpstart.optimized_policy(pool, starts=4, steps=20), pool)
    assert max(values) <= optimised <= jumpstart.belief_policy(pool).value + 1e-5


def test_the_belief_policy_sees_which_actions_it_has():
    pool = Tasks.from_mdps(MDP.from_arrays(np.ones((1, 2, 1)), [paid]) for paid in ([1, -np.inf], [-np.inf, 2]))
    assert jumpstart.belief_policy(pool).value == pytest.approx(15)
    with pytest.raises(ValueError, match="no action is allowed in state 0 of every task"):
        jumpstart.uniform_policy(pool)
