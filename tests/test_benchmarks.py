"""The benchmarks run at tiny sizes, and their checks of answers can fail. Nothing here is timed."""

import json

import numpy as np
import pytest

from benchmarks import device, distances, harness, learners, planning
from jaxlrl import envs


def test_scripts_report_their_rows(tmp_path, monkeypatch):
    monkeypatch.setattr(harness, "REPEAT_SECONDS", 1e-9)
    rows = [
        *planning.rows(grids=2, size=4, states=8, actions=2, gammas=(0.9,)),
        *distances.rows(pairs=2, size=4, tasks=2),
        learners.versus("ucbvi", "RiverSwim", envs.river_swim(), 8, 100, 20),
        *device.rows(seeds=(1, 2), figure_seeds=1, states=8, actions=2, pairs=2),
    ]
    harness.report(rows, tmp_path)
    written = json.loads((tmp_path / "results.json").read_text())
    assert [row["work"] for row in written["rows"]] == [row.work for row in rows]
    assert (tmp_path / "scaling.png").exists()


@pytest.mark.parametrize("check", [harness.within(1.0, 0.1), harness.agreeing(0.03)])
def test_a_wrong_answer_is_not_timed(check):
    with pytest.raises(AssertionError, match="peer is off"):
        harness.measure("work", lambda: np.ones(1), {"peer": lambda: np.zeros(1)}, check)
