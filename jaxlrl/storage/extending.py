"""Brings a folder up to an experiment: computes the runs that it lacks, and no others."""

import os

import numpy as np
import xarray as xr

from jaxlrl.execution import sizing
from jaxlrl.execution.runner import Runner, pieces_of
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.results import Results
from jaxlrl.storage import batches, loading
from jaxlrl.storage.agreement import Admission
from jaxlrl.storage.store import LAZY_BYTES, Store


def extend(
    folder: str | os.PathLike[str], experiment: Experiment, requested: np.ndarray, seeds: np.ndarray, runner: Runner
) -> xr.Dataset:
    """Returns the results of `seeds`, which are a shard of the `requested`. With none missing, it writes nothing."""
    store = Store(folder)
    keys = _admit(store, experiment, requested, runner)
    numbers = {key: i for i, key in enumerate(keys)}
    missing, size = ~store.held(numbers, seeds), sizing.estimate(experiment, len(seeds))
    small = size.disk <= LAZY_BYTES and size.memory <= 2 * LAZY_BYTES
    results = Results(experiment.layout, seeds)
    for file in store.files(numbers) if small else ():
        if np.isin(file.seeds, seeds).any():
            results.put(file.block(numbers))
    if missing.any():
        store.prepare(experiment, sizing.estimate(experiment, int(missing.sum()), 1).disk)
        for block in map(batches.stamped, runner.blocks(experiment, pieces_of(missing, seeds))):
            if small:
                results.put(block)
            batches.write(store.root / "batches", block, experiment.layout, keys)
    if small:
        return results.dataset().assign_attrs(store.attrs)
    store.refresh(keep=False)
    if not store.held(numbers, seeds).all():
        raise OSError(f"the batches written to {folder} cannot be read back")
    return loading.read(store, experiment.layout, numbers, seeds, lazy=True)


def _admit(store: Store, experiment: Experiment, requested: np.ndarray, runner: Runner) -> list[str]:
    """Returns the key of each case, once the folder has it. If another writer gets in first, all is checked again."""
    while True:
        store.refresh()
        admission = Admission(store.catalogue, experiment, runner, store.sample)
        if faults := admission.faults:
            more = f", and {len(faults) - 3} more" if len(faults) > 3 else ""
            remedy = "Use another folder, or a new name for a changed agent"
            raise ValueError(f"{store.folder} holds another experiment: {'; '.join(faults[:3])}{more}. {remedy}")
        numbers = {key: i for i, key in enumerate(admission.keys)}
        if numbers.keys() <= store.catalogue.cases.keys() and store.held(numbers, requested).all():
            return admission.keys
        catalogue = admission.complete()
        catalogue.want(admission.keys, requested)
        if store.record(catalogue):
            return admission.keys
