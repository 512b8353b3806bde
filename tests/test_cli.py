import gc
import sys
import warnings

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import cli
from jaxlrl.agents import named
from jaxlrl.experiment import files
from jaxlrl.experiment.description import of_tasks
from tests.cases import ROOT, python, run

GOOD = """# A naïve comment.
seeds = 3
num_tasks = 2
episodes = 20
horizon = 5

[tasks]
type = "tight"
size = 4

[agents."LRMax(0.1)"]
type = "lrmax"
d_max = 0.1
"""


@pytest.fixture
def command(monkeypatch, capsys, tmp_path):
    """Runs the command line in this process, and returns what it printed or its message of failure."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli, "_cache_compilations", lambda: None)
    monkeypatch.setattr(warnings, "formatwarning", warnings.formatwarning)
    for name in ("set_threshold", "freeze"):
        monkeypatch.setattr(gc, name, lambda *args: None)

    def call(*args):
        monkeypatch.setattr(sys, "argv", ["jaxlrl", *map(str, args)])
        with pytest.raises(SystemExit) as ending:
            cli.main()
        return ending.value.code or capsys.readouterr().out

    return call


def test_help_loads_no_heavy_library():
    imported = python("-X", "importtime", "-m", "jaxlrl", "--help")
    assert "reproduce" in imported.stdout
    assert not {"jax", "numpy", "xarray"} & set(imported.stderr.split())


def test_a_file_saved_on_windows_runs_plots_and_exports(command, tmp_path):
    (tmp_path / "job.toml").write_bytes(GOOD.replace("\n", "\r\n").encode("utf-8-sig"))
    assert "LRMax(0.1)" in command("run", "job.toml")
    expected = run({"LRMax(0.1)": lrl.agents.lrmax(0.1)}, lrl.envs.tight(size=4), 3, 2, episodes=20, horizon=5)
    xr.testing.assert_equal(lrl.load(tmp_path / "results" / "job"), expected)
    command("plot", "results/job", "--out", "pictures")
    assert {path.name for path in (tmp_path / "pictures").iterdir()} == {"by_task.png", "by_episode.png", "regret.png"}
    command("export", "results/job", "job.csv")
    assert len((tmp_path / "job.csv").read_text().splitlines()) == 1 + 3 * 2 * 20


def test_a_dry_run_prints_sizes_and_writes_nothing(command, tmp_path):
    (tmp_path / "job.toml").write_text(GOOD + "[sweep]\nn_known = [1, 2]\n", encoding="utf-8")
    printed = command("run", "job.toml", "--dry-run", "--seeds", 100_000)
    for expected in ("runs    200,000", "steps   40,000,000", "memory ", "disk    70.4 MB"):
        assert expected in printed
    assert [path.name for path in tmp_path.iterdir()] == ["job.toml"]


@pytest.mark.parametrize(
    ("old", "new", "message"),
    [
        ("episodes", "episods", "unknown key 'episods'; did you mean 'episodes'?"),
        ("d_max", "dmax", "[agents.LRMax(0.1)]: unknown key 'dmax'; did you mean 'd_max'?"),
        ("size", "sise", "[tasks]: unknown key 'sise'; did you mean 'size'?"),
        ('"lrmax"', '"LRMx"', "unknown type 'LRMx'; did you mean 'lrmax'?"),
        ('type = "lrmax"', 'typ = "lrmax"', "unknown key 'typ'; did you mean 'type'?"),
        ("seeds = 3", 'seeds = "3"', "seeds must be a whole number, got '3'"),
        ("d_max = 0.1", 'd_max = "0.1"', "d_max must be a number, got '0.1'"),
        ("size = 4", "size = 4.5", "size must be a whole number"),
        ("horizon = 5", "horizon = true", "horizon must be a whole number"),
        ("horizon = 5", "", "the key 'horizon' is missing"),
        ("d_max = 0.1", "seeds = 4", "belongs at the top"),
        ('"LRMax(0.1)"', "LRMax(0.1)", "straight quotes"),
        ("d_max = 0.1", "[sweep]\nd_mx = [1]", "did you mean 'd_max'?"),
        ('"tight"\nsize = 4', '"map"\npath = "gone.txt"', "gone.txt"),
    ],
)
def test_a_mistake_gets_one_line(old, new, message, command, tmp_path):
    (tmp_path / "job.toml").write_text(GOOD.replace(old, new), encoding="utf-8")
    printed = command("run", "job.toml")
    assert printed.startswith("error: ")
    assert message in printed
    assert "\n" not in printed
    assert not (tmp_path / "results").exists()


@pytest.mark.parametrize("path", sorted((ROOT / "docs" / "examples").glob("*.toml")), ids=lambda path: path.stem)
def test_the_example_files_run(path, command):
    assert "regret" in command("run", path, "--seeds", 2)


def test_a_file_can_name_arrays_and_fresh_tasks(tmp_path):
    lrl.envs.to_npz(lrl.envs.tight(size=4), tmp_path / "own.npz")

    def made(tasks):
        (tmp_path / "job.toml").write_text(GOOD.replace('"tight"\nsize = 4', tasks), encoding="utf-8")
        return files.read(tmp_path / "job.toml")[0].variants[0]

    assert of_tasks(made('"npz"\npath = "own.npz"')) == of_tasks(made('"tight"\nsize = 4'))
    assert isinstance(made('"tight"\npool_size = "fresh"'), lrl.FreshTasks)


def test_a_file_takes_whatever_keys_an_importer_and_whatever_agents_the_library_has(tmp_path, monkeypatch):
    def from_map(text, *, width=2):
        return lrl.envs.tight(size=width)

    def novel(**common):
        return lrl.agents.rmax(**common)

    novel.__module__ = named.__name__
    monkeypatch.setattr(named, "novel", novel, raising=False)
    monkeypatch.setattr(lrl.envs, "from_map", from_map)
    text = GOOD.replace('"tight"\nsize = 4', '"map"\ntext = "S"\nwidth = 3').replace('"lrmax"\nd_max = 0.1', '"novel"')
    (tmp_path / "job.toml").write_text(text, encoding="utf-8")
    assert files.read(tmp_path / "job.toml")[0].variants[0].num_states == 9


def test_a_file_can_sweep_rules_and_give_an_agent_its_own_grid(tmp_path):
    grids = '[agents.Q]\ntype = "q_learning"\n[sweep.Q]\ntransfer = ["Vmax", "Zero"]\n'
    grids += 'learner.D = { type = "DelayedQ", m = 2 }'
    (tmp_path / "job.toml").write_text(GOOD + grids, encoding="utf-8")
    cases = files.read(tmp_path / "job.toml")[0].cases
    assert [case.labels for case in cases] == [{}, *({"transfer": x, "learner": "D"} for x in ("Vmax", "Zero"))]
    assert (cases[2].agent.learner.m, cases[2].agent.transfer.rules[0].q) == (2, 0)


def test_figures_are_listed_and_a_wrong_name_is_mended(command):
    assert [line.split()[0] for line in command("reproduce").splitlines()] == list(lrl.papers.FIGURES)
    assert "did you mean 'lipschitz-1'" in command("reproduce", "lipschitz1")


def test_the_main_job(command, tmp_path):
    assert "LRMaxQInit(0.1)" in command("reproduce", "lipschitz-1", "--out", "out", "--seeds", 2)
    assert sorted(path.name for path in tmp_path.glob("out/*.png")) == [f"lipschitz-1{x}.png" for x in "abc"]
    means = lrl.load(tmp_path / "out" / "lipschitz-1")["discounted_return"].mean(["seed", "task", "episode"])
    assert np.all(np.diff(means.sel(agent=["RMax", "LRMax(0.2)", "LRMax(0.1)", "LRMaxQInit(0.1)"])) > 0)


def test_a_truncated_entry_of_the_compile_cache_is_repaired(tmp_path):
    (tmp_path / "job.toml").write_text(GOOD.replace('"lrmax"\nd_max = 0.1', '"q_learning"'), encoding="utf-8")

    def attempt(out):
        cache = {"JAX_COMPILATION_CACHE_DIR": str(tmp_path / "cache")}
        return python("-m", "jaxlrl", "run", tmp_path / "job.toml", "--out", tmp_path / out, env=cache)

    attempt("a")
    entry = max((tmp_path / "cache").iterdir(), key=lambda path: path.stat().st_size)
    entry.write_bytes(entry.read_bytes()[:100])
    assert "warning" not in attempt("b").stderr
    assert entry.stat().st_size > 100
