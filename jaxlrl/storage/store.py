"""A folder of results. Every file appears whole or not at all, and none is ever changed.

experiment/experiment.json   the format
experiment/tasks-I.npz       the pool of each variant of the tasks
requests/N/request.json      what each call added to the catalogue
batches/*.nc                 netCDF4: some cases, for some seeds

What is added to a folder of format 1 goes into `format-2/` inside it.
"""

import functools
import json
import os
import shutil
import warnings
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

import numpy as np

from jaxlrl import machine
from jaxlrl.envs import to_npz
from jaxlrl.experiment import description
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.results import Block
from jaxlrl.identity import digest
from jaxlrl.storage import atomic, format1
from jaxlrl.storage.batches import BatchFile, DamagedError
from jaxlrl.storage.catalogue import Catalogue, Json, place

FORMAT = 2
LAZY_BYTES = 2**28
"""Larger results are opened as Dask arrays."""

MANIFEST = Path("experiment", "experiment.json")


class Store:
    """A folder as of the last `refresh`. It need not exist yet."""

    def __init__(self, folder: str | os.PathLike[str]) -> None:
        self.folder = Path(folder).expanduser()
        if taken := [path for path in (self.folder, *self.folder.parents) if path.is_file()]:
            raise NotADirectoryError(f"{taken[0]} is a file, but results need a folder")
        self.first_format = self._manifest()
        self.root = self.folder / "format-2" if self.first_format else self.folder
        self.catalogue = Catalogue()
        self.catalogue.add(self.first_format.request if self.first_format else {})
        self._requests = 0
        self._files: dict[Path, BatchFile | None] = {}

    def refresh(self) -> None:
        """Reads the requests that are new, and checks the batches that are."""
        kinds: dict[Path, Any] = dict.fromkeys(_named(self.root, BatchFile), BatchFile)
        if self.first_format:
            old = functools.partial(format1.GridFile, manifest=self.first_format)
            kinds = dict.fromkeys(_named(self.folder, format1.GridFile), old) | kinds
        # A batch follows its request, so the requests are read second.
        self._read_requests()
        new = [path for path in kinds if path not in self._files]
        with ThreadPoolExecutor(min(machine.cores(), 8)) as pool:
            self._files |= zip(new, pool.map(lambda path: _opened(kinds[path], path), new), strict=True)
        known = self.catalogue.cases
        for path in new:
            if (file := self._files[path]) is None:
                warnings.warn(f"{path} is damaged, so its results count as missing", stacklevel=3)
            elif not any(key in known for key in file.keys):
                warnings.warn(f"{path} belongs to no case of this folder, and is left out", stacklevel=3)

    def files(self, numbers: dict[str, int]) -> list[BatchFile]:
        """Returns the whole files that hold any of the cases."""
        return [file for file in self._files.values() if file and not numbers.keys().isdisjoint(file.keys)]

    def held(self, numbers: dict[str, int], seeds: np.ndarray) -> np.ndarray:
        """Returns a [case, seed] mask of the runs that are stored."""
        found, rising = np.zeros((len(numbers), len(seeds)), bool), np.argsort(seeds)
        for file in self.files(numbers):
            rows = rising[np.searchsorted(seeds, file.seeds, sorter=rising) % len(seeds)]
            found[np.ix_([numbers[key] for key in file.keys if key in numbers], rows[seeds[rows] == file.seeds])] = True
        return found

    def sample(self, numbers: dict[str, int], seeds: int) -> list[Block]:
        """Returns the results of some cases for so many of their seeds, or for all that there are."""
        blocks, taken = [], np.zeros(0, int)
        for file in self.files(numbers):
            if len(rows := np.flatnonzero(~np.isin(file.seeds, taken))[: seeds - len(taken)]):
                block, taken = file.block(numbers), np.append(taken, file.seeds[rows])
                records = {name: np.stack([case[rows] for case in record]) for name, record in block.records.items()}
                blocks.append(block._replace(seeds=file.seeds[rows], records=records))
        return blocks

    def record(self, catalogue: Catalogue) -> bool:
        """Makes `catalogue` the folder's, unless another writer has changed that since the last `refresh`."""
        if not (request := catalogue.since(self.catalogue)):
            return True
        if not (self.folder / MANIFEST).exists():
            atomic.publish(self.folder / MANIFEST, json.dumps({"format": FORMAT}).encode())
        request["versions"] = description.versions()
        content = json.dumps({"digest": digest(json.dumps(request)), "request": request}).encode()
        claimed = atomic.claim(self.root / "requests" / str(self._requests) / "request.json", content)
        self._read_requests()
        return claimed

    def prepare(self, experiment: Experiment, needed: int) -> None:
        """Makes ready for `needed` bytes of batches: checks the room, saves the pools, and renames damaged files."""
        if needed > (free := shutil.disk_usage(self.folder).free):
            sizes = f"{machine.size(needed)}, but {self.folder} has {machine.size(free)} free"
            raise OSError(f"the results need {sizes}; raise bin_size, or use another disk")
        numbers = {place(tasks["labels"]): i for i, tasks in enumerate(self.catalogue.tasks)}
        for variant, labels in enumerate(experiment.task_labels):
            name, pool = Path("experiment", f"tasks-{numbers[place(labels)]}.npz"), experiment.variants[variant].pool
            if pool is not None and not (self.folder / name).exists() and not (self.root / name).exists():
                with atomic.writing(self.root / name) as file:
                    to_npz(pool, file)
        for path in [path for path, file in self._files.items() if file is None]:
            del self._files[path]
            if path.exists():
                path.replace(path.with_suffix(".damaged"))

    @property
    def attrs(self) -> dict[str, str]:
        """What results from this folder say of themselves."""
        if self.first_format and not self._requests:
            return {"experiment": json.dumps(self.first_format.experiment)}
        catalogue = self.catalogue
        agents = {name: agent["settings"] for name, agent in catalogue.agents.items()}
        grids = {name: agent["grid"] for name, agent in catalogue.agents.items()}
        return {
            "experiment": json.dumps({"agents": agents, "over": grids, "tasks": catalogue.tasks, **catalogue.lifetime})
        }

    def _manifest(self) -> format1.Manifest | None:
        if not (path := self.folder / MANIFEST).exists():
            return None
        try:
            manifest = json.loads(path.read_bytes())
            if (version := manifest["format"]) <= FORMAT:
                return None if version == FORMAT else format1.Manifest(self.folder, manifest)
        except (ValueError, KeyError, TypeError):
            remedy = 'write {"format": 2} into it' if self.folder.joinpath("requests", "0").is_dir() else "restore it"
            raise ValueError(f"{path} is damaged; {remedy}, or open the files in batches/ with xarray") from None
        raise ValueError(f"{self.folder} is in format {version}, but this jaxlrl reads up to {FORMAT}; upgrade jaxlrl")

    def _read_requests(self) -> None:
        numbers = (int(path.name) for path in self.root.glob("requests/*") if path.name.isdecimal())
        for number in range(self._requests, max(numbers, default=-1) + 1):
            path, self._requests = self.root / "requests" / str(number) / "request.json", number + 1
            if (request := _request(path)) is None:
                warnings.warn(
                    f"{path} is damaged, so its cases count as missing until its call is repeated", stacklevel=4
                )
            self.catalogue.add(request or {})


def _named(root: Path, kind: type[BatchFile]) -> list[Path]:
    """Files with other names are somebody else's."""
    return sorted(path for path in root.glob("batches/*.nc") if kind.NAME.fullmatch(path.name))


def _opened(kind: Any, path: Path) -> BatchFile | None:
    try:
        return kind(path)
    except (DamagedError, FileNotFoundError):  # Another writer may have renamed it as damaged.
        return None


def _request(path: Path) -> Json | None:
    try:
        content = json.loads(path.read_bytes())
        return content["request"] if digest(json.dumps(content["request"])) == content["digest"] else None
    except (ValueError, KeyError, TypeError, FileNotFoundError, NotADirectoryError):
        return None
