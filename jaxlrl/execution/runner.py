"""Cuts work into batches, and has this machine or a cluster compute them."""

import contextlib
import sys
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import tqdm

from jaxlrl import arguments, machine
from jaxlrl.execution import sizing, trial
from jaxlrl.execution.batch import Batch
from jaxlrl.execution.local import Local
from jaxlrl.experiment import description
from jaxlrl.experiment.definition import Experiment
from jaxlrl.experiment.results import Block, Results

Piece = tuple[Sequence[int], np.ndarray]
"""Some cases, and the seeds to compute for each of them."""


class Runner(NamedTuple):
    """Make one with `runner`."""

    place: Any
    """`Local` or `Cluster`."""
    batch_size: int | None
    progress: bool

    def blocks(self, experiment: Experiment, pieces: Sequence[Piece]) -> Iterator[Block]:
        """Yields results batch by batch."""
        runs = sum(len(cases) * len(seeds) for cases, seeds in pieces)
        interval = 0.2 if sys.stderr.isatty() or "ipykernel" in sys.modules else 30
        options = {"unit": "run", "disable": not self.progress, "delay": 2, "mininterval": interval, "leave": False}
        with tqdm.tqdm(total=runs, **options) as bar:
            yield from self.place.compute(self._batches(experiment, pieces), bar.update)

    def results(self, experiment: Experiment, cases: Sequence[int], seeds: np.ndarray) -> Results:
        """Returns the results of some cases, all in memory."""
        results = Results(experiment.layout, seeds)
        for block in self.blocks(experiment, [(cases, seeds)]):
            results.put(block)
        return results

    def codes(self, experiment: Experiment) -> dict[int, description.Code]:
        """Returns what would compute each case."""
        each = (description.of_code(group, *self.place.program(group)) for group in experiment.groups)
        return {case: code for codes in each for case, code in codes.items()}

    def answers(self, experiment: Experiment, cases: Iterable[int]) -> dict[int, dict[str, Any]]:
        """Returns what the trial runs of some cases give."""
        wanted, most = sorted(cases), max(machine.SMALL // sizing.estimate(experiment, len(trial.SEEDS), 1).disk, 1)
        trials = (trial.Trial(experiment, trial.SEEDS, wanted[i : i + most]) for i in range(0, len(wanted), most))
        blocks = self.place.compute(trials, lambda runs: None)
        return {case: found for block in blocks for case, found in trial.answers(block).items()}

    def _batches(self, experiment: Experiment, pieces: Sequence[Piece]) -> Iterator[Batch]:
        for cases, seeds in pieces:
            count = min(self.batch_size or self.place.seeds_per_batch(experiment, cases, len(seeds)), len(seeds))
            needed = sizing.HELD * sizing.estimate(experiment, count, len(cases)).disk
            machine.require(needed, "the batches under way need", "raise bin_size")
            yield from (Batch(experiment, seeds[first : first + count], cases) for first in range(0, len(seeds), count))


@contextlib.contextmanager
def runner(
    driver: str | None = None, batch_size: int | None = None, client: Any = None, progress: bool = True
) -> Iterator[Runner]:
    """Takes the arguments of `run` that say where and how to compute."""
    batch_size = None if batch_size is None else arguments.integer("batch_size", batch_size)
    progress = arguments.flag("progress", progress)
    if client is None:
        yield Runner(Local(driver), batch_size, progress)
    else:
        from jaxlrl.execution.cluster import Cluster  # Importing Dask's client takes a while.

        with Cluster.connect(client, driver) as cluster:
            yield Runner(cluster, batch_size, progress)


def pieces_of(missing: np.ndarray, seeds: np.ndarray) -> list[Piece]:
    """Sorts the runs of a [case, seed] mask into pieces. Each seed is in one, so its tasks are drawn once."""
    packed = np.ascontiguousarray(np.packbits(missing, axis=0).T)
    _, first, kinds = np.unique(packed.view(f"V{packed.shape[1]}").ravel(), return_index=True, return_inverse=True)
    found = ((np.flatnonzero(missing[:, row]).tolist(), seeds[kinds == kind]) for kind, row in enumerate(first))
    return [(cases, own) for cases, own in found if cases]


def working_memory(experiment: Experiment, driver: str | None = None) -> int:
    """Returns about how many bytes this machine needs to compute and store the experiment, beyond the libraries'."""
    local, batch = Local(driver), Batch(experiment, np.zeros(1, int))
    worlds = ((g, g.world_of([batch.draw(g.first.variant, 0)]) if g.drawn else g.world) for g in experiment.groups)
    calls = max(local.capacity(group, world).bytes for group, world in worlds)
    seeds = local.seeds_per_batch(experiment, batch.block.cases, 1)
    return local.threads * calls + sizing.HELD * sizing.estimate(experiment, seeds).disk
