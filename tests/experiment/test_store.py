"""What a folder holds, and how it grows."""

import json

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs
from jaxlrl.storage import extending, loading
from tests.experiment.folders import AGENTS, TASKS, batches, contents, results

pytestmark = pytest.mark.filterwarnings("error::UserWarning")


def test_stored_results_equal_those_in_memory_and_open_without_jaxlrl(tmp_path):
    expected = results(audit=True, diagnostics=True)
    xr.testing.assert_equal(results(audit=True, diagnostics=True, out=tmp_path), expected)
    for lazy in (False, True):
        loaded = lrl.load(tmp_path, lazy=lazy)
        assert (loaded["regret"].chunks is not None) == lazy
        xr.testing.assert_equal(loaded, expected)
    alone = {"agents": {"RMax": AGENTS["RMax"]}, "over": {}, "audit": True, "diagnostics": True}
    xr.testing.assert_equal(results(**alone, out=tmp_path), results(**alone))
    plain = xr.open_mfdataset(batches(tmp_path), combine="nested", concat_dim="seed", data_vars="minimal")
    assert plain["agent"].values.tolist() == ["RMax", "LRMax", "LRMax"]
    assert np.array_equal(plain["d_max"], [np.nan, 0.1, 0.2], equal_nan=True)
    assert np.array_equal(plain["reward"][2], expected["reward"].sel(agent="LRMax", d_max=0.2))
    assert (plain.attrs["format"], "jax" in json.loads(plain.attrs["versions"])) == (2, True)
    assert json.loads(loaded.attrs["experiment"])["agents"]["LRMax"]["transfer"]["epsilon"] == 0.01
    assert np.allclose(envs.from_npz(tmp_path / "experiment" / "tasks-0.npz").transitions, TASKS.transitions)


def test_only_missing_seeds_are_computed(tmp_path, written):
    results(3, out=tmp_path)
    results(3, out=tmp_path)
    xr.testing.assert_equal(results([7, 1, 4], out=tmp_path), results([7, 1, 4]))
    assert sorted(run[-1] for run in written if run[0] == "RMax") == [0, 1, 2, 4, 7]
    assert lrl.load(tmp_path)["seed"].values.tolist() == [0, 1, 2, 4, 7]


@pytest.mark.parametrize("large", [False, True])
def test_a_folder_takes_agents_values_and_seeds_and_computes_only_those(large, tmp_path, written, monkeypatch):
    if large:
        monkeypatch.setattr(extending, "LAZY_BYTES", 0)
        monkeypatch.setattr(loading, "_CHUNK_BYTES", 1)
    results(2, out=tmp_path)
    before, grown = contents(tmp_path), {"agents": {"New": agents.rmax(3)} | AGENTS, "over": {"d_max": [0.3, 0.1, 0.2]}}
    written.clear()
    found, expected = results([2, 0, 1], out=tmp_path, **grown), results([2, 0, 1], **grown)
    assert (found["reward"].chunks is not None) == large
    xr.testing.assert_equal(found, expected)
    new = {(*case, seed) for case in [("New",), ("LRMax", 0.3)] for seed in range(3)}
    assert sorted(written, key=str) == sorted(new | {("RMax", 2), ("LRMax", 0.1, 2), ("LRMax", 0.2, 2)}, key=str)
    assert before.items() <= contents(tmp_path).items()
    xr.testing.assert_equal(lrl.load(tmp_path, lazy=large).reindex_like(expected), expected)


def test_a_call_may_name_only_what_it_adds(tmp_path):
    results(3, out=tmp_path)
    results(2, agents={"New": agents.rmax(3)}, over={}, out=tmp_path)
    with pytest.warns(UserWarning, match="only 2 of the 3 seeds"):
        stored = lrl.load(tmp_path)
    xr.testing.assert_equal(stored.sel(seed=[0, 1]), results(2, agents=AGENTS | {"New": agents.rmax(3)}))
    assert stored["reward"].sel(agent="New", seed=2).isnull().all()


def test_a_setting_can_be_swept_later_and_the_stored_value_keeps_its_results(tmp_path, written):
    results(2, out=tmp_path)
    written.clear()
    over = {"d_max": [0.1, 0.2], "n_known": [3]}
    results(2, over=over, out=tmp_path)
    assert len(written) == 3 * 2
    xr.testing.assert_equal(results(2, out=tmp_path), results(2))
    xr.testing.assert_equal(lrl.load(tmp_path), results(2, over=over | {"n_known": [3, 10]}))
    assert len(written) == 3 * 2


def test_a_sweep_over_the_tasks_grows(tmp_path, written):
    def sweep(seeds, **options):
        named = {"RMax": AGENTS["RMax"]}
        return results(2, agents=named, tasks=lambda seed: envs.tight(seed, 4), over={"tasks_seed": seeds}, **options)

    sweep([0], out=tmp_path)
    sweep([1], out=tmp_path)
    assert written == [("RMax", 0, 0), ("RMax", 0, 1), ("RMax", 1, 0), ("RMax", 1, 1)]
    xr.testing.assert_equal(lrl.load(tmp_path), sweep([0, 1]))
    assert np.allclose(envs.from_npz(tmp_path / "experiment" / "tasks-1.npz").rewards, envs.tight(1, 4).rewards)


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"horizon": 9}, "horizon is 8 there and 9 here"),
        ({"agents": AGENTS | {"RMax": agents.rmax(5)}}, "agents.RMax.n_known is 10 there and 5 here"),
        ({"agents": AGENTS | {"RMax": agents.q_learning()}}, 'learner.class is "RMax" there and "QLearning" here'),
        ({"agents": {"LRMax": agents.lrmax(epsilon=0.5)}, "over": {"d_max": [0.7]}}, "epsilon is 0.01 there"),
        ({"tasks": envs.tight(1, size=4)}, "the tasks differ in transitions"),
        ({"tasks": envs.tight, "over": {"size": [4]}}, "the tasks are swept over"),
        ({"over": {"d_max": {0.1: 0.3}}}, r"over\.d_max\.0\.1 is 0\.1 there and 0\.3 here"),
        ({"over": {"agent_d_max": [0.1]}}, "swept for 'LRMax' only"),
    ],
)
def test_another_experiment_is_refused(change, named, tmp_path):
    results(2, out=tmp_path)
    before = contents(tmp_path)
    with pytest.raises(ValueError, match=named):
        results(4, out=tmp_path, **change)
    assert contents(tmp_path) == before


def test_a_finished_run_writes_nothing_so_its_folder_may_be_read_only(tmp_path, monkeypatch):
    expected = results(out=tmp_path)

    def refuse(*args):
        raise PermissionError

    monkeypatch.setattr("jaxlrl.storage.atomic.temporary_name", refuse)
    xr.testing.assert_equal(results(out=tmp_path), expected)
    xr.testing.assert_equal(results([4, 1], out=tmp_path), expected.sel(seed=[4, 1]))


def test_paths_that_hold_no_results_are_named(tmp_path):
    (tmp_path / "file").write_text("mine")
    for out in (tmp_path / "file", tmp_path / "file" / "below"):
        with pytest.raises(NotADirectoryError, match="file is a file"):
            results(out=out)
    results(2, out=tmp_path / "a")
    with pytest.raises(FileNotFoundError, match=r"holds no results; try .*a"):
        lrl.load(tmp_path)


def test_results_open_where_hdf5_could_take_no_lock(tmp_path):
    fcntl = pytest.importorskip("fcntl")
    expected = results(2, out=tmp_path)
    with batches(tmp_path)[0].open("rb") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        xr.testing.assert_equal(lrl.load(tmp_path, lazy=True), expected)
