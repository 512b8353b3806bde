"""Jobs that share a folder, are killed, or run out of disk."""

import os
import signal
import subprocess
import sys
import threading
import time

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents
from tests.cases import python, run
from tests.experiment.folders import TASKS, batches, results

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


def unbroken(seeds, episodes, explore=(0.1, 0.3)):
    return run(
        {"Q": agents.q_learning()},
        TASKS,
        seeds,
        3,
        episodes=episodes,
        horizon=8,
        bin_size=20,
        over={"explore": explore},
    )


def start(file, out):
    # A shell's background job ignores SIGINT, and so would this one if the tests run as such a job.
    main = "import signal as s, jaxlrl.cli; s.signal(s.SIGINT, s.default_int_handler); jaxlrl.cli.main()"
    return subprocess.Popen([sys.executable, "-c", main, "run", file, "--out", out], stdout=subprocess.DEVNULL)


def wait_for(condition, process):
    while not condition():
        assert process.poll() is None, "the job ended early"
        time.sleep(0.002)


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
    other.write_text(other.read_text().replace("[0.1, 0.3]", "[0.3, 0.5]"))
    assert [job.wait() for job in [start(file, tmp_path), start(other, tmp_path)]] == [0, 0]
    xr.testing.assert_equal(lrl.load(tmp_path).sortby("explore"), unbroken(60, 60, [0.1, 0.3, 0.5]))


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


def test_killed_five_times_and_interrupted_once(tmp_path):
    seeds, rng = 100, np.random.default_rng(0)
    (file := tmp_path / "job.toml").write_text(FILE.format(seeds=seeds, episodes=2000))
    for kill in range(6):
        job, before = start(file, tmp_path), len(batches(tmp_path))
        if kill == 0:
            wait_for(lambda: len(os.listdir(tmp_path)) > 1, job)
        else:
            wait_for(lambda before=before: len(batches(tmp_path)) > before, job)
            time.sleep(rng.uniform(0, 0.03))
        job.send_signal(signal.SIGKILL if kill < 5 else signal.SIGINT)
        assert job.wait() == (-signal.SIGKILL if kill < 5 else 130)
    assert 5 <= len(batches(tmp_path)) < seeds // 2
    assert start(file, tmp_path).wait() == 0
    xr.testing.assert_equal(lrl.load(tmp_path), unbroken(seeds, 2000))


def test_four_shards(tmp_path):
    for shard in range(3):
        assert results(10, shard=f"{shard}/4", out=tmp_path)["seed"].values.tolist() == list(range(shard, 10, 4))
    with pytest.warns(UserWarning, match=r"lacks 2 of its seeds \(3, 7\)"):
        lrl.load(tmp_path)
    results(10, shard=(3, 4), out=tmp_path)
    xr.testing.assert_equal(lrl.load(tmp_path), results(10))
