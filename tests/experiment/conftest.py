import functools

import pytest

from jaxlrl import compilation
from jaxlrl.experiment import description, groups
from jaxlrl.storage import batches


@pytest.fixture
def written(monkeypatch):
    """A list that takes the agent, the labels and the seed of every run that is stored."""
    runs, write = [], batches.write

    def noted(folder, block, layout, keys):
        cases = (layout.cases[case] for case in block.cases)
        runs.extend((name, *labels.values(), seed) for name, labels in cases for seed in block.seeds.tolist())
        write(folder, block, layout, keys)

    monkeypatch.setattr(batches, "write", noted)
    return runs


@pytest.fixture
def new_process(monkeypatch):
    """Returns a function that forgets all programs, so that a patch of the library counts as another library."""

    def forget():
        monkeypatch.setattr(compilation, "_program", functools.cache(compilation._Program))
        monkeypatch.setattr(groups, "_built_in_program", functools.cache(groups._program))
        monkeypatch.setattr(description, "library", lambda: "another")

    return forget
