import json
import os
import shutil
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents, envs
from jaxlrl.experiment.store import Store
from tests.cases import ROOT, python, run

AGENTS, TASKS = {"RMax": agents.rmax(), "LRMax": agents.lrmax()}, envs.tight(size=4)
SIZES = {"num_tasks": 3, "episodes": 60, "horizon": 8, "over": {"d_max": [0.1, 0.2]}}
FILE = """
seeds = {seeds}
num_tasks = 3
episodes = {episodes}
horizon = 8
bin_size = 20
batch_size = 2
tasks = {{ type = "tight", size = 4 }}
agents.Q = {{ type = "q_learning" }}
sweep.explore = [0.1, 0.3]
"""


def results(seeds=6, **options):
    return run(AGENTS, TASKS, seeds, **SIZES | {"batch_size": 2} | options)


def batches(folder):
    return sorted(folder.glob("batches/*.nc"))


def unbroken(seeds, episodes):
    return run(
        {"Q": agents.q_learning()},
        TASKS,
        seeds,
        3,
        episodes=episodes,
        horizon=8,
        bin_size=20,
        over={"explore": [0.1, 0.3]},
    )


def start(file, out):
    # A shell's background job ignores SIGINT, and so would this one if the tests run as such a job.
    main = "import signal as s, jaxlrl.cli; s.signal(s.SIGINT, s.default_int_handler); jaxlrl.cli.main()"
    return subprocess.Popen([sys.executable, "-c", main, "run", file, "--out", out], stdout=subprocess.DEVNULL)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the job ended early"
        time.sleep(0.002)


@pytest.fixture
def written(monkeypatch):
    seeds, write = [], Store.write
    monkeypatch.setattr(Store, "write", lambda self, batch: (seeds.extend(batch["seed"].values), write(self, batch)))
    return seeds


def test_stored_results_equal_those_in_memory_and_open_without_jaxlrl(tmp_path):
    expected = results(audit=True, diagnostics=True)
    xr.testing.assert_equal(results(audit=True, diagnostics=True, out=tmp_path), expected)
    for lazy in (False, True):
        loaded = lrl.load(tmp_path, lazy=lazy)
        assert (loaded["regret"].chunks is not None) == lazy
        xr.testing.assert_equal(loaded, expected)
    plain = xr.open_mfdataset(batches(tmp_path), combine="nested", concat_dim="seed", data_vars="minimal")
    xr.testing.assert_equal(plain, expected.drop_vars("regret"))
    assert (plain.attrs["format"], "jax" in json.loads(plain.attrs["versions"])) == (1, True)
    assert json.loads(loaded.attrs["experiment"])["agents"]["LRMax"]["transfer"]["epsilon"] == 0.01
    assert np.allclose(envs.from_npz(tmp_path / "experiment" / "tasks-0.npz").transitions, TASKS.transitions)


def test_only_missing_seeds_are_computed(tmp_path, written):
    results(3, out=tmp_path)
    results(3, out=tmp_path)
    xr.testing.assert_equal(results([7, 1, 4], out=tmp_path), results([7, 1, 4]))
    assert sorted(written) == [0, 1, 2, 4, 7]
    assert lrl.load(tmp_path)["seed"].values.tolist() == [0, 1, 2, 4, 7]


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"horizon": 9}, "horizon is 8 there and 9 here"),
        ({"agents": AGENTS | {"RMax": agents.rmax(5)}}, "agents.RMax.n_known is 10 there and 5 here"),
        ({"agents": {"LRMax": AGENTS["LRMax"]}}, "agents.RMax is only there"),
        ({"agents": dict(reversed(AGENTS.items()))}, "agent_order"),
        ({"tasks": envs.tight(1, size=4)}, r"tasks\.0\.transitions"),
        ({"over": {"d_max": [0.1, 0.3]}}, "over.d_max"),
    ],
)
def test_another_experiment_is_refused(change, named, tmp_path):
    expected = results(2, out=tmp_path)
    with pytest.raises(ValueError, match=named):
        run(**{"agents": AGENTS, "tasks": TASKS, "seeds": 4, "out": tmp_path} | SIZES | change)
    xr.testing.assert_equal(lrl.load(tmp_path), expected)


def test_a_changed_rule_of_the_same_name_is_refused(tmp_path):
    def attempt(level):
        @agents.part
        class Own(agents.transfer.Vmax):
            def bound(self, memory, setting):
                return setting.table(level)

        return run(agents.q_learning(transfer=Own()), TASKS, episodes=2, horizon=2, out=tmp_path)

    xr.testing.assert_equal(attempt(1.0), attempt(1.0))
    with pytest.raises(ValueError, match=r"transfer\.code"):
        attempt(2.0)


@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped"])
def test_a_damaged_batch_counts_as_missing_and_is_computed_again(damage, tmp_path, written):
    expected = results(out=tmp_path)
    path, content = batches(tmp_path)[1], bytearray(batches(tmp_path)[1].read_bytes())
    content[content.index(expected["reward"].sel(seed=2).values[0, 0].tobytes()) + 1] ^= damage == "flipped"
    path.write_bytes(content[: {"cut": -100, "emptied": 0}.get(damage)])
    with pytest.warns(UserWarning, match=r"damaged|lacks 2 of its seeds \(2, 3\)"):
        partial = lrl.load(tmp_path)
    xr.testing.assert_equal(partial, expected.sel(seed=[0, 1, 4, 5]))
    assert partial.attrs["missing_seeds"].tolist() == [2, 3]
    with pytest.warns(UserWarning, match="damaged"):
        xr.testing.assert_equal(results(out=tmp_path), expected)
    assert written[6:] == [2, 3]


def test_a_batch_of_another_experiment_is_never_mixed_in(tmp_path):
    results(2, out=tmp_path / "a")
    results([5], horizon=9, out=tmp_path / "b")
    shutil.copy(batches(tmp_path / "b")[0], tmp_path / "a" / "batches")
    with pytest.raises(ValueError, match="another experiment"):
        lrl.load(tmp_path / "a")
    with pytest.raises(FileNotFoundError, match=r"try .*a or .*b"):
        lrl.load(tmp_path)


def test_a_full_disk_loses_nothing(tmp_path):
    (file := tmp_path / "job.toml").write_text(FILE.format(seeds=6, episodes=60))
    command = ("-m", "jaxlrl", "run", file, "--out", tmp_path)
    python(*command, "--seeds", 2)
    limited = "import resource as r, jaxlrl.cli; r.setrlimit(r.RLIMIT_FSIZE, (4000, 4000)); jaxlrl.cli.main()"
    failed = python("-c", limited, *command[2:], check=False)
    assert failed.returncode == 1
    assert "cannot write" in failed.stderr
    assert len(os.listdir(tmp_path / "batches")) == 1
    python(*command)
    xr.testing.assert_equal(lrl.load(tmp_path), unbroken(6, 60))


def test_two_writers_in_one_folder(tmp_path):
    (file := tmp_path / "job.toml").write_text(FILE.format(seeds=60, episodes=60))
    other = file.with_stem("other")
    other.write_text(file.read_text().replace("batch_size = 2", "batch_size = 3"))
    assert [job.wait() for job in [start(file, tmp_path), start(other, tmp_path)]] == [0, 0]
    xr.testing.assert_equal(lrl.load(tmp_path), unbroken(60, 60))


def test_of_two_experiments_that_race_for_a_folder_one_wins(tmp_path):
    outcomes = []

    def attempt(horizon):
        try:
            outcomes.append(results(2, horizon=horizon, out=tmp_path).attrs["horizon"])
        except ValueError as error:
            outcomes.append("refused" if "another experiment" in str(error) else error)

    threads = [threading.Thread(target=attempt, args=[horizon]) for horizon in (8, 9)]
    [thread.start() for thread in threads]
    [thread.join() for thread in threads]
    assert set(outcomes) == {"refused", lrl.load(tmp_path).attrs["horizon"]}


def test_killed_twenty_times_and_interrupted_once(tmp_path):
    seeds, rng = 300, np.random.default_rng(0)
    (file := tmp_path / "job.toml").write_text(FILE.format(seeds=seeds, episodes=2000))
    for kill in range(21):
        job, before = start(file, tmp_path), len(batches(tmp_path))
        if kill == 0:
            wait_for(lambda: len(os.listdir(tmp_path)) > 1, job)
        else:
            wait_for(lambda before=before: len(batches(tmp_path)) > before, job)
            time.sleep(rng.uniform(0, 0.03))
        job.send_signal(signal.SIGKILL if kill < 20 else signal.SIGINT)
        assert job.wait() == (-signal.SIGKILL if kill < 20 else 130)
    assert 20 <= len(batches(tmp_path)) < seeds // 2
    assert start(file, tmp_path).wait() == 0
    xr.testing.assert_equal(lrl.load(tmp_path), unbroken(seeds, 2000))


def test_four_shards(tmp_path):
    for shard in range(3):
        assert results(10, shard=f"{shard}/4", out=tmp_path)["seed"].values.tolist() == list(range(shard, 10, 4))
    with pytest.warns(UserWarning, match=r"lacks 2 of its seeds \(3, 7\)"):
        lrl.load(tmp_path)
    results(10, shard=(3, 4), out=tmp_path)
    xr.testing.assert_equal(lrl.load(tmp_path), results(10))


def test_format_1_opens_whole():
    stored = lrl.load(ROOT / "tests" / "data" / "format-1")
    assert dict(stored["regret"].sizes) == {"agent": 2, "d_max": 2, "seed": 3, "task": 2, "episode": 4}
    assert stored["agent"].values.tolist() == ["RMax", "LRMax"]
    # One state that pays 0.5, for three steps at gamma 0.5.
    assert (stored["discounted_return"] == 0.875).all()
    assert (stored["reward"] == 1.5).all()
    assert (stored["regret"] == 0).all()
    assert np.allclose(stored["looseness"].sel(agent="LRMax", task=2, seed=0), [0.2, 0.4], atol=0.02)
    assert json.loads(stored.attrs["experiment"])["horizon"] == 3


def test_a_later_format_is_refused(tmp_path):
    (tmp_path / "experiment").mkdir()
    (tmp_path / "experiment" / "experiment.json").write_text('{"format": 2}')
    with pytest.raises(ValueError, match="upgrade"):
        lrl.load(tmp_path)


@pytest.mark.filterwarnings("error::UserWarning")
def test_files_that_are_open_elsewhere_are_not_damaged(tmp_path, written):
    results(4, out=tmp_path)
    with xr.open_dataset(batches(tmp_path)[0]):
        earlier = lrl.load(tmp_path, lazy=True)
        xr.testing.assert_equal(results(6, out=tmp_path).sel(seed=range(4)), earlier)
    assert sorted(written) == list(range(6))
