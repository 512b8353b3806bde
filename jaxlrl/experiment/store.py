"""A folder of results, in format version 1. Every file appears whole or not at all, and none is ever changed.

experiment/experiment.json   the format, the experiment and the libraries' versions
experiment/tasks-I.npz       the pool of each variant of the tasks
requests/*.json              the seeds that each call asked for
batches/*.nc                 netCDF4: every agent and setting, for some seeds
"""

import contextlib
import functools
import importlib.metadata
import io
import json
import os
import platform
import shutil
import warnings
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any, BinaryIO

import h5py
import numpy as np
import xarray as xr

from jaxlrl.envs import to_npz
from jaxlrl.experiment import atomic, description, sizing
from jaxlrl.experiment.batch import with_regret
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.fingerprint import digest
from jaxlrl.tasks import Tasks

FORMAT = 1
LAZY_BYTES = 2**28
"""Larger results are opened as Dask arrays."""

_MANIFEST = Path("experiment", "experiment.json")
_OPEN: dict[str, Any] = {"engine": "h5netcdf", "decode_times": False, "decode_timedelta": False}
_CHUNK_NUMBERS = 2**18


def load(out: str | os.PathLike[str], *, lazy: bool | None = None) -> xr.Dataset:
    """Opens the results in a folder, finished or not, with the seeds in rising order.

    Seeds that were asked for but are not there are named in a warning, and in the attribute `missing_seeds`.

    Args:
        lazy: whether to read values only when needed, through Dask. By default, where there are over 268 MB.
    """
    store = Store(out)
    results = store.read(None, lazy)
    if results is None:
        raise FileNotFoundError(f"{out} holds no finished batch yet; run the experiment again to go on")
    missing = np.setdiff1d(store.requested(), results["seed"])
    if len(missing):
        some = ", ".join(map(str, missing[:8])) + (", ..." if len(missing) > 8 else "")
        warnings.warn(f"{out} lacks {len(missing)} of its seeds ({some}); run it again to finish them", stacklevel=2)
    return results.assign_attrs(missing_seeds=missing)


class Store:
    """An existing folder of results."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        path = self.folder / _MANIFEST
        if not path.is_file():
            inner = [str(found.parents[1]) for found in sorted(self.folder.glob(f"*/{_MANIFEST.as_posix()}"))]
            raise FileNotFoundError(f"{folder} holds no results" + (f"; try {' or '.join(inner[:3])}" if inner else ""))
        try:
            self.manifest = json.loads(path.read_bytes())
            version = self.manifest["format"]
        except (ValueError, KeyError, TypeError):
            raise ValueError(f"{path} is damaged; the files in batches/ still open with xarray") from None
        if version != FORMAT:
            raise ValueError(f"{folder} is in format {version}, but this jaxlrl reads format {FORMAT}; upgrade jaxlrl")
        self._damaged: set[Path] = set()

    @staticmethod
    def claim(folder: str | os.PathLike[str], experiment: Experiment, seeds: np.ndarray) -> "Store":
        """Returns the store of `experiment`, made if need be, and notes that `seeds` are wanted."""
        path, described = Path(folder).expanduser(), description.describe(experiment)
        if not (path / _MANIFEST).exists():
            _create(path, experiment, described)
        store = Store(path)
        if found := list(description.differences(store.manifest["experiment"], described)):
            more = f", and {len(found) - 3} more" if len(found) > 3 else ""
            raise ValueError(f"{folder} holds another experiment: {'; '.join(found[:3])}{more}. Use another folder")
        _publish(path / "requests" / f"{digest(seeds)}.json", json.dumps(seeds.tolist()).encode())
        return store

    @property
    def attrs(self) -> dict[str, Any]:
        """What results from this store say of themselves."""
        texts = {"experiment": json.dumps(self.manifest["experiment"]), "versions": json.dumps(_versions())}
        return {"format": FORMAT, "experiment_id": self.manifest["id"], **texts}

    def requested(self) -> list[int]:
        """Returns the seeds of all calls so far."""
        return [seed for path in self.folder.glob("requests/[!.]*.json") for seed in json.loads(path.read_bytes())]

    def check_room(self, needed: int) -> None:
        if needed > (free := shutil.disk_usage(self.folder).free):
            sizes = f"{sizing.size(needed)}, but {self.folder} has {sizing.size(free)} free"
            raise OSError(f"the results need {sizes}; raise bin_size, or use another disk")

    def write(self, batch: xr.Dataset) -> None:
        """Stores a batch. Two writers of the same seeds write the same values to the same name."""
        import dask

        seeds, buffer = batch["seed"].values, io.BytesIO()
        encoding = {name: {"fletcher32": True, "chunksizes": _chunks(batch[name])} for name in [*batch, "seed"]}
        batch = batch.assign_attrs({name: value for name, value in self.attrs.items() if name != "experiment"})
        # HDF5 writes to memory, so a full disk is an ordinary OSError. Beside a Dask client, xarray would ask the
        # cluster for a lock.
        with dask.config.set(scheduler="synchronous"):
            batch.to_netcdf(buffer, engine="h5netcdf", encoding=encoding)  # type: ignore[call-overload]
        _publish(self.folder / "batches" / f"{seeds[0]:010d}-{digest(seeds)}.nc", buffer.getbuffer())

    def index(self) -> dict[Path, np.ndarray]:
        """Returns the seeds of each batch file that opens."""
        found = {}
        for path in sorted(set(self.folder.glob("batches/[!.]*.nc")) - self._damaged):
            with self._reading(path) as raw, h5py.File(raw) as file:
                found[path], owner = file["seed"][:], file.attrs["experiment_id"]
            if path in self._damaged:
                continue
            if owner != self.manifest["id"]:
                raise ValueError(f"{path} belongs to another experiment; move it out of this folder")
        return found

    def read(self, seeds: np.ndarray | None, lazy: bool | None = None) -> xr.Dataset | None:
        """Returns those of `seeds` (or all) that are stored, each once, or None if there are none."""
        index, taken, rows = self.index(), set[int](), {}
        wanted = None if seeds is None else set(seeds.tolist())
        for path, held in index.items():
            new = [i for i, seed in enumerate(held.tolist()) if seed not in taken and (not wanted or seed in wanted)]
            if new:
                rows[path] = slice(None) if len(new) == len(held) else new
                taken.update(held[new].tolist())
        if lazy is None:
            lazy = sum(path.stat().st_size for path in rows) > LAZY_BYTES
        pieces = []
        for path, row in rows.items():
            with self._reading(path) as raw, xr.open_dataset(path if lazy else raw, **_OPEN) as piece:
                pieces.append((piece.chunk() if lazy else piece.load()).isel(seed=row))
            if path in self._damaged:
                return self.read(seeds, lazy)
        return _join(pieces, seeds).assign_attrs(experiment=self.attrs["experiment"]) if pieces else None

    def set_damaged_aside(self) -> None:
        """Renames the files that proved unreadable."""
        damaged, self._damaged = self._damaged, set()
        for path in damaged:
            if path.exists():
                path.replace(path.with_suffix(".damaged"))

    @contextlib.contextmanager
    def _reading(self, path: Path) -> Iterator[BinaryIO]:
        """Python opens the file, so HDF5 takes no lock on it. Only HDF5's own complaints count as damage."""
        with path.open("rb") as raw:
            try:
                yield raw
            except (OSError, KeyError) as error:
                if getattr(error, "errno", None):
                    raise
                self._damaged.add(path)
                warnings.warn(f"{path} is damaged, so its seeds count as missing", stacklevel=2)


def _join(pieces: list[xr.Dataset], seeds: np.ndarray | None) -> xr.Dataset:
    """Joins batches with distinct seeds, in the order of `seeds` (or rising), and adds the regret."""
    results = pieces[0]
    if len(pieces) > 1:
        pieces = sorted(pieces, key=lambda piece: piece["seed"].values[0])
        results = xr.concat(pieces, "seed", "minimal", "minimal", "override", join="exact", combine_attrs=_all_values)
    held = results["seed"].values
    order = np.sort(held) if seeds is None else seeds[np.isin(seeds, held)]
    return with_regret(results if np.array_equal(order, held) else results.sel(seed=order)).drop_encoding()


def _all_values(attrs: Iterable[dict[str, Any]], context: Any) -> dict[str, Any]:
    """Where batches come from several devices or versions, an attribute lists them all."""
    values: dict[str, dict[Any, None]] = {}
    for name, value in (item for one in attrs for item in one.items()):
        values.setdefault(name, {})[value] = None
    return {name: next(iter(seen)) if len(seen) == 1 else list(seen) for name, seen in values.items()}


def _chunks(array: xr.DataArray) -> tuple[int, ...]:
    """Returns pieces of about a megabyte, each with its own checksum."""
    room, sizes = _CHUNK_NUMBERS, []
    for length in reversed(array.shape):
        pieces = -(-length // max(room, 1))
        sizes.append(-(-length // pieces))
        room //= length
    return tuple(reversed(sizes))


@functools.cache
def _versions() -> dict[str, str]:
    names = ("jaxlrl", "jax", "jaxlib", "numpy", "xarray")
    return {name: importlib.metadata.version(name) for name in names} | {"python": platform.python_version()}


def _create(folder: Path, experiment: Experiment, described: dict[str, Any]) -> None:
    """Renaming a folder onto one that holds files fails, so of several first writers exactly one succeeds."""
    staging = atomic.temporary_name(folder)
    manifest = {"format": FORMAT, "id": digest(json.dumps(described)), "experiment": described}
    try:
        _publish(staging / _MANIFEST.name, json.dumps(manifest | {"versions": _versions()}, indent=1).encode())
        for i, tasks in enumerate(experiment.variants):
            if isinstance(tasks, Tasks):
                with atomic.writing(staging / f"tasks-{i}.npz") as file:
                    to_npz(tasks, file)
        staging.rename(folder / _MANIFEST.parent)
    except OSError:
        if not (folder / _MANIFEST).exists():
            raise
    finally:
        shutil.rmtree(staging, ignore_errors=True)


def _publish(path: Path, content: bytes | memoryview) -> None:
    with atomic.writing(path) as file:
        file.write(content)
