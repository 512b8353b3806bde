import numpy as np
import pytest
import xarray as xr
from scipy import stats

from jaxlrl import analysis


@pytest.fixture
def results():
    rng = np.random.default_rng(0)
    returns = rng.normal(5, 1, (1, 12, 3, 20)) + rng.normal([[[[0]]], [[[0.5]]]], 0.1, (2, 12, 3, 20))
    dims = ("agent", "seed", "task", "episode")
    return xr.Dataset({"discounted_return": (dims, returns), "regret": (dims, 9 - returns)}, {"agent": ["A", "B"]})


def test_intervals_are_students_over_seeds(results):
    a, b = results["discounted_return"].values.mean(axis=(2, 3))
    paired = analysis.difference(results, "A").sel(agent="B")
    assert (paired["low"], paired["high"]) == pytest.approx(stats.ttest_rel(b, a).confidence_interval())
    row, (low, high) = analysis.summary(results).loc["A"], stats.ttest_1samp(a, 0).confidence_interval()
    assert (row["discounted_return"], row["discounted_return_ci"]) == pytest.approx((a.mean(), (high - low) / 2))
    assert row["final_regret"] == pytest.approx(results["regret"].values[0, ..., -2:].mean())


def test_a_ratios_interval_covers_the_truth_95_times_in_100():
    shared, own = np.random.default_rng(0).normal(size=(2, 4000, 30))
    values, reference = (xr.DataArray(x, dims=("trial", "seed")) for x in (8 + shared + own, 4 + shared))
    found = analysis.interval(analysis.relative(values, reference))
    assert np.allclose(found["mean"], values.mean("seed") / reference.mean("seed"))
    assert ((found["low"] < 2) & (found["high"] > 2)).mean() == pytest.approx(0.95, abs=0.012)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("seed", [0, [0]])
def test_one_seed_has_means_and_no_interval(results, seed):
    table = analysis.summary(results.isel(seed=seed))
    assert table["regret"].notna().all()
    assert table["regret_ci"].isna().all()
    assert analysis.ratio(results.isel(seed=seed), "A")["mean"].notnull().all()


def test_a_gap_is_never_averaged_away(results):
    results["regret"][0, 3, 1, 7] = np.nan
    assert np.argwhere(analysis.per_seed(results, "regret").isnull().values).tolist() == [[0, 3]]
    assert analysis.summary(results)["regret"].isna().tolist() == [True, False]


def test_wrong_names_are_named(results):
    with pytest.raises(ValueError, match="did you mean 'regret'"):
        analysis.per_seed(results, "regrets")
    with pytest.raises(ValueError, match="unknown agent 'C'; choose from A, B"):
        analysis.difference(results, "C")
    with pytest.raises(ValueError, match="audit=True"):
        analysis.audit(results)


def test_coarse_bins_never_pass_for_the_final_episodes(results):
    coarse = results.coarsen(episode=10).mean().assign_attrs(bin_size=10)
    assert "final_regret" not in analysis.summary(coarse)
    with pytest.raises(ValueError, match="smaller bin_size"):
        analysis.summary(coarse, "final_regret")
