"""Format 1, which jaxlrl 0.1.0 wrote: one experiment, and files that each hold its whole grid for some seeds."""

import dataclasses
import functools
import itertools
import json
import re
import struct
import warnings
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import h5py
import numpy as np
import xarray as xr

from jaxlrl.agents.parts import is_built_in, rebuild
from jaxlrl.dp.horizon import for_ever
from jaxlrl.engine import schema
from jaxlrl.execution.runner import Runner
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.description import flat, plain
from jaxlrl.experiment.results import Block, Results
from jaxlrl.identity import digest
from jaxlrl.storage import first_release
from jaxlrl.storage.batches import BatchFile, DamagedError
from jaxlrl.storage.catalogue import Json, ranges

REPEATED_SEEDS = 16
_DEFAULTS = {"tol": 0.01, "epsilon1": 0.001}  # They are now None, which scales them to the tasks.
_CHANCE = 1e-4  # Of calling a case different from itself.
_NOT_LIFETIME = ("agents", "agent_order", "over", "over_order", "tasks")


class Manifest:
    """A folder's experiment, as the `request` that format 2 would have recorded."""

    def __init__(self, folder: Path, manifest: Json) -> None:
        self.id, self.experiment = manifest["id"], manifest["experiment"]
        if digest(json.dumps(self.experiment)) != self.id:
            raise DamagedError
        described = _without_code(self.experiment)
        agents = {name: described["agents"][name] for name in described["agent_order"]}
        over = {dim: described["over"][dim] for dim in described["over_order"]}
        for axis in over.values():
            axis["labels"] = [float(x) if x in ("inf", "-inf") else x for x in axis["labels"]]
        grids = {name: _grid(settings, over) for name, settings in agents.items()}
        self.task_dims = [dim for dim in over if not any(dim in grid for grid in grids.values())]
        self.dims, self.cells = list(over), list[tuple[int, ...]]()
        records: Json = {name: {"settings": agents[name], "grid": grids[name], "cases": {}} for name in agents}
        for number, name in enumerate(agents):
            own = [dim for dim in over if dim in grids[name] or dim in self.task_dims]
            for cell in np.ndindex(*(len(over[dim]["labels"]) if dim in own else 1 for dim in over)):
                labels = {dim: over[dim]["labels"][i] for dim, i in zip(over, cell, strict=True) if dim in own}
                records[name]["cases"][f"{self.id}-{len(self.cells)}"] = {
                    "labels": labels,
                    "codes": [],
                    "answers": None,
                }
                self.cells.append((number, *cell))
        self.keys = [key for record in records.values() for key in record["cases"]]
        cells = itertools.product(*(over[dim]["labels"] for dim in self.task_dims))
        self.request = {
            "lifetime": {name: value for name, value in described.items() if name not in _NOT_LIFETIME},
            "labels": {dim: axis["labels"] for dim, axis in over.items()},
            "tasks": [
                _tasks(dict(zip(self.task_dims, x, strict=True)), y)
                for x, y in zip(cells, described["tasks"], strict=True)
            ],
            "agents": records,
            "wanted": [{"cases": self.keys, "seeds": seeds} for seeds in _requests(folder)],
        }

    def continued(self, experiment: Experiment) -> Experiment:
        """Returns the experiment with the defaults under which its stored agents ran, and says so."""
        agents = dict(experiment.agents)
        for name in agents.keys() & self.experiment["agents"].keys():
            there, here = flat(self.experiment["agents"][name]), flat(plain(agents[name]))
            unset = [(path.rpartition(".")[2], there[path]) for path in there if here.get(path, 0) is None]
            if old := dict(item for item in _DEFAULTS.items() if item in unset):
                agents[name] = rebuild(agents[name], functools.partial(_filled_in, old))
                kept = ", ".join(f"{setting}={value}" for setting, value in old.items())
                warnings.warn(
                    f"{name!r} goes on with {kept}, the default under which this folder was begun; pass that to "
                    "silence this, or use another folder for today's default, which suits tasks of any scale",
                    stacklevel=5,
                )
        return experiment.with_agents(agents)


class GridFile(BatchFile):
    """A batch of format 1. It has checksums of its values, and a digest of its seeds in its name."""

    NAME = re.compile(r"\d{10}-[0-9a-f]{16}\.nc")

    def __init__(self, path: Path, manifest: Manifest) -> None:
        self._manifest = manifest
        try:
            super().__init__(path)
            records = self.block({}).records if self.attrs["experiment_id"] == manifest.id else {}
            # Values that HDF5 has lost track of read as NaN, which these records never hold.
            full = (x for name, x in records.items() if schema.dimensions(name) in ((), ("episode",)))
            whole = not any(np.isnan(record).any() for record in full)
        except (OSError, KeyError, ValueError, RuntimeError, IndexError, TypeError, AttributeError) as error:
            if getattr(error, "errno", None):
                raise
            whole = False
        if not whole or digest(self.seeds) not in path.name:
            raise DamagedError(f"{path} is damaged")

    def _is_whole(self, raw: Any) -> bool:
        """HDF5 loops for ever on a heap of text whose entries do not add up. Other damage shows on reading."""
        content = raw.read()
        for heap in re.finditer(b"GCOL\x01\0\0\0", content):
            at, end = heap.start() + 16, heap.start() + int.from_bytes(content[heap.end() : heap.end() + 8], "little")
            while at + 16 <= end <= len(content):
                number, size = struct.unpack_from("<H6xQ", content, at)
                if not number:  # The free space, which comes last.
                    break
                at += 16 + -(-size // 8) * 8
            if end > len(content) or at > end or (at + 16 <= end and at + size != end):
                return False
        return True

    def _keys(self, file: h5py.File) -> list[str]:
        return self._manifest.keys if file.attrs["experiment_id"] == self._manifest.id else []

    def _by_case(self, name: str, values: np.ndarray) -> Any:
        dims = ["agent", *self._manifest.dims]
        own = [i for i, dim in enumerate(dims) if name not in schema.OF_TASKS or dim in self._manifest.task_dims]
        return [values[tuple(cell[i] for i in own)] for cell in self._manifest.cells]


def differences(experiment: Experiment, runner: Runner, stored: list[Block]) -> Iterator[str]:
    """Repeats stored runs, and says of each case whose code cannot be shown to be the same why not."""
    if not stored:
        return
    cases = sorted({case for block in stored for case in block.cases if case >= 0})
    seeds = np.unique(np.concatenate([block.seeds for block in stored]))
    old, new = Results(experiment.layout, seeds), runner.results(experiment, cases, seeds)
    for block in stored:
        old.put(block)
    for i in cases:
        case, (there, here) = experiment.cases[i], (results.of_case(i) for results in (old, new))
        scale = max(np.abs(experiment.variants[case.variant].reward_bounds))
        rounding = 1e-5 * for_ever(scale, float(experiment.variants[case.variant].example.gamma))
        other = [x for x in there if x in here and not np.allclose(there[x], here[x], 1e-4, rounding, equal_nan=True)]
        if set(other) & set(schema.OF_TASKS):
            yield "the stored seeds now meet other tasks"
        elif other and not is_built_in(case.agent):
            yield f"{case.name!r} does not repeat its stored {other[0]}, and format 1 holds nothing else to compare"
        elif other and (fault := _beyond_rounding(case.agent, there, here, runner)):
            yield f"{case.name!r} {fault}"


def _beyond_rounding(agent: Any, there: Json, here: Json, runner: Runner) -> str | None:
    """Runs that differ may have parted at a tie. Then the parts must be the first release's, and the means agree."""
    if fault := first_release.difference(agent, runner):
        return fault
    from jaxlrl.analysis import interval  # Importing SciPy takes a while.

    for name in (name for name in there if name in here and there[name].dtype.kind == "f"):
        old, new = (np.nan_to_num(x[name]).reshape(len(x[name]), -1).mean(1, np.float64) for x in (there, here))
        gap, rounding = interval(xr.DataArray(new - old, dims="seed"), 1 - _CHANCE), 1e-4 * np.abs(old).max() + 1e-6
        if gap["low"] > rounding or gap["high"] < -rounding:
            return f"has a mean {name} of {new.mean():.4g} where {old.mean():.4g} is stored"
    return None


def _filled_in(settings: Json, part: Any) -> Any:
    return dataclasses.replace(part, **{name: x for name, x in settings.items() if getattr(part, name, 0) is None})


def _without_code(described: Any) -> Any:
    """Format 1 held digests of bytecode, which say nothing of what a part computes."""
    if isinstance(described, dict):
        hashed = {"class", "function"} & described.keys()
        return {key: _without_code(item) for key, item in described.items() if not (hashed and key == "code")}
    return [_without_code(item) for item in described] if isinstance(described, list) else described


def _grid(settings: Json, over: Json) -> Json:
    names = {part for path in flat(settings) for part in path.split(".")} - {"learner", "transfer", "rules", "class"}
    keywords = {dim: dim if dim in names else dim.removeprefix("agent_") for dim in over}
    return {
        dim: {"keyword": keyword, **json.loads(json.dumps(over[dim]))}
        for dim, keyword in keywords.items()
        if keyword in names
    }


def _tasks(labels: Json, described: Json) -> Json:
    if described["size"] != "fresh":
        return {"labels": labels, "description": described}
    sizes = {name: described[name] for name in ("size", "states", "actions", "gamma", "reward_bounds")}
    return {"labels": labels, "description": sizes, "partial": True}


def _requests(folder: Path) -> Iterator[list[list[int]]]:
    for path in sorted(folder.glob(f"requests/{'[0-9a-f]' * 16}.json")):
        try:
            seeds = np.array(json.loads(path.read_bytes()), np.int64)
        except (ValueError, TypeError, OverflowError):
            seeds = np.zeros(0, np.int64)
        if digest(seeds) == path.stem:
            yield ranges(seeds)
        else:
            warnings.warn(f"{path} is damaged, so some missing seeds may go unnamed", stacklevel=2)
