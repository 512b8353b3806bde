"""The folders in tests/data were written once, by the first version of each format, and are never written again."""

import json
import shutil

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents
from jaxlrl.agents.learners import RMax
from jaxlrl.execution.runner import runner
from jaxlrl.storage import first_release, format1
from tests.cases import ROOT, run
from tests.experiment.folders import batches, contents

DATA = ROOT / "tests" / "data"
LATER = ["optimal_reward", "reward_regret"]  # Format 1 lacks them.
ONE_STATE = lrl.MDP.from_arrays([[[1]]], [[0.5]], gamma=0.5)


def first(seeds, out=None, tasks=ONE_STATE, more=None, d_max=(0.1, 0.2), **settings):
    named = {"RMax": agents.rmax(2, **settings), "LRMax": agents.lrmax(n_known=2, **settings)} | (more or {})
    return run(named, tasks, seeds, 2, episodes=4, horizon=3, audit=True, over={"d_max": d_max}, out=out)


def second(seeds, out=None):
    named = {"RMax": agents.rmax(2), "Q": agents.q_learning(transfer=agents.transfer.MaxQInit(warmup_tasks=1))}
    over = {"Q": {"explore": [0.1, 0.5]}}
    return run(named, first_release.pool(), seeds, 2, episodes=20, horizon=5, over=over, out=out, batch_size=2)


@pytest.fixture
def copy(tmp_path):
    return lambda name: shutil.copytree(DATA / name, tmp_path / name)


@pytest.mark.parametrize("lazy", [False, True])
def test_format_1_opens_whole(lazy):
    stored = lrl.load(DATA / "format-1", lazy=lazy)
    assert dict(stored["regret"].sizes) == {"agent": 2, "d_max": 2, "seed": 3, "task": 2, "episode": 4}
    assert stored["agent"].values.tolist() == ["RMax", "LRMax"]
    # One state that pays 0.5, for three steps at gamma 0.5.
    assert (stored["discounted_return"] == 0.875).all()
    assert (stored["reward"] == 1.5).all()
    assert (stored["regret"] == 0).all()
    assert np.allclose(stored["looseness"].sel(agent="LRMax", task=2, seed=0), [0.2, 0.4], atol=0.02)
    assert json.loads(stored.attrs["experiment"])["horizon"] == 3
    plain = xr.open_mfdataset(batches(DATA / "format-1"), combine="nested", concat_dim="seed", data_vars="minimal")
    xr.testing.assert_equal(stored.drop_vars("regret"), plain)
    assert plain.attrs.items() <= stored.attrs.items()


def test_format_1_takes_more_seeds_values_and_agents_and_keeps_its_files(copy, written):
    before, grown = contents(folder := copy("format-1")), {"more": {"Other": agents.rmax(1, tol=0.01)}, "tol": 0.01}
    with pytest.warns(UserWarning, match="goes on with tol=0.01"):
        xr.testing.assert_allclose(first(4, folder), first(4, tol=0.01), atol=1e-5)
    assert written == [("RMax", 3), ("LRMax", 0.1, 3), ("LRMax", 0.2, 3)]
    first(4, folder, d_max=[0.3], **grown)
    xr.testing.assert_allclose(lrl.load(folder), first(4, d_max=[0.1, 0.2, 0.3], **grown).drop_vars(LATER), atol=1e-5)
    assert len(written) == 3 + 2 * 4
    assert before.items() <= contents(folder).items()
    assert len(batches(folder)) == 2


def test_format_1_refuses_other_settings_tasks_and_code(copy, monkeypatch, new_process):
    before = contents(folder := copy("format-1"))
    with pytest.raises(ValueError, match=r"tol is 0\.01 there and 0\.1 here"):
        first(4, folder, tol=0.1)
    with pytest.raises(ValueError, match="tasks differ in rewards"):
        first(4, folder, lrl.MDP.from_arrays([[[1]]], [[0.6]], gamma=0.5), tol=0.01)
    init = RMax.init
    monkeypatch.setattr(RMax, "init", lambda self, bound, setting: init(self, bound / 8, setting))
    new_process()
    with pytest.raises(ValueError, match="'RMax' has a RMax that computes something else"):
        first(4, folder, tol=0.01)
    assert contents(folder) == before


@pytest.mark.parametrize("name", first_release.trials())
def test_the_built_in_parts_still_compute_what_the_first_release_did(name):
    with runner(progress=False) as computer:
        assert first_release.difference(first_release.trials()[name], computer) is None


def test_runs_that_parted_at_a_tie_pass_only_if_their_means_agree(monkeypatch):
    monkeypatch.setattr(first_release, "difference", lambda *args: None)
    there, here = ({"reward": x} for x in np.random.default_rng(0).normal(5, 1, (2, 16, 3, 20)))
    assert format1._beyond_rounding(None, there, here, None) is None
    assert "mean reward of 6" in format1._beyond_rounding(None, there, {"reward": here["reward"] + 1.2}, None)


def test_damage_to_format_1_counts_as_missing(copy):
    path = batches(folder := copy("format-1"))[0]
    path.write_bytes(path.read_bytes()[:-100])
    next(folder.glob("requests/*.json")).write_text("")
    with pytest.warns(UserWarning, match="damaged"):
        assert lrl.load(folder)["seed"].values.tolist() == [2]
    with pytest.warns(UserWarning, match="damaged"):
        xr.testing.assert_allclose(first(3, folder, tol=0.01).drop_vars(LATER), lrl.load(DATA / "format-1"), atol=1e-5)


@pytest.mark.filterwarnings("ignore::UserWarning")
def test_a_zeroed_heap_in_format_1_is_found_before_hdf5_can_hang_on_it(copy, monkeypatch):
    path, other = batches(folder := copy("format-1"))
    content = bytearray(path.read_bytes())
    at = content.index(b"GCOL") + 64
    content[at : at + 512] = bytes(512)
    path.write_bytes(content)
    other.unlink()
    monkeypatch.setattr("h5py.File", lambda raw: pytest.fail("HDF5 saw it"))
    with pytest.raises(FileNotFoundError, match="no finished batch"):
        lrl.load(folder)


@pytest.mark.filterwarnings("error::UserWarning")
def test_format_2_opens_and_resumes(copy, written):
    before, stored = contents(folder := copy("format-2")), lrl.load(DATA / "format-2")
    assert dict(stored["regret"].sizes) == {"agent": 2, "explore": 2, "seed": 3, "task": 2, "episode": 20}
    xr.testing.assert_allclose(second(4, folder), second(4), atol=1e-5)
    assert written == [("RMax", 3), ("Q", 0.1, 3), ("Q", 0.5, 3)]
    assert before.items() <= contents(folder).items()


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "experiment.json").write_text('{"format": 3}')
    with pytest.raises(ValueError, match="upgrade"):
        lrl.load(tmp_path)
