import jax
import jax.numpy as jnp
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import MDP, agents, analysis, envs
from jaxlrl.agents import transfer
from tests.cases import line, run, taxi

TWO_STATES = MDP.from_arrays(np.eye(2)[[[0, 1], [1, 1]]], [[0.5, 0], [1, 1]])


@pytest.mark.parametrize("padding", [0, 8])
def test_ties_break_evenly(padding):
    row = jnp.array([1.0, 0, 1, 1] + [0] * padding)
    actions = jax.vmap(agents.greedy, (None, 0))(row, (np.arange(3000) + 0.5) / 3000)
    assert np.bincount(actions).tolist() == [1000, 0, 1000, 1000]
    assert agents.greedy(row, jnp.float32(1.0)) == 3


@pytest.mark.parametrize("agent", [agents.q_learning(0.5), agents.rmax(tol=1e-4), agents.delayed_q(1)])
def test_a_time_limit_is_no_terminal_state(agent):
    tasks = lrl.Tasks.from_mdps([MDP.from_arrays([[[1]]], [[1]])], reward_bounds=(0, 2))
    assert lrl.Inspector(agent, tasks, episodes=50, horizon=10).go_to(episode=50).q == pytest.approx(10, abs=0.03)


def test_rmax_gives_up_a_small_reward_for_a_large_one():
    inside = lrl.Inspector(agents.rmax(tol=1e-4), TWO_STATES, episodes=20, horizon=10).go_to(episode=19)
    assert inside.q[0] == pytest.approx([8.6, 9], abs=1e-3)
    assert inside.step().action == 1


def test_a_terminal_state_does_not_attract_rmax_for_ever():
    # Action 0 ends the episode and pays nothing; action 1 stays and pays 0.1.
    mdp = MDP.from_arrays(np.eye(2)[[[1, 0], [1, 1]]], [[0, 0.1], [0, 0]], terminal=[0, 1])
    assert run(agents.rmax(), mdp, episodes=30, horizon=10)["regret"][..., -1] == pytest.approx(0, abs=1e-6)


@pytest.mark.parametrize(
    ("agent", "learns"),
    [
        (agents.delayed_q(v_max=1), True),
        (agents.delayed_q(), True),
        (agents.delayed_q(epsilon1=0.1, v_max=1), False),
        (agents.delayed_q(epsilon1=0.1), False),
    ],
)
def test_delayed_q_learns_by_default_and_stalls_with_the_papers_epsilon(agent, learns):
    regret = analysis.per_seed(run(agent, line(4), 4, episodes=1000, horizon=20), "final_regret").mean()
    assert regret < 1e-6 if learns else regret > 0.3


@pytest.mark.parametrize(
    ("name", "gamma", "n_known", "episodes", "allowed"),
    [("FrozenLake-v1", 0.99, 500, 20_000, 0.01), ("CliffWalking-v1", 0.9, 1, 100, 1e-3), (taxi(), 0.9, 1, 2000, 1e-3)],
)
def test_rmax_becomes_optimal_on_gymnasium(name, gamma, n_known, episodes, allowed):
    mdp = envs.from_gymnasium(name, gamma)
    inside = lrl.Inspector(agents.rmax(n_known, tol=1e-4), mdp, episodes=episodes, horizon=100).go_to(episode=episodes)
    loss = mdp.start @ (lrl.value_iteration(mdp).v - lrl.policy_evaluation(inside.q.argmax(axis=1), mdp).v)
    assert abs(loss) < allowed


RULES = {
    "Vmax": transfer.Vmax(),
    "zero": transfer.Zero(),
    "table": transfer.Table(np.full((5, 2), 0.99)),
    "average": transfer.AverageQ(),
    "pool": transfer.PoolMaximum(),
    "seen": transfer.SeenMaximum(warmup_tasks=2),
    "MaxQInit": transfer.MaxQInit(warmup_tasks=2),
    "Lipschitz": transfer.Lipschitz(0.001),
    "backup and MaxQInit": transfer.Minimum([transfer.Backup(0.001), transfer.MaxQInit(warmup_tasks=2)]),
}


@pytest.mark.parametrize("make", [agents.rmax, agents.q_learning, agents.delayed_q])
def test_every_learner_takes_every_rule(make, driver):
    named = {name: make(transfer=rule, v_max=1.0) for name, rule in RULES.items()}
    results = run(named, line(4), 2, 3, episodes=300, horizon=20, audit=True, driver=driver).sel(task=3).mean("seed")
    regret, looseness = results["regret"].mean("episode"), results["looseness"]
    for name in ("average", "pool", "seen", "MaxQInit", "Lipschitz", "backup and MaxQInit"):
        assert looseness.sel(agent=name) < looseness.sel(agent="Vmax")
        assert regret.sel(agent=name) < regret.sel(agent="Vmax")
    assert results["violation_rate"].sel(agent="zero") == pytest.approx(0.8)
    assert looseness.sel(agent="table") < looseness.sel(agent="Vmax")


@pytest.mark.parametrize(
    ("make", "cause"),
    [
        (lambda: agents.rmax(0), "n_known"),
        (lambda: agents.rmax(2.5), "n_known"),
        (lambda: agents.lrmax(-1), "d_max"),
        (lambda: agents.lrmax(np.nan), "d_max"),
        (lambda: agents.q_learning(explore=2), "explore"),
        (lambda: agents.maxqinit(p_min=0), "p_min"),
        (lambda: agents.rmax(transfer=transfer.MaxQInit), r"write MaxQInit\(\)"),
        (lambda: agents.lrmax().replace(dmax=1), "did you mean 'd_max'"),
        (lambda: run(agents.lrmax(np.ones((3, 3))), TWO_STATES, episodes=1, horizon=1), r"shape \(2, 2\)"),
    ],
)
def test_bad_settings_are_named(make, cause):
    with pytest.raises((TypeError, ValueError), match=cause):
        make()
