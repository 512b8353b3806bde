import numpy as np
import pytest

import jaxlrl as lrl
from jaxlrl import theory

TWO_STATES = lrl.MDP.from_arrays(np.eye(2)[[[0, 1], [1, 1]]], [[0.5, 0], [1, 1]])


def test_thresholds():
    assert theory.maxqinit_tasks(0.2, 0.64) == 2
    assert [theory.maxqinit_tasks(0.2, delta) for delta in (0.1, 0.05)] == [11, 14]
    assert [theory.maxqinit_tasks(0.2, delta, all_tasks=True) for delta in (0.1, 0.05)] == [18, 21]
    assert [theory.maxqinit_tasks(1 / 21, delta) for delta in (0.35, 0.13, 0.05)] == [22, 42, 62]
    assert [theory.estimate_tasks(0.2, delta) for delta in (0.1, 0.05)] == [14, 17]
    with pytest.raises(ValueError, match="p_min"):
        theory.estimate_tasks(0.6, 0.1)


def test_thresholds_against_simulation():
    draws = np.random.default_rng(0).integers(5, size=(100_000, 18))

    def seen(count, tasks):
        return np.all([(draws[:, :count] == task).any(axis=1) for task in tasks], axis=0).mean()

    assert seen(11, range(5)) == pytest.approx(0.6064, abs=0.005)
    assert seen(18, range(5)) >= 0.9
    for count in (2, 6, 14):
        assert seen(count, (0, 1)) == pytest.approx(theory.estimate_confidence(0.2, count), abs=0.005)


def test_n_known_makes_a_row_accurate():
    count = theory.n_known(0.2, 0.05, 4)
    errors = np.abs(np.random.default_rng(0).multinomial(count, [0.25] * 4, 5000) / count - 0.25).sum(axis=1)
    assert (errors > 0.2).mean() < 0.05 < (errors > 0.1).mean()
    assert theory.n_known(0.1, 0.05, 1) == 185


def test_complexity_terms():
    # Q* = ((8.6, 9), (10, 10)).
    q = lrl.value_iteration(TWO_STATES).q
    assert theory.pairs_to_explore(q, TWO_STATES, 0.1).tolist() == [[False, True], [True, True]]
    assert [theory.rmax_complexity(bound, TWO_STATES, 0.1) for bound in (10, q, 0)] == [4, 3, 0]
    assert theory.delayed_q_complexity(10, TWO_STATES) == pytest.approx(2, abs=1e-4)
