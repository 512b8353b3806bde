"""Brings a folder up to an experiment: computes the runs that it lacks, and no others."""

import os
from collections.abc import Callable

import numpy as np
import xarray as xr

from jaxlrl.engine import schema
from jaxlrl.execution import sizing
from jaxlrl.execution.runner import Runner, pieces_of
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.results import Block, Results
from jaxlrl.storage import batches, loading
from jaxlrl.storage.agreement import Admission
from jaxlrl.storage.store import LAZY_BYTES, Store


def extend(
    folder: str | os.PathLike[str], experiment: Experiment, requested: np.ndarray, seeds: np.ndarray, runner: Runner
) -> xr.Dataset:
    """Returns the results of `seeds`, which are a shard of the `requested`. With none missing, it writes nothing."""
    store = Store(folder)
    experiment = store.first_format.continued(experiment) if store.first_format else experiment
    keys = _admit(store, experiment, requested, runner)
    numbers = {key: i for i, key in enumerate(keys)}
    missing, size = ~store.held(numbers, seeds), sizing.estimate(experiment, len(seeds))
    small = size.disk <= LAZY_BYTES and size.memory <= 2 * LAZY_BYTES
    results = Results(experiment.layout, seeds)
    for file in store.files(numbers) if small else ():
        if np.isin(file.seeds, seeds).any():
            results.put(_with_optima(file.block(numbers), experiment))
    if missing.any():
        store.prepare(experiment, sizing.estimate(experiment, int(missing.sum()), 1).disk)
        check = _same_tasks(store, experiment, keys, seeds)
        for block in map(batches.stamped, runner.blocks(experiment, pieces_of(missing, seeds))):
            check(block)
            if small:
                results.put(block)
            batches.write(store.root / "batches", block, experiment.layout, keys)
    if small:
        return results.dataset().assign_attrs(store.attrs)
    store.refresh()
    if not store.held(numbers, seeds).all():
        raise OSError(f"the batches written to {folder} cannot be read back")
    return loading.read(store, experiment.layout, numbers, seeds, lazy=True)


def _with_optima(block: Block, experiment: Experiment) -> Block:
    """Format 1 lacks the best undiscounted rewards. For a pool they follow from the tasks' indices."""
    if "optimal_reward" in block.records or "task_index" not in block.records:
        return block
    pools = (experiment.variants[experiment.cases[case].variant].example if case >= 0 else None for case in block.cases)
    each = zip(pools, block.records["task_index"], block.records["optimal_return"], strict=True)
    best = [
        unused if pool is None else experiment.optima(pool)["optimal_reward"][order] for pool, order, unused in each
    ]
    return block._replace(records=block.records | {"optimal_reward": np.array(best)})


def _same_tasks(store: Store, experiment: Experiment, keys: list[str], seeds: np.ndarray) -> Callable[[Block], None]:
    """Returns a function that refuses a block whose seeds met other fresh tasks in any stored case."""
    if all(tasks.pool is not None for tasks in experiment.variants):
        return lambda block: None
    numbers, seen = store.catalogue.numbers, Results(store.catalogue.layout, seeds)
    for file in store.files(numbers):
        if schema.DRAWN in file.dtypes and np.isin(file.seeds, seeds).any():
            seen.put(file.block(numbers, [schema.DRAWN]))

    def check(block: Block) -> None:
        sums = {name: record for name, record in block.records.items() if name == schema.DRAWN}
        seen.put(block._replace(cases=[numbers[keys[case]] for case in block.cases], records=sums))

    return check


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
