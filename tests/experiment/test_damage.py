"""Damaged files, and files that are somebody else's."""

import shutil
import warnings

import numpy as np
import pytest
import xarray as xr

import jaxlrl as lrl
from jaxlrl import agents
from tests.experiment.folders import AGENTS, batches, results

GROWN = AGENTS | {"New": agents.rmax(3)}


def damaged(content, rng):
    content, at = bytearray(content), rng.integers(len(content))
    match rng.choice(["bit", "block", "cut"]):
        case "bit":
            content[at] ^= 1 << rng.integers(8)
        case "block":
            content[at : at + 512] = bytes(len(content[at : at + 512]))
        case "cut":
            del content[at:]
    return content


def test_none_of_1000_damages_loads_as_a_wrong_value_or_label(tmp_path):
    results(2, out=tmp_path)
    expected, rng = results(2, agents=GROWN, out=tmp_path), np.random.default_rng(0)
    files, noticed = sorted(path for path in tmp_path.rglob("*") if path.suffix in (".nc", ".json")), 0
    for path in rng.choice(files, 1000):
        whole = path.read_bytes()
        path.write_bytes(broken := damaged(whole, rng))
        with warnings.catch_warnings(record=True) as said:
            warnings.simplefilter("always")
            try:
                found = lrl.load(tmp_path)
            except ValueError as error:
                said, found = [error], expected
                assert path.name == "experiment.json"
        path.write_bytes(whole)
        true = expected.sel({dim: found[dim].values for dim in found.indexes})
        for name, variable in found.data_vars.variables.items():
            assert ((variable == true[name].variable) | variable.isnull()).all(), name
        assert said or found.equals(expected)
        noticed += bool(said) or broken == whole
    assert noticed > 990


@pytest.mark.parametrize("damage", ["cut", "emptied", "flipped", "zeroed"])
def test_a_damaged_batch_counts_as_missing_and_is_computed_again(damage, tmp_path, written):
    expected = results(out=tmp_path)
    path, content = batches(tmp_path)[1], bytearray(batches(tmp_path)[1].read_bytes())
    at = content.index(expected["reward"].sel(seed=2).values[0, 0].tobytes())
    content[at + 1] ^= damage == "flipped"
    content[at : at + 512] = bytes(512) if damage == "zeroed" else content[at : at + 512]
    path.write_bytes(content[: {"cut": -100, "emptied": 0}.get(damage)])
    with pytest.warns(UserWarning, match=r"damaged|lacks 2 of its seeds \(2, 3\)"):
        partial = lrl.load(tmp_path)
    xr.testing.assert_equal(partial, expected.sel(seed=[0, 1, 4, 5]))
    assert partial.attrs["missing_seeds"].tolist() == [2, 3]
    written.clear()
    with pytest.warns(UserWarning, match="damaged"):
        xr.testing.assert_equal(results(out=tmp_path), expected)
    assert {run[-1] for run in written} == {2, 3}
    assert path.with_suffix(".damaged").exists()


def test_damage_after_a_lazy_opening_is_an_error(tmp_path):
    results(2, out=tmp_path)
    opened, (path,) = lrl.load(tmp_path, lazy=True), batches(tmp_path)
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(ValueError, match="damaged"):
        opened.compute()


@pytest.mark.filterwarnings("ignore:.*(damaged|belongs to no case)")
def test_the_same_call_mends_an_empty_request_and_computes_nothing(tmp_path, written):
    expected = results(out=tmp_path)
    (tmp_path / "requests" / "0" / "request.json").write_text("")
    with pytest.raises(FileNotFoundError, match="run the experiment again"):
        lrl.load(tmp_path)
    written.clear()
    results(out=tmp_path)
    xr.testing.assert_equal(lrl.load(tmp_path), expected)
    assert not written


@pytest.mark.filterwarnings("error::UserWarning")
def test_a_strangers_files_are_left_alone(tmp_path):
    results(2, out=tmp_path)
    strangers = [tmp_path / "batches" / "mine.nc", tmp_path / "requests" / "empty.json"]
    for path in strangers:
        path.write_text("")
    xr.testing.assert_equal(results(4, out=tmp_path), lrl.load(tmp_path))
    assert all(path.exists() for path in strangers)


def test_a_batch_of_another_experiment_is_never_mixed_in(tmp_path):
    expected = results(2, out=tmp_path / "a")
    results([5], agents={"RMax": agents.rmax(3)}, over={}, out=tmp_path / "b")
    shutil.copy(batches(tmp_path / "b")[0], tmp_path / "a" / "batches")
    with pytest.warns(UserWarning, match="belongs to no case"):
        xr.testing.assert_equal(lrl.load(tmp_path / "a"), expected)
