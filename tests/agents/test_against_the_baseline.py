"""Learning curves against the Numba baseline, which shares no code with the library, and against published ratios."""

import numpy as np
import pytest

from benchmarks import lifelong, scalar_baseline
from jaxlrl import analysis
from jaxlrl.papers.lipschitz import figure_1_agents
from tests.cases import run


@pytest.mark.parametrize("name", lifelong.SETTINGS)
def test_mean_return(name):
    seeds, share = (256, 0.02) if name == "Q-learning" else (32, 0.03)
    ours, theirs = (make(name, lifelong.baseline_pool(), seeds)() for make in (lifelong.ours, lifelong.peer))
    assert ours.mean(dtype=float) == pytest.approx(theirs.mean(), rel=share)
    curves = [returns.reshape(-1, 10, 200).mean(axis=(0, 2), dtype=float) for returns in (ours, theirs)]
    assert np.allclose(*curves, atol=0.04)


def test_ratios_with_one_source():
    sizes = {"order": scalar_baseline.TIGHT_ORDER, "episodes": 2000, "horizon": 10, "bin_size": 2000}
    ratio = analysis.ratio(run(figure_1_agents(), lifelong.baseline_pool(), 64, **sizes), "RMax", by="task")["mean"]
    expected = [
        ("LRMax", 1, 15, 0.99, 1.01),
        ("LRMax(0.2)", 2, 15, 1.4, 1.65),
        ("LRMax(0.1)", 2, 15, 2.0, 2.25),
        ("MaxQInit", 1, 11, 0.99, 1.01),
        ("MaxQInit", 12, 15, 2.35, 2.55),
        ("LRMaxQInit", 12, 15, 2.35, 2.55),
        ("LRMaxQInit(0.1)", 2, 11, 2.0, 2.25),
        ("LRMaxQInit(0.1)", 12, 15, 2.45, 2.6),
    ]
    for agent, first, last, low, high in expected:
        assert low <= ratio.sel(agent=agent, task=slice(first, last)).mean() <= high, agent
