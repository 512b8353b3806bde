"""Stored results as one Dataset, in memory or as Dask arrays."""

import os
import warnings
from typing import Any

import numpy as np
import xarray as xr

from jaxlrl import machine
from jaxlrl.engine import schema
from jaxlrl.experiment.results import Layout, Results
from jaxlrl.storage.batches import BatchFile
from jaxlrl.storage.store import LAZY_BYTES, MANIFEST, Store

_CHUNK_BYTES = 2**26


def load(out: str | os.PathLike[str], *, lazy: bool | None = None) -> xr.Dataset:
    """Opens all the results in a folder, finished or not, with the seeds in rising order.

    Seeds that were asked for but are not all there are named in a warning, and in the attribute `missing_seeds`. Where
    only some cases have a seed, the others hold NaN.

    Args:
        lazy: whether to read values only when needed, through Dask. By default, where there are over 268 MB.
    """
    store = Store(out)
    if not (store.folder / MANIFEST).is_file():
        inner = [str(found.parents[1]) for found in sorted(store.folder.glob(f"*/{MANIFEST.as_posix()}"))]
        raise FileNotFoundError(f"{out} holds no results" + (f"; try {' or '.join(inner[:3])}" if inner else ""))
    store.refresh()
    numbers = store.catalogue.numbers
    if not (files := store.files(numbers)):
        raise FileNotFoundError(f"{out} holds no finished batch yet; run the experiment again to go on")
    seeds, missing = np.unique(np.concatenate([file.seeds for file in files])), _missing(store, numbers)
    if len(missing):
        some = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        warnings.warn(f"{out} lacks {len(missing)} of its seeds ({some}); run it again to finish them", stacklevel=2)
    elif (shared := store.held(numbers, seeds).all(axis=0).sum()) < len(seeds):
        text = f"only {shared} of the {len(seeds)} seeds in {out} are there for every case, and the gaps hold NaN"
        warnings.warn(f"{text}; select seeds with .sel, or run the rest", stacklevel=2)
    return read(store, store.catalogue.layout, numbers, seeds, lazy).assign_attrs(missing_seeds=missing)


def read(store: Store, layout: Layout, numbers: dict[str, int], seeds: np.ndarray, lazy: bool | None) -> xr.Dataset:
    """Returns the stored results of `seeds`, for the cases whose `numbers` in the layout are given by key."""
    files = [file for file in store.files(numbers) if np.isin(file.seeds, seeds).any()]
    dtypes = {name: dtype for file in files for name, dtype in file.dtypes.items()}
    if store.first_format:
        dtypes.pop("optimal_reward", None)  # Its own files lack it.
    sizes = {name: np.prod(layout.shape(name, 1)) * dtype.itemsize for name, dtype in dtypes.items()}
    size = sum(sizes.values()) * len(seeds)
    if size > LAZY_BYTES if lazy is None else lazy:
        chunks = _chunks(files, seeds, max(_CHUNK_BYTES // max(sizes.values()), 1))
        records = {name: _lazy(layout, numbers, chunks, name, dtype) for name, dtype in dtypes.items()}
        order = np.concatenate([own for own, _ in chunks])
        results = layout.dataset(order, records, (file.attrs for file in files))
        return (results if np.array_equal(order, seeds) else results.sel(seed=seeds)).assign_attrs(store.attrs)
    machine.require(
        size + len(schema.REGRETS) * sizes["discounted_return"] * len(seeds), "the results need", "pass lazy=True"
    )
    whole = Results(layout, seeds)
    for file in files:
        whole.put(file.block(numbers, dtypes.keys() & file.dtypes))
    return whole.dataset().assign_attrs(store.attrs)


def _missing(store: Store, numbers: dict[str, int]) -> np.ndarray:
    found = [np.zeros(0, np.int64)]
    for wanted in store.catalogue.wanted:
        seeds = np.concatenate([np.arange(first, last + 1) for first, last in wanted["seeds"]])
        own = {key: i for i, key in enumerate(key for key in wanted["cases"] if key in numbers)}
        found.append(seeds[~store.held(own, seeds).all(axis=0)])
    return np.unique(np.concatenate(found))


def _chunks(files: list[BatchFile], seeds: np.ndarray, most: int) -> list[tuple[np.ndarray, list[BatchFile]]]:
    """Returns the seeds of each chunk, and the files that hold them. Chunks follow the files, so that few are read."""
    chunks, rising = list[tuple[np.ndarray, list[BatchFile]]](), np.sort(seeds)
    chunk_of = np.full(len(seeds), -1)
    for file in sorted(files, key=lambda file: len(file.seeds)):
        rows = np.searchsorted(rising, file.seeds) % len(seeds)
        rows = rows[rising[rows] == file.seeds]
        new = rows[chunk_of[rows] < 0]
        for first in range(0, len(new), most):
            chunk_of[new[first : first + most]] = len(chunks)
            chunks.append((rising[new[first : first + most]], []))
    for file in files:
        for chunk in np.unique(chunk_of[np.isin(rising, file.seeds)]):
            chunks[chunk][1].append(file)
    return sorted(chunks, key=lambda chunk: chunk[0][0])


def _lazy(layout: Layout, numbers: dict[str, int], chunks: list[Any], name: str, dtype: np.dtype) -> Any:
    import dask.array

    def chunk(block_id: tuple[int, ...]) -> np.ndarray:
        seeds, files = chunks[block_id[axis]]
        results = Results(layout, seeds)
        for file in files:
            if name in file.dtypes:
                results.put(file.block(numbers, [name]))
        records = results.records()
        return records[name] if records else np.full(layout.shape(name, len(seeds)), schema.blank(dtype), dtype)

    axis = len(layout.leading(name))
    sizes: list[tuple[int, ...]] = [(length,) for length in layout.shape(name, 0)]
    sizes[axis] = tuple(len(seeds) for seeds, _ in chunks)
    meta = np.empty((0,) * len(sizes), dtype)
    return dask.array.map_blocks(chunk, name=f"{name}-{os.urandom(8).hex()}", chunks=tuple(sizes), meta=meta)
