"""Batch files: netCDF4, named by a digest of their whole content."""

import contextlib
import hashlib
import io
import json
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from jaxlrl.engine import schema
from jaxlrl.experiment import description
from jaxlrl.experiment.results import Block, Layout, shown
from jaxlrl.storage import atomic

_ATTRS = ("format", "experiment_id", "driver", "device", "versions")


class DamagedError(ValueError):
    """A file is not as it was written."""


class BatchFile:
    """A file that proved whole before HDF5 saw it. Python opens it, so HDF5 takes no lock."""

    NAME = re.compile(r"\d{10}-[0-9a-f]{32}\.nc")

    def __init__(self, path: Path) -> None:
        self.path, self._checked_as = path, (-1, -1)
        with self._opened() as file:
            self.seeds: np.ndarray = file["seed"][:]
            self.keys: list[str] = self._keys(file)
            self.dtypes = {name: item.dtype for name, item in file.items() if item.ndim > 1}
            self.attrs = {name: np.asarray(file.attrs[name]).item() for name in _ATTRS if name in file.attrs}

    def block(self, numbers: dict[str, int], names: Iterable[str] | None = None) -> Block:
        """Returns all records or those of `names`, given the numbers of the cases that are wanted."""
        with self._opened() as file:
            records = {name: self._by_case(name, file[name][...]) for name in names or self.dtypes}
        return Block([numbers.get(key, -1) for key in self.keys], self.seeds, records, self.attrs)

    @contextlib.contextmanager
    def _opened(self) -> Iterator[h5py.File]:
        """Checks the file if it is new to this object, or has been written to since."""
        with self.path.open("rb") as raw:
            status = os.fstat(raw.fileno())
            if (state := (status.st_size, status.st_mtime_ns)) != self._checked_as and not self._is_whole(raw):
                raise DamagedError(f"{self.path} is damaged")
            self._checked_as = state
            with h5py.File(raw) as file:
                yield file

    def _is_whole(self, raw: io.BufferedReader) -> bool:
        return self.path.name.endswith(_ending(hashlib.file_digest(raw, "sha256")))

    def _keys(self, file: h5py.File) -> list[str]:
        return file["case_id"].asstr()[:].tolist()

    def _by_case(self, name: str, values: np.ndarray) -> Any:
        return np.broadcast_to(values, (len(self.keys), *values.shape)) if values.ndim == 2 else values


def write(folder: Path, block: Block, layout: Layout, keys: list[str]) -> None:
    """Stores a block. `keys` are those of all the layout's cases."""
    import dask

    names, labels = zip(*(layout.cases[case] for case in block.cases), strict=True)
    coords = {"case_id": [keys[case] for case in block.cases], "agent": ("case_id", list(names))}
    for dim, known in layout.labels.items():
        blank = "" if isinstance(shown(known)[0], str) else np.nan
        coords[dim] = "case_id", [str(own.get(dim, "")) if blank == "" else own.get(dim, blank) for own in labels]
    variables = {name: (("case_id", "seed", "task", *schema.dimensions(name)), x) for name, x in block.records.items()}
    if not layout.task_dims:
        variables |= {name: (dims[1:], x[0]) for name, (dims, x) in variables.items() if name in schema.OF_TASKS}
    batch = xr.Dataset(variables, coords | layout.coords(block.seeds), layout.attrs | block.attrs)
    buffer = io.BytesIO()
    # HDF5 writes to memory, so a full disk is an ordinary OSError. Beside a Dask client, xarray would ask the cluster
    # for a lock.
    with dask.config.set(scheduler="synchronous"):
        batch.to_netcdf(buffer, engine="h5netcdf")  # type: ignore[call-overload]
    atomic.publish(folder / f"{block.seeds[0]:010d}{_ending(hashlib.sha256(buffer.getbuffer()))}", buffer.getbuffer())


def stamped(block: Block) -> Block:
    """Returns a block with the attributes that it has once it is stored."""
    return block._replace(attrs=block.attrs | {"format": 2, "versions": json.dumps(description.versions())})


def _ending(hashed: Any) -> str:
    return f"-{hashed.hexdigest()[:32]}.nc"
