import functools
import re

import jax
import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, compilation, envs
from jaxlrl.engine import drivers
from jaxlrl.experiment.definition import define
from tests.cases import run

SIZES = {"num_tasks": 3, "episodes": 150, "horizon": 8}
AGENTS = {"LRMax": agents.lrmax(0.3, 1e-4), "Backup": agents.backup_rmax(0.1), "Q": agents.q_learning()}
PLANNERS = {"PSRL": agents.psrl(), "UCBVI": agents.ucbvi(0.1), "MBIE-EB": agents.mbie_eb(0.3)}


@pytest.mark.parametrize(
    ("named", "tasks", "episodes"),
    [
        (AGENTS, envs.tight(size=5), 150),
        (AGENTS, envs.random_tasks(states=9, successors=None), 150),
        (PLANNERS, envs.random_tasks(states=9, successors=3), 10),
    ],
)
def test_a_seed_is_the_same_alone_and_in_any_batch(named, tasks, episodes, driver):
    def results(seeds, **options):
        return run(named, tasks, seeds, **SIZES | {"episodes": episodes}, driver=driver, **options)

    whole = results(64)
    xr.testing.assert_equal(results([3]), whole.sel(seed=[3]))
    xr.testing.assert_equal(results(64, batch_size=7), whole)
    xr.testing.assert_equal(results(range(63, 20, -1)), whole.sel(seed=range(63, 20, -1)))
    assert not np.array_equal(*whole["reward"].sel(seed=[3, 4]).transpose("seed", ...))


def test_results_are_the_same_without_the_kernel_mark(monkeypatch, traces):
    agent, tasks = agents.q_learning(0.5, transfer=agents.transfer.MaxQInit(warmup_tasks=1)), envs.tight(size=4)
    named = {"Q": agent, "LRMax": agents.lrmax(0.3, 1e-4, tol=1e-9)}
    with jax.enable_x64(True):
        marked = run(named, tasks, 2, **SIZES)
        monkeypatch.setattr(compilation, "one_kernel", compilation.call)
        monkeypatch.setattr(compilation, "_CPU_OPTIONS", {})
        monkeypatch.setattr(drivers.sequential, "play", functools.partial(drivers.sequential.play))
        xr.testing.assert_allclose(run(named, tasks, 2, **SIZES), marked)


def test_a_kernel_may_have_an_input_that_xla_drops():
    def first_row(_, kernel, table, index):
        return kernel(lambda i: jax.lax.fori_loop(0, 3, lambda _, x: x + table[i], 0.0), index)

    args = np.ones(1, np.float32), np.int32(0)
    assert compilation.compiled(first_row, None, args, jax.devices()[0])(*args) == 3


def program(agent, driver):
    experiment = define(agent, envs.tight(size=7), num_tasks=3, episodes=333, horizon=5)
    args = (*experiment.groups[0].example(32), np.int32(32))
    return drivers.DRIVERS[driver].play, experiment.schedule, args


@pytest.mark.parametrize("agent", [agents.rmax(), agents.q_learning(), agents.delayed_q(), agents.lrmax(0.1)])
def test_a_vmapped_step_copies_no_table_and_never_waits_for_the_host(agent):
    function, plan, args = program(agent, "vmap")
    text = jax.jit(lambda *args: function(plan, compilation.call, *args)).lower(*args).compile().as_text()
    assert not re.search(r"callback|infeed|outfeed", re.sub(r"metadata=\{.*?\}|\".*?\"", "", text))
    bodies = dict(re.findall(r"^%(\S+) \(.*?\{\n(.*?)^\}", text, re.DOTALL | re.MULTILINE))
    loops = re.findall(rf'body=%([^\s,]+).*"known_trip_count":\{{"n":"{drivers.vmapped.STEPS_PER_ROUND}"', text)
    assert len(loops) == 1, "the steps of a round are one loop of fixed length"
    table = r"\[32,(4,)?(49,4|333,2)\]\S* "
    assert re.search(table + "get-tuple-element", bodies[loops[0]])
    assert " while(" not in bodies[loops[0]]
    written = re.findall(rf"%(\S+) = \w+{table}(?:copy|select|fusion)\(", bodies[loops[0]])
    assert all("scatter" in name for name, *_ in written)


def test_sampled_rewards_are_paid_and_planners_use_their_mean():
    mdp = lrl.MDP.from_arrays([[[0.25, 0.75]]] * 2, [[[4, 0]]] * 2)
    paid = run(agents.q_learning(), mdp, episodes=4000, horizon=1)["reward"].values
    assert mdp.rewards.tolist() == [[1], [1]]
    assert set(paid.flat) == {0, 4}
    assert paid.mean() == pytest.approx(1, abs=0.1)


def test_long_rows_and_start_distributions_are_sampled_truly():
    chances = np.random.default_rng(0).dirichlet(np.ones(50)) * (np.arange(50) % 7 > 0)
    chances /= chances.sum()
    mdp = lrl.MDP.from_arrays(np.broadcast_to(chances, (50, 12, 50)), np.zeros((50, 12)), start=chances[::-1])
    results = run(agents.q_learning(0.0), mdp, episodes=50_000, horizon=1, trajectory=True)
    for name, expected in {"state": chances[::-1], "next_state": chances, "action": np.full(12, 1 / 12)}.items():
        shares = np.bincount(results[f"step_{name}"].values.flat, minlength=len(expected)) / 50_000
        assert np.allclose(shares, expected, atol=0.005)
        assert not shares[expected == 0].any()


def test_tasks_are_drawn_by_their_probabilities_and_shared_by_the_agents():
    pool = lrl.Tasks.from_mdps([lrl.MDP.from_arrays([[[1]]], [[r]]) for r in (0, 0.5, 1)], [0.7, 0, 0.3])
    results = run({"a": agents.q_learning(), "b": agents.q_learning(0.5)}, pool, 200, 20, episodes=1, horizon=1)
    assert (results["reward"] == results["task_index"] / 2).all()
    assert np.bincount(results["task_index"].values.flat) / 4000 == pytest.approx([0.7, 0, 0.3], abs=0.025)
