import jax
import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import agents, analysis, distances, envs
from jaxlrl.agents import Experience, Setting, transfer
from jaxlrl.distances import Model
from jaxlrl.dp.support import Support
from jaxlrl.papers.comparison import FAMILIES
from tests.cases import for_many_seeds, partly_known, run, similar_tasks
from tests.reference import equations

TIGHT = {"episodes": 2000, "horizon": 10, "bin_size": 200}


@jax.jit
def refined(rule, sources, current, numbers):
    """Returns a rule's bound in the last of three tasks, given exact partial models."""

    def setting(finished):
        return Setting(5, 2, 3, jax.numpy.int32(finished), *numbers, 10, Support())

    memory = rule.init(setting(0))
    for i, (model, q) in enumerate(sources):
        memory = rule.remember(memory, Experience(q, q, model), setting(i))
    bound = jax.numpy.minimum(rule.bound(memory, setting(2)), numbers[-1])
    experience = Experience(current[1], bound, current[0])
    return jax.numpy.minimum(bound, rule.refine(memory, rule.begin(memory, setting(2)), experience, setting(2))[1])


@for_many_seeds(150)
def test_bounds_from_exact_partial_models(seed):
    rng = np.random.default_rng(seed)
    pool = similar_tasks(rng, 3, signed=seed % 2, terminal=seed % 3 == 0)
    (low, high), models = pool.reward_bounds, [partly_known(rng, mdp) for mdp in pool]
    v_max, unknown = high / 0.1, ~models[0][2]
    tables = [equations.eq6(model, np.full((5, 2), v_max), 0.9, v_max) for model in models]
    current, *sources = ((Model.from_arrays(*model), q) for model, q in zip(models, tables, strict=True))
    optimum = equations.optimal_q(pool[0].transitions, pool[0].rewards, 0.9)

    def bound(rule):
        return np.asarray(refined(rule, sources, current, np.float32([0.9, low, high, v_max]).tolist()))

    for per_pair in (False, True):
        d_max, d_plus = (np.float64(f(pool, per_pair=per_pair)) for f in (distances.d_max, distances.d_plus))
        assert (bound(transfer.Lipschitz(d_max, 0.0)) >= optimum - 1e-3)[unknown].all()
        assert (bound(transfer.Backup(d_plus)) >= optimum - 1e-3).all()
    # With this epsilon, the prior caps every distance.
    prior = min(float(distances.d_max(pool)), 0.04)
    eq9 = equations.eq10(
        models[0], tables[0].max(1), zip(models[1:], tables[1:], strict=True), 0.9, 0.02, prior, (low, high)
    )
    assert (bound(transfer.Backup(prior)) <= eq9 + 1e-3).all()


def test_without_a_prior_lrmax_is_rmax_and_maxqinit_waits_for_its_threshold():
    named = {"RMax": agents.rmax(), "LRMax": agents.lrmax(), "MaxQInit": agents.maxqinit(0.2, 0.64)}
    rmax, lrmax, maxqinit = run(named, envs.tight(size=5), 4, 3, episodes=200, horizon=10)["reward"].values
    assert np.array_equal(rmax, lrmax)
    assert np.array_equal(rmax[:, :2], maxqinit[:, :2])
    assert maxqinit[:, 2].mean() > 1.1 * rmax[:, 2].mean()


def test_only_the_first_sources_count():
    pool = lrl.Tasks.from_mdps(lrl.MDP.from_arrays([[[1]]], [[reward]]) for reward in (0.5, 0.2))
    for max_sources, expected in ((0, 10), (1, 6), (None, 3)):
        inside = lrl.Inspector(
            agents.lrmax(0.1, max_sources=max_sources), pool, order=[0, 1, 0], episodes=2, horizon=10
        )
        assert inside.go_to(3).bound == pytest.approx(expected, abs=0.02)


def test_the_backup_bound_allows_for_the_error_of_a_model():
    pool = lrl.Tasks.from_mdps([lrl.MDP.from_arrays(np.ones((1, 2, 1)), [[0.5, 0.2]])], reward_bounds=(0, 1))
    agent = agents.backup_rmax(0.1, 0.01, n_known=1, tol=1e-5)
    inside = lrl.Inspector(agent, pool, num_tasks=2, episodes=1, horizon=5).go_to(2)
    inside.step(0)
    # R' + gamma V + p + epsilon (1 + gamma W / 2), where W is 5 now and was 6 before the step.
    low, high = (0.2 + 0.9 * 5 + 0.1 + 0.01 * (1 + 0.9 * width / 2) for width in (5, 6))
    assert low - 1e-4 < inside.bound[0, 1] < high + 1e-4


def test_rounding_never_takes_the_oracle_below_the_optimum():
    pool = similar_tasks(np.random.default_rng(0), 1, signed=True)
    agent = agents.q_learning(transfer=transfer.SeenMaximum(warmup_tasks=1))
    bound = lrl.Inspector(agent, pool, num_tasks=2, episodes=1, horizon=1).go_to(2).bound
    above = np.float64(bound) - equations.optimal_q(pool[0].transitions, pool[0].rewards, 0.9)
    assert 0 <= above.min() <= above.max() < 1e-4


def test_online_estimates_transfer_with_no_prior():
    named = {
        "RMax": agents.rmax(),
        "LRMax": agents.lrmax(epsilon=1e-4, online=True),
        "Backup": agents.backup_rmax(),
    }
    near_equal = lrl.Tasks.from_mdps(envs.grid(5, 5, rewards={(5, 5): 0.5 + i / 1000}) for i in range(5))
    results = run(named, near_equal, 8, 20, episodes=200, horizon=20, audit=True)
    before, after = (analysis.difference(results.sel(task=span), "RMax") for span in (slice(1, 14), slice(15, 20)))
    assert (before["mean"] == 0).all()
    assert (after["low"].sel(agent=["LRMax", "Backup"]) > 0.2).all()
    assert not results["violation_rate"].any()


def test_a_pair_unknown_during_the_warm_up_keeps_its_worst_case():
    named = {"RMax": agents.rmax(), "Backup": agents.backup_rmax(warmup_tasks=2)}
    results = run(named, envs.tight(size=6, slip=0), 2, 4, episodes=3, horizon=10, audit=True)
    assert np.array_equal(*results["looseness"].values)


def test_the_backup_bound_has_a_fraction_of_the_regret():
    named = {"LRMax": agents.lrmax(), "LRMaxQInit": agents.lrmaxqinit(), "Backup": agents.backup_rmax(0.1)}
    over = {"d_max": [0.1, 0.2], "tasks_seed": [0, 1, 2]}
    results = lrl.sweep(named, envs.tight, over, seeds=20, num_tasks=14, unscored_tasks=1, progress=False, **TIGHT)
    regret = analysis.per_seed(results, "regret").mean(["seed", "tasks_seed"])
    assert regret.sel(agent="Backup", d_max=0.1) <= regret.sel(agent="LRMaxQInit", d_max=0.1) / 3
    assert regret.sel(agent="Backup", d_max=0.2) <= regret.sel(agent="LRMax", d_max=0.2) / 5


@pytest.mark.parametrize(
    ("family", "options", "num_tasks", "seeds"),
    [
        *((name, {}, 100, 6) for name in FAMILIES),
        ("Tight grid", {"slip": (0.4, 0.5)}, 100, 6),
        # Here a constant allowance for noise hid the best action beside the goal.
        ("Spread goals", {"slip": 0.5}, 10, 100),
    ],
)
def test_the_backup_bound_does_no_harm_under_a_valid_prior(family, options, num_tasks, seeds):
    make, episodes, horizon, v_max = FAMILIES[family]
    tasks = make(**options)
    named = {"RMax": agents.rmax(v_max=v_max), "Backup": agents.backup_rmax(distances.d_plus(tasks), v_max=v_max)}
    sizes = {"episodes": episodes, "horizon": horizon * (1 + len(options)), "bin_size": episodes // 10}
    results = run(named, tasks, seeds, num_tasks, **sizes).isel(task=slice(-20, None))
    assert analysis.difference(results, "RMax", "final_regret", confidence=0.99)["low"].sel(agent="Backup") <= 1e-6


def test_the_audit_finds_what_a_false_prior_breaks():
    # Within ten steps no agent acts in the corner, whose optimism then hides the violation.
    over, options = {"variant": ["figures", "text"], "tasks_seed": range(4), "slip": [0]}, TIGHT | {"horizon": 20}
    results = lrl.sweep(agents.lrmax(0.1), envs.tight, over, seeds=4, num_tasks=8, audit=True, **options).squeeze(
        "slip"
    )
    assert not results["violation_rate"].sel(variant="figures").any()
    worst = results["violation"].sel(variant="text").max(["agent", "tasks_seed", "seed", "task"])
    assert worst.max() > 0.1
    assert min(envs.tight().grid.cells[int(worst.argmax("state"))]) >= 10


def test_the_audit_measures_a_table_exactly_and_clears_rmax():
    mdp = lrl.MDP.from_arrays(np.eye(2)[[[0, 1], [1, 1]]], [[0.5, 0], [1, 1]])  # Q* = ((8.6, 9), (10, 10)).
    table = agents.q_learning(0.0, transfer=transfer.Table([[9.6, 8.5], [10, 10]]))
    found = analysis.audit(run(table, mdp, episodes=1, horizon=1, audit=True)).iloc[0]
    assert found[["violation_rate", "violation_depth", "looseness", "tightened"]].tolist() == pytest.approx(
        [0.25, 0.5, 0.25, 0.5], abs=1e-3
    )
    for tasks in (envs.tight(slip=0), envs.four_rooms()):
        results = run(agents.rmax(), tasks, 3, 3, audit=True, **TIGHT)
        assert not results["violation_rate"].any()
        assert not results["q_violation_rate"].any()
