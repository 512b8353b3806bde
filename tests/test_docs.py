"""Runs every code block of the manual, and every notebook."""

import inspect
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

import dask_jobqueue
import distributed
import nbclient
import nbformat
import pytest

import jaxlrl as lrl
from tests.cases import ROOT, python

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]


def blocks(page):
    return re.findall(r"^```(\w*)\n(.*?)^```", page.read_text(encoding="utf-8"), re.DOTALL | re.MULTILINE)


@pytest.fixture
def slurm_on_loopback(monkeypatch):
    """Lets dask-jobqueue check its arguments, and then starts a local worker in place of the jobs."""

    class Cluster(distributed.LocalCluster):
        def __init__(self, **options):
            assert "#SBATCH" in dask_jobqueue.slurm.SLURMJob("tcp://127.0.0.1:1", **options).job_script()
            super().__init__(n_workers=1, threads_per_worker=1, host="127.0.0.1", dashboard_address=None)

        def scale(self, n=1, jobs=None):
            return super().scale(n) if jobs is None else None

    monkeypatch.setattr(dask_jobqueue, "SLURMCluster", Cluster)


@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page)], ids=lambda page: page.name)
def test_code_blocks_run(page, tmp_path, monkeypatch, slurm_on_loopback):
    shutil.copytree(ROOT / "docs" / "examples", tmp_path / "docs" / "examples")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", str(Path(sys.executable).parent), prepend=os.pathsep)
    monkeypatch.setenv("SLURM_ARRAY_TASK_ID", "3")
    names = {"__name__": "__main__"}
    for language, code in blocks(page):
        assert language in ("python", "toml", "sh")
        if language == "python":
            exec(compile(code, page.name, "exec"), names)
        elif language == "toml":
            Path("block.toml").write_text(code, encoding="utf-8")
            python("-m", "jaxlrl", "run", "block.toml", "--seeds", 2)
        elif not code.startswith("python3 -m venv"):  # .ci/run runs those two, one of which runs this test.
            subprocess.run(["bash", "-eu", "-c", code], check=True)


@pytest.mark.parametrize("path", sorted((ROOT / "notebooks").glob("*.ipynb")), ids=lambda path: path.stem)
def test_notebooks_run_and_draw(path, tmp_path, monkeypatch):
    monkeypatch.delenv("MPLBACKEND")
    notebook = nbformat.read(path, as_version=4)
    nbclient.NotebookClient(notebook, timeout=600, resources={"metadata": {"path": tmp_path}}).execute()
    assert any("image/png" in output.get("data", {}) for cell in notebook.cells for output in cell.get("outputs", []))


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target in re.findall(r"\]\(([^)#]+)", page.read_text(encoding="utf-8")):
        assert (page.parent / target).exists(), target


def test_the_api_page_names_everything_public():
    listed = set(re.findall(r"`(?:lrl\.)?(\w+)`", (ROOT / "docs" / "api.md").read_text(encoding="utf-8")))
    modules = [lrl, lrl.agents.transfer, *filter(inspect.ismodule, (getattr(lrl, name) for name in lrl.__all__))]
    for module in modules:
        own = [name for name, value in vars(module).items() if getattr(value, "__module__", "") == module.__name__]
        assert {name for name in getattr(module, "__all__", own) if not name.startswith("_")} <= listed, module
